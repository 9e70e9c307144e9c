//! Validates a NodeOverlay.

use super::findings::Findings;
use super::requirements::WrittenIn;
use crate::decimal::parse_decimal;
use crate::node_pool::NodeRequirement;
use crate::{Invalid, NodeOverlay, resources};

impl NodeOverlay {
    /// Returns every rule that the overlay breaks.
    pub fn validate(&self) -> Vec<Invalid> {
        let (mut found, spec) = (Findings::default(), &self.spec);
        let requirements = spec.requirements.iter().cloned().map(|given| NodeRequirement {
            key: given.key,
            operator: given.operator,
            values: given.values,
            min_values: None,
        });
        found.requirements("spec", &requirements.collect::<Vec<_>>(), WrittenIn::Overlay);
        if let Some(price) = &spec.price {
            found.require(spec.price_adjustment.is_none(), "spec.price", "cannot be set together with priceAdjustment");
            found.require(
                parse_decimal(price).is_some(),
                "spec.price",
                format_args!("{price:?} is not a price like \"0.25\""),
            );
        }
        if let Some(text) = spec.price_adjustment.as_ref().filter(|text| !is_adjustment(text)) {
            let expected = "a signed amount or percentage, like \"+0.05\" or \"-20%\", and no less than -100%";
            found.add("spec.priceAdjustment", format_args!("{text:?} is not {expected}"));
        }
        for (name, _) in spec.capacity.iter().filter(|(name, _)| resources::BUILT_IN.contains(name)) {
            found.add(format_args!("spec.capacity[{name}]"), "an overlay can add only extended resources");
        }
        found.not_negative("spec.capacity", &spec.capacity);
        found.within("spec.weight", spec.weight, 1..=10_000);
        found.0
    }
}

fn is_adjustment(text: &str) -> bool {
    let Some(size) = text.strip_prefix(['+', '-']) else { return false };
    match size.strip_suffix('%') {
        Some(percent) => parse_decimal(percent).is_some_and(|percent| text.starts_with('+') || percent <= 100.0),
        None => parse_decimal(size).is_some(),
    }
}

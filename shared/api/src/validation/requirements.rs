//! The rules of one list of requirements.

use super::findings::Findings;
use crate::k8s::Operator;
use crate::node_pool::{MAX_REQUIREMENTS, NodeRequirement};
use crate::well_known_labels::is_restricted;
use crate::{label_syntax, labels};

/// These labels can have only the listed values.
const KNOWN_VALUES: [(&str, &[&str]); 2] =
    [(labels::CAPACITY_TYPE, &["on-demand", "spot", "reserved"]), (labels::TENANCY, &["default", "dedicated"])];

/// Claims and overlays may name `karpenter.sh/nodepool`, but a pool may not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WrittenIn {
    Pool,
    Claim,
    Overlay,
}

impl Findings {
    pub(super) fn requirements(&mut self, parent: &str, requirements: &[NodeRequirement], written_in: WrittenIn) {
        self.at_most(format_args!("{parent}.requirements"), requirements.len(), MAX_REQUIREMENTS);
        for (index, requirement) in requirements.iter().enumerate() {
            let field = format!("{parent}.requirements[{index}]");
            self.check(format_args!("{field}.key"), check_node_label(&requirement.key, written_in));
            self.check(format_args!("{field}.values"), operands(requirement));
            self.within(format_args!("{field}.minValues"), requirement.min_values, 1..=50);
        }
    }
}

/// Checks a label key that an object requires of a node or sets on it.
pub(super) fn check_node_label(text: &str, written_in: WrittenIn) -> Result<(), String> {
    label_syntax::check_key(text)?;
    if text == labels::HOSTNAME || (text == labels::NODE_POOL && written_in == WrittenIn::Pool) {
        Err(format!("{text} is restricted: each node gets its own value"))
    } else if text == labels::GROWN_DISK && written_in != WrittenIn::Claim {
        Err(format!("{text} is set by Tenon; limit the disk with {} on the EC2NodeClass", labels::MAX_DISK_SIZE))
    } else if is_restricted(text) {
        Err(format!("{text} is not a well-known label, and its domain is restricted to those"))
    } else {
        Ok(())
    }
}

fn operands(requirement: &NodeRequirement) -> Result<(), String> {
    let NodeRequirement { operator, values, .. } = requirement;
    match operator {
        Operator::Gt | Operator::Lt | Operator::Gte | Operator::Lte => match &values[..] {
            [bound] if bound.parse::<i64>().is_ok_and(|bound| bound >= 0) => Ok(()),
            _ => Err(format!("{operator:?} needs exactly one whole number, 0 or more")),
        },
        Operator::In => enough_values(requirement),
        Operator::NotIn | Operator::Exists | Operator::DoesNotExist => Ok(()),
    }?;
    values.iter().try_for_each(|value| label_syntax::check_value(value))
}

fn enough_values(requirement: &NodeRequirement) -> Result<(), String> {
    let NodeRequirement { key, values, min_values, .. } = requirement;
    let needed = min_values.unwrap_or(1).max(1) as usize;
    if values.is_empty() {
        return Err("In needs at least one value".to_owned());
    }
    if values.len() < needed {
        return Err(format!("has {} values, fewer than minValues ({needed})", values.len()));
    }
    match KNOWN_VALUES.iter().find(|(label, _)| label == key) {
        Some((_, known)) if known.iter().filter(|name| values.iter().any(|value| value == *name)).count() < needed => {
            Err(format!("needs at least {needed} of {}", known.join(", ")))
        }
        _ => Ok(()),
    }
}

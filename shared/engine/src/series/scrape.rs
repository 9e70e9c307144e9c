//! The values of all series at one moment.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::family::{Family, QUANTILES, Type};

/// A node has some thirty labels and as many series, which share one copy.
pub(crate) type SharedLabels = Arc<[(String, String)]>;

/// One series: a metric, with a value for each of its labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    pub(super) family: &'static Family,
    values: Vec<String>,
    shared: SharedLabels,
    part: Part,
}

/// Which of the series of a histogram or a summary it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Value,
    /// By the index of its bound. The one after the last is `+Inf`.
    Bucket(usize),
    Quantile(usize),
    Sum,
    Count,
}

impl Series {
    pub(crate) fn is_tenons(&self) -> bool {
        self.family.name.starts_with("tenon_")
    }

    pub fn name(&self) -> String {
        let suffix = match self.part {
            Part::Value | Part::Quantile(_) => "",
            Part::Bucket(_) => "_bucket",
            Part::Sum => "_sum",
            Part::Count => "_count",
        };
        format!("{}{suffix}", self.family.name)
    }

    /// Empty ones are left out, since to Prometheus they are the same as none.
    pub fn labels(&self) -> impl Iterator<Item = (&str, Cow<'_, str>)> {
        let own = self.family.labels.iter().copied().zip(&self.values);
        let shared = self.shared.iter().map(|(name, value)| (name.as_str(), value));
        let of_part = match (self.part, self.family.kind) {
            (Part::Bucket(index), Type::Histogram(bounds)) => {
                Some(("le", bounds.get(index).map_or("+Inf".into(), |bound| bound.to_string().into())))
            }
            (Part::Quantile(index), _) => QUANTILES.get(index).map(|rank| ("quantile", rank.to_string().into())),
            _ => None,
        };
        let given = own.chain(shared).filter(|(_, value)| !value.is_empty());
        given.map(|(name, value)| (name, Cow::from(value))).chain(of_part)
    }
}

/// It displays in Prometheus's text format.
#[derive(Clone, Debug, Default)]
pub struct Scrape(BTreeMap<Series, f64>);

impl Scrape {
    /// The series of one metric follow each other.
    pub fn iter(&self) -> impl Iterator<Item = (&Series, f64)> {
        self.0.iter().map(|(series, value)| (series, *value))
    }

    pub(crate) fn contains(&self, series: &Series) -> bool {
        self.0.contains_key(series)
    }

    /// Adds to the series, which starts at zero. So no series can appear twice.
    pub(crate) fn add(&mut self, family: &'static Family, values: &[&str], amount: f64) {
        self.add_part(family, values, Part::Value, amount);
    }

    pub(crate) fn add_part(&mut self, family: &'static Family, values: &[&str], part: Part, amount: f64) {
        self.insert(family, values, SharedLabels::default(), part, amount);
    }

    /// The shared labels come on top of the family's.
    pub(crate) fn add_with(&mut self, family: &'static Family, values: &[&str], shared: &SharedLabels, amount: f64) {
        self.insert(family, values, shared.clone(), Part::Value, amount);
    }

    fn insert(&mut self, family: &'static Family, values: &[&str], shared: SharedLabels, part: Part, amount: f64) {
        debug_assert_eq!(family.labels.len(), values.len(), "{}", family.name);
        let values = values.iter().map(|value| (*value).to_owned()).collect();
        *self.0.entry(Series { family, values, shared, part }).or_default() += amount;
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Family) -> bool) {
        self.0.retain(|series, _| keep(series.family));
    }
}

impl IntoIterator for Scrape {
    type Item = (Series, f64);
    type IntoIter = std::collections::btree_map::IntoIter<Series, f64>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

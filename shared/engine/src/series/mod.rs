//! Prometheus series: which there are, and their values at one moment.
//!
//! | Module | Holds |
//! |---|---|
//! | `family`, `scrape` | A metric's name, type and labels, and the values of all series |
//! | `karpenter`, `operator`, `tenon` | The metrics whose names start so |
//! | `text` | The text format that a scrape is answered in |

mod family;
pub(crate) mod karpenter;
pub(crate) mod operator;
mod scrape;
pub(crate) mod tenon;
mod text;

pub(crate) use family::{Family, QUANTILES, Stored, Type};
pub(crate) use scrape::{Part, SharedLabels};
pub use scrape::{Scrape, Series};

/// Every metric whose values are in the table.
pub(crate) fn stored_families() -> impl Iterator<Item = &'static Family> {
    let of_objects = operator::ALL.into_iter().flat_map(operator::ObjectFamilies::stored);
    karpenter::STORED.into_iter().chain(tenon::STORED).chain(of_objects)
}

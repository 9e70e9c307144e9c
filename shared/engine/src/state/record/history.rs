//! The history of nodes, as it is stored. It is only ever added to, so the engine never reads it.
//!
//! Each write adds a page to the partition of its day, with what is new of some nodes. A reader merges the pages.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tenon_api::OfferingKey;
use tenon_api::k8s::Pod;

use super::claim::Claim;
use super::document::encode;
use crate::ports::store::{Item, Key};

/// Far below DynamoDB's 400 KB an item.
const PAGE_BYTES: usize = 64_000;

/// By the name of the claim.
pub(crate) type Page = BTreeMap<String, NodeHistory>;

/// What is known of one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeHistory {
    /// It is missing if the node's claim was lost with the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub life: Option<Life>,
    /// Each is written `KIND NAMESPACE/NAME`. DaemonSets are left out.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub workloads: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evictions: Vec<Eviction>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Life {
    pub node_pool: Option<String>,
    pub node_name: Option<String>,
    /// There is none if the launch failed.
    pub instance_id: Option<String>,
    #[serde(flatten)]
    pub offering: OfferingKey,
    pub launched_at: Timestamp,
    /// Why the node was wanted.
    pub reason: String,
    /// In dollars, before commitments.
    pub price_per_hour: Option<f64>,
    pub end: Option<End>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct End {
    /// As in the NodeClaim's condition `DisruptionReason`.
    pub reason: String,
    pub message: String,
    pub began_at: Timestamp,
    /// There is none while the node is still being removed.
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Eviction {
    pub at: Timestamp,
    /// `NAMESPACE/NAME`.
    pub pod: String,
    pub workload: String,
    /// The pod was deleted at a deadline, whatever its PodDisruptionBudget said.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forced: bool,
    /// There is none if the pod left because its node was ending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Life {
    pub(crate) fn of(claim: &Claim, price_per_hour: Option<f64>, ended_at: Option<Timestamp>) -> Self {
        Self {
            node_pool: claim.pool().map(str::to_owned),
            node_name: claim.node_name.clone(),
            instance_id: claim.instance_id().map(str::to_owned),
            offering: claim.offering.clone(),
            launched_at: claim.instance.as_ref().map_or(claim.created_at, |instance| instance.launched_at),
            reason: claim.reason.clone(),
            price_per_hour: price_per_hour.filter(|_| claim.instance.is_some()),
            end: claim.ending.as_ref().map(|ending| End {
                reason: format!("{:?}", ending.reason),
                message: ending.message.clone(),
                began_at: ending.since,
                ended_at,
            }),
        }
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        self.end.as_ref()?.ended_at
    }
}

impl Eviction {
    pub(crate) fn of(pod: &Pod, at: Timestamp, forced: bool, reason: Option<String>) -> Self {
        Self { at, pod: pod.key.to_string(), workload: pod.workload().to_string(), forced, reason }
    }
}

impl NodeHistory {
    /// Adds what a later page says.
    pub(crate) fn merge(&mut self, later: Self) {
        if let Some(mut life) = later.life {
            // A node whose pool is gone has no price any more.
            life.price_per_hour = life.price_per_hour.or(self.life.as_ref().and_then(|old| old.price_per_hour));
            self.life = Some(life);
        }
        self.workloads.extend(later.workloads);
        self.evictions.extend(later.evictions);
    }
}

pub(crate) fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

pub(crate) fn partition_of(day: Date) -> String {
    format!("history/{day}")
}

/// The names sort by time, and a digest keeps those of different writers apart.
pub(crate) fn items_of(page: &Page, now: Timestamp, days_kept: u16) -> Vec<Item> {
    let (mut parts, mut bytes): (Vec<BTreeMap<_, _>>, _) = (Vec::new(), PAGE_BYTES);
    for (claim, history) in page {
        if bytes >= PAGE_BYTES {
            parts.push(BTreeMap::new());
            bytes = 0;
        }
        let history = serde_json::json!(history);
        bytes += history.to_string().len();
        if let Some(part) = parts.last_mut() {
            part.insert(claim, history);
        }
    }
    let expires_at = now.checked_add(SignedDuration::from_hours(24 * i64::from(days_kept))).ok();
    let item = |part| {
        let body = serde_json::json!(part);
        let name = format!("{now:.3}/{}", tenon_api::digest::short(&body));
        Item { expires_at, ..encode(Key::new(&partition_of(day_of(now)), &name), &body) }
    };
    parts.iter().map(item).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_thousands_of_nodes_at_once_fits_its_items() {
        let history = NodeHistory { workloads: (0..200).map(|n| format!("{n:x>330}")).collect(), ..Default::default() };
        let page: Page = (0..100).map(|number| (number.to_string(), history.clone())).collect();
        let items = items_of(&page, Timestamp::UNIX_EPOCH, 30);
        assert!(items.iter().all(|item| item.body.len() < 200_000));
        let read: Page = items.iter().flat_map(|item| serde_json::from_str::<Page>(&item.body).unwrap()).collect();
        assert_eq!(read, page);
    }
}

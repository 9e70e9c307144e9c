//! The series of what the instances cost, and of what EC2 offers.

use std::collections::BTreeSet;

use tenon_api::{CapacityType, OfferingKey};
use tenon_planner::SnapshotNode;
use tenon_planner::weights::{Division, Weights, requested};

use super::sources::Sources;
use crate::config::all_offerings;
use crate::series::{Scrape, karpenter, tenon};
use crate::state::record::claim::Claim;
use crate::state::record::document::ALL;

pub(super) fn add(scrape: &mut Scrape, sources: &Sources<'_>, each_offering: bool) {
    for pool in sources.view.pools().map(|pool| &*pool.metadata.name) {
        for capacity_type in [CapacityType::OnDemand, CapacityType::Spot] {
            scrape.add(&tenon::PRICE, &[pool, capacity_type.as_str()], 0.0);
        }
        for family in [&tenon::IDLE_PRICE, &tenon::SPOT_SAVING, &tenon::UNPRICED_NODES] {
            scrape.add(family, &[pool], 0.0);
        }
    }
    for claim in sources.record.claims().values().filter(|claim| claim.instance.is_some()) {
        add_instance(scrape, sources, claim);
    }
    let (blocked, _) = sources.record.blocked.copy_of(ALL).in_force(sources.catalog, sources.now);
    for zone in sources.catalog.zones.values().flatten().collect::<BTreeSet<_>>() {
        for capacity_type in [CapacityType::OnDemand, CapacityType::Spot] {
            scrape.add(&tenon::BLOCKED_OFFERINGS, &[zone, capacity_type.as_str()], 0.0);
        }
    }
    for offering in blocked.keys() {
        scrape.add(&tenon::BLOCKED_OFFERINGS, &[&offering.zone, offering.capacity_type.as_str()], 1.0);
    }
    if each_offering {
        add_catalog(scrape, sources, |offering| blocked.contains_key(offering));
    }
}

fn add_instance(scrape: &mut Scrape, sources: &Sources<'_>, claim: &Claim) {
    let (pool, offering) = (claim.pool().unwrap_or_default(), &claim.offering);
    let Some(list_price) = sources.catalog.list_price(offering) else {
        return scrape.add(&tenon::UNPRICED_NODES, &[pool], 1.0);
    };
    let snapshot = &sources.view.snapshot;
    let price = snapshot.price_after_overlays(list_price, &claim.labels) + snapshot.added_disk_price(&claim.labels);
    scrape.add(&tenon::PRICE, &[pool, offering.capacity_type.as_str()], price);
    scrape.add(&tenon::IDLE_PRICE, &[pool], price * idle_share(sources, claim));
    if let Some(on_demand) = sources.catalog.on_demand_price(&offering.instance_type, &offering.zone) {
        scrape.add(&tenon::SPOT_SAVING, &[pool], on_demand - list_price);
    }
}

/// All of an instance is idle until it has a Node.
fn idle_share(sources: &Sources<'_>, claim: &Claim) -> f64 {
    let Some(node) = sources.view.node_of(claim).map(|node| SnapshotNode::of_node(node)) else { return 1.0 };
    Division::new(&node, requested(&sources.requests_on(&node.name), &node), Weights::default()).idle_share
}

fn add_catalog(scrape: &mut Scrape, sources: &Sources<'_>, is_blocked: impl Fn(&OfferingKey) -> bool) {
    for spec in &sources.catalog.specs {
        scrape.add(&karpenter::TYPE_CPUS, &[&spec.name], spec.cpus.into());
        scrape.add(&karpenter::TYPE_MEMORY, &[&spec.name], f64::from(spec.memory_mib) * 1024.0 * 1024.0);
    }
    for offering in all_offerings(sources.catalog) {
        let labels = [&offering.instance_type, offering.capacity_type.as_str(), &offering.zone];
        let price = sources.catalog.list_price(&offering);
        scrape.add(&karpenter::OFFERING_AVAILABLE, &labels, (price.is_some() && !is_blocked(&offering)).into());
        if let Some(price) = price {
            scrape.add(&karpenter::OFFERING_PRICE, &labels, price);
        }
    }
}

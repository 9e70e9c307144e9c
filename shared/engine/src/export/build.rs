//! Puts the series together.

use super::detail::Detail;
use super::sources::Sources;
use super::{conditions, nodes, pods, pools, prices, stored};
use crate::ports::object::Kind;
use crate::series::{Scrape, karpenter, tenon};
use crate::state::counting::seconds_between;

/// Above these there is no series for each node, or for each pod. They would take too much of a function's memory and time.
const MOST_NODES: usize = 1000;
const MOST_PODS: usize = 20_000;

pub(crate) fn scrape(sources: &Sources<'_>, wanted: Detail) -> Scrape {
    let (mut scrape, view) = (Scrape::default(), sources.view);
    let each_node = wanted.nodes && view.names(Kind::Node).count() <= MOST_NODES;
    let each_pod = wanted.pods && view.snapshot.pods().count() <= MOST_PODS;
    scrape.add(&tenon::LEFT_OUT, &["nodes"], (wanted.nodes != each_node).into());
    scrape.add(&tenon::LEFT_OUT, &["pods"], (wanted.pods != each_pod).into());
    add_own_state(&mut scrape, sources);
    stored::add(&mut scrape, sources);
    pools::add(&mut scrape, sources);
    prices::add(&mut scrape, sources, wanted.offerings);
    nodes::add(&mut scrape, sources, each_node);
    pods::add(&mut scrape, sources, each_pod);
    conditions::add(&mut scrape, sources, each_node);
    if sources.is_observing {
        // Karpenter may be sending its own, and every sum over them would double.
        scrape.retain(|family| family.name.starts_with("tenon_"));
    }
    scrape
}

fn add_own_state(scrape: &mut Scrape, sources: &Sources<'_>) {
    let Sources { now, directive, last_pass_at, is_observing, is_synced, .. } = *sources;
    scrape.add(&karpenter::BUILD_INFO, &[concat!("tenon-", env!("CARGO_PKG_VERSION"))], 1.0);
    scrape.add(&karpenter::SYNCED, &[], is_synced.into());
    // No pass succeeds while a watch is behind.
    let behind_since = if is_synced { None } else { last_pass_at };
    scrape.add(&karpenter::UNSYNCED_TIME, &[], behind_since.map_or(0.0, |since| seconds_between(since, now)));
    scrape.add(&tenon::LAST_PASS, &[], last_pass_at.map_or(0.0, |time| time.as_second() as f64));
    scrape.add(&tenon::OBSERVING, &[], is_observing.into());
    scrape.add(&tenon::PAUSED, &["launches"], (!directive.allows_launches()).into());
    scrape.add(&tenon::PAUSED, &["disruption"], (!directive.allows_disruption()).into());
}

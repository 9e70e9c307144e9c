//! The series of pools and their claims: size, back-offs, and what could be disrupted.

use std::collections::BTreeMap;

use tenon_api::Condition;
use tenon_api::node_pool::{ConsolidationPolicy, NodePool};

use super::sources::{Sources, amount, snake_case};
use crate::config::health::{health_in, is_failing};
use crate::series::{Scrape, karpenter, tenon};
use crate::state::counting::seconds_between;
use crate::state::record::claim::Claim;

pub(super) fn add(scrape: &mut Scrape, sources: &Sources<'_>) {
    for pool in sources.view.pools() {
        add_pool(scrape, sources, pool);
    }
    for reason in ["drifted", "empty", "underutilized"] {
        scrape.add(&karpenter::ELIGIBLE_NODES, &[reason], 0.0);
    }
    let mut longest_drains = BTreeMap::<&str, f64>::new();
    for claim in sources.record.claims().values() {
        let (pool, offering) = (claim.pool().unwrap_or_default(), &claim.offering);
        let stage = format!("{:?}", claim.stage());
        scrape.add(&tenon::NODES, &[pool, offering.capacity_type.as_str(), &offering.zone, &stage], 1.0);
        if let Some(ending) = &claim.ending {
            let longest = longest_drains.entry(pool).or_default();
            *longest = longest.max(seconds_between(ending.since, sources.now));
        } else if claim.is_settled() && sources.record.command_of(claim).is_none() {
            if claim.drifted.is_some() {
                scrape.add(&karpenter::ELIGIBLE_NODES, &["drifted"], 1.0);
            }
            if let Some(reason) = reason_to_consolidate(sources, claim) {
                scrape.add(&karpenter::ELIGIBLE_NODES, &[reason], 1.0);
            }
        }
    }
    for (pool, seconds) in longest_drains {
        scrape.add(&tenon::LONGEST_DRAIN, &[pool], seconds);
    }
}

fn add_pool(scrape: &mut Scrape, sources: &Sources<'_>, pool: &NodePool) {
    let (name, now) = (&*pool.metadata.name, sources.now);
    for (family, resources) in
        [(&karpenter::POOL_USAGE, &pool.status.resources), (&karpenter::POOL_LIMIT, &pool.spec.limits)]
    {
        for (resource, quantity) in resources.iter() {
            scrape.add(family, &[name, &snake_case(resource)], amount(quantity));
        }
    }
    let health = health_in(pool, sources.view, sources.record);
    scrape.add(&tenon::POOL_FAILING, &[name], is_failing(&health, now).into());
    scrape.add(&tenon::ROLLOUT_STOPPED, &[name], health.stopped_rollout.is_some().into());
    scrape.add(&tenon::LONGEST_DRAIN, &[name], 0.0);
    let launches_resume = health.launches.until.max(health.preparation.map(|it| it.until).unwrap_or_default());
    for (activity, until) in [("launches", launches_resume), ("consolidation", health.moves.until)] {
        scrape.add(&tenon::BACKOFF, &[name, activity], seconds_between(now, until));
    }
}

/// It goes by the NodeClaim's condition, which a reader without the lease has too.
fn reason_to_consolidate(sources: &Sources<'_>, claim: &Claim) -> Option<&'static str> {
    let conditions = &sources.view.node_claim(&claim.name)?.status.conditions;
    Condition::find(conditions, "Consolidatable").filter(|it| it.is_true() && it.reason != "DisruptionBlocked")?;
    if !sources.view.snapshot.pods_on(claim.node_or_name()).any(|pod| pod.is_reschedulable()) {
        return Some("empty");
    }
    let policy = &sources.view.pool_of(claim)?.spec.disruption.consolidation_policy;
    (*policy != ConsolidationPolicy::WhenEmpty).then_some("underutilized")
}

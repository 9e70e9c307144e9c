//! Keeps a request's nodes in one zone, if its pods ask for that.

use std::collections::BTreeSet;
use std::sync::Arc;

use tenon_api::k8s::{Pod, PodAffinity, PodSpec, TopologySpread, WhenUnsatisfiable};
use tenon_api::labels::ZONE;

use super::standing::{Standing, is_zone_key};
use crate::{Options, Plan, PreferencePolicy, Request, Snapshot};

/// The solver follows the first pod into its zone, whether or not the rest fit there. So each zone is planned by
/// itself, and the cheapest that holds all the pods wins. A zone that has failed the request comes after the others.
pub(super) fn choose_zone(
    request: &Request,
    standing: &Standing,
    zones: &BTreeSet<String>,
    sets: &[Vec<Arc<Pod>>],
    mut place: impl FnMut(&[Arc<Pod>]) -> Plan,
) -> (Option<String>, Plan) {
    let (pods, mut plans) = (sets.concat(), Vec::new());
    for zone in zones {
        plans.push((zone, place(&sets.iter().flat_map(|set| kept_to(zone, set)).collect::<Vec<_>>())));
    }
    let rank = |(zone, plan): &(&String, Plan)| {
        let price = plan.nodes.iter().fold(0.0_f64, |sum, node| sum + node.choice.price);
        let last_failure = request.failed_zones.iter().rposition(|failed| failed == *zone);
        (pods.len() - plan.placed().count(), last_failure, price.to_bits())
    };
    let Some((zone, zonal)) = plans.into_iter().min_by_key(rank) else { return (None, place(&pods)) };
    let placed = zonal.placed().count();
    if placed == pods.len() || standing.promised_zone.is_some() {
        return (Some(zone.clone()), zonal);
    }
    // Of two plans that fall short, the zone's own names the cause, where the other would only blame the affinity.
    let free = place(&pods);
    let is_zone_usable = placed > 0 || zones.len() == 1;
    (None, if free.placed().count() < pods.len() && is_zone_usable { zonal } else { free })
}

/// Returns no zone unless the pods ask to share one.
pub(super) fn zones_to_try(
    snapshot: &Snapshot,
    options: &Options,
    request: &Request,
    standing: &Standing,
) -> BTreeSet<String> {
    if let Some(zone) = &standing.promised_zone {
        return [zone.clone()].into();
    }
    let specs = || request.pod_sets.iter().map(|set| &*set.template.spec);
    let heeds_preferences = options.preferences == PreferencePolicy::Respect;
    if !specs().any(|spec| is_about_zones(&spec.affinity.pod_affinity, heeds_preferences))
        || request.pod_sets.iter().any(|set| needs_several_zones(snapshot, request, &set.template))
    {
        return BTreeSet::new();
    }
    let in_use = standing.booked.keys().chain(standing.consumed.keys().map(|(node, _)| node));
    let mut zones: BTreeSet<&str> = in_use.filter_map(|node| snapshot.nodes.named(node)?.zone.as_deref()).collect();
    if zones.is_empty() {
        let types = snapshot.pools().iter().flat_map(|pool| &pool.instance_types.types);
        zones.extend(types.flat_map(|it| &it.offerings).map(|offering| &*offering.zone));
        zones.extend(snapshot.nodes.values_of(ZONE).map(|(zone, _)| zone));
    } else if zones.len() > 1 {
        zones.clear();
    }
    let is_allowed = |zone: &&str| specs().all(|spec| spec.node_selector.get(ZONE).is_none_or(|own| own == zone));
    zones.into_iter().filter(is_allowed).map(str::to_owned).collect()
}

fn is_about_zones(affinity: &PodAffinity, with_preferences: bool) -> bool {
    affinity.required.iter().any(|term| is_zone_key(&term.topology_key))
        || with_preferences && affinity.preferred.iter().any(|term| is_zone_key(&term.pod_affinity_term.topology_key))
}

fn needs_several_zones(snapshot: &Snapshot, request: &Request, template: &Pod) -> bool {
    let spreads = snapshot.spreads_of_template(&request.key.namespace, template);
    let is_hard = |it: &&TopologySpread| it.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule;
    // A soft default does not outweigh what the template itself asks for.
    let mut heeded = spreads.iter().filter(is_hard).chain(&template.spec.topology_spread);
    heeded.any(|spread| is_zone_key(&spread.topology_key))
        || is_about_zones(&template.spec.affinity.pod_anti_affinity, false)
}

/// The pods are of one set.
fn kept_to(zone: &str, pods: &[Arc<Pod>]) -> Vec<Arc<Pod>> {
    let Some(first) = pods.first() else { return Vec::new() };
    let mut spec = PodSpec::clone(&first.spec);
    spec.node_selector.insert(ZONE.to_owned(), zone.to_owned());
    let spec = Arc::new(spec);
    pods.iter().map(|pod| Arc::new(Pod { spec: Arc::clone(&spec), ..Pod::clone(pod) })).collect()
}

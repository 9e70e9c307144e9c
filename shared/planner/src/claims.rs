//! Chooses offerings for a NodeClaim that a person wrote.

use std::sync::Arc;

use tenon_api::node_pool::{NodeTemplate, NodeTemplateSpec, TemplateMeta};
use tenon_api::resources::EPHEMERAL_STORAGE;
use tenon_api::{DiskSizes, GrownDisk, InstanceTypes, Labels, NodeClaimSpec};

use crate::offerings::{OfferId, PoolOfferings, Template};
use crate::{LaunchOption, Pool, Snapshot};

/// Returns what EC2 may launch for a claim with these labels: cheapest first, and all of one capacity type.
///
/// # Errors
/// Says why nothing can be launched.
pub fn launch_options(
    snapshot: &Snapshot,
    claim: &NodeClaimSpec,
    labels: &Labels,
    types: &InstanceTypes,
) -> Result<Vec<LaunchOption>, String> {
    choose(snapshot, claim, labels, types, DiskSizes::default()).map(|(options, _)| options)
}

/// As [`launch_options`], and grows the disk if the claim's requests need that and its class allows it.
///
/// # Errors
/// Says why nothing can be launched.
pub fn launch_options_with_disk(
    snapshot: &Snapshot,
    claim: &NodeClaimSpec,
    labels: &Labels,
    types: &InstanceTypes,
) -> Result<(Vec<LaunchOption>, Option<GrownDisk>), String> {
    let sizes = snapshot.node_pools.disk_sizes.get(&claim.node_class_ref.name);
    choose(snapshot, claim, labels, types, sizes.map(|sizes| DiskSizes::clone(sizes)).unwrap_or_default())
}

fn choose(
    snapshot: &Snapshot,
    claim: &NodeClaimSpec,
    labels: &Labels,
    types: &InstanceTypes,
    mut disks: DiskSizes,
) -> Result<(Vec<LaunchOption>, Option<GrownDisk>), String> {
    let storage = claim.resources.requests.get(EPHEMERAL_STORAGE);
    disks.grown = disks.grown.iter().copied().find(|disk| storage <= disk.allocatable).into_iter().collect();
    let mut pool = Pool { instance_types: Arc::new(types.clone()), ..Pool::default() };
    pool.object.spec.template = NodeTemplate {
        metadata: TemplateMeta::default(),
        spec: NodeTemplateSpec { requirements: claim.requirements.clone(), ..NodeTemplateSpec::default() },
    };
    let template = Template::new(labels.clone(), claim.requirements[..].into(), types);
    // A claim's requests already count its DaemonSets.
    let offerings =
        PoolOfferings::new(&pool, template, std::iter::empty(), snapshot.node_pools.overlays(), i64::MAX, &disks);
    let mut of_its_tenancy = offerings.everything();
    let tenancy = labels.get(tenon_api::labels::TENANCY).map(String::as_str);
    offerings.reserved_for_other_tenancy(tenancy).for_each(|offer| of_its_tenancy.remove(offer));
    if of_its_tenancy.is_clear() {
        return Err("no available instance type meets the claim's requirements".to_owned());
    }
    let holds = |offer: &OfferId| {
        claim
            .resources
            .requests
            .iter()
            .all(|(name, amount)| amount.milli() <= offerings.room(offerings.shape(*offer), name))
    };
    let holding: Vec<OfferId> = of_its_tenancy.ones().filter(holds).collect();
    if holding.is_empty() {
        let ceiling = if disks.grown.is_empty() && !storage.is_zero() { disks.limit() } else { None };
        let ceiling = ceiling.map(|limit| format!("; {limit}")).unwrap_or_default();
        return Err(format!("no instance type that meets the claim's requirements holds its requests{ceiling}"));
    }
    let unblocked = offerings.without(&snapshot.node_pools.blocked);
    let has_free_capacity = |offer: &OfferId| {
        offerings.type_offering(*offer).offering.reservation.as_ref().is_none_or(|reservation| reservation.free > 0)
    };
    let open = || holding.iter().copied().filter(|offer| unblocked.contains(*offer)).filter(has_free_capacity);
    if open().next().is_none() {
        return Err("every offering that suits the claim is out of capacity for now".to_owned());
    }
    let required_offers = offerings
        .required_offers(|| open().filter(|offer| offerings.non_exotic.contains(*offer)))
        .or_else(|| offerings.required_offers(open));
    let required_offers = required_offers.ok_or("too few instance types suit the claim for its minValues")?;
    let options = offerings
        .with_fallbacks(&required_offers, open().skip_while(|offer| *offer < required_offers[0]), |_| true, |_| true)
        .into_iter()
        .map(|offer| offerings.option(offer))
        .collect();
    Ok((options, offerings.shape(required_offers[0]).disk))
}

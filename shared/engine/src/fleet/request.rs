//! A claim's fleet request and launch templates.

use tenon_api::k8s::Taint;
use tenon_api::{CapacityType, Labels, OfferingKey, Quantity, Resources};
use tenon_devices::predict::{EFA_DRIVER, EFA_RESOURCE};
use tenon_machines::{FleetRequest, LaunchInput, LaunchTemplate};

use crate::config::Config;
use crate::state::View;
use crate::state::record::claim::{Claim, Launch};

/// Every offering that the request lets EC2 choose, with its rank.
pub(crate) fn offerings_of(request: &FleetRequest) -> impl Iterator<Item = (OfferingKey, u32)> {
    request.configs.iter().flat_map(move |config| {
        config.overrides.iter().map(move |choice| {
            let offering = OfferingKey {
                instance_type: choice.instance_type.clone(),
                zone: choice.zone.clone(),
                capacity_type: request.capacity_type,
                reservation_id: config.reservation_id.clone(),
            };
            (offering, choice.priority)
        })
    })
}

/// The options are the offerings that EC2 may choose from, each with its price. The error says why there is no launch.
pub(crate) fn build_launch(
    claim: &Claim,
    labels: &Labels,
    options: &[(OfferingKey, f64)],
    config: &Config,
    view: &View,
) -> Result<tenon_machines::Launch, String> {
    tenon_machines::prepare_launch(&launch_input(
        claim,
        labels,
        options,
        &taints_of(claim),
        &requests_of(claim),
        config,
        view,
    )?)
    .map_err(|error| error.to_string())
}

fn taints_of(claim: &Claim) -> Vec<Taint> {
    claim.spec.taints.iter().chain(&claim.spec.startup_taints).cloned().collect()
}

/// A claim for an EFA attaches them just as a request for the extended resource does.
fn requests_of(claim: &Claim) -> Resources {
    let mut requests = claim.spec.resources.requests.clone();
    if claim.device_drivers().any(|driver| driver == EFA_DRIVER) {
        requests.set(EFA_RESOURCE, Quantity::from_units(1));
    }
    requests
}

fn launch_input<'a>(
    claim: &'a Claim,
    labels: &'a Labels,
    options: &'a [(OfferingKey, f64)],
    taints: &'a [Taint],
    requests: &'a Resources,
    config: &'a Config,
    view: &View,
) -> Result<LaunchInput<'a>, String> {
    let unready = || config.classes.readiness(claim.class(), view).message;
    let class = config.classes.get(claim.class()).ok_or_else(unready)?;
    let is_on_demand = options.iter().all(|(offering, _)| offering.capacity_type == CapacityType::OnDemand);
    Ok(LaunchInput {
        class: &class.object,
        resolved: class.resolved.as_ref().ok_or_else(unready)?,
        cluster: &config.environment.cluster,
        catalog: &config.environment.catalog,
        types: &class.types,
        claim: &claim.name,
        labels,
        taints,
        requests,
        options,
        prioritized: is_on_demand || config.pools.has_price_overlay(),
    })
}

/// User data may hold secrets and is not stored, so a replay makes its templates again. A name is a hash
/// of the contents, so those that the request names come out exactly as they were, or not at all.
pub(super) fn rebuild_templates(claim: &Claim, launch: &Launch, config: &Config, view: &View) -> Vec<LaunchTemplate> {
    let options: Vec<_> = offerings_of(&launch.request).map(|(offering, rank)| (offering, f64::from(rank))).collect();
    let (taints, requests) = (taints_of(claim), requests_of(claim));
    let input = launch_input(claim, &launch.labels, &options, &taints, &requests, config, view);
    let built = input.ok().and_then(|input| tenon_machines::prepare_replay(&input).ok());
    let mut templates = built.map(|built| built.templates).unwrap_or_default();
    templates.retain(|template| launch.request.configs.iter().any(|config| config.template == template.name));
    templates
}

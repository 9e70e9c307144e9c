//! The addresses that new nodes will take from their subnets, before DescribeSubnets shows them as taken.

use tenon_api::resources;
use tenon_machines::ResolvedClass;

use super::environment::Environment;
use crate::Settings;
use crate::state::record::claim::Claim;

/// By default the VPC CNI fills as many interfaces as the pods need, and one more. Pods take no address from the node's
/// subnet with IPv6, with the custom networking for which an interface is reserved, or, as a rule, outside EKS.
pub(super) fn needed_by(claim: &Claim, class: &ResolvedClass, environment: &Environment, settings: &Settings) -> u32 {
    let pods_share_the_subnet =
        environment.cluster.service_cidr.is_some() && !class.ipv6 && settings.reserved_enis == 0;
    if !pods_share_the_subnet {
        return 1;
    }
    let Some(spec) = environment.catalog.spec(&claim.offering.instance_type) else {
        return 1;
    };
    let pods = u32::try_from(claim.spec.resources.requests.get(resources::PODS).units()).unwrap_or(u32::MAX);
    let pods_per_interface = spec.addresses_per_interface.saturating_sub(1).max(1);
    let interfaces = pods.div_ceil(pods_per_interface).saturating_add(1).min(spec.interfaces);
    interfaces.saturating_mul(spec.addresses_per_interface).max(1)
}

pub(super) fn charge(class: &mut ResolvedClass, claim: &Claim, environment: &Environment, settings: &Settings) {
    if let Some(subnet) = subnet_of(claim) {
        class.charge_subnet(subnet, needed_by(claim, class, environment, settings));
    }
}

/// Until EC2 has chosen, this is the likeliest one.
fn subnet_of(claim: &Claim) -> Option<&str> {
    if let Some(instance) = &claim.instance {
        return Some(&instance.launched_with.subnet_id);
    }
    let choices = claim.launch.as_ref()?.request.configs.iter().flat_map(|config| &config.overrides);
    let likeliest = choices.min_by_key(|choice| (choice.zone != claim.offering.zone, choice.priority))?;
    Some(&likeliest.subnet_id)
}

//! The way to the API server's endpoint, and the way back to the kubelets.

use tenon_engine::verify::Finding;

use super::firewall::{HTTPS, Port};
use super::network::{Network, Source};
use super::routes::{Exit, by_subnet, exit};
use crate::live::preflight::cidr::Cidr;
use crate::live::preflight::facts::Asked;
use crate::live::preflight::resources::{NatGateway, VpcConfig};

const KUBELET: Port = Port::Tcp(10250);
const USE_PRIVATE_ACCESS: &str = "Turn on the endpoint's private access.";

/// A function outside a VPC has no fixed address, so it cannot be on an allow list.
pub fn from_outside_the_vpc(config: &VpcConfig) -> Finding {
    if config.endpoint_public_access && admits(config, Cidr::ALL_IPV4) {
        return Finding::pass("the endpoint is open to the internet, so they need no VPC");
    }
    let limit = if config.endpoint_public_access { "admits only some addresses" } else { "is private" };
    Finding::warning(
        format_args!("the endpoint {limit}, so they can reach it only from a VPC"),
        "Set the module's vpc. To check that way, give --function-subnets and --function-security-groups.",
    )
}

/// Within the VPC, the endpoint's name leads to its private addresses if it has any.
pub fn from_the_vpc(network: &Network<'_>, source: &Source<'_>) -> Asked<Vec<Finding>> {
    let (config, firewall) = (network.config, network.firewall()?);
    if config.endpoint_private_access {
        let fault = firewall.passage(&source.place, &network.control_plane()?, HTTPS).fault();
        let open = || Finding::pass(format_args!("the security groups allow {HTTPS} to the private endpoint"));
        return Ok(vec![fault.unwrap_or_else(open)]);
    }
    let mut findings = by_subnet(source, |subnet| Ok(to_public_endpoint(config, exit(network, source, subnet)?)))?;
    if !source.may_use_proxy {
        findings.extend(firewall.https_to_the_internet(&source.place).fault());
    }
    Ok(findings)
}

fn to_public_endpoint(config: &VpcConfig, exit: Exit<'_>) -> Finding {
    let unclear = |why: &str| {
        let text = format_args!("cannot tell whether the public endpoint can be reached: {why}");
        Finding::warning(text, USE_PRIVATE_ACCESS)
    };
    match exit {
        Exit::Closed { why, remedy } => Finding::failure(
            format_args!("no way to the endpoint, which is only public: {why}"),
            format_args!("{remedy} Or turn on the endpoint's private access."),
        ),
        Exit::Unclear(why) => unclear(&why),
        _ if admits(config, Cidr::ALL_IPV4) => {
            Finding::pass("a route to the public endpoint, which admits every address")
        }
        Exit::PublicAddress => unclear("it admits only some addresses, and each node gets another"),
        Exit::Nat(gateway) => match public_addresses(gateway).find(|(_, address)| !admits(config, *address)) {
            Some((address, _)) => Finding::failure(
                format_args!("the public endpoint does not admit {address}, the address of {}", gateway.nat_gateway_id),
                format_args!("Add {address}/32 to its publicAccessCidrs, or turn on its private access."),
            ),
            None if public_addresses(gateway).next().is_none() => unclear("the NAT gateway shows no public address"),
            None => Finding::pass("a route to the public endpoint, which admits the NAT gateway's address"),
        },
    }
}

fn public_addresses(gateway: &NatGateway) -> impl Iterator<Item = (&str, Cidr)> {
    let addresses = gateway.nat_gateway_address_set.iter().filter_map(|address| address.public_ip.as_deref());
    addresses.filter_map(|address| Some((address, Cidr::parse(address)?)))
}

fn admits(config: &VpcConfig, block: Cidr) -> bool {
    config.public_access_cidrs.iter().filter_map(|allowed| Cidr::parse(allowed)).any(|allowed| allowed.contains(block))
}

/// `kubectl logs` and `exec` come this way, whatever the endpoint's access.
pub fn to_kubelets(network: &Network<'_>, nodes: &Source<'_>) -> Asked<Finding> {
    let fault = network.firewall()?.passage(&network.control_plane()?, &nodes.place, KUBELET).fault();
    Ok(fault
        .unwrap_or_else(|| Finding::pass(format_args!("the security groups allow {KUBELET} from the control plane"))))
}

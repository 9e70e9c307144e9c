//! Which Node is a claim's: by provider id, or else by the instance's address.
//!
//! An address, and with it a Node's name, passes to the next instance as soon as one is terminated, which Tenon may
//! not hear of for minutes. So a Node without a provider id is an instance's only once EC2 has shown that the
//! instance held the address at the time when that Node's kubelet appeared.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_api::k8s::Node;

use super::record::Record;
use super::record::claim::Claim;
use super::view::{View, instance_key};
use crate::ports::cloud::{Instance, InstanceState};
use crate::time::seconds;

/// An address, and a time throughout which one instance is known to have held it.
pub(crate) struct HeldAddress {
    address: String,
    from: Timestamp,
    pub until: Timestamp,
}

impl HeldAddress {
    /// An instance keeps its address from its launch to its termination.
    pub fn of(instance: &Instance, asked_at: Timestamp) -> Option<Self> {
        if instance.state == InstanceState::Terminated {
            return None;
        }
        let address = instance.private_ip.clone()?;
        Some(Self { address, from: instance.launched_at, until: asked_at })
    }

    pub fn accounts_for(&self, node: &Node) -> bool {
        has_address(node, &self.address) && appearances(node, self.from).any(|time| time <= self.until)
    }
}

fn has_address(node: &Node, address: &str) -> bool {
    node.internal_ips().any(|found| found == address)
}

fn ready_since(node: &Node) -> Option<Timestamp> {
    if node.is_ready() { node.ready_changed_at() } else { None }
}

/// The times from `start` on at which a kubelet was behind the Node: it made the Node, or found one of its name and
/// made that Ready.
fn appearances(node: &Node, start: Timestamp) -> impl Iterator<Item = Timestamp> {
    // The clocks differ, and Kubernetes' times are cut to the second.
    let times = node.metadata.creation_timestamp.into_iter().chain(ready_since(node));
    times.filter(move |time| seconds(5).after(*time) >= start)
}

/// Whether the Node has become Ready again since the claim was initialized. If the claim's instance is down, that may
/// be the work of the next instance with the same name, and the Node's pods would then be running.
pub(crate) fn may_have_new_kubelet(claim: &Claim, node: &Node) -> bool {
    ready_since(node) > claim.initialized_at
}

/// Those of the Nodes that could be the claim's.
pub(crate) fn candidates<'a>(
    claim: &Claim,
    held: Option<&HeldAddress>,
    nodes: impl Iterator<Item = &'a Arc<Node>>,
) -> Vec<&'a Arc<Node>> {
    let (mut by_id, mut by_address) = (Vec::new(), Vec::new());
    for node in nodes {
        match instance_key(node) {
            "" if held.is_some_and(|held| held.accounts_for(node)) => by_address.push(node),
            id if Some(id) == claim.instance_id() => by_id.push(node),
            _ => {}
        }
    }
    if by_id.is_empty() { by_address } else { by_id }
}

#[derive(Clone, Copy)]
pub(crate) struct Matcher<'a> {
    pub view: &'a View,
    pub record: &'a Record,
    pub addresses: &'a BTreeMap<String, HeldAddress>,
}

impl<'a> Matcher<'a> {
    fn held_address(self, claim: &Claim) -> Option<&'a HeldAddress> {
        self.addresses.get(claim.instance_id()?)
    }

    pub fn candidates(self, claim: &Claim) -> Vec<&'a Arc<Node>> {
        let Some(id) = claim.instance_id() else { return Vec::new() };
        let nodes = self.view.nodes_of_instance(id).chain(self.view.nodes_of_instance(""));
        candidates(claim, self.held_address(claim), nodes)
    }

    /// The one candidate, unless it is another claim's. Of several, the only Ready one will do for a running instance
    /// that is about to end, since its pods need a drain.
    pub fn find(self, claim: &Claim) -> Option<&'a Arc<Node>> {
        let mut nodes = self.candidates(claim);
        if nodes.len() > 1 && claim.ending.is_some() && !claim.is_instance_down() {
            nodes.retain(|node| node.is_ready());
        }
        let [node] = nodes[..] else { return None };
        self.record.claim_of_node(&node.metadata.name).is_none_or(|other| other.name == claim.name).then_some(node)
    }

    /// Candidates that cannot be matched to the claim: there are several, or the one is another's.
    pub fn unmatchable(self, claim: &Claim) -> Vec<Arc<Node>> {
        if self.find(claim).is_some() { Vec::new() } else { self.candidates(claim).into_iter().cloned().collect() }
    }

    /// A Node that has the name of the claim's, and is not known to be its own.
    pub fn namesake(self, claim: &Claim) -> Option<&'a Arc<Node>> {
        if self.view.node_of(claim).is_some() { None } else { self.view.node(claim.node_name.as_deref()?) }
    }

    /// The Node that the claim's kubelet has made by registering again.
    pub fn reregistered(self, claim: &Claim) -> Option<&'a Arc<Node>> {
        let held = self.held_address(claim)?;
        self.namesake(claim).filter(|node| node.instance_id().is_none() && held.accounts_for(node))
    }

    /// Whether only EC2 can say if a Node that is there is the claim's.
    pub fn needs_address(self, claim: &Claim) -> bool {
        if claim.instance.is_none() || claim.is_instance_down() {
            false
        } else if claim.node_name.is_some() {
            self.namesake(claim).is_some_and(|node| node.instance_id().is_none() && self.is_undecided(claim, node))
        } else {
            self.view.nodes_of_instance("").any(|node| self.is_undecided(claim, node))
        }
    }

    /// Whether EC2's next answer could account for the Node, where the last did not.
    fn is_undecided(self, claim: &Claim, node: &Node) -> bool {
        match self.held_address(claim) {
            Some(held) => {
                has_address(node, &held.address)
                    && appearances(node, held.from).min().is_some_and(|first| first > held.until)
            }
            None => {
                let address = claim.instance.as_ref().and_then(|instance| instance.private_ip.as_deref());
                address.is_none_or(|address| has_address(node, address))
                    && appearances(node, claim.created_at).next().is_some()
            }
        }
    }

    /// Whether the Node may turn out to be a claim's once EC2 gives that claim's instance or its address.
    pub fn awaits_match(self, node: &Node) -> bool {
        let could_own = |claim: &Arc<Claim>| {
            claim.node_name.is_none() && !claim.is_instance_down() && self.is_undecided(claim, node)
        };
        instance_key(node).is_empty() && self.record.unsettled_claims().any(could_own)
    }
}

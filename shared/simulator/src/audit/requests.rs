//! What must hold of ProvisioningRequests: none gets its nodes twice, and none is left with only some.

use serde_json::Value;
use tenon_api::ProvisioningRequest;
use tenon_api::labels::LAUNCHED_FOR_REQUEST;
use tenon_api::provisioning_request::PROVISIONED;
use tenon_engine::ports::object::Kind;

use crate::ec2::Machine;
use crate::evidence::Rule;
use crate::world::World;

fn pods_of(request: &ProvisioningRequest) -> usize {
    request.spec.pod_sets.iter().map(|set| usize::try_from(set.count).unwrap_or(0)).sum()
}

impl World {
    /// The instances that were launched for the request and that Tenon means to keep.
    fn machines_of<'a>(&'a self, request: &ProvisioningRequest) -> impl Iterator<Item = (&'a Machine, &'a Value)> {
        let key = request.metadata.key().to_string();
        let claimed = self.ec2.owned().filter_map(|machine| Some((machine, self.table.claims.get(machine.claim()?)?)));
        claimed
            .filter(move |(_, claim)| claim["annotations"][LAUNCHED_FOR_REQUEST] == *key && claim["ending"].is_null())
    }

    /// Each node holds at least one pod, so a request with more nodes than pods has bought some twice.
    pub(super) fn audit_requests(&mut self, launched: &str) {
        let is_doubled = |request: &&ProvisioningRequest| {
            let own = self.machines_of(request).filter(|(it, claim)| it.is_running() && !claim["request"].is_null());
            let ids: Vec<&str> = own.map(|(machine, _)| &*machine.instance.id).collect();
            ids.contains(&launched) && ids.len() > if request.may_launch() { pods_of(request) } else { 0 }
        };
        let doubled = self.api.requests().find(is_doubled).map(|request| request.metadata.key());
        if let Some(key) = doubled {
            self.violate(Rule::LaunchesMakeProgress, format!("{launched} is one node too many for {key}"));
        }
    }

    /// Each attempt of a request may launch a node for each of its pods.
    pub(super) fn nodes_requested(&self) -> usize {
        let failed_attempts = |uid: &str| {
            let item = self.table.list("booking").find(|item| item.key.name == uid)?;
            serde_json::from_str::<Value>(&item.body).ok()?["failedAttempts"].as_u64()
        };
        let attempts = |request: &ProvisioningRequest| 1 + failed_attempts(&request.metadata.uid).unwrap_or(0) as usize;
        self.api.requests().filter(|request| request.may_launch()).map(|it| pods_of(it) * attempts(it)).sum()
    }

    /// At rest every request has ended, and one that was never provisioned has left no empty node.
    pub(super) fn unfinished_request(&self) -> Option<String> {
        self.api.requests().filter(|request| request.is_served()).find_map(|request| {
            let key = request.metadata.key();
            if request.outcome().is_none() {
                return Some(format!("the request {key} has not ended"));
            }
            // A node that it has let go, because a pod had landed there, may since hold a buffer's room.
            if request.reached(PROVISIONED).is_some() || self.replicas_of_all(Kind::CapacityBuffer) > 0 {
                return None;
            }
            let is_empty = |machine: &Machine| self.api.pods_on(&machine.node_name()).all(|pod| pod.is_daemon());
            let (left, _) = self.machines_of(request).find(|(machine, _)| is_empty(machine))?;
            Some(format!("{} is left of {key}, which never got all of its nodes", left.instance.id))
        })
    }
}

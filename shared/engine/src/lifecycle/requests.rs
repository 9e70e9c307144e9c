//! The claims that are launched for a ProvisioningRequest.

use tenon_api::k8s::Pod;
use tenon_api::{ProvisioningRequest, labels};
use tenon_planner::PlannedNode;

use super::context::Lifecycle;
use super::counting::count_creation;
use super::step::Trigger;
use crate::state::record::claim::{Claim, EndReason};

impl Lifecycle<'_> {
    /// Returns the new claims' names. If the launch of one cannot be prepared, none is made.
    pub fn create_claims_for(&mut self, request: &ProvisioningRequest, planned: &[PlannedNode]) -> Option<Vec<String>> {
        let key = request.metadata.key();
        let names = self.create_all_claims(planned, &format!("for ProvisioningRequest {key}"))?;
        for (name, node) in names.iter().zip(planned) {
            self.edit(name, |claim| {
                claim.request = Some(request.metadata.uid.clone());
                claim.annotations.insert(labels::LAUNCHED_FOR_REQUEST.to_owned(), key.to_string());
            });
            count_creation(self.state.metrics(), node, "provisioned");
        }
        Some(names)
    }

    /// Makes the claim an ordinary one.
    pub fn release_from_request(&mut self, name: &str) {
        self.edit(name, |claim| claim.request = None);
    }

    /// Ends the claim. One whose node has got a pod, or that a person has marked, becomes an ordinary one instead.
    /// The pods of the request `unmet` keep no node, since they are only a part of their job.
    pub fn give_back(&mut self, claim: &Claim, unmet: Option<&str>, message: &str) {
        let is_own = |pod: &Pod| pod.consumed_request().is_some_and(|key| Some(&*key.to_string()) == unmet);
        let is_stranded = |pod: &Pod| is_own(pod) && !pod.is_protected(self.state.now);
        let (view, reason) = (&self.state.view, EndReason::Deleted);
        let is_marked =
            view.node_of(claim).is_some_and(|it| it.metadata.annotation(labels::DO_NOT_DISRUPT) == Some("true"));
        if is_marked
            || view.snapshot.pods_on(claim.node_or_name()).any(|pod| pod.is_reschedulable() && !is_stranded(pod))
        {
            self.release_from_request(&claim.name);
        } else {
            self.notify(&claim.name, Trigger::End { reason, message });
        }
    }
}

//! Validates a NodeClaim.

use super::findings::Findings;
use super::requirements::WrittenIn;
use crate::{Invalid, NodeClaim};

impl NodeClaim {
    /// Returns every rule that the claim breaks.
    pub fn validate(&self) -> Vec<Invalid> {
        let mut found = Findings::default();
        found.class_ref("spec", &self.spec.node_class_ref);
        found.requirements("spec", &self.spec.requirements, WrittenIn::Claim);
        found.taints("spec", &self.spec.taints, &self.spec.startup_taints);
        found.not_negative("spec.resources.requests", &self.spec.resources.requests);
        found.0
    }
}

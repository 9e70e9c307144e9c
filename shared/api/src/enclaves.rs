//! The resources by which a pod asks for a node with Nitro Enclaves.

use crate::Resources;

/// Karpenter's name for the resource, the name that follows it there, and that of AWS's device plugin.
const RESOURCES: [&str; 3] =
    ["eks.amazonaws.com/nip-slots", "eks.amazonaws.com/nitro-sandbox", "aws.ec2.nitro/nitro_enclaves"];

pub fn is_resource(name: &str) -> bool {
    RESOURCES.contains(&name)
}

/// Returns whether a node whose pods request this is launched with enclaves turned on.
pub fn are_requested(requests: &Resources) -> bool {
    RESOURCES.iter().any(|name| !requests.get(name).is_zero())
}

//! How the cluster's device plugins are set up.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use tenon_api::gpu_sharing::GpuSharing;

/// NVIDIA's software on the nodes with one label.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuSetup {
    pub label: (String, String),
    pub sharing: GpuSharing,
    /// From joining until this takes effect. Until then the node advertises whole GPUs.
    pub delay: SignedDuration,
    pub has_feature_discovery: bool,
}

#[derive(Default)]
pub struct Plugins {
    /// The first that selects a node applies. On a node that none selects, NVIDIA's software does not run.
    pub gpu_setups: Vec<GpuSetup>,
    /// What is in effect on each Node, and whether with labels, by its UID.
    pub(crate) in_effect: BTreeMap<String, (GpuSharing, bool)>,
    /// The ids of the instances that were launched with Nitro Enclaves.
    pub with_enclaves: BTreeSet<String>,
}

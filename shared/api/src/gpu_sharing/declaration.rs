//! The annotations by which a pool declares how its GPUs are shared.

use super::layout::Layout;
use crate::labels::{GPU_RENAME, GPU_REPLICAS, MIG_LAYOUT, MIG_STRATEGY};
use crate::pool_settings::{parse_switch, setting};
use crate::{Invalid, Labels, NodePool};

pub const ANNOTATIONS: [&str; 4] = [GPU_REPLICAS, GPU_RENAME, MIG_LAYOUT, MIG_STRATEGY];
/// More than this is taken for a typing error.
const MOST_REPLICAS: u32 = 1000;

/// How NVIDIA's software shares the GPUs of a node. The default is that it offers them whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GpuSharing {
    pub(super) time_slicing: Option<TimeSlicing>,
    pub(super) mig: Option<(Layout, MigStrategy)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TimeSlicing {
    pub replicas: u32,
    pub is_renamed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MigStrategy {
    Single,
    Mixed,
}

/// Returns those of the annotations that declare sharing. A claim keeps them, as what its node was launched with.
pub fn annotations_among(annotations: &Labels) -> Labels {
    let present = ANNOTATIONS.into_iter().filter_map(|key| annotations.get_key_value(key));
    present.map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn parse_replicas(text: &str) -> Result<u32, String> {
    let replicas = text.trim().parse().ok().filter(|replicas| (2..=MOST_REPLICAS).contains(replicas));
    replicas.ok_or_else(|| format!("{text:?} is not a whole number from 2 to {MOST_REPLICAS}"))
}

fn parse_strategy(text: &str) -> Result<MigStrategy, String> {
    match text.trim() {
        "single" => Ok(MigStrategy::Single),
        "mixed" => Ok(MigStrategy::Mixed),
        _ => Err(format!("{text:?} is neither \"single\" nor \"mixed\"")),
    }
}

impl GpuSharing {
    /// Reads the annotations of a pool, or their copies on a NodeClaim or a Node.
    pub fn declared_in(annotations: &Labels) -> Result<Option<Self>, Invalid> {
        let invalid = |key: &str, message: String| Err(Invalid::new(format!("metadata.annotations[{key}]"), message));
        let replicas = setting(annotations, GPU_REPLICAS, parse_replicas)?;
        let time_slicing = match (replicas, setting(annotations, GPU_RENAME, parse_switch)?) {
            (Some(replicas), is_renamed) => Some(TimeSlicing { replicas, is_renamed: is_renamed.unwrap_or(false) }),
            (None, Some(_)) => return invalid(GPU_RENAME, format!("has no meaning without {GPU_REPLICAS}")),
            (None, None) => None,
        };
        let layout = setting(annotations, MIG_LAYOUT, Layout::parse)?;
        let mig = match (layout, setting(annotations, MIG_STRATEGY, parse_strategy)?) {
            (Some(layout), Some(MigStrategy::Single)) if !layout.has_one_profile() => {
                return invalid(MIG_LAYOUT, format!("has several profiles, which needs {MIG_STRATEGY}: mixed"));
            }
            (Some(layout), Some(strategy)) => Some((layout, strategy)),
            // The GPU Operator and the device plugin's own chart have different defaults.
            (Some(_), None) => {
                return invalid(MIG_LAYOUT, format!("needs {MIG_STRATEGY}, \"single\" or \"mixed\" as in the plugin"));
            }
            (None, Some(_)) => return invalid(MIG_STRATEGY, format!("has no meaning without {MIG_LAYOUT}")),
            (None, None) => None,
        };
        Ok((time_slicing.is_some() || mig.is_some()).then_some(Self { time_slicing, mig }))
    }
}

impl NodePool {
    pub fn gpu_sharing(&self) -> Result<Option<GpuSharing>, Invalid> {
        GpuSharing::declared_in(&self.metadata.annotations)
    }

    /// Returns whether the pool declares time-slicing or a MIG layout, validly or not.
    pub fn shares_gpus(&self) -> bool {
        ANNOTATIONS.iter().any(|key| self.metadata.annotations.contains_key(*key))
    }
}

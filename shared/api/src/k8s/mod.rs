//! Kubernetes objects, cut down to the fields that Tenon reads. Unknown fields are ignored, but a pod's are noted.
//!
//! | Module | Job |
//! |---|---|
//! | `pod`, `interner` | The compact pod, and the sharing of equal values between pods |
//! | `pod_manifest` | Decodes a pod and computes its requests |
//! | `pod_fields`, `field_audit` | The known fields of a pod's spec, and the search for unknown ones |
//! | `affinity`, `selector`, `taint` | Scheduling constraints |
//! | `selector_source` | The selectors of Services and controllers |
//! | `node`, `hold` | Nodes, and the hold that keeps kube-scheduler off a new one |
//! | `workload`, `blueprint` | DaemonSets, PodDisruptionBudgets and pod templates |
//! | `devices` | The classes, claims and slices of dynamic resource allocation |
//! | `surge` | The annotations that start a pod's replacement before the pod is removed |
//! | `meta`, `storage`, `rbac` | Object metadata, volumes and cluster roles |

mod affinity;
mod blueprint;
mod devices;
mod field_audit;
mod hold;
mod interner;
mod meta;
mod node;
mod pod;
mod pod_fields;
mod pod_manifest;
mod rbac;
mod selector;
mod selector_source;
mod storage;
mod surge;
mod taint;
mod workload;

pub use affinity::*;
pub use blueprint::*;
pub use devices::*;
pub use field_audit::approximate_pod_spec;
pub use interner::*;
pub use meta::*;
pub use node::*;
pub use pod::*;
pub use pod_manifest::*;
pub use rbac::*;
pub use selector::*;
pub use selector_source::*;
pub use storage::*;
pub use surge::*;
pub use taint::*;
pub use workload::*;

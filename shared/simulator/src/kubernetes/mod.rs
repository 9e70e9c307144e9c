//! Kubernetes' state: an API server of JSON objects, its watches, and the checks that the scheduler and a kubelet make.

pub(crate) mod admission;
pub mod api;
pub(crate) mod devices;
pub(crate) mod placement;
pub mod pod_index;
pub(crate) mod scoring;
pub(crate) mod selectors;
pub mod watch;
pub mod workloads;

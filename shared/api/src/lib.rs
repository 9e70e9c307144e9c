//! Karpenter's objects, and the parts of Kubernetes' that planning needs.
//!
//! | Module | Job |
//! |---|---|
//! | `node_pool`, `node_claim`, `node_overlay`, `node_class`, `capacity_buffer`, `provisioning_request` | One custom resource each |
//! | `k8s` | Kubernetes' own objects, cut down to the fields that Tenon reads |
//! | `validation`, `invalid` | The rules of pools, claims and overlays, and the error for a broken rule |
//! | `crd`, `crd_rules` | The generated CRDs, and their CEL rules |
//! | `pool_settings`, `min_saving`, `sleep`, `spread` | The `tenon.sh/` annotations that configure a pool |
//! | `gpu_sharing`, `enclaves` | What a node with shared GPUs advertises, and how a pod asks for Nitro Enclaves |
//! | `budget`, `window` | Disruption budgets, and the cron windows that they share with `sleep` |
//! | `pause` | The condition that shows `tenon pause` on a pool |
//! | `ownership` | Which controller owns a pool, a claim or a Node |
//! | `service`, `workload_name` | The replicated workload that a pod belongs to, and the name of any workload |
//! | `replicas` | Whether a service's replicas are spread |
//! | `scheduler_config` | kube-scheduler's default spread constraints and scoring |
//! | `instance_type` | Instance types and their offerings |
//! | `disk` | The sizes to which a node's disk may grow |
//! | `commitment` | Savings Plans and Reserved Instances, and what they cover |
//! | `capacity_labels` | The labels that tell spot from on-demand |
//! | `requirements` | Label requirements as sets that can be intersected |
//! | `labels`, `well_known_labels`, `label_syntax` | Label keys, which ones are restricted, and their syntax |
//! | `quantity`, `resources`, `duration`, `decimal`, `condition` | The values that the objects are made of |
//! | `digest` | The hash function for stored hashes |
//! | `variables`, `spreadsheet` | Read environment variables and CSV files |

mod budget;
pub mod capacity_buffer;
pub mod capacity_labels;
mod commitment;
pub mod condition;
pub mod crd;
mod crd_rules;
mod decimal;
pub mod digest;
pub mod disk;
pub mod duration;
pub mod enclaves;
pub mod gpu_sharing;
pub mod instance_type;
mod invalid;
pub mod k8s;
mod label_syntax;
pub mod labels;
mod min_saving;
pub mod node_claim;
pub mod node_class;
pub mod node_overlay;
pub mod node_pool;
pub mod ownership;
mod pause;
mod pool_settings;
pub mod provisioning_request;
pub mod quantity;
pub mod replicas;
pub mod requirements;
pub mod resources;
pub mod scheduler_config;
mod service;
mod sleep;
mod spread;
pub mod spreadsheet;
mod validation;
mod variables;
mod well_known_labels;
mod window;
mod workload_name;

pub use capacity_buffer::CapacityBuffer;
pub use commitment::{Commitment, CommitmentKind, Commitments, Coverage, Usage};
pub use condition::{Condition, ConditionStatus};
pub use disk::{DiskSizes, GrownDisk};
pub use duration::{Duration, DurationOrNever};
pub use instance_type::{CapacityType, Extras, InstanceType, InstanceTypes, Offering, OfferingKey, Reservation};
pub use invalid::Invalid;
pub use labels::Labels;
pub use min_saving::MinSaving;
pub use node_claim::{NodeClaim, NodeClaimSpec, NodeClaimStatus};
pub use node_class::{EC2NodeClass, EC2NodeClassSpec, EC2NodeClassStatus};
pub use node_overlay::NodeOverlay;
pub use node_pool::NodePool;
pub use pause::Pause;
pub use pool_settings::parse_price;
pub use provisioning_request::ProvisioningRequest;
pub use quantity::Quantity;
pub use resources::Resources;
pub use scheduler_config::{SchedulerConfig, Scoring};
pub use service::Service;
pub use sleep::Sleep;
pub use spread::Spread;
pub use variables::Variables;
pub use workload_name::WorkloadName;

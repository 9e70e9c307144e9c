//! What an EC2 instance is as a Kubernetes node: labels, capacity, image and user data.
//!
//! | Module | Job |
//! |---|---|
//! | `catalog` | A region's instance types, zones and prices |
//! | `cluster` | What a node must know to join the cluster |
//! | `resolved`, `readiness`, `offline` | What a class's selectors found, its conditions, and both without AWS |
//! | `filters` | A class's selectors as EC2's filters |
//! | `images` | The SSM parameters of AWS's images, and which image suits a type |
//! | `image_age` | The least age of a new image |
//! | `offerings` | The instance types and offerings of one class |
//! | `capacity`, `disks`, `type_labels` | A type's resources, disks and well-known labels |
//! | `disk_growth` | The sizes to which the volume for ephemeral storage may grow |
//! | `extras`, `burstable` | What AWS bills for a node beside its instance |
//! | `vcpu_quota` | Which of EC2's quotas a type counts against |
//! | `reported` | Corrects those resources with what real nodes report |
//! | `launch` | Builds the launch templates and the fleet request for a planned node |
//! | `template`, `fleet`, `tags` | The launch template, the CreateFleet request, and their tags |
//! | `user_data` | The user data of each image family |
//! | `drift` | Whether a running node still matches its class |

mod burstable;
mod capacity;
mod catalog;
mod cluster;
mod disk_growth;
mod disks;
mod drift;
mod extras;
mod filters;
mod fleet;
mod image_age;
mod images;
mod launch;
mod offerings;
mod offline;
mod readiness;
mod reported;
mod resolved;
mod tags;
mod template;
mod type_labels;
mod user_data;
mod vcpu_quota;

pub use burstable::over_baseline;
pub use capacity::{Estimates, allocatable_storage};
pub use catalog::{
    Arch, Catalog, CatalogError, Device, Feature, Features, InstanceSpec, OnDemandPrices, SpotPrices, TypeZones,
};
pub use cluster::ClusterInfo;
pub use disk_growth::{disk_sizes, estimated_storage};
pub use disks::mappings as block_device_mappings;
pub use drift::{Launched, class_hash, drift, drift_with_hash};
pub use filters::term_filters;
pub use fleet::{FleetConfig, FleetOverride, FleetRequest};
pub use image_age::{images_in_use, without_young_images};
pub use images::{AliasParameter, Image, Variant, alias_parameters};
pub use launch::{Launch, LaunchError, LaunchInput, prepare_launch, prepare_replay};
pub use offerings::instance_types;
pub use readiness::Lookup;
pub use reported::{Reported, apply_reports};
pub use resolved::{
    CapacityReservation, PlacementGroup, PlacementStrategy, ReservationMarket, ResolvedClass, SecurityGroup, Subnet,
};
pub use tags::class_tags;
pub use template::{InterfaceKind, LaunchTemplate, TemplateInterface};
pub use vcpu_quota::VcpuQuota;

//! What acts in the world besides Tenon. Each file adds its actor's methods to `World`.

mod budgets;
mod controllers;
mod daemon_sets;
mod deployments;
mod device_drivers;
mod device_plugins;
mod disks;
mod instances;
mod jobs;
mod kubelets;
mod pod_creation;
mod queue;
mod replica_sets;
mod resource_claims;
mod scheduler;
mod stateful_sets;
mod triggers;
mod volumes;

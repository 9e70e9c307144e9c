//! What the engine needs of the world. Each port states what its adapters must guarantee.

pub mod clock;
pub mod cloud;
pub mod cluster;
pub mod object;
pub mod remote_write;
pub mod store;

use std::sync::Arc;

#[derive(Clone)]
pub struct Ports {
    pub cluster: Arc<dyn cluster::Cluster>,
    pub cloud: Arc<dyn cloud::Cloud>,
    pub catalog: Arc<dyn cloud::CatalogSource>,
    pub store: Arc<dyn store::Store>,
    pub clock: Arc<dyn clock::Clock>,
}

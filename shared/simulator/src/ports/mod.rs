//! The engine's ports for one process. Every call takes time and may meet a fault.

mod cloud;
mod cluster;
mod process;
mod remote_write;
mod store;

use std::sync::Arc;

pub use process::Process;
use tenon_engine::ports::Ports;

impl Process {
    pub fn ports(self: &Arc<Self>) -> Ports {
        let (cluster, cloud, catalog) = (self.clone(), self.clone(), self.clone());
        Ports { cluster, cloud, catalog, store: self.clone(), clock: self.clone() }
    }
}

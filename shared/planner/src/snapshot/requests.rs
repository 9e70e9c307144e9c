//! ProvisioningRequests, with the pods that consume them and the nodes that they have booked.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_api::k8s::{ObjectKey, Pod};

use crate::Request;

#[derive(Clone, Debug, Default)]
pub(crate) struct Requests {
    pub all: Arc<[Request]>,
    /// By the request that they name, which need not exist, and then by their own names.
    consumers: FxHashMap<ObjectKey, BTreeMap<String, Arc<Pod>>>,
    /// For each booked node, the index of a request that has room on it.
    by_node: FxHashMap<String, usize>,
}

impl Requests {
    pub fn set(&mut self, requests: Vec<Request>) {
        let indexed = requests.iter().enumerate();
        self.by_node = indexed.flat_map(|(index, it)| it.nodes().map(move |node| (node.clone(), index))).collect();
        self.all = requests.into();
    }

    pub(super) fn track(&mut self, pod: &Arc<Pod>, is_present: bool) {
        let Some(request) = pod.consumed_request() else { return };
        let consumers = self.consumers.entry(request.clone()).or_default();
        if is_present {
            consumers.insert(pod.key.name.clone(), Arc::clone(pod));
        } else if consumers.remove(&pod.key.name).is_some() && consumers.is_empty() {
            self.consumers.remove(&request);
        }
    }

    pub fn consumers_of<'a>(&'a self, request: &ObjectKey) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.consumers.get(request).into_iter().flat_map(BTreeMap::values).filter(|pod| !pod.is_terminal())
    }

    pub fn booker_of(&self, node: &str) -> Option<&ObjectKey> {
        self.by_node.get(node).map(|index| &self.all[*index].key)
    }
}

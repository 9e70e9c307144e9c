//! Changes to the snapshot that last only while a plan is made.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_api::k8s::{ObjectKey, Pod};

use super::standing::{Standing, standings};
use crate::{Request, Snapshot, SnapshotNode};

/// The snapshot is as it was once this is dropped.
pub(super) struct Overlay<'a> {
    pub snapshot: &'a mut Snapshot,
    /// What each key or name stood for before it was set, in the order of the changes.
    old_pods: Vec<(ObjectKey, Option<Arc<Pod>>)>,
    old_nodes: Vec<SnapshotNode>,
}

impl<'a> Overlay<'a> {
    pub fn on(snapshot: &'a mut Snapshot) -> Self {
        Self { snapshot, old_pods: Vec::new(), old_nodes: Vec::new() }
    }

    pub fn set_pod(&mut self, pod: Arc<Pod>) {
        self.old_pods.push((pod.key.clone(), self.snapshot.pod(&pod.key).cloned()));
        self.snapshot.set_pod(pod);
    }

    pub fn bind(&mut self, pods: &[Arc<Pod>], node: &str) {
        for pod in pods {
            self.set_pod(Arc::new(Pod { node_name: Some(node.to_owned()), unschedulable: false, ..Pod::clone(pod) }));
        }
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut SnapshotNode)) {
        let Some(mut node) = self.snapshot.node(name).cloned() else { return };
        self.old_nodes.push(node.clone());
        edit(&mut node);
        self.snapshot.set_node(node);
    }

    /// Puts placeholders into the booked room. They stand for the pending consumers too, so those are taken out.
    pub fn fill_booking(&mut self, request: &Request, standing: &Standing) {
        standing.booked.iter().for_each(|(node, pods)| self.bind(pods, node));
        let pending = self.snapshot.consumers_of(&request.key).filter(|pod| pod.is_provisionable());
        for pod in pending.cloned().collect::<Vec<_>>() {
            self.snapshot.remove_pod(&pod.key);
            self.old_pods.push((pod.key.clone(), Some(pod)));
        }
    }

    /// Keeps a plan away from the room and the nodes of every request but the given one.
    pub fn keep_bookings(&mut self, standings: &BTreeMap<ObjectKey, Standing>, except: Option<&ObjectKey>) {
        let requests = Arc::clone(&self.snapshot.requests.all);
        for request in requests.iter().filter(|request| Some(&request.key) != except) {
            self.fill_booking(request, &standings[&request.key]);
            request.own_nodes.iter().for_each(|name| self.edit_node(name, |node| node.cordoned = true));
        }
    }
}

impl Drop for Overlay<'_> {
    fn drop(&mut self) {
        for (key, old) in self.old_pods.drain(..).rev() {
            match old {
                Some(pod) => self.snapshot.set_pod(pod),
                None => self.snapshot.remove_pod(&key),
            }
        }
        self.old_nodes.drain(..).rev().for_each(|node| self.snapshot.set_node(node));
    }
}

/// Does the work on a snapshot in which all booked room is taken.
pub(crate) fn with_bookings<T>(snapshot: &mut Snapshot, work: impl FnOnce(&mut Snapshot) -> T) -> T {
    let standings = standings(snapshot);
    let mut overlay = Overlay::on(snapshot);
    overlay.keep_bookings(&standings, None);
    work(overlay.snapshot)
}

//! What the series are built from.

use jiff::Timestamp;
use tenon_api::k8s::Node;
use tenon_api::{Quantity, Resources};
use tenon_machines::Catalog;

use crate::ports::object::Kind;
use crate::state::View;
use crate::state::record::Record;
use crate::state::record::rows::Directive;

/// Of the view's snapshot only the pods and the overlays are used, since a reader without the lease has no more.
pub(crate) struct Sources<'a> {
    pub now: Timestamp,
    pub view: &'a View,
    pub record: &'a Record,
    pub catalog: &'a Catalog,
    pub directive: Directive,
    pub last_pass_at: Option<Timestamp>,
    pub is_observing: bool,
    pub is_synced: bool,
}

impl Sources<'_> {
    pub(super) fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.view.names(Kind::Node).filter_map(|name| self.view.node(name)).map(|node| &**node)
    }

    pub(super) fn requests_on(&self, node: &str) -> Resources {
        let mut requests = Resources::default();
        self.view
            .snapshot
            .pods_on(node)
            .filter(|pod| !pod.is_terminal())
            .for_each(|pod| requests.add(&pod.spec.requests));
        requests
    }
}

/// In cores, bytes or pieces.
pub(super) fn amount(quantity: Quantity) -> f64 {
    quantity.milli() as f64 / 1000.0
}

/// A resource's name, or the last part of a label's key, as Karpenter spells it in metrics.
pub(super) fn snake_case(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}

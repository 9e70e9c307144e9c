//! A ProvisioningRequest in the planner's terms.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tenon_api::Condition;
use tenon_api::ProvisioningRequest;
use tenon_api::k8s::{ObjectKey, Pod, REQUEST_PREFIX};
use tenon_api::provisioning_request::{BOOKING_EXPIRED, PodSetSpec};

/// Room for every pod of some sets, or for none.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Request {
    pub key: ObjectKey,
    pub pod_sets: Vec<PodSet>,
    /// If not, only the room on nodes that are Ready may be booked.
    pub may_launch: bool,
    pub state: RequestState,
    /// What is booked, including the room that its pods have since taken.
    pub rooms: Vec<BookedRoom>,
    /// The nodes that were launched for it. No other pod is planned onto them.
    pub own_nodes: BTreeSet<String>,
    /// The zone that its owner has been told of, and that it must therefore keep to.
    pub promised_zone: Option<String>,
    /// The zones that could not give all of its nodes, the most recent last.
    pub failed_zones: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSet {
    pub template: Pod,
    pub count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestState {
    /// The pods that consume it wait until all of its room is there.
    #[default]
    Waiting,
    /// Those pods may take the room.
    Provisioned,
    /// Neither it nor those pods get any room. The text says why.
    Blocked(String),
}

/// Room on one node for `count` pods of one set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BookedRoom {
    pub node: String,
    /// An index into [`Request::pod_sets`].
    pub pod_set: usize,
    pub count: u32,
}

impl Request {
    /// A valid request with nothing booked. `template_of` is given a PodTemplate's name, and its error blocks the
    /// request.
    pub fn new(object: &ProvisioningRequest, mut template_of: impl FnMut(&str) -> Result<Pod, String>) -> Self {
        let mut state = RequestState::Waiting;
        let pod_set = |set: &PodSetSpec| {
            let template = template_of(&set.pod_template_ref.name).unwrap_or_else(|why| {
                state = RequestState::Blocked(why);
                Pod::default()
            });
            PodSet { template, count: u32::try_from(set.count).unwrap_or(0) }
        };
        let pod_sets = object.spec.pod_sets.iter().map(pod_set).collect();
        Self { key: object.metadata.key(), pod_sets, may_launch: object.may_launch(), state, ..Self::default() }
    }

    /// What is left of a request that has ended with this condition. After a failure its pods get no node, since they
    /// might get only some. After a booking they are ordinary pods, and nothing is left.
    pub fn ended(key: ObjectKey, outcome: &Condition) -> Option<Self> {
        let state = RequestState::Blocked(format!("it has the condition {}: {}", outcome.kind, outcome.message));
        (outcome.kind != BOOKING_EXPIRED).then(|| Self { key, state, ..Self::default() })
    }

    pub fn pods(&self) -> u32 {
        self.pod_sets.iter().map(|set| set.count).sum()
    }

    pub fn is_blocked(&self) -> bool {
        matches!(self.state, RequestState::Blocked(_))
    }

    /// The nodes on which it has room, or that are its own. A node may come more than once.
    pub fn nodes(&self) -> impl Iterator<Item = &String> {
        self.rooms.iter().map(|room| &room.node).chain(&self.own_nodes)
    }

    /// Returns the number in the key of one of its placeholders.
    pub(crate) fn number_of(&self, placeholder: &ObjectKey) -> Option<u32> {
        let (name, number) = placeholder.name.rsplit_once('-')?;
        let namespace = placeholder.namespace.strip_prefix(REQUEST_PREFIX)?;
        if (namespace, name) == (&self.key.namespace, &self.key.name) { number.parse().ok() } else { None }
    }

    /// Returns the index of the set that a placeholder belongs to. The numbers run over all sets.
    pub fn set_of(&self, placeholder: &ObjectKey) -> Option<usize> {
        let (number, mut end) = (self.number_of(placeholder)?, 0);
        self.pod_sets.iter().position(|set| {
            end += set.count;
            number < end
        })
    }
}

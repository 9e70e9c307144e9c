//! Kubernetes Events and EventBridge events. Either may be lost, and one decision is published at most once.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_api::k8s::{ObjectKey, ObjectMeta, Pod, Surge};
use tenon_api::{Duration, labels};

use crate::names::random_name;
use crate::ports::Ports;
use crate::ports::cloud::NodeEvent;
use crate::ports::object::Kind;
use crate::state::record::claim::Claim;
use crate::state::{Chore, State, View};
use crate::time::{minutes, whole_second};
use crate::token_bucket::TokenBucket;

/// Half of the hour that the API server keeps an Event.
const REPEAT_AFTER: Duration = minutes(30);
/// Pods come in thousands, and must not crowd out what happens to nodes.
const POD_BACKLOG: usize = 200;
const OTHER_BACKLOG: usize = 1000;
/// One edit of a pool or a workload can bring a minor Event for each of its nodes or pods.
const MINOR_BACKLOG: usize = 200;
/// Two ticks can be this far apart, so some tick sees each moment while it is recent.
const RECENT_FOR: Duration = minutes(2);

/// Whether an Event about this moment is due. It must name its [occasion](Event::once_for), since each process tells it.
pub(crate) fn is_recent(moment: Timestamp, now: Timestamp) -> bool {
    (moment..RECENT_FOR.after(moment)).contains(&now)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Normal,
    Warning,
}

/// A Kubernetes Event.
pub(crate) struct Event {
    kind: Kind,
    key: ObjectKey,
    uid: String,
    severity: Severity,
    reason: String,
    message: String,
    occasion: Option<String>,
    is_minor: bool,
}

impl Event {
    pub fn on_pod(pod: &Pod, severity: Severity, reason: &str, message: impl Into<String>) -> Self {
        let (key, uid, reason, message) = (pod.key.clone(), pod.uid.clone(), reason.to_owned(), message.into());
        Self { kind: Kind::Pod, key, uid, severity, reason, message, occasion: None, is_minor: false }
    }

    pub fn on_object(kind: Kind, meta: &ObjectMeta, severity: Severity, reason: &str, message: &str) -> Self {
        let (key, uid) = (meta.key(), meta.uid.clone());
        Self {
            kind,
            key,
            uid,
            severity,
            reason: reason.to_owned(),
            message: message.to_owned(),
            occasion: None,
            is_minor: false,
        }
    }

    /// The Event is named after its occasion, so the API server keeps one however many processes tell it. Another
    /// occasion is no repeat.
    pub fn once_for(self, occasion: impl ToString) -> Self {
        Self { occasion: Some(occasion.to_string()), ..self }
    }

    /// It goes out after all others, and is the first to be dropped.
    pub fn minor(self) -> Self {
        Self { is_minor: true, ..self }
    }

    /// One on the claim's Node if it has one, and one on its NodeClaim even if that does not exist yet.
    pub fn on_claim(claim: &Claim, view: &View, severity: Severity, reason: &str, message: &str) -> Vec<Self> {
        let unborn = ObjectMeta { name: claim.name.clone(), ..ObjectMeta::default() };
        let node = view.node_of(claim).map(|node| (Kind::Node, &node.metadata));
        let node_claim = (Kind::NodeClaim, view.metadata(Kind::NodeClaim, &claim.name).unwrap_or(&unborn));
        let objects = node.into_iter().chain([node_claim]);
        objects.map(|(kind, meta)| Self::on_object(kind, meta, severity, reason, message)).collect()
    }

    /// The warning for a pod whose surge annotation has no effect.
    pub fn on_invalid_surge(pod: &Pod) -> Option<Self> {
        let Surge::Invalid(fault) = pod.surge.as_deref()? else { return None };
        Some(Self::on_pod(pod, Severity::Warning, "InvalidAnnotation", format!("{} {fault}", labels::SURGE)))
    }

    /// The namespace to create it in, and the object.
    fn into_manifest(self, suffix: &str, now: Timestamp) -> (String, Value) {
        let (api_version, kind, _) = self.kind.names();
        let ObjectKey { namespace, name } = self.key;
        let home = if namespace.is_empty() { "default" } else { &namespace }.to_owned();
        let stem: String = name.chars().take(200).collect();
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{}.{suffix}", stem.trim_end_matches(['.', '-']))},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": self.uid},
            "type": format!("{:?}", self.severity),
            "reason": self.reason,
            "message": self.message.chars().take(1000).collect::<String>(),
            "source": {"component": "tenon"},
            "firstTimestamp": whole_second(now),
            "lastTimestamp": whole_second(now),
            "count": 1,
        });
        (home, manifest)
    }
}

#[derive(Default)]
pub(crate) struct Events {
    of_pods: VecDeque<(String, Value)>,
    of_others: VecDeque<(String, Value)>,
    minor: VecDeque<(String, Value)>,
    for_bus: Vec<NodeEvent>,
    /// Until when each Event is not repeated, by a digest of its object, reason and message.
    muted_until: BTreeMap<String, Timestamp>,
}

impl Events {
    pub fn is_empty(&self) -> bool {
        self.of_pods.is_empty() && self.of_others.is_empty() && self.minor.is_empty() && self.for_bus.is_empty()
    }

    pub fn has_room_for_pods(&self) -> bool {
        self.of_pods.len() < POD_BACKLOG
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Returns whether the Event was queued. It is dropped if it was told lately, or if the backlog is full.
    pub fn tell(&mut self, event: Event, state: &mut State<'_>) -> bool {
        let (backlog, most) = match event.kind {
            _ if event.is_minor => (&mut self.minor, MINOR_BACKLOG),
            Kind::Pod => (&mut self.of_pods, POD_BACKLOG),
            _ => (&mut self.of_others, OTHER_BACKLOG),
        };
        if backlog.len() >= most {
            return false;
        }
        let what = event.occasion.as_ref().unwrap_or(&event.message);
        let digest = tenon_api::digest::short(&json!([event.key.name, event.uid, event.reason, what]));
        if self.muted_until.get(&digest).is_some_and(|until| *until > state.now) {
            return false;
        }
        let suffix = if event.occasion.is_some() { digest.clone() } else { random_name(state.random, 12) };
        self.muted_until.insert(digest, REPEAT_AFTER.after(state.now));
        backlog.push_back(event.into_manifest(&suffix, state.now));
        state.agenda.wake(Chore::Events);
        true
    }

    pub fn tell_of_claim(&mut self, claim: &Claim, reason: &str, message: &str, state: &mut State<'_>) {
        for event in Event::on_claim(claim, state.view, Severity::Normal, reason, message) {
            self.tell(event, state);
        }
    }

    pub fn publish(&mut self, event: NodeEvent, state: &mut State<'_>) {
        self.for_bus.push(event);
        state.agenda.wake(Chore::Events);
    }

    pub(super) fn prune(&mut self, now: Timestamp) {
        self.muted_until.retain(|_, until| *until > now);
    }

    /// Takes out as many as the rate limit allows, and returns the work of sending them.
    pub(super) fn take_batch(
        &mut self,
        ports: Ports,
        limit: &TokenBucket,
        now: Timestamp,
    ) -> impl Future<Output = ()> + use<> {
        let mut batch = Vec::new();
        while limit.next_at() <= now
            && let Some(event) =
                self.of_others.pop_front().or_else(|| self.of_pods.pop_front()).or_else(|| self.minor.pop_front())
        {
            limit.reserve(now);
            batch.push(event);
        }
        let for_bus = std::mem::take(&mut self.for_bus);
        async move {
            if !for_bus.is_empty()
                && let Err(error) = ports.cloud.publish(&for_bus).await
            {
                tracing::warn!(%error, "events not published");
            }
            for (namespace, event) in batch {
                if let Err(error) = ports.cluster.record(&namespace, &event).await
                    && !error.is_conflict()
                {
                    tracing::warn!(%error, "Events not recorded");
                    break;
                }
            }
        }
    }
}

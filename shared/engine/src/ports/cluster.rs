//! The Kubernetes API, as the engine sees it.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use tenon_api::Duration;
use tenon_api::k8s::{ClusterRbac, Node, ObjectKey, Pod, Toleration};
use tenon_machines::ClusterInfo;

use super::object::{Kind, Lease, Object};

pub type ClusterResult<T> = Result<T, ClusterError>;

/// The API server gives up a write after 34 s, of which one admission webhook may take 30.
pub const LONGEST_WRITE: Duration = Duration::from_secs(35);

/// A write ends within [`LONGEST_WRITE`], and is given up if its future is dropped. Every other call but
/// [`Cluster::changes`] ends within a few seconds.
#[async_trait]
pub trait Cluster: Send + Sync {
    async fn info(&self) -> ClusterResult<ClusterInfo>;

    /// The scheduler's scoring, if the last [`Cluster::info`] has shown it.
    fn scoring(&self) -> Option<tenon_api::Scoring> {
        None
    }

    /// Follows every [`Kind`] from where the last run stopped. Each reports [`Change::Synced`] on catching up.
    async fn start_watching(&self) -> ClusterResult<()>;

    /// Follows [`Kind::SELECTORS`] as well, in the same way. It is called after each [`Cluster::start_watching`].
    async fn watch_selectors(&self) -> ClusterResult<()> {
        Err(ClusterError { status: Some(501), message: "this adapter does not watch selectors".to_owned() })
    }

    /// Changes not yet taken are kept for the next run.
    fn stop_watching(&self);

    /// Waits for at least one change. Dropping the future loses none.
    async fn changes(&self) -> Vec<Change>;

    /// A live read.
    async fn get(&self, kind: Kind, key: &ObjectKey) -> ClusterResult<Option<Object>>;

    /// A live read.
    async fn pods_on(&self, node: &str) -> ClusterResult<Vec<Arc<Pod>>>;

    /// A live read.
    async fn nodes(&self) -> ClusterResult<Vec<Arc<Node>>>;

    /// A live read of the Leases that have Karpenter's name, in every namespace.
    async fn karpenter_leases(&self) -> ClusterResult<Vec<Lease>> {
        Ok(Vec::new())
    }

    /// A live read. Without it, every Lease that has Karpenter's name is taken for Karpenter's.
    async fn rbac(&self) -> ClusterResult<ClusterRbac> {
        Err(ClusterError::unanswered("this adapter does not read RBAC"))
    }

    async fn create(&self, kind: Kind, object: &Value) -> ClusterResult<Object>;

    /// A JSON merge patch. A `resourceVersion` in it is a precondition.
    async fn patch(&self, kind: Kind, key: &ObjectKey, patch: &Value) -> ClusterResult<Object>;

    async fn patch_status(&self, kind: Kind, key: &ObjectKey, patch: &Value) -> ClusterResult<Object>;

    /// Only the object with this UID.
    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str, grace_seconds: Option<i64>) -> ClusterResult<()>;

    /// Through the Eviction API, and only the pod with this UID.
    async fn evict(&self, pod: &Pod) -> ClusterResult<()>;

    /// Only the pod with this UID. Nothing checks that it fits.
    async fn bind(&self, pod: &Pod, node: &str) -> ClusterResult<()>;

    /// Adds to the tolerations of the pod with this UID.
    async fn tolerate(&self, _pod: &Pod, _tolerations: &[Toleration]) -> ClusterResult<()> {
        Err(ClusterError { status: Some(501), message: "this adapter cannot add tolerations".to_owned() })
    }

    /// Gives the pod with this UID Tenon's deletion cost and its mark, or takes both off. A cost that somebody else has
    /// set is never changed: marking such a pod is a conflict.
    async fn mark_for_scale_in(&self, _pod: &Pod, _is_marked: bool) -> ClusterResult<()> {
        Err(ClusterError { status: Some(501), message: "this adapter cannot set a deletion cost".to_owned() })
    }

    /// Creates a core `v1` Event.
    async fn record(&self, namespace: &str, event: &Value) -> ClusterResult<()>;
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    Set(Object),
    Removed(Kind, ObjectKey),
    /// A full list follows: whatever is not set before the next [`Change::Synced`] is gone.
    Relisting(Kind),
    Synced(Kind),
    /// Nothing of this kind can be trusted until it is synced again.
    Broken(Kind, ClusterError),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("Kubernetes: {message}")]
pub struct ClusterError {
    /// Missing if there was no answer, in which case a write may have taken effect.
    pub status: Option<u16>,
    pub message: String,
}

impl ClusterError {
    pub fn unanswered(message: impl Into<String>) -> Self {
        Self { status: None, message: message.into() }
    }

    pub fn is_not_found(&self) -> bool {
        self.status == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.status == Some(409)
    }

    /// An overloaded server gives the same status.
    pub fn is_disruption_budget(&self) -> bool {
        self.status == Some(429) && self.message.contains("disruption budget")
    }
}

//! The first answer to an announcement from AWS. It needs no lease: it records the fact, starts the drain,
//! and wakes a pass to do the rest.

mod announcement;

use std::sync::Arc;

pub use announcement::Announcement;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tenon_api::Duration;
use tenon_api::k8s::{ObjectKey, Pod};

use crate::drain::{Drain, needs_traffic};
use crate::patch::Edit;
use crate::ports::Ports;
use crate::ports::cluster::{Cluster, ClusterResult};
use crate::ports::object::{Kind, Object};
use crate::ports::store::{Expect, StoreError};
use crate::state::record::document::{Document, decode};
use crate::state::record::history::{Eviction, NodeHistory, items_of};
use crate::state::record::rows::{InstanceEntry, Notice, NoticeKind};
use crate::time::seconds;
use crate::{Error, Settings, karpenter};

/// A webhook can hold a write up for longer than this function lives. The holder of the lease has the time.
const PATIENCE: Duration = seconds(7);
/// The function has ten seconds in all.
const HISTORY_PATIENCE: Duration = seconds(8);

/// What became of an announcement about one instance. None of these calls for a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Disposition {
    Recorded,
    /// It had been recorded, or the node is going already.
    Repeated,
    /// No claim has the instance.
    Foreign,
}

/// An error is a passing failure, after which the whole announcement can be handled again.
pub async fn handle_interruption(
    ports: &Ports,
    settings: &Settings,
    announcement: &Announcement,
) -> Result<Vec<Disposition>, Error> {
    let handlings: Vec<_> =
        announcement.instance_ids.iter().map(|id| handle(ports, settings, announcement, id)).collect();
    let results: Vec<_> = stream::iter(handlings).buffered(8).collect().await;
    results.into_iter().collect()
}

async fn handle(
    ports: &Ports,
    settings: &Settings,
    announcement: &Announcement,
    instance: &str,
) -> Result<Disposition, Error> {
    let (kind, announced_at) = (announcement.kind, announcement.time);
    let entry = match ports.store.get(&InstanceEntry::key(instance)).await?.as_ref().map(decode::<InstanceEntry>) {
        Some(Ok(entry)) => Some(entry),
        // It is Tenon's, and the holder of the lease may know more.
        Some(Err(error)) => {
            tracing::warn!(%error, "unreadable item");
            None
        }
        None => {
            tracing::info!(instance, ?kind, reason = "no claim has this instance", "message ignored");
            return Ok(Disposition::Foreign);
        }
    };
    // A node that is going anyway still needs its offering blocked, or its drain cut short.
    let is_ending = entry.as_ref().is_some_and(|entry| entry.ending.is_some());
    let notice = Notice { instance_id: instance.to_owned(), kind, received_at: ports.clock.now(), announced_at };
    let is_new = match ports.store.put(&notice.to_item(&format!("{instance}/{kind:?}")), Expect::Absent).await {
        Ok(()) => !is_ending,
        Err(StoreError::ConditionFailed) => false,
        Err(error) => return Err(error.into()),
    };
    let claim = entry.as_ref().map(|entry| &entry.claim);
    if is_new {
        tracing::info!(instance, ?kind, claim, "notice recorded");
    } else {
        tracing::info!(
            instance,
            ?kind,
            claim,
            reason = "it is known already, or the node is going",
            "message repeated"
        );
    }
    let drains = kind != NoticeKind::SpotRebalanceRecommendation && !settings.dry_run;
    let mut evicted = Vec::new();
    let drain = async {
        if !drains {
            return Ok(());
        }
        let Some(InstanceEntry { node_name: Some(node), node_uid, .. }) = entry.as_ref() else {
            return Ok(());
        };
        let node_uid = node_uid.as_deref();
        tokio::select! {
            biased;
            started = start_drain(&*ports.cluster, node, node_uid, instance, notice.received_at, &mut evicted) => started,
            () = ports.clock.sleep_until(PATIENCE.after(notice.received_at)) => {
                tracing::warn!(node, "the API server is slow, so the drain is left to tick");
                Ok(())
            }
        }
    };
    let (woken, drained) = futures::join!(ports.cloud.wake(), drain);
    if let Some(claim) = claim
        && !evicted.is_empty()
        && settings.history_days > 0
    {
        tokio::select! {
            biased;
            () = add_to_history(ports, settings, claim, &evicted) => {}
            () = ports.clock.sleep_until(HISTORY_PATIENCE.after(notice.received_at)) => {
                tracing::warn!(claim, "the table is slow, so evictions may be missing from the history");
            }
        }
    }
    woken?;
    drained?;
    Ok(if is_new { Disposition::Recorded } else { Disposition::Repeated })
}

/// The evictions are done, so a failure here is no reason to have the message delivered again.
async fn add_to_history(ports: &Ports, settings: &Settings, claim: &str, evicted: &[Arc<Pod>]) {
    let now = ports.clock.now();
    let evictions = evicted.iter().map(|pod| Eviction::of(pod, now, false, None)).collect();
    let page = [(claim.to_owned(), NodeHistory { evictions, ..NodeHistory::default() })].into();
    for item in items_of(&page, now, settings.history_days) {
        if let Err(error) = ports.store.put(&item, Expect::Anything).await {
            tracing::warn!(claim, %error, "evictions are missing from the history");
        }
    }
}

async fn start_drain(
    cluster: &dyn Cluster,
    name: &str,
    uid: Option<&str>,
    instance: &str,
    now: Timestamp,
    evicted: &mut Vec<Arc<Pod>>,
) -> ClusterResult<()> {
    // The table keeps its claims when Karpenter takes the nodes back.
    let rbac = async { cluster.rbac().await.inspect_err(|error| tracing::warn!(%error, "RBAC not read")).ok() };
    if let Some(karpenter) = karpenter::find(&cluster.karpenter_leases().await?, now, rbac).await {
        tracing::info!(instance, node = name, reason = %karpenter, "node left alone");
        return Ok(());
    }
    let (pods, mut conflicts) = (cluster.pods_on(name).await?, 0);
    loop {
        let Some(Object::Node(node)) = cluster.get(Kind::Node, &ObjectKey::new("", name)).await? else { return Ok(()) };
        // The name may have passed to the next instance with the same address.
        if node.instance_id().map_or(uid != Some(&*node.metadata.uid), |id| id != instance) {
            return Ok(());
        }
        let mut edit = Edit::of_node(&node);
        edit.close_node(needs_traffic(pods.iter(), now));
        let Some(patch) = edit.into_patch() else { break };
        match cluster.patch(Kind::Node, &node.metadata.key(), &patch).await {
            Ok(_) => break,
            Err(error) if error.is_not_found() => return Ok(()),
            Err(error) if error.is_conflict() && conflicts < 5 => conflicts += 1,
            Err(error) => return Err(error),
        }
    }
    let pods = Drain::of(pods.iter(), None, now).evict;
    // Whatever is refused here, the holder of the lease retries.
    let evictions = pods.iter().map(|pod| async move { (pod, cluster.evict(pod).await) });
    let mut answers = stream::iter(evictions.collect::<Vec<_>>()).buffer_unordered(16);
    while let Some((pod, answer)) = answers.next().await {
        match answer {
            Ok(()) => {
                tracing::info!(pod = %pod.key, node = name, "evicted");
                if !pod.is_daemon() {
                    evicted.push(Arc::clone(pod));
                }
            }
            Err(error) => tracing::info!(pod = %pod.key, node = name, %error, "not evicted yet"),
        }
    }
    Ok(())
}

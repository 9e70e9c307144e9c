//! The Cluster port.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tenon_api::k8s::{ClusterRbac, Node, ObjectKey, Pod};
use tenon_engine::ports::cluster::{Change, Cluster, ClusterError, ClusterResult};
use tenon_engine::ports::object::{Kind, Lease, Object};
use tenon_machines::ClusterInfo;

use super::process::{PortError, Process};
use crate::calls::Access;
use crate::faults::Service;
use crate::kubernetes::api::{address, refusal};

impl PortError for ClusterError {
    const SERVICE: Service = Service::Kubernetes;

    fn timeout() -> Self {
        Self::unanswered("timed out")
    }

    fn throttled() -> Self {
        refusal(429, "too many requests")
    }
}

impl Process {
    async fn send_patch(&self, call: &'static str, kind: Kind, key: &ObjectKey, sent: &Value) -> ClusterResult<Object> {
        let (name, patch) = (address(key).into_owned(), sent.clone());
        self.call(call, Access::Write, (kind, key, sent), move |world| {
            world.note(std::fmt::from_fn(|f| write!(f, "{call} {kind:?} {name} {:.240}", patch.to_string())));
            if kind == Kind::Pod && world.faults.pod_patches_refused {
                return Err(refusal(403, "cannot patch resource pods"));
            }
            world.audit_write(kind, &name);
            world.api.patch(kind, &name, &patch)
        })
        .await
    }
}

#[async_trait]
impl Cluster for Process {
    async fn info(&self) -> ClusterResult<ClusterInfo> {
        let info = ClusterInfo {
            version: "1.34".to_owned(),
            endpoint: "https://cluster.invalid".to_owned(),
            certificate_authority: "Y2E=".to_owned(),
            service_cidr: Some("10.100.0.0/16".to_owned()),
            ..ClusterInfo::default()
        };
        self.call("info", Access::Read, (), |_| Ok(info)).await
    }

    async fn start_watching(&self) -> ClusterResult<()> {
        self.call("watch", Access::Read, (), |_| ClusterResult::Ok(())).await?;
        self.shared.with(|world| world.watches.entry(self.id).or_default().start(&world.api));
        Ok(())
    }

    async fn watch_selectors(&self) -> ClusterResult<()> {
        self.shared.with(|world| world.watches.entry(self.id).or_default().follow(Kind::SELECTORS, &world.api));
        Ok(())
    }

    fn scoring(&self) -> Option<tenon_api::Scoring> {
        self.shared.with(|world| world.api.scheduler.scoring.clone())
    }

    fn stop_watching(&self) {
        self.shared.with(|world| world.watches.get_mut(&self.id).map(|watches| watches.stop(world.now)));
    }

    async fn changes(&self) -> Vec<Change> {
        loop {
            self.pause(jiff::SignedDuration::ZERO).await;
            let ((changes, next), arrived) = self.shared.with(|world| {
                let watches = world.watches.entry(self.id).or_default();
                (watches.take(world.now), watches.arrived.clone())
            });
            if !changes.is_empty() {
                return changes;
            }
            tokio::select! {
                biased;
                () = arrived.notified() => {}
                () = self.shared.time.sleep_until(next), if next < jiff::Timestamp::MAX => {}
            }
        }
    }

    async fn get(&self, kind: Kind, key: &ObjectKey) -> ClusterResult<Option<Object>> {
        let name = address(key).into_owned();
        self.call("get", Access::Read, (kind, key), move |world| {
            let stored = world.api.get(kind, &name).map(|found| found.object.clone());
            Ok(stored.or_else(|| world.replica_set(&name).filter(|_| kind == Kind::ReplicaSet)))
        })
        .await
    }

    async fn pods_on(&self, node: &str) -> ClusterResult<Vec<Arc<Pod>>> {
        let name = node.to_owned();
        self.call("pods_on", Access::Read, node, move |world| Ok(world.api.pods_on(&name).cloned().collect())).await
    }

    async fn nodes(&self) -> ClusterResult<Vec<Arc<Node>>> {
        self.call("nodes", Access::Read, (), |world| Ok(world.api.nodes().cloned().collect())).await
    }

    async fn karpenter_leases(&self) -> ClusterResult<Vec<Lease>> {
        let as_lease =
            |object: &Object| if let Object::Lease(lease) = object { Some(Lease::clone(lease)) } else { None };
        self.call("leases", Access::Read, (), move |world| {
            Ok(world.api.list(Kind::Lease).filter_map(|(_, stored)| as_lease(&stored.object)).collect())
        })
        .await
    }

    async fn rbac(&self) -> ClusterResult<ClusterRbac> {
        self.call("rbac", Access::Read, (), |world| {
            if world.api.forbids_rbac { Err(refusal(403, "forbidden")) } else { Ok(world.api.rbac.clone()) }
        })
        .await
    }

    async fn create(&self, kind: Kind, object: &Value) -> ClusterResult<Object> {
        let sent = object.clone();
        self.call("create", Access::Write, (kind, object), move |world| {
            world.note(format_args!("create {kind:?} {}", sent["metadata"]["name"]));
            world.api.create(kind, sent)
        })
        .await
    }

    async fn patch(&self, kind: Kind, key: &ObjectKey, patch: &Value) -> ClusterResult<Object> {
        self.send_patch("patch", kind, key, patch).await
    }

    async fn patch_status(&self, kind: Kind, key: &ObjectKey, patch: &Value) -> ClusterResult<Object> {
        let mut sent = json!({"status": patch["status"]});
        if let Some(version) = patch.pointer("/metadata/resourceVersion") {
            sent["metadata"] = json!({"resourceVersion": version});
        }
        self.send_patch("patch_status", kind, key, &sent).await
    }

    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str, grace_seconds: Option<i64>) -> ClusterResult<()> {
        let (name, expected) = (address(key).into_owned(), uid.to_owned());
        self.call("delete", Access::Write, (kind, key, uid, grace_seconds), move |world| {
            world.note(format_args!("delete {kind:?} {name}"));
            if world.is_audited {
                world.audit_deletion(kind, &name, &expected);
            }
            world.api.delete(kind, &name, Some(&expected), grace_seconds)
        })
        .await
    }

    async fn evict(&self, pod: &Pod) -> ClusterResult<()> {
        let (name, uid) = (address(&pod.key).into_owned(), pod.uid.clone());
        self.call("evict", Access::Write, (&pod.key, &pod.uid), move |world| world.evict(&name, &uid)).await
    }

    async fn bind(&self, pod: &Pod, node: &str) -> ClusterResult<()> {
        let (sent, target, sent_at) = (pod.clone(), node.to_owned(), self.shared.time.now());
        self.call("bind", Access::Write, (&pod.key, &pod.uid, node), move |world| {
            world.api.bind(&sent, &target)?;
            if world.is_audited {
                world.audit_binding(sent.uid.clone(), &target, sent_at);
            }
            Ok(())
        })
        .await
    }

    async fn tolerate(&self, pod: &Pod, tolerations: &[tenon_api::k8s::Toleration]) -> ClusterResult<()> {
        let (sent, added) = (pod.clone(), tolerations.to_vec());
        self.call("tolerate", Access::Write, (&pod.key, &pod.uid, tolerations), move |world| {
            world.api.tolerate(&sent, &added)
        })
        .await
    }

    async fn mark_for_scale_in(&self, pod: &Pod, is_marked: bool) -> ClusterResult<()> {
        let sent = pod.clone();
        self.call("mark_for_scale_in", Access::Write, (&pod.key, &pod.uid, is_marked), move |world| {
            if world.faults.pod_patches_refused {
                return Err(refusal(403, "cannot patch resource pods"));
            }
            world.api.mark_for_scale_in(&sent, is_marked)
        })
        .await
    }

    async fn record(&self, namespace: &str, event: &Value) -> ClusterResult<()> {
        let sent = event.clone();
        self.call("record", Access::Write, (namespace, event), move |world| {
            let name = sent["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            if world.is_audited && world.api.events.insert(name, sent.clone()).is_some() {
                return Err(refusal(409, "already exists"));
            }
            world.counters.events.push(sent["reason"].as_str().unwrap_or_default().to_owned());
            if let Some(history) = &mut world.history {
                history.note_event(&sent);
            }
            Ok(())
        })
        .await
    }
}

//! `tenon release`.

use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use tenon_api::k8s::{ObjectMeta, Succession, Taint};
use tenon_api::labels;
use tenon_api::node_pool::NodeClassRef;
use tenon_api::ownership::{Owner, Owners};
use tenon_engine::ports::object::Kind;
use tenon_kubernetes::paths;

use super::api::{Api, ClusterArgs, status_of};
use super::terminal::{Consent, say};
use crate::output::{self, counted};
use crate::progress::Progress;

/// The first four are Tenon's own. Karpenter uses the others too.
const TAINTS: [&str; 6] = [
    labels::HOLD_TAINT,
    labels::DRAINING_TAINT,
    labels::AVOID_TAINT,
    labels::PHASE_OUT_TAINT,
    labels::DISRUPTED_TAINT,
    labels::UNREGISTERED_TAINT,
];
const FINALIZERS: [&str; 2] = [labels::TERMINATION_FINALIZER, "karpenter.k8s.aws/termination"];
/// A kubelet's report can change a Node between any read and write.
const ATTEMPTS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Deserialize)]
struct ObjectWithSpec {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
}

#[derive(Deserialize)]
struct ObjectWithMetadata {
    metadata: ObjectMeta,
}

/// The patches that remove Tenon's taints, finalizers and labels from the whole cluster.
pub struct Release {
    /// A running Karpenter needs its own taints and finalizers, which have the same names. So does EKS Auto Mode.
    beside_karpenter: bool,
    owners: Owners,
    cleanups: Vec<Cleanup>,
}

struct Cleanup {
    kind: Kind,
    path: String,
    description: String,
    patch: Value,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let api = args.cluster.connect().await?;
    let release = Release::find(&api).await?;
    if release.cleanups.is_empty() {
        return Ok(say(format_args!("Nothing in {} is held.", api.name))?);
    }
    say(format_args!("In {}, this removes:", api.name))?;
    release.cleanups.iter().try_for_each(|cleanup| say(format_args!("  {}", cleanup.description)))?;
    say("Instances keep running, and deleting a Node or NodeClaim will no longer drain or terminate one.")?;
    say("Functions that are still running will put their marks back.")?;
    args.consent.ask()?;
    release.carry_out(&api).await
}

/// Returns a pod that a surge detached to its ReplicaSet, since nothing else would ever remove it.
fn return_to_replica_set(pod: &ObjectMeta) -> Option<Cleanup> {
    let succession: Succession = serde_json::from_str(pod.annotation(labels::SUCCESSION)?).ok()?;
    let metadata = json!({
        "labels": {labels::POD_TEMPLATE_HASH: succession.template_hash},
        "annotations": {labels::SUCCESSION: null},
    });
    Some(Cleanup {
        kind: Kind::Pod,
        path: paths::object(Kind::Pod, &pod.key()),
        description: format!("pods/{}: annotation {} (it rejoins its ReplicaSet)", pod.key(), labels::SUCCESSION),
        patch: json!({"metadata": metadata}),
    })
}

/// Takes off Tenon's mark, and the deletion cost if that is still Tenon's.
fn forget_scale_in(pod: &ObjectMeta) -> Option<Cleanup> {
    pod.annotation(labels::SCALE_IN_FIRST)?;
    let mut annotations = json!({labels::SCALE_IN_FIRST: null});
    if pod.annotation(labels::POD_DELETION_COST) == Some(&labels::OWN_DELETION_COST.to_string()) {
        annotations[labels::POD_DELETION_COST] = Value::Null;
    }
    Some(Cleanup {
        kind: Kind::Pod,
        path: paths::object(Kind::Pod, &pod.key()),
        description: format!("pods/{}: annotation {}, and Tenon's deletion cost", pod.key(), labels::SCALE_IN_FIRST),
        patch: json!({"metadata": {"annotations": annotations}}),
    })
}

impl Release {
    pub async fn find(api: &Api) -> anyhow::Result<Self> {
        let _progress = Progress::spinner("Looking for Tenon's taints and finalizers");
        let karpenter = api.running_karpenter().await?;
        if let Some(karpenter) = &karpenter {
            output::warn(format_args!("only taints under tenon.sh are lifted: {karpenter}"));
        }
        let mut owners = Owners::default();
        for pool in api.class_users(Kind::NodePool).await? {
            owners.set_pool(&pool);
        }
        for claim in api.class_users(Kind::NodeClaim).await? {
            owners.set_claim(claim);
        }
        let mut release = Self { beside_karpenter: karpenter.is_some(), owners, cleanups: Vec::new() };
        for kind in [Kind::Node, Kind::NodeClaim, Kind::NodeClass] {
            for object in api.list::<ObjectWithSpec>(kind).await?.unwrap_or_default() {
                if let Some(cleanup) = release.cleanup_for(kind, object) {
                    release.cleanups.push(cleanup);
                }
            }
        }
        let pods = api.list::<ObjectWithMetadata>(Kind::Pod).await?.unwrap_or_default();
        release.cleanups.extend(pods.iter().filter_map(|pod| return_to_replica_set(&pod.metadata)));
        release.cleanups.extend(pods.iter().filter_map(|pod| forget_scale_in(&pod.metadata)));
        Ok(release)
    }

    fn cleanup_for(&self, kind: Kind, ObjectWithSpec { metadata, spec }: ObjectWithSpec) -> Option<Cleanup> {
        let is_tenons = if kind == Kind::Node {
            self.owners.may_release_node(&metadata, spec["providerID"].as_str().unwrap_or_default())
        } else {
            NodeClassRef::in_spec(&spec).owner() == Owner::Tenon
        };
        let only_tenon_taints = self.beside_karpenter || !is_tenons;
        // Lists are replaced whole, so the patch holds only for the version that was read.
        let mut patch = json!({"metadata": {"resourceVersion": metadata.resource_version}});
        let mut removed = Vec::new();
        let taint_keys = if only_tenon_taints { &TAINTS[..4] } else { &TAINTS };
        let taints = if kind == Kind::Node { spec["taints"].as_array() } else { None };
        let taints = taints.into_iter().flatten();
        let is = |found: &Value, taint: Taint| found["key"] == taint.key && found["effect"] == taint.effect.as_str();
        let is_held_by_cordon = taints.clone().any(|taint| is(taint, Taint::hold_mark()));
        let (ours, others): (Vec<_>, Vec<_>) = taints.partition(|taint| {
            taint_keys.iter().any(|key| taint["key"] == *key) || is_held_by_cordon && is(taint, Taint::hold_cordon())
        });
        if is_held_by_cordon {
            patch["spec"]["unschedulable"] = json!(false);
        }
        if !ours.is_empty() {
            removed.extend(ours.iter().map(|taint| format!("taint {}", taint["key"].as_str().unwrap_or_default())));
            patch["spec"]["taints"] = json!(others);
        }
        let (ours, others): (Vec<_>, Vec<_>) =
            metadata.finalizers.iter().partition(|name| FINALIZERS.contains(&name.as_str()));
        if !ours.is_empty() && !only_tenon_taints {
            removed.extend(ours.iter().map(|name| format!("finalizer {name}")));
            patch["metadata"]["finalizers"] = json!(others);
        }
        if metadata.label(labels::EXCLUDE_FROM_LOAD_BALANCERS) == Some("karpenter") && !only_tenon_taints {
            removed.push(format!("label {}", labels::EXCLUDE_FROM_LOAD_BALANCERS));
            patch["metadata"]["labels"][labels::EXCLUDE_FROM_LOAD_BALANCERS] = Value::Null;
        }
        let (.., plural) = kind.names();
        let deletion_note =
            if metadata.is_deleting() && !only_tenon_taints { " (it is being deleted, and will go)" } else { "" };
        let description = format!("{plural}/{}: {}{deletion_note}", metadata.name, removed.join(", "));
        (!removed.is_empty()).then_some(Cleanup {
            kind,
            path: paths::object(kind, &metadata.key()),
            description,
            patch,
        })
    }

    pub async fn carry_out(mut self, api: &Api) -> anyhow::Result<()> {
        let cleanups = std::mem::take(&mut self.cleanups);
        let count = cleanups.len();
        let progress = Progress::bar("Releasing", count as u64);
        for cleanup in cleanups {
            match self.apply(api, cleanup).await {
                Err(error) if status_of(&error) == Some(404) => {}
                outcome => outcome?,
            }
            progress.advance(1);
        }
        drop(progress);
        Ok(say(format_args!("Released {}.", counted(count, "object")))?)
    }

    async fn apply(&self, api: &Api, mut cleanup: Cleanup) -> anyhow::Result<()> {
        for _ in 1..ATTEMPTS {
            match api.call(Method::PATCH, &cleanup.path, Some(&cleanup.patch)).await {
                Err(error) if status_of(&error) == Some(409) => {}
                outcome => return outcome.map(drop),
            }
            let fresh = serde_json::from_str(&api.call(Method::GET, &cleanup.path, None).await?)?;
            let Some(again) = self.cleanup_for(cleanup.kind, fresh) else { return Ok(()) };
            cleanup = again;
        }
        api.call(Method::PATCH, &cleanup.path, Some(&cleanup.patch)).await.map(drop)
    }
}

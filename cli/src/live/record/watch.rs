//! Records a cluster as it runs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use tenon_api::k8s::{ObjectKey, ObjectMeta, OwnerReference};
use tenon_api::labels;

use super::manifests::{self, Controller, WorkloadId, key_of, template_of};
use super::recording::{NodeKind, Recording, Run, change};
use crate::live::api::Api;
use crate::output;
use crate::progress::Progress;

const SAVE_EVERY: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Workloads(Controller),
    Jobs,
    Nodes,
    Pods,
}

/// Pods come last, since they are told apart by their owners.
const SOURCES: [Source; 6] = [
    Source::Workloads(Controller::Deployment),
    Source::Workloads(Controller::StatefulSet),
    Source::Workloads(Controller::DaemonSet),
    Source::Jobs,
    Source::Nodes,
    Source::Pods,
];

impl Source {
    fn path(self) -> &'static str {
        match self {
            Self::Workloads(controller) => controller.path(),
            Self::Jobs => "/apis/batch/v1/jobs",
            Self::Nodes => "/api/v1/nodes",
            Self::Pods => "/api/v1/pods",
        }
    }
}

#[derive(Default)]
struct Watcher {
    recording: Recording,
    has_started: bool,
    /// The digest of each workload's whole template. A new one is a rollout.
    revisions: BTreeMap<WorkloadId, String>,
    cron_jobs: BTreeMap<ObjectKey, ObjectKey>,
    nodes: BTreeMap<ObjectKey, NodeKind>,
    /// The UID of each pod whose run has not ended.
    running: BTreeMap<ObjectKey, String>,
    present: BTreeMap<Source, BTreeSet<ObjectKey>>,
}

pub async fn record(api: &Api, length: i64, directory: &Path) -> anyhow::Result<Recording> {
    let start = Timestamp::from_second(Timestamp::now().as_second())?;
    let progress = Progress::spinner("Reading the cluster");
    let recording = Recording { start, settings: manifests::settings(api).await?, ..Recording::default() };
    let watcher = RefCell::new(Watcher { recording, ..Watcher::default() });
    let mut versions = Vec::new();
    for source in SOURCES {
        versions.push((source, list(api, source, &watcher).await?));
    }
    drop(progress);
    watcher.borrow_mut().has_started = true;
    let following = join_all(versions.into_iter().map(|(source, version)| follow(api, source, version, &watcher)));
    tokio::select! {
        // The handler is in place before the user is told of it.
        biased;
        pressed = tokio::signal::ctrl_c() => {
            pressed?;
            end_early(api, length, &watcher).await;
        }
        saved = save_until(length, directory, &watcher) => saved?,
        _ = following => {}
    }
    Ok(watcher.into_inner().recording)
}

/// Lists once more, since a watch may be behind. A second Ctrl-C skips that.
async fn end_early(api: &Api, length: i64, watcher: &RefCell<Watcher>) {
    let catch_up = async {
        for source in SOURCES {
            list(api, source, watcher).await?;
        }
        anyhow::Ok(())
    };
    tokio::select! {
        listed = catch_up => {
            if let Err(error) = listed {
                output::warn(format_args!("the last changes may be missing: {error:#}"));
            }
        }
        _ = tokio::signal::ctrl_c() => {}
    }
    let mut watcher = watcher.borrow_mut();
    watcher.recording.length = (watcher.second() + 1).min(length);
}

async fn save_until(length: i64, directory: &Path, watcher: &RefCell<Watcher>) -> anyhow::Result<()> {
    output::to_stderr("note", "recording; Ctrl-C ends it early and keeps what there is");
    let progress = Progress::bar("Recording", length.unsigned_abs());
    loop {
        let left = length - watcher.borrow().second();
        let start = tokio::time::Instant::now();
        for second in 1..=left.max(0).unsigned_abs().min(SAVE_EVERY.as_secs()) {
            tokio::time::sleep_until(start + Duration::from_secs(second)).await;
            progress.advance(1);
        }
        let mut watcher = watcher.borrow_mut();
        watcher.recording.length = watcher.second().min(length);
        if watcher.recording.length == length {
            return Ok(());
        }
        watcher.recording.write(directory)?;
    }
}

/// Returns the version to watch from.
async fn list(api: &Api, source: Source, watcher: &RefCell<Watcher>) -> anyhow::Result<String> {
    let mut missing = watcher.borrow().present.get(&source).cloned().unwrap_or_default();
    let mut version = String::new();
    let pages = api.pages(source.path(), "", |json| {
        let page: Value = serde_json::from_str(json)?;
        page["metadata"]["resourceVersion"].as_str().unwrap_or_default().clone_into(&mut version);
        for object in page["items"].as_array().into_iter().flatten() {
            missing.remove(&key_of(object));
            watcher.borrow_mut().see(source, object);
        }
        Ok(())
    });
    pages.await?;
    missing.into_iter().for_each(|key| watcher.borrow_mut().see_deleted(source, key));
    Ok(version)
}

/// Never returns: a recording of days must outlast an API server's restart.
async fn follow(api: &Api, source: Source, mut version: String, watcher: &RefCell<Watcher>) {
    loop {
        let watched = api.watch(source.path(), &mut version, |object, is_deleted| {
            let mut watcher = watcher.borrow_mut();
            watcher.see(source, object);
            if is_deleted {
                watcher.see_deleted(source, key_of(object));
            }
        });
        let mut outcome = watched.await;
        while let Err(error) = outcome {
            output::warn(format_args!("{}: {error:#}; listing it again", source.path()));
            tokio::time::sleep(RETRY).await;
            outcome = list(api, source, watcher).await.map(|listed| version = listed);
        }
    }
}

fn controller_of(metadata: &ObjectMeta) -> Option<&OwnerReference> {
    metadata.owner_references.iter().find(|owner| owner.controller)
}

impl Watcher {
    /// All that the first lists show counts as there from the start.
    fn second(&self) -> i64 {
        if self.has_started { Timestamp::now().duration_since(self.recording.start).as_secs().max(1) } else { 0 }
    }

    fn see(&mut self, source: Source, object: &Value) {
        let key = key_of(object);
        self.present.entry(source).or_default().insert(key.clone());
        let seen = ObjectMeta::deserialize(&object["metadata"]).map_err(anyhow::Error::from).and_then(|metadata| {
            match source {
                Source::Workloads(controller) => self.see_workload(controller, object)?,
                Source::Jobs => self.see_job(&metadata),
                Source::Nodes => self.see_node(&metadata),
                Source::Pods => self.see_pod(&metadata, object)?,
            }
            Ok(())
        });
        if let Err(error) = seen {
            output::warn(format_args!("{key} is left out: {error:#}"));
        }
    }

    fn see_deleted(&mut self, source: Source, key: ObjectKey) {
        let second = self.second();
        self.present.entry(source).or_default().remove(&key);
        match source {
            // As in a recording from Prometheus, the DaemonSets are those of its end.
            Source::Workloads(Controller::DaemonSet) => {
                _ = self.recording.workloads.remove(&(Controller::DaemonSet, key))
            }
            Source::Workloads(controller) => {
                let id = (controller, key);
                self.revisions.remove(&id);
                self.recording.workloads.entry(id).and_modify(|workload| change(&mut workload.replicas, second, 0));
            }
            Source::Jobs => _ = self.cron_jobs.remove(&key),
            Source::Nodes => self.set_node(key, None),
            Source::Pods => {
                if let Some(run) = self.running.remove(&key).and_then(|uid| self.recording.runs.get_mut(&uid)) {
                    run.ended = Some(second);
                }
            }
        }
    }

    fn see_workload(&mut self, controller: Controller, object: &Value) -> anyhow::Result<()> {
        let (id, second, spec) = ((controller, key_of(object)), self.second(), controller.spec_of(object)?);
        let revision = tenon_api::digest::short(&object["spec"]["template"]);
        let workload = self.recording.workloads.entry(id.clone()).or_default();
        if self.revisions.insert(id, revision.clone()).is_some_and(|earlier| earlier != revision) {
            workload.restarts.insert(second);
        }
        workload.spec = spec;
        change(&mut workload.replicas, second, u32::deserialize(&object["spec"]["replicas"]).unwrap_or(0));
        Ok(())
    }

    fn see_job(&mut self, job: &ObjectMeta) {
        if let Some(owner) = controller_of(job).filter(|owner| owner.kind == "CronJob") {
            self.cron_jobs.insert(job.key(), ObjectKey::new(&job.namespace, &owner.name));
        }
    }

    fn see_node(&mut self, node: &ObjectMeta) {
        self.recording.architectures.extend(node.label(labels::ARCH).map(str::to_owned));
        self.set_node(node.key(), NodeKind::of(|key| node.label(key)));
        // A node that has just joined gets its labels a moment later.
        self.recording.has_unlabelled_nodes |= !self.has_started && !self.nodes.contains_key(&node.key());
    }

    fn set_node(&mut self, key: ObjectKey, kind: Option<NodeKind>) {
        let earlier = match &kind {
            Some(kind) => self.nodes.insert(key, kind.clone()),
            None => self.nodes.remove(&key),
        };
        if earlier == kind {
            return;
        }
        for kind in earlier.into_iter().chain(kind) {
            let (second, count) = (self.second(), self.nodes.values().filter(|other| **other == kind).count());
            change(self.recording.nodes.entry(kind).or_default(), second, count as u32);
        }
    }

    fn see_pod(&mut self, pod: &ObjectMeta, object: &Value) -> anyhow::Result<()> {
        let second_of =
            |time: &Value| Some(Timestamp::deserialize(time).ok()?.duration_since(self.recording.start).as_secs());
        let (status, owner) = (&object["status"], controller_of(pod));
        if self.is_kept_by_a_workload(pod) {
            return Ok(());
        }
        let Some(started) = second_of(&status["startTime"]) else {
            return Ok(());
        };
        let ends = status["containerStatuses"].as_array().into_iter().flatten();
        let last_end = ends.filter_map(|container| second_of(&container["state"]["terminated"]["finishedAt"])).max();
        let has_ended = status["phase"] == "Succeeded" || status["phase"] == "Failed";
        let known_end = self.recording.runs.get(&pod.uid).and_then(|run| run.ended);
        let ended = has_ended.then(|| last_end.or(known_end).unwrap_or_else(|| self.second()));
        let created = second_of(&object["metadata"]["creationTimestamp"]).unwrap_or(started);
        let owner = owner.map_or_else(|| pod.key(), |owner| ObjectKey::new(&pod.namespace, &owner.name));
        let cron_job = self.cron_jobs.get(&owner).cloned();
        let (is_of_cron_job, owner) = (cron_job.is_some(), cron_job.unwrap_or(owner));
        let run = Run { owner, is_of_cron_job, template: template_of(object)?, created, started, ended };
        self.recording.runs.entry(pod.uid.clone()).or_insert(run).ended = ended;
        if has_ended {
            self.running.remove(&pod.key());
        } else {
            self.running.insert(pod.key(), pod.uid.clone());
        }
        Ok(())
    }

    fn is_kept_by_a_workload(&self, pod: &ObjectMeta) -> bool {
        controller_of(pod).is_some_and(|owner| match &*owner.kind {
            "ReplicaSet" => pod.label("pod-template-hash").is_some(),
            "StatefulSet" | "DaemonSet" => owner.api_version == "apps/v1",
            kind => kind == "Node",
        })
    }
}

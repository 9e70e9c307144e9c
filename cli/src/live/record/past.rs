//! Records a cluster's past, from the series of kube-state-metrics.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tenon_api::k8s::ObjectKey;
use tenon_api::{Labels, capacity_labels, labels};

use super::manifests::{Controller, Today, WorkloadId, template_of};
use super::prometheus::Prometheus;
use super::recording::{Changes, NodeKind, Recording, Run, change};
use crate::output;

const POD: &str = "namespace,pod,uid";
/// Each resource as the metrics spell it, and as Kubernetes does.
const RESOURCES: [(&str, &str); 6] = [
    ("cpu", "cpu"),
    ("memory", "memory"),
    ("ephemeral_storage", "ephemeral-storage"),
    ("nvidia_com_gpu", "nvidia.com/gpu"),
    ("amd_com_gpu", "amd.com/gpu"),
    ("aws_amazon_com_neuron", "aws.amazon.com/neuron"),
];

/// Times count from the recording's start.
#[derive(Default)]
struct Pod {
    key: ObjectKey,
    owner: Option<(String, ObjectKey)>,
    requests: BTreeMap<&'static str, f64>,
    created: Option<i64>,
    started: Option<i64>,
    completed: Option<i64>,
    last_seen: Option<i64>,
}

struct Past {
    prometheus: Prometheus,
    /// The steps at which kube-state-metrics was not scraped. Nothing changes at those.
    gaps: BTreeSet<i64>,
    recording: Recording,
}

fn label<'a>(labels: &'a Labels, name: &str) -> Option<&'a str> {
    labels.get(name).map(String::as_str)
}

/// How kube-state-metrics spells the key of a node's label.
fn metric_label(key: &str) -> String {
    let spelt = key.chars().map(|letter| match letter {
        'a'..='z' | '0'..='9' => letter.to_string(),
        'A'..='Z' => format!("_{}", letter.to_ascii_lowercase()),
        _ => "_".to_owned(),
    });
    format!("label_{}", spelt.collect::<String>())
}

fn key(labels: &Labels, name: &str) -> Option<ObjectKey> {
    Some(ObjectKey::new(label(labels, "namespace")?, label(labels, name)?))
}

pub async fn record(prometheus: Prometheus, today: Option<Today>) -> anyhow::Result<Recording> {
    let mut past = Past::of_scraped_part(prometheus).await?;
    past.read_replicas(Controller::Deployment, "kube_deployment_spec_replicas", "deployment").await?;
    past.read_replicas(Controller::StatefulSet, "kube_statefulset_replicas", "statefulset").await?;
    let deployments = past.owners("kube_replicaset_owner", "replicaset", "Deployment").await?;
    past.read_rollouts(&deployments).await?;
    past.read_nodes().await?;
    let cron_jobs = past.owners("kube_job_owner", "job_name", "CronJob").await?;
    let pods = past.pods().await?;
    past.add_pods(pods, [&deployments, &cron_jobs], today.as_ref())?;
    let mut recording = past.recording;
    if let Some(today) = today {
        // Without its node selector, a DaemonSet of the past would be taken to run everywhere.
        recording.workloads.retain(|(controller, _), _| *controller != Controller::DaemonSet);
        for (id, spec) in today.specs {
            if id.0 == Controller::DaemonSet || recording.workloads.contains_key(&id) {
                recording.workloads.entry(id).or_default().spec = spec;
            }
        }
        recording.settings = today.settings;
    }
    Ok(recording)
}

fn template(requests: &BTreeMap<&str, f64>) -> anyhow::Result<Value> {
    let written = |(name, amount): (&&str, &f64)| match *name {
        "cpu" => ("cpu".to_owned(), json!(format!("{:.0}m", amount * 1000.0))),
        name => (name.to_owned(), json!(format!("{amount:.0}"))),
    };
    let requests = Value::Object(requests.iter().map(written).collect());
    template_of(&json!({"spec": {"containers": [{"resources": {"requests": requests}}]}}))
}

impl Past {
    /// Leaves out the time before the first sample and after the last, which would otherwise look free.
    async fn of_scraped_part(mut prometheus: Prometheus) -> anyhow::Result<Self> {
        let (mut scraped, asked) = (BTreeSet::new(), prometheus.range);
        let query = format!("count({})", prometheus.select("kube_pod_created"));
        prometheus.each_step(&query, |second, samples| scraped.extend(samples.first().map(|_| second))).await?;
        let Some((&first, &last)) = scraped.first().zip(scraped.last()) else {
            bail!(
                "Prometheus has no kube_pod_created for that time and those labels; does it scrape kube-state-metrics?"
            );
        };
        let (start, length) = (asked.start + first, (last + asked.step).min(asked.length) - first);
        (prometheus.range.start, prometheus.range.length) = (start, length);
        let steps = (0..length).step_by(asked.step as usize);
        let gaps: BTreeSet<i64> = steps.filter(|second| !scraped.contains(&(first + second))).collect();
        let time = SignedDuration::from_secs;
        if length < asked.length {
            output::warn(format_args!("Prometheus has only {:#} of the time that was asked for", time(length)));
        }
        if !gaps.is_empty() {
            let missing = time(gaps.len() as i64 * asked.step);
            output::warn(format_args!("{missing:#} have no samples; replicas and nodes are taken to have stayed"));
        }
        let recording = Recording { start: Timestamp::from_second(start)?, length, ..Recording::default() };
        Ok(Self { prometheus, gaps, recording })
    }

    /// Sums the query's series by `key_of`. A series that has ended counts as zero.
    async fn changes<K: Ord>(
        &self,
        query: &str,
        mut key_of: impl FnMut(&Labels) -> Option<K>,
    ) -> anyhow::Result<BTreeMap<K, Changes>> {
        let mut found: BTreeMap<K, Changes> = BTreeMap::new();
        let steps = self.prometheus.each_step(query, |second, samples| {
            if self.gaps.contains(&second) {
                return;
            }
            let mut counts: BTreeMap<K, f64> = BTreeMap::new();
            for (key, value) in samples.into_iter().filter_map(|(labels, value)| Some((key_of(labels)?, value))) {
                *counts.entry(key).or_default() += value;
            }
            found
                .iter_mut()
                .for_each(|(key, changes)| change(changes, second, counts.remove(key).unwrap_or(0.0) as u32));
            counts.into_iter().for_each(|(key, count)| change(found.entry(key).or_default(), second, count as u32));
        });
        steps.await?;
        Ok(found)
    }

    async fn read_replicas(&mut self, controller: Controller, metric: &str, name: &str) -> anyhow::Result<()> {
        let query = format!("max by (namespace,{name}) ({})", self.prometheus.select(metric));
        for (key, replicas) in self.changes(&query, |labels| key(labels, name)).await? {
            let workload = self.recording.workloads.entry((controller, key)).or_default();
            (workload.replicas, workload.spec) = (replicas, json!({"template": template(&BTreeMap::new())?}));
        }
        Ok(())
    }

    /// Each object that an owner of this kind has, with that owner.
    async fn owners(&self, metric: &str, name: &str, kind: &str) -> anyhow::Result<BTreeMap<ObjectKey, ObjectKey>> {
        let found = self.prometheus.greatest(metric, &format!("namespace,{name},owner_kind,owner_name")).await?;
        let owned = found.keys().filter(|labels| label(labels, "owner_kind") == Some(kind));
        Ok(owned.filter_map(|labels| key(labels, name).zip(key(labels, "owner_name"))).collect())
    }

    async fn read_rollouts(&mut self, deployments: &BTreeMap<ObjectKey, ObjectKey>) -> anyhow::Result<()> {
        for (labels, created) in self.prometheus.greatest("kube_replicaset_created", "namespace,replicaset").await? {
            if let Some(deployment) = key(&labels, "replicaset").and_then(|set| deployments.get(&set)) {
                self.add_rollout((Controller::Deployment, deployment.clone()), self.second(created));
            }
        }
        let metric = self.prometheus.select("kube_statefulset_status_update_revision");
        let query = format!("max by (namespace,statefulset,revision) ({metric})");
        let revision = |labels: &Labels| key(labels, "statefulset").zip(labels.get("revision").cloned());
        for ((set, _), changes) in self.changes(&query, revision).await? {
            for (second, _) in changes.into_iter().filter(|(_, is_wanted)| *is_wanted > 0) {
                self.add_rollout((Controller::StatefulSet, set.clone()), second);
            }
        }
        Ok(())
    }

    /// A workload's first revision replaces no pod.
    fn add_rollout(&mut self, id: WorkloadId, second: i64) {
        if let Some(workload) = self.recording.workloads.get_mut(&id)
            && workload.replicas.first_key_value().is_some_and(|(first, _)| *first < second)
        {
            workload.restarts.insert(second);
        }
    }

    async fn read_nodes(&mut self) -> anyhow::Result<()> {
        let keys = [labels::INSTANCE_TYPE, labels::ZONE, labels::ARCH].into_iter().chain(capacity_labels::keys());
        let names = Vec::from_iter(keys.map(metric_label).collect::<BTreeSet<_>>()).join(",");
        let query =
            format!("count by ({names}) (max by (node,{names}) ({}))", self.prometheus.select("kube_node_labels"));
        let (mut architectures, mut has_unlabelled_nodes) = (BTreeSet::new(), false);
        let kind_of = |series: &Labels| {
            architectures.extend(series.get(&metric_label(labels::ARCH)).cloned());
            let kind = NodeKind::of(|key| label(series, &metric_label(key)));
            has_unlabelled_nodes |= kind.is_none();
            kind
        };
        self.recording.nodes = self.changes(&query, kind_of).await?;
        (self.recording.architectures, self.recording.has_unlabelled_nodes) = (architectures, has_unlabelled_nodes);
        Ok(())
    }

    fn second(&self, time: f64) -> i64 {
        time as i64 - self.prometheus.range.start
    }

    /// By name and UID, since a StatefulSet uses a name again.
    async fn pods(&self) -> anyhow::Result<BTreeMap<String, Pod>> {
        fn entry<'a>(pods: &'a mut BTreeMap<String, Pod>, labels: &Labels) -> &'a mut Pod {
            let key = key(labels, "pod").unwrap_or_default();
            let id = format!("{key}/{}", label(labels, "uid").unwrap_or_default());
            pods.entry(id).or_insert(Pod { key, ..Pod::default() })
        }
        let (mut pods, prometheus) = (BTreeMap::new(), &self.prometheus);
        for (labels, time) in prometheus.greatest("kube_pod_created", POD).await? {
            entry(&mut pods, &labels).created = Some(self.second(time));
        }
        for (labels, time) in prometheus.greatest("kube_pod_start_time", POD).await? {
            entry(&mut pods, &labels).started = Some(self.second(time));
        }
        for (labels, time) in prometheus.greatest("kube_pod_completion_time", POD).await? {
            entry(&mut pods, &labels).completed = Some(self.second(time));
        }
        let running = format!("({} == 1)", prometheus.select_where("kube_pod_status_phase", r#"phase="Running""#));
        // A failed pod may stay for days with no completion time, so the last time that it ran goes first.
        for series in [prometheus.select("kube_pod_created"), running] {
            for (labels, time) in prometheus.last_seen(&series, POD).await? {
                entry(&mut pods, &labels).last_seen = Some(self.second(time));
            }
        }
        let owners = prometheus.greatest("kube_pod_owner", &format!("{POD},owner_kind,owner_name")).await?;
        // Before version 2.8, a pod with no owner has `<none>`.
        for labels in owners.keys().filter(|labels| label(labels, "owner_kind") != Some("<none>")) {
            entry(&mut pods, labels).owner = labels.get("owner_kind").cloned().zip(key(labels, "owner_name"));
        }
        let by_container = format!("{POD},container,resource");
        for (labels, amount) in prometheus.greatest("kube_pod_container_resource_requests", &by_container).await? {
            if let Some((_, name)) = RESOURCES.iter().find(|(spelt, _)| label(&labels, "resource") == Some(spelt)) {
                *entry(&mut pods, &labels).requests.entry(name).or_default() += amount;
            }
        }
        Ok(pods)
    }

    /// A workload gets the requests of its newest pod. Any other pod is a run.
    fn add_pods(
        &mut self,
        pods: BTreeMap<String, Pod>,
        [deployments, cron_jobs]: [&BTreeMap<ObjectKey, ObjectKey>; 2],
        today: Option<&Today>,
    ) -> anyhow::Result<()> {
        let mut pods: Vec<(String, Pod)> = pods.into_iter().collect();
        pods.sort_by_key(|(_, pod)| pod.created);
        for (id, pod) in pods {
            let (kind, owner) = pod.owner.unwrap_or((String::new(), pod.key));
            let workload = match &*kind {
                "Node" => continue,
                "ReplicaSet" => deployments.get(&owner).map(|key| (Controller::Deployment, key.clone())),
                "StatefulSet" => Some((Controller::StatefulSet, owner.clone())),
                "DaemonSet" => Some((Controller::DaemonSet, owner.clone())),
                _ => None,
            };
            let is_known = |id: &WorkloadId| id.0 == Controller::DaemonSet || self.recording.workloads.contains_key(id);
            if let Some(workload) = workload.filter(is_known) {
                self.recording.workloads.entry(workload).or_default().spec =
                    json!({"template": template(&pod.requests)?});
            } else if let Some(started) = pod.started {
                let cron_job = if kind == "Job" { cron_jobs.get(&owner).cloned() } else { None };
                let written =
                    today.zip(cron_job.clone()).and_then(|(today, key)| today.specs.get(&(Controller::CronJob, key)));
                let template = written.map_or_else(|| template(&pod.requests), |spec| Ok(spec["template"].clone()))?;
                let (is_of_cron_job, owner) = (cron_job.is_some(), cron_job.unwrap_or(owner));
                let (created, ended) = (pod.created.unwrap_or(started), pod.completed.or(pod.last_seen));
                self.recording.runs.insert(id, Run { owner, is_of_cron_job, template, created, started, ended });
            }
        }
        Ok(())
    }
}

//! `tenon explain`.

mod request;

use std::sync::Arc;

use tenon_api::Pause;
use tenon_api::k8s::{ObjectKey, Pod, PodSpec, Surge, Toleration, TolerationOperator};
use tenon_api::labels::{MAX_PRICE, SURGE};
use tenon_planner::{Options, Snapshot};

use crate::error::BadInput;
use crate::output::{self, Format, counted, printable};
use crate::plan::decide;
use crate::progress::Progress;
use crate::report::node::{Node, PodName};
use crate::report::words;
use crate::sources::{Loaded, Sources};

pub const EXAMPLES: &str = "\
Examples:
  tenon explain pod web-0 -n shop -f manifests/
  tenon explain node ip-10-0-1-5.ec2.internal --cluster
  tenon explain request train -n research --cluster";

#[derive(clap::Args)]
pub struct Args {
    kind: Subject,
    /// A pod or a request may be given as NAMESPACE/NAME
    name: String,
    #[command(flatten)]
    sources: Sources,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    #[value(alias = "pods", alias = "po")]
    Pod,
    #[value(alias = "nodes", alias = "no")]
    Node,
    /// A ProvisioningRequest
    #[value(alias = "provisioningrequest", alias = "provreq")]
    Request,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let loaded = args.sources.load()?;
    let pause = args.sources.pause(&loaded.snapshot);
    let (namespace, name) = args.name.split_once('/').unwrap_or((&args.sources.namespace, &args.name));
    let key = ObjectKey::new(namespace, name);
    let mut lines = match args.kind {
        Subject::Node if loaded.snapshot.node(&args.name).is_none() => {
            args.sources.past_node(&args.name)?.ok_or_else(|| BadInput(format!("there is no node {}", args.name)))?
        }
        Subject::Node => node(&args.name, loaded, pause)?,
        Subject::Request => {
            let request = loaded.snapshot.requests().iter().find(|request| request.key == key).cloned();
            let request = request
                .ok_or_else(|| BadInput(format!("there is no open ProvisioningRequest {key} that Tenon serves")))?;
            request::describe(&request, &decide::decide(loaded)?)
        }
        Subject::Pod => {
            let warning = loaded.snapshot.pod(&key).and_then(|pod| invalid_surge_warning(pod));
            pod(&key, loaded, pause)?.into_iter().chain(warning).collect()
        }
    };
    if let Some(pause) = pause {
        lines.push(format!("Tenon is paused. {}.", pause.consequence()));
    }
    if args.output != Format::Table {
        let lines: Vec<&str> = lines.iter().map(|line| line.trim_start()).collect();
        return Ok(args.output.print_data(&serde_json::json!({"name": args.name, "explanation": lines}))?);
    }
    Ok(output::to_stdout(|out| lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line))))?)
}

fn summarize(node: &Node) -> String {
    let facts = [&node.instance_type, &node.capacity_type, &node.zone].into_iter().flatten().cloned();
    let pool = node.node_pool.iter().map(|pool| format!("pool {pool}"));
    let used = ["cpu", "memory"].map(|name| format!("{name} {}", words::percent(node.use_of(name))));
    let disk = node.disk_gib.map(|gib| format!("disk {gib}Gi"));
    facts.chain(disk).chain(pool).chain([counted(node.pods.len(), "pod")]).chain(used).collect::<Vec<_>>().join(", ")
}

fn invalid_surge_warning(pod: &Pod) -> Option<String> {
    if let Surge::Invalid(fault) = pod.surge.as_deref()? { Some(format!("Its {SURGE} {fault}.")) } else { None }
}

fn node(name: &str, loaded: Loaded, pause: Option<Pause>) -> anyhow::Result<Vec<String>> {
    let waits = pause.is_some() && loaded.snapshot.node(name).is_some_and(|node| !node.leaving);
    let report = decide::decide(loaded)?;
    if let Some(kept) = report.keep.iter().find(|kept| kept.node.name == name) {
        return Ok(vec![format!("{name} ({})", summarize(&kept.node)), format!("It stays: {}", kept.reason)]);
    }
    let removal = report.remove.iter().find(|removal| removal.node.name == name);
    let removal = removal.ok_or_else(|| BadInput(format!("there is no node {name}")))?;
    let saving = words::saving(&report, removal);
    let outcome = if waits { "It stays while Tenon is paused. Then it goes" } else { "It goes" };
    let mut lines =
        vec![format!("{name} ({})", summarize(&removal.node)), format!("{outcome}, {saving}: {}", removal.reason)];
    let replacements = report.nodes.iter().filter(|node| node.replaces.iter().any(|replaced| replaced == name));
    lines.extend(replacements.map(|node| format!("A new node takes its place ({})", summarize(node))));
    Ok(lines)
}

fn pod(key: &ObjectKey, mut loaded: Loaded, pause: Option<Pause>) -> anyhow::Result<Vec<String>> {
    if let Some(request) = request::request_of_pod(key, &loaded.snapshot).cloned() {
        let lines = request::describe(&request, &decide::decide(loaded)?);
        return Ok(request::describe_consumer(key, &request).into_iter().chain(lines).collect());
    }
    let pod = loaded.snapshot.pod(key).cloned().ok_or_else(|| BadInput(format!("there is no pod {key}")))?;
    if !pod.is_provisionable() {
        return Ok(vec![format!("{key} needs no new node: {}", why_not_pending(&pod))]);
    }
    let progress = Progress::spinner("Looking for a place for the pod");
    let plan = tenon_planner::provision(&loaded.snapshot, &loaded.options);
    if let Some(left) = plan.unschedulable.iter().find(|left| left.pod.key == *key) {
        let mut lines = vec![format!("{key} cannot be placed: {}", left.reason)];
        let remedies = remedies(&pod, &mut loaded.snapshot, &loaded.options);
        lines.push(match remedies[..] {
            [] => "Relaxing one selector, affinity, spread, taint or limit would not be enough.".to_owned(),
            _ => "Any one of these would place it:".to_owned(),
        });
        lines.extend(remedies.iter().map(|remedy| format!("  {remedy}")));
        return Ok(lines);
    }
    drop(progress);
    let report = decide::decide(loaded)?;
    // The room that it would have had may be on a request's own node.
    if let Some(left) = report.unschedulable.iter().find(|left| left.pod.0.key == *key) {
        return Ok(vec![format!("{key} cannot be placed: {}", left.reason)]);
    }
    let holds = |pods: &[PodName]| pods.iter().any(|pod| pod.0.key == *key);
    let wait = if pause == Some(Pause::Everything) { "stays pending while Tenon is paused. Then it " } else { "" };
    let new = report.nodes.iter().filter(|node| holds(&node.pods));
    let new = new.map(|node| format!("{key} {wait}goes to a new node ({})", summarize(node)));
    let existing = report.keep.iter().filter(|kept| holds(&kept.new_pods));
    Ok(new.chain(existing.map(|kept| format!("{key} goes to the node {}", kept.node.name))).collect())
}

fn why_not_pending(pod: &Pod) -> String {
    match &pod.node_name {
        _ if !pod.is_live() => "it has ended, or is being deleted".to_owned(),
        Some(node) => format!("it is on {node}; see `tenon explain node {node}`"),
        None if pod.spec.gated => "its scheduling gates are closed".to_owned(),
        None if pod.nominated => "the scheduler is preempting other pods for it".to_owned(),
        None => "it belongs to a DaemonSet or to one node".to_owned(),
    }
}

fn can_place(pod: &Pod, snapshot: &Snapshot, options: &Options) -> bool {
    tenon_planner::provision(snapshot, options).unschedulable.iter().all(|left| left.pod.key != pod.key)
}

/// Plans again with each single change, and keeps those that place the pod.
fn remedies(pod: &Arc<Pod>, snapshot: &mut Snapshot, options: &Options) -> Vec<String> {
    let is_placed = |snapshot: &Snapshot| can_place(pod, snapshot, options);
    let mut found = Vec::new();
    for (change, spec) in relaxations(&pod.spec, snapshot).into_iter().chain(without_default_spreads(pod, snapshot)) {
        snapshot.set_pod(Arc::new(Pod { spec: Arc::new(spec), ..Pod::clone(pod) }));
        if is_placed(snapshot) {
            found.push(change);
        }
    }
    snapshot.set_pod(Arc::clone(pod));
    let pools = snapshot.pools().to_vec();
    for (index, pool) in pools.iter().enumerate() {
        let (name, spec) = (&pool.object.metadata.name, &pool.object.spec);
        let limits =
            spec.limits.iter().map(|(resource, _)| (format!("raise the {resource} limit"), Some(resource), None));
        let requirements = spec.template.spec.requirements.iter();
        let requirements = requirements.map(|it| (format!("widen the requirement on {}", it.key), None, Some(&it.key)));
        for (change, limit, key) in limits.chain(requirements) {
            let mut changed = pools.clone();
            let spec = &mut changed[index].object.spec;
            spec.limits.0.retain(|resource, _| Some(resource.as_str()) != limit);
            spec.template.spec.requirements.retain(|requirement| Some(&requirement.key) != key);
            snapshot.set_pools(changed);
            if is_placed(snapshot) {
                found.push(format!("{change} of the pool {name}"));
            }
        }
        let mut uncapped = pools.clone();
        if uncapped[index].object.metadata.annotations.remove(MAX_PRICE).is_some() {
            snapshot.set_pools(uncapped);
            if is_placed(snapshot) {
                found.push(format!("raise {MAX_PRICE} of the pool {name}"));
            }
        }
    }
    snapshot.set_pools(pools);
    let mut uncapped = options.clone();
    if uncapped.max_price.take().is_some() && can_place(pod, snapshot, &uncapped) {
        found.push("raise the cluster's cap, TENON_MAX_PRICE_PER_HOUR".to_owned());
    }
    found
}

/// Any constraint of its own takes the scheduler's default ones off a pod.
fn without_default_spreads(pod: &Pod, snapshot: &Snapshot) -> Option<(String, PodSpec)> {
    let mut own = snapshot.default_spreads_of(pod).first()?.clone();
    own.when_unsatisfiable = tenon_api::k8s::WhenUnsatisfiable::ScheduleAnyway;
    let change = "give the pod a ScheduleAnyway spread of its own, in place of the scheduler's default constraints";
    Some((change.to_owned(), PodSpec { topology_spread: vec![own], ..PodSpec::clone(&pod.spec) }))
}

fn relaxations(spec: &PodSpec, snapshot: &Snapshot) -> Vec<(String, PodSpec)> {
    let mut variants = Vec::new();
    let mut vary = |change: String, edit: &dyn Fn(&mut PodSpec)| {
        let mut changed = spec.clone();
        edit(&mut changed);
        if changed != *spec {
            variants.push((change, changed));
        }
    };
    for key in spec.node_selector.keys() {
        vary(format!("drop {key} from the pod's nodeSelector"), &|spec| {
            spec.node_selector.remove(key);
        });
    }
    vary("drop the pod's required node affinity".to_owned(), &|spec| spec.affinity.node_affinity.required = None);
    vary("drop the pod's required pod affinity".to_owned(), &|spec| spec.affinity.pod_affinity.required.clear());
    vary("drop the pod's required anti-affinity".to_owned(), &|spec| spec.affinity.pod_anti_affinity.required.clear());
    vary("drop the pod's topology spread".to_owned(), &|spec| spec.topology_spread.clear());
    vary("drop the pod's host ports".to_owned(), &|spec| spec.host_ports.clear());
    for pool in snapshot.pools() {
        let untolerated = || pool.object.spec.template.spec.taints.iter().filter(|taint| !spec.tolerates(taint));
        let tolerate =
            |key: &String| Toleration { key: key.clone(), operator: TolerationOperator::Exists, ..Default::default() };
        let taints = untolerated().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
        vary(format!("tolerate {taints}, for the pool {}", pool.object.metadata.name), &|spec| {
            spec.tolerations.extend(untolerated().map(|taint| tolerate(&taint.key)));
        });
    }
    variants
}

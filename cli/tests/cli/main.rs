//! The `tenon` binary, run as a user runs it.

#![cfg(test)]

mod auto_mode;
mod autoscalers;
mod bad_input;
mod commands;
mod commitments;
mod convert;
mod cost;
mod cost_obstacles;
mod devices;
mod disks;
mod edits;
mod explain;
mod formats;
mod losses;
mod nodes;
mod output;
mod requests;
mod scheduler_config;
mod settings;
mod shared_gpus;
mod simulate;
mod skipped;
mod spread;
mod totals;
mod unrendered;
mod variables;
mod volumes;
mod workloads;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const POOL: &str = include_str!("../data/pool.yaml");

struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

fn command(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data")).args(args.split(' '));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TENON_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn tenon(args: &str, stdin: impl AsRef<[u8]>) -> Run {
    run(&mut command(args), stdin)
}

fn run(command: &mut Command, stdin: impl AsRef<[u8]>) -> Run {
    let mut child = command.spawn().unwrap();
    // A run that refuses its arguments never reads.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { status: output.status.code().unwrap(), stdout, stderr }
}

/// Plans the input with `data/pool.yaml`, which buys nodes of 2 CPUs at $0.10 and of 8 at $0.50.
fn plan(input: impl AsRef<[u8]>) -> Run {
    tenon("plan -f pool.yaml -f - --prices prices.csv -o json", input)
}

fn plan_of(objects: &[Value]) -> Run {
    plan(json!(objects).to_string())
}

impl Run {
    fn json(&self) -> Value {
        assert!(matches!(self.status, 0 | 3), "{}", self.stderr);
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// One key of every entry of a list in the plan.
    fn each(&self, list: &str, key: &str) -> Vec<Value> {
        self.json()[list].as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
    }

    /// The pods on new nodes, in order and without the default namespace.
    fn placed(&self) -> Vec<String> {
        let lists: Vec<Vec<String>> = serde_json::from_value(self.each("nodes", "pods").into()).unwrap();
        let mut pods: Vec<_> = lists.concat().iter().map(|pod| pod.trim_start_matches("default/").to_owned()).collect();
        pods.sort();
        pods
    }

    #[track_caller]
    fn is_refused_with(&self, words: &str) {
        assert_eq!((self.status, &*self.stdout), (2, ""), "{}", self.stderr);
        assert!(self.stderr.contains(words), "{words:?} is not in {:?}", self.stderr);
    }
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// Sets the value, given as YAML, at each dotted path.
fn with(mut object: Value, changes: &[(&str, &str)]) -> Value {
    for (path, value) in changes {
        *path.split('.').fold(&mut object, |parent, key| match key.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[key],
        }) = yaml(value);
    }
    object
}

fn object(api_version: &str, kind: &str, name: &str, changes: &[(&str, &str)]) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), changes)
}

const ONE_CPU: &str = "[{name: main, resources: {requests: {cpu: 1}}}]";

fn pod(name: &str, changes: &[(&str, &str)]) -> Value {
    with(object("v1", "Pod", name, &[("spec.containers", ONE_CPU), ("metadata.labels.app", "web")]), changes)
}

/// Makes a workload named `web`, whose pods ask for one CPU.
fn workload(kind: &str, changes: &[(&str, &str)]) -> Value {
    let usual = [
        ("spec.selector.matchLabels.app", "web"),
        ("spec.template.metadata.labels.app", "web"),
        ("spec.template.spec.containers", ONE_CPU),
    ];
    with(object(if kind == "Job" { "batch/v1" } else { "apps/v1" }, kind, "web", &usual), changes)
}

fn owned_by(kind: &str, name: &str) -> String {
    format!("[{{kind: {kind}, name: {name}, controller: true}}]")
}

/// One of the two objects in `data/pool.yaml`, edited. Given later, it replaces the original.
fn edited(kind: &str, changes: &[(&str, &str)]) -> Value {
    with(POOL.split("---").map(yaml).find(|object| object["kind"] == kind).unwrap(), changes)
}

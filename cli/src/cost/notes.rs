//! Says what the rows leave out, and what a reader needs in order to trust them.

use tenon_api::k8s::Pod;
use tenon_planner::weights::{is_nothing, is_overcommitted};

use super::data::{Note, Row, RowKind, Savings};
use super::grouping::By;
use super::prices::Prices;
use crate::cluster::skipped;
use crate::output::{counted, printable, some_of};
use crate::report::Report;
use crate::report::node::Node;
use crate::sources::Loaded;

fn note(kind: &'static str, message: &str) -> Note {
    Note { kind, message: printable(message), names: Vec::new() }
}

/// `sentence` has `{}` where the count goes. Without names there is no note.
fn about(kind: &'static str, noun: &str, sentence: &str, names: impl Iterator<Item = String>) -> Option<Note> {
    let mut names: Vec<String> = names.map(|name| printable(&name)).collect();
    names.sort();
    let message = format!("{}: {}.", sentence.replace("{}", &counted(names.len(), noun)), some_of(&names, 3));
    (!names.is_empty()).then_some(Note { kind, message, names })
}

/// `plan` is the one by which the pods without a node were placed.
pub fn of(loaded: &Loaded, prices: &Prices, rows: &[Row], by: &By, plan: Option<&Report>) -> Vec<Note> {
    let mut notes = Vec::from_iter(plan.map(of_plan));
    notes.extend(of_nodes(loaded, prices).into_iter().chain(of_pods(loaded, plan.is_some())).flatten());
    if let (By::Label(key), Some(row)) = (by, rows.iter().find(|row| row.kind == RowKind::Unlabelled)) {
        let pods = counted(row.pods, "pod");
        notes.push(note("unlabelled", &format!("For {pods}, neither the pod nor its namespace has the label {key}.")));
    }
    if loaded.pool_is_assumed && plan.is_some() {
        notes.push(note("assumedPool", "There is no NodePool, so the plan assumes one."));
    }
    if !loaded.skipped.is_empty() {
        let objects = skipped::by_kind(&loaded.skipped);
        notes.push(note("skipped", &format!("No pod of these objects is counted: {objects}.")));
    }
    if loaded.catalog.estimated {
        notes.push(note(
            "estimates",
            "Prices are estimates (~) from a built-in rate card. Give real ones with --prices.",
        ));
    }
    notes
}

fn of_plan(plan: &Report) -> Note {
    let launched = counted(plan.nodes.len(), "node");
    let message = match plan.nodes_before().next() {
        None => format!("The input has no Node, so this is the cost of the {launched} that `tenon plan` would launch."),
        Some(_) => format!("Pods that had no node are where `tenon plan` would put them, which adds {launched}."),
    };
    Note { names: plan.nodes.iter().map(|node| printable(&node.name)).collect(), ..note("planned", &message) }
}

fn of_nodes(loaded: &Loaded, prices: &Prices) -> [Option<Note>; 3] {
    let nodes = |kind, sentence, matches: &dyn Fn(&Node) -> bool| {
        let matching = prices.nodes.iter().map(|priced| &priced.node).filter(|node| matches(node));
        about(kind, "node", sentence, matching.map(|node| node.name.clone()))
    };
    [
        nodes("unpricedNodes", "The costs leave out {} of unknown price", &|node| node.price_per_hour.is_none()),
        nodes("otherNodes", "Disks, addresses and fees are not counted for {} outside Tenon's pools", &|node| {
            node.price_per_hour.is_some() && node.extras_per_hour.is_none()
        }),
        nodes("overcommittedNodes", "Pods request more than there is on {}, and pay less for each unit", &|node| {
            loaded.snapshot.node(&node.name).is_some_and(|given| is_overcommitted(&node.requests, given))
        }),
    ]
}

fn of_pods(Loaded { snapshot, .. }: &Loaded, is_planned: bool) -> [Option<Note>; 4] {
    let pods = |kind, sentence, matches: &dyn Fn(&Pod) -> bool| {
        about(kind, "pod", sentence, snapshot.pods().filter(|pod| matches(pod)).map(|pod| pod.key.to_string()))
    };
    let has_known_node = |pod: &Pod| pod.node_name.as_ref().map(|name| snapshot.node(name).is_some());
    let pending = if is_planned {
        "Nothing is charged to {} for which `tenon plan` has no node (it says why)"
    } else {
        "Nothing is charged to {} without a node (see --with-pending)"
    };
    [
        pods("noRequests", "Nothing is charged to {} with no requests, whose use counts as idle", &|pod| {
            !pod.is_terminal() && has_known_node(pod) == Some(true) && is_nothing(&pod.spec.requests)
        }),
        pods("pendingPods", pending, &|pod| !pod.is_terminal() && has_known_node(pod).is_none()),
        pods("unknownNodes", "Nothing is charged to {} whose Node is not in the input", &|pod| {
            !pod.is_terminal() && has_known_node(pod) == Some(false)
        }),
        pods("finishedPods", "Nothing is charged to {} that finished", &Pod::is_terminal),
    ]
}

pub fn of_savings(savings: &Savings) -> Vec<Note> {
    let untried = savings.findings.iter().filter(|finding| finding.saving_per_month.is_none()).count();
    let untried_message = format!("The search left out {}; raise --obstacles.", counted(untried, "obstacle"));
    let unsettled = "Consolidation was still finding moves when the search began, so savings may be too high.";
    let no_pools = "Tenon would consolidate none of these nodes, so no saving was sought; try `tenon plan --repack`.";
    let notes = [
        (untried > 0, "untriedObstacles", &*untried_message),
        (!savings.is_settled, "unsettled", unsettled),
        (savings.nodes == 0, "nothingToConsolidate", no_pools),
    ];
    notes.into_iter().filter(|(applies, ..)| *applies).map(|(_, kind, message)| note(kind, message)).collect()
}

//! The history of a node, in lines for a terminal.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tenon_api::Duration;
use tenon_engine::history::{Life, PastNode};

use crate::output::{counted, some_of};

const MOST_WORKLOADS_SHOWN: usize = 12;

fn local(time: Timestamp, zone: &TimeZone) -> String {
    time.to_zoned_datetime(zone.clone()).strftime("%F %T %Z").to_string()
}

pub fn describe(node: &PastNode, zone: &TimeZone) -> Vec<String> {
    let mut events = node.life.as_ref().map(turns_of).unwrap_or_default();
    for eviction in &node.evictions {
        let verb = if eviction.forced { "Deleted at the deadline:" } else { "Evicted" };
        // The line on the node's removal has given that reason.
        let is_new = |why: &&String| node.life.iter().flat_map(|life| &life.end).all(|end| end.message != **why);
        let why = eviction.reason.as_ref().filter(is_new).map(|why| format!(": {why}"));
        events.push((eviction.at, format!("{verb} {}{}", eviction.pod, why.unwrap_or_default())));
    }
    events.sort_by_key(|(time, _)| *time);
    let mut lines = vec![heading(node)];
    lines.extend(events.iter().map(|(time, event)| format!("  {}  {event}", local(*time, zone))));
    if !node.workloads.is_empty() {
        let workloads: Vec<String> = node.workloads.iter().cloned().collect();
        lines.push(format!("  It ran {}.", some_of(&workloads, MOST_WORKLOADS_SHOWN)));
    }
    lines.extend(outcome(node).map(|outcome| format!("  {outcome}")));
    lines
}

fn heading(node: &PastNode) -> String {
    let Some(life) = &node.life else { return format!("The node of the claim {}", node.claim) };
    let offering = &life.offering;
    let facts = [offering.instance_type.clone(), offering.capacity_type.as_str().to_owned(), offering.zone.clone()];
    let facts = (facts.into_iter())
        .chain(life.node_pool.iter().map(|pool| format!("pool {pool}")))
        .chain(life.instance_id.clone());
    format!("{} ({})", life.node_name.as_ref().unwrap_or(&node.claim), facts.collect::<Vec<_>>().join(", "))
}

fn turns_of(life: &Life) -> Vec<(Timestamp, String)> {
    let verb = if life.instance_id.is_some() { "Launched" } else { "Asked for" };
    let mut turns = vec![(life.launched_at, format!("{verb}: {}", life.reason))];
    if let Some(end) = &life.end {
        let verb = if life.instance_id.is_some() { "Removal began" } else { "Given up" };
        turns.push((end.began_at, format!("{verb} ({}): {}", end.reason, end.message)));
        if let Some(time) = end.ended_at
            && life.instance_id.is_some()
        {
            turns.push((time, "Gone".to_owned()));
        }
    }
    turns
}

fn outcome(node: &PastNode) -> Option<String> {
    let life = node.life.as_ref().filter(|life| life.instance_id.is_some())?;
    let cost = (node.cost.zip(life.price_per_hour)).map(|(cost, price)| format!("${cost:.2}, at ${price:.4} an hour"));
    Some(match (life.ended_at(), cost) {
        (Some(ended_at), cost) => {
            let lifetime = Duration::from_secs(ended_at.duration_since(life.launched_at).as_secs().max(0));
            format!("It lasted {lifetime} and cost {}.", cost.unwrap_or_else(|| "an unknown amount".to_owned()))
        }
        (None, Some(cost)) => format!("It is still there, and has cost {cost}."),
        (None, None) if node.running => "It is still there.".to_owned(),
        (None, None) => "Its end was not recorded.".to_owned(),
    })
}

/// `unfiltered` is the number of nodes before `--pool` and `--workload` narrowed them.
pub fn summary(nodes: &[PastNode], unfiltered: usize, since: Timestamp, zone: &TimeZone) -> String {
    let since = local(since, zone);
    let evictions = nodes.iter().map(|node| node.evictions.len()).sum();
    match (nodes.len(), unfiltered) {
        (0, 0) => format!("Tenon has no record of a launch, an eviction or a removal since {since}."),
        (0, _) => format!(
            "No match among {} with a launch, an eviction or a removal since {since}.",
            counted(unfiltered, "node")
        ),
        (count, _) => format!("{} and {} since {since}.", counted(count, "node"), counted(evictions, "eviction")),
    }
}

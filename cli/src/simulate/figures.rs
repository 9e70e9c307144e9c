//! Works out a run's figures from its history.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tenon_api::labels;
use tenon_planner::{IdealPrice, Snapshot};
use tenon_simulator::story::{InstanceLife, Outcome, Story};

use super::commitments::{self, Rental};
use super::data::{History, Instance, Pod, Recorded, Run, Series, Summary, Unschedulable};
use super::spans::{HOUR, Span, Window, counted_once, rounded};
use super::timeline::Timeline;

/// EC2 bills an instance for at least this many seconds.
const LEAST_CHARGE: f64 = 60.0;

pub fn of_run(name: String, story: &Story, outcome: &Outcome, snapshot: &Snapshot, window: Window) -> (Run, History) {
    let second = |time: Timestamp| rounded(time.duration_since(story.starts_at).as_secs_f64());
    let (history, ideal) = (history_of(story, outcome, snapshot, second), IdealPrice::of(snapshot));
    let billed = |instance: &Instance| Span {
        from: instance.launched,
        to: instance.ended.unwrap_or(window.end).max(instance.launched + LEAST_CHARGE),
        amount: instance.price_per_hour,
    };
    let billed: Vec<Span> = history.instances.iter().map(billed).collect();
    let extras = billed.iter().zip(&history.instances).map(|(span, it)| Span { amount: it.extras_per_hour, ..*span });
    let wait = |pod: &Pod| Span { from: pod.created, to: pod.started.or(pod.ended).unwrap_or(window.end), amount: 1.0 };
    let waits: Vec<Span> = history.pods.iter().map(wait).collect();
    let counted_waits = || waits.iter().filter(|wait| window.holds(wait.from)).map(|wait| wait.to - wait.from);
    let next_times = outcome.demand.iter().skip(1).map(|demand| second(demand.at)).chain([window.end]);
    let ideals = outcome.demand.iter().zip(next_times);
    let ideals: Vec<Span> = ideals
        .map(|(demand, to)| Span { from: second(demand.at), to, amount: ideal.for_requests(&demand.requests) })
        .collect();
    let evictions = history.evictions.iter().filter(|time| window.holds(**time));
    let evictions: Vec<Span> = evictions.map(|time| Span { from: *time, to: window.end, amount: 1.0 }).collect();
    let on_linux = billed.iter().zip(&history.instances).filter(|(_, it)| !runs_windows(snapshot, &it.node_pool));
    let rentals: Vec<Rental<'_>> = on_linux
        .map(|(span, Instance { instance_type, zone, capacity_type, .. })| Rental {
            instance_type,
            zone,
            capacity_type: *capacity_type,
            span: Span { amount: 1.0, ..*span },
        })
        .collect();
    let dollars = window.total(&billed) / HOUR;
    let summary = Summary {
        dollars: rounded(dollars),
        commitments: commitments::bill(story, &rentals, dollars, window),
        extras_dollars: rounded(window.total(&extras.collect::<Vec<_>>()) / HOUR),
        ideal_dollars: rounded(window.total(&ideals) / HOUR),
        evictions: evictions.len(),
        launches: billed.iter().filter(|span| window.holds(span.from)).count(),
        mean_nodes: rounded(window.mean(&counted_once(&billed))),
        pods: counted_waits().count(),
        seconds_waited: counted_waits().fold(0.0, |total, wait| total + wait).round(),
        longest_wait_seconds: counted_waits().fold(0.0, f64::max).round(),
    };
    let series = Series {
        price_per_hour: window.steps(&billed),
        ideal_per_hour: window.steps(&ideals),
        nodes: window.steps(&counted_once(&billed)),
        waiting_pods: window.steps(&waits),
        evictions_so_far: window.steps(&evictions),
    };
    let left = outcome.history.unschedulable.iter();
    let unschedulable =
        left.map(|(pod, reason)| Unschedulable { pod: pod.to_string(), reason: reason.clone() }).collect();
    (Run { name, summary, unschedulable, series }, history)
}

fn runs_windows(snapshot: &Snapshot, pool: &str) -> bool {
    let pool = snapshot.pools().iter().find(|known| known.object.metadata.name == pool);
    pool.and_then(|pool| pool.instance_types.types.first()?.labels.get(labels::OS)).is_some_and(|os| os == "windows")
}

fn history_of(story: &Story, outcome: &Outcome, snapshot: &Snapshot, second: impl Fn(Timestamp) -> f64) -> History {
    let extras_in = |name: &str| Some(snapshot.pools().iter().find(|pool| pool.object.metadata.name == name)?.extras());
    let grown_gib = |life: &InstanceLife| outcome.history.grown_disks.get(&life.id).copied();
    let added_disk_price =
        |life: &InstanceLife| Some(snapshot.disk_sizes_in(&life.pool)?.added_price(grown_gib(life)?));
    let instances = outcome.instances.iter().map(|life| Instance {
        name: life.id.clone(),
        node_pool: life.pool.clone(),
        instance_type: life.offering.instance_type.clone(),
        zone: life.offering.zone.clone(),
        capacity_type: life.offering.capacity_type,
        price_per_hour: story.catalog.list_price(&life.offering).unwrap_or(0.0),
        extras_per_hour: extras_in(&life.pool).map_or(0.0, |extras| extras.total())
            + added_disk_price(life).unwrap_or(0.0),
        grown_disk_gib: grown_gib(life),
        launched: second(life.launched_at),
        ended: life.ended_at.map(&second),
    });
    let pods = outcome.history.pods.iter().map(|life| Pod {
        workload: life.workload.to_string(),
        node: life.instance.clone(),
        created: second(life.created_at),
        started: life.started_at.map(&second),
        ended: life.ended_at.map(&second),
    });
    let evictions = outcome.history.evictions.iter().copied().map(&second).collect();
    History { instances: instances.collect(), pods: pods.collect(), evictions }
}

/// The nodes that the timeline says the real cluster had, at the story's prices.
pub fn of_record(story: &Story, timeline: &Timeline, window: Window) -> Option<Recorded> {
    let (mut ends, mut nodes, mut prices, mut rentals) = (BTreeMap::new(), Vec::new(), Vec::new(), Vec::new());
    for (after, offering, count) in timeline.recorded_nodes.iter().rev() {
        let (from, amount) = (after.as_secs_f64(), f64::from(*count));
        let to = ends.insert(offering, from).unwrap_or(window.end);
        let (span, capacity_type) = (Span { from, to, amount }, offering.capacity_type);
        nodes.push(span);
        rentals.push(Rental { instance_type: &offering.instance_type, zone: &offering.zone, capacity_type, span });
        prices.push(Span { from, to, amount: amount * story.catalog.list_price(offering)? });
    }
    (!nodes.is_empty()).then(|| Recorded {
        dollars: rounded(window.total(&prices) / HOUR),
        commitments: commitments::bill(story, &rentals, window.total(&prices) / HOUR, window),
        mean_nodes: rounded(window.mean(&nodes)),
        price_per_hour: window.steps(&prices),
        nodes: window.steps(&nodes),
    })
}

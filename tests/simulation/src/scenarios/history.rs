//! What the table remembers of nodes that are gone.

use tenon_engine::history::{History, PastNode, read_node, read_since};
use tenon_engine::ports::store::{Item, Write};

use super::*;
use tenon_simulator::faults::Fault;

const HOUR: SignedDuration = SignedDuration::from_hours(1);
const DAY: SignedDuration = SignedDuration::from_hours(24);

impl Scenario {
    fn history_of_last(&self, span: SignedDuration) -> History {
        let now = self.world().now;
        self.runtime.block_on(read_since(&self.store(), now - span, now)).unwrap()
    }

    /// As a reader would find it this much later.
    fn past_node(&self, name: &str, later: SignedDuration) -> Option<PastNode> {
        let now = self.world().now + later;
        self.runtime.block_on(read_node(&self.store(), name, now)).unwrap().nodes.pop()
    }

    fn pages(&self) -> Vec<Item> {
        self.world().table.items.values().filter(|item| item.key.partition.starts_with("history/")).cloned().collect()
    }
}

fn evictions(node: &PastNode) -> Vec<(&str, &str)> {
    node.evictions.iter().map(|it| (&*it.pod, it.reason.as_deref().unwrap_or_default())).collect()
}

fn replace_the_node(sim: &Scenario) {
    sim.world().relabel_pool(Some("2"));
    sim.until(minutes(10), |world| !world.is_running(FIRST));
    sim.settles();
}

#[test]
fn a_node_that_is_gone_tells_why_it_came_what_it_ran_and_cost_and_whom_it_evicted() {
    in_every_style(|sim| {
        sim.world().deploy_daemon("agent", &pod(10, &json!({})));
        sim.world().deploy("brief", 1, pod(100, &json!({})));
        sim.serve(plain_pod());
        sim.world().scale("brief", 0);
        replace_the_node(sim);

        let node = sim.past_node(NODE, 29 * DAY).unwrap();
        let (life, claim) = (node.life.as_ref().unwrap(), sim.world().claim_of(FIRST));
        let end = life.end.as_ref().unwrap();
        assert!(life.reason.starts_with("for pod default/"), "{}", life.reason);
        assert_eq!(Vec::from_iter(&node.workloads), ["ReplicaSet default/brief", "ReplicaSet default/web"]);
        assert_eq!((&*end.reason, node.running), ("Drifted", false));
        assert!(matches!(evictions(&node)[..], [(pod, why)] if pod.starts_with("default/web-") && why == end.message));
        let hours = end.ended_at.unwrap().duration_since(life.launched_at).as_secs_f64() / 3600.0;
        assert!(hours > 0.02 && life.price_per_hour >= Some(0.085));
        assert!((node.cost.unwrap() - hours * life.price_per_hour.unwrap()).abs() < 1e-9);
        for name in [FIRST, &claim] {
            assert_eq!(sim.past_node(name, DAY).as_ref(), Some(&node));
        }
        assert_eq!(sim.past_node(NODE, 30 * DAY), None);
    });
}

#[test]
fn a_listing_has_the_nodes_to_which_something_happened_in_its_time() {
    in_style(Style::Economy, |sim| {
        sim.serve(plain_pod());
        replace_the_node(sim);
        sim.run(minutes(10));
        let nodes = sim.history_of_last(HOUR).nodes;
        assert_eq!(nodes.iter().map(|node| node.running).collect::<Vec<_>>(), [false, true]);
        assert_eq!(nodes[1].life.as_ref().unwrap().node_name.as_deref(), Some("ip-10-0-0-2"));
        assert!(nodes[1].cost > Some(0.0));
        assert_eq!(sim.history_of_last(minutes(5)).nodes, []);
    });
}

#[test]
fn a_workload_that_came_and_went_in_between_is_remembered() {
    for style in [Style::Watch, Style::Economy] {
        in_style(style, |sim| {
            sim.serve(plain_pod());
            sim.world().deploy("brief", 1, pod(100, &json!({})));
            sim.run(minutes(2));
            sim.world().scale("brief", 0);
            sim.run(minutes(3));
            assert!(sim.past_node(NODE, HOUR).unwrap().workloads.contains("ReplicaSet default/brief"));
        });
    }
}

#[test]
fn the_page_of_a_removal_names_the_workloads_again() {
    in_style(Style::Watch, |sim| {
        sim.serve(plain_pod());
        // As if they had been written on an earlier day.
        sim.pages().into_iter().for_each(|page| sim.world().table.write(Write::Delete(page.key)));
        sim.world().stop_instance(FIRST);
        sim.settles();
        let node = sim.past_node(FIRST, HOUR).unwrap();
        assert!(sim.pages().iter().any(|page| page.body.contains(&format!(r#""{}":{{"workloads""#, node.claim))));
    });
}

#[test]
fn the_evictions_of_the_interruption_function_are_there_once() {
    in_every_style(|sim| {
        sim.world().edit_template(&json!({"requirements": capacity_types(&["spot"])}));
        sim.serve(plain_pod());
        sim.world().reclaim_spot(FIRST);
        sim.settles();
        let node = sim.past_node(FIRST, HOUR).unwrap();
        assert_eq!(evictions(&node), [("default/web-1", "EC2 is taking the spot instance back")]);
    });
}

#[test]
fn an_eviction_from_a_node_that_stays_has_a_reason_of_its_own() {
    in_style(Style::Watch, |sim| {
        sim.world().set_spread(Some("off"));
        sim.world().deploy("web", 2, pod(100, &json!({})));
        sim.settles();
        sim.world().set_spread(None);
        sim.until(minutes(20), |world| world.counters.evictions == 1);
        sim.settles();
        let node = sim.past_node(NODE, HOUR).unwrap();
        assert!(matches!(evictions(&node)[..], [(_, why)] if node.running && why.contains("default/web")), "{node:?}");
    });
}

#[test]
fn an_eviction_outlasts_a_failed_write() {
    for fault in [Fault::Throttled, Fault::AnswerLost] {
        in_style(Style::Watch, |sim| {
            sim.serve(plain_pod());
            sim.world().api.ask_to_delete(Kind::Node, NODE);
            sim.in_steps_until(seconds(1) / 1000, seconds(10), |world| world.counters.evictions > 0);
            sim.world().faults.at_next.insert("transact", fault);
            sim.settles();
            assert_eq!(evictions(&sim.past_node(FIRST, HOUR).unwrap()), [("default/web-1", "its Node was deleted")]);
        });
    }
}

#[test]
fn an_unreadable_page_is_named_and_hides_no_other() {
    in_style(Style::Watch, |sim| {
        sim.serve(plain_pod());
        replace_the_node(sim);
        let mut page = sim.pages().remove(0);
        (page.key.name, page.body) = ("junk".to_owned(), "[".to_owned());
        sim.world().table.write(Write::Put(page));
        let history = sim.history_of_last(HOUR);
        assert!(history.nodes.len() == 2 && matches!(&history.unreadable_items[..], [why] if why.contains("junk")));
    });
}

#[test]
fn with_no_days_to_keep_it_none_is_written() {
    in_style(Style::Cold, |sim| {
        sim.world().functions.settings.history_days = 0;
        sim.world().edit_template(&json!({"requirements": capacity_types(&["spot"])}));
        sim.serve(plain_pod());
        sim.world().reclaim_spot(FIRST);
        sim.settles();
        assert_eq!(sim.world().counters.evictions, 1);
        assert_eq!(sim.pages(), []);
    });
}

#[test]
fn a_cold_start_neither_reads_the_history_nor_adds_to_it() {
    let journal = Journal::new(Detail::Calls);
    let sim = Scenario::new(Style::Cold, journal.clone());
    sim.serve(plain_pod());
    let pages = sim.pages();
    sim.run(minutes(5));
    assert!(!pages.is_empty() && sim.pages() == pages);
    let text = journal.text();
    let queries: Vec<_> = text.lines().filter(|line| line.contains("calls query")).collect();
    assert!(!queries.is_empty() && queries.iter().all(|line| !line.contains("history")));
}

/// `docs/history.md` gives this figure.
#[test]
fn a_thousand_launches_a_day_cost_under_a_dollar_a_month() {
    in_style(Style::Watch, |sim| {
        for team in 0..10 {
            sim.world().deploy(&format!("a-service-with-a-name-of-usual-length-{team}"), 2, pod(50, &json!({})));
        }
        sim.world().set_spread(Some("off"));
        sim.settles();
        replace_the_node(sim);
        assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((2, 1), 20));
        // The keys and the other attributes take about 120 bytes. Each page is charged a fence of its own.
        let sizes: Vec<usize> = sim.pages().iter().map(|page| page.body.len() + 120).collect();
        let units: usize = sizes.iter().map(|bytes| 2 * bytes.div_ceil(1024) + 2).sum();
        let gigabytes = sizes.iter().map(|bytes| bytes + 100).sum::<usize>() as f64 / 1e9;
        let dollars = 30_000.0 * (units as f64 * 0.625e-6 + gigabytes * 0.25);
        println!("{units} write units in {sizes:?} bytes: ${dollars:.2} a month");
        assert!(dollars < 1.0, "{dollars}");
    });
}

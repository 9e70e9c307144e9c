//! The Prometheus series: what they count, and that pushing them is in nobody's way.

use tenon_api::k8s::Interner;
use tenon_engine::export::{Detail as Wanted, read_metrics};
use tenon_engine::ports::object::Object;
use tenon_engine::ports::store::{Item, Key, Write};
use tenon_simulator::calls::Digest;
use tenon_simulator::faults::{Fault, Service};
use tenon_simulator::prometheus::Prometheus;

use super::*;

/// A story with a Prometheus, in which no sample may be out of order and no counter may go down.
fn with_prometheus(story: impl Fn(&Scenario)) -> impl Fn(&Scenario) {
    move |sim| {
        sim.world().prometheus = Some(Prometheus::default());
        story(sim);
        let prometheus = sim.world().prometheus.take().unwrap();
        assert_eq!((prometheus.requests_out_of_order, prometheus.resets), (0, Vec::new()));
    }
}

fn shown(world: &World, name: &str, labels: &[&str]) -> Option<f64> {
    world.prometheus.as_ref()?.sum(name, labels)
}

#[track_caller]
fn comes_to(sim: &Scenario, name: &str, labels: &[&str], expected: f64) {
    let is_reached = |world: &World| shown(world, name, labels).is_some_and(|value| (value - expected).abs() < 1e-6);
    for _ in 0..SOON.as_secs() {
        if is_reached(&sim.world()) {
            return;
        }
        sim.run(seconds(1));
    }
    panic!("{name} {labels:?} is {:?}, and not {expected}", shown(&sim.world(), name, labels));
}

fn edit_prometheus(sim: &Scenario, change: impl FnOnce(&mut Prometheus)) {
    change(sim.world().prometheus.as_mut().unwrap());
}

#[test]
fn counters_and_histograms_go_on_through_a_change_of_process() {
    let story = |sim: &Scenario, style| {
        sim.serve_on_nodes(2);
        sim.world().functions.kill_all();
        sim.world().scale("web", 3);
        sim.settles();
        sim.world().functions.kill_all();
        sim.world().scale("web", 0);
        sim.until(minutes(15), |world| world.counters.terminations == 3);
        sim.settles();
        for (name, label) in [
            ("karpenter_nodeclaims_created_total", r#"reason="provisioned""#),
            ("karpenter_nodes_created_total", "zone="),
            ("tenon_launches_total", "nodepool="),
            ("karpenter_nodeclaims_disrupted_total", r#"reason="empty""#),
            ("karpenter_nodeclaims_terminated_total", r#"capacity_type="on-demand""#),
            ("karpenter_nodes_terminated_total", "nodepool="),
            ("karpenter_nodes_termination_duration_seconds_count", "nodepool="),
            ("karpenter_nodeclaims_termination_duration_seconds_bucket", r#"le="2048""#),
            ("karpenter_nodeclaims_instance_termination_duration_seconds_bucket", r#"le="+Inf""#),
            ("tenon_terminations_total", r#"reason="empty""#),
        ] {
            comes_to(sim, name, &[label], 3.0);
        }
        // A process that makes one pass can end before its watch shows that the object has gone.
        if style != Style::Cold {
            comes_to(sim, "operator_nodeclaim_termination_duration_seconds_count", &["karpenter_sh_nodepool="], 3.0);
        }
        assert_eq!(shown(&sim.world(), "tenon_nodes", &[]), None, "a stage that an earlier process sent is not stale");
    };
    Style::ALL.into_iter().for_each(|style| in_style(style, with_prometheus(|sim| story(sim, style))));
}

#[test]
fn crashes_and_lost_answers_count_each_launch_once() {
    in_every_style(|sim| {
        sim.world().prometheus = Some(Prometheus::default());
        sim.serve_on_nodes(1);
        sim.world().faults.kinds = vec![Fault::CrashBefore, Fault::CrashAfter, Fault::AnswerLost, Fault::Late];
        sim.world().faults.rate = 0.1;
        for replicas in 2..=6 {
            sim.world().scale("web", replicas);
            sim.run(minutes(3));
        }
        sim.world().faults.rate = 0.0;
        sim.settles();
        let (launches, faults) = (sim.launches_and_terminations().0, sim.world().counters.faults);
        assert!(launches >= 6 && faults > 5, "{launches} launches, {faults} faults");
        comes_to(sim, "tenon_launches_total", &[], launches as f64);
        edit_prometheus(sim, |prometheus| assert_eq!(prometheus.resets, [""; 0]));
    });
}

#[test]
fn the_series_of_a_node_go_stale_with_it_even_if_the_endpoint_was_away() {
    for style in [Style::Watch, Style::Economy] {
        let story = with_prometheus(|sim| {
            sim.serve(plain_pod());
            let cpus = |world: &World| shown(world, "karpenter_nodes_allocatable", &[NODE, r#"resource_type="cpu""#]);
            assert!(cpus(&sim.world()).is_some());
            sim.world().scale("web", 0);
            sim.until(minutes(15), |world| world.is_closed(NODE));
            edit_prometheus(sim, |prometheus| prometheus.delay = minutes(600));
            sim.throughout(minutes(3), |world| cpus(world).is_some());
            edit_prometheus(sim, |prometheus| prometheus.delay = seconds(0));
            sim.until(minutes(2), |world| cpus(world).is_none());
        });
        in_style(style, story);
    }
}

#[test]
fn a_push_that_is_cut_short_still_brings_what_the_alerts_need() {
    let story = with_prometheus(|sim| {
        edit_prometheus(sim, |prometheus| prometheus.most_samples = Some(80));
        sim.serve(plain_pod());
        assert!(shown(&sim.world(), "tenon_last_pass_timestamp_seconds", &[]).is_some());
        assert_eq!(shown(&sim.world(), "operator_nodepool_status_condition_count", &[]), None);
    });
    in_style(Style::Economy, story);
}

#[test]
fn a_slow_endpoint_gets_samples_in_order_through_hand_overs() {
    let story = with_prometheus(|sim| {
        edit_prometheus(sim, |prometheus| {
            (prometheus.delay, prometheus.settings.interval.0) = (seconds(4), seconds(5))
        });
        sim.world().functions.settings.max_run.0 = minutes(3);
        sim.serve(plain_pod());
        let age = |world: &World| {
            world.now.as_second() as f64 - shown(world, "tenon_last_pass_timestamp_seconds", &[]).unwrap()
        };
        sim.throughout(minutes(10), |world| age(world) < 30.0);
    });
    in_style(Style::Watch, story);
}

#[test]
fn an_endpoint_that_hangs_changes_no_call_and_the_time_of_none() {
    let play = |prometheus: Option<Prometheus>| {
        let sim = Scenario::new(Style::Watch, Journal::new(Detail::Errors));
        sim.world().prometheus = prometheus;
        sim.world().digest = Some(Digest::default());
        sim.world().functions.settings.max_run.0 = minutes(3);
        for replicas in 1..=4 {
            sim.world().deploy(&format!("web-{replicas}"), replicas, plain_pod());
            sim.run(seconds(170));
        }
        let world = sim.world();
        (world.counters.launches > 3, world.counters.calls.len(), world.digest.as_ref().map(Digest::value))
    };
    let alone = play(None);
    assert_eq!((alone.0, play(Some(Prometheus { delay: minutes(600), ..Prometheus::default() }))), (true, alone));
}

#[test]
fn an_unreadable_counter_is_left_alone_and_stops_nothing() {
    in_every_style(with_prometheus(|sim| {
        let key = Key::new("metric", "karpenter_nodes_created_total");
        let item = Item { key: key.clone(), format: 1, body: "[".to_owned(), ..Item::default() };
        sim.world().table.write(Write::Put(item.clone()));
        sim.serve(plain_pod());
        comes_to(sim, "tenon_launches_total", &[], 1.0);
        assert_eq!(shown(&sim.world(), &key.name, &[]), None);
        assert_eq!(sim.world().table.items[&key], item);
    }));
}

#[test]
fn a_pod_that_fits_nowhere_shows_and_causes_no_write() {
    in_every_style(with_prometheus(|sim| {
        sim.world().deploy("huge", 2, pod(900_000, &json!({})));
        comes_to(sim, "tenon_unschedulable_pods", &[], 2.0);
        sim.run(minutes(2));
        let stored = |world: &World| world.table.list("metric").cloned().collect::<Vec<_>>();
        let before = stored(&sim.world());
        sim.throughout(minutes(10), |world| stored(world) == before);
        assert!(shown(&sim.world(), "tenon_oldest_pending_seconds", &[]) > Some(600.0));
    }));
}

#[test]
fn a_pod_that_waits_for_a_sleeping_pool_has_no_age() {
    in_every_style(with_prometheus(|sim| {
        sim.world().set_sleep(POOL, true);
        sim.world().deploy("web", 1, plain_pod());
        sim.run(minutes(5));
        let now = |name| shown(&sim.world(), name, &[]);
        assert_eq!((now("tenon_pending_pods"), now("tenon_oldest_pending_seconds")), (Some(1.0), Some(0.0)));
    }));
}

#[test]
fn an_interruption_is_counted_in_karpenters_words() {
    in_every_style(with_prometheus(|sim| {
        sim.world().edit_template(&json!({"requirements": capacity_types(&["spot"])}));
        sim.serve(plain_pod());
        sim.world().reclaim_spot(FIRST);
        comes_to(sim, "karpenter_interruption_received_messages_total", &[r#"message_type="spot_interrupted""#], 1.0);
        comes_to(sim, "karpenter_nodeclaims_disrupted_total", &[r#"reason="spot_interrupted""#], 1.0);
        comes_to(sim, "tenon_blocked_offerings", &[r#"capacity_type="spot""#], 1.0);
        comes_to(sim, "tenon_terminations_total", &[r#"reason="interrupted""#], 1.0);
    }));
}

#[test]
fn a_move_saves_what_the_price_falls_by() {
    in_every_style(with_prometheus(|sim| {
        allow_types(&mut sim.world(), &["c5.xlarge"]);
        sim.serve(plain_pod());
        let price = || shown(&sim.world(), "tenon_price_dollars_per_hour", &[]).unwrap();
        let (before, idle) = (price(), shown(&sim.world(), "tenon_idle_dollars_per_hour", &[]).unwrap());
        assert!(
            (0.6..0.7).contains(&(idle / before)),
            "1.5 of nearly 4 cores and little memory are in use: {idle} of {before}"
        );
        allow_types(&mut sim.world(), &[]);
        consolidate(&mut sim.world());
        sim.until(minutes(90), |world| world.counters.terminations == 1);
        sim.settles();
        let labels = [r#"decision="replace""#, r#"reason="underutilized""#, r#"consolidation_type="single""#];
        comes_to(sim, "karpenter_voluntary_disruption_decisions_total", &labels, 1.0);
        comes_to(sim, "karpenter_nodeclaims_created_total", &labels[1..2], 1.0);
        comes_to(sim, "tenon_evictions_total", &labels[1..2], 1.0);
        comes_to(sim, "tenon_consolidation_savings_dollars_per_hour_total", &[], before - price());
    }));
}

#[test]
fn a_pod_start_is_timed_and_failed_calls_are_counted() {
    let story = with_prometheus(|sim| {
        sim.run(minutes(1));
        sim.world().begin_outage(Service::Ec2, seconds(20));
        sim.serve(plain_pod());
        comes_to(sim, "karpenter_pods_startup_duration_seconds_count", &[], 1.0);
        let world = sim.world();
        let pod = &world.live_pods_of("web")[0];
        let waited = pod.started_at.unwrap().duration_since(pod.created_at.unwrap()).as_secs_f64();
        let longest = shown(&world, "karpenter_pods_startup_duration_seconds", &[r#"quantile="1""#]).unwrap();
        assert!((waited..waited + 2.0).contains(&longest), "{longest} is not {waited}");
        assert!(waited > 20.0 && shown(&world, "tenon_launch_failures_total", &[r#"reason="refused""#]) > Some(0.0));
        assert_eq!(shown(&world, "karpenter_cloudprovider_duration_seconds_count", &[r#"method="Create""#]), Some(1.0));
    });
    in_style(Style::Watch, story);
}

#[test]
fn an_observer_sends_nothing_under_karpenters_names() {
    in_every_style(with_prometheus(|sim| {
        sim.world().functions.settings.dry_run = true;
        comes_to(sim, "tenon_observing", &[], 1.0);
        edit_prometheus(sim, |prometheus| assert!(prometheus.latest.keys().all(|name| name.starts_with("tenon_"))));
        assert_eq!(sim.world().table.list("metric").count(), 0);
    }));
}

#[test]
fn above_the_limit_no_node_has_series_of_its_own_and_a_metric_says_so() {
    let sim = Scenario::new(Style::Watch, Journal::new(Detail::Errors));
    let text_for = |count: usize| {
        let nodes = (0..count).map(|number| {
            let node = json!({"metadata": {"name": format!("n{number}")}, "status": {"allocatable": {"cpu": "1500m"}}});
            Object::decode(Kind::Node, &node.to_string(), &mut Interner::default()).unwrap()
        });
        let (store, catalog, now) = (sim.store(), Default::default(), sim.world().now);
        let scrape = read_metrics(&store, nodes.collect(), &catalog, Wanted::default(), now);
        sim.runtime.block_on(scrape).unwrap().to_string()
    };
    let (at_limit, above) = (text_for(1000), text_for(1001));
    assert!(
        at_limit.contains(r#"karpenter_nodes_allocatable{resource_type="cpu",node_name="n999",managed="false"} 1.5"#)
    );
    assert!(at_limit.contains(r#"tenon_detail_left_out{detail="nodes"} 0"#));
    assert!(above.contains(r#"tenon_detail_left_out{detail="nodes"} 1"#) && !above.contains("node_name"));
    assert!(above.contains("karpenter_cluster_state_node_count 1001"));
}

//! The lease, outages, and the runs with random and exhaustive faults.

use super::*;
use crate::report::Report;
use crate::storm::Setup;
use crate::{storm, sweep};
use tenon_simulator::evidence::Rule;
use tenon_simulator::faults::{Fault, Safeguard, Service};

fn failures(reports: impl Iterator<Item = Report>) -> Vec<String> {
    reports.filter_map(|report| Some(format!("{}: {:?}", report.name, report.violation?))).collect()
}

fn run_seed(seed: u64) -> Report {
    storm::run(seed, &Setup::default())
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let journals = [Journal::new(Detail::Everything), Journal::new(Detail::Everything)];
    let [first, second] = journals
        .each_ref()
        .map(|journal| storm::run(4, &Setup { journal: Some(journal.clone()), with_digest: true, ..Setup::default() }));
    assert!(
        first.counters.launches > 0 && first.counters == second.counters && *journals[0].text() == *journals[1].text()
    );
    assert_eq!(first.digest, second.digest);
    assert_ne!(first.digest, storm::run(7, &Setup { with_digest: true, ..Setup::default() }).digest);
}

#[test]
fn the_first_seeds_break_no_rule() {
    assert_eq!(failures((0..15).map(run_seed)), [""; 0]);
}

#[test]
fn a_crash_before_or_after_any_launch_or_termination_breaks_no_rule() {
    let spends = |(name, _): &(&str, _)| matches!(*name, "create_fleet" | "terminate");
    assert_eq!(failures(sweep::run(Style::Economy, None, &[Fault::CrashBefore, Fault::CrashAfter], spends)), [""; 0]);
}

/// The story breaks no rule as it is, and breaks this one without the safeguard.
fn depends_on(safeguard: Safeguard, rule: Rule, story: impl Fn(&Scenario)) {
    in_style(Style::Watch, &story);
    let sim = Scenario::new(Style::Watch, Journal::new(Detail::Errors));
    sim.world().defeated = Some(safeguard);
    story(&sim);
    assert_eq!(sim.world().evidence.violations.first().map(|violation| violation.rule), Some(rule));
}

#[test]
fn without_the_client_token_a_lost_answer_buys_a_second_instance() {
    depends_on(Safeguard::Token, Rule::OneInstancePerClaim, |sim| {
        sim.world().ec2.lag = minutes(1);
        sim.world().faults.at_next.insert("create_fleet", Fault::AnswerLost);
        sim.world().deploy("web", 1, plain_pod());
        sim.run(minutes(2));
    });
}

#[test]
fn without_the_fence_a_process_that_thaws_has_the_pool_exceed_its_limit() {
    depends_on(Safeguard::Fence, Rule::WithinLimits, |sim| {
        sim.world().edit_pool(&json!({"limits": {"cpu": "2"}}));
        // Between two minutes, the next write is the claim's.
        sim.run(seconds(70));
        sim.world().faults.at_next.insert("transact", Fault::Freeze);
        sim.world().deploy("web", 1, plain_pod());
        sim.run(minutes(20));
    });
}

#[test]
fn a_process_that_thaws_without_its_lease_does_not_send_the_launch_that_it_had_prepared() {
    // A first launch follows the making of its template, and a replayed one follows a look-up.
    for (call, is_replay) in [("create_template", false), ("describe_instances", true)] {
        in_style(Style::Watch, |sim| {
            sim.run(seconds(10));
            if is_replay {
                sim.world().faults.at_next.insert("create_fleet", Fault::Throttled);
            }
            sim.world().faults.at_next.insert(call, Fault::Freeze);
            sim.world().deploy("web", 1, plain_pod());
            sim.until(SOON, |world| world.faults.at_next.is_empty());
            let sent = sim.world().calls_of("create_fleet");
            assert_eq!(sent, usize::from(is_replay));
            // With the table down, only the clock can tell the process that its lease has run out.
            sim.world().begin_outage(Service::Table, minutes(5));
            sim.throughout(minutes(5), |world| world.calls_of("create_fleet") == sent);
            sim.until(SOON, |world| world.healthy_pods("web") == 1);
        });
    }
}

#[test]
fn without_the_ownership_check_another_clusters_instance_is_terminated() {
    depends_on(Safeguard::Ownership, Rule::NothingForeignTerminated, |sim| {
        sim.world().add_stranger();
        sim.run(minutes(3));
        sim.world().api.ask_to_delete(Kind::NodeClaim, "stranger");
        sim.run(minutes(3));
    });
}

#[test]
fn the_lease_passes_from_one_invocation_to_the_next_without_a_gap() {
    in_style(Style::Watch, |sim| {
        sim.run(seconds(770));
        for count in 1..=40 {
            sim.world().deploy(&format!("web{count}"), 1, plain_pod());
            sim.run(seconds(1));
            assert_eq!(sim.world().calls_of("create_fleet"), count);
            sim.run(seconds(3));
        }
        assert_eq!(sim.world().watches.len(), 2);
    });
}

#[test]
fn a_warm_process_that_gets_the_lease_back_does_not_publish_its_old_verdict_on_a_node() {
    in_style(Style::Watch, |sim| {
        sim.world().edit_pool(&json!({"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized"}}));
        sim.serve(plain_pod());
        // Two processes take turns of a quarter of an hour.
        sim.run(minutes(15));
        sim.world().mark_do_not_disrupt(Kind::Node, NODE);
        sim.until(SOON, |world| {
            world.condition(Kind::NodeClaim, &world.claim_of(FIRST), "Consolidatable").ends_with("DisruptionBlocked")
        });
        sim.settles();
        let writes = sim.world().calls_of("patch_status");
        sim.run(minutes(15));
        assert_eq!(sim.world().calls_of("patch_status"), writes);
    });
}

#[test]
fn an_hours_outage_of_any_service_harms_no_node() {
    for service in [Service::Kubernetes, Service::Ec2, Service::Table] {
        in_style(Style::Watch, |sim| {
            sim.serve_on_nodes(2);
            sim.world().begin_outage(service, minutes(60));
            sim.world().scale("web", 3);
            sim.run(minutes(60));
            sim.settles();
            assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((3, 0), 0));
        });
    }
}

//! The Events that users of Karpenter alert on. Each is told once, and a settled cluster gets none.

use tenon_api::labels::{DO_NOT_DISRUPT, INSTANCE_TYPE, ZONE};
use tenon_simulator::catalog::ZONES;
use tenon_simulator::manifests::class_reference;

use super::*;

impl Scenario {
    /// The type and the kind of object of each Event with this reason, sorted. Each must name its object's UID.
    fn told(&self, reason: &str) -> Vec<String> {
        let world = self.world();
        let events = world.api.events.values().filter(|event| event["reason"] == reason);
        let describe = |event: &Value| {
            assert_ne!(event["involvedObject"]["uid"], "", "{event}");
            format!("{} {}", event["type"], event["involvedObject"]["kind"]).replace('"', "")
        };
        let mut told: Vec<String> = events.map(describe).collect();
        told.sort();
        told
    }

    fn message_of(&self, reason: &str) -> String {
        let world = self.world();
        world.api.events.values().find(|event| event["reason"] == reason).unwrap()["message"].to_string()
    }

    /// For longer than a repeat is held back.
    #[track_caller]
    fn stays_silent(&self) {
        self.run(minutes(3));
        let before = self.world().calls_of("record");
        self.run(minutes(35));
        assert_eq!(self.world().calls_of("record"), before);
    }
}

const ON_THE_NODE: [&str; 2] = ["Normal Node", "Normal NodeClaim"];

/// A small pod alone on a large node, which consolidation would replace.
fn leave_a_large_node(sim: &Scenario) {
    allow_types(&mut sim.world(), &["m5.2xlarge"]);
    sim.serve(pod(500, &json!({})));
    allow_types(&mut sim.world(), &[]);
}

#[test]
fn a_node_that_consolidation_cannot_improve_says_so_once() {
    in_every_style(|sim| {
        consolidate(&mut sim.world());
        sim.serve(plain_pod());
        sim.stays_silent();
        assert_eq!(sim.told("Unconsolidatable"), ON_THE_NODE);
        assert!(sim.message_of("Unconsolidatable").contains("saves enough"));
    });
}

#[test]
fn a_protected_node_is_blocked_and_not_unconsolidatable() {
    in_every_style(|sim| {
        consolidate(&mut sim.world());
        sim.serve(protected_pod("true"));
        assert!(sim.world().has_told("DisruptionBlocked"));
        for reason in ["Unconsolidatable", "DoNotDisruptUntil", "InvalidDoNotDisruptAnnotation"] {
            assert!(!sim.world().has_told(reason), "{reason}");
        }
    });
}

#[test]
fn a_consolidation_names_its_candidate_and_the_replacement_that_it_waits_for() {
    in_every_style(|sim| {
        leave_a_large_node(sim);
        assert!(!sim.world().has_told("DisruptionWaitingReadiness"));
        consolidate(&mut sim.world());
        sim.settles();
        assert_eq!(sim.launches_and_terminations(), (2, 1));
        assert_eq!(sim.told("ConsolidationCandidate"), ON_THE_NODE);
        assert_eq!(sim.told("DisruptionWaitingReadiness"), ["Normal NodeClaim"]);
        assert!(!sim.world().has_told("ConsolidationApproved") && !sim.world().has_told("ConsolidationRejected"));
    });
}

#[test]
fn a_balanced_move_is_approved_and_one_that_is_called_off_is_rejected() {
    in_every_style(|sim| {
        leave_a_large_node(sim);
        sim.world().edit_pool(&json!({"disruption": {"consolidationPolicy": "Balanced"}}));
        sim.until(SOON, |world| world.counters.launches == 2);
        sim.world().mark_do_not_disrupt(Kind::Node, NODE);
        sim.settles();
        assert_eq!(sim.told("ConsolidationApproved"), ON_THE_NODE);
        assert_eq!(sim.told("ConsolidationRejected"), ON_THE_NODE);
        assert!(sim.message_of("ConsolidationRejected").contains(DO_NOT_DISRUPT));
    });
}

#[test]
fn a_pod_is_told_when_its_protection_will_end_and_when_it_has() {
    in_every_style(|sim| {
        sim.serve(protected_pod("20m"));
        assert_eq!(sim.told("DoNotDisruptUntil"), ["Normal Pod"]);
        assert!(!sim.world().has_told("DoNotDisruptGracePeriodElapsed"));
        sim.run(minutes(20));
        sim.stays_silent();
        assert_eq!(sim.told("DoNotDisruptUntil"), ["Normal Pod"]);
        assert_eq!(sim.told("DoNotDisruptGracePeriodElapsed"), ["Normal Pod"]);
    });
}

#[test]
fn an_annotation_that_protects_nothing_gets_a_warning_unless_it_says_false() {
    in_every_style(|sim| {
        sim.world().deploy("api", 1, protected_pod("false"));
        sim.serve(protected_pod("yes"));
        sim.stays_silent();
        assert_eq!(sim.told("InvalidDoNotDisruptAnnotation"), ["Warning Pod"]);
    });
}

#[test]
fn an_annotation_that_is_added_to_an_old_pod_is_judged_too() {
    for style in [Style::Watch, Style::Economy] {
        in_style(style, |sim| {
            sim.serve(plain_pod());
            sim.run(minutes(5));
            let name = sim.world().live_pods_of("web")[0].key.name.clone();
            sim.world().api.edit(Kind::Pod, &name, &json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "1d"}}}));
            sim.until(SOON, |world| world.has_told("InvalidDoNotDisruptAnnotation"));
        });
    }
}

#[test]
fn hundreds_of_minor_events_are_cut_short_and_hold_up_no_warning() {
    in_style(Style::Watch, |sim| {
        sim.world().deploy("web", 300, pod(10, &json!({})));
        sim.settles();
        sim.run(minutes(3));
        let pods = sim.world().live_pods_of("web");
        for pod in pods {
            sim.world().api.edit(
                Kind::Pod,
                &pod.key.name,
                &json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "9h"}}}),
            );
        }
        sim.world().add_pool("orphan", "missing", &json!({}));
        sim.until(seconds(3), |world| world.has_told("NodeClassNotReady"));
        sim.stays_silent();
        assert!((200..300).contains(&sim.told("DoNotDisruptUntil").len()));
    });
}

#[test]
fn a_class_that_is_not_ready_is_told_to_its_pool_and_to_a_claim_that_waits_for_it() {
    in_every_style(|sim| {
        sim.world().add_pool("orphan", "missing", &json!({}));
        let mut class = class_reference();
        class["name"] = json!("missing");
        let claim = json!({"metadata": {"name": "mine"}, "spec": {"nodeClassRef": class, "requirements": []}});
        sim.world().api.apply(Kind::NodeClaim, &claim);
        sim.stays_silent();
        assert_eq!(sim.told("NodeClassNotReady"), ["Warning NodeClaim", "Warning NodePool"]);
        assert!(sim.message_of("NodeClassNotReady").contains("missing does not exist"));
    });
}

#[test]
fn a_pool_that_no_type_suits_is_told_when_a_pod_needs_a_node() {
    let unknown = json!({"key": INSTANCE_TYPE, "operator": "In", "values": ["z9.large"]});
    let too_few = json!({"key": INSTANCE_TYPE, "operator": "Exists", "minValues": 40});
    for (requirement, words) in [(unknown, "No instance type"), (too_few, "minValues")] {
        in_every_style(|sim| {
            sim.world().add_pool("narrow", POOL, &json!({"template": {"spec": {"requirements": [requirement]}}}));
            sim.run(SOON);
            assert!(!sim.world().has_told("NoCompatibleInstanceTypes"));
            sim.serve(plain_pod());
            sim.stays_silent();
            assert_eq!(sim.told("NoCompatibleInstanceTypes"), ["Warning NodePool"]);
            assert!(sim.message_of("NoCompatibleInstanceTypes").contains(words));
        });
    }
}

#[test]
fn a_deleted_class_names_the_claims_that_keep_it() {
    in_every_style(|sim| {
        sim.serve(plain_pod());
        sim.world().api.ask_to_delete(Kind::NodeClass, POOL);
        sim.stays_silent();
        assert_eq!(sim.told("WaitingOnNodeClaimTermination"), ["Normal EC2NodeClass"]);
        let claim = sim.world().claim_of(FIRST);
        assert!(sim.message_of("WaitingOnNodeClaimTermination").contains(&claim));
    });
}

#[test]
fn each_zonal_shift_and_its_end_are_told_to_the_pools_of_that_zone() {
    in_every_style(|sim| {
        sim.world().functions.settings.zonal_shift = true;
        let elsewhere = json!([{"key": ZONE, "operator": "In", "values": [ZONES[1]]}]);
        sim.world().add_pool("elsewhere", POOL, &json!({"template": {"spec": {"requirements": elsewhere}}}));
        for shifts in 1..=2 {
            sim.world().ec2.shifted_zone_ids.insert(format!("id-{}", ZONES[0]));
            sim.run(SOON);
            assert!(sim.world().pool_is("ZonalShift", "True"));
            assert_eq!(sim.told("ZonalShiftActive"), vec!["Warning NodePool"; shifts]);
            sim.world().ec2.shifted_zone_ids.clear();
            sim.run(SOON);
            assert_eq!(sim.told("ZonalShiftCleared"), vec!["Normal NodePool"; shifts]);
        }
        assert!(sim.message_of("ZonalShiftActive").contains(ZONES[0]));
        sim.stays_silent();
    });
}

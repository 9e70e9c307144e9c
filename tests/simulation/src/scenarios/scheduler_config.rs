//! kube-scheduler has default spread constraints, or packs pods.

use std::collections::BTreeMap;

use tenon_api::labels::{HOSTNAME, ZONE};

use super::*;

fn hard_default(world: &mut World, key: &str) {
    let constraint = json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    let config = json!({"podTopologySpread": {"defaultConstraints": [constraint]}});
    world.configure_scheduler(config.to_string().parse().unwrap());
    // Tenon's own spread would hide the effect.
    world.set_spread(Some("off"));
}

/// How many pods with this `app` label each value of a node label has, in rising order.
fn pods_by(world: &World, key: &str, app: &str) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    for pod in world.api.pods().filter(|pod| pod.is_live() && pod.labels.get("app").is_some_and(|it| it == app)) {
        let node = pod.node_name.as_ref().and_then(|name| world.api.node(name));
        *counts.entry(node.and_then(|node| node.metadata.label(key))).or_default() += 1;
    }
    let mut counts: Vec<usize> = counts.into_values().collect();
    counts.sort_unstable();
    counts
}

#[test]
fn a_hard_default_holds_in_launches_binds_and_consolidation() {
    in_every_style(|sim| {
        hard_default(&mut sim.world(), ZONE);
        consolidate(&mut sim.world());
        sim.world().deploy("web", 4, pod(100, &json!({})));
        sim.settles();
        sim.run(minutes(10));
        assert_eq!(pods_by(&sim.world(), ZONE, "web"), [2, 2]);
        assert_eq!((sim.launches_and_terminations(), sim.world().counters.evictions), ((2, 0), 0));
    });
}

#[test]
fn a_pod_that_the_default_keeps_off_a_node_with_room_gets_a_node_at_once() {
    in_every_style(|sim| {
        hard_default(&mut sim.world(), HOSTNAME);
        // Its taint keeps the pods off, and its node holds the minimum of the spread at zero.
        let taints = json!([{"key": "team", "effect": "NoSchedule"}]);
        sim.world().add_pool("other", POOL, &json!({"replicas": 1, "template": {"spec": {"taints": taints}}}));
        sim.serve(pod(100, &json!({})));
        sim.world().scale("web", 2);
        sim.until(minutes(3), |world| world.healthy_pods("web") == 2);
        assert_eq!(pods_by(&sim.world(), HOSTNAME, "web"), [1, 1]);
    });
}

#[test]
fn the_pods_of_a_job_are_spread_only_if_a_service_selects_them() {
    in_every_style(|sim| {
        hard_default(&mut sim.world(), ZONE);
        sim.world().add_service("workers", &json!({"app": "selected"}));
        for app in ["selected", "other"] {
            for number in 0..2 {
                let owner =
                    json!({"apiVersion": "batch/v1", "kind": "Job", "name": app, "uid": app, "controller": true});
                let metadata = json!({
                    "name": format!("{app}-{number}"), "namespace": "default", "labels": {"app": app}, "ownerReferences": [owner],
                });
                let spec = json!({"nodeSelector": {"team": app}});
                sim.world().api.apply(Kind::Pod, &pod(100, &json!({"metadata": metadata, "spec": spec})));
            }
        }
        let team = json!([{"key": "team", "operator": "In", "values": ["selected", "other"]}]);
        sim.world().edit_template(&json!({"requirements": team}));
        sim.settles();
        sim.until(SOON, |world| world.api.pods().all(|pod| is_healthy(pod)));
        assert_eq!(pods_by(&sim.world(), ZONE, "selected"), [1, 1]);
        assert_eq!(pods_by(&sim.world(), HOSTNAME, "other"), [2]);
    });
}

#[test]
fn under_most_allocated_a_new_pod_joins_the_fuller_node() {
    for (strategy, expected) in [("MostAllocated", "full"), ("LeastAllocated", "empty")] {
        in_style(Style::Watch, |sim| {
            let config = format!("nodeResourcesFit: {{scoringStrategy: {{type: {strategy}}}}}");
            sim.world().configure_scheduler(config.parse().unwrap());
            allow_types(&mut sim.world(), &["c5.large"]);
            for (name, millicpus, memory) in [("full", 1400, "2200Mi"), ("empty", 700, "1100Mi")] {
                let mut template = pod(millicpus, &json!({}));
                template["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!(memory);
                sim.world().deploy(name, 1, template);
                sim.settles();
            }
            sim.serve(pod(100, &json!({})));
            let world = sim.world();
            assert_eq!(world.counters.launches, 2);
            assert_eq!(world.live_pods_of("web")[0].node_name, world.live_pods_of(expected)[0].node_name);
        });
    }
}

/// The small pod fits on both other nodes and the large one on the emptier alone, which is where `LeastAllocated`
/// would put the small one.
#[test]
fn the_scoring_that_eks_shows_decides_whether_a_node_can_go() {
    for (strategy, terminations) in [("MostAllocated", 1), ("LeastAllocated", 0)] {
        in_every_style(|sim| {
            let config = format!(
                "nodeResourcesFit: {{scoringStrategy: {{type: {strategy}, resources: [{{name: cpu, weight: 9}}]}}}}"
            );
            sim.world().configure_scheduler(config.parse().unwrap());
            allow_types(&mut sim.world(), &["c5.large"]);
            let protected = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
            let sized = |millicpus: u32, patch: &Value| {
                let mut template = pod(millicpus, patch);
                template["spec"]["containers"][0]["resources"]["requests"]["memory"] =
                    json!(format!("{}Mi", millicpus * 3 / 2));
                template
            };
            sim.world().deploy("large", 1, sized(900, &json!({})));
            sim.world().deploy("small", 1, sized(400, &json!({})));
            sim.settles();
            for (name, millicpus) in [("fuller", 1400), ("emptier", 900)] {
                sim.world().deploy(name, 1, sized(millicpus, &protected));
                sim.settles();
            }
            consolidate(&mut sim.world());
            sim.run(minutes(5));
            sim.settles();
            assert_eq!(sim.launches_and_terminations(), (3, terminations));
        });
    }
}

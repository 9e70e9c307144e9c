//! ProvisioningRequests in `tenon plan`, `tenon explain` and `tenon cost`.

use serde_json::{Value, json};

use crate::{ONE_CPU, edited, object, plan_of, pod, tenon, with};

const CHECK: (&str, &str) = ("spec.provisioningClassName", "check-capacity.autoscaling.x-k8s.io");
const CONSUMES: (&str, &str) = ("metadata.annotations", "{autoscaling.x-k8s.io/consume-provisioning-request: train}");
const IN_ONE_ZONE: (&str, &str) = (
    "template.spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution",
    "[{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {job: train}}}]",
);

pub fn template(name: &str, changes: &[(&str, &str)]) -> Value {
    let usual = [("template.spec.containers", ONE_CPU), ("template.metadata.labels.job", "train")];
    with(object("v1", "PodTemplate", name, &usual), changes)
}

pub fn request(name: &str, sets: &[(&str, i64)], changes: &[(&str, &str)]) -> Value {
    let class = ("spec.provisioningClassName", "best-effort-atomic-scale-up.autoscaling.x-k8s.io");
    let mut request = object("autoscaling.x-k8s.io/v1", "ProvisioningRequest", name, &[class]);
    let sets = sets.iter().map(|(name, count)| json!({"podTemplateRef": {"name": name}, "count": count}));
    request["spec"]["podSets"] = sets.collect();
    with(request, changes)
}

fn node(name: &str, zone: &str, cpus: &str) -> Value {
    let labels = format!("{{topology.kubernetes.io/zone: {zone}}}");
    let room = format!("{{cpu: {cpus}, memory: 8Gi, pods: 30}}");
    object("v1", "Node", name, &[("metadata.labels", &labels), ("status.allocatable", &room)])
}

fn limited_pool(cpus: &str) -> Value {
    edited("NodePool", &[("spec.limits.cpu", cpus)])
}

fn numbered(name: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("request:default/{name}-{number}")).collect()
}

fn explain(subject: &str, objects: &[Value]) -> String {
    let run = tenon(&format!("explain {subject} -f pool.yaml -f - --prices prices.csv"), json!(objects).to_string());
    assert_eq!(run.status, 0, "{}", run.stderr);
    run.stdout
}

#[test]
fn the_pods_of_a_request_are_numbered_over_all_of_its_sets() {
    let run = plan_of(&[template("a", &[]), template("b", &[]), request("train", &[("a", 1), ("b", 3)], &[])]);
    assert_eq!((run.status, run.placed()), (0, numbered("train", 4)));
}

#[test]
fn a_request_that_does_not_fit_whole_gets_nothing_and_spoils_nothing() {
    let requests = [request("large", &[("a", 9)], &[]), request("small", &[("a", 1)], &[])];
    let run = plan_of(&[&[limited_pool("4"), template("a", &[]), pod("web", &[])], &requests[..]].concat());
    assert_eq!((run.status, run.placed()), (3, vec!["request:default/small-0".to_owned(), "web".to_owned()]));
    assert_eq!(run.each("unschedulable", "pod"), numbered("large", 9));
    for reason in run.each("unschedulable", "reason") {
        let reason = reason.as_str().unwrap();
        assert!(reason.contains("all of its pods or none") && reason.contains("limit"), "{reason}");
    }
}

#[test]
fn two_requests_share_neither_a_limit_nor_existing_room() {
    let both = |changes| [template("a", &[]), request("x", &[("a", 2)], changes), request("y", &[("a", 2)], changes)];
    let launching = plan_of(&[&both(&[])[..], &[limited_pool("6")]].concat());
    assert_eq!((launching.placed(), launching.each("unschedulable", "pod").len()), (numbered("x", 2), 2));
    let checking = plan_of(&[&both(&[CHECK])[..], &[node("old", "us-east-1a", "3")]].concat());
    assert_eq!((checking.placed().len(), checking.each("keep", "newPods")), (0, vec![json!(numbered("x", 2))]));
    assert_eq!(checking.each("unschedulable", "pod"), numbered("y", 2));
}

#[test]
fn pods_that_ask_for_one_zone_get_one_that_holds_them_all() {
    let gang = [template("a", &[IN_ONE_ZONE]), request("train", &[("a", 20)], &[])];
    // No pool launches in the zone of the only free room.
    let run = plan_of(&[&gang[..], &[node("old", "us-east-1c", "2")]].concat());
    let mut zones = run.each("nodes", "zone");
    zones.dedup();
    assert_eq!((run.status, run.placed().len(), zones.len()), (0, 20, 1));
    // Free room makes a zone the cheaper one.
    let run = plan_of(&[&gang[..], &[node("old", "us-east-1b", "16")]].concat());
    assert!(run.placed().len() == 4 && run.each("nodes", "zone").iter().all(|zone| zone == "us-east-1b"));
}

#[test]
fn pods_that_consume_a_request_are_not_planned_twice() {
    let mut objects = vec![template("a", &[]), request("train", &[("a", 2)], &[])];
    objects.extend([pod("worker-0", &[CONSUMES]), pod("worker-1", &[CONSUMES])]);
    let run = plan_of(&objects);
    assert_eq!((run.status, run.placed()), (0, numbered("train", 2)));
    assert!(run.stderr.contains("in place of its 2 pending pods"), "{}", run.stderr);
    let unmet = plan_of(&[&objects[..], &[limited_pool("2")]].concat());
    assert_eq!((unmet.placed().len(), unmet.each("unschedulable", "pod").len()), (0, 4));
    for (condition, placed) in [("Failed", 0), ("CapacityRevoked", 0), ("BookingExpired", 2)] {
        let ended = format!("[{{type: {condition}, status: 'True'}}]");
        let run = plan_of(&[&objects[..], &[request("train", &[("a", 2)], &[("status.conditions", &ended)])]].concat());
        assert_eq!((run.placed().len(), run.each("unschedulable", "pod").len()), (placed, 2 - placed), "{condition}");
    }
}

#[test]
fn an_empty_node_that_a_request_needs_is_not_removed() {
    let labels = "{karpenter.sh/nodepool: main, karpenter.sh/capacity-type: on-demand}";
    let empty = with(node("old", "us-east-1a", "2"), &[("metadata.labels", labels)]);
    assert_eq!(plan_of(std::slice::from_ref(&empty)).each("remove", "node"), ["old"]);
    let run = plan_of(&[empty, template("a", &[]), request("train", &[("a", 1)], &[CHECK])]);
    assert_eq!(run.each("keep", "reason"), ["ProvisioningRequest default/train has booked room on it"]);
}

#[test]
fn a_missing_template_is_the_reason_and_a_bad_count_is_bad_input() {
    let run = plan_of(&[request("train", &[("typo", 2)], &[]), pod("web", &[])]);
    assert_eq!((run.status, run.placed()), (3, vec!["web".to_owned()]));
    assert!(run.each("unschedulable", "reason").iter().all(|it| it.as_str().unwrap().contains("default/typo")));
    assert_eq!(run.each("unschedulable", "pod"), numbered("train", 2));
    for (sets, words) in [
        (&[("a", 0)][..], "spec.podSets[0].count: is 0"),
        (&[("a", 9000), ("a", 1001)], "10001 pods"),
        (&[("a", 1 << 40)], "spec.podSets[0].count"),
        (&[("a", 1); 33], "33 entries"),
        (&[], "0 entries"),
    ] {
        plan_of(&[template("a", &[]), request("train", sets, &[])]).is_refused_with(words);
    }
}

#[test]
fn a_request_of_another_class_is_left_alone() {
    let run = plan_of(&[request("train", &[("a", 0)], &[("spec.provisioningClassName", "queued.example.com")])]);
    assert_eq!((run.status, run.placed().len()), (0, 0));
    assert!(run.stderr.contains("left to another controller"), "{}", run.stderr);
}

#[test]
fn explain_speaks_of_a_request_its_placeholders_and_its_pods() {
    let objects = [template("a", &[]), request("train", &[("a", 2)], &[]), pod("worker", &[CONSUMES])];
    let whole = explain("request train", &objects);
    assert!(whole.contains("gets room for all of its pods") && whole.contains("for $0.2000 an hour"), "{whole}");
    assert_eq!(explain("pod request:default/train-1", &objects), whole);
    let of_pod = explain("pod worker", &objects);
    assert!(of_pod.contains("consumes ProvisioningRequest default/train") && of_pod.ends_with(&whole), "{of_pod}");
    let unmet = explain("request train", &[&objects[..], &[limited_pool("2")]].concat());
    assert!(unmet.contains("none for 1 of 2") && unmet.contains("limit"), "{unmet}");
    let input = json!(objects).to_string();
    tenon("explain request other -f pool.yaml -f -", input)
        .is_refused_with("no open ProvisioningRequest default/other");
}

#[test]
fn cost_counts_the_nodes_of_a_request() {
    let input = json!([template("a", &[]), request("train", &[("a", 2)], &[])]).to_string();
    let run = tenon("cost -f pool.yaml -f - --prices prices.csv", input);
    assert!(run.status == 0 && run.stdout.contains("(idle)") && !run.stdout.contains("request:"), "{}", run.stdout);
}

#[test]
fn no_room_is_booked_beside_a_pod_whose_anti_affinity_selects_the_job() {
    let repels = (
        "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution",
        "[{topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {job: train}}}]",
    );
    let database = pod("database", &[("spec.nodeName", "old"), repels]);
    let run = plan_of(&[node("old", "us-east-1a", "4"), database, template("a", &[]), request("x", &[("a", 1)], &[])]);
    assert_eq!(run.each("nodes", "zone"), ["us-east-1b"]);
}

#[test]
fn a_pod_whose_claim_is_allocated_has_its_room_before_it_is_bound() {
    const API: &str = "resource.k8s.io/v1";
    let requests = "[{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]";
    let claims = "[{name: gpu, resourceClaimTemplateName: gpu}]";
    let slice = "{driver: gpu.nvidia.com, nodeName: old, pool: {name: old, resourceSliceCount: 1}, \
        devices: [{name: one, attributes: {type: {string: gpu}}}]}";
    let allocation = "{devices: {results: [{request: gpu, driver: gpu.nvidia.com, pool: old, device: one}]}, \
        nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [old]}]}]}}";
    let made = ("status.resourceClaimStatuses", "[{name: gpu, resourceClaimName: own}]");
    let objects = json!([
        node("old", "us-east-1a", "4"),
        object(API, "ResourceSlice", "old", &[("spec", slice)]),
        object(API, "ResourceClaimTemplate", "gpu", &[("spec.spec.devices.requests", requests)]),
        object(API, "ResourceClaim", "own", &[("spec.devices.requests", requests), ("status.allocation", allocation)]),
        pod("worker", &[CONSUMES, ("spec.resourceClaims", claims), made]),
        template("a", &[("template.spec.resourceClaims", claims)]),
        request("train", &[("a", 1)], &[]),
    ]);
    let run = tenon("plan -f pool.yaml -f - -o json", objects.to_string());
    assert_eq!((run.status, run.json()["nodes"].clone()), (0, json!([])));
}

#[test]
fn a_hard_default_spread_over_zones_outweighs_a_preference_for_one_zone() {
    let directory = tempfile::tempdir().unwrap();
    let config = directory.path().join("scheduler.yaml");
    let spread = "{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}";
    std::fs::write(&config, format!("podTopologySpread: {{defaultingType: List, defaultConstraints: [{spread}]}}"))
        .unwrap();
    let prefers = (
        "template.spec.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution",
        "[{weight: 1, podAffinityTerm: {topologyKey: topology.kubernetes.io/zone, labelSelector: {matchLabels: {job: train}}}}]",
    );
    let service = object("v1", "Service", "train", &[("spec.selector.job", "train")]);
    let objects = json!([service, template("a", &[prefers]), request("train", &[("a", 4)], &[])]);
    let command = format!("plan -f pool.yaml -f - -o json --scheduler-config {}", config.display());
    let run = tenon(&command, objects.to_string());
    assert_eq!((run.status, run.placed()), (0, numbered("train", 4)), "{}", run.stderr);
}

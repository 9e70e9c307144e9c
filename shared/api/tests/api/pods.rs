use std::sync::Arc;

use tenon_api::k8s::{DaemonSetManifest, HostPort, Interner, Pod, PodManifest};

use crate::parse;

fn pod(yaml: &str) -> Pod {
    parse::<PodManifest>(yaml).into_pod(&mut Interner::default())
}

/// `CPU(2)` is short for a request of 2 CPUs.
fn milli_cpus(yaml: &str) -> i64 {
    pod(&yaml.replace("CPU(", "resources: {requests: {cpu: ").replace(')', "}}")).spec.requests.get("cpu").milli()
}

#[test]
fn an_init_container_runs_beside_only_the_sidecars_before_it() {
    let (sidecar, init) = ("{restartPolicy: Always, CPU(1)}", "{CPU(3)}");
    assert_eq!(milli_cpus(&format!("spec: {{initContainers: [{sidecar}, {init}], containers: [{{CPU(1)}}]}}")), 4000);
    assert_eq!(milli_cpus(&format!("spec: {{initContainers: [{init}, {sidecar}], containers: [{{CPU(1)}}]}}")), 3000);
    assert_eq!(
        milli_cpus(&format!("spec: {{initContainers: [{sidecar}], containers: [{{CPU(2)}}, {{CPU(2)}}]}}")),
        5000
    );
}

#[test]
fn pod_level_requests_replace_the_sum_and_overhead_adds_to_it() {
    assert_eq!(milli_cpus("spec: {CPU(3), overhead: {cpu: 250m}, containers: [{CPU(1)}]}"), 3250);
    assert_eq!(milli_cpus("spec: {resources: {limits: {cpu: 3}}, containers: [{}]}"), 3000);
    assert_eq!(milli_cpus("spec: {resources: {limits: {cpu: 3}}, containers: [{CPU(1)}]}"), 1000);
}

#[test]
fn a_resize_counts_at_its_larger_end_unless_it_is_infeasible() {
    let resize = |to, from, conditions| {
        milli_cpus(&format!(
            "spec: {{containers: [{{name: a, CPU({to})}}]}}\n\
             status: {{containerStatuses: [{{name: a, CPU({from})}}], conditions: [{conditions}]}}"
        ))
    };
    assert_eq!(resize(2, 4, ""), 4000);
    assert_eq!(resize(4, 2, ""), 4000);
    assert_eq!(resize(4, 2, "{type: PodResizePending, reason: Infeasible}"), 2000);
}

#[test]
fn a_daemon_sets_limits_are_its_missing_requests() {
    let set: DaemonSetManifest = parse(
        "{metadata: {name: logs}, spec: {template: {spec: {
           initContainers: [{resources: {limits: {cpu: 2}}}],
           containers: [{resources: {limits: {cpu: 1, memory: 1Gi, example.com/a: 1}, requests: {example.com/a: 0}}}]}}}}",
    );
    let requests = &set.into_daemon_set(&mut Interner::default()).template.spec.requests;
    assert_eq!(*requests, parse("{cpu: 2, memory: 1Gi, pods: 1}"));
}

fn port(fields: &str) -> HostPort {
    pod(&format!("spec: {{containers: [{{ports: [{{{fields}}}]}}]}}")).spec.host_ports[0].clone()
}

#[test]
fn host_ports_clash_on_the_same_protocol_and_an_overlapping_address() {
    let specific = port("hostPort: 80, hostIP: 10.0.0.1");
    for (other, clashes) in [
        ("hostPort: 80, hostIP: 0.0.0.0", true),
        ("hostPort: 80, hostIP: '::'", true),
        ("hostPort: 80, protocol: TCP", true),
        ("hostPort: 80, hostIP: 10.0.0.1", true),
        ("hostPort: 80, hostIP: 10.0.0.2", false),
        ("hostPort: 80, protocol: UDP", false),
        ("hostPort: 81", false),
    ] {
        assert_eq!(
            (specific.clashes_with(&port(other)), port(other).clashes_with(&specific)),
            (clashes, clashes),
            "{other}"
        );
    }
}

#[test]
fn the_host_network_and_sidecars_take_host_ports() {
    let ports = |host_network| {
        let pod = pod(&format!(
            "spec: {{hostNetwork: {host_network}, containers: [{{ports: [{{containerPort: 1}}]}}], initContainers: [
               {{ports: [{{hostPort: 2}}]}}, {{restartPolicy: Always, ports: [{{hostPort: 3}}]}}]}}"
        ));
        pod.spec.host_ports.iter().map(|port| port.port).collect::<Vec<_>>()
    };
    assert_eq!((ports(false), ports(true)), (vec![3], vec![3, 1]));
}

#[test]
fn only_a_pod_that_the_scheduler_gave_up_on_is_provisionable() {
    let tried = "conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable}]";
    assert!(pod(&format!("status: {{{tried}}}")).is_provisionable());
    for other in [
        "status: {phase: Pending}".to_owned(),
        format!("status: {{{tried}, nominatedNodeName: a}}"),
        format!("status: {{{tried}, phase: Failed}}"),
        format!("status: {{{tried}}}\nspec: {{schedulingGates: [{{name: wait}}]}}"),
        format!("status: {{{tried}}}\nmetadata: {{ownerReferences: [{{kind: DaemonSet, controller: true}}]}}"),
    ] {
        assert!(!pod(&other).is_provisionable(), "{other}");
    }
}

#[test]
fn do_not_disrupt_lasts_for_its_duration_from_the_start() {
    let protects = |value: &str, minute: u8| {
        let status = "status: {startTime: '2027-01-01T00:00:00Z'}";
        pod(&format!("metadata: {{annotations: {{karpenter.sh/do-not-disrupt: '{value}'}}}}\n{status}"))
            .is_protected(format!("2027-01-01T00:{minute}:00Z").parse().unwrap())
    };
    assert!(protects("true", 59) && protects("30m", 29));
    assert!(!protects("30m", 31) && !protects("false", 10));
}

#[test]
fn an_ephemeral_volumes_claim_is_named_after_its_pod() {
    let pod = pod("metadata: {name: db}\nspec: {volumes: [
        {name: a, ephemeral: {}}, {name: b, persistentVolumeClaim: {claimName: data}}, {name: c, emptyDir: {}}]}");
    assert_eq!(pod.volume_claims, ["db-a", "data"]);
}

#[test]
fn a_pod_keeps_no_memory_for_volumes_that_claim_nothing() {
    let pod = pod("spec: {volumes: [{name: token, projected: {}}]}");
    assert_eq!(pod.volume_claims.capacity(), 0);
}

#[test]
fn replicas_share_their_spec_and_labels() {
    let mut interner = Interner::default();
    let [a, b] = ["a", "b"].map(|name| {
        parse::<PodManifest>(&format!("metadata: {{name: {name}, labels: {{app: web}}}}")).into_pod(&mut interner)
    });
    assert!(Arc::ptr_eq(&a.spec, &b.spec) && Arc::ptr_eq(&a.labels, &b.labels));
}

#[test]
fn limits_add_up_as_requests_do_and_get_the_overhead_only_where_they_are_set() {
    let containers = "[{resources: {limits: {cpu: 1}}}, {resources: {limits: {cpu: 2}, requests: {memory: 1Gi}}}]";
    let limits = |more: &str| pod(&format!("spec: {{containers: {containers}, {more}}}")).limits;
    let with_overhead = limits("overhead: {cpu: 250m, memory: 1Mi}");
    assert_eq!((with_overhead.get("cpu").milli(), with_overhead.get("memory").milli()), (3250, 0));
    assert_eq!(limits("initContainers: [{resources: {limits: {cpu: 4}}}]").get("cpu").milli(), 4000);
    assert_eq!(limits("resources: {limits: {cpu: 5}}").get("cpu").milli(), 5000);
}

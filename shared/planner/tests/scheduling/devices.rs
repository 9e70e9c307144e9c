//! Dynamic resource allocation.

use tenon_api::labels::{INSTANCE_TYPE, NODE_POOL};
use tenon_planner::{Buffer, Lifecycle, check, disrupt, provision_buffers};

use super::*;
use crate::support::devices::{EC2, cel, exactly, from_template, gpus};
use crate::support::{GPU, cpu, requesting, requirement};

const NVIDIA: &str = "gpu.nvidia.com";
const FPGA: &str = "fpga.example.com";

fn selling(families: &[&str]) -> Cluster {
    Cluster::with_devices(families, json!({}))
}

fn sharing(claim: &str) -> Value {
    json!({"resourceClaims": [{"name": "devices", "resourceClaimName": claim}]})
}

fn allocation(node: &str, device: u32) -> Value {
    let name = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let result = json!({"request": "main", "driver": NVIDIA, "pool": node, "device": device.to_string()});
    json!({"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [name]}]}})
}

impl Cluster {
    /// Small pods, each with a claim of its own for these devices.
    fn claiming(&mut self, app: &str, replicas: usize, devices: Value) {
        self.claim_template(app, devices);
        self.deploy(app, replicas, cpu("100m", from_template(app)));
    }

    fn publish(&mut self, node: &str, driver: &str, count: u32) {
        let device =
            |index: u32| json!({"name": index.to_string(), "attributes": {"architecture": {"string": "Turing"}}});
        let devices: Value = (0..count).map(device).collect();
        let spec = json!({"driver": driver, "nodeName": node, "pool": {"name": node, "resourceSliceCount": 1}, "devices": devices});
        self.snapshot
            .set_resource_slice(parse(json!({"metadata": {"name": format!("{node}-{driver}")}, "spec": spec})));
    }

    /// A Ready node of that type, whose Node shows no extended resource.
    fn node_of_type(&mut self, name: &str, instance_type: &str, pool: Option<&str>) {
        let mut node = node(name, "us-east-1a", 16);
        node.labels.insert(INSTANCE_TYPE.to_owned(), instance_type.to_owned());
        node.labels.insert(tenon_api::labels::CAPACITY_TYPE.to_owned(), "on-demand".to_owned());
        node.labels.extend(pool.map(|pool| (NODE_POOL.to_owned(), pool.to_owned())));
        node.managed = pool.map(|pool| Managed { pool: pool.to_owned(), ..Managed::default() });
        self.snapshot.set_node(node);
    }

    /// A pod from the template `train` that has been given this GPU of the node.
    fn training_on(&mut self, node: &str, device: u32) {
        let name = format!("train-{node}-{device}");
        self.claim(&name, exactly(gpus(1, "true")), allocation(node, device));
        let status = json!({"resourceClaimStatuses": [{"name": "devices", "resourceClaimName": name}]});
        let spec = cpu("100m", merged(from_template("train"), json!({"nodeName": node})));
        self.add("train", json!({"metadata": {"name": name}, "spec": spec, "status": status}));
    }

    fn back_gpus(&mut self) {
        let spec = json!({"selectors": cel("device.driver == 'gpu.nvidia.com'"), "extendedResourceName": GPU});
        self.snapshot.set_device_class(parse(json!({"metadata": {"name": "gpu"}, "spec": spec})));
    }

    fn learn(&mut self) {
        self.snapshot.set_learned_devices(self.snapshot.published_devices(self.options.now));
    }
}

#[test]
fn a_claim_gets_the_cheapest_type_whose_gpus_match_and_is_left_to_the_scheduler() {
    let cases = [
        (gpus(1, "gpu.architecture == 'Ada Lovelace'"), "g6.xlarge"),
        (gpus(4, "gpu.productName == 'NVIDIA A10G'"), "g5.12xlarge"),
        (gpus(1, "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))"), "g6e.xlarge"),
    ];
    for (terms, expected) in cases {
        let mut cluster = selling(&["m5", "g4dn", "g5", "g6", "g6e"]);
        cluster.claiming("train", 1, exactly(terms));
        let plan = cluster.plan();
        assert_eq!((types(&plan), plan.nodes[0].hold), (vec![expected], false));
        assert_eq!(plan.nodes[0].device_drivers, [NVIDIA]);
        assert!(!cluster.snapshot.can_bind(&plan.nodes[0].pods[0]));
    }
}

#[test]
fn claims_of_different_sizes_fill_one_node_and_a_booting_node_counts() {
    let mut cluster = selling(&["p4d"]);
    cluster.claiming("large", 1, exactly(gpus(4, "true")));
    cluster.claiming("small", 4, exactly(gpus(1, "gpu.architecture == 'Ampere'")));
    let plan = cluster.plan();
    assert_eq!(types(&plan), ["p4d.24xlarge"]);
    cluster.snapshot.set_node(cluster.snapshot.launching(&plan.nodes[0], "booting".to_owned()));
    assert_eq!((on_existing(&cluster.plan()), cluster.plan().nodes.len()), (vec![("booting", 5)], 0));
    cluster.claiming("late", 1, exactly(gpus(1, "true")));
    assert_eq!(types(&cluster.plan()), ["p4d.24xlarge"]);
}

#[test]
fn first_available_is_followed_whatever_it_costs_and_falls_back_when_it_must() {
    let named = |name: &str, terms: Value| merged(terms, json!({"name": name}));
    let entries = [
        named("best", gpus(1, "gpu.productName == 'NVIDIA L40S'")),
        named("other", gpus(4, "gpu.architecture == 'Turing'")),
    ];
    let devices = json!({"requests": [{"name": "main", "firstAvailable": entries}]});
    for (families, one_pod_s_type) in [(&["g4dn", "g6e"][..], "g6e.xlarge"), (&["g4dn"], "g4dn.12xlarge")] {
        let mut cluster = selling(families);
        cluster.claiming("train", 3, devices.clone());
        let each = EC2
            .types
            .iter()
            .find(|it| it.name == one_pod_s_type)
            .map_or(0.0, |it| it.offerings.iter().map(|it| it.price).fold(0.0, f64::max));
        let plan = cluster.plan();
        assert!((crate::support::price(&plan) - 3.0 * each).abs() < 0.01, "{:?}", types(&plan));
    }
}

#[test]
fn pods_that_the_packer_would_put_together_are_parted_if_their_constraints_collide() {
    let efa = json!({"name": "efa", "exactly": {"deviceClassName": "efa", "count": 3}});
    let mut devices = merged(exactly(gpus(1, "true")), json!({"requests": [efa]}));
    devices["constraints"] = json!([{"matchAttribute": "resource.kubernetes.io/pcieRoot"}]);
    let mut cluster = selling(&["p5en"]);
    cluster.claiming("train", 5, devices);
    let plan = cluster.plan();
    assert_eq!(sorted(plan.nodes.iter().map(|node| node.pods.len())), [1, 4]);
    assert_eq!(plan.nodes[0].device_drivers, ["dra.net", NVIDIA]);
}

#[test]
fn every_fallback_has_the_devices_and_the_checker_notices_one_that_has_not() {
    let mut cluster = selling(&["g4dn", "g5", "g6"]);
    cluster.claiming("train", 1, exactly(gpus(1, "gpu.architecture != 'Ampere'")));
    let mut plan = cluster.plan();
    let options = &plan.nodes[0].options;
    assert!(options.len() > 5 && options.iter().all(|option| !option.offering.instance_type.starts_with("g5")));
    let mut wrong = options[options.len() - 1].clone();
    wrong.offering.instance_type = "g5.xlarge".to_owned();
    plan.nodes[0].options = [&options[..], &[wrong]].concat().into();
    plan.nodes[0]
        .max_capacity
        .raise_to(&EC2.types.iter().find(|it| it.name == "g5.xlarge").expect("it is sold").capacity);
    assert!(check(&cluster.snapshot, &plan, &cluster.options)[0].message.contains("g5.xlarge lacks devices"));
}

#[test]
fn a_node_s_allocated_devices_are_not_given_twice() {
    let mut cluster = selling(&["g4dn"]);
    cluster.node_of_type("one", "g4dn.12xlarge", Some("default"));
    cluster.publish("one", NVIDIA, 4);
    (0..3).for_each(|device| cluster.training_on("one", device));
    cluster.claiming("more", 2, exactly(gpus(1, "true")));
    let mut plan = cluster.plan();
    assert_eq!((on_existing(&plan), types(&plan)), (vec![("one", 1)], vec!["g4dn.xlarge"]));
    plan.existing[0].pods.extend(plan.nodes.remove(0).pods);
    assert!(check(&cluster.snapshot, &plan, &cluster.options)[0].message.contains("it lacks devices"));
}

#[test]
fn pods_that_share_a_claim_get_one_node_and_one_gpu() {
    let mut cluster = selling(&["g4dn"]);
    cluster.claim("model", exactly(gpus(1, "true")), Value::Null);
    cluster.deploy("serve", 3, cpu("2", sharing("model")));
    cluster.deploy("watch", 1, cpu("1", sharing("model")));
    let plan = cluster.plan();
    assert_eq!((types(&plan), plan.nodes[0].pods.len()), (vec!["g4dn.2xlarge"], 4));
    cluster.deploy("huge", 2, cpu("60", sharing("model")));
    let plan = cluster.plan();
    assert_eq!(plan.nodes.len(), 1);
    assert_pending(&plan, 1, "the pods that share its ResourceClaim model need one node");
}

#[test]
fn an_allocated_claim_ties_its_pods_to_its_node_until_that_leaves() {
    let mut cluster = selling(&["g4dn"]);
    cluster.node_of_type("one", "g4dn.4xlarge", Some("default"));
    cluster.publish("one", NVIDIA, 1);
    cluster.claim("model", exactly(gpus(1, "true")), allocation("one", 0));
    cluster.run_on("one", "serve", 1, cpu("7", sharing("model")));
    cluster.deploy("serve", 2, cpu("7", sharing("model")));
    let plan = cluster.plan();
    assert_eq!((on_existing(&plan), plan.nodes.len()), (vec![("one", 1)], 0));
    assert_pending(&plan, 1, "allocated on node one");
    let one = cluster.snapshot.node("one").cloned().unwrap_or_default();
    cluster.snapshot.set_node(SnapshotNode { leaving: true, ..one });
    let plan = cluster.plan();
    assert_eq!((types(&plan), plan.nodes[0].pods.len()), (vec!["g4dn.8xlarge"], 3));
}

#[test]
fn an_extended_resource_that_a_class_backs_draws_on_the_same_gpus_as_claims() {
    let mut cluster = selling(&["g4dn"]);
    cluster.back_gpus();
    cluster.node_of_type("one", "g4dn.12xlarge", Some("default"));
    cluster.publish("one", NVIDIA, 4);
    (0..3).for_each(|device| cluster.training_on("one", device));
    cluster.deploy("classic", 2, requesting(json!({GPU: 1}), json!({})));
    cluster.deploy("implicit", 1, requesting(json!({"deviceclass.resource.kubernetes.io/gpu": 1}), json!({})));
    cluster.claiming("modern", 1, exactly(gpus(1, "true")));
    let plan = cluster.plan();
    assert_eq!((on_existing(&plan), types(&plan)), (vec![("one", 1)], vec!["g4dn.xlarge"; 3]));
    assert!(plan.placed().all(|pod| !cluster.snapshot.can_bind(pod)));
}

#[test]
fn a_node_with_a_device_plugin_serves_a_backed_resource_without_slices() {
    let mut cluster = selling(&["g4dn"]);
    cluster.back_gpus();
    let mut plugin = node("plugin", "us-east-1a", 16);
    plugin.allocatable.set(GPU, parse(json!(2)));
    cluster.snapshot.set_node(plugin);
    cluster.deploy("classic", 3, requesting(json!({GPU: 1}), json!({})));
    let plan = cluster.plan();
    assert_eq!((on_existing(&plan), types(&plan)), (vec![("plugin", 2)], vec!["g4dn.xlarge"]));
    assert!(plan.nodes[0].device_drivers.is_empty());
}

#[test]
fn another_driver_is_learned_from_the_pool_s_nodes_and_from_those_outside_every_pool() {
    for (pool, expected) in
        [(Some("default"), vec!["m5.xlarge"; 2]), (None, vec!["m5.xlarge"; 2]), (Some("other"), vec![])]
    {
        let mut cluster = selling(&["m5"]);
        cluster.node_of_type("one", "m5.xlarge", pool);
        cluster.publish("one", FPGA, 2);
        cluster.learn();
        cluster.snapshot.remove_node("one");
        cluster.claiming("encode", 3, exactly(json!({"deviceClassName": "fpga"})));
        let plan = cluster.plan();
        assert_pending(&plan, if expected.is_empty() { 3 } else { 0 }, "no device of DeviceClass fpga is known");
        assert_eq!(types(&plan), expected);
    }
}

#[test]
fn a_real_node_corrects_the_prediction_but_one_without_its_efas_does_not() {
    let mut cluster = selling(&["p4d"]);
    cluster.node_of_type("one", "p4d.24xlarge", Some("default"));
    cluster.publish("one", NVIDIA, 7);
    cluster.publish("one", "dra.net", 1);
    cluster.learn();
    let mut published = cluster.snapshot.published_devices(cluster.options.now);
    let [learned] = &mut published[..] else { panic!("{published:?}") };
    learned.published_at = "2030-01-01T00:00:00Z".parse().unwrap();
    assert_eq!(cluster.snapshot.lapse_of(learned), "2030-01-02T00:00:00Z".parse().ok());
    cluster.claiming("all", 1, exactly(gpus(8, "true")));
    cluster.claiming("network", 1, exactly(json!({"deviceClassName": "efa", "count": 4})));
    let plan = cluster.plan();
    assert_pending(&plan, 1, "needs 8 of DeviceClass gpu, and at most 7 match");
    assert_eq!(types(&plan), ["p4d.24xlarge"]);
}

#[test]
fn a_booting_node_has_efas_only_if_it_was_launched_for_them() {
    let mut cluster = selling(&["p4d"]);
    cluster.claiming("train", 1, exactly(gpus(1, "true")));
    let booting = cluster.snapshot.launching(&cluster.plan().nodes[0], "booting".to_owned());
    assert_eq!(booting.managed.as_ref().map(|it| it.lifecycle), Some(Lifecycle::Starting));
    cluster.snapshot.set_node(booting);
    cluster.claiming("network", 1, exactly(json!({"deviceClassName": "efa"})));
    assert_eq!(cluster.plan().nodes[0].device_drivers, ["dra.net"]);
}

#[test]
fn eight_claims_for_a_quarter_of_a_gpu_get_two() {
    let mut cluster = selling(&["g4dn"]);
    cluster.claiming("serve", 8, exactly(gpus(1, "true")));
    cluster.snapshot.set_consumable_shares([("default".to_owned(), "4".to_owned())].into());
    assert_eq!(types(&cluster.plan()), ["g4dn.xlarge"; 2]);
    cluster.snapshot.set_consumable_shares([("default".to_owned(), "four".to_owned())].into());
    assert_pending(&cluster.plan(), 8, "nvidia-consumable-capacity of its EC2NodeClass is \"four\"");
}

#[test]
fn a_daemon_s_claim_takes_its_device_and_its_cpu_first() {
    let mut cluster = selling(&["g4dn"]);
    cluster.claiming("train", 1, exactly(gpus(1, "true")));
    cluster.claim_template("agent", exactly(merged(gpus(1, "true"), json!({"adminAccess": true}))));
    cluster.daemon_set("agent", cpu("4", from_template("agent")));
    assert_eq!(types(&cluster.plan()), ["g4dn.2xlarge"]);
    cluster.claim_template("agent", exactly(gpus(1, "true")));
    assert_eq!(types(&cluster.plan()), ["g4dn.12xlarge"]);
}

#[test]
fn a_limit_on_gpus_holds_for_claims_and_a_buffer_can_keep_one_spare() {
    let mut cluster = Cluster::with_devices(&["g4dn"], json!({"limits": {GPU: 2}}));
    cluster.claim_template("train", exactly(gpus(1, "true")));
    let template = cluster.template("train", json!({"spec": cpu("1", from_template("train"))}));
    cluster.snapshot.set_buffers(vec![Buffer { key: template.key.clone(), template, count: 1 }]);
    let (plan, faults) = provision_buffers(&mut cluster.snapshot, &cluster.options);
    assert_eq!((types(&plan), faults), (vec!["g4dn.xlarge"], vec![]));
    cluster.claiming("train", 3, exactly(gpus(1, "true")));
    assert_pending(&cluster.plan(), 1, "is at its limit");
}

#[test]
fn a_claim_that_cannot_be_met_or_judged_gets_a_reason_and_holds_up_no_other_pod() {
    let cases = [
        (
            exactly(gpus(1, "gpu.type ==")),
            "its ResourceClaimTemplate bad cannot be met: the request main has a selector that is not valid CEL",
        ),
        (exactly(gpus(1, "gpu.colour == 'red'")), "a selector of the request main fails"),
        (exactly(gpus(1, "gpu.driverVersion.major() > 500")), "turns on the attribute driverVersion"),
        (exactly(gpus(9, "true")), "needs 9 of DeviceClass gpu, and at most 8 match"),
        (exactly(json!({"deviceClassName": "tpu"})), "names the DeviceClass tpu, which does not exist"),
        (exactly(json!({"deviceClassName": "fpga"})), "ResourceSlice fabric belongs to no node"),
    ];
    for (devices, words) in cases {
        let mut cluster = selling(&["g4dn"]);
        let spec = json!({"driver": FPGA, "allNodes": true, "pool": {"name": "fabric"}, "devices": [{"name": "one"}]});
        cluster.snapshot.set_resource_slice(parse(json!({"metadata": {"name": "fabric"}, "spec": spec})));
        cluster.claiming("bad", 2, devices);
        cluster.claiming("good", 1, exactly(gpus(1, "true")));
        let plan = cluster.plan();
        assert_pending(&plan, 2, words);
        assert_eq!(types(&plan), ["g4dn.xlarge"]);
    }
}

#[test]
fn a_pod_that_the_scheduler_never_tries_is_told_of_its_missing_claim() {
    let mut cluster = selling(&["g4dn"]);
    let mut pod = cluster.template("serve", json!({"spec": cpu("1", sharing("model"))}));
    pod.unschedulable = false;
    cluster.snapshot.set_pod(Arc::new(pod));
    assert_pending(&cluster.plan(), 1, "its ResourceClaim model does not exist");
    cluster.claim("model", exactly(gpus(1, "true")), Value::Null);
    assert!(cluster.plan().unschedulable.is_empty() && cluster.plan().nodes.is_empty());
}

/// Two g4dn.12xlarge, with so many of their four GPUs in use.
fn two_nodes(used: [u32; 2]) -> Cluster {
    let disruption = json!({"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]});
    let only = crate::support::requiring(&[crate::support::requirement(INSTANCE_TYPE, "In", &["g4dn.12xlarge"])]);
    let mut cluster = Cluster::with_devices(&["g4dn"], merged(only, json!({"disruption": disruption})));
    cluster.claim_template("train", exactly(gpus(1, "true")));
    for (name, used) in ["one", "two"].into_iter().zip(used) {
        cluster.node_of_type(name, "g4dn.12xlarge", Some("default"));
        cluster.publish(name, NVIDIA, 4);
        (0..used).for_each(|device| cluster.training_on(name, device));
    }
    cluster
}

fn removed(cluster: &Cluster) -> Vec<String> {
    disrupt(&cluster.snapshot, &cluster.options).moves.into_iter().flat_map(|planned| planned.remove).collect()
}

#[test]
fn consolidation_counts_devices() {
    assert_eq!(removed(&two_nodes([3, 1])), ["two"]);
    assert_eq!(removed(&two_nodes([3, 2])), [""; 0]);
}

#[test]
fn a_pod_is_not_moved_if_its_successor_could_get_no_claim() {
    let mut cluster = two_nodes([3, 1]);
    cluster.snapshot.remove_resource_claim_template(&tenon_api::k8s::ObjectKey::new("default", "train"));
    assert_eq!(removed(&cluster), [""; 0]);
    for (users, expected) in [(1, vec!["two"]), (2, vec![])] {
        let mut cluster = two_nodes([3, 0]);
        cluster.add(
            "anchor",
            json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "spec": {"nodeName": "one"}}),
        );
        cluster.claim("model", exactly(gpus(1, "true")), allocation("two", 0));
        cluster.run_on("two", "serve", users, cpu("1", sharing("model")));
        assert_eq!(removed(&cluster), expected);
    }
}

#[test]
fn a_pool_that_shares_its_gpus_through_the_plugin_gets_no_node_for_a_claim() {
    let mut cluster = selling(&["g4dn"]);
    let mut pool = cluster.snapshot.pools()[0].clone();
    pool.object.metadata.annotations.insert(tenon_api::labels::GPU_REPLICAS.to_owned(), "4".to_owned());
    pool.instance_types = pool.object.gpu_sharing().unwrap().unwrap().applied_to(&pool.instance_types).into();
    cluster.snapshot.set_pools(vec![pool]);
    cluster.claiming("train", 1, exactly(gpus(1, "true")));
    assert_pending(&cluster.plan(), 1, "the pool shares its GPUs through the device plugin");
}

#[test]
fn a_class_that_backs_gpus_leaves_the_shares_that_an_overlay_declares() {
    let mut cluster = selling(&["g6"]);
    cluster.back_gpus();
    let spec = json!({"requirements": [requirement(INSTANCE_TYPE, "In", &["g6.xlarge"])], "capacity": {GPU: 4}});
    cluster.snapshot.set_overlays(vec![parse(json!({"metadata": {"name": "shares"}, "spec": spec}))]);
    cluster.deploy("infer", 4, requesting(json!({GPU: 1}), json!({})));
    assert_eq!(types(&cluster.plan()), ["g6.xlarge"]);
}

#[test]
fn a_memory_that_is_not_predicted_is_no_fault_of_the_selector() {
    let mut cluster = selling(&["g7e"]);
    let condition = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0";
    cluster.claiming("train", 1, exactly(gpus(1, condition)));
    let reason = cluster.plan().unschedulable[0].reason.clone();
    assert!(reason.contains("memory") && !reason.contains("fails"), "{reason}");
}

#[test]
fn a_type_that_publishes_too_few_gpus_is_not_bought_for_a_request_that_a_class_backs() {
    let mut cluster = selling(&["p4d"]);
    cluster.back_gpus();
    cluster.node_of_type("one", "p4d.24xlarge", Some("default"));
    cluster.publish("one", NVIDIA, 7);
    cluster.learn();
    cluster.deploy("all", 1, requesting(json!({GPU: 8}), json!({})));
    assert_pending(&cluster.plan(), 1, "at most 7 match");
}

#[test]
fn once_a_shortfall_has_lapsed_an_older_whole_node_counts() {
    let mut cluster = selling(&["p4d"]);
    for (node, count, time) in [("whole", 8, "2030-01-01T00:00:00Z"), ("broken", 7, "2030-01-05T00:00:00Z")] {
        cluster.node_of_type(node, "p4d.24xlarge", Some("default"));
        let devices: Value = (0..count).map(|index| json!({"name": index.to_string()})).collect();
        let pool = json!({"name": node, "resourceSliceCount": 1});
        let spec = json!({"driver": NVIDIA, "nodeName": node, "pool": pool, "devices": devices});
        let metadata = json!({"name": node, "creationTimestamp": time});
        cluster.snapshot.set_resource_slice(parse(json!({"metadata": metadata, "spec": spec})));
    }
    let gpus_at = |time: &str| cluster.snapshot.published_devices(time.parse().unwrap())[0].pools[0].devices().len();
    assert_eq!(["2030-01-05T23:00:00Z", "2030-01-06T00:00:00Z"].map(gpus_at), [7, 8]);
}

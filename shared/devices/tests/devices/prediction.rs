use tenon_devices::predict::{ConsumableShares, efas, gpus};

use super::*;

fn aligned(gpus: u32, efas: u32) -> Value {
    let terms = |class: &str, count: u32| request(class, json!({"deviceClassName": class, "count": count}));
    json!({"requests": [terms("gpu", gpus), terms("efa", efas)], "constraints": [{"matchAttribute": "resource.kubernetes.io/pcieRoot"}]})
}

fn on(instance_type: &str, [gpu_count, efa_count]: [usize; 2], claims: &[Value]) -> Vec<String> {
    let gpus = gpus(instance_type, gpu_count, ConsumableShares::Disabled);
    allocate(&[&gpus, &efas(instance_type, efa_count, Some(&gpus))], claims)
}

#[test]
fn gpus_and_efas_share_the_pcie_roots_that_real_nodes_have_shown() {
    let outcomes = on("p5.48xlarge", [8, 32], &[aligned(1, 4), aligned(1, 4), aligned(1, 5), aligned(2, 1)]);
    assert_eq!(outcomes, ["gpu-0 efa-0 efa-1 efa-2 efa-3", "gpu-1 efa-4 efa-5 efa-6 efa-7", TAKEN, TAKEN]);
    assert_eq!(on("p4d.24xlarge", [8, 4], &[aligned(2, 1), aligned(2, 2)]), ["gpu-0 gpu-1 efa-0", TAKEN]);
}

#[test]
fn a_layout_that_is_not_known_is_not_guessed() {
    for (instance_type, counts) in [("p9.48xlarge", [8, 8]), ("p5.48xlarge", [8, 3]), ("g6.8xlarge", [1, 1])] {
        let outcome = on(instance_type, counts, &[aligned(1, 1)]).remove(0);
        assert!(
            outcome.contains("turns on the attribute resource.kubernetes.io/pcieRoot"),
            "{instance_type}: {outcome}"
        );
    }
    let hopper = claim(json!({"selectors": cel("device.attributes['gpu.nvidia.com'].architecture == 'Hopper'")}));
    assert_eq!(on("p5en.48xlarge", [8, 0], std::slice::from_ref(&hopper)), ["gpu-0"]);
    assert!(on("p9.48xlarge", [8, 0], &[hopper])[0].contains("turns on the attribute architecture"));
}

#[test]
fn consumable_shares_let_several_claims_have_one_gpu() {
    let served = |setting: &str, terms: Value| {
        let gpus = gpus("g6.xlarge", 1, setting.parse().unwrap());
        allocate(&[&gpus], &vec![claim(terms); 9]).iter().filter(|outcome| *outcome == "gpu-0").count()
    };
    assert_eq!(["disabled", "4", "memory", "unlimited"].map(|setting| served(setting, json!({}))), [1, 4, 1, 9]);
    assert_eq!(served("memory", json!({"capacity": {"requests": {"memory": "7Gi"}}})), 3);
    assert!("0".parse::<ConsumableShares>().is_err());
}

#[test]
fn another_node_has_neither_this_one_s_identifiers_nor_its_taints() {
    let device = json!({"attributes": {"uuid": {"string": "a"}, "model": {"string": "a"}}, "taints": [{"key": "hot", "effect": "NoSchedule"}]});
    let stored: DevicePool = parse(json!(pool([device]).on_another_node()));
    let asking =
        |name: &str| claim(json!({"selectors": cel(&format!("device.attributes['example.com'].{name} == 'a'"))}));
    let outcomes = allocate(&[&stored], &[asking("uuid"), asking("model")]);
    assert!(outcomes[0].contains("turns on the attribute uuid") && outcomes[1] == "0", "{outcomes:?}");
}

//! Declarations of shared GPUs, and what nodes then advertise.

use serde_json::{Value, json};
use tenon_api::gpu_sharing::{Advertised, is_discovered_label};
use tenon_api::{Labels, NodePool, labels};

/// The declaration is like `gpu-replicas:4 gpu-rename:true`.
fn pool(declaration: &str, template: Value) -> NodePool {
    let pairs = declaration.split_whitespace().filter_map(|pair| pair.split_once(':'));
    let annotations: Labels = pairs.map(|(key, value)| (format!("tenon.sh/{key}"), value.to_owned())).collect();
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let requirements = template.get("requirements").cloned().unwrap_or(json!([]));
    let metadata = template.get("metadata").cloned().unwrap_or(json!({}));
    let template = json!({"metadata": metadata, "spec": {"nodeClassRef": class, "requirements": requirements}});
    let pool = json!({"metadata": {"name": "gpu", "annotations": annotations}, "spec": {"template": template}});
    serde_json::from_value(pool).unwrap()
}

fn advertised(declaration: &str, name: &str, mebibytes: &str, count: &str) -> Result<Advertised, String> {
    let hardware = [
        (labels::GPU_MANUFACTURER, "nvidia"),
        (labels::GPU_NAME, name),
        (labels::GPU_MEMORY, mebibytes),
        (labels::GPU_COUNT, count),
    ];
    let sharing = pool(declaration, json!({})).gpu_sharing().unwrap().unwrap();
    let found = sharing.advertised(&hardware.map(|(key, value)| (key.to_owned(), value.to_owned())).into())?;
    assert!(found.labels.keys().all(|key| is_discovered_label(key)), "{found:?}");
    Ok(found)
}

fn resources(found: &Advertised) -> String {
    let each: Vec<_> = found.resources.iter().map(|(name, amount)| format!("{name}={}", amount.units())).collect();
    each.join(" ").replace("nvidia.com/", "")
}

#[track_caller]
fn assert_labels(found: &Advertised, expected: &str) {
    for (key, value) in expected.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert_eq!(found.labels.get(&format!("nvidia.com/{key}")).map_or("", String::as_str), value, "{key}");
    }
}

#[test]
fn time_slicing_multiplies_the_gpus_and_marks_either_the_product_or_the_resource() {
    let plain = advertised("gpu-replicas:4", "t4", "16384", "2").unwrap();
    assert_eq!(resources(&plain), "gpu=8");
    assert_labels(&plain, "gpu.product=Tesla-T4-SHARED gpu.count=2 gpu.replicas=4 gpu.sharing-strategy=time-slicing");
    assert_labels(&plain, "gpu.family=turing gpu.compute.major=7 gpu.compute.minor=5 mig.capable=false mig.strategy=");
    let renamed = advertised("gpu-replicas:4 gpu-rename:true", "t4", "16384", "2").unwrap();
    assert_eq!(resources(&renamed), "gpu.shared=8");
    assert_labels(&renamed, "gpu.product=Tesla-T4 gpu.replicas=4");
    let unknown = advertised("gpu-replicas:3", "next", "1", "1").unwrap();
    assert_eq!(resources(&unknown), "gpu=3");
    assert_labels(&unknown, "gpu.replicas=3 gpu.product= mig.capable=");
}

#[test]
fn the_single_strategy_offers_mig_devices_as_gpus_and_the_mixed_one_by_profile() {
    let single = advertised("mig-layout:1g.5gb mig-strategy:single", "a100", "40960", "8").unwrap();
    assert_eq!(resources(&single), "gpu=56");
    assert_labels(&single, "gpu.product=NVIDIA-A100-SXM4-40GB-MIG-1g.5gb gpu.count=56 gpu.replicas=1");
    assert_labels(&single, "gpu.sharing-strategy=none mig.strategy=single mig.capable=true");
    let mixed =
        advertised("mig-layout:1g.10gb=2,2g.20gb=1,3g.40gb=1 mig-strategy:mixed", "h100", "81920", "8").unwrap();
    assert_eq!(resources(&mixed), "mig-1g.10gb=16 mig-2g.20gb=8 mig-3g.40gb=8");
    assert_labels(&mixed, "gpu.product=NVIDIA-H100-80GB-HBM3 gpu.count=8 gpu.replicas=0 mig.strategy=mixed");
    assert_labels(&mixed, "mig-1g.10gb.count=16 mig-3g.40gb.product=NVIDIA-H100-80GB-HBM3-MIG-3g.40gb");
    let both = advertised("mig-layout:3g.40gb mig-strategy:mixed gpu-replicas:2 gpu-rename:true", "h100", "81920", "1");
    assert_eq!(resources(&both.unwrap()), "mig-3g.40gb.shared=4");
}

#[test]
fn a_profile_fills_each_gpu_as_in_the_gpu_operator_s_configurations() {
    for (name, mebibytes, counts) in [
        ("a100", "40960", "1g.5gb=7 1g.10gb=4 2g.10gb=3 3g.20gb=2 4g.20gb=1 7g.40gb=1"),
        ("a100", "81920", "1g.10gb=7 1g.20gb=4 2g.20gb=3 3g.40gb=2 4g.40gb=1 7g.80gb=1"),
        ("h200", "144384", "1g.18gb=7 1g.35gb=4 2g.35gb=3 3g.71gb=2 4g.71gb=1 7g.141gb=1"),
        ("b200", "183359", "1g.23gb=7 1g.45gb=4 2g.45gb=3 3g.90gb=2 4g.90gb=1 7g.180gb=1"),
        ("b300", "275040", "1g.34gb=7 1g.67gb=4 2g.67gb=3 3g.135gb=2 4g.135gb=1 7g.269gb=1"),
        ("rtx-pro-server-6000", "98304", "1g.24gb=4 2g.48gb=2 4g.96gb=1"),
    ] {
        for (profile, count) in counts.split(' ').filter_map(|pair| pair.split_once('=')) {
            let found = advertised(&format!("mig-layout:{profile} mig-strategy:single"), name, mebibytes, "1");
            assert_eq!(resources(&found.unwrap()), format!("gpu={count}"), "{name} {profile}");
        }
    }
}

#[test]
fn a_gpu_that_cannot_take_the_layout_says_why() {
    for (name, mebibytes, count, why) in [
        ("t4", "16384", "1", "its GPU, the t4, has no MIG"),
        ("h200", "144384", "8", "its GPU, the h200, has no MIG profile 1g.10gb"),
        ("a100", "40960", "8", "its GPU, the a100, has 8 memory slices, and the layout takes 10"),
        ("next", "1", "8", "Tenon knows no MIG profiles of its GPU, the next"),
        ("l4", "2861", "0", "it has only a part of a GPU"),
    ] {
        assert_eq!(advertised("mig-layout:1g.10gb=5 mig-strategy:mixed", name, mebibytes, count), Err(why.to_owned()));
    }
}

#[test]
fn a_bad_declaration_makes_the_pool_invalid_and_names_the_cause() {
    let mixed = |layout: &str| format!("mig-layout:{layout} mig-strategy:mixed");
    for (declaration, expected) in [
        ("gpu-replicas:1".to_owned(), "gpu-replicas]: \"1\" is not a whole number from 2 to 1000"),
        ("gpu-replicas:2.5".to_owned(), "is not a whole number"),
        ("gpu-replicas:99999999999".to_owned(), "is not a whole number"),
        ("gpu-replicas:2 gpu-rename:yes".to_owned(), "gpu-rename]: \"yes\" is neither"),
        ("gpu-rename:true".to_owned(), "has no meaning without tenon.sh/gpu-replicas"),
        ("mig-strategy:mixed".to_owned(), "has no meaning without tenon.sh/mig-layout"),
        ("mig-layout:1g.5gb".to_owned(), "needs tenon.sh/mig-strategy"),
        ("mig-layout:1g.5gb mig-strategy:none".to_owned(), "\"none\" is neither \"single\" nor \"mixed\""),
        ("mig-layout:1g.5gb=1,2g.10gb=1 mig-strategy:single".to_owned(), "has several profiles"),
        (mixed(""), "\"\" is not a MIG profile"),
        (mixed("all-1g.5gb"), "\"all-1g.5gb\" is not a MIG profile"),
        (mixed("1g.5gb,2g.10gb"), "\"1g.5gb\" has no count"),
        (mixed("1g.5gb=0"), "the count of 1g.5gb must be from 1 to 7"),
        (mixed("1g.5gb=4294967295"), "must be from 1 to 7"),
        (mixed("1g.5gb=1,1g.5gb=1"), "1g.5gb is given twice"),
        (mixed("1g.5gb=1,3g.40gb=1"), "none has all of these profiles"),
        (mixed("4g.40gb=2"), "has 7 compute slices, and the layout takes 8"),
        (mixed("3g.40gb=2,1g.10gb=1"), "has 8 memory slices, and the layout takes 9"),
    ] {
        let pool = pool(&declaration, json!({}));
        let faults: Vec<_> = pool.validate().iter().map(ToString::to_string).collect();
        assert!(pool.shares_gpus() && faults.len() == 1 && faults[0].contains(expected), "{declaration}: {faults:?}");
    }
}

#[test]
fn a_sharing_pool_leaves_the_discovered_labels_to_nvidia() {
    let fields = |declaration, template: &Value| -> Vec<String> {
        pool(declaration, template.clone()).validate().into_iter().map(|invalid| invalid.field).collect()
    };
    let template = json!({
        "metadata": {"labels": {"nvidia.com/gpu.replicas": "4", "nvidia.com/mig.config": "all-1g.5gb"}},
        "requirements": [{"key": "nvidia.com/gpu.product", "operator": "Exists"}],
    });
    let expected = ["spec.template.metadata.labels[nvidia.com/gpu.replicas]", "spec.template.spec.requirements[0].key"];
    assert_eq!(fields("gpu-replicas:4", &template), expected);
    assert_eq!(fields("", &template), [""; 0]);
    let misplaced = json!({"metadata": {"annotations": {labels::GPU_REPLICAS: "4"}}});
    assert_eq!(fields("", &misplaced), ["spec.template.metadata.annotations[tenon.sh/gpu-replicas]"]);
}

use tenon_api::k8s::ResourceSlice;

use super::*;

fn plain(count: usize) -> DevicePool {
    pool(vec![json!({}); count])
}

fn in_groups(groups: &[i64]) -> DevicePool {
    pool(groups.iter().map(|group| json!({"attributes": {"group": {"int": group}}})))
}

fn constrained(rule: &str, mut claim: Value) -> Value {
    claim["constraints"] = json!([{rule: "example.com/group"}]);
    claim
}

#[test]
fn a_device_goes_to_one_claim_and_a_refused_claim_takes_none() {
    let claims = [2, 3, 2, 5].map(|count| claim(json!({"count": count})));
    let too_few = "the request main needs 5 of DeviceClass any, and at most 4 match";
    assert_eq!(allocate(&[&plain(4)], &claims), ["0 1", TAKEN, "2 3", too_few]);
}

#[test]
fn all_needs_every_matching_device_and_admin_access_takes_none() {
    let (all, watch) =
        (claim(json!({"allocationMode": "All"})), claim(json!({"allocationMode": "All", "adminAccess": true})));
    assert_eq!(
        allocate(&[&plain(2)], &[watch.clone(), claim(json!({})), all.clone(), watch]),
        ["0 1", "0", TAKEN, "0 1"]
    );
    assert!(allocate(&[&plain(0)], &[all])[0].starts_with("no device"));
}

#[test]
fn first_available_takes_the_first_entry_that_is_free() {
    let big = json!({"name": "big", "deviceClassName": "any", "selectors": cel("device.attributes['example.com'].group == 9")});
    let small = json!({"name": "small", "deviceClassName": "any", "count": 2});
    let claim = json!({"requests": [{"name": "main", "firstAvailable": [big, small]}]});
    assert_eq!(allocate(&[&in_groups(&[1, 9, 1, 1])], &vec![claim; 3]), ["1", "0 2", TAKEN]);
}

#[test]
fn constraints_send_the_search_back_for_another_device() {
    let pair = constrained("matchAttribute", claim(json!({"count": 2})));
    assert_eq!(allocate(&[&in_groups(&[1, 2, 3, 2])], &[pair.clone(), pair.clone()]), ["1 3", TAKEN]);
    assert_eq!(allocate(&[&plain(2)], &[pair]), [TAKEN]);
    let apart = constrained("distinctAttribute", claim(json!({"count": 2})));
    assert_eq!(allocate(&[&in_groups(&[1, 1, 2])], &[apart]), ["0 2"]);
    let picky = request("picky", json!({"selectors": cel("device.attributes['example.com'].group == 1")}));
    assert_eq!(allocate(&[&in_groups(&[1, 2])], &[json!({"requests": [request("easy", json!({})), picky]})]), ["1 0"]);
}

#[test]
fn many_alike_devices_are_searched_to_the_end_and_a_hard_search_is_given_up() {
    let halves = json!({"requests": [request("one", json!({"count": 14})), request("other", json!({"count": 15}))]});
    assert_eq!(allocate(&[&plain(28)], &[halves]), [TAKEN]);
    let groups: Vec<i64> = (0..60).map(|index| index / 3).collect();
    let one_too_many = constrained("distinctAttribute", claim(json!({"count": 21})));
    assert_eq!(
        allocate(&[&in_groups(&groups)], &[one_too_many]),
        ["the requests allow more combinations than Tenon will try"]
    );
}

#[test]
fn a_tainted_device_needs_a_toleration() {
    let taint = |effect| json!({"taints": [{"key": "broken", "effect": effect}]});
    let pool = pool([taint("NoSchedule"), taint("None")]);
    let tolerant = claim(json!({"tolerations": [{"key": "broken", "operator": "Exists"}]}));
    assert_eq!(allocate(&[&pool], &[claim(json!({})), claim(json!({})), tolerant]), ["1", TAKEN, "0"]);
}

#[test]
fn a_shared_device_is_used_up_by_requests_that_its_policy_rounds_up() {
    let policy = json!({"default": "1", "validRange": {"min": "1", "max": "7", "step": "3"}});
    let pool = pool([
        json!({"allowMultipleAllocations": true, "capacity": {"lanes": {"value": "9", "requestPolicy": policy}}}),
    ]);
    let lanes = |count: u32| claim(json!({"capacity": {"requests": {"lanes": count}}}));
    let outcomes = allocate(&[&pool], &[lanes(8), lanes(2), lanes(2), lanes(2), claim(json!({})), claim(json!({}))]);
    assert_eq!(outcomes[1..], ["0", "0", TAKEN, "0", TAKEN]);
    assert!(outcomes[0].starts_with("no device"));
}

fn slice(name: &str, generation: u32, count: u32, mut spec: Value) -> ResourceSlice {
    (spec["driver"], spec["pool"]) =
        (json!("example.com"), json!({"name": "node", "generation": generation, "resourceSliceCount": count}));
    parse(json!({"metadata": {"name": name}, "spec": spec}))
}

#[test]
fn partitions_of_one_device_exclude_each_other() {
    let part = |name: &str, size: u32| json!({"name": name, "consumesCounters": [{"counterSet": "gpu", "counters": {"memory": {"value": size}}}]});
    let counters = slice("a", 1, 2, json!({"sharedCounters": [{"name": "gpu", "counters": {"memory": {"value": 8}}}]}));
    let devices = slice("b", 1, 2, json!({"devices": [part("left", 4), part("whole", 8), part("right", 4)]}));
    let pools = DevicePool::from_slices([&counters, &devices]);
    assert_eq!(allocate(&[&pools[0]], &vec![claim(json!({})); 3]), ["left", "right", TAKEN]);
}

#[test]
fn only_a_pool_s_newest_generation_counts_and_only_when_it_is_complete() {
    let [old, first, second] = [("old", 1, 1), ("first", 2, 2), ("second", 2, 2)]
        .map(|(name, generation, count)| slice(name, generation, count, json!({"devices": [{"name": name}]})));
    assert!(DevicePool::from_slices([&old, &first]).is_empty());
    let pools = DevicePool::from_slices([&second, &old, &first]);
    assert_eq!(allocate(&[&pools[0]], &[claim(json!({"allocationMode": "All"}))]), ["first second"]);
}

#[test]
fn a_claim_that_no_node_could_meet_names_the_cause() {
    let with_constraint =
        |constraint: Value| json!({"requests": [request("main", json!({}))], "constraints": [constraint]});
    let cases = [
        (claim(json!({"deviceClassName": "tpu"})), "the request main names the DeviceClass tpu, which does not exist"),
        (claim(json!({"count": -1})), "has the count -1"),
        (claim(json!({"count": 33})), "has the count 33"),
        (claim(json!({"cuont": 2})), "has the field cuont"),
        (claim(json!({"allocationMode": "Some"})), "has the allocationMode Some"),
        (
            json!({"requests": [{"name": "old", "deviceClassName": "any"}]}),
            "must have either exactly or firstAvailable",
        ),
        (with_constraint(json!({"matchAttribute": "group"})), "without its domain"),
        (with_constraint(json!({"matchAttribute": "a.io/b", "requests": ["other"]})), "names the request other"),
        (with_constraint(json!({"matchExpression": "true"})), "has the field matchExpression"),
    ];
    for (claim, words) in cases {
        let outcome = allocate(&[&plain(1)], &[claim]).remove(0);
        assert!(outcome.contains(words), "{outcome}");
    }
    let takes_cpu = pool([json!({"nodeAllocatableResources": {"cpu": {"mapping": {}}}})]);
    assert!(allocate(&[&takes_cpu], &[claim(json!({}))])[0].contains("take CPU or memory"));
}

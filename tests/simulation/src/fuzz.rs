//! Feeds mutations of valid input to every parser of outside data. None may panic.

use std::panic::catch_unwind;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_api::k8s::{DeviceClaim, DeviceClass, Interner};
use tenon_api::node_pool::Budget;
use tenon_api::{Duration, EC2NodeClass, NodePool, Quantity, SchedulerConfig, labels};
use tenon_devices::{Allocator, Classes, predict, validate};
use tenon_engine::Announcement;
use tenon_engine::ports::object::{Kind, Object};
use tenon_machines::{ClusterInfo, ResolvedClass};

struct Target {
    name: &'static str,
    samples: &'static [&'static str],
    /// Whether the input was accepted.
    parse: fn(&str) -> bool,
}

const TARGETS: [Target; 9] = [
    Target { name: "quantity", samples: &["1.5Gi", "250m", "12e3", "-0.001E"], parse: quantity },
    Target { name: "duration", samples: &["1h30m", "720h0m0s", "1.5s", "90ms"], parse: duration },
    Target {
        name: "schedule",
        samples: &["0 9 * * mon-fri", "*/15 2-4 29 feb 7", "@daily", "5/10 1,2 L * 5#2"],
        parse: schedule,
    },
    Target {
        name: "sleep",
        samples: &[r#"[{"schedule":"30 2 * * 0","duration":"11h","timeZone":"Europe/Berlin"}]"#],
        parse: sleep,
    },
    Target { name: "user data", samples: &USER_DATA, parse: user_data },
    Target { name: "event", samples: &EVENTS, parse: event },
    Target { name: "object", samples: &OBJECTS, parse: object },
    Target { name: "resource claim", samples: &CLAIMS, parse: resource_claim },
    Target {
        name: "scheduler configuration",
        samples: &[SCHEDULER],
        parse: |text| text.parse::<SchedulerConfig>().is_ok(),
    },
];

const USER_DATA: [&str; 4] = [
    "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"B\"\n\n--B\nContent-Type: text/x-shellscript\n\
     Content-Transfer-Encoding: base64\n\nZWNobw==\n--B--\n",
    "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  kubelet: &a {flags: [--v=2]}\n",
    "[settings.kubernetes]\nmax-pods = 20\n[settings.kubernetes.node-labels]\n\"a\" = 'b'\n",
    "<powershell>\nWrite-Host 'é'\n</powershell>",
];
const EVENTS: [&str; 3] = [
    include_str!("../../../events/interruption-spot-warning.json"),
    include_str!("../../../events/interruption-scheduled-change.json"),
    include_str!("../../../events/interruption-state-change.json"),
];
const OBJECTS: [&str; 2] = [
    r#"{"metadata":{"name":"a","annotations":{"tenon.sh/surge":"5m","karpenter.sh/do-not-disrupt":"1h"}},"spec":{"overhead":{"cpu":"1"},"terminationGracePeriodSeconds":30,"initContainers":[{"restartPolicy":"Always","resources":{"limits":{"cpu":"2"}}}],"containers":[{"ports":[{"hostPort":80}],"resources":{"requests":{"cpu":"100m","memory":"1Gi"}}}]}}"#,
    r#"{"metadata":{"name":"a","annotations":{"tenon.sh/min-on-demand":"25%","tenon.sh/max-price-per-hour":"1.5"}},"spec":{"limits":{"cpu":"10"},"disruption":{"budgets":[{"nodes":"10%"}]},"template":{"spec":{"expireAfter":"720h","nodeClassRef":{"group":"g","kind":"k","name":"n"},"requirements":[{"key":"a/b","operator":"Gt","values":["4"],"minValues":1}]}}}}"#,
];
const CLAIMS: [&str; 2] = [
    r#"{"requests":[{"name":"a","exactly":{"deviceClassName":"any","count":2,"selectors":[{"cel":{"expression":"cel.bind(g, device.attributes['gpu.nvidia.com'], g.cudaComputeCapability.compareTo(semver('8.0.0')) >= 0 && g.?brand.orValue('').matches('N.*') && [1, 2].all(n, 4 / n > 1))"}}]}}],"constraints":[{"matchAttribute":"resource.kubernetes.io/pcieRoot"}]}"#,
    r#"{"requests":[{"name":"a","firstAvailable":[{"name":"b","deviceClassName":"any","capacity":{"requests":{"memory":"10Gi"}},"selectors":[{"cel":{"expression":"device.capacity['gpu.nvidia.com'].memory.add(1).isGreaterThan(quantity('1Gi'))"}}]},{"name":"c","deviceClassName":"any","allocationMode":"All"}]}]}"#,
];
const SCHEDULER: &str = "podTopologySpread:\n  defaultingType: List\n  defaultConstraints:\n  \
    - {topologyKey: zone, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}\n\
    nodeResourcesFit: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu, weight: 2}]}}";
const SPLICES: [&str; 14] =
    ["0", "9", "-", ".", "e", "/", "\"", "\n", "\r\n", "é", "\u{0}", "\u{feff}", "9223372036854775807", "99999999999"];

/// The night on which Berlin's clocks go forward.
const NOW: Timestamp = Timestamp::constant(1_774_746_000, 0);

fn quantity(text: &str) -> bool {
    text.parse::<Quantity>().map(|amount| (amount + amount).to_string()).is_ok()
}

fn duration(text: &str) -> bool {
    let parsed = text.parse::<Duration>().ok().into_iter().chain(Duration::parse_loose(text));
    !parsed.map(|length| format!("{length} {}", length.after(NOW))).collect::<String>().is_empty()
}

fn schedule(text: &str) -> bool {
    let budget = serde_json::from_value::<Budget>(json!({"nodes": "1", "schedule": text, "duration": "1h"}));
    budget.is_ok_and(|budget| budget.next_change(NOW).is_ok())
}

fn sleep(text: &str) -> bool {
    let mut pool = NodePool::default();
    pool.metadata.annotations.insert(labels::SLEEP.to_owned(), text.to_owned());
    pool.sleep().map(|sleep| (sleep.notice(NOW), sleep.next_change(NOW))).is_ok()
}

fn user_data(text: &str) -> bool {
    let cluster = ClusterInfo { service_cidr: Some("10.100.0.0/16".to_owned()), ..ClusterInfo::default() };
    let is_merged = |family: &&str| {
        let terms = json!([{"alias": format!("{family}@latest")}]);
        let spec = json!({"role": "node", "amiSelectorTerms": terms, "subnetSelectorTerms": [], "securityGroupSelectorTerms": [], "userData": text});
        let class = serde_json::from_value::<EC2NodeClass>(json!({"metadata": {"name": "a"}, "spec": spec}));
        class.is_ok_and(|class| {
            let status = ResolvedClass::default().conclude(&class, &cluster, &[]).status();
            status.conditions.iter().all(|condition| !condition.message.contains("userData"))
        })
    };
    ["al2023", "al2", "bottlerocket", "windows2022"].into_iter().filter(is_merged).count() > 2
}

fn event(text: &str) -> bool {
    let event: Value = serde_json::from_str(text).unwrap_or_default();
    let word = |key: &str| event[key].as_str().unwrap_or_default();
    Announcement::from_event(word("source"), word("detail-type"), &event["detail"]).is_ok()
}

fn object(text: &str) -> bool {
    let is_sound = |kind: &Kind| match Object::decode(*kind, text, &mut Interner::default()) {
        Ok(Object::NodePool(pool)) => pool.validate().is_empty(),
        Ok(Object::Pod(pod)) => pod.is_protected(NOW) && pod.surge.is_some(),
        _ => false,
    };
    [Kind::NodePool, Kind::Pod].into_iter().filter(is_sound).count() > 0
}

fn resource_claim(text: &str) -> bool {
    let mut class = DeviceClass::default();
    "any".clone_into(&mut class.metadata.name);
    let classes = Classes::from_iter([class]);
    let gpus = predict::gpus("p4d.24xlarge", 4, predict::ConsumableShares::Memory);
    serde_json::from_str::<DeviceClaim>(text).is_ok_and(|claim| {
        validate(&claim, &classes).is_ok() && Allocator::new(&classes, vec![&gpus]).allocate(&[&claim]).is_ok()
    })
}

fn mutation(samples: &[&str], random: &mut Rng) -> String {
    let sample = |random: &mut Rng| samples[random.usize(..samples.len())].as_bytes();
    let span = |length: usize, random: &mut Rng| {
        let start = random.usize(..=length);
        start..length.min(start + [0, 1, 1, 8][random.usize(..4)])
    };
    let mut bytes = sample(random).to_vec();
    for _ in 0..random.usize(1..4) {
        let donor = sample(random);
        let insert = match random.u8(..3) {
            0 => vec![random.u8(..128)],
            1 => SPLICES[random.usize(..SPLICES.len())].as_bytes().to_vec(),
            _ => donor[span(donor.len(), random)].to_vec(),
        };
        bytes.splice(span(bytes.len(), random), insert);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// For each parser, its name and how many of the inputs it accepted; or the input on which one panicked.
pub fn run(inputs: u64) -> Result<Vec<(&'static str, u64)>, String> {
    let fuzz = |target: &Target| {
        let mut accepted = 0;
        for seed in 0..inputs {
            let input = mutation(target.samples, &mut Rng::with_seed(seed));
            let verdict = catch_unwind(|| (target.parse)(&input));
            accepted += u64::from(verdict.map_err(|_| format!("{} panics on {input:?}", target.name))?);
        }
        Ok((target.name, accepted))
    };
    TARGETS.iter().map(fuzz).collect()
}

#[test]
fn no_parser_panics_and_each_both_accepts_and_refuses() {
    let counts = run(1000).unwrap();
    assert!(counts.iter().all(|(_, accepted)| (1..1000).contains(accepted)), "{counts:?}");
}

//! `tenon simulate`, and the world that it plays a story in.

use serde_json::{Value, json};

use crate::{ONE_CPU, Run, edited, object, tenon, with, workload};

const HEADER: &str = "seconds,action,workload,value\n";

/// Plays the timeline on these objects, with `data/pool.yaml`.
fn simulate_with(flags: &str, objects: &[Value], timeline: impl AsRef<[u8]>) -> Run {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("timeline.csv");
    std::fs::write(&path, timeline).unwrap();
    let args = format!("simulate -f pool.yaml -f - --prices prices.csv --timeline {} {flags}", path.display());
    tenon(&args, json!(objects).to_string())
}

fn simulate(objects: &[Value], rows: &str) -> Run {
    simulate_with("--warm-up 0 -o json", objects, format!("{HEADER}{rows}"))
}

fn web(replicas: &str) -> Value {
    workload("Deployment", &[("spec.replicas", replicas)])
}

fn report() -> Value {
    object("batch/v1", "CronJob", "report", &[("spec.jobTemplate.spec.template.spec.containers", ONE_CPU)])
}

impl Run {
    fn times(&self, list: &str, key: &str) -> Vec<Option<i64>> {
        self.each(list, key).iter().map(|time| time.as_f64().map(|time| time as i64)).collect()
    }

    /// The fewest and the most pods that exist at any second of the range, and are running if `key` is `started`.
    fn pod_counts(&self, key: &str, seconds: std::ops::Range<i64>) -> (usize, usize) {
        let lives: Vec<_> = self.times("pods", key).into_iter().zip(self.times("pods", "ended")).collect();
        let at = |second| {
            lives
                .iter()
                .filter(|(from, to)| from.is_some_and(|it| it <= second) && to.is_none_or(|it| second < it))
                .count()
        };
        (seconds.clone().map(at).min().unwrap(), seconds.map(at).max().unwrap())
    }
}

#[test]
fn a_pod_waits_for_the_boot_and_its_node_is_billed_from_the_launch() {
    let run = simulate_with("--warm-up 0 --boot 90 -o json", &[web("1")], format!("{HEADER}3600,end,,"));
    let summary = &run.json()["summary"];
    assert!((0.0999..=0.1).contains(&summary["dollars"].as_f64().unwrap()), "{summary}");
    assert!((90.0..93.0).contains(&summary["secondsWaited"].as_f64().unwrap()), "{summary}");
    assert_eq!(
        [&summary["launches"], &summary["evictions"], &summary["extrasDollars"]],
        [&json!(1), &json!(0), &json!(0.0022)]
    );
    assert_eq!(run.each("pods", "node"), run.each("instances", "name"));
    assert_eq!(run.each("pods", "workload"), ["default/web"]);
}

#[test]
fn a_job_runs_for_its_time_and_its_instance_is_billed_for_a_minute_at_least() {
    let timeline = format!("{HEADER}100,run,default/report,5\n400,end,,");
    let run = simulate_with("--warm-up 0 --boot 5 -o json", &[report()], timeline);
    assert_eq!(run.times("pods", "ended")[0].unwrap() - run.times("pods", "started")[0].unwrap(), 5);
    assert!(run.times("instances", "ended")[0].unwrap() < 160, "{}", run.stdout);
    assert_eq!(run.json()["summary"]["dollars"], 0.0017);
}

#[test]
fn nothing_before_the_end_of_the_warm_up_counts() {
    let summary = &simulate_with("-o json", &[web("1")], format!("{HEADER}4200,end,,")).json()["summary"];
    assert_eq!(
        [&summary["dollars"], &summary["launches"], &summary["secondsWaited"]],
        [&json!(0.1), &json!(0), &json!(0.0)]
    );
}

#[test]
fn a_restart_keeps_to_the_workloads_own_strategy() {
    let rows = "200,restart,default/web,\n900,end,,";
    let rolling = |surge, unavailable| {
        let limits = [
            ("spec.strategy.rollingUpdate.maxSurge", surge),
            ("spec.strategy.rollingUpdate.maxUnavailable", unavailable),
            // An eviction would take a replica too.
            ("spec.template.metadata.annotations", "{karpenter.sh/do-not-disrupt: 'true'}"),
        ];
        simulate(&[with(web("4"), &limits)], rows)
    };
    let surging = rolling("1", "0");
    assert_eq!(surging.pod_counts("started", 100..900).0, 4);
    assert_eq!(surging.times("pods", "ended")[..4].iter().flatten().filter(|end| **end > 240).count(), 4);
    assert_eq!(rolling("0", "50%").times("pods", "ended")[..4].iter().filter(|end| **end == Some(201)).count(), 2);
    let recreated = simulate(&[with(web("4"), &[("spec.strategy.type", "Recreate")])], rows);
    let (created, ended) = (recreated.each("pods", "created"), recreated.each("pods", "ended"));
    assert!(created[4].as_f64() >= ended[..4].iter().filter_map(Value::as_f64).reduce(f64::max));
}

#[test]
fn a_stateful_set_starts_its_pods_in_turn_and_each_stays_in_the_zone_of_its_volume() {
    let claims = ("spec.volumeClaimTemplates", "[{metadata: {name: data}}]");
    let set = workload("StatefulSet", &[("spec.replicas", "2"), ("metadata.namespace", "db"), claims]);
    let run = simulate(&[set], "300,scale,db/web,0\n600,scale,db/web,2\n900,end,,");
    assert!(run.times("pods", "created")[1] >= run.times("pods", "started")[0]);
    let zone_of = |node: &Value| {
        run.each("instances", "zone")[run.each("instances", "name").iter().position(|it| it == node).unwrap()].clone()
    };
    let zones: Vec<Value> = run.each("pods", "node").iter().map(zone_of).collect();
    assert_eq!(zones[..2], zones[zones.len() - 2..]);
}

#[test]
fn a_disruption_budget_holds_in_the_story() {
    let small = ("spec.template.spec.containers.0.resources.requests.cpu", "500m");
    let unspread = edited("NodePool", &[("metadata.annotations", "{tenon.sh/spread: 'off'}")]);
    let big = with(web("1"), &[("metadata.name", "big"), ("spec.template.metadata.labels.app", "big"), (small.0, "6")]);
    let rows = "200,scale,default/web,2\n300,scale,default/big,0\n1200,end,,";
    let objects = [unspread, big, with(web("0"), &[small])];
    assert_eq!(simulate(&objects, rows).json()["summary"]["evictions"], 2);
    let rule = [("spec.selector.matchLabels.app", "web"), ("spec.minAvailable", "100%")];
    let budget = object("policy/v1", "PodDisruptionBudget", "web", &rule);
    assert_eq!(simulate(&[&objects[..], &[budget]].concat(), rows).json()["summary"]["evictions"], 0);
}

#[test]
fn the_same_seed_gives_the_same_result() {
    let timeline =
        format!("{HEADER}100,scale,default/web,9\n150,run,default/report,60\n300,scale,default/web,2\n600,end,,");
    let [first, again, other] = ["1", "1", "2"]
        .map(|seed| simulate_with(&format!("--seed {seed} -o json"), &[web("3"), report()], &timeline).json());
    assert_eq!(first, again);
    assert_ne!(first["pods"], other["pods"]);
}

#[test]
fn pool_files_are_compared_with_each_other_and_with_the_recorded_nodes() {
    let directory = tempfile::tempdir().unwrap();
    let only_large = "[{key: node.kubernetes.io/instance-type, operator: In, values: [m6i.2xlarge]}]";
    let large = edited("NodePool", &[("metadata.name", "large"), ("spec.template.spec.requirements", only_large)]);
    let path = directory.path().join("<b>.json");
    std::fs::write(&path, large.to_string()).unwrap();
    let nodes = "nodes,m6i.large/on-demand/us-east-1a";
    let timeline = format!("{HEADER}0,start,,2030-01-01T00:00:00Z\n0,{nodes},4\n2400,{nodes},2\n4200,end,,");
    let run =
        |format: &str| simulate_with(&format!("--compare {} -o {format}", path.display()), &[web("1")], &timeline);
    let found = run("json").json();
    let dollars = [&found["recorded"], &found["summary"], &found["comparisons"][0]["summary"]].map(|it| &it["dollars"]);
    assert_eq!(dollars, [&json!(0.3), &json!(0.1), &json!(0.5)]);
    assert!(
        run("table")
            .stdout
            .starts_with("The recorded instances cost $0.30 in 1h; under Tenon $0.10, with 0 evictions.")
    );
    let page = run("html").stdout;
    assert_eq!(page.matches("<polyline").count(), 4 * 2 + 3);
    assert!(page.contains("&#60;b&#62;.json") && !page.contains("<b>.json") && !page.contains("NaN"));
}

#[test]
fn a_pod_that_no_node_can_hold_is_reported_beside_the_figures() {
    let huge = with(web("1"), &[("spec.template.spec.containers.0.resources.requests.cpu", "64")]);
    let run = simulate(&[huge], "300,end,,");
    assert_eq!((run.status, run.each("unschedulable", "reason").len()), (3, 1));
    assert_eq!(run.json()["summary"]["secondsWaited"], 300.0);
}

#[test]
fn a_timeline_reads_the_same_however_it_was_saved() {
    let clean = simulate(&[web("1")], "60,scale,default/web,2\n300,end,,").json();
    let utf16: Vec<u8> =
        format!("\u{feff}{HEADER}60,scale,default/web,2\n300,end").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        b"\xef\xbb\xbfSeconds;Action;Workload;Value\r\n60;Scale;default/web;2,0\r\n\r\n300;end;;\r\n;;;\r\n".to_vec(),
        b"# seconds; a day\nvalue,workload,action,seconds,note\n2.0,\"default/web\", scale ,60,lunch\n,,end,300"
            .to_vec(),
        utf16,
    ] {
        assert_eq!(simulate_with("--warm-up 0 -o json", &[web("1")], saved).json(), clean);
    }
}

#[test]
fn a_bad_timeline_is_refused_with_its_line_and_the_cause() {
    for (rows, words) in [
        ("9,scale,default/web,2\n\n5,scale,default/web,3", "line 4: second 5 comes after second 9"),
        ("5,scale,web,2", "line 2: workload \"web\" is not in the cluster's files; is default/web meant?"),
        ("#N/A,scale,default/web,2", "line 2: seconds \"#N/A\" is not a whole number"),
        ("5,grow,default/web,2", "line 2: action \"grow\" is not one of"),
        ("5,scale,default/web,-1", "line 2: value \"-1\" is not a whole number"),
        ("1.200,scale,default/web,1", "line 2: seconds \"1.200\" is not a whole number"),
        ("5,scale,default/web,1,200", "line 2: \"200\" stands beyond the last column"),
        ("5,run,default/web,60", "line 2: `run` needs a Job or a CronJob"),
        ("5,scale,default/report,2", "line 2: default/report is a Job or a CronJob"),
        ("5,restart,default/web,2", "line 2: `restart` takes no value"),
        ("5,end,,\n6,restart,default/web,", "line 3: the story has ended"),
        ("5,restart,default/web,", "has no `end` row"),
        ("0,end,,", "line 2: the story ends as it starts"),
        ("0,nodes,x9.huge/spot/us-east-1a,1", "line 2: x9.huge/spot/us-east-1a has no price"),
        ("0,start,,9999-01-01T00:00:00Z\n5,end,,", "a story cannot start at"),
        ("5,scale,default/web,50001", "line 2: the story has 50001 pods at once, and the limit is 50000"),
        ("3024001,end,,", "line 2: second 3024001 is past the limit of 35 days"),
    ] {
        simulate(&[web("1"), report()], rows).is_refused_with(words);
    }
    simulate_with("-o json", &[web("1")], "5,end,,").is_refused_with("line 1: the header must name seconds, action");
    simulate_with("--warm-up 5", &[web("1")], format!("{HEADER}5,end,,")).is_refused_with("leaves nothing");
}

#[test]
fn a_request_gets_its_nodes_from_the_start_and_its_pods_take_them_without_a_wait() {
    use crate::requests::{request, template};
    let consumes = "{autoscaling.x-k8s.io/consume-provisioning-request: train}";
    let job = with(web("0"), &[("spec.template.metadata.annotations", consumes)]);
    let objects = [job, template("a", &[]), request("train", &[("a", 3)], &[])];
    let run = simulate(&objects, "300,scale,default/web,3\n900,end,,");
    assert_eq!((run.each("instances", "ended"), run.pod_counts("started", 310..900)), (vec![Value::Null; 3], (3, 3)));
}

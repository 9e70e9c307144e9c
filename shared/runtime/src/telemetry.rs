//! Logs and CloudWatch embedded metrics, both as JSON lines on standard output.

use std::collections::BTreeMap;
use std::io::Write;

use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_engine::Metrics;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Libraries stay at warnings whatever the level: below that they print requests, with user data and tokens.
pub(crate) fn start_logging(level: Level) {
    let own = ["tenon", "tick", "interruption", "catalog"].map(|target| (target, level));
    let lines = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_span_list(false);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_default(Level::WARN).with_targets(own)).init();
}

pub fn print_metrics(cluster: &str, metrics: &Metrics) {
    writeln!(std::io::stdout(), "{}", embedded(cluster, metrics, Timestamp::now())).ok();
}

/// Prints a line for each pool, and one for each reason for which it has counted something.
pub fn print_pool_metrics(cluster: &str, metrics: &Metrics) {
    for line in embedded_by_pool(cluster, metrics, Timestamp::now()) {
        writeln!(std::io::stdout(), "{line}").ok();
    }
}

fn embedded(cluster: &str, metrics: &Metrics, now: Timestamp) -> Value {
    with_dimensions(json!(metrics), &[("Cluster", cluster)], now)
}

/// CloudWatch charges for a metric by the hours in which it has data, so no count of zero is printed.
fn embedded_by_pool(cluster: &str, metrics: &Metrics, now: Timestamp) -> Vec<Value> {
    let mut lines = Vec::new();
    // A dimension cannot be empty.
    for (name, pool) in metrics.pools.iter().filter(|(name, _)| !name.is_empty()) {
        let dimensions = [("Cluster", cluster), ("NodePool", name)];
        let mut line = json!({"Nodes": pool.nodes, "PricePerHour": pool.price_per_hour, "FailingPools": u8::from(pool.is_failing)});
        if pool.launches > 0 {
            line["Launches"] = json!(pool.launches);
        }
        lines.push(with_dimensions(line, &dimensions, now));
        let mut by_reason = BTreeMap::<&str, Value>::new();
        let counts = [
            ("LaunchFailures", &pool.launch_failures),
            ("Terminations", &pool.terminations),
            ("Evictions", &pool.evictions),
        ];
        for (metric, counts) in counts {
            counts.iter().for_each(|(reason, count)| by_reason.entry(reason).or_default()[metric] = json!(count));
        }
        for (reason, line) in by_reason {
            lines.push(with_dimensions(line, &[&dimensions[..], &[("Reason", reason)]].concat(), now));
        }
    }
    lines
}

/// Declares each of the line's fields as a metric with these dimensions.
fn with_dimensions(mut line: Value, dimensions: &[(&str, &str)], now: Timestamp) -> Value {
    let names: Vec<Value> = line.as_object().into_iter().flatten().map(|(name, _)| json!({"Name": name})).collect();
    dimensions.iter().for_each(|(name, value)| line[name] = json!(value));
    let dimensions: Vec<&str> = dimensions.iter().map(|(name, _)| *name).collect();
    line["_aws"] = json!({
        "Timestamp": now.as_millisecond(),
        "CloudWatchMetrics": [{"Namespace": "Tenon", "Dimensions": [dimensions], "Metrics": names}],
    });
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_has_a_line_and_so_has_each_reason_that_it_counted() {
        let mut metrics = Metrics::default();
        metrics.pools.entry(String::new()).or_default().nodes = 1;
        let pool = metrics.pools.entry("web".to_owned()).or_default();
        (pool.nodes, pool.terminations, pool.evictions) = (2, [("drifted", 1)].into(), [("drifted", 7)].into());
        let lines = embedded_by_pool("lab", &metrics, Timestamp::UNIX_EPOCH);
        let [of_pool, of_reason] = &lines[..] else { panic!("{lines:?}") };
        assert_eq!(
            (&of_pool["NodePool"], &of_pool["Nodes"], of_pool.get("Launches")),
            (&json!("web"), &json!(2), None)
        );
        assert_eq!((&of_reason["Reason"], &of_reason["Evictions"]), (&json!("drifted"), &json!(7)));
        let declared = &of_reason["_aws"]["CloudWatchMetrics"][0];
        assert_eq!(declared["Dimensions"], json!([["Cluster", "NodePool", "Reason"]]));
        assert_eq!(declared["Metrics"].as_array().unwrap().len(), 2);
    }

    #[test]
    fn every_declared_metric_has_a_number_at_the_root() {
        let mut metrics = Metrics::default();
        metrics.launches = 3;
        let line = embedded("lab", &metrics, Timestamp::from_second(5).unwrap());
        let declared = line["_aws"]["CloudWatchMetrics"][0]["Metrics"].as_array().unwrap();
        assert!(declared.contains(&json!({"Name": "Launches"})));
        assert!(declared.iter().all(|metric| line[metric["Name"].as_str().unwrap()].is_number()));
        assert_eq!(
            (&line["Launches"], &line["Cluster"], &line["_aws"]["Timestamp"]),
            (&json!(3), &json!("lab"), &json!(5000))
        );
    }
}

//! `tenon doctor`.

use std::collections::BTreeSet;
use std::process::ExitCode;

use futures::{StreamExt, TryStreamExt};
use http::Method;
use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::{Value, json};
use tenon_api::Condition;
use tenon_api::k8s::ObjectMeta;
use tenon_api::node_pool::NodeClassRef;
use tenon_api::ownership::Owner;
use tenon_engine::admin::{Directive, read_overview};
use tenon_engine::ports::object::Kind;

use super::age::{age, ago, has_recent_pass};
use super::api::{Api, ClusterArgs};
use super::checks::Checks;
use super::credentials::NotSignedIn;
use super::preflight;
use super::table::TableArgs;
use crate::output::{Format, some_of};
use crate::progress::Progress;

const RBAC: &str = include_str!("../../../infra/manifests/rbac.yaml");
/// Tenon works without access to these resources, and lacks only the feature.
const FEATURES: [(&[&str], &str); 2] = [
    (&["provisioningrequests"], "To have ProvisioningRequests served, upgrade the chart with provisioningRequests on."),
    (&["deviceclasses", "resourceclaim", "resourceslices"], "To get nodes for resource claims, upgrade the chart."),
];
/// Prices this old mean that four refreshes in a row have failed.
const STALE_PRICES: SignedDuration = SignedDuration::from_hours(24);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    table: TableArgs,
    /// How to print it
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    preflight: preflight::Args,
}

pub async fn run(args: &Args) -> anyhow::Result<ExitCode> {
    const ACCESS: &str = "Check --context, and that you are an administrator of the cluster.";
    let mut checks = Checks::new(args.output);
    if let Some(name) = args.preflight.cluster_name()? {
        preflight::run(name, &args.preflight, &args.cluster, args.table.region(), &mut checks).await?;
        return checks.finish();
    }
    let api = args.cluster.connect().await?;
    let progress = Progress::spinner("Checking the installation");
    let reached = api.call(Method::GET, "/version", None).await.map(drop);
    if reached.is_ok() {
        checks.report(true, format_args!("Cluster: {}", api.name), "")?;
        let outcome = objects(&api, &mut checks).await;
        checks.report_if_unchecked("CRDs", outcome, ACCESS)?;
        let outcome = rbac(&api, &mut checks).await;
        checks.report_if_unchecked("RBAC", outcome, ACCESS)?;
        let outcome = karpenter(&api, &mut checks).await;
        checks.report_if_unchecked("Karpenter", outcome, ACCESS)?;
        let outcome = services(&api, &mut checks).await;
        checks.report_if_unchecked("Services", outcome, ACCESS)?;
    }
    checks.report_if_unchecked("Cluster", reached, ACCESS)?;
    let outcome = table(&args.table, &api, &mut checks).await;
    drop(progress);
    match outcome.map_err(anyhow::Error::downcast::<NotSignedIn>) {
        Ok(()) => {}
        Err(Ok(error)) => checks.report(false, format_args!("Table: not checked: {}", error.cause), &error.remedy)?,
        Err(Err(error)) => {
            let cause = format!("{error:#}").lines().map(str::trim).collect::<Vec<_>>().join(" ");
            let remedy = "Check --table, --region and your AWS credentials.";
            checks.report(false, format_args!("Table: not checked: {cause}"), remedy)?;
        }
    }
    checks.finish()
}

#[derive(Deserialize)]
struct ObjectWithConditions {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Conditions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    conditions: Vec<Condition>,
}

async fn objects(api: &Api, checks: &mut Checks) -> anyhow::Result<()> {
    for kind in [Kind::CapacityBuffer, Kind::NodeClaim, Kind::NodeOverlay, Kind::NodeClass, Kind::NodePool] {
        let (_, kind_name, _) = kind.names();
        let found = api.list::<ObjectWithConditions>(kind).await?;
        let state = if found.is_some() { "installed" } else { "missing" };
        let remedy = "Run infra/apply-crds, or `tenon crds | kubectl create -f -`, which overwrites none.";
        checks.report(found.is_some(), format_args!("CRD {kind_name}: {state}"), remedy)?;
        let (Kind::NodeClass | Kind::NodePool, Some(mut objects)) = (kind, found) else { continue };
        if kind == Kind::NodePool {
            set_foreign_pools_aside(&mut objects, checks)?;
        }
        if objects.is_empty() {
            checks.report(false, format_args!("{kind_name}: there is none"), "Apply one; examples/pools has some.")?;
        }
        for object in &objects {
            readiness(kind_name, object, checks)?;
        }
    }
    Ok(())
}

fn set_foreign_pools_aside(pools: &mut Vec<ObjectWithConditions>, checks: &mut Checks) -> anyhow::Result<()> {
    for pool in pools.extract_if(.., |pool| NodeClassRef::in_spec(&pool.spec).owner() == Owner::Other) {
        let (name, class) = (&pool.metadata.name, NodeClassRef::in_spec(&pool.spec));
        checks.report(true, format_args!("NodePool {name}: left to another controller: its class is {class}"), "")?;
    }
    Ok(())
}

/// A class's conditions say whether its subnets, groups, images and profile were found.
fn readiness(kind: &str, object: &ObjectWithConditions, checks: &mut Checks) -> anyhow::Result<()> {
    let (name, conditions) = (&object.metadata.name, &object.status.conditions);
    let unmet = conditions.iter().filter(|found| found.status == tenon_api::ConditionStatus::False);
    // A class with a full subnet still launches into its others.
    let (warnings, failures): (Vec<_>, Vec<_>) = unmet.partition(|found| found.kind == "SubnetsHaveAddresses");
    for warning in warnings {
        checks.warn(&[format!("{kind} {name}: {}", warning.message)], "Pods that need that zone may have to wait.")?;
    }
    // `Ready` only repeats another failed condition, so the other one is preferred.
    let failure = failures.into_iter().min_by_key(|found| found.kind == "Ready");
    match (failure, Condition::find(conditions, "Ready").is_some_and(Condition::is_true)) {
        (Some(failure), _) => checks.report(
            false,
            format_args!("{kind} {name}: {} is False: {}", failure.kind, failure.message),
            &format!("Mend what the message names; see `kubectl describe {} {name}`.", kind.to_lowercase()),
        ),
        (None, true) => checks.report(true, format_args!("{kind} {name}: ready"), ""),
        (None, false) => {
            checks.report(false, format_args!("{kind} {name}: not yet judged"), "The next pass of tick does that.")
        }
    }
}

fn follows_selectors(permission: &str) -> bool {
    let is_selector = |plural| Kind::SELECTORS.iter().any(|kind| kind.names().2 == plural);
    permission.split_once(' ').is_some_and(|(verb, plural)| matches!(verb, "list" | "watch") && is_selector(plural))
}

/// Builds one access review for each permission that the chart grants.
fn permissions() -> anyhow::Result<Vec<(String, Value)>> {
    let mut reviews = Vec::new();
    let roles: Vec<Value> = serde_saphyr::from_str_multiple(RBAC)?;
    for role in &roles {
        for rule in role["rules"].as_array().into_iter().flatten() {
            let each = |field: &str| rule[field].as_array().into_iter().flatten().filter_map(Value::as_str);
            for (verb, target) in each("verbs").flat_map(|verb| each("resources").map(move |target| (verb, target))) {
                let (resource, subresource) = target.split_once('/').unwrap_or((target, ""));
                let attributes = json!({
                    "verb": verb, "group": rule["apiGroups"][0], "resource": resource, "subresource": subresource,
                    "name": rule["resourceNames"][0], "namespace": role["metadata"]["namespace"],
                });
                let spec = json!({"user": "tenon", "groups": ["tenon"], "resourceAttributes": attributes});
                reviews.push((format!("{verb} {target}"), json!({"spec": spec})));
            }
        }
    }
    Ok(reviews)
}

async fn rbac(api: &Api, checks: &mut Checks) -> anyhow::Result<()> {
    let reviews = futures::stream::iter(permissions()?).map(|(permission, review)| async move {
        let answer =
            api.call(Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews", Some(&review)).await?;
        let is_allowed = serde_json::from_str::<Value>(&answer)?["status"]["allowed"] == true;
        anyhow::Ok((!is_allowed).then_some(permission))
    });
    let denied: BTreeSet<Option<String>> = reviews.buffer_unordered(8).try_collect().await?;
    let mut denied: Vec<String> = denied.into_iter().flatten().collect();
    for (resources, remedy) in FEATURES {
        let lacking: Vec<_> = denied.extract_if(.., |name| resources.iter().any(|it| name.contains(it))).collect();
        if !lacking.is_empty() {
            checks.warn(&[format!("RBAC: the group tenon may not {}", some_of(&lacking, 5))], remedy)?;
        }
    }
    let (for_spreads, denied): (Vec<String>, Vec<_>) = denied.into_iter().partition(|it| follows_selectors(it));
    let (optional, denied): (Vec<String>, _) = denied.into_iter().partition(|name| name == "patch pods");
    let finding = match &denied[..] {
        [] if !optional.is_empty() => {
            "may not patch pods (the chart's patchPods), so tenon.sh/surge has no effect, and no scale-in is steered"
                .to_owned()
        }
        [] if !for_spreads.is_empty() => {
            format!("may not {}, which only default spread constraints need", some_of(&for_spreads, 2))
        }
        [] => "has every permission".to_owned(),
        denied => format!("may not {}", some_of(denied, 5)),
    };
    let remedy = "Install the chart, or apply infra/manifests/rbac.yaml.";
    checks.report(denied.is_empty(), format_args!("RBAC: the group tenon {finding}"), remedy)
}

async fn karpenter(api: &Api, checks: &mut Checks) -> anyhow::Result<()> {
    let Some(karpenter) = api.running_karpenter().await? else {
        return checks.report(true, "Karpenter: not running", "");
    };
    let finding = format_args!("Karpenter: running, so Tenon only observes ({karpenter})");
    checks.report(false, finding, "Scale its Deployment to 0, and Tenon takes over a minute later.")
}

async fn services(api: &Api, checks: &mut Checks) -> anyhow::Result<()> {
    let stacked: Vec<String> = super::stacked::find(api).await?.iter().map(|one| format!("Stacked: {one}")).collect();
    if stacked.is_empty() {
        return checks.report(true, "Services: none is stacked on one node or in one zone", "");
    }
    checks.warn(
        &stacked,
        "On its own nodes Tenon mends this as the budgets allow. If it lasts, see what ties the pods down: their rules, \
         volumes or disruption budgets, or a pool's limits. `tenon.sh/spread: \"off\"` on the pod template accepts it.",
    )
}

async fn table(args: &TableArgs, api: &Api, checks: &mut Checks) -> anyhow::Result<()> {
    let table = args.open_for(api).await?;
    let overview = read_overview(&table.store).await?;
    let (unreadable, refreshed) = (&overview.unreadable_claims, overview.catalog_refreshed_at);
    checks.report(
        unreadable.is_empty(),
        format_args!("Table {}: {} claims, {} unreadable", table.name, overview.claims.len(), unreadable.len()),
        "A later release wrote them: upgrade this command and the functions.",
    )?;
    checks.report(
        has_recent_pass(&overview),
        format_args!("Last pass: {}", ago(overview.last_pass_at)),
        "Check that the schedule of tick is enabled, then its log: it must reach the cluster's endpoint.",
    )?;
    checks.report(
        refreshed.is_some_and(|time| age(time) < STALE_PRICES),
        format_args!("Prices refreshed: {}", ago(refreshed)),
        "Check the schedule and the log of the catalog function.",
    )?;
    let directive = overview.directive;
    checks.report(directive == Directive::Run, format_args!("Directive: {directive:?}"), "Run `tenon resume`.")
}

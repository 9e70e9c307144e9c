//! `tenon pause`, `resume` and `uninstall`. Each writes a directive to the table, and the tick function obeys it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{bail, ensure};
use jiff::Timestamp;
use tenon_api::ownership::ClassUser;
use tenon_engine::admin::{Directive, Overview, read_overview, set_directive};
use tenon_engine::ports::object::Kind;

use super::age::{ago, has_recent_pass};
use super::api::{Api, ClusterArgs};
use super::release::Release;
use super::table::{NamedTable, TableArgs};
use super::terminal::{Consent, say};
use crate::output::{self, counted};
use crate::progress::Progress;

const POLL: Duration = Duration::from_secs(2);

/// The installation to pause or resume.
#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    consent: Consent,
}

#[derive(clap::Args)]
pub struct PauseArgs {
    #[command(flatten)]
    target: Target,
    /// Only stop removing nodes by choice. Launches and the answer to interruptions go on
    #[arg(long)]
    disruption: bool,
}

#[derive(clap::Args)]
pub struct UninstallArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    table: TableArgs,
    #[command(flatten)]
    consent: Consent,
}

impl Target {
    async fn open(&self, verb: &str) -> anyhow::Result<NamedTable> {
        let table = self.table.open_chosen_by(&self.cluster).await?;
        // The user has named nothing, and the current context may not be the one that they have in mind.
        if self.table.name().is_none() && !self.cluster.are_given() {
            let NamedTable { name, region, .. } = &table;
            let context = self.cluster.context()?;
            say(format_args!("This {verb} Tenon in your current context, {context}: the table {name} in {region}."))?;
            self.consent.ask()?;
        }
        Ok(table)
    }
}

pub async fn pause(args: &PauseArgs) -> anyhow::Result<()> {
    set(&args.target, if args.disruption { Directive::PauseDisruption } else { Directive::Pause }).await
}

pub async fn set(target: &Target, directive: Directive) -> anyhow::Result<()> {
    let table = target.open(if directive == Directive::Run { "resumes" } else { "pauses" }).await?;
    let overview = read_overview(&table.store).await?;
    set_directive(&table.store, directive, Timestamp::now()).await?;
    if overview.directive == Directive::Uninstall && !overview.uninstalled {
        output::warn("the uninstall is called off; nodes that have begun to drain will still go");
    }
    if !has_recent_pass(&overview) {
        output::warn(format_args!("last pass: {}; run `tenon doctor`", ago(overview.last_pass_at)));
    }
    let (name, when) = (&table.name, "within ten seconds, or at the next tick");
    let Some(pause) = directive.pause() else {
        let spared = overview.claims.iter().filter(|claim| claim.outlives_pool).count();
        if spared > 0 {
            output::warn(format_args!(
                "this drains {} whose pool was deleted, unless it is back",
                counted(spared, "node")
            ));
        }
        return Ok(say(format_args!("{name} resumes {when}."))?);
    };
    say(format_args!("{name} pauses {when}. {}.", pause.consequence()))?;
    if directive == Directive::Pause {
        say("`tenon pause --disruption` would keep launching.")?;
    }
    Ok(say("Moves that are not yet draining are called off. Drains that have begun finish.")?)
}

pub async fn uninstall(args: &UninstallArgs) -> anyhow::Result<()> {
    let api = args.cluster.connect().await?;
    let table = args.table.open_for(&api).await?;
    let overview = read_overview(&table.store).await?;
    if let Some(karpenter) = api.running_karpenter().await? {
        bail!("Tenon only observes in {}: {karpenter}", api.name);
    }
    ensure_same_installation(&api, &table, &overview).await?;
    if !overview.uninstalled {
        ensure_recent_pass(&overview)?;
        let (name, region, claims) = (&table.name, &table.region, counted(overview.claims.len(), "node"));
        say(format_args!("This drains and terminates {claims} of the table {name} in {region}, from {}:", api.name))?;
        for claim in &overview.claims {
            let [instance, node] = [&claim.instance_id, &claim.node_name].map(|text| text.as_deref().unwrap_or("-"));
            say(format_args!("  {}  {}  {instance}  {node}", claim.name, claim.offering.instance_type))?;
        }
        say("Nothing replaces them. Tenon's launch templates, instance profiles, taints and finalizers go too.")?;
        args.consent.ask()?;
        set_directive(&table.store, Directive::Uninstall, Timestamp::now()).await?;
        say("Uninstalling. It goes on if you interrupt this command; `tenon resume` calls it off.")?;
        follow(&table).await?;
    }
    Release::find(&api).await?.carry_out(&api).await?;
    Ok(say("Uninstalled. The functions, the table and the CRDs are left for Terraform and Helm to remove.")?)
}

/// The table and the kubeconfig are chosen separately, and a mismatch would empty one cluster and release another.
async fn ensure_same_installation(api: &Api, table: &NamedTable, overview: &Overview) -> anyhow::Result<()> {
    let mirrors = api.class_users(Kind::NodeClaim).await?;
    let is_recorded = |mirror: &ClassUser| overview.claims.iter().any(|claim| mirror.name == claim.name);
    let has_none = mirrors.iter().all(ClassUser::is_foreign) && overview.claims.is_empty();
    let belong_together = mirrors.iter().any(is_recorded) || has_none;
    ensure!(
        belong_together,
        "the table {} and {} have no claim in common; check --table and --context",
        table.name,
        api.name
    );
    Ok(())
}

fn ensure_recent_pass(overview: &Overview) -> anyhow::Result<()> {
    ensure!(
        has_recent_pass(overview),
        "the tick function carries out an uninstall, and is not running (last pass: {})\n\
         `tenon doctor` looks for the cause; `tenon release` frees the cluster without it",
        ago(overview.last_pass_at),
    );
    Ok(())
}

async fn follow(table: &NamedTable) -> anyhow::Result<()> {
    let _progress = Progress::spinner("Waiting for the nodes to end");
    let mut shown = String::new();
    loop {
        let overview = read_overview(&table.store).await?;
        if overview.uninstalled {
            return Ok(());
        } else if overview.directive != Directive::Uninstall {
            bail!("the uninstall was called off by `tenon resume` or `tenon pause`");
        }
        ensure_recent_pass(&overview)?;
        let mut states = BTreeMap::<_, usize>::new();
        for claim in &overview.claims {
            *states.entry(&claim.state).or_default() += 1;
        }
        let states: Vec<_> = states.iter().map(|(state, count)| format!("{count} {state}")).collect();
        let progress =
            if states.is_empty() { "no claims; removing what is left".to_owned() } else { states.join(", ") };
        if progress != shown {
            say(format_args!("  {progress}"))?;
            shown = progress;
        }
        tokio::time::sleep(POLL).await;
    }
}

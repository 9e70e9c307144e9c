//! `tenon commitments`: drafts a declaration from the account's Reserved Instances and Savings Plans.

use std::path::PathBuf;

use anyhow::Context;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tenon_api::{Commitment, CommitmentKind, Commitments};
use tenon_machines::Catalog;

use super::ec2_lists::{filter, filter_parameters, items, parse};
use super::signed::Account;
use crate::error::BadInput;
use crate::input::prices::{self, PriceFile};
use crate::output;
use crate::progress::Progress;

const LINUX: &str = "Linux/UNIX";
const MOST_PAGES: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's region [default: that of your AWS settings]
    #[arg(long)]
    region: Option<String>,
    /// On-demand prices to work out a Savings Plan's discount from, in place of the built-in estimates
    #[arg(long, value_name = "CSV")]
    prices: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservations {
    #[serde(deserialize_with = "items")]
    reserved_instances_set: Vec<Reservation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    reserved_instances_id: String,
    instance_type: String,
    instance_count: u32,
    availability_zone: Option<String>,
    product_description: String,
    instance_tenancy: String,
    end: String,
    /// In seconds.
    duration: f64,
    fixed_price: f64,
    usage_price: f64,
    #[serde(default, deserialize_with = "items")]
    recurring_charges: Vec<HourlyCharge>,
}

#[derive(Deserialize)]
struct HourlyCharge {
    amount: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SavingsPlan {
    savings_plan_id: String,
    savings_plan_type: String,
    commitment: String,
    region: Option<String>,
    ec2_instance_family: Option<String>,
    end: Timestamp,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let account = Account::open(args.region.as_deref()).await?;
    let region = &account.region;
    if !account.partition.is_commercial() {
        return Err(
            BadInput::at("--region", "is outside AWS's commercial partition; write the declaration by hand").into()
        );
    }
    let catalog = prices::catalog(region, args.prices.as_deref().map(PriceFile::read).transpose()?.as_ref())?;
    account.credentials().await?;
    let progress = Progress::spinner("Reading the account's commitments");
    let mut found = reservations(&account).await.context("ec2:DescribeReservedInstances")?;
    found.extend(savings_plans(&account, &catalog).await?);
    drop(progress);
    if let Err(fault) = Commitments::try_from(found.clone()) {
        output::warn(format_args!("edit the draft before you use it: {fault}"));
    }
    Ok(output::to_stdout(|out| {
        writeln!(
            out,
            "# All that this account itself has bought for {region}. Cut each down to this cluster's share."
        )?;
        output::yaml(out, &found)
    })?)
}

async fn reservations(account: &Account) -> anyhow::Result<Vec<Commitment>> {
    let active = filter_parameters(&[filter("state", ["active"])]);
    let answer: Reservations = parse(&account.ec2("DescribeReservedInstances", &active).await?)?;
    let mut found = Vec::new();
    for it in answer.reserved_instances_set {
        let (name, platform, tenancy) = (&it.reserved_instances_id, &it.product_description, &it.instance_tenancy);
        if !platform.starts_with(LINUX) || tenancy != "default" {
            output::warn(format_args!("{name} is left out: it is for {platform}, with {tenancy} tenancy"));
            continue;
        }
        let hourly: f64 = it.recurring_charges.iter().map(|charge| charge.amount).sum();
        let each = it.fixed_price / (it.duration / 3600.0) + it.usage_price + hourly;
        let price = (each * f64::from(it.instance_count) * 1e6).round() / 1e6;
        let mut commitment = Commitment::new(name, CommitmentKind::ReservedInstances, price, it.end.parse()?);
        (commitment.instance_type, commitment.count) = (Some(it.instance_type), Some(it.instance_count));
        commitment.zone = it.availability_zone.filter(|zone| !zone.is_empty());
        found.push(commitment);
    }
    Ok(found)
}

async fn all_pages(account: &Account, action: &str, mut request: Value, list: &str) -> anyhow::Result<Vec<Value>> {
    let mut found = Vec::new();
    request["maxResults"] = json!(1000);
    for _ in 0..MOST_PAGES {
        let text = account.savings_plans(action, &request).await;
        let page: Value = serde_json::from_str(&text.with_context(|| format!("savingsplans:{action}"))?)?;
        found.extend(page[list].as_array().into_iter().flatten().cloned());
        match page["nextToken"].as_str() {
            None | Some("") => return Ok(found),
            Some(token) => request["nextToken"] = json!(token),
        }
    }
    anyhow::bail!("savingsplans:{action} has more than {MOST_PAGES} pages")
}

async fn savings_plans(account: &Account, catalog: &Catalog) -> anyhow::Result<Vec<Commitment>> {
    let mut found = Vec::new();
    for listed in all_pages(account, "DescribeSavingsPlans", json!({"states": ["active"]}), "savingsPlans").await? {
        let plan = SavingsPlan::deserialize(listed).context("savingsplans:DescribeSavingsPlans")?;
        let kind = match &*plan.savings_plan_type {
            "Compute" => CommitmentKind::ComputeSavingsPlan,
            "EC2Instance" if plan.region.as_ref() == Some(&catalog.region) => CommitmentKind::EC2InstanceSavingsPlan,
            _ => continue,
        };
        let mut commitment = Commitment::new(&plan.savings_plan_id, kind, plan.commitment.parse()?, plan.end);
        commitment.family =
            if kind == CommitmentKind::EC2InstanceSavingsPlan { plan.ec2_instance_family } else { None };
        commitment.discount_percent = median_discount(account, &plan.savings_plan_id, catalog).await?;
        if commitment.discount_percent.is_some() {
            found.push(commitment);
        } else {
            output::warn(format_args!("{} is left out: it has no rate below a known price", plan.savings_plan_id));
        }
    }
    if catalog.estimated && !found.is_empty() {
        output::warn("discountPercent is worked out from built-in estimates of prices; check it, or give --prices");
    }
    Ok(found)
}

async fn median_discount(account: &Account, id: &str, catalog: &Catalog) -> anyhow::Result<Option<f64>> {
    let filters = [("region", &*catalog.region), ("productDescription", LINUX), ("tenancy", "shared")];
    let request =
        json!({"savingsPlanId": id, "filters": filters.map(|(name, value)| json!({"name": name, "values": [value]}))});
    let discount = |rate: &Value| {
        let property = rate["properties"].as_array()?.iter().find(|property| property["name"] == "instanceType")?;
        let instance_type = property["value"].as_str()?;
        let list_price = catalog.on_demand_price(instance_type, catalog.zones.get(instance_type)?.first()?)?;
        Some((100.0 * (1.0 - rate["rate"].as_str()?.parse::<f64>().ok()? / list_price)).round())
    };
    let rates = all_pages(account, "DescribeSavingsPlanRates", request, "searchResults").await?;
    let mut discounts: Vec<f64> = rates.iter().filter_map(discount).filter(|it| (1.0..=90.0).contains(it)).collect();
    discounts.sort_by(f64::total_cmp);
    Ok(discounts.get(discounts.len() / 2).copied())
}

//! Shares every node's price among the rows.

use std::collections::BTreeMap;

use tenon_planner::weights::{Amounts, Division, Weights, requested};

use super::data::{Fixed, Hourly, Monthly, Percent, Row, RowKind, Total};
use super::grouping::{By, Grouping, RowKey, pool_of};
use super::prices::Prices;
use super::rounding::apportion;
use crate::output::printable;
use crate::report::HOURS_A_MONTH;
use crate::sources::Loaded;

/// Less than this many dollars an hour is the rounding of sums.
const NOISE: f64 = 1e-9;

#[derive(Default)]
struct Account {
    pods: usize,
    unpriced_pods: usize,
    amounts: Amounts,
    per_hour: f64,
}

impl Account {
    fn charge(&mut self, amounts: Amounts, per_hour: f64) {
        self.amounts = std::array::from_fn(|index| self.amounts[index] + amounts[index]);
        self.per_hour += per_hour;
    }
}

pub fn share(loaded: &Loaded, prices: &Prices, grouping: &Grouping<'_>, weights: Weights) -> (Vec<Row>, Total) {
    let mut accounts = BTreeMap::<RowKey, Account>::new();
    for priced in &prices.nodes {
        let Some(node) = loaded.snapshot.node(&priced.node.name) else { continue };
        let (pool, price) = (pool_of(node, &loaded.foreign_nodes), priced.price());
        let division = Division::new(node, requested(&priced.node.requests, node), weights);
        for pod in loaded.snapshot.pods_on(&node.name).filter(|pod| !pod.is_terminal()) {
            let amounts = requested(&pod.spec.requests, node);
            let account = accounts.entry(grouping.row_of(pod, &pool)).or_default();
            account.charge(amounts, price.unwrap_or(0.0) * division.share_of(amounts));
            account.pods += 1;
            account.unpriced_pods += usize::from(price.is_none());
        }
        let idle = accounts.entry(grouping.idle_row(&pool)).or_default();
        idle.charge(division.idle, price.unwrap_or(0.0) * division.idle_share);
    }
    for (name, per_hour) in prices.unused.iter().filter(|(_, per_hour)| *per_hour > NOISE) {
        accounts.entry((RowKind::UnusedCommitment, Some(name.clone()))).or_default().per_hour = *per_hour;
    }
    let total = total_of(prices);
    (rounded(in_order(accounts, grouping.by), &total), total)
}

/// This is summed from the nodes, and not from the rows.
fn total_of(Prices { nodes, unused }: &Prices) -> Total {
    let per_hour: f64 = nodes.iter().filter_map(|node| node.price()).chain(unused.iter().map(|(_, it)| *it)).sum();
    Total {
        nodes: nodes.len(),
        unpriced_nodes: nodes.iter().filter(|node| node.price().is_none()).count(),
        cost_per_hour: Hourly::nearest(per_hour),
        cost_per_month: Monthly::nearest(per_hour * HOURS_A_MONTH),
    }
}

/// By kind, and then the dearest first. A pool's rows stay together, with the dearest pool first.
fn in_order(accounts: BTreeMap<RowKey, Account>, by: &By) -> Vec<(RowKey, Account)> {
    let pool = |(kind, name): &RowKey| name.clone().filter(|_| *by == By::Pool && *kind != RowKind::UnusedCommitment);
    let dearest_first = |per_hour: f64| -(per_hour / NOISE).round() as i64;
    let mut pools = BTreeMap::<Option<String>, f64>::new();
    accounts.iter().for_each(|(key, account)| *pools.entry(pool(key)).or_default() += account.per_hour);
    let mut accounts = Vec::from_iter(accounts);
    accounts.sort_by_cached_key(|(key, account)| {
        let pool = pool(key);
        (pool.is_none(), dearest_first(pools[&pool]), pool, key.0, dearest_first(account.per_hour))
    });
    accounts
}

fn rounded(accounts: Vec<(RowKey, Account)>, total: &Total) -> Vec<Row> {
    let parts: Vec<f64> = accounts.iter().map(|(_, account)| account.per_hour).collect();
    let wholes = [total.cost_per_hour.0, total.cost_per_month.0, Percent::nearest(100.0).0];
    let [hourly, monthly, percent] = wholes.map(|whole| apportion(whole, &parts));
    let row = |(index, ((kind, name), account)): (usize, (RowKey, Account))| {
        let [cpu, memory_gib, gpus] = account.amounts.map(Fixed::nearest);
        Row {
            kind,
            name: name.as_deref().map(printable),
            pods: account.pods,
            unpriced_pods: account.unpriced_pods,
            cpu,
            memory_gib,
            gpus,
            cost_per_hour: Fixed(hourly[index]),
            cost_per_month: Fixed(monthly[index]),
            percent: Fixed(percent[index]),
        }
    };
    accounts.into_iter().enumerate().map(row).collect()
}

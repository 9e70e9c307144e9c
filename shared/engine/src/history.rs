//! Reads the history of nodes from the table. Nothing here needs the lease.

use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde::Serialize;

use crate::Error;
use crate::ports::store::Store;
use crate::state::record::Partition;
use crate::state::record::claim::Claim;
use crate::state::record::document::decode;
pub use crate::state::record::history::{End, Eviction, Life, NodeHistory};
use crate::state::record::history::{Page, day_of, partition_of};

/// The longest that history can be kept, and so how far back a reader looks.
pub const MOST_DAYS: u16 = 366;
const DAYS_AT_ONCE: usize = 8;
/// A StatefulSet's pod keeps its name, and may come back to a node and be evicted again. That takes longer than this.
const SAME_EVICTION: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct History {
    /// In the order of their launches.
    pub nodes: Vec<PastNode>,
    /// Why each item that was left out could not be read.
    pub unreadable_items: Vec<String>,
}

/// A node that has run, or runs still.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PastNode {
    pub claim: String,
    #[serde(flatten)]
    pub life: Option<Life>,
    /// Its claim is still in the table.
    pub running: bool,
    /// In dollars: the price for the time from the launch to the end, or to now.
    pub cost: Option<f64>,
    pub workloads: BTreeSet<String>,
    /// In order of time, each with its reason.
    pub evictions: Vec<Eviction>,
}

impl PastNode {
    fn new(claim: String, history: NodeHistory, running: bool, now: Timestamp) -> Self {
        let NodeHistory { life, mut workloads, mut evictions } = history;
        // Two functions may both be told that they have evicted a pod, and a page may be written twice.
        evictions.sort_by_key(|eviction| eviction.at);
        let mut last_at = BTreeMap::new();
        evictions.retain(|it| {
            let last = last_at.insert((it.pod.clone(), it.forced), it.at);
            last.is_none_or(|last| it.at.duration_since(last) > SAME_EVICTION)
        });
        let end = life.as_ref().and_then(|life| life.end.as_ref());
        for eviction in &mut evictions {
            eviction.reason = eviction.reason.take().or_else(|| Some(end?.message.clone()));
            workloads.insert(eviction.workload.clone());
        }
        let cost = life.as_ref().and_then(|life| {
            let seconds = life.ended_at().or(running.then_some(now))?.duration_since(life.launched_at).as_secs_f64();
            Some(life.price_per_hour? * seconds.max(0.0) / 3600.0)
        });
        Self { claim, life, running, cost, workloads, evictions }
    }

    /// When it was launched, last evicted a pod, began to end or ended, whichever came last.
    fn last_event_at(&self) -> Option<Timestamp> {
        let turns = self
            .life
            .iter()
            .flat_map(|life| [Some(life.launched_at), life.end.as_ref().map(|end| end.began_at), life.ended_at()]);
        turns.flatten().chain(self.evictions.last().map(|eviction| eviction.at)).max()
    }
}

/// The nodes that were launched, evicted a pod or ended at or after `since`. Their workloads and evictions are those from
/// the start of that day in UTC.
pub async fn read_since(store: &dyn Store, since: Timestamp, now: Timestamp) -> Result<History, Error> {
    let days = days_back_from(now).take_while(|day| *day >= day_of(since));
    let running = running_nodes(store).await?;
    let mut history = gather(read_days(store, days, now).try_collect().await?, running, now);
    history.nodes.retain(|node| node.last_event_at() >= Some(since));
    Ok(history)
}

/// The whole history of the latest node that had this name, claim or instance id. Names of nodes come round again.
pub async fn read_node(store: &dyn Store, name: &str, now: Timestamp) -> Result<History, Error> {
    let running = running_nodes(store).await?;
    let mut found = latest_named(&running, name);
    let (mut days, mut read) = (std::pin::pin!(read_days(store, days_back_from(now), now)), Vec::new());
    while let Some(mut day) = days.try_next().await? {
        found = found.or_else(|| latest_named(&day.nodes, name));
        // A node's end is the last that is written of it, so the later days had nothing.
        day.nodes.retain(|claim, _| found.as_ref().is_some_and(|(_, found)| found == claim));
        let has_its_launch = found.as_ref().is_some_and(|(launched_at, _)| day_of(*launched_at) >= day.date);
        read.push(day);
        if has_its_launch {
            break;
        }
    }
    let mut history = gather(read, running, now);
    history.nodes.retain(|node| found.as_ref().is_some_and(|(_, claim)| *claim == node.claim));
    Ok(history)
}

/// Returns the launch time and the claim of the latest node with this name.
fn latest_named(nodes: &Page, name: &str) -> Option<(Timestamp, String)> {
    let named = nodes.iter().filter_map(|(claim, history)| {
        let life = history.life.as_ref()?;
        let names = [Some(claim), life.node_name.as_ref(), life.instance_id.as_ref()];
        names.into_iter().flatten().any(|it| it == name).then(|| (life.launched_at, claim.clone()))
    });
    named.max()
}

struct Day {
    date: Date,
    nodes: Page,
    unreadable_items: Vec<String>,
}

fn days_back_from(now: Timestamp) -> impl Iterator<Item = Date> {
    day_of(now).series((-1).days()).take(usize::from(MOST_DAYS) + 1)
}

fn read_days(
    store: &dyn Store,
    dates: impl Iterator<Item = Date>,
    now: Timestamp,
) -> impl Stream<Item = Result<Day, Error>> {
    stream::iter(dates).map(move |date| read_day(store, date, now)).buffered(DAYS_AT_ONCE)
}

async fn read_day(store: &dyn Store, date: Date, now: Timestamp) -> Result<Day, Error> {
    let mut day = Day { date, nodes: Page::new(), unreadable_items: Vec::new() };
    let mut items = store.list(&partition_of(date)).await?;
    // DynamoDB takes some days to delete what has expired.
    items.retain(|item| item.expires_at.is_none_or(|time| time > now));
    items.sort_by(|one, other| one.key.cmp(&other.key));
    for item in items {
        match decode(&item) {
            Ok(page) => add_page(&mut day.nodes, page),
            Err(error) => day.unreadable_items.push(error.to_string()),
        }
    }
    Ok(day)
}

fn add_page(nodes: &mut Page, page: Page) {
    for (claim, history) in page {
        nodes.entry(claim).or_default().merge(history);
    }
}

/// Reads running nodes from their claims, which are newer than their history.
async fn running_nodes(store: &dyn Store) -> Result<Page, Error> {
    let claims = Partition::<Claim>::load(store).await?;
    let history = |claim| NodeHistory { life: Some(Life::of(claim, None, None)), ..NodeHistory::default() };
    let launched = claims.iter().filter(|(_, claim)| claim.instance.is_some());
    Ok(launched.map(|(name, claim)| (name.clone(), history(claim))).collect())
}

/// The days come latest first.
fn gather(days: Vec<Day>, mut running: Page, now: Timestamp) -> History {
    let (mut nodes, mut history) = (Page::new(), History::default());
    for day in days.into_iter().rev() {
        add_page(&mut nodes, day.nodes);
        history.unreadable_items.extend(day.unreadable_items);
    }
    // The claims were read first, and some may have ended since.
    running.retain(|claim, _| nodes.get(claim).and_then(|node| node.life.as_ref()?.ended_at()).is_none());
    add_page(&mut nodes, running.clone());
    for (claim, node) in nodes {
        let is_running = running.contains_key(&claim);
        history.nodes.push(PastNode::new(claim, node, is_running, now));
    }
    history.nodes.sort_by_key(|node| node.life.as_ref().map(|life| life.launched_at));
    history
}

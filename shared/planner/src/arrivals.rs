//! Whether pods keep coming into a pool, and how much room they are likely to want. The ages of its pods tell.
//!
//! The constants here and in the modules that use this were chosen in the simulator, over several kinds of day.

use rustc_hash::FxHashMap;
use tenon_api::CapacityType;
use tenon_api::labels::HOSTNAME;

use crate::amounts::BasicResources;
use crate::snapshot::{NodeEntry, PodGroup};
use crate::{Options, Snapshot};

/// A pool is busy if its pods were made in `BUSY_MINUTES` of the last `HISTORY_MINUTES`.
const HISTORY_MINUTES: usize = 30;
const BUSY_MINUTES: usize = 4;
/// In this many of those minutes, some pod must be no replacement for one that Tenon evicted. Replacements count for the
/// rest, since an eviction erases the age of a pod that had only just come.
const MINUTES_WITH_ARRIVALS: usize = 2;
/// The present rate is what was reached in half of this many minutes, so that one burst does not count as a stream.
const RATE_MINUTES: usize = 6;
/// The churn is at its highest once this share of the load is new within the history.
const FULL_CHURN: f64 = 0.1;
/// No room is bought or kept for pods that are further ahead than this.
const MINUTES_AHEAD: f64 = 5.0;
/// How far the scheduler sorts pods by their shapes, so that one node's spare memory makes up for another's lack of it.
const SORTING: f64 = 0.4;
/// A pool that needs many nodes anyway buys no more spare room on one than this share of its mean node.
const SHARE_OF_MEAN_NODE: f64 = 0.6;
/// A pool of Jobs keeps up to this many swings on small nodes, each of which has room for at most half a swing.
const SWINGS_ON_SMALL_NODES: f64 = 4.5;
const SMALL_NODE: f64 = 0.5;
/// Jobs that come more slowly than this, in pods a minute, would not keep a large node full.
const LEAST_RATE_FOR_LARGE_NODES: f64 = 2.0;

/// The state of a busy pool. Room is counted in typical pods, whose size is the mean of those that have lately come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrivals {
    /// How fast the pool replaces its pods, from 0 to 1.
    pub churn: f64,
    /// The share of the new pods' CPU that is for Jobs, or for other pods that are no service's replicas.
    pub job_share: f64,
    /// Replicas alone would make the pool busy.
    pub replicas_keep_coming: bool,
    /// How many more typical pods the nodes could take.
    pub free: f64,
    /// What room for one typical pod costs on the best offering, in dollars an hour.
    pub price_of_room: f64,
    typical: [f64; 3],
    per_minute: f64,
    load: f64,
    /// The nodes that the pool needs for pods which may not share one.
    least_nodes: f64,
    /// The room of the small nodes that hold no replica.
    on_small_nodes: f64,
    /// The sum of what is free on the nodes, including what no typical pod can use.
    unused: BasicResources,
}

/// Sums over a pool's live pods, without those of DaemonSets.
#[derive(Default)]
struct Census {
    pods: u32,
    requests: BasicResources,
    /// How many were made in each minute of the history, the present one first.
    by_minute: [u32; HISTORY_MINUTES],
    /// The minutes in which a pod was made that replaces no evicted one.
    has_arrivals: [bool; HISTORY_MINUTES],
    has_new_replicas: [bool; HISTORY_MINUTES],
    new_requests: BasicResources,
    new_job_cpu: i64,
    /// The most replicas of one service that need a node each.
    most_kept_apart: u32,
}

fn needs_a_node_each(group: &PodGroup) -> bool {
    group.spec.affinity.pod_anti_affinity.required.iter().any(|term| term.topology_key == HOSTNAME)
        || !group.spec.host_ports.is_empty()
}

impl Census {
    fn of<'a>(snapshot: &Snapshot, nodes: impl Iterator<Item = &'a NodeEntry>, options: &Options) -> Self {
        let (mut census, mut kept_apart) = (Self::default(), FxHashMap::<_, u32>::default());
        for member in nodes.flat_map(|entry| &entry.pods).filter(|member| member.pod.is_live()) {
            let (pod, group) = (&member.pod, &snapshot.pod_groups[member.group]);
            if group.service.is_none() && (!pod.is_reschedulable() || pod.is_placeholder()) {
                continue;
            }
            (census.pods, census.requests) = (census.pods + 1, census.requests.plus(group.requests));
            if needs_a_node_each(group) {
                *kept_apart.entry(group.service.as_ref()).or_default() += 1;
            }
            let age = pod.created_at.map(|time| options.now.as_second() / 60 - time.as_second() / 60);
            if let Some(minute) = age.and_then(|age| usize::try_from(age).ok()).filter(|age| *age < HISTORY_MINUTES) {
                census.by_minute[minute] += 1;
                census.has_arrivals[minute] = census.has_arrivals[minute] || !options.recent_evictions.explain(pod);
                census.has_new_replicas[minute] |= group.service.is_some();
                census.new_requests = census.new_requests.plus(group.requests);
                if group.service.is_none() {
                    census.new_job_cpu = census.new_job_cpu.saturating_add(group.requests.0[0]);
                }
            }
        }
        Self { most_kept_apart: kept_apart.into_values().max().unwrap_or(1), ..census }
    }

    /// A few new pods may be unlike the rest. So the mean pod counts as one of them, and has half a say in the shape.
    fn typical_pod(&self) -> [f64; 3] {
        let mean = self.requests.0.map(|total| (total as f64 / f64::from(self.pods)).max(1.0));
        let new_pods = f64::from(self.by_minute.iter().sum::<u32>());
        let [cpu, memory, pods] = [0, 1, 2].map(|at| (self.new_requests.0[at] as f64 + mean[at]) / (new_pods + 1.0));
        [cpu, f64::midpoint(memory, cpu * mean[1] / mean[0]), pods]
    }

    fn per_minute(&self) -> f64 {
        let mut latest = self.by_minute[..RATE_MINUTES].to_vec();
        latest.sort_unstable();
        latest[RATE_MINUTES / 2].into()
    }
}

impl Arrivals {
    /// Returns `None` for a pool that is not busy.
    pub fn of(snapshot: &Snapshot, pool: usize, options: &Options) -> Option<Self> {
        let object = &snapshot.pools()[pool].object;
        if object.spec.replicas.is_some() || !object.anticipates().unwrap_or(true) {
            return None;
        }
        let is_member = |entry: &&NodeEntry| {
            entry.node.as_ref().and_then(|node| node.managed.as_ref()).is_some_and(|it| it.pool == object.metadata.name)
        };
        let nodes = || snapshot.nodes.entries.iter().filter(is_member);
        let census = Census::of(snapshot, nodes(), options);
        let has_new_pods = census.by_minute.iter().filter(|count| **count > 0).count() >= BUSY_MINUTES
            && census.has_arrivals.iter().filter(|has| **has).count() >= MINUTES_WITH_ARRIVALS;
        let (cpu, new_cpu) = (census.requests.0[0] as f64, census.new_requests.0[0] as f64);
        // Pods that request no CPU give nothing to go by.
        if cpu <= 0.0 || !has_new_pods && !options.busy_pools.contains(&object.metadata.name) {
            return None;
        }
        let typical = census.typical_pod();
        let mut arrivals = Self {
            churn: (new_cpu / cpu / FULL_CHURN).min(1.0),
            job_share: if new_cpu > 0.0 { census.new_job_cpu as f64 / new_cpu } else { 1.0 },
            replicas_keep_coming: census.has_new_replicas.iter().filter(|has| **has).count() >= BUSY_MINUTES,
            free: 0.0,
            price_of_room: 0.0,
            typical,
            per_minute: census.per_minute(),
            load: cpu / typical[0],
            least_nodes: census.most_kept_apart.into(),
            on_small_nodes: 0.0,
            unused: BasicResources::default(),
        };
        nodes().filter(|it| it.node.as_ref().is_some_and(|node| node.takes_pods())).for_each(|it| arrivals.count(it));
        let offerings = snapshot.offerings(pool);
        let offers = offerings.offers.iter().filter(|offer| offer.capacity_type != CapacityType::Reserved);
        let prices = offers.map(|offer| offer.cost / arrivals.room_in(offerings.shapes[offer.shape].room));
        arrivals.price_of_room = prices.reduce(f64::min).filter(|price| price.is_finite())?;
        Some(arrivals)
    }

    fn count(&mut self, entry: &NodeEntry) {
        self.free += self.room_in(entry.free()).floor();
        self.unused = self.unused.plus(entry.free());
        let room = self.room_in(entry.allocatable);
        if room <= SMALL_NODE * self.swing() && !entry.pods.iter().any(|member| member.pod.is_replica()) {
            self.on_small_nodes += room;
        }
    }

    pub fn room_in(&self, room: BasicResources) -> f64 {
        room.0.iter().zip(self.typical).map(|(room, need)| *room as f64 / need).fold(f64::MAX, f64::min)
    }

    /// What this much more room is worth to the pool. It is worth more if it is rich in what the other nodes lack.
    pub fn gain_from(&self, room: BasicResources) -> f64 {
        let together = self.room_in(self.unused.plus(room)) - self.room_in(self.unused);
        SORTING * together + (1.0 - SORTING) * self.room_in(room)
    }

    /// How far the load goes up and down by chance. For pods that come and go independently, that is its square root.
    pub fn swing(&self) -> f64 {
        self.load.sqrt()
    }

    /// The swing, as far as pods come fast enough to use that much room within minutes.
    pub fn quick_swing(&self) -> f64 {
        self.swing().min(self.per_minute * MINUTES_AHEAD)
    }

    /// The most spare room to buy on one node.
    pub fn most_on_one_node(&self) -> f64 {
        if self.wants_small_nodes() { 0.0 } else { SHARE_OF_MEAN_NODE * self.load / self.least_nodes }
    }

    /// A Job often cannot be evicted, and one long Job keeps a whole node. So the peaks of a pool of Jobs belong on
    /// small nodes, which empty one by one, and only the load beneath them on large ones.
    pub fn wants_small_nodes(&self) -> bool {
        let has_too_few = self.on_small_nodes < SWINGS_ON_SMALL_NODES * self.swing();
        self.job_share > 0.5 && (has_too_few || self.per_minute < LEAST_RATE_FOR_LARGE_NODES)
    }
}

//! What must hold at each launch.

use jiff::Timestamp;
use tenon_api::labels;
use tenon_engine::ports::object::Kind;

use crate::catalog::{added_disk_price, price_of, size_of};
use crate::ec2::Machine;
use crate::evidence::Rule;
use crate::kubernetes::api::time_at;
use crate::table::instance_of_tombstone;
use crate::world::World;

/// A launch may be replaced once for each pod or node that is wanted, and a few more may fail, before it is a loop.
const SPARE_LAUNCHES: usize = 3;

impl World {
    pub(crate) fn audit_launch(&mut self, id: &str) {
        let launched = self.ec2.machines[id].clone();
        let (claim, pool) = (launched.claim().unwrap_or_default(), launched.pool());
        // A stored launch is replayed unchanged, so it answers for what Tenon knew when it was planned.
        let planned_at = self.table.claims.get(claim).and_then(|it| time_at(&it["createdAt"])).unwrap_or(self.now);
        let cpus = self.cpus_where(pool, |machine| self.counts_against_limits(machine, planned_at));
        let price = self.price_of(pool, planned_at);
        let is_counted = self.counts_against_limits(&launched, self.now);
        if is_counted && self.cpu_limit(pool).is_some_and(|limit| cpus > limit) {
            self.violate(Rule::WithinLimits, format!("{id} brings {pool} to {cpus} CPUs"));
        }
        if self.counts_against_cap(&launched, self.now) && self.price_cap(pool).is_some_and(|cap| price > cap + 1e-9) {
            self.violate(Rule::WithinCap, format!("{id} brings {pool} to ${price:.3} an hour"));
        }
        if self.ec2.owned().filter(|machine| machine.claim() == Some(claim)).count() > 1 {
            self.violate(Rule::OneInstancePerClaim, format!("{id} is a second instance for {claim}"));
        }
        self.audit_requests(id);
        self.evidence.launches_without_progress += 1;
        let launches = self.evidence.launches_without_progress;
        let needed = self.most_nodes_needed().max(self.evidence.needed_when_planned.get(claim).copied().unwrap_or(0));
        if launches > 2 * needed + SPARE_LAUNCHES {
            self.violate(Rule::LaunchesMakeProgress, format!("{id} is launch {launches} since a pod last started"));
        }
    }

    /// One for each pod, each node of a static pool and each pod that a buffer or a request keeps room for.
    pub(super) fn most_nodes_needed(&self) -> usize {
        let pods = self.api.pods().filter(|pod| !pod.is_daemon()).count();
        pods + self.replicas_of_all(Kind::NodePool)
            + self.replicas_of_all(Kind::CapacityBuffer)
            + self.nodes_requested()
    }

    pub(super) fn replicas_of_all(&self, kind: Kind) -> usize {
        self.api.list(kind).filter_map(|(_, stored)| stored.json["spec"]["replicas"].as_u64()).sum::<u64>() as usize
    }

    pub(super) fn cpu_limit(&self, pool: &str) -> Option<u32> {
        self.api.get(Kind::NodePool, pool)?.json["spec"]["limits"]["cpu"].as_str()?.parse().ok()
    }

    pub(super) fn price_cap(&self, pool: &str) -> Option<f64> {
        self.api.get(Kind::NodePool, pool)?.json["metadata"]["annotations"][labels::MAX_PRICE].as_str()?.parse().ok()
    }

    /// What the limit counts now. A node whose move was called off counts again, although its replacement was allowed.
    pub(super) fn staying_cpus_of(&self, pool: &str) -> u32 {
        let is_staying = |machine: &Machine| {
            let claim = machine.claim().and_then(|claim| self.table.claims.get(claim));
            self.counts_against_cap(machine, self.now) && claim.is_none_or(|claim| claim["ending"].is_null())
        };
        self.cpus_where(pool, is_staying)
    }

    fn cpus_where(&self, pool: &str, counts: impl Fn(&Machine) -> bool) -> u32 {
        let counted = self.ec2.owned().filter(|machine| machine.pool() == pool && counts(machine));
        counted.map(|machine| size_of(&machine.instance.instance_type).0).sum()
    }

    pub(super) fn price_of(&self, pool: &str, known_at: Timestamp) -> f64 {
        let counted = self.ec2.owned().filter(|it| it.pool() == pool && self.counts_against_cap(it, known_at));
        let gib = |machine: &Machine| self.ec2.grown_disks.get(&machine.instance.id).copied().unwrap_or(0);
        counted.map(|machine| price_of(&machine.instance) + added_disk_price(gib(machine).into())).sum()
    }

    /// Whether Tenon means to keep the instance, and could know of it at that time.
    fn counts_against_limits(&self, machine: &Machine, known_at: Timestamp) -> bool {
        let leaving_until = machine.claim().and_then(|claim| self.evidence.leaving_until.get(claim));
        leaving_until.is_none_or(|until| *until < known_at) && self.counts_against_cap(machine, known_at)
    }

    fn counts_against_cap(&self, machine: &Machine, known_at: Timestamp) -> bool {
        let Some(claim) = machine.claim() else { return false };
        // A documented edge: the launch reached EC2 after its claim had ended.
        let mut tombstones = self.table.list("tombstone");
        let is_late = tombstones
            .any(|item| item.key.name == claim && instance_of_tombstone(item).as_ref() != Some(&machine.instance.id));
        // A documented edge: the table was lost while neither a NodeClaim nor EC2 showed the launch. It lasts until
        // Tenon has the claim again.
        let was_lost_unseen =
            self.evidence.lost_without_node_claim.get(claim).is_some_and(|lost| *lost < machine.visible_at);
        let is_adopted = self.evidence.adopted_at.get(claim).is_some_and(|adopted_at| *adopted_at <= known_at);
        machine.is_running() && !is_late && (!was_lost_unseen || is_adopted)
    }
}

//! The order in which the controllers run, and the garbage collector.

use std::collections::BTreeSet;

use serde_json::Value;
use tenon_engine::ports::object::Kind;

use crate::kubernetes::api::is_deleting;
use crate::world::World;

impl World {
    /// Each looks only at what has changed since the last run. What they change stirs the next one.
    pub(crate) fn run_controllers(&mut self) {
        self.adopt_or_collect_pods();
        let changed = std::mem::take(&mut self.api.changed);
        let mut owners = changed.workloads.clone();
        owners.extend(changed.pods.iter().filter_map(|pod| Some(pod.owner.as_ref()?.uid.clone())));
        let deployment_of = |uid: &String| self.workloads.replica_sets.get(uid)?.deployment.as_ref();
        let deployments: BTreeSet<_> = owners.iter().map(|uid| deployment_of(uid).unwrap_or(uid).clone()).collect();
        for uid in deployments {
            owners.extend(self.roll_out(&uid));
        }
        for uid in &owners {
            self.keep_replicas(uid);
            self.keep_ordinals(uid);
            self.keep_job_running(uid);
        }
        self.run_daemon_sets(&changed);
        self.collect_slices(&changed);
        self.keep_resource_claims(&changed);
        self.schedule(&changed);
        self.attach_and_detach_volumes(&changed);
        self.count_disruptions(&changed);
        if changed.kinds.contains(&Kind::NodePool) || changed.kinds.contains(&Kind::NodeClaim) {
            self.collect_garbage();
        }
    }

    /// NodeClaims go with their pool.
    fn collect_garbage(&mut self) {
        let is_orphan = |claim: &Value| {
            let owner = &claim["metadata"]["ownerReferences"][0];
            let is_owner = |pool: &Value| pool["metadata"]["uid"] == owner["uid"];
            !owner.is_null()
                && !is_deleting(claim)
                && !self.api.list(Kind::NodePool).any(|(_, pool)| is_owner(&pool.json))
        };
        let orphans = self.api.list(Kind::NodeClaim).filter(|(_, claim)| is_orphan(&claim.json));
        for name in orphans.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.api.ask_to_delete(Kind::NodeClaim, &name);
        }
    }
}

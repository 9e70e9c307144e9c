//! The controller that makes a pod's ResourceClaims from their templates, and releases claims that no pod has.

use std::collections::BTreeSet;

use serde_json::json;
use tenon_api::k8s::{ObjectKey, Pod};
use tenon_engine::ports::object::Kind;

use crate::kubernetes::api::{Changed, address};
use crate::kubernetes::devices::owned_by;
use crate::world::World;

impl World {
    pub(crate) fn keep_resource_claims(&mut self, changed: &Changed) {
        let lacks_claims = |pod: &&std::sync::Arc<Pod>| pod.spec.resource_claims && pod.generated_claims.is_empty();
        for pod in self.api.index.unbound.iter().filter(lacks_claims).cloned().collect::<Vec<_>>() {
            self.generate_claims(&pod);
        }
        if changed.kinds.contains(&Kind::Pod) && self.api.resource_claims().next().is_some() {
            self.release_claims();
        }
    }

    /// It waits until every template exists.
    fn generate_claims(&mut self, pod: &Pod) -> Option<()> {
        let (namespace, mut claims, mut statuses) = (&pod.key.namespace, Vec::new(), Vec::new());
        for entry in &pod.spec.device_claims {
            let Some(template) = &entry.resource_claim_template_name else { continue };
            let template = self.api.get(Kind::ResourceClaimTemplate, &address(&ObjectKey::new(namespace, template)))?;
            let name = format!("{}-{}-{}", pod.key.name, entry.name, pod.uid);
            let metadata = json!({"name": name, "namespace": namespace, "ownerReferences": owned_by(pod)});
            claims.push(json!({"metadata": metadata, "spec": template.json["spec"]["spec"]}));
            statuses.push(json!({"name": entry.name, "resourceClaimName": name}));
        }
        claims.first()?;
        claims.iter().for_each(|claim| self.api.apply(Kind::ResourceClaim, claim));
        self.api.edit(Kind::Pod, &address(&pod.key), &json!({"status": {"resourceClaimStatuses": statuses}}));
        Some(())
    }

    fn release_claims(&mut self) {
        let pods = || self.api.pods().filter(|pod| !pod.is_terminal());
        let uids: BTreeSet<&str> = pods().map(|pod| &*pod.uid).collect();
        let bound = pods().filter(|pod| pod.node_name.is_some()).filter_map(|pod| self.api.claims_of(pod));
        let in_use: BTreeSet<ObjectKey> = bound.flatten().map(|claim| claim.metadata.key()).collect();
        let (mut orphans, mut unused) = (Vec::new(), Vec::new());
        for claim in self.api.resource_claims() {
            let key = claim.metadata.key();
            match claim.metadata.owner_references.first() {
                Some(owner) if !uids.contains(&*owner.uid) => orphans.push(key),
                None if claim.status.allocation.is_some() && !in_use.contains(&key) => unused.push(key),
                _ => {}
            }
        }
        orphans.iter().for_each(|key| self.api.remove(Kind::ResourceClaim, &address(key)));
        unused.iter().for_each(|key| self.api.edit(Kind::ResourceClaim, &address(key), &json!({"status": null})));
    }
}

//! Making a claim for an instance that is running already: one of Karpenter's, or one that the table has lost.

use std::sync::Arc;

use tenon_api::k8s::Node;
use tenon_api::node_pool::NodeClassRef;
use tenon_api::provisioning_request::BOOKING_EXPIRED;
use tenon_api::{Condition, NodeClaimSpec, OfferingKey, gpu_sharing, labels};
use tenon_machines::Launched;

use crate::config::served_requests;
use crate::lifecycle::context::Lifecycle;
use crate::lifecycle::step::{REASON, Trigger, fill_in_size};
use crate::ports::cloud::Instance;
use crate::state::Chore;
use crate::state::matching::HeldAddress;
use crate::state::record::claim::{Claim, ClaimedInstance};

/// A claim with all that EC2 says of the instance.
pub(super) fn claim_for(name: &str, instance: &Instance) -> Claim {
    let tag = |key: &str| instance.tags.get_key_value(key).map(|(key, value)| (key.clone(), value.clone()));
    let class = instance.tags.get(labels::NODE_CLASS).cloned().unwrap_or_default();
    let Instance { id, instance_type, zone, image_id, subnet_id, reservation_id, private_ip, launched_at, .. } =
        instance.clone();
    let launched_with = Launched {
        instance_type: instance_type.clone(),
        image_id,
        subnet_id,
        reservation_id: reservation_id.clone(),
        ..Launched::default()
    };
    Claim {
        name: name.to_owned(),
        created_at: launched_at,
        reason: "found running".to_owned(),
        labels: tag(labels::NODE_POOL).into_iter().chain(tag(labels::NODE_CLASS)).collect(),
        spec: NodeClaimSpec { node_class_ref: NodeClassRef::ec2(class), ..NodeClaimSpec::default() },
        offering: OfferingKey { instance_type, zone, capacity_type: instance.capacity_type, reservation_id },
        instance: Some(ClaimedInstance { id, launched_at, private_ip, launched_with }),
        ..Claim::default()
    }
}

impl Lifecycle<'_> {
    pub(super) fn node_of_instance(&self, instance: &Instance) -> Option<&Arc<Node>> {
        let view = &self.state.view;
        view.nodes_of_instance(&instance.id).next().or_else(|| {
            let held = HeldAddress::of(instance, self.state.now)?;
            view.nodes_of_instance("").find(|node| held.accounts_for(node))
        })
    }

    /// It is adopted once it has Tenon's tags.
    pub(super) fn take_from_karpenter(&mut self, instance: &Instance, name: &str) {
        let (cluster, view) = (&self.state.settings.cluster, &self.state.view);
        let tag = |key: &str| instance.tags.get(key).map(String::as_str);
        let is_karpenters =
            tag(&format!("kubernetes.io/cluster/{cluster}")) == Some("owned") && tag(labels::NODE_POOL).is_some();
        let has_foreign_node = view.nodes_of_instance(&instance.id).any(|node| view.is_foreign_node(node));
        if is_karpenters && !has_foreign_node && tag(labels::CLUSTER_TAG).is_none() {
            self.fleet.queue_tagging(name, instance, self.state.now);
        } else {
            tracing::warn!(claim = name, instance = instance.id, "not adopted: the instance is not this cluster's");
        }
    }

    pub(in crate::lifecycle) fn adopt(&mut self, name: &str, instance: &Instance, reason: &str) {
        let mut claim = claim_for(name, instance);
        let (node_claim, pool) = (self.state.view.node_claim(name), self.state.view.pool_of(&claim));
        if let Some(node_claim) = node_claim {
            claim.spec = node_claim.spec.clone();
            claim.labels.extend(node_claim.metadata.labels.clone());
        } else if let Some(pool) = pool {
            let (metadata, spec) = (&pool.spec.template.metadata, pool.spec.template.spec.clone());
            claim.labels.extend(metadata.labels.clone());
            (claim.spec.requirements, claim.spec.taints, claim.spec.startup_taints) =
                (spec.requirements, spec.taints, spec.startup_taints);
            (claim.spec.expire_after, claim.spec.termination_grace_period) =
                (spec.expire_after, spec.termination_grace_period);
        }
        // What it was launched from is in its annotations, or else it is taken to be current.
        let objects = [node_claim.map(|it| &it.metadata), self.node_of_instance(instance).map(|it| &it.metadata)];
        let annotation = |key: &str| objects.iter().flatten().find_map(|meta| meta.annotation(key)).map(str::to_owned);
        // Without it, a grown disk would be learned as that of every node of the type.
        let grown_disk = objects.iter().flatten().find_map(|meta| meta.labels.get_key_value(labels::GROWN_DISK));
        claim.labels.extend(grown_disk.map(|(key, value)| (key.clone(), value.clone())));
        // Karpenter's hashes cannot be compared with Tenon's, but a rollout that it began must go on.
        let drifted =
            node_claim.and_then(|it| Condition::find(&it.status.conditions, "Drifted")).filter(|it| it.is_true());
        let outdated = |reason| drifted.filter(|drifted| drifted.reason == reason).map(|_| "outdated".to_owned());
        let class_hash = (annotation(labels::CLASS_HASH).or(outdated("NodeClassDrift"))).or(self
            .config
            .classes
            .get(claim.class())
            .map(|class| class.hash.clone()));
        let pool_hash =
            annotation(labels::POOL_HASH).or(outdated("NodePoolDrifted")).or(pool.map(|pool| pool.template_hash()));
        if let Some(instance) = &mut claim.instance {
            instance.launched_with.class_hash.clone_from(&class_hash);
        }
        claim.annotations.extend(class_hash.map(|hash| (labels::CLASS_HASH.to_owned(), hash)));
        claim.annotations.extend(pool_hash.map(|hash| (labels::POOL_HASH.to_owned(), hash)));
        let drivers = annotation(labels::REQUESTED_DRA_DRIVERS);
        claim.annotations.extend(drivers.map(|list| (labels::REQUESTED_DRA_DRIVERS.to_owned(), list)));
        let recorded = objects.into_iter().flatten().find(|meta| meta.annotation(labels::POOL_HASH).is_some());
        if let Some(meta) = recorded.or(pool.map(|pool| &pool.metadata)) {
            claim.annotations.extend(gpu_sharing::annotations_among(&meta.annotations));
        }
        claim.reason = annotation(REASON).unwrap_or(reason.to_owned());
        if let Some(key) = annotation(labels::LAUNCHED_FOR_REQUEST) {
            let mut requests = served_requests(self.state.view).into_iter();
            let open =
                requests.find(|it| it.metadata.key().to_string() == key && it.reached(BOOKING_EXPIRED).is_none());
            claim.request = open.map(|request| request.metadata.uid.clone());
            claim.annotations.insert(labels::LAUNCHED_FOR_REQUEST.to_owned(), key);
        }
        fill_in_size(&mut claim, &self.config.classes);
        tracing::info!(claim = name, instance = instance.id, reason, "adopted");
        self.apply(&claim, Trigger::Adopted(instance));
        self.state.agenda.wake(Chore::Provision);
    }
}

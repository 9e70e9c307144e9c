//! The status of pools, classes, overlays and buffers. It is written only where it differs.

mod events;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use tenon_api::capacity_buffer::CapacityBufferStatus;
use tenon_api::k8s::ObjectKey;
use tenon_api::labels::MIN_FREE_ADDRESSES;
use tenon_api::node_overlay::NodeOverlayStatus;
use tenon_api::node_pool::NodePoolStatus;
use tenon_api::{
    CapacityBuffer, Condition, EC2NodeClass, NodeOverlay, NodePool, Pause, Quantity, Resources, resources,
};
use tenon_machines::ResolvedClass;

use crate::conditions::{PROVISIONING, READY, VALIDATION, readiness, stamp_conditions, validation};
use crate::config::health::{failure_conditions, health_of, preparation_condition, registration_condition};
use crate::config::{BUFFER_READY, Config};
use crate::outbox::{Effect, Outbox};
use crate::patch::Edit;
use crate::ports::object::{Kind, Object};
use crate::state::{Chore, Next, Precondition, State};

const CLASS_FINALIZER: &str = "karpenter.k8s.aws/termination";

/// `buffer_progress` is the `Provisioning` condition of each buffer.
pub(crate) fn write_statuses(
    state: &mut State<'_>,
    config: &Config,
    outbox: &mut Outbox,
    buffer_progress: &BTreeMap<ObjectKey, Condition>,
) -> Next {
    // An answer that is only moments away is better than writing "unknown" first.
    if !config.classes.are_known() {
        return Next::blocked(Precondition::ClassesResolved);
    }
    let mut usage = usage_by_pool(state);
    let used_classes: BTreeSet<&str> = state.record.claims().values().map(|claim| claim.class()).collect();
    let kinds = [Kind::NodePool, Kind::NodeClass, Kind::NodeOverlay, Kind::CapacityBuffer];
    let mut effects = Vec::new();
    for object in kinds.into_iter().flat_map(|kind| state.view.objects(kind)) {
        effects.extend(match object {
            Object::NodePool(pool) => {
                pool_status(pool, usage.remove(&pool.metadata.name).unwrap_or_default(), config, state)
            }
            Object::NodeClass(class) => class_finalizer(class, used_classes.contains(&*class.metadata.name))
                .or_else(|| class_status(class, config, state)),
            Object::NodeOverlay(overlay) => overlay_status(overlay, state),
            Object::CapacityBuffer(buffer) => buffer_status(buffer, buffer_progress, config, state),
            Object::Unreadable(object) => Effect::unreadable_status(object, state.now),
            _ => None,
        });
    }
    for event in events::of_changes(state, config) {
        outbox.events.tell(event, state);
    }
    for effect in effects {
        outbox.queue(Chore::Status, effect, state);
    }
    Next::Done
}

fn usage_by_pool(state: &State<'_>) -> BTreeMap<String, Resources> {
    let mut usage: BTreeMap<String, Resources> = BTreeMap::new();
    for node in state.view.snapshot.nodes().filter(|node| !node.leaving) {
        if let Some(managed) = &node.managed {
            let used = usage.entry(managed.pool.clone()).or_default();
            used.add(&node.capacity);
            used.set(resources::NODES, used.get(resources::NODES) + Quantity::from_units(1));
        }
    }
    usage
}

fn pool_status(pool: &NodePool, mut resources: Resources, config: &Config, state: &State<'_>) -> Option<Effect> {
    let class = &pool.spec.template.spec.node_class_ref.name;
    let mut conditions = vec![validation(&pool.validate()), config.classes.readiness(class, state.view)];
    let health = health_of(pool, state);
    let ready = readiness(&[&conditions, preparation_condition(&health).as_slice()].concat());
    conditions.extend([ready, registration_condition(&health)]);
    conditions.extend(failure_conditions(&health, state.now));
    conditions.extend(config.pools.awake_condition(pool));
    conditions.extend(config.zonal_shift_condition(pool));
    conditions.extend(config.directive.pause().map(Pause::condition));
    stamp_conditions(&mut conditions, &pool.status.conditions, &pool.metadata, state.now);
    // These three show even at zero.
    for name in [resources::CPU, resources::MEMORY, resources::NODES] {
        resources.set(name, resources.get(name));
    }
    let status = NodePoolStatus {
        nodes: resources.get(resources::NODES).units(),
        resources,
        node_class_observed_generation: state.view.metadata(Kind::NodeClass, class).and_then(|meta| meta.generation),
        conditions,
    };
    let mut old = json!(pool.status);
    if pool.status.resources.is_empty() {
        // No status has been written, so the count is missing rather than zero.
        old["nodes"].take();
    }
    Effect::status(Kind::NodePool, &pool.metadata, &old, &json!(status))
}

/// A class has the finalizer only while it has nodes, so that an idle one can be deleted with the functions gone.
fn class_finalizer(class: &EC2NodeClass, is_used: bool) -> Option<Effect> {
    let mut edit = Edit::of(&class.metadata);
    edit.finalizer(CLASS_FINALIZER, is_used);
    Effect::edit(Kind::NodeClass, &class.metadata.name, edit)
}

fn class_status(class: &EC2NodeClass, config: &Config, state: &State<'_>) -> Option<Effect> {
    let mut status = class.status.clone();
    if let Some(resolved) = config.classes.resolved(&class.metadata.name) {
        status = resolved.status();
        status.conditions.extend(addresses_condition(resolved));
    } else {
        status.conditions = vec![validation(&class.validate())];
        status.conditions.push(match config.classes.get(&class.metadata.name).and_then(|known| known.error.clone()) {
            Some(error) => Condition::failed(READY, "AWSError", error),
            None => readiness(&status.conditions),
        });
    }
    stamp_conditions(&mut status.conditions, &class.status.conditions, &class.metadata, state.now);
    Effect::status(Kind::NodeClass, &class.metadata, &class.status, &status)
}

/// A class has it only while it is false, and stays Ready for its other subnets.
fn addresses_condition(class: &ResolvedClass) -> Option<Condition> {
    let full = class.subnets.iter().filter(|subnet| subnet.spare_addresses() == 0);
    let full: Vec<_> = full.map(|it| format!("{} in {} (it keeps {} free)", it.id, it.zone, it.kept_free)).collect();
    let message = format!("nothing is launched into {}; add a subnet, or lower {MIN_FREE_ADDRESSES}", full.join(", "));
    (!full.is_empty()).then(|| Condition::failed("SubnetsHaveAddresses", "SubnetNearlyFull", message))
}

fn overlay_status(overlay: &NodeOverlay, state: &State<'_>) -> Option<Effect> {
    let conflict = (state.view.snapshot.overlay_conflicts().into_iter())
        .find(|(name, _)| *name == overlay.metadata.name)
        .map(|(_, message)| Condition::failed(VALIDATION, "Conflict", message));
    let mut conditions = vec![conflict.unwrap_or_else(|| validation(&overlay.validate()))];
    conditions.push(readiness(&conditions));
    stamp_conditions(&mut conditions, &overlay.status.conditions, &overlay.metadata, state.now);
    Effect::status(Kind::NodeOverlay, &overlay.metadata, &overlay.status, &NodeOverlayStatus { conditions })
}

fn buffer_status(
    buffer: &CapacityBuffer,
    progress: &BTreeMap<ObjectKey, Condition>,
    config: &Config,
    state: &State<'_>,
) -> Option<Effect> {
    let (mut conditions, replicas) = match config.buffers.resolve(buffer)? {
        Err(unready) => (vec![unready], None),
        Ok(sized) => {
            // Until this term's first plan, what the last one wrote stands.
            let written = Condition::find(&buffer.status.conditions, PROVISIONING);
            let progress = progress.get(&sized.key).or(written).cloned();
            ([Condition::met(BUFFER_READY)].into_iter().chain(progress).collect(), i32::try_from(sized.count).ok())
        }
    };
    stamp_conditions(&mut conditions, &buffer.status.conditions, &buffer.metadata, state.now);
    Effect::status(
        Kind::CapacityBuffer,
        &buffer.metadata,
        &buffer.status,
        &CapacityBufferStatus { conditions, replicas },
    )
}

//! Pools that keep a fixed number of nodes, whatever the pods need.

use tenon_api::k8s::Operator;
use tenon_api::labels::ZONE;
use tenon_api::node_claim::ClaimResources;
use tenon_api::node_pool::NodeRequirement;
use tenon_api::resources::NODES;
use tenon_api::{NodeClaimSpec, Resources};

use crate::caps::Caps;
use crate::{Options, PlannedNode, Pool, Snapshot, launch_options_with_disk};

/// A plan launches no more than this for one pool, so that a mistyped `replicas` cannot exhaust memory.
const MAX_NODES_PER_PLAN: i64 = 1_000;

/// Returns the number of staying nodes minus `replicas`, or zero for a pool that is not static.
pub(crate) fn surplus(snapshot: &Snapshot, pool: &Pool) -> i64 {
    let staying = || snapshot.nodes.usage(&pool.object.metadata.name, NODES).units();
    pool.object.spec.replicas.map_or(0, |replicas| staying().saturating_sub(replicas))
}

/// Returns how many more nodes `limits.nodes` allows. In a static pool, leaving nodes count too.
pub(crate) fn headroom(snapshot: &Snapshot, pool: &Pool) -> i64 {
    let managed = snapshot.nodes().filter_map(|node| node.managed.as_ref());
    let members = managed.filter(|managed| managed.pool == pool.object.metadata.name);
    let limit = pool.object.spec.limits.0.get(NODES);
    limit.map_or(i64::MAX, |limit| (limit.milli() / 1000).saturating_sub(members.count() as i64))
}

/// Returns the nodes that static pools lack, as far as the caps allow them on top of the `planned` nodes.
pub(crate) fn missing_nodes(snapshot: &Snapshot, options: &Options, planned: &[PlannedNode]) -> Vec<PlannedNode> {
    let mut nodes = Vec::new();
    for (index, pool) in snapshot.pools().iter().enumerate() {
        let lacking = surplus(snapshot, pool).saturating_neg().min(MAX_NODES_PER_PLAN);
        if lacking > 0
            && let Ok(mut node) = node_holding(snapshot, index, Resources::default(), None)
        {
            let wanted = lacking.min(headroom(snapshot, pool)).min(free_in_reservation(snapshot, index, &node));
            let count =
                Caps::new(snapshot, options).after(planned.iter().chain(&nodes)).admit(index, &mut node, wanted);
            let names =
                (1..).map(|number| format!("{}-{number}", node.pool)).filter(|name| snapshot.node(name).is_none());
            nodes.extend((0..count).zip(names).map(|(_, name)| PlannedNode { name, ..node.clone() }));
        }
    }
    nodes
}

/// Returns how many instances are free in the node's capacity reservation, or `i64::MAX` if it uses none.
fn free_in_reservation(snapshot: &Snapshot, pool: usize, node: &PlannedNode) -> i64 {
    let chosen = &node.choice.offering;
    let offerings = snapshot
        .node_pools
        .instance_type(pool, &chosen.instance_type)
        .into_iter()
        .flat_map(|instance_type| &instance_type.offerings);
    let mut reservations = offerings.filter_map(|offering| offering.reservation.as_ref());
    reservations.find(|one| Some(&one.id) == chosen.reservation_id.as_ref()).map_or(i64::MAX, |one| one.free.into())
}

/// Returns the pool's cheapest node with room for these requests beside its DaemonSets. No pod is planned onto it.
pub(crate) fn node_holding(
    snapshot: &Snapshot,
    index: usize,
    mut requests: Resources,
    zone: Option<&String>,
) -> Result<PlannedNode, String> {
    let (Pool { object, instance_types, not_ready }, offerings) = (&snapshot.pools()[index], snapshot.offerings(index));
    if let Some(why) = not_ready.clone().or_else(|| object.metadata.is_deleting().then(|| "it is being deleted".into()))
    {
        return Err(why);
    }
    if let Some(offer) = offerings.offers.first() {
        requests.add(&offerings.shapes[offer.shape].additions.daemon_requests);
    }
    let template = &offerings.template;
    let chosen = template.open.iter().filter_map(|(key, open)| Some((key.clone(), template.choose(key, open)?)));
    let labels = template.fixed.clone().into_iter().chain(chosen).collect();
    let mut requirements = object.spec.template.spec.requirements.clone();
    requirements.extend(zone.map(|zone| NodeRequirement {
        key: ZONE.to_owned(),
        operator: Operator::In,
        values: vec![zone.clone()],
        min_values: None,
    }));
    let node_class_ref = object.spec.template.spec.node_class_ref.clone();
    let spec = NodeClaimSpec {
        node_class_ref,
        requirements,
        resources: ClaimResources { requests },
        ..NodeClaimSpec::default()
    };
    let (options, disk) = launch_options_with_disk(snapshot, &spec, &labels, instance_types)?;
    let mut node = PlannedNode {
        name: object.metadata.name.clone(),
        pool: object.metadata.name.clone(),
        choice: options.first().cloned().unwrap_or_default(),
        options: options.into(),
        labels,
        requirements: spec.requirements.into(),
        requests: spec.resources.requests,
        disk,
        ..PlannedNode::default()
    };
    for shape in offerings.shapes.iter().filter(|shape| shape.disk == disk) {
        let instance_type = offerings.instance_type_of(shape);
        if node.options.iter().any(|option| option.offering.instance_type == instance_type.name) {
            node.max_capacity.raise_to(&shape.capacity(instance_type));
        }
        if node.choice.offering.instance_type == instance_type.name {
            node.allocatable = shape.allocatable(instance_type, offerings.has_enclaves(&node.requests));
        }
    }
    Ok(node)
}

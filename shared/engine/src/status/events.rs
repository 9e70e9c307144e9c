//! The Events of pools and classes. Each marks a change, which a pool's status shows to any process.

use tenon_api::{Condition, ConditionStatus, EC2NodeClass, NodePool};

use crate::config::{Config, ZONAL_SHIFT};
use crate::outbox::{Event, Severity, is_recent};
use crate::ports::object::{Kind, Object};
use crate::state::State;

/// Call it before the new statuses are written.
pub(super) fn of_changes(state: &State<'_>, config: &Config) -> Vec<Event> {
    let mut events = Vec::new();
    for pool in state.view.pools() {
        events.extend(of_class_readiness(pool, config, state));
        events.extend(of_zonal_shift(pool, config));
    }
    for object in state.view.objects(Kind::NodeClass) {
        if let Object::NodeClass(class) = object {
            events.extend(of_class_deletion(class, state));
        }
    }
    events
}

fn says_the_same(old: Option<&Condition>, new: &Condition) -> bool {
    old.is_some_and(|old| old.status == new.status && old.message == new.message)
}

/// The pool's version is the occasion, so a status that cannot be written brings no stream of Events.
fn on_pool(pool: &NodePool, severity: Severity, reason: &str, message: &str) -> Event {
    Event::on_object(Kind::NodePool, &pool.metadata, severity, reason, message)
        .once_for(&pool.metadata.resource_version)
}

fn of_class_readiness(pool: &NodePool, config: &Config, state: &State<'_>) -> Option<Event> {
    let new = config.classes.readiness(&pool.spec.template.spec.node_class_ref.name, state.view);
    let is_news = !says_the_same(Condition::find(&pool.status.conditions, &new.kind), &new);
    (is_news && new.status == ConditionStatus::False)
        .then(|| on_pool(pool, Severity::Warning, "NodeClassNotReady", &new.message))
}

fn of_zonal_shift(pool: &NodePool, config: &Config) -> Option<Event> {
    match (Condition::find(&pool.status.conditions, ZONAL_SHIFT), config.zonal_shift_condition(pool)) {
        (old, Some(new)) if !says_the_same(old, &new) => {
            Some(on_pool(pool, Severity::Warning, "ZonalShiftActive", &new.message))
        }
        (Some(_), None) => {
            Some(on_pool(pool, Severity::Normal, "ZonalShiftCleared", "None of its zones is shifted any more"))
        }
        _ => None,
    }
}

fn of_class_deletion(class: &EC2NodeClass, state: &State<'_>) -> Option<Event> {
    const MOST_NAMES: usize = 5;
    let deleted_at = class.metadata.deletion_timestamp.filter(|time| is_recent(*time, state.now))?;
    let claims = state.record.claims().values().filter(|claim| claim.class() == class.metadata.name);
    let names: Vec<&str> = claims.map(|claim| &*claim.name).collect();
    let message = match names.len() {
        0 => return None,
        1..=MOST_NAMES => format!("It stays until these NodeClaims are gone: {}", names.join(", ")),
        count => format!("It stays until {count} NodeClaims are gone, among them {}", names[..MOST_NAMES].join(", ")),
    };
    let event =
        Event::on_object(Kind::NodeClass, &class.metadata, Severity::Normal, "WaitingOnNodeClaimTermination", &message);
    Some(event.once_for(deleted_at))
}

//! A claim until EC2 has named its instance: when to send the launch, and what the answer means.

use std::collections::{BTreeMap, BTreeSet};

use tenon_api::{Duration, OfferingKey, labels};
use tenon_machines::{FleetRequest, Launched};

use super::draft::Draft;
use super::instance::update_from;
use super::intent::Intent;
use super::offering::{keep_overlay_resources, take_labels_and_size};
use super::stages::{Milestone, advance};
use crate::config::Refusal;
use crate::fleet::{Attempt, offerings_of};
use crate::ports::cloud::{CloudError, CloudErrorKind, FleetError, FleetInstance, FleetOutcome, Instance};
use crate::remedy::{DENIALS, NO_ADDRESSES, NO_CAPACITY, NO_SPOT_ROLE, QUOTA_ERRORS, UNFULFILLABLE, with_remedy};
use crate::state::record::claim::{EndReason, LaunchFailure};
use crate::time::{backoff, minutes, seconds};

const LAUNCH_TIMEOUT: Duration = minutes(5);
/// Long enough for a change of policy that has just been made to take effect.
const DENIAL_TIMEOUT: Duration = seconds(30);
/// A launch left over from before a long outage is planned afresh rather than replayed.
const STALE_LAUNCH: Duration = minutes(30);

const THROTTLED: &str = "RequestLimitExceeded";
/// One override names a type that its zone does not offer.
const NOT_OFFERED: &str = "InvalidFleetConfiguration";
const CAPACITY_ERRORS: [&str; 10] = [
    NO_CAPACITY,
    UNFULFILLABLE,
    "Unsupported",
    QUOTA_ERRORS[0],
    QUOTA_ERRORS[1],
    "SpotMaxPriceTooLow",
    "MaxFleetCountExceeded",
    "ReservationCapacityExceeded",
    NO_ADDRESSES,
    NO_SPOT_ROLE,
];

/// Sends the launch, waits to send it again, or gives up.
pub(super) fn review(draft: &mut Draft<'_>) {
    if draft.facts.is_launch_in_flight {
        return;
    }
    let class = draft.facts.config.classes.get(draft.claim.class());
    let has_class_changed =
        class.is_none_or(|class| draft.claim.annotations.get(labels::CLASS_HASH) != Some(&class.hash));
    let is_stale = draft.now > STALE_LAUNCH.after(draft.claim.created_at);
    let why = match draft.claim.launch.as_ref().and_then(|launch| launch.failure.clone()) {
        Some(failure) if draft.has_come(timeout_for(&failure).after(failure.since)) => {
            draft.intend(Intent::NoteRegistrationFailure(failure.message.clone()));
            // The fault may be the offering's, under a code that is not known as a shortage.
            draft.intend(Intent::BlockOfferings([draft.claim.offering.clone()].into()));
            format!("the launch kept failing for {}: {}", timeout_for(&failure), failure.message)
        }
        Some(failure) if has_class_changed => {
            format!("its EC2NodeClass has changed since it failed: {}", failure.message)
        }
        Some(failure) if !draft.has_come(failure.retry_at) => return,
        _ if is_stale && !draft.facts.has_listed_instances => return,
        _ if is_stale => format!("no instance appeared within {STALE_LAUNCH}"),
        _ => return draft.intend(Intent::SendLaunch),
    };
    advance(draft, Milestone::MustEnd(EndReason::LaunchFailed, why));
}

fn timeout_for(failure: &LaunchFailure) -> Duration {
    if failure.is_denial { DENIAL_TIMEOUT } else { LAUNCH_TIMEOUT }
}

pub(super) fn take_answer(draft: &mut Draft<'_>, attempt: &Attempt, next_token: &str) {
    let Some(request) = draft.claim.launch.as_ref().map(|launch| launch.request.clone()) else { return };
    match attempt {
        Attempt::Found(instance) => take_found_instance(draft, instance),
        Attempt::Answered(FleetOutcome { instance: Some(instance), errors }) => {
            let is_about_another = |error: &&FleetError| {
                !error.instance_type.is_empty()
                    && (error.instance_type != instance.instance_type || error.zone != instance.zone)
            };
            block_failed_offerings(draft, &request, errors.iter().filter(is_about_another));
            take_instance(draft, instance);
        }
        Attempt::Answered(FleetOutcome { errors, .. }) => {
            take_empty_fleet(draft, &request, &root_causes(errors), next_token)
        }
        Attempt::Failed(CloudError { code, message, .. }) if CAPACITY_ERRORS.contains(&&**code) => {
            let error = FleetError { code: code.clone(), message: message.clone(), ..FleetError::default() };
            take_empty_fleet(draft, &request, &[&error], next_token);
        }
        // No other refusal of this call says that an earlier one with the token did nothing, so the token stays.
        Attempt::Failed(error) => {
            if error.kind == CloudErrorKind::Throttled {
                draft.intend(Intent::SlowDownLaunches);
            }
            retry_later(draft, &request, &error.code, &error.message);
        }
        // The next review sends it, if this process still holds the lease.
        Attempt::NotSent => {}
    }
}

fn is_capacity_error(error: &FleetError) -> bool {
    CAPACITY_ERRORS.contains(&&*error.code)
}

/// EC2 also calls a request unfulfillable when it has a fault, such as a profile that EC2 does not know yet.
fn root_causes(errors: &[FleetError]) -> Vec<&FleetError> {
    let has_fault = errors.iter().any(|error| !is_capacity_error(error) && error.code != NOT_OFFERED);
    errors.iter().filter(|error| !has_fault || error.code != UNFULFILLABLE).collect()
}

fn take_empty_fleet(draft: &mut Draft<'_>, request: &FleetRequest, errors: &[&FleetError], next_token: &str) {
    let Some(first) = errors.first() else {
        return retry_later(draft, request, "EmptyAnswer", "EC2 named neither an instance nor an error");
    };
    block_failed_offerings(draft, request, errors.iter().copied());
    if errors.iter().any(|error| error.code == THROTTLED) {
        draft.intend(Intent::SlowDownLaunches);
    }
    // Each override has an error of its own. One shortage among them is enough to make a new plan the better bet.
    let shortages = errors.iter().filter(|error| is_capacity_error(error));
    if let Some(shortage) = shortages.min_by_key(|error| error.code == UNFULFILLABLE) {
        let message = with_remedy(&shortage.code, &shortage.message);
        draft.intend(Intent::NoteShortage(message.clone()));
        // Whatever the errors name, the next plan must not be this one again.
        draft.intend(Intent::BlockOfferings([draft.claim.offering.clone()].into()));
        // The pods have been through their batch window once already.
        draft.intend(Intent::PlanAtOnce);
        return advance(draft, Milestone::MustEnd(EndReason::InsufficientCapacity, message));
    }
    // A fleet that launched nothing has still used up its token.
    if let Some(launch) = &mut draft.claim.launch {
        launch.token = next_token.to_owned();
    }
    retry_later(draft, request, &first.code, &first.message);
}

fn block_failed_offerings<'e>(
    draft: &mut Draft<'_>,
    request: &FleetRequest,
    errors: impl Iterator<Item = &'e FleetError>,
) {
    let mut refusals = BTreeMap::new();
    for error in errors.filter(|error| is_capacity_error(error)) {
        let is_named = |offering: &OfferingKey| {
            (error.instance_type.is_empty() || error.instance_type == offering.instance_type)
                && (error.zone.is_empty() || error.zone == offering.zone)
        };
        let refusal = refusals.entry(&error.code).or_insert_with(|| Refusal {
            offerings: BTreeSet::new(),
            code: error.code.clone(),
            message: with_remedy(&error.code, &error.message),
        });
        refusal.offerings.extend(offerings_of(request).map(|(offering, _)| offering).filter(is_named));
        match &*error.code {
            NO_SPOT_ROLE => draft.intend(Intent::BlockAllSpot),
            NO_ADDRESSES => draft.intend(Intent::ExhaustSubnet(error.subnet_id.clone())),
            _ => {}
        }
    }
    // `UNFULFILLABLE` is the vaguest code, so it goes first and any other refusal overwrites its message.
    let mut refusals: Vec<_> = refusals.into_values().collect();
    refusals.sort_by_key(|refusal| refusal.code != UNFULFILLABLE);
    draft.intents.extend(refusals.into_iter().map(Intent::TakeRefusal));
}

fn retry_later(draft: &mut Draft<'_>, request: &FleetRequest, code: &str, message: &str) {
    draft.intend(Intent::NoteLaunchFailure { code: code.to_owned(), message: message.to_owned() });
    if code.starts_with("InvalidLaunchTemplate") {
        draft.intents.extend(request.configs.iter().map(|config| Intent::RecreateTemplate(config.template.clone())));
    }
    let Some(launch) = &mut draft.claim.launch else { return };
    let failure = launch.failure.get_or_insert(LaunchFailure { since: draft.now, ..LaunchFailure::default() });
    // Being throttled is no fault of the offering or the pool, so it does not bring the launch's timeout nearer.
    if code == THROTTLED {
        failure.since = draft.now;
    }
    failure.count = failure.count.saturating_add(1);
    (failure.message, failure.is_denial) = (with_remedy(code, message), DENIALS.contains(&code));
    failure.retry_at = backoff(seconds(1), minutes(1), failure.count).after(draft.now);
}

/// For an instance that was found by the claim's tag.
pub(super) fn take_found_instance(draft: &mut Draft<'_>, instance: &Instance) {
    let Instance { id, instance_type, zone, subnet_id, .. } = instance.clone();
    take_instance(draft, &FleetInstance { id, instance_type, zone, subnet_id, template: None });
    update_from(draft, instance);
}

/// Replaces the plan's choice of offering with EC2's.
fn take_instance(draft: &mut Draft<'_>, instance: &FleetInstance) {
    let claim = &mut draft.claim;
    let Some(launch) = &claim.launch else { return };
    let config = launch.request.configs.iter().find(|config| match &instance.template {
        Some(template) => config.template == *template,
        None => {
            config.overrides.iter().any(|it| it.instance_type == instance.instance_type && it.zone == instance.zone)
        }
    });
    let is_as_planned = claim.offering.instance_type == instance.instance_type;
    claim.offering = OfferingKey {
        instance_type: instance.instance_type.clone(),
        zone: instance.zone.clone(),
        capacity_type: launch.request.capacity_type,
        reservation_id: config.and_then(|config| config.reservation_id.clone()),
    };
    let launched_with = Box::new(Launched {
        instance_type: instance.instance_type.clone(),
        image_id: config.map(|config| config.image_id.clone()).unwrap_or_default(),
        subnet_id: instance.subnet_id.clone(),
        reservation_id: claim.offering.reservation_id.clone(),
        class_hash: claim.annotations.get(labels::CLASS_HASH).cloned(),
        ..Launched::default()
    });
    claim.labels = launch.labels.clone();
    let planned = claim.allocatable.clone();
    take_labels_and_size(claim, &draft.facts.config.classes);
    if is_as_planned {
        keep_overlay_resources(claim, &planned);
    }
    advance(draft, Milestone::InstanceLaunched { id: instance.id.clone(), launched_with });
}

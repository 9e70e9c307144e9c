//! One step of a claim's life, as a pure function.
//!
//! The modules below find out what has happened to the claim, and `stages` alone moves it from stage to stage.
//!
//! | Module | Holds |
//! |---|---|
//! | `stages` | The table of transitions |
//! | `facts`, `intent`, `draft` | What a step reads, what it asks for, and the claim while it is being changed |
//! | `launch`, `offering` | Until EC2 has named an instance, and the labels of what it launched |
//! | `startup`, `shared_gpus` | From there to a working node |
//! | `forced`, `pool_deletion`, `instance` | Reasons to end that come from the cluster, and from AWS |
//! | `draining`, `surge` | Emptying the node of a claim that is ending |
//! | `do_not_disrupt` | The Events about that annotation on its pods |
//! | `node_claim` | The claim's NodeClaim object |

mod do_not_disrupt;
mod draft;
mod draining;
mod facts;
mod forced;
mod instance;
mod intent;
mod launch;
mod node_claim;
mod offering;
mod pool_deletion;
mod shared_gpus;
mod stages;
mod startup;
mod surge;

use draft::Draft;
pub(crate) use draining::LATE_BINDS;
pub(super) use facts::Facts;
pub(crate) use facts::Trigger;
pub(super) use intent::Intent;
use jiff::Timestamp;
pub(super) use node_claim::REASON;
pub(super) use offering::{add_offering_labels, fill_in_size};
use stages::{Milestone, advance};
pub(crate) use startup::BURST_PAUSE;

use crate::state::record::claim::{Claim, EndReason};

/// Returns the claim as it should be stored, and what is to be done about it. It reads nothing but its arguments and
/// changes nothing, so any invocation can take over from any other.
pub(super) fn step(claim: &Claim, facts: &Facts<'_>, now: Timestamp) -> (Claim, Vec<Intent>) {
    let draft = &mut Draft { claim: claim.clone(), facts, now, intents: Vec::new() };
    match facts.trigger {
        Trigger::Review => review(draft),
        Trigger::LaunchAnswered { attempt, next_token } => launch::take_answer(draft, attempt, next_token),
        Trigger::InstanceFound(found) => launch::take_found_instance(draft, found),
        Trigger::InstanceSeen(seen) => instance::take_sighting(draft, seen),
        Trigger::InstanceUnknown => instance::take_absence(draft),
        Trigger::Adopted(seen) => {
            instance::update_from(draft, seen);
            startup::find_node(draft);
        }
        Trigger::Notice(notice) => instance::take_notice(draft, notice),
        Trigger::Impaired(impairment) => instance::take_impairment(draft, impairment),
        Trigger::DrainConfirmed => advance(draft, Milestone::Drained),
        Trigger::End { reason, message } => advance(draft, Milestone::MustEnd(reason, message.to_owned())),
        Trigger::MoveCommitted { reason, message, tainted_at } => {
            advance(draft, Milestone::MustEnd(reason, message.to_owned()));
            if let Some(ending) = &mut draft.claim.ending {
                ending.tainted_at = tainted_at;
            }
        }
        Trigger::LaunchCancelled(message) if claim.launch.is_some() => {
            advance(draft, Milestone::MustEnd(EndReason::Deleted, message.to_owned()));
        }
        Trigger::LaunchCancelled(_) => {}
    }
    (std::mem::take(&mut draft.claim), std::mem::take(&mut draft.intents))
}

/// Compares the claim with the cluster, and takes it as far as it can go.
fn review(draft: &mut Draft<'_>) {
    fill_in_size(&mut draft.claim, &draft.facts.config.classes);
    startup::find_node(draft);
    if draft.claim.ending.is_none() {
        forced::end_if_forced(draft);
    }
    if draft.claim.ending.is_some() {
        draining::review(draft);
    } else if draft.claim.launch.is_some() {
        launch::review(draft);
    } else {
        startup::review(draft);
    }
    if !draft.is_finished() {
        surge::warn_of_new_invalid_surges(draft);
        do_not_disrupt::tell_pods(draft);
        node_claim::sync(draft);
    }
}

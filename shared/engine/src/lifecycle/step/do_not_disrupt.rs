//! Tells the pods of a claim's node when their `karpenter.sh/do-not-disrupt` begins and ends.

use super::draft::Draft;
use super::intent::Intent;
use crate::outbox::{Event, is_recent, protection_ends_at};

pub(super) fn tell_pods(draft: &mut Draft<'_>) {
    let (now, mut intents) = (draft.now, Vec::new());
    for pod in draft.pods() {
        let end = protection_ends_at(pod);
        if pod.started_at.into_iter().chain(end).any(|moment| is_recent(moment, now)) {
            intents.extend(Event::on_do_not_disrupt(pod, now).map(Intent::Tell));
        }
        intents.extend(end.filter(|end| now < *end).map(Intent::Revisit));
    }
    draft.intents.extend(intents);
}

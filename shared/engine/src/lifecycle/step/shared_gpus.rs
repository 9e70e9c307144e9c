//! A new node's wait for NVIDIA's software to share its GPUs.

use jiff::Timestamp;
use tenon_api::gpu_sharing::GpuSharing;
use tenon_api::k8s::Node;
use tenon_api::labels;

use super::draft::Draft;
use super::intent::Intent;
use crate::outbox::Severity;

pub(super) const AWAITED: &str = "AwaitingSharedGPUs";
const MISSING: &str = "SharedGPUsMissing";

/// What the node was launched to offer, unless its pool or class has changed since. The change may be the cure for a node that
/// falls short, so such a node waits no longer, and drift then judges it.
fn awaited_sharing(draft: &Draft<'_>) -> Option<GpuSharing> {
    let sharing = draft.claim.gpu_sharing()?;
    let is_outdated = draft.facts.view.pool_of(&draft.claim).is_some_and(|pool| {
        pool.gpu_sharing().is_ok_and(|now| now.as_ref() != Some(&sharing))
            || draft.claim.annotations.get(labels::POOL_HASH) != Some(&pool.template_hash())
    });
    let class = draft.facts.config.classes.get(draft.claim.class());
    let has_new_class = class.is_some_and(|it| draft.claim.annotations.get(labels::CLASS_HASH) != Some(&it.hash));
    (!is_outdated && !has_new_class).then_some(sharing)
}

/// What the Node lacks of its shared GPUs, as a reason and a message.
pub(super) fn why_not_shared(draft: &Draft<'_>, node: &Node) -> Option<(&'static str, String)> {
    let expected = awaited_sharing(draft)?.advertised(&draft.claim.labels).ok()?;
    let wrong_label = || {
        let mut awaited = draft.claim.awaited_labels.iter().filter_map(|key| expected.labels.get_key_value(key));
        let (key, value) = awaited.find(|(key, value)| node.metadata.label(key) != Some(value))?;
        let found = node.metadata.label(key).map_or_else(String::new, |found| format!(", and has {found}"));
        Some(format!(
            "the Node lacks the label {key}={value} that its pods select{found} (remedy: check that NVIDIA's GPU \
             feature discovery runs on it, with the device plugin's configuration)"
        ))
    };
    let shortfall = expected.shortfall_of(node).map(|shortfall| {
        format!(
            "{shortfall} (remedy: check that NVIDIA's device plugin runs on it, and that the pool's label \
             nvidia.com/device-plugin.config or nvidia.com/mig.config selects the same sharing)"
        )
    });
    let reason = if draft.claim.gpus_are_overdue { MISSING } else { AWAITED };
    Some((reason, shortfall.or_else(wrong_label)?))
}

/// Counts the node against its pool even if a pod keeps it, since the other pods that were planned for it still wait.
pub(super) fn note_if_overdue(draft: &mut Draft<'_>, due: Timestamp, message: &str) {
    if draft.has_come(due) {
        draft.claim.gpus_are_overdue = true;
        draft.tell(Severity::Warning, MISSING, message);
        draft.intend(Intent::NoteRegistrationFailure(message.to_owned()));
    }
}

/// A node that has come right shows that the plugin has been mended.
pub(super) fn retract_if_initialized(draft: &mut Draft<'_>) {
    if draft.claim.initialized_at.is_some() && std::mem::take(&mut draft.claim.gpus_are_overdue) {
        draft.intend(Intent::RetractRegistrationFailure);
    }
}

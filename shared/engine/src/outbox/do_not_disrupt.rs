//! The Events about a pod's `karpenter.sh/do-not-disrupt`.

use jiff::Timestamp;
use tenon_api::k8s::{DoNotDisrupt, Pod};
use tenon_api::labels::DO_NOT_DISRUPT;

use super::events::{Event, Severity};

/// Returns when a protection for a duration ends, if the pod has one and has started.
pub(crate) fn protection_ends_at(pod: &Pod) -> Option<Timestamp> {
    if let DoNotDisrupt::For(duration) = pod.do_not_disrupt { Some(duration.after(pod.started_at?)) } else { None }
}

impl Event {
    /// Says what the annotation does now, unless that is plain from its value.
    pub fn on_do_not_disrupt(pod: &Pod, now: Timestamp) -> Option<Self> {
        if !pod.is_live() {
            return None;
        }
        if pod.has_invalid_do_not_disrupt {
            let message =
                format!("{DO_NOT_DISRUPT} protects nothing here; it must be \"true\" or a duration such as 30m");
            return Some(
                Self::on_pod(pod, Severity::Warning, "InvalidDoNotDisruptAnnotation", message).once_for("").minor(),
            );
        }
        let end = protection_ends_at(pod)?;
        let (reason, message) = if now < end {
            ("DoNotDisruptUntil", format!("{DO_NOT_DISRUPT} protects the pod until {end:.0}"))
        } else {
            (
                "DoNotDisruptGracePeriodElapsed",
                format!("{DO_NOT_DISRUPT} ran out at {end:.0}, so the pod may be evicted"),
            )
        };
        Some(Self::on_pod(pod, Severity::Normal, reason, message).once_for(end).minor())
    }
}

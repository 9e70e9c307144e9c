//! EventBridge events that concern an instance.

use jiff::Timestamp;
use serde_json::Value;

use crate::state::record::rows::NoticeKind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub(crate) kind: NoticeKind,
    pub(crate) instance_ids: Vec<String>,
    pub(crate) time: Option<Timestamp>,
}

fn is_instance_id(text: &str) -> bool {
    text.len() <= 64
        && text
            .strip_prefix("i-")
            .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_alphanumeric()))
}

impl Announcement {
    /// The error says why the event calls for nothing.
    pub fn from_event(source: &str, detail_type: &str, detail: &Value) -> Result<Self, String> {
        let mut ids = vec![&detail["instance-id"]];
        let kind = match (source, detail_type) {
            ("aws.ec2", "EC2 Spot Instance Interruption Warning") => NoticeKind::SpotInterrupted,
            ("aws.ec2", "EC2 Instance Rebalance Recommendation") => NoticeKind::SpotRebalanceRecommendation,
            ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => {
                NoticeKind::CapacityReservationInstanceInterrupted
            }
            ("aws.ec2", "EC2 Instance State-change Notification") => match detail["state"].as_str() {
                Some("stopping" | "stopped") => NoticeKind::InstanceStopping,
                Some("shutting-down" | "terminated") => NoticeKind::InstanceTerminating,
                _ => return Err("the instance is not stopping or terminating".to_owned()),
            },
            ("aws.health", "AWS Health Event") => {
                if detail["service"] != "EC2" || detail["eventTypeCategory"] != "scheduledChange" {
                    return Err("it is not a scheduled change of EC2".to_owned());
                }
                let entities = detail["affectedEntities"].as_array().into_iter().flatten();
                ids = entities.map(|entity| &entity["entityValue"]).collect();
                NoticeKind::ScheduledChange
            }
            _ => return Err(format!("Tenon does not act on {detail_type:.100} from {source:.100}")),
        };
        let mut instance_ids: Vec<String> =
            ids.into_iter().filter_map(Value::as_str).filter(|id| is_instance_id(id)).map(str::to_owned).collect();
        instance_ids.sort();
        instance_ids.dedup();
        if instance_ids.is_empty() {
            Err("it names no instance".to_owned())
        } else {
            Ok(Self { kind, instance_ids, time: None })
        }
    }

    /// With the time of the event, by which a metric measures how long it was on its way.
    pub fn made_at(self, time: Option<Timestamp>) -> Self {
        Self { time, ..self }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn one_health_event_can_name_many_instances() {
        let entities = ["i-2", "vol-1", "i-1", "i-2"].map(|id| json!({"entityValue": id}));
        let detail = json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "affectedEntities": entities});
        let announcement = Announcement::from_event("aws.health", "AWS Health Event", &detail).unwrap();
        assert_eq!(announcement.kind, NoticeKind::ScheduledChange);
        assert_eq!(announcement.instance_ids, ["i-1", "i-2"]);
    }

    #[test]
    fn only_states_on_the_way_down_count() {
        let kind = |state| {
            let detail = json!({"instance-id": "i-1", "state": state});
            Announcement::from_event("aws.ec2", "EC2 Instance State-change Notification", &detail)
                .map(|found| found.kind)
        };
        assert_eq!(kind("stopping"), Ok(NoticeKind::InstanceStopping));
        assert_eq!(kind("terminated"), Ok(NoticeKind::InstanceTerminating));
        assert!(kind("running").is_err() && kind("pending").is_err());
    }

    #[test]
    fn a_detail_of_any_other_shape_names_no_instance() {
        let long = format!("i-{}", "a".repeat(2000));
        for detail in [
            json!(null),
            json!([]),
            json!({"instance-id": 7}),
            json!({"instance-id": "i-"}),
            json!({"instance-id": long}),
        ] {
            let result = Announcement::from_event("aws.ec2", "EC2 Spot Instance Interruption Warning", &detail);
            assert_eq!(result, Err("it names no instance".to_owned()));
        }
    }
}

//! The series of each object's conditions, and of its deletion.

use super::sources::Sources;
use crate::ports::object::Kind;
use crate::series::Scrape;
use crate::state::counting::seconds_between;
use crate::state::transitions::Conditioned;

pub(super) fn add(scrape: &mut Scrape, sources: &Sources<'_>, each_node: bool) {
    let mut kinds = vec![Kind::NodePool, Kind::NodeClass];
    if each_node {
        kinds.extend([Kind::Node, Kind::NodeClaim]);
    }
    let objects = kinds.into_iter().flat_map(|kind| sources.view.objects(kind));
    for object in objects.filter_map(Conditioned::of) {
        let (name, families) = (&*object.metadata.name, object.families);
        for condition in &object.conditions {
            let labels = object.labels(&[name, condition.kind, condition.status, condition.reason]);
            scrape.add(&families.count, &labels, 1.0);
            if let Some(since) = condition.since {
                scrape.add(&families.current_status, &labels, seconds_between(since, sources.now));
            }
        }
        if let Some(since) = object.metadata.deletion_timestamp {
            scrape.add(&families.terminating, &object.labels(&[name]), seconds_between(since, sources.now));
        }
    }
}

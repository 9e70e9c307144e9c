//! The series of each object's conditions, and of its deletion.

use super::sources::Sources;
use crate::ports::object::Kind;
use crate::series::Scrape;
use crate::state::counting::seconds_between;
use crate::state::transitions::Conditioned;

pub(super) fn add(scrape: &mut Scrape, sources: &Sources<'_>, each_node: bool) {
    let of_nodes = [Kind::Node, Kind::NodeClaim].into_iter().filter(|_| each_node);
    let objects = [Kind::NodePool, Kind::NodeClass].into_iter().chain(of_nodes).flat_map(|it| sources.view.objects(it));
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

//! Builds the series from a listing of the cluster and from the table. It needs no lease, and writes nothing.

use jiff::Timestamp;
use tenon_api::NodeOverlay;
use tenon_machines::Catalog;

use super::build::scrape;
use super::detail::Detail;
use super::sources::Sources;
use crate::Error;
use crate::lease::read_term;
use crate::ports::object::{Kind, Object};
use crate::ports::store::Store;
use crate::series::Scrape;
use crate::state::View;
use crate::state::record::rows::StoredDirective;
use crate::state::record::{Partition, Record};

/// The kinds of object that the series are built from.
pub const KINDS: [Kind; 6] =
    [Kind::NodePool, Kind::NodeClass, Kind::NodeOverlay, Kind::NodeClaim, Kind::Node, Kind::Pod];

/// `objects` are all of the cluster's that are of the [`KINDS`].
pub async fn read_metrics(
    store: &dyn Store,
    objects: Vec<Object>,
    catalog: &Catalog,
    detail: Detail,
    now: Timestamp,
) -> Result<Scrape, Error> {
    let (record, directives) = futures::try_join!(Record::load(store), Partition::<StoredDirective>::load(store))?;
    let term = read_term(store).await?.unwrap_or_default();
    let mut view = View::default();
    objects.into_iter().for_each(|object| view.set(object));
    let overlays = view.objects(Kind::NodeOverlay).filter_map(|object| match object {
        Object::NodeOverlay(overlay) if overlay.validate().is_empty() => Some(NodeOverlay::clone(overlay)),
        _ => None,
    });
    view.snapshot.set_overlays(overlays.collect());
    let sources = Sources {
        now,
        view: &view,
        record: &record,
        catalog,
        directive: directives.directive(),
        last_pass_at: term.last_pass_at,
        is_observing: term.observing.is_some(),
        is_synced: true,
    };
    Ok(scrape(&sources, detail))
}

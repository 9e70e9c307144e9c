//! ProvisioningRequests, with their PodTemplates and their bookings, in the planner's terms.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tenon_api::k8s::{ObjectKey, Pod};
use tenon_api::{Duration, ProvisioningRequest};
use tenon_planner::{Request, RequestState};

use crate::ports::cluster::{Cluster, ClusterResult};
use crate::ports::object::{Kind, Object};
use crate::state::record::Record;
use crate::state::{Chore, Next, State, View};
use crate::time::seconds;

const READ_AGAIN_AFTER: Duration = seconds(10);

/// A request's UID and the key of one of its templates. Two requests may have meant different templates of one name.
type TemplateUse = (String, ObjectKey);
pub(crate) type TemplateAnswer = (TemplateUse, ClusterResult<Option<Object>>);

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum TemplateFault {
    #[error("its PodTemplate {0} has yet to be read")]
    Unread(ObjectKey),
    #[error("its PodTemplate {0} does not exist")]
    NotFound(ObjectKey),
    #[error("its PodTemplate {0} cannot be read: {1}")]
    Unreadable(ObjectKey, String),
}

/// A template that has been read is kept for as long as its request is open.
#[derive(Default)]
pub(crate) struct Requests {
    templates: BTreeMap<TemplateUse, Result<Pod, TemplateFault>>,
}

/// The requests that Tenon serves, the oldest first.
pub(crate) fn served_requests(view: &View) -> Vec<Arc<ProvisioningRequest>> {
    let served = view.objects(Kind::ProvisioningRequest).filter_map(|object| match object {
        Object::ProvisioningRequest(it) if it.is_served() && !it.metadata.is_deleting() => Some(Arc::clone(it)),
        _ => None,
    });
    let mut served: Vec<_> = served.collect();
    served.sort_by_key(|request| request.metadata.creation_timestamp);
    served
}

fn template_use(request: &ProvisioningRequest, name: &str) -> TemplateUse {
    (request.metadata.uid.clone(), ObjectKey::new(&request.metadata.namespace, name))
}

impl Requests {
    fn template(&self, request: &ProvisioningRequest, name: &str) -> Result<&Pod, TemplateFault> {
        let wanted = template_use(request, name);
        let found = self.templates.get(&wanted).ok_or(TemplateFault::Unread(wanted.1))?;
        found.as_ref().map_err(Clone::clone)
    }

    pub fn template_fault(&self, request: &ProvisioningRequest) -> Option<TemplateFault> {
        request.template_names().find_map(|name| self.template(request, name).err())
    }

    pub(super) fn refresh(&mut self, state: &mut State<'_>) {
        let mut open = served_requests(state.view);
        if !(open.is_empty() && state.record.bookings.is_empty() && state.view.snapshot.requests().is_empty()) {
            state.agenda.wake(Chore::Provision);
        }
        open.retain(|request| request.outcome().is_none() && request.validate().is_empty());
        let wanted: BTreeSet<_> =
            open.iter().flat_map(|request| request.template_names().map(|name| template_use(request, name))).collect();
        self.templates.retain(|known, _| wanted.contains(known));
        for new in wanted {
            self.templates.entry(new).or_insert_with_key(|(_, key)| {
                state.agenda.wake(Chore::RequestTemplates);
                Err(TemplateFault::Unread(key.clone()))
            });
        }
    }

    /// Returns nothing if there is nothing to read.
    pub(super) fn read_templates(
        &self,
        cluster: &Arc<dyn Cluster>,
    ) -> Option<impl Future<Output = Vec<TemplateAnswer>> + use<>> {
        let read = |(wanted, _): (&TemplateUse, _)| {
            let (cluster, wanted) = (cluster.clone(), wanted.clone());
            async move { (wanted.clone(), cluster.get(Kind::PodTemplate, &wanted.1).await) }
        };
        let reads: Vec<_> = self.templates.iter().filter(|(_, found)| found.is_err()).map(read).collect();
        if reads.is_empty() { None } else { Some(stream::iter(reads).buffered(8).collect()) }
    }

    pub(super) fn take_templates(&mut self, answers: Vec<TemplateAnswer>, state: &mut State<'_>) -> Next {
        for (wanted, answer) in answers {
            let Some(found) = self.templates.get_mut(&wanted) else { continue };
            *found = match answer {
                Ok(Some(Object::Blueprint(_, blueprint))) => Ok(blueprint.template.clone()),
                Ok(Some(Object::Unreadable(object))) => Err(TemplateFault::Unreadable(wanted.1, object.error.clone())),
                Ok(_) => Err(TemplateFault::NotFound(wanted.1)),
                Err(error) => Err(TemplateFault::Unreadable(wanted.1, error.to_string())),
            };
        }
        state.agenda.wake(Chore::Provision);
        if self.templates.values().any(Result::is_err) {
            Next::At(READ_AGAIN_AFTER.after(state.now))
        } else {
            Next::Done
        }
    }

    /// Brings the snapshot's requests in line with the view and the record. A node changes its name there as it joins,
    /// so this comes before every plan.
    pub fn project(&self, state: &mut State<'_>) {
        let (served, record) = (served_requests(state.view), &*state.record);
        let mut requests: Vec<Request> = served.iter().filter_map(|object| self.resolve(object, record)).collect();
        // An ended request matters only to pods that still name it.
        requests.retain(|it| !it.pod_sets.is_empty() || state.view.snapshot.consumers_of(&it.key).next().is_some());
        if requests != state.view.snapshot.requests() {
            state.view.snapshot.set_requests(requests);
            state.agenda.snapshot_changed();
        }
    }

    fn resolve(&self, object: &ProvisioningRequest, record: &Record) -> Option<Request> {
        let uid = &object.metadata.uid;
        let booking = record.bookings.copy_of(uid);
        if let Some(outcome) = object.outcome().or(booking.outcome.as_ref()) {
            return Request::ended(object.metadata.key(), outcome);
        }
        if !object.validate().is_empty() {
            return None;
        }
        let mut request =
            Request::new(object, |name| self.template(object, name).cloned().map_err(|it| it.to_string()));
        if record.bookings.is_unreadable(uid) {
            request.state = RequestState::Blocked("its item in Tenon's table cannot be read".to_owned());
        } else if booking.provisioned_at.is_some() && !request.is_blocked() {
            (request.state, request.promised_zone) = (RequestState::Provisioned, booking.zone);
        }
        (request.rooms, request.failed_zones) = (booking.rooms, booking.failed_zones);
        for room in &mut request.rooms {
            if let Some(claim) = record.claim(&room.node) {
                room.node = claim.node_or_name().to_owned();
            }
        }
        let own = record.claims_of_request(uid).filter(|claim| claim.ending.is_none());
        request.own_nodes = own.map(|claim| claim.node_or_name().to_owned()).collect();
        Some(request)
    }
}

//! Pools, classes, buffers and the directive, resolved: what is ready, and what the rest waits for.
//!
//! | Module | Holds |
//! |---|---|
//! | `environment` | The catalogue and the cluster's coordinates |
//! | `classes`, `learning` | What each EC2NodeClass can launch, corrected by what its nodes report |
//! | [`devices`] | What DRA drivers have published on real nodes |
//! | `addresses` | What a new node takes from its subnet |
//! | `pools`, [`health`] | Which NodePools may launch, and how their launches and moves have gone |
//! | `shared_types` | The types of a pool that shares its GPUs |
//! | `offerings` | Offerings that have just failed |
//! | `zonal_shift` | Zones that AWS has shifted the cluster away from |
//! | `buffers` | The size of each CapacityBuffer |
//! | `requests` | The pods and the booked room of each ProvisioningRequest |
//! | `karpenter_leases` | Whether Karpenter is running |

mod addresses;
mod buffers;
mod classes;
pub(crate) mod devices;
mod environment;
pub(crate) mod health;
mod karpenter_leases;
mod learning;
mod offerings;
mod pools;
mod requests;
mod shared_types;
mod zonal_shift;

use std::collections::BTreeSet;

pub(crate) use buffers::BUFFER_READY;
use buffers::{Buffers, SourceAnswer};
pub(crate) use classes::Classes;
use classes::Resolution;
use environment::{Environment, fetch_catalog};
use karpenter_leases::KarpenterLeases;
use offerings::UnavailableOfferings;
pub(crate) use offerings::{Refusal, all_offerings};
pub(crate) use pools::AWAKE;
use pools::Pools;
use requests::{Requests, TemplateAnswer};
pub(crate) use requests::{TemplateFault, served_requests};
use tenon_api::OfferingKey;
use tenon_api::k8s::Node;
use tenon_machines::{Catalog, ClusterInfo};
pub(crate) use zonal_shift::ZONAL_SHIFT;
use zonal_shift::ZonalShift;

use crate::catalog::Stamp;
use crate::ports::Ports;
use crate::state::record::blocked::BlockedOfferings;
use crate::state::record::claim::Claim;
use crate::state::record::rows::{Directive, StoredDirective};
use crate::state::record::{Partition, Record};
use crate::state::{Agenda, Chore, Next, State, Tasks};
use crate::time::seconds;
use crate::{Error, Settings};

/// It outlasts a term, since none of it was decided by the holder of the lease.
pub(crate) struct Config {
    ports: Ports,
    region: String,
    pub directive: Directive,
    /// Tenon changes nothing, because Karpenter is running or this is a dry run.
    is_observing: bool,
    pub karpenter_leases: KarpenterLeases,
    pub environment: Environment,
    pub classes: Classes,
    pub pools: Pools,
    pub buffers: Buffers,
    pub requests: Requests,
    heeds_zonal_shifts: bool,
    pub zonal_shift: ZonalShift,
    unavailable: UnavailableOfferings,
    pub tasks: Tasks<ConfigAnswer>,
}

/// The result of a read in the background. A read that failed brings nothing, and the last result stays in force.
pub(crate) enum ConfigAnswer {
    Catalog(Option<Box<(Stamp, Catalog)>>),
    ClusterInfo(Option<ClusterInfo>),
    ZonalShift(Option<BTreeSet<String>>),
    Class(Box<Resolution>),
    BufferSources(Vec<SourceAnswer>),
    RequestTemplates(Vec<TemplateAnswer>),
}

impl Config {
    pub fn new(ports: Ports, settings: &Settings) -> Self {
        let (directive, karpenter_leases, environment, classes, pools, buffers, unavailable, tasks) =
            Default::default();
        Self {
            ports,
            region: settings.region.clone(),
            zonal_shift: ZonalShift::default(),
            heeds_zonal_shifts: settings.zonal_shift,
            directive,
            is_observing: false,
            karpenter_leases,
            environment,
            classes,
            pools,
            buffers,
            requests: Requests::default(),
            unavailable,
            tasks,
        }
    }

    /// Brings the planner's snapshot in line with the configuration objects in the view.
    pub fn refresh(&mut self, state: &mut State<'_>) -> Next {
        let classes = self.refresh_classes(state);
        let pools = self.pools.refresh(&self.classes, state);
        self.pools.refresh_overlays(state);
        let (_, devices) = devices::tell_planner(state);
        self.buffers.refresh(state);
        self.requests.refresh(state);
        if self.zonal_shift.name_zones(&self.classes) {
            tracing::warn!(zones = ?self.zonal_shift.zones, "the zones that are shifted away from have changed");
            state.wake_claims(|_| true);
            state.agenda.wake(Chore::Moves);
            state.agenda.wake(Chore::Relocation);
        }
        let offerings = self.refresh_offerings(state);
        state.agenda.wake(Chore::Status);
        classes.or(pools).or(devices).or(offerings)
    }

    fn refresh_classes(&mut self, state: &State<'_>) -> Next {
        self.classes.follow_view(state.view, &self.environment.cluster);
        let (lookups, next) = self.classes.start_due_lookups(&self.environment.cluster, self.may_create(), state.now);
        for lookup in lookups {
            let cloud = self.ports.cloud.clone();
            self.tasks
                .spawn(Chore::Configuration, async move { ConfigAnswer::Class(Box::new(lookup.run(&*cloud).await)) });
        }
        self.classes.derive_instance_types(&self.environment.catalog, state);
        next
    }

    /// For a change that the plan of this very pass must see.
    fn refresh_pools_now(&mut self, state: &mut State<'_>) {
        let next = self.pools.refresh(&self.classes, state);
        state.agenda.schedule(Chore::Configuration, next);
    }

    pub fn is_observing(&self) -> bool {
        self.is_observing
    }

    /// The classes are looked up again, since an observer's lookups create no instance profile.
    pub fn set_observing(&mut self, is_observing: bool) {
        self.is_observing = is_observing;
        self.classes.clear();
    }

    fn may_create(&self) -> bool {
        !self.is_observing && self.directive != Directive::Uninstall
    }

    /// What a cold process needs before its first pass.
    pub async fn read_environment(&self) -> Result<[(Chore, ConfigAnswer); 2], Error> {
        let (catalog, info) = futures::join!(fetch_catalog(&self.ports, &self.region, None), self.ports.cluster.info());
        Ok([
            (Chore::ClusterInfo, ConfigAnswer::ClusterInfo(Some(info?))),
            (Chore::Catalog, ConfigAnswer::Catalog(catalog?.map(Box::new))),
        ])
    }

    pub fn read_catalog(&mut self) -> Next {
        let (ports, region, known) = (self.ports.clone(), self.region.clone(), self.environment.stamp);
        self.tasks.spawn_exclusive(Chore::Catalog, async move {
            let fetched = fetch_catalog(&ports, &region, known).await;
            let fetched = fetched.inspect_err(|error| tracing::warn!(%error, "catalogue not read"));
            ConfigAnswer::Catalog(fetched.ok().flatten().map(Box::new))
        });
        Next::Done
    }

    pub fn read_cluster_info(&mut self) -> Next {
        let cluster = self.ports.cluster.clone();
        self.tasks.spawn_exclusive(Chore::ClusterInfo, async move {
            let info = cluster.info().await.inspect_err(|error| tracing::warn!(%error, "cluster not described"));
            ConfigAnswer::ClusterInfo(info.ok())
        });
        Next::Done
    }

    /// For the start of an invocation. A shift may have begun since the last one, and its first plan must know.
    pub async fn catch_up_with_zonal_shifts(&mut self, agenda: &mut Agenda) {
        if self.heeds_zonal_shifts
            && let Some(zone_ids) = zonal_shift::read(self.ports.clone()).await
        {
            (self.zonal_shift.zone_ids, self.zonal_shift.is_read) = (zone_ids, true);
            agenda.wake(Chore::Configuration);
        }
    }

    pub fn zonal_shift_condition(&self, pool: &tenon_api::NodePool) -> Option<tenon_api::Condition> {
        if self.heeds_zonal_shifts { self.zonal_shift.condition(pool, &self.classes) } else { None }
    }

    pub fn read_zonal_shifts(&mut self) -> Next {
        if self.heeds_zonal_shifts {
            let read = zonal_shift::read(self.ports.clone());
            self.tasks.spawn_exclusive(Chore::ZonalShift, async { ConfigAnswer::ZonalShift(read.await) });
        }
        Next::Done
    }

    pub fn read_buffer_sources(&mut self) -> Next {
        if let Some(reads) = self.buffers.read_sources(&self.ports.cluster) {
            self.tasks.spawn_exclusive(Chore::BufferSources, async { ConfigAnswer::BufferSources(reads.await) });
        }
        Next::Done
    }

    pub fn read_request_templates(&mut self) -> Next {
        if let Some(reads) = self.requests.read_templates(&self.ports.cluster) {
            self.tasks.spawn_exclusive(Chore::RequestTemplates, async { ConfigAnswer::RequestTemplates(reads.await) });
        }
        Next::Done
    }

    /// Returns what comes next for the chore that asked.
    pub fn take_answer(&mut self, answer: ConfigAnswer, state: &mut State<'_>) -> Next {
        match answer {
            ConfigAnswer::Catalog(fetched) => {
                if let Some((stamp, catalog)) = fetched.map(|fetched| *fetched) {
                    self.environment.set_catalog(stamp, catalog);
                    self.classes.invalidate_instance_types();
                    state.agenda.wake(Chore::Configuration);
                }
                Next::At(self.environment.catalog_lifetime().after(state.now))
            }
            ConfigAnswer::ClusterInfo(info) => {
                environment::set_scheduler_config(self.ports.cluster.scoring(), state);
                if info.is_some_and(|info| self.environment.set_cluster(info, state.settings)) {
                    self.classes.clear();
                    state.agenda.wake(Chore::Configuration);
                }
                Next::At(environment::REFRESH.after(state.now))
            }
            ConfigAnswer::ZonalShift(zone_ids) => {
                if let Some(zone_ids) = zone_ids
                    && (zone_ids != self.zonal_shift.zone_ids || !self.zonal_shift.is_read)
                {
                    (self.zonal_shift.zone_ids, self.zonal_shift.is_read) = (zone_ids, true);
                    state.agenda.wake(Chore::Configuration);
                }
                Next::At(zonal_shift::REFRESH.after(state.now))
            }
            ConfigAnswer::Class(resolution)
                if resolution.was_asked_with(&self.environment.cluster, self.may_create()) =>
            {
                self.classes.take_resolution(*resolution, &self.environment, state)
            }
            ConfigAnswer::Class(_) => Next::Done,
            ConfigAnswer::BufferSources(answers) => self.buffers.take_sources(answers, state),
            ConfigAnswer::RequestTemplates(answers) => self.requests.take_templates(answers, state),
        }
    }

    pub fn abandon_tasks(&mut self, agenda: &mut Agenda) {
        self.classes.abandon_lookups();
        for subject in self.tasks.abandon() {
            agenda.wake(subject);
        }
    }

    /// Returns whether the directive has changed.
    pub fn take_directives(&mut self, mut read: Partition<StoredDirective>, record: &mut Record) -> bool {
        // A mark that this pass has made is not in the table yet.
        if let Some(mark) = record.directives.get(StoredDirective::CARRIED_OUT) {
            read.put(StoredDirective::CARRIED_OUT, StoredDirective::clone(mark));
        }
        let (old, directive) = (self.directive, read.directive());
        record.directives = read;
        if directive == old {
            return false;
        }
        tracing::info!(?directive, "directive changed");
        if [old, directive].contains(&Directive::Uninstall) {
            self.classes.clear();
        }
        self.directive = directive;
        true
    }

    pub fn block_offerings(&mut self, offerings: BTreeSet<OfferingKey>, state: &mut State<'_>) {
        offerings::edit(state, |blocked, now| blocked.block(offerings, now));
        self.refresh_offerings_now(state);
    }

    pub fn note_interruption(&mut self, offering: OfferingKey, state: &mut State<'_>) {
        offerings::edit(state, |blocked, now| blocked.note_interruption(offering, now));
        self.refresh_offerings_now(state);
    }

    pub fn block_all_spot(&mut self, state: &mut State<'_>) {
        offerings::edit(state, BlockedOfferings::block_all_spot);
        self.refresh_offerings_now(state);
    }

    pub fn take_refusal(&mut self, refusal: Refusal, state: &mut State<'_>) {
        offerings::edit(state, |blocked, now| blocked.take_refusal(refusal, &self.environment.catalog, now));
        self.refresh_offerings_now(state);
    }

    fn refresh_offerings(&mut self, state: &mut State<'_>) -> Next {
        self.unavailable.refresh(&self.environment.catalog, self.zonal_shift.offerings(&self.classes), state)
    }

    fn refresh_offerings_now(&mut self, state: &mut State<'_>) {
        let next = self.refresh_offerings(state);
        state.agenda.schedule(Chore::Configuration, next);
    }

    /// Counts a node that has been initialized, or with `failure` one that never will, toward its pool's health.
    pub fn note_registration(&mut self, claim: &Claim, failure: Option<&str>, state: &mut State<'_>) {
        if health::note_registration(claim, failure, state) {
            self.refresh_pools_now(state);
            state.agenda.wake(Chore::Configuration);
        }
    }

    pub fn retract_failure(&mut self, claim: &Claim, state: &mut State<'_>) {
        health::retract_failure(claim, state);
        self.refresh_pools_now(state);
        state.agenda.wake(Chore::Configuration);
    }

    /// A node reports its disk and its devices some time after it has joined, so this is called at every change.
    pub fn learn_from(&mut self, claim: &Claim, node: &Node, state: &mut State<'_>) {
        let Some(lesson) = self.classes.learn_from(claim, node, state) else { return };
        state.agenda.wake_at(Chore::Configuration, seconds(5).after(state.now));
        if lesson.is_smaller_than_expected {
            // This pass may plan again for pods that the node was meant for, and must not buy them another such.
            let next = self.refresh_classes(state);
            state.agenda.schedule(Chore::Configuration, next);
            self.refresh_pools_now(state);
        }
    }
}

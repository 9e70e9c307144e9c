//! Times the calls to EC2 that launch, describe and terminate instances, and notes which fail.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use tenon_api::{CapacityType, EC2NodeClass, Labels};
use tenon_machines::{ClusterInfo, FleetRequest, LaunchTemplate, ResolvedClass};

use crate::ports::Ports;
use crate::ports::clock::Clock;
use crate::ports::cloud::{
    Cloud, CloudErrorKind, CloudResult, DryRun, FleetOutcome, Impairment, Instance, InstanceFilter, InstanceState,
    NodeEvent, OwnedResource,
};
use crate::ports::object::{Kind, Object};
use crate::remedy::{NO_ADDRESSES, NO_CAPACITY, NO_SPOT_ROLE, QUOTA_ERRORS, UNFULFILLABLE};
use crate::series::karpenter;
use crate::state::counting::seconds_between;
use crate::state::{State, View};

const PROVIDER: &str = "aws";

enum Noted {
    Call { method: &'static str, seconds: f64 },
    Error { method: &'static str, error: &'static str },
    RefusedOffering { zone: String, capacity_type: CapacityType, reason: &'static str },
    FailedTermination { instance_id: String },
}

/// Passes every call on unchanged. The calls run in the background, so what they note waits here for a pass.
pub(crate) struct MeteredCloud {
    cloud: Arc<dyn Cloud>,
    clock: Arc<dyn Clock>,
    noted: Mutex<Vec<Noted>>,
}

impl MeteredCloud {
    pub(super) fn new(ports: &Ports) -> Self {
        Self { cloud: ports.cloud.clone(), clock: ports.clock.clone(), noted: Mutex::default() }
    }

    pub fn count_in(&self, state: &mut State<'_>) {
        for noted in std::mem::take(&mut *self.noted.lock().unwrap_or_else(PoisonError::into_inner)) {
            match noted {
                Noted::Call { method, seconds } => {
                    state.metrics().observe(&karpenter::CLOUD_CALLS, &[method, PROVIDER], seconds)
                }
                Noted::Error { method, error } => {
                    state.metrics().count(&karpenter::CLOUD_ERRORS, &[method, PROVIDER, error])
                }
                Noted::RefusedOffering { zone, capacity_type, reason } => {
                    let id = zone_id(state.view, &zone);
                    state.metrics().count(&karpenter::LAUNCH_FAILURES, &[&zone, &id, capacity_type.as_str(), reason]);
                }
                Noted::FailedTermination { instance_id } => {
                    let claim = state.record.claim_of_instance(&instance_id);
                    let zone = claim.map(|claim| claim.offering.zone.clone()).unwrap_or_default();
                    let id = zone_id(state.view, &zone);
                    state.metrics().count(&karpenter::TERMINATION_FAILURES, &[&zone, &id]);
                }
            }
        }
    }

    fn note(&self, noted: Noted) {
        self.noted.lock().unwrap_or_else(PoisonError::into_inner).push(noted);
    }

    /// The methods and the errors have the names of Karpenter's cloud provider.
    async fn time<T>(&self, method: &'static str, call: impl Future<Output = CloudResult<T>>) -> CloudResult<T> {
        let began = self.clock.now();
        let result = call.await;
        self.note(Noted::Call { method, seconds: seconds_between(began, self.clock.now()) });
        if let Err(error) = &result {
            let error = if error.kind == CloudErrorKind::NotFound { "NodeClaimNotFoundError" } else { "" };
            self.note(Noted::Error { method, error });
        }
        result
    }
}

fn zone_id(view: &View, zone: &str) -> String {
    let of_class = |object: &Object| match object {
        Object::NodeClass(class) => class.status.subnets.iter().find(|it| it.zone == zone).map(|it| it.zone_id.clone()),
        _ => None,
    };
    view.objects(Kind::NodeClass).find_map(of_class).unwrap_or_default()
}

/// Karpenter's word for one of EC2's error codes.
fn reason_of(code: &str) -> &'static str {
    const VCPU_QUOTA: &str = QUOTA_ERRORS[0];
    const SPOT_QUOTA: &str = QUOTA_ERRORS[1];
    match code {
        NO_SPOT_ROLE => "SpotSLRCreationFailed",
        NO_ADDRESSES => NO_ADDRESSES,
        VCPU_QUOTA => "VCPULimitExceeded",
        SPOT_QUOTA => "SpotQuotaExceeded",
        "MaxFleetCountExceeded" => "FleetQuotaExceeded",
        "UnauthorizedOperation" | "AccessDenied" | "AuthFailure" => "Unauthorized",
        "InvalidLaunchTemplateId.NotFound" => "LaunchTemplateNotFound",
        "InvalidAMIID.Malformed" => "InvalidAMIID",
        "InvalidAMIID.NotFound" => "AMINotFound",
        "RequestLimitExceeded" => "RequestLimitExceeded",
        "InternalError" => "InternalError",
        "PendingVerification" => "AccountPendingVerification",
        _ => "LaunchFailed",
    }
}

#[async_trait]
impl Cloud for MeteredCloud {
    async fn create_fleet(&self, token: &str, request: &FleetRequest) -> CloudResult<FleetOutcome> {
        let outcome = self.time("Create", self.cloud.create_fleet(token, request)).await?;
        for error in &outcome.errors {
            let (zone, capacity_type) = (error.zone.clone(), request.capacity_type);
            self.note(Noted::RefusedOffering { zone, capacity_type, reason: reason_of(&error.code) });
        }
        if outcome.instance.is_none() {
            let shortages = [NO_CAPACITY, UNFULFILLABLE, NO_ADDRESSES, QUOTA_ERRORS[0], QUOTA_ERRORS[1]];
            let is_shortage = outcome.errors.iter().any(|error| shortages.contains(&&*error.code));
            self.note(Noted::Error {
                method: "Create",
                error: if is_shortage { "InsufficientCapacityError" } else { "" },
            });
        }
        Ok(outcome)
    }

    async fn instances(&self, filter: InstanceFilter<'_>) -> CloudResult<Vec<Instance>> {
        let method = if matches!(filter, InstanceFilter::All) { "List" } else { "Get" };
        self.time(method, self.cloud.instances(filter)).await
    }

    async fn terminate(&self, instance_id: &str) -> CloudResult<InstanceState> {
        let result = self.time("Delete", self.cloud.terminate(instance_id)).await;
        if result.as_ref().is_err_and(|error| error.kind != CloudErrorKind::NotFound) {
            self.note(Noted::FailedTermination { instance_id: instance_id.to_owned() });
        }
        result
    }

    async fn resolve_class(&self, class: &EC2NodeClass, cluster: &ClusterInfo) -> CloudResult<ResolvedClass> {
        self.cloud.resolve_class(class, cluster).await
    }

    async fn create_template(&self, template: &LaunchTemplate) -> CloudResult<()> {
        self.cloud.create_template(template).await
    }

    async fn impairments(&self) -> CloudResult<Vec<Impairment>> {
        self.cloud.impairments().await
    }

    async fn tag_instance(&self, instance_id: &str, tags: &Labels) -> CloudResult<()> {
        self.cloud.tag_instance(instance_id, tags).await
    }

    async fn templates(&self) -> CloudResult<Vec<OwnedResource>> {
        self.cloud.templates().await
    }

    async fn delete_template(&self, name: &str) -> CloudResult<()> {
        self.cloud.delete_template(name).await
    }

    async fn profiles(&self) -> CloudResult<Vec<OwnedResource>> {
        self.cloud.profiles().await
    }

    async fn delete_profile(&self, name: &str) -> CloudResult<()> {
        self.cloud.delete_profile(name).await
    }

    async fn publish(&self, events: &[NodeEvent]) -> CloudResult<()> {
        self.cloud.publish(events).await
    }

    async fn wake(&self) -> CloudResult<()> {
        self.cloud.wake().await
    }

    async fn shifted_zone_ids(&self) -> CloudResult<BTreeSet<String>> {
        self.cloud.shifted_zone_ids().await
    }

    async fn dry_run(&self, call: DryRun<'_>) -> CloudResult<()> {
        self.cloud.dry_run(call).await
    }
}

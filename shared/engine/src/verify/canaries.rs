//! Canaries that have been asked for: how far they have come, and the two trials that are made on one that runs.

use tenon_api::k8s::ObjectKey;

use super::access::call;
use super::messages::{Finding, Progress};
use crate::Error;
use crate::ports::Ports;
use crate::ports::cloud::{CloudResult, FleetOutcome, InstanceFilter, InstanceState};
use crate::ports::object::{Kind, Object};
use crate::state::record::claim::{Claim, verify_until};
use crate::state::record::document::{Document, decode};
use crate::state::record::rows::{TERMINATION_NOTICED, Tombstone};

const REPORT_IT: &str = "Please send this report to Tenon's maintainers.";

async fn read<T: Document>(ports: &Ports, name: &str) -> Result<Option<T>, Error> {
    ports.store.get(&T::key(name)).await?.as_ref().map(decode).transpose()
}

/// No other claim is ever touched, whoever invokes the function.
async fn running_canary(ports: &Ports, name: &str) -> Result<Result<Claim, Finding>, Error> {
    let is_running_canary = |claim: &Claim| verify_until(&claim.annotations).is_some() && claim.ending.is_none();
    let claim = read::<Claim>(ports, name).await?.filter(is_running_canary);
    Ok(claim.ok_or_else(|| Finding::failure(format_args!("{name} is not a running canary"), "Run it again.")))
}

/// Also returns the names of their launch templates.
pub(super) async fn inspect(ports: &Ports, names: &[String]) -> Result<(Vec<Progress>, Vec<String>), Error> {
    let mut instances = ports.cloud.instances(InstanceFilter::Claims(names)).await?;
    instances.retain(|instance| instance.state != InstanceState::Terminated);
    let (mut all, mut templates) = (Vec::new(), Vec::new());
    for name in names {
        // A claim's tombstone is written no later than its deletion.
        let (claim, tombstone) = (read::<Claim>(ports, name).await?, read::<Tombstone>(ports, name).await?);
        let object = ports.cluster.get(Kind::NodeClaim, &ObjectKey::new("", name)).await?;
        let is_listed = instances.iter().any(|it| it.tags.get(tenon_api::labels::CLAIM_TAG) == Some(name));
        let mut progress = Progress { name: name.clone(), is_listed, ..Progress::default() };
        progress.is_gone = claim.is_none() && object.is_none() && !is_listed;
        progress.end_message = tombstone.map(|tombstone| tombstone.message);
        if let Some(Object::NodeClaim(object)) = &object {
            let unmet = object.status.conditions.iter().find(|condition| !condition.is_true());
            progress.waits_for = unmet.map(|condition| condition.message.clone());
        }
        if let Some(claim) = claim {
            let launch = claim.launch.as_ref().or(claim.answered_launch.as_deref());
            templates.extend(launch.iter().flat_map(|launch| &launch.request.configs).map(|it| it.template.clone()));
            if let Some(instance) = &claim.instance {
                progress.launch_seconds = Some(instance.launched_at.duration_since(claim.created_at).as_secs());
                progress.age_seconds = ports.clock.now().duration_since(instance.launched_at).as_secs();
            }
            progress.node = if claim.initialized_at.is_some() { claim.node_name } else { None };
            progress.end_message = claim.ending.map(|ending| ending.message).or(progress.end_message);
        }
        progress.ended_by_event = progress.end_message.as_deref() == Some(TERMINATION_NOTICED);
        all.push(progress);
    }
    Ok((all, templates))
}

/// A second instance would carry the claim's tag, so the holder of the lease would terminate it as a stray.
pub(super) async fn replay_token(ports: &Ports, name: &str) -> Result<Vec<Finding>, Error> {
    let claim = match running_canary(ports, name).await? {
        Ok(claim) => claim,
        Err(finding) => return Ok(vec![finding]),
    };
    let (Some(launch), Some(instance)) = (&claim.answered_launch, &claim.instance) else {
        return Ok(vec![Finding::warning("the canary has no client token to replay", "Run it again.")]);
    };
    let age = ports.clock.now().duration_since(instance.launched_at).as_secs();
    let outcome = ports.cloud.create_fleet(&launch.token, &launch.request).await;
    let finding = judge_replay(outcome, &instance.id);
    Ok(vec![finding.about(format_args!("a client token, replayed after {age} s"))])
}

fn judge_replay(outcome: CloudResult<FleetOutcome>, first_instance: &str) -> Finding {
    match outcome {
        Ok(FleetOutcome { instance: Some(instance), .. }) if instance.id == first_instance => {
            Finding::pass("EC2 launched nothing, and named the same instance")
        }
        Ok(FleetOutcome { instance: Some(_), .. }) => {
            Finding::failure("EC2 launched a second instance, which Tenon will terminate", REPORT_IT)
        }
        Ok(FleetOutcome { errors, .. }) => match errors.first() {
            None => Finding::warning("EC2 named no instance, so Tenon must find one by its tag", REPORT_IT),
            Some(error) => Finding::warning(format_args!("EC2 answered {}: {}", error.code, error.message), REPORT_IT),
        },
        Err(error) => Finding::failure(error, REPORT_IT),
    }
}

pub(super) async fn terminate(ports: &Ports, name: &str) -> Result<Result<(), Finding>, Error> {
    let claim = match running_canary(ports, name).await? {
        Ok(claim) => claim,
        Err(finding) => return Ok(Err(finding)),
    };
    let tagged = ports.cloud.instances(InstanceFilter::Claims(std::slice::from_ref(&claim.name))).await?;
    let Some(instance) = tagged.iter().find(|instance| Some(&*instance.id) == claim.instance_id()) else {
        return Ok(Err(Finding::failure(format_args!("EC2 does not list the instance of {name}"), "Run it again.")));
    };
    let finding = call("ec2:TerminateInstances", ports.cloud.terminate(&instance.id).await);
    Ok(if finding.is_failure() { Err(finding) } else { Ok(()) })
}

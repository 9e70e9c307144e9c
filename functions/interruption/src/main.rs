//! The interruption function: SQS batches of EventBridge events, or one such event.

use aws_lambda_events::eventbridge::EventBridgeEvent;
use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent};
use jiff::{SignedDuration, Timestamp};
use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde_json::Value;
use tenon_engine::ports::Ports;
use tenon_engine::{Announcement, Settings, handle_interruption};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, ports) = &tenon_runtime::start().await?;
    lambda_runtime::run(service_fn(|event| answer(ports, &config.settings, event))).await
}

async fn answer(ports: &Ports, settings: &Settings, event: LambdaEvent<Value>) -> Result<SqsBatchResponse, String> {
    // Stop before the deadline, because SQS would deliver the whole batch again after a timeout.
    let give_up_at = tenon_runtime::deadline(&event.context) - SignedDuration::from_millis(500);
    let handle = |body: Option<Value>| async move {
        let announcement = match decode(body) {
            Ok(announcement) => announcement,
            Err(reason) => {
                tracing::info!(reason, "message ignored");
                return Ok(());
            }
        };
        tokio::select! {
            handled = handle_interruption(ports, settings, &announcement) => handled.map(drop).map_err(|error| error.to_string()),
            () = ports.clock.sleep_until(give_up_at) => Err("the invocation ran out of time".to_owned()),
        }
    };
    let mut response = SqsBatchResponse::default();
    if event.payload.get("Records").is_none() {
        return handle(Some(event.payload)).await.map(|()| response);
    }
    let batch: SqsEvent =
        serde_json::from_value(event.payload).map_err(|error| format!("not an SQS batch: {error}"))?;
    let bodies = batch.records.iter().map(|message| serde_json::from_str(message.body.as_deref()?).ok());
    for (message, result) in batch.records.iter().zip(futures::future::join_all(bodies.map(handle)).await) {
        if let Err(error) = result {
            tracing::warn!(message_id = message.message_id, error, "message returned for retry");
            response.add_failure(message.message_id.clone().unwrap_or_default());
        }
    }
    Ok(response)
}

fn decode(body: Option<Value>) -> Result<Announcement, String> {
    let event: EventBridgeEvent =
        serde_json::from_value(body.ok_or("it is not JSON")?).map_err(|_| "it is not an EventBridge event")?;
    if event.version.as_deref().is_some_and(|version| version != "0") {
        return Err("its version is not 0".to_owned());
    }
    let time = event.time.and_then(|time| Timestamp::from_second(time.timestamp()).ok());
    Ok(Announcement::from_event(&event.source, &event.detail_type, &event.detail)?.made_at(time))
}

//! The tick function: observe, decide, act.

use lambda_runtime::{Error, LambdaEvent, service_fn};
use serde::Deserialize;
use serde_json::{Value, json};
use tenon_engine::{Engine, verify};
use tokio::sync::Mutex;

// One thread is enough, because Lambda gives the function a share of one core.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (config, ports, remote_write) = &tenon_runtime::start_with_remote_write().await?;
    let (cluster, by_pool) = (config.settings.cluster.clone(), config.cloudwatch_by_pool);
    let mut engine = Engine::new(ports.clone(), config.settings.clone(), tenon_runtime::random_seed());
    engine.on_metrics(move |metrics| {
        tenon_runtime::print_metrics(&cluster, metrics);
        if by_pool {
            tenon_runtime::print_pool_metrics(&cluster, metrics);
        }
    });
    if let Some(endpoint) = remote_write {
        engine.push_metrics_to(endpoint.clone(), config.push.clone());
    }
    let engine = &Mutex::new(engine);
    lambda_runtime::run(service_fn(|event: LambdaEvent<Value>| async move {
        // Any other event only asks for a tick, whatever it holds.
        let answer = if let Some(step) = event.payload.get(verify::EVENT_KEY) {
            let step =
                verify::Step::deserialize(step).map_err(|error| format!("not a step of tenon verify: {error}"))?;
            verify::run(ports, &config.settings, &step).await.map(|answer| json!(answer))
        } else {
            engine.lock().await.tick(tenon_runtime::deadline(&event.context)).await.map(|report| json!(report))
        };
        answer.map_err(|error| error.to_string())
    }))
    .await
}

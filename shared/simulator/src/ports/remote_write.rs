//! Remote write. It draws no random number, so a story goes the same way with it and without.

use async_trait::async_trait;
use jiff::Timestamp;
use tenon_engine::ports::remote_write::{RemoteWrite, Sample};

use super::process::Process;

#[async_trait]
impl RemoteWrite for Process {
    async fn write(&self, samples: &[Sample], time: Timestamp) -> Result<(), String> {
        let delay = self.shared.lock().prometheus.as_ref().map(|prometheus| prometheus.delay);
        self.pause(delay.unwrap_or_default()).await;
        self.shared.lock().prometheus.as_mut().ok_or("connection refused")?.store(samples, time)
    }
}

//! A Prometheus that takes samples by remote write.

use async_trait::async_trait;
use jiff::Timestamp;

use crate::series::Series;

#[derive(Clone, Debug)]
pub struct Sample {
    pub series: Series,
    /// There is none if the series has ended, and must be marked stale.
    pub value: Option<f64>,
}

/// A call may take any time, but never holds the thread for long, and is given up if its future is dropped.
#[async_trait]
pub trait RemoteWrite: Send + Sync {
    /// Sends each sample once. After an error some may have been stored. The error's words hold no secret.
    async fn write(&self, samples: &[Sample], time: Timestamp) -> Result<(), String>;
}

//! Finds the cluster through EKS, or through a kubeconfig in Parameter Store.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use jiff::Timestamp;
use tenon_api::Scoring;
use tenon_aws::Aws;
use tenon_engine::ports::cloud::CloudError;
use tenon_engine::ports::cluster::{ClusterError, ClusterResult};
use tenon_kubernetes::{Access, Location};

pub(crate) struct AwsAccess {
    pub aws: Arc<Aws>,
    pub kubeconfig_parameter: Option<String>,
    /// From the last description of the cluster.
    pub scoring: Mutex<Option<Scoring>>,
}

fn failed(step: &str) -> impl FnOnce(CloudError) -> ClusterError {
    move |error| ClusterError::unanswered(format!("{step}: {error}"))
}

#[async_trait]
impl Access for AwsAccess {
    async fn locate(&self) -> ClusterResult<Location> {
        match &self.kubeconfig_parameter {
            Some(name) => {
                self.aws.parameter(name).await.map(Location::Kubeconfig).map_err(failed("reading the kubeconfig"))
            }
            None => {
                let described = self.aws.describe_cluster_with_scoring().await;
                let (info, scoring) = described.map_err(failed("describing the EKS cluster"))?;
                *self.scoring.lock().unwrap_or_else(PoisonError::into_inner) = scoring;
                Ok(Location::Eks(info))
            }
        }
    }

    fn scoring(&self) -> Option<Scoring> {
        self.scoring.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn token(&self) -> ClusterResult<(String, Timestamp)> {
        self.aws.eks_token(Timestamp::now()).await.map_err(failed("signing an EKS token"))
    }
}

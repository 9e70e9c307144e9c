//! Describes an EKS cluster, and makes a bearer token for its API server.

use std::time::Duration;

use aws_sdk_eks::types::{ScoringStrategy, ScoringStrategyType};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use tenon_api::Scoring;
use tenon_api::scheduler_config::Strategy;
use tenon_engine::ports::cloud::CloudResult;
use tenon_machines::ClusterInfo;

use crate::clients::Aws;
use crate::error;
use crate::signing::Signer;

/// EKS accepts a token for 15 minutes, whatever its URL says.
const TOKEN_USE: SignedDuration = SignedDuration::from_mins(10);
const CREDENTIALS_MARGIN: SignedDuration = SignedDuration::from_mins(1);

fn scoring_of(described: ScoringStrategy) -> Option<Scoring> {
    let strategy = match described.r#type? {
        ScoringStrategyType::LeastAllocated => Strategy::LeastAllocated,
        ScoringStrategyType::MostAllocated => Strategy::MostAllocated,
        other => {
            tracing::warn!(
                strategy = other.as_str(),
                "the scheduler's scoring is unknown, and taken as LeastAllocated"
            );
            return None;
        }
    };
    let resources = described.resources.into_iter().flatten();
    let weights = resources.filter_map(|it| Some((it.name?, it.weight.unwrap_or(1).clamp(1, 100).unsigned_abs())));
    Some(Scoring::new(strategy, weights.collect()))
}

impl Aws {
    pub(crate) async fn eks_cluster(&self) -> CloudResult<aws_sdk_eks::types::Cluster> {
        let request = aws_sdk_eks::Client::new(&self.config).describe_cluster().name(&self.settings.cluster);
        let output = request.send().await.map_err(error::from_sdk)?;
        output.cluster.ok_or_else(|| error::malformed("the cluster"))
    }

    /// Fills in everything but the DNS address, which only the cluster knows.
    pub async fn describe_cluster(&self) -> CloudResult<ClusterInfo> {
        Ok(self.describe_cluster_with_scoring().await?.0)
    }

    /// As [`Self::describe_cluster`], and with the scheduler's scoring if EKS gives one that Tenon knows.
    pub async fn describe_cluster_with_scoring(&self) -> CloudResult<(ClusterInfo, Option<Scoring>)> {
        let cluster = self.eks_cluster().await?;
        let strategy = cluster.kube_scheduler_config.and_then(|config| config.node_resources_fit?.scoring_strategy);
        let authority = cluster.certificate_authority.and_then(|authority| authority.data);
        let info = ClusterInfo {
            name: self.settings.cluster.clone(),
            version: cluster.version.unwrap_or_default(),
            endpoint: cluster.endpoint.ok_or_else(|| error::malformed("an endpoint; is the cluster active yet?"))?,
            certificate_authority: authority.ok_or_else(|| error::malformed("the cluster's certificate"))?,
            service_cidr: cluster
                .kubernetes_network_config
                .and_then(|net| net.service_ipv4_cidr.or(net.service_ipv6_cidr)),
            ..ClusterInfo::default()
        };
        Ok((info, strategy.and_then(scoring_of)))
    }

    /// Returns a bearer token for the API server, and the time by which to get another. It makes no network call.
    pub async fn eks_token(&self, now: Timestamp) -> CloudResult<(String, Timestamp)> {
        let signer = Signer::new(self, "sts").await?;
        let url = format!("{}/?Action=GetCallerIdentity&Version=2011-06-15", signer.regional_endpoint());
        let request = http::Request::get(url).header("x-k8s-aws-id", &self.settings.cluster);
        let presigned = signer.presigned_url(request, Duration::from_secs(60), now)?;
        let expiry = signer.credentials.expiry().and_then(|expiry| Timestamp::try_from(expiry).ok());
        let lasts = expiry.map_or(TOKEN_USE, |expiry| expiry.duration_since(now) - CREDENTIALS_MARGIN);
        let renew_by = now.checked_add(lasts.clamp(SignedDuration::ZERO, TOKEN_USE)).unwrap_or(now);
        Ok((format!("k8s-aws-v1.{}", URL_SAFE_NO_PAD.encode(presigned)), renew_by))
    }
}

//! Gives remote write the function's credentials, and its token from Parameter Store.

use std::sync::Arc;

use async_trait::async_trait;
use aws_credential_types::Credentials;
use tenon_aws::Aws;
use tenon_remote_write::Secrets;

pub(crate) struct AwsSecrets(pub Arc<Aws>);

#[async_trait]
impl Secrets for AwsSecrets {
    async fn credentials(&self) -> Result<Credentials, String> {
        self.0.credentials().await.map_err(|error| error.to_string())
    }

    async fn parameter(&self, name: &str) -> Result<String, String> {
        self.0.parameter(name).await.map_err(|error| error.to_string())
    }
}

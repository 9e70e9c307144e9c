//! The SDK clients and the settings that every call uses.

use std::sync::Arc;

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use tenon_engine::ports::cloud::{CloudErrorKind, CloudResult};

use crate::error;

#[derive(Clone, Debug, Default)]
pub struct AwsSettings {
    pub cluster: String,
    /// The function that `wake` invokes.
    pub tick_function: Option<String>,
    pub event_bus: Option<String>,
}

#[derive(Clone)]
pub struct Aws {
    pub(crate) config: Arc<SdkConfig>,
    pub(crate) settings: Arc<AwsSettings>,
    pub(crate) ec2: aws_sdk_ec2::Client,
    pub(crate) iam: aws_sdk_iam::Client,
    pub(crate) ssm: aws_sdk_ssm::Client,
}

impl Aws {
    pub fn new(config: &SdkConfig, settings: AwsSettings) -> Self {
        Self {
            config: Arc::new(config.clone()),
            settings: Arc::new(settings),
            ec2: aws_sdk_ec2::Client::new(config),
            iam: aws_sdk_iam::Client::new(config),
            ssm: aws_sdk_ssm::Client::new(config),
        }
    }

    /// The value of an SSM parameter, decrypted.
    pub async fn parameter(&self, name: &str) -> CloudResult<String> {
        let request = self.ssm.get_parameter().name(name).with_decryption(true);
        let output = request.send().await.map_err(error::from_sdk)?;
        output.parameter.and_then(|parameter| parameter.value).ok_or_else(|| error::malformed("a parameter's value"))
    }

    pub async fn credentials(&self) -> CloudResult<Credentials> {
        let missing = || error::new(CloudErrorKind::Refused, "NoCredentials", "there are no AWS credentials");
        let provider = self.config.credentials_provider().ok_or_else(missing)?;
        provider.provide_credentials().await.map_err(|failure| error::transport(&failure))
    }

    pub(crate) fn region(&self) -> &str {
        self.config.region().map_or("", AsRef::as_ref)
    }
}

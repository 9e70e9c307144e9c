//! Signed calls to AWS. The EC2 SDK takes a quarter of an hour to build, which a few reads do not justify.

use std::time::{Duration, SystemTime};

use aws_config::identity::IdentityCache;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Request, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tenon_signing::{Partition, Signer};

use super::api::Api;
use super::credentials::{NotSignedIn, UserCredentials};
use super::refusal::Refusal;
use crate::error::BadInput;

const FORM: &str = "application/x-www-form-urlencoded";
/// Everything but RFC 3986's unreserved characters.
pub const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// The waits before each further try of a call that was throttled or met a server error. Every call here may be repeated.
const RETRY_WAITS: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(2)];

/// The user's AWS account, in one region.
pub struct Account {
    pub region: String,
    pub partition: Partition,
    config: SdkConfig,
    credentials: UserCredentials,
}

struct Call<'a> {
    service: &'static str,
    host: String,
    signing_region: &'a str,
    method: Method,
    path: String,
    headers: HeaderMap,
    body: String,
}

impl Account {
    pub async fn open(region: Option<&str>) -> Result<Self, BadInput> {
        Self::open_if_located(region)
            .await?
            .ok_or_else(|| BadInput::at("--region", "is required, unless AWS_REGION is set"))
    }

    /// Returns `None` if neither the argument nor the user's AWS settings give a region.
    pub async fn open_if_located(region: Option<&str>) -> Result<Option<Self>, BadInput> {
        // The providers of credentials get this client too. Calls may take longer than the functions' do: no lease
        // bounds them, and the user may be far away.
        let client = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(client.build_https())
            .timeout_config(TimeoutConfig::builder().operation_timeout(Duration::from_secs(30)).build());
        if let Some(region) = region {
            loader = loader.region(Region::new(region.to_owned()));
        }
        let config = loader.load().await;
        let Some(region) = config.region().map(ToString::to_string) else { return Ok(None) };
        // It becomes part of a host's name.
        if region.is_empty() || !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(BadInput::at("--region", format_args!("{region:?} is not a name like eu-west-1")));
        }
        let credentials = UserCredentials(config.credentials_provider().expect("the defaults include the SDK's chain"));
        Ok(Some(Self { partition: Partition::of(&region), region, config, credentials }))
    }

    pub async fn credentials(&self) -> Result<Credentials, NotSignedIn> {
        self.credentials.get().await
    }

    pub fn table(&self, name: &str) -> tenon_dynamodb::Table {
        // The SDK's own cache would give a credential process only five seconds.
        let config = aws_sdk_dynamodb::config::Builder::from(&self.config)
            .credentials_provider(self.credentials.clone())
            .identity_cache(IdentityCache::no_cache());
        tenon_dynamodb::Table::new(aws_sdk_dynamodb::Client::from_conf(config.build()), name)
    }

    pub async fn ec2(&self, action: &str, parameters: &[(String, String)]) -> anyhow::Result<String> {
        self.send(self.post("ec2", FORM, form(action, "2016-11-15", parameters))?).await
    }

    pub async fn iam(&self, action: &str, parameters: &[(String, String)]) -> anyhow::Result<String> {
        let call = self.post("iam", FORM, form(action, "2010-05-08", parameters))?;
        self.send(Call { host: self.partition.iam_host(), signing_region: self.partition.iam_region, ..call }).await
    }

    pub async fn eks(&self, path: String) -> anyhow::Result<String> {
        self.send(Call { method: Method::GET, path, ..self.post("eks", "application/json", String::new())? }).await
    }

    pub async fn kms(&self, action: &str, request: &Value) -> anyhow::Result<String> {
        self.by_target("kms", &format!("TrentService.{action}"), request).await
    }

    pub async fn service_quotas(&self, action: &str, request: &Value) -> anyhow::Result<String> {
        self.by_target("servicequotas", &format!("ServiceQuotasV20190624.{action}"), request).await
    }

    /// Waits for the function's answer, which may be its error.
    pub async fn invoke(&self, function: &str, event: &Value) -> anyhow::Result<String> {
        let path = format!("/2015-03-31/functions/{}/invocations", utf8_percent_encode(function, ESCAPED));
        self.send(Call { path, ..self.post("lambda", "application/json", event.to_string())? }).await
    }

    pub async fn list_functions(&self, marker: Option<&str>) -> anyhow::Result<String> {
        let query = marker.map(|marker| format!("?Marker={}", utf8_percent_encode(marker, ESCAPED)));
        let path = format!("/2015-03-31/functions{}", query.unwrap_or_default());
        self.send(Call { method: Method::GET, path, ..self.post("lambda", "application/json", String::new())? }).await
    }

    /// Only for the commercial partition.
    pub async fn savings_plans(&self, action: &str, request: &Value) -> anyhow::Result<String> {
        let call = self.post("savingsplans", "application/json", request.to_string())?;
        let (host, path) = ("savingsplans.amazonaws.com".to_owned(), format!("/{action}"));
        self.send(Call { host, signing_region: "us-east-1", path, ..call }).await
    }

    async fn by_target(&self, service: &'static str, target: &str, request: &Value) -> anyhow::Result<String> {
        let mut call = self.post(service, "application/x-amz-json-1.1", request.to_string())?;
        call.headers.insert("x-amz-target", target.parse()?);
        self.send(call).await
    }

    /// A POST to the root of a regional service.
    fn post(&self, service: &'static str, content_type: &str, body: String) -> anyhow::Result<Call<'_>> {
        Ok(Call {
            service,
            host: self.partition.host(service, &self.region),
            signing_region: &self.region,
            method: Method::POST,
            path: "/".to_owned(),
            headers: HeaderMap::from_iter([(CONTENT_TYPE, content_type.parse()?)]),
            body,
        })
    }

    /// An answer with an error status becomes a [`Refusal`].
    async fn send(&self, call: Call<'_>) -> anyhow::Result<String> {
        for wait in RETRY_WAITS {
            match self.send_once(&call).await {
                Err(error) if error.downcast_ref().is_some_and(Refusal::may_pass) => tokio::time::sleep(wait).await,
                outcome => return outcome,
            }
        }
        self.send_once(&call).await
    }

    async fn send_once(&self, call: &Call<'_>) -> anyhow::Result<String> {
        let base = self.config.endpoint_url().map_or_else(|| format!("https://{}", call.host), str::to_owned);
        let base = base.trim_end_matches('/');
        let uri: Uri = base.parse().map_err(|error| BadInput::at("AWS_ENDPOINT_URL", error))?;
        let request = Request::builder().method(&call.method).uri(format!("{base}{}", call.path));
        let mut request = request.body(call.body.clone())?;
        request.headers_mut().clone_from(&call.headers);
        let credentials = &self.credentials().await?;
        let signer =
            Signer { credentials, region: call.signing_region, service: call.service, time: SystemTime::now() };
        let mut request = signer.sign(request)?.map(String::into_bytes);
        // The client puts the base in front again.
        *request.uri_mut() = call.path.parse()?;
        let (head, bytes) = Api::at(call.service, uri, None)?.exchange(request).await?.into_parts();
        let text = String::from_utf8_lossy(&bytes).into_owned();
        if head.status.is_success() { Ok(text) } else { Err(Refusal::read(call.service, &head, &text).into()) }
    }
}

fn form(action: &str, version: &str, parameters: &[(String, String)]) -> String {
    let fields = parameters.iter().map(|(name, value)| format!("&{name}={}", utf8_percent_encode(value, ESCAPED)));
    format!("Action={action}&Version={version}{}", fields.collect::<String>())
}

//! Sends samples in requests of a bounded size, one after the other.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_smithy_http_client::Connector;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_runtime_api::client::http::HttpConnector;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Request};
use jiff::Timestamp;
use tenon_engine::ports::remote_write::{RemoteWrite, Sample};
use tenon_signing::Signer;
use tokio::sync::Mutex;

use crate::endpoint::{Authentication, Endpoint};
use crate::wire::encode;

/// Encoding one request holds the thread, and Amazon's service takes no more than 1 MB in one.
const SAMPLES_A_REQUEST: usize = 1000;
/// A connection that sat through a freeze of the function is likely dead.
const IDLE_LIMIT: Duration = Duration::from_secs(4);
/// The most of an endpoint's refusal that is quoted.
const LONGEST_REASON: usize = 300;

/// The errors' words hold no secret.
#[async_trait]
pub trait Secrets: Send + Sync {
    async fn credentials(&self) -> Result<Credentials, String>;

    /// The value of an SSM parameter, decrypted.
    async fn parameter(&self, name: &str) -> Result<String, String>;
}

pub struct Client {
    endpoint: Endpoint,
    secrets: Arc<dyn Secrets>,
    connector: Connector,
    /// It is kept until the endpoint refuses it, so a new one in SSM needs no deployment.
    token: Mutex<Option<String>>,
}

struct Failure {
    /// There is none if there was no answer.
    status: Option<u16>,
    message: String,
}

fn unanswered(message: impl ToString) -> Failure {
    Failure { status: None, message: message.to_string() }
}

impl Client {
    pub fn new(endpoint: Endpoint, secrets: Arc<dyn Secrets>) -> Self {
        let connector = Connector::builder().pool_idle_timeout(IDLE_LIMIT);
        let connector = connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).build();
        Self { endpoint, secrets, connector, token: Mutex::default() }
    }

    async fn send(&self, body: Vec<u8>) -> Result<(), Failure> {
        let request = Request::post(&self.endpoint.url)
            .header(CONTENT_TYPE, "application/x-protobuf")
            .header(CONTENT_ENCODING, "snappy")
            .header(USER_AGENT, concat!("tenon/", env!("CARGO_PKG_VERSION")))
            .header("x-prometheus-remote-write-version", "0.1.0");
        let (request, secret) = self.authenticate(request.body(body).map_err(unanswered)?).await?;
        let request = HttpRequest::try_from(request.map(SdkBody::from)).map_err(unanswered)?;
        let response = self.connector.call(request).await.map_err(|error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            unanswered(format!("no answer: {}", causes.last().unwrap_or(&error)))
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        if matches!(status.as_u16(), 401 | 403) {
            *self.token.lock().await = None;
        }
        let reason = reason_in(ByteStream::new(response.into_body()), &secret).await;
        Err(Failure { status: Some(status.as_u16()), message: format!("the endpoint answered {status}: {reason}") })
    }

    /// Also returns the secret that the request now carries, if any.
    async fn authenticate(&self, mut request: Request<Vec<u8>>) -> Result<(Request<Vec<u8>>, String), Failure> {
        match &self.endpoint.authentication {
            Authentication::None => Ok((request, String::new())),
            Authentication::SigV4 { region } => {
                let credentials = &self.secrets.credentials().await.map_err(unanswered)?;
                let signer = Signer { credentials, region, service: "aps", time: SystemTime::now() };
                let session_token = credentials.session_token().unwrap_or_default().to_owned();
                Ok((signer.sign_bytes(request).map_err(unanswered)?, session_token))
            }
            Authentication::Bearer { parameter } => {
                let mut kept = self.token.lock().await;
                let unusable = |problem| unanswered(format!("the token's parameter {problem}"));
                let token = match kept.take() {
                    Some(token) => token,
                    None => (self.secrets.parameter(parameter).await)
                        .map_err(|error| unusable(format!("cannot be read: {error}")))?,
                };
                let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
                    .map_err(|_| unusable("has a character that no HTTP header may have".to_owned()))?;
                header.set_sensitive(true);
                request.headers_mut().insert(AUTHORIZATION, header);
                Ok((request, kept.insert(token).trim().to_owned()))
            }
        }
    }
}

/// The start of an answer's body. A proxy may quote the request's headers there, so the secret is taken out.
async fn reason_in(mut body: ByteStream, secret: &str) -> String {
    let mut start = Vec::new();
    while start.len() < LONGEST_REASON + secret.len()
        && let Some(Ok(chunk)) = body.next().await
    {
        start.extend_from_slice(&chunk);
    }
    let mut text = String::from_utf8_lossy(&start).into_owned();
    if !secret.is_empty() {
        // The length stays, so that the cut still falls before a copy of which only a part was read.
        text = text.replace(secret, &"*".repeat(secret.len()));
    }
    text[..text.floor_char_boundary(LONGEST_REASON)].trim().to_owned()
}

#[async_trait]
impl RemoteWrite for Client {
    async fn write(&self, samples: &[Sample], time: Timestamp) -> Result<(), String> {
        let mut outcome = Ok(());
        for batch in samples.chunks(SAMPLES_A_REQUEST) {
            let body = encode(batch, &self.endpoint.labels, time).map_err(|error| error.to_string())?;
            match self.send(body).await {
                Ok(()) => {}
                // Something is wrong with these samples, which says nothing of the rest.
                Err(Failure { status: Some(400), message }) => outcome = outcome.and(Err(message)),
                Err(Failure { message, .. }) => return Err(message),
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn no_part_of_a_secret_is_quoted_wherever_it_stands_in_the_answer() {
        for before in [0, LONGEST_REASON - 3, LONGEST_REASON] {
            let answer = format!("{}hunter2 is not valid", "-".repeat(before));
            let reason = reason_in(ByteStream::from(answer.into_bytes()), "hunter2").await;
            assert!(!reason.contains('h') && reason.len() <= LONGEST_REASON, "{reason}");
        }
        assert_eq!(reason_in(ByteStream::from_static(b"out of order sample\n"), "").await, "out of order sample");
    }
}

//! Authenticated requests to the API server.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{HeaderValue, Method, Request};
use jiff::{SignedDuration, Timestamp};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tenon_engine::ports::cluster::{ClusterError, ClusterResult, LONGEST_WRITE};
use tenon_machines::ClusterInfo;
use tokio::sync::Mutex;

use crate::retry_after::{Deferrals, wait_asked_for};

/// A read must end well before the caller's lease does.
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// An idle client is rebuilt after this long. Sockets die while a function is frozen, and then only time out.
const STALE_AFTER: SignedDuration = SignedDuration::from_secs(60);

/// Finds the cluster and supplies its credentials.
#[async_trait]
pub trait Access: Send + Sync {
    async fn locate(&self) -> ClusterResult<Location>;

    /// The scheduler's scoring, if the last [`Access::locate`] has shown it.
    fn scoring(&self) -> Option<tenon_api::Scoring> {
        None
    }

    /// Returns a bearer token, and when to ask for the next. It is called only for [`Location::Eks`].
    async fn token(&self) -> ClusterResult<(String, Timestamp)>;
}

#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub enum Location {
    Eks(ClusterInfo),
    /// The text of a kubeconfig, which is a secret.
    Kubeconfig(String),
}

struct Session {
    location: Location,
    config: Config,
    client: Client,
    used_at: Timestamp,
    token: Option<(HeaderValue, Timestamp)>,
}

pub(crate) struct Connection {
    pub access: Arc<dyn Access>,
    session: Mutex<Option<Session>>,
    deferrals: Mutex<Deferrals>,
}

fn unusable(what: &str) -> ClusterError {
    ClusterError::unanswered(format!("cannot connect: {what}"))
}

/// Errors leave out their causes, which may quote the kubeconfig.
async fn configure(location: &Location) -> ClusterResult<(Config, ClusterInfo)> {
    let kubeconfig: Kubeconfig = match location {
        Location::Kubeconfig(text) => Kubeconfig::from_yaml(text).map_err(|_| unusable("the kubeconfig is not valid YAML"))?,
        Location::Eks(info) => serde_json::from_value(json!({
            "clusters": [{"name": "eks", "cluster": {"server": info.endpoint, "certificate-authority-data": info.certificate_authority}}],
            "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
            "current-context": "eks",
        }))
        .map_err(|_| unusable("EKS described the cluster in a way that is not understood"))?,
    };
    let certificate_authority = certificate_authority(&kubeconfig);
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.map_err(|_| {
        unusable("the kubeconfig needs a current context whose cluster has a server and a valid certificate")
    })?;
    if config.auth_info.exec.is_some() || config.auth_info.auth_provider.is_some() {
        return Err(unusable(
            "the kubeconfig must hold a token or a client certificate; a function runs no credential plugin",
        ));
    }
    config.connect_timeout = Some(Duration::from_secs(3));
    // The engine has its own back-off, and it must see the 429 of a blocked eviction.
    config.default_retry = false;
    let info = match location {
        Location::Eks(info) => info.clone(),
        Location::Kubeconfig(_) => {
            let endpoint = config.cluster_url.to_string().trim_end_matches('/').to_owned();
            ClusterInfo { endpoint, certificate_authority, ..ClusterInfo::default() }
        }
    };
    Ok((config, info))
}

fn certificate_authority(kubeconfig: &Kubeconfig) -> String {
    let context = kubeconfig.contexts.iter().find(|context| Some(&context.name) == kubeconfig.current_context.as_ref());
    let name = context.and_then(|context| context.context.as_ref()).map(|context| &context.cluster);
    let cluster = kubeconfig.clusters.iter().find(|cluster| Some(&cluster.name) == name);
    let data = cluster.and_then(|cluster| cluster.cluster.as_ref()?.certificate_authority_data.clone());
    data.filter(|data| BASE64_STANDARD.decode(data).is_ok()).unwrap_or_default()
}

fn client_for(config: &Config) -> ClusterResult<Client> {
    Client::try_from(config.clone()).map_err(|_| unusable("the certificates or the key are not usable"))
}

fn describe(error: &dyn std::error::Error) -> ClusterError {
    let causes = std::iter::successors(Some(error), |error| error.source());
    ClusterError::unanswered(format!("no answer: {}", causes.last().unwrap_or(error)))
}

pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = ClusterResult<T>>) -> ClusterResult<T> {
    let timed_out = |_| Err(ClusterError::unanswered(format!("no answer within {} s", limit.as_secs())));
    tokio::time::timeout(limit, call).await.unwrap_or_else(timed_out)
}

async fn text_of(body: Body) -> ClusterResult<String> {
    let bytes = body.collect_bytes().await.map_err(|error| describe(&error))?;
    String::from_utf8(bytes.into()).map_err(|_| ClusterError::unanswered("an answer is not UTF-8"))
}

impl Connection {
    pub fn new(access: Arc<dyn Access>) -> Self {
        Self { access, session: Mutex::default(), deferrals: Mutex::default() }
    }

    /// Asks again where the cluster is, which picks up an upgrade or a new kubeconfig.
    pub async fn locate(&self) -> ClusterResult<ClusterInfo> {
        let location = self.access.locate().await?;
        let (config, info) = configure(&location).await?;
        let mut session = self.session.lock().await;
        if session.as_ref().is_none_or(|session| session.location != location) {
            *session = Some(Session {
                client: client_for(&config)?,
                location,
                config,
                used_at: Timestamp::now(),
                token: None,
            });
        }
        Ok(info)
    }

    async fn credentials(&self) -> ClusterResult<(Client, Option<HeaderValue>)> {
        if self.session.lock().await.is_none() {
            self.locate().await?;
        }
        let (mut session, now) = (self.session.lock().await, Timestamp::now());
        let session = session.as_mut().ok_or_else(|| unusable("the credentials were refused"))?;
        if now.duration_since(std::mem::replace(&mut session.used_at, now)) > STALE_AFTER {
            session.client = client_for(&session.config)?;
        }
        if matches!(session.location, Location::Eks(_))
            && session.token.as_ref().is_none_or(|(_, renew_at)| now >= *renew_at)
        {
            let (token, renew_at) = self.access.token().await?;
            let mut header =
                HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| unusable("the token is malformed"))?;
            header.set_sensitive(true);
            session.token = Some((header, renew_at));
        }
        Ok((session.client.clone(), session.token.as_ref().map(|(header, _)| header.clone())))
    }

    /// Sends a request, and returns the body of a successful answer without reading it.
    pub async fn open(&self, method: Method, path: &str, body: Option<&Value>) -> ClusterResult<Body> {
        self.deferrals.lock().await.admit(&method, path, Timestamp::now())?;
        let (client, token) = self.credentials().await?;
        let content_type = match (&method, body) {
            (&Method::PATCH, Some(Value::Array(_))) => "application/json-patch+json",
            (&Method::PATCH, _) if path.contains("?fieldManager=") => "application/apply-patch+yaml",
            (&Method::PATCH, _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let mut request = Request::builder().method(&method).uri(path);
        request =
            request.header(CONTENT_TYPE, content_type).header(USER_AGENT, concat!("tenon/", env!("CARGO_PKG_VERSION")));
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, token);
        }
        let bytes = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let request = request.body(Body::from(bytes)).map_err(|error| describe(&error))?;
        let response = client.send(request).await.map_err(|error| describe(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response.into_body());
        }
        if status == http::StatusCode::UNAUTHORIZED {
            *self.session.lock().await = None;
        }
        let wait =
            if status == http::StatusCode::TOO_MANY_REQUESTS { wait_asked_for(response.headers()) } else { None };
        let answer: Value = serde_json::from_str(&text_of(response.into_body()).await?).unwrap_or_default();
        let resource = path.split('?').next().unwrap_or(path);
        let message =
            format!("{status} for {resource}: {:.500}", answer["message"].as_str().unwrap_or("no reason given"));
        let refusal = ClusterError { status: Some(status.as_u16()), message };
        if let Some(wait) = wait {
            self.deferrals.lock().await.defer(method, path, refusal.clone(), wait, Timestamp::now());
        }
        Err(refusal)
    }

    /// Every write has a precondition or is idempotent, so one that got no answer can be sent again.
    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> ClusterResult<String> {
        let limit = if method == Method::GET { READ_TIMEOUT } else { LONGEST_WRITE.0.unsigned_abs() };
        within(limit, self.call_untimed(method, path, body)).await
    }

    /// Allows more time than [`Self::call`], because a page of a list can be megabytes.
    pub async fn get_page(&self, path: &str) -> ClusterResult<String> {
        within(PAGE_TIMEOUT, self.call_untimed(Method::GET, path, None)).await
    }

    async fn call_untimed(&self, method: Method, path: &str, body: Option<&Value>) -> ClusterResult<String> {
        let attempt = || async { text_of(self.open(method.clone(), path, body).await?).await };
        match attempt().await {
            Err(error) if matches!(error.status, None | Some(401)) => attempt().await,
            answer => answer,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn refusal(user: &str) -> String {
        let text = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1'}}}}]\nusers: [{{name: u, user: {user}}}]"
        );
        configure(&Location::Kubeconfig(text)).await.err().map(|error| error.message).unwrap_or_default()
    }

    #[tokio::test]
    async fn a_kubeconfig_may_hold_a_token_but_not_a_command() {
        assert_eq!(refusal("{token: abc}").await, "");
        assert!(refusal("{exec: {command: omnictl}}").await.contains("no credential plugin"));
    }

    #[tokio::test]
    async fn a_broken_kubeconfig_is_not_quoted() {
        let message = refusal("{token: [hunter2").await;
        assert!(message.contains("not valid YAML") && !message.contains("hunter2"), "{message}");
    }
}

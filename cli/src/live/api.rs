//! Requests to the API server, or to another server that answers in JSON.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::StreamExt;
use http::header::CONTENT_TYPE;
use http::{Method, Request, Response, Uri};
use jiff::Timestamp;
use kube::api::WatchEvent;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tenon_api::k8s::ClusterRbac;
use tenon_api::ownership::ClassUser;
use tenon_engine::karpenter::{self, Karpenter};
use tenon_engine::ports::object::{Kind, Lease};
use tenon_kubernetes::paging::{Page, Pager};
use tenon_kubernetes::paths;

use crate::error::BadInput;

const CALL_LIMIT: Duration = Duration::from_secs(60);
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The server ends each watch before `CALL_LIMIT`, so that a connection which has died silently is found out.
const WATCH_SECONDS: u64 = 45;

#[derive(Default, clap::Args)]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

pub struct Api {
    client: kube::Client,
    /// The name of the context and its server, for messages.
    pub name: String,
    pub server: Uri,
}

impl ClusterArgs {
    pub fn are_given(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some()
    }

    pub fn context(&self) -> Result<String, BadInput> {
        Ok(self.context.clone().or(self.read()?.current_context).unwrap_or_default())
    }

    fn read(&self) -> Result<Kubeconfig, BadInput> {
        self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from).map_err(unusable)
    }

    pub async fn connect(&self) -> anyhow::Result<Api> {
        self.connect_only_to(None).await
    }

    /// Does not sign in to a server at any other host, since that may run a program or open a browser.
    pub async fn connect_only_to(&self, wanted_host: Option<&str>) -> anyhow::Result<Api> {
        let file = self.read()?;
        let context = self.context.clone().or_else(|| file.current_context.clone());
        let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?;
        config.connect_timeout = Some(CONNECT_LIMIT);
        let host = config.cluster_url.host().unwrap_or_default();
        let name = format!("{} ({host})", context.unwrap_or_default());
        let is_wanted = wanted_host.is_none_or(|wanted| wanted.eq_ignore_ascii_case(host));
        ensure!(is_wanted, "the context {name} is not at this cluster's endpoint");
        let server = config.cluster_url.clone();
        let client = kube::Client::try_from(config).map_err(|error| anyhow!("cannot sign in to {name}: {error}"))?;
        Ok(Api { client, name, server })
    }
}

fn unusable(error: KubeconfigError) -> BadInput {
    match error {
        // The parser would quote the lines around the mistake, which hold credentials.
        KubeconfigError::Parse(_) => BadInput::at("kubeconfig", "is not valid YAML of that kind"),
        error => BadInput::at("kubeconfig", error),
    }
}

/// An answer from the API server with an error status.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct StatusError {
    code: u16,
    message: String,
}

pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<StatusError>().map(|refusal| refusal.code)
}

impl Api {
    pub fn at(name: &str, uri: Uri, bearer_token: Option<String>) -> anyhow::Result<Self> {
        let name = format!("{name} ({})", uri.host().unwrap_or_default());
        let mut config = kube::Config::new(uri.clone());
        (config.connect_timeout, config.auth_info.token) = (Some(CONNECT_LIMIT), bearer_token.map(Into::into));
        let client = kube::Client::try_from(config).map_err(|error| anyhow!("cannot sign in to {name}: {error}"))?;
        Ok(Self { client, name, server: uri })
    }

    /// Calls `take` with each object that changes and whether it was deleted, until the server ends the watch.
    /// `version` follows along. After an error the kind must be listed again.
    pub async fn watch(
        &self,
        path: &str,
        version: &mut String,
        mut take: impl FnMut(&Value, bool),
    ) -> anyhow::Result<()> {
        let options = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}");
        let request = Request::get(format!("{path}?{options}&resourceVersion={version}")).body(Vec::new())?;
        let events = async {
            let mut events = std::pin::pin!(self.client.request_events::<Value>(request).await?);
            while let Some(event) = events.next().await.transpose()? {
                let (object, is_deleted) = match event {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                    WatchEvent::Deleted(object) => (object, true),
                    WatchEvent::Bookmark(bookmark) => {
                        *version = bookmark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(status) => anyhow::bail!("{}", status.message),
                };
                object["metadata"]["resourceVersion"].as_str().unwrap_or_default().clone_into(version);
                take(&object, is_deleted);
            }
            // A proxy that ends every watch at once must not make a hot loop.
            tokio::time::sleep(Duration::from_millis(200)).await;
            Ok(())
        };
        tokio::time::timeout(CALL_LIMIT, events).await?
    }

    pub async fn exchange(&self, request: Request<Vec<u8>>) -> anyhow::Result<Response<Vec<u8>>> {
        let exchange = async {
            let (head, body) = self.client.send(request.map(Into::into)).await?.into_parts();
            Ok::<_, kube::Error>(Response::from_parts(head, body.collect_bytes().await?.into()))
        };
        let answer =
            tokio::time::timeout(CALL_LIMIT, exchange).await.map_err(anyhow::Error::from).and_then(|it| Ok(it?));
        answer.map_err(|error| anyhow!("no answer from {}: {}", self.name, error.root_cause()))
    }

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> anyhow::Result<String> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let request = request.body(body.map(Value::to_string).unwrap_or_default().into_bytes())?;
        let response = self.exchange(request).await?;
        let (status, bytes) = (response.status(), response.into_body());
        if status.is_success() {
            return String::from_utf8(bytes).context("the API server's answer is not UTF-8");
        }
        let reply: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let message =
            reply["message"].as_str().or(reply["error"].as_str()).map_or_else(|| status.to_string(), str::to_owned);
        Err(StatusError { code: status.as_u16(), message: format!("{}: {message}", self.name) }.into())
    }

    /// Calls `take` with the JSON of each page of a list. Returns false if the cluster does not serve the kind.
    pub async fn pages(
        &self,
        path: &str,
        field_selector: &str,
        mut take: impl FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        let mut pager = Pager::new(path, field_selector);
        loop {
            let page = pager.next(|url| self.read_page(url, &mut take)).await;
            match page {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(true),
                Err(error) if status_of(&error) == Some(404) && pager.is_at_start() => return Ok(false),
                Err(error) => return Err(error),
            }
        }
    }

    async fn read_page(
        &self,
        url: String,
        take: impl FnOnce(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<Page<IgnoredAny>> {
        let json = self.call(Method::GET, &url, None).await?;
        take(&json)?;
        Ok(serde_json::from_str(&json)?)
    }

    /// Lists every object of a kind. Returns `None` if the cluster does not serve the kind.
    pub async fn list<T: DeserializeOwned>(&self, kind: Kind) -> anyhow::Result<Option<Vec<T>>> {
        self.list_at(&paths::collection(kind), "").await
    }

    pub async fn list_at<T: DeserializeOwned>(
        &self,
        path: &str,
        field_selector: &str,
    ) -> anyhow::Result<Option<Vec<T>>> {
        let mut items = Vec::new();
        let is_served = self.pages(path, field_selector, |json| {
            let page: Page<Option<Vec<T>>> =
                crate::input::parse_with_field_path(json).map_err(|error| anyhow!("{path}: {error}"))?;
            items.extend(page.items.into_iter().flatten());
            Ok(())
        });
        Ok(is_served.await?.then_some(items))
    }

    pub async fn running_karpenter(&self) -> anyhow::Result<Option<Karpenter>> {
        let leases =
            self.list_at::<Value>(&paths::collection(Kind::Lease), &paths::field_selector(Kind::Lease)).await?;
        // A Lease that cannot be decoded does not hide the others. The functions do the same.
        let leases: Vec<Lease> = leases.iter().flatten().filter_map(|lease| Lease::deserialize(lease).ok()).collect();
        let rbac = async {
            let roles = self.list_at(paths::CLUSTER_ROLES, "").await.ok()??;
            let bindings = self.list_at(paths::CLUSTER_ROLE_BINDINGS, "").await.ok()??;
            Some(ClusterRbac::new(roles, bindings))
        };
        Ok(karpenter::find(&leases, Timestamp::now(), rbac).await)
    }

    /// Lists every NodePool or every NodeClaim, including other controllers'.
    pub async fn class_users(&self, kind: Kind) -> anyhow::Result<Vec<ClassUser>> {
        Ok(self.list::<Value>(kind).await?.iter().flatten().map(ClassUser::from_manifest).collect())
    }
}

//! `tenon metrics`.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use jiff::Timestamp;
use serde_json::value::RawValue;
use tenon_api::k8s::Interner;
use tenon_engine::admin::read_catalog;
use tenon_engine::export::{Detail, KINDS, read_metrics};
use tenon_engine::ports::object::Object;
use tenon_kubernetes::paging::Page;
use tenon_kubernetes::paths;
use tenon_machines::Catalog;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use super::api::{Api, ClusterArgs};
use super::table::{NamedTable, TableArgs};
use crate::output;

pub const EXAMPLES: &str = "Examples:\n  tenon metrics --table tenon-prod | grep ^tenon_price\n  \
    tenon metrics --table tenon-prod --listen 127.0.0.1:8080";

/// Each reading lists the cluster's pods, so scrapes that come this soon after one share it.
const SHARED_FOR: Duration = Duration::from_secs(5);
const CATALOG_LIFE: Duration = Duration::from_secs(600);
/// Further ones wait to be accepted.
const MOST_CONNECTIONS: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    table: TableArgs,
    /// Serve /metrics at this IP address and port, to anyone who can reach it [default: print the metrics once]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Give series for each of: nodes, pods, offerings. Or none
    #[arg(long, value_name = "LIST", default_value = "nodes")]
    detail: Detail,
}

struct Exporter {
    api: Api,
    table: NamedTable,
    detail: Detail,
    catalog: Option<(Instant, Catalog)>,
    last: Option<(Instant, Bytes)>,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let api = args.cluster.connect().await?;
    let table = args.table.open_for(&api).await?;
    let mut exporter = Exporter { api, table, detail: args.detail, catalog: None, last: None };
    // A server that could never answer fails here, and not at its first scrape.
    let text = exporter.text().await?;
    match args.listen {
        Some(address) => serve(address, &Mutex::new(exporter)).await,
        None => Ok(output::to_stdout(|out| out.write_all(&text))?),
    }
}

impl Exporter {
    async fn text(&mut self) -> anyhow::Result<Bytes> {
        if let Some((_, text)) = self.last.as_ref().filter(|(read_at, _)| read_at.elapsed() < SHARED_FOR) {
            return Ok(text.clone());
        }
        let (objects, NamedTable { store, region, .. }) = (self.objects().await?, &self.table);
        let (_, catalog) = match &mut self.catalog {
            Some(kept) if kept.0.elapsed() < CATALOG_LIFE && !kept.1.specs.is_empty() => kept,
            slot => slot.insert((Instant::now(), read_catalog(store, region).await?.unwrap_or_default())),
        };
        let text = Bytes::from(read_metrics(store, objects, catalog, self.detail, Timestamp::now()).await?.to_string());
        self.last = Some((Instant::now(), text.clone()));
        Ok(text)
    }

    async fn objects(&self) -> anyhow::Result<Vec<Object>> {
        let (mut objects, mut interner) = (Vec::new(), Interner::default());
        for kind in KINDS {
            let take = |json: &str| {
                let page: Page<Option<Vec<&RawValue>>> = serde_json::from_str(json)?;
                for item in page.items.into_iter().flatten() {
                    objects.push(Object::decode(kind, item.get(), &mut interner)?);
                }
                Ok(())
            };
            self.api.pages(&paths::collection(kind), &paths::field_selector(kind), take).await?;
        }
        Ok(objects)
    }
}

async fn serve(address: SocketAddr, exporter: &Mutex<Exporter>) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    output::to_stderr("note", format_args!("serving http://{}/metrics", listener.local_addr()?));
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((stream, _)) => {
                    let service = service_fn(|request| answer(request, exporter));
                    // The timer drops a client that sends nothing.
                    let mut server = http1::Builder::new();
                    connections.push(server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
                }
                Err(error) => output::warn(format_args!("a connection was not accepted: {error}")),
            },
            // A client that breaks off harms nobody else.
            Some(_) = connections.next() => {}
        }
    }
}

/// A reading that fails is an error, so that Prometheus shows the target as down and keeps no old values.
async fn answer(request: Request<Incoming>, exporter: &Mutex<Exporter>) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => match exporter.lock().await.text().await {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => {
                output::warn(format_args!("{error:#}"));
                (StatusCode::SERVICE_UNAVAILABLE, "The cluster or the table cannot be read. The log says why.\n".into())
            }
        },
        _ => (StatusCode::NOT_FOUND, "Only GET /metrics is served.\n".into()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    Ok(response)
}

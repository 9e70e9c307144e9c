//! Follows one kind of object: lists it once, then watches it, and resumes the watch across invocations.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tenon_api::k8s::ObjectKey;
use tenon_engine::ports::cluster::{Change, ClusterError, ClusterResult};
use tenon_engine::ports::object::Kind;
use tokio::sync::mpsc;

use crate::connection::within;
use crate::paging::Pager;
use crate::paths;
use crate::reader::{Head, Reader, not_understood, parse};

/// The server ends each watch this soon, so that a connection which has died silently is found out.
const WATCH_SECONDS: u64 = 55;
/// The server sends what a watch has missed at once, so a pause this long means that it has caught up.
const QUIET: Duration = Duration::from_millis(100);

pub(crate) struct Watch {
    kind: Kind,
    reader: Arc<Reader>,
    changes: mpsc::Sender<Vec<Change>>,
    /// Everything up to this version has been sent on. Without one, the next step is a list.
    version: Mutex<Option<String>>,
}

impl Watch {
    pub fn new(kind: Kind, reader: Arc<Reader>, changes: mpsc::Sender<Vec<Change>>) -> Self {
        Self { kind, reader, changes, version: Mutex::default() }
    }

    fn version(&self) -> std::sync::MutexGuard<'_, Option<String>> {
        self.version.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send(&self, changes: Vec<Change>) {
        // The receiver outlives every watch.
        self.changes.send(changes).await.ok();
    }

    pub async fn run(self: Arc<Self>) {
        let resumes = self.version().is_some();
        let mut catching_up_to = if resumes { Some(self.prepare_to_resume().await) } else { None };
        let mut failures = 0;
        loop {
            let version = self.version().clone();
            let step = match version {
                Some(version) => self.follow(&version, &mut catching_up_to).await,
                None => {
                    let listed = self.list().await;
                    if listed.is_ok() {
                        catching_up_to = None;
                    }
                    listed
                }
            };
            match step {
                Ok(()) => failures = 0,
                Err(error) if error.status == Some(410) => *self.version() = None,
                Err(error) if self.counts_as_empty(&error) => {
                    *self.version() = None;
                    self.send(vec![Change::Relisting(self.kind), Change::Synced(self.kind)]).await;
                    tokio::time::sleep(Duration::from_secs(60)).await;
                }
                Err(mut error) => {
                    // The server may have been restored to before the version that is asked for.
                    if error.status == Some(504) || error.is_not_found() {
                        *self.version() = None;
                    }
                    if error.is_not_found() {
                        error.message.push_str(" (are Tenon's CRDs installed?)");
                    }
                    self.send(vec![Change::Broken(self.kind, error)]).await;
                    tokio::time::sleep(Duration::from_millis(100 << failures)).await;
                    failures = 5.min(failures + 1);
                    catching_up_to = Some(self.prepare_to_resume().await);
                }
            }
        }
    }

    /// Some CRDs are optional. Without the kinds for devices, a pod that has claims gets no node and keeps its own.
    /// Without ProvisioningRequests, their pods are ordinary ones.
    fn counts_as_empty(&self, error: &ClusterError) -> bool {
        match error.status {
            Some(403 | 404) if Kind::DEVICES.contains(&self.kind) || self.kind == Kind::ProvisioningRequest => true,
            _ => error.is_not_found() && matches!(self.kind, Kind::NodeOverlay | Kind::CapacityBuffer),
        }
    }

    /// Returns the version to catch up to. If the server was restored to before the version last seen, a watch would
    /// stay silent, so this forces a new list.
    async fn prepare_to_resume(&self) -> u64 {
        let present = self.reader.present_version(self.kind).await;
        let mut version = self.version();
        if version.as_ref().is_some_and(|seen| seen.parse().is_ok_and(|seen: u64| seen > present)) {
            *version = None;
        }
        present
    }

    async fn list(&self) -> ClusterResult<()> {
        self.send(vec![Change::Relisting(self.kind)]).await;
        let mut pager = Pager::new(&paths::collection(self.kind), &paths::field_selector(self.kind));
        while let Some(page) = pager.next(|url| self.reader.read_page(self.kind, url)).await? {
            let is_last = page.is_last();
            let mut changes: Vec<Change> = page.items.into_iter().map(Change::Set).collect();
            if is_last {
                changes.push(Change::Synced(self.kind));
            }
            self.send(changes).await;
            if is_last {
                *self.version() = Some(page.metadata.resource_version);
            }
        }
        Ok(())
    }

    /// Forwards events until the server ends the watch.
    async fn follow(&self, version: &str, catching_up_to: &mut Option<u64>) -> ClusterResult<()> {
        let version = paths::escape(version);
        let (collection, selector) = (paths::collection(self.kind), paths::escape(&paths::field_selector(self.kind)));
        let options = format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}");
        let url = format!("{collection}?fieldSelector={selector}&{options}&resourceVersion={version}");
        let opened = tokio::time::Instant::now();
        let mut body = within(Duration::from_secs(10), self.reader.connection.open(Method::GET, &url, None)).await?;
        let mut buffer = Vec::new();
        loop {
            let read = within(Duration::from_secs(WATCH_SECONDS + 15), read_more(&mut body, &mut buffer));
            let has_more = match catching_up_to {
                Some(_) => tokio::time::timeout(QUIET, read).await.ok(),
                None => Some(read.await),
            };
            let reached = match has_more.transpose()? {
                Some(true) => self.take_events(&mut buffer).await?,
                Some(false) => break,
                // Silence in the middle of an event does not mean that the watch has caught up.
                None => buffer.is_empty().then_some(u64::MAX),
            };
            if catching_up_to.is_some_and(|present| reached >= Some(present)) {
                *catching_up_to = None;
                self.send(vec![Change::Synced(self.kind)]).await;
            }
        }
        // A proxy that ends every watch at once must not make a hot loop.
        tokio::time::sleep_until(opened + Duration::from_secs(1)).await;
        Ok(())
    }

    /// Forwards the events of the complete lines in the buffer, and returns the last one's version.
    async fn take_events(&self, buffer: &mut Vec<u8>) -> ClusterResult<Option<u64>> {
        #[derive(Deserialize)]
        struct Event<'a> {
            #[serde(rename = "type")]
            event_type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        let Some(end) = buffer.iter().rposition(|byte| *byte == b'\n') else { return Ok(None) };
        let (mut changes, mut version) = (Vec::new(), None);
        for line in buffer[..end].split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let Event { event_type, object } = serde_json::from_slice(line).map_err(not_understood)?;
            let Head { metadata, code, message } = parse(object.get())?;
            match event_type {
                "ADDED" | "MODIFIED" => changes.push(Change::Set(self.reader.decode(self.kind, object.get())?)),
                "DELETED" => {
                    changes.push(Change::Removed(self.kind, ObjectKey::new(&metadata.namespace, &metadata.name)))
                }
                "BOOKMARK" => {}
                _ => return Err(ClusterError { status: code, message }),
            }
            version = Some(metadata.resource_version);
        }
        buffer.drain(..=end);
        if !changes.is_empty() {
            self.send(changes).await;
        }
        let Some(version) = version else { return Ok(None) };
        Ok(self.version().insert(version).parse().ok())
    }
}

/// Appends the next frame, and returns false at the end of the stream. Dropping the future loses no data.
async fn read_more(body: &mut Body, buffer: &mut Vec<u8>) -> ClusterResult<bool> {
    let Some(frame) = body.frame().await else { return Ok(false) };
    let frame = frame.map_err(|error| ClusterError::unanswered(format!("the watch broke: {error}")))?;
    if let Some(data) = frame.data_ref() {
        buffer.extend_from_slice(data);
    }
    Ok(true)
}

//! Implements the engine's `Cluster` port.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_api::k8s::{ClusterRbac, DeletionCostSetter, Node, ObjectKey, Pod, Toleration};
use tenon_api::labels;
use tenon_engine::ports::cluster::{Change, Cluster, ClusterResult};
use tenon_engine::ports::object::{Kind, Lease, Object};
use tenon_machines::ClusterInfo;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::connection::{Access, Connection};
use crate::paging::Pager;
use crate::paths;
use crate::reader::{Reader, parse};
use crate::watch::Watch;

pub struct Kubernetes {
    reader: Arc<Reader>,
    watches: Vec<Arc<Watch>>,
    selector_watches: Vec<Arc<Watch>>,
    running: Mutex<JoinSet<()>>,
    changes: tokio::sync::Mutex<mpsc::Receiver<Vec<Change>>>,
}

impl Kubernetes {
    /// Connects on first use.
    pub fn new(access: Arc<dyn Access>) -> Self {
        let reader = Arc::new(Reader::new(Connection::new(access)));
        let (sender, receiver) = mpsc::channel(1024);
        let watch = |kind: &Kind| Arc::new(Watch::new(*kind, reader.clone(), sender.clone()));
        let (watches, selector_watches) =
            (Kind::ALL.iter().map(watch).collect(), Kind::SELECTORS.iter().map(watch).collect());
        Self { reader, watches, selector_watches, running: Mutex::default(), changes: receiver.into() }
    }

    fn run(&self, watches: &[Arc<Watch>]) {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        for watch in watches {
            running.spawn(watch.clone().run());
        }
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> ClusterResult<String> {
        self.reader.connection.call(method, path, body).await
    }

    async fn write(&self, kind: Kind, method: Method, path: &str, body: &Value) -> ClusterResult<Object> {
        self.reader.decode(kind, &self.call(method, path, Some(body)).await?)
    }

    async fn find(&self, path: &str) -> ClusterResult<Option<String>> {
        match self.call(Method::GET, path, None).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Lists a collection in one request, which suits small kinds that no watch follows.
    async fn list<T: DeserializeOwned>(&self, collection: &str) -> ClusterResult<Vec<T>> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
        }
        Ok(parse::<List<T>>(&self.call(Method::GET, collection, None).await?)?.items.unwrap_or_default())
    }

    async fn post_to_pod(&self, pod: &Pod, subresource: &str, body: &Value) -> ClusterResult<()> {
        let path = format!("{}/{subresource}", paths::object(Kind::Pod, &pod.key));
        self.call(Method::POST, &path, Some(body)).await.map(drop)
    }
}

#[async_trait]
impl Cluster for Kubernetes {
    async fn info(&self) -> ClusterResult<ClusterInfo> {
        let mut info = self.reader.connection.locate().await?;
        if info.version.is_empty() {
            let version: Value = parse(&self.call(Method::GET, "/version", None).await?)?;
            // Managed clusters report a minor version such as "34+".
            let part = |name: &str| version[name].as_str().unwrap_or_default().trim_end_matches('+').to_owned();
            info.version = format!("{}.{}", part("major"), part("minor"));
        }
        if let Some(service) = self.find("/api/v1/namespaces/kube-system/services/kube-dns").await? {
            let service: Value = parse(&service)?;
            let is_address = |text: &&str| text.parse::<std::net::IpAddr>().is_ok();
            info.dns_ip = service["spec"]["clusterIP"].as_str().filter(is_address).map(str::to_owned);
        }
        Ok(info)
    }

    async fn start_watching(&self) -> ClusterResult<()> {
        self.stop_watching();
        // This first call gives one clear error for an unreachable cluster, instead of one for each kind.
        self.call(Method::GET, &format!("{}?limit=1", paths::collection(Kind::Namespace)), None).await?;
        self.run(&self.watches);
        Ok(())
    }

    async fn watch_selectors(&self) -> ClusterResult<()> {
        self.run(&self.selector_watches);
        Ok(())
    }

    fn scoring(&self) -> Option<tenon_api::Scoring> {
        self.reader.connection.access.scoring()
    }

    fn stop_watching(&self) {
        drop(std::mem::take(&mut *self.running.lock().unwrap_or_else(PoisonError::into_inner)));
    }

    async fn changes(&self) -> Vec<Change> {
        let mut batches = Vec::new();
        self.changes.lock().await.recv_many(&mut batches, 256).await;
        batches.into_iter().flatten().collect()
    }

    async fn get(&self, kind: Kind, key: &ObjectKey) -> ClusterResult<Option<Object>> {
        self.find(&paths::object(kind, key)).await?.map(|json| self.reader.decode(kind, &json)).transpose()
    }

    async fn pods_on(&self, node: &str) -> ClusterResult<Vec<Arc<Pod>>> {
        let selector = paths::escape(&format!("spec.nodeName={node}"));
        let path = format!("{}?fieldSelector={selector}", paths::collection(Kind::Pod));
        let page = self.reader.decode_page(Kind::Pod, &self.call(Method::GET, &path, None).await?)?;
        Ok(page
            .items
            .into_iter()
            .filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None })
            .collect())
    }

    async fn nodes(&self) -> ClusterResult<Vec<Arc<Node>>> {
        let (mut nodes, mut pager) = (Vec::new(), Pager::new(&paths::collection(Kind::Node), ""));
        while let Some(page) = pager.next(|url| self.reader.read_page(Kind::Node, url)).await? {
            let as_node = |object| if let Object::Node(node) = object { Some(node) } else { None };
            nodes.extend(page.items.into_iter().filter_map(as_node));
        }
        Ok(nodes)
    }

    async fn karpenter_leases(&self) -> ClusterResult<Vec<Lease>> {
        let selector = paths::escape(&paths::field_selector(Kind::Lease));
        let path = format!("{}?fieldSelector={selector}", paths::collection(Kind::Lease));
        // As in the watch, a Lease that cannot be decoded does not hide the others.
        let page = self.reader.decode_page(Kind::Lease, &self.call(Method::GET, &path, None).await?)?;
        let as_lease = |object| if let Object::Lease(lease) = object { Some(*lease) } else { None };
        Ok(page.items.into_iter().filter_map(as_lease).collect())
    }

    async fn rbac(&self) -> ClusterResult<ClusterRbac> {
        let (roles, bindings) =
            tokio::try_join!(self.list(paths::CLUSTER_ROLES), self.list(paths::CLUSTER_ROLE_BINDINGS))?;
        Ok(ClusterRbac::new(roles, bindings))
    }

    async fn create(&self, kind: Kind, object: &Value) -> ClusterResult<Object> {
        self.write(kind, Method::POST, &paths::collection(kind), object).await
    }

    async fn patch(&self, kind: Kind, key: &ObjectKey, patch: &Value) -> ClusterResult<Object> {
        self.write(kind, Method::PATCH, &paths::object(kind, key), patch).await
    }

    async fn patch_status(&self, kind: Kind, key: &ObjectKey, patch: &Value) -> ClusterResult<Object> {
        self.write(kind, Method::PATCH, &format!("{}/status", paths::object(kind, key)), patch).await
    }

    async fn delete(&self, kind: Kind, key: &ObjectKey, uid: &str, grace_seconds: Option<i64>) -> ClusterResult<()> {
        let options = json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds});
        self.call(Method::DELETE, &paths::object(kind, key), Some(&options)).await.map(drop)
    }

    async fn evict(&self, pod: &Pod) -> ClusterResult<()> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.key.namespace, "name": pod.key.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        self.post_to_pod(pod, "eviction", &eviction).await
    }

    async fn bind(&self, pod: &Pod, node: &str) -> ClusterResult<()> {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod.key.namespace, "name": pod.key.name, "uid": pod.uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        });
        self.post_to_pod(pod, "binding", &binding).await
    }

    async fn tolerate(&self, pod: &Pod, tolerations: &[Toleration]) -> ClusterResult<()> {
        // A merge patch would replace the whole list, and lose the fields that Tenon does not decode.
        let mut steps = vec![json!({"op": "test", "path": "/metadata/uid", "value": pod.uid})];
        if pod.spec.tolerations.is_empty() {
            steps.push(json!({"op": "add", "path": "/spec/tolerations", "value": []}));
        }
        steps.extend(tolerations.iter().map(|one| json!({"op": "add", "path": "/spec/tolerations/-", "value": one})));
        self.call(Method::PATCH, &paths::object(Kind::Pod, &pod.key), Some(&steps.into())).await.map(drop)
    }

    /// By server-side apply, so the API server itself refuses to change or remove a cost that another manager has set.
    async fn mark_for_scale_in(&self, pod: &Pod, is_marked: bool) -> ClusterResult<()> {
        let mut metadata = json!({"name": pod.key.name, "namespace": pod.key.namespace, "uid": pod.uid});
        if is_marked {
            let cost = labels::OWN_DELETION_COST.to_string();
            metadata["annotations"] = json!({labels::SCALE_IN_FIRST: "true", labels::POD_DELETION_COST: cost});
        }
        let (path, body) =
            (paths::object(Kind::Pod, &pod.key), json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
        let applied =
            self.write(Kind::Pod, Method::PATCH, &format!("{path}?fieldManager=tenon-scale-in"), &body).await?;
        // A pod that was made from a copy of a marked one has a mark that Tenon does not manage.
        if !is_marked && matches!(applied, Object::Pod(it) if it.deletion_cost_setter == DeletionCostSetter::Tenon) {
            let at = format!("/metadata/annotations/{}", labels::POD_DELETION_COST.replace('/', "~1"));
            let own_cost = labels::OWN_DELETION_COST.to_string();
            let steps = json!([{"op": "test", "path": at, "value": own_cost}, {"op": "remove", "path": at}]);
            // The test fails with 422 if the cost is a user's.
            match self.call(Method::PATCH, &path, Some(&steps)).await {
                Err(error) if error.status != Some(422) => return Err(error),
                _ => {}
            }
            let patch = json!({"metadata": {"uid": pod.uid, "annotations": {labels::SCALE_IN_FIRST: null}}});
            self.call(Method::PATCH, &path, Some(&patch)).await?;
        }
        Ok(())
    }

    async fn record(&self, namespace: &str, event: &Value) -> ClusterResult<()> {
        let path = format!("/api/v1/namespaces/{}/events", paths::escape(namespace));
        self.call(Method::POST, &path, Some(event)).await.map(drop)
    }
}

//! Finds the table that belongs to a cluster.
//!
//! The variables of the account's Lambda functions name every table that an installation uses. Names prove nothing,
//! since clusters in two accounts or regions can share one. So an installation counts only with one of two proofs: EKS
//! gives its cluster the kubeconfig's endpoint, or its table has the UID of one of the cluster's Nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures::future::join_all;
use http::{Method, Uri};
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde_json::Value;
use tenon_api::k8s::{ObjectKey, instance_id};
use tenon_api::ownership::ClassUser;
use tenon_engine::ports::object::Kind;
use tenon_engine::ports::store::{Key, Store};
use tenon_kubernetes::paging::Page;
use tenon_kubernetes::paths;

use super::api::{Api, status_of};
use super::signed::{Account, ESCAPED};
use crate::cluster::assumed::region_of_zone;
use crate::progress::Progress;

/// Lambda lists 50 functions on a page.
const MOST_PAGES: usize = 1000;
/// One would do, but it may be leaving or not yet adopted.
const NODES_TO_COMPARE: usize = 5;
/// The client retries an API server that is in trouble for a minute, and that is when people need to pause.
const CLUSTER_PATIENCE: Duration = Duration::from_secs(10);

/// What a cluster shows of its identity.
pub struct Identity<'a> {
    api: &'a Api,
    /// The cluster's API server may be down, and EKS can vouch for it all the same.
    nodes: anyhow::Result<Vec<NodeIdentity>>,
}

struct NodeIdentity {
    instance_id: String,
    uid: String,
    region: Option<String>,
}

/// An installation, as its functions' variables describe it. No other variable is kept.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Installation {
    #[serde(rename = "TENON_TABLE")]
    table: String,
    #[serde(rename = "TENON_CLUSTER")]
    cluster: String,
    /// Without it, the functions ask EKS where the cluster is.
    #[serde(rename = "TENON_KUBECONFIG_PARAMETER", default)]
    kubeconfig_parameter: String,
}

impl<'a> Identity<'a> {
    pub async fn of(api: &'a Api) -> Self {
        let _progress = Progress::spinner("Identifying the cluster");
        let nodes = tokio::time::timeout(CLUSTER_PATIENCE, claimed_nodes(api)).await;
        Self { api, nodes: nodes.unwrap_or_else(|_| Err(anyhow!("no answer within {CLUSTER_PATIENCE:?}"))) }
    }

    pub fn region(&self) -> Option<String> {
        let of_nodes = self.nodes.iter().flatten().find_map(|node| node.region.clone());
        of_nodes.or_else(|| region_of_host(self.api.server.host()?))
    }

    /// The tables of the account's installations that serve this cluster. If there is none, the error says why.
    pub async fn tables(&self, account: &Account) -> anyhow::Result<BTreeSet<String>> {
        let _progress = Progress::spinner("Finding Tenon's table");
        let region = &account.region;
        let installations = installations(account).await.context("lambda:ListFunctions")?;
        let verdicts = join_all(installations.iter().map(|it| self.prove_served_by(it, account))).await;
        let (mut tables, mut doubts) = (BTreeSet::new(), BTreeSet::new());
        for (Installation { table, .. }, verdict) in installations.iter().zip(verdicts) {
            match verdict {
                Ok(()) => tables.insert(table.clone()),
                Err(doubt) => doubts.insert(format!("\n  {table}: {doubt:#}")),
            };
        }
        if !tables.is_empty() {
            return Ok(tables);
        }
        let elsewhere = self.region().filter(|own| own != region).map(|own| format!("\nThe cluster is in {own}."));
        let elsewhere = elsewhere.unwrap_or_default();
        if doubts.is_empty() {
            bail!("your AWS account has no function of Tenon's in {region}{elsewhere}");
        }
        let doubts: String = doubts.into_iter().collect();
        bail!("no installation of your AWS account in {region} is proved to serve it:{doubts}{elsewhere}")
    }

    async fn prove_served_by(&self, installation: &Installation, account: &Account) -> anyhow::Result<()> {
        let Err(of_eks) = self.prove_by_endpoint(installation, account).await else { return Ok(()) };
        let store = account.table(&installation.table);
        self.prove_by_nodes(&store).await.map_err(|of_nodes| anyhow!("{of_eks:#}, and {of_nodes:#}"))
    }

    async fn prove_by_endpoint(&self, installation: &Installation, account: &Account) -> anyhow::Result<()> {
        let cluster = &installation.cluster;
        if !installation.kubeconfig_parameter.is_empty() {
            bail!("it reaches its cluster {cluster} without EKS");
        }
        let path = format!("/clusters/{}", utf8_percent_encode(cluster, ESCAPED));
        let answer: Value = serde_json::from_str(&account.eks(path).await.context("eks:DescribeCluster")?)?;
        let endpoint = answer["cluster"]["endpoint"].as_str().and_then(|endpoint| endpoint.parse().ok());
        if !endpoint.is_some_and(|endpoint| is_same_server(&endpoint, &self.api.server)) {
            bail!("its EKS cluster {cluster} has another endpoint");
        }
        Ok(())
    }

    /// Reads the table's index of instances, which docs/storage.md describes.
    async fn prove_by_nodes(&self, store: &dyn Store) -> anyhow::Result<()> {
        let nodes = self.nodes.as_ref().map_err(|error| anyhow!("the cluster's nodes were not read: {error:#}"))?;
        if nodes.is_empty() {
            bail!("the cluster has no node with a NodeClaim to compare");
        }
        for node in nodes {
            let item = store.get(&Key::new("instance", &node.instance_id)).await?;
            let entry = item.and_then(|item| serde_json::from_str::<Value>(&item.body).ok());
            if entry.is_some_and(|entry| entry["nodeUid"] == *node.uid) {
                return Ok(());
            }
        }
        bail!("the table does not have the cluster's nodes")
    }
}

/// A restore from a backup copies NodeClaims into another cluster, but never a Node's UID.
async fn claimed_nodes(api: &Api) -> anyhow::Result<Vec<NodeIdentity>> {
    // A large cluster's whole list would take too long.
    let first_page = api.call(Method::GET, &format!("{}?limit=200", paths::collection(Kind::NodeClaim)), None).await?;
    let first_page: Page<Vec<Value>> = serde_json::from_str(&first_page)?;
    let claims: Vec<ClassUser> = first_page.items.iter().map(ClassUser::from_manifest).collect();
    let joined = (claims.iter().filter(|claim| !claim.is_foreign()))
        .filter_map(|claim| claim.node_name.as_deref().zip(claim.provider_id.as_deref()));
    let mut nodes = Vec::new();
    for (name, provider_id) in joined.take(NODES_TO_COMPARE) {
        let node = match api.call(Method::GET, &paths::object(Kind::Node, &ObjectKey::new("", name)), None).await {
            Err(error) if status_of(&error) == Some(404) => continue,
            node => serde_json::from_str::<Value>(&node?)?,
        };
        let Some((id, uid)) = instance_id(provider_id).zip(node["metadata"]["uid"].as_str()) else { continue };
        let region = provider_id.rsplit('/').nth(1).and_then(region_of_zone);
        nodes.push(NodeIdentity { instance_id: id.to_owned(), uid: uid.to_owned(), region });
    }
    Ok(nodes)
}

async fn installations(account: &Account) -> anyhow::Result<BTreeSet<Installation>> {
    let (mut found, mut marker) = (BTreeSet::new(), None);
    for _ in 0..MOST_PAGES {
        let page: Value = serde_json::from_str(&account.list_functions(marker.as_deref()).await?)
            .context("the answer cannot be read")?;
        let functions = page["Functions"].as_array().into_iter().flatten();
        found.extend(functions.filter_map(|it| Installation::deserialize(&it["Environment"]["Variables"]).ok()));
        marker = page["NextMarker"].as_str().filter(|marker| !marker.is_empty()).map(str::to_owned);
        if marker.is_none() {
            return Ok(found);
        }
    }
    bail!("the list has more than {MOST_PAGES} pages")
}

fn is_same_server(one: &Uri, other: &Uri) -> bool {
    let address = |uri: &Uri| Some((uri.host()?.to_ascii_lowercase(), uri.port_u16().unwrap_or(443)));
    address(one).is_some_and(|one| Some(one) == address(other))
}

/// The hosts of EKS and of AWS's load balancers have the region as one of their labels.
fn region_of_host(host: &str) -> Option<String> {
    let domains = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".api.amazonwebservices.com.cn"];
    let labels = domains.iter().find_map(|domain| host.strip_suffix(domain))?;
    let region = labels.rsplit('.').find(|label| !["eks", "elb"].contains(label))?;
    (region.contains('-') && region.ends_with(|last: char| last.is_ascii_digit()) && !region.starts_with("compute"))
        .then(|| region.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_of_aws_gives_a_region() {
        for (host, region) in [
            ("A1B2.gr7.eu-west-1.eks.amazonaws.com", Some("eu-west-1")),
            ("a1b2.yl4.cn-north-1.eks.amazonaws.com.cn", Some("cn-north-1")),
            ("a1b2.gr7.us-gov-west-1.api.aws", Some("us-gov-west-1")),
            ("talos-us-east-1.elb.ap-south-2.amazonaws.com", Some("ap-south-2")),
            ("talos-123.eu-north-1.elb.amazonaws.com", Some("eu-north-1")),
            ("ec2-192-0-2-1.compute-1.amazonaws.com", None),
            ("k8s.eu-west-1.example.com", None),
            ("127.0.0.1", None),
        ] {
            assert_eq!(region_of_host(host).as_deref(), region, "{host}");
        }
    }

    #[test]
    fn a_server_is_its_host_and_port() {
        let same = |one: &str, other: &str| is_same_server(&one.parse().unwrap(), &other.parse().unwrap());
        assert!(same("https://A1B2.example.com", "https://a1b2.example.com:443/"));
        assert!(!same("https://127.0.0.1:6443", "https://127.0.0.1:6444"));
        assert!(!same("https://a.example.com", "https://b.example.com"));
        assert!(!same("/", "/"));
    }
}

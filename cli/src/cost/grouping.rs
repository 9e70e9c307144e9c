//! The row that a pod, or a node's idle room, is charged to.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::str::FromStr;

use tenon_api::k8s::{Namespace, Pod};
use tenon_api::{Labels, labels};
use tenon_planner::SnapshotNode;

use super::data::RowKind;
use crate::cluster::controllers::Controllers;

const NODE_GROUP: &str = "eks.amazonaws.com/nodegroup";
/// Kubernetes gives every namespace this label, though a manifest does not show it.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, PartialEq)]
pub enum By {
    Namespace,
    Workload,
    Pool,
    Label(String),
}

impl FromStr for By {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_in_keys = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte);
        match (text, text.strip_prefix("label:")) {
            ("namespace", _) => Ok(Self::Namespace),
            ("workload", _) => Ok(Self::Workload),
            ("pool", _) => Ok(Self::Pool),
            (_, Some(key)) if !key.is_empty() && key.bytes().all(is_in_keys) => Ok(Self::Label(key.to_owned())),
            (_, Some(_)) => Err("label: must be followed by one key and no value, like label:team"),
            (_, None) => Err("must be namespace, workload, pool or label:KEY"),
        }
    }
}

impl fmt::Display for By {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace => f.write_str("namespace"),
            Self::Workload => f.write_str("workload"),
            Self::Pool => f.write_str("pool"),
            Self::Label(key) => write!(f, "label:{key}"),
        }
    }
}

pub type RowKey = (RowKind, Option<String>);

pub struct Grouping<'a> {
    pub by: &'a By,
    controllers: &'a Controllers,
    namespace_labels: HashMap<String, Labels>,
}

impl<'a> Grouping<'a> {
    pub fn new(by: &'a By, controllers: &'a Controllers, namespaces: Vec<Namespace>) -> Self {
        let namespace_labels = namespaces.into_iter().map(|it| (it.metadata.name, it.metadata.labels)).collect();
        Self { by, controllers, namespace_labels }
    }

    /// `pool` is that of the pod's node.
    pub fn row_of(&self, pod: &Pod, pool: &str) -> RowKey {
        let kind = if pod.is_daemon() { RowKind::DaemonSets } else { RowKind::Pods };
        match self.by {
            By::Pool => (kind, Some(pool.to_owned())),
            By::Workload => (kind, Some(self.controllers.workload_of(pod).to_string())),
            _ if pod.is_daemon() => (kind, None),
            By::Namespace => (kind, Some(pod.key.namespace.clone())),
            By::Label(key) => {
                self.label(pod, key).map_or((RowKind::Unlabelled, None), |value| (kind, Some(value.clone())))
            }
        }
    }

    pub fn idle_row(&self, pool: &str) -> RowKey {
        (RowKind::Idle, (*self.by == By::Pool).then(|| pool.to_owned()))
    }

    /// The pod's own value, or else its namespace's. An empty value names nobody.
    fn label<'p>(&'p self, pod: &'p Pod, key: &str) -> Option<&'p String> {
        let sources = [Some(&*pod.labels), self.namespace_labels.get(&pod.key.namespace)];
        let written = sources.into_iter().flatten().filter_map(|labels| labels.get(key)).find(|it| !it.is_empty());
        written.or((key == NAMESPACE_NAME).then_some(&pod.key.namespace))
    }
}

/// The names that are made up here have a space, which no pool's has.
pub fn pool_of(node: &SnapshotNode, foreign_nodes: &BTreeSet<String>) -> String {
    match (node.labels.get(labels::NODE_POOL), node.labels.get(NODE_GROUP)) {
        (Some(pool), _) if foreign_nodes.contains(&node.name) => format!("{pool} of another controller"),
        (Some(pool), _) => pool.clone(),
        (None, Some(group)) => format!("node group {group}"),
        (None, None) => "no pool".to_owned(),
    }
}

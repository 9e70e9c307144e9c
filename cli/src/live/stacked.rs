//! Finds the services of a running cluster that have too many replicas on one node or in one zone.

use serde::de::DeserializeOwned;
use serde_json::Value;
use tenon_api::k8s::{Interner, Node, PodManifest};
use tenon_api::replicas::{Replicas, Stacked, topologies};
use tenon_api::{EC2NodeClass, NodePool};
use tenon_engine::ports::object::Kind;
use tenon_kubernetes::paths;

use super::api::Api;

pub async fn find(api: &Api) -> anyhow::Result<Vec<Stacked>> {
    let nodes = api.list::<Node>(Kind::Node).await?.unwrap_or_default();
    let (pools, classes) =
        (readable::<NodePool>(api, Kind::NodePool).await?, readable::<EC2NodeClass>(api, Kind::NodeClass).await?);
    let topologies = topologies(&nodes, &pools, &classes);
    let (mut replicas, mut interner) = (Replicas::default(), Interner::default());
    let bound = format!("spec.nodeName!=,{}", paths::field_selector(Kind::Pod));
    let path = paths::collection(Kind::Pod);
    let listed = api.pages(&path, &bound, |json| {
        let mut take = |found: Result<crate::input::Object, _>| {
            let pod = found?.decode::<PodManifest>()?.into_pod(&mut interner);
            if let Some(topology) = pod.node_name.as_deref().and_then(|node| topologies.get(node))
                && pod.is_live()
            {
                replicas.add(&pod, *topology);
            }
            Ok(())
        };
        Ok(crate::input::split(json, api.name.as_str().into(), &mut take)?)
    });
    listed.await?;
    Ok(replicas.stacked())
}

/// Lists the objects that can be decoded. Another check reports the invalid ones.
async fn readable<T: DeserializeOwned>(api: &Api, kind: Kind) -> anyhow::Result<Vec<T>> {
    let all = api.list::<Value>(kind).await?.into_iter().flatten();
    Ok(all.filter_map(|object| serde_json::from_value(object).ok()).collect())
}

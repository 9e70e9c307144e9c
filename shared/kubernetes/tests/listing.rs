//! Paging, expired versions and overload, against a server that answers from a script. A real one cannot be made to do so.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use tenon_engine::ports::cluster::{Change, Cluster, ClusterError, ClusterResult};
use tenon_engine::ports::object::{Kind, Object};
use tenon_kubernetes::{Access, Kubernetes, Location};

/// What the query of the next request for Nodes must hold, and the status and body of its answer.
type Step = (&'static str, u16, Value);

struct Port(u16);

#[async_trait]
impl Access for Port {
    async fn locate(&self) -> ClusterResult<Location> {
        let cluster = json!({"name": "c", "cluster": {"server": format!("http://127.0.0.1:{}", self.0)}});
        let context = json!({"name": "c", "context": {"cluster": "c"}});
        let kubeconfig = json!({"current-context": "c", "contexts": [context], "clusters": [cluster]});
        Ok(Location::Kubeconfig(kubeconfig.to_string()))
    }

    async fn token(&self) -> ClusterResult<(String, Timestamp)> {
        Err(ClusterError::unanswered("a kubeconfig needs no token"))
    }
}

fn page(names: &[&str], next_page: &str) -> Value {
    let items: Vec<_> = names.iter().map(|name| json!({"metadata": {"name": name}})).collect();
    json!({"metadata": {"resourceVersion": "7", "continue": next_page}, "items": items})
}

/// Other kinds have no objects, those for devices are not served or not allowed, and a watch that the script does not answer ends at once.
fn answer(mut stream: TcpStream, script: &Mutex<Vec<Step>>) -> std::io::Result<()> {
    let head: Vec<_> = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
    let request = head.concat();
    let step = match script.lock() {
        Ok(mut script) if request.starts_with("GET /api/v1/nodes?") => script.pop(),
        _ => None,
    };
    if request.contains("continue=slow ") {
        std::thread::sleep(Duration::from_secs(6));
    }
    let (status, body) = match step {
        Some((expected, status, body)) if request.contains(expected) => (status, format!("{body}\n")),
        Some((expected, ..)) => (400, json!({"message": format!("{request} lacks {expected}")}).to_string()),
        None if request.contains("/resourceslices") => (403, json!({"message": "forbidden"}).to_string()),
        None if request.contains("/resource.k8s.io/") => (404, json!({"message": "not found"}).to_string()),
        None if request.contains("watch=true") => (200, String::new()),
        None => (200, page(&[], "").to_string()),
    };
    let (wait, length) = (if status == 429 { "Retry-After: 30\r\n" } else { "" }, body.len());
    write!(stream, "HTTP/1.1 {status} \r\n{wait}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}")
}

fn serve(steps: impl DoubleEndedIterator<Item = Step>) -> std::io::Result<Kubernetes> {
    let (listener, script) = (TcpListener::bind("127.0.0.1:0")?, Mutex::new(steps.rev().collect()));
    let port = Port(listener.local_addr()?.port());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            // A client that hangs up early is no failure of the test.
            let _ = answer(stream, &script);
        }
    });
    Ok(Kubernetes::new(Arc::new(port)))
}

async fn changes_of_nodes(steps: Vec<Step>, count: usize) -> Result<Vec<String>, Box<dyn std::error::Error>> {
    let (cluster, mut seen) = (serve(steps.into_iter())?, Vec::new());
    cluster.start_watching().await?;
    while seen.len() < count {
        let changes = tokio::time::timeout(Duration::from_secs(60), cluster.changes()).await?;
        seen.extend(changes.into_iter().filter_map(|change| match change {
            Change::Set(Object::Node(node)) => Some(node.metadata.name.clone()),
            Change::Relisting(Kind::Node) => Some("relisting".to_owned()),
            Change::Synced(Kind::Node) => Some("synced".to_owned()),
            Change::Broken(Kind::Node, error) => Some(error.to_string()),
            _ => None,
        }));
    }
    Ok(seen)
}

fn three_pages() -> Vec<Step> {
    vec![
        ("continue= ", 200, page(&["a"], "second/page")),
        ("continue=second%2Fpage ", 200, page(&[], "third")),
        ("continue=third ", 200, page(&["b"], "")),
    ]
}

#[tokio::test]
async fn a_live_list_goes_on_past_an_empty_page() {
    let nodes = serve(three_pages().into_iter()).unwrap().nodes().await.unwrap();
    assert_eq!(nodes.iter().map(|node| &node.metadata.name).collect::<Vec<_>>(), ["a", "b"]);
}

#[tokio::test]
async fn a_live_list_waits_longer_for_a_page_than_other_calls_do_for_their_answer() {
    let steps = [("continue= ", 200, page(&["a"], "slow")), ("continue=slow ", 200, page(&["b"], ""))];
    assert_eq!(serve(steps.into_iter()).unwrap().nodes().await.unwrap().len(), 2);
}

#[tokio::test]
async fn a_request_that_was_told_to_wait_is_not_sent_again_at_once() {
    for (status, second_answer) in [(500, Ok(1)), (429, Err(Some(429)))] {
        let steps = [("continue= ", status, json!({})), ("continue= ", 200, page(&["a"], ""))];
        let cluster = serve(steps.into_iter()).unwrap();
        assert_eq!(cluster.nodes().await.unwrap_err().status, Some(status));
        assert_eq!(cluster.nodes().await.map(|nodes| nodes.len()).map_err(|error| error.status), second_answer);
        assert!(cluster.pods_on("a").await.is_ok());
    }
}

#[tokio::test]
async fn a_watch_is_synced_only_after_the_last_page() {
    assert_eq!(changes_of_nodes(three_pages(), 4).await.unwrap(), ["relisting", "a", "b", "synced"]);
}

#[tokio::test]
async fn a_list_whose_token_has_expired_starts_again() {
    let steps = vec![
        ("continue= ", 200, page(&["a"], "old")),
        ("continue=old ", 410, json!({"message": "expired"})),
        ("continue= ", 200, page(&["b"], "")),
    ];
    assert_eq!(changes_of_nodes(steps, 5).await.unwrap(), ["relisting", "a", "relisting", "b", "synced"]);
}

#[tokio::test]
async fn a_watch_whose_version_has_expired_lists_again() {
    let gone = json!({"kind": "Status", "metadata": {}, "code": 410, "message": "too old resource version"});
    for (status, body) in [(200, json!({"type": "ERROR", "object": gone})), (410, gone)] {
        let steps = vec![
            ("continue= ", 200, page(&["a"], "")),
            ("resourceVersion=7 ", status, body),
            ("continue= ", 200, page(&["b"], "")),
        ];
        assert_eq!(changes_of_nodes(steps, 6).await.unwrap(), ["relisting", "a", "synced", "relisting", "b", "synced"]);
    }
}

#[tokio::test]
async fn a_server_that_has_gone_back_in_time_is_listed_again() {
    let steps = vec![
        ("continue= ", 200, page(&["a"], "")),
        ("resourceVersion=7 ", 503, json!({})),
        ("limit=1 ", 200, json!({"metadata": {"resourceVersion": "6"}})),
        ("continue= ", 200, page(&["b"], "")),
    ];
    let seen = changes_of_nodes(steps, 7).await.unwrap();
    assert_eq!(seen[4..], ["relisting", "b", "synced"]);
}

#[tokio::test]
async fn a_cluster_without_the_kinds_for_devices_or_the_right_to_read_them_has_none() {
    let (cluster, mut waiting) = (serve([].into_iter()).unwrap(), Kind::DEVICES.to_vec());
    cluster.start_watching().await.unwrap();
    while !waiting.is_empty() {
        for change in tokio::time::timeout(Duration::from_secs(50), cluster.changes()).await.unwrap() {
            match change {
                Change::Synced(kind) => waiting.retain(|awaited| *awaited != kind),
                Change::Broken(kind, error) => assert!(!Kind::DEVICES.contains(&kind), "{error}"),
                _ => {}
            }
        }
    }
}

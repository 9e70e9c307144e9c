//! The cluster, its token, and the messages that Tenon sends to others.

use std::io::{Read, Write};
use std::net::TcpListener;

use aws_config::Region;
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tenon_aws::{Aws, AwsSettings};
use tenon_engine::ports::cloud::{Cloud, CloudErrorKind, CloudResult, NodeEvent};

use crate::fake::{Fake, settings};

fn silent() -> Fake {
    Fake::new(|call| panic!("unexpected {call:?}"))
}

fn now() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

#[tokio::test]
async fn a_token_is_a_presigned_url_that_names_the_cluster() {
    let (token, renew_by) = silent().aws().eks_token(now()).await.unwrap();
    let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap()).unwrap();
    assert!(url.starts_with("https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity&"), "{url}");
    // The signature is the one that botocore gives the same request.
    assert!(url.contains("X-Amz-Signature=d7ec885df506fbfed0c5491d075ab7165049f1f0d02eff9c35f59a9aa77cceb6"), "{url}");
    assert_eq!(renew_by.duration_since(now()), SignedDuration::from_mins(10));
}

#[tokio::test]
async fn a_token_names_the_sts_of_its_own_partition() {
    let config = silent().config().into_builder().region(Region::from_static("eusc-de-east-1")).build();
    let (token, _) = Aws::new(&config, settings()).eks_token(now()).await.unwrap();
    let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap()).unwrap();
    assert!(url.starts_with("https://sts.eusc-de-east-1.amazonaws.eu/?"), "{url}");
    assert!(url.contains("%2Feusc-de-east-1%2Fsts%2F"), "{url}");
}

#[tokio::test]
async fn a_token_is_renewed_before_its_credentials_end() {
    let expiry = now().checked_add(SignedDuration::from_mins(3)).unwrap().try_into().ok();
    let credentials = SharedCredentialsProvider::new(Credentials::new("key", "secret", None, expiry, "test"));
    let aws = Aws::new(&silent().config().into_builder().credentials_provider(credentials).build(), settings());
    assert_eq!(aws.eks_token(now()).await.unwrap().1.duration_since(now()), SignedDuration::from_mins(2));
}

#[tokio::test]
async fn an_ipv6_cluster_gives_its_ipv6_service_range() {
    let cluster = json!({"cluster": {
        "version": "1.34", "endpoint": "https://api.example", "certificateAuthority": {"data": "Q0E="},
        "kubernetesNetworkConfig": {"serviceIpv6Cidr": "fd00::/108"},
    }});
    let found = Fake::new(move |_| (200, cluster.to_string())).aws().describe_cluster().await.unwrap();
    assert_eq!((&*found.version, found.service_cidr.as_deref()), ("1.34", Some("fd00::/108")));
}

#[tokio::test]
async fn the_schedulers_scoring_is_read_with_the_cluster() {
    use tenon_api::Scoring;
    use tenon_api::scheduler_config::Strategy::MostAllocated;
    let gpus = json!([{"name": "nvidia.com/gpu", "weight": 100}, {"name": "cpu"}]);
    let weights = [("nvidia.com/gpu".to_owned(), 100), ("cpu".to_owned(), 1)].into();
    for (strategy, expected) in [
        (json!({"type": "MostAllocated", "resources": gpus}), Some(Scoring::new(MostAllocated, weights))),
        (json!({"type": "LeastAllocated"}), Some(Scoring::default())),
        (json!({"type": "FromTheFuture"}), None),
        (json!(null), None),
    ] {
        let cluster = json!({"cluster": {
            "endpoint": "https://api.example", "certificateAuthority": {"data": "Q0E="},
            "kubeSchedulerConfig": {"nodeResourcesFit": {"scoringStrategy": strategy}},
        }});
        let aws = Fake::new(move |_| (200, cluster.to_string())).aws();
        assert_eq!(aws.describe_cluster_with_scoring().await.unwrap().1, expected);
    }
}

#[tokio::test]
async fn events_go_in_tens_and_a_failed_entry_is_an_error() {
    let events = vec![NodeEvent { detail_type: "Tenon Node Launched", ..NodeEvent::default() }; 11];
    assert_eq!(silent().aws().publish(&events).await, Ok(()));
    let fake = Fake::new(|call| match call.body.matches("Tenon Node Launched").count() {
        10 => (200, "{}".into()),
        _ => (200, json!({"Entries": [{"ErrorCode": "InternalException"}]}).to_string()),
    });
    let aws = Aws::new(&fake.config(), AwsSettings { event_bus: Some("bus".into()), ..settings() });
    assert_eq!(aws.publish(&events).await.unwrap_err().code, "InternalException");
    assert_eq!(fake.calls("PutEvents").len(), 2);
}

/// The outcome, and the request as a server on loopback received it.
async fn wake(answer: &'static str) -> (CloudResult<()>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let (mut request, mut buffer) = (String::new(), [0; 4096]);
        while !request.ends_with("\"version\":\"0\"}") {
            let read = stream.read(&mut buffer).unwrap();
            assert!(read > 0);
            request += str::from_utf8(&buffer[..read]).unwrap();
        }
        write!(stream, "HTTP/1.1 {answer}\r\ncontent-length: 0\r\n\r\n").unwrap();
        request
    });
    let config = silent().config().into_builder().endpoint_url(endpoint).build();
    let aws = Aws::new(&config, AwsSettings { tick_function: Some("arn:my-tick_1".into()), ..settings() });
    (aws.wake().await, server.join().unwrap())
}

#[tokio::test]
async fn waking_is_one_signed_asynchronous_invoke() {
    let (outcome, request) = wake("202 Accepted").await;
    assert_eq!(outcome, Ok(()));
    assert!(request.starts_with("POST /2015-03-31/functions/arn%3Amy-tick_1/invocations "), "{request}");
    assert!(request.contains("x-amz-invocation-type: Event") && request.contains("/eu-west-1/lambda/aws4_request"));
    let (outcome, _) = wake("404 Not Found\r\nx-amzn-errortype: ResourceNotFoundException:x").await;
    assert_eq!(outcome.unwrap_err().kind, CloudErrorKind::NotFound);
}

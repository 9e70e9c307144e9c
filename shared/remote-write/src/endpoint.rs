//! Where the samples go, as the `TENON_REMOTE_WRITE_*` variables say.

use std::collections::BTreeMap;
use std::net::IpAddr;

use http::Uri;
use tenon_api::Variables;

const URL: &str = "TENON_REMOTE_WRITE_URL";
const SIGV4_REGION: &str = "TENON_REMOTE_WRITE_SIGV4_REGION";
const TOKEN_PARAMETER: &str = "TENON_REMOTE_WRITE_TOKEN_PARAMETER";
const LABELS: &str = "TENON_REMOTE_WRITE_LABELS";

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub(crate) url: Uri,
    pub(crate) authentication: Authentication,
    /// These stand in for the labels that a scrape would give its target.
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Authentication {
    None,
    SigV4 { region: String },
    Bearer { parameter: String },
}

impl Endpoint {
    /// There is none if no URL is set. What is wrong is left with the variables.
    pub fn read(variables: &mut Variables, cluster: &str) -> Option<Self> {
        let is_region = |text: &str| text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let region = variables.parsed(SIGV4_REGION, "a region", |text| is_region(text).then(|| text.to_owned()));
        let authentication = match (region, variables.optional(TOKEN_PARAMETER)) {
            (None, None) => Authentication::None,
            (Some(region), None) => Authentication::SigV4 { region },
            (None, Some(parameter)) => Authentication::Bearer { parameter },
            (Some(_), Some(_)) => {
                variables.refuse(TOKEN_PARAMETER, &format!("cannot be set together with {SIGV4_REGION}"));
                Authentication::None
            }
        };
        let mut labels = BTreeMap::from([("cluster", cluster), ("job", "tenon")].map(|(n, v)| (n.into(), v.into())));
        let expected = "NAME=VALUE pairs with commas between them, whose names are those of Prometheus labels";
        labels.extend(variables.parsed(LABELS, expected, parse_labels).into_iter().flatten());
        labels.retain(|_, value: &mut String| !value.is_empty());
        let Some(url) = variables.optional(URL) else {
            if authentication != Authentication::None {
                variables.refuse(URL, &format!("must be set if {SIGV4_REGION} or {TOKEN_PARAMETER} is"));
            }
            return None;
        };
        // The message leaves the URL out, since a wrong one may hold a password.
        let url = parse_url(&url, &authentication).map_err(|problem| variables.refuse(URL, problem)).ok()?;
        Some(Self { url, authentication, labels })
    }
}

fn parse_url(text: &str, authentication: &Authentication) -> Result<Uri, &'static str> {
    let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let url =
        url.filter(|url| url.host().is_some_and(|host| !host.is_empty())).ok_or("must be an http or https URL")?;
    if url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        return Err("must not hold a user or a password; keep a token in SSM instead");
    }
    // A collector in a Lambda extension listens there.
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    if *authentication != Authentication::None && url.scheme_str() == Some("http") && !is_loopback {
        return Err("must be https, since its requests carry credentials");
    }
    Ok(url)
}

fn parse_labels(text: &str) -> Option<Vec<(String, String)>> {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !name.starts_with("__")
            && !["le", "quantile"].contains(&name)
    };
    let pairs = text.split(',').map(|pair| pair.trim().split_once('=').filter(|(name, _)| is_name(name)));
    pairs.map(|pair| pair.map(|(name, value)| (name.to_owned(), value.to_owned()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(given: &[(&str, &str)]) -> Result<Option<Endpoint>, String> {
        let mut variables = Variables::new(given.iter().map(|(name, value)| (name.into(), value.into())));
        let endpoint = Endpoint::read(&mut variables, "prod");
        variables.finish().map(|()| endpoint).map_err(|problems| problems.join("; "))
    }

    #[test]
    fn labels_are_added_replaced_and_removed() {
        let endpoint =
            read(&[(URL, "http://prometheus:9090/api/v1/write"), (LABELS, "job=, env=a=b")]).unwrap().unwrap();
        assert_eq!(Vec::from_iter(endpoint.labels), [("cluster".into(), "prod".into()), ("env".into(), "a=b".into())]);
        assert_eq!(read(&[]), Ok(None));
    }

    #[test]
    fn what_is_wrong_is_named_and_a_password_is_not_repeated() {
        let token = (TOKEN_PARAMETER, "/token");
        for (given, problem) in [
            (&[(URL, "https://me:hunter2@example.com/push")][..], "must not hold a user or a password"),
            (&[(URL, "me:hunter2 example.com")], "must be an http or https URL"),
            (&[(URL, "/api/v1/write")], "must be an http or https URL"),
            (&[(URL, "http://example.com/push"), token], "must be https"),
            (&[(URL, "http://127.0.0.1.example.com/"), (SIGV4_REGION, "eu-west-1")], "must be https"),
            (&[(URL, "https://example.com/"), token, (SIGV4_REGION, "eu-west-1")], "cannot be set together"),
            (&[(URL, "https://example.com/"), (SIGV4_REGION, "EU West")], "must be a region"),
            (&[token], "TENON_REMOTE_WRITE_URL must be set"),
            (&[(LABELS, "__name__=x")], "NAME=VALUE"),
            (&[(LABELS, "my-team=x")], "NAME=VALUE"),
            (&[(LABELS, "team")], "NAME=VALUE"),
        ] {
            let error = read(given).unwrap_err();
            assert!(error.contains(problem) && !error.contains("hunter2"), "{given:?}: {error}");
        }
        assert!(read(&[(URL, "http://[::1]:4318/push"), token]).unwrap().is_some());
    }
}

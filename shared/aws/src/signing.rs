//! Signs the requests that no SDK client makes.

use std::fmt::Display;
use std::time::Duration;

use aws_credential_types::Credentials;
use http::Request;
use http::request::Builder;
use jiff::Timestamp;
use tenon_engine::ports::cloud::{CloudError, CloudErrorKind, CloudResult};
use tenon_signing::Partition;

use crate::clients::Aws;
use crate::error;

pub(crate) struct Signer<'a> {
    region: &'a str,
    service: &'static str,
    pub credentials: Credentials,
}

impl<'a> Signer<'a> {
    pub async fn new(aws: &'a Aws, service: &'static str) -> CloudResult<Self> {
        Ok(Self { region: aws.region(), service, credentials: aws.credentials().await? })
    }

    pub fn regional_endpoint(&self) -> String {
        format!("https://{}", Partition::of(self.region).host(self.service, self.region))
    }

    pub fn sign(&self, request: Builder, body: String, now: Timestamp) -> CloudResult<Request<String>> {
        self.at(now)?.sign(request.body(body).map_err(cannot_sign)?).map_err(cannot_sign)
    }

    pub fn presigned_url(&self, request: Builder, lifetime: Duration, now: Timestamp) -> CloudResult<String> {
        let request = request.body(String::new()).map_err(cannot_sign)?;
        Ok(self.at(now)?.presign(request, lifetime).map_err(cannot_sign)?.uri().to_string())
    }

    fn at(&self, now: Timestamp) -> CloudResult<tenon_signing::Signer<'_>> {
        let time = now.try_into().map_err(cannot_sign)?;
        Ok(tenon_signing::Signer { credentials: &self.credentials, region: self.region, service: self.service, time })
    }
}

fn cannot_sign(failure: impl Display) -> CloudError {
    error::new(CloudErrorKind::Refused, "CannotSign", failure.to_string())
}

//! Signs a request with SigV4.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use http::Request;

#[derive(Debug, thiserror::Error)]
#[error("the request cannot be signed: {0}")]
pub struct CannotSign(String);

/// A signature covers a request's method, its whole URL, every header that it has, and its body.
pub struct Signer<'a> {
    pub credentials: &'a Credentials,
    pub region: &'a str,
    /// The service's signing name, such as `ec2`.
    pub service: &'a str,
    pub time: SystemTime,
}

impl Signer<'_> {
    /// Puts the signature in the headers.
    pub fn sign(&self, request: Request<String>) -> Result<Request<String>, CannotSign> {
        self.sign_with(request, SigningSettings::default())
    }

    /// As [`Self::sign`], for a body that is not text.
    pub fn sign_bytes(&self, request: Request<Vec<u8>>) -> Result<Request<Vec<u8>>, CannotSign> {
        self.sign_with(request, SigningSettings::default())
    }

    /// Puts the signature in the URL, so that someone else can send the request.
    pub fn presign(&self, request: Request<String>, lifetime: Duration) -> Result<Request<String>, CannotSign> {
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(lifetime);
        self.sign_with(request, settings)
    }

    fn sign_with<Body: AsRef<[u8]>>(
        &self,
        mut request: Request<Body>,
        settings: SigningSettings,
    ) -> Result<Request<Body>, CannotSign> {
        let signature = || -> Result<_, Box<dyn std::error::Error>> {
            let identity = self.credentials.clone().into();
            let params = SigningParams::builder().identity(&identity).region(self.region).name(self.service);
            let params = params.time(self.time).settings(settings).build()?.into();
            let headers =
                request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
            let body = SignableBody::Bytes(request.body().as_ref());
            let signable = SignableRequest::new(request.method().as_str(), request.uri().to_string(), headers, body)?;
            Ok(sign(signable, &params)?.into_parts().0)
        };
        signature().map_err(|failure| CannotSign(failure.to_string()))?.apply_to_request_http1x(&mut request);
        Ok(request)
    }
}

//! The user's AWS credentials. Every call that the command line makes to AWS gets them here.

use std::error::Error;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use tokio::sync::Mutex;

use crate::progress;

/// Longer than any call takes.
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(60);

/// One command may open several clients, and a credential process may ask for a password each time that it runs.
static CURRENT: Mutex<Option<Credentials>> = Mutex::const_new(None);

/// The SDK's chain of providers, asked once and then again only when its credentials are about to expire.
#[derive(Clone, Debug)]
pub struct UserCredentials(pub SharedCredentialsProvider);

/// Says why there are no credentials, and what to do. It holds no secret.
#[derive(Debug, thiserror::Error)]
#[error("{cause}\n{remedy}")]
pub struct NotSignedIn {
    pub cause: String,
    pub remedy: String,
}

impl UserCredentials {
    pub async fn get(&self) -> Result<Credentials, NotSignedIn> {
        let mut current = CURRENT.lock().await;
        let needed_until = SystemTime::now() + RENEW_BEFORE_EXPIRY;
        if let Some(valid) = current.as_ref().filter(|it| it.expiry().is_none_or(|expiry| expiry > needed_until)) {
            return Ok(valid.clone());
        }
        let fresh = progress::hidden_during(self.0.provide_credentials()).await;
        Ok(current.insert(fresh.map_err(|error| NotSignedIn::explain(&error))?).clone())
    }
}

impl ProvideCredentials for UserCredentials {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async { self.get().await.map_err(CredentialsError::provider_error) })
    }
}

impl NotSignedIn {
    /// The SDK's errors for these cases are private types, so only their words tell them apart.
    fn explain(error: &CredentialsError) -> Self {
        let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
        let mut causes: Vec<String> = causes.map(ToString::to_string).collect();
        causes.dedup();
        // Each provider on the way adds that an error occurred.
        causes.retain(|cause| !cause.starts_with("an error occurred while"));
        let text = causes.join(": ").split_whitespace().collect::<Vec<_>>().join(" ");
        let profile = std::env::var("AWS_PROFILE").unwrap_or_else(|_| "default".to_owned());
        let (cause, remedy) = if text.contains("external process") {
            (
                format!("the credential_process of the profile {profile} {}", process_failure(&text)),
                "Run that command yourself to see why. Its output is left out here, since it may hold a secret.".into(),
            )
        } else if ["SSO token", "sso/cache", "UnauthorizedException"].iter().any(|sign| text.contains(sign)) {
            (
                format!("the SSO login of the profile {profile} is missing or has expired"),
                format!("Run `aws sso login --profile {}`.", shell_word(&profile)),
            )
        } else if matches!(error, CredentialsError::CredentialsNotLoaded(_)) {
            (
                format!("no AWS credentials were found in the variables, the profile {profile} or this machine's role"),
                "Set AWS_PROFILE to one of your profiles, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.".into(),
            )
        } else {
            (
                format!("cannot sign in to AWS with the profile {profile}: {text}"),
                "Check the profile with `aws sts get-caller-identity`.".into(),
            )
        };
        Self { cause, remedy }
    }
}

/// Keeps only the exit status of the SDK's message, which goes on to quote what the process printed.
fn process_failure(text: &str) -> String {
    match text.split_once("process exited with code ").and_then(|(_, rest)| rest.split_once(". Stderr:")) {
        Some((status, _)) => format!("failed ({status})"),
        None => "did not print credentials as JSON of version 1".to_owned(),
    }
}

/// The remedy is there to be pasted into a shell.
fn shell_word(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_./@+".contains(&byte));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profiles_name_stays_one_word() {
        assert_eq!(shell_word("prod/Admin-1"), "prod/Admin-1");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
    }
}

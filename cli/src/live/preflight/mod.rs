//! `tenon doctor --preflight`: what in the account would keep Tenon or its nodes from working. It only reads.
//!
//! | Module | Job |
//! |---|---|
//! | `manifests` | Reads the pools and classes, from files or from the cluster |
//! | `gather`, `calls` | Decide what to ask AWS, and ask it |
//! | `judge` | Turns facts into findings. No I/O |
//! | `facts`, `resources` | What was found out, and AWS's resources as it spells them |
//! | `demand` | The quotas that a pool draws on |
//! | `cidr` | A block of addresses |

mod calls;
mod cidr;
mod demand;
mod facts;
mod gather;
mod judge;
mod manifests;
mod resources;

use self::facts::{FunctionNetwork, Install};
use self::manifests::Manifests;
use super::api::ClusterArgs;
use super::checks::Checks;
use super::signed::Account;
use crate::error::BadInput;
use crate::input::Files;
use crate::progress::Progress;

/// EKS's limit.
const LONGEST_CLUSTER_NAME: usize = 100;

#[derive(clap::Args)]
#[group(id = "preflight-flags")]
#[command(next_help_heading = "Before an install")]
pub struct Args {
    /// Check the AWS account of this EKS cluster instead, and change nothing. Tenon need not be installed
    #[arg(long, value_name = "CLUSTER", value_parser = cluster_name)]
    preflight: Option<String>,
    #[command(flatten)]
    files: Files,
    /// Subnets and security groups that the module will tag for discovery: its discovery_ids
    #[arg(long, value_name = "ID,...", value_delimiter = ',', requires = "preflight")]
    #[arg(value_parser = |text: &str| id_of(&["subnet-", "sg-"], text))]
    discovery_ids: Vec<String>,
    /// The subnets that the functions will join: the module's vpc.subnet_ids
    #[arg(long, value_name = "ID,...", value_delimiter = ',', requires_all = ["preflight", "function_security_groups"])]
    #[arg(value_parser = |text: &str| id_of(&["subnet-"], text))]
    function_subnets: Vec<String>,
    /// The functions' security groups: the module's vpc.security_group_ids
    #[arg(long, value_name = "ID,...", value_delimiter = ',', requires_all = ["preflight", "function_subnets"])]
    #[arg(value_parser = |text: &str| id_of(&["sg-"], text))]
    function_security_groups: Vec<String>,
}

impl Args {
    /// Returns `None` unless a preflight is wanted.
    pub fn cluster_name(&self) -> Result<Option<&str>, BadInput> {
        if self.preflight.is_none() && !self.files.is_empty() {
            return Err(BadInput::at("--filename", "needs --preflight CLUSTER"));
        }
        Ok(self.preflight.as_deref())
    }

    fn install(&self, cluster_name: &str) -> Install {
        let functions = (!self.function_subnets.is_empty()).then(|| FunctionNetwork {
            subnet_ids: self.function_subnets.clone(),
            group_ids: self.function_security_groups.clone(),
        });
        Install { cluster_name: cluster_name.to_owned(), discovery_ids: self.discovery_ids.clone(), functions }
    }
}

fn cluster_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.len() <= LONGEST_CLUSTER_NAME
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_valid.then(|| text.to_owned()).ok_or("give the cluster's name in EKS, of letters, digits, - and _; not its ARN")
}

fn id_of(prefixes: &[&str], text: &str) -> Result<String, String> {
    let number = prefixes.iter().find_map(|prefix| text.strip_prefix(prefix));
    let is_valid = number.is_some_and(|number| !number.is_empty() && number.bytes().all(|it| it.is_ascii_hexdigit()));
    is_valid.then(|| text.to_owned()).ok_or_else(|| format!("give ids like {}0a1b2c3d", prefixes.join("0a1b2c3d or ")))
}

pub async fn run(
    cluster_name: &str,
    args: &Args,
    access: &ClusterArgs,
    region: Option<&str>,
    checks: &mut Checks,
) -> anyhow::Result<()> {
    // Bad input ends the command before any call to AWS.
    let given = Manifests::given(&args.files, access).await?;
    let account = Account::open(region).await?;
    if let Err(error) = account.credentials().await {
        return checks.report(false, format_args!("AWS: not checked: {}", error.cause), &error.remedy);
    }
    let _progress = Progress::spinner("Checking the account");
    let cluster = calls::cluster(&account, cluster_name).await;
    let manifests = match given {
        Some(manifests) => manifests,
        None => Manifests::of_current_context(access, cluster.iter().flatten().next()).await,
    };
    let mut findings = vec![manifests.finding()];
    let facts = gather::gather(&account, args.install(cluster_name), cluster, manifests).await?;
    findings.extend(judge::judge(&facts));
    findings.into_iter().try_for_each(|finding| checks.add(finding))
}

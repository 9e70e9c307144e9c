//! Tenon's DynamoDB table: the one that the user names, or else the one that belongs to the cluster.

use anyhow::anyhow;

use super::api::{Api, ClusterArgs};
use super::discovery::Identity;
use super::signed::Account;
use crate::error::BadInput;

const REMEDY: &str = "Give --table and --region. The Terraform module's output table_name has the name.";

#[derive(clap::Args)]
pub struct TableArgs {
    /// Tenon's DynamoDB table [default: the one that belongs to the cluster]
    #[arg(long, env = "TENON_TABLE", value_name = "NAME")]
    table: Option<String>,
    /// The region of the table and the cluster [default: that of your AWS settings, or the cluster's]
    #[arg(long)]
    region: Option<String>,
}

pub struct NamedTable {
    pub store: tenon_dynamodb::Table,
    pub name: String,
    pub region: String,
}

impl TableArgs {
    pub fn name(&self) -> Option<&str> {
        self.table.as_deref().filter(|name| !name.is_empty())
    }

    pub fn region(&self) -> Option<&str> {
        self.region.as_deref()
    }

    /// With no table named, this takes the kubeconfig's current context. A command that has `--context` must call
    /// [`Self::open_for`] or [`Self::open_chosen_by`].
    pub async fn open(&self) -> anyhow::Result<NamedTable> {
        if let Some(name) = self.name() {
            return NamedTable::open(name, self.region()).await;
        }
        let api = ClusterArgs::default().connect().await.map_err(|error| not_found("the current context", &error))?;
        NamedTable::find(&api, self.region()).await
    }

    pub async fn open_for(&self, api: &Api) -> anyhow::Result<NamedTable> {
        let Some(name) = self.name() else { return NamedTable::find(api, self.region()).await };
        let account = match Account::open_if_located(self.region()).await? {
            Some(account) => account,
            None => Account::open(Identity::of(api).await.region().as_deref()).await?,
        };
        NamedTable::in_account(&account, name).await
    }

    /// For a command that needs the cluster only to choose the table. If the user names both, the table must be proved
    /// to be that cluster's, since TENON_TABLE may be left over from other work.
    pub async fn open_chosen_by(&self, cluster: &ClusterArgs) -> anyhow::Result<NamedTable> {
        if !cluster.are_given() {
            return self.open().await;
        }
        let api = &cluster.connect().await?;
        let Some(name) = self.name() else { return NamedTable::find(api, self.region()).await };
        let identity = Identity::of(api).await;
        let account = account_of(&identity, self.region()).await?;
        let doubt = match identity.tables(&account).await {
            Ok(tables) if tables.contains(name) => return NamedTable::in_account(&account, name).await,
            Ok(tables) => anyhow!("its table is {}", Vec::from_iter(tables).join(" or ")),
            Err(error) => error,
        };
        let remedy = "Name only one of them: leave out --context and --kubeconfig, or else --table and TENON_TABLE.";
        Err(BadInput(format!("the table {name} may not belong to {}: {doubt:#}\n{remedy}", api.name)).into())
    }
}

impl NamedTable {
    pub async fn open(name: &str, region: Option<&str>) -> anyhow::Result<Self> {
        Self::in_account(&Account::open(region).await?, name).await
    }

    /// Refuses to choose between two installations that serve the same cluster.
    pub async fn find(api: &Api, region: Option<&str>) -> anyhow::Result<Self> {
        let identity = Identity::of(api).await;
        let account = account_of(&identity, region).await?;
        let tables = Vec::from_iter(identity.tables(&account).await.map_err(|error| not_found(&api.name, &error))?);
        match &tables[..] {
            [name] => Self::in_account(&account, name).await,
            _ => Err(not_found(&api.name, &anyhow!("several installations serve it: {}", tables.join(", "))).into()),
        }
    }

    /// Signs in now, since the SDK would count a password prompt against the first call's time.
    async fn in_account(account: &Account, name: &str) -> anyhow::Result<Self> {
        account.credentials().await?;
        Ok(Self { store: account.table(name), name: name.to_owned(), region: account.region.clone() })
    }
}

/// A profile's region is only a default, so the cluster's own comes before it.
async fn account_of(identity: &Identity<'_>, region: Option<&str>) -> anyhow::Result<Account> {
    let exported = || std::env::var("AWS_REGION").ok().filter(|region| !region.is_empty());
    let region = region.map(str::to_owned).or_else(exported).or_else(|| identity.region());
    let account = Account::open(region.as_deref()).await?;
    account.credentials().await?;
    Ok(account)
}

fn not_found(cluster: &str, cause: &anyhow::Error) -> BadInput {
    BadInput(format!("cannot tell which table belongs to {cluster}: {cause:#}\n{REMEDY}"))
}

//! Rules in a security group that is the operator's. Only rules with our mark are ours.

mod openings;

use std::sync::Arc;

use async_trait::async_trait;
use cloud_client::Effect;
use openings::{Opening, Openings, Permission};
use provider_sdk::{
    CheckError, CloudError, ConfigError, ErrorKind, Exposed, Firewalls, Plan, ProviderConfig, Role,
    ServiceProblem, ServiceView,
    security_group::{self, Action, Rule},
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use crate::{Account, api::Product, config::checked};

/// A call takes one rule. A step gathers a few, so that Events stay few.
const RULES_PER_STEP: usize = 10;

#[derive(Clone)]
pub(crate) struct SecurityGroup {
    account: Arc<Account>,
    /// `None` without `--firewall`.
    id: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Attributes {
    permissions: Vec<Permission>,
}

impl SecurityGroup {
    pub(crate) fn new(account: Arc<Account>, config: &ProviderConfig) -> Result<Self, ConfigError> {
        // The other controllers get the flag too when they share one argument list.
        let id = config.flags.get("firewall").filter(|_| config.role == Role::Firewall);
        let id = id.map(|id| checked("--firewall", id, "sg-")).transpose()?;
        Ok(Self { account, id })
    }

    /// The description of our rules. It is stored in the cloud, so it must never change.
    fn mark(&self) -> Result<String, CloudError> {
        let id = self.account.cluster.required_id();
        id.map(|id| format!("hawser={id}"))
            .map_err(|it| CloudError::new(ErrorKind::Invalid, it.to_string()))
    }

    pub(crate) async fn check(&self) -> Result<(), CheckError> {
        let Some(id) = &self.id else { return Ok(()) };
        match self.permissions().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let region = &self.account.cluster.region;
                Err(ConfigError::new(format!(
                    "--firewall: the account has no group {id} in {region}"
                ))
                .into())
            }
            result => Ok(result.map(drop)?),
        }
    }

    async fn permissions(&self) -> Result<Vec<Permission>, CloudError> {
        let params = json!({"SecurityGroupId": self.id, "Direction": "ingress"});
        let group = self.account.api.read::<Attributes>(
            Product::Vpc,
            "DescribeSecurityGroupAttributes",
            params,
        );
        Ok(group.await?.permissions)
    }
}

#[async_trait]
impl Firewalls for SecurityGroup {
    type Desired = Openings;
    type Observed = Vec<Permission>;
    type Action = Action<Opening, Permission>;

    fn idle_reason(&self) -> Option<String> {
        self.id.is_none().then(|| "--firewall names no security group".into())
    }

    fn desire(&self, services: &[Exposed<ServiceView>]) -> (Openings, Vec<ServiceProblem>) {
        Openings::of(services)
    }

    async fn observe(&self, _: &Openings, _as_of: Instant) -> Result<Vec<Permission>, CloudError> {
        self.permissions().await
    }

    fn diff(&self, desired: &Openings, observed: &Vec<Permission>) -> Plan<Self::Action> {
        let rule = |it: &Permission| {
            let is_ours = it
                .description
                .strip_prefix("hawser=")
                .is_some_and(|id| self.account.cluster.is_called(id))
                && !desired.keeps(it);
            Rule::new(it.clone(), it.opening(), is_ours, it.to_string())
        };
        let rules: Vec<_> = observed.iter().map(rule).collect();
        security_group::diff(
            self.id.as_deref().unwrap_or_default(),
            &desired.wanted,
            &rules,
            RULES_PER_STEP,
        )
    }

    async fn apply(&self, action: Self::Action) -> Result<(), CloudError> {
        let mark = self.mark()?;
        let (name, permissions) = match action {
            Action::Open(all) => (
                "AuthorizeSecurityGroupIngress",
                all.iter().map(|it| it.permission(&mark)).collect(),
            ),
            Action::Close(all) => ("RevokeSecurityGroupIngress", all),
        };
        for permission in permissions {
            let params = permission.parameters(self.id.as_deref());
            match self.account.api.write(Effect::Repeatable, Product::Vpc, name, &params).await {
                // The first attempt has landed, and only its reply was lost.
                Err(error)
                    if matches!(
                        error.code(),
                        Some("InvalidSecurityRule.Conflict" | "InvalidSecurityRule.NotFound")
                    ) => {}
                result => drop(result?),
            }
        }
        Ok(())
    }
}

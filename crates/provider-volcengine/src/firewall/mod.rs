//! Rules in a security group that is the operator's. Only rules with our mark are ours.

mod desire;
mod openings;
mod serving;

use std::sync::Arc;

use async_trait::async_trait;
use cloud_client::Effect;
use desire::Desired;
use futures::{StreamExt, stream};
use openings::{Opening, Permission};
use provider_sdk::{
    CheckError, CloudError, ConfigError, ErrorKind, Exposure, FirewallPlan, Firewalls,
    ProviderConfig, Role, ServiceProblem,
    security_group::{self, Action, Rule},
};
use serde::Deserialize;
use serde_json::json;
use serving::Flow;
use tokio::time::Instant;

use crate::{Account, api::Product, config::checked};

/// A call takes one rule. A step gathers a few, so that Events stay few.
const RULES_PER_STEP: usize = 10;
const READS_AT_ONCE: usize = 8;

#[derive(Clone)]
pub(crate) struct SecurityGroup {
    account: Arc<Account>,
    /// `None` without `--firewall`.
    id: Option<String>,
}

pub(crate) struct Observed {
    permissions: Vec<Permission>,
    /// For each load balancer that does not match its object.
    flows: Vec<Result<Vec<Flow>, CloudError>>,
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
    type Desired = Desired;
    type Observed = Observed;
    type Action = Action<Opening, Permission>;

    fn idle_reason(&self) -> Option<String> {
        self.id.is_none().then(|| "--firewall names no security group".into())
    }

    fn admits_pods(&self) -> bool {
        true
    }

    fn desire(&self, exposure: &Exposure) -> (Desired, Vec<ServiceProblem>) {
        Desired::of(exposure)
    }

    async fn observe(&self, desired: &Desired, _as_of: Instant) -> Result<Observed, CloudError> {
        let permissions = self.permissions().await?;
        let reads: Vec<_> =
            desired.unapplied.iter().map(|it| it.flows(&self.account.api)).collect();
        Ok(Observed {
            permissions,
            flows: stream::iter(reads).buffered(READS_AT_ONCE).collect().await,
        })
    }

    fn plan(&self, desired: &Desired, observed: &Observed) -> FirewallPlan<Self::Action> {
        let (mut openings, mut unread) = (desired.openings.clone(), Vec::new());
        for (balancer, flows) in desired.unapplied.iter().zip(&observed.flows) {
            unread.extend(flows.as_ref().err().map(|error| (balancer, error)));
            for Flow { protocol, port, is_pods, clients } in flows.iter().flatten() {
                openings.admit(*protocol, *port, *is_pods, clients);
            }
        }
        let rule = |it: &Permission| {
            let cluster = it.description.strip_prefix("hawser=");
            let is_ours = cluster.is_some_and(|id| self.account.cluster.is_called(id));
            let is_kept =
                it.opening().is_some_and(|it| unread.iter().any(|(own, _)| own.may_need(it)));
            Rule::new(it.clone(), it.opening(), is_ours && !is_kept, it.to_string())
        };
        let rules: Vec<_> = observed.permissions.iter().map(rule).collect();
        let group = self.id.as_deref().unwrap_or_default();
        let mut plan = security_group::plan(group, &openings.all, &rules, RULES_PER_STEP);
        plan.unread = unread.first().map(|(_, error)| (*error).clone());
        plan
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

//! Credentials, region, cluster ID and quota.

use std::sync::Arc;

use anyhow::{Context, Result};
use provider_sdk::{Allowance, Audit, CheckError, ConfigError, ErrorKind, Provider, Role};

use super::{Diagnosis, Finding, failure, ok, skipped, warning};
use crate::{arguments::Invocation, output::counted};

const SAME_SETTINGS: &str = "give this command the flags and variables that the controllers have";

/// Says whether the cloud can be read.
pub(super) async fn examine(
    invocation: &Invocation,
    provider: &Result<Arc<dyn Provider>, ConfigError>,
    diagnosis: &mut Diagnosis,
) -> bool {
    let checked = match provider {
        Ok(provider) => provider.check().await.map(|()| provider),
        Err(error) => Err(error.clone().into()),
    };
    let audit = match checked {
        Ok(provider) => provider.audit(),
        Err(error) => {
            diagnosis.add("credentials", Ok(vec![refusal(error)]));
            for check in ["region", "cluster ID", "quota"] {
                diagnosis.add(check, Ok(vec![skipped("the cloud cannot be read")]));
            }
            return false;
        }
    };
    diagnosis.add("credentials", Ok(vec![ok("the cloud accepts them")]));
    diagnosis.add("firewall", firewall(invocation).await);
    let audit = || audit.as_deref().context("this cloud does not say");
    diagnosis.add("region", async { Ok(vec![region(audit()?).await]) }.await);
    let cluster_id = audit().map(|it| match it.cluster_id() {
        Ok(id) => vec![ok(id)],
        Err(why) => {
            vec![warning(why.to_string(), "without one of its own, orphans cannot be found")]
        }
    });
    diagnosis.add("cluster ID", cluster_id);
    diagnosis.add("quota", async { calls_left(audit()?).await }.await);
    diagnosis.add("quota", async { balancers_left(audit()?).await }.await);
    true
}

fn refusal(error: CheckError) -> Finding {
    match error {
        CheckError::Config(error) => failure(error.to_string(), SAME_SETTINGS),
        CheckError::Cloud(error) => {
            let advice = match error.kind() {
                ErrorKind::Denied => {
                    "renew the credentials, or grant them what docs/install.md lists"
                }
                ErrorKind::Throttled => {
                    "wait for the rate limit, and find who else uses the account"
                }
                _ => {
                    "check the region, the endpoint and the network; outside the cloud no metadata \
                      service supplies them"
                }
            };
            failure(error.summary(), advice)
        }
    }
}

async fn firewall(invocation: &Invocation) -> Result<Vec<Finding>> {
    let provider = invocation.provider(Role::Firewall)?;
    if provider.firewalls().is_none_or(|it| it.idle_reason().is_some()) {
        return Ok(Vec::new());
    }
    Ok(provider.check().await.err().map(refusal).into_iter().collect())
}

async fn region(audit: &dyn Audit) -> Finding {
    match tokio::try_join!(audit.region(), audit.balancers()) {
        Ok((region, all)) => {
            let marked = all.iter().filter(|it| it.is_marked).count();
            let marked =
                audit.shows_marks().then(|| format!(", {marked} with this cluster's mark"));
            let all = counted(all.len(), "load balancer");
            ok(format!("{region}; the account shows {all}{}", marked.unwrap_or_default()))
        }
        Err(error) => refusal(error.into()),
    }
}

async fn balancers_left(audit: &dyn Audit) -> Result<Vec<Finding>> {
    let quotas = audit.quotas().await.context("the quota of load balancers cannot be read")?;
    let judge = |(what, used, limit): (String, u64, u64)| {
        let left = limit.saturating_sub(used);
        let message = format!("{left} of {limit} {what} are left");
        let advice = "a new Service or a replacement needs room; see `hawser orphans`, or have the quota raised";
        if left <= limit / 10 { warning(message, advice) } else { ok(message) }
    };
    let unknown = quotas.unknown.map(|why| skipped(format!("{why}; see the console")));
    Ok(quotas.known.into_iter().map(judge).chain(unknown).collect())
}

async fn calls_left(audit: &dyn Audit) -> Result<Vec<Finding>> {
    let allowances = audit.allowances().await?;
    let judge = |Allowance { what, left, limit, .. }| {
        let message = format!("{left} of {limit} {what} are left");
        let advice = "find what else uses these credentials, or raise --drift-period";
        match left {
            0 => failure(message, advice),
            _ if left < limit / 10 => warning(message, advice),
            _ => ok(message),
        }
    };
    Ok(allowances.into_iter().map(judge).collect())
}

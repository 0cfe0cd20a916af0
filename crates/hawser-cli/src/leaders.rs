//! Who holds each controller's Lease.

use anyhow::{Context, Result};
use controller_kit::Session;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt, api::ListParams};
use serde::Serialize;

use crate::controllers::CONTROLLERS;

/// What this machine's clock may be ahead of the leader's.
const SKEW_SECONDS: i64 = 15;

#[derive(Serialize)]
pub(crate) struct Leader {
    pub(crate) controller: &'static str,
    pub(crate) lease: String,
    pub(crate) holder: Option<String>,
    pub(crate) renewed_seconds_ago: Option<i64>,
    pub(crate) leads: bool,
}

/// One for each Lease that has a controller's usual name, or a controller as its holder.
pub(crate) async fn read(session: &Session, namespace: &str) -> Result<Vec<Leader>> {
    let api = Api::<Lease>::namespaced(session.client.clone(), namespace);
    let leases = api.list(&ListParams::default()).await;
    let leases = leases.with_context(|| format!("cannot list the Leases in {namespace}"))?;
    let mut leaders = Vec::new();
    for controller in CONTROLLERS.iter().map(|it| it.name()) {
        for lease in &leases {
            let (name, spec) = (lease.name_any(), lease.spec.clone().unwrap_or_default());
            let holder = spec.holder_identity.filter(|it| !it.is_empty());
            let is_its = holder.as_ref().is_some_and(|it| it.contains(&format!("_{controller}_")));
            if is_its || name == format!("hawser-{controller}") {
                let age =
                    spec.renew_time.map(|it| jiff::Timestamp::now().duration_since(it.0).as_secs());
                let validity = i64::from(spec.lease_duration_seconds.unwrap_or(0)) + SKEW_SECONDS;
                let leads = holder.is_some() && age.is_some_and(|age| age <= validity);
                leaders.push(Leader {
                    controller,
                    lease: name,
                    holder,
                    renewed_seconds_ago: age,
                    leads,
                });
            }
        }
    }
    Ok(leaders)
}

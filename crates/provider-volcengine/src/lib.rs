//! Volcengine: ECS instances, VPC routes, CLB and a security group, with the annotations and labels
//! of VKE, the vendor's managed Kubernetes.

mod annotations;
mod api;
mod config;
mod credentials;
mod nodes;
#[doc(hidden)]
pub mod parsers;
mod routes;

use std::{sync::Arc, time::Duration};

pub use annotations::ANNOTATIONS;
use async_trait::async_trait;
use cloud_client::{Budget, Credentials, Limits, Transport};
pub const INGRESS_ANNOTATIONS: &[provider_sdk::annotations::Annotation] = &[];
use provider_sdk::{
    CheckError, ConfigError, Instances, Provider, ProviderConfig, Role, Routes, Rules,
};
use serde_json::{Value, json};

use crate::{
    api::{Api, Product},
    config::Cluster,
};

/// The vendor publishes no limit. This stops a runaway loop, and a throttled call pauses the rest.
const LIMITS: Limits =
    Limits { per_minute: 12_000, per_hour: 720_000, share: 1.0, fixed_pace: None };

/// Builds the provider from its variables. It makes no call.
pub fn connect(config: &ProviderConfig) -> Result<Arc<dyn Provider>, ConfigError> {
    let (cluster, endpoint) = (Cluster::read(config)?, config::endpoint(config)?);
    let (budget, credentials) =
        (Budget::new(LIMITS), Credentials::new(credentials::Source::choose(config)?));
    let api = Api::new(
        Transport::of(config),
        budget.clone(),
        config.fence.clone(),
        credentials,
        cluster.region.clone(),
        endpoint,
    );
    let account = Arc::new(Account { api, cluster });
    Ok(Arc::new(Volcengine { role: config.role, account, budget }))
}

/// What the provider makes of an object. It needs no variable.
pub fn rules(_: &ProviderConfig) -> Result<Rules, ConfigError> {
    Err(ConfigError::new("the driver is not on the engine yet"))
}

/// What the capabilities share.
pub(crate) struct Account {
    pub(crate) api: Api,
    pub(crate) cluster: Cluster,
}

struct Volcengine {
    account: Arc<Account>,
    budget: Budget,
    role: Role,
}

#[async_trait]
impl Provider for Volcengine {
    async fn check(&self) -> Result<(), CheckError> {
        let params = json!({"MaxResults": 1});
        self.account.api.read::<Value>(Product::Ecs, "DescribeInstances", params).await?;
        Ok(())
    }

    fn sweep_delay(&self) -> Duration {
        self.budget.sweep_delay()
    }

    fn instances(&self) -> Option<Arc<dyn Instances>> {
        Some(Arc::new(nodes::Machines(self.account.clone())))
    }

    fn routes(&self) -> Option<Arc<dyn Routes>> {
        Some(Arc::new(routes::VpcRoutes(self.account.clone())))
    }
}

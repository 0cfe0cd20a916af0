//! The provider for the toy cloud, which has machines, load balancers and one DNS zone.

mod api;
mod driver;
mod parser;

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;
use http::Method;
use provider_sdk::{
    AnyDriver, CheckError, CloudError, ConfigError, Provider, ProviderConfig, ServiceView,
};
use serde_json::json;

use crate::{api::Api, driver::Balancers};

pub struct Toy(Api);

/// Maps `--cloud-provider` to the provider. It checks the configuration and makes no call.
pub fn connect(name: &str, config: &ProviderConfig) -> Result<Arc<dyn Provider>, ConfigError> {
    if name != "toy" {
        return Err(ConfigError::new(format!("--cloud-provider: {name:?} is unknown; use toy")));
    }
    Ok(Arc::new(Toy(Api::new(config)?)))
}

#[async_trait]
impl Provider for Toy {
    async fn check(&self) -> Result<(), CheckError> {
        Ok(self.0.machines().await.map(drop)?)
    }

    fn load_balancers(&self) -> Option<AnyDriver<ServiceView>> {
        Some(AnyDriver::new(Balancers(self.0.clone())))
    }
}

/// A capability that Hawser does not know. A controller reaches it by downcasting.
impl Toy {
    /// By name, the address.
    pub async fn records(&self) -> Result<BTreeMap<String, String>, CloudError> {
        self.0.call("ListRecords", Method::GET, "records", json!(null)).await
    }

    /// Sets records, or with `None` deletes them.
    pub async fn edit_records(
        &self,
        edits: BTreeMap<&String, Option<&String>>,
    ) -> Result<(), CloudError> {
        self.0.call("EditRecords", Method::PATCH, "records", json!(edits)).await
    }
}

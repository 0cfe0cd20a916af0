//! The wire. `cloud_client` adds retries, the budget, the fence on writes and telemetry.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use bytes::Bytes;
use cloud_client::{Budget, Call, Client, Dialect, Effect, Limits, Quota, Reply, Transport};
use http::{HeaderValue, Method, Request, header::AUTHORIZATION};
use provider_sdk::{CloudError, ConfigError, ErrorKind, ProviderConfig};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

const LIMITS: Limits = Limits { per_minute: 1200, per_hour: 72_000, share: 0.5, fixed_pace: None };

#[derive(Clone)]
pub(crate) struct Api {
    client: Client,
    url: String,
}

#[derive(Deserialize)]
pub(crate) struct Balancer {
    pub(crate) id: String,
    pub(crate) address: IpAddr,
    /// In seconds since the epoch.
    pub(crate) created: i64,
    /// Free text, in which we keep the UID of its Service.
    pub(crate) owner: String,
    pub(crate) retained: bool,
    pub(crate) network: String,
    pub(crate) algorithm: String,
    /// By port, the members' port.
    pub(crate) listeners: BTreeMap<u16, u16>,
    pub(crate) members: BTreeSet<String>,
}

impl Api {
    pub(crate) fn new(config: &ProviderConfig) -> Result<Self, ConfigError> {
        let required =
            |name| config.variable(name).ok_or(ConfigError::new(format!("{name} is required")));
        let mut token = HeaderValue::from_str(required("TOY_TOKEN")?)
            .map_err(|_| ConfigError::new("TOY_TOKEN has a character that no token has"))?;
        token.set_sensitive(true);
        let (transport, fence) = (Transport::of(config), config.fence.clone());
        let client = Client::new(transport, Arc::new(Token(token)), Budget::new(LIMITS), fence);
        Ok(Self { client, url: required("TOY_URL")?.trim_end_matches('/').to_owned() })
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        action: &'static str,
        method: Method,
        path: &str,
        body: Value,
    ) -> Result<T, CloudError> {
        let effect = match method {
            Method::GET => Effect::Read,
            Method::POST => Effect::Create,
            _ => Effect::Repeatable,
        };
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let request = Request::builder().method(method).uri(format!("{}/{path}", self.url));
        let request =
            request.body(body).map_err(|it| CloudError::new(ErrorKind::Invalid, it.to_string()))?;
        let reply = self.client.call(Call { action, effect, request }).await?;
        serde_json::from_slice(reply.body()).map_err(|error| {
            CloudError::new(effect.when_unanswered(), "the reply is not valid").with_source(error)
        })
    }

    pub(crate) async fn machines(&self) -> Result<BTreeSet<String>, CloudError> {
        self.call("ListMachines", Method::GET, "machines", Value::Null).await
    }

    pub(crate) async fn balancers(&self) -> Result<Vec<Balancer>, CloudError> {
        self.call("ListBalancers", Method::GET, "balancers", Value::Null).await
    }

    /// Any user may have typed the ID, so only what could be one goes into a URL.
    pub(crate) async fn balancer(&self, id: &str) -> Result<Option<Balancer>, CloudError> {
        if id.is_empty() || !id.chars().all(|it| it.is_ascii_alphanumeric() || it == '-') {
            return Ok(None);
        }
        match self.call("GetBalancer", Method::GET, &format!("balancers/{id}"), Value::Null).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }
}

struct Token(HeaderValue);

impl Dialect for Token {
    fn sign(&self, request: &mut Request<Bytes>) -> Result<(), CloudError> {
        request.headers_mut().insert(AUTHORIZATION, self.0.clone());
        Ok(())
    }

    fn error(&self, reply: &Reply) -> Option<CloudError> {
        let kind = match reply.status().as_u16() {
            200 => return None,
            401 => ErrorKind::Denied,
            // A proxy's 404 has another body, and must not pass for a deletion.
            404 if reply.body() == "\"no such load balancer\"" => ErrorKind::NotFound,
            400 => ErrorKind::Invalid,
            _ => ErrorKind::Transient,
        };
        Some(CloudError::new(kind, format!("the cloud answered {}", reply.status())))
    }

    fn quota(&self, _: &Reply) -> Option<Quota> {
        None
    }
}

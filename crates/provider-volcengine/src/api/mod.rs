//! Calls to the CLB, ECS and VPC APIs, which share one form.

pub(crate) mod errors;
mod lists;
mod signing;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use cloud_client::{
    Budget, Call, Client, Credentials, Dialect, Effect, Pages, Quota, Reply, Transport,
    parameters::{Flat, encode, flatten},
    quotable,
};
use http::{
    Request,
    header::{ACCEPT, HOST},
};
use provider_sdk::{CloudError, ErrorKind, Fence};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use self::lists::{count, take_list};

pub(crate) const PAGE_SIZE: usize = 100;
/// Each product has a host of its own in these. One host serves all other regions.
const SEPARATE_REGIONS: [&str; 5] = [
    "ap-southeast-2",
    "ap-southeast-3",
    "cn-beijing-autodriving",
    "cn-beijing-selfdrive",
    "cn-shanghai-autodriving",
];
/// A parent is busy for a moment after each change. A longer wait is not worth a worker.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
pub(crate) const FIRST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    Clb,
    Ecs,
    Quota,
    Vpc,
}

impl Product {
    fn name(self) -> &'static str {
        match self {
            Self::Clb => "clb",
            Self::Ecs => "ecs",
            Self::Quota => "quota",
            Self::Vpc => "vpc",
        }
    }

    fn version(self) -> &'static str {
        if self == Self::Quota { "2022-07-01" } else { "2020-04-01" }
    }
}

/// `params` is always a JSON object, which is [flattened](flatten). Replies are the envelope's
/// `Result`, without the nulls that stand for empty lists.
#[derive(Clone)]
pub(crate) struct Api {
    client: Client,
    wire: Arc<Wire>,
}

struct Wire {
    credentials: Credentials,
    region: String,
    endpoint: Option<Url>,
}

impl Api {
    pub(crate) fn new(
        transport: Transport,
        budget: Budget,
        fence: Fence,
        credentials: Credentials,
        region: String,
        endpoint: Option<Url>,
    ) -> Self {
        let wire = Arc::new(Wire { credentials, region, endpoint });
        Self { client: Client::new(transport, wire.clone(), budget, fence), wire }
    }

    pub(crate) async fn read<T: DeserializeOwned>(
        &self,
        product: Product,
        action: &'static str,
        params: Value,
    ) -> Result<T, CloudError> {
        typed(action, self.call(Effect::Read, product, action, flatten(&params)).await?)
    }

    /// Reads by an ID, which the reply must repeat. `None` if the cloud says that there is no such resource.
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        product: Product,
        action: &'static str,
        params: Value,
    ) -> Result<Option<T>, CloudError> {
        let asked = flatten(&params);
        let reply = match self.call(Effect::Read, product, action, asked.clone()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        match asked.iter().all(|(name, id)| reply.get(name).is_some_and(|it| it == id)) {
            true => typed(action, reply).map(Some),
            false => Err(errors::unreadable(action, Effect::Read)),
        }
    }

    /// What every page holds under `field`. ECS and quotas page by token, and the others by number.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        product: Product,
        action: &'static str,
        params: Value,
        field: &str,
    ) -> Result<Vec<T>, CloudError> {
        let (mut flat, mut all, by_token) =
            (flatten(&params), Vec::new(), matches!(product, Product::Ecs | Product::Quota));
        flat.insert(if by_token { "MaxResults" } else { "PageSize" }.into(), PAGE_SIZE.to_string());
        let mut pages = Pages::of(action);
        loop {
            let number = pages.number();
            if !by_token {
                flat.insert("PageNumber".into(), number.to_string());
            }
            let mut page = self.call(Effect::Read, product, action, flat.clone()).await?;
            let skipped = (number - 1) * PAGE_SIZE;
            let items = take_list(&mut page, field, by_token, skipped)
                .ok_or_else(|| errors::unreadable(action, Effect::Read))?;
            let next = page.get("NextToken").and_then(Value::as_str).filter(|it| !it.is_empty());
            let has_next = match by_token {
                true => next.is_some(),
                false => {
                    !items.is_empty() && count(&page).is_none_or(|it| all.len() + items.len() < it)
                }
            };
            if has_next {
                pages.advance(&items, next.unwrap_or_default())?;
            }
            all.extend(typed::<Vec<T>>(action, items.into())?);
            if !has_next {
                return Ok(all);
            }
            flat.extend(next.filter(|_| by_token).map(|it| ("NextToken".into(), it.into())));
        }
    }

    /// Whether a list by ID comes back empty, or the cloud says that there is no such resource.
    pub(crate) async fn finds_nothing(
        &self,
        product: Product,
        action: &'static str,
        params: Value,
        field: &str,
    ) -> Result<bool, CloudError> {
        match self.list::<Value>(product, action, params, field).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
            result => Ok(result?.is_empty()),
        }
    }

    /// A write. It is sent again, for a short while, as long as its parent is busy.
    pub(crate) async fn write(
        &self,
        effect: Effect,
        product: Product,
        action: &'static str,
        params: &Value,
    ) -> Result<Value, CloudError> {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match self.call(effect, product, action, flatten(params)).await {
                Err(error)
                    if error.kind() == ErrorKind::Busy && began.elapsed() + pause < PATIENCE =>
                {
                    tokio::time::sleep(pause).await;
                    pause *= 2;
                }
                result => return result,
            }
        }
    }

    async fn call(
        &self,
        effect: Effect,
        product: Product,
        action: &'static str,
        mut flat: Flat,
    ) -> Result<Value, CloudError> {
        self.wire.credentials.refresh().await?;
        flat.extend([
            ("Action".into(), action.into()),
            ("Version".into(), product.version().into()),
        ]);
        let origin = self.wire.origin(product);
        let request = Request::get(format!("{origin}/?{}", encode(&flat)))
            .header(HOST, origin.split_once("://").unwrap_or_default().1)
            .header(ACCEPT, "application/json")
            .extension(product)
            .body(Bytes::new())
            .map_err(|error| {
                let message = "the request cannot be encoded";
                CloudError::new(ErrorKind::Invalid, message).with_action(action).with_source(error)
            })?;
        let reply = self.client.call(Call { action, effect, request }).await;
        let reply = reply.map_err(|error| errors::in_context(action, error))?;
        let mut reply: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        // Anything else came from something in between, and must not pass for an empty answer.
        let is_own = reply.pointer("/ResponseMetadata/RequestId").is_some_and(Value::is_string);
        let result = reply.get_mut("Result").map(Value::take).unwrap_or_default();
        let says_something =
            result.as_object().into_iter().flatten().any(|(it, _)| it != "RequestId");
        match is_own && (says_something || effect != Effect::Read) {
            true => Ok(result),
            false => Err(errors::unreadable(action, effect)),
        }
    }
}

fn typed<T: DeserializeOwned>(action: &'static str, mut value: Value) -> Result<T, CloudError> {
    drop_nulls(&mut value);
    serde_json::from_value(value).map_err(|cause| {
        errors::unreadable(action, Effect::Read).with_source(quotable(&cause.to_string()))
    })
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

impl Wire {
    fn origin(&self, product: Product) -> String {
        match &self.endpoint {
            Some(url) => url.origin().ascii_serialization(),
            None if SEPARATE_REGIONS.contains(&self.region.as_str()) => {
                format!("https://{}.{}.volcengineapi.com", product.name(), self.region)
            }
            None => "https://open.volcengineapi.com".into(),
        }
    }
}

impl Dialect for Wire {
    fn sign(&self, request: &mut Request<Bytes>) -> Result<(), CloudError> {
        let service = request.extensions().get::<Product>().map_or("", |product| product.name());
        let (keys, now) = (self.credentials.current()?, provider_sdk::now());
        signing::sign(request, &keys, [&self.region, service], now).map_err(|_| {
            CloudError::new(ErrorKind::Denied, "the credentials cannot go into a header")
        })
    }

    fn error(&self, reply: &Reply) -> Option<CloudError> {
        errors::read(reply, self.credentials.current().ok().as_deref()).inspect(|error| {
            if error.kind() == ErrorKind::Denied {
                self.credentials.doubt();
            }
        })
    }

    fn quota(&self, _: &Reply) -> Option<Quota> {
        None
    }
}

//! The instance's metadata service, and the cluster's placement, which may come from it.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use cloud_client::{Call, Effect, Transport};
use http::Method;
use provider_sdk::{CloudError, ErrorKind};
use tokio::sync::OnceCell;
use url::Url;

use crate::config::{Placement, is_identifier};

const TIMEOUT: Duration = Duration::from_secs(3);
const TOKEN_HEADER: &str = "x-aliyun-ecs-metadata-token";
const TOKEN_LIFE: (&str, &str) = ("x-aliyun-ecs-metadata-token-ttl-seconds", "21600");

pub(crate) struct Metadata {
    base: Url,
    uses_token: bool,
    /// Not the API's client: the credentials must not go to the metadata service.
    transport: Transport,
}

/// A few reads that share one token. They are so rare that no token is kept for longer.
pub(crate) struct Session<'a> {
    metadata: &'a Metadata,
    token: Option<String>,
}

impl Metadata {
    pub(crate) fn new(base: Url, uses_token: bool, transport: Transport) -> Self {
        Self { base, uses_token, transport }
    }

    pub(crate) async fn session(&self) -> Result<Session<'_>, CloudError> {
        let token = match self.uses_token {
            true => Some(self.ask(Method::PUT, &["api", "token"], Some(TOKEN_LIFE)).await?),
            false => None,
        };
        Ok(Session { metadata: self, token })
    }

    async fn ask(
        &self,
        method: Method,
        path: &[&str],
        header: Option<(&str, &str)>,
    ) -> Result<String, CloudError> {
        let failed = |how: &str| {
            let message = format!("the metadata service, asked for {}, {how}", path.join("/"));
            CloudError::new(ErrorKind::Transient, message)
        };
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("latest").extend(path);
        }
        let mut request = http::Request::builder().method(method).uri(url.as_str());
        if let Some((name, value)) = header {
            request = request.header(name, value);
        }
        let request = request.body(Bytes::new()).map_err(|_| failed("gave no usable token"))?;
        let call = Call { action: "GetMetadata", effect: Effect::Read, request };
        let reply = tokio::time::timeout(TIMEOUT, self.transport.clone().send(call))
            .await
            .map_err(|_| failed("did not answer"))?
            .map_err(|error| failed("did not answer").with_source(error))?;
        match reply.status().is_success() {
            true => Ok(String::from_utf8_lossy(reply.body()).trim().to_owned()),
            false => Err(failed(&format!("answered {}", reply.status()))),
        }
    }
}

impl Session<'_> {
    pub(crate) async fn get(&self, path: &[&str]) -> Result<String, CloudError> {
        let header = self.token.as_deref().map(|token| (TOKEN_HEADER, token));
        self.metadata.ask(Method::GET, &[&["meta-data"], path].concat(), header).await
    }

    async fn id(&self, name: &str) -> Result<String, CloudError> {
        Some(self.get(&[name]).await?).filter(|id| is_identifier(id)).ok_or_else(|| {
            CloudError::new(ErrorKind::Transient, format!("the metadata service gave no {name}"))
        })
    }
}

/// Finds out once where the cluster is.
pub(crate) struct Locator {
    configured: Option<Placement>,
    found: OnceCell<Placement>,
    metadata: Arc<Metadata>,
}

impl Locator {
    pub(crate) fn new(configured: Option<Placement>, metadata: Arc<Metadata>) -> Self {
        let found = OnceCell::new_with(configured.clone().filter(|it| !it.region.is_empty()));
        Self { configured, found, metadata }
    }

    pub(crate) async fn placement(&self) -> Result<&Placement, CloudError> {
        self.found.get_or_try_init(|| self.ask()).await.map_err(|cause| {
            let message = "the cloud-config does not set all of region, vpcid and vswitchid";
            CloudError::new(ErrorKind::Transient, message).with_source(cause)
        })
    }

    async fn ask(&self) -> Result<Placement, CloudError> {
        let session = self.metadata.session().await?;
        let region = session.id("region-id").await?;
        Ok(match self.configured.clone() {
            Some(configured) => Placement { region, ..configured },
            None => Placement {
                region,
                vpc: session.id("vpc-id").await?,
                vswitches: vec![session.id("vswitch-id").await?],
            },
        })
    }
}

use std::time::Duration;

use bytes::Bytes;
use cloud_client::{Call, Effect, Transport};
use provider_sdk::{CloudError, ErrorKind};
use tokio::sync::OnceCell;
use url::Url;

use crate::api::url_with;

const METADATA_TIMEOUT: Duration = Duration::from_secs(3);

/// The cluster's region: `REGION`, or else what the droplet's metadata service says.
pub(crate) struct Region {
    slug: OnceCell<String>,
    metadata_url: Url,
    /// Not the API's client: the token must not go to the metadata service.
    transport: Transport,
}

impl Region {
    pub(crate) fn new(configured: Option<String>, metadata_url: Url, transport: Transport) -> Self {
        Self { slug: OnceCell::new_with(configured), metadata_url, transport }
    }

    pub(crate) fn configured(&self) -> Option<&str> {
        self.slug.get().map(String::as_str)
    }

    pub(crate) async fn get(&self) -> Result<&str, CloudError> {
        let slug = self.slug.get_or_try_init(|| self.ask_metadata()).await.map_err(|cause| {
            let message = "REGION is not set, and the metadata service did not supply it";
            CloudError::new(ErrorKind::Transient, message).with_source(cause)
        });
        slug.map(String::as_str)
    }

    async fn ask_metadata(&self) -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
        let url = url_with(&self.metadata_url, &["metadata", "v1", "region"]);
        let request = http::Request::get(url.as_str()).body(Bytes::new())?;
        let call = Call { action: "GetMetadata", effect: Effect::Read, request };
        let reply =
            tokio::time::timeout(METADATA_TIMEOUT, self.transport.clone().send(call)).await??;
        let slug = std::str::from_utf8(reply.body()).unwrap_or_default().trim();
        let is_slug = !slug.is_empty() && slug.chars().all(|c| c.is_ascii_alphanumeric());
        if reply.status().is_success() && is_slug {
            Ok(slug.to_owned())
        } else {
            Err(format!("it answered {} without a region", reply.status()).into())
        }
    }
}

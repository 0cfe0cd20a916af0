use std::time::Duration;

use bytes::Bytes;
use http::Method;
use provider_sdk::{CloudError, ConfigError, ErrorKind, ProviderConfig};
use url::Url;

use crate::{Call, Effect, Transport};

const TIMEOUT: Duration = Duration::from_secs(3);

/// An instance's metadata service. It is reached through no proxy, on whose machine the address
/// would mean another instance, and is sent no credentials.
pub struct MetadataService {
    base: Url,
    transport: Transport,
}

impl MetadataService {
    /// At the URL in `variable`, or else at `usual`.
    pub fn at(config: &ProviderConfig, variable: &str, usual: &str) -> Result<Self, ConfigError> {
        let base = Url::parse(config.variable(variable).unwrap_or(usual)).ok();
        let base = base.filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base
            .ok_or_else(|| ConfigError::new(format!("{variable} must be a URL such as {usual}")))?;
        Ok(Self { base, transport: Transport::without_proxy(config) })
    }

    /// The text of a successful answer.
    pub async fn ask(
        &self,
        method: Method,
        path: &[&str],
        query: Option<&str>,
        header: Option<(&str, &str)>,
    ) -> Result<String, CloudError> {
        let failed = |how: &str| {
            let message = format!("the metadata service, asked for {}, {how}", path.join("/"));
            CloudError::new(ErrorKind::Transient, message)
        };
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(query);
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

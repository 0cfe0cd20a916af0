//! OTLP export, set up by the standard `OTEL_*` variables.

use std::{fmt, time::Duration};

use bytes::Bytes;
use cloud_client::{Call, Effect, Transport};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use provider_sdk::ConfigError;
use tokio::runtime::Handle;

const EXPORT_TIMEOUT: Duration = Duration::from_secs(4);

/// The tracer, or else why there is none, if the operator may have expected one.
type Tracing = Result<SdkTracerProvider, Option<String>>;

pub(super) fn from_environment(name: &str, runtime: &Handle) -> Result<Tracing, ConfigError> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    let otlp = |setting: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
    };
    let is_wanted = match variable("OTEL_TRACES_EXPORTER") {
        Some(exporters) => exporters.split(',').any(|exporter| exporter.trim() == "otlp"),
        None => otlp("ENDPOINT").is_some(),
    };
    if !is_wanted || variable("OTEL_SDK_DISABLED").is_some_and(|v| v.eq_ignore_ascii_case("true")) {
        return Ok(Err(None));
    }
    if let Some(protocol) = otlp("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        let notice =
            format!("no traces are sent: OTLP by {protocol} is not built in; use http/protobuf");
        return Ok(Err(Some(notice)));
    }
    let sender = Sender { transport: Transport::default(), runtime: runtime.clone() };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(Protocol::HttpBinary)
        .with_http_client(sender)
        .build()
        .map_err(|error| ConfigError::new(format!("the OTEL_* variables are wrong: {error}")))?;
    let mut resource = Resource::builder();
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
    if !is_named {
        resource = resource.with_service_name(format!("hawser-{name}"));
    }
    let tracer = SdkTracerProvider::builder().with_resource(resource.build());
    Ok(Ok(tracer.with_batch_exporter(exporter).build()))
}

/// Sends through our one TLS stack. The exporter calls it from a thread that has no runtime.
struct Sender {
    transport: Transport,
    runtime: Handle,
}

#[async_trait::async_trait]
impl HttpClient for Sender {
    async fn send_bytes(
        &self,
        request: http::Request<Bytes>,
    ) -> Result<http::Response<Bytes>, HttpError> {
        let call = Call { action: "ExportSpans", effect: Effect::Repeatable, request };
        let sent = self.transport.clone().send(call);
        Ok(self
            .runtime
            .spawn(async { tokio::time::timeout(EXPORT_TIMEOUT, sent).await })
            .await???)
    }
}

impl fmt::Debug for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sender")
    }
}

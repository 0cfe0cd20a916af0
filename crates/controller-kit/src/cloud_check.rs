use std::time::Duration;

use provider_sdk::{CheckError, ConfigError, ErrorKind, Provider, error_chain};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// Returns once the cloud has accepted the credentials, or has shown the configuration wrong.
pub(crate) async fn reach_cloud(provider: &dyn Provider) -> Result<(), ConfigError> {
    let mut pause = FIRST_RETRY;
    loop {
        let error = match provider.check().await {
            Ok(()) => {
                tracing::info!("the cloud accepts the credentials");
                return Ok(());
            }
            Err(CheckError::Config(error)) => return Err(error),
            Err(CheckError::Cloud(error)) => error,
        };
        let what = match error.kind() {
            ErrorKind::Denied => "the cloud refuses the credentials",
            _ => "the cloud is not answering",
        };
        tracing::error!(error = error_chain(&error), "{what}; will keep trying");
        tokio::time::sleep(error.retry_after().unwrap_or_default().clamp(pause, LAST_RETRY)).await;
        pause = (pause * 2).min(LAST_RETRY);
    }
}

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use provider_sdk::{CheckError, ConfigError, ErrorKind, Provider, error_chain};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(30);

/// Returns once the cloud has accepted the credentials, or has shown the configuration wrong.
pub(crate) async fn reach_cloud(provider: &dyn Provider) -> Result<(), ConfigError> {
    let check = || async {
        match provider.check().await {
            Ok(()) => Ok(Ok(())),
            Err(CheckError::Config(error)) => Ok(Err(error)),
            Err(CheckError::Cloud(error)) => Err(error),
        }
    };
    let backoff = ExponentialBuilder::new()
        .with_min_delay(FIRST_RETRY)
        .with_max_delay(LAST_RETRY)
        .without_max_times();
    let verdict = check
        .retry(backoff)
        .sleep(tokio::time::sleep)
        .adjust(|error, pause| pause.max(error.retry_after()).map(|it| it.min(LAST_RETRY)))
        .notify(|error, _| {
            let what = match error.kind() {
                ErrorKind::Denied => "the cloud refuses the credentials",
                _ => "the cloud is not answering",
            };
            tracing::error!(error = error_chain(error), "{what}; will keep trying");
        })
        .await;
    verdict.map_err(|error| ConfigError::new(error_chain(&error)))??;
    tracing::info!("the cloud accepts the credentials");
    Ok(())
}

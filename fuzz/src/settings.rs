//! What an operator gives a process: flags, the cloud-config and credentials.

use std::path::PathBuf;

use cloud_client::{KeySource, Keys};
use controller_kit::{YieldTo, parse_duration, parse_period};
use futures::FutureExt;
use provider_alibaba::parsers::open_addon_token;
use provider_sdk::{Fence, ProviderConfig, Role, error_chain};
use provider_volcengine::parsers::Source;
use secrecy::ExposeSecret;
use tempfile::NamedTempFile;

/// The seeds have this in every secret, and no error may.
pub(crate) const SECRET: &str = "s3cret-canary";

/// A file that holds `data` until the next call on this thread.
pub(crate) fn file_with(data: &[u8]) -> PathBuf {
    thread_local!(static FILE: NamedTempFile = NamedTempFile::new().unwrap());
    let path = FILE.with(|file| file.path().to_owned());
    std::fs::write(&path, data).unwrap();
    path
}

/// For providers that are built and never asked to make a call.
pub(crate) fn config(cloud_config: &[u8]) -> ProviderConfig {
    const NOWHERE: &str = "http://127.0.0.1:9";
    let urls = ["DO_OVERRIDE_URL", "DO_METADATA_URL", "METADATA_ENDPOINT", "VOLCENGINE_ENDPOINT"];
    let hosts = ["ECS", "VPC", "SLB", "NLB", "EFLO_CONTROLLER", "QUOTAS"]
        .map(|it| format!("{it}_ENDPOINT"));
    let addresses = urls.map(String::from).into_iter().chain(hosts).map(|it| (it, NOWHERE.into()));
    let others = [
        ("DO_ACCESS_TOKEN", "t"),
        ("VOLCENGINE_ACCESS_KEY", "k"),
        ("VOLCENGINE_SECRET_KEY", "k"),
        ("VOLCENGINE_REGION", "cn-beijing"),
        ("VOLCENGINE_VPC_ID", "vpc-1"),
        ("VOLCENGINE_CLUSTER_ID", "c"),
    ];
    let variables = addresses.chain(others.map(|(name, value)| (name.into(), value.into())));
    let mut config = ProviderConfig::new(Role::Other, Fence::closed(), variables);
    config.cloud_config = Some(file_with(cloud_config));
    config
}

pub(crate) fn flags(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    if let Ok(duration) = parse_duration(&text) {
        // Every one becomes a deadline.
        assert!(std::time::Instant::now().checked_add(duration * 100).is_some());
        assert_eq!(parse_duration(&format!("{}ns", duration.as_nanos())).unwrap(), duration);
        assert_eq!(parse_period(&text).is_ok(), !duration.is_zero());
    }
    let _ = text.parse::<YieldTo>();
}

pub(crate) fn cloud_config(data: &[u8]) {
    let config = config(data);
    let (whole, part) =
        (providers::connect("alibaba", &config), providers::rules("alibaba", &config));
    // The webhook reads less of the file, and must start wherever the controllers do.
    assert!(whole.is_err() || part.is_ok());
    // A setting that is wrong is quoted, and so is a secret that was typed as one.
    let text = String::from_utf8_lossy(data);
    let is_only_in_its_key = text.matches(SECRET).count() == 1
        && text.contains(&format!("\n  accessKeySecret: {SECRET}\n"));
    if let Err(error) = whole {
        assert!(!(is_only_in_its_key && error.to_string().contains(SECRET)), "{error}");
    }
}

pub(crate) fn credentials(data: &[u8]) {
    let from_file = Source::File(file_with(data)).read().now_or_never().unwrap();
    for result in [open_addon_token(data), from_file.map_err(|error| error_chain(&error))] {
        match result {
            Ok(Keys { id, secret, token, .. }) => {
                for part in [id, secret].iter().chain(&token).map(ExposeSecret::expose_secret) {
                    assert!(!part.is_empty() && http::HeaderValue::from_str(part).is_ok());
                }
            }
            Err(why) => assert!(!why.contains(SECRET), "{why}"),
        }
    }
}

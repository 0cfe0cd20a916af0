//! The fuzz targets, as plain functions. Each panics if its parser does, or breaks a promise.

// The borrowed modules' tests need their own crates, and `--lib` would build them here.
#![cfg(not(test))]
#![expect(clippy::unwrap_used, reason = "a panic is how a target reports")]
#![allow(dead_code, reason = "only a part of each borrowed module is called")]

mod objects;
mod settings;
mod wire;

// These parsers are private, so they are compiled here a second time.
#[path = "../../crates/provider-alibaba/src/credentials/addon_token.rs"]
mod addon_token;
#[path = "../../crates/provider-alibaba/src/api/errors.rs"]
mod alibaba_errors;
#[path = "../../crates/provider-digitalocean/src/api/wire.rs"]
mod digitalocean_wire;
#[path = "../../crates/hawser-cli/src/manifests/documents.rs"]
mod manifest_documents;
#[path = "../../crates/hawser-cli/src/manifests/object.rs"]
mod manifest_object;
#[path = "../../crates/hawser-cli/src/manifests/text.rs"]
mod manifest_text;
#[path = "../../controllers/readiness-gate-webhook/src/pods.rs"]
mod pods;
#[path = "../../controllers/readiness-gate-webhook/src/review.rs"]
mod review;
#[path = "../../crates/provider-volcengine/src/credentials.rs"]
mod volcengine_credentials;
#[path = "../../crates/provider-volcengine/src/api/errors.rs"]
mod volcengine_errors;

pub type Target = fn(&[u8]);

/// Each has a folder of that name under `seeds`.
pub const TARGETS: [(&str, Target); 9] = [
    ("admission", objects::admission),
    ("annotations", objects::annotations),
    ("cloud-config", settings::cloud_config),
    ("credentials", settings::credentials),
    ("error-replies", wire::error_replies),
    ("flags", settings::flags),
    ("manifests", objects::manifests),
    ("provider-ids", objects::provider_ids),
    ("record", objects::record),
];

//! Whether the registry can be read, and has room.

use anyhow::Result;
use engine::Registry;
use provider_sdk::some_of;

use super::{Finding, Patient, ok, warning};
use crate::{output::counted, registry};

/// Three quarters of the 1 MiB that a ConfigMap holds.
const NEARLY_FULL: usize = 768 * 1024;

pub(super) async fn examine(patient: &Patient<'_>) -> Result<Vec<Finding>> {
    let stored = registry::stored(patient.session, patient.invocation.settings.namespace()).await?;
    let data = stored.data.unwrap_or_default();
    let (registry, mut findings) = (Registry::decode(&data), Vec::new());
    let unreadable = some_of(data.keys().filter(|uid| registry.entry(uid).is_none()));
    if !unreadable.is_empty() {
        findings.push(warning(
            format!("these entries cannot be read, and prove nothing: {unreadable}"),
            format!("restore the ConfigMap {}, or remove those keys", Registry::NAME),
        ));
    }
    let size: usize = data.iter().map(|(uid, entry)| uid.len() + entry.len()).sum();
    if size > NEARLY_FULL {
        findings.push(warning(
            format!("it takes {} of the 1024 KiB that a ConfigMap holds", size / 1024),
            "`hawser orphans --delete` drops the entries of load balancers that are gone",
        ));
    }
    if findings.is_empty() {
        findings
            .push(ok(format!("it has the load balancers of {}", counted(data.len(), "object"))));
    }
    Ok(findings)
}

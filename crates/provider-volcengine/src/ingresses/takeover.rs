//! The listener and the groups that VKE made for an Ingress. They have no mark.

use std::collections::BTreeMap;

use provider_sdk::{CloudError, IngressView};

use super::{desire::name, routes::backend_at};
use crate::clb::{Clb, Group, Listener, Observed};

/// The part of a group of VKE's that the Ingress does not account for.
const UNKNOWN: &str = "unknown";

/// Adds the listeners that have the Ingress's namespace and name in theirs. Nothing that a user types
/// can make another namespace's pass for one.
pub(super) fn adopt_listeners(ingress: &IngressView, seen: &mut Observed) {
    let is_vkes = |it: &&Listener| {
        it.tags.owner().is_none()
            && it.protocol.starts_with("HTTP")
            && it.attribute("ListenerName") == name(ingress, Some(&it.port.to_string()))
    };
    seen.listeners.extend(seen.layout.listeners.iter().filter(is_vkes).cloned());
}

/// Adds the `k8s_` groups that only the Ingress's listeners lead to.
pub(super) async fn adopt_groups(
    clb: &Clb,
    ingress: &IngressView,
    seen: &mut Observed,
) -> Result<(), CloudError> {
    let defaults = seen.listeners.iter().map(|it| ((String::new(), "/".into()), &it.group));
    let rules = seen.rules.values().flat_map(|all| all.iter()).map(|it| (it.place(), &it.group));
    let mut found = BTreeMap::<_, (Option<String>, &Group)>::new();
    for (place, id) in rules.chain(defaults) {
        // A rule can have been pointed at a group of the user's.
        let is_vkes = |it: &&Group| it.tags.owner().is_none() && it.name.starts_with("k8s_");
        if let Some(group) = seen.layout.group(id).filter(is_vkes) {
            let (part, _) = found.entry(id).or_insert((None, group));
            *part = part.take().or(backend_at(ingress, &place).map(ToString::to_string));
        }
    }
    let found =
        found.into_values().map(|(part, it)| (part.unwrap_or_else(|| UNKNOWN.into()), it.clone()));
    seen.groups.extend(found);
    clb.drop_shared_groups(seen).await
}

//! The labels that say what and where an instance is.

use std::collections::BTreeMap;

use provider_sdk::{Instance, NodeView};

type Labels = BTreeMap<String, String>;

/// Each in its stable and its beta form: instance type, region, zone.
const FORMS: [[&str; 2]; 3] = [
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"],
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
];

/// The standard labels overwrite. A vendor's own do so only if it keeps them current.
pub(crate) fn for_node(node: &NodeView, instance: &Instance) -> Labels {
    let mut labels = instance.labels.clone();
    let is_taken = |key: &String| node.labels.contains_key(key) && !instance.refreshes_labels;
    labels.retain(|key, _| !is_taken(key) && !is_reserved(key));
    for (keys, value) in
        FORMS.iter().zip([&instance.instance_type, &instance.region, &instance.zone])
    {
        if let Some(value) = value.as_ref().filter(|value| !value.is_empty()) {
            labels.extend(keys.map(|key| (key.to_owned(), value.clone())));
        }
    }
    labels
}

/// The stable labels that are missing, or differ from their beta forms, which upstream trusts.
pub(crate) fn from_beta(node: &NodeView) -> Labels {
    let stale = FORMS.iter().filter_map(|[stable, beta]| {
        let value =
            node.labels.get(*beta).filter(|value| node.labels.get(*stable) != Some(value))?;
        Some(((*stable).to_owned(), value.clone()))
    });
    stale.collect()
}

fn is_reserved(key: &str) -> bool {
    let domain = format!(".{}", key.split_once('/').unwrap_or_default().0);
    domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
        pairs.map(|(key, value)| (key.into(), value.into())).into()
    }

    #[test]
    fn a_vendors_labels_neither_overwrite_nor_enter_kubernetes_domains() {
        let (mut node, mut instance) = (NodeView::default(), Instance::default());
        node.labels = labels([("pool", "mine")]);
        instance.zone = Some(String::new());
        instance.labels = labels([
            ("pool", "x"),
            ("k8s.io/a", "x"),
            ("node.kubernetes.io/b", "x"),
            ("notk8s.io/c", "x"),
        ]);
        assert_eq!(for_node(&node, &instance), labels([("notk8s.io/c", "x")]));
    }

    #[test]
    fn the_beta_value_wins() {
        let mut node = NodeView::default();
        node.labels = labels([(FORMS[0][0], "old"), (FORMS[0][1], "new"), (FORMS[1][0], "alone")]);
        assert_eq!(from_beta(&node), labels([(FORMS[0][0], "new")]));
    }
}

//! The tags that prove whose a resource is. They are stored in the cloud, so they must never change.

use std::collections::BTreeMap;

use cloud_client::signing::sha256;
use provider_sdk::{Frontend, Problem, RETAINED_TAG};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Inheritance, Layout};

/// The UID of the Service or Ingress. It alone proves ownership.
pub(crate) const OWNER_TAG: &str = "hawser/owner";
/// Which of its owner's server groups this is, whatever it is called.
pub(crate) const PART_TAG: &str = "hawser/part";
pub(super) const CLUSTER_TAG: &str = "hawser/cluster";
pub(super) const OBJECT_TAG: &str = "hawser/object";
pub(super) const MARKS: [&str; 3] = [OWNER_TAG, CLUSTER_TAG, OBJECT_TAG];
const API_SERVER_PORT: u16 = 6443;
const LONGEST_NAME: usize = 128;
/// What a shortened name keeps before its dash and digest.
const KEPT: usize = LONGEST_NAME - 17;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<Tag>")]
pub(crate) struct Tags {
    values: BTreeMap<String, String>,
    /// The owner's are not in the cloud. Its record [stands in](super::inheritance) for them.
    pub(crate) are_implied: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Tag {
    key: String,
    value: String,
}

impl From<Vec<Tag>> for Tags {
    fn from(tags: Vec<Tag>) -> Self {
        Self {
            values: tags.into_iter().map(|tag| (tag.key, tag.value)).collect(),
            are_implied: false,
        }
    }
}

impl Tags {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub(crate) fn is_retained(&self) -> bool {
        self.values.contains_key(RETAINED_TAG)
    }

    pub(super) fn implying(&self, mark: &Mark, part: &str) -> Self {
        let own = mark.pairs().into_iter().chain([(PART_TAG, part)]);
        let mut values = self.values.clone();
        values.extend(own.map(|(key, value)| (key.into(), value.into())));
        Self { values, are_implied: true }
    }

    /// The object that has marked the resource, for a message.
    pub(crate) fn owner(&self) -> Option<String> {
        let uid = self.get(OWNER_TAG)?;
        Some(match (self.get(OBJECT_TAG), self.get(CLUSTER_TAG)) {
            (Some(object), Some(cluster)) => format!("{object} of the cluster {cluster}"),
            _ => format!("the object with the UID {uid}"),
        })
    }
}

/// An object of this cluster, as an owner of resources.
#[derive(Clone, Debug)]
pub(crate) struct Mark {
    pub(crate) cluster: String,
    pub(crate) uid: String,
    /// `service/NAMESPACE/NAME` or the like, for people to read.
    pub(crate) object: String,
    /// See [`provider_sdk::Record::occasion`].
    pub(super) occasion: String,
    pub(crate) inherited: Inheritance,
}

impl Mark {
    pub(crate) fn of<V: Frontend>(object: &V, cluster: &str) -> Self {
        let record = object.record().unwrap_or_else(|| object.new_record());
        Self {
            cluster: cluster.into(),
            uid: object.head().uid.into(),
            object: format!("{}/{}", V::KIND.to_lowercase(), object.key()),
            occasion: record.occasion(),
            inherited: record.inherited,
        }
    }
    pub(crate) fn is_on(&self, tags: &Tags) -> bool {
        tags.get(OWNER_TAG) == Some(&self.uid)
    }

    /// The parameter `Tags` of a call that makes or marks a resource.
    pub(crate) fn tags<'a>(&'a self, more: impl IntoIterator<Item = (&'a str, &'a str)>) -> Value {
        let tag = |(key, value): (&str, &str)| json!({"Key": key, "Value": value.chars().take(256).collect::<String>()});
        self.pairs().into_iter().chain(more).map(tag).collect()
    }

    fn pairs(&self) -> [(&str, &str); 3] {
        [(OWNER_TAG, &self.uid), (CLUSTER_TAG, &self.cluster), (OBJECT_TAG, &self.object)]
    }

    /// The description of our members in a group of the user's starts with this.
    pub(crate) fn member_prefix(&self) -> String {
        format!("k8s_{}_", self.uid)
    }

    /// Why the owner cannot borrow this instance, as a problem with the annotation `key`.
    pub(crate) fn obstacle(&self, layout: &Layout, vpc: &str, key: &str) -> Option<Problem> {
        let instance = &layout.instance;
        let fronts_api_server = || {
            let mut unmarked = layout.listeners.iter().filter(|it| it.tags.owner().is_none());
            unmarked.any(|listener| listener.port == API_SERVER_PORT)
        };
        let (reason, why) = match instance.tags.owner() {
            _ if self.is_on(&instance.tags) => return None,
            _ if instance.vpc_id != vpc => (
                "LoadBalancerInOtherVpc",
                format!("is in {}, and the cluster in {vpc}", instance.vpc_id),
            ),
            Some(owner) => {
                ("HeldByAnotherService", format!("was made for {owner}, and goes with it"))
            }
            None if instance.service_managed => (
                "LoadBalancerFrontsApiServer",
                "is managed by a cloud service, as an API server's is".into(),
            ),
            None if fronts_api_server() => (
                "LoadBalancerFrontsApiServer",
                format!("listens on {API_SERVER_PORT}, as an API server's does"),
            ),
            None => return None,
        };
        let message = format!("{} {why}; name a CLB that was made by hand in {vpc}", instance.id);
        Some(Problem::error(key, message).with_reason(reason))
    }
}

/// Whether the cloud takes this as a resource's name.
pub(crate) fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && text.chars().count() <= LONGEST_NAME
        && text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c))
}

/// `k8s_` and the parts. The end of a long one gives way to a digest of the whole.
pub(crate) fn name_from(parts: &[&str]) -> String {
    let whole = format!("k8s_{}", parts.join("_"));
    match whole.chars().count() <= LONGEST_NAME {
        true => whole,
        false => format!("{whole:.KEPT$}-{:.16}", sha256(whole.as_bytes())),
    }
}

/// Whether [`name_from`] gives this name, or gave it when it simply cut a long one.
pub(crate) fn is_name_from(name: &str, parts: &[&str]) -> bool {
    name == name_from(parts)
        || name == format!("{:.LONGEST_NAME$}", format!("k8s_{}", parts.join("_")))
}

/// Whether a resource can keep the name that it has. A cut name does for a shortened one.
pub(crate) fn can_keep(actual: &str, wanted: &str) -> bool {
    let is_full = |name: &str| name.starts_with("k8s_") && name.len() == LONGEST_NAME;
    let is_shortened = is_full(wanted) && wanted.as_bytes().get(KEPT) == Some(&b'-');
    actual == wanted
        || (is_shortened && is_full(actual) && actual.get(..KEPT) == wanted.get(..KEPT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_apart_and_those_that_were_cut_are_still_ours() {
        let long = "n".repeat(63);
        let [http, https] = ["80", "443"].map(|port| [long.as_str(), &long, port]);
        assert!(is_name(&name_from(&http)) && name_from(&http) != name_from(&https));
        let cut = format!("k8s_{long}_{}", "n".repeat(60));
        assert!(is_name_from(&cut, &http) && can_keep(&cut, &name_from(&http)));
        assert!(!is_name_from(&name_from(&https), &http) && !can_keep("k8s_n", &name_from(&http)));
        assert_eq!(name_from(&["shop", "web", "80"]), "k8s_shop_web_80");
    }
}

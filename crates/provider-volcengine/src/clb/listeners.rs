//! A listener's attributes, and the steps that make and align one.

use std::collections::BTreeMap;

use provider_sdk::{Change, Concern, Problem, StepId, annotations::ALLOW_REPLACE};
use serde_json::{Map, Value, json};

use super::{Call, Id, Layout, Listener, Planner, can_keep};

/// By the flat names under which they are sent, such as `HealthCheck.Interval`. What is left out
/// stays as it is.
pub(crate) type Attributes = BTreeMap<&'static str, Value>;

#[derive(Clone, Debug)]
pub(crate) struct WantedListener {
    /// In upper case.
    pub(crate) protocol: &'static str,
    pub(crate) port: u16,
    pub(crate) attributes: Attributes,
}

impl Listener {
    /// An attribute as text, by the name under which it is sent. The items of a list are sorted.
    pub(crate) fn attribute(&self, name: &str) -> String {
        let value = match name.strip_prefix("HealthCheck.") {
            Some(field) => self.others.get("HealthCheck").and_then(|check| {
                check.get(match field {
                    "URI" => "Uri",
                    "UnhealthyThreshold" => "UnHealthyThreshold",
                    same => same,
                })
            }),
            None => self.others.get(name),
        };
        value.map(|value| shown(name, value)).unwrap_or_default()
    }

    pub(crate) fn checks_health(&self) -> bool {
        self.attribute("HealthCheck.Enabled") == "on"
    }

    /// Refuses a rebuild if the listener has an access list. Once it is deleted nothing remembers
    /// the list, and a later turn would open the port to everyone.
    pub(crate) fn list_at_stake(&self, key: &str, advice: &str) -> Option<Problem> {
        (self.attribute("AclStatus") == "on").then(|| {
            let (port, lists) = (self.port, self.attribute("AclIds"));
            let message = format!(
                "a new protocol rebuilds the listener on port {port}, which would lose its access list {lists}; {advice}"
            );
            Problem::error(key, message)
        })
    }
}

impl Layout {
    /// Asks for consent to a rebuild of `old` that rests on an ID which cannot be looked up, unless
    /// a listener has that ID already.
    pub(crate) fn unproven(
        &self,
        old: &Listener,
        key: &str,
        attribute: &str,
        id: &str,
    ) -> Option<Problem> {
        self.listeners.iter().all(|it| it.attribute(attribute) != id).then(|| {
            let message = format!(
                "a new protocol deletes the listener on port {} first, and the port stays closed if {id} is wrong, \
                 which cannot be checked; check it, and consent with {}: \"true\"",
                old.port, ALLOW_REPLACE.key
            );
            Problem::error(key, message).with_reason("ReplacementNeeded")
        })
    }
}

fn shown(name: &str, value: &Value) -> String {
    let mut items: Vec<String> = match value {
        Value::String(text) if name == "HealthCheck.HttpCode" => {
            text.split(',').map(Into::into).collect()
        }
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().map(|item| shown("", item)).collect(),
        other => vec![other.to_string()],
    };
    items.sort();
    items.join(",")
}

impl WantedListener {
    /// Takes these attributes from the listener that it replaces, unless it has the first of them.
    pub(crate) fn inherit(&mut self, old: &Listener, names: &[&'static str]) {
        if names.first().is_some_and(|switch| {
            !self.attributes.contains_key(switch) && old.attribute(switch) == "on"
        }) {
            self.attributes.extend(
                names.iter().filter_map(|name| Some((*name, old.others.get(*name)?.clone()))),
            );
        }
    }

    fn call(&self, action: &'static str, more: Value, ids: &[(&str, &Id)]) -> Call {
        let mut params: Map<_, _> = more.as_object().cloned().unwrap_or_default();
        params.extend(
            self.attributes.iter().map(|(name, value)| ((*name).to_owned(), value.clone())),
        );
        ids.iter().fold(Call::new(action, params.into()), |call, (name, id)| call.with(*name, id))
    }
}

/// `ids` are the attributes that name resources, such as `ServerGroupId` or `AclIds.1`.
impl Planner<'_> {
    pub(crate) fn create_listener(
        &mut self,
        wanted: &WantedListener,
        ids: &[(&str, &Id)],
        after: &[StepId],
    ) -> Id {
        let WantedListener { protocol, port, .. } = wanted;
        let own = json!({"Protocol": protocol, "Port": port, "Tags": self.mark.tags([])});
        let call = wanted.call("CreateListener", own, ids).with("LoadBalancerId", &self.instance);
        self.make(format!("create listener {protocol} {port}"), call, "ListenerId", after)
    }

    /// Sends all attributes if one differs, since many are valid only together.
    pub(crate) fn align_listener(
        &mut self,
        actual: &Listener,
        wanted: &WantedListener,
        ids: &[(&str, &Id)],
        after: &[StepId],
    ) -> Option<StepId> {
        let plain = wanted.attributes.iter().map(|(name, value)| (*name, shown(name, value)));
        let named = ids.iter().map(|(name, id)| {
            (name.trim_end_matches(".1"), id.get().unwrap_or("a new one").to_owned())
        });
        let change = |(name, to): (&str, String)| {
            let from =
                if name == "ServerGroupId" { actual.group.clone() } else { actual.attribute(name) };
            (!can_keep(&from, &to))
                .then(|| Change::new(name, if from.is_empty() { "none" } else { &from }, to))
        };
        let changes: Vec<_> = plain.chain(named).filter_map(change).collect();
        if changes.is_empty() {
            return None;
        }
        let call = wanted.call("ModifyListenerAttributes", json!({"ListenerId": actual.id}), ids);
        let summary = format!("update listener {} {}", actual.protocol, actual.port);
        Some(self.push(self.step(Concern::Settings, summary, call).changing(changes), after))
    }
}

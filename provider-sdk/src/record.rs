use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Frontend, Head, ServiceView, annotations::APPLIED};

/// What is remembered about a Service or an Ingress, stored as JSON in `hawser/applied`.
///
/// Every later release must read this, so fields are only ever added, with defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The Service that this was written for. A copy of the manifest has another UID and so
    /// inherits nothing.
    pub uid: String,
    /// The cloud's ID of the load balancer that the Service holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The Service's [fingerprint](ServiceView::fingerprint) when it was last applied in full, or
    /// first seen. A different one now means that a user edited it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<String>,
    /// The load balancer was built by another controller, and its settings wait for an edit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held: bool,
    /// The `--load-balancer-class` of the controller that wrote this. Kubernetes wipes a Service's
    /// class when its type changes, which is just when clean-up needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    /// The Service came with another Service's record, so its ID annotation is a copy too, and no
    /// user's wish to adopt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub copied: bool,
    /// During a replacement, the other load balancer. A provider that is shown this record neither
    /// takes it for the object's nor touches it, and deletes nothing that the two may share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// The addresses in the status when the replacement began. Any others there are the new one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaving: Option<Vec<String>>,
    /// Drawn with the record, and again whenever `id` changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<String>,
    /// The load balancer was made for this object, on a cloud that shows that only until a rename.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub made: bool,
    /// What was taken over and has no mark of ours yet: by ID, the provider's word for its part.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inherited: BTreeMap<String, String>,
}

/// How far a replacement has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Stage {
    /// The other load balancer is still the published one. This is the fingerprint of the object
    /// that the new one was ordered for.
    Building(String),
    /// The other has been succeeded, and is to go.
    Published,
    /// The other was to be the successor, and is to go.
    Abandoned,
}

impl Record {
    /// The last line of the condition's message is this and the ID. `kubectl replace` drops every
    /// annotation and finalizer, and leaves the status.
    pub const ID_IN_CONDITION: &str = "\nload balancer: ";

    /// The line before that lists [`inherited`](Self::inherited), if there is any.
    const INHERITED_IN_CONDITION: &str = "\ntaken over: ";

    /// The record for a Service that has none.
    pub fn new(service: &ServiceView) -> Self {
        service.new_record()
    }

    pub(crate) fn first_for(object: Head<'_>) -> Self {
        let noted = object.condition.and_then(|it| it.message.rsplit_once(Self::ID_IN_CONDITION));
        let inherited = noted.and_then(|(rest, _)| rest.rsplit_once(Self::INHERITED_IN_CONDITION));
        let inherited = inherited.into_iter().flat_map(|(_, line)| line.split(' '));
        Self {
            uid: object.uid.to_owned(),
            id: noted
                .map(|(_, id)| id.to_owned())
                .filter(|id| id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')),
            inherited: inherited
                .map(|word| word.split_once('=').unwrap_or((word, "")))
                .map(|(id, part)| (id.to_owned(), part.to_owned()))
                .collect(),
            copied: object.annotations.contains_key(APPLIED.key),
            ..Self::default()
        }
    }

    /// The Service's own record, if it has a readable one.
    pub fn of(service: &ServiceView) -> Option<Self> {
        service.record()
    }

    pub(crate) fn stored_in(object: Head<'_>) -> Option<Self> {
        let record: Self = serde_json::from_str(object.annotations.get(APPLIED.key)?).ok()?;
        (record.uid == object.uid).then_some(record)
    }

    /// A condition's message, with the lines from which a record that is lost is made again. `id` is
    /// the load balancer that is published.
    pub fn noted_in(&self, message: &str, id: Option<&str>) -> String {
        // A cloud's or a user's words must not pass for those lines.
        let lines = [Self::INHERITED_IN_CONDITION, Self::ID_IN_CONDITION];
        let mut message = lines
            .iter()
            .fold(message.to_owned(), |all, it| all.replace(it, &it.replace('\n', " ")));
        let Some(id) = id else { return message };
        if !self.inherited.is_empty() {
            let words = self.inherited.iter().map(|(id, part)| match part.as_str() {
                "" => id.clone(),
                part => format!("{id}={part}"),
            });
            message += Self::INHERITED_IN_CONDITION;
            message += &Vec::from_iter(words).join(" ");
        }
        message + Self::ID_IN_CONDITION + id
    }

    /// Names the object's present need for a new load balancer. It is the same after a crash, and
    /// differs from that of every order whose result was recorded.
    pub fn occasion(&self) -> String {
        let [id, nonce] = [&self.id, &self.nonce].map(|it| it.as_deref().unwrap_or_default());
        format!("{}/{id}/{nonce}", self.uid)
    }

    /// The value of the annotation.
    pub fn encode(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const STORED: &str = r#"{"uid":"u1","id":"lb1","fingerprint":"f1","held":true,"class":"c"}"#;

    fn service(uid: &str, record: &str) -> ServiceView {
        let annotations = [(APPLIED.key.to_owned(), record.to_owned())].into();
        ServiceView { uid: uid.into(), annotations, ..ServiceView::default() }
    }

    #[test]
    fn reads_and_writes_the_released_format() {
        let record = Record::of(&service("u1", STORED)).unwrap();
        assert_eq!((record.id.as_deref(), record.held), (Some("lb1"), true));
        assert_eq!(record.encode(), STORED);
    }

    #[test]
    fn reads_and_writes_each_stage_of_a_replacement() {
        for stage in [r#"{"building":"f1"}"#, r#""published""#, r#""abandoned""#] {
            let stored = format!(r#"{{"uid":"u1","id":"lb2","replaces":"lb1","stage":{stage}}}"#);
            assert_eq!(Record::of(&service("u1", &stored)).unwrap().encode(), stored);
        }
    }

    #[test]
    fn the_condition_gives_back_the_id_and_the_inheritance_and_nothing_that_a_user_wrote() {
        let rebuilt = |record: &Record| {
            let message = record.noted_in("\"x\ntaken over: theirs\" is not valid", Some("lb1"));
            let condition = json!({
                "type": "", "status": "", "reason": "", "message": message,
                "lastTransitionTime": "2030-01-01T00:00:00Z",
            });
            let condition = Some(serde_json::from_value(condition).unwrap());
            Record::new(&ServiceView { condition, ..ServiceView::default() })
        };
        let mut record = Record { id: Some("lb1".into()), ..Record::default() };
        assert_eq!(rebuilt(&record), record);
        record.inherited = [("lb1".into(), String::new()), ("g1".into(), "web:80".into())].into();
        assert_eq!(rebuilt(&record), record);
    }

    #[test]
    fn tolerates_fields_of_later_releases() {
        assert!(Record::of(&service("u1", r#"{"uid":"u1","more":1}"#)).is_some());
    }

    #[test]
    fn ignores_a_copied_or_damaged_record() {
        assert_eq!(Record::of(&service("u2", STORED)), None);
        assert_eq!(Record::of(&service("u1", "{")), None);
    }
}

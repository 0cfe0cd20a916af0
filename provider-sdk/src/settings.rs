//! What counts as an edit of an object.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    Frontend, Keys,
    annotations::{Annotation, Reader, Syntax},
};

/// The parsed values of all that a driver reads of an object. Only a change of these is an edit.
///
/// Its digest is stored. Only what an object states goes in, so a release that learns a new key does
/// not take every object for edited.
///
/// ```
/// use provider_sdk::{ServiceView, Settings, annotations::{Annotation, Syntax}};
///
/// const TABLE: &[Annotation] = &[Annotation::new("example.com/proxy", Syntax::Flag, "")];
/// let settings = |key: &str, value: &str| {
///     Settings::of(&ServiceView::default(), &[(key.into(), value.into())].into(), TABLE)
/// };
/// assert_eq!(settings("example.com/proxy", "True"), settings("example.com/proxy", "true"));
/// assert_eq!(settings("team", "shop"), settings("team", "blog"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    spec: Value,
    annotations: BTreeMap<&'static str, Value>,
}

impl Settings {
    /// The object's spec, and those of `annotations` that are in the driver's `table`.
    pub fn of(
        object: &impl Frontend,
        annotations: &BTreeMap<String, String>,
        table: &[Annotation],
    ) -> Self {
        let mut reader = Reader::new(annotations);
        let stated = table.iter().filter_map(|it| Some((it.key, value(&mut reader, it)?)));
        Self { spec: object.spec(), annotations: stated.collect() }
    }

    /// Leaves out keys that say nothing about the load balancer's settings.
    pub fn without(mut self, keys: &[&str]) -> Self {
        self.annotations.retain(|key, _| !keys.contains(key));
        self
    }

    /// Adds something else that the driver reads. Leave it out while it has its default.
    pub fn with(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.annotations.insert(key, value.into());
        self
    }

    /// Equal for equal settings, in every release.
    pub fn digest(&self) -> String {
        digest(&json!([self.spec, self.annotations]).to_string())
    }

    /// The annotations that are stated.
    pub fn keys(&self) -> Keys {
        self.annotations.keys().copied().collect()
    }
}

/// The value without what is only a way of typing it. One that cannot be read stays as it is.
fn value(reader: &mut Reader<'_>, annotation: &Annotation) -> Option<Value> {
    let typed = reader.raw(annotation)?;
    if annotation.may_be_empty && typed.trim().is_empty() {
        return None;
    }
    let parsed = match annotation.syntax {
        Syntax::Flag => reader.flag(annotation).map(Value::from),
        Syntax::Integer(..) => reader.integer(annotation).map(Value::from),
        Syntax::OneOf(_) => reader.choice(annotation).map(Value::from),
        Syntax::Ports => reader.ports(annotation).map(|it| json!(BTreeSet::from_iter(it))),
        Syntax::Text(_) => {
            Some(typed.split(',').map(str::trim).filter(|it| !it.is_empty()).collect())
        }
    };
    Some(parsed.unwrap_or_else(|| json!({"invalid": typed})))
}

/// Sixteen hexadecimal digits of the text's SHA-256.
pub fn digest(text: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    hex::encode(digest).chars().take(16).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ServiceView;

    const TABLE: &[Annotation] = &[
        Annotation::new("flag", Syntax::Flag, ""),
        Annotation::new("count", Syntax::Integer(1, 99), "").may_be_empty(),
        Annotation::new("ports", Syntax::Ports, ""),
        Annotation::new("text", Syntax::Text("words"), ""),
    ];

    fn settings(pairs: &[(&str, &str)]) -> Settings {
        let typed = pairs.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        Settings::of(&ServiceView::default(), &typed.collect(), TABLE)
    }

    #[test]
    fn only_a_change_of_a_parsed_value_is_an_edit() {
        for (old, new, is_edit) in [
            (&[][..], &[("argocd.argoproj.io/tracking-id", "shop")][..], false),
            (&[], &[("hawser/retain", "true")], false),
            (&[], &[("count", " ")], false),
            (&[("flag", "true")], &[("flag", " TRUE")], false),
            (&[("count", "7")], &[("count", "07")], false),
            (&[("ports", "80,443")], &[("ports", "443, 80,")], false),
            (&[("text", "a,b")], &[("text", "a, b")], false),
            (&[], &[("text", "")], true),
            (&[("flag", "true")], &[], true),
            (&[("flag", "true")], &[("flag", "ture")], true),
            (&[("text", "a,b")], &[("text", "b,a")], true),
        ] {
            assert_eq!(
                settings(old).digest() != settings(new).digest(),
                is_edit,
                "{old:?} {new:?}"
            );
        }
    }

    #[test]
    fn the_stored_digest_keeps_its_value() {
        let stored = digest(r#"[{"ports":[]},{"flag":true}]"#);
        assert_eq!(settings(&[("flag", "true")]).digest(), stored);
    }
}

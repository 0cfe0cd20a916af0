use serde_json::Value;

use super::{Answer, Refusal, Target, store::Key};

/// The objects that a list or a watch is about.
pub(super) struct Selector {
    collection: String,
    namespace: String,
    requirements: Vec<Requirement>,
}

struct Requirement {
    pointer: String,
    /// With none, any value will do.
    values: Vec<String>,
    is_negated: bool,
    /// A field that is not set compares as empty, and a label does not.
    when_missing: Option<&'static str>,
}

impl Selector {
    pub(super) fn of(target: &Target) -> Answer<Self> {
        let mut requirements = Vec::new();
        for term in terms(target.parameter("labelSelector")) {
            let (key, values, is_negated) = parse(term)?;
            let pointer = format!("/metadata/labels/{}", key.replace('/', "~1"));
            requirements.push(Requirement { pointer, values, is_negated, when_missing: None });
        }
        for term in terms(target.parameter("fieldSelector")) {
            let (key, values, is_negated) = parse(term)?;
            let pointer = format!("/{}", key.replace('.', "/"));
            requirements.push(Requirement { pointer, values, is_negated, when_missing: Some("") });
        }
        Ok(Self {
            collection: target.collection(),
            namespace: target.namespace.clone(),
            requirements,
        })
    }

    pub(super) fn covers(&self, key: &Key) -> bool {
        key.collection == self.collection
            && (self.namespace.is_empty() || key.namespace == self.namespace)
    }

    pub(super) fn matches(&self, object: &Value) -> bool {
        self.requirements.iter().all(|it| {
            let found = object.pointer(&it.pointer).and_then(Value::as_str).or(it.when_missing);
            let is_wanted = |value| it.values.is_empty() || it.values.iter().any(|it| it == value);
            found.is_some_and(is_wanted) != it.is_negated
        })
    }
}

/// Splits at the commas that are outside parentheses.
fn terms(selector: &str) -> Vec<&str> {
    let mut is_in_set = false;
    let is_boundary = |letter| {
        is_in_set = letter == '(' || (is_in_set && letter != ')');
        letter == ',' && !is_in_set
    };
    selector.split(is_boundary).map(str::trim).filter(|it| !it.is_empty()).collect()
}

fn parse(term: &str) -> Answer<(&str, Vec<String>, bool)> {
    let operators = [(" notin ", true), (" in ", false), ("!=", true), ("==", false), ("=", false)];
    for (operator, is_negated) in operators {
        if let Some((key, values)) = term.split_once(operator) {
            let values = values.trim().trim_matches(['(', ')']).split(',');
            return Ok((key.trim(), values.map(|it| it.trim().to_owned()).collect(), is_negated));
        }
    }
    if term.contains([' ', '<', '>', '(']) {
        return Err(Refusal::bad_request(format!("unable to parse requirement {term:?}")));
    }
    Ok((term.trim_start_matches('!'), Vec::new(), term.starts_with('!')))
}

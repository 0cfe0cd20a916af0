use serde_json::{Value, json};

use super::{Answer, Refusal};
use crate::items;

/// A real server merges these lists item by item. This one refuses them, so as not to differ.
const OTHER_MERGED_LISTS: [&str; 5] =
    ["addresses", "containers", "finalizers", "ownerReferences", "podCIDRs"];

/// The two differ in where they put a new condition.
#[derive(Clone, Copy)]
pub(super) enum Merge {
    Strategic,
    Apply,
}

pub(super) fn patch(object: &mut Value, content_type: &str, patch: &Value) -> Answer<()> {
    match content_type {
        "application/merge-patch+json" => json_patch::merge(object, patch),
        "application/strategic-merge-patch+json" => merge(object, patch, Merge::Strategic)?,
        "application/json-patch+json" => {
            let steps: json_patch::Patch = serde_json::from_value(patch.clone())
                .map_err(|it| Refusal::bad_request(it.to_string()))?;
            json_patch::patch(object, &steps).map_err(|it| Refusal::invalid(it.to_string()))?;
        }
        other => return Err(Refusal::new(415, "UnsupportedMediaType", other)),
    }
    Ok(())
}

/// Conditions are merged by their type, and other lists are replaced.
pub(super) fn merge(object: &mut Value, patch: &Value, how: Merge) -> Answer<()> {
    let Some(fields) = patch.as_object() else {
        *object = patch.clone();
        return Ok(());
    };
    if !object.is_object() || patch["$patch"].is_string() {
        *object = json!({});
    }
    for (key, value) in fields.iter().filter(|(key, _)| *key != "$patch") {
        if key == "conditions" && value.is_array() {
            object[key] = merge_conditions(items(&object[key]).to_vec(), items(value), how)?;
        } else if key.starts_with('$') || (value.is_array() && OTHER_MERGED_LISTS.contains(&&**key))
        {
            return Err(Refusal::bad_request(format!("the in-memory API cannot merge {key}")));
        } else {
            merge(&mut object[key], value, how)?;
        }
    }
    Ok(())
}

fn merge_conditions(mut all: Vec<Value>, patches: &[Value], how: Merge) -> Answer {
    let mut added = Vec::new();
    for patch in patches {
        match all.iter_mut().find(|it| it["type"] == patch["type"]) {
            _ if patch["$patch"] == "delete" => all.retain(|it| it["type"] != patch["type"]),
            Some(condition) => merge(condition, patch, how)?,
            None => added.push(patch.clone()),
        }
    }
    Ok(match how {
        Merge::Strategic => [added, all].concat().into(),
        Merge::Apply => [all, added].concat().into(),
    })
}

/// Removes from `object` what was applied `before` and is not applied `now`.
pub(super) fn withdraw(object: &mut Value, before: &Value, now: &Value) {
    for (key, was) in before.as_object().into_iter().flatten() {
        let Some(value) = object.get_mut(key) else { continue };
        match value {
            Value::Array(all) if key == "conditions" => {
                let has =
                    |list, own: &Value| items(list).iter().any(|it| it["type"] == own["type"]);
                all.retain(|it| !has(was, it) || has(&now[key], it));
            }
            Value::Object(_) => withdraw(value, was, &now[key]),
            _ if now[key].is_null() => *value = Value::Null,
            _ => {}
        }
    }
}

use serde_json::{Value, json};

use super::{Answer, Refusal};
use crate::items;

/// A real server merges these lists item by item. This one refuses them, so as not to differ.
const OTHER_MERGED_LISTS: [&str; 5] =
    ["addresses", "containers", "finalizers", "ownerReferences", "podCIDRs"];

pub(super) fn patch(object: &mut Value, content_type: &str, patch: &Value) -> Answer<()> {
    match content_type {
        "application/merge-patch+json" => json_patch::merge(object, patch),
        "application/strategic-merge-patch+json" => merge_strategically(object, patch)?,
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
pub(super) fn merge_strategically(object: &mut Value, patch: &Value) -> Answer<()> {
    let Some(fields) = patch.as_object() else {
        *object = patch.clone();
        return Ok(());
    };
    if !object.is_object() || patch["$patch"].is_string() {
        *object = json!({});
    }
    for (key, value) in fields.iter().filter(|(key, _)| *key != "$patch") {
        if key == "conditions" && value.is_array() {
            object[key] = merge_conditions(items(&object[key]).to_vec(), items(value))?;
        } else if key.starts_with('$') || (value.is_array() && OTHER_MERGED_LISTS.contains(&&**key))
        {
            return Err(Refusal::bad_request(format!("the in-memory API cannot merge {key}")));
        } else {
            merge_strategically(&mut object[key], value)?;
        }
    }
    Ok(())
}

fn merge_conditions(mut all: Vec<Value>, patches: &[Value]) -> Answer {
    // A real server puts new items first.
    for patch in patches.iter().rev() {
        let place = all.iter().position(|it| it["type"] == patch["type"]);
        match place {
            _ if patch["$patch"] == "delete" => all.retain(|it| it["type"] != patch["type"]),
            Some(place) => merge_strategically(&mut all[place], patch)?,
            None => all.insert(0, patch.clone()),
        }
    }
    Ok(all.into())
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

//! The lists in replies. A reply that lacks its list must not pass for an empty one.

use serde_json::Value;

/// By the name of a list, the fields without which an item would seem to be gone, or a stray.
const ESSENTIAL: [(&str, &[&str]); 4] = [
    ("Instances", &["InstanceId"]),
    ("Listeners", &["ListenerId", "Protocol", "Port"]),
    ("LoadBalancers", &["LoadBalancerId"]),
    ("ServerGroups", &["ServerGroupId"]),
];

/// How many items all pages have, if the reply says.
pub(super) fn count(page: &Value) -> Option<usize> {
    page.get("TotalCount")?.as_u64()?.try_into().ok()
}

/// A null stands for an empty list, unless the count says that more follow the `skipped` items.
pub(super) fn take_list(
    page: &mut Value,
    field: &str,
    by_token: bool,
    skipped: usize,
) -> Option<Vec<Value>> {
    let essential = ESSENTIAL.iter().find(|(list, _)| *list == field).map_or(&[][..], |it| it.1);
    let is_whole = |item: &Value| {
        let has = |name| item.get(name).is_some_and(|it: &Value| !it.is_null() && it != "");
        item.is_object() && essential.iter().all(has)
    };
    let counts_more = count(page).map(|count| count > skipped);
    match (page.get_mut(field).map(Value::take), counts_more) {
        // Beside a token, the count is no promise about this page.
        (Some(Value::Array(items)), Some(true)) if items.is_empty() && !by_token => None,
        (Some(Value::Array(items)), _) => items.iter().all(is_whole).then_some(items),
        (Some(Value::Null), None) | (None | Some(Value::Null), Some(false)) => Some(Vec::new()),
        _ => None,
    }
}

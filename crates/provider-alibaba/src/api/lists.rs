//! The lists in replies. A reply that lacks its list must not pass for an empty one.

use cloud_client::Effect;
use provider_sdk::CloudError;
use serde_json::Value;

use super::errors::unreadable;

/// By the end of a list's pointer, the field without which an item would seem to be gone.
const IDS: [(&str, &str); 7] = [
    ("/Instance", "InstanceId"),
    ("/Listeners", "ListenerProtocol"),
    ("/LoadBalancer", "LoadBalancerId"),
    ("/LoadBalancers", "LoadBalancerId"),
    ("/SecurityGroup", "SecurityGroupId"),
    ("/ServerGroups", "ServerGroupId"),
    ("/VServerGroup", "VServerGroupId"),
];

/// How many items all pages have, if the reply says.
pub(crate) fn count(reply: &Value) -> Option<usize> {
    let count = reply.get("TotalCount")?;
    count.as_u64().or_else(|| count.as_str()?.parse().ok())?.try_into().ok()
}

/// The items at a JSON pointer. The list may be left out only beside a count of none, or from a
/// wrapper that is otherwise empty.
pub(crate) fn take_list(
    reply: &mut Value,
    pointer: &str,
    action: &'static str,
) -> Result<Vec<Value>, CloudError> {
    let wrapper = pointer.rsplit_once('/').and_then(|(parent, _)| reply.pointer(parent));
    let is_hollow = wrapper.and_then(Value::as_object).is_some_and(|it| it.is_empty());
    let is_empty = count(reply).map_or(is_hollow, |count| count == 0);
    let id = IDS.iter().find(|(end, _)| pointer.ends_with(end));
    let is_whole = |item: &Value| match id {
        Some((_, id)) => item.get(id).and_then(Value::as_str).is_some_and(|it| !it.is_empty()),
        None => item.is_object(),
    };
    match reply.pointer_mut(pointer).map(Value::take) {
        Some(Value::Array(items)) if items.iter().all(is_whole) => Ok(items),
        None | Some(Value::Null) if is_empty => Ok(Vec::new()),
        _ => Err(unreadable(action, Effect::Read)),
    }
}

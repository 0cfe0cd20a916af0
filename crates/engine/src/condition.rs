//! The last line of the condition's message, which names the published load balancer. It is in the
//! status, so it outlives a `kubectl replace`.

use provider_sdk::{Head, Parts};

const ID_LINE: &str = "\nload balancer: ";
/// Format 1 listed adopted parts in the line before.
const PARTS_LINE: &str = "\ntaken over: ";

/// The load balancer that the object's condition names.
pub fn noted_id(object: Head<'_>) -> Option<&str> {
    id_in(&object.condition?.message)
}

/// The same, from the condition's message.
pub fn id_in(message: &str) -> Option<&str> {
    Some(message.rsplit_once(ID_LINE)?.1)
}

/// A condition's message without the lines that are for the controller.
pub fn condition_text(message: &str) -> &str {
    [PARTS_LINE, ID_LINE].iter().fold(message, |text, line| text.split(line).next().unwrap_or(text))
}

pub(crate) fn noted_parts(object: Head<'_>) -> Parts {
    let line =
        || Some(object.condition?.message.rsplit_once(ID_LINE)?.0.rsplit_once(PARTS_LINE)?.1);
    let words = line().into_iter().flat_map(|line| line.split(' '));
    let pairs = words.map(|word| word.split_once('=').unwrap_or((word, "")));
    pairs.map(|(id, part)| (id.to_owned(), part.to_owned())).collect()
}

/// Those lines as the object has them.
pub(crate) fn notes(object: Head<'_>) -> &str {
    let message = object.condition.map_or("", |it| &it.message);
    message.strip_prefix(condition_text(message)).unwrap_or_default()
}

pub(crate) fn with_id(message: &str, id: Option<&str>) -> String {
    // A cloud's or a user's words must not pass for those lines.
    let flatten = |text: String, line: &&str| text.replace(line, &line.replace('\n', " "));
    let message = [PARTS_LINE, ID_LINE].iter().fold(message.to_owned(), flatten);
    match id.filter(|id| !id.contains('\n')) {
        Some(id) => message + ID_LINE + id,
        None => message,
    }
}

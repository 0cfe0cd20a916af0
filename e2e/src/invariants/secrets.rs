//! No secret appears in a log, a span, an Event, a condition or an annotation.

use std::collections::BTreeSet;

use base64::prelude::*;

use super::{History, Invariant::NoSecret, Violation};
use crate::text;

/// Every token and key of the simulators has this in it.
const TOKEN: &str = "sim-token";
/// Shorter pieces of a key could turn up by chance.
const PIECE: usize = 24;

pub(super) fn leaks(history: &History) -> Vec<Violation> {
    let written =
        history.revisions.iter().filter(|it| it.is_by_controller && it.resource != "secrets");
    let written = Vec::from_iter(written.map(|it| (it.resource.clone(), it.request.to_string())));
    let (secrets, mut found) = (secrets(history), Vec::new());
    for (place, output) in history.outputs.iter().chain(&written) {
        let known = secrets.iter().filter(|(_, it)| output.contains(it)).map(|(what, _)| *what);
        for what in known.chain(has_signature(history, output).then_some("a signature")) {
            found.push(NoSecret.broken(place, format!("it shows {what}")));
        }
    }
    found
}

fn secrets(history: &History) -> BTreeSet<(&'static str, String)> {
    let tokens = [TOKEN.to_owned(), BASE64_STANDARD.encode(TOKEN)];
    let mut all = BTreeSet::from(tokens.map(|it| ("a token or an access key", it)));
    let stored = history.revisions.iter().filter(|it| it.resource == "secrets");
    for (_, encoded) in stored.filter_map(|it| it.object["data"].as_object()).flatten() {
        let plain = BASE64_STANDARD.decode(text(encoded)).unwrap_or_default();
        let plain = String::from_utf8_lossy(&plain).replace("\\n", "\n");
        let keys = plain.split("-----BEGIN").filter_map(|it| it.split_once("PRIVATE KEY-----"));
        // Runs of letters and digits look the same in a URL, in JSON and in a debug format.
        for form in keys.flat_map(|(_, key)| [key, text(encoded)]) {
            let runs = form.split(|c: char| !c.is_ascii_alphanumeric());
            let pieces = runs.filter_map(|it| it.get(it.len().checked_sub(PIECE)?..)).take(3);
            all.extend(pieces.map(|it| ("a private key", it.to_owned())));
        }
    }
    all
}

/// There are thousands, so the text's runs of hex digits are looked up among them.
fn has_signature(history: &History, output: &str) -> bool {
    let signatures = &history.journal.signatures;
    let runs = output.as_bytes().split(|it| !it.is_ascii_hexdigit());
    let mut candidates =
        runs.flat_map(|it| it.windows(64)).filter_map(|it| str::from_utf8(it).ok());
    !signatures.is_empty() && candidates.any(|it| signatures.contains(it))
}

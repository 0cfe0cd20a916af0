//! Lists and watches.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use axum::body::Body;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{
    Answer, ApiServer, Refusal, Target,
    selectors::Selector,
    store::{Change, Store},
};

/// The shortest that a real server keeps a watch open that names no time.
const WATCH_SECONDS: u64 = 1800;

impl Store {
    /// Every page of a list shows the objects as they were at the first.
    pub(super) fn list(&self, target: &Target) -> Answer<String> {
        let selector = Selector::of(target)?;
        let (version, offset) = match target.parameter("continue") {
            "" => (self.changes.len(), 0),
            token => token
                .split_once('-')
                .and_then(|(version, offset)| version.parse().ok().zip(offset.parse().ok()))
                .ok_or_else(|| Refusal::bad_request("the continue token is not valid"))?,
        };
        let now = self.objects.iter().map(|(key, it)| (key, Some(it)));
        let undone = self.changes.iter().skip(version).rev().map(|it| (&it.key, it.old.as_ref()));
        let mut then = BTreeMap::new();
        then.extend(now.chain(undone).filter(|(key, _)| selector.covers(key)));
        let mut rest = then.into_values().flatten().filter(|it| selector.matches(it)).skip(offset);
        let limit = target.parameter("limit").parse().ok().filter(|it| *it > 0);
        let page = rest.by_ref().take(limit.unwrap_or(usize::MAX)).map(ToString::to_string);
        let page = Vec::from_iter(page);
        let mut metadata = json!({"resourceVersion": version.to_string()});
        if rest.next().is_some() {
            metadata["continue"] = format!("{version}-{}", offset + page.len()).into();
        }
        let (api, kind, items) = (target.api_version(), target.kind(), page.join(","));
        Ok(format!(
            r#"{{"apiVersion":"{api}","kind":"{kind}List","metadata":{metadata},"items":[{items}]}}"#
        ))
    }
}

pub(super) fn watch(api: ApiServer, store: &Store, target: &Target) -> Answer<Body> {
    let (selector, resource) = (Selector::of(target)?, target.resource.clone());
    let (mut lines, mut seen) = (String::new(), store.changes.len());
    match target.parameter("resourceVersion").parse() {
        Ok(version) if version > 0 => seen = version,
        _ => {
            let covered = store.objects.iter().filter(|(key, _)| selector.covers(key));
            let present = covered.filter(|(_, it)| selector.matches(it));
            lines.extend(present.map(|(_, it)| line("ADDED", it)));
        }
    }
    let mut news = api.0.held_back.subscribe();
    let mut collect = move |lines: &mut String| {
        for change in api.0.store.lock().changes.iter().skip(seen) {
            seen += 1;
            lines.extend(event(&selector, change, seen));
        }
    };
    news.mark_changed();
    let wakes = stream::unfold(news, async |mut news| {
        news.changed().await.ok()?;
        let held_back = news.borrow_and_update().clone();
        Some((held_back, news))
    });
    let chunks = wakes.filter_map(move |held_back| {
        let chunk = (held_back != resource).then(|| {
            collect(&mut lines);
            std::mem::take(&mut lines)
        });
        std::future::ready(chunk.filter(|it| !it.is_empty()).map(Ok::<_, Infallible>))
    });
    let seconds = target.parameter("timeoutSeconds").parse().unwrap_or(WATCH_SECONDS);
    Ok(Body::from_stream(chunks.take_until(tokio::time::sleep(Duration::from_secs(seconds)))))
}

/// An object that begins or ceases to match is added or deleted, as far as this watch can tell.
fn event(selector: &Selector, change: &Change, version: usize) -> Option<String> {
    if !selector.covers(&change.key) {
        return None;
    }
    match [&change.old, &change.new].map(|it| it.as_deref().filter(|it| selector.matches(it))) {
        [None, None] => None,
        [None, Some(new)] => Some(line("ADDED", new)),
        [Some(_), Some(new)] => Some(line("MODIFIED", new)),
        [Some(old), None] => {
            let mut last = old.clone();
            last["metadata"]["resourceVersion"] = version.to_string().into();
            Some(line("DELETED", &last))
        }
    }
}

fn line(kind: &str, object: &Value) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}

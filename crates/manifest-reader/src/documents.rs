//! From text to documents, as kubectl reads them: YAML 1.1, or JSON values one after another.

use anyhow::{Result, anyhow};
use serde_json::Value;
use serde_saphyr::{Error, Spanned, budget::BudgetBreach};

const DEEPEST: usize = 100;
const MOST_NODES: usize = 2_000_000;
const MOST_DOCUMENTS: usize = 100_000;
/// Aliases of aliases can make gigabytes of a small file.
const MOST_REPEATED: usize = 100_000;

/// Each with the line on which it starts.
pub fn parse(text: &str) -> Result<Vec<(usize, Value)>> {
    // Files that were joined with `cat` keep their byte order marks.
    let text = &text.replace("\n\u{feff}", "\n");
    let is_json = text.trim_start().starts_with(['{', '[']);
    match is_json.then(|| json(text)) {
        Some(Ok(documents)) if documents.iter().any(|(_, it)| depth(it) > DEEPEST) => {
            Err(too_deep())
        }
        Some(Ok(documents)) => Ok(documents),
        Some(Err(error)) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        // YAML can start with a brace too.
        Some(Err(error)) => yaml(text).map_err(|_| anyhow!("it is not valid JSON: {error}")),
        None => yaml(text),
    }
}

fn json(text: &str) -> serde_json::Result<Vec<(usize, Value)>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter();
    let (mut documents, mut line, mut start) = (Vec::new(), 1, 0);
    while let Some(document) = stream.next() {
        let own = text.get(start..stream.byte_offset()).unwrap_or_default();
        let lines = |text: &str| text.matches('\n').count();
        documents.push((line + lines(own) - lines(own.trim_start()), document?));
        (line, start) = (line + lines(own), stream.byte_offset());
    }
    Ok(documents)
}

fn yaml(text: &str) -> Result<Vec<(usize, Value)>> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_nodes: MOST_NODES,
            max_events: 2 * MOST_NODES,
            max_documents: MOST_DOCUMENTS,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_REPEATED },
        emit_comments: false,
        legacy_octal_numbers: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        // The lines around an error may be a Secret's.
        with_snippet: false,
    };
    let documents = serde_saphyr::from_multiple_with_options::<Spanned<Value>>(text, options);
    let documents = documents.map_err(|error| explain(&error, text))?;
    Ok(documents.into_iter().map(|it| (it.referenced.line() as usize, it.value)).collect())
}

fn explain(error: &Error, text: &str) -> anyhow::Error {
    let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    match error {
        Error::AliasError { error, .. } => explain(error, text),
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        _ if cause.contains("recursion limit") => too_deep(),
        Error::Budget { .. } => {
            anyhow!("it has more than {MOST_NODES} values or {MOST_DOCUMENTS} documents; split it")
        }
        Error::AliasReplayLimitExceeded { .. } => {
            anyhow!("its aliases repeat more than {MOST_REPEATED} values; split it")
        }
        _ if text.contains("{{") => {
            anyhow!("it is not valid YAML: {cause}; render a template first")
        }
        _ => anyhow!("it is not valid YAML: {cause}"),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn too_deep() -> anyhow::Error {
    anyhow!("it is nested more than {DEEPEST} levels deep")
}

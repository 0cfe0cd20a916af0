//! The pages under docs/ that are made from the annotation tables and the table of departures.

use std::{fmt::Write, path::PathBuf};

use anyhow::Result;
use provider_sdk::annotations::{Annotation, ON_EVERY_CLOUD};

use crate::{departures, root, text};

const NOTICE: &str = "<!-- Made by `cargo xtask docs`. Edit its source instead. -->";

/// Each page's path, and what it should hold.
pub fn pages() -> Result<Vec<(PathBuf, String)>> {
    let folder = root().join("docs");
    let mut pages = vec![(folder.join("annotations.md"), annotations()?)];
    for cloud in providers::CLOUDS {
        pages.push((folder.join(format!("{}-departures.md", cloud.name)), departures(cloud)?));
    }
    Ok(pages)
}

fn annotations() -> Result<String> {
    let mut page = format!(
        "{NOTICE}\n\n# Service annotations\n\n\
         Spaces around a value, its letter case and a trailing comma are forgiven, and booleans may be\n\
         spelt `1`, `t`, `0` or `f`. Any other bad value is an error: the last good settings keep serving,\n\
         and the `LoadBalancerReady` condition names the key.\n\n\
         - **Fixed:** it cannot change without a new load balancer. See `hawser/allow-replace`.\n\
         - **Literal:** any other spelling is read as the default, as the vendor's CCM reads it, and\n  \
           raises a Warning.\n\n\
         ## Every cloud\n\n"
    );
    table(&mut page, ON_EVERY_CLOUD.iter(), "")?;
    for cloud in providers::CLOUDS {
        let prefix = usual_prefix(cloud.annotations);
        let (short, long): (Vec<_>, Vec<_>) =
            cloud.annotations.iter().partition(|it| it.key.starts_with(prefix));
        write!(page, "\n## {}\n\n", cloud.title)?;
        table(&mut page, long.into_iter(), "")?;
        write!(page, "\nThese keys start with `{prefix}`.\n\n")?;
        table(&mut page, short.into_iter(), prefix)?;
    }
    Ok(page)
}

/// The first key up to its last dash.
fn usual_prefix(annotations: &[Annotation]) -> &'static str {
    annotations.first().map_or("", |first| first.key.trim_end_matches(|c| c != '-'))
}

fn table<'a>(
    page: &mut String,
    rows: impl Iterator<Item = &'a Annotation>,
    prefix: &str,
) -> Result<()> {
    page.push_str("| Key | Value | Default | Effect |\n|---|---|---|---|\n");
    for Annotation { key, syntax, help, default, fixed, forgiving, .. } in rows {
        let (key, default) = (key.trim_start_matches(prefix), default.unwrap_or("none"));
        let notes = [(*fixed, " **Fixed.**"), (*forgiving, " **Literal.**")];
        let notes: String =
            notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| *note).collect();
        writeln!(page, "| `{key}` | {syntax} | {default} | {help}{notes} |")?;
    }
    Ok(())
}

fn departures(cloud: &providers::Cloud) -> Result<String> {
    let mut page = format!(
        "{NOTICE}\n\n# Where Hawser departs from {}'s CCM\n\n\
         The tests replay recordings of the vendor's CCM from `e2e/cases/{}`. Hawser reaches the recorded\n\
         result in every case but these.\n\n\
         | The vendor's CCM | Hawser | Why | Cases |\n|---|---|---|---|\n",
        cloud.title, cloud.name
    );
    for departure in departures::table(cloud.name)? {
        let [vendor, hawser, why] = ["vendor", "hawser", "why"].map(|key| text(&departure[key]));
        let count = departure["cases"].as_object().map_or(0, |cases| cases.len());
        writeln!(page, "| {vendor} | {hawser} | {why} | {count} |")?;
    }
    Ok(page)
}

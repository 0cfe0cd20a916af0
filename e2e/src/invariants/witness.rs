//! The cluster's side of a history: its audit log, the controllers' settings, and their spans.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{BufRead, BufReader, Seek, SeekFrom, Write},
    path::Path,
    process::Command,
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use axum::{Router, body::Bytes, extract::DefaultBodyLimit};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Invariant, Revision, Setting, owners::is_gone};
use crate::{Cluster, access::is_controller, text, web};

const SETTINGS: &str = "settings.jsonl";
const WRITES: [&str; 4] = ["create", "update", "patch", "delete"];

#[derive(Default)]
pub(crate) struct Witness {
    /// How much of the audit log has been read, and what it held.
    read: Mutex<(u64, Vec<Revision>)>,
    of_other_clusters: Mutex<Vec<Revision>>,
    excuses: Mutex<Vec<(Invariant, String)>>,
    collector: OnceLock<String>,
    pub(crate) spans: Arc<Mutex<Vec<u8>>>,
}

/// What the audit policy of a watched cluster starts with.
pub(crate) fn audit_rules() -> Vec<Value> {
    let rule = |level: &str, resources: &[(&str, &str)]| {
        let each = |(group, names): &(&str, &str)| json!({"group": group, "resources": Vec::from_iter(names.split(' '))});
        json!({
            "level": level, "verbs": WRITES, "omitManagedFields": true,
            "resources": resources.iter().map(each).collect::<Value>(),
        })
    };
    let whole = "services services/status nodes nodes/status secrets";
    vec![
        rule(
            "RequestResponse",
            &[("", whole), ("networking.k8s.io", "ingresses ingresses/status")],
        ),
        rule("Request", &[("", "events pods/status"), ("events.k8s.io", "events")]),
        rule("Metadata", &[("", "pods"), ("discovery.k8s.io", "endpointslices")]),
    ]
}

/// Notes the flags and variables of a controller whose log goes to `folder`.
pub(crate) fn note_launch(folder: &Path, command: &Command) -> Result<()> {
    let flags = command.get_args().filter_map(|it| it.to_str()?.split_once('='));
    let variables = command.get_envs().filter_map(|(name, it)| name.to_str().zip(it?.to_str()));
    note(folder, flags.chain(variables))
}

fn note<'a>(folder: &Path, settings: impl Iterator<Item = (&'a str, &'a str)>) -> Result<()> {
    let (at, mut lines) = (SystemTime::now(), String::new());
    for (name, value) in settings {
        lines += &serde_json::to_string(&Setting { at, name: name.into(), value: value.into() })?;
        lines.push('\n');
    }
    let mut file = File::options().create(true).append(true).open(folder.join(SETTINGS))?;
    Ok(file.write_all(lines.as_bytes())?)
}

impl Witness {
    pub(super) fn excuses(&self) -> Vec<(Invariant, String)> {
        self.excuses.lock().clone()
    }

    /// Protobuf keeps strings as they are, so they can be searched without decoding.
    pub(super) fn take_spans(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut *self.spans.lock())).into_owned()
    }
}

impl Cluster {
    /// Lets one subject of one invariant pass, or with `*` all.
    /// A [`super::Violation`] names its subject.
    pub fn excuse(&self, invariant: Invariant, subject: &str) {
        self.witness.excuses.lock().push((invariant, subject.into()));
    }

    /// For a setting that is no flag or variable of a [`crate::Launch`]. Those that count are the
    /// cluster's ID, its CIDR and its firewall.
    pub fn note_setting(&self, name: &str, value: &str) -> Result<()> {
        note(self.folder(), [(name, value)].into_iter())
    }

    /// Adds what has happened so far in another cluster, whose controllers call this one's cloud.
    pub fn learn_from(&self, other: &Self) -> Result<()> {
        let theirs = other.revisions_for(SystemTime::UNIX_EPOCH)?;
        self.witness.of_other_clusters.lock().extend(theirs);
        Ok(())
    }

    pub(crate) async fn collect_spans(&self) -> Result<()> {
        let spans = self.witness.spans.clone();
        let collect = async move |body: Bytes| spans.lock().extend(body);
        let port =
            web::serve(Router::new().fallback(collect).layer(DefaultBodyLimit::disable())).await?;
        self.witness.collector.get_or_init(|| format!("http://127.0.0.1:{port}"));
        Ok(())
    }

    /// Where controllers are to send their spans, if anywhere.
    pub(crate) fn collector(&self) -> Option<&str> {
        self.witness.collector.get().map(String::as_str)
    }

    pub(super) fn settings(&self) -> Vec<Setting> {
        let lines = fs::read_to_string(self.folder().join(SETTINGS)).unwrap_or_default();
        lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Those since `began`, and the earlier ones of the objects that still existed then.
    pub(super) fn revisions_for(&self, began: SystemTime) -> Result<Vec<Revision>> {
        let mut all =
            self.memory.as_ref().map_or_else(|| self.read_audit_log(), |it| Ok(it.revisions()))?;
        all.extend(self.witness.of_other_clusters.lock().iter().cloned());
        // The API server makes the Service `kubernetes` as it starts.
        ensure!(all.iter().any(|it| it.object.is_object()), "the cluster is not a watched one");
        let ended = all.iter().filter(|it| it.at < began && is_gone(it));
        let ended: HashSet<_> = ended.map(|it| it.uid()).collect();
        let matters =
            |it: &&Revision| it.at >= began || (it.object.is_object() && !ended.contains(it.uid()));
        Ok(all.iter().filter(matters).cloned().collect())
    }

    fn read_audit_log(&self) -> Result<Vec<Revision>> {
        let (offset, all) = &mut *self.witness.read.lock();
        let mut log = BufReader::new(File::open(self.folder().join("audit.log"))?);
        log.seek(SeekFrom::Start(*offset))?;
        let mut line = Vec::new();
        while log.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            *offset += u64::try_from(line.len())?;
            // An API server that is killed can leave half a line.
            all.extend(revision(serde_json::from_slice(&line).unwrap_or_default())?);
            line.clear();
        }
        Ok(all.clone())
    }
}

fn revision(mut entry: Value) -> Result<Option<Revision>> {
    let is_accepted = entry["responseStatus"]["code"].as_u64().is_some_and(|it| it < 300);
    let (verb, resource) = (text(&entry["verb"]), text(&entry["objectRef"]["resource"]));
    let is_idle = resource == "leases" || text(&entry["requestURI"]).contains("dryRun=");
    if !is_accepted || is_idle || !WRITES.contains(&verb) {
        return Ok(None);
    }
    let at = text(&entry["requestReceivedTimestamp"]).parse::<jiff::Timestamp>();
    let is_by_controller = is_controller(text(&entry["user"]["username"]));
    let (verb, resource) = (verb.to_owned(), resource.to_owned());
    Ok(Some(Revision {
        at: at.context("an entry of the audit log has no time")?.into(),
        request: if is_by_controller { entry["requestObject"].take() } else { Value::Null },
        object: entry["responseObject"].take(),
        is_by_controller,
        verb,
        resource,
    }))
}

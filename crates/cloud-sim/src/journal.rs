//! What each write did to an account, and what was done to it by hand in between.
//!
//! Changes are found by comparing the account before and after, so no action can forget to report
//! one. That takes time, so a journal is kept only on request.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Call, rpc::Table};

/// The history of the account that the cluster uses.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Journal {
    pub began: SystemTime,
    pub entries: Vec<Entry>,
    /// Of every signed request, reads too.
    pub signatures: BTreeSet<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Entry {
    /// An edit by hand is noticed at the next write, so it can be older than this.
    pub at: SystemTime,
    pub cause: Cause,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Cause {
    /// The console, or a test's seeding.
    Hand,
    /// An injected fault struck a call, or doomed its job.
    Fault,
    /// A write over the wire. A batch that failed in part has the status 207.
    Write { call: String, body: Value, status: u16 },
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Change {
    pub kind: String,
    pub id: String,
    /// The resource as it is once its job has ended. Null if it is gone.
    pub after: Value,
}

/// Each resource's kind, ID and document.
pub(crate) type Resources<'a> = Vec<(&'static str, Cow<'a, str>, Cow<'a, Value>)>;

pub(crate) fn of_table<'a>(kind: &'static str, table: &'a Table) -> Resources<'a> {
    table.iter().map(|(id, it)| (kind, id.into(), Cow::Borrowed(it))).collect()
}

#[derive(Default)]
pub(crate) struct Scribe {
    journal: Option<Journal>,
    last: BTreeMap<&'static str, Table>,
}

impl Scribe {
    pub(crate) fn begin(&mut self) {
        let (began, entries, signatures) = (SystemTime::now(), Vec::new(), BTreeSet::new());
        self.journal.get_or_insert(Journal { began, entries, signatures });
    }

    pub(crate) fn read(&mut self, now: Resources) -> Option<Journal> {
        self.note(Cause::Hand, now);
        self.journal.clone()
    }

    pub(crate) fn before<'a>(&mut self, call: &Call, now: impl FnOnce() -> Resources<'a>) {
        if self.journal.is_some() && call.is_write() {
            self.note(Cause::Hand, now());
        }
    }

    pub(crate) fn after<'a>(
        &mut self,
        call: &Call,
        is_struck: bool,
        now: impl FnOnce() -> Resources<'a>,
    ) {
        if is_struck || call.is_injected {
            self.fault();
        }
        if self.journal.is_some() && call.is_write() {
            let (name, body) = (format!("{} {}", call.method, call.path), call.body.clone());
            let has_failures = call.reply["FailedCount"].as_u64().is_some_and(|it| it > 0);
            let status = if has_failures { 207 } else { call.status };
            self.note(Cause::Write { call: name, body, status }, now());
        }
    }

    pub(crate) fn fault(&mut self) {
        self.push(Cause::Fault, Vec::new());
    }

    pub(crate) fn signed(&mut self, signature: &str) {
        if let Some(journal) = &mut self.journal {
            journal.signatures.insert(signature.into());
        }
    }

    fn note(&mut self, cause: Cause, now: Resources) {
        let change =
            |kind: &str, id: &str, after| Change { kind: kind.into(), id: id.into(), after };
        let mut changes = Vec::new();
        let present: BTreeSet<_> = now.iter().map(|(kind, id, _)| (*kind, id.as_ref())).collect();
        for (kind, table) in &mut self.last {
            let gone = table.extract_if(.., |id, _| !present.contains(&(*kind, id.as_str())));
            changes.extend(gone.map(|(id, _)| change(kind, &id, Value::Null)));
        }
        for (kind, id, document) in &now {
            let table = self.last.entry(kind).or_default();
            if table.get(id.as_ref()) != Some(document) {
                table.insert(id.to_string(), document.as_ref().clone());
                changes.push(change(kind, id, document.as_ref().clone()));
            }
        }
        if !(changes.is_empty() && matches!(cause, Cause::Hand)) {
            self.push(cause, changes);
        }
    }

    fn push(&mut self, cause: Cause, changes: Vec<Change>) {
        if let Some(journal) = &mut self.journal {
            journal.entries.push(Entry { at: SystemTime::now(), cause, changes });
        }
    }
}

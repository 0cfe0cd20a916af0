//! All that the invariants are judged from, as one value that can be saved and judged again.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use cloud_sim::journal::{Cause, Journal};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Invariant;
use crate::{Cloud, Cluster};

#[derive(Deserialize, Serialize)]
pub struct History {
    pub journal: Journal,

    pub revisions: Vec<Revision>,
    pub settings: Vec<Setting>,
    /// Logs and spans, each with its name.
    pub outputs: Vec<(String, String)>,
    pub excuses: Vec<(Invariant, String)>,
}

/// A write that the API server accepted.
#[derive(Clone, Deserialize, Serialize)]
pub struct Revision {
    /// When the request arrived, so nobody can have seen its result earlier.
    pub at: SystemTime,
    /// Otherwise it is a user's, or that of a vendor's CCM.
    pub is_by_controller: bool,
    pub verb: String,
    pub resource: String,
    /// What a controller sent.
    pub request: Value,
    /// The result, for Services, Ingresses, Nodes and Secrets.
    pub object: Value,
}

/// A flag or a variable that some controller was given.
#[derive(Clone, Deserialize, Serialize)]
pub struct Setting {
    pub at: SystemTime,
    pub name: String,
    pub value: String,
}

impl History {
    pub(super) fn of(
        cluster: &Cluster,
        cloud: &impl Cloud,
        mut outputs: Vec<(String, String)>,
    ) -> Result<Self> {
        let journal = cloud.journal().context("the simulator keeps no journal")?;
        outputs.push(("the spans".into(), cluster.witness.take_spans()));
        Ok(Self {
            revisions: cluster.revisions_for(journal.began)?,
            settings: cluster.settings(),
            excuses: cluster.witness.excuses(),
            journal,
            outputs,
        })
    }

    pub fn load(file: &Path) -> Result<Self> {
        let read = || anyhow::Ok(serde_json::from_slice(&fs::read(file)?)?);
        read().with_context(|| format!("{} holds no history", file.display()))
    }

    pub fn writes(&self) -> usize {
        self.journal.entries.iter().filter(|it| matches!(it.cause, Cause::Write { .. })).count()
    }

    /// The file is named after the test.
    pub(super) fn save(&self, folder: &Path) -> Result<PathBuf> {
        let test = std::thread::current().name().unwrap_or("history").replace("::", ".");
        let file = folder.join(format!("{test}-{:08x}.json", fastrand::u32(..)));
        fs::create_dir_all(folder)?;
        fs::write(&file, serde_json::to_vec(self)?)?;
        Ok(file)
    }

    /// The values of the settings whose names end in `ending`, in whatever case and spelling.
    pub(super) fn configured(&self, ending: &str) -> impl Iterator<Item = &str> {
        let is_meant =
            move |it: &&Setting| it.name.replace(['-', '_'], "").to_lowercase().ends_with(ending);
        self.settings.iter().filter(is_meant).flat_map(|it| it.value.split(','))
    }
}

//! A controller whose reconciles are followed through its log.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader},
};

use anyhow::{Context, Result};

use crate::{Controller, Launch};

/// Dropping it kills it.
pub struct Replica {
    _running: Controller,
    log: BufReader<File>,
    unread: String,
    /// The keys whose last reconcile has not ended, or has asked for another.
    busy: BTreeSet<String>,
    ended: usize,
}

/// How far a controller has come.
#[derive(Clone, Copy, Debug)]
pub struct Reconciles {
    pub ended: usize,
    /// No reconcile is under way, and none has failed or waits for the cloud.
    pub are_at_rest: bool,
}

impl Replica {
    pub fn start(launch: Launch) -> Result<Self> {
        let log = launch.log_file().to_owned();
        let running = launch.flags("--v=4").spawn()?;
        let (log, (unread, busy, ended)) = (BufReader::new(File::open(log)?), Default::default());
        Ok(Self { _running: running, log, unread, busy, ended })
    }

    pub fn reconciles(&mut self) -> Result<Reconciles> {
        while self.log.read_line(&mut self.unread)? > 0 && self.unread.ends_with('\n') {
            let line = std::mem::take(&mut self.unread);
            if let Some((_, key)) = line.split_once("a reconcile began object=") {
                self.busy.insert(key.trim_end().to_owned());
            } else if let Some((_, rest)) = line.split_once("a reconcile ended object=") {
                let (key, next) =
                    rest.split_once(" next=").context("a reconcile has no outcome")?;
                if ["Done", "Idle", "Recheck"].iter().any(|it| next.starts_with(it)) {
                    self.busy.remove(key);
                }
                self.ended += 1;
            }
        }
        Ok(Reconciles { ended: self.ended, are_at_rest: self.busy.is_empty() })
    }
}

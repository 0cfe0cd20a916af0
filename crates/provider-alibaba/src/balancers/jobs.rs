//! The NLB API answers a write with a job. No worker waits for one, and one poll serves them all.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;
use provider_sdk::{CloudError, ErrorKind};
use serde_json::json;
use tokio::time::Instant;

use super::{
    cache::Key,
    model::{field, items},
};
use crate::api::{Api, Product};

const IDS_PER_CALL: usize = 20;
/// An instance's deletion, the slowest job, takes up to three minutes.
const LONGEST: Duration = Duration::from_secs(300);

pub(super) struct Jobs {
    api: Api,
    /// By job ID. After a crash they are forgotten, and the cloud answers "busy" until they end.
    running: Mutex<BTreeMap<String, Job>>,
    /// The load balancers with a job that changes the instance itself.
    changing: Mutex<BTreeSet<Key>>,
    polling: tokio::sync::Mutex<()>,
}

struct Job {
    owner: Key,
    action: &'static str,
    began: Instant,
    status: String,
    polled_at: Option<Instant>,
}

impl Job {
    fn has_ended(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.as_str())
    }
}

impl Jobs {
    pub(super) fn new(api: Api) -> Self {
        Self {
            api,
            running: Mutex::default(),
            changing: Mutex::default(),
            polling: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn started(
        &self,
        id: String,
        owner: &Key,
        action: &'static str,
        changes_instance: bool,
    ) {
        self.changing.lock().extend(changes_instance.then(|| owner.clone()));
        let mut running = self.running.lock();
        // Those of a Service that was deleted by force are never asked for.
        running.retain(|_, job| job.began.elapsed() < LONGEST * 2);
        running.insert(
            id,
            Job {
                owner: owner.clone(),
                action,
                began: Instant::now(),
                status: String::new(),
                polled_at: None,
            },
        );
    }

    /// Whether the Service with this UID has one on any of its load balancers.
    pub(super) fn has_any_of(&self, uid: &str) -> bool {
        self.running.lock().values().any(|job| job.owner.owner == uid)
    }

    /// Whether its jobs are over and one was about the instance itself. It says so once.
    pub(super) fn has_changed_instance(&self, owner: &Key) -> bool {
        let is_over = self.running.lock().values().all(|job| job.owner != *owner);
        is_over && self.changing.lock().remove(owner)
    }

    /// How soon to look again while a job on the load balancer runs. One that failed, or that has not
    /// ended in time, is an error, once.
    pub(super) async fn check(
        &self,
        owner: &Key,
        as_of: Instant,
    ) -> Result<Option<Duration>, CloudError> {
        let is_stale = || {
            self.running
                .lock()
                .values()
                .any(|job| job.owner == *owner && !job.has_ended() && job.polled_at < Some(as_of))
        };
        if is_stale() {
            let _only_one = self.polling.lock().await;
            if is_stale() {
                self.poll().await?;
            }
        }
        settle(&mut self.running.lock(), owner, Instant::now())
    }

    async fn poll(&self) -> Result<(), CloudError> {
        let ids: Vec<_> = self
            .running
            .lock()
            .iter()
            .filter(|(_, job)| !job.has_ended())
            .map(|(id, _)| id.clone())
            .collect();
        for ids in ids.chunks(IDS_PER_CALL) {
            let began = Instant::now();
            let reply = self.api.read(Product::Nlb, "ListAsynJobs", json!({"JobIds": ids})).await?;
            let statuses: BTreeMap<_, _> = items(&reply, "/Jobs")
                .iter()
                .map(|it| (field(it, "Id"), field(it, "Status")))
                .collect();
            for (id, job) in self.running.lock().iter_mut().filter(|(id, _)| ids.contains(id)) {
                (job.status, job.polled_at) =
                    (statuses.get(id).cloned().unwrap_or_default(), Some(began));
            }
        }
        Ok(())
    }
}

/// Forgets those of the owner's jobs that are over.
fn settle(
    running: &mut BTreeMap<String, Job>,
    owner: &Key,
    now: Instant,
) -> Result<Option<Duration>, CloudError> {
    let over = running.extract_if(.., |_, job| {
        job.owner == *owner && (job.has_ended() || now - job.began > LONGEST)
    });
    if let Some((id, job)) = over.filter(|(_, job)| job.status != "Succeeded").last() {
        let message = if job.has_ended() {
            format!("job {id} failed")
        } else {
            format!("job {id} has not ended in five minutes")
        };
        return Err(CloudError::new(ErrorKind::OutcomeUnknown, message).with_action(job.action));
    }
    let youngest =
        running.values().filter(|job| job.owner == *owner).map(|job| now - job.began).min();
    Ok(youngest.map(|age| {
        Duration::from_millis(match age.as_secs() {
            0 => 250,
            1..20 => 1000,
            _ => 5000,
        })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_does_not_end_in_time_is_a_failure_once_and_only_for_its_owner() {
        let began = Instant::now();
        let key = |owner: &str| Key { owner: owner.into(), instance: None };
        let job = |owner: &str, status: &str| Job {
            owner: key(owner),
            action: "UpdateListenerAttribute",
            began,
            status: status.into(),
            polled_at: None,
        };
        let mut running = BTreeMap::from([
            ("stuck".to_owned(), job("web", "Processing")),
            ("late".to_owned(), job("shop", "Succeeded")),
        ]);
        assert!(settle(&mut running, &key("web"), began + LONGEST).unwrap().is_some());
        let overdue = began + LONGEST + Duration::from_secs(1);
        assert_eq!(settle(&mut running, &key("shop"), overdue).unwrap(), None);
        let failure = settle(&mut running, &key("web"), overdue).unwrap_err();
        assert_eq!(
            failure.to_string(),
            "UpdateListenerAttribute: job stuck has not ended in five minutes"
        );
        assert_eq!(settle(&mut running, &key("web"), overdue).unwrap(), None);
    }
}

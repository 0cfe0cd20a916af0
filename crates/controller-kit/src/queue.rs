use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    ops::RangeInclusive,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use provider_sdk::Priority;
use tokio::{sync::Notify, time::Instant};

use crate::telemetry::QueueMetrics;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(300);
const LAST_RETRY_IN_OUTAGE: Duration = Duration::from_secs(30);
const FIRST_RETRY_WHEN_STALE: Duration = Duration::from_millis(50);
const LAST_RETRY_WHEN_STALE: Duration = Duration::from_secs(2);
/// A key that keeps failing moves to the background, so that it cannot spend others' quota.
const FOREGROUND_FAILURES: u32 = 5;
/// However long a key has waited, its reconcile may not rely on reads older than this.
const STALEST: Duration = Duration::from_secs(10);

/// Keys that need a reconcile. A key is worked on by one worker at a time. Edits go before the
/// fan-out of a Node change, and that goes before sweeps.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    state: Mutex<State>,
    wake: Notify,
    pub(crate) metrics: QueueMetrics,
}

/// One reconcile of one key.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Work {
    pub key: String,
    pub priority: Priority,
    /// Cloud reads that began at or after this moment are fresh enough for this reconcile.
    pub as_of: Instant,
}

/// How a reconcile ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// The cloud matches the cluster.
    Done,
    /// There was nothing to bring about, or nothing can be until a user acts.
    Idle,
    /// Not there yet: go on after this long, at the same priority.
    Pending(Duration),
    /// Done, or nothing to do now; check again after this long, in the background.
    Recheck(Duration),
    /// Try again, after a wait that doubles up to five minutes.
    Failed,
    /// Like `Failed`, but the trouble is not this object's, so its end should be noticed soon.
    Unavailable,
    /// The reconcile worked on an old version. Go on soon, and later each time that this repeats, since
    /// a cache that lags would otherwise have the API server asked without pause.
    Stale,
}

#[derive(Default)]
struct State {
    entries: HashMap<String, Entry>,
    /// A key whose priority was raised stays in the lower line too, and is skipped there.
    foreground: VecDeque<String>,
    fan_out: VecDeque<String>,
    background: VecDeque<String>,
    timers: BTreeSet<(Instant, String)>,
    waiting: usize,
}

#[derive(Default)]
struct Entry {
    wanted: Option<Wanted>,
    timer: Option<(Instant, Priority)>,
    running: bool,
    failures: u32,
    stale_in_a_row: u32,
    /// When the oldest change came that the cloud does not show yet.
    changed_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Wanted {
    priority: Priority,
    since: Instant,
    as_of: Instant,
}

impl Queue {
    /// `name` labels the queue's metrics.
    pub fn new(name: &'static str) -> Self {
        let metrics = QueueMetrics::new(name);
        Self(Arc::new(Shared { state: Mutex::default(), wake: Notify::new(), metrics }))
    }

    /// Something changed in the cluster.
    pub fn changed(&self, key: impl Into<String>) {
        self.changed_since([key.into()], Instant::now());
    }

    /// One change, which came at `since`, concerns all these keys.
    pub fn changed_since(&self, keys: impl IntoIterator<Item = String>, since: Instant) {
        self.add(keys, Priority::Foreground, Some(since));
    }

    /// One change, which came at `since`, concerns every object, as a Node's does. These keys give
    /// way to edits in the queue, among the workers and in the cloud's rate limit.
    pub fn fan_out(&self, keys: impl IntoIterator<Item = String>, since: Instant) {
        self.add(keys, Priority::FanOut, Some(since));
    }

    /// Asks for these keys to be checked when there is time. A key that already waits, or is
    /// backing off, keeps its place.
    pub fn sweep(&self, keys: impl IntoIterator<Item = String>) {
        self.add(keys, Priority::Background, None);
    }

    fn add(&self, keys: impl IntoIterator<Item = String>, priority: Priority, at: Option<Instant>) {
        let now = Instant::now();
        let mut state = self.0.state.lock();
        for key in keys {
            let entry = state.entries.entry(key.clone()).or_default();
            entry.changed_at = entry.changed_at.or(at);
            if at.is_some() {
                entry.failures = entry.failures.min(FOREGROUND_FAILURES - 1);
            }
            if at.is_some() || entry.failures == 0 || entry.timer.is_none() {
                state.want(key, priority, now);
                self.0.metrics.added();
            }
        }
        self.publish(&state);
    }

    /// Waits for up to `most` keys of one priority.
    pub(crate) async fn take(&self, most: usize, lowest: Priority) -> Vec<Work> {
        loop {
            let woken = self.0.wake.notified();
            let next_timer = {
                let mut state = self.0.state.lock();
                state.fire_timers(Instant::now());
                for priority in [Priority::Foreground, Priority::FanOut, Priority::Background] {
                    if priority < lowest {
                        break;
                    }
                    let batch = state.take(most, priority, &self.0.metrics);
                    if !batch.is_empty() {
                        self.0.metrics.depth(state.waiting);
                        return batch;
                    }
                }
                state.timers.first().map(|(due, _)| *due)
            };
            match next_timer {
                Some(due) => drop(tokio::time::timeout_at(due, woken).await),
                None => woken.await,
            }
        }
    }

    pub(crate) fn finish(&self, work: &Work, next: Next) {
        let now = Instant::now();
        let mut state = self.0.state.lock();
        let Some(mut entry) = state.entries.remove(&work.key) else { return };
        entry.running = false;
        let retry_priority =
            if entry.failures < FOREGROUND_FAILURES { work.priority } else { Priority::Background };
        let after_failures = |longest| now + backoff(entry.failures, FIRST_RETRY..=longest);
        let timer = match next {
            Next::Done | Next::Idle => None,
            Next::Pending(delay) => Some((now + delay, work.priority)),
            Next::Recheck(delay) => Some((now + delay, Priority::Background)),
            Next::Failed => Some((after_failures(LAST_RETRY), retry_priority)),
            Next::Unavailable => Some((after_failures(LAST_RETRY_IN_OUTAGE), retry_priority)),
            Next::Stale => {
                let waits = FIRST_RETRY_WHEN_STALE..=LAST_RETRY_WHEN_STALE;
                Some((now + backoff(entry.stale_in_a_row, waits), work.priority))
            }
        };
        entry.stale_in_a_row = if next == Next::Stale { entry.stale_in_a_row + 1 } else { 0 };
        match next {
            Next::Failed | Next::Unavailable => entry.failures += 1,
            Next::Pending(_) | Next::Stale => {}
            Next::Done | Next::Idle | Next::Recheck(_) => {
                entry.failures = 0;
                if let Some(changed_at) = entry.changed_at.take().filter(|_| next != Next::Idle) {
                    self.0.metrics.converged(now - changed_at);
                }
                let again = entry.wanted.filter(|w| w.priority > Priority::Background);
                entry.changed_at = again.map(|wanted| wanted.since);
            }
        }
        match (&mut entry.wanted, timer) {
            (Some(wanted), _) => {
                wanted.priority = wanted.priority.max(timer.map_or(wanted.priority, |t| t.1));
                state.line(wanted.priority).push_back(work.key.clone());
            }
            (None, Some((due, _))) => {
                entry.timer = timer;
                state.timers.insert((due, work.key.clone()));
            }
            (None, None) => return,
        }
        state.entries.insert(work.key.clone(), entry);
        self.publish(&state);
    }

    fn publish(&self, state: &State) {
        self.0.metrics.depth(state.waiting);
        self.0.wake.notify_waiters();
    }
}

impl State {
    fn line(&mut self, priority: Priority) -> &mut VecDeque<String> {
        match priority {
            Priority::Foreground => &mut self.foreground,
            Priority::FanOut => &mut self.fan_out,
            Priority::Background => &mut self.background,
        }
    }

    fn want(&mut self, key: String, mut priority: Priority, now: Instant) {
        let Some(entry) = self.entries.get_mut(&key) else { return };
        if let Some((due, timer_priority)) = entry.timer.take() {
            self.timers.remove(&(due, key.clone()));
            priority = priority.max(timer_priority);
        }
        let before = entry.wanted;
        entry.wanted = Some(Wanted {
            priority: before.map_or(priority, |wanted| wanted.priority.max(priority)),
            since: before.map_or(now, |wanted| wanted.since),
            as_of: now,
        });
        self.waiting += usize::from(before.is_none());
        if !entry.running && before.is_none_or(|wanted| wanted.priority < priority) {
            self.line(priority).push_back(key);
        }
    }

    fn fire_timers(&mut self, now: Instant) {
        while let Some((due, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.timers.pop_first();
            self.want(key, Priority::Background, due);
        }
    }

    fn take(&mut self, most: usize, priority: Priority, metrics: &QueueMetrics) -> Vec<Work> {
        let (now, mut batch) = (Instant::now(), Vec::new());
        while batch.len() < most
            && let Some(key) = self.line(priority).pop_front()
        {
            let Some(entry) = self.entries.get_mut(&key).filter(|e| !e.running) else { continue };
            let Some(wanted) = entry.wanted.take_if(|w| w.priority == priority) else { continue };
            entry.running = true;
            self.waiting -= 1;
            metrics.waited(now - wanted.since, priority);
            let as_of = wanted.as_of.max(now.checked_sub(STALEST).unwrap_or(wanted.as_of));
            batch.push(Work { key, priority, as_of });
        }
        batch
    }
}

fn backoff(tries: u32, waits: RangeInclusive<Duration>) -> Duration {
    let delay = waits.start().saturating_mul(1 << tries.min(16)).min(*waits.end());
    // Keys that failed together should not come back together.
    delay.mul_f64(1.0 - 0.1 * fastrand::f64())
}

#[cfg(test)]
mod tests;

//! The workers that take keys from a queue.

use std::time::Duration;

use provider_sdk::Priority;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{Next, Queue, Work};

/// A reconcile that takes longer is waiting for something, so it continues without its worker.
const SLOW: Duration = Duration::from_secs(2);
/// A worker with this many slow reconciles waits for one, which bounds connections and memory.
const MOST_SLOW_PER_WORKER: usize = 8;

impl Queue {
    /// Reconciles keys with `workers` at a time until `leadership` is cancelled, and then waits for
    /// the reconciles under way. One that takes over two seconds no longer counts as a worker's.
    pub async fn work<F, Fut>(&self, workers: usize, leadership: &CancellationToken, reconcile: F)
    where
        F: Fn(Work) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Next> + Send + 'static,
    {
        self.work_in_batches(workers, 1, leadership, move |mut batch| {
            let only = batch.pop().map(&reconcile);
            async move {
                match only {
                    Some(only) => vec![only.await],
                    None => Vec::new(),
                }
            }
        })
        .await;
    }

    /// Like [`work`](Self::work), with up to `most` keys of one priority in each reconcile. It
    /// expects one answer per key, in order.
    pub async fn work_in_batches<F, Fut>(
        &self,
        workers: usize,
        most: usize,
        leadership: &CancellationToken,
        reconcile: F,
    ) where
        F: Fn(Vec<Work>) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Vec<Next>> + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        for lowest in (0..workers.max(1)).map(lowest_priority) {
            let (queue, leadership) = (self.clone(), leadership.clone());
            let reconcile = reconcile.clone();
            let worker = async move {
                let mut slow = JoinSet::new();
                while let Some(batch) =
                    leadership.run_until_cancelled(queue.take(most, lowest)).await
                {
                    let answers = reconcile(batch.clone());
                    let mut running = Box::pin(queue.clone().run(batch, answers));
                    if timeout(SLOW, &mut running).await.is_err() {
                        slow.spawn(running.in_current_span());
                    }
                    while slow.try_join_next().is_some() {}
                    if slow.len() >= MOST_SLOW_PER_WORKER {
                        slow.join_next().await;
                    }
                }
                while slow.join_next().await.is_some() {}
            };
            tasks.spawn(worker.in_current_span());
        }
        while tasks.join_next().await.is_some() {}
    }

    async fn run(
        self,
        batch: Vec<Work>,
        reconcile: impl Future<Output = Vec<Next>> + Send + 'static,
    ) {
        let id = format!("{:08x}", fastrand::u32(..));
        let span = match batch.as_slice() {
            [only] => tracing::info_span!("reconcile", reconcile_id = id, object = only.key),
            many => tracing::info_span!("reconcile", reconcile_id = id, objects = many.len()),
        };
        let priority = batch.first().map_or(Priority::Foreground, |work| work.priority);
        let began = Instant::now();
        for work in &batch {
            tracing::debug!(object = work.key, "a reconcile began");
        }
        // In a task of its own, so that a defect met with one object does not stop the others.
        let mut task = JoinSet::new();
        task.spawn(priority.scope(reconcile).instrument(span));
        let answers = task.join_next().await.and_then(Result::ok).unwrap_or_default();
        let answers = answers.into_iter().chain(std::iter::repeat(Next::Failed));
        for (work, next) in batch.iter().zip(answers) {
            self.0.metrics.reconciled(next, began.elapsed());
            tracing::debug!(object = work.key, ?next, "a reconcile ended");
            self.finish(work, next);
        }
    }
}

/// Half the workers never sweep, and half of those take only edits. So each priority finds a free
/// worker, however much less urgent work there is.
fn lowest_priority(worker: usize) -> Priority {
    match worker % 4 {
        1 => Priority::Foreground,
        3 => Priority::FanOut,
        _ => Priority::Background,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use tokio::{
        sync::mpsc::{UnboundedReceiver, unbounded_channel},
        task::JoinHandle,
        time::sleep,
    };

    use super::*;

    const HANG: Duration = Duration::from_secs(30);

    /// Workers for which every key but `new` hangs.
    struct Fixture {
        queue: Queue,
        leadership: CancellationToken,
        workers: JoinHandle<()>,
        began: UnboundedReceiver<String>,
        ended: UnboundedReceiver<String>,
    }

    fn start(workers: usize) -> Fixture {
        let (queue, leadership) = (Queue::new("test"), CancellationToken::new());
        let ((begin, began), (end, ended)) = (unbounded_channel(), unbounded_channel());
        let reconcile = move |Work { key, .. }| {
            let (_, end) = (begin.send(key.clone()), end.clone());
            async move {
                if key != "new" {
                    sleep(HANG).await;
                }
                let _ = end.send(key);
                Next::Done
            }
        };
        let (theirs, stop) = (queue.clone(), leadership.clone());
        let workers = tokio::spawn(async move { theirs.work(workers, &stop, reconcile).await });
        Fixture { queue, leadership, workers, began, ended }
    }

    fn numbered(count: usize) -> impl Iterator<Item = String> {
        (0..count).map(|it| it.to_string())
    }

    impl Fixture {
        /// How long a new object takes from its creation until it is reconciled.
        async fn create(&mut self) -> Duration {
            let created = Instant::now();
            self.queue.changed("new");
            while self.ended.recv().await.unwrap() != "new" {}
            created.elapsed()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_finds_a_free_worker_while_a_whole_fan_out_hangs() {
        for workers in [2, 32] {
            let mut fixture = start(workers);
            fixture.queue.fan_out(numbered(500), Instant::now());
            sleep(Duration::from_secs(21)).await;
            assert_eq!(fixture.create().await, Duration::ZERO);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn edits_that_hang_give_up_their_workers() {
        let mut fixture = start(32);
        fixture.queue.changed_since(numbered(34), Instant::now());
        assert_eq!(fixture.create().await, SLOW);
    }

    #[tokio::test(start_paused = true)]
    async fn slow_reconciles_are_bounded_and_no_key_runs_twice_at_once() {
        let mut fixture = start(1);
        fixture.queue.changed("0");
        fixture.began.recv().await;
        fixture.queue.changed_since(numbered(100), Instant::now());
        sleep(HANG - Duration::from_secs(1)).await;
        let began = Vec::from_iter(std::iter::from_fn(|| fixture.began.try_recv().ok()));
        assert_eq!(began, Vec::from_iter(numbered(MOST_SLOW_PER_WORKER).skip(1)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_reconcile_is_finished_on_shutdown_and_dropped_with_the_lease() {
        for is_shutdown in [true, false] {
            let mut fixture = start(1);
            fixture.queue.changed("a");
            sleep(SLOW * 2).await;
            if is_shutdown {
                fixture.leadership.cancel()
            } else {
                fixture.workers.abort()
            }
            let _ = fixture.workers.await;
            assert_eq!(fixture.ended.try_recv().is_ok(), is_shutdown);
            assert_eq!(fixture.ended.recv().await, None);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_reconcile_that_panics_is_retried() {
        let (queue, leadership) = (Queue::new("test"), CancellationToken::new());
        let attempts = Arc::new(AtomicUsize::new(0));
        queue.changed("a");
        let (counter, stop) = (attempts.clone(), leadership.clone());
        let reconcile = move |_| {
            let (is_first, stop) = (counter.fetch_add(1, Ordering::SeqCst) == 0, stop.clone());
            async move {
                assert!(!is_first, "a defect");
                stop.cancel();
                Next::Done
            }
        };
        queue.work(1, &leadership, reconcile).await;
        assert_eq!(attempts.load(Ordering::SeqCst), 2);
    }
}

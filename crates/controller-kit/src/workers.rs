use provider_sdk::Priority;
use tokio::{task::JoinSet, time::Instant};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{Next, Queue, Work};

impl Queue {
    /// Reconciles keys with `workers` at a time until `term` is cancelled, and then waits for the
    /// turns under way.
    pub async fn work<F, Fut>(&self, workers: usize, term: &CancellationToken, reconcile: F)
    where
        F: Fn(Work) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Next> + Send + 'static,
    {
        self.work_in_batches(workers, 1, term, move |mut batch| {
            let turn = batch.pop().map(&reconcile);
            async move {
                match turn {
                    Some(turn) => vec![turn.await],
                    None => Vec::new(),
                }
            }
        })
        .await;
    }

    /// Like [`work`](Self::work), with up to `most` keys of one priority in each turn. It expects
    /// one answer per key, in order.
    pub async fn work_in_batches<F, Fut>(
        &self,
        workers: usize,
        most: usize,
        term: &CancellationToken,
        reconcile: F,
    ) where
        F: Fn(Vec<Work>) -> Fut + Clone + Send + 'static,
        Fut: Future<Output = Vec<Next>> + Send + 'static,
    {
        let mut crew = JoinSet::new();
        for index in 0..workers.max(1) {
            // Half the workers never sweep, so a change finds one free however slow the cloud is.
            let lowest = if index % 2 == 0 { Priority::Background } else { Priority::Foreground };
            let (queue, term, reconcile) = (self.clone(), term.clone(), reconcile.clone());
            crew.spawn(async move {
                while let Some(batch) = term.run_until_cancelled(queue.take(most, lowest)).await {
                    let turn = reconcile(batch.clone());
                    queue.turn(batch, turn).await;
                }
            });
        }
        while crew.join_next().await.is_some() {}
    }

    async fn turn(&self, batch: Vec<Work>, turn: impl Future<Output = Vec<Next>> + Send + 'static) {
        let id = format!("{:08x}", fastrand::u32(..));
        let span = match batch.as_slice() {
            [only] => tracing::info_span!("reconcile", reconcile_id = id, object = only.key),
            many => tracing::info_span!("reconcile", reconcile_id = id, objects = many.len()),
        };
        let priority = batch.first().map_or(Priority::Foreground, |work| work.priority);
        let began = Instant::now();
        for work in &batch {
            tracing::debug!(object = work.key, "a turn began");
        }
        // In a task of its own, so that a defect met with one object does not stop the others.
        let mut task = JoinSet::new();
        task.spawn(priority.scope(turn).instrument(span));
        let answers = task.join_next().await.and_then(Result::ok).unwrap_or_default();
        let answers = answers.into_iter().chain(std::iter::repeat(Next::Failed));
        for (work, next) in batch.iter().zip(answers) {
            self.0.metrics.reconciled(next, began.elapsed());
            tracing::debug!(object = work.key, ?next, "a turn ended");
            self.finish(work, next);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_turn_that_panics_is_retried() {
        let (queue, term) = (Queue::new("test"), CancellationToken::new());
        let turns = Arc::new(AtomicUsize::new(0));
        queue.changed("a");
        let (counter, stop) = (turns.clone(), term.clone());
        let reconcile = move |_| {
            let (is_first, stop) = (counter.fetch_add(1, Ordering::SeqCst) == 0, stop.clone());
            async move {
                assert!(!is_first, "a defect");
                stop.cancel();
                Next::Done
            }
        };
        queue.work(1, &term, reconcile).await;
        assert_eq!(turns.load(Ordering::SeqCst), 2);
    }
}

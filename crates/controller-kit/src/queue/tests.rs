use futures::FutureExt;

use super::*;

fn ready(queue: &Queue) -> Option<Work> {
    queue.take(1, Priority::Background).now_or_never()?.pop()
}

fn keys(queue: &Queue) -> Vec<String> {
    std::iter::from_fn(|| ready(queue)).map(|work| work.key).collect()
}

#[tokio::test]
async fn a_change_overtakes_a_sweep_and_is_worked_once() {
    let queue = Queue::new("test");
    queue.sweep(["a", "b", "c"].map(String::from));
    queue.changed("c");
    queue.changed("c");
    assert_eq!(keys(&queue), ["c", "a", "b"]);
}

#[tokio::test]
async fn a_change_during_a_reconcile_gets_another_afterwards() {
    let queue = Queue::new("test");
    queue.changed("a");
    let work = ready(&queue).unwrap();
    queue.changed("a");
    assert!(ready(&queue).is_none());
    queue.finish(&work, Next::Done);
    queue.finish(&ready(&queue).unwrap(), Next::Done);
    assert!(queue.0.state.lock().entries.is_empty());
}

#[tokio::test]
async fn an_edit_overtakes_a_fan_out_and_a_fan_out_overtakes_a_sweep() {
    let queue = Queue::new("test");
    queue.sweep(["swept".to_owned(), "7".to_owned()]);
    queue.fan_out((0..500).map(|it| it.to_string()), Instant::now());
    queue.changed("new");
    queue.changed("499");
    let rest = (0..499).map(|it| it.to_string()).chain(["swept".to_owned()]);
    assert_eq!(keys(&queue), Vec::from_iter(["new".into(), "499".into()].into_iter().chain(rest)));
}

#[tokio::test(start_paused = true)]
async fn a_throttled_fan_out_comes_back_behind_edits_unless_it_is_edited_itself() {
    let (queue, wait) = (Queue::new("test"), Duration::from_secs(60));
    queue.fan_out(["a", "b"].map(String::from), Instant::now());
    while let Some(work) = ready(&queue) {
        queue.finish(&work, Next::Pending(wait));
    }
    let next = || ready(&queue).map(|work| (work.key, work.priority));
    queue.changed("b");
    assert_eq!([next(), next()], [Some(("b".into(), Priority::Foreground)), None]);
    tokio::time::advance(wait * 2).await;
    queue.changed("c");
    assert_eq!(next(), Some(("c".into(), Priority::Foreground)));
    assert_eq!(next(), Some(("a".into(), Priority::FanOut)));
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_ends_a_backoff_as_any_change_does() {
    let queue = Queue::new("test");
    queue.sweep(["a".to_owned()]);
    queue.finish(&ready(&queue).unwrap(), Next::Failed);
    queue.fan_out(["a".to_owned()], Instant::now());
    assert_eq!(ready(&queue).unwrap().priority, Priority::FanOut);
}

#[tokio::test]
async fn a_reserved_worker_takes_only_edits() {
    let queue = Queue::new("test");
    queue.sweep(["a".to_owned()]);
    queue.fan_out(["b".to_owned()], Instant::now());
    assert!(queue.take(1, Priority::Foreground).now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn failures_back_off_through_sweeps_until_a_change() {
    let queue = Queue::new("test");
    queue.changed("a");
    let mut work = ready(&queue).unwrap();
    for nominal in [0.5, 1.0, 2.0, 4.0] {
        let failed_at = Instant::now();
        queue.finish(&work, Next::Failed);
        queue.sweep(["a".to_owned()]);
        work = queue.take(1, Priority::Background).await.remove(0);
        let waited = failed_at.elapsed().as_secs_f64();
        assert!((nominal * 0.9..=nominal + 0.01).contains(&waited), "{waited}");
        assert_eq!(work.priority, Priority::Foreground);
    }
    queue.finish(&work, Next::Failed);
    queue.changed("a");
    assert_eq!(keys(&queue), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn stale_reconciles_slow_down_only_while_they_follow_each_other() {
    let queue = Queue::new("test");
    queue.changed("a");
    let mut work = ready(&queue).unwrap();
    let stale = [0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 2.0, 2.0].map(|wait| (Next::Stale, wait));
    let afterwards = [(Next::Pending(Duration::from_secs(1)), 1.0), (Next::Stale, 0.05)];
    for (next, nominal) in stale.into_iter().chain(afterwards) {
        let ended_at = Instant::now();
        queue.finish(&work, next);
        work = queue.take(1, Priority::Foreground).await.remove(0);
        let waited = ended_at.elapsed().as_secs_f64();
        assert!((nominal * 0.9..=nominal + 0.01).contains(&waited), "{waited}");
    }
}

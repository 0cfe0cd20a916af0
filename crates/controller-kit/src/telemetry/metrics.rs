//! The metrics of every controller. Where upstream has the same one, its name is kept.

use std::time::Duration;

use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, Histogram},
};
use provider_sdk::Priority;

use crate::Next;

const SECONDS: [f64; 14] =
    [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0];

/// Restarts show as changes of this gauge, so no other exporter is needed to see them.
pub(super) fn record_start(controller: &str) {
    let gauge = global::meter("hawser")
        .i64_gauge("hawser_start_time_seconds")
        .with_description("When this process started, in seconds since 1970")
        .build();
    let labels = [
        KeyValue::new("name", controller.to_owned()),
        KeyValue::new("version", env!("CARGO_PKG_VERSION")),
    ];
    gauge.record(jiff::Timestamp::now().as_second(), &labels);
}

pub(crate) struct LeaderGauge {
    gauge: Gauge<u64>,
    lease: [KeyValue; 1],
}

impl LeaderGauge {
    pub(crate) fn new(lease: &str) -> Self {
        let gauge = global::meter("hawser")
            .u64_gauge("leader_election_master_status")
            .with_description("1 while this replica leads, 0 while it stands by")
            .build();
        let leader_gauge = Self { gauge, lease: [KeyValue::new("name", lease.to_owned())] };
        leader_gauge.set(false);
        leader_gauge
    }

    pub(crate) fn set(&self, is_leading: bool) {
        self.gauge.record(is_leading.into(), &self.lease);
    }
}

pub(crate) fn record_yielding(lease: &crate::LeaseName, is_yielding: bool) {
    let gauge = global::meter("hawser")
        .u64_gauge("hawser_yielding")
        .with_description("1 while this replica stands by for another controller manager")
        .build();
    gauge.record(is_yielding.into(), &[KeyValue::new("lease", lease.to_string())]);
}

pub(crate) struct QueueMetrics {
    name: [KeyValue; 1],
    depth: Gauge<u64>,
    adds: Counter<u64>,
    retries: Counter<u64>,
    reconciles: Counter<u64>,
    wait: Histogram<f64>,
    work: Histogram<f64>,
    convergence: Histogram<f64>,
}

impl QueueMetrics {
    pub(crate) fn new(name: &'static str) -> Self {
        let meter = global::meter("hawser");
        let counter = |name, help| meter.u64_counter(name).with_description(help).build();
        let seconds = |name, help| {
            meter.f64_histogram(name).with_description(help).with_boundaries(SECONDS.into()).build()
        };
        let metrics = Self {
            name: [KeyValue::new("name", name)],
            depth: meter.u64_gauge("workqueue_depth").with_description("Keys waiting").build(),
            adds: counter("workqueue_adds_total", "Keys queued by a change or a sweep"),
            retries: counter("workqueue_retries_total", "Keys queued again after a failure"),
            reconciles: counter("hawser_reconciles_total", "Reconciles, by how they ended"),
            wait: seconds("workqueue_queue_duration_seconds", "Time that a key waited"),
            work: seconds("workqueue_work_duration_seconds", "Time that a reconcile took"),
            convergence: seconds(
                "hawser_convergence_seconds",
                "Time from seeing a change in the cluster until it has taken effect",
            ),
        };
        // A series that starts at zero lets rate() see its first failure.
        metrics.depth(0);
        metrics.retries.add(0, &metrics.name);
        metrics.reconciles.add(0, &metrics.with("result", "failed"));
        metrics
    }

    pub(crate) fn added(&self) {
        self.adds.add(1, &self.name);
    }

    pub(crate) fn depth(&self, waiting: usize) {
        self.depth.record(waiting as u64, &self.name);
    }

    pub(crate) fn waited(&self, wait: Duration, priority: Priority) {
        let priority = match priority {
            Priority::Foreground => "foreground",
            Priority::FanOut => "fan_out",
            Priority::Background => "background",
        };
        self.wait.record(wait.as_secs_f64(), &self.with("priority", priority));
    }

    pub(crate) fn reconciled(&self, next: Next, took: Duration) {
        let result = match next {
            Next::Done | Next::Idle | Next::Recheck(_) => "done",
            Next::Pending(_) | Next::Stale => "pending",
            Next::Failed | Next::Unavailable => "failed",
        };
        self.retries.add((result == "failed").into(), &self.name);
        self.reconciles.add(1, &self.with("result", result));
        self.work.record(took.as_secs_f64(), &self.name);
    }

    pub(crate) fn converged(&self, took: Duration) {
        self.convergence.record(took.as_secs_f64(), &self.name);
    }

    fn with(&self, label: &'static str, value: &'static str) -> [KeyValue; 2] {
        let [name] = self.name.clone();
        [name, KeyValue::new(label, value)]
    }
}

impl Drop for QueueMetrics {
    /// A replica that has lost the Lease has nothing waiting.
    fn drop(&mut self) {
        self.depth(0);
    }
}

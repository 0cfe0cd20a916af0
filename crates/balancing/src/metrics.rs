use std::collections::BTreeMap;

use engine::Header;
use opentelemetry::{KeyValue, global, metrics::Counter};
use provider_sdk::Frontend;

use crate::Source;

pub(crate) struct Metrics {
    repairs: Counter<u64>,
}

impl Metrics {
    pub(crate) fn new<K: Source>(source: &K) -> Self {
        let (objects, class) =
            (source.cluster().objects.clone(), source.class().map(str::to_owned));
        let meter = global::meter("hawser");
        meter
            .u64_observable_gauge(K::WORDS.gauge)
            .with_description(format!(
                "{}, by the status and reason of their LoadBalancerReady condition",
                K::WORDS.plural
            ))
            .with_callback(move |gauge| {
                let (all, mut counts) = (objects.snapshot(), BTreeMap::new());
                for condition in all
                    .iter()
                    .filter(|it| {
                        Header::of(it.head()).is_some_and(|it| it.class() == class.as_deref())
                    })
                    .flat_map(|it| it.head().condition)
                {
                    *counts.entry((&condition.status, &condition.reason)).or_default() += 1;
                }
                for ((ready, reason), count) in counts {
                    let labels = [("ready", ready), ("reason", reason)];
                    gauge.observe(
                        count,
                        &labels.map(|(key, value)| KeyValue::new(key, value.clone())),
                    );
                }
            })
            .build();
        let repairs = meter
            .u64_counter("hawser_drift_repairs_total")
            .with_description("Steps taken to undo an edit made outside the cluster")
            .build();
        repairs.add(0, &[]);
        Self { repairs }
    }

    pub(crate) fn repaired(&self) {
        self.repairs.add(1, &[]);
    }
}

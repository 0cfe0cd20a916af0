use std::collections::BTreeMap;

use controller_kit::Cache;
use opentelemetry::{KeyValue, global, metrics::Counter};
use provider_sdk::{Record, ServiceView};

pub(crate) struct Metrics {
    repairs: Counter<u64>,
}

impl Metrics {
    pub(crate) fn new(services: Cache<ServiceView>, class: Option<String>) -> Self {
        let meter = global::meter("hawser");
        meter
            .u64_observable_gauge("hawser_load_balancers")
            .with_description(
                "Services, by the status and reason of their LoadBalancerReady condition",
            )
            .with_callback(move |gauge| {
                let (all, mut counts) = (services.snapshot(), BTreeMap::new());
                for condition in all
                    .iter()
                    .filter(|it| Record::of(it).is_some_and(|record| record.class == class))
                    .flat_map(|it| &it.condition)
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

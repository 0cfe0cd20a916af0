//! What puts a Service in the queue.

use controller_kit::{Change, Queue, burst};
use provider_sdk::{NodeView, Record, ServiceView};

use crate::{Duty, LbController, policy::Standing, report::is_ready};

impl LbController {
    /// Never returns.
    pub(crate) async fn feed(&self, queue: &Queue) {
        let (mut services, mut nodes) = (self.services.subscribe(), self.nodes.subscribe());
        // Services that look settled are checked behind whatever somebody waits for.
        for service in self.services.snapshot().iter() {
            match self.duty(service) {
                Some(Duty::Ensure) if Standing::of(service) != Standing::Edited => {
                    queue.sweep([service.key()])
                }
                Some(_) => queue.changed(service.key()),
                None => {}
            }
        }
        let on_services = async {
            while let Some(change) = services.recv().await {
                self.service_changed(queue, &change);
            }
        };
        let on_nodes = async {
            loop {
                let began = burst(&mut nodes, moves_backends).await;
                queue.changed_since(self.keys(|duty, _| duty == Duty::Ensure), began);
            }
        };
        let on_timer = async {
            loop {
                self.context.next_sweep(self.flags.drift.drift_period).await;
                queue.sweep(self.keys(|_, _| true));
            }
        };
        tokio::join!(on_services, on_nodes, on_timer);
    }

    fn service_changed(&self, queue: &Queue, Change { key, old, new, .. }: &Change<ServiceView>) {
        let (old, new) = (old.as_deref(), new.as_deref());
        let duties = [old, new].map(|service| self.duty(service?));
        let is_news = match (old, new) {
            (Some(old), Some(new)) if old.uid == new.uid && duties.first() == duties.last() => {
                let fingerprint = new.fingerprint();
                let lost_mark = (Record::of(old).is_some() && Record::of(new).is_none())
                    || new.finalizers.len() < old.finalizers.len();
                lost_mark
                    || (old.fingerprint() != fingerprint
                        && !self.memories.is_echo(new, &fingerprint))
            }
            _ => true,
        };
        if !is_news || duties == [None, None] {
            return;
        }
        queue.changed(key);
        // It may have let go of a load balancer that another Service is waiting for.
        if old.and_then(Record::of).is_some_and(|record| record.id.is_some()) {
            queue.sweep(self.keys(|_, other| !is_ready(other) && other.key() != *key));
        }
    }

    fn keys(&self, wanted: impl Fn(Duty, &ServiceView) -> bool) -> Vec<String> {
        let services = self.services.snapshot();
        let chosen =
            services.iter().filter(|it| self.duty(it).is_some_and(|duty| wanted(duty, it)));
        chosen.map(|service| service.key()).collect()
    }
}

fn moves_backends(change: &Change<NodeView>) -> bool {
    fn as_backend(node: Option<&NodeView>) -> Option<impl PartialEq + use<'_>> {
        node.filter(|node| node.may_be_backend())
            .map(|node| (&node.uid, &node.provider_id, &node.addresses))
    }
    as_backend(change.old.as_deref()) != as_backend(change.new.as_deref())
}

//! Histories without a cluster: the test plays the user and a controller, on a real simulator.

use std::time::SystemTime;

use cloud_sim::journal::{Cause, Entry};
use e2e::{
    Cloud,
    invariants::{History, Invariant, Revision, Setting, judge},
};

use crate::fixture::*;

pub(super) const UID: &str = "5847913a-a83b-4943-9b2b-b41c61cb2487";
pub(super) const UID_NAME: &str = "a5847913aa83b49439b2bb41c61cb248";

pub(super) struct Play<C> {
    pub(super) cloud: C,
    pub(super) history: History,
    service: Value,
    /// How many of the simulator's entries the history has.
    seen: usize,
}

impl<C: Cloud> Play<C> {
    /// A controller has just taken up the Service `web`, which has these changes.
    pub(super) async fn new(behaviour: C::Behaviour, changes: Value) -> Result<Self> {
        let cloud = C::simulate(behaviour).await?;
        cloud.keep_journal();
        let journal = cloud.journal().unwrap();
        let (seen, (revisions, settings, outputs, excuses)) =
            (journal.entries.len(), Default::default());
        let history = History { journal, revisions, settings, outputs, excuses };
        let mut play = Self { cloud, history, service: service("web", &[]), seen };
        json_patch::merge(
            &mut play.service,
            &json!({"metadata": {"uid": UID, "namespace": "shop"}}),
        );
        play.user(changes);
        play.controller(json!({"metadata": {"finalizers": [FINALIZER]}}));
        Ok(play)
    }

    pub(super) fn user(&mut self, patch: Value) {
        self.patch(false, patch);
    }

    pub(super) fn controller(&mut self, patch: Value) {
        self.patch(true, patch);
    }

    fn patch(&mut self, is_by_controller: bool, request: Value) {
        let before = self.service.clone();
        json_patch::merge(&mut self.service, &request);
        if self.service != before || self.history.revisions.is_empty() {
            let version = self.history.revisions.len().to_string();
            self.service["metadata"]["resourceVersion"] = json!(version);
        }
        self.history.revisions.push(Revision {
            at: SystemTime::now(),
            is_by_controller,
            verb: "patch".into(),
            resource: "services".into(),
            request,
            object: self.service.clone(),
        });
    }

    pub(super) fn configure(&mut self, name: &str, value: &str) {
        let at = SystemTime::now();
        self.history.settings.push(Setting { at, name: name.into(), value: value.into() });
    }

    /// Makes a call in the console, and enters it as a controller's.
    pub(super) fn write(&mut self, call: impl FnOnce(&C) -> std::io::Result<Value>) -> Value {
        let by_hand = self.news();
        self.history.journal.entries.extend(by_hand);
        let reply = call(&self.cloud).unwrap();
        let changes: Vec<_> = self.news().into_iter().flat_map(|it| it.changes).collect();
        let cause = Cause::Write { call: "a call".into(), body: json!([changes]), status: 200 };
        self.history.journal.entries.push(Entry { at: SystemTime::now(), cause, changes });
        reply
    }

    fn news(&mut self) -> Vec<Entry> {
        let news = self.cloud.journal().unwrap().entries.split_off(self.seen);
        self.seen += news.len();
        news
    }

    /// Asserts that the history so far breaks this invariant alone, or none.
    #[track_caller]
    pub(super) fn breaks(&self, invariant: impl Into<Option<Invariant>>) {
        let (violations, expected) = (judge(&self.history), invariant.into());
        let mut broken = Vec::from_iter(violations.iter().map(|it| it.invariant));
        broken.dedup();
        assert_eq!(broken, expected.as_slice(), "{violations:#?}");
    }
}

pub(super) fn annotated(pairs: &[&str]) -> Value {
    json!({"metadata": {"annotations": annotations(pairs)}})
}

pub(super) fn publishing(address: &Value) -> Value {
    json!({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}})
}

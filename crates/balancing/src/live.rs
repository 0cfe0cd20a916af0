//! Reads and writes of one object during a turn.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use controller_kit::{Cached, Failure, Trim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use provider_sdk::{
    Facts, Frontend, Head, Ingress, IpMode, Marks, READY_CONDITION, Record, Stage,
    annotations::{APPLIED, CONDITION},
};
use serde_json::{Map, Value, json};

use crate::{Kind, Reconciler, policy::first_record, replacement::published, report::Verdict};

pub(crate) struct Live<'a, K: Kind> {
    controller: &'a Reconciler<K>,
    api: Api<<K::View as Trim>::Object>,
    cached: Cached<K::View>,
}

/// Where facts come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// A diff. They give way to an edit that came meanwhile.
    Observation,
    /// A write to the cloud. They are stored whatever else has changed, or it would be forgotten.
    Step,
}

impl<K: Kind> Deref for Live<'_, K> {
    type Target = K::View;

    fn deref(&self) -> &K::View {
        &self.cached.view
    }
}

impl<'a, K: Kind> Live<'a, K> {
    pub(crate) fn new(controller: &'a Reconciler<K>, cached: Cached<K::View>) -> Self {
        let api = Api::namespaced(
            controller.kind.cluster().context.client.clone(),
            cached.view.head().namespace,
        );
        Self { controller, api, cached }
    }

    pub(crate) fn view(&self) -> Arc<K::View> {
        self.cached.view.clone()
    }

    /// Fails unless the API server has the object as we have it.
    pub(crate) async fn confirm_unchanged(&mut self) -> Result<(), Failure> {
        let (expected, live) = (self.view(), self.api.get(self.head().name).await?);
        self.take_in(&live, &expected)
    }

    /// Puts on the finalizer and, unless the object is hands-off, its first record.
    pub(crate) async fn enrol(&mut self, with_record: bool) -> Result<(), Failure> {
        let next = enrolled(&self.controller.kind, self, with_record);
        self.write(next, Source::Observation).await
    }

    /// Takes off everything of ours, the finalizer included.
    pub(crate) async fn dismiss(&mut self, facts: &Facts) -> Result<(), Failure> {
        let (mut next, finalizer) =
            (annotated(&**self, facts), self.controller.kind.finalizer(self));
        next.marks_mut().annotations.remove(APPLIED.key);
        next.marks_mut().finalizers.retain(|it| it != finalizer);
        self.write(next, Source::Observation).await
    }

    pub(crate) async fn store(&mut self, facts: &Facts, source: Source) -> Result<(), Failure> {
        let next = with_facts(&**self, facts, source);
        self.write(next, source).await
    }

    /// Notes that the load balancer is about to leave the version that was last applied. Taking
    /// back a half-applied edit is then an edit too.
    pub(crate) async fn mark_changing(&mut self) -> Result<(), Failure> {
        let Some(mut record) = self.record().filter(|it| it.fingerprint.is_some()) else {
            return Ok(());
        };
        record.fingerprint = Some(String::new());
        self.put_record(&record).await
    }

    /// Notes that the load balancer matches the object as it is now.
    pub(crate) async fn mark_applied(&mut self) -> Result<(), Failure> {
        let mut record = self.record().unwrap_or_else(|| self.new_record());
        (record.fingerprint, record.held, record.copied) = (Some(self.fingerprint()), false, false);
        self.put_record(&record).await
    }

    pub(crate) async fn put_record(&mut self, record: &Record) -> Result<(), Failure> {
        let mut next = (**self).clone();
        next.marks_mut().annotations.insert(APPLIED.key.into(), record.encode());
        self.write(next, Source::Observation).await
    }

    /// Sets the addresses, and sets or removes our condition. Others' conditions stay.
    pub(crate) async fn set_status(
        &mut self,
        ingress: &[Ingress],
        verdict: Option<&Verdict>,
    ) -> Result<(), Failure> {
        let (mut status, condition) = (Map::new(), self.condition_patch(verdict));
        if ingress != self.head().addresses {
            let entries: Vec<_> = ingress.iter().map(address_json::<K>).collect();
            status.insert("loadBalancer".into(), json!({"ingress": entries}));
        }
        if let Some(condition) = condition.as_ref().filter(|_| K::HAS_FULL_STATUS) {
            status.insert("conditions".into(), json!([condition]));
        }
        if !status.is_empty() {
            let patch =
                json!({"metadata": {"resourceVersion": self.cached.version}, "status": status});
            let written = self
                .api
                .patch_status(self.head().name, &PatchParams::default(), &Patch::Strategic(patch))
                .await?;
            self.cached = self.controller.kind.cluster().objects.absorb(&written);
        }
        let Some(Value::Object(mut stored)) = condition.filter(|_| !K::HAS_FULL_STATUS) else {
            return Ok(());
        };
        stored.insert("uid".into(), self.head().uid.into());
        let facts = match verdict {
            Some(_) => Facts::default().annotate(CONDITION.key, Value::from(stored).to_string()),
            None => Facts::default().remove_annotation(CONDITION.key),
        };
        self.write(annotated(&**self, &facts), Source::Observation).await
    }

    fn condition_patch(&self, verdict: Option<&Verdict>) -> Option<Value> {
        let shown = self.head().condition;
        let Some(verdict) = verdict else {
            return shown.map(|_| json!({"type": READY_CONDITION, "$patch": "delete"}));
        };
        let unchanged = shown.filter(|old| old.status == verdict.status());
        let since = unchanged
            .map_or_else(|| Time(provider_sdk::now()), |old| old.last_transition_time.clone());
        (!verdict.is_shown_on(&**self)).then(|| {
            json!({
                "type": READY_CONDITION,
                "status": verdict.status(),
                "reason": verdict.reason,
                "message": verdict.message_for(&**self),
                "lastTransitionTime": since,
            })
        })
    }

    /// Patches the annotations, labels and finalizers that differ in `next`.
    async fn write(&mut self, next: K::View, source: Source) -> Result<(), Failure> {
        let Head { annotations, labels, finalizers, .. } = next.head();
        let annotations = merge_patch(self.head().annotations, annotations);
        let labels = merge_patch(self.head().labels, labels);
        if annotations.is_empty() && labels.is_empty() && finalizers == self.head().finalizers {
            return Ok(());
        }
        let metadata = match source {
            Source::Step => {
                json!({"annotations": annotations, "labels": labels, "uid": self.head().uid})
            }
            Source::Observation => json!({
                "annotations": annotations, "labels": labels,
                "finalizers": finalizers,
                "resourceVersion": self.cached.version,
            }),
        };
        if next.fingerprint() != self.fingerprint() {
            self.controller
                .memories
                .with(&**self, |memory| memory.written = Some(next.fingerprint()));
        }
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let written = self.api.patch(self.head().name, &PatchParams::default(), &patch).await?;
        self.take_in(&written, &next)
    }

    /// The cache will not report what it absorbs, so a surprise in it must end the turn.
    fn take_in(
        &mut self,
        live: &<K::View as Trim>::Object,
        expected: &K::View,
    ) -> Result<(), Failure> {
        self.cached = self.controller.kind.cluster().objects.absorb(live);
        let essence = |it: &K::View| {
            let Head { uid, deleting, .. } = it.head();
            (uid.to_owned(), deleting, K::shape(it), it.fingerprint(), it.record())
        };
        if essence(self) == essence(expected) { Ok(()) } else { Err(Failure::Stale) }
    }
}

pub(crate) fn enrolled<K: Kind>(kind: &K, object: &K::View, with_record: bool) -> K::View {
    let (mut next, finalizer) = (object.clone(), kind.finalizer(object));
    if !next.head().finalizers.iter().any(|it| it == finalizer) {
        next.marks_mut().finalizers.push(finalizer.to_owned());
    }
    if with_record && object.record().is_none() {
        let mut record = first_record(object);
        (record.class, record.nonce) = (kind.class().map(str::to_owned), Some(nonce()));
        next.marks_mut().annotations.insert(APPLIED.key.into(), record.encode());
    }
    next
}

pub(crate) fn with_facts<V: Frontend>(object: &V, facts: &Facts, source: Source) -> V {
    let mut next = annotated(object, facts);
    let mut record = object.record().unwrap_or_else(|| object.new_record());
    // Our own annotations must not pass for a user's edit.
    if record.fingerprint == Some(object.fingerprint()) {
        record.fingerprint = Some(next.fingerprint());
    }
    if record.stage == Some(Stage::Building(object.fingerprint())) {
        record.stage = Some(Stage::Building(next.fingerprint()));
    }
    if facts.is_no_takeover && record.held {
        (record.fingerprint, record.held) = (None, false);
    }
    if let Some(id) = facts.resource_id.clone().filter(|id| *id != record.id) {
        if facts.is_successor && record.id.is_some() {
            record.replaces = record.id.clone();
            record.leaving = Some(published(object));
            record.stage = Some(Stage::Building(next.fingerprint()));
        }
        // Nothing has been applied to another load balancer yet, and nothing is held for it.
        if record.id.is_some() || source == Source::Step {
            (record.fingerprint, record.held) = (None, false);
        }
        (record.id, record.made, record.nonce) = (id, facts.is_made, Some(nonce()));
    }
    if let Some(inherited) = &facts.inherited {
        record.inherited.clone_from(inherited);
    }
    next.marks_mut().annotations.insert(APPLIED.key.into(), record.encode());
    next
}

fn nonce() -> String {
    uuid::Uuid::new_v4().simple().to_string().chars().take(8).collect()
}

pub(crate) fn annotated<V: Frontend>(object: &V, facts: &Facts) -> V {
    let mut next = object.clone();
    let Marks { annotations, labels, .. } = next.marks_mut();
    for (map, edits) in [(annotations, &facts.annotations), (labels, &facts.labels)] {
        for (key, value) in edits.clone() {
            match value {
                Some(value) => map.insert(key, value),
                None => map.remove(&key),
            };
        }
    }
    next
}

fn merge_patch(
    old: &BTreeMap<String, String>,
    new: &BTreeMap<String, String>,
) -> Map<String, Value> {
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    changed.map(|key| (key.clone(), json!(new.get(key)))).collect()
}

fn address_json<K: Kind>(entry: &Ingress) -> Value {
    match entry {
        Ingress::Ip(ip, _) if !K::HAS_FULL_STATUS => json!({"ip": ip}),
        Ingress::Ip(ip, IpMode::Vip) => json!({"ip": ip, "ipMode": "VIP"}),
        Ingress::Ip(ip, IpMode::Proxy) => json!({"ip": ip, "ipMode": "Proxy"}),
        Ingress::Hostname(name) => json!({"hostname": name}),
    }
}

//! Reads and writes of one Service during a turn.

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use controller_kit::{Cached, Failure};
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use provider_sdk::{
    Facts, Ingress, IpMode, READY_CONDITION, Record, ServiceView, annotations::APPLIED,
};
use serde_json::{Map, Value, json};

use crate::{LbController, policy::first_record, report::Verdict};

pub(crate) struct LiveService<'a> {
    controller: &'a LbController,
    api: Api<Service>,
    cached: Cached<ServiceView>,
}

/// Where facts come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// A diff. They give way to an edit that came meanwhile.
    Observation,
    /// A write to the cloud. They are stored whatever else has changed, or it would be forgotten.
    Step,
}

impl Deref for LiveService<'_> {
    type Target = ServiceView;

    fn deref(&self) -> &ServiceView {
        &self.cached.view
    }
}

impl<'a> LiveService<'a> {
    pub(crate) fn new(controller: &'a LbController, cached: Cached<ServiceView>) -> Self {
        let api = Api::namespaced(controller.context.client.clone(), &cached.view.namespace);
        Self { controller, api, cached }
    }

    pub(crate) fn view(&self) -> Arc<ServiceView> {
        self.cached.view.clone()
    }

    /// Fails unless the API server has the Service as we have it.
    pub(crate) async fn confirm_unchanged(&mut self) -> Result<(), Failure> {
        let (expected, live) = (self.view(), self.api.get(&self.name).await?);
        self.take_in(&live, &expected)
    }

    /// Puts on the finalizer and, unless the Service is hands-off, its first record.
    pub(crate) async fn enrol(&mut self, with_record: bool) -> Result<(), Failure> {
        let (mut next, finalizer) = ((**self).clone(), self.controller.finalizer(self));
        if !next.finalizers.iter().any(|it| it == finalizer) {
            next.finalizers.push(finalizer.to_owned());
        }
        if with_record && Record::of(self).is_none() {
            let mut record = first_record(self);
            record.class.clone_from(&self.controller.flags.load_balancer_class);
            next.annotations.insert(APPLIED.key.into(), record.encode());
        }
        self.write(next, Source::Observation).await
    }

    /// Takes off everything of ours, the finalizer included.
    pub(crate) async fn dismiss(&mut self, facts: &Facts) -> Result<(), Failure> {
        let (mut next, finalizer) = (annotated(self, facts), self.controller.finalizer(self));
        next.annotations.remove(APPLIED.key);
        next.finalizers.retain(|it| it != finalizer);
        self.write(next, Source::Observation).await
    }

    pub(crate) async fn store(&mut self, facts: &Facts, source: Source) -> Result<(), Failure> {
        let mut next = annotated(self, facts);
        let mut record = Record::of(self).unwrap_or_else(|| Record::new(self));
        // Our own annotations must not pass for a user's edit.
        if record.fingerprint == Some(self.fingerprint()) {
            record.fingerprint = Some(next.fingerprint());
        }
        if let Some(id) = facts.resource_id.clone().filter(|id| *id != record.id) {
            // Nothing has been applied to another load balancer yet, and nothing is held for it.
            if record.id.is_some() || source == Source::Step {
                (record.fingerprint, record.held) = (None, false);
            }
            record.id = id;
        }
        next.annotations.insert(APPLIED.key.into(), record.encode());
        self.write(next, source).await
    }

    /// Notes that the load balancer is about to leave the version that was last applied. Taking
    /// back a half-applied edit is then an edit too.
    pub(crate) async fn mark_changing(&mut self) -> Result<(), Failure> {
        let Some(mut record) = Record::of(self).filter(|it| it.fingerprint.is_some()) else {
            return Ok(());
        };
        record.fingerprint = Some(String::new());
        let mut next = (**self).clone();
        next.annotations.insert(APPLIED.key.into(), record.encode());
        self.write(next, Source::Observation).await
    }

    /// Notes that the load balancer matches the Service as it is now.
    pub(crate) async fn mark_applied(&mut self) -> Result<(), Failure> {
        let mut record = Record::of(self).unwrap_or_else(|| Record::new(self));
        (record.fingerprint, record.held, record.copied) = (Some(self.fingerprint()), false, false);
        let mut next = (**self).clone();
        next.annotations.insert(APPLIED.key.into(), record.encode());
        self.write(next, Source::Observation).await
    }

    /// Sets the addresses, and sets or removes our condition. Others' conditions stay.
    pub(crate) async fn set_status(
        &mut self,
        ingress: &[Ingress],
        verdict: Option<&Verdict>,
    ) -> Result<(), Failure> {
        let mut status = Map::new();
        if ingress != self.ingress {
            let entries: Vec<_> = ingress.iter().map(ingress_json).collect();
            status.insert("loadBalancer".into(), json!({"ingress": entries}));
        }
        if let Some(condition) = self.condition_patch(verdict) {
            status.insert("conditions".into(), json!([condition]));
        }
        if status.is_empty() {
            return Ok(());
        }
        let patch = json!({"metadata": {"resourceVersion": self.cached.version}, "status": status});
        let written = self
            .api
            .patch_status(&self.name, &PatchParams::default(), &Patch::Strategic(patch))
            .await?;
        self.cached = self.controller.services.absorb(&written);
        Ok(())
    }

    fn condition_patch(&self, verdict: Option<&Verdict>) -> Option<Value> {
        let Some(verdict) = verdict else {
            return self
                .condition
                .as_ref()
                .map(|_| json!({"type": READY_CONDITION, "$patch": "delete"}));
        };
        let unchanged = self.condition.as_ref().filter(|old| old.status == verdict.status());
        let since = unchanged
            .map_or_else(|| Time(jiff::Timestamp::now()), |old| old.last_transition_time.clone());
        (!verdict.is_shown_on(self)).then(|| {
            json!({
                "type": READY_CONDITION,
                "status": verdict.status(),
                "reason": verdict.reason,
                "message": verdict.message_for(self),
                "lastTransitionTime": since,
            })
        })
    }

    /// Patches the annotations, labels and finalizers that differ in `next`.
    async fn write(&mut self, next: ServiceView, source: Source) -> Result<(), Failure> {
        let annotations = merge_patch(&self.annotations, &next.annotations);
        let labels = merge_patch(&self.labels, &next.labels);
        if annotations.is_empty() && labels.is_empty() && next.finalizers == self.finalizers {
            return Ok(());
        }
        let metadata = match source {
            Source::Step => json!({"annotations": annotations, "labels": labels, "uid": self.uid}),
            Source::Observation => json!({
                "annotations": annotations, "labels": labels,
                "finalizers": next.finalizers,
                "resourceVersion": self.cached.version,
            }),
        };
        if next.fingerprint() != self.fingerprint() {
            self.controller.memories.with(self, |memory| memory.written = Some(next.fingerprint()));
        }
        let patch = Patch::Merge(json!({"metadata": metadata}));
        let written = self.api.patch(&self.name, &PatchParams::default(), &patch).await?;
        self.take_in(&written, &next)
    }

    /// The cache will not report what it absorbs, so a surprise in it must end the turn.
    fn take_in(&mut self, live: &Service, expected: &ServiceView) -> Result<(), Failure> {
        self.cached = self.controller.services.absorb(live);
        let essence = |it: &ServiceView| {
            (it.uid.clone(), it.deleting, it.kind, it.fingerprint(), Record::of(it))
        };
        if essence(self) == essence(expected) { Ok(()) } else { Err(Failure::Stale) }
    }
}

fn annotated(service: &ServiceView, facts: &Facts) -> ServiceView {
    let mut next = service.clone();
    for (map, edits) in
        [(&mut next.annotations, &facts.annotations), (&mut next.labels, &facts.labels)]
    {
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

fn ingress_json(entry: &Ingress) -> Value {
    match entry {
        Ingress::Ip(ip, IpMode::Vip) => json!({"ip": ip, "ipMode": "VIP"}),
        Ingress::Ip(ip, IpMode::Proxy) => json!({"ip": ip, "ipMode": "Proxy"}),
        Ingress::Hostname(name) => json!({"hostname": name}),
    }
}

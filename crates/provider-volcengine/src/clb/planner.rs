//! Gathers the steps for one instance.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use provider_sdk::{Concern, Facts, Parting, Plan, Problem, RETAINED_TAG, Step, StepId};
use serde_json::{Value, json};

use super::{
    Action, Call, Group, Id, Inheritance, Instance, Layout, Listener, Mark, PART_TAG, Tags,
    marks::MARKS,
};

/// Steps run in the order in which they are pushed, unless one waits for another.
pub(crate) struct Planner<'a> {
    pub(crate) plan: Plan<Action>,
    pub(crate) problems: Vec<Problem>,
    /// Something is missing that may appear by itself.
    pub(crate) recheck: Option<Duration>,
    pub(crate) mark: &'a Mark,
    pub(crate) instance: Id,
    /// What is taken over gets our tags in this plan.
    pub(crate) marks_inherited: bool,
    /// What is taken over, and had no tags when it was read.
    pub(crate) inherited: Inheritance,
    /// The addresses that the limit of backends keeps out.
    pub(super) left_out: BTreeSet<IpAddr>,
}

impl<'a> Planner<'a> {
    /// Without an instance, [`order`](Self::order) must come first.
    pub(crate) fn new(mark: &'a Mark, instance: Option<&str>) -> Self {
        Self {
            plan: Plan::new(),
            problems: Vec::new(),
            recheck: None,
            mark,
            instance: instance.map(Id::known).unwrap_or_default(),
            marks_inherited: false,
            inherited: Inheritance::new(),
            left_out: BTreeSet::new(),
        }
    }

    /// A step that waits for whatever makes the instance and the resources that the call names.
    pub(crate) fn step(
        &self,
        concern: Concern,
        summary: impl Into<String>,
        call: Call,
    ) -> Step<Action> {
        let named = call.references.iter().map(|(_, id)| id).chain([&self.instance]);
        let needs: Vec<_> = named.filter_map(|id| id.made_by).collect();
        let fields = call.fields();
        let action = Action { call, instance: self.instance.clone(), owner: self.mark.clone() };
        needs.into_iter().fold(
            Step::new(concern, summary, action).with_fields(fields).locking("instance"),
            Step::after,
        )
    }

    pub(crate) fn push(&mut self, step: Step<Action>, after: &[StepId]) -> StepId {
        self.plan.push(after.iter().copied().fold(step, Step::after))
    }

    /// A step whose reply names a new resource in `field`. It is never sent twice.
    pub(crate) fn make(
        &mut self,
        summary: String,
        call: Call,
        field: &'static str,
        after: &[StepId],
    ) -> Id {
        self.make_as(Concern::Settings, summary, call, field, after)
    }

    pub(crate) fn make_as(
        &mut self,
        concern: Concern,
        summary: String,
        mut call: Call,
        field: &'static str,
        after: &[StepId],
    ) -> Id {
        let mut id = Id::default();
        call.makes = Some((field, id.clone()));
        id.made_by = Some(self.push(self.step(concern, summary, call), after));
        id
    }

    /// Orders the instance, or if there is one, its successor. `params` must hold [`Mark::tags`].
    pub(crate) fn order(&mut self, name: &str, params: Value, facts: fn(&str) -> Facts) {
        let mut call = Call::new("CreateLoadBalancer", params).noting(facts);
        if let Some(old) = self.instance.get() {
            let (summary, new) = (format!("create CLB {name} in place of {old}"), Id::default());
            (call.makes, call.is_successor) = (Some(("LoadBalancerId", new.clone())), true);
            let fields = call.fields();
            let action = Action { call, instance: new, owner: self.mark.clone() };
            self.plan.push(
                Step::new(Concern::Create, summary, action)
                    .with_fields(fields)
                    .beginning_replacement(),
            );
            return;
        }
        call.makes = Some(("LoadBalancerId", self.instance.clone()));
        let step = self.step(Concern::Create, format!("create CLB {name}"), call);
        self.instance.made_by = Some(self.push(step, &[]));
    }

    pub(crate) fn create_group(&mut self, name: &str, part: &str) -> Id {
        let tags = self.mark.tags([(PART_TAG, part)]);
        let params = json!({"ServerGroupName": name, "Type": "instance", "Tags": tags});
        let call = Call::new("CreateServerGroup", params).with("LoadBalancerId", &self.instance);
        self.make(format!("create server group {name}"), call, "ServerGroupId", &[])
    }

    /// Sees to it that a `CLB`, a `listener` or a `servergroup` of the owner's stays provably so,
    /// before an edit can hide the evidence. Tags move no traffic, so they are not held as a setting.
    pub(crate) fn adopt(
        &mut self,
        [kind, id]: [&str; 2],
        tags: &Tags,
        part: Option<&str>,
        is_takeover: bool,
    ) {
        let is_on = self.mark.is_on(tags);
        let is_inherited = tags.are_implied || (is_takeover && !is_on);
        if is_inherited {
            self.inherited.insert(id.into(), part.unwrap_or_default().into());
        }
        if (is_inherited && self.marks_inherited) || !(is_inherited || is_on) {
            self.tag(kind, id, part);
        }
    }

    fn tag(&mut self, kind: &str, id: &str, part: Option<&str>) {
        let tags = self.mark.tags(part.map(|part| (PART_TAG, part)));
        let call = Call::new(
            "TagResources",
            json!({"ResourceType": kind, "ResourceIds": [id], "Tags": tags}),
        );
        self.push(self.step(Concern::Backends, format!("tag {id} as ours"), call), &[]);
    }

    /// Warns of the other instances that a crash has left for a `Service` or an `Ingress`.
    pub(crate) fn report_twins(&mut self, twins: &[String], kind: &str, id_key: &str) {
        for twin in twins {
            let message = format!("{twin} was also made for the {kind}, and is deleted with it");
            self.problems
                .push(Problem::warning(id_key, message).with_reason("LoadBalancerLeftOver"));
        }
    }

    /// Puts on or takes off the tag by which the instance outlives its owner.
    pub(crate) fn note_retention(&mut self, instance: &Instance, retains: bool) -> Option<StepId> {
        let id = &instance.id;
        let (summary, call) = match (retains, instance.tags.is_retained()) {
            (true, false) => {
                let tags = json!([{"Key": RETAINED_TAG, "Value": "true"}]);
                let params = json!({"ResourceType": "CLB", "ResourceIds": [id], "Tags": tags});
                (format!("tag {id} with {RETAINED_TAG}"), Call::new("TagResources", params))
            }
            (false, true) => (format!("take {RETAINED_TAG} off {id}"), untag(id, &[RETAINED_TAG])),
            _ => return None,
        };
        // Like backends, it waits neither for valid settings nor for a held takeover.
        let concern = if retains { Concern::Backends } else { Concern::Settings };
        Some(self.push(self.step(concern, summary, call), &[]))
    }

    /// What a later plan will do to the instance that this one orders.
    pub(crate) fn foresee(parting: Parting) -> Vec<Step<()>> {
        let tag = Step::new(Concern::Backends, format!("tag the new CLB with {RETAINED_TAG}"), ());
        Vec::from_iter((parting == Parting::Retain).then_some(tag))
    }

    /// While an edit is invalid, the tag only goes on.
    pub(crate) fn keep_retention(&mut self, instance: &Instance, parting: Parting) {
        if parting == Parting::Retain && self.mark.is_on(&instance.tags) {
            self.note_retention(instance, true);
        }
    }

    /// Makes an instance that its owner has left one that anybody can borrow. The owner's tags go
    /// last, so that a removal that is cut short is taken up again.
    pub(crate) fn retain(&mut self, instance: &Instance, id_key: &str, after: &[StepId]) {
        let id = &instance.id;
        self.problems.push(Parting::notice(id, &format!("{id_key}: {id}")));
        let after: Vec<_> =
            after.iter().copied().chain(self.note_retention(instance, true)).collect();
        if self.mark.is_on(&instance.tags) && !instance.tags.are_implied {
            self.push(
                self.step(Concern::Delete, format!("unmark {id}"), untag(id, &MARKS)),
                &after,
            );
        }
    }

    pub(crate) fn delete_listener(&mut self, listener: &Listener, after: &[StepId]) -> StepId {
        let call = Call::new("DeleteListener", json!({"ListenerId": listener.id}));
        let summary = format!("delete listener {} {}", listener.protocol, listener.port);
        self.push(self.step(Concern::Delete, summary, call), after)
    }

    /// Its members go with it.
    pub(crate) fn delete_group(&mut self, group: &Group, after: &[StepId]) -> StepId {
        let call = Call::new("DeleteServerGroup", json!({"ServerGroupId": group.id}));
        self.push(
            self.step(Concern::Delete, format!("delete server group {}", group.name), call),
            after,
        )
    }

    /// Deletes every listener and group, as the cloud demands, and gives the step that then deletes
    /// the instance and notes that the object holds none.
    pub(crate) fn dismantle(&mut self, layout: &Layout) -> Step<Action> {
        let listeners: Vec<_> =
            layout.listeners.iter().map(|it| self.delete_listener(it, &[])).collect();
        let groups: Vec<_> =
            layout.groups.iter().map(|it| self.delete_group(it, &listeners)).collect();
        let id = &layout.instance.id;
        let call = Call::new("DeleteLoadBalancer", json!({"LoadBalancerId": id}));
        // Pending, so that a later look confirms it, and finds a twin that a crash may have left.
        let call = call.noting(|_| {
            let mut facts = Facts::default().holding(None);
            facts.is_pending = true;
            facts
        });
        let step = self.step(Concern::Delete, format!("delete CLB {id}"), call);
        listeners.into_iter().chain(groups).fold(step, Step::after)
    }
}

fn untag(instance: &str, keys: &[&str]) -> Call {
    let params = json!({"ResourceType": "CLB", "ResourceIds": [instance], "TagKeys": keys});
    Call::new("UntagResources", params)
}

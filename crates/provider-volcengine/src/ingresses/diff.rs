//! Turns what is desired and what is observed into a plan.

use std::collections::{BTreeMap, BTreeSet};

use provider_sdk::{
    Change, Concern, Diff, Facts, Ingress, IpMode, Parting, Problem, ServiceRef, State, StepId,
    annotations::{ALLOW_REPLACE, FORMER_SERVICES},
};
use serde_json::json;

use super::{
    annotations::ID,
    certificates::{self, Choice},
    desire::{Desired, Spec},
    observe::Observed,
    rules,
};
use crate::{
    clb::{Action, Call, Holding, Id, Instance, Planner, Pool, tagging_if_due},
    config::Cluster,
};

struct Differ<'a> {
    cluster: &'a Cluster,
    seen: &'a Observed,
    planner: Planner<'a>,
    diff: Diff<Action>,
}

pub(super) fn diff(cluster: &Cluster, desired: Option<&Desired>, seen: &Observed) -> Diff<Action> {
    tagging_if_due(&*seen.claimant.ingress, |marks| plan(cluster, desired, seen, marks))
}

fn plan(
    cluster: &Cluster,
    desired: Option<&Desired>,
    seen: &Observed,
    marks_inherited: bool,
) -> Diff<Action> {
    let instance = seen.holding.instance();
    if let Some(state) = instance.and_then(Instance::unsettled) {
        return Diff::new(state);
    }
    let mut planner = Planner::new(&seen.claimant.mark, instance.map(|it| it.id.as_str()));
    planner.marks_inherited = marks_inherited;
    let mut differ = Differ { cluster, seen, planner, diff: Diff::new(State::Blocked) };
    match (&seen.holding, desired) {
        (Holding::Unseen, _) => {
            differ.diff.state = State::Waiting("the new CLB is not listed yet".into())
        }
        (Holding::Refused(problem), _) => differ.diff.problems.push(problem.clone()),
        (Holding::WrongAccount, _) => differ.diff.problems.push(Problem::wrong_account()),
        (_, None) => differ.remove(),
        (Holding::Instance(instance), Some(desired)) => differ.maintain(instance, desired),
        (Holding::Lost(id), Some(desired)) => differ.create(State::Lost(id.clone()), desired),
        (Holding::Nothing, Some(desired)) => differ.create(State::Absent, desired),
    }
    let Differ { planner: Planner { plan, problems, recheck, .. }, mut diff, .. } = differ;
    diff.problems.extend(problems);
    (diff.plan, diff.recheck) = (plan, recheck);
    diff
}

impl<'a> Differ<'a> {
    fn create(&mut self, state: State, desired: &Desired) {
        let cluster = self.cluster;
        (self.diff.state, self.diff.problems) = (state, self.seen.flaws.clone());
        let Some(spec) = desired.spec.as_ref().filter(|_| self.seen.flaws.is_empty()) else {
            return;
        };
        if let (None, Some(subnet)) =
            (&spec.instance.lent, spec.instance.subnet.as_ref().or(cluster.subnet.as_ref()))
        {
            self.diff.facts.is_no_takeover = self.seen.claimant.recorded.is_none();
            spec.instance.order(&mut self.planner, &self.seen.name(None), cluster, subnet);
            self.build(desired, spec);
            self.diff.foreseen = Planner::foresee(self.seen.parting);
        }
    }

    fn maintain(&mut self, instance: &Instance, desired: &Desired) {
        let Observed { claimant, property, flaws, .. } = self.seen;
        self.planner.report_twins(&self.seen.twins, "Ingress", ID.key);
        let mut errors = flaws.clone();
        if instance.status == "CreateFailed" {
            let message =
                format!("the cloud failed to make {}; delete it in the console", instance.id);
            errors.push(Problem::error(ID.key, message));
        }
        match desired.spec.as_ref().map(|spec| (spec, self.seen.misfits(spec))) {
            Some((spec, misfits)) if !spec.may_replace => {
                errors.extend(misfits.into_iter().map(needs_consent))
            }
            Some((spec, misfits)) if !misfits.is_empty() && errors.is_empty() => {
                return self.replace(instance, desired, spec);
            }
            _ => {}
        }
        let spec = desired.spec.as_ref().filter(|_| errors.is_empty());
        self.diff.problems.extend(errors);
        // An instance is borrowed whole or not at all.
        if spec.is_none() && !self.seen.is_in_use() {
            return;
        }
        self.diff.facts = self.former_services(spec.is_some()).holding(Some(&instance.id));
        let is_marked = property.listeners.iter().all(|(it, _)| claimant.mark.is_on(&it.tags));
        self.diff.facts.is_no_takeover = claimant.recorded.is_none() && is_marked;
        self.diff.state = match instance.address() {
            None => State::Waiting(format!("{} has no address yet", instance.id)),
            Some(_) if spec.is_none() && property.listeners.is_empty() => State::Blocked,
            Some(ip) => State::Serving(vec![Ingress::Ip(ip, IpMode::Vip)]),
        };
        self.adopt();
        let Some(spec) = spec else {
            self.planner.keep_retention(instance, self.seen.parting);
            return self.follow_cluster(desired);
        };
        if claimant.owns(instance) {
            spec.instance.align(&mut self.planner, &self.seen.name(None), instance);
            spec.instance.align_package(&mut self.planner, &self.seen.eip);
            self.planner.note_retention(instance, self.seen.parting == Parting::Retain);
        }
        self.build(desired, spec);
    }

    /// Until an edit has been applied, the controller must go on watching what the old rules lead to.
    fn former_services(&self, is_valid: bool) -> Facts {
        let Observed { claimant, property, .. } = self.seen;
        let groups = property
            .groups
            .iter()
            .filter(|(_, it)| !is_valid || property.user_of(&it.id).is_some());
        let mut names: BTreeSet<_> =
            groups.filter_map(|(part, _)| Some(ServiceRef::parse(part)?.name)).collect();
        names.retain(|name| claimant.ingress.backends().all(|it| it.name != *name));
        match names.is_empty() {
            true => Facts::default().remove_annotation(FORMER_SERVICES.key),
            false => {
                Facts::default().annotate(FORMER_SERVICES.key, Vec::from_iter(names).join(","))
            }
        }
    }

    fn adopt(&mut self) {
        let Observed { claimant, property, .. } = self.seen;
        let (planner, is_held) = (&mut self.planner, claimant.is_held);
        for (part, group) in &property.groups {
            planner.adopt(["servergroup", &group.id], &group.tags, Some(part), is_held);
        }
        for (listener, _) in &property.listeners {
            planner.adopt(["listener", &listener.id], &listener.tags, None, is_held);
        }
        // The other instance of a replacement is not seen, and may have some too.
        let mut inherited = claimant.mark.inherited.clone();
        inherited.retain(|_, _| claimant.replaces.is_some());
        inherited.extend(planner.inherited.clone());
        self.diff.facts.inherited = Some(inherited);
    }

    /// What goes on while the settings are invalid: backends, and the renewal of the certificate.
    fn follow_cluster(&mut self, desired: &Desired) {
        let Observed { property, pools, uploads, .. } = self.seen;
        self.align_members(
            desired,
            pools.iter().map(|(_, pool)| pool).filter(|it| it.group.is_some()),
        );
        let Some(certificate) = &desired.certificate else { return };
        if let Some((listener, _)) =
            property.listeners.iter().find(|(it, _)| certificate.renews(it, uploads))
        {
            let choice = certificate.choose(&mut self.planner, uploads, Concern::Backends);
            let switch = choice.serve_on(&mut self.planner, listener);
            certificates::retire(
                &mut self.planner,
                uploads,
                Some(&choice),
                &[&listener.id],
                switch.as_slice(),
            );
        }
    }

    /// Groups, members, certificate, listener and rules. Nothing old goes before all that is new serves.
    fn build(&mut self, desired: &Desired, spec: &Spec) {
        let groups = self.groups(spec);
        let mut pools = self.seen.pools.clone();
        for (part, pool) in pools.iter_mut().filter(|(_, pool)| pool.group.is_none()) {
            pool.group = groups.get(part).cloned();
        }
        let filled = self.align_members(desired, pools.iter().map(|(_, pool)| pool));
        // Traffic waits for the members of a group that it is about to reach for the first time.
        let unused = pools.iter().zip(filled).filter(|((_, pool), _)| pool.listener.is_none());
        let mut ready: Vec<_> = unused.filter_map(|(_, step)| step).collect();

        let Observed { claimant, property, uploads, .. } = self.seen;
        let choice = desired.certificate.as_ref().map(|it| {
            let renews =
                property.listeners.iter().any(|(listener, _)| it.renews(listener, uploads));
            let concern =
                if claimant.is_held && !renews { Concern::Settings } else { Concern::Backends };
            it.choose(&mut self.planner, uploads, concern)
        });
        let Some(default) = groups.get(&spec.default_part()) else { return };
        let kept = property
            .listener_at(spec.listener.port)
            .filter(|(it, _)| it.protocol == spec.listener.protocol);
        let switch = choice
            .as_ref()
            .zip(kept)
            .and_then(|(it, (listener, _))| it.serve_on(&mut self.planner, listener));
        // A certificate that the cloud refuses then leaves the last good rules in place.
        ready.extend(switch);
        let (listener, present) = self.listener(spec, default, choice.as_ref(), &mut ready);
        let wanted = spec
            .routes
            .rules
            .iter()
            .filter_map(|(place, to)| Some((place, groups.get(&to.to_string())?)));
        let mut done =
            rules::align(&mut self.planner, &listener, present, &wanted.collect(), &ready);

        for (old, _) in property.listeners.iter().filter(|(it, _)| it.port != spec.listener.port) {
            done.push(self.planner.delete_listener(old, &done));
        }
        // A renewal must not wait for rules that are held.
        let is_renewal = property.listeners.iter().all(|(it, _)| listener.get() == Some(&it.id));
        self.retire_uploads(choice.as_ref(), if is_renewal { switch.as_slice() } else { &done });
        self.retire_groups(&groups, &done);
    }

    /// The group of each part that the Ingress needs.
    fn groups(&mut self, spec: &Spec) -> BTreeMap<String, Id> {
        let group = |part: String| {
            let name = self.seen.name(Some(&part));
            let Some(group) = self.seen.property.group(&part) else {
                let id = self.planner.create_group(&name, &part);
                return (part, id);
            };
            // A name of VKE's is as good as ours.
            if !group.name.starts_with("k8s_") {
                let params = json!({"ServerGroupId": group.id, "ServerGroupName": name});
                let (call, summary) = (
                    Call::new("ModifyServerGroupAttributes", params),
                    format!("rename server group {}", group.id),
                );
                let step = self.planner.step(Concern::Settings, summary, call);
                self.planner.push(step.changing([Change::new("name", &group.name, name)]), &[]);
            }
            (part, Id::known(&group.id))
        };
        spec.parts().into_iter().map(group).collect()
    }

    fn align_members<'p>(
        &mut self,
        desired: &Desired,
        pools: impl Iterator<Item = &'p Pool>,
    ) -> Vec<Option<StepId>> {
        let Observed { survey, waiting, property, claimant, .. } = self.seen;
        let mut pools: Vec<_> = pools.cloned().collect();
        let filled = self.planner.align_members(&pools, survey);
        // A group that no rule leads to, and none is about to, must not hold up a rollout.
        let is_stuck = claimant.is_held || desired.spec.is_none() || !self.diff.problems.is_empty();
        pools.retain(|pool| pool.listener.is_some() || !is_stuck);
        if desired.targets.is_some() && !(is_stuck && property.listeners.is_empty()) {
            self.diff.gates = self.planner.gates(&pools, waiting, survey);
        }
        filled
    }

    /// Makes or aligns the listener, and adds its steps to `ready`. Returns it with its rules.
    fn listener(
        &mut self,
        spec: &Spec,
        default: &Id,
        certificate: Option<&Choice>,
        ready: &mut Vec<StepId>,
    ) -> (Id, &'a [rules::Rule]) {
        let (property, mut wanted) = (&self.seen.property, spec.listener.clone());
        let mut ids = vec![("ServerGroupId", default)];
        let at_port = property.listener_at(wanted.port);
        if let Some((actual, rules)) = at_port.filter(|(it, _)| it.protocol == wanted.protocol) {
            ready.extend(self.planner.align_listener(actual, &wanted, &ids, ready));
            return (Id::known(&actual.id), rules);
        }
        if let Some(certificate) = certificate {
            wanted.attributes.insert("CertificateSource", json!(certificate.source));
            ids.push((certificate.field(), &certificate.id));
        }
        if let Some((old, _)) = property.listeners.iter().find(|(it, _)| it.port != wanted.port) {
            // An access list that was put on by hand moves to the new port.
            wanted.inherit(old, &["AclStatus", "AclType", "AclIds"]);
        }
        if let Some((old, _)) = at_port {
            ready.extend(ids.iter().filter_map(|(_, id)| id.made_by()));
            ready.push(self.planner.delete_listener(old, ready));
        }
        let id = self.planner.create_listener(&wanted, &ids, ready);
        ready.extend(id.made_by());
        (id, &[])
    }

    fn retire_groups(&mut self, keep: &BTreeMap<String, Id>, after: &[StepId]) {
        let Observed { property, layout, .. } = self.seen;
        let is_ours = |id: &str| property.listeners.iter().any(|(it, _)| it.id == id);
        for (_, group) in &property.groups {
            let other_user =
                layout.listeners.iter().find(|it| it.group == group.id && !is_ours(&it.id));
            let other_user = other_user.map(|it| &it.id).or(property.rule_users.get(&group.id));
            if keep.values().any(|id| id.get() == Some(&group.id)) {
                continue;
            }
            match other_user {
                Some(user) => {
                    let message = format!(
                        "server group {} stays, since listener {user} sends to it",
                        group.id
                    );
                    self.diff
                        .problems
                        .push(Problem::warning(ID.key, message).with_reason("ServerGroupKept"));
                }
                None => drop(self.planner.delete_group(group, after)),
            }
        }
    }

    fn retire_uploads(&mut self, keep: Option<&Choice>, after: &[StepId]) {
        // The other instance of a replacement may use them.
        if self.seen.claimant.replaces.is_some() {
            return;
        }
        let own = self.seen.property.listener_ids();
        certificates::retire(&mut self.planner, &self.seen.uploads, keep, &own, after);
    }

    /// Deletes an instance of our own, or takes the Ingress off one that stays. Returns the steps.
    fn vacate(&mut self) -> Vec<StepId> {
        let Observed { claimant, layout, property, parting, .. } = self.seen;
        let is_own = claimant.owns(&layout.instance);
        if is_own && !parting.retains(layout.instance.tags.is_retained()) {
            let step = self.planner.dismantle(layout);
            return vec![self.planner.push(step, &[])];
        }
        let gone: Vec<_> = property
            .listeners
            .iter()
            .map(|(it, _)| self.planner.delete_listener(it, &[]))
            .collect();
        self.retire_groups(&BTreeMap::new(), &gone);
        if is_own {
            self.planner.retain(&layout.instance, ID.key, &gone);
        }
        gone
    }

    /// The first step of a replacement. The controller orders the rest.
    fn replace(&mut self, old: &Instance, desired: &Desired, spec: &Spec) {
        self.diff.facts = self.former_services(false).holding(Some(&old.id));
        self.diff.state = State::Waiting(format!("{} is being replaced", old.id));
        // Only tags or the record will show later what was the Ingress's. What is to go needs no tags.
        self.planner.marks_inherited = false;
        self.adopt();
        if !self.planner.plan.is_empty() {
            return;
        }
        if let Some(id) = spec.instance.lent.as_ref().or(self.seen.successor.as_ref()) {
            self.diff.hand_over(Facts::default().holding(Some(id)));
        } else if let Some(subnet) = spec.instance.subnet.as_ref().or(self.cluster.subnet.as_ref())
        {
            spec.instance.order(&mut self.planner, &self.seen.name(None), self.cluster, subnet);
        }
        self.follow_cluster(desired);
    }

    fn remove(&mut self) {
        self.diff.state = State::Absent;
        self.diff.facts = Facts::default().remove_annotation(FORMER_SERVICES.key);
        let gone = self.vacate();
        self.retire_uploads(None, &gone);
    }
}

fn needs_consent(Change { field, from, to, .. }: Change) -> Problem {
    let message = format!(
        "the Ingress is served with {from}, and {to} means a new address; change it back, or consent with {}: \"true\"",
        ALLOW_REPLACE.key
    );
    Problem::error(field, message).with_reason("ReplacementNeeded")
}

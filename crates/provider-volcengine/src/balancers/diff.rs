//! Turns what is desired and what is observed into a plan.

use provider_sdk::{Diff, Facts, Ingress, Parting, Problem, State, StepId};
use serde_json::json;

use super::{
    access,
    desire::{Desired, Port, Socket, Spec},
    instance::holding,
    observe::Observed,
    ownership::{Claimant, Property},
};
use crate::{
    annotations::{CREATED, ID, ID_LABEL, LENT_GROUPS},
    clb::{Action, Holding, Id, Instance, Layout, OWNER_TAG, Planner, Pool, tagging_if_due},
    config::Cluster,
};

struct Differ<'a> {
    cluster: &'a Cluster,
    seen: &'a Observed,
    planner: Planner<'a>,
    diff: Diff<Action>,
}

pub(super) fn diff(cluster: &Cluster, desired: Option<&Desired>, seen: &Observed) -> Diff<Action> {
    tagging_if_due(&seen.claimant.service, |marks| plan(cluster, desired, seen, marks))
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
            differ.diff.state =
                State::Waiting("a CLB was ordered, and the account does not show it yet".into());
        }
        (Holding::WrongAccount, _) => differ.diff.problems.push(Problem::wrong_account()),
        (_, None) => differ.remove(instance),
        (Holding::Refused(problem), _) => differ.diff.problems.push(problem.clone()),
        (Holding::Instance(instance), Some(desired)) => differ.maintain(instance, desired),
        (Holding::Lost(id), Some(desired)) => differ.create(State::Lost(id.clone()), desired),
        (Holding::Nothing, Some(desired)) => differ.create(State::Absent, desired),
    }
    let Differ { planner, mut diff, .. } = differ;
    diff.problems.extend(planner.problems);
    (diff.plan, diff.recheck) = (planner.plan, planner.recheck);
    diff
}

pub(super) fn missing(id: &str) -> Problem {
    Problem::error(ID.key, format!("there is no CLB {id} in this account and region"))
}

/// What is in the way of the Service's ports on this instance.
pub(super) fn conflicts(
    layout: &Layout,
    own: &Property,
    desired: &Desired,
    claimant: &Claimant,
) -> Vec<Problem> {
    let clb = &layout.instance.id;
    let conflict = |Port { socket, lent_group, .. }: &Port| {
        if let Some(id) = lent_group {
            let why = match layout.group(id) {
                Some(group) => format!(
                    "{id} belongs to {}; name a group that was made by hand",
                    group.tags.owner()?
                ),
                None => format!("{clb} has no server group {id}"),
            };
            return Some(Problem::error(LENT_GROUPS.key, why));
        }
        let taken = layout
            .listener_at(socket.transport, socket.port)
            .filter(|_| own.listener(*socket).is_none())?;
        let whose = taken.tags.owner().map_or_else(
            || {
                format!(
                    "{}; use another, or hand that listener over with the tag {OWNER_TAG}={}",
                    taken.id, claimant.mark.uid
                )
            },
            |owner| format!("{owner}; use another"),
        );
        let message =
            format!("{} port {} of {clb} is taken by {whose}", socket.transport, socket.port);
        Some(Problem::error("spec.ports", message).with_reason("PortConflict"))
    };
    desired.ports.iter().filter_map(conflict).collect()
}

impl Differ<'_> {
    fn create(&mut self, state: State, desired: &Desired) {
        self.diff.state = state;
        let Some(spec) = &desired.spec else { return };
        self.diff.problems.extend(spec.instance.lent.as_deref().map(missing));
        self.diff.problems.extend(self.seen.flaws.clone());
        if let Some(subnet) = &self.seen.subnet {
            let place = [&*self.cluster.region, &self.cluster.vpc, subnet];
            spec.instance.order(&mut self.planner, &self.seen.name(None), place);
            self.build(desired, spec);
            self.diff.foreseen = Planner::foresee(self.seen.parting);
        }
    }

    fn maintain(&mut self, instance: &Instance, desired: &Desired) {
        let Observed { claimant, layout, property, flaws, other_user, .. } = self.seen;
        let (is_own, is_used) = (claimant.owns(instance), claimant.uses(instance));
        let mut errors = self.seen.misfits(desired.spec.as_ref());
        if let Some(spec) = desired.spec.as_ref().filter(|it| it.may_replace && !errors.is_empty())
        {
            errors.clone_from(flaws);
            errors.extend(other_user.as_ref().filter(|_| is_own).map(|user| {
                Problem::error(
                    ID.key,
                    format!("{} cannot be replaced while {user} uses it", instance.id),
                )
            }));
            if errors.is_empty() {
                return self.replace(instance, desired, spec);
            }
        } else if errors.is_empty() {
            errors.extend(
                claimant.mark.obstacle(layout, &self.cluster.vpc, ID.key).filter(|_| !is_used),
            );
            errors.extend(conflicts(layout, property, desired, claimant));
            errors.extend(flaws.clone());
        }
        self.planner.report_twins(&self.seen.twins, "Service", ID.key);
        if instance.status == "Inactive" {
            let message = format!(
                "{} is stopped, and forwards nothing; see the console for why",
                instance.id
            );
            self.diff
                .problems
                .push(Problem::warning(ID.key, message).with_reason("LoadBalancerInactive"));
        }
        if instance.status == "CreateFailed" {
            errors.push(Problem::error(
                ID.key,
                format!("the cloud failed to make {}; delete it in the console", instance.id),
            ));
        }
        let spec = desired.spec.as_ref().filter(|_| errors.is_empty());
        self.diff.problems.extend(errors);
        // An instance is borrowed whole or not at all.
        if spec.is_none() && !is_used {
            return;
        }
        self.diff.facts = match is_own {
            true => holding(&instance.id).annotate(CREATED.key, &instance.id),
            false => holding(&instance.id),
        };
        self.diff.state = self.serving(instance, spec);
        self.adopt(instance, is_own);
        match spec {
            Some(spec) => {
                if is_own {
                    spec.instance.align(&mut self.planner, instance);
                    self.planner.note_retention(instance, self.seen.parting == Parting::Retain);
                }
                self.build(desired, spec);
            }
            None => {
                self.planner.keep_retention(instance, self.seen.parting);
                self.align_members(desired, &self.seen.pools);
            }
        }
    }

    /// The groups come first, since a takeover recognises a listener that leads to a marked group.
    fn adopt(&mut self, instance: &Instance, is_own: bool) {
        let Observed { claimant, property, pools, survey, is_stuck, .. } = self.seen;
        let (planner, is_takeover) = (&mut self.planner, claimant.is_takeover);
        if is_own {
            planner.adopt(["CLB", &instance.id], &instance.tags, None, is_takeover);
        }
        for (part, group) in &property.groups {
            planner.adopt(["servergroup", &group.id], &group.tags, Some(part), is_takeover);
        }
        for listener in &property.listeners {
            planner.adopt(["listener", &listener.id], &listener.tags, None, is_takeover);
        }
        for (socket, pool) in pools {
            planner.adopt_members(pool, &socket.part(), survey, is_takeover);
        }
        // A member that is to leave is in no pool, and a Service that is stuck or moving does not see it all.
        let members = || survey.members.values().flat_map(|members| members.iter());
        let may_be_unseen = *is_stuck || claimant.replaces.is_some();
        let stays =
            |id: &str| may_be_unseen || members().any(|it| it.is_implied && it.server_id == id);
        let mut inherited = claimant.mark.inherited.clone();
        inherited.retain(|id, _| stays(id));
        inherited.extend(planner.inherited.clone());
        self.diff.facts.inherited = Some(inherited);
    }

    /// Groups, members, access and listeners, in an order in which no port is ever open wider than
    /// asked. Where that allows, nothing old goes before all that is new serves.
    fn build(&mut self, desired: &Desired, spec: &Spec) {
        let Observed { property, acls, .. } = self.seen;
        let mut pools = self.seen.pools.clone();
        for (socket, pool) in pools.iter_mut().filter(|(_, pool)| pool.group.is_none()) {
            pool.group = Some(self.planner.create_group(&pool.name, &socket.part()));
        }
        let filled = self.align_members(desired, &pools);

        let own_lists = acls.as_deref().unwrap_or_default();
        let ranges = spec.ranges.as_ref().filter(|_| acls.is_some());
        let is_wanted =
            |socket| spec.listeners.iter().any(|it| Socket::new(it.protocol, it.port) == socket);
        let mut stale =
            property.listeners.iter().filter(|it| !is_wanted(Socket::new(&it.protocol, it.port)));
        // The listeners share the list, and a new range must not reach a port that is closing.
        let mut gone = Vec::new();
        if own_lists.first().zip(ranges).is_some_and(|(list, it)| access::widens(list, it)) {
            gone.extend(stale.by_ref().map(|it| self.planner.delete_listener(it, &[])));
        }
        let list = ranges.map(|it| {
            access::align(&mut self.planner, &self.seen.name(None), own_lists.first(), it, &gone)
        });
        let mut serving = Vec::new();
        for wanted in &spec.listeners {
            let socket = Socket::new(wanted.protocol, wanted.port);
            let pool = pools.iter().zip(&filled).find(|((own, _), _)| *own == socket);
            let Some(((_, Pool { group: Some(group), name, .. }), filled)) = pool else { continue };
            let (mut wanted, actual) = (wanted.clone(), property.listener(socket));
            let (mut ids, mut after) = (vec![("ServerGroupId", group)], Vec::new());
            if let Some((id, ready)) = &list {
                wanted.attributes.extend([("AclStatus", json!("on")), ("AclType", json!("white"))]);
                ids.push(("AclIds.1", id));
                after.extend(ready);
            } else if spec.ranges.is_some() {
                wanted.attributes.remove("AclStatus");
            } else if actual.is_some_and(|it| {
                own_lists.iter().any(|acl| it.attribute("AclIds").contains(&acl.id))
            }) {
                wanted.attributes.entry("AclStatus").or_insert(json!("off"));
            }
            match actual {
                Some(actual) if actual.protocol == wanted.protocol => {
                    after.extend(filled.filter(|_| group.get() != Some(&actual.group)));
                    serving.extend(self.planner.align_listener(actual, &wanted, &ids, &after));
                }
                _ => {
                    if let Some(old) = actual {
                        after.push(self.planner.delete_listener(old, &after));
                    }
                    wanted.attributes.insert("ListenerName", json!(name));
                    serving.extend(self.planner.create_listener(&wanted, &ids, &after).made_by());
                }
            }
        }

        gone.extend(stale.map(|it| self.planner.delete_listener(it, &serving)));
        gone.extend(serving);
        self.retire_groups(&pools, &gone);
        let spare = own_lists.get(usize::from(spec.ranges.is_some())..).unwrap_or_default();
        self.delete_lists(spare, &gone);
    }

    fn align_members(
        &mut self,
        desired: &Desired,
        pools: &[(Socket, Pool)],
    ) -> Vec<Option<StepId>> {
        let Observed { survey, waiting, .. } = self.seen;
        let is_whole =
            desired.ports.iter().all(|port| pools.iter().any(|(it, _)| *it == port.socket));
        let mut pools: Vec<_> = pools.iter().map(|(_, pool)| pool.clone()).collect();
        if desired.keeps_weight || (self.seen.is_stuck && desired.weight.is_some()) {
            pools.iter_mut().for_each(|pool| pool.keep_weight(survey));
        }
        let filled = self.planner.align_members(&pools, survey);
        // A port that is not served while the Service is invalid must not hold up a rollout.
        pools.retain(|pool| pool.group.is_some());
        if is_whole {
            self.diff.gates = self.planner.gates(&pools, waiting, survey);
        }
        filled
    }

    /// Deletes our groups that are none of `pools`, and takes our members out of the user's.
    fn retire_groups(&mut self, pools: &[(Socket, Pool)], after: &[StepId]) {
        let Observed { property, layout, survey, .. } = self.seen;
        let serving = |id: &str| {
            let of_group =
                pools.iter().filter(|(_, it)| it.group.as_ref().and_then(Id::get) == Some(id));
            of_group.map(|(_, pool)| pool.description.as_deref()).collect::<Vec<_>>()
        };
        let is_ours = |id: &str| property.listeners.iter().any(|it| it.id == id);
        for (_, group) in property.groups.iter().filter(|(_, group)| serving(&group.id).is_empty())
        {
            let user = layout.listeners.iter().find(|it| it.group == group.id && !is_ours(&it.id));
            match user.map(|it| &it.id).or(property.rule_users.get(&group.id)) {
                Some(user) => {
                    let message =
                        format!("server group {} is kept, since listener {user} uses it", group.id);
                    self.diff
                        .problems
                        .push(Problem::warning(ID.key, message).with_reason("ServerGroupKept"));
                }
                None => drop(self.planner.delete_group(group, after)),
            }
        }
        let prefix = self.seen.claimant.mark.member_prefix();
        for (id, members) in &survey.members {
            let (wanted, ours) =
                (serving(id), members.iter().filter(|it| it.description.starts_with(&prefix)));
            let strays: Vec<_> =
                ours.filter(|it| !wanted.contains(&Some(&it.description))).collect();
            self.planner.remove_members(id, &Id::known(id), &strays, &[]);
        }
    }

    /// The other instance of a replacement may use them, so they wait until it has gone.
    fn delete_lists(&mut self, lists: &[access::Acl], after: &[StepId]) {
        if self.seen.claimant.replaces.is_none() {
            access::delete(&mut self.planner, lists, after);
        }
    }

    /// The first step of a replacement. The controller orders the rest.
    fn replace(&mut self, old: &Instance, desired: &Desired, spec: &Spec) {
        let Observed { claimant, layout, successor, subnet, pools, .. } = self.seen;
        (self.diff.state, self.diff.facts) = (self.serving(old, None), holding(&old.id));
        // Only tags or the record will show later what was the Service's. What is to go needs no tags.
        self.planner.marks_inherited = false;
        self.adopt(old, claimant.owns(old));
        if !self.planner.plan.is_empty() {
            return;
        }
        if let Some(id) = spec.instance.lent.as_ref().or(successor.as_ref()) {
            self.diff.hand_over(holding(id).remove_annotation(CREATED.key));
        } else if claimant.owns(old) && spec.instance.needs_address_of(old) {
            let step = self.planner.dismantle(layout).freeing_address();
            self.planner.push(step, &[]);
            return;
        } else if let Some(subnet) = subnet {
            let place = [&*self.cluster.region, &self.cluster.vpc, subnet];
            spec.instance.order(&mut self.planner, &self.seen.name(None), place);
        }
        self.align_members(desired, pools);
    }

    /// Takes the Service off an instance that stays.
    fn release(&mut self) -> Vec<StepId> {
        let listeners = self.seen.property.listeners.iter();
        let gone: Vec<_> = listeners.map(|it| self.planner.delete_listener(it, &[])).collect();
        self.retire_groups(&[], &gone);
        gone
    }

    fn remove(&mut self, instance: Option<&Instance>) {
        (self.diff.state, self.diff.facts) = (State::Absent, released());
        let own = instance.filter(|it| self.seen.claimant.owns(it));
        let gone = match (own, &self.seen.other_user) {
            (Some(own), _) if self.seen.parting.retains(own.tags.is_retained()) => {
                let gone = self.release();
                self.planner.retain(own, ID.key, &gone);
                gone
            }
            (Some(_), None) => {
                let step = self.planner.dismantle(&self.seen.layout);
                vec![self.planner.push(step, &[])]
            }
            (Some(Instance { id, .. }), Some(user)) => {
                let message = format!(
                    "{id} is kept, since {user} uses it; delete it yourself once it is unused"
                );
                self.diff
                    .problems
                    .push(Problem::warning(ID.key, message).with_reason("LoadBalancerKept"));
                self.release()
            }
            (None, _) => self.release(),
        };
        self.delete_lists(self.seen.acls.as_deref().unwrap_or_default(), &gone);
    }

    fn serving(&self, instance: &Instance, spec: Option<&Spec>) -> State {
        let published = &self.seen.claimant.service.ingress;
        let Some(address) = instance.address() else {
            return State::Waiting(format!("{} has no address yet", instance.id));
        };
        match spec {
            None if published.is_empty() => State::Blocked,
            None => State::Serving(published.clone()),
            Some(spec) => {
                let more = instance.addresses().filter(|ip| spec.shows_internal && *ip != address);
                State::Serving(
                    [address]
                        .into_iter()
                        .chain(more)
                        .map(|ip| Ingress::Ip(ip, spec.mode))
                        .collect(),
                )
            }
        }
    }
}

fn released() -> Facts {
    Facts::default().holding(None).label(ID_LABEL, None).remove_annotation(CREATED.key)
}

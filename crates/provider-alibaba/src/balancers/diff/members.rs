//! The members of groups.

use std::{collections::BTreeMap, iter::successors, time::Duration};

use provider_sdk::{Concern, Endpoint, Problem, Step, StepId, last_to_leave, some_of};
use serde_json::{Value, json};

use super::Planner;
use crate::balancers::{
    apply::Action,
    calls::MemberChange,
    desire::Desired,
    groups::{Target, WantedGroup, WantedMember},
    health::Health,
    model::{Group, Member, Server},
};

/// A new pod's address can take a moment to show on its ENI.
const ENI_RECHECK: Duration = Duration::from_secs(10);

impl Planner<'_> {
    /// What is done while the Service is invalid: the groups that exist follow the cluster.
    pub(super) fn follow_members(&mut self, desired: &Desired) {
        for wanted in &desired.groups {
            // A change of IP family is a setting, and may be the very one that is wrong.
            let is_same_family = |group: &&Group| {
                let mut ours = group
                    .members
                    .iter()
                    .filter(|it| self.names.is_ours(&it.description))
                    .peekable();
                ours.peek().is_none()
                    || ours.any(|it| it.server.ip.contains(':')) == wanted.has_ipv6
            };
            if let Some(actual) = self.find_group(wanted).filter(is_same_family) {
                self.align_members(wanted, Some(actual), &json!(actual.id), None);
            }
        }
    }

    /// The server and its kind, or the pod that has no ENI.
    pub(super) fn server<'m>(
        &self,
        group: &WantedGroup,
        member: &'m WantedMember,
    ) -> Result<(Server, &'static str), &'m Endpoint> {
        let (id, ip, kind) = match &member.target {
            Target::Instance(id) => (id.clone(), String::new(), self.kind.pick("ecs", "Ecs")),
            Target::Address(ip) => (ip.to_string(), ip.to_string(), "Ip"),
            Target::Pod(pod) if group.shape.holds_addresses => {
                (pod.ip.to_string(), pod.ip.to_string(), "Ip")
            }
            Target::Pod(pod) => (
                self.observed.enis.get(&pod.ip).ok_or(pod)?.clone(),
                pod.ip.to_string(),
                self.kind.pick("eni", "Eni"),
            ),
        };
        Ok((Server { id, ip, port: member.port }, kind))
    }

    /// Returns the step that adds the first members, if any are added.
    pub(super) fn align_members(
        &mut self,
        group: &WantedGroup,
        actual: Option<&Group>,
        id: &Value,
        made: Option<StepId>,
    ) -> Option<StepId> {
        let (members, present) =
            (group.members.as_ref()?, actual.map_or(&[][..], |it| &it.members));
        // In a user's group, another port of the Service may have members too. Those of a port that
        // is gone fall to the first.
        let takes_strays = group.siblings.iter().all(|sibling| group.name < *sibling);
        let is_stray = |it: &Member| {
            self.names.is_ours(&it.description) && !group.siblings.contains(&it.description)
        };
        let is_mine = |it: &&Member| it.description == group.name || (takes_strays && is_stray(it));
        let mine: BTreeMap<_, _> =
            present.iter().filter(is_mine).map(|it| (&it.server, it)).collect();
        let usual_weight = mine.values().next().map_or(100, |it| it.weight);
        let (mut wanted, mut homeless) = (BTreeMap::new(), Vec::new());
        for member in members {
            match self.server(group, member) {
                Ok((server, kind)) => drop(wanted.insert(server, (kind, member.weight))),
                Err(pod) => homeless.push(pod),
            }
        }
        self.report_homeless(&homeless);
        if wanted.is_empty() && group.holds_every_node {
            // A label on every Node, or an outage of their kubelets, must not take the site down.
            let problem = Problem::warning(
                "nodes",
                "no Node can be a backend, so the load balancer keeps those it has",
            );
            self.report(problem.with_reason("UnAvailableLoadBalancer"));
            return None;
        }

        let taken: BTreeMap<_, _> = present.iter().map(|it| (&it.server, it)).collect();
        let (mut added, mut reweighed) = (Vec::new(), Vec::new());
        for (server, (kind, weight)) in &wanted {
            let member = |weight| Member {
                server: server.clone(),
                kind: (*kind).into(),
                weight,
                description: group.name.clone(),
            };
            match (mine.get(server), weight) {
                (None, _) if !taken.contains_key(server) => {
                    added.push(member(weight.unwrap_or(usual_weight)))
                }
                (Some(it), Some(weight)) if group.sets_weights && it.weight != *weight => {
                    reweighed.push(member(*weight))
                }
                _ => {}
            }
        }
        let mut removed: Vec<_> = mine
            .values()
            .filter(|it| !wanted.contains_key(&it.server))
            .map(|it| (*it).clone())
            .collect();

        removed.sort_by_key(|it| actual.is_some_and(|group| self.is_alive(group, &it.server)));
        let last_old = last_to_leave(&mut removed, mine.len(), added.len());
        let is_swap = !last_old.is_empty();
        let limit = self.kind.members_per_call();
        let later_added = added.split_off(added.len().min(if is_swap {
            removed.len().clamp(1, limit)
        } else {
            limit
        }));
        let first = (!added.is_empty()).then(|| {
            let mut step =
                self.members_step(Concern::Backends, MemberChange::Add, &group.name, id, &added);
            let halves = successors(Some(added.as_slice()), |it| it.get(..it.len() / 2));
            let halves = halves.skip(1).take_while(|it| !it.is_empty());
            step.action.smaller =
                halves.map(|it| self.kind.change_members(MemberChange::Add, id, it)).collect();
            self.push(step, made)
        });
        let mut plan = |change, members: &[Member], after: Option<StepId>| {
            for batch in members.chunks(limit) {
                let step = self.members_step(Concern::Backends, change, &group.name, id, batch);
                self.push(step, made.into_iter().chain(after));
            }
        };
        plan(MemberChange::Add, &later_added, None);
        plan(MemberChange::Remove, &removed, None);
        plan(MemberChange::Remove, &last_old, first);
        plan(MemberChange::Reweigh, &reweighed, None);
        first
    }

    /// Whether a listener is known to call it healthy.
    fn is_alive(&self, group: &Group, server: &Server) -> bool {
        let reports = self.layout.listeners.iter().zip(&self.observed.health);
        let mut own =
            reports.filter(|(it, _)| it.group == group.id).filter_map(|(_, it)| it.as_ref());
        own.any(|report| *report.of(server) == Health::Passing)
    }

    pub(super) fn members_step(
        &self,
        concern: Concern,
        change: MemberChange,
        name: &str,
        id: &Value,
        batch: &[Member],
    ) -> Step<Action> {
        let show = |Member { server, weight, .. }: &Member| {
            let host = if server.ip.is_empty() { &server.id } else { &server.ip };
            let weight = if let MemberChange::Reweigh = change {
                format!(" to {weight}")
            } else {
                String::new()
            };
            format!("{host}:{}{weight}", server.port)
        };
        let members = some_of(batch.iter().map(show));
        let summary = match change {
            MemberChange::Add => format!("add {members} to {name}"),
            MemberChange::Remove => format!("remove {members} from {name}"),
            MemberChange::Reweigh => format!("reweigh {members} in {name}"),
        };
        // Ports can share a user's group under different names.
        let lock = id.as_str().filter(|_| {
            !self.names.is_ours(name) || self.observed.tenancy.lent_groups.iter().any(|it| id == it)
        });
        self.step(concern, summary, self.kind.change_members(change, id, batch))
            .locking(lock.unwrap_or(name))
    }

    fn report_homeless(&mut self, pods: &[&Endpoint]) {
        let show = |pod: &&Endpoint| {
            let unknown = |name: &Option<String>| name.clone().unwrap_or_else(|| "unknown".into());
            format!("pod {} ({}) on Node {}", unknown(&pod.pod), pod.ip, unknown(&pod.node))
        };
        let message = format!(
            "no ENI in the VPC has the address of {}, which gets no traffic",
            some_of(pods.iter().map(show))
        );
        let problem = Problem::warning("endpoints", message).with_reason("SkipSyncBackends");
        if !pods.is_empty() && !self.diff.problems.contains(&problem) {
            self.report(problem);
            self.diff.recheck = Some(ENI_RECHECK);
        }
    }
}

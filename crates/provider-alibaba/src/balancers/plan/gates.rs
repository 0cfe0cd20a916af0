//! How far the pods that wait for the load balancer have come, and whether traffic could flow.

use std::collections::BTreeMap;

use provider_sdk::{self as sdk, Concern, PodState};

use super::Planner;
use crate::balancers::{
    desire::Spec,
    groups::{Target, WantedGroup, WantedMember},
    health::Health,
    model::{Group, Server},
};

impl Planner<'_> {
    /// Comes last, since a pod waits for listeners that the plan has yet to make. A group that is
    /// `unbuilt` will not come, so it holds back only pods that have no other.
    pub(super) fn report_pods(
        &mut self,
        groups: &[(&WantedGroup, Option<&Group>)],
        unbuilt: Option<&WantedGroup>,
    ) {
        let waiting = self.desired.waiting.values();
        let mut pods: BTreeMap<_, _> = waiting.map(|pod| (pod, PodState::NotABackend)).collect();
        if pods.is_empty() {
            return;
        }
        let mut for_all = PodState::NotABackend;
        for (group, actual) in groups {
            let Some(members) = &group.members else {
                for_all = for_all.max(self.lacks(group));
                continue;
            };
            for member in members {
                let state = match &member.target {
                    Target::Pod(endpoint) => endpoint.pod.as_ref().and_then(|it| pods.get_mut(it)),
                    _ => Some(&mut for_all),
                };
                if let Some(state) = state {
                    *state = self.state(group, *actual, member).max(state.clone());
                }
            }
        }
        for (pod, state) in pods {
            let state = match (state.max(for_all.clone()), unbuilt) {
                (PodState::NotABackend, Some(group)) => self.lacks(group),
                (state, _) => state,
            };
            self.proposal.pods.push((pod.clone(), state));
        }
    }

    fn lacks(&self, group: &WantedGroup) -> PodState {
        PodState::NotRegistered(self.names.renamed(&group.name))
    }

    fn state(&self, group: &WantedGroup, actual: Option<&Group>, of: &WantedMember) -> PodState {
        let Ok((server, _)) = self.server(group, of) else { return PodState::NoInterface };
        let member = actual.and_then(|it| it.members.iter().find(|it| it.server == server));
        match actual.zip(member) {
            None => self.lacks(group),
            // A Node passes its check only with a ready pod, and a weight of 0 is not checked.
            Some((_, member)) if member.weight == 0 || !matches!(of.target, Target::Pod(_)) => {
                PodState::Registered
            }
            Some((actual, _)) => self.checked(actual, &server),
        }
    }

    /// By the running listener that thinks least of the server.
    fn checked(&self, group: &Group, server: &Server) -> PodState {
        let listeners = self.layout.listeners.iter().zip(&self.observed.health);
        let mut running =
            listeners.filter(|(it, _)| it.group == group.id && !it.is_stopped).peekable();
        let is_being_built = || {
            self.target.is_edited
                && self.proposal.plan.steps().any(|it| it.concern == Concern::Settings)
        };
        if running.peek().is_none() && is_being_built() {
            return PodState::NoListener;
        }
        let states = running.filter_map(|(listener, report)| {
            let place = format!("listener {}", listener.at);
            Some(match report.as_ref()?.of(server) {
                Health::Unchecked => PodState::Registered,
                Health::Passing => PodState::Healthy,
                Health::Pending => PodState::Checking(place),
                Health::Unknown(why) => PodState::HealthUnknown(why.clone()),
                Health::Failing(why) if why.is_empty() => PodState::Unhealthy(place),
                Health::Failing(why) => PodState::Unhealthy(format!("{place}: {why}")),
            })
        });
        states.max().unwrap_or(PodState::Registered)
    }

    /// Healthy once every port leads to a member of the Service's that can take traffic.
    pub(super) fn health(&self, spec: &Spec) -> sdk::Health {
        let doubt = |wanted: &WantedGroup| {
            let port = spec
                .listeners
                .iter()
                .enumerate()
                .find(|(port, it)| wanted.ports.contains(port) && it.redirects_to.is_none());
            let at = &port?.1.at;
            let group = self.observed.find_group(wanted);
            let members =
                group.into_iter().flat_map(|it| it.members.iter().map(move |member| (it, member)));
            let ours = members.filter(|(_, it)| self.names.is_ours(&it.description));
            match ours.map(|(group, it)| self.checked(group, &it.server)).min() {
                Some(PodState::Registered | PodState::Healthy) => None,
                Some(PodState::HealthUnknown(why)) => Some(format!("health cannot be read: {why}")),
                Some(_) => Some(format!("no backend has passed the health check of listener {at}")),
                None => Some(format!("listener {at} has no backend")),
            }
        };
        let unserved = self.proposal.unserved.as_ref().map(ToString::to_string);
        let doubt = unserved.or_else(|| self.desired.groups.iter().find_map(doubt));
        doubt.map_or(sdk::Health::Healthy, sdk::Health::Unconfirmed)
    }
}

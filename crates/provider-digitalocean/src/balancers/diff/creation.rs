//! Making a load balancer.

use provider_sdk::{Change, Concern, Parting, Problem, RETAINED_TAG, State, Step, some_of};

use super::{NO_BACKENDS, Planner, lacks_type};
use crate::{
    annotations::{ID, STACK, TYPE},
    api::{Backends, BalancerRequest},
    balancers::{
        apply::Action,
        backends::{can_take_ipv6, reachable},
        compare,
        desire::{Desired, Spec},
        ownership,
    },
};

impl Planner<'_> {
    pub(super) fn create(&mut self, state: State) {
        let service = &self.observed.service;
        if let (State::Absent, Some(id)) = (&state, ownership::pointer(service)) {
            self.report(Problem::warning(
                ID.key,
                format!("there is no load balancer {id}, so a new one is made"),
            ));
        }
        self.diff.state = state;
        let Some(spec) = &self.desired.spec else { return };
        if let Some(request) = self.creation(spec) {
            let summary =
                format!("create {} load balancer {}", request.shape.r#type, request.shape.name);
            let (writes_type, fields) = (lacks_type(self.observed), compare::fields(&request));
            self.foresee(&request.shape.name, spec);
            let action = Action::Create {
                uid: service.uid.clone(),
                request: Box::new(request),
                writes_type,
            };
            self.diff.plan.push(Step::new(Concern::Create, summary, action).with_fields(fields));
        }
    }

    /// What the load balancer that is made under `name` needs once it is active.
    fn foresee(&mut self, name: &str, spec: &Spec) {
        let (default, wanted) = (self.observed.service.default_balancer_name(), &spec.shape.name);
        let lasting =
            if wanted.is_empty() || ownership::is_uid_name(wanted) { &default } else { wanted };
        if lasting != name {
            let rename = Step::new(Concern::Settings, format!("rename {name}"), ());
            self.diff.foreseen.push(rename.changing([Change::new("name", name, lasting)]));
        }
        if self.observed.parting == Parting::Retain {
            let summary = format!("tag {name} with {RETAINED_TAG}");
            self.diff.foreseen.push(Step::new(Concern::Backends, summary, ()));
        }
    }

    /// The request that makes the load balancer, if nothing stands in its way.
    pub(super) fn creation(&mut self, spec: &Spec) -> Option<BalancerRequest> {
        let settings = self.settings(spec, self.observed.balancer().is_none());
        let mut shape = spec.shape.clone();
        let mut backends = self.observed.backends.clone();
        backends.retain(|_, node| reachable(std::slice::from_ref(node), &shape).count() == 1);
        if backends.is_empty() {
            self.report(no_backends(self.desired, spec));
            return None;
        }
        let without_ipv6 = backends.values().filter(|node| !can_take_ipv6(node, &shape));
        let without_ipv6 = some_of(without_ipv6.map(|node| node.name.as_str()));
        if shape.network_stack.is_empty() {
            let is_dual = !shape.is_internal() && without_ipv6.is_empty();
            shape.network_stack = if is_dual { "DUALSTACK" } else { "IPV4" }.into();
        } else if shape.stack() == "DUALSTACK" && !without_ipv6.is_empty() {
            let message = format!(
                "DUALSTACK needs public IPv6 on every backend, and there is none on {without_ipv6}; use IPV4"
            );
            self.report(Problem::error(STACK.key, message));
            return None;
        }
        shape.settings = settings?;
        // A name of the user's choosing proves nothing, so that comes once the ID is recorded.
        let (claimant, old) =
            (ownership::Claimant::of(&self.observed.service), self.observed.balancer());
        shape.name = match old.is_some() || claimant.replaces.is_some() {
            true => claimant.name_after(old),
            false => self.observed.service.default_balancer_name(),
        };
        shape.tags.extend(self.cluster.mark.clone());
        let backends = Backends::DropletIds(backends.into_keys().collect());
        Some(BalancerRequest { region: self.observed.region.clone(), ip: spec.ip, backends, shape })
    }
}

fn no_backends(desired: &Desired, spec: &Spec) -> Problem {
    let has_addresses =
        desired.nodes.iter().any(|node| node.addresses.iter().any(|it| it.ip().is_some()));
    let none_is_public = reachable(&desired.nodes, &spec.shape).next().is_none();
    let problem = if spec.shape.is_public_pass_through() && has_addresses && none_is_public {
        Problem::error(
            TYPE.key,
            "REGIONAL_NETWORK needs Nodes with a public IPv4 address, and there is none; use REGIONAL",
        )
    } else {
        Problem::error(
            "nodes",
            "no Node with a droplet in this account and region can be a backend yet",
        )
    };
    problem.with_reason(NO_BACKENDS)
}

//! Turns what is desired and what is observed into a plan.

mod gates;
mod groups;
mod instance;
mod listeners;
mod members;
mod order;
mod removal;
mod replacement;
mod security;

use std::{sync::Arc, time::Duration};

use provider_sdk::{
    Change, Concern, Diff, Facts, Ingress, IpMode, Parting, Problem, Record, State, Step, StepId,
    annotations::ALLOW_REPLACE,
};
use serde_json::{Value, json};

use super::{
    apply::{Action, Scope},
    calls::{Call, INSTANCE, later},
    desire::{Desired, Spec},
    model::{Instance, Kind},
    names::{HASH_LABEL, ID_LABEL, Names},
    observe::{Layout, Observed},
    ownership::{self, Holding},
};
use crate::{
    annotations::{CERTIFICATE, EXTERNAL_IP_TYPE, ID, as_typed},
    config::Cluster,
};

const WHILE_CONFIGURING: Duration = Duration::from_secs(1);

pub(super) fn diff(
    cluster: &Cluster,
    desired: Option<&Desired>,
    observed: &Observed,
) -> Diff<Action> {
    let Observed { names, layout, service, .. } = observed;
    let mut planner = Planner {
        cluster,
        observed,
        names,
        layout,
        kind: names.kind,
        instance: layout.instance().map_or_else(|| later(INSTANCE), |instance| json!(instance.id)),
        root: None,
        scope: Arc::new(Scope {
            owner: service.uid.clone(),
            occasion: Record::of(service).unwrap_or_else(|| Record::new(service)).occasion(),
            kind: names.kind,
            ids: Default::default(),
        }),
        diff: Diff::new(State::Blocked),
    };
    match (unsettled(observed), &layout.holding, desired) {
        (Some(state), ..) => planner.diff.state = state,
        (_, Holding::WrongAccount, _) => planner.report(Problem::wrong_account()),
        (.., None) => planner.remove(),
        (_, Holding::Refused(problem), _) => planner.report(problem.clone()),
        (_, Holding::Instance(instance), Some(desired)) => planner.maintain(instance, desired),
        (_, Holding::Lost(id), Some(desired)) => planner.create(State::Lost(id.clone()), desired),
        (.., Some(desired)) => planner.create(State::Absent, desired),
    }
    let mut diff = planner.diff;
    diff.problems
        .iter_mut()
        .for_each(|problem| problem.key = as_typed(&problem.key, &service.annotations));
    diff
}

/// The state of a cloud that must finish something before it takes another call.
fn unsettled(observed: &Observed) -> Option<State> {
    let status = observed.layout.instance().map(|it| it.field("/LoadBalancerStatus"));
    match (observed.busy, &observed.layout.holding, status.as_deref()) {
        (Some(period), ..) => Some(State::Busy(period)),
        (_, Holding::Unseen, _) => Some(State::Waiting(
            "an instance was ordered, and the account does not show it yet".into(),
        )),
        (.., Some("Provisioning")) => {
            Some(State::Waiting("the instance is being provisioned".into()))
        }
        (.., Some("Configuring" | "Deleting")) => Some(State::Busy(WHILE_CONFIGURING)),
        _ => None,
    }
}

struct Planner<'a> {
    cluster: &'a Cluster,
    observed: &'a Observed,
    names: &'a Names,
    layout: &'a Layout,
    kind: Kind,
    /// The instance's ID, as a parameter.
    instance: Value,
    /// The step that makes the instance, which all others then wait for.
    root: Option<StepId>,
    scope: Arc<Scope>,
    diff: Diff<Action>,
}

impl<'a> Planner<'a> {
    fn report(&mut self, problem: Problem) {
        self.diff.problems.push(problem);
    }

    /// A step on the instance or its listeners, which take one change at a time.
    fn step(&self, concern: Concern, summary: String, call: Call) -> Step<Action> {
        let fields = call.fields();
        Step::new(
            concern,
            summary,
            Action {
                call,
                smaller: Vec::new(),
                scope: self.scope.clone(),
                facts: Facts::default(),
            },
        )
        .with_fields(fields)
        .locking(INSTANCE)
    }

    fn push(&mut self, step: Step<Action>, after: impl IntoIterator<Item = StepId>) -> StepId {
        self.diff.plan.push(after.into_iter().chain(self.root).fold(step, Step::after))
    }

    fn set(&mut self, summary: String, change: Change, call: Call) -> StepId {
        self.push(self.step(Concern::Settings, summary, call).changing([change]), [])
    }

    fn is_own(&self) -> bool {
        self.layout.instance().is_none_or(|instance| ownership::is_own(instance, self.names))
    }

    /// Reports what only the cloud could show to be wrong with the spec, and says if nothing is.
    fn can_follow(&mut self, spec: &Spec, desired: &Desired) -> bool {
        let before = self.diff.problems.len();
        self.diff.problems.extend(self.certificate_problem());
        self.check_lent_groups(desired);
        self.check_ports(spec);
        self.diff.problems.iter().skip(before).all(|problem| !problem.is_error())
    }

    fn create(&mut self, state: State, desired: &Desired) {
        self.diff.state = state;
        if let Some(id) = &self.observed.tenancy.lent {
            return self.report(ownership::missing(self.kind, id));
        }
        let Some(spec) = desired.spec.as_ref().filter(|spec| self.can_follow(spec, desired)) else {
            return;
        };
        if let Some(step) = self.order(spec) {
            self.root = Some(self.push(step, []));
            self.build(spec, desired);
            self.foresee(spec);
        }
    }

    /// What an order cannot carry, and so is left for a later plan.
    fn foresee(&mut self, spec: &Spec) {
        let fields = json!({
            "CrossZoneEnabled": true, "AddressIpVersion": spec.ip_version, "Ipv6AddressType": "Intranet",
        });
        let (id, (name, address)) = (format!("the new {}", self.kind), Default::default());
        let made = Instance { id, name, address, tags: self.names.marks(), fields };
        let (instance, scope) = (self.instance.clone(), self.scope.clone());
        let mut later =
            Planner { instance, scope, root: None, diff: Diff::new(State::Blocked), ..*self };
        later.align_retention(&made);
        if self.kind == Kind::Nlb {
            later.align_nlb_switches(&made, spec);
        }
        self.diff.foreseen = later.diff.plan.into_steps().collect();
    }

    fn maintain(&mut self, instance: &'a Instance, desired: &Desired) {
        let mut spec = desired.spec.as_ref();
        let mut obstacles =
            Vec::from_iter(ownership::switch(instance, self.names, &self.observed.tenancy));
        obstacles.extend(spec.into_iter().flat_map(|spec| self.fixed_settings(instance, spec)));
        let mut replacement = spec.filter(|spec| spec.may_replace && !obstacles.is_empty());
        let flaws =
            replacement.map(|spec| self.flaws_of_successor(spec, desired)).unwrap_or_default();
        if !flaws.is_empty() {
            (obstacles, replacement) = (flaws, None);
        }
        if !obstacles.is_empty() {
            spec = None;
        }
        spec = spec.filter(|spec| self.can_follow(spec, desired));
        let is_held = self.observed.service.labels.get(ID_LABEL) == Some(&instance.id);
        // An instance is borrowed whole or not at all.
        if spec.is_none() && !self.is_own() && !is_held {
            return self.diff.problems.extend(obstacles);
        }
        self.diff.facts = Facts::default()
            .holding(Some(&instance.id))
            .label(ID_LABEL, Some(&instance.id))
            .label(HASH_LABEL, None);
        self.diff.state = self.serving(instance, spec);
        if replacement.is_none() {
            self.report_leftovers();
        }
        match (spec, replacement) {
            (Some(spec), _) => {
                self.align_instance(instance, spec);
                self.build(spec, desired);
            }
            (None, Some(spec)) if self.replace(instance, spec) => self.follow_members(desired),
            (None, _) => {
                self.diff.problems.extend(obstacles);
                self.follow_members(desired);
                if self.observed.parting == Parting::Retain {
                    self.align_retention(instance);
                }
            }
        }
        self.decide_gates(desired, spec.is_some());
    }

    /// They are protected, and that is lifted only when the Service goes.
    fn report_leftovers(&mut self) {
        for Instance { id, .. } in self.layout.leftovers.iter().map(|it| &**it) {
            let message = format!(
                "{id} was also made for the Service, does not serve it, and is billed until the Service is deleted"
            );
            self.report(Problem::warning(ID.key, message).with_reason("LoadBalancerLeftOver"));
        }
    }

    /// What would stop the Service once its present instance had gone.
    fn flaws_of_successor(&self, spec: &Spec, desired: &Desired) -> Vec<Problem> {
        let mut flaws = Vec::from_iter(self.certificate_problem());
        match &self.layout.target {
            Some(Ok(layout)) => {
                let (instance, scope) = (self.instance.clone(), self.scope.clone());
                let mut trial =
                    Planner { layout, instance, scope, diff: Diff::new(State::Blocked), ..*self };
                trial.can_follow(spec, desired);
                flaws.extend(
                    layout.instance().into_iter().flat_map(|it| trial.fixed_settings(it, spec)),
                );
                flaws.extend(trial.diff.problems);
            }
            Some(Err(problem)) => flaws.push(problem.clone()),
            None => {}
        }
        flaws
    }

    fn certificate_problem(&self) -> Option<Problem> {
        let (id, flaw) = self.layout.bad_certificate.as_ref()?;
        Some(Problem::error(CERTIFICATE.key, format!("certificate {id} {flaw}")))
    }

    /// Groups, listeners and access, in an order in which no port is ever open wider than asked.
    fn build(&mut self, spec: &Spec, desired: &Desired) {
        let closed = self.close_listeners(spec);
        let guarded = self.align_security(spec, &Vec::from_iter(closed.values().copied()));
        let groups = self.align_groups(spec, desired);
        let freed = self.align_listeners(spec, &groups, &guarded, &closed);
        self.retire_groups(&groups, &freed, false);
    }

    fn serving(&mut self, instance: &Instance, spec: Option<&Spec>) -> State {
        let published = &self.observed.service.ingress;
        if spec.is_none() && !published.is_empty() {
            return State::Serving(published.clone());
        }
        let hostname = self
            .kind
            .pick(spec.and_then(|spec| spec.clb.hostname.clone()), Some(instance.address.clone()));
        if let Some(hostname) = hostname.filter(|name| !name.is_empty()) {
            return State::Serving(vec![Ingress::Hostname(hostname)]);
        }
        let own = std::slice::from_ref(&instance.address);
        let addresses =
            if spec.is_some_and(|spec| spec.clb.publishes_eips) { &self.layout.eips } else { own };
        if addresses.is_empty() {
            self.report(Problem::error(
                EXTERNAL_IP_TYPE.key,
                format!("{} has no EIP; bind one to it, or remove this key", instance.id),
            ));
            return State::Blocked;
        }
        // Clients in the cluster need TLS and the PROXY header as much as any others.
        let adds_something = spec.into_iter().flat_map(|spec| &spec.listeners).any(|listener| {
            listener.at.protocol == "https"
                || listener.attributes.get("ProxyProtocolV2Enabled").is_some_and(|it| it == "true")
        });
        let mode = if adds_something { IpMode::Proxy } else { IpMode::Vip };
        match addresses
            .iter()
            .filter_map(|it| Some(Ingress::Ip(it.parse().ok()?, mode)))
            .collect::<Vec<_>>()
        {
            none if none.is_empty() => {
                State::Waiting(format!("{} has no address yet", instance.id))
            }
            ingress => State::Serving(ingress),
        }
    }
}

fn needs_replacement(key: &str, actual: &str, wanted: &str) -> Problem {
    let message = format!(
        "the instance was made with {actual}, and {wanted} needs a new one with a new address; \
         change it back, or consent with {}: \"true\"",
        ALLOW_REPLACE.key
    );
    Problem::error(key, message).with_reason("ReplacementNeeded")
}

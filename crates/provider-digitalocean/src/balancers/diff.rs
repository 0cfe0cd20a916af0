//! Turns what is desired and what is observed into a plan.

use std::collections::BTreeSet;

use provider_sdk::{
    Change, Concern, Diff, Facts, Ingress, IpMode, Problem, Record, State, Step,
    annotations::{ALLOW_REPLACE, APPLIED},
};

use super::{
    apply::{Action, Edit},
    backends::{can_take_ipv6, some_names},
    certificates, compare,
    desire::{Desired, Spec},
    listeners::ends_tls,
    observe::{Holding, Observed},
    ownership::{self, Claimant},
};
use crate::{
    annotations::{CERTIFICATE_HISTORY, ID, NAME, STACK, TYPE},
    api::{Backends, Balancer, BalancerRequest, Kind, Settings},
    config::Cluster,
};

/// Upstream's reason for a load balancer without Nodes, capital A and all.
const NO_BACKENDS: &str = "UnAvailableLoadBalancer";

pub(super) fn diff(cluster: &Cluster, desired: &Desired, observed: &Observed) -> Diff<Action> {
    let mut planner = Planner { cluster, desired, observed, diff: Diff::new(State::Blocked) };
    match &observed.holding {
        Holding::Nothing => planner.create(State::Absent),
        Holding::Lost(id) => planner.create(State::Lost(id.clone())),
        Holding::Unseen => planner.diff.state = unseen(),
        Holding::Balancer { balancer, .. } => planner.maintain(balancer),
        Holding::Disputed(problem) => planner.report(problem.clone()),
        Holding::WrongAccount => planner.report(wrong_account()),
    }
    planner.diff
}

pub(super) fn removal(cluster: &Cluster, observed: &Observed) -> Diff<Action> {
    let service = &observed.service;
    let mut diff = Diff::new(State::Absent);
    let mut keep = |key, why: String| {
        diff.problems.push(Problem::warning(key, why).with_reason("LoadBalancerKept"));
    };
    let mut doomed: Vec<&Balancer> = observed.leftovers.iter().map(|it| &**it).collect();
    match &observed.holding {
        Holding::Nothing | Holding::Lost(_) => {}
        Holding::Unseen => return Diff::new(unseen()),
        Holding::WrongAccount => {
            let mut blocked = Diff::new(State::Blocked);
            blocked.problems.push(wrong_account());
            return blocked;
        }
        Holding::Disputed(_) => {
            keep(ID.key, "a load balancer that is not provably this Service's is kept".into())
        }
        Holding::Balancer { balancer, heir } => {
            let id = &balancer.id;
            if let Some(heir) = heir {
                keep(
                    ID.key,
                    format!(
                        "load balancer {id} is kept for Service {heir}, which points at it too"
                    ),
                );
            } else if let Some(mark) = ownership::other_cluster(cluster, balancer) {
                keep(
                    ID.key,
                    format!("load balancer {id} is kept: it is tagged {mark}, for another cluster"),
                );
            } else if ownership::is_adopting(service, balancer) && Record::of(service).is_some() {
                keep(
                    ID.key,
                    format!("load balancer {id} is kept: this Service never took it over"),
                );
            } else {
                doomed.push(balancer);
            }
        }
    }
    for balancer in doomed {
        diff.plan.push(delete(balancer, &service.uid, Facts::default()));
    }
    diff.facts = letting_go();
    diff
}

struct Planner<'a> {
    cluster: &'a Cluster,
    desired: &'a Desired,
    observed: &'a Observed,
    diff: Diff<Action>,
}

impl<'a> Planner<'a> {
    fn report(&mut self, problem: Problem) {
        self.diff.problems.push(problem);
    }

    fn create(&mut self, state: State) {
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
            let writes_type = lacks_type(self.observed);
            let action = Action::Create {
                uid: service.uid.clone(),
                request: Box::new(request),
                writes_type,
            };
            self.diff.plan.push(Step::new(Concern::Create, summary, action));
        }
    }

    /// The request that makes the load balancer, if nothing stands in its way.
    fn creation(&mut self, spec: &Spec) -> Option<BalancerRequest> {
        let settings = self.settings(spec, self.observed.balancer().is_none());
        let mut shape = spec.shape.clone();
        let mut backends = self.observed.backends.clone();
        backends.retain(|_, node| {
            super::backends::reachable(std::slice::from_ref(node), &shape).count() == 1
        });
        if backends.is_empty() {
            self.report(no_backends(self.desired, spec));
            return None;
        }
        let without_ipv6 = backends.values().filter(|node| !can_take_ipv6(node, &shape));
        let without_ipv6 = some_names(without_ipv6.map(|node| node.name.as_str()));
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
        shape.name = self.observed.service.default_balancer_name();
        shape.tags.extend(self.cluster.mark.clone());
        let backends = Backends::DropletIds(backends.into_keys().collect());
        Some(BalancerRequest { region: self.observed.region.clone(), ip: spec.ip, backends, shape })
    }

    /// The settings with their certificate filled in.
    fn settings(&mut self, spec: &Spec, is_creation: bool) -> Option<Settings> {
        let mut settings = spec.shape.settings.clone();
        if let Some(reference) = &spec.certificate {
            let Observed { certificates, service, .. } = self.observed;
            let choice = certificates::choose(reference, certificates, service, is_creation);
            self.diff.problems.extend(choice.problem);
            self.diff.facts = std::mem::take(&mut self.diff.facts).and(choice.facts);
            let id = choice.id?;
            for rule in settings.forwarding_rules.iter_mut().filter(|rule| ends_tls(rule)) {
                rule.certificate_id.clone_from(&id);
            }
        }
        Some(settings)
    }

    fn maintain(&mut self, balancer: &Balancer) {
        let service = &self.observed.service;
        if let Some(refusal) = &self.observed.refusal {
            self.report(refusal.clone());
            self.diff.state = self.state(balancer, None);
            return self.follow_backends(balancer);
        }
        let is_adopting = ownership::is_adopting(service, balancer);
        if let Some(problem) = self.hands_off(balancer, is_adopting) {
            return self.report(problem);
        }
        if let Some(kind) = balancer.shape.kind().filter(|_| lacks_type(self.observed)) {
            // The Service was read with the default type, which may be the wrong one.
            self.diff.facts = Facts::default().annotate(TYPE.key, kind.as_str());
            return;
        }
        let (spec, replacement) = self.reconcilable(balancer, is_adopting);
        let settings = spec.and_then(|spec| self.settings(spec, false));
        // A load balancer is taken over whole or not at all.
        if is_adopting && settings.is_none() {
            return;
        }
        self.note_identity(balancer);
        self.diff.state = self.state(balancer, spec.filter(|_| settings.is_some()));
        if balancer.status != "new" {
            self.follow_backends(balancer);
            if let (Some(spec), Some(settings)) = (spec, settings) {
                self.align(balancer, spec, settings);
            }
            self.tidy_leftovers(balancer);
        }
        if let Some(step) = replacement {
            self.diff.plan.push(step.locking(&balancer.id));
        }
    }

    /// The spec, if the load balancer can be brought to it. If it cannot and the user consents,
    /// the step that clears the way for a new one.
    fn reconcilable(
        &mut self,
        balancer: &Balancer,
        is_adopting: bool,
    ) -> (Option<&'a Spec>, Option<Step<Action>>) {
        let Some(spec) = &self.desired.spec else { return (None, None) };
        let conflicts = compare::fixed(balancer, spec);
        if conflicts.is_empty() {
            return (Some(spec), None);
        }
        if is_adopting || !spec.may_replace {
            self.diff
                .problems
                .extend(conflicts.iter().map(|(key, change)| fixed_setting(key.key, change)));
            return (None, None);
        }
        // The old one goes only if a new one can be made.
        let step = self.creation(spec).map(|_| {
            delete(balancer, &self.observed.service.uid, letting_go())
                .changing(conflicts.into_iter().map(|(_, change)| change))
                .with_caution("the load balancer is being replaced, so its address changes")
        });
        (None, step)
    }

    fn hands_off(&self, balancer: &Balancer, is_adopting: bool) -> Option<Problem> {
        let id = &balancer.id;
        if balancer.shape.kind().is_none() {
            let kind = &balancer.shape.r#type;
            return Some(Problem::error(
                ID.key,
                format!("load balancer {id} is of type {kind}, which cannot serve a Service"),
            ));
        }
        // Only a user's fresh wish takes it from another cluster, or two would fight over it.
        let has_settled =
            Record::of(&self.observed.service).is_some_and(|it| it.fingerprint.is_some());
        let mark = ownership::other_cluster(self.cluster, balancer)
            .filter(|_| has_settled && !is_adopting)?;
        let message = format!(
            "load balancer {id} is tagged {mark}, for another cluster, so it is left alone; \
             to take it back remove the annotation {}",
            APPLIED.key
        );
        Some(Problem::error(ID.key, message).with_reason("HeldByAnotherCluster"))
    }

    fn note_identity(&mut self, balancer: &Balancer) {
        let service = &self.observed.service;
        let mut facts = std::mem::take(&mut self.diff.facts).holding(Some(&balancer.id));
        let typed = service.annotations.get(ID.key).filter(|text| !text.trim().is_empty());
        match ownership::pointer(service) {
            // What the user typed stays, with its error, until they mend it.
            None if typed.is_some() => {}
            Some(id) if id == balancer.id => {}
            other => {
                let own = &balancer.id;
                let mistyped = |id| {
                    Problem::warning(
                        ID.key,
                        format!("there is no load balancer {id}, so {own} is kept"),
                    )
                };
                self.diff.problems.extend(other.map(mistyped));
                facts = facts.annotate(ID.key, own);
            }
        }
        self.diff.facts = facts;
    }

    fn state(&mut self, balancer: &Balancer, spec: Option<&Spec>) -> State {
        let (settings, id) = (&balancer.shape.settings, &balancer.id);
        if balancer.status == "errored" {
            let message = format!(
                "DigitalOcean reports load balancer {id} as errored; delete it there to have it made again"
            );
            self.report(Problem::error("status", message).with_reason("LoadBalancerErrored"));
            return State::Blocked;
        }
        if balancer.status != "active" || balancer.addresses().next().is_none() {
            return State::Waiting(format!("load balancer {id} is not active yet"));
        }
        let published = &self.observed.service.ingress;
        // Clients in the cluster need TLS and the PROXY header as much as any others.
        let adds_something =
            settings.enable_proxy_protocol || settings.forwarding_rules.iter().any(ends_tls);
        let is_proxy = adds_something && balancer.shape.kind() == Some(Kind::Regional);
        let mode = if is_proxy { IpMode::Proxy } else { IpMode::Vip };
        State::Serving(match (spec.map(|spec| &spec.hostname), published.as_slice()) {
            (Some(Some(hostname)), _) => vec![Ingress::Hostname(hostname.clone())],
            (None, [Ingress::Hostname(_)]) => published.clone(),
            _ => balancer.addresses().map(|ip| Ingress::Ip(ip, mode)).collect(),
        })
    }

    fn follow_backends(&mut self, balancer: &Balancer) {
        let (present, shape) = (&balancer.droplet_ids, &balancer.shape);
        let (wanted, left_out): (Vec<_>, Vec<_>) =
            self.observed.backends.iter().partition(|(id, node)| {
                present.contains(id) || shape.stack() != "DUALSTACK" || can_take_ipv6(node, shape)
            });
        if !left_out.is_empty() {
            let names = some_names(left_out.iter().map(|(_, node)| node.name.as_str()));
            let message = format!(
                "the load balancer is DUALSTACK, so it leaves out Nodes without public IPv6: {names}"
            );
            self.report(Problem::warning(STACK.key, message).with_reason("BackendsLeftOut"));
        }
        let wanted: BTreeSet<u64> = wanted.into_iter().map(|(id, _)| *id).collect();
        if wanted.is_empty() {
            // A label on every Node, or a cache gone wrong, must not take the site down.
            let message = "no Node can be a backend, so the load balancer keeps those it has";
            return self.report(Problem::warning("nodes", message).with_reason(NO_BACKENDS));
        }
        if !balancer.tag.is_empty() {
            let change =
                Change::new("backends", format!("tag {}", balancer.tag), droplets(&wanted));
            return self.edit(
                balancer,
                Concern::Backends,
                "set the backends of",
                Edit::Droplets(wanted),
                [change],
            );
        }
        let (id, name) = (&balancer.id, &shape.name);
        let (added, removed) = (&wanted - present, present - &wanted);
        let step = |summary, action| Step::new(Concern::Backends, summary, action).locking(id);
        let adding = (!added.is_empty()).then(|| {
            let summary = format!("add {} to {name}", droplets(&added));
            self.diff.plan.push(step(summary, Action::AddDroplets(id.clone(), added)))
        });
        if !removed.is_empty() {
            let summary = format!("remove {} from {name}", droplets(&removed));
            let removal = step(summary, Action::RemoveDroplets(id.clone(), removed));
            // The old ones wait for the new ones only if none would be left.
            match adding.filter(|_| wanted.is_disjoint(present)) {
                Some(adding) => self.diff.plan.push(removal.after(adding)),
                None => self.diff.plan.push(removal),
            };
        }
    }

    /// Size and name get steps of their own: the cloud can refuse either, and the rest must land.
    fn align(&mut self, balancer: &Balancer, spec: &Spec, settings: Settings) {
        let (actual, wanted) = (&balancer.shape, &spec.shape);
        let mut changes = compare::settings(&actual.settings, &settings);
        let mut tags = actual.tags.clone();
        if ownership::other_cluster(self.cluster, balancer).is_some() {
            tags.retain(|tag| !ownership::is_foreign_mark(self.cluster, tag));
        }
        let is_changing_hands = tags != actual.tags;
        let missing_mark = self.cluster.mark.as_ref().filter(|mark| !actual.tags.contains(mark));
        tags.extend(missing_mark.cloned());
        if is_changing_hands {
            changes.push(Change::new("tags", actual.tags.join(","), tags.join(",")));
        }
        if !changes.is_empty() {
            self.edit(
                balancer,
                Concern::Settings,
                "update",
                Edit::Settings(Box::new(settings), tags),
                changes,
            );
        } else if let Some(mark) = missing_mark {
            let action = Action::Tag(balancer.id.clone(), mark.clone());
            let step =
                Step::new(Concern::Settings, format!("tag {} with {mark}", actual.name), action);
            self.diff.plan.push(step.locking(&balancer.id));
        }
        if let Some(units) = wanted.units().filter(|units| actual.units().unwrap_or(1) != *units) {
            let change = Change::new("size_unit", actual.units().unwrap_or(1), units);
            self.edit(
                balancer,
                Concern::Settings,
                "resize",
                Edit::Size(wanted.size.clone(), wanted.size_unit),
                [change],
            );
        }
        if !wanted.name.is_empty() && wanted.name != actual.name {
            if let Some(namesake) = &self.observed.namesake {
                let message = format!(
                    "load balancer {} has this name too, and is left alone; a name never adopts, only {} does",
                    namesake.id, ID.key
                );
                self.report(Problem::warning(NAME.key, message).with_reason("NameInUse"));
            }
            let change = Change::new("name", &actual.name, &wanted.name);
            self.edit(
                balancer,
                Concern::Settings,
                "rename",
                Edit::Name(wanted.name.clone()),
                [change],
            );
        }
    }

    fn edit(
        &mut self,
        balancer: &Balancer,
        concern: Concern,
        verb: &str,
        edit: Edit,
        changes: impl IntoIterator<Item = Change>,
    ) {
        let action = Action::Update(balancer.id.clone(), edit);
        let step = Step::new(concern, format!("{verb} {}", balancer.shape.name), action);
        self.diff.plan.push(step.changing(changes).locking(&balancer.id));
    }

    /// Two under the Service's own name come from a create that landed twice. Any other leftover
    /// once served, and DNS may still point at it.
    fn tidy_leftovers(&mut self, balancer: &Balancer) {
        let claimant = Claimant::of(&self.observed.service);
        for leftover in &self.observed.leftovers {
            let is_twin = claimant.made(balancer)
                && claimant.made(leftover)
                && claimant.publishes(balancer)
                && claimant.recorded.as_ref() == Some(&balancer.id);
            if is_twin {
                self.diff.plan.push(delete(leftover, "", Facts::default()));
            } else if !claimant.made(balancer) {
                let message = format!(
                    "load balancer {} no longer serves this Service, and is still billed",
                    leftover.id
                );
                self.report(Problem::warning(ID.key, message).with_reason("LoadBalancerLeftOver"));
            }
        }
    }
}

fn delete(balancer: &Balancer, uid: &str, then: Facts) -> Step<Action> {
    let summary = format!("delete load balancer {} ({})", balancer.shape.name, balancer.id);
    Step::new(
        Concern::Delete,
        summary,
        Action::Delete { id: balancer.id.clone(), uid: uid.to_owned(), then },
    )
}

fn letting_go() -> Facts {
    Facts::default()
        .holding(None)
        .remove_annotation(ID.key)
        .remove_annotation(CERTIFICATE_HISTORY.key)
}

fn lacks_type(observed: &Observed) -> bool {
    observed.service.annotations.get(TYPE.key).is_none_or(|typed| typed.trim().is_empty())
}

fn droplets(ids: &BTreeSet<u64>) -> String {
    let ids: Vec<_> = ids.iter().map(u64::to_string).collect();
    let noun = if ids.len() == 1 { "droplet" } else { "droplets" };
    format!("{noun} {}", some_names(ids.iter().map(String::as_str)))
}

fn unseen() -> State {
    State::Waiting("a load balancer was requested, and the account does not show it yet".into())
}

fn wrong_account() -> Problem {
    let message = "the account shows neither this load balancer nor anything else of the cluster, so \
                   nothing is recreated or released; check that the token is for the right account";
    Problem::error("DO_ACCESS_TOKEN", message).with_reason("ClusterNotInAccount")
}

fn fixed_setting(key: &str, Change { from, to, .. }: &Change) -> Problem {
    let message = format!(
        "the load balancer was made with {from}, and {to} needs a new one with a new address; \
         change it back, or consent with {}: \"true\"",
        ALLOW_REPLACE.key
    );
    Problem::error(key, message).with_reason("ReplacementNeeded")
}

fn no_backends(desired: &Desired, spec: &Spec) -> Problem {
    let has_addresses =
        desired.nodes.iter().any(|node| node.addresses.iter().any(|it| it.ip().is_some()));
    let none_is_public = super::backends::reachable(&desired.nodes, &spec.shape).next().is_none();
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

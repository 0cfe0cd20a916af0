//! Turns what is desired and what is observed into a plan.

mod alignment;
mod creation;
mod removal;
mod replacement;

use provider_sdk::{
    Change, Concern, Diff, Facts, Frontend, Ingress, IpMode, Problem, Record, State, Step,
    annotations::{ALLOW_REPLACE, APPLIED},
};
pub(super) use removal::removal;

use super::{
    apply::Action,
    certificates, compare,
    desire::{Desired, Spec},
    listeners::ends_tls,
    observe::{Holding, Observed},
    ownership,
};
use crate::{
    annotations::{CERTIFICATE_HISTORY, ID, IP, SUBNET, TYPE},
    api::{Balancer, Kind, Settings},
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
        let (spec, successor) = self.reconcilable(balancer, is_adopting);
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
            if successor.is_none() {
                self.note_retention(balancer);
                self.tidy_leftovers(balancer);
            }
        }
        if let Some(spec) = successor {
            self.replace(balancer, spec);
        }
    }

    /// The spec, if the load balancer can be brought to it. If it cannot and the user consents,
    /// the spec of its successor instead.
    fn reconcilable(
        &mut self,
        balancer: &Balancer,
        is_adopting: bool,
    ) -> (Option<&'a Spec>, Option<&'a Spec>) {
        let Some(spec) = &self.desired.spec else { return (None, None) };
        let conflicts = compare::fixed(balancer, spec);
        if conflicts.is_empty() {
            return (Some(spec), None);
        }
        // If the one that we have just made lacks the address or subnet, so would the next.
        let is_just_made = Record::of(&self.observed.service)
            .is_some_and(|it| it.id.is_some() && it.fingerprint.is_none());
        let would_recur =
            is_just_made && conflicts.iter().any(|(it, _)| [IP.key, SUBNET.key].contains(&it.key));
        if is_adopting || would_recur || !spec.may_replace {
            self.diff
                .problems
                .extend(conflicts.iter().map(|(key, change)| fixed_setting(key.key, change)));
            return (None, None);
        }
        (None, Some(spec))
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
        let vpc = Some(&balancer.shape.vpc_uuid).filter(|vpc| !vpc.is_empty());
        let is_in_other_vpc =
            vpc.zip(self.cluster.vpc.as_ref()).is_some_and(|(its, ours)| its != ours);
        if is_adopting && (is_in_other_vpc || self.observed.backends.is_empty()) {
            let message = format!(
                "load balancer {id}, in {}, can reach none of the cluster's Nodes, so it is not adopted",
                balancer.region.slug
            );
            return Some(Problem::error(ID.key, message));
        }
        // Only a user's fresh wish takes it from another cluster, or two would fight over it.
        let record = Record::of(&self.observed.service).unwrap_or_default();
        let is_fresh_wish = !record.copied && (is_adopting || record.fingerprint.is_none());
        let mark = ownership::other_cluster(self.cluster, balancer).filter(|_| !is_fresh_wish)?;
        let message = format!(
            "load balancer {id} is tagged {mark}, for another cluster, so it is left alone; \
             to take it over remove the annotation {}",
            APPLIED.key
        );
        Some(Problem::error(ID.key, message).with_reason("HeldByAnotherCluster"))
    }

    fn note_identity(&mut self, balancer: &Balancer) {
        let service = &self.observed.service;
        let mut facts = std::mem::take(&mut self.diff.facts).holding(Some(&balancer.id));
        facts.is_made = ownership::Claimant::of(service).made(balancer);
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
                let typed_by_user = other.filter(|id| service.replaces().as_ref() != Some(id));
                self.diff.problems.extend(typed_by_user.map(mistyped));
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

//! What a cloud makes of an object, said with no call, no credentials and no cluster.

use std::sync::Arc;

use crate::{
    Change, Claim, Frontend, IngressRules, IngressView, Problem, ServiceKind, ServiceView,
    Severity,
    annotations::{ALLOW_REPLACE, DRAIN_SECONDS, Reader},
};

const REPLACEMENT_NEEDED: &str = "ReplacementNeeded";

/// A cloud's rules, for each kind of object that it serves.
#[derive(Clone)]
#[non_exhaustive]
pub struct Rules {
    pub services: Arc<dyn ServiceRules>,
    pub ingresses: Option<Arc<dyn IngressRules>>,
    /// The vendor's own namespace labels that, set to `enabled`, ask for readiness gates.
    pub gate_labels: &'static [&'static str],
}

/// The pure part of [`LoadBalancers`](crate::LoadBalancers). The two must agree.
pub trait ServiceRules: Send + Sync {
    /// Whether a controller without `--load-balancer-class` serves this Service.
    fn serves(&self, service: &ServiceView) -> bool {
        service.class.is_none()
    }

    fn claim(&self, _service: &ServiceView) -> Claim {
        Claim::Managed
    }

    /// What `desire` finds, given no backends. A manifest that no API server has seen has no UID
    /// and no NodePorts.
    fn problems(&self, service: &ServiceView) -> Vec<Problem>;

    /// The settings, by key, that the load balancer made for `old` cannot change to suit `new`.
    /// One whose present value only the cloud knows is left out.
    fn fixed_edits(&self, old: &ServiceView, new: &ServiceView) -> Vec<Change>;

    /// Annotations that, when they are missing, the controller fills in from the load balancer.
    fn filled_in(&self) -> &'static [&'static str] {
        &[]
    }

    /// The Service's readiness gate, if its traffic goes straight to pods.
    fn pod_gate(&self, _service: &ServiceView) -> Option<String> {
        None
    }
}

impl Rules {
    pub fn new(services: impl ServiceRules + 'static) -> Self {
        Self { services: Arc::new(services), ingresses: None, gate_labels: &[] }
    }

    pub fn with_ingresses(self, ingresses: impl IngressRules + 'static) -> Self {
        Self { ingresses: Some(Arc::new(ingresses)), ..self }
    }

    /// Whether a controller with this `--load-balancer-class` keeps a load balancer for the Service.
    pub fn is_served(&self, service: &ServiceView, class: Option<&str>) -> bool {
        let is_of_class = match class {
            Some(_) => service.class.as_deref() == class,
            None => self.services.serves(service),
        };
        is_of_class && service.kind == ServiceKind::LoadBalancer && !service.deleting
    }

    /// Everything that is wrong with a served Service.
    pub fn check(&self, service: &ServiceView) -> Vec<Problem> {
        let mut reader = Reader::new(&service.annotations);
        match self.services.claim(service) {
            Claim::Disowned(_) => return Vec::new(),
            Claim::Unclear(problem) => reader.report(problem),
            Claim::Managed => {}
        }
        self.services.problems(service).into_iter().for_each(|problem| reader.report(problem));
        reader.integer(&DRAIN_SECONDS);
        reader.into_problems()
    }

    /// The same for an edit of a Service that was served before. If the edit brings no error of its
    /// own, those that were there are warnings, so that a Service can be mended step by step.
    pub fn check_edit(&self, old: &ServiceView, new: &ServiceView) -> Vec<Problem> {
        let (has_balancer, is_applied) = standing(old);
        let (mut old, mut new) = (old.clone(), new.clone());
        for key in self.services.filled_in().iter().filter(|_| has_balancer) {
            if let Some(value) = old.annotations.get(*key).or(new.annotations.get(*key)).cloned() {
                old.annotations.entry((*key).into()).or_insert_with(|| value.clone());
                new.annotations.entry((*key).into()).or_insert(value);
            }
        }

        let (before, mut problems) = (self.check(&old), self.check(&new));
        let consents = new.allows_replacement();
        if has_balancer && self.services.claim(&new) == Claim::Managed {
            let edits = self.services.fixed_edits(&old, &new).into_iter();
            problems.extend(edits.map(|change| replacement(change, consents, is_applied)));
        }
        forgive(problems, &before)
    }

    /// Everything that is wrong with a served Ingress, or with its edit, as for a Service.
    pub fn check_ingress(&self, old: Option<&IngressView>, new: &IngressView) -> Vec<Problem> {
        let Some(rules) = &self.ingresses else { return Vec::new() };
        let check = |ingress: &IngressView| {
            let mut reader = Reader::new(&ingress.annotations);
            reader.integer(&DRAIN_SECONDS);
            [rules.problems(ingress), reader.into_problems()].concat()
        };
        let mut problems = check(new);
        let Some(old) = old else { return problems };
        let (has_balancer, is_applied) = standing(old);
        let consents = new.allows_replacement();
        let edits = rules.fixed_edits(old, new).into_iter().filter(|_| has_balancer);
        problems.extend(edits.map(|change| replacement(change, consents, is_applied)));
        forgive(problems, &check(old))
    }
}

/// Whether the object has a load balancer, and whether that matches it.
fn standing(object: &impl Frontend) -> (bool, bool) {
    let (head, record) = (object.head(), object.record());
    let has_balancer =
        !head.addresses.is_empty() || record.as_ref().is_some_and(|it| it.id.is_some());
    let is_applied = record.is_none_or(|it| it.fingerprint == Some(object.fingerprint()))
        && head.condition.is_none_or(|it| it.reason != REPLACEMENT_NEEDED);
    (has_balancer, is_applied)
}

/// Makes the errors warnings if every one of them was there before.
fn forgive(mut problems: Vec<Problem>, before: &[Problem]) -> Vec<Problem> {
    if problems.iter().all(|problem| !problem.is_error() || before.contains(problem)) {
        for problem in problems.iter_mut().filter(|problem| problem.is_error()) {
            problem.severity = Severity::Warning;
            problem.message.push_str(" (as before this edit; no setting is applied meanwhile)");
        }
    }
    problems
}

/// Unless the old version was applied, the edit may be the very one that takes a mistake back.
fn replacement(
    Change { field, from, to, .. }: Change,
    consents: bool,
    is_applied: bool,
) -> Problem {
    let allow = ALLOW_REPLACE.key;
    let problem = match (is_applied, consents) {
        (true, false) => Problem::error(
            field,
            format!(
                "the load balancer was made with {from}, and {to} needs a new one with a new \
                 address; change it back, or consent with {allow}: \"true\""
            ),
        ),
        (false, false) => Problem::warning(
            field,
            format!("unless the load balancer was made with {to}, this waits for {allow}"),
        ),
        (_, true) => Problem::warning(
            field,
            format!(
                "a load balancer that was not made with {to} is replaced, and loses its address"
            ),
        ),
    };
    problem.with_reason(REPLACEMENT_NEEDED)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Ingress, Record, annotations::APPLIED};

    /// Any value `bad` is an error, `zone` is fixed, and `kind` is fixed and filled in.
    struct Cloud;

    impl ServiceRules for Cloud {
        fn problems(&self, service: &ServiceView) -> Vec<Problem> {
            let bad = service.annotations.iter().filter(|(_, value)| *value == "bad");
            bad.map(|(key, _)| Problem::error(key, "is bad")).collect()
        }

        fn fixed_edits(&self, old: &ServiceView, new: &ServiceView) -> Vec<Change> {
            let edit = |key| {
                let [from, to] = [old, new].map(|it| it.annotations.get(key).map_or("", |it| it));
                (from != to).then(|| Change::new(key, from, to))
            };
            ["kind", "zone"].into_iter().filter_map(edit).collect()
        }

        fn filled_in(&self) -> &'static [&'static str] {
            &["kind"]
        }
    }

    fn service(pairs: &str) -> ServiceView {
        let pairs = pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        ServiceView {
            annotations: pairs.map(|(key, value)| (key.into(), value.into())).collect(),
            ingress: vec![Ingress::Hostname("example.com".into())],
            ..ServiceView::default()
        }
    }

    /// The keys of the problems, those of errors with a `!`.
    fn edit(old: &ServiceView, new: &str) -> String {
        let problems = Rules::new(Cloud).check_edit(old, &service(new));
        let show = |it: &Problem| format!("{}{}", it.key, if it.is_error() { "!" } else { "" });
        problems.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn an_edit_is_refused_only_for_what_it_brings() {
        for (old, new, found) in [
            ("", "a=bad", "a!"),
            ("a=bad", "a=bad b=good", "a"),
            ("a=bad b=bad", "a=bad", "a"),
            ("a=bad", "a=bad b=bad", "a! b!"),
            ("", "hawser/drain-seconds=soon", "hawser/drain-seconds!"),
            ("zone=1", "zone=2", "zone!"),
            ("zone=1", "zone=2 hawser/allow-replace=true", "zone"),
            ("kind=1", "kind=2", "kind!"),
            ("kind=1", "", ""),
            ("", "kind=bad", "kind"),
        ] {
            assert_eq!(edit(&service(old), new), found, "{old} -> {new}");
        }
    }

    #[test]
    fn a_fixed_setting_is_free_until_it_is_known_to_be_in_use() {
        let unserved = ServiceView { ingress: Vec::new(), ..service("zone=1") };
        assert_eq!(edit(&unserved, "zone=2"), "");

        let mut old = service("zone=1");
        let mut record = Record::new(&old);
        record.fingerprint = Some(old.fingerprint());
        old.annotations.insert(APPLIED.key.into(), record.encode());
        assert_eq!(edit(&old, "zone=2"), "zone!");
        old.annotations.insert("zone".into(), "2".into());
        assert_eq!(edit(&old, "zone=1"), "zone", "taking back an edit that was never applied");
    }
}

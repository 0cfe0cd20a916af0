//! One turn for a Service that should have a load balancer.

use std::{
    collections::BTreeSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use controller_kit::{Failure, Next, Work};
use provider_sdk::{
    AnyAction, Claim, Concern, Diff, NodeView, Outcome, Owner, Plan, Problem, State, Step,
};

use crate::{
    LbController,
    policy::{Policy, Standing},
    report::{Findings, Verdict},
    service::{LiveService, Source},
};

/// A replacement with a rename takes five. More means that something keeps undoing our work.
const MOST_ROUNDS: usize = 8;
/// Polls that fall due together are a few milliseconds apart, and should share one read.
const POLL_SLACK: Duration = Duration::from_millis(200);
/// How long a step that had no effect is not tried again.
const FUTILE_FOR: Duration = Duration::from_secs(3600);

struct Turn<'a, 'b> {
    controller: &'a LbController,
    service: &'a mut LiveService<'b>,
    backends: Vec<Arc<NodeView>>,
    same_nodes: bool,
    as_of: Instant,
    is_new: bool,
    /// The text of each step taken so far.
    taken: BTreeSet<String>,
    findings: Findings,
}

impl LbController {
    pub(crate) async fn ensure(
        &self,
        service: &mut LiveService<'_>,
        work: &Work,
    ) -> Result<Next, Failure> {
        let is_new = !service.finalizers.iter().any(|it| it == self.finalizer(service));
        let claim = self.balancers.claim(service);
        service.enrol(claim == Claim::Managed).await?;
        if let Some(verdict) = Verdict::hands_off(&claim) {
            self.publish(service, None, &verdict).await?;
            return Ok(Next::Idle);
        }

        let backends: Vec<_> =
            self.nodes.snapshot().iter().filter(|it| it.may_be_backend()).cloned().collect();
        let nodes_digest = digest(&backends);
        let (same_nodes, was_waiting) = self
            .memories
            .with(service, |it| (it.backends == Some(nodes_digest), it.waiting_since.is_some()));
        let as_of =
            work.as_of.checked_sub(POLL_SLACK).filter(|_| was_waiting).unwrap_or(work.as_of);
        let (taken, findings) = Default::default();
        let mut turn = Turn {
            controller: self,
            service,
            backends,
            same_nodes,
            as_of,
            is_new,
            taken,
            findings,
        };
        let result = turn.converge().await;
        let findings = turn.findings;

        let backends_match = result.is_ok() && matches!(findings.state, Some(State::Serving(_)));
        self.memories.with(service, |memory| {
            memory.backends = (backends_match || same_nodes).then_some(nodes_digest);
        });
        self.report(service, findings, result, work.priority).await
    }
}

impl Turn<'_, '_> {
    /// Desires, observes, diffs and applies, until no step is left that may be taken.
    async fn converge(&mut self) -> Result<(), Failure> {
        let LbController { balancers, services, nodes, flags, .. } = self.controller;
        for _ in 0..MOST_ROUNDS {
            let (service, services, nodes) =
                (self.service.view(), services.snapshot(), nodes.snapshot());
            let mut owner = Owner::new(&service, &services, &nodes, self.as_of);
            owner.is_new = self.is_new && self.taken.is_empty();

            let (desired, problems) = balancers.desire(&service, &self.backends);
            self.findings.problems = problems;
            let Diff { state, mut plan, problems, facts, .. } =
                desired.observe(&owner).await?.diff();
            self.note(state, problems);

            self.service.store(&facts, Source::Observation).await?;
            if self.service.fingerprint() != service.fingerprint() {
                continue;
            }
            let standing = Standing::of(self.service);
            let policy = Policy { standing, drift: flags.drift.drift, same_nodes: self.same_nodes };
            self.findings.withheld = plan.withhold(|step| !policy.allows(step.concern)).to_string();
            self.findings.futile = self.set_aside_futile(&mut plan).to_string();
            if plan.is_empty() {
                return Ok(());
            }
            self.apply(plan, policy).await?;
        }
        Err(Failure::Unsettled)
    }

    /// A warning is kept from round to round, since the next step may remove its cause.
    fn note(&mut self, state: State, problems: Vec<Problem>) {
        let (errors, warnings): (Vec<_>, Vec<_>) =
            problems.into_iter().partition(Problem::is_error);
        self.findings.problems.extend(errors);
        self.findings.cloud_warnings.extend(warnings);
        if let State::Lost(id) = &state {
            self.findings.lost = Some(id.clone());
        }
        self.findings.state = Some(state);
    }

    /// A cloud can accept a value and not keep it. Sending it on every sweep would only spend quota.
    fn set_aside_futile(&self, plan: &mut Plan<AnyAction>) -> Plan<AnyAction> {
        let planned: BTreeSet<_> = plan
            .steps()
            .filter(|it| it.concern == Concern::Settings)
            .map(Step::to_string)
            .collect();
        self.controller.memories.with(self.service, |memory| {
            memory
                .futile
                .retain(|step, since| planned.contains(step) && since.elapsed() < FUTILE_FOR);
            for step in planned.intersection(&self.taken) {
                memory.futile.entry(step.clone()).or_insert_with(Instant::now);
            }
            plan.withhold(|step| memory.futile.contains_key(&step.to_string()))
        })
    }

    async fn apply(&mut self, mut plan: Plan<AnyAction>, policy: Policy) -> Result<(), Failure> {
        if plan.steps().any(|step| matches!(step.concern, Concern::Create | Concern::Delete)) {
            self.service.confirm_unchanged().await?;
        }
        if policy.standing == Standing::Edited && self.taken.is_empty() {
            let events = &self.controller.context.events;
            events.normal(&**self.service, "EnsuringLoadBalancer", &plan.to_string());
        }
        let mut outcome = Outcome::default();
        while let Some(facts) = plan.apply_stage(&mut outcome).await {
            for step in outcome.done.drain(..) {
                self.controller.announce(
                    self.service,
                    &step,
                    policy,
                    self.findings.lost.as_deref(),
                );
                self.taken.insert(step.to_string());
            }
            if facts.resource_id == Some(None) {
                self.findings.was_deleted = true;
            }
            self.service.store(&facts, Source::Step).await?;
        }
        // One that will not pass by itself is the one to show.
        let failures =
            outcome.failed.into_iter().map(|(step, error)| (Failure::from(error), step.concern));
        match failures.min_by_key(|(failure, _)| failure.is_routine()) {
            Some((failure, concern)) => {
                self.findings.failed = Some(concern);
                Err(failure)
            }
            None => Ok(()),
        }
    }
}

fn digest(backends: &[Arc<NodeView>]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for node in backends {
        (&node.uid, &node.provider_id).hash(&mut hasher);
        node.addresses.iter().for_each(|entry| entry.address.hash(&mut hasher));
    }
    hasher.finish()
}

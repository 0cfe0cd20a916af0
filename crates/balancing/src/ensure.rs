//! One turn for an object that should have a load balancer.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use controller_kit::{Failure, Next, Work};
use provider_sdk::{
    AnyAction, Claim, Concern, Diff, Frontend, Gate, Outcome, Parting, Plan, Priority, Problem,
    READY_CONDITION, State, Step,
};
use tokio::time::Instant;

use crate::{
    Kind, Look, Reconciler,
    live::{Live, Source},
    memory::Unfinished,
    policy::{Policy, Standing},
    report::{Findings, Verdict, subject},
};

/// Where every write is a job, each takes a round. More means that something keeps undoing our work.
const MOST_ROUNDS: usize = 200;
/// Rounds of one turn in which no step is new.
const MOST_REPEATS: usize = 3;
/// Polls that fall due together are a few milliseconds apart, and should share one read.
const POLL_SLACK: Duration = Duration::from_millis(200);
/// A look at health repeats the step that fails, so it is rarer, but a rollout outwaits no backoff.
const TICKS_WHILE_FAILING: u8 = 5;
/// Once is no proof that a step has no effect: somebody may have undone it before the next look.
const FUTILE_AFTER: u8 = 2;
/// How long a step that had no effect is not tried again.
const FUTILE_FOR: Duration = Duration::from_secs(3600);

struct Turn<'a, 'b, K: Kind> {
    controller: &'a Reconciler<K>,
    object: &'a mut Live<'b, K>,
    inputs: K::Inputs,
    /// The digest of the backends that the load balancer last matched, and of those wanted now.
    matched: Option<u64>,
    wanted: Option<u64>,
    as_of: Instant,
    is_new: bool,
    backends_only: bool,
    gates_only: bool,
    /// The provider's latest word on them.
    gates: Vec<Gate>,
    /// The text of each step taken so far, and how often.
    taken: BTreeMap<String, u8>,
    rounds: usize,
    findings: Findings,
}

impl<K: Kind> Reconciler<K> {
    pub(crate) async fn ensure(
        &self,
        object: &mut Live<'_, K>,
        work: &Work,
    ) -> Result<Next, Failure> {
        let is_new = !object.head().finalizers.iter().any(|it| it == self.kind.finalizer(object));
        let claim = self.kind.claim(object);
        object.enrol(claim == Claim::Managed).await?;
        if let Some(verdict) = Verdict::hands_off(&claim) {
            self.publish(object, None, &verdict).await?;
            return Ok(Next::Idle);
        }

        let inputs = self.kind.gather(object).await?;
        let (matched, was_at_rest, was_waiting, unfinished) = self.memories.with(&**object, |it| {
            (
                it.backends,
                std::mem::take(&mut it.is_at_rest),
                it.waiting_since.is_some(),
                std::mem::take(&mut it.unfinished),
            )
        });
        let mut turn = Turn {
            controller: self,
            inputs,
            matched,
            wanted: None,
            as_of: work.as_of.checked_sub(POLL_SLACK).filter(|_| was_waiting).unwrap_or(work.as_of),
            is_new,
            backends_only: (was_at_rest || unfinished.backends_only)
                && work.priority != Priority::Background
                && Standing::of(&**object) != Standing::Edited,
            gates_only: false,
            gates: Vec::new(),
            taken: unfinished.taken,
            rounds: unfinished.rounds,
            findings: Findings::default(),
            object,
        };
        turn.gates_only = was_at_rest && turn.backends_only && Some(turn.digest()) == matched;
        if turn.gates_only && turn.waiting_pods().next().is_none() {
            self.memories.with(&**object, |memory| memory.is_at_rest = true);
            return Ok(Next::Idle);
        }
        let result = turn.run().await;
        let gates_set = turn.set_gates(&turn.last_gates(&result)).await;
        let Turn { findings, wanted, taken, rounds, backends_only, gates_only, gates, .. } = turn;

        let is_serving = result.is_ok() && matches!(findings.state, Some(State::Serving(_)));
        let has_closed_gate = matches!(findings.state, Some(State::Serving(_)))
            && gates.iter().any(|gate| !gate.is_open);
        let is_at_rest = is_serving
            && findings.recheck.is_none()
            && !findings.problems.iter().any(Problem::is_error);
        self.memories.with(&**object, |memory| {
            memory.backends = wanted.filter(|_| is_serving || wanted == matched);
            if result.is_ok() && matches!(findings.state, Some(State::Busy(_))) {
                memory.unfinished = Unfinished { taken, rounds, backends_only };
            }
            memory.gate_check_in =
                has_closed_gate.then_some(if is_serving { 1 } else { TICKS_WHILE_FAILING });
        });
        let next = self.report(object, findings, result, work.priority).await?;
        gates_set?;
        self.memories.with(&**object, |memory| memory.is_at_rest = is_at_rest);
        // A look at health brings nothing about, and must not count as a convergence.
        Ok(if gates_only && next == Next::Done { Next::Idle } else { next })
    }
}

impl<K: Kind> Turn<'_, '_, K> {
    fn digest(&self) -> u64 {
        self.controller.kind.desire(self.object, &self.inputs).digest
    }

    fn waiting_pods(&self) -> impl Iterator<Item = &String> {
        K::endpoints(&self.inputs).filter(|it| it.is_waiting).flat_map(|it| &it.pod)
    }

    async fn run(&mut self) -> Result<(), Failure> {
        self.object.notice_publication().await?;
        loop {
            self.converge().await?;
            let look = Look::whole(self.as_of, &**self.object);
            if !self.controller.advance_replacement(self.object, &mut self.findings, look).await? {
                return Ok(());
            }
        }
    }

    /// Desires, observes, diffs and applies, until no step is left that may be taken.
    async fn converge(&mut self) -> Result<(), Failure> {
        let Reconciler { kind, drift, .. } = self.controller;
        let mut repeats = 0;
        while self.rounds < MOST_ROUNDS && repeats < MOST_REPEATS {
            let object = self.object.view();
            let look = Look {
                as_of: self.as_of,
                is_new: self.is_new && self.taken.is_empty(),
                backends_only: self.backends_only,
                gates_only: self.gates_only && self.taken.is_empty(),
                parting: Parting::of(object.head().annotations),
            };
            let desired = kind.desire(&object, &self.inputs);
            (self.findings.problems, self.wanted) = (desired.problems, Some(desired.digest));
            let Diff { state, mut plan, problems, facts, gates, recheck, .. } =
                kind.diff(object.clone(), Some(desired.wish), look).await?;
            self.note(state, problems);
            self.findings.recheck = recheck;

            if self.object.abandon_if_unfit(&self.findings.problems).await? {
                continue;
            }
            self.object.store(&facts, Source::Observation).await?;
            if self.object.fingerprint() != object.fingerprint() {
                self.inputs = kind.gather(self.object).await?;
                repeats += 1;
                continue;
            }
            if !gates.is_empty() {
                self.gates = gates;
            }
            if let Some(State::Busy(_)) = self.findings.state {
                return Ok(());
            }
            let standing = Standing::of(&**self.object);
            let policy =
                Policy { standing, drift: drift.drift, same_backends: self.wanted == self.matched };
            self.findings.withheld = plan.withhold(|step| !policy.allows(step.concern)).to_string();
            self.findings.futile = self.set_aside_futile(&mut plan).to_string();
            if plan.is_empty() {
                return Ok(());
            }
            // These need not wait for the steps. A write that fails is made again as the turn ends.
            let open: Vec<_> = self.gates.iter().filter(|gate| gate.is_open).cloned().collect();
            let _ = self.set_gates(&open).await;
            let known = self.taken.len();
            self.apply(plan, policy).await?;
            (repeats, self.rounds) =
                (if self.taken.len() == known { repeats + 1 } else { 0 }, self.rounds + 1);
        }
        Err(Failure::Unsettled)
    }

    /// Where the provider could not speak, a waiting pod is still told why it waits.
    fn last_gates(&self, result: &Result<(), Failure>) -> Vec<Gate> {
        let is_passing = matches!(result, Err(Failure::Stale))
            || matches!(self.findings.state, Some(State::Busy(_)));
        if !self.gates.is_empty() || is_passing {
            return self.gates.clone();
        }
        let message = format!(
            "the load balancer cannot take the pod yet; see the condition {READY_CONDITION} of {} {}",
            K::View::KIND,
            self.object.head().name
        );
        self.waiting_pods()
            .map(|pod| Gate::new(pod, false, "LoadBalancerNotReady", &message))
            .collect()
    }

    async fn set_gates(&self, gates: &[Gate]) -> Result<(), Failure> {
        let kind = &self.controller.kind;
        match (&kind.cluster().endpoints, kind.readiness_gate(self.object)) {
            (Some(endpoints), Some(gate)) => {
                endpoints.set_gates(self.object.head().namespace, &gate, gates).await
            }
            _ => Ok(()),
        }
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
        self.controller.memories.with(&**self.object, |memory| {
            memory
                .futile
                .retain(|step, since| planned.contains(step) && since.elapsed() < FUTILE_FOR);
            for step in planned.iter().filter(|it| self.taken.get(*it) >= Some(&FUTILE_AFTER)) {
                memory.futile.entry(step.clone()).or_insert_with(Instant::now);
            }
            plan.withhold(|step| memory.futile.contains_key(&step.to_string()))
        })
    }

    async fn apply(
        &mut self,
        mut plan: Plan<AnyAction>,
        mut policy: Policy,
    ) -> Result<(), Failure> {
        // Settings too: to a cache that lags, an edit that another leader applied looks like drift.
        let needs_proof = |step: &Step<AnyAction>| match step.concern {
            Concern::Backends => false,
            Concern::Settings => self.taken.is_empty(),
            _ => true,
        };
        if plan.steps().any(needs_proof) {
            self.object.confirm_unchanged().await?;
        }
        if policy.standing == Standing::Edited
            && plan.steps().any(|it| it.concern != Concern::Backends)
        {
            self.object.mark_changing().await?;
        }
        if policy.standing == Standing::Edited && self.taken.is_empty() {
            let events = &self.controller.kind.cluster().context.events;
            events.normal(subject(&**self.object), K::WORDS.ensuring, &plan.to_string());
        }
        let mut outcome = Outcome::default();
        while let Some(facts) = plan.apply_stage(&mut outcome).await {
            for step in outcome.done.drain(..) {
                self.controller.announce(self.object, &step, policy, self.findings.lost.as_deref());
                let times = self.taken.entry(step.to_string()).or_default();
                *times = times.saturating_add(1);
            }
            if facts.resource_id == Some(None) {
                self.findings.was_deleted = true;
            }
            self.object.store(&facts, Source::Step).await?;
            // What follows the making of a new load balancer is no repair.
            policy.standing = Standing::of(&**self.object);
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

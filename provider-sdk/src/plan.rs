use std::{collections::BTreeMap, fmt};

use futures::future::{BoxFuture, join_all};

use crate::{CloudError, Facts};

/// The caution of the step that [begins a replacement](Step::beginning_replacement).
pub const SUCCESSION: &str =
    "the address changes, and the old load balancer goes once the new one is published";

/// The steps that take the cloud from what was observed to what is desired.
///
/// Steps name what they wait for, and the stages follow from that: a step that fails blocks only
/// the steps that need it.
#[derive(Debug)]
pub struct Plan<A> {
    steps: Vec<(StepId, Step<A>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepId(usize);

/// One write to the cloud. `A` is the provider's own description of it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step<A> {
    pub concern: Concern,
    /// What the step does, by our name for its target: "update web".
    pub summary: String,
    pub changes: Vec<Change>,
    /// Each setting of what the step makes, and its value. Only a preview shows them.
    pub fields: Vec<(String, String)>,
    /// A side effect that the operator should be warned of.
    pub caution: Option<String>,
    pub action: A,
    needs: Vec<StepId>,
    lock: Option<String>,
}

/// What a step is about, which decides when a controller may take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Concern {
    Create,
    Settings,
    /// Backends follow the cluster even while settings are invalid or held.
    Backends,
    /// The step is destructive.
    Delete,
}

/// One field's old and new value, for people to read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    pub field: String,
    pub from: String,
    pub to: String,
}

/// A step's action with its provider bound in, ready to run.
pub struct AnyAction(
    Box<dyn FnOnce() -> BoxFuture<'static, Result<Facts, CloudError>> + Send + Sync>,
);

/// What came of applying a plan. Steps that a failure blocked are in neither list.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    pub done: Vec<Step<()>>,
    pub failed: Vec<(Step<()>, CloudError)>,
}

impl Change {
    pub fn new(field: impl Into<String>, from: impl fmt::Display, to: impl fmt::Display) -> Self {
        Self { field: field.into(), from: from.to_string(), to: to.to_string() }
    }
}

impl<A> Step<A> {
    pub fn new(concern: Concern, summary: impl Into<String>, action: A) -> Self {
        let summary = summary.into();
        let (changes, fields, needs) = Default::default();
        Self { concern, summary, changes, fields, caution: None, action, needs, lock: None }
    }

    pub fn changing(mut self, changes: impl IntoIterator<Item = Change>) -> Self {
        self.changes.extend(changes);
        self
    }

    /// They must hold no secret.
    pub fn with_fields(mut self, fields: impl IntoIterator<Item = (String, String)>) -> Self {
        self.fields.extend(fields);
        self
    }

    pub fn with_caution(mut self, caution: impl Into<String>) -> Self {
        self.caution = Some(caution.into());
        self
    }

    /// Marks the step that gets a successor. It costs the object its address, so it counts as
    /// destructive.
    pub fn beginning_replacement(mut self) -> Self {
        self.concern = Concern::Delete;
        self.with_caution(SUCCESSION)
    }

    /// Marks the deletion that must come before a successor can be made.
    pub fn freeing_address(self) -> Self {
        self.with_caution(
            "the new load balancer needs this one's address, so nothing serves until it is made",
        )
    }

    /// Runs only once `step` has succeeded and its facts are stored.
    pub fn after(mut self, step: StepId) -> Self {
        self.needs.push(step);
        self
    }

    /// Steps with the same lock run one at a time, in the order of the plan.
    pub fn locking(mut self, parent: impl Into<String>) -> Self {
        self.lock = Some(parent.into());
        self
    }

    fn swap_action<B>(self, new: B) -> (Step<B>, A) {
        let Self { concern, summary, changes, fields, caution, action, needs, lock } = self;
        (Step { concern, summary, changes, fields, caution, action: new, needs, lock }, action)
    }
}

impl<A> Plan<A> {
    pub fn new() -> Self {
        Self { steps: Vec::new() }
    }

    pub fn push(&mut self, step: Step<A>) -> StepId {
        let id = StepId(self.steps.last().map_or(0, |(last, _)| last.0 + 1));
        self.steps.push((id, step));
        id
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step<A>> {
        self.steps.iter().map(|(_, step)| step)
    }

    /// The steps, without the means to run them.
    pub fn into_steps(self) -> impl Iterator<Item = Step<()>> {
        self.steps.into_iter().map(|(_, step)| step.swap_action(()).0)
    }

    /// Takes out the steps that `unwanted` picks, and all that wait for them.
    pub fn withhold(&mut self, mut unwanted: impl FnMut(&Step<A>) -> bool) -> Self {
        let mut taken = Self::new();
        for (id, step) in std::mem::take(&mut self.steps) {
            let waits = taken.steps.iter().any(|(other, _)| step.needs.contains(other));
            let into = if waits || unwanted(&step) { &mut taken.steps } else { &mut self.steps };
            into.push((id, step));
        }
        taken
    }

    pub(crate) fn bind<F>(
        self,
        run: impl Fn(A) -> F + Clone + Send + Sync + 'static,
    ) -> Plan<AnyAction>
    where
        A: Send + Sync + 'static,
        F: Future<Output = Result<Facts, CloudError>> + Send + 'static,
    {
        let bound = self.steps.into_iter().map(|(id, step)| {
            let (step, action) = step.swap_action(());
            let run = run.clone();
            (id, step.swap_action(AnyAction(Box::new(move || Box::pin(run(action))))).0)
        });
        Plan { steps: bound.collect() }
    }
}

impl Plan<AnyAction> {
    /// Adds a step that only gives its facts.
    pub(crate) fn push_without_call(&mut self, step: Step<Facts>) {
        let (step, facts) = step.swap_action(());
        self.push(step.swap_action(AnyAction(Box::new(|| Box::pin(async { Ok(facts) })))).0);
    }

    /// Runs the next stage: every step whose needs are met. Returns the facts that it learned,
    /// which the caller stores before it runs another, or `None` when no step is left that can run.
    pub async fn apply_stage(&mut self, outcome: &mut Outcome) -> Option<Facts> {
        let (ready, waiting): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.steps).into_iter().partition(|(_, s)| s.needs.is_empty());
        self.steps = waiting;
        if ready.is_empty() {
            return None;
        }
        let mut lanes: BTreeMap<Result<String, usize>, Vec<_>> = BTreeMap::new();
        for (id, step) in ready {
            lanes.entry(step.lock.clone().ok_or(id.0)).or_default().push((id, step));
        }
        let lanes = lanes.into_values().map(|lane| async {
            let mut results = Vec::new();
            for (id, step) in lane {
                let (step, AnyAction(run)) = step.swap_action(());
                let result = run().await;
                let is_pending = result.as_ref().is_ok_and(|facts| facts.is_pending);
                results.push((id, step, result));
                if is_pending {
                    break;
                }
            }
            results
        });
        let mut facts = Facts::default();
        for (id, step, result) in join_all(lanes).await.into_iter().flatten() {
            match result {
                Ok(learned) => {
                    if !learned.is_pending {
                        self.steps
                            .iter_mut()
                            .for_each(|(_, later)| later.needs.retain(|n| *n != id));
                    }
                    facts = facts.and(learned);
                    outcome.done.push(step);
                }
                Err(error) => outcome.failed.push((step, error)),
            }
        }
        Some(facts)
    }
}

impl<A> Default for Plan<A> {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for AnyAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AnyAction")
    }
}

impl<A> fmt::Display for Step<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        let changes: Vec<_> =
            self.changes.iter().map(|c| format!("{}: {} -> {}", c.field, c.from, c.to)).collect();
        if changes.is_empty() { Ok(()) } else { write!(f, " ({})", changes.join("; ")) }
    }
}

impl<A> fmt::Display for Plan<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.steps().map(Step::to_string).collect::<Vec<_>>().join("; "))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use parking_lot::Mutex;

    use super::*;
    use crate::ErrorKind;

    fn step(name: &'static str) -> Step<&'static str> {
        Step::new(Concern::Settings, name, name)
    }

    /// Applies the plan, and returns the order in which steps began and ended.
    async fn trace(plan: Plan<&'static str>) -> (Vec<String>, Outcome) {
        let log = Arc::new(Mutex::new(Vec::new()));
        let shared = log.clone();
        let mut plan = plan.bind(move |name| {
            let log = shared.clone();
            async move {
                log.lock().push(format!("+{name}"));
                tokio::task::yield_now().await;
                log.lock().push(format!("-{name}"));
                if name == "bad" {
                    return Err(CloudError::new(ErrorKind::Invalid, "refused"));
                }
                Ok(Facts { is_pending: name == "job", ..Facts::default() })
            }
        });
        let mut outcome = Outcome::default();
        while plan.apply_stage(&mut outcome).await.is_some() {}
        let order = log.lock().clone();
        (order, outcome)
    }

    #[tokio::test]
    async fn steps_overlap_unless_they_share_a_lock() {
        let mut plan = Plan::new();
        plan.push(step("a").locking("lb"));
        plan.push(step("b").locking("lb"));
        plan.push(step("c"));
        assert_eq!(trace(plan).await.0, ["+a", "+c", "-a", "+b", "-c", "-b"]);
    }

    #[tokio::test]
    async fn a_failure_blocks_only_what_needs_it() {
        let mut plan = Plan::new();
        let bad = plan.push(step("bad").locking("lb"));
        let good = plan.push(step("good").locking("lb"));
        plan.push(step("blocked").after(bad));
        plan.push(step("follows").after(good));
        let (_, outcome) = trace(plan).await;
        let done: Vec<_> = outcome.done.iter().map(Step::to_string).collect();
        assert_eq!(done, ["good", "follows"]);
        assert_eq!(outcome.failed.len(), 1);
    }

    #[tokio::test]
    async fn a_job_holds_back_its_lane_and_its_dependants() {
        let mut plan = Plan::new();
        let job = plan.push(step("job").locking("lb"));
        plan.push(step("same lane").locking("lb"));
        plan.push(step("dependant").after(job));
        plan.push(step("free"));
        assert_eq!(trace(plan).await.0, ["+job", "+free", "-job", "-free"]);
    }

    #[test]
    fn withholding_a_step_withholds_its_dependants() {
        let mut plan = Plan::new();
        let first = plan.push(step("first"));
        plan.push(step("free"));
        plan.push(step("second").after(first));
        assert_eq!(plan.withhold(|step| step.summary == "first").to_string(), "first; second");
        assert_eq!(plan.to_string(), "free");
    }
}

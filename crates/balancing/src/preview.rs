//! What the next turn of each object would do. It stores nothing but in the cache.

use std::sync::Arc;

use controller_kit::{Failure, Intent, Preview, Rehearsal};
use futures::{StreamExt, stream};
use provider_sdk::{
    AnyAction, Claim, Concern, Diff, Facts, Frontend, Parting, Plan, Problem, SUCCESSION, Stage,
    State, annotations::APPLIED,
};
use tokio::time::Instant;

use crate::{
    Duty, Kind, Look, Reconciler,
    live::{Source, annotated, enrolled, with_facts},
    policy::{Policy, Standing},
    replacement::as_owner_of_other,
};

/// What is observed can change how the object is read, as its load balancer's type does.
const MOST_READINGS: usize = 3;

impl<K: Kind> Reconciler<K> {
    pub async fn preview(&self, rehearsal: &Rehearsal) -> Vec<Preview> {
        let (cache, mut turns) = (&self.kind.cluster().objects, Vec::new());
        let objects = cache.snapshot();
        let due: Vec<_> = objects.iter().filter_map(|it| Some((it, self.kind.duty(it)?))).collect();
        for &(object, duty) in &due {
            let (subject, object) = (format!("{} {}", K::View::KIND, object.key()), object.clone());
            let look = move |it| self.rehearse(it, object.clone(), duty, rehearsal.as_of);
            turns.push(Preview::patiently(subject, look));
        }
        let (count, mut previews) = (turns.len(), Vec::new());
        let mut turns = stream::iter(turns).buffered(self.workers.into());
        while let Some(preview) = turns.next().await {
            previews.push(preview);
            (rehearsal.progress)(previews.len(), count);
        }
        // Such an object goes with its finalizer, and then needs nothing of the firewall.
        for ((object, _), Preview { notes, problems, failure, .. }) in due.iter().zip(&previews) {
            let is_done =
                notes.is_empty() && failure.is_none() && !problems.iter().any(Problem::is_error);
            if is_done && object.head().deleting && object.head().finalizers.len() == 1 {
                cache.suppose(&object.key(), None);
            }
        }
        previews
    }

    async fn rehearse(
        &self,
        mut preview: Preview,
        object: Arc<K::View>,
        duty: Duty,
        as_of: Instant,
    ) -> Result<Preview, Failure> {
        let look = Look::whole(as_of, &*object);
        match (self.kind.claim(&object), duty) {
            (Claim::Disowned(key), _) => {
                preview.notes.push(format!("{key} is set, so the load balancer is left alone"));
            }
            (Claim::Unclear(problem), _) => preview.problems.push(problem),
            (_, Duty::Ensure) => self.rehearse_ensure(&mut preview, &object, look).await?,
            (_, Duty::Remove) => {
                let is_enrolled = !object.head().deleting && object.head().condition.is_some();
                let object =
                    if is_enrolled { enrolled(&self.kind, &object, true).into() } else { object };
                for view in as_owner_of_other(&*object).into_iter().chain([object]) {
                    self.rehearse_removal(&mut preview, view, look).await?;
                }
            }
        }
        Ok(preview)
    }

    async fn rehearse_removal(
        &self,
        preview: &mut Preview,
        view: Arc<K::View>,
        look: Look,
    ) -> Result<(), Failure> {
        let Diff { state, plan, problems, .. } = self.kind.diff(view, None, look).await?;
        match delay(&state) {
            None if problems.iter().any(Problem::is_error) => {}
            None => preview.steps.extend(intents(&plan)),
            Some(why) => preview.notes.push(why),
        }
        preview.problems.extend(problems);
        Ok(())
    }

    async fn rehearse_ensure(
        &self,
        preview: &mut Preview,
        object: &K::View,
        mut look: Look,
    ) -> Result<(), Failure> {
        let kind = &self.kind;
        look.is_new = !object.head().finalizers.iter().any(|it| it == kind.finalizer(object));
        let mut object = Arc::new(enrolled(kind, object, true));
        for _ in 0..MOST_READINGS {
            let desired = kind.desire(&object, &kind.gather(&object).await?);
            let Diff { state, mut plan, problems, facts, foreseen, .. } =
                kind.diff(object.clone(), Some(desired.wish), look).await?;
            let next = Arc::new(with_facts(&*object, &facts, Source::Observation));
            if std::mem::replace(&mut object, next).fingerprint() != object.fingerprint() {
                continue;
            }
            self.suppose(&object, false);
            preview.problems = [desired.problems, problems].concat();
            preview.notes.extend(delay(&state));
            match state {
                State::Busy(_) => return Ok(()),
                State::Lost(id) => preview.notes.push(format!("load balancer {id} is gone")),
                _ => {}
            }

            let standing = Standing::of(&*object);
            let policy = Policy { standing, drift: self.drift.drift, same_backends: false };
            let held = plan.withhold(|step| !policy.allows(step.concern));
            let why = match standing {
                Standing::Held => "it differed when it was taken over, so this waits for an edit",
                _ => "it was changed outside the cluster, and --drift=report repairs nothing",
            };
            preview.held = (!held.is_empty()).then(|| (why, intents(&held)));
            preview.steps = intents(&plan);
            let mut awaits_balancer = plan.steps().any(|it| it.concern == Concern::Create);
            let mut foreseen = if awaits_balancer { foreseen } else { Vec::new() };
            let begins_replacement =
                plan.steps().any(|it| it.caution.as_deref() == Some(SUCCESSION));
            if begins_replacement {
                let successor = self.rehearse_successor(&object, look).await?;
                let (order, rest): (Vec<_>, _) = intents(&successor.plan)
                    .into_iter()
                    .partition(|it| it.concern == Concern::Create);
                preview.steps.extend::<Vec<_>>(rest);
                preview.problems.extend(successor.problems.into_iter().filter(Problem::is_error));
                (awaits_balancer, foreseen) = (!order.is_empty(), successor.foreseen);
            } else if plan.steps().any(|it| it.caution.is_some()) {
                preview
                    .notes
                    .push("the new load balancer is planned once this one has gone".into());
            }
            self.suppose(&object, awaits_balancer);
            let is_whole = !preview.problems.iter().any(Problem::is_error);
            if let Some((other, parting)) =
                superseded(&*object, begins_replacement).filter(|_| is_whole)
            {
                self.rehearse_removal(preview, other, Look { parting, ..look }).await?;
            }
            preview.steps.extend(foreseen.iter().map(Intent::from));
            return Ok(());
        }
        Err(Failure::Unsettled)
    }

    /// The firewall reads what is stored here.
    fn suppose(&self, object: &K::View, awaits_balancer: bool) {
        let mut object = object.clone();
        object.suppose_new_balancer(awaits_balancer);
        self.kind.cluster().objects.suppose(&object.key(), Some(object.into()));
    }

    /// What builds the successor: the plan of an object that is leaving its load balancer, and has
    /// no other yet.
    async fn rehearse_successor(
        &self,
        object: &K::View,
        look: Look,
    ) -> Result<Diff<AnyAction>, Failure> {
        let mut record = object.record().unwrap_or_else(|| object.new_record());
        (record.replaces, record.fingerprint, record.held) = (record.id.take(), None, false);
        record.stage = Some(Stage::Building(object.fingerprint()));
        let facts = Facts::default().annotate(APPLIED.key, record.encode());
        let leaving = Arc::new(annotated(object, &facts));
        let desired = self.kind.desire(&leaving, &self.kind.gather(&leaving).await?);
        Ok(self.kind.diff(leaving, Some(desired.wish), look).await?)
    }
}

/// The object as the owner of the load balancer that goes at the end of a replacement, be that
/// under way or about to begin.
fn superseded<V: Frontend>(object: &V, is_beginning: bool) -> Option<(Arc<V>, Parting)> {
    let mut record = object.record()?;
    if let Some(other) = as_owner_of_other(object) {
        let is_abandoned = record.stage == Some(Stage::Abandoned);
        return Some((other, if is_abandoned { Parting::Discard } else { Parting::Retire }));
    }

    record.replaces = Some("the successor".into());
    let facts = Facts::default().annotate(APPLIED.key, record.encode());
    is_beginning.then(|| (Arc::new(annotated(object, &facts)), Parting::Retire))
}

fn intents(plan: &Plan<AnyAction>) -> Vec<Intent> {
    plan.steps().map(Intent::from).collect()
}

/// Why steps may be missing.
fn delay(state: &State) -> Option<String> {
    match state {
        State::Waiting(reason) => Some(reason.clone()),
        State::Busy(_) => Some("the cloud is carrying out earlier changes".into()),
        _ => None,
    }
}

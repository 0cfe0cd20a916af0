//! One turn for an object that is being deleted, or no longer wants our load balancer.

use std::{sync::Arc, time::Duration};

use controller_kit::{Failure, Next, Work, until_tick};
use provider_sdk::{Claim, Diff, Facts, Frontend, Outcome, Parting, Problem, State};

use crate::{
    Kind, Look, Reconciler,
    live::Live,
    replacement::as_owner_of_other,
    report::{Verdict, subject},
};

const FAILED: &str = "DeleteLoadBalancerFailed";

pub(crate) enum Progress {
    Gone(Facts),
    Refused(Vec<Problem>),
    Waiting(String),
    /// Look again after this long, or else at once.
    Busy(Option<Duration>),
}

impl<K: Kind> Reconciler<K> {
    pub(crate) async fn remove(
        &self,
        object: &mut Live<'_, K>,
        work: &Work,
    ) -> Result<Next, Failure> {
        if !object.head().deleting && object.head().condition.is_some() {
            object.enrol(true).await?;
        }
        let progress = match self.kind.claim(object) {
            Claim::Managed => self.delete_from_cloud(object, work).await,
            Claim::Unclear(problem) => {
                let message =
                    format!("the load balancer is kept, in case that was meant: {problem}");
                self.kind.cluster().context.events.warning(
                    subject(&**object),
                    "LoadBalancerKept",
                    &message,
                );
                Ok(Progress::Gone(Facts::default()))
            }
            _ => Ok(Progress::Gone(Facts::default())),
        };
        match progress {
            Ok(Progress::Gone(facts)) => {
                if !object.head().deleting {
                    object.set_status(&[], None).await?;
                }
                object.dismiss(&facts).await?;
                self.memories.forget(&work.key);
                // It may have the finalizer of a second product, or want one of that product now.
                Ok(if self.kind.duty(object).is_some() {
                    Next::Pending(Duration::ZERO)
                } else {
                    Next::Done
                })
            }
            Ok(Progress::Refused(problems)) => {
                if let Some(verdict) = Verdict::refused(&problems) {
                    self.publish(object, None, &verdict.warning(FAILED)).await?;
                }
                Ok(Next::Failed)
            }
            Ok(Progress::Waiting(reason)) => {
                self.publish(object, None, &Verdict::waiting(reason)).await?;
                Ok(self.poll(object))
            }
            Ok(Progress::Busy(period)) => {
                self.publish(object, None, &Verdict::busy()).await?;
                Ok(Next::Pending(period.map_or(Duration::ZERO, until_tick)))
            }
            Err(failure) if failure.is_routine() => Err(failure),
            Err(failure) => {
                self.publish(object, None, &Verdict::failed(&failure).warning(FAILED)).await?;
                Err(failure)
            }
        }
    }

    async fn delete_from_cloud(
        &self,
        object: &mut Live<'_, K>,
        work: &Work,
    ) -> Result<Progress, Failure> {
        let look = Look::whole(work.as_of, &**object);
        if let Some(other) = as_owner_of_other(&**object) {
            match self.clear_away(object, other, look).await? {
                Progress::Gone(_) => object.forget_other().await?,
                unfinished => return Ok(unfinished),
            }
        }
        self.clear_away(object, object.view(), look).await
    }

    /// Removes what `view`, which is the object as it is shown to the provider, has in the cloud.
    pub(crate) async fn clear_away(
        &self,
        object: &mut Live<'_, K>,
        view: Arc<K::View>,
        look: Look,
    ) -> Result<Progress, Failure> {
        let Diff { state, mut plan, problems, facts, .. } =
            self.kind.diff(view.clone(), None, look).await?;
        match state {
            _ if problems.iter().any(Problem::is_error) => return Ok(Progress::Refused(problems)),
            State::Waiting(reason) => return Ok(Progress::Waiting(reason)),
            State::Busy(period) => return Ok(Progress::Busy(Some(period))),
            _ => {}
        }
        let is_retained = look.parting == Parting::Retain
            || problems.iter().any(|it| it.key == provider_sdk::annotations::RETAIN.key);
        let reason = if is_retained { "RetainingLoadBalancer" } else { "DeletingLoadBalancer" };
        let events = &self.kind.cluster().context.events;
        for problem in problems {
            events.lasting_warning(subject(&*view), problem.reason, &problem.message);
        }
        let has_steps = !plan.is_empty();
        if has_steps {
            object.confirm_unchanged().await?;
            events.normal(subject(&*view), reason, &plan.to_string());
            let (mut outcome, mut is_pending) = (Outcome::default(), false);
            while let Some(learned) = plan.apply_stage(&mut outcome).await {
                is_pending |= learned.is_pending;
            }
            if let Some((_, error)) = outcome.failed.pop() {
                return Err(error.into());
            }
            if is_pending {
                return Ok(Progress::Busy(None));
            }
        }
        let is_all_gone = !is_retained && view.replaces().is_none();
        if is_all_gone && (has_steps || Verdict::busy().is_shown_on(&*view)) {
            events.normal(
                subject(&*view),
                "DeletedLoadBalancer",
                &format!("deleted what the {} had in the cloud", K::View::KIND),
            );
        }
        Ok(Progress::Gone(facts))
    }
}

//! One turn for a Service that is being deleted, or no longer wants our load balancer.

use std::time::Duration;

use controller_kit::{Failure, Next, Work, until_tick};
use provider_sdk::{Claim, Diff, Facts, Outcome, Owner, State};

use crate::{LbController, report::Verdict, service::LiveService};

const FAILED: &str = "DeleteLoadBalancerFailed";

enum Progress {
    Gone(Facts),
    NotYet(Verdict, Next),
}

impl LbController {
    pub(crate) async fn remove(
        &self,
        service: &mut LiveService<'_>,
        work: &Work,
    ) -> Result<Next, Failure> {
        if !service.deleting && service.condition.is_some() {
            service.enrol(true).await?;
        }
        let progress = match self.balancers.claim(service) {
            Claim::Managed => self.delete_from_cloud(service, work).await,
            Claim::Unclear(problem) => {
                let message =
                    format!("the load balancer is kept, in case that was meant: {problem}");
                self.context.events.warning(&**service, "LoadBalancerKept", &message);
                Ok(Progress::Gone(Facts::default()))
            }
            _ => Ok(Progress::Gone(Facts::default())),
        };
        match progress {
            Ok(Progress::Gone(facts)) => {
                if !service.deleting {
                    service.set_status(&[], None).await?;
                }
                service.dismiss(&facts).await?;
                self.memories.forget(&work.key);
                // It may have the finalizer of a second product, or want one of that product now.
                Ok(if self.duty(service).is_some() {
                    Next::Pending(Duration::ZERO)
                } else {
                    Next::Done
                })
            }
            Ok(Progress::NotYet(verdict, next)) => {
                self.publish(service, None, &verdict).await.map(|()| next)
            }
            Err(failure) if failure.is_routine() => Err(failure),
            Err(failure) => {
                self.publish(service, None, &Verdict::failed(&failure).warning(FAILED)).await?;
                Err(failure)
            }
        }
    }

    async fn delete_from_cloud(
        &self,
        service: &mut LiveService<'_>,
        work: &Work,
    ) -> Result<Progress, Failure> {
        let (view, services, nodes) =
            (service.view(), self.services.snapshot(), self.nodes.snapshot());
        let owner = Owner::new(&view, &services, &nodes, work.as_of);
        let observed = self.balancers.desire_nothing().observe(&owner).await?;
        let Diff { state, mut plan, problems, facts, .. } = observed.diff();
        if let Some(verdict) = Verdict::refused(&problems) {
            return Ok(Progress::NotYet(verdict.warning(FAILED), Next::Failed));
        }
        match state {
            State::Waiting(reason) => {
                return Ok(Progress::NotYet(Verdict::waiting(reason), self.poll(&view)));
            }
            State::Busy(period) => {
                return Ok(Progress::NotYet(Verdict::busy(), Next::Pending(until_tick(period))));
            }
            _ => {}
        }
        let events = &self.context.events;
        for problem in problems {
            events.standing(&*view, problem.reason, &problem.message);
        }
        let has_steps = !plan.is_empty();
        if has_steps {
            service.confirm_unchanged().await?;
            events.normal(&*view, "DeletingLoadBalancer", &plan.to_string());
            let (mut outcome, mut is_pending) = (Outcome::default(), false);
            while let Some(learned) = plan.apply_stage(&mut outcome).await {
                is_pending |= learned.is_pending;
            }
            if let Some((_, error)) = outcome.failed.pop() {
                return Err(error.into());
            }
            if is_pending {
                return Ok(Progress::NotYet(Verdict::busy(), Next::Pending(Duration::ZERO)));
            }
        }
        if has_steps || Verdict::busy().is_shown_on(&view) {
            events.normal(
                &*view,
                "DeletedLoadBalancer",
                "deleted what the Service had in the cloud",
            );
        }
        Ok(Progress::Gone(facts))
    }
}

//! Tells the object's owner what happened: in its status, its condition and Events.

use std::time::Duration;

use controller_kit::{Failure, Next, Subject, until_tick};
use provider_sdk::{Claim, Concern, Frontend, Ingress, Priority, Problem, State, Step};
use tokio::time::Instant;

use crate::{
    Kind, Reconciler,
    live::Live,
    policy::{Policy, Standing},
    replacement::is_building,
};

const SYNC_FAILED: &str = "SyncLoadBalancerFailed";
const NO_BACKENDS: &str = "UnAvailableLoadBalancer";
const LONGEST_MESSAGE: usize = 4000;

/// What a turn found out.
#[derive(Default)]
pub(crate) struct Findings {
    /// `None` if the cloud could not be read.
    pub(crate) state: Option<State>,
    pub(crate) problems: Vec<Problem>,
    pub(crate) cloud_warnings: Vec<Problem>,
    /// The ID of a load balancer that turned out to be gone.
    pub(crate) lost: Option<String>,
    /// We deleted the load balancer, to replace it.
    pub(crate) was_deleted: bool,
    /// The steps that the policy did not allow, and those that had no effect, as text.
    pub(crate) withheld: String,
    pub(crate) futile: String,
    pub(crate) recheck: Option<Duration>,
    /// What the step that failed was about.
    pub(crate) failed: Option<Concern>,
}

/// The LoadBalancerReady condition, and the Warning that goes with it.
pub(crate) struct Verdict {
    ready: Option<bool>,
    pub(crate) reason: &'static str,
    message: String,
    warning: Option<&'static str>,
}

pub(crate) fn subject<V: Frontend>(object: &V) -> Subject {
    let head = object.head();
    Subject::new(V::API_VERSION, V::KIND, Some(head.namespace), head.name, Some(head.uid))
}

pub(crate) fn is_ready(object: &impl Frontend) -> bool {
    object.head().condition.is_some_and(|condition| condition.status == "True")
}

impl Verdict {
    fn new(ready: Option<bool>, reason: &'static str, message: impl AsRef<str>) -> Self {
        Self {
            ready,
            reason,
            message: message.as_ref().chars().take(LONGEST_MESSAGE).collect(),
            warning: None,
        }
    }

    pub(crate) fn warning(self, reason: &'static str) -> Self {
        Self { warning: Some(reason), ..self }
    }

    pub(crate) fn waiting(reason: String) -> Self {
        Self::new(Some(false), "Provisioning", reason)
    }

    pub(crate) fn busy() -> Self {
        Self::waiting("the cloud is carrying out the changes".into())
    }

    pub(crate) fn failed(failure: &Failure) -> Self {
        Self::new(Some(false), "SyncFailed", failure.summary())
    }

    pub(crate) fn refused(problems: &[Problem]) -> Option<Self> {
        let errors: Vec<_> = problems.iter().filter(|problem| problem.is_error()).collect();
        let reason = errors.first()?.reason;
        let message = errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
        Some(Self::new(Some(false), reason, message).warning(if reason == NO_BACKENDS {
            reason
        } else {
            SYNC_FAILED
        }))
    }

    pub(crate) fn hands_off(claim: &Claim) -> Option<Self> {
        match claim {
            Claim::Disowned(key) => Some(Self::new(
                None,
                "Disowned",
                format!("{key} is set, so the load balancer is left alone"),
            )),
            Claim::Unclear(problem) => Self::refused(std::slice::from_ref(problem)),
            _ => None,
        }
    }

    pub(crate) fn status(&self) -> &'static str {
        match self.ready {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        }
    }

    /// With the ID of the load balancer that the object holds.
    pub(crate) fn message_for(&self, object: &impl Frontend) -> String {
        let record = object.record().unwrap_or_default();
        let id = if is_building(object) { &record.replaces } else { &record.id };
        record.noted_in(&self.message, id.as_deref().filter(|_| self.ready.is_some()))
    }

    pub(crate) fn is_shown_on(&self, object: &impl Frontend) -> bool {
        object.head().condition.is_some_and(|shown| {
            shown.status == self.status()
                && shown.reason == self.reason
                && shown.message == self.message_for(object)
        })
    }

    /// `None` leaves the condition as it is.
    fn of(
        noun: &str,
        findings: &Findings,
        standing: Standing,
        failure: Option<&Failure>,
        is_sweep: bool,
    ) -> Option<Self> {
        let Findings { state, problems, withheld, futile, failed, .. } = findings;
        if let Some(refusal) =
            Self::refused(problems).filter(|_| state.is_some() || standing == Standing::Edited)
        {
            return Some(refusal);
        }
        if let Some(failure) = failure {
            // A sweep that cannot read says nothing about a load balancer, so all stay as they are.
            let is_no_news = standing != Standing::Edited
                && (failure.is_routine() || (is_sweep && failed.is_none()));
            return match failure {
                Failure::Stale => None,
                _ if is_no_news => None,
                _ if failure.is_routine() => Some(Self::waiting(failure.summary())),
                _ if *failed == Some(Concern::Backends) => {
                    Some(Self::failed(failure).warning("UpdateLoadBalancerFailed"))
                }
                _ => Some(Self::failed(failure).warning(SYNC_FAILED)),
            };
        }
        let noting = |ready, reason, message: String| {
            Self::new(Some(ready), reason, message).warning(reason)
        };
        Some(match state.as_ref()? {
            State::Waiting(reason) => Self::waiting(reason.clone()),
            State::Busy(_) if standing == Standing::Edited => Self::busy(),
            State::Lost(id) => noting(
                false,
                "LoadBalancerLost",
                format!(
                    "load balancer {id} is gone; --drift=report makes no new one until the {noun} is edited"
                ),
            ),
            State::Serving(_) if !withheld.is_empty() && standing == Standing::Held => noting(
                true,
                "ChangesHeld",
                format!(
                    "the load balancer differed from the {noun} when it was taken over; the next edit of the {noun} will {withheld}"
                ),
            ),
            State::Serving(_) if !withheld.is_empty() => noting(
                true,
                "DriftDetected",
                format!(
                    "the load balancer was changed outside the cluster; a repair would {withheld}"
                ),
            ),
            State::Serving(_) if !futile.is_empty() => noting(
                true,
                "SettingNotKept",
                format!("the cloud accepted this and did not keep it: {futile}"),
            ),
            State::Serving(_) => {
                Self::new(Some(true), "Ready", format!("the load balancer matches the {noun}"))
            }
            _ => return None,
        })
    }
}

impl<K: Kind> Reconciler<K> {
    pub(crate) async fn report(
        &self,
        object: &mut Live<'_, K>,
        findings: Findings,
        result: Result<(), Failure>,
        priority: Priority,
    ) -> Result<Next, Failure> {
        if let Err(Failure::Stale) = result {
            return Err(Failure::Stale);
        }
        // Until the cloud has been read, the object may have been read with a wrong default.
        let warnings =
            findings.problems.iter().filter(|it| !it.is_error() && findings.state.is_some());
        for problem in warnings.chain(&findings.cloud_warnings) {
            self.kind.cluster().context.events.lasting_warning(
                subject(&**object),
                problem.reason,
                &problem.to_string(),
            );
        }
        let standing = Standing::of(&**object);
        let ingress = addresses(&**object, &findings, standing);
        match Verdict::of(
            K::View::KIND,
            &findings,
            standing,
            result.as_ref().err(),
            priority == Priority::Background,
        ) {
            Some(verdict) => self.publish(object, ingress, &verdict).await?,
            None if ingress.as_ref().is_some_and(Vec::is_empty) => {
                let verdict =
                    Verdict::waiting("the load balancer is gone, and is being made again".into());
                self.publish(object, ingress, &verdict).await?;
            }
            None => {}
        }
        result?;

        match findings.state {
            Some(State::Waiting(_)) => return Ok(self.poll(object)),
            Some(State::Busy(period)) => return Ok(Next::Pending(until_tick(period))),
            _ => {}
        }
        self.memories.with(&**object, |memory| memory.waiting_since = None);
        let is_serving = matches!(findings.state, Some(State::Serving(_)));
        if !is_serving
            || !findings.withheld.is_empty()
            || findings.problems.iter().any(Problem::is_error)
        {
            return Ok(findings.recheck.map_or(Next::Idle, Next::Recheck));
        }
        object.mark_applied().await?;
        if standing == Standing::Edited {
            let addresses = object
                .head()
                .addresses
                .iter()
                .map(Ingress::to_string)
                .collect::<Vec<_>>()
                .join(" and ");
            self.kind.cluster().context.events.normal(
                subject(&**object),
                K::WORDS.ensured,
                &format!("serving at {addresses}"),
            );
        }
        Ok(findings.recheck.map_or(Next::Done, Next::Recheck))
    }

    /// `ingress: None` keeps the addresses.
    pub(crate) async fn publish(
        &self,
        object: &mut Live<'_, K>,
        ingress: Option<Vec<Ingress>>,
        verdict: &Verdict,
    ) -> Result<(), Failure> {
        let is_news = !verdict.is_shown_on(&**object);
        object
            .set_status(&ingress.unwrap_or_else(|| object.head().addresses.to_vec()), Some(verdict))
            .await?;
        match verdict.warning {
            Some(reason) if is_news => self.kind.cluster().context.events.warning(
                subject(&**object),
                reason,
                &verdict.message,
            ),
            Some(reason) => self.kind.cluster().context.events.lasting_warning(
                subject(&**object),
                reason,
                &verdict.message,
            ),
            None => {}
        }
        Ok(())
    }

    /// Says that a step was taken, unless it is simply what an edit asked for.
    pub(crate) fn announce(
        &self,
        object: &K::View,
        step: &Step<()>,
        policy: Policy,
        lost: Option<&str>,
    ) {
        let (events, is_drift) =
            (&self.kind.cluster().context.events, policy.is_drift(step.concern));
        if is_drift {
            self.metrics.repaired();
        }
        match (step.concern, lost, &step.caution) {
            (_, _, Some(caution)) => events.warning(
                subject(object),
                "ReplacingLoadBalancer",
                &format!("{caution}: {step}"),
            ),
            (Concern::Create, Some(id), _) => {
                let message = format!(
                    "load balancer {id} was deleted outside the cluster, so a new one was made"
                );
                events.warning(subject(object), "LoadBalancerRecreated", &message);
            }
            _ if is_drift => events.warning(
                subject(object),
                "DriftRepaired",
                &format!("undid a change made outside the cluster: {step}"),
            ),
            (Concern::Backends, ..) => {
                events.normal(subject(object), "UpdatedLoadBalancer", &step.to_string())
            }
            _ => tracing::info!("done: {step}"),
        }
    }

    /// Looks often at first, and then as befits something that takes minutes.
    pub(crate) fn poll(&self, object: &K::View) -> Next {
        let since =
            self.memories.with(object, |it| *it.waiting_since.get_or_insert_with(Instant::now));
        Next::Pending(until_tick(Duration::from_secs(match since.elapsed().as_secs() {
            0..10 => 1,
            10..300 => 5,
            _ => 30,
        })))
    }
}

/// The addresses to publish, or `None` to keep those that are there.
fn addresses(
    object: &impl Frontend,
    findings: &Findings,
    standing: Standing,
) -> Option<Vec<Ingress>> {
    if is_building(object) {
        return None;
    }
    let Some(State::Serving(addresses)) = &findings.state else {
        return (findings.lost.is_some() || findings.was_deleted).then(Vec::new);
    };
    // A new ipMode reroutes traffic inside the cluster, so like any setting it waits for an edit.
    let may_change_mode =
        standing == Standing::Edited && !findings.problems.iter().any(Problem::is_error);
    let as_published = |address: &Ingress| {
        let published =
            object.head().addresses.iter().find(|it| it.to_string() == address.to_string());
        published.filter(|_| !may_change_mode).unwrap_or(address).clone()
    };
    Some(addresses.iter().map(as_published).collect())
}

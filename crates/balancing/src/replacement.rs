//! The order of a replacement: the new load balancer is made, then published, and only then is
//! the old one removed. The record names both meanwhile, so any leader can carry on.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use controller_kit::Failure;
use provider_sdk::{
    Frontend, Parting, Problem, Record, Stage, State,
    annotations::{ALLOW_REPLACE, APPLIED},
};

use crate::{
    Kind, Look, Reconciler,
    live::Live,
    removal::Progress,
    report::{Findings, Verdict, subject},
};

/// The object as the owner of the other load balancer that its record names, if it names two.
pub(crate) fn as_owner_of_other<V: Frontend>(object: &V) -> Option<Arc<V>> {
    let mut record = object.record().filter(|it| it.replaces.is_some())?;
    std::mem::swap(&mut record.id, &mut record.replaces);
    let mut view = object.clone();
    view.marks_mut().annotations.insert(APPLIED.key.into(), record.encode());
    Some(Arc::new(view))
}

/// Whether the status must keep the old load balancer's addresses.
pub(crate) fn is_building(object: &impl Frontend) -> bool {
    matches!(object.record().and_then(|it| it.stage), Some(Stage::Building(_)))
}

/// The addresses in the status, in the form of [`Record::leaving`].
pub(crate) fn published(object: &impl Frontend) -> Vec<String> {
    let addresses = object.head().addresses.iter().map(ToString::to_string);
    Vec::from_iter(BTreeSet::from_iter(addresses))
}

impl<K: Kind> Live<'_, K> {
    /// The status and the record take two writes, and a crash or an edit can come between them. Once
    /// clients have been given the new address, there is no way back.
    pub(crate) async fn notice_publication(&mut self) -> Result<(), Failure> {
        let Some(mut record) = self.record().filter(|_| is_building(&**self)) else {
            return Ok(());
        };
        let now = published(&**self);
        if now.is_empty() || record.leaving.as_ref().is_none_or(|before| *before == now) {
            return Ok(());
        }
        record.stage = Some(Stage::Published);
        self.put_record(&record).await
    }
    /// Goes back to the old load balancer if an edit has made the unpublished one unfit, and says
    /// whether it did.
    pub(crate) async fn abandon_if_unfit(&mut self, problems: &[Problem]) -> Result<bool, Failure> {
        let is_edited = |record: &Record| matches!(&record.stage, Some(Stage::Building(asked)) if *asked != self.fingerprint());
        let is_unfit = problems.iter().any(|it| it.is_error() && it.reason == "ReplacementNeeded");
        let Some(mut record) = self.record().filter(|it| is_unfit && is_edited(it)) else {
            return Ok(false);
        };
        std::mem::swap(&mut record.id, &mut record.replaces);
        (record.stage, record.made) = (Some(Stage::Abandoned), false);
        self.put_record(&record).await.map(|()| true)
    }

    pub(crate) async fn forget_other(&mut self) -> Result<(), Failure> {
        let Some(mut record) = self.record() else { return Ok(()) };
        (record.replaces, record.stage, record.leaving) = (None, None, None);
        self.put_record(&record).await
    }
}

impl<K: Kind> Reconciler<K> {
    /// Takes a replacement as far as it can go, after a turn that left no step to take. Says
    /// whether it has ended.
    pub(crate) async fn advance_replacement(
        &self,
        object: &mut Live<'_, K>,
        findings: &mut Findings,
        look: Look,
    ) -> Result<bool, Failure> {
        let Some(mut record) = object.record().filter(|it| it.replaces.is_some()) else {
            return Ok(false);
        };
        let is_whole =
            findings.withheld.is_empty() && !findings.problems.iter().any(Problem::is_error);
        let consents = object.allows_replacement();
        let parting = match (&record.stage, &findings.state) {
            (_, Some(State::Busy(_))) => return Ok(false),
            (Some(Stage::Abandoned), _) => Parting::Discard,
            (Some(Stage::Published), Some(State::Serving(_))) => Parting::Retire,
            (_, Some(State::Serving(_))) if is_whole && !consents => {
                let advice = "it was withdrawn before the new load balancer was published; set it again, or take the edit back";
                findings.problems.push(
                    Problem::error(ALLOW_REPLACE.key, advice).with_reason("ReplacementNeeded"),
                );
                return Ok(false);
            }
            (_, Some(State::Serving(addresses))) if is_whole => {
                let verdict = Verdict::waiting("the old load balancer is being removed".into());
                self.publish(object, Some(addresses.clone()), &verdict).await?;
                record.stage = Some(Stage::Published);
                object.put_record(&record).await?;
                Parting::Retire
            }
            _ => return Ok(false),
        };
        let Some(other) = as_owner_of_other(&**object) else { return Ok(false) };
        match self.clear_away(object, other, Look { parting, ..look }).await? {
            Progress::Gone(_) => {
                let message = format!(
                    "{} serves the {}, which has left {}",
                    record.id.unwrap_or_default(),
                    K::View::KIND,
                    record.replaces.unwrap_or_default()
                );
                let events = &self.kind.cluster().context.events;
                events.normal(subject(&**object), "ReplacementEnded", &message);
                return object.forget_other().await.map(|()| true);
            }
            Progress::Refused(problems) => findings.problems.extend(problems),
            Progress::Waiting(reason) => findings.state = Some(State::Waiting(reason)),
            Progress::Busy(period) => {
                findings.state = Some(State::Busy(period.unwrap_or(Duration::from_millis(200))));
            }
        }
        Ok(false)
    }
}

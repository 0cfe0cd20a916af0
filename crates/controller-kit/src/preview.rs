//! What a controller would do, said without doing it.

use std::time::Duration;

use provider_sdk::{Change, Concern, ErrorKind, Operation, Problem, Step};
use tokio::time::Instant;

use crate::Failure;

/// How often a read is made again while the rate limit has no room.
const MOST_WAITS: usize = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// One run of [`Controller::preview`](crate::Controller::preview).
#[non_exhaustive]
pub struct DryRun {
    /// Reads that began at or after this moment are fresh enough.
    pub as_of: Instant,
    /// Is told how many objects are done, and how many there are.
    pub progress: Box<dyn Fn(usize, usize) + Send + Sync>,
}

/// What would happen to one thing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Preview {
    /// Such as `Service default/web`.
    pub subject: String,
    pub steps: Vec<Intent>,
    /// The steps that would not be taken, with the reason.
    pub held: Option<(&'static str, Vec<Intent>)>,
    pub problems: Vec<Problem>,
    /// Why no step can be named now, or what follows those that are.
    pub notes: Vec<String>,
    /// Why the cloud could not be compared.
    pub failure: Option<String>,
}

/// A step without its action, so that it cannot be run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Intent {
    pub concern: Concern,
    pub summary: String,
    pub changes: Vec<Change>,
    /// Each setting of what it makes, and its value.
    pub fields: Vec<(String, String)>,
    pub caution: Option<String>,
    /// It makes something.
    pub is_creation: bool,
    /// It deletes something, closes a port or costs an address.
    pub is_destructive: bool,
}

impl DryRun {
    pub fn new(as_of: Instant, progress: impl Fn(usize, usize) + Send + Sync + 'static) -> Self {
        Self { as_of, progress: Box::new(progress) }
    }
}

impl Preview {
    pub fn of(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..Self::default() }
    }

    /// What `describe` makes of the subject, or why it cannot say. Where a controller would go back to
    /// its queue for the rate limit, this waits.
    pub async fn patiently<F: Future<Output = Result<Self, Failure>>>(
        subject: String,
        describe: impl Fn(Self) -> F,
    ) -> Self {
        let mut waits = 0..MOST_WAITS;
        loop {
            match describe(Self::of(&subject)).await {
                Ok(preview) => return preview,
                Err(Failure::Cloud(error))
                    if error.kind() == ErrorKind::Throttled && waits.next().is_some() =>
                {
                    let pause = error.retry_after().unwrap_or(Duration::from_secs(1));
                    tokio::time::sleep(pause.min(LONGEST_WAIT)).await;
                }
                Err(failure) => {
                    return Self { failure: Some(failure.summary()), ..Self::of(subject) };
                }
            }
        }
    }
}

impl Intent {
    pub fn new(concern: Concern, summary: impl Into<String>, changes: Vec<Change>) -> Self {
        let (is_creation, is_destructive) =
            (concern == Concern::Create, concern == Concern::Delete);
        let (summary, fields, caution) = (summary.into(), Vec::new(), None);
        Self { concern, summary, changes, fields, caution, is_creation, is_destructive }
    }
}

impl<A> From<&Step<A>> for Intent {
    fn from(step: &Step<A>) -> Self {
        Self {
            concern: step.concern,
            summary: step.summary(),
            changes: step.changes.clone(),
            fields: step.fields.clone(),
            caution: step.caution.clone(),
            is_creation: step.operation == Operation::Create,
            is_destructive: step.is_destructive(),
        }
    }
}

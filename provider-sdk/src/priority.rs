tokio::task_local! {
    static CURRENT: Priority;
}

/// How urgent the work at hand is, from least to most.
///
/// It travels with the task, so a provider needs no parameter for it and the cloud client can
/// still keep other work from spending what users' edits need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A sweep: nothing is known to have changed.
    Background,
    /// One change that concerns every object, such as a Node that joins.
    FanOut,
    /// A user's edit, creation or deletion, or a change of endpoints.
    Foreground,
}

impl Priority {
    /// The priority of the running task: foreground unless a [`scope`](Self::scope) says otherwise.
    pub fn current() -> Self {
        CURRENT.try_with(|priority| *priority).unwrap_or(Self::Foreground)
    }

    /// Runs `work` at this priority. A task that it spawns does not inherit that.
    pub async fn scope<F: Future>(self, work: F) -> F::Output {
        CURRENT.scope(self, work).await
    }
}

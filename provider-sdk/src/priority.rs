tokio::task_local! {
    static CURRENT: Priority;
}

/// Whether somebody waits for the work at hand.
///
/// It travels with the task, so a provider needs no parameter for it and the cloud client can
/// still keep sweeps from spending what users' changes need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Background,
    Foreground,
}

impl Priority {
    /// The priority of the running task: foreground unless a [`scope`](Self::scope) says otherwise.
    pub fn current() -> Self {
        CURRENT.try_with(|priority| *priority).unwrap_or(Self::Foreground)
    }

    pub async fn scope<F: Future>(self, work: F) -> F::Output {
        CURRENT.scope(self, work).await
    }
}

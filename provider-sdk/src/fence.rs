use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Says whether this replica may start a write. The election moves it; every client asks it.
///
/// It holds a deadline rather than a flag, so a process that was frozen past its Lease is
/// stopped before any task has had the chance to notice.
#[derive(Clone, Debug)]
pub struct Fence(Arc<Mutex<Position>>);

#[derive(Debug)]
enum Position {
    Closed,
    OpenUntil(Instant),
    Open,
}

impl Fence {
    /// One that allows no write. Its clones move with it.
    pub fn closed() -> Self {
        Self(Arc::new(Mutex::new(Position::Closed)))
    }

    /// Allows writes without a deadline, for a process that runs with no election.
    pub fn open(&self) {
        *self.0.lock() = Position::Open;
    }

    /// Allows writes until the deadline.
    pub fn open_until(&self, deadline: Instant) {
        *self.0.lock() = Position::OpenUntil(deadline);
    }

    /// Allows no more writes.
    pub fn close(&self) {
        *self.0.lock() = Position::Closed;
    }

    /// Whether a write may start now.
    pub fn allows_writes(&self) -> bool {
        match *self.0.lock() {
            Position::Closed => false,
            Position::OpenUntil(deadline) => Instant::now() < deadline,
            Position::Open => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn shuts_by_itself_at_the_deadline() {
        let fence = Fence::closed();
        assert!(!fence.allows_writes());
        fence.open_until(Instant::now() + Duration::from_secs(3600));
        assert!(fence.clone().allows_writes());
        fence.open_until(Instant::now());
        assert!(!fence.allows_writes());
    }
}

//! The rate limits of one token: so many calls in any minute, and in any hour.

use std::{collections::VecDeque, time::Duration};

use axum::http::HeaderMap;
use tokio::time::Instant;

use super::{Behaviour, account::Refusal};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// When each call of the last hour came.
#[derive(Default)]
pub(super) struct Usage(VecDeque<Instant>);

impl Usage {
    pub(super) fn spend(
        &mut self,
        limits: &Behaviour,
        headers: &mut HeaderMap,
    ) -> Result<(), Refusal> {
        while self.0.pop_front_if(|came| came.elapsed() >= HOUR).is_some() {}
        let seconds_left =
            |came: &Instant, window: Duration| window.saturating_sub(came.elapsed()).as_secs() + 1;
        let filling_minute =
            self.0.len().checked_sub(limits.calls_per_minute).and_then(|index| self.0.get(index));
        let minute_frees_in =
            filling_minute.filter(|it| it.elapsed() < MINUTE).map(|it| seconds_left(it, MINUTE));
        let is_admitted = minute_frees_in.is_none() && self.0.len() < limits.calls_per_hour;
        if is_admitted {
            self.0.push_back(Instant::now());
        }
        let now = crate::clock::now().as_second().unsigned_abs();
        let reset = now + self.0.front().map_or(0, |oldest| seconds_left(oldest, HOUR));
        headers.insert("ratelimit-limit", limits.calls_per_hour.into());
        headers.insert(
            "ratelimit-remaining",
            limits.calls_per_hour.saturating_sub(self.0.len()).into(),
        );
        headers.insert("ratelimit-reset", reset.into());
        if let Some(seconds) = minute_frees_in {
            headers.insert("retry-after", seconds.into());
        }
        if is_admitted { Ok(()) } else { Err(Refusal::new(429, "the rate limit is used up")) }
    }
}

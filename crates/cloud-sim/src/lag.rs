//! A data plane that follows the API late.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use tokio::time::Instant;

use crate::traffic::Pool;

/// The pools that the API shows or lately showed, each of which has one backend.
#[derive(Default)]
pub(crate) struct Lag(BTreeMap<(IpAddr, String, Vec<IpAddr>), Entry>);

struct Entry {
    pool: Pool,
    from: Instant,
    until: Option<Instant>,
}

impl Lag {
    /// The pools in force, given those that the API shows now. One that comes or goes does so after
    /// `lag`, and a new one with a health check waits for `health_delay` besides.
    pub(crate) fn apply(
        &mut self,
        shown: Vec<Pool>,
        lag: Duration,
        health_delay: Duration,
        now: Instant,
    ) -> Vec<Pool> {
        for entry in self.0.values_mut() {
            entry.until.get_or_insert(now + lag);
        }
        for pool in shown {
            let key = (pool.address, pool.name.clone(), pool.backends.clone());
            let wait = lag + if pool.check.is_some() { health_delay } else { Duration::ZERO };
            let from = self.0.get(&key).map_or(now + wait, |known| known.from);
            self.0.insert(key, Entry { pool, from, until: None });
        }
        self.0.retain(|_, entry| entry.until.is_none_or(|until| until > now));
        self.0.values().filter(|entry| entry.from <= now).map(|entry| entry.pool.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::Check;

    fn pool(number: u8, is_checked: bool) -> Pool {
        let (interval, timeout) = Default::default();
        let check = Check {
            port: 80,
            path: None,
            interval,
            timeout,
            passes_to_enter: 1,
            failures_to_leave: 1,
        };
        Pool {
            address: [192, 0, 2, 1].into(),
            name: number.to_string(),
            listeners: Vec::new(),
            backends: vec![[10, 0, 0, number].into()],
            check: is_checked.then_some(check),
        }
    }

    #[test]
    fn additions_and_removals_are_late_and_a_checked_backend_is_later_still() {
        let (mut lag, began, seconds) = (Lag::default(), Instant::now(), Duration::from_secs);
        for (second, is_shown, in_force) in [
            (0, true, ""),
            (9, true, ""),
            (10, true, "1"),
            (39, true, "1"),
            (40, true, "12"),
            (50, false, "12"),
            (59, false, "12"),
            (60, false, ""),
            (61, true, ""),
        ] {
            let shown = if is_shown { vec![pool(1, false), pool(2, true)] } else { Vec::new() };
            let pools = lag.apply(shown, seconds(10), seconds(30), began + seconds(second));
            assert_eq!(pools.iter().map(|it| &*it.name).collect::<String>(), in_force, "{second}");
        }
    }
}

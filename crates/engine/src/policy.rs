//! Which steps of a plan may be taken, and what they mean.

use provider_sdk::Concern;

/// How an object stands against the settings that were last applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Baseline {
    /// It is new, or a user has changed it: differences are what they asked for.
    #[default]
    Edited,
    /// It was applied as it is: differences were made in the cloud.
    Applied,
    /// Another controller built its load balancer: differences may be deliberate.
    Held,
}

/// What decides whether a difference is acted on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    pub baseline: Baseline,
    pub(crate) repairs_drift: bool,
    /// The cluster asks for the backends that the load balancer last matched.
    pub(crate) same_backends: bool,
}

impl Policy {
    /// Whether a step undoes something that was done in the cloud.
    pub fn is_drift(self, concern: Concern) -> bool {
        match (self.baseline, concern) {
            (Baseline::Edited, _) | (_, Concern::Marks) => false,
            (_, Concern::Backends) => self.same_backends,
            (Baseline::Applied, _) | (Baseline::Held, Concern::Create) => true,
            (Baseline::Held, _) => false,
        }
    }

    pub(crate) fn allows(self, concern: Concern) -> bool {
        if self.is_drift(concern) {
            return self.repairs_drift;
        }
        self.baseline != Baseline::Held || !changes_settings(concern)
    }
}

/// Whether a step does more than follow the cluster and keep the marks.
pub(crate) fn changes_settings(concern: Concern) -> bool {
    !matches!(concern, Concern::Backends | Concern::Marks)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn who_may_change_what() {
        use {Baseline::*, Concern::*};
        let all = [Create, Settings, Backends, Marks, Delete];
        for (baseline, repairs_drift, same_backends, allowed) in [
            (Edited, false, true, &all[..]),
            (Applied, true, true, &all),
            (Applied, false, true, &[Marks]),
            (Applied, false, false, &[Backends, Marks]),
            (Held, true, true, &[Create, Backends, Marks]),
            (Held, false, false, &[Backends, Marks]),
        ] {
            let policy = Policy { baseline, repairs_drift, same_backends };
            let found: Vec<_> = all.into_iter().filter(|it| policy.allows(*it)).collect();
            assert_eq!(found, allowed, "{policy:?}");
        }
    }
}

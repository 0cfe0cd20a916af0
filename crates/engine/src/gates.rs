//! When a pod's readiness gate opens: only on evidence that it can get traffic, or never will.

use std::collections::BTreeMap;

use provider_sdk::{Gate, PodState, Problem};

/// The reason that Alibaba's CCM gives. No other vendor has one.
const OPEN: &str = "ServerRegistered";

/// A gate for each pod, by the group in which it has come least far.
pub(crate) fn gates(pods: &[(String, PodState)]) -> Vec<Gate> {
    let mut slowest = BTreeMap::new();
    for (pod, state) in pods {
        let known = slowest.entry(pod).or_insert(state);
        *known = state.max(known);
    }
    slowest.into_iter().map(|(pod, state)| gate(pod, state)).collect()
}

/// Tells the object's owner too, since every rollout waits until this is mended.
pub(crate) fn unreadable_health(pods: &[(String, PodState)]) -> Option<Problem> {
    let why = pods.iter().find_map(|(_, state)| match state {
        PodState::HealthUnknown(why) => Some(why),
        _ => None,
    })?;
    let message = format!("readiness gates stay shut, since health cannot be read: {why}");
    Some(Problem::warning("credentials", message).with_reason("HealthUnknown"))
}

fn gate(pod: &str, state: &PodState) -> Gate {
    let open = |reason, message: &str| Gate::new(pod, true, reason, message);
    let shut = |reason, message: String| Gate::new(pod, false, reason, message);
    match state {
        PodState::NotABackend => {
            open("NotABackend", "the load balancer does not send straight to the pod")
        }
        PodState::NoRoom => {
            open("BackendLimitReached", "the load balancer has no room for the pod")
        }
        PodState::Registered => {
            open(OPEN, "the pod is registered, and no health check looks at it")
        }
        PodState::Healthy => open(OPEN, "the pod passes the load balancer's health checks"),
        PodState::Checking(place) => shut(
            "HealthCheckPending",
            format!("the health check of {place} has not passed the pod yet"),
        ),
        PodState::HealthUnknown(why) => {
            shut("HealthUnknown", format!("the pod's health cannot be read: {why}"))
        }
        PodState::Unhealthy(place) => {
            shut("HealthCheckFailing", format!("the pod fails the health check of {place}"))
        }
        PodState::NoListener => {
            shut("ListenerPending", "no listener leads to the pod's group yet".into())
        }
        PodState::NotRegistered(group) => shut(
            "ServerNotRegistered",
            format!(
                "group {group} lacks the pod; if that lasts, see the condition LoadBalancerReady"
            ),
        ),
        PodState::NoInterface => {
            shut("ServerInvalidServer", "no ENI in the VPC has the pod's address".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_opens_only_when_every_group_gives_evidence() {
        use PodState::*;
        for (states, is_open, reason) in [
            (vec![Healthy], true, OPEN),
            (vec![Registered], true, OPEN),
            (vec![NotABackend], true, "NotABackend"),
            (vec![NotABackend, Healthy], true, OPEN),
            (vec![Healthy, HealthUnknown("forbidden".into())], false, "HealthUnknown"),
            (vec![Registered, Checking("tcp:80".into())], false, "HealthCheckPending"),
            (vec![Unhealthy("tcp:80".into()), Healthy], false, "HealthCheckFailing"),
            (vec![Healthy, NotRegistered("web".into())], false, "ServerNotRegistered"),
            (vec![NoListener], false, "ListenerPending"),
        ] {
            let pods: Vec<_> = states.iter().map(|it| ("web-1".to_owned(), it.clone())).collect();
            let found: Vec<_> = gates(&pods).iter().map(|it| (it.is_open, it.reason)).collect();
            assert_eq!(found, [(is_open, reason)], "{states:?}");
        }
    }
}

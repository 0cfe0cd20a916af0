//! What the listeners' health checks say of the pods that wait for a gate or are replaced, and of
//! the members of an instance that is to replace another.

use std::{collections::BTreeSet, net::IpAddr};

use futures::future::join_all;
use serde_json::{Value, json};

use super::{
    attributes::HEALTH_ENABLED,
    desire::Desired,
    groups::WantedGroup,
    model::{Group, Kind, Listener, Member, Server, field, items, number},
    read::Observed,
};
use crate::api::Api;

/// From best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    /// No check will ever pass it.
    Unchecked,
    Passing,
    /// No check has ended yet.
    Pending,
    /// The call failed, in these words.
    Unknown(String),
    /// With the cloud's reason, if it gives one.
    Failing(String),
}

/// One listener's view of its members.
pub(super) struct Report {
    /// Each member's ID, address and port.
    listed: Vec<(String, Option<IpAddr>, u16, Health)>,
    others: Health,
}

/// Which listeners are asked, beyond those that check a waiting pod or a group that is swapped.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub(super) is_for_all: bool,
    /// Listeners are being made one by one. To ask all of them after each would cost their square.
    pub(super) is_building: bool,
}

impl Report {
    pub(super) fn of_all(health: Health) -> Self {
        Self { listed: Vec::new(), others: health }
    }

    pub(super) fn of(&self, server: &Server) -> &Health {
        let wanted = server.ip.parse().ok();
        // The member of a range has no port of its own.
        let rows = self.listed.iter().filter(|(id, ip, port, _)| {
            (if server.ip.is_empty() { *id == server.id } else { *ip == wanted })
                && (*port == server.port || server.port == 0)
        });
        rows.map(|(.., health)| health).max().unwrap_or(&self.others)
    }
}

/// Whether the group has several pods, all of which are to make way for others.
fn is_swapped(group: &Group, pods: &BTreeSet<IpAddr>) -> bool {
    let leaves = |it: &Member| it.server.ip.parse().is_ok_and(|ip| !pods.contains(&ip));
    !pods.is_empty() && group.members.len() > 1 && group.members.iter().all(leaves)
}

/// A report for each listener that needs one, at one call each. A call that fails must not keep
/// backends from changing, so it is only reported.
pub(super) async fn read(
    api: &Api,
    Observed { names, layout, .. }: &Observed,
    desired: &Desired,
    scope: Scope,
) -> Vec<Option<Report>> {
    let kind = names.kind;
    let pods = desired.groups.iter().flat_map(WantedGroup::pod_addresses).collect();
    let report = async |listener: &Listener| {
        let group = layout.groups.iter().find(|group| group.id == listener.group)?;
        let mut addresses = group.members.iter().filter_map(|it| it.server.ip.parse().ok());
        let has_waiting = addresses.any(|ip| desired.waiting.contains_key(&ip));
        let is_needed = has_waiting
            || is_swapped(group, &pods)
            || (scope.is_for_all && !group.members.is_empty());
        if !(checks(kind, listener, group) && is_needed) {
            return None;
        }
        if scope.is_building {
            return Some(Report::of_all(Health::Pending));
        }
        let (action, filter) = match kind {
            Kind::Clb => (
                "DescribeHealthStatus",
                json!({
                    "LoadBalancerId": layout.instance.as_ref()?.id,
                    "ListenerPort": listener.at.first, "ListenerProtocol": listener.at.protocol,
                }),
            ),
            Kind::Nlb => ("GetListenerHealthStatus", json!({"ListenerId": listener.id})),
        };
        Some(match (api.read(kind.product(), action, filter).await, kind) {
            (Ok(reply), Kind::Clb) => of_clb(&reply),
            (Ok(reply), Kind::Nlb) => of_nlb(&reply, &group.id),
            (Err(error), _) => Report::of_all(Health::Unknown(error.summary())),
        })
    };
    join_all(Vec::from_iter(layout.listeners.iter().map(report))).await
}

fn checks(kind: Kind, listener: &Listener, group: &Group) -> bool {
    let own = |name| listener.attributes.get(name).map(String::as_str);
    let is_on = match (kind, listener.at.protocol.as_str()) {
        (Kind::Nlb, _) => group.attributes.get(HEALTH_ENABLED).is_some_and(|it| it == "true"),
        (Kind::Clb, "tcp" | "udp") => own("HealthCheckSwitch") != Some("off"),
        (Kind::Clb, _) => own("HealthCheck") == Some("on"),
    };
    is_on && !listener.is_stopped && listener.redirects_to.is_none()
}

/// A CLB lists every member.
fn of_clb(reply: &Value) -> Report {
    let row = |it: &Value| {
        let health = match field(it, "ServerHealthStatus").as_str() {
            "normal" => Health::Passing,
            "abnormal" => Health::Failing(String::new()),
            _ => Health::Pending,
        };
        let ip = field(it, "EniHost").parse().or_else(|_| field(it, "ServerIp").parse());
        (field(it, "ServerId"), ip.ok(), number(it, "Port"), health)
    };
    let listed = items(reply, "/BackendServers/BackendServer").iter().map(row).collect();
    Report { listed, others: Health::Pending }
}

/// An NLB lists only those that do not pass, so a reply that lacks the group says nothing.
fn of_nlb(reply: &Value, group: &str) -> Report {
    let listeners = items(reply, "/ListenerHealthStatus").iter();
    let mut groups = listeners.flat_map(|it| items(it, "/ServerGroupInfos"));
    let Some(own) = groups.find(|it| field(it, "ServerGroupId") == group) else {
        return Report::of_all(Health::Pending);
    };
    let row = |it: &Value| {
        let reason = it.get("Reason").map(|reason| field(reason, "ReasonCode"));
        let health = match field(it, "Status").as_str() {
            "Unhealthy" => Health::Failing(reason.unwrap_or_default()),
            "Unused" | "Unavailable" => Health::Unchecked,
            _ => Health::Pending,
        };
        let ip = field(it, "ServerIp").parse().or_else(|_| field(it, "ServerId").parse());
        (field(it, "ServerId"), ip.ok(), number(it, "Port"), health)
    };
    let listed = items(own, "/NonNormalServers").iter().map(row).collect();
    Report { listed, others: Health::Passing }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn health(report: &Report, ip: &str, port: u16) -> Health {
        report.of(&Server { id: "eni".into(), ip: ip.into(), port }).clone()
    }

    #[test]
    fn a_clb_passes_only_whom_it_calls_normal() {
        let row =
            |ip, port, status| json!({"ServerIp": ip, "Port": port, "ServerHealthStatus": status});
        let rows = [
            row("10.0.0.1", 80, "normal"),
            row("10.0.0.1", 81, "abnormal"),
            row("10.0.0.2", 80, "unavailable"),
        ];
        let report = of_clb(&json!({"BackendServers": {"BackendServer": rows}}));
        assert_eq!(health(&report, "10.0.0.1", 80), Health::Passing);
        assert_eq!(health(&report, "10.0.0.1", 81), Health::Failing(String::new()));
        assert_eq!(health(&report, "10.0.0.2", 80), Health::Pending);
        assert_eq!(health(&report, "10.0.0.3", 80), Health::Pending);
    }

    #[test]
    fn an_nlb_passes_whom_it_leaves_out_of_the_groups_own_list() {
        let rows = json!([
            {"ServerIp": "2001:DB8:0::1", "Port": 80, "Status": "Unhealthy", "Reason": {"ReasonCode": "CONNECT_TIMEOUT"}},
            {"ServerIp": "10.0.0.2", "Port": 80, "Status": "Initial"},
            {"ServerIp": "10.0.0.3", "Port": 80, "Status": "Unused"},
        ]);
        let groups = json!([{"ServerGroupId": "g", "NonNormalServers": rows}]);
        let reply = json!({"ListenerHealthStatus": [{"ServerGroupInfos": groups}]});
        let report = of_nlb(&reply, "g");
        assert_eq!(health(&report, "2001:db8::1", 80), Health::Failing("CONNECT_TIMEOUT".into()));
        assert_eq!(health(&report, "10.0.0.2", 0), Health::Pending);
        assert_eq!(health(&report, "10.0.0.3", 80), Health::Unchecked);
        assert_eq!(health(&report, "10.0.0.4", 80), Health::Passing);
        assert_eq!(health(&of_nlb(&reply, "other"), "10.0.0.4", 80), Health::Pending);
    }
}

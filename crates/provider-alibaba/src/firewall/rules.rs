//! The rules that the Services need, those that the group has, and the difference.

use std::{collections::BTreeSet, fmt, sync::Arc};

use provider_sdk::{
    Concern, Plan, Protocol, ServiceKind, ServiceProblem, ServiceView, Step,
    annotations::{FIREWALL_MANAGED, Reader},
};
use serde_json::{Value, json};

/// The API takes 100 rules at once, but they travel in the URL, which would pass 30 KB.
const BATCH: usize = 50;
/// The lowest, so that any drop rule of the operator's wins.
const PRIORITY: &str = "100";
/// Each of these narrows a rule, and none of ours has any.
const OTHER_CONDITIONS: [&str; 5] =
    ["DestCidrIp", "Ipv6DestCidrIp", "SourceGroupId", "SourcePrefixListId", "PortRangeListId"];

pub(crate) type Openings = BTreeSet<Opening>;

/// One port, open to everyone of one IP family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Opening {
    ipv6: bool,
    protocol: Protocol,
    port: u16,
}

/// An inbound rule of the group.
pub(crate) struct Rule {
    id: String,
    /// Its protocol and ports, for people to read.
    name: String,
    is_ours: bool,
    /// What it opens, if it is exactly a rule that we would make.
    opening: Option<Opening>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Open(Vec<Opening>),
    /// By ID, so that no rule of the operator's can be meant.
    Revoke(Vec<String>),
}

pub(super) fn desire(
    services: &[Arc<ServiceView>],
    with_ipv6: bool,
) -> (Openings, Vec<ServiceProblem>) {
    let (mut openings, mut problems) = (Openings::new(), Vec::new());
    for service in services.iter().filter(|service| service.kind == ServiceKind::NodePort) {
        let mut reader = Reader::new(&service.annotations);
        // A mistyped opt-out was surely meant as one.
        let is_managed = reader.flag(&FIREWALL_MANAGED) != Some(false) && !reader.has_errors();
        problems.extend(reader.into_problems().into_iter().map(|it| (service.clone(), it)));
        let ports = service.ports.iter().filter(|it| is_managed && it.protocol != Protocol::Sctp);
        for (protocol, port) in ports.filter_map(|it| Some((it.protocol, it.node_port?))) {
            openings.extend([false, with_ipv6].map(|ipv6| Opening { ipv6, protocol, port }));
        }
    }
    (openings, problems)
}

/// Removals go first, to make room in a full group. The cloud holds no rule twice, so where the
/// operator has made the very rule that we would, that one serves and stays theirs.
pub(super) fn diff(group: &str, desired: &Openings, rules: &[Rule]) -> Plan<Action> {
    let is_wanted = |rule: &Rule| rule.opening.is_some_and(|it| desired.contains(&it));
    let stale: Vec<_> = rules.iter().filter(|rule| rule.is_ours && !is_wanted(rule)).collect();
    let present: Openings = rules.iter().filter_map(|rule| rule.opening).collect();
    let missing: Vec<_> = desired.difference(&present).copied().collect();

    let mut plan = Plan::new();
    for batch in stale.chunks(BATCH) {
        let summary = format!("close {} in {group}", some_of(batch.iter().map(|it| &it.name)));
        let action = Action::Revoke(batch.iter().map(|rule| rule.id.clone()).collect());
        plan.push(Step::new(Concern::Settings, summary, action).locking(group));
    }
    for batch in missing.chunks(BATCH) {
        let summary = format!("open {} in {group}", some_of(batch.iter()));
        plan.push(Step::new(Concern::Settings, summary, Action::Open(batch.into())).locking(group));
    }
    plan
}

fn some_of(all: impl ExactSizeIterator<Item = impl fmt::Display>) -> String {
    const SHOWN: usize = 10;
    let more = all.len().saturating_sub(SHOWN);
    let shown = all.take(SHOWN).map(|it| it.to_string()).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

impl Opening {
    pub(super) fn permission(&self, mark: &str) -> Value {
        json!({
            "IpProtocol": self.protocol.to_string().to_uppercase(),
            "PortRange": format!("{0}/{0}", self.port),
            "SourceCidrIp": (!self.ipv6).then_some("0.0.0.0/0"),
            "Ipv6SourceCidrIp": self.ipv6.then_some("::/0"),
            "Policy": "accept",
            "Priority": PRIORITY,
            "Description": mark,
        })
    }

    fn read(rule: &Value) -> Option<Self> {
        let protocol = [Protocol::Tcp, Protocol::Udp]
            .into_iter()
            .find(|it| field(rule, "IpProtocol").eq_ignore_ascii_case(&it.to_string()))?;
        let ports = field(rule, "PortRange");
        let port = ports.split_once('/').filter(|(first, last)| first == last)?.0.parse().ok()?;
        let ipv6 = match (&*field(rule, "SourceCidrIp"), &*field(rule, "Ipv6SourceCidrIp")) {
            ("0.0.0.0/0", "") => false,
            ("", "::/0") => true,
            _ => return None,
        };
        let is_plain = field(rule, "Policy").eq_ignore_ascii_case("accept")
            && field(rule, "Priority") == PRIORITY
            && matches!(&*field(rule, "SourcePortRange"), "" | "-1/-1" | "1/65535")
            && OTHER_CONDITIONS.iter().all(|name| field(rule, name).is_empty());
        is_plain.then_some(Self { ipv6, protocol, port })
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.protocol, self.port, if self.ipv6 { " (IPv6)" } else { "" })
    }
}

impl Rule {
    /// `None` for an outbound rule.
    pub(super) fn read(rule: &Value, mark: &str) -> Option<Self> {
        let opening = Opening::read(rule);
        let as_it_is =
            || format!("{} {}", field(rule, "IpProtocol").to_lowercase(), field(rule, "PortRange"));
        (!field(rule, "Direction").eq_ignore_ascii_case("egress")).then(|| Self {
            id: field(rule, "SecurityGroupRuleId"),
            name: opening.map_or_else(as_it_is, |opening| opening.to_string()),
            is_ours: field(rule, "Description") == mark,
            opening,
        })
    }
}

/// The priority comes as a number or as text.
fn field(rule: &Value, name: &str) -> String {
    match rule.get(name) {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Number(number)) => number.to_string(),
        _ => String::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WEB: Opening = Opening { ipv6: false, protocol: Protocol::Tcp, port: 30080 };

    fn plan(desired: &[Opening], mark: &str, (name, value): (&str, Value)) -> String {
        let mut rule = WEB.permission(mark);
        rule[name] = value;
        let rules = Vec::from_iter(Rule::read(&rule, "ours"));
        diff("sg", &desired.iter().copied().collect(), &rules).to_string()
    }

    #[test]
    fn an_edited_rule_of_ours_is_replaced() {
        for edit in [("Policy", json!("Drop")), ("SourceCidrIp", json!("10.0.0.0/8"))] {
            assert_eq!(
                plan(&[WEB], "ours", edit),
                "close tcp 30080/30080 in sg; open tcp 30080 in sg"
            );
        }
    }

    #[test]
    fn no_step_for_the_clouds_spelling_or_for_what_is_not_ours() {
        let nothing = Plan::<Action>::new().to_string();
        assert_eq!(plan(&[WEB], "ours", ("Priority", json!(100))), nothing);
        assert_eq!(plan(&[], "ours", ("Direction", json!("egress"))), nothing);
        for desired in [&[WEB][..], &[]] {
            assert_eq!(plan(desired, "ours-2", ("Policy", json!("Accept"))), nothing);
        }
    }
}

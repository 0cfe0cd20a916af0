//! The rules that the Services need, those that the group has, and the difference.

use std::{collections::BTreeSet, fmt, sync::Arc};

use provider_sdk::{
    FirewallPlan, Protocol, ServiceKind, ServiceProblem, ServiceView, annotations::Reader,
    security_group,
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

/// Rules are closed by ID, so that no rule of the operator's can be meant.
pub(crate) type Rule = security_group::Rule<Opening, String>;
pub(crate) type Action = security_group::Action<Opening, String>;

pub(super) fn desire(
    services: &[Arc<ServiceView>],
    with_ipv6: bool,
) -> (Openings, Vec<ServiceProblem>) {
    let (mut openings, mut problems) = (Openings::new(), Vec::new());
    for service in services.iter().filter(|service| service.kind == ServiceKind::NodePort) {
        let mut reader = Reader::new(&service.annotations);
        let is_managed = reader.is_firewall_managed();
        problems.extend(reader.into_problems().into_iter().map(|it| (service.clone(), it)));
        let ports = service.ports.iter().filter(|it| is_managed && it.protocol != Protocol::Sctp);
        for (protocol, port) in ports.filter_map(|it| Some((it.protocol, it.node_port?))) {
            openings.extend([false, with_ipv6].map(|ipv6| Opening { ipv6, protocol, port }));
        }
    }
    (openings, problems)
}

pub(super) fn plan(group: &str, desired: &Openings, rules: &[Rule]) -> FirewallPlan<Action> {
    security_group::plan(group, desired, rules, BATCH)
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

/// `None` for an outbound rule.
pub(super) fn read(rule: &Value, mark: &str) -> Option<Rule> {
    let as_it_is =
        format!("{} {}", field(rule, "IpProtocol").to_lowercase(), field(rule, "PortRange"));
    let (id, is_ours) = (field(rule, "SecurityGroupRuleId"), field(rule, "Description") == mark);
    (!field(rule, "Direction").eq_ignore_ascii_case("egress"))
        .then(|| Rule::new(id, Opening::read(rule), is_ours, as_it_is))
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
        let rules = Vec::from_iter(read(&rule, "ours"));
        super::plan("sg", &desired.iter().copied().collect(), &rules).steps.to_string()
    }

    #[test]
    fn an_edited_rule_of_ours_is_replaced() {
        for edit in [("Policy", json!("Drop")), ("SourceCidrIp", json!("10.0.0.0/8"))] {
            assert_eq!(
                plan(&[WEB], "ours", edit),
                "close tcp 30080/30080 in security group sg; open tcp 30080 in security group sg"
            );
        }
    }

    #[test]
    fn no_step_for_the_clouds_spelling_or_for_what_is_not_ours() {
        let nothing = provider_sdk::Plan::<Action>::new().to_string();
        assert_eq!(plan(&[WEB], "ours", ("Priority", json!(100))), nothing);
        assert_eq!(plan(&[], "ours", ("Direction", json!("egress"))), nothing);
        for desired in [&[WEB][..], &[]] {
            assert_eq!(plan(desired, "ours-2", ("Policy", json!("Accept"))), nothing);
        }
    }
}

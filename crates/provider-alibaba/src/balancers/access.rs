//! Source ranges. Only an NLB of the Service's own can enforce them, through a security group.

use std::collections::BTreeSet;

use ipnet::IpNet;
use provider_sdk::{CloudError, ServiceView, annotations::Reader};
use serde_json::{Value, json};

use super::{
    desire::Tenancy,
    model::{Kind, SecurityGroup, field},
    names::{Names, OWNER_TAG},
};
use crate::{
    annotations::{ACL_STATUS, ACL_TYPE, ACLS},
    api::{Api, Product},
};

pub(super) fn source_ranges(
    reader: &mut Reader<'_>,
    service: &ServiceView,
    kind: Kind,
    tenancy: &Tenancy,
) -> BTreeSet<IpNet> {
    let (key, Some(ranges)) = reader.source_ranges(service) else { return BTreeSet::new() };
    if kind == Kind::Nlb && tenancy.reused.is_none() {
        return ranges;
    }
    let has_allow_list = reader.text(&ACL_STATUS) == Some("on")
        && reader.text(&ACL_TYPE) == Some("white")
        && reader.text(&ACLS).is_some()
        && (tenancy.reused.is_none() || tenancy.overrides_listeners);
    match (ranges.iter().any(|range| range.prefix_len() > 0), kind) {
        (false, _) => {}
        (true, Kind::Clb) if has_allow_list => reader.warn(key, format!("has no effect on a CLB; {} decides", ACLS.key)),
        (true, Kind::Clb) => reader.refuse(key, format!("a CLB cannot enforce them; put them in a list of type white, and name it in {}", ACLS.key)),
        (true, Kind::Nlb) => reader.refuse(key, "they would apply to every user of a reused NLB; put it in a security group of your own instead"),
    }
    BTreeSet::new()
}

/// The rules for these ranges: each accepted, and the rest of every family in use dropped.
pub(super) fn rules(ranges: &BTreeSet<IpNet>, is_dual_stack: bool) -> BTreeSet<(bool, String)> {
    let has_ipv6 = is_dual_stack || ranges.iter().any(|range| matches!(range, IpNet::V6(_)));
    let dropped = ["0.0.0.0/0"].into_iter().chain(has_ipv6.then_some("::/0"));
    ranges
        .iter()
        .map(|range| (true, range.to_string()))
        .chain(dropped.map(|all| (false, all.to_owned())))
        .collect()
}

pub(super) fn permission((accepts, source): &(bool, String), names: &Names) -> Value {
    let source_field = if source.contains(':') { "Ipv6SourceCidrIp" } else { "SourceCidrIp" };
    let (policy, priority) = if *accepts { ("accept", 1) } else { ("drop", 100) };
    json!({
        source_field: source, "Policy": policy, "Priority": priority, "IpProtocol": "All",
        "PortRange": "-1/-1", "Description": names.security_rule(),
    })
}

/// The security groups of the Service and of a former owner, with the rules in them that carry the
/// Service's description.
pub(super) async fn read(
    api: &Api,
    names: &Names,
    former_owner: Option<&String>,
) -> Result<Vec<SecurityGroup>, CloudError> {
    let mut groups = Vec::new();
    for owner in [&names.default].into_iter().chain(former_owner) {
        groups.extend(read_those_of(api, names, owner).await?);
    }
    Ok(groups)
}

async fn read_those_of(
    api: &Api,
    names: &Names,
    owner: &str,
) -> Result<Vec<SecurityGroup>, CloudError> {
    let filter = json!({"Tag": [{"Key": OWNER_TAG, "Value": owner}], "MaxResults": 100});
    let (mut groups, is_former) = (Vec::new(), owner != names.default);
    for group in api
        .list(Product::Ecs, "DescribeSecurityGroups", filter, "/SecurityGroups/SecurityGroup")
        .await?
    {
        let id = field(&group, "SecurityGroupId");
        let filter = json!({"SecurityGroupId": id, "Direction": "ingress"});
        let permissions = api
            .list(Product::Ecs, "DescribeSecurityGroupAttribute", filter, "/Permissions/Permission")
            .await?;
        let ours =
            permissions.iter().filter(|it| field(it, "Description") == names.security_rule());
        let rule = |it: &Value| {
            let source = field(it, "SourceCidrIp") + &field(it, "Ipv6SourceCidrIp");
            (field(it, "Policy").eq_ignore_ascii_case("accept"), source)
        };
        groups.push(SecurityGroup { id, is_former, rules: ours.map(rule).collect() });
    }
    Ok(groups)
}

//! Reads of the Classic Load Balancer API.

use async_trait::async_trait;
use cloud_client::Source;
use provider_sdk::{CloudError, ErrorKind};
use serde_json::{Value, json};

use super::{
    attributes::{self, CLB_LISTENER},
    model::*,
};
use crate::api::{Api, Product};

const PAGE_SIZE: usize = 100;
const MOST_PAGES: usize = 500;

pub(super) struct Instances(pub(super) Api);

#[async_trait]
impl Source for Instances {
    type Id = String;
    type Item = Instance;
    const PAGE_SIZE: usize = PAGE_SIZE;

    fn id(instance: &Instance) -> String {
        instance.id.clone()
    }

    async fn list(&self) -> Result<Vec<Instance>, CloudError> {
        let mut all = Vec::new();
        for page in 1..=MOST_PAGES {
            let (found, total) =
                self.describe(json!({"PageNumber": page, "PageSize": PAGE_SIZE})).await?;
            let is_last = found.is_empty() || page * PAGE_SIZE >= total;
            all.extend(found);
            if is_last {
                return Ok(all);
            }
        }
        Err(CloudError::new(ErrorKind::Transient, "the list of CLBs does not end"))
    }

    async fn get(&self, id: &String) -> Result<Option<Instance>, CloudError> {
        Ok(self
            .describe(json!({"LoadBalancerId": id}))
            .await?
            .0
            .into_iter()
            .find(|it| it.id == *id))
    }
}

impl Instances {
    async fn describe(&self, filter: Value) -> Result<(Vec<Instance>, usize), CloudError> {
        let reply = self.0.read(Product::Slb, "DescribeLoadBalancers", filter).await?;
        let total = total(&reply, "DescribeLoadBalancers")?;
        let instance = |fields: &Value| Instance {
            id: field(fields, "LoadBalancerId"),
            name: field(fields, "LoadBalancerName"),
            address: field(fields, "Address"),
            tags: items(fields, "/Tags/Tag")
                .iter()
                .map(|tag| (field(tag, "TagKey"), field(tag, "TagValue")))
                .collect(),
            fields: fields.clone(),
        };
        Ok((items(&reply, "/LoadBalancers/LoadBalancer").iter().map(instance).collect(), total))
    }
}

/// A reply without its count is not an empty list.
pub(super) fn total(reply: &Value, action: &'static str) -> Result<usize, CloudError> {
    let unreadable =
        |_| CloudError::new(ErrorKind::Transient, "the reply has no count").with_action(action);
    field(reply, "TotalCount").parse().map_err(unreadable)
}

pub(super) async fn listeners(api: &Api, instance: &str) -> Result<Vec<Listener>, CloudError> {
    let filter = json!({"LoadBalancerId": [instance], "MaxResults": 100});
    Ok(api
        .list(Product::Slb, "DescribeLoadBalancerListeners", filter, "/Listeners")
        .await?
        .iter()
        .map(listener)
        .collect())
}

fn listener(described: &Value) -> Listener {
    let (protocol, port) =
        (field(described, "ListenerProtocol").to_lowercase(), number(described, "ListenerPort"));
    let own = described.get(format!("{}ListenerConfig", protocol.to_uppercase()));
    let mut flat: serde_json::Map<_, _> = [Some(described), own]
        .into_iter()
        .flatten()
        .filter_map(Value::as_object)
        .flatten()
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    // AclId holds only one of the lists, and the switch of layer 4 is read under another name.
    for (read_as, sent_as) in [("AclIds", "AclId"), ("HealthCheck", "HealthCheckSwitch")] {
        if let Some(value) = flat.get(read_as).filter(|it| !text(it).is_empty()).cloned() {
            flat.insert(sent_as.into(), value);
        }
    }
    let flat = Value::Object(flat);
    Listener {
        id: String::new(),
        description: field(described, "Description"),
        group: field(described, "VServerGroupId"),
        is_stopped: field(described, "Status") == "stopped",
        redirects_to: (field(&flat, "ListenerForward") == "on")
            .then(|| number(&flat, "ForwardPort")),
        attributes: attributes::actual(CLB_LISTENER, &protocol, &flat),
        extras: Vec::new(),
        at: Socket { protocol, first: port, last: port },
    }
}

pub(super) async fn groups(api: &Api, instance: &str) -> Result<Vec<Group>, CloudError> {
    let filter = json!({"LoadBalancerId": instance, "IncludeRule": true});
    let reply = api.read(Product::Slb, "DescribeVServerGroups", filter).await?;
    let group = |described: &Value| Group {
        id: field(described, "VServerGroupId"),
        name: field(described, "VServerGroupName"),
        shape: GroupShape::default(),
        attributes: Attributes::new(),
        tags: Tags::new(),
        is_used_elsewhere: !items(described, "/AssociatedObjects/Rules/Rule").is_empty(),
        is_empty: field(described, "ServerCount") == "0",
        members: Vec::new(),
    };
    Ok(items(&reply, "/VServerGroups/VServerGroup").iter().map(group).collect())
}

pub(super) async fn members(api: &Api, group: &str) -> Result<Vec<Member>, CloudError> {
    let reply = api
        .read(Product::Slb, "DescribeVServerGroupAttribute", json!({"VServerGroupId": group}))
        .await?;
    Ok(items(&reply, "/BackendServers/BackendServer").iter().map(|it| member(it, "Type")).collect())
}

pub(super) async fn extras(api: &Api, instance: &str, port: u16) -> Result<Vec<Extra>, CloudError> {
    let filter = json!({"LoadBalancerId": instance, "ListenerPort": port});
    let reply = api.read(Product::Slb, "DescribeDomainExtensions", filter).await?;
    let extra = |it: &Value| Extra {
        id: field(it, "DomainExtensionId"),
        domain: field(it, "Domain"),
        certificate: field(it, "ServerCertificateId"),
    };
    Ok(items(&reply, "/DomainExtensions/DomainExtension").iter().map(extra).collect())
}

/// Why the certificate cannot be used, if it cannot.
pub(super) async fn certificate_flaw(
    api: &Api,
    id: &str,
) -> Result<Option<&'static str>, CloudError> {
    let reply = match api
        .read(Product::Slb, "DescribeServerCertificates", json!({"ServerCertificateId": id}))
        .await
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Value::Null,
        other => other?,
    };
    let found = items(&reply, "/ServerCertificates/ServerCertificate")
        .iter()
        .find(|it| field(it, "ServerCertificateId") == id);
    Ok(match found.map(|it| number::<i64>(it, "ExpireTimeStamp")) {
        None => Some("is not in this region"),
        Some(expires) => (expires > 0 && expires < jiff::Timestamp::now().as_millisecond())
            .then_some("has expired"),
    })
}

pub(super) async fn eips(api: &Api, instance: &str) -> Result<Vec<String>, CloudError> {
    let filter = json!({"AssociatedInstanceType": "SlbInstance", "AssociatedInstanceId": instance, "PageSize": 100});
    let reply = api.read(Product::Vpc, "DescribeEipAddresses", filter).await?;
    Ok(items(&reply, "/EipAddresses/EipAddress").iter().map(|it| field(it, "IpAddress")).collect())
}

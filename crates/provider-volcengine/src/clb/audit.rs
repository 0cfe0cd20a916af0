//! The account, as the `hawser` command sees it.

use async_trait::async_trait;
use provider_sdk::{
    Audit, CloudBalancer, CloudError, CloudPart, ConfigError, Contents, FormerOwner, Quotas,
    RETAINED_TAG,
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::{
    Clb, Depth, Member, OWNER_TAG, Reading, Tags,
    marks::{CLUSTER_TAG, OBJECT_TAG},
};
use crate::api::Product;

const GROUP: &str = "server group";

/// What a listener, a server group, an allow list and a certificate have in common.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Described {
    tags: Tags,
    load_balancer_id: Option<String>,
    listeners: Vec<String>,
    servers: Vec<Member>,
    #[serde(flatten)]
    others: serde_json::Map<String, serde_json::Value>,
}

/// VKE's own CCM runs outside the cluster, so it has no pod to recognise.
#[async_trait]
impl Audit for Clb {
    fn cluster_id(&self) -> Result<String, ConfigError> {
        Ok(self.account.cluster.id.clone())
    }

    async fn region(&self) -> Result<String, CloudError> {
        Ok(self.account.cluster.region.clone())
    }

    async fn quotas(&self) -> Result<Quotas, CloudError> {
        super::quotas::read(&self.account.api, &self.account.cluster.region).await
    }

    async fn balancers(&self) -> Result<Vec<CloudBalancer>, CloudError> {
        let (cluster, all) = (&self.account.cluster, self.instances.all(Instant::now()).await?);
        let seen = all.iter().map(|instance| {
            let (tags, vpc) = (&instance.tags, &instance.vpc_id);
            let mut seen = CloudBalancer::new(&instance.id, &instance.name, instance.addresses());
            seen.is_marked = tags.get(CLUSTER_TAG) == Some(&cluster.id);
            seen.made_for = tags.get(OWNER_TAG).map(str::to_owned);
            seen.is_retained = tags.get(RETAINED_TAG).is_some();
            seen.kept_because = (*vpc != cluster.vpc)
                .then(|| format!("it is in {vpc}, and the cluster in {}", cluster.vpc));
            seen
        });
        Ok(seen.collect())
    }

    async fn contents(&self, balancer: &CloudBalancer) -> Result<Contents, CloudError> {
        let (id, mut contents) = (&balancer.id, Contents::default());
        let reading = Reading { as_of: Instant::now(), depth: Depth::Everything };
        let Some(instance) = self.instances.latest(id).await? else { return Ok(contents) };
        let layout = self.layout(instance, reading).await?;
        for group in layout.groups.iter() {
            add(&mut contents, &self.members(&layout, &group.id, reading).await?);
        }
        let object = layout.instance.tags.get(OBJECT_TAG);
        contents.former_owner =
            balancer.made_for.as_ref().map(|uid| former_owner(uid, object, Some(id)));
        Ok(contents)
    }

    async fn parts(&self) -> Result<Vec<CloudPart>, CloudError> {
        let (api, mut parts) = (&self.account.api, Vec::new());
        let filter =
            json!({"TagFilters": [{"Key": CLUSTER_TAG, "Values": [self.account.cluster.id]}]});
        for (kind, action, noun) in [
            ("listener", "DescribeListeners", "Listener"),
            (GROUP, "DescribeServerGroups", "ServerGroup"),
            ("allow list", "DescribeAcls", "Acl"),
            ("certificate", "DescribeCertificates", "Certificate"),
        ] {
            let list = format!("{noun}s");
            for it in api.list::<Described>(Product::Clb, action, filter.clone(), &list).await? {
                let text = |field| it.others.get(&format!("{noun}{field}"))?.as_str();
                let is_marked = it.tags.get(CLUSTER_TAG) == Some(&self.account.cluster.id);
                let owner = it.tags.get(OWNER_TAG).filter(|_| is_marked);
                let Some((id, owner)) = text("Id").zip(owner) else { continue };
                let mut part = CloudPart::new(kind, id, text("Name").unwrap_or_default(), owner);
                part.object = it.tags.get(OBJECT_TAG).map(Into::into);
                (part.host, part.users) = (it.load_balancer_id, it.listeners);
                parts.push(part);
            }
        }
        Ok(parts)
    }

    async fn contents_of_parts(&self, parts: &[CloudPart]) -> Result<Contents, CloudError> {
        let (mut contents, mut host) =
            (Contents::default(), parts.iter().find_map(|it| it.host.clone()));
        // The list of groups shows neither their members nor their CLB.
        for group in parts.iter().filter(|it| it.kind == GROUP) {
            let (action, id) =
                ("DescribeServerGroupAttributes", json!({"ServerGroupId": group.id}));
            let found = self
                .account
                .api
                .get::<Described>(Product::Clb, action, id)
                .await?
                .unwrap_or_default();
            add(&mut contents, &found.servers);
            host = host.or(found.load_balancer_id);
        }
        contents.former_owner =
            parts.first().map(|it| former_owner(&it.made_for, it.object.as_deref(), host.as_ref()));
        Ok(contents)
    }
}

fn add(contents: &mut Contents, members: &[Member]) {
    for member in members {
        match member.instance_id.starts_with("i-") {
            true => contents.instances.push(member.instance_id.clone()),
            false => contents.pods.push(member.ip.clone()),
        }
    }
}

fn former_owner(uid: &str, object: Option<&str>, instance: Option<&String>) -> FormerOwner {
    let mut words = object.unwrap_or_default().splitn(3, '/').map(str::to_owned);
    let [kind, namespace, name] = std::array::from_fn(|_| words.next().unwrap_or_default());
    let id = instance.map_or("", String::as_str);
    if kind == "ingress" {
        let mut owner = FormerOwner::ingress(uid, id);
        (owner.namespace, owner.name) = (namespace, name);
        owner.annotations.retain(|_, _| instance.is_some());
        return FormerOwner::Ingress(owner.into());
    }
    let mut owner = FormerOwner::service(uid, id);
    (owner.namespace, owner.name) = (namespace, name);
    owner.annotations.retain(|_, _| instance.is_some());
    FormerOwner::Service(owner.into())
}

//! The account, as the `hawser` command sees it.

use async_trait::async_trait;
use provider_sdk::{
    Audit, CloudBalancer, CloudError, CloudPart, ConfigError, Container, Contents, FormerOwner,
    Quotas, RETAINED_TAG, Role, ServiceView,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Balancers, clb,
    model::{Group, Instance, Kind, field, items},
    names::{CLUSTER_TAG, Maker, Names, OWNER_TAG, REUSED_TAG},
    nlb,
};
use crate::{api::Product, config::DEFAULT_CLUSTER_ID};

#[async_trait]
impl Audit for Balancers {
    fn cluster_id(&self) -> Result<String, ConfigError> {
        match self.account.cluster.id.as_str() {
            "" | DEFAULT_CLUSTER_ID => Err(ConfigError::new(format!(
                "the cloud-config's clusterID is missing or the default, {DEFAULT_CLUSTER_ID:?}, \
                 which other clusters have too"
            ))),
            id => Ok(id.to_owned()),
        }
    }

    async fn region(&self) -> Result<String, CloudError> {
        Ok(self.account.placement().await?.region.clone())
    }

    async fn quotas(&self) -> Result<Quotas, CloudError> {
        let (api, mut quotas) = (&self.account.api, Quotas::default());
        if !api.has_quota_center() {
            quotas.unknown =
                Some("SLB_ENDPOINT is set and QUOTAS_ENDPOINT is not, so no quota is read");
            return Ok(quotas);
        }
        let region = json!([{"Key": "regionId", "Value": self.region().await?}]);
        for (what, product, code, dimensions) in [
            ("CLBs in the account", "slb", "slb_quota_instances_num", Value::Null),
            ("NLBs in the region", "nlb", "nlb_quota_loadbalancers_num", region),
        ] {
            let filter =
                json!({"ProductCode": product, "QuotaActionCode": code, "Dimensions": dimensions});
            let listed = api.list(Product::Quotas, "ListProductQuotas", filter, "/Quotas").await?;
            let found = listed.iter().find(|it| field(it, "QuotaActionCode") == code);
            let number = |name| Some(found?.get(name)?.as_f64()? as u64);
            match number("TotalUsage").zip(number("TotalQuota")) {
                Some((used, limit)) => quotas.known.push((what.into(), used, limit)),
                None => {
                    quotas.unknown = Some("Quota Center does not show the use of every product")
                }
            }
        }
        Ok(quotas)
    }

    async fn balancers(&self) -> Result<Vec<CloudBalancer>, CloudError> {
        let now = Instant::now();
        let (clbs, nlbs) = tokio::try_join!(self.clbs.all(now), self.nlbs.all(now))?;
        Ok(clbs.iter().chain(&nlbs).map(|it| seen(it, &self.account.cluster.id)).collect())
    }

    async fn contents(&self, balancer: &CloudBalancer) -> Result<Contents, CloudError> {
        let (api, id) = (&self.account.api, &balancer.id);
        let kind = if id.starts_with("nlb-") { Kind::Nlb } else { Kind::Clb };
        // The tag derives from the rest of itself as it did from the UID.
        let uid = balancer.made_for.as_ref().and_then(|name| name.strip_prefix('a'));
        let mut owner = FormerOwner::service(uid.unwrap_or(id), id);
        owner.finalizers.push(kind.finalizer().into());
        let names = Names::new(&self.account.cluster, &owner);

        let groups = match kind {
            Kind::Clb => clb::groups(api, id).await?,
            Kind::Nlb => {
                let listened = nlb::listeners(api, id).await?.into_iter().map(|it| it.group);
                nlb::groups(api, &names, Some(id), listened.collect()).await?
            }
        };
        let mut contents = self.members_of(groups, owner).await?;
        contents.former_owner.take_if(|_| uid.is_none());
        Ok(contents)
    }

    /// Those of NLBs. A CLB's groups go with it, and on a lent one nothing derives from a UID.
    async fn parts(&self) -> Result<Vec<CloudPart>, CloudError> {
        let tag = json!({"Key": CLUSTER_TAG, "Value": self.account.cluster.id});
        let (api, filter) = (&self.account.api, json!({"Tag": [tag], "MaxResults": 100}));
        let (groups, guards, nlbs) = tokio::try_join!(
            api.list(Product::Nlb, "ListServerGroups", filter.clone(), "/ServerGroups"),
            api.list(
                Product::Ecs,
                "DescribeSecurityGroups",
                filter,
                "/SecurityGroups/SecurityGroup"
            ),
            self.nlbs.all(Instant::now()),
        )?;
        let owner = |tags: &[Value], [key, value]: [&str; 2]| {
            let tag = tags.iter().find(|it| field(it, key) == OWNER_TAG)?;
            Some(field(tag, value)).filter(|it| is_from_uid(it))
        };
        let groups = groups.iter().filter_map(|it| {
            let owner = owner(items(it, "/Tags"), ["Key", "Value"])?;
            let (id, name) = (field(it, "ServerGroupId"), field(it, "ServerGroupName"));
            let mut part = CloudPart::new("server group", &id, &name, &owner);
            let users = items(it, "/RelatedLoadBalancerIds").iter().filter_map(Value::as_str);
            part.users = users.map(Into::into).collect();
            Some(part)
        });
        let guards = guards.iter().filter_map(|it| {
            let owner = owner(items(it, "/Tags/Tag"), ["TagKey", "TagValue"])?;
            let (id, name) = (field(it, "SecurityGroupId"), field(it, "SecurityGroupName"));
            let mut part = CloudPart::new("security group", &id, &name, &owner);
            let users = nlbs.iter().filter(|nlb| nlb.security_groups().contains(&id));
            part.users = users.map(|nlb| nlb.id.clone()).collect();
            Some(part)
        });
        Ok(groups.chain(guards).collect())
    }

    async fn contents_of_parts(&self, parts: &[CloudPart]) -> Result<Contents, CloudError> {
        let uid = parts.first().and_then(|it| it.made_for.strip_prefix('a'));
        let Some(uid) = uid else { return Ok(Contents::default()) };
        let mut owner = FormerOwner::service(uid, "");
        owner.annotations.clear();
        owner.finalizers.push(Kind::Nlb.finalizer().into());
        let names = Names::new(&self.account.cluster, &owner);
        self.members_of(nlb::groups(&self.account.api, &names, None, Vec::new()).await?, owner)
            .await
    }

    fn vendor_roles(&self, ccm: &Container) -> Option<Vec<Role>> {
        let makes_routes = ccm.values("configure-cloud-routes").last() != Some("false");
        let roles = [
            (Role::Nodes, ccm.runs_loop(&["node"])),
            (Role::Routes, ccm.runs_loop(&["route"]) && makes_routes),
            (Role::LoadBalancers, ccm.runs_loop(&["service"]) || ccm.runs_loop(&["nlb"])),
        ];
        let roles = roles.into_iter().filter_map(|(role, is_on)| is_on.then_some(role));
        // A mirror keeps the last part of the name.
        let name = ccm.image.rsplit('/').next().unwrap_or_default();
        name.starts_with("cloud-controller-manager").then(|| roles.collect())
    }
}

impl Balancers {
    async fn members_of(
        &self,
        groups: Vec<Group>,
        mut owner: ServiceView,
    ) -> Result<Contents, CloudError> {
        let (api, names) = (&self.account.api, Names::new(&self.account.cluster, &owner));
        let mut contents = Contents::default();
        for group in groups {
            // A removal knows its members by the Service's name, which only the groups still have.
            if let Maker::Service(key) = names.maker(&group.name)
                && let Some((namespace, name)) = key.split_once('/')
            {
                (owner.namespace, owner.name) = (namespace.into(), name.into());
            }
            let members = match names.kind {
                _ if group.is_empty => continue,
                Kind::Clb => clb::members(api, &group.id).await?,
                Kind::Nlb => nlb::members(api, &group.id).await?,
            };
            for member in members {
                match member.server.ip.is_empty() {
                    true => contents.instances.push(member.server.id),
                    false => contents.pods.push(member.server.ip),
                }
            }
        }
        contents.former_owner = Some(FormerOwner::Service(owner.into()));
        Ok(contents)
    }
}

/// The managed service marks its own instances too, such as the API server's, with no UID.
fn is_from_uid(name: &str) -> bool {
    name.len() == 32 && name.starts_with('a') && name.chars().all(|c| c.is_ascii_hexdigit())
}

fn seen(instance: &Instance, cluster: &str) -> CloudBalancer {
    let tags = &instance.tags;
    let mut seen = CloudBalancer::new(&instance.id, &instance.name, [&instance.address]);
    seen.is_marked = tags.get(CLUSTER_TAG).is_some_and(|it| it == cluster);
    seen.made_for = tags.get(OWNER_TAG).filter(|it| is_from_uid(it)).cloned();
    seen.is_retained = tags.contains_key(RETAINED_TAG);
    seen.kept_because = tags
        .contains_key(REUSED_TAG)
        .then(|| format!("it has the tag {REUSED_TAG}, so it is lent"));
    seen
}

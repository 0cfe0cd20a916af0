//! The account, as the `hawser` command sees it.

use std::sync::Arc;

use async_trait::async_trait;
use cloud_client::Budget;
use provider_sdk::{
    Allowance, Audit, CloudBalancer, CloudError, ConfigError, Container, Contents, FormerOwner,
    Role,
};
use tokio::time::Instant;

use super::ownership::{SUCCESSOR, has_our_mark, is_foreign_mark, is_retained, is_uid_name};
use crate::Account;

pub(crate) struct Auditor(pub(crate) Arc<Account>, pub(crate) Budget);

#[async_trait]
impl Audit for Auditor {
    fn cluster_id(&self) -> Result<String, ConfigError> {
        match self.0.cluster.mark.as_ref().and_then(|mark| mark.strip_prefix("k8s:")) {
            // Every managed cluster has the tag `k8s:worker`.
            None | Some("worker") => Err(ConfigError::new(
                "DO_CLUSTER_ID does not name this cluster; set it to what the controllers have",
            )),
            Some(id) => Ok(id.to_owned()),
        }
    }

    async fn region(&self) -> Result<String, CloudError> {
        self.0.region.get().await.map(str::to_owned)
    }

    async fn allowances(&self) -> Result<Vec<Allowance>, CloudError> {
        // Any reply carries the count.
        self.0.api.list_regions().await?;
        let quota = self.1.quota();
        Ok(vec![Allowance::new("API calls this hour", quota.remaining, quota.limit)])
    }

    async fn balancers(&self) -> Result<Vec<CloudBalancer>, CloudError> {
        let (cluster, all) = (&self.0.cluster, self.0.balancers.all(Instant::now()).await?);
        let seen = all.iter().map(|balancer| {
            let (name, tags) = (&balancer.shape.name, &balancer.shape.tags);
            let mut seen = CloudBalancer::new(&balancer.id, name, balancer.addresses());
            seen.is_marked = has_our_mark(cluster, balancer);
            // One that was adopted by its ID has the mark too, and a name of its maker's.
            seen.made_for = is_uid_name(name).then(|| name.trim_end_matches(SUCCESSOR).into());
            seen.is_retained = is_retained(balancer);
            // Nothing is written for a disowned Service, by us or by the vendor.
            seen.may_be_wanted = Some("one whose Service was disowned looks the same");
            let other = tags.iter().find(|tag| is_foreign_mark(cluster, tag));
            seen.kept_because = other.map(|tag| format!("it is tagged {tag}, for another cluster"));
            seen
        });
        Ok(seen.collect())
    }

    async fn contents(&self, balancer: &CloudBalancer) -> Result<Contents, CloudError> {
        let (id, mut contents) = (&balancer.id, Contents::default());
        let found = self.0.balancers.latest(id).await?;
        contents.instances =
            found.iter().flat_map(|it| &it.droplet_ids).map(u64::to_string).collect();
        // No name derives from this UID, so the removal takes only what the record names.
        contents.former_owner = Some(FormerOwner::Service(FormerOwner::service(id, id).into()));
        Ok(contents)
    }

    fn vendor_roles(&self, ccm: &Container) -> Option<Vec<Role>> {
        let runs_nodes = ccm.runs_loop(&["cloud-node", "cloud-node-controller"])
            || ccm.runs_loop(&["cloud-node-lifecycle", "cloud-node-lifecycle-controller"]);
        let roles = [
            (Role::Nodes, runs_nodes),
            (Role::LoadBalancers, ccm.runs_loop(&["service", "service-lb-controller"])),
            (Role::Firewall, ccm.variables.contains_key("PUBLIC_ACCESS_FIREWALL_NAME")),
        ];
        let roles = roles.into_iter().filter_map(|(role, is_on)| is_on.then_some(role));
        ccm.image.contains("digitalocean-cloud-controller-manager").then(|| roles.collect())
    }
}

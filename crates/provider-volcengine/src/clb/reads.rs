//! Reads of CLB. Objects that use one instance share them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use cloud_client::Source;
use parking_lot::Mutex;
use provider_sdk::{CloudError, Endpoint};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Clb, Instance, Layout, Pool, model::Member};
use crate::api::{Api, PAGE_SIZE, Product};

/// They travel in the URL.
const ADDRESSES_PER_CALL: usize = 50;

/// What may have changed since the last turn, and so must be read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Depth {
    Health,
    Backends,
    Everything,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reading {
    pub(crate) as_of: Instant,
    pub(crate) depth: Depth,
}

impl Depth {
    pub(crate) fn of(gates_only: bool, backends_only: bool) -> Self {
        match (gates_only, backends_only) {
            (true, _) => Self::Health,
            (_, true) => Self::Backends,
            _ => Self::Everything,
        }
    }
}

impl Reading {
    /// The oldest read that serves for something of this depth. `None` means any.
    fn oldest(self, depth: Depth) -> Option<Instant> {
        (self.depth >= depth).then_some(self.as_of)
    }
}

/// What the planner needs to know of backends.
#[derive(Debug)]
pub(crate) struct Survey {
    /// By group: of the pools' groups, and of all others if a member may have to be added.
    pub(crate) members: BTreeMap<String, Arc<[Member]>>,
    pub(super) enis: BTreeMap<IpAddr, String>,
    /// The instances that are gone or elsewhere. One of them would sink a whole batch of backends.
    pub(super) unfit: BTreeSet<String>,
    /// Whether a backend is up, by group, address and port. It is read only where it matters.
    pub(super) health: Result<BTreeMap<(String, String, u16), bool>, CloudError>,
    pub(super) limit: usize,
}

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
        self.0.list(Product::Clb, "DescribeLoadBalancers", json!({}), "LoadBalancers").await
    }

    async fn get(&self, id: &String) -> Result<Option<Instance>, CloudError> {
        self.0
            .get(Product::Clb, "DescribeLoadBalancerAttributes", json!({"LoadBalancerId": id}))
            .await
    }
}

/// The result of a read, after the moment that it began.
type Dated<T> = (Instant, T);

/// Earlier reads of one instance.
#[derive(Default)]
pub(super) struct Known {
    /// Held while reading, so that those who wait share the result.
    layout: tokio::sync::Mutex<Option<Dated<Layout>>>,
    members: Mutex<HashMap<String, Dated<Arc<[Member]>>>>,
    layout_changed: Mutex<Option<Instant>>,
    members_changed: Mutex<Option<Instant>>,
}

impl Known {
    /// Outdates what was read before, or is being read.
    pub(super) fn changed(&self, only_members: bool) {
        let now = Some(Instant::now());
        *self.members_changed.lock() = now;
        self.members.lock().clear();
        if !only_members {
            *self.layout_changed.lock() = now;
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Servers {
    servers: Vec<Member>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Verdict {
    server_group_id: String,
    ip: String,
    port: u16,
    status: String,
}

impl Clb {
    /// `None` if the cloud, asked by ID, says that there is no such instance.
    pub(crate) async fn instance(
        &self,
        id: &str,
        reading: Reading,
    ) -> Result<Option<Arc<Instance>>, CloudError> {
        let id = id.to_owned();
        if reading.depth < Depth::Everything
            && let Some(known) =
                self.instances.latest(&id).await?.filter(|it| it.unsettled().is_none())
        {
            return Ok(Some(known));
        }
        let instance = self.instances.get(&id, reading.as_of).await?;
        if instance.is_none() {
            self.slots.lock().remove(&id);
        }
        Ok(instance)
    }

    pub(crate) async fn layout(
        &self,
        instance: Arc<Instance>,
        reading: Reading,
    ) -> Result<Layout, CloudError> {
        let slot = self.slot(&instance.id);
        let mut known = slot.known.layout.lock().await;
        let oldest = reading.oldest(Depth::Everything).max(*slot.known.layout_changed.lock());
        if let Some((_, layout)) = known.as_ref().filter(|(read_at, _)| Some(*read_at) >= oldest) {
            return Ok(Layout { instance, ..layout.clone() });
        }
        let (api, began, filter) =
            (&self.account.api, Instant::now(), json!({"LoadBalancerId": instance.id}));
        let (listeners, groups) = tokio::try_join!(
            api.list(Product::Clb, "DescribeListeners", filter.clone(), "Listeners"),
            api.list(Product::Clb, "DescribeServerGroups", filter, "ServerGroups"),
        )?;
        let layout = Layout {
            instance,
            listeners: listeners.into(),
            groups: groups.into(),
            ..Layout::default()
        };
        *known = Some((began, layout.clone()));
        Ok(layout)
    }

    pub(crate) async fn members(
        &self,
        layout: &Layout,
        group: &str,
        reading: Reading,
    ) -> Result<Arc<[Member]>, CloudError> {
        let mut members = self.members_in_the_cloud(layout, group, reading).await?;
        if !layout.implied_descriptions.is_empty() {
            for member in Arc::make_mut(&mut members) {
                let implied = layout.implied_descriptions.get(&member.server_id);
                if let Some(description) = implied.filter(|it| **it != member.description) {
                    (member.description, member.is_implied) = (description.clone(), true);
                }
            }
        }
        Ok(members)
    }

    async fn members_in_the_cloud(
        &self,
        layout: &Layout,
        group: &str,
        reading: Reading,
    ) -> Result<Arc<[Member]>, CloudError> {
        let slot = self.slot(&layout.instance.id);
        let oldest = reading.oldest(Depth::Backends).max(*slot.known.members_changed.lock());
        let known = slot.known.members.lock().get(group).cloned();
        if let Some((_, members)) = known.filter(|(read_at, _)| Some(*read_at) >= oldest) {
            return Ok(members);
        }
        let (began, params) = (Instant::now(), json!({"ServerGroupId": group}));
        let read =
            self.account.api.read(Product::Clb, "DescribeServerGroupAttributes", params).await;
        let Servers { servers } = read.inspect_err(|_| self.doubt(&layout.instance.id))?;
        let members: Arc<[Member]> = servers.into();
        slot.known.members.lock().insert(group.to_owned(), (began, members.clone()));
        Ok(members)
    }

    /// By group, a listener other than `own` that has a rule which leads to it.
    pub(crate) async fn rule_users(
        &self,
        layout: &Layout,
        own: &[&str],
    ) -> Result<BTreeMap<String, String>, CloudError> {
        let mut users = BTreeMap::new();
        for listener in layout.listeners.iter() {
            if listener.protocol.starts_with("HTTP") && !own.contains(&listener.id.as_str()) {
                let params = json!({"ListenerId": listener.id});
                let read = self.account.api.read(Product::Clb, "DescribeRules", params).await;
                let reply: Value = read.inspect_err(|_| self.doubt(&layout.instance.id))?;
                let rules = reply.get("Rules").and_then(Value::as_array).into_iter().flatten();
                let groups = rules.filter_map(|rule| rule.get("ServerGroupId")?.as_str());
                users.extend(groups.map(|group| (group.to_owned(), listener.id.clone())));
            }
        }
        Ok(users)
    }

    /// `layout` is the default one for an instance that is yet to be made.
    pub(crate) async fn survey(
        &self,
        layout: &Layout,
        pools: &[Pool],
        waiting: &[Endpoint],
        reading: Reading,
    ) -> Result<Survey, CloudError> {
        let mut survey = Survey::new(self.account.cluster.backend_limit);
        for group in pools.iter().filter_map(Pool::group_id) {
            survey.members.insert(group.to_owned(), self.members(layout, group, reading).await?);
        }
        let targets = pools.iter().flat_map(|pool| &pool.targets.all);
        let mut pods: BTreeSet<_> =
            targets.filter(|it| it.instance.is_none()).map(|it| it.ip).collect();
        if reading.depth == Depth::Health {
            for member in survey.members.values().flat_map(|members| members.iter()) {
                let ip = member.ip.parse().ok().filter(|ip| pods.remove(ip));
                survey.enis.extend(ip.map(|ip| (ip, member.instance_id.clone())));
            }
        }
        survey.enis.extend(self.enis(pods).await?);

        let newcomers = pools.iter().flat_map(|pool| pool.joining(&survey));
        let nodes: Vec<_> =
            newcomers.filter_map(|it| Some((it.instance.clone()?, it.ip))).collect();
        let found =
            self.account.instances_by_id(nodes.iter().map(|(id, _)| &**id).collect()).await?;
        let is_unfit = |(id, ip): &(String, IpAddr)| {
            !found.iter().any(|ecs| ecs.is_at(id, &self.account.cluster.vpc, *ip))
        };
        survey.unfit = nodes.into_iter().filter(is_unfit).map(|(id, _)| id).collect();

        let joining = pools.iter().flat_map(|pool| pool.joining(&survey)).count();
        for group in layout.groups.iter().filter(|_| joining > 0) {
            if !survey.members.contains_key(&group.id) {
                survey
                    .members
                    .insert(group.id.clone(), self.members(layout, &group.id, reading).await?);
            }
        }
        let is_tight = joining > survey.room();
        let has_waiting = |pool: &&Pool| {
            waiting.iter().any(|pod| pool.targets.all.iter().any(|it| it.ip == pod.ip))
        };
        let of_interest = pools.iter().filter(|pool| is_tight || has_waiting(pool));
        let checked =
            of_interest.filter_map(|pool| pool.listener.as_ref().filter(|it| it.checks_health()));
        survey.health = self.health(checked.map(|listener| listener.id.as_str()).collect()).await;
        Ok(survey)
    }

    async fn health(
        &self,
        listeners: BTreeSet<&str>,
    ) -> Result<BTreeMap<(String, String, u16), bool>, CloudError> {
        let mut health = BTreeMap::new();
        for id in listeners {
            let filter = json!({"ListenerId": id});
            let verdicts = self.account.api.list::<Verdict>(
                Product::Clb,
                "DescribeListenerHealth",
                filter,
                "Results",
            );
            let entry = |it: Verdict| ((it.server_group_id, it.ip, it.port), it.status == "Up");
            health.extend(verdicts.await?.into_iter().map(entry));
        }
        Ok(health)
    }

    /// A pod has a secondary address of a shared ENI, or the primary one of its own.
    async fn enis(
        &self,
        mut pods: BTreeSet<IpAddr>,
    ) -> Result<BTreeMap<IpAddr, String>, CloudError> {
        let mut found = BTreeMap::new();
        for filter in ["PrivateIpAddresses", "PrimaryIpAddresses"] {
            for batch in Vec::from_iter(pods.clone()).chunks(ADDRESSES_PER_CALL) {
                let params = json!({"VpcId": self.account.cluster.vpc, filter: batch});
                let (api, action) = (&self.account.api, "DescribeNetworkInterfaces");
                for eni in
                    api.list::<Value>(Product::Vpc, action, params, "NetworkInterfaceSets").await?
                {
                    let Some(id) = eni.get("NetworkInterfaceId").and_then(Value::as_str) else {
                        continue;
                    };
                    let private =
                        eni.pointer("/PrivateIpSets/PrivateIpSet").and_then(Value::as_array);
                    let private =
                        private.into_iter().flatten().filter_map(|it| it.get("PrivateIpAddress"));
                    let all = private
                        .chain(eni.get("PrimaryIpAddress"))
                        .filter_map(|ip| ip.as_str()?.parse().ok());
                    found.extend(all.filter(|ip| pods.remove(ip)).map(|ip| (ip, id.to_owned())));
                }
            }
        }
        Ok(found)
    }
}

impl Survey {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            members: BTreeMap::new(),
            enis: BTreeMap::new(),
            unfit: BTreeSet::new(),
            health: Ok(BTreeMap::new()),
            limit,
        }
    }

    /// How many more backends the instance takes.
    pub(super) fn room(&self) -> usize {
        self.limit.saturating_sub(self.members.values().map(|members| members.len()).sum())
    }

    pub(super) fn is_up(&self, group: &str, ip: &str, port: u16) -> bool {
        let key = (group.to_owned(), ip.to_owned(), port);
        self.health.as_ref().is_ok_and(|health| health.get(&key) == Some(&true))
    }
}

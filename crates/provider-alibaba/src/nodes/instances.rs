//! What node-controller needs: Nodes looked up by ID, a hundred to a call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::join_all;
use parking_lot::Mutex;
use provider_sdk::{CloudError, Instances, Lookup, NodeView, ProviderConfig};
use serde_json::json;
use tokio::time::Instant;

use super::{SCHEME, batches, ecs, is_excluded, lingjun, locate, parse_provider_id};
use crate::{Account, api::Product};

/// Lookups start this far apart, so that Nodes that join together gather in the queue.
const GAP: Duration = Duration::from_millis(200);
/// How many Lingjun machines are tried as proof of the right account, at one call each.
const WITNESSES: usize = 3;
const NO_PROVIDER_ID: &str = "the Node's provider ID must name its instance; start the kubelet \
    with --provider-id=<region>.<instance ID>";

type Answer = Result<Lookup, CloudError>;

pub(crate) struct Machines {
    account: Arc<Account>,
    disables_source_check: bool,
    next_lookup: Mutex<Instant>,
}

impl Machines {
    pub(crate) fn new(account: Arc<Account>, config: &ProviderConfig) -> Self {
        let skip = config.flags.get("skip-disable-source-dest-check");
        let disables_source_check = skip.is_none_or(|value| value != "true");
        Self { account, disables_source_check, next_lookup: Mutex::new(Instant::now()) }
    }

    async fn wait_for_slot(&self) {
        let slot = {
            let mut next = self.next_lookup.lock();
            let slot = Instant::now().max(*next);
            *next = slot + GAP;
            slot
        };
        tokio::time::sleep_until(slot).await;
    }

    /// One answer per Node, in order.
    async fn ask(&self, nodes: &[Arc<NodeView>]) -> Vec<Answer> {
        let joining = nodes.iter().filter(|it| self.disables_source_check && !it.is_initialized());
        let joining: Vec<_> = joining.filter_map(|node| locate(node)).collect();
        let mut answers = BTreeMap::new();
        for (region, ids) in batches(nodes) {
            let batch = self.ask_ecs(region, &ids, &joining).await;
            for id in ids {
                let answer = batch.as_ref().map_err(Clone::clone);
                let answer =
                    answer.and_then(|it| it.get(id).cloned().unwrap_or(Ok(Lookup::Missing)));
                answers.insert((region, id), answer);
            }
        }
        join_all(nodes.iter().map(async |node| {
            match (locate(node).and_then(|place| answers.get(&place)), lingjun::id(node)) {
                (Some(answer), _) => answer.clone(),
                (None, Some(id)) => lingjun::lookup(&self.account.api, node, id).await,
                (None, None) => Ok(Lookup::Unmatched(NO_PROVIDER_ID.into())),
            }
        }))
        .await
    }

    /// The instances that exist, by ID. Interfaces are read only for those that are `joining`.
    async fn ask_ecs(
        &self,
        region: &str,
        ids: &[&str],
        joining: &[(&str, &str)],
    ) -> Result<BTreeMap<String, Answer>, CloudError> {
        let Account { api, cluster, .. } = &*self.account;
        let found = ecs::describe(api, region, ids).await?;
        let interfaces: BTreeMap<_, _> = found
            .iter()
            .filter(|ecs| joining.contains(&(region, ecs.id())))
            .filter_map(|ecs| Some((ecs.id(), ecs.primary_interface_id()?)))
            .collect();
        let interface_ids: Vec<_> = interfaces.values().copied().collect();
        let unchecked = ecs::unchecked_interfaces(api, region, &interface_ids).await;
        let answer = |ecs: &ecs::Ecs| {
            let mut instance = ecs.to_instance(region, cluster.ipv6_dual_stack);
            if let Some(interface) = interfaces.get(ecs.id())
                && !unchecked.as_ref().map_err(Clone::clone)?.contains(*interface)
            {
                instance.to_prepare = Some(format!("{region}.{interface}"));
            }
            Ok(Lookup::Found(instance))
        };
        Ok(found.iter().map(|ecs| (ecs.id().to_owned(), answer(ecs))).collect())
    }
}

#[async_trait]
impl Instances for Machines {
    fn owns(&self, provider_id: &str) -> bool {
        parse_provider_id(provider_id).is_some()
    }

    /// A joining Node whose ID is mistyped, and names no other provider, is told so.
    fn manages(&self, node: &NodeView) -> bool {
        let id = node.provider_id.as_deref().unwrap_or_default();
        let is_foreign = id.contains("://") && !id.starts_with(SCHEME);
        let is_known = self.owns(id) || lingjun::id(node).is_some();
        !is_excluded(node) && (is_known || !(node.is_initialized() || is_foreign))
    }

    /// As in the vendor's CCM, Ready must be Unknown: a kubelet that reports False is alive.
    fn may_delete(&self, node: &NodeView) -> bool {
        node.unreachable
    }

    /// The check would drop the packets of pods whose addresses are routed to the instance.
    async fn prepare(&self, target: &str) -> Result<(), CloudError> {
        let (region, interface) = target.split_once('.').unwrap_or_default();
        let params =
            json!({"RegionId": region, "NetworkInterfaceId": interface, "SourceDestCheck": false});
        let action = "ModifyNetworkInterfaceAttribute";
        self.account.api.write(Product::Ecs, action, params).await.map(drop)
    }

    async fn lookup(&self, nodes: &[Arc<NodeView>], _as_of: Instant) -> Vec<Answer> {
        self.wait_for_slot().await;
        self.ask(nodes).await
    }

    async fn confirm_gone(
        &self,
        nodes: &[Arc<NodeView>],
        _as_of: Instant,
    ) -> Vec<Result<bool, CloudError>> {
        let answers = self.ask(nodes).await.into_iter();
        answers.map(|answer| answer.map(|lookup| lookup == Lookup::Missing)).collect()
    }

    async fn shows_any(&self, nodes: &[Arc<NodeView>]) -> Result<bool, CloudError> {
        if super::shows_any(&self.account, nodes).await? {
            return Ok(true);
        }
        let witnesses = nodes.iter().filter(|node| node.ready).filter_map(|it| lingjun::id(it));
        for id in witnesses.take(WITNESSES).collect::<Vec<_>>() {
            if lingjun::exists(&self.account.api, id).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

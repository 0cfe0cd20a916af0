//! Finds a Service's load balancer, and resolves what the Service refers to.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use provider_sdk::{
    Change, CloudError, Instances, NodeView, Owner, Parting, Priority, Problem, ServiceView,
};

use super::{
    Balancers, backends,
    certificates::Certificates,
    compare,
    desire::{Desired, Spec, read_spec},
    ownership::{self, Claimant},
};
use crate::{
    annotations::{ID, NAME},
    api::{Balancer, Shape},
    droplets::{Found, droplet_id, recently},
};

pub(crate) struct Observed {
    pub(super) service: ServiceView,
    pub(super) holding: Holding,
    /// Why the Service cannot have the load balancer that it now points at, and so keeps its own.
    pub(super) refusal: Option<Problem>,
    /// Other load balancers that the Service made or held, and that no other Service wants.
    pub(super) leftovers: Vec<Arc<Balancer>>,
    /// Somebody else's load balancer with the name that the Service asks for.
    pub(super) namesake: Option<Arc<Balancer>>,
    pub(super) parting: Parting,
    /// A successor was ordered without an answer, and may yet appear.
    pub(super) awaits_successor: bool,
    /// For a removal, the droplets of the cluster's Nodes.
    pub(super) own_droplets: BTreeSet<u64>,
    pub(super) region: String,
    pub(super) certificates: Certificates,
    /// The Nodes that the load balancer can reach, by their droplets' IDs.
    pub(super) backends: BTreeMap<u64, Arc<NodeView>>,
}

pub(super) enum Holding {
    Nothing,
    /// The one with this ID is confirmed gone.
    Lost(String),
    /// We have just sent a create, and the account does not show its result yet.
    Unseen,
    Balancer {
        balancer: Arc<Balancer>,
        /// Another Service that can take it over, and whether it has done so.
        heir: Option<(String, bool)>,
    },
    /// One is there that may be the Service's, and we must not touch it.
    Disputed(Problem),
    /// The account shows nothing of this cluster, so an absence proves nothing.
    WrongAccount,
}

impl Observed {
    pub(super) fn balancer(&self) -> Option<&Balancer> {
        match &self.holding {
            Holding::Balancer { balancer, .. } => Some(balancer),
            _ => None,
        }
    }
}

/// What keeps a Service that holds `own` from moving to the load balancer that it points at.
fn obstacle(pointed_at: &Holding, own: &str, spec: Option<&Spec>) -> Option<Problem> {
    let other = match pointed_at {
        Holding::Disputed(problem) => return Some(problem.clone()),
        Holding::Balancer { balancer, .. } if balancer.id != own => balancer,
        _ => return None,
    };
    let why = match spec {
        Some(spec) => {
            let (_, Change { field, from, to, .. }) = compare::fixed(other, spec).pop()?;
            format!("its {field} is {from}, not {to}")
        }
        None => "the Service has other errors".to_owned(),
    };
    Some(Problem::error(ID.key, format!("load balancer {} is not adopted: {why}", other.id)))
}

impl Balancers {
    pub(super) async fn look(
        &self,
        owner: &Owner<'_>,
        desired: Option<&Desired>,
    ) -> Result<Observed, CloudError> {
        let claimant = Claimant::of(owner.service);
        let spec = desired.and_then(|desired| desired.spec.as_ref());
        // A removal must find everything that the Service ever made.
        if desired.is_none() {
            self.account.balancers.all(owner.as_of).await?;
        }
        let (mut holding, mut refusal) = (self.holding(owner, &claimant).await?, None);
        if let (Some(own), Some(_)) = (&claimant.recorded, desired)
            && claimant.pointer.as_ref() != Some(own)
            && let Some(problem) = obstacle(&holding, own, spec)
            && let Some(balancer) = self.account.balancers.get(own, owner.as_of).await?
        {
            (holding, refusal) = (self.contest(owner, &claimant, balancer), Some(problem));
        }
        let held = match &holding {
            Holding::Balancer { balancer, .. } => Some(balancer.clone()),
            _ => None,
        };
        let wanted_name = spec.map(|spec| &spec.shape.name).filter(|name| !name.is_empty());
        let new_name =
            wanted_name.filter(|name| held.as_ref().is_some_and(|it| it.shape.name != **name));
        // A successor whose ID was lost in a crash must be found before another is made.
        let replaces = held
            .as_ref()
            .zip(spec)
            .is_some_and(|(held, spec)| spec.may_replace && !compare::fixed(held, spec).is_empty());
        // So must a twin that the account hid, however many pages that takes a sweep.
        let is_sweep = Priority::current() == Priority::Background;
        let others = match new_name.is_some() || replaces || is_sweep {
            true => self.account.balancers.all(owner.as_of).await?,
            false => self.account.balancers.cached(),
        };
        let others =
            others.into_iter().filter(|it| held.as_ref().is_none_or(|held| held.id != it.id));
        let is_leftover = |balancer: &Arc<Balancer>| {
            let is_spare = claimant.made(balancer)
                && !owner.parting.is_replacement()
                && !ownership::is_retained(balancer)
                && claimant.replaces.as_ref() != Some(&balancer.id);
            (is_spare || claimant.recorded.as_ref() == Some(&balancer.id))
                && !ownership::is_anothers(owner.service, owner.services, balancer)
                && ownership::other_cluster(&self.account.cluster, balancer).is_none()
        };
        let mut observed = Observed {
            service: owner.service.clone(),
            namesake: others.clone().find(|it| new_name == Some(&it.shape.name)),
            leftovers: others.filter(is_leftover).collect(),
            parting: owner.parting,
            awaits_successor: held
                .as_ref()
                .is_some_and(|it| self.creations.may_still_appear(&it.id)),
            own_droplets: owner
                .nodes
                .iter()
                .filter(|_| desired.is_none())
                .filter_map(|it| droplet_id(it))
                .collect(),
            region: String::new(),
            certificates: Certificates::default(),
            backends: BTreeMap::new(),
            holding,
            refusal,
        };
        let will_create = matches!(observed.holding, Holding::Nothing | Holding::Lost(_));
        let shape =
            held.as_ref().map(|it| &it.shape).or(spec.map(|it| &it.shape).filter(|_| will_create));
        if let (Some(desired), Some(shape)) = (desired, shape) {
            observed.region = match &held {
                Some(balancer) => balancer.region.slug.clone(),
                None => self.account.region.get().await?.to_owned(),
            };
            observed.backends =
                self.backends(desired, shape, held.as_deref(), &observed.region).await?;
            if let Some(reference) = spec.and_then(|spec| spec.certificate.as_ref()) {
                observed.certificates =
                    self.look_up_certificates(reference, held.as_deref(), owner.as_of).await?;
            }
        }
        Ok(observed)
    }

    async fn holding(&self, owner: &Owner<'_>, claimant: &Claimant) -> Result<Holding, CloudError> {
        let (service, inventory) = (owner.service, &self.account.balancers);
        let is_replacement = owner.parting.is_replacement();
        if let Some(old) = &claimant.replaces {
            self.creations.forget(old);
        }
        for id in claimant.pointer.iter().filter(|_| !is_replacement).chain(&claimant.recorded) {
            if let Some(balancer) = inventory.get(id, owner.as_of).await? {
                return Ok(self.contest(owner, claimant, balancer));
            }
        }
        if is_replacement {
            return Ok(Holding::Nothing);
        }
        let has_served = claimant.recorded.is_some() || !service.ingress.is_empty();
        if has_served || !owner.is_new {
            let all = inventory.all(owner.as_of).await?;
            if let Some(holding) = self.recognise(owner, claimant, &all) {
                return Ok(holding);
            }
        }
        if self.creations.may_still_appear(&service.uid) {
            return Ok(Holding::Unseen);
        }
        if has_served && !self.is_clusters_account(owner).await? {
            return Ok(Holding::WrongAccount);
        }
        let lost = claimant.recorded.clone().or(claimant.pointer.clone()).filter(|_| has_served);
        Ok(lost.map_or(Holding::Nothing, Holding::Lost))
    }

    /// Looks for the Service's load balancer without an ID.
    fn recognise(
        &self,
        owner: &Owner<'_>,
        claimant: &Claimant,
        all: &[Arc<Balancer>],
    ) -> Option<Holding> {
        let all = || all.iter().filter(|it| claimant.replaces.as_ref() != Some(&it.id));
        let made = all().filter(|it| claimant.made(it));
        if let Some(first) = made.min_by_key(|it| (!claimant.publishes(it), &it.created_at, &it.id))
        {
            return Some(self.contest(owner, claimant, first.clone()));
        }
        // Once we have seen ours go, its address and name may be anybody's.
        if claimant.recorded.is_some() || owner.service.ingress.is_empty() {
            return None;
        }
        let at_address = || all().filter(|it| claimant.publishes(it));
        if let Some(marked) =
            at_address().find(|it| ownership::has_our_mark(&self.account.cluster, it))
        {
            return Some(self.contest(owner, claimant, marked.clone()));
        }
        let name = owner.service.annotations.get(NAME.key).filter(|_| claimant.pointer.is_none());
        let likely =
            at_address().next().or_else(|| all().find(|it| Some(&it.shape.name) == name))?;
        let message = format!(
            "load balancer {} has this Service's address or name, but nothing proves that it is this \
             Service's; to adopt it set this key to its ID",
            likely.id
        );
        Some(Holding::Disputed(Problem::error(ID.key, message).with_reason("OwnershipUnproven")))
    }

    /// Settles a load balancer between the Services of this cluster that want it.
    fn contest(&self, owner: &Owner<'_>, claimant: &Claimant, balancer: Arc<Balancer>) -> Holding {
        // One that is being deleted makes way for one that is not.
        let rivals = ownership::rivals(owner.service, owner.services, &balancer);
        let rivals: Vec<_> =
            rivals.filter(|rival| owner.service.deleting || !rival.deleting).collect();
        let outranks = |rival: &&&Arc<ServiceView>| {
            Claimant::of(rival).rank(&balancer) > claimant.rank(&balancer)
        };
        if let Some(holder) = rivals.iter().find(outranks) {
            let message = format!(
                "load balancer {} is held by Service {}; disown it there, or remove this key",
                balancer.id,
                holder.key()
            );
            return Holding::Disputed(
                Problem::error(ID.key, message).with_reason("HeldByAnotherService"),
            );
        }
        if balancer.status != "new" {
            self.creations.forget(&owner.service.uid);
        }
        let heir = rivals.iter().filter(|rival| !rival.deleting).find_map(|rival| {
            let has_it = Claimant::of(rival).recorded.as_ref() == Some(&balancer.id);
            let spec = read_spec(&self.account.cluster, rival).0;
            let is_able = spec.is_some_and(|spec| compare::fixed(&balancer, &spec).is_empty());
            (has_it || is_able || Claimant::of(rival).publishes(&balancer))
                .then(|| (rival.key(), has_it || !is_able))
        });
        drop(rivals);
        Holding::Balancer { balancer, heir }
    }

    /// A cluster with no droplet to look for gives no evidence either way.
    async fn is_clusters_account(&self, owner: &Owner<'_>) -> Result<bool, CloudError> {
        let is_marked = |it: &Arc<Balancer>| ownership::has_our_mark(&self.account.cluster, it);
        Ok(owner.nodes.iter().all(|node| droplet_id(node).is_none())
            || self.account.balancers.all(owner.as_of).await?.iter().any(is_marked)
            || self.account.droplets.shows_any(owner.nodes).await?)
    }

    /// Droplets that are to be added are looked up first, since the API refuses a whole request
    /// for one that is gone or in another region.
    async fn backends(
        &self,
        desired: &Desired,
        shape: &Shape,
        balancer: Option<&Balancer>,
        region: &str,
    ) -> Result<BTreeMap<u64, Arc<NodeView>>, CloudError> {
        let (mut backends, mut unknown) = (BTreeMap::new(), Vec::new());
        for node in backends::reachable(&desired.nodes, shape) {
            match droplet_id(node)
                .filter(|id| balancer.is_some_and(|it| it.droplet_ids.contains(id)))
            {
                Some(id) => drop(backends.insert(id, node.clone())),
                None => unknown.push(node.clone()),
            }
        }
        for (node, found) in
            unknown.iter().zip(self.account.droplets.find(&unknown, recently()).await)
        {
            match found? {
                Found::Droplet(droplet) if droplet.region.slug == region => {
                    backends.insert(droplet.id, node.clone());
                }
                _ => tracing::debug!(node = node.name, "no backend: it has no droplet in {region}"),
            }
        }
        Ok(backends)
    }
}

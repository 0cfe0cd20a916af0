//! The one place that decides which instance is a Service's, and whether it is its own or lent.

use std::sync::Arc;

use provider_sdk::{
    CloudError, Frontend, Owner, Problem, RETAINED_TAG, Record, ServiceView,
    annotations::ALLOW_REPLACE,
};
use tokio::time::Instant;

use super::{
    Balancers,
    desire::{Spec, Tenancy},
    model::{Instance, Kind},
    names::{CLUSTER_TAG, ID_LABEL, Names, OWNER_TAG, REUSED_TAG},
};
use crate::{
    annotations::ID,
    nodes::{instance_id, shows_any},
};

#[derive(Clone)]
pub(super) enum Holding {
    Nothing,
    /// The one with this ID is confirmed gone.
    Lost(String),
    /// We have just ordered one, and the account does not show it yet.
    Unseen,
    Instance(Arc<Instance>),
    Refused(Problem),
    /// The account shows nothing of this cluster, so an absence proves nothing.
    WrongAccount,
}

/// Only what derives from the Service's UID makes an instance its own, and so deletable.
pub(super) fn is_own(instance: &Instance, names: &Names) -> bool {
    // One that was preserved and is now lent back still has its first name.
    let is_lent = names.lent.as_ref() == Some(&instance.id)
        || instance.tags.contains_key(REUSED_TAG)
        || is_retained(instance);
    instance
        .tags
        .get(OWNER_TAG)
        .map_or(instance.name == names.default && !is_lent, |owner| *owner == names.default)
}

pub(super) fn is_retained(instance: &Instance) -> bool {
    instance.tags.contains_key(RETAINED_TAG)
}

fn publishes(service: &ServiceView, instance: &Instance) -> bool {
    service.ingress.iter().any(|entry| entry.to_string() == instance.address)
}

pub(super) fn missing(kind: Kind, id: &str) -> Problem {
    Problem::error(ID.key, format!("there is no {kind} {id} in this account and region"))
}

/// Why a Service cannot borrow this instance.
pub(super) fn obstacle(instance: &Instance) -> Option<Problem> {
    let mark =
        [OWNER_TAG, CLUSTER_TAG].into_iter().find(|mark| instance.tags.contains_key(*mark))?;
    let message = format!(
        "{} has the tag {mark}, so a cluster made it and may delete it; name one made by hand",
        instance.id
    );
    Some(Problem::error(ID.key, message).with_reason("HeldByAnotherService"))
}

/// Why the Service must keep the instance that it has, although its `id` says otherwise.
pub(super) fn switch(instance: &Instance, names: &Names, tenancy: &Tenancy) -> Option<Problem> {
    let wish = match &tenancy.lent {
        Some(id) if *id != instance.id => format!("{id} has another address"),
        None if !is_own(instance, names) => format!(
            "it lacks the tag {OWNER_TAG}={}, and a new one has another address",
            names.default
        ),
        _ => return None,
    };
    let message = format!(
        "the Service uses {}; {wish}; put that back, or consent with {}: \"true\"",
        instance.id, ALLOW_REPLACE.key
    );
    Some(Problem::error(ID.key, message).with_reason("ReplacementNeeded"))
}

impl Balancers {
    pub(super) async fn instance(
        &self,
        kind: Kind,
        id: &String,
        as_of: Instant,
    ) -> Result<Option<Arc<Instance>>, CloudError> {
        match kind {
            Kind::Clb => self.clbs.get(id, as_of).await,
            Kind::Nlb => self.nlbs.get(id, as_of).await,
        }
    }

    async fn instances(
        &self,
        kind: Kind,
        as_of: Instant,
    ) -> Result<Vec<Arc<Instance>>, CloudError> {
        match kind {
            Kind::Clb => self.clbs.all(as_of).await,
            Kind::Nlb => self.nlbs.all(as_of).await,
        }
    }

    /// Every instance that the Service made, the one that it publishes first.
    pub(super) async fn own_instances(
        &self,
        owner: &Owner<'_>,
        names: &Names,
    ) -> Result<Vec<Arc<Instance>>, CloudError> {
        self.instances(names.kind, owner.as_of).await?;
        Ok(self.known_own_instances(owner, names))
    }

    /// The same, as far as earlier reads show. It costs no call.
    pub(super) fn known_own_instances(
        &self,
        owner: &Owner<'_>,
        names: &Names,
    ) -> Vec<Arc<Instance>> {
        let mut own = match names.kind {
            Kind::Clb => self.clbs.cached(),
            Kind::Nlb => self.nlbs.cached(),
        };
        let other = owner.service.replaces();
        own.retain(|instance| is_own(instance, names) && other.as_ref() != Some(&instance.id));
        own.sort_by_key(|it| (!publishes(owner.service, it), it.field("/CreateTime")));
        own
    }

    pub(super) async fn holding(
        &self,
        owner: &Owner<'_>,
        names: &Names,
        tenancy: &Tenancy,
        spec: Option<&Spec>,
    ) -> Result<Holding, CloudError> {
        let (service, kind) = (owner.service, names.kind);
        let recorded = Record::of(service).and_then(|record| record.id);
        let other = service.replaces();

        if let Some(id) = &recorded
            && let Some(instance) = self.instance(kind, id, owner.as_of).await?
        {
            self.orders.forget(&service.uid);
            return Ok(Holding::Instance(instance));
        }
        if owner.parting.is_replacement() {
            return Ok(Holding::Nothing);
        }
        let has_served = recorded.is_some() || !service.ingress.is_empty();
        // The vendor's CCM can have moved the Service to a lent instance and left its own behind.
        let has_moved = has_served
            && tenancy.lent.is_some()
            && service.labels.get(ID_LABEL) == tenancy.lent.as_ref();
        if !has_moved && let Some(own) = self.own_instances(owner, names).await?.into_iter().next()
        {
            self.orders.forget(&service.uid);
            return Ok(Holding::Instance(own));
        }
        // The label is copied with a manifest, so it counts only beside the address in the status.
        let labelled = service
            .labels
            .get(ID_LABEL)
            .filter(|id| recorded.is_none() && has_served && other.as_ref() != Some(id));
        if let Some(id) = labelled.filter(|id| tenancy.lent.as_ref() != Some(id))
            && let Some(instance) = self.instance(kind, id, owner.as_of).await?
            && (is_own(&instance, names) || publishes(service, &instance))
        {
            return Ok(Holding::Instance(instance));
        }
        if let Some(id) = tenancy.lent.as_ref().filter(|id| other.as_ref() != Some(id))
            && let Some(instance) = self.instance(kind, id, owner.as_of).await?
        {
            return Ok(borrow(service, instance, spec));
        }
        if self.orders.may_still_appear(&service.uid) {
            return Ok(Holding::Unseen);
        }
        let has_instances = owner.nodes.iter().any(|node| instance_id(node).is_some());
        if has_served && has_instances && !shows_any(&self.account, owner.nodes).await? {
            return Ok(Holding::WrongAccount);
        }
        Ok(recorded.or(labelled.cloned()).map_or(Holding::Nothing, Holding::Lost))
    }
}

fn borrow(service: &ServiceView, instance: Arc<Instance>, spec: Option<&Spec>) -> Holding {
    let is_own = instance.tags.get(OWNER_TAG) == Some(&service.default_balancer_name());
    if let Some(problem) = obstacle(&instance).filter(|_| !is_own) {
        return Holding::Refused(problem);
    }
    // With an EIP or a hostname of the user's, the status says nothing about the instance.
    let is_comparable = spec.is_some_and(|spec| {
        !spec.may_replace && !spec.clb.publishes_eips && spec.clb.hostname.is_none()
    });
    let is_fresh = Record::of(service).is_none_or(|it| it.id.or(it.replaces).is_none());
    match service
        .ingress
        .first()
        .filter(|_| is_comparable && is_fresh && !publishes(service, &instance))
    {
        Some(published) => {
            let message = format!(
                "the Service has the address {published}, and {} has another; consent with {}: \"true\"",
                instance.id, ALLOW_REPLACE.key
            );
            Holding::Refused(Problem::error(ID.key, message).with_reason("ReplacementNeeded"))
        }
        None => Holding::Instance(instance),
    }
}

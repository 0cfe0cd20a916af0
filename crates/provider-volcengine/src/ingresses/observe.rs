//! Reads what an Ingress has in the cloud, and what its plan depends on.

use std::collections::BTreeMap;

use provider_sdk::{
    Change, CloudError, Endpoint, Frontend, IngressOwner, Parting, Problem, ServiceRef,
};
use serde_json::json;

use super::{
    annotations::{ID, PORT, PROTOCOL, SUBNET},
    certificates::{self, Upload},
    desire::{Desired, Spec},
    instance::Eip,
    ownership::{Claimant, Property},
};
use crate::{
    api::Product,
    clb::{Clb, Depth, Holding, Id, Layout, Pool, Reading, Survey, are_pods, name_from},
};

pub(crate) struct Observed {
    pub(super) claimant: Claimant,
    pub(super) holding: Holding,
    /// Empty unless there is an instance that takes changes.
    pub(super) layout: Layout,
    pub(super) property: Property,
    /// A crash just after an order can leave a second instance.
    pub(super) twins: Vec<String>,
    /// Each group whose members are known, and each that is yet to be made, with its part.
    pub(super) pools: Vec<(String, Pool)>,
    pub(super) waiting: Vec<Endpoint>,
    pub(super) survey: Survey,
    pub(super) uploads: Vec<Upload>,
    /// Read only if the Ingress names a bandwidth package.
    pub(super) eip: Eip,
    /// One that was ordered as a successor, and whose ID was lost in a crash.
    pub(super) successor: Option<String>,
    pub(super) parting: Parting,
    /// What only the cloud can show to be wrong with the settings.
    pub(super) flaws: Vec<Problem>,
}

pub(super) async fn observe(
    clb: &Clb,
    owner: &IngressOwner,
    desired: Option<&Desired>,
) -> Result<Observed, CloudError> {
    let reading =
        Reading { as_of: owner.as_of, depth: Depth::of(owner.gates_only, owner.backends_only) };
    let (api, cluster) = (&clb.account.api, &clb.account.cluster);
    let claimant = Claimant::new(owner.ingress.clone(), &cluster.id);
    let gated = desired.into_iter().flat_map(|it| &it.gated);
    let mut seen = Observed {
        holding: claimant.holding(clb, owner, reading).await?,
        claimant,
        layout: Layout::default(),
        property: Property::default(),
        twins: Vec::new(),
        pools: Vec::new(),
        waiting: gated.filter(|pod| pod.is_waiting).cloned().collect(),
        survey: Survey::new(cluster.backend_limit),
        uploads: Vec::new(),
        eip: Eip::default(),
        successor: None,
        parting: owner.parting,
        flaws: Vec::new(),
    };
    match &seen.holding {
        Holding::Instance(instance) if instance.unsettled().is_none() => {
            let layout = clb.layout(instance.clone(), reading).await?;
            seen.layout = seen.claimant.mark.vouch_for_parts(layout);
            seen.property = seen.claimant.property(clb, &seen.layout).await?;
            seen.twins = clb.twins(&seen.claimant.mark, &instance.id);
            seen.twins.retain(|id| seen.claimant.replaces.as_ref() != Some(id));
        }
        Holding::Nothing | Holding::Lost(_) => {}
        _ => return Ok(seen),
    }

    // An earlier version of the Ingress may have left an upload.
    let ingress = &owner.ingress;
    let is_applied =
        ingress.record().is_some_and(|it| it.fingerprint == Some(ingress.fingerprint()));
    if desired.is_none_or(|it| it.certificate.is_some()) || !(is_applied || owner.is_new) {
        seen.uploads = certificates::uploads(api, &seen.claimant.mark).await?;
    }
    if desired.is_none_or(|it| it.spec.as_ref().is_some_and(|spec| seen.has_spare_group(spec))) {
        let users = clb.rule_users(&seen.layout, &seen.property.listener_ids()).await?;
        seen.property.rule_users = users;
    }
    let Some(desired) = desired else { return Ok(seen) };
    if let Some(spec) = &desired.spec {
        seen.look_ahead(clb, owner, desired, spec, reading).await?;
    }
    let kinds = seen.kinds_to_keep(clb, desired, reading).await?;
    seen.pools = seen.pools(desired, &kinds);
    let pools: Vec<_> = seen.pools.iter().map(|(_, pool)| pool.clone()).collect();
    seen.survey = clb.survey(&seen.layout, &pools, &seen.waiting, reading).await?;
    Ok(seen)
}

impl Observed {
    /// The name of the Ingress's own CLB, or with a part, of a group.
    pub(super) fn name(&self, part: Option<&str>) -> String {
        let own = [&*self.claimant.ingress.namespace, &self.claimant.ingress.name];
        name_from(
            &own.into_iter()
                .chain(part.into_iter().flat_map(|it| it.split(':')))
                .collect::<Vec<_>>(),
        )
    }

    /// Whether the Ingress is on the instance already, and not only asking for it.
    pub(super) fn is_in_use(&self) -> bool {
        let instance = &self.layout.instance;
        self.claimant.recorded.as_ref() == Some(&instance.id)
            || self.claimant.owns(instance)
            || !self.property.listeners.is_empty()
    }

    pub(super) fn misfits(&self, spec: &Spec) -> Vec<Change> {
        spec.instance.misfits(&self.layout.instance, self.claimant.owns(&self.layout.instance))
    }

    /// Whether the plan may delete a group.
    fn has_spare_group(&self, spec: &Spec) -> bool {
        let kept: Vec<_> =
            spec.parts().iter().filter_map(|part| self.property.group(part)).collect();
        kept.len() < self.property.groups.len()
    }

    /// Finds the flaws, and what else a valid Ingress's plan depends on.
    async fn look_ahead(
        &mut self,
        clb: &Clb,
        owner: &IngressOwner,
        desired: &Desired,
        spec: &Spec,
        reading: Reading,
    ) -> Result<(), CloudError> {
        let (api, cluster) = (&clb.account.api, &clb.account.cluster);
        if spec.instance.package.is_some() && self.claimant.owns(&self.layout.instance) {
            let id = json!({"LoadBalancerId": self.layout.instance.id});
            self.eip = api.read(Product::Clb, "DescribeLoadBalancerAttributes", id).await?;
        }
        if let Some(certificate) = &desired.certificate {
            let listener = self.property.listener_at(spec.listener.port).map(|(it, _)| it);
            self.flaws.extend(certificate.flaw(api, listener).await?);
        }
        if !matches!(self.holding, Holding::Instance(_))
            || (spec.may_replace && !self.misfits(spec).is_empty())
        {
            let flaws = self.flaws_of_the_next(clb, owner, spec, reading).await?;
            self.flaws.extend(flaws);
            if let Holding::Instance(old) = &self.holding {
                let made = clb.made_for(&self.claimant.mark, Some(&old.id), reading.as_of).await?;
                let fitting = made.iter().find(|it| spec.instance.misfits(it, true).is_empty());
                self.successor = fitting.map(|it| it.id.clone());
            }
        } else if self.misfits(spec).is_empty() {
            let Observed { claimant, layout, property, .. } = &*self;
            let obstacle =
                claimant.obstacle(layout, owner, &cluster.vpc).filter(|_| !self.is_in_use());
            let flaw = obstacle.or_else(|| claimant.port_conflict(layout, property));
            self.flaws.extend(flaw);
        }
        if self.misfits(spec).is_empty() {
            let package = spec.instance.package_flaw(api, &self.eip).await?;
            let rebuild = self.flaw_of_a_rebuild(desired, spec);
            self.flaws.extend(package.into_iter().chain(rebuild));
        }
        Ok(())
    }

    /// A listener that changes its protocol on one port is deleted before the new one is made.
    fn flaw_of_a_rebuild(&self, desired: &Desired, spec: &Spec) -> Option<Problem> {
        let at_port = self.property.listener_at(spec.listener.port);
        let (old, _) = at_port.filter(|(it, _)| it.protocol != spec.listener.protocol)?;
        let advice = format!(
            "change {} too, which takes the list along, and then change that back",
            PORT.key
        );
        old.list_at_stake(PROTOCOL.key, &advice).or_else(|| {
            desired.certificate.as_ref().filter(|_| !spec.may_replace)?.unproven(&self.layout, old)
        })
    }

    /// Whether the members are pods, for each group that the Ingress as it stands is not applied to.
    async fn kinds_to_keep(
        &self,
        clb: &Clb,
        desired: &Desired,
        reading: Reading,
    ) -> Result<BTreeMap<String, bool>, CloudError> {
        let spec =
            desired.spec.as_ref().filter(|it| self.flaws.is_empty() && self.misfits(it).is_empty());
        let (applied, mut kinds) = (spec.map(Spec::parts).unwrap_or_default(), BTreeMap::new());
        for (part, group) in &self.property.groups {
            if !applied.contains(part) {
                let members = clb.members(&self.layout, &group.id, reading).await?;
                kinds.extend(are_pods(&members).map(|pods| (group.id.clone(), pods)));
            }
        }
        Ok(kinds)
    }

    fn pools(&self, desired: &Desired, kinds: &BTreeMap<String, bool>) -> Vec<(String, Pool)> {
        let (property, known) = (&self.property, self.claimant.ingress.services());
        let present = property.groups.iter().map(|(part, group)| (part.clone(), Some(&group.id)));
        let wanted =
            desired.spec.iter().flat_map(|spec| spec.routes.backends()).map(ToString::to_string);
        let missing = wanted.filter(|part| property.group(part).is_none()).map(|part| (part, None));
        let pool = |(part, group): (String, Option<&String>)| {
            let backend =
                ServiceRef::parse(&part).filter(|it| known.contains(&it.name.as_str()))?;
            let pool = Pool {
                name: self.name(Some(&part)),
                group: group.map(|id| Id::known(id)),
                listener: group.and_then(|id| property.user_of(id)).cloned(),
                targets: desired
                    .targets_of(&backend, group.and_then(|id| kinds.get(id)).copied())?,
                description: None,
            };
            Some((part, pool))
        };
        present.chain(missing).filter_map(pool).collect()
    }

    /// What is wrong with the instance that the Ingress is to make or to move to. It must be known
    /// before the present one is given up.
    async fn flaws_of_the_next(
        &self,
        clb: &Clb,
        owner: &IngressOwner,
        spec: &Spec,
        reading: Reading,
    ) -> Result<Option<Problem>, CloudError> {
        let (api, cluster) = (&clb.account.api, &clb.account.cluster);
        if let Some(id) = &spec.instance.lent {
            let Some(instance) = clb.instance(id, reading).await? else {
                let message = format!("there is no CLB {id} in this account and region");
                return Ok(Some(Problem::error(ID.key, message)));
            };
            let layout = clb.layout(instance, reading).await?;
            let obstacle = self.claimant.obstacle(&layout, owner, &cluster.vpc);
            return Ok(
                obstacle.or_else(|| self.claimant.port_conflict(&layout, &Property::default()))
            );
        }
        let Some(id) = spec.instance.subnet.as_ref().or(cluster.subnet.as_ref()) else {
            return Ok(Some(Problem::error(SUBNET.key, "a new CLB needs a subnet; name one here")));
        };
        let filter = json!({"VpcId": cluster.vpc, "SubnetIds": [id]});
        let is_missing =
            api.finds_nothing(Product::Vpc, "DescribeSubnets", filter, "Subnets").await?;
        Ok(is_missing
            .then(|| Problem::error(SUBNET.key, format!("{} has no subnet {id}", cluster.vpc))))
    }
}

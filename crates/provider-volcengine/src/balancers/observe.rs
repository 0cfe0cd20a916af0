//! Reads what a Service has in the cloud, and what its plan depends on.

use provider_sdk::{CloudError, Endpoint, ErrorKind, Owner, Parting, Problem, Record};
use serde_json::json;

use super::{
    access::{self, Acl},
    desire::{Desired, Port, Socket, Spec},
    diff::{conflicts, missing},
    following,
    ownership::{Claimant, Property},
};
use crate::{
    annotations::{
        ACL_STATUS, ACL_TYPE, ACLS, CA_CERT, CERT, ID, PROTOCOL_PORT, SUBNET, TLS_POLICY,
    },
    api::Product,
    clb::{Clb, Depth, Holding, Id, Layout, Pool, Reading, Survey, WantedListener, name_from},
};

/// The TLS policies that every account has.
const SYSTEM_POLICIES: [&str; 5] = [
    "default_policy",
    "tls_cipher_policy_1_0",
    "tls_cipher_policy_1_1",
    "tls_cipher_policy_1_2",
    "tls_cipher_policy_1_2_strict",
];

pub(crate) struct Observed {
    pub(super) claimant: Claimant,
    pub(super) holding: Holding,
    /// Empty unless an instance is held and takes changes.
    pub(super) layout: Layout,
    pub(super) property: Property,
    pub(super) other_user: Option<String>,
    /// A crash just after an order can leave a second instance.
    pub(super) twins: Vec<String>,
    /// The settings cannot be applied to the instance, so the pools are those that it has.
    pub(super) is_stuck: bool,
    /// The ports whose backends are known.
    pub(super) pools: Vec<(Socket, Pool)>,
    pub(super) waiting: Vec<Endpoint>,
    pub(super) survey: Survey,
    /// `None` if they were not read, since nothing about them can have changed.
    pub(super) acls: Option<Vec<Acl>>,
    /// For a new instance.
    pub(super) subnet: Option<String>,
    /// One that was ordered as a successor, and whose ID was lost in a crash.
    pub(super) successor: Option<String>,
    pub(super) parting: Parting,
    /// What would make a step fail after an earlier one had destroyed something.
    pub(super) flaws: Vec<Problem>,
}

pub(super) async fn observe(
    clb: &Clb,
    owner: &Owner<'_>,
    desired: Option<&Desired>,
) -> Result<Observed, CloudError> {
    let depth = Depth::of(owner.gates_only, owner.backends_only);
    let (reading, cluster) = (Reading { as_of: owner.as_of, depth }, &clb.account.cluster);
    let claimant = Claimant::new(owner.service, &cluster.id);
    let mut seen = Observed {
        holding: claimant.holding(clb, owner, reading).await?,
        claimant,
        layout: Layout::default(),
        property: Property::default(),
        other_user: None,
        twins: Vec::new(),
        is_stuck: false,
        pools: Vec::new(),
        waiting: desired
            .iter()
            .flat_map(|it| &it.gated)
            .filter(|pod| pod.is_waiting)
            .cloned()
            .collect(),
        survey: Survey::new(cluster.backend_limit),
        acls: None,
        subnet: None,
        successor: None,
        parting: owner.parting,
        flaws: Vec::new(),
    };
    match &seen.holding {
        Holding::Instance(instance) if instance.unsettled().is_none() => {
            let layout = clb.layout(instance.clone(), reading).await?;
            seen.layout = seen.claimant.mark.vouch_for_parts(layout);
            seen.property = seen.claimant.property(clb, &seen.layout, desired, reading).await?;
            seen.twins = clb.twins(&seen.claimant.mark, &instance.id);
            seen.twins.retain(|id| seen.claimant.replaces.as_ref() != Some(id));
            seen.other_user = seen.claimant.other_user(&seen.layout, owner.services);
        }
        Holding::Nothing | Holding::Lost(_) => {}
        _ => return Ok(seen),
    }

    let spec = desired.and_then(|desired| desired.spec.as_ref());
    let is_applied = Record::of(owner.service)
        .is_some_and(|it| it.fingerprint == Some(owner.service.fingerprint()));
    let is_changing = desired.is_none() || !is_applied;
    let needs_list = |spec: &Spec| {
        spec.ranges.is_some() && (depth == Depth::Everything || seen.lacks_listener(spec))
    };
    if (is_changing && !owner.is_new) || spec.is_some_and(needs_list) {
        seen.acls = Some(access::read(&clb.account.api, &seen.claimant.mark).await?);
    }
    if let Some((desired, spec)) = desired.zip(spec) {
        seen.look_ahead(clb, owner, desired, spec, reading).await?;
    }
    if let Some(desired) = desired {
        seen.is_stuck = spec.is_none()
            || !seen.flaws.is_empty()
            || !seen.misfits(spec).is_empty()
            || !conflicts(&seen.layout, &seen.property, desired, &seen.claimant).is_empty();
        if seen.is_stuck {
            seen.pools = following::pools(clb, &seen, desired, reading).await?;
        }
        for port in &desired.ports {
            if seen.pools.iter().all(|(socket, _)| *socket != port.socket) {
                let pool = seen.pool(port);
                seen.pools.extend(pool.map(|pool| (port.socket, pool)));
            }
        }
        let pools: Vec<_> = seen.pools.iter().map(|(_, pool)| pool.clone()).collect();
        seen.survey = clb.survey(&seen.layout, &pools, &seen.waiting, reading).await?;
    }
    // An earlier version of the Service may have had members in any group of the user's.
    for group in seen.layout.groups.iter().filter(|it| is_changing && it.tags.owner().is_none()) {
        seen.survey
            .members
            .insert(group.id.clone(), clb.members(&seen.layout, &group.id, reading).await?);
    }
    if desired.is_none_or(|it| !seen.is_stuck && seen.has_spare_group(it)) {
        let own: Vec<_> = seen.property.listeners.iter().map(|it| it.id.as_str()).collect();
        seen.property.rule_users = match clb.rule_users(&seen.layout, &own).await {
            // A policy without this action is safe: the cloud deletes no group that is in use.
            Err(error) if error.kind() == ErrorKind::Denied => Default::default(),
            users => users?,
        };
    }
    Ok(seen)
}

impl Observed {
    pub(super) fn name(&self, part: Option<&str>) -> String {
        let service = &self.claimant.service;
        name_from(&[&*service.namespace, &service.name].into_iter().chain(part).collect::<Vec<_>>())
    }

    /// Why the Service cannot keep the instance that it has.
    pub(super) fn misfits(&self, spec: Option<&Spec>) -> Vec<Problem> {
        let Holding::Instance(instance) = &self.holding else { return Vec::new() };
        match self.claimant.switch(instance) {
            Some(problem) => vec![problem],
            None if self.claimant.owns(instance) => {
                spec.map(|it| it.instance.misfits(instance)).unwrap_or_default()
            }
            None => Vec::new(),
        }
    }

    fn lacks_listener(&self, spec: &Spec) -> bool {
        spec.listeners.iter().any(|wanted| {
            let actual = self.property.listener(Socket::new(wanted.protocol, wanted.port));
            actual.is_none_or(|it| it.protocol != wanted.protocol)
        })
    }

    /// Whether the plan may delete a group.
    fn has_spare_group(&self, desired: &Desired) -> bool {
        let own = desired.ports.iter().filter(|port| port.lent_group.is_none());
        own.filter_map(|port| self.property.group(port.socket)).count() < self.property.groups.len()
    }

    /// A listener that changes its protocol is deleted before the new one is made.
    fn flaws_of_a_rebuild(&self, spec: &Spec, wanted: &WantedListener) -> Vec<Problem> {
        let actual = self.property.listener(Socket::new(wanted.protocol, wanted.port));
        let Some(old) = actual.filter(|it| it.protocol != wanted.protocol) else {
            return Vec::new();
        };
        let says_who_may_connect = spec.ranges.is_some()
            || wanted.attributes.contains_key("AclStatus")
            || self.acls.iter().flatten().any(|acl| old.attribute("AclIds").contains(&acl.id));
        let advice = format!(
            "keep it with {}, {} and {}, or set the first to off",
            ACL_STATUS.key, ACL_TYPE.key, ACLS.key
        );
        let list = old.list_at_stake(PROTOCOL_PORT.key, &advice).filter(|_| !says_who_may_connect);
        let unproven = |(attribute, key): (&str, &str)| {
            let id = wanted.attributes.get(attribute)?.as_str()?;
            let needs_proof = !spec.may_replace && !SYSTEM_POLICIES.contains(&id);
            self.layout.unproven(old, key, attribute, id).filter(|_| needs_proof)
        };
        let ids = [("CertCenterCertificateId", CERT.key), ("SecurityPolicyId", TLS_POLICY.key)];
        list.into_iter().chain(ids.into_iter().filter_map(unproven)).collect()
    }

    fn pool(&self, port: &Port) -> Option<Pool> {
        let (part, targets) = (port.socket.part(), port.targets.clone()?);
        let (name, group, listener) = match &port.lent_group {
            Some(id) => (
                id.clone(),
                self.layout.group(id).filter(|group| group.tags.owner().is_none()),
                self.layout.listeners.iter().find(|it| it.group == *id),
            ),
            None => (
                self.name(Some(&part)),
                self.property.group(port.socket),
                self.property.listener(port.socket),
            ),
        };
        Some(Pool {
            group: group.map(|group| Id::known(&group.id)),
            listener: listener.cloned(),
            description: port
                .lent_group
                .as_ref()
                .map(|_| self.claimant.mark.member_prefix() + &part),
            name,
            targets,
        })
    }

    /// Finds the subnet of a new instance, and checks what a destructive plan counts on.
    async fn look_ahead(
        &mut self,
        clb: &Clb,
        owner: &Owner<'_>,
        desired: &Desired,
        spec: &Spec,
        reading: Reading,
    ) -> Result<(), CloudError> {
        let (api, cluster) = (&clb.account.api, &clb.account.cluster);
        let replaces = spec.may_replace && !self.misfits(Some(spec)).is_empty();
        if spec.instance.lent.is_none()
            && (replaces || !matches!(self.holding, Holding::Instance(_)))
        {
            self.subnet = spec.instance.subnet.clone().or(cluster.subnet.clone());
            if self.subnet.is_none() {
                let instances = clb.account.instances_of(owner.nodes).await?;
                self.subnet = instances.iter().filter_map(|ecs| ecs.subnet()).min().map(Into::into);
            }
            if self.subnet.is_none() {
                self.flaws.push(Problem::error(
                    SUBNET.key,
                    "no Node shows a subnet for the CLB; name one here",
                ));
            }
        }
        if let Some(id) = self.subnet.as_ref().filter(|_| replaces) {
            let old = Some(&self.layout.instance.id);
            let mut made = clb.made_for(&self.claimant.mark, old, reading.as_of).await?.into_iter();
            self.successor =
                made.find(|it| spec.instance.misfits(it).is_empty()).map(|it| it.id.clone());
            let filter = json!({"VpcId": cluster.vpc, "SubnetIds": [id]});
            if api.finds_nothing(Product::Vpc, "DescribeSubnets", filter, "Subnets").await? {
                self.flaws.push(Problem::error(
                    SUBNET.key,
                    format!("{} has no subnet {id}", cluster.vpc),
                ));
            }
        }
        if let Some(id) =
            spec.instance.lent.as_ref().filter(|id| replaces && **id != self.layout.instance.id)
        {
            match clb.instance(id, reading).await? {
                Some(instance) => {
                    let layout = clb.layout(instance, reading).await?;
                    self.flaws.extend(self.claimant.mark.obstacle(&layout, &cluster.vpc, ID.key));
                    self.flaws.extend(conflicts(
                        &layout,
                        &Property::default(),
                        desired,
                        &self.claimant,
                    ));
                }
                None => self.flaws.push(missing(id)),
            }
        }

        if !replaces {
            let flaws: Vec<_> =
                spec.listeners.iter().flat_map(|it| self.flaws_of_a_rebuild(spec, it)).collect();
            self.flaws.extend(flaws);
        }
        let is_rebuilt = |protocol, port| {
            self.property
                .listener(Socket::new(protocol, port))
                .is_some_and(|it| it.protocol != protocol)
        };
        for listener in
            spec.listeners.iter().filter(|it| replaces || is_rebuilt(it.protocol, it.port))
        {
            for (attribute, key, action, filter, field) in [
                (
                    "CertificateId",
                    CERT.key,
                    "DescribeCertificates",
                    "CertificateIds",
                    "Certificates",
                ),
                (
                    "CACertificateId",
                    CA_CERT.key,
                    "DescribeCertificates",
                    "CertificateIds",
                    "Certificates",
                ),
                ("AclIds", ACLS.key, "DescribeAcls", "AclIds", "Acls"),
            ] {
                let Some(named) = listener.attributes.get(attribute) else { continue };
                for id in named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice) {
                    if api.finds_nothing(Product::Clb, action, json!({filter: [id]}), field).await?
                    {
                        self.flaws.push(Problem::error(
                            key,
                            format!("there is no {id} in this account and region"),
                        ));
                    }
                }
            }
        }
        self.flaws.dedup();
        Ok(())
    }
}

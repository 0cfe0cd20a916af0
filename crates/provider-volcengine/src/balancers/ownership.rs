//! The one place that decides which instance, listeners and groups are a Service's.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use provider_sdk::{
    CloudError, Frontend, Owner, Problem, Record, ServicePort, ServiceView,
    annotations::{ALLOW_REPLACE, Reader},
};

use super::{
    desire::{Desired, Socket, lent_groups},
    instance::needs_replacement,
};
use crate::{
    annotations::{CREATED, ID, ID_LABEL},
    clb::{Clb, Group, Holding, Instance, Layout, Listener, Mark, PART_TAG, Reading, is_name_from},
    config::is_id,
};

/// What a Service can show for its claims.
pub(super) struct Claimant {
    pub(super) service: ServiceView,
    pub(super) mark: Mark,
    pub(super) lent: Option<String>,
    recorded: Option<String>,
    /// The other instance of a replacement.
    pub(super) replaces: Option<String>,
    /// Another controller gave it its address, and we have not yet applied it in full.
    pub(super) is_takeover: bool,
}

/// What is the Service's on an instance. Some of it may be yet to be marked.
#[derive(Default)]
pub(super) struct Property {
    pub(super) listeners: Vec<Listener>,
    /// Each with the [part](Socket::part) that it plays.
    pub(super) groups: Vec<(String, Group)>,
    /// By group, a listener of somebody else's with a rule for it. Read only when a group may go.
    pub(super) rule_users: BTreeMap<String, String>,
}

impl Property {
    pub(super) fn listener(&self, socket: Socket) -> Option<&Listener> {
        self.listeners.iter().find(|it| Socket::new(&it.protocol, it.port) == socket)
    }

    /// After a lost reply there can be two, and the one in use wins.
    pub(super) fn group(&self, socket: Socket) -> Option<&Group> {
        let (part, used) = (socket.part(), self.listener(socket).map(|it| &it.group));
        let groups = self.groups.iter().filter(|(own, _)| *own == part).map(|(_, group)| group);
        groups.min_by_key(|group| (Some(&group.id) != used, &group.id))
    }
}

fn publishes(service: &ServiceView, instance: &Instance) -> bool {
    instance.addresses().any(|ip| service.has_address(ip))
}

impl Claimant {
    pub(super) fn new(service: &ServiceView, cluster: &str) -> Self {
        let record = Record::of(service);
        let is_new_to_us = !service.ingress.is_empty() && service.condition.is_none();
        Self {
            mark: Mark::of(service, cluster),
            lent: Reader::new(&service.annotations).text(&ID).map(str::to_owned),
            is_takeover: record.as_ref().map_or(is_new_to_us, |record| record.held),
            recorded: record.unwrap_or_else(|| Record::new(service)).id,
            replaces: service.replaces(),
            service: service.clone(),
        }
    }

    /// Only our tag makes an instance deletable, or VKE's note beside the address in the status. The
    /// note alone is copied with a manifest.
    pub(super) fn owns(&self, instance: &Instance) -> bool {
        let is_noted = self.service.annotations.get(CREATED.key) == Some(&instance.id);
        let is_free = instance.tags.owner().is_none() && !instance.tags.is_retained();
        let is_vkes = is_noted && self.lent.is_none() && is_free;
        self.mark.is_on(&instance.tags) || (is_vkes && self.takes_over(instance))
    }

    /// Whether the Service is on this instance already, and not only asking for it.
    pub(super) fn uses(&self, instance: &Instance) -> bool {
        self.recorded.as_ref() == Some(&instance.id)
            || self.owns(instance)
            || self.takes_over(instance)
    }

    fn takes_over(&self, instance: &Instance) -> bool {
        self.is_takeover && publishes(&self.service, instance)
    }

    /// Why the Service must keep the instance that it has, although its `id` says otherwise.
    pub(super) fn switch(&self, instance: &Instance) -> Option<Problem> {
        let wish = match &self.lent {
            Some(id) if *id != instance.id => format!("{id} has another address"),
            None if !self.owns(instance) => {
                "nothing shows that it was made for the Service, and a new one has another address"
                    .into()
            }
            _ => return None,
        };
        Some(needs_replacement(ID.key, &format!("the Service uses {}; {wish}", instance.id)))
    }

    /// Who else would lose their address if this instance went. VKE lets Services borrow each other's.
    pub(super) fn other_user(
        &self,
        layout: &Layout,
        services: &[Arc<ServiceView>],
    ) -> Option<String> {
        let marked = layout.listeners.iter().filter(|it| !self.mark.is_on(&it.tags));
        let is_user = |other: &&Arc<ServiceView>| {
            other.uid != self.service.uid && !other.deleting && publishes(other, &layout.instance)
        };
        let neighbour =
            services.iter().find(is_user).map(|other| format!("service/{}", other.key()));
        neighbour.or(marked.filter_map(|listener| listener.tags.owner()).next())
    }

    pub(super) async fn holding(
        &self,
        clb: &Clb,
        owner: &Owner<'_>,
        reading: Reading,
    ) -> Result<Holding, CloudError> {
        let by_id = async |id: Option<&String>| match id
            .filter(|id| is_id(id, "clb-") && self.replaces.as_ref() != Some(id))
        {
            Some(id) => Ok(clb.instance(id, reading).await?.map(|it| self.mark.vouch_for(it))),
            None => Ok::<_, CloudError>(None),
        };
        let mut found = by_id(self.recorded.as_ref()).await?;
        if owner.parting.is_replacement() {
            return Ok(found.map_or(Holding::Nothing, Holding::Instance));
        }
        if found.is_none() {
            found = clb
                .made_for(&self.mark, self.replaces.as_ref(), reading.as_of)
                .await?
                .into_iter()
                .next();
        }
        // These are copied with a manifest, so they count only beside the address in the status.
        let labelled = self.service.labels.get(ID_LABEL).filter(|_| self.is_takeover);
        let noted = self.service.annotations.get(CREATED.key).filter(|_| self.is_takeover);
        let mut is_another = false;
        for id in [labelled, noted, self.lent.as_ref()] {
            if found.is_none() {
                let instance = by_id(id).await?;
                is_another |= instance.is_some();
                found = instance.filter(|it| self.takes_over(it));
            }
        }
        if let Some(instance) = found {
            clb.has_appeared(&self.mark);
            return Ok(Holding::Instance(instance));
        }
        if clb.may_still_appear(&self.mark) {
            return Ok(Holding::Unseen);
        }
        let has_served = self.recorded.is_some() || !self.service.ingress.is_empty();
        if has_served && !is_another && clb.account.is_foreign_to(owner.nodes).await? {
            return Ok(Holding::WrongAccount);
        }
        let lost = self.recorded.as_ref().or(labelled.or(noted).filter(|_| !is_another));
        let consents = self.service.allows_replacement();
        if let Some(address) =
            self.service.ingress.first().filter(|_| self.is_takeover && lost.is_none() && !consents)
        {
            let message = format!(
                "the Service has the address {address}, and names no CLB that has it; name that one here, \
                 or consent to a new address with {}: \"true\"",
                ALLOW_REPLACE.key
            );
            return Ok(Holding::Refused(
                Problem::error(ID.key, message).with_reason("ReplacementNeeded"),
            ));
        }
        Ok(match by_id(self.lent.as_ref()).await? {
            Some(instance) => Holding::Instance(instance),
            None => lost.cloned().map_or(Holding::Nothing, Holding::Lost),
        })
    }

    /// What carries our mark, and the unmarked listeners on the Service's ports that are provably its,
    /// with the `k8s_` groups that only they lead to.
    pub(super) async fn property(
        &self,
        clb: &Clb,
        layout: &Layout,
        desired: Option<&Desired>,
        reading: Reading,
    ) -> Result<Property, CloudError> {
        let marked = layout.groups.iter().filter(|group| self.mark.is_on(&group.tags));
        let mut property = Property {
            listeners: layout
                .listeners
                .iter()
                .filter(|it| self.mark.is_on(&it.tags))
                .cloned()
                .collect(),
            groups: marked
                .map(|it| (it.tags.get(PART_TAG).unwrap_or_default().into(), it.clone()))
                .collect(),
            rule_users: BTreeMap::new(),
        };
        let Some(lent) = lent_groups(&mut Reader::new(&self.service.annotations), &self.service)
        else {
            return Ok(property);
        };
        for port in self.service.ports.iter().filter(|port| !lent.contains_key(&port.port)) {
            let Some(socket) = Socket::of(port) else { continue };
            let listener = layout.listener_at(socket.transport, socket.port);
            let Some(listener) = listener.filter(|it| it.tags.owner().is_none()) else { continue };
            if property.groups.iter().any(|(_, group)| group.id == listener.group) {
                // Anybody can point a listener at our group, so that alone proves nothing.
                let parts = [&*self.service.namespace, &self.service.name, &socket.part()];
                if self.takes_over(&layout.instance)
                    || is_name_from(&listener.attribute("ListenerName"), &parts)
                {
                    property.listeners.push(listener.clone());
                }
            } else if let Some(group) =
                layout.group(&listener.group).filter(|it| it.tags.owner().is_none())
                && self.takes_over(&layout.instance)
                && (self.owns(&layout.instance)
                    || leads_to(clb, layout, group, port, desired, reading).await?)
            {
                property.listeners.push(listener.clone());
                // The listener can have been pointed at a group of the user's.
                if group.name.starts_with("k8s_") {
                    property.groups.push((socket.part(), group.clone()));
                }
            }
        }
        let is_unmarked = |(_, it): &(String, Group)| !self.mark.is_on(&it.tags);
        if property.groups.iter().any(is_unmarked) {
            let own: Vec<_> = property.listeners.iter().map(|it| it.id.as_str()).collect();
            let mut shared = BTreeSet::from_iter(clb.rule_users(layout, &own).await?.into_keys());
            let others = layout.listeners.iter().filter(|it| !own.contains(&it.id.as_str()));
            shared.extend(others.map(|it| it.group.clone()));
            property.groups.retain(|it| !(is_unmarked(it) && shared.contains(&it.1.id)));
        }
        Ok(property)
    }
}

/// Whether every member of the group is on this port's NodePort, or one is a pod of the Service.
async fn leads_to(
    clb: &Clb,
    layout: &Layout,
    group: &Group,
    port: &ServicePort,
    desired: Option<&Desired>,
    reading: Reading,
) -> Result<bool, CloudError> {
    let members = clb.members(layout, &group.id, reading).await?;
    let wanted =
        desired.iter().flat_map(|it| &it.ports).filter(|it| Some(it.socket) == Socket::of(port));
    let mut pods =
        wanted.flat_map(|it| &it.targets).flat_map(|it| &it.all).filter(|it| it.instance.is_none());
    let has_pod =
        pods.any(|pod| members.iter().any(|it| it.port == pod.port && it.ip == pod.ip.to_string()));
    Ok(has_pod || (!members.is_empty() && members.iter().all(|it| Some(it.port) == port.node_port)))
}

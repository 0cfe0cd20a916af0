//! The one place that decides which instance, listener and groups are an Ingress's, and which
//! instance it may borrow.

use std::{collections::BTreeMap, sync::Arc};

use provider_sdk::{
    CloudError, Frontend, IngressOwner, IngressView, Problem,
    annotations::{ALLOW_REPLACE, Reader},
};
use serde_json::json;

use super::{
    annotations::{ID, PORT},
    desire::socket,
    routes::backend_at,
    rules::{self, Rule},
};
use crate::{
    annotations::CREATED,
    api::Product,
    clb::{
        Clb, Group, Holding, Instance, Layout, Listener, Mark, OWNER_TAG, PART_TAG, Reading,
        is_name_from,
    },
    config::is_id,
};

/// The part of the empty group that a listener has when the Ingress has no default backend. Any
/// other group's is its Service port.
pub(super) const NO_BACKEND: &str = "default";
/// The part of a group of VKE's that the Ingress does not account for.
const UNKNOWN: &str = "unknown";

/// What an Ingress can show for its claims.
pub(super) struct Claimant {
    pub(super) ingress: Arc<IngressView>,
    pub(super) mark: Mark,
    pub(super) recorded: Option<String>,
    /// The other instance of a replacement.
    pub(super) replaces: Option<String>,
    /// Another controller gave it its address, and we have not yet applied it in full.
    pub(super) is_held: bool,
    lent: Option<String>,
    port: u16,
}

/// What is the Ingress's on an instance. Some of it may be yet to be marked.
#[derive(Default)]
pub(super) struct Property {
    /// There are two while the port changes.
    pub(super) listeners: Vec<(Listener, Vec<Rule>)>,
    /// Each with its part.
    pub(super) groups: Vec<(String, Group)>,
    /// By group, a listener of somebody else's with a rule for it. Read only when a group may go.
    pub(super) rule_users: BTreeMap<String, String>,
}

impl Property {
    pub(super) fn listener_at(&self, port: u16) -> Option<&(Listener, Vec<Rule>)> {
        self.listeners.iter().find(|(it, _)| it.port == port)
    }

    pub(super) fn listener_ids(&self) -> Vec<&str> {
        self.listeners.iter().map(|(it, _)| it.id.as_str()).collect()
    }

    /// The listener that leads to this group, and so checks its health.
    pub(super) fn user_of(&self, group: &str) -> Option<&Listener> {
        let uses = |(it, rules): &&(Listener, Vec<Rule>)| {
            it.group == group || rules.iter().any(|it| it.group == group)
        };
        self.listeners.iter().find(uses).map(|(listener, _)| listener)
    }

    /// After a lost reply there can be two, and the one in use wins.
    pub(super) fn group(&self, part: &str) -> Option<&Group> {
        let groups = self.groups.iter().filter(|(own, _)| own == part).map(|(_, group)| group);
        groups.min_by_key(|group| (self.user_of(&group.id).is_none(), &group.id))
    }
}

impl Claimant {
    pub(super) fn new(ingress: Arc<IngressView>, cluster: &str) -> Self {
        let (record, mut reader) = (
            ingress.record().unwrap_or_else(|| ingress.new_record()),
            Reader::new(&ingress.annotations),
        );

        Self {
            mark: Mark::of(&*ingress, cluster),
            recorded: record.id,
            replaces: record.replaces,
            is_held: record.held,
            lent: reader.text(&ID).filter(|id| is_id(id, "clb-")).map(str::to_owned),
            port: socket(&mut reader).1,
            ingress,
        }
    }

    /// Only an instance that we made is ever deleted. One of VKE's counts as lent.
    pub(super) fn owns(&self, instance: &Instance) -> bool {
        self.mark.is_on(&instance.tags)
    }

    pub(super) async fn holding(
        &self,
        clb: &Clb,
        owner: &IngressOwner,
        reading: Reading,
    ) -> Result<Holding, CloudError> {
        let by_id =
            async |id: Option<&String>| match id.filter(|id| self.replaces.as_ref() != Some(id)) {
                Some(id) => clb.instance(id, reading).await,
                None => Ok(None),
            };
        let has_served = self.recorded.is_some() || !self.ingress.addresses.is_empty();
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
        if found.is_none() && has_served {
            found = by_id(self.instance_of_marked_listener(clb).await?.as_ref()).await?;
        }
        if let Some(instance) = found {
            clb.has_appeared(&self.mark);
            return Ok(Holding::Instance(instance));
        }
        if clb.may_still_appear(&self.mark) {
            return Ok(Holding::Unseen);
        }
        if let Some(problem) = self.unnamed_predecessor(clb, reading).await? {
            return Ok(Holding::Refused(problem));
        }
        Ok(match by_id(self.lent.as_ref()).await? {
            Some(instance) => Holding::Instance(instance),
            None if has_served && clb.account.is_foreign_to(&owner.nodes).await? => {
                Holding::WrongAccount
            }
            None => self.recorded.clone().map_or(Holding::Nothing, Holding::Lost),
        })
    }

    /// `kubectl replace` drops the record, and can change the `id` in the same write.
    async fn instance_of_marked_listener(&self, clb: &Clb) -> Result<Option<String>, CloudError> {
        let filter = json!({"TagFilters": [{"Key": OWNER_TAG, "Values": [self.mark.uid]}]});
        let listeners = clb.account.api.list::<Listener>(
            Product::Clb,
            "DescribeListeners",
            filter,
            "Listeners",
        );
        let own = listeners.await?.into_iter().find(|it| self.mark.is_on(&it.tags));
        Ok(own.map(|it| it.attribute("LoadBalancerId")))
    }

    /// A CLB that `id` does not name has the Ingress's address, so going on would lose that.
    async fn unnamed_predecessor(
        &self,
        clb: &Clb,
        reading: Reading,
    ) -> Result<Option<Problem>, CloudError> {
        let consents = self.ingress.allows_replacement();
        if !self.is_held || consents || self.ingress.deleting {
            return Ok(None);
        }
        let mut serving = clb.all(reading.as_of).await?;
        serving.retain(|it| self.publishes(it));
        // A private address can recur in another VPC.
        let is_named = serving.iter().any(|it| self.lent.as_ref() == Some(&it.id));
        Ok(serving.first().filter(|_| !is_named).map(|instance| {
            let message = format!(
                "the Ingress is served by {}; name that CLB here, or consent to a new address with {}: \"true\"",
                instance.id, ALLOW_REPLACE.key
            );
            Problem::error(ID.key, message).with_reason("ReplacementNeeded")
        }))
    }

    fn publishes(&self, instance: &Instance) -> bool {
        let published = || self.ingress.addresses.iter().map(ToString::to_string);
        instance.addresses().any(|ip| published().any(|it| it == ip.to_string()))
    }

    fn is_named_for_it(&self, listener: &Listener) -> bool {
        let parts = [&*self.ingress.namespace, &self.ingress.name, &listener.port.to_string()];
        is_name_from(&listener.attribute("ListenerName"), &parts)
    }

    /// What carries our mark, and what VKE made for the Ingress: the listener that has its name and
    /// port on the CLB that has its address, with the `k8s_` groups that only this leads to.
    pub(super) async fn property(
        &self,
        clb: &Clb,
        layout: &Layout,
    ) -> Result<Property, CloudError> {
        let marked = layout.groups.iter().filter(|group| self.mark.is_on(&group.tags));
        let groups = marked.map(|it| (it.tags.get(PART_TAG).unwrap_or(UNKNOWN).into(), it.clone()));
        let mut property = Property { groups: groups.collect(), ..Property::default() };
        let takes_over = self.is_held && self.publishes(&layout.instance);
        for listener in layout.listeners.iter() {
            let may_be_ours = listener.tags.owner().is_none()
                && listener.port == self.port
                && listener.protocol.starts_with("HTTP");
            let leads_to_ours = property.groups.iter().any(|(_, it)| it.id == listener.group);
            let is_named = self.is_named_for_it(listener);
            // Anybody can point a listener at our group, so that alone proves nothing.
            let is_proven =
                if takes_over { is_named || leads_to_ours } else { is_named && leads_to_ours };
            if self.mark.is_on(&listener.tags) || (may_be_ours && is_proven) {
                let rules = rules::read(&clb.account.api, &listener.id).await;
                let rules = rules.inspect_err(|_| clb.doubt(&layout.instance.id))?;
                if takes_over {
                    property.groups.extend(self.inherited_groups(layout, listener, &rules));
                }
                property.listeners.push((listener.clone(), rules));
            }
        }
        if property.groups.iter().any(|(_, it)| !self.mark.is_on(&it.tags)) {
            let users = clb.rule_users(layout, &property.listener_ids()).await?;
            property
                .groups
                .retain(|(_, it)| self.mark.is_on(&it.tags) || !users.contains_key(&it.id));
        }
        Ok(property)
    }

    fn inherited_groups(
        &self,
        layout: &Layout,
        listener: &Listener,
        rules: &[Rule],
    ) -> Vec<(String, Group)> {
        let default = ((String::new(), "/".into()), &listener.group);
        let mut found = BTreeMap::<_, (Option<String>, &Group)>::new();
        for (place, id) in rules.iter().map(|rule| (rule.place(), &rule.group)).chain([default]) {
            let is_shared =
                layout.listeners.iter().any(|it| it.group == *id && it.id != listener.id);
            // A rule can have been pointed at a group of the user's.
            let is_vkes = |it: &&Group| it.tags.owner().is_none() && it.name.starts_with("k8s_");
            if let Some(group) = layout.group(id).filter(is_vkes).filter(|_| !is_shared) {
                let (part, _) = found.entry(id).or_insert((None, group));
                *part = part.take().or(backend_at(&self.ingress, &place).map(ToString::to_string));
            }
        }
        let with_part = |(part, group): (Option<String>, &Group)| {
            (part.unwrap_or_else(|| UNKNOWN.into()), group.clone())
        };
        found.into_values().map(with_part).collect()
    }

    /// Why the Ingress cannot move onto this instance.
    pub(super) fn obstacle(
        &self,
        layout: &Layout,
        owner: &IngressOwner,
        vpc: &str,
    ) -> Option<Problem> {
        let id = &layout.instance.id;
        let refusal = |reason, why: String| {
            let message = format!("{id} {why}; name a CLB that was made by hand in {vpc}");
            Some(Problem::error(ID.key, message).with_reason(reason))
        };
        let maker = owner.services.iter().find(|it| it.annotations.get(CREATED.key) == Some(id));
        match (self.mark.obstacle(layout, vpc, ID.key), maker) {
            (Some(problem), _)
                if layout.instance.vpc_id == vpc && layout.instance.tags.owner().is_some() =>
            {
                Some(problem.with_reason("LoadBalancerMadeByController"))
            }
            (Some(problem), _) => Some(problem),
            (None, Some(service)) => refusal(
                "LoadBalancerMadeByController",
                format!("was made for service/{}, and goes with it", service.key()),
            ),
            _ if layout.instance.addresses().any(|ip| owner.api_servers.contains(&ip)) => refusal(
                "LoadBalancerFrontsApiServer",
                "has the address of this cluster's API server".into(),
            ),
            _ => None,
        }
    }

    pub(super) fn port_conflict(&self, layout: &Layout, own: &Property) -> Option<Problem> {
        let taken = layout
            .listener_at("HTTP", self.port)
            .filter(|_| own.listener_at(self.port).is_none())?;
        let whose = taken.tags.owner().unwrap_or_else(|| format!("listener {}", taken.id));
        let message = format!(
            "port {} of {} is taken by {whose}; use another",
            self.port, layout.instance.id
        );
        Some(Problem::error(PORT.key, message).with_reason("PortConflict"))
    }
}

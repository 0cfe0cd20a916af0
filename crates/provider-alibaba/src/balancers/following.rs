//! The groups that serve although the Service no longer describes them, as after an edit of its
//! ports or backend type that cannot be applied. Each keeps its port and its kind of member.

use std::{collections::BTreeSet, net::IpAddr};

use provider_sdk::{AddressKind, Backends, ServiceView};

use super::{
    desire::Desired,
    groups::{WantedGroup, WantedMember},
    model::{Group, Member},
    names::{Maker, Name},
    read::Observed,
};

/// A group, and who belongs in it.
pub(super) struct Followed {
    /// Its position in the layout.
    pub(super) index: usize,
    pub(super) wanted: WantedGroup,
}

impl Observed {
    /// Of two with one name, the one that a listener uses.
    pub(super) fn find_group(&self, wanted: &WantedGroup) -> Option<&Group> {
        let (names, name) = (&self.names, self.names.renamed(&wanted.name));
        let matching = self.layout.groups.iter().filter(|group| match &wanted.user_group {
            Some(id) => group.id == *id && names.maker(&group.name) == Maker::Person,
            None => group.name == name && group.shape == wanted.shape && names.owns(group),
        });
        matching.min_by_key(|group| !self.is_listened_to(group))
    }

    pub(super) fn is_listened_to(&self, group: &Group) -> bool {
        self.layout.listeners.iter().any(|listener| listener.group == group.id)
    }

    /// The same, if the Service's members there are still of the kind that it asks for. In a
    /// user's group the port can have changed, and in any group the IP family.
    pub(super) fn find_unchanged_group(&self, wanted: &WantedGroup) -> Option<&Group> {
        let group = self.find_group(wanted)?;
        let (ours, name) = (self.members_of_ours(group), self.names.renamed(&wanted.name));
        let is_unchanged = ours.is_empty()
            || (ours.iter().any(|it| it.server.ip.contains(':')) == wanted.has_ipv6
                && (wanted.user_group.is_none() || ours.iter().any(|it| it.description == name)));
        is_unchanged.then_some(group)
    }

    fn members_of_ours<'a>(&self, group: &'a Group) -> Vec<&'a Member> {
        group.members.iter().filter(|it| self.names.is_ours(&it.description)).collect()
    }
}

pub(super) fn earlier_groups(
    service: &ServiceView,
    desired: &Desired,
    observed: &Observed,
    backends: Backends<'_>,
) -> Vec<Followed> {
    let described = desired.groups.iter().filter_map(|it| observed.find_unchanged_group(it));
    let described: BTreeSet<_> = described.map(|group| &group.id).collect();
    let mut earlier = Vec::new();
    for (index, group) in observed.layout.groups.iter().enumerate() {
        let is_own = observed.names.owns(group);
        let may_serve = !is_own || group.is_used_elsewhere || observed.is_listened_to(group);
        if described.contains(&group.id) || !may_serve {
            continue;
        }
        let ours = observed.members_of_ours(group);
        let mut names: BTreeSet<_> = ours.iter().map(|it| &it.description).collect();
        if is_own {
            names = [&group.name].into();
        }
        for name in &names {
            let present = ours.iter().filter(|it| is_own || it.description == **name);
            let Some(port) = Name::parse(observed.names.kind, name).map(|it| it.port) else {
                continue;
            };
            let present: Vec<_> = present.copied().collect();
            let mut wanted = as_it_is(service, desired, group, port, &present, backends);
            wanted.name.clone_from(name);
            wanted.siblings =
                names.iter().filter(|it| *it != name).map(|it| (*it).clone()).collect();
            wanted.sets_weights &= is_own;
            earlier.push(Followed { index, wanted });
        }
    }
    earlier
}

/// The members of a group for `port`, as its name spells that, which now has the members `present`.
fn as_it_is(
    service: &ServiceView,
    desired: &Desired,
    group: &Group,
    port: &str,
    present: &[&Member],
    backends: Backends<'_>,
) -> WantedGroup {
    let number = port.parse::<u16>().ok();
    let addresses = backends.nodes.iter().flat_map(|node| node.ips(AddressKind::InternalIp));
    let addresses: BTreeSet<IpAddr> = addresses.collect();
    let is_node = |it: &&Member| {
        it.server.ip.is_empty() || it.server.ip.parse().is_ok_and(|ip| addresses.contains(&ip))
    };
    // Kubernetes gives out NodePorts from 30000 unless it is told otherwise.
    let is_node_port = |number| {
        service.ports.iter().any(|it| it.node_port == Some(number))
            || (30000..=32767).contains(&number)
    };
    let holds_nodes = number.is_some_and(|number| match present {
        [] => is_node_port(number),
        _ => present.iter().any(is_node) || present.iter().all(|it| it.server.port != number),
    });
    let has_ipv6 = present.iter().any(|it| it.server.ip.contains(':'));
    let has_ipv4 = present.iter().any(|it| !it.server.ip.contains(':'));
    let mut selection = desired.selection.clone();
    (selection.is_direct, selection.holds_addresses) = (!holds_nodes, group.shape.holds_addresses);
    selection.families = match (has_ipv4, has_ipv6) {
        (true, true) => "DualStack",
        (true, false) => "ipv4",
        (false, true) => "ipv6",
        (false, false) => selection.families,
    };
    // A port's name means nothing to the pods once the Service has dropped it.
    let present_port = present.iter().find(|it| !is_node(it)).map(|it| it.server.port);
    let is_range = port.contains('_');
    let pod_port = number.filter(|_| !holds_nodes).or(is_range.then_some(0)).or(present_port);
    let is_local = holds_nodes && service.local_traffic;
    let member = |(target, port, pods): (_, _, u32)| WantedMember {
        target,
        port,
        weight: is_local.then_some(pods.min(100)),
    };
    let found = selection.members(service, number, &|_| pod_port, backends);
    WantedGroup {
        members: selection.labels.is_some().then(|| found.into_iter().map(member).collect()),
        shape: group.shape,
        holds_every_node: holds_nodes && !is_local,
        sets_weights: desired.groups.iter().all(|it| it.sets_weights),
        ..WantedGroup::default()
    }
}

//! The backends of a Service whose edit cannot be applied. They go by what is in the cloud, since
//! the Service no longer says which groups serve, or whether with pods or with Nodes.

use std::collections::BTreeMap;

use provider_sdk::CloudError;

use super::{
    desire::{Desired, Socket},
    observe::Observed,
};
use crate::clb::{Clb, Id, Member, Pool, Reading, Targets, are_pods};

/// A pool for each group of the Service's own, and each of the user's that has members of ours.
pub(super) async fn pools(
    clb: &Clb,
    seen: &Observed,
    desired: &Desired,
    reading: Reading,
) -> Result<Vec<(Socket, Pool)>, CloudError> {
    let Observed { layout, property, .. } = seen;
    let (prefix, mut pools) = (seen.claimant.mark.member_prefix(), Vec::new());
    for group in layout.groups.iter() {
        let own = property.groups.iter().find(|(_, it)| it.id == group.id).map(|(part, _)| part);
        if own.is_none() && group.tags.owner().is_some() {
            continue;
        }
        let mut by_part = BTreeMap::from_iter(own.map(|part| (part.clone(), Vec::new())));
        for member in clb.members(layout, &group.id, reading).await?.iter() {
            if let Some(part) = own.map(String::as_str).or(member.description.strip_prefix(&prefix))
            {
                by_part.entry(part.to_owned()).or_default().push(member.clone());
            }
        }
        for (part, members) in by_part {
            let Some(socket) = Socket::from_part(&part) else { continue };
            let is_spare =
                own.is_some() && property.group(socket).is_none_or(|it| it.id != group.id);
            let Some(mut targets) = targets(desired, socket, &members).filter(|_| !is_spare) else {
                continue;
            };
            if let Some(weight) = desired.weight.filter(|_| own.is_none()) {
                targets.all.iter_mut().for_each(|target| target.weight = weight);
            }
            let sender = layout.listeners.iter().find(|it| it.group == group.id);
            let pool = Pool {
                name: own.map_or_else(|| group.id.clone(), |_| seen.name(Some(&part))),
                group: Some(Id::known(&group.id)),
                listener: if own.is_some() { property.listener(socket) } else { sender }.cloned(),
                description: own.is_none().then(|| format!("{prefix}{part}")),
                targets,
            };
            pools.push((socket, pool));
        }
    }
    Ok(pools)
}

/// Targets of the members' kind. If the edit has removed their port, they keep their backend port.
fn targets(desired: &Desired, socket: Socket, members: &[Member]) -> Option<Targets> {
    let pods = are_pods(members);
    if let Some(port) = desired.ports.iter().find(|it| it.socket == socket) {
        return pods.map_or_else(|| port.targets.clone(), |pods| port.candidates.pick(pods));
    }
    let (pods, backend_port) = (pods?, members.first()?.port);
    let all: Vec<_> = desired.ports.iter().filter_map(|it| it.candidates.pick(pods)).collect();
    let renumbered = all.iter().find(|it| it.all.iter().any(|it| it.port == backend_port));
    renumbered.cloned().or_else(|| {
        let mut targets = all.first()?.clone();
        targets.all.iter_mut().for_each(|target| target.port = backend_port);
        Some(targets)
    })
}

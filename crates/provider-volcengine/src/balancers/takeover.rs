//! The listeners and groups that VKE made for a Service. They have no mark.

use provider_sdk::{CloudError, Request, Target, annotations::Reader};

use super::{
    Balancers,
    desire::{Port, part, reused_groups, socket_of},
};
use crate::clb::{Clb, Member, Observed};

/// Adds the unmarked listeners on the Service's ports that are provably its, with the `k8s_` groups
/// that only they lead to.
pub(super) async fn adopt(
    clb: &Clb,
    request: &Request<'_, Balancers>,
    target: &Target,
    seen: &mut Observed,
) -> Result<(), CloudError> {
    let (service, layout) = (request.object, seen.layout.clone());
    let Some(reused) = reused_groups(&mut Reader::new(&service.annotations), service) else {
        return Ok(());
    };
    for port in &request.desired.ports {
        let listener = seen.taken(port.socket).filter(|it| it.tags.owner().is_none()).cloned();
        let Some(listener) = listener.filter(|_| !reused.contains_key(&port.socket.port)) else {
            continue;
        };
        if seen.has_group(&listener.group) {
            seen.listeners.push(listener);
            continue;
        }
        let Some(group) = layout.group(&listener.group).filter(|it| it.tags.owner().is_none())
        else {
            continue;
        };
        let members = clb.members(seen, &group.id).await?;
        let is_contested = request.inputs.all_services.iter().any(|other| {
            other.uid != service.uid
                && other.ports.iter().any(|it| socket_of(it) == Some(port.socket))
                && layout.instance.serves(&**other)
        });
        // A user can type any port and any endpoint, and only a NodePort is the Service's alone.
        let is_likely = !is_contested && (target.is_owned() || has_pod(port, &members));
        let is_certain =
            !members.is_empty() && members.iter().all(|it| Some(it.port) == port.node_port);
        if is_likely || is_certain {
            seen.listeners.push(listener);
            // The listener can have been pointed at a group of the user's.
            if group.name.starts_with("k8s_") {
                seen.groups.push((part(port.socket), group.clone()));
            }
        }
    }
    clb.drop_shared_groups(seen).await
}

fn has_pod(port: &Port, members: &[Member]) -> bool {
    let mut pods = port.targets.iter().flat_map(|it| &it.all).filter(|it| it.instance.is_none());
    pods.any(|pod| members.iter().any(|it| it.port == pod.port && it.ip == pod.ip.to_string()))
}

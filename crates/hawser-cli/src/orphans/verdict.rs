//! Which load balancers are orphans, and which of those may be deleted. Nothing here does I/O.

use std::{collections::BTreeMap, sync::Arc};

use provider_sdk::{CloudBalancer, CloudPart, Contents, NodeView, some_of};

use crate::holders::Holder;

pub(super) fn is_orphan(balancer: &CloudBalancer, holders: &[Holder]) -> bool {
    balancer.is_marked && !holders.iter().any(|it| it.points_at(balancer))
}

/// Whether the mark is shown to be this cluster's. Given one cluster's ID and another's
/// kubeconfig, every load balancer of the first looks like an orphan.
pub(super) fn is_mark_proven(all: &[CloudBalancer], holders: &[Holder]) -> bool {
    let mut marked = all.iter().filter(|it| it.is_marked && it.kept_because.is_none());
    marked.any(|balancer| holders.iter().any(|it| it.made(balancer)))
}

/// By owner, the parts whose owner is gone, and has left no load balancer that they would go with.
pub(super) fn abandoned(
    parts: &[CloudPart],
    all: &[CloudBalancer],
    holders: &[Holder],
) -> BTreeMap<String, Vec<CloudPart>> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for part in parts {
        by_owner.entry(part.made_for.clone()).or_default().push(part.clone());
    }
    by_owner.retain(|owner, _| {
        all.iter().all(|it| it.made_for.as_ref() != Some(owner))
            && !holders.iter().any(|it| it.is(owner))
    });
    by_owner
}

/// Why the parts of one owner, which go together, must stay.
pub(super) fn in_use(parts: &[CloudPart], holders: &[Holder]) -> Option<String> {
    parts.iter().find_map(|CloudPart { id, users, .. }| {
        let holder = holders.iter().find(|it| it.mentions(id));
        let stranger = users.iter().find(|user| parts.iter().all(|it| it.id != **user));
        let pointed_at = holder.map(|it| format!("{} {} points at {id}", it.kind, it.key));
        pointed_at.or(stranger.map(|user| format!("{user} uses {id}")))
    })
}

/// Why the load balancer's own marks forbid its deletion.
pub(super) fn protection(balancer: &CloudBalancer) -> Option<String> {
    match balancer {
        CloudBalancer { is_retained: true, .. } => Some("it was retained".into()),
        CloudBalancer { kept_because: Some(why), .. } => Some(why.clone()),
        CloudBalancer { made_for: None, .. } => {
            Some("nothing shows that it was made for its owner, so it may be lent".into())
        }
        _ => None,
    }
}

/// Why its backends do.
pub(super) fn doubt(
    contents: &Contents,
    nodes: &[Arc<NodeView>],
    is_proven: bool,
) -> Option<String> {
    let is_node = |instance: &str| {
        let mut ids = nodes.iter().filter_map(|node| node.provider_id.as_deref());
        ids.any(|id| id.rsplit(['/', '.']).next() == Some(instance))
    };
    let strangers = some_of(contents.instances.iter().filter(|it| !is_node(it)));
    if !strangers.is_empty() {
        return Some(format!(
            "it sends traffic to machines that are no Nodes of this cluster: {strangers}"
        ));
    }
    (!is_proven && contents.instances.is_empty()).then(|| {
        "nothing shows that the kubeconfig and the cluster ID are of the same cluster".into()
    })
}

/// Nothing shows whose a pod is, and clusters can share an ID by a copied file.
pub(super) fn needs_naming(contents: &Contents) -> Option<String> {
    let pods = some_of(contents.pods.iter());
    (!pods.is_empty()).then(|| {
        format!(
            "it sends traffic to the pods {pods}; if they are this cluster's or gone, give its ID"
        )
    })
}

#[cfg(test)]
mod tests {
    use provider_sdk::{Ingress, IngressView, IpMode, ServiceView};

    use super::*;

    fn balancer() -> CloudBalancer {
        let mut balancer = CloudBalancer::new("lb-1f", "front", ["203.0.113.9"]);
        (balancer.is_marked, balancer.made_for) = (true, Some("a1234".into()));
        balancer
    }

    fn service(edit: fn(&mut ServiceView)) -> Holder {
        let mut service = ServiceView::default();
        service.uid = "99-99".into();
        edit(&mut service);
        Holder::service(&service)
    }

    #[test]
    fn any_hint_on_any_object_keeps_a_load_balancer() {
        let hints: [fn(&mut ServiceView); 7] = [
            |it| it.uid = "12-34".into(),
            |it| drop(it.annotations.insert("any/id".into(), " LB-1F ".into())),
            |it| drop(it.annotations.insert("any/record".into(), r#"{"replaces":"lb-1f"}"#.into())),
            |it| drop(it.annotations.insert("any/name".into(), "front".into())),
            |it| drop(it.labels.insert("any/id".into(), "lb-1f".into())),
            |it| it.load_balancer_ip = Some("203.0.113.9".into()),
            |it| it.ingress.push(Ingress::Ip([203, 0, 113, 9].into(), IpMode::Vip)),
        ];
        for (at, hint) in hints.into_iter().enumerate() {
            assert!(!is_orphan(&balancer(), &[service(hint)]), "hint {at}");
        }
        let mut ingress = IngressView::default();
        ingress.uid = "a1234".into();
        assert!(!is_orphan(&balancer(), &[Holder::of(&ingress)]));

        let stranger =
            service(|it| it.ingress.push(Ingress::Ip([203, 0, 113, 90].into(), IpMode::Vip)));
        assert!(is_orphan(&balancer(), &[stranger]));
        let mut unmarked = balancer();
        unmarked.is_marked = false;
        assert!(!is_orphan(&unmarked, &[]));
    }

    #[test]
    fn parts_are_abandoned_without_owner_and_load_balancer_and_kept_while_in_use() {
        let part = |id, owner, users: &[&str]| {
            let mut part = CloudPart::new("part", id, "", owner);
            part.users = users.iter().map(|it| it.to_string()).collect();
            part
        };
        let parts = [part("p1", "a1234", &[]), part("p2", "99-99", &[]), part("p3", "gone", &[])];
        let found = abandoned(&parts, &[balancer()], &[service(|_| {})]);
        assert_eq!(Vec::from_iter(found.keys()), ["gone"]);

        let own = [part("lsn-1", "gone", &[]), part("acl-1", "gone", &["lsn-1"])];
        assert_eq!(in_use(&own, &[service(|_| {})]), None);
        assert_eq!(in_use(&own[1..], &[]).unwrap(), "lsn-1 uses acl-1");
        let borrower = service(|it| drop(it.annotations.insert("any".into(), "x,ACL-1".into())));
        assert!(in_use(&own, &[borrower]).unwrap().ends_with("points at acl-1"));
    }

    #[test]
    fn retained_shared_and_perhaps_lent_ones_are_protected() {
        assert_eq!(protection(&balancer()), None);
        let marks: [fn(&mut CloudBalancer); 3] = [
            |it| it.is_retained = true,
            |it| it.kept_because = Some("another cluster's".into()),
            |it| it.made_for = None,
        ];
        for mark in marks {
            let mut balancer = balancer();
            mark(&mut balancer);
            assert!(protection(&balancer).is_some(), "{balancer:?}");
        }
    }

    #[test]
    fn the_mark_must_be_shown_to_be_this_clusters() {
        assert!(is_mark_proven(&[balancer()], &[service(|it| it.uid = "12-34".into())]));
        // A Service of another cluster can point at it too.
        let borrower = service(|it| drop(it.labels.insert("any/id".into(), "lb-1f".into())));
        assert!(!is_mark_proven(&[balancer()], &[borrower]));

        let mut node = NodeView::default();
        node.provider_id = Some("cloud://region.i-12".into());
        let nodes = [Arc::new(node)];
        for (instances, is_proven, may_go) in [
            (vec!["i-12"], false, true),
            (vec![], true, true),
            (vec![], false, false),
            (vec!["12"], true, false),
            (vec!["i-12", "i-13"], true, false),
        ] {
            let mut contents = Contents::default();
            contents.instances = instances.iter().map(|it| it.to_string()).collect();
            assert_eq!(doubt(&contents, &nodes, is_proven).is_none(), may_go, "{instances:?}");
        }
    }
}

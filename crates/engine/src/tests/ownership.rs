//! Who gets which load balancer.

use provider_sdk::Frontend;

use super::fixture::*;
use crate::{Entry, Holding};

/// Says what has become of `lb1` before another Service names it.
type Past = fn(&mut Fixture);

const HAND_MADE: Past = |it| {
    it.delete("web");
    it.put("lb1", |_| {});
};
const ORPHANED: Past = |it| drop(it.back_up("web"));
const UNRECORDED: Past = |it| {
    it.back_up("web");
    it.registry = Default::default();
};
const RETAINED: Past = |it| {
    it.edit("web", "hawser/retain=true");
    it.delete("web");
};
const DISOWNED: Past = |it| drop(it.edit("web", "disown=1"));
const LIVE: Past = |_| {};

#[test]
fn a_typed_id_gets_only_what_nothing_says_is_anothers_and_never_deletes_it() {
    for (index, (past, key, reason)) in [
        (HAND_MADE, "blog/new", "Ready"),
        (LIVE, "shop/new", "HeldByAnotherService"),
        (LIVE, "blog/new", "HeldByAnotherService"),
        (DISOWNED, "shop/new", "Ready"),
        (DISOWNED, "blog/new", "HeldByAnotherService"),
        (RETAINED, "shop/new", "Ready"),
        (RETAINED, "blog/new", "HeldByAnotherService"),
        (ORPHANED, "shop/new", "Ready"),
        (ORPHANED, "blog/new", "HeldByAnotherService"),
        (UNRECORDED, "shop/new", "HeldByAnotherCluster"),
    ]
    .into_iter()
    .enumerate()
    {
        for mut fixture in [false, true].map(Fixture::serving) {
            past(&mut fixture);
            let before = fixture.cloud.clone();
            let done = fixture.add(service(key, "id=lb1 mode=fast"));
            assert_eq!(done.reason, reason, "row {index}: {done:?}");
            assert_eq!(fixture.cloud == before, reason != "Ready", "row {index}");
            fixture.delete("new");
            assert_eq!(fixture.ids(), "lb1", "row {index}");
        }
    }
}

#[test]
fn foreign_members_keep_a_load_balancer_from_a_typed_id() {
    for members in [&["x1"][..], &["n1", "x1"]] {
        let mut fixture = Fixture::new(false);
        fixture.put("theirs", |it| it.members = members.iter().map(|it| it.to_string()).collect());
        let done = fixture.add(service("shop/web", "id=theirs"));
        assert_eq!((done.reason, done.steps.len()), ("HeldByAnotherCluster", 0));
    }
}

#[test]
fn only_a_shared_product_lets_two_services_reuse_one_load_balancer() {
    for (is_shared, reason) in [(true, "Ready"), (false, "HeldByAnotherService")] {
        let mut fixture = Fixture::new(is_shared);
        fixture.put("given", |_| {});
        assert_eq!(fixture.add(service("shop/web", "id=given")).reason, "Ready");
        assert_eq!(fixture.add(service("blog/new", "id=given")).reason, reason);
        assert_eq!(fixture.reconcile("web").reason, "Ready");
    }
}

#[test]
fn a_service_with_errors_takes_nothing() {
    for edit in ["mode=bad", "mode=unknown", "zone=b"] {
        let mut fixture = Fixture::new(false);
        fixture.put("given", |_| {});
        let done = fixture.add(service("shop/web", &format!("id=given {edit}")));
        assert_eq!((done.reason, done.steps.len()), ("InvalidSettings", 0), "{edit}");
        assert_eq!((fixture.state("web"), fixture.registry.entries().count()), ("new".into(), 0));
    }
}

#[test]
fn an_edit_of_the_id_is_a_replacement() {
    for mut fixture in [false, true].map(Fixture::serving) {
        fixture.put("given", |_| {});
        let done = fixture.edit("web", "id=given");
        assert_eq!((done.reason, done.steps.len()), ("ReplacementNeeded", 0));
        assert_eq!(fixture.address("web"), "lb1.lb");
        fixture.edit("web", "hawser/allow-replace=lb1");
        assert_eq!(fixture.state("web"), "overlapping given with lb1");
        fixture.now += OVERLAP;
        assert_eq!(fixture.reconcile("web").steps, ["delete lb lb1"]);
        fixture.delete("web");
        assert_eq!(fixture.ids(), "given");
    }
}

#[test]
fn a_restored_service_takes_back_only_what_is_known_to_be_its_namespaces() {
    let forget: Past = |it| it.registry = Default::default();
    let marked: Past = |it| {
        it.registry = Default::default();
        it.lb("lb1").object = Some("service/shop/web".into());
    };
    for (past, namespace, reason) in [
        (LIVE, "shop", "Ready"),
        (LIVE, "blog", "HeldByAnotherService"),
        (marked, "shop", "Ready"),
        (marked, "blog", "HeldByAnotherService"),
        (forget, "shop", "HeldByAnotherCluster"),
    ] {
        for mut fixture in [false, true].map(Fixture::serving) {
            let mut restored = fixture.back_up("web");
            restored.namespace = namespace.into();
            past(&mut fixture);
            let done = fixture.add(restored);
            assert_eq!(
                (done.reason, fixture.ids()),
                (reason, "lb1".into()),
                "{namespace}: {done:?}"
            );
            assert_eq!(done.unclaimed.is_some_and(|it| it.is_restored), reason != "Ready");
            fixture.delete("web");
            assert_eq!(fixture.ids(), if reason == "Ready" { "" } else { "lb1" });
        }
    }
}

#[test]
fn an_administrator_hands_over_what_a_service_waits_for() {
    for mut fixture in [false, true].map(Fixture::serving) {
        let restored = fixture.back_up("web");
        fixture.registry = Default::default();
        let unclaimed = fixture.add(restored.clone()).unclaimed.unwrap();
        let mut entry = Entry::new("Service", restored.head());
        entry
            .balancers
            .insert("lb1".into(), Holding::of(&unclaimed.candidate, unclaimed.ownership));
        fixture.registry.apply(&[(restored.uid.clone(), entry)].into());
        assert_eq!(
            (fixture.reconcile("web").reason, fixture.address("web")),
            ("Ready", "lb1.lb".into())
        );
        assert_eq!(fixture.lb("lb1").owner, Some(restored.uid));
    }
}

#[test]
fn a_copy_whose_original_lives_takes_nothing() {
    for (is_shared, reason, ids) in
        [(true, "Ready", "lb1 lb2"), (false, "HeldByAnotherService", "lb1")]
    {
        let mut fixture = Fixture::serving(is_shared);
        let mut copy = service("shop/copy", "");
        copy.annotations = fixture.get("web").annotations.clone();
        let done = fixture.add(copy);
        assert_eq!((done.reason, fixture.ids()), (reason, ids.into()));
        assert!(!done.touched.contains("lb1") && !fixture.delete("copy").touched.contains("lb1"));
    }
}

#[test]
fn a_waiting_service_takes_over_only_in_its_own_namespace_and_only_if_it_can() {
    for (key, typed, after_first, after_both) in [
        ("shop/new", "id=lb1", "lb1", "lb1"),
        ("shop/new", "id=lb1 zone=b", "", ""),
        ("blog/new", "id=lb1", "", ""),
    ] {
        let mut fixture = Fixture::serving(false);
        fixture.add(service(key, typed));
        if fixture.delete("web").reason == "Provisioning" {
            fixture.reconcile("new");
            fixture.reconcile("web");
        }
        assert_eq!(
            (fixture.services.len(), fixture.ids()),
            (1, after_first.into()),
            "{key} {typed}"
        );
        fixture.delete("new");
        assert_eq!(fixture.ids(), after_both, "{key} {typed}");
    }
}

#[test]
fn one_that_was_moved_away_is_neither_changed_nor_deleted() {
    for mut fixture in [false, true].map(Fixture::serving) {
        fixture.lb("lb1").owner = Some("uid-elsewhere".into());
        let done = fixture.edit("web", "mode=fast");
        assert_eq!((done.reason, done.steps.len()), ("HeldByAnotherCluster", 0));
        assert_eq!(fixture.delete("web").steps.len(), 0);
    }
}

#[test]
fn the_status_proves_a_takeover_only_beside_other_evidence() {
    for (typed, members, reason, outlives) in [
        ("id=old name=front", &["n1"][..], "Ready", false),
        ("name=front", &["n1"], "Ready", false),
        ("id=old", &["n1"], "Ready", true),
        ("", &["n1"], "Ready", true),
        ("", &[], "OwnershipUnproven", true),
        ("name=front", &["x1"], "OwnershipUnproven", true),
        ("id=old name=front", &["x1"], "HeldByAnotherCluster", true),
    ] {
        let mut fixture = Fixture::new(false);
        let old = fixture.put("old", |it| {
            (it.name, it.members) =
                ("front".into(), members.iter().map(|it| it.to_string()).collect());
        });
        let mut web = service("shop/web", typed);
        web.ingress = vec![old.address()];
        let done = fixture.add(web);
        assert_eq!((done.reason, done.steps.len()), (reason, 0), "{typed} {members:?}");
        assert_eq!(fixture.address("web"), "old.lb");
        fixture.delete("web");
        assert_eq!(fixture.ids() == "old", outlives, "{typed} {members:?}");
    }
}

#[test]
fn of_two_services_that_publish_one_load_balancer_its_maker_holds_it() {
    let mut fixture = Fixture::new(false);
    let old = fixture
        .put("old", |it| (it.owner, it.members) = (Some("uid-web".into()), ["n1".into()].into()));
    for key in ["blog/new", "shop/web"] {
        let mut service = service(key, "id=old");
        service.ingress = vec![old.address()];
        fixture.services.push(service);
    }
    assert_eq!(
        ["new", "web"].map(|it| fixture.reconcile(it).reason),
        ["HeldByAnotherService", "Ready"]
    );
}

#[test]
fn the_loss_of_the_registry_stops_nothing() {
    for mut fixture in [false, true].map(Fixture::serving) {
        fixture.put("given", |_| {});
        fixture.add(service("blog/new", "id=given"));
        let registry = std::mem::take(&mut fixture.registry);
        for name in ["web", "new"] {
            let done = fixture.reconcile(name);
            assert_eq!((done.reason, done.steps.len()), ("Ready", 0));
        }
        let owned = |it: &crate::Registry| {
            Vec::from_iter(
                it.entries().flat_map(|(_, it)| it.balancers.values().map(Holding::is_owned)),
            )
        };
        assert_eq!(owned(&fixture.registry), owned(&registry));
    }
}

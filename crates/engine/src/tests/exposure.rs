//! Which load balancers the firewall is told of.

use std::sync::Arc;

use provider_sdk::{Proof, Serving, annotations::APPLIED};

use super::fixture::*;
use crate::{Registry, exposed};

/// Each as its ID, then `?` if the status must prove it, and `!` if the cloud must be read.
fn told(fixture: &mut Fixture, name: &str) -> String {
    let service = Arc::new(fixture.get(name).clone());
    let word = |it: &Serving| {
        let doubt = if it.proof == Proof::Registry { "" } else { "?" };
        format!(
            "{}{doubt}{}",
            it.id.as_deref().unwrap_or("-"),
            if it.is_applied { "" } else { "!" }
        )
    };
    let all = exposed(Some(&fixture.toy), &service, &fixture.registry).balancers;
    all.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn an_edit_counts_once_it_is_applied_and_the_old_load_balancer_until_it_goes() {
    let mut fixture = Fixture::serving(false);
    for (edit, expected) in [
        ("mode=fast", "lb1"),
        ("mode=bad", "lb1!"),
        ("mode=fast zone=b", "lb1!"),
        ("hawser/allow-replace=lb1", "lb1! lb2"),
    ] {
        fixture.edit("web", edit);
        assert_eq!(told(&mut fixture, "web"), expected, "{edit}");
    }
    fixture.now += OVERLAP + 1;
    fixture.reconcile("web");
    assert_eq!(told(&mut fixture, "web"), "lb2");
    fixture.edit("web", "disown=1");
    assert_eq!(told(&mut fixture, "web"), "lb2!");
}

#[test]
fn a_forged_record_or_id_names_nothing_of_anothers() {
    let mut fixture = Fixture::serving(false);
    let record = fixture.get("web").annotations[APPLIED.key].replace("uid-web", "uid-evil");
    let forge = |fixture: &mut Fixture| {
        annotate(fixture.get("evil"), &format!("id=lb1 {}={record}", APPLIED.key));
        told(fixture, "evil")
    };
    fixture.add(service("blog/evil", ""));
    assert_eq!(forge(&mut fixture), "lb2!");
    // As if another controller had given it its address.
    fixture.registry.apply(&[("uid-evil".into(), Default::default())].into());
    fixture.get("evil").condition = None;
    assert_eq!(forge(&mut fixture), "");
    fixture.registry = Registry::default();
    assert_eq!(forge(&mut fixture), "lb1?");
    fixture.get("evil").ingress.clear();
    assert_eq!(forge(&mut fixture), "");
}

#[test]
fn what_the_vendor_serves_counts_as_it_is_stated() {
    let mut fixture = Fixture::new(false);
    let mut web = service("shop/web", "id=one");
    web.ingress = vec![fixture.put("one", |_| {}).address()];
    fixture.services.push(web);
    assert_eq!(told(&mut fixture, "web"), "one?");
    fixture.get("web").class = Some("example.com/other".into());
    assert_eq!(told(&mut fixture, "web"), "");
}

#[test]
fn the_registry_shows_that_a_load_balancer_is_disowned() {
    let mut fixture = Fixture::serving(false);
    for (edit, is_kept) in [("disown=1", true), ("disown", false)] {
        fixture.edit("web", edit);
        assert_eq!(fixture.registry.entry("uid-web").unwrap().retain, is_kept, "{edit}");
    }
}

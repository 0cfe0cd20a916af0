//! What format 1 stored, and what a replica that reads only that makes of format 2.

use provider_sdk::{Frontend, ServiceView, annotations::APPLIED};
use serde_json::{Value, json};

use super::fixture::*;
use crate::{Header, condition_text, noted_id};

/// `one` has the Service's name and no mark, as after a rename, and `two` is marked.
fn stored(typed: &str, published: &str, record: impl Fn(String) -> Value) -> Fixture {
    let mut fixture = Fixture::new(false);
    fixture.put("one", |it| {
        (it.name, it.mode, it.members) = ("front".into(), "slow".into(), ["n1".into()].into())
    });
    let mut web = service("shop/web", &format!("name=front {typed}"));
    let mut record = record(web.fingerprint());
    record["uid"] = json!(web.uid);
    if record.get("replaces").is_some() {
        fixture.put("two", |it| {
            (it.owner, it.zone, it.members) =
                (Some(web.uid.clone()), "b".into(), ["n1".into()].into())
        });
    }
    web.ingress = vec![fixture.lb(published).address()];
    web.annotations.insert(APPLIED.key.into(), record.to_string());
    fixture.services.push(web);
    fixture
}

#[test]
fn each_state_of_format_1_opens() {
    const REPLACING: &str = "id=two zone=b hawser/allow-replace=true";
    type Stored = fn(String) -> Value;
    let rows: [(&str, &str, Stored, &str, &str, &str); 7] = [
        (
            "id=one mode=slow",
            "one",
            |it| json!({"id": "one", "fingerprint": it}),
            "",
            "managed one",
            "Ready",
        ),
        (
            "id=one mode=fast",
            "one",
            |it| json!({"id": "one", "fingerprint": it, "held": true}),
            "",
            "adopted one",
            "ChangesHeld",
        ),
        (
            "id=one mode=fast",
            "one",
            |_| json!({"id": "one", "fingerprint": "", "held": true}),
            "update lb one",
            "managed one",
            "Ready",
        ),
        (
            REPLACING,
            "one",
            |it| json!({"id": "two", "replaces": "one", "stage": {"building": it}}),
            "",
            "overlapping two with one",
            "Ready",
        ),
        (
            REPLACING,
            "two",
            |it| json!({"id": "two", "replaces": "one", "stage": {"building": it}}),
            "",
            "overlapping two with one",
            "Ready",
        ),
        (
            REPLACING,
            "two",
            |_| json!({"id": "two", "replaces": "one", "stage": "published"}),
            "delete lb one",
            "managed two",
            "Ready",
        ),
        (
            "id=one mode=slow",
            "one",
            |_| json!({"id": "one", "replaces": "two", "stage": "abandoned"}),
            "delete lb two",
            "managed one",
            "Ready",
        ),
    ];
    for (index, (typed, published, record, steps, state, reason)) in rows.into_iter().enumerate() {
        let mut fixture = stored(typed, published, record);
        let done = fixture.reconcile("web");
        let found = (done.steps.join("; "), fixture.state("web"), done.reason);
        assert_eq!(found, (steps.into(), state.into(), reason), "row {index}: {done:?}");
        fixture.delete("web");
        assert_eq!(fixture.ids(), "", "row {index}");
    }
}

#[test]
fn a_replica_of_format_1_takes_format_2_for_another_controllers() {
    let mut fixture = Fixture::serving(false);
    let web = fixture.get("web");
    let stored: Value = serde_json::from_str(&web.annotations[APPLIED.key]).unwrap();
    assert_eq!((&stored["uid"], &stored["class"]), (&json!("uid-web"), &json!("hawser/format-2")));
    assert_eq!(Header::of(web.head()).unwrap().class(), None);
    web.annotations.insert(
        APPLIED.key.into(),
        r#"{"uid":"uid-web","format":3,"class":"hawser/format-3"}"#.into(),
    );
    assert_eq!(Header::of(web.head()).unwrap().class(), Some("hawser/format-3"));
}

#[test]
fn format_2_keeps_its_form() {
    let mut fixture = Fixture::new(false);
    fixture.add(service("shop/web", "mode=fast"));
    fixture.edit("web", "zone=b hawser/allow-replace=lb1");
    let mut stored: Value =
        serde_json::from_str(&fixture.get("web").annotations[APPLIED.key]).unwrap();
    for digest in ["applied", "nonce", "keys"] {
        assert!(!stored[digest].take().is_null());
    }
    assert_eq!(
        stored,
        json!({
            "format": 2, "class": "hawser/format-2", "uid": "uid-web", "state": "replacing", "id": "lb2", "replaces": "lb1",
            "phase": {"overlapping": {"since": 1_000_000}}, "applied": null, "nonce": null, "keys": null,
        })
    );
    assert_eq!(
        fixture.registry.entry("uid-web").unwrap().encode().unwrap(),
        r#"{"kind":"Service","namespace":"shop","name":"web","balancers":{"lb1":{"ownership":"owned"},"lb2":{"ownership":"owned"}}}"#
    );
}

#[test]
fn the_condition_gives_back_the_id_and_the_parts_and_nothing_that_a_user_wrote() {
    let with_message = |message: &str| {
        let mut service = ServiceView::default();
        service.condition = serde_json::from_value(json!({
            "type": "", "status": "", "reason": "", "message": message, "lastTransitionTime": "2030-01-01T00:00:00Z",
        })).unwrap();
        service
    };
    let message = "fine\ntaken over: lb1 g1=web:80\nload balancer: arn:aws:lb/1";
    let service = with_message(message);
    assert_eq!((noted_id(service.head()), condition_text(message)), (Some("arn:aws:lb/1"), "fine"));
    let parts = [("lb1".into(), String::new()), ("g1".into(), "web:80".into())];
    assert_eq!(crate::condition::noted_parts(service.head()), parts.into());

    let service = with_message(&crate::condition::with_id(message, None));
    assert_eq!(
        (noted_id(service.head()), crate::condition::noted_parts(service.head()).len()),
        (None, 0)
    );
}

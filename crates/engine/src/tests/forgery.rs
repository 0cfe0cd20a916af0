//! Whatever a tenant writes, no step touches a load balancer of another namespace or cluster.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use provider_sdk::annotations::APPLIED;
use serde_json::json;

use super::fixture::*;

/// A live one, a retained one, an orphan, a disowned one, a reused one and another cluster's.
const VICTIMS: [&str; 6] = ["lb1", "lb2", "lb3", "lb4", "given", "abroad"];

fn with_victims(is_shared: bool) -> Fixture {
    let mut fixture = Fixture::serving(is_shared);
    for name in ["retained", "orphan", "disowned"] {
        fixture.add(service(&format!("shop/{name}"), "hawser/retain=true"));
    }
    fixture.delete("retained");
    fixture.back_up("orphan");
    fixture.edit("disowned", "disown=1");
    fixture.put("abroad", |it| {
        (it.owner, it.members) = (Some("uid-far".into()), ["x1".into()].into())
    });
    fixture.put("given", |_| {});
    fixture.add(service("shop/reuser", "id=given"));
    fixture.put("free", |_| {});
    fixture
}

fn id() -> impl Strategy<Value = &'static str> {
    select([&VICTIMS[..], &["lb5", "lb6", "free", "nothing"]].concat())
}

fn record() -> impl Strategy<Value = String> {
    let states = ["new", "adopted", "managed", "replacing", "releasing"];
    let phases = vec![
        json!("abandoned"),
        json!({"overlapping": {"since": 0}}),
        json!({"building": {"settings": ""}}),
    ];
    let stages = vec![json!("published"), json!("abandoned"), json!({"building": ""})];
    let uid = select(vec!["uid-evil", "uid-web", "uid-orphan", "uid-far"]);
    let parts = (
        uid,
        id(),
        id(),
        select(states.to_vec()),
        select(phases),
        select(stages),
        any::<[bool; 2]>(),
    );
    parts.prop_map(|(uid, id, other, state, phase, stage, [is_format1, flag])| {
        let mut record = json!({"uid": uid, "id": id, "replaces": other, "restored": other, "state": state});
        let more = match is_format1 {
            true => json!({"stage": stage, "held": flag, "made": true, "inherited": {id: "", other: ""}}),
            false => json!({"format": 2, "phase": phase}),
        };
        record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        format!("{}={record}", APPLIED.key)
    })
}

fn edit() -> impl Strategy<Value = String> {
    prop_oneof![
        3 => record(),
        2 => id().prop_map(|id| format!("id={id}")),
        2 => id().prop_map(|id| format!("hawser/allow-replace={id}")),
        1 => id().prop_map(|id| format!("ip={id}")),
        2 => select(vec!["id", "zone=b", "zone", "mode=fast", "name=", "hawser/applied"]).prop_map(str::to_owned),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::with_cases(400) })]

    #[test]
    fn no_annotation_reaches_what_is_anothers(is_shared: bool, history in vec(vec(edit(), 1..4), 1..6)) {
        let mut fixture = with_victims(is_shared);
        // On a shared product, what a user made may be reused by anybody, and is still never deleted.
        let protected = |it: &Fixture| Vec::from_iter(it.cloud.iter().filter(|it| VICTIMS.contains(&&*it.id) && !(is_shared && it.id == "given")).cloned());
        let (before, registry) = (protected(&fixture), fixture.registry.clone());
        fixture.services.push(service("blog/evil", ""));
        for edits in history {
            fixture.edit("evil", &edits.join(" "));
            fixture.now += OVERLAP;
            fixture.reconcile("evil");
        }
        fixture.delete("evil");
        prop_assert_eq!(protected(&fixture), before);
        prop_assert!(["given", "free"].iter().all(|id| fixture.cloud.iter().any(|it| it.id == *id)));
        prop_assert!(registry.entries().all(|(uid, entry)| fixture.registry.entry(uid) == Some(entry)));
    }
}

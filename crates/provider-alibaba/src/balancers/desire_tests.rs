use k8s_openapi::api::core::v1::Service;
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::json;

use super::*;

const PREFIX: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-";
const ZONES: &str = "zone-maps=a:vsw-a,b:vsw-b";

fn service(is_nlb: bool) -> ServiceView {
    let ports = [80, 443]
        .map(|port| json!({"name": format!("p{port}"), "port": port, "nodePort": 30000 + port}));
    let spec = json!({"type": "LoadBalancer", "ports": ports, "loadBalancerClass": is_nlb.then_some("alibabacloud.com/nlb")});
    ServiceView::from(
        &serde_json::from_value::<Service>(json!({"metadata": {"uid": "u"}, "spec": spec}))
            .unwrap(),
    )
}

/// The short key of each problem, and whether it is an error. With zones it is an NLB.
fn problems(pairs: &[&str]) -> Vec<(String, bool)> {
    let mut service = service(pairs.iter().any(|pair| pair.starts_with("zone-maps")));
    for (key, value) in pairs.iter().map(|pair| pair.split_once('=').unwrap()) {
        let key = if key.contains('/') { key.into() } else { format!("{PREFIX}{key}") };
        service.annotations.insert(key, value.into());
    }
    let (_, problems) = desire(&Cluster::default(), &service, Backends::new(&[], &[]));
    problems.iter().map(|problem| (problem.key.replace(PREFIX, ""), problem.is_error())).collect()
}

#[test]
fn ordinary_services_draw_no_word() {
    assert_eq!(
        problems(&["protocol-port=https:443, HTTP:80,", "cert-id=c", "forward-port=80:443"]),
        []
    );
    assert_eq!(
        problems(&[ZONES, "scheduler=wlc", "health-check-flag=on", "health-check-type=http"]),
        []
    );
}

#[test]
fn names_the_key_of_each_error_and_of_each_setting_without_effect() {
    const LEGACY: &str = "service.beta.kubernetes.io/alicloud-loadbalancer-scheduler";
    const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
    for (pairs, key, is_error) in [
        (&["scheduler=wlc"][..], "scheduler", true),
        (&[&format!("{LEGACY}=fast")], LEGACY, true),
        (&["protocol-port=https:443"], "cert-id", true),
        (&["protocol-port=udp:80"], "protocol-port", true),
        (&["protocol-port=http:80", "forward-port=80:443"], "forward-port", true),
        (
            &["additional-resource-tags=kubernetes.do.not.delete=x"],
            "additional-resource-tags",
            true,
        ),
        (&["hostname=https://shop"], "hostname", true),
        (&[&format!("{RANGES}=192.0.2.0/24")], RANGES, true),
        (&["zone-maps=a"], "zone-maps", true),
        (&[ZONES, "ip-version=ipv6"], "ip-version", true),
        (&["cert-id=c"], "cert-id", false),
        (&["cross-zone-enabled=on"], "cross-zone-enabled", false),
        (&["preserve-lb-on-delete=off"], "preserve-lb-on-delete", false),
        (&["force-override-listeners=True"], "force-override-listeners", false),
        (&["weight=50"], "weight", false),
        (&["backend-ip-version=ipv6"], "backend-ip-version", false),
        (&["protocol-port=http:81"], "protocol-port", false),
        (&["schedular=rr"], "schedular", false),
        (&[ZONES, "health-check-uri=/up"], "health-check-uri", false),
        (&[ZONES, "hostname=shop.example.com"], "hostname", false),
        (&[ZONES, "acl-status=on"], "acl-status", false),
    ] {
        assert_eq!(problems(pairs), [(key.to_owned(), is_error)], "{pairs:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn no_annotation_text_panics_and_only_an_error_stops_a_service(
        annotations in prop::collection::btree_map(
            select(Vec::from_iter(ANNOTATIONS.iter().map(|it| it.key.to_owned()))),
            prop_oneof![".{0,30}", "[-0-9:, ]{0,24}", "[a-z]{0,6}[:=][0-9]{0,6}", "on|eni|https:443"],
            0..8,
        ),
        is_nlb: bool,
    ) {
        let mut service = service(is_nlb);
        service.annotations = annotations;
        let (desired, problems) = desire(&Cluster::default(), &service, Backends::new(&[], &[]));
        prop_assert_eq!(desired.spec.is_none(), problems.iter().any(Problem::is_error));
    }
}

//! Requests through the simulator, for the examples in Kubernetes' page on Ingresses.

use super::ingress_fixture::*;

/// Each row of the page's table of path types has a host of its own.
const PATHS: &[&str] = &[
    "all.test/ Prefix a",
    "exact.test/foo Exact a",
    "exact-slash.test/foo/ Exact a",
    "prefix.test/foo Prefix a",
    "prefix-slash.test/foo/ Prefix a",
    "bb.test/aaa/bb Prefix a",
    "bbb.test/aaa/bbb Prefix a",
    "bbb-slash.test/aaa/bbb/ Prefix a",
    "two.test/ Prefix a",
    "two.test/aaa Prefix b",
    "three.test/ Prefix a",
    "three.test/aaa Prefix b",
    "three.test/aaa/bbb Prefix c",
    "aaa.test/aaa Prefix a",
    "mixed.test/foo Prefix a",
    "mixed.test/foo Exact b",
];

/// `d` is the default backend.
const REQUESTS: &str = "
    all.test/=a all.test/any/thing=a
    exact.test/foo=a exact.test/bar=d exact.test/foo/=d exact-slash.test/foo=d exact-slash.test/foo/=a
    prefix.test/foo=a prefix.test/foo/=a prefix.test/foobar=d prefix.test/FOO=d PREFIX.test:80/foo?x=a
    prefix-slash.test/foo=a prefix-slash.test/foo/=a
    bb.test/aaa/bbb=d
    bbb.test/aaa/bbb=a bbb.test/aaa/bbb/=a bbb.test/aaa/bbb/ccc=a bbb.test/aaa/bbbxyz=d
    bbb-slash.test/aaa/bbb=a
    two.test/aaa/ccc=b three.test/aaa/bbb=c three.test/ccc=a aaa.test/ccc=d aaa.test/=d
    mixed.test/foo=b mixed.test/foo/bar=a unknown.test/foo=d";

#[tokio::test(start_paused = true)]
async fn ingress_requests_go_where_the_kubernetes_documentation_says() -> Result<()> {
    let shop = Shop::with_apps(&["a", "b", "c", "d"]).await?;
    shop.cloud.behave(|it| {
        (it.provisioning, it.busy_for) = (Duration::from_millis(300), Duration::from_millis(20))
    });
    let controller = shop.controller().flags("--drift-period=2s").start().await?;
    let examples: [(&str, &[&str], Option<&str>, &str); 7] = [
        ("path-types", PATHS, Some("d"), REQUESTS),
        ("minimal", &["/testpath Prefix a"], None, "x.test/testpath=a x.test/testpaths=503"),
        ("single-service", &[], Some("a"), "x.test/=a y.test/any=a"),
        (
            "wildcard",
            &["foo.bar.com/bar Prefix a", "*.foo.com/foo Prefix b"],
            Some("d"),
            // Kubernetes would give the last one to d. A CLB cannot, and says so below.
            "foo.bar.com/bar=a bar.foo.com/foo=b bar.foo.com/bar=d foo.com/foo=d baz.bar.foo.com/foo=b",
        ),
        (
            "fanout",
            &["foo.bar.com/foo Prefix a", "foo.bar.com/bar Prefix b:http"],
            None,
            "foo.bar.com/foo=a foo.bar.com/bar/x=b foo.bar.com/baz=404",
        ),
        (
            "virtual-hosts",
            &["foo.bar.com/ Prefix a", "bar.foo.com/ Prefix b"],
            None,
            "foo.bar.com/x=a bar.foo.com/=b other.com/=503",
        ),
        (
            "no-third-host",
            &["first.bar.com/ Prefix a", "second.bar.com/ Prefix b", "/ Prefix c"],
            None,
            "first.bar.com/=a second.bar.com/=b third.bar.com/=c 192.0.2.1/x=c",
        ),
    ];
    for (name, paths, default, _) in examples {
        let mut ingress = manifest(name, &[], paths);
        ingress["spec"]["defaultBackend"] = json!(default.map(backend));
        shop.cluster.create(Ingress, &ingress).await?;
    }
    for (name, _, _, requests) in examples {
        shop.ingress_says(name, "Ready", "").await?;
        let entrance = shop.ingress_entrance(name, 80).await?;
        for (place, expected) in requests.split_whitespace().filter_map(|it| it.rsplit_once('=')) {
            answers(entrance, place, expected).await.context(name)?;
        }
    }
    assert!(shop.event("wildcard", "WildcardIsWider").await?.contains("a.b.foo.com"));
    shop.stays_quiet(&controller).await?;

    let mut bucket = manifest("resource", &[], &[]);
    bucket["spec"]["defaultBackend"] = json!({"resource": {"apiGroup": "k8s.example.com", "kind": "StorageBucket", "name": "assets"}});
    shop.cluster.create(Ingress, &bucket).await?;
    shop.ingress_says("resource", "InvalidSettings", "cannot send to a StorageBucket").await?;
    assert_eq!(shop.all("clbs").len(), examples.len());

    for ingress in shop.cluster.list(Ingress).await? {
        shop.remove(Ingress, text(&ingress["metadata"]["name"])).await?;
    }
    assert_eq!(shop.all("clbs"), [] as [Value; 0]);
    shop.check_nothing_was_refused()
}

//! The webhook behind a real API server, on DigitalOcean, which has no pod backends.

use std::{collections::BTreeSet, fs, net::SocketAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use e2e::{
    assets::Assets,
    manifests::{self, of_kind},
    webhook::{BINARY, SECRET, exchange},
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustix::process::Signal;
use tokio::time::Instant;

use crate::fixture::*;

const NAMESPACE: &str = "/api/v1/namespaces/default";

fn without_token(fixture: &Fixture) -> Result<Launch> {
    Ok(fixture.launch(BINARY)?.env("DO_ACCESS_TOKEN", "").env("REGION", ""))
}

fn manifest(name: &str, port: u16, pairs: &[&str]) -> Value {
    let mut manifest = service(name, pairs);
    (manifest["apiVersion"], manifest["kind"]) = (json!("v1"), json!("Service"));
    manifest["spec"]["ports"] = json!([{"port": port}]);
    manifest["spec"]["selector"] = json!({"app": name});
    manifest
}

fn pod(app: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": app, "labels": {"app": app}},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    })
}

/// Applies it, and returns what kubectl had to say.
async fn apply(fixture: &Fixture, manifest: &Value, is_admitted: bool) -> Result<String> {
    let (succeeded, said) = fixture.kubectl_apply(manifest).await?;
    ensure!(succeeded == is_admitted, "{manifest}: {said}");
    ensure!(succeeded || said.contains("denied the request"), "{said}");
    Ok(said)
}

fn post(path: &str, body: &str) -> Vec<u8> {
    let length = body.len();
    format!("POST {path} HTTP/1.0\r\ncontent-length: {length}\r\n\r\n{body}").into_bytes()
}

async fn served_certificate(address: SocketAddr, bundle: &[u8]) -> Result<Vec<u8>> {
    Ok(exchange(address, bundle, b"GET / HTTP/1.0\r\n\r\n").await?.0)
}

#[tokio::test]
async fn kubectl_apply_of_a_reserved_port_is_denied_and_a_slip_comes_back_as_a_warning()
-> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    // From before the webhook.
    apply(&fixture, &manifest("old", 50053, &["protocol=htps"]), true).await?;
    let [address] = fixture.register_webhook(json!({"timeoutSeconds": 30})).await?;
    let webhook = fixture.start_webhook(without_token(&fixture)?, address).await?;

    let said = apply(&fixture, &manifest("web", 50053, &["size-unit=many"]), false).await?;
    for part in
        ["reserves ports 50053 to 50055", "do-loadbalancer-size-unit: \"many\" is not valid"]
    {
        assert!(said.contains(part), "{said}");
    }
    assert!(!fixture.cluster.has(Service, "web").await?);
    let said = apply(&fixture, &manifest("web", 80, &["protocl=http"]), true).await?;
    assert!(
        said.starts_with("Warning: ") && said.contains(&format!("mean {}?", long_key("protocol"))),
        "{said}"
    );
    assert_eq!(apply(&fixture, &manifest("web", 80, &[]), true).await?, "");

    for spec in [json!({"loadBalancerClass": "example.com/other"}), json!({"type": "NodePort"})] {
        let mut other = manifest("other", 50053, &[]);
        json_patch::merge(&mut other, &json!({"spec": spec}));
        fixture.dry_run("services", &other).await?;
    }

    // A Service that was wrong can be mended in part, and not made worse.
    let said = apply(&fixture, &manifest("old", 50053, &[]), true).await?;
    assert!(said.contains("Warning: ") && said.contains("50053"), "{said}");
    apply(&fixture, &manifest("old", 50053, &["size-unit=many"]), false).await?;
    assert_eq!(fixture.cloud.calls().len(), 0);

    // The administrator's writes are not exempt, as those of the controller's own account are.
    let _lb = fixture.lb().env("KUBECONFIG", fixture.cluster.kubeconfig()).start().await?;
    fixture.condition("old", "InvalidSettings").await?;
    fixture.remove(Service, "old").await?;
    fixture.event("web", "EnsuredLoadBalancer").await?;
    let said = apply(&fixture, &manifest("web", 80, &["network=INTERNAL"]), false).await?;
    let id = fixture.balancer_of("web").await?["id"].take();
    assert!(
        said.contains("made with EXTERNAL")
            && said.contains(&format!("hawser/allow-replace: {id}")),
        "{said}"
    );
    let consenting = manifest("web", 80, &["network=INTERNAL", &consent(text(&id))]);
    assert!(apply(&fixture, &consenting, true).await?.contains("loses its address"));
    fixture.event("web", "ReplacingLoadBalancer").await?;
    assert_eq!(webhook.metric(&["hawser_admission_reviews_total", "denied"]).await?, 3.0);
    webhook.stop().await
}

#[tokio::test]
async fn a_pod_behind_nodes_gets_a_drain_and_no_gate_and_hazard_16_a_silent_webhook_blocks_nothing()
-> Result<()> {
    let fixture = Fixture::new(quick()).await?;
    let [address] = fixture.register_webhook(json!({})).await?;
    let mut webhook = fixture.start_webhook(without_token(&fixture)?, address).await?;
    let asked = json!({
        "labels": {"hawser/readiness-gate-inject": "enabled"},
        "annotations": {"hawser/drain-seconds": "20"},
    });
    fixture.cluster.send("PATCH", NAMESPACE, &json!({"metadata": asked})).await?;
    fixture.cluster.create(Service, &manifest("usual", 80, &[])).await?;
    fixture.cluster.create(Service, &manifest("own", 80, &["hawser/drain-seconds=45"])).await?;
    let drains = async |app, seconds: Option<u32>| {
        eventually(async || {
            let spec = fixture.dry_run("pods", &pod(app)).await?["spec"].take();
            let sleep = &spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"];
            ensure!(*sleep == json!(seconds) && spec["readinessGates"].is_null(), "{spec}");
            ensure!(spec["terminationGracePeriodSeconds"] == 30 + seconds.unwrap_or(0), "{spec}");
            Ok(())
        })
        .await
    };
    for (app, seconds) in [("usual", Some(20)), ("own", Some(45)), ("unselected", None)] {
        drains(app, seconds).await?;
    }
    let (mut hooked, hook) = (pod("own"), json!({"preStop": {"exec": {"command": ["true"]}}}));
    hooked["spec"]["containers"][0]["lifecycle"] = hook.clone();
    // On a loaded machine, a call can outlast the shipped timeout.
    eventually(async || {
        let _ = fixture.cluster.delete(Pod, "own").await;
        let said = apply(&fixture, &hooked, true).await?;
        ensure!(said.contains("container app keeps its own preStop"), "{said}");
        Ok(())
    })
    .await?;
    fixture.sees(Pod, "own", "/spec/containers/0/lifecycle", hook).await?;

    let mut own_namespace = manifest("system", 50053, &[]);
    own_namespace["metadata"]["namespace"] = json!("kube-system");
    apply(&fixture, &own_namespace, true).await?;

    // A stopped process still takes connections, so the API server has to wait out its timeout.
    for signal in [Signal::STOP, Signal::KILL] {
        webhook.signal(signal)?;
        drains("usual", None).await?;
        fixture.dry_run("services", &manifest("wrong", 50053, &[])).await?;
    }
    Ok(())
}

#[tokio::test]
async fn hazard_17_no_admission_call_fails_while_two_replicas_rotate_their_certificate()
-> Result<()> {
    let fixture = Fixture::new(quick()).await?;
    // Failing closed turns each failed call into a failed request.
    let addresses: [_; 2] =
        fixture.register_webhook(json!({"failurePolicy": "Fail", "timeoutSeconds": 30})).await?;
    let mut replicas = Vec::new();
    for address in addresses {
        let launch = without_token(&fixture)?.flags("--cert-validity=60s");
        replicas.push(launch.argument(format!("--webhook-address={address}")).spawn()?);
    }
    for replica in &replicas {
        fixture.reaches(replica).await?;
    }

    // The API server keeps its connections, so the test also makes new ones as it would.
    let (began, mut seen, mut calls) = (Instant::now(), Vec::new(), 0);
    let (mut served, mut was_emptied) = ([Vec::new(), Vec::new()], false);
    while seen.len() < 3 || served[0] != served[1] {
        ensure!(began.elapsed().as_secs() < 180, "only {} certificates were served", seen.len());
        let (pod, service) = (pod("web"), manifest("web", 80, &[]));
        tokio::try_join!(fixture.dry_run("pods", &pod), fixture.dry_run("services", &service))?;
        let bundle = fixture.ca_bundle().await?;
        for (address, served) in addresses.into_iter().zip(&mut served) {
            *served = served_certificate(address, &bundle).await?;
            seen.extend((!seen.contains(served)).then(|| served.clone()));
        }
        // The first rotation comes by age, and the second because an operator asks for it.
        if seen.len() == 2 && served[0] == served[1] && !was_emptied {
            fixture.cluster.send("PATCH", SECRET, &json!({"data": null})).await?;
            was_emptied = true;
        }
        calls += 4;
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    println!("{calls} admission calls over two rotations");
    assert!(replicas.iter().any(|it| it.log().contains("has lost the certificate")));
    assert!(replicas.iter().all(|it| !it.log().contains("PRIVATE KEY")));

    let shipped = manifests::every_controller_on(Assets::shared()?, "digitalocean")?;
    let mut unused = fixture.cluster.unused_permissions(&shipped);
    unused.retain(|it| it.contains(BINARY));
    assert_eq!(unused, BTreeSet::new());
    Ok(())
}

#[tokio::test]
async fn a_certificate_in_a_folder_is_reloaded_and_bad_calls_get_a_clear_answer() -> Result<()> {
    let (fixture, folder) = (Fixture::new(quick()).await?, tempfile::tempdir()?);
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "test CA");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let bundle = authority.pem().into_bytes();
    let issue = || {
        let key = KeyPair::generate()?;
        let own = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
        fs::write(folder.path().join("tls.crt"), own.pem())?;
        anyhow::Ok((own.der().to_vec(), key.serialize_pem()))
    };
    let launch = || {
        anyhow::Ok(
            without_token(&fixture)?.argument(format!("--cert-dir={}", folder.path().display())),
        )
    };
    let trusted = json!({"clientConfig": {"caBundle": BASE64_STANDARD.encode(&bundle)}});
    let [address] = fixture.register_webhook(trusted).await?;

    let (first, key) = issue()?;
    let mut keyless = launch()?.argument(format!("--webhook-address={address}")).spawn()?;
    assert_eq!(keyless.exit().await?.code(), Some(2));
    keyless.says("tls.key cannot be read").await?;
    fs::write(folder.path().join("tls.key"), key)?;
    let webhook = fixture.start_webhook(launch()?, address).await?;
    let (second, key) = issue()?;
    webhook.says("keeping the last good certificate").await?;
    assert_eq!(served_certificate(address, &bundle).await?, first);
    fs::write(folder.path().join("tls.key"), key)?;
    eventually(async || {
        (served_certificate(address, &bundle).await? == second)
            .then_some(())
            .context("the first is served")
    })
    .await?;
    assert_eq!(fixture.ca_bundle().await?, bundle);

    let review = |version: &str, operation: &str, object: Value| {
        let request = json!({"uid": "u", "kind": {"kind": "Service"}, "operation": operation, "object": object});
        post(
            "/validate",
            &json!({"apiVersion": version, "kind": "AdmissionReview", "request": request})
                .to_string(),
        )
    };
    let (v1, wrong, too_long) = ("admission.k8s.io/v1", manifest("web", 50053, &[]), (7 << 20) + 1);
    let head = "POST /mutate HTTP/1.1\r\nhost: h\r\nconnection: close\r\n";
    // A client that never begins its handshake delays nobody.
    let _silent = tokio::net::TcpStream::connect(address).await?;
    for (request, status, words) in [
        (post("/mutate", "{"), 400, "not an AdmissionReview"),
        (post("/mutate", r#"{"apiVersion":"v1","kind":"Pod"}"#), 400, "missing field `request`"),
        (review("admission.k8s.io/v1beta1", "CREATE", wrong.clone()), 400, v1),
        (review(v1, "CREATE", json!({"spec": 3})), 400, "request.object"),
        (review(v1, "UPDATE", wrong.clone()), 400, "request.oldObject"),
        (review(v1, "DELETE", Value::Null), 200, r#""allowed":true"#),
        (review(v1, "CREATE", wrong), 200, r#""allowed":false"#),
        (format!("{head}content-length: {too_long}\r\n\r\n").into(), 413, "up to 7 MiB"),
        (
            format!(
                "{head}transfer-encoding: chunked\r\n\r\n{too_long:x}\r\n{}",
                " ".repeat(too_long)
            )
            .into(),
            413,
            "up to 7 MiB",
        ),
    ] {
        let (_, reply) = exchange(address, &bundle, &request).await?;
        assert!(
            reply.contains(&format!(" {status} ")) && reply.contains(words),
            "{words}: {reply}"
        );
    }
    webhook.stop().await
}

#[test]
fn the_shipped_webhooks_cannot_stop_a_cluster_and_cert_manager_takes_their_rights_away()
-> Result<()> {
    let components = json!([
        format!("manifests/controllers/{BINARY}"),
        "manifests/cert-manager",
        "manifests/clouds/digitalocean"
    ]);
    let objects = manifests::render(
        Assets::shared()?,
        manifests::overlay(&json!({"components": components}))?.path(),
    )?;
    let only = |kind| of_kind(&objects, kind).last().context(format!("no {kind}"));
    let service = &only("Service")?["metadata"];
    let host = format!("{}.{}.svc", text(&service["name"]), text(&service["namespace"]));
    let issued = of_kind(&objects, "Certificate")
        .find(|it| it["spec"]["dnsNames"][0] == host)
        .context(host)?;

    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let source =
            text(&only(kind)?["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]);
        assert!(
            of_kind(&objects, "Certificate")
                .any(|it| source == format!("kube-system/{}", text(&it["metadata"]["name"])))
        );
        for webhook in items(&only(kind)?["webhooks"]) {
            assert!(
                webhook["failurePolicy"] == "Ignore"
                    && webhook["timeoutSeconds"].as_u64().unwrap() <= 3
            );
            assert_eq!(webhook["clientConfig"]["service"]["name"], service["name"]);
            let skipped = &webhook["namespaceSelector"]["matchExpressions"][0];
            assert_eq!(
                (text(&skipped["operator"]), &skipped["values"][0]),
                ("NotIn", &service["namespace"])
            );
        }
    }
    let pod = &only("Deployment")?["spec"]["template"]["spec"];
    assert_eq!(items(&pod["volumes"]).len(), 1, "it needs no token");
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], issued["spec"]["secretName"]);
    let container = &pod["containers"][0];
    let flag = format!("--cert-dir={}", text(&container["volumeMounts"][0]["mountPath"]));
    assert!(items(&container["args"]).contains(&json!(flag)));
    assert!(only("Role").is_err() && only("Secret").is_err());
    assert!(
        items(&only("ClusterRole")?["rules"])
            .iter()
            .all(|it| it["verbs"] == json!(["list", "watch"]))
    );
    Ok(())
}

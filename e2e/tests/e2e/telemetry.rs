use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};

use crate::fixture::*;

#[tokio::test]
async fn metrics_and_json_logs_tell_what_happened() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let lb = fixture.lb().flags("--logging-format=json").start().await?;
    fixture.fail("POST", BALANCERS, 1, Mishap::Refuse(429, "slow down"));
    fixture.fail("POST", BALANCERS, 1, Mishap::Refuse(422, "not today"));
    fixture.serve(&service("web", &[])).await?;
    lb.reconciles(1).await?;

    let create = "action=\"CreateLoadBalancer\"";
    for outcome in ["throttled", "invalid", "ok"] {
        assert_eq!(
            lb.metric(&["hawser_cloud_calls_total", create, &format!("outcome=\"{outcome}\"")])
                .await?,
            1.0
        );
    }
    for series in [
        &["hawser_convergence_seconds_count"][..],
        &["hawser_reconciles_total", "failed"],
        &["hawser_cloud_throttled_total", "by=\"cloud\""],
        &["hawser_load_balancers", "ready=\"True\""],
        &["leader_election_master_status"],
    ] {
        assert_eq!(lb.metric(series).await?, 1.0, "{series:?}");
    }
    assert!(lb.metric(&["workqueue_queue_duration_seconds_count"]).await? > 1.0);
    assert!((1.0..5_000_000.0).contains(&lb.metric(&["hawser_cloud_quota_remaining"]).await?));
    assert!(lb.admin("/metrics").await?.1.contains("\nworkqueue_depth{name=\"service\"} "));

    let log = lb.log();
    let lines: Vec<Value> = log
        .split_inclusive('\n')
        .filter(|it| it.ends_with('\n'))
        .map(serde_json::from_str)
        .collect::<Result<_, _>>()?;
    let failure = lines.iter().find(|line| line["message"] == "the reconcile failed").unwrap();
    assert!(
        text(&failure["error"])
            .starts_with("CreateLoadBalancer: not today (unprocessable_entity, request ")
    );
    assert_eq!(failure["spans"][0]["object"], "default/web");
    assert_eq!(text(&failure["spans"][0]["reconcile_id"]).len(), 8);
    Ok(())
}

#[tokio::test]
async fn a_text_log_has_the_reconcile_id_and_the_root_cause() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let lb = fixture.lb().env("DO_OVERRIDE_URL", "http://127.0.0.1:1").spawn()?;
    fixture.cluster.create(Service, &service("web", &[])).await?;
    lb.says("the reconcile failed").await?;
    let log = lb.log();
    let line = log.lines().find(|line| line.contains("the reconcile failed")).unwrap();
    assert!(line.contains("reconcile_id=") && line.contains("Connection refused"), "{line}");
    Ok(())
}

#[tokio::test]
async fn traces_go_to_the_otlp_endpoint() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let received = Arc::new(Mutex::new(String::new()));
    let sink = received.clone();
    let collect = async move |headers: HeaderMap, body: Bytes| {
        sink.lock().unwrap().push_str(&format!("{headers:?}{}", String::from_utf8_lossy(&body)));
    };
    let port = e2e::web::serve(Router::new().route("/v1/traces", post(collect))).await?;
    let launch =
        fixture.lb().env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{port}"));
    let lb = launch.env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=shop").start().await?;
    fixture.serve(&service("web", &[])).await?;
    lb.stop().await?;
    let received = received.lock().unwrap();
    for words in [
        "application/x-protobuf",
        "x-team",
        "hawser-lb-controller",
        "reconcile",
        "default/web",
        "CreateLoadBalancer",
    ] {
        assert!(received.contains(words), "{words}");
    }
    assert!(!received.contains(TOKEN));
    Ok(())
}

//! How long the webhook takes over a review, as the API server would see it.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use cloud_sim::alibaba::Alibaba;
use http::Request;
use kube::{Client, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use super::{
    Venue,
    load::{leading_to_pods, services},
    report::Report,
};
use crate::{Cloud, Kind, Testbed, webhook::BINARY};

const SERVICES: u16 = 1000;
const REVIEWS: usize = 2000;

pub(super) async fn latency(runs: u16, report: &Report) -> Result<()> {
    let testbed = Testbed::<Alibaba>::start(Alibaba::behaviour(true)).await?;
    let services = leading_to_pods(services::<Alibaba>(1..=SERVICES));
    testbed.cluster.create_all(Kind::Service, &services).await?;
    let namespace = format!("/api/v1/namespaces/{}", Alibaba::NAMESPACE);
    let opt_in = json!({"metadata": {"labels": {"hawser/readiness-gate-inject": "enabled"}}});
    testbed.cluster.send("PATCH", &namespace, &opt_in).await?;
    let [address] = testbed.register_webhook(json!({})).await?;
    let _webhook = testbed.start_webhook(testbed.launch(BINARY)?, address).await?;

    let mut config = Config::new(format!("https://{address}").parse()?);
    let bundle = testbed.ca_bundle().await?;
    let roots = CertificateDer::pem_slice_iter(&bundle).map(|it| Ok(it?.to_vec()));
    (config.root_cert, config.proxy_url) = (Some(roots.collect::<Result<_>>()?), None);
    let client = Client::try_from(config)?;

    let pod = json!({
        "metadata": {"name": "web", "labels": {"app": format!("web-{SERVICES}")}},
        "spec": {"containers": [{"name": "app", "image": "app"}]},
    });
    for _ in 0..runs {
        for (route, kind, object) in
            [("mutate", "Pod", &pod), ("validate", "Service", &services[0])]
        {
            let times = milliseconds(&client, route, kind, object).await?;
            let at = |percent: usize| times.get(REVIEWS * percent / 100).context("no reviews");
            report.remark(format!(
                "Webhook, /{route} of a {kind} among {SERVICES} Services: median {:.2} ms, 99th \
                 percentile {:.2} ms of {REVIEWS} reviews",
                at(50)?,
                at(99)?
            ));
        }
    }
    Ok(())
}

/// The times of reviews that follow each other on one connection, shortest first.
async fn milliseconds(
    client: &Client,
    route: &str,
    kind: &str,
    object: &Value,
) -> Result<Vec<f64>> {
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "kind": {"group": "", "version": "v1", "kind": kind}, "operation": "CREATE",
        "namespace": Alibaba::NAMESPACE, "object": object,
    }});
    let (body, mut times) = (review.to_string().into_bytes(), Vec::new());
    for _ in 0..REVIEWS {
        let request = Request::post(format!("/{route}")).header("content-type", "application/json");
        let (request, began) = (request.body(body.clone())?, Instant::now());
        let reply: Value = client.request(request).await?;
        times.push(began.elapsed().as_secs_f64() * 1000.0);
        let (is_allowed, is_patched) =
            (reply["response"]["allowed"] == true, reply["response"]["patch"].is_string());
        ensure!(is_allowed && is_patched == (kind == "Pod"), "the webhook says {reply}");
    }
    times.sort_by(f64::total_cmp);
    Ok(times)
}

//! Two equal Deployments roll side by side behind a slow cloud. Only one has gates and a drain.

use std::{net::SocketAddr, time::Duration};

use cloud_sim::alibaba::{Alibaba, Behaviour};
use tokio::{net::TcpStream, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::fixture::*;

const ROLLOUTS: usize = 3;
const REPLICAS: usize = 2;
const BETWEEN_REQUESTS: Duration = Duration::from_millis(50);
/// Long enough that a busy machine fails no request.
const PATIENCE: Duration = Duration::from_secs(15);

#[test]
fn three_rollouts_drop_no_request_with_gates_and_drain_and_some_without() -> Result<()> {
    isolated(async |isolation| {
        let behaviour = Behaviour {
            backend_lag: Duration::from_secs(4),
            health_delay: Duration::from_secs(2),
            health_second: Duration::from_millis(500),
            ..Behaviour::default()
        };
        let full = Full::<Alibaba>::boot(isolation, behaviour, &ECS).await?;
        full.run(async |full| {
            install(full).await.context("installing")?;
            let guarded = json!({
                "name": "guarded",
                "labels": {"hawser/readiness-gate-inject": "enabled"},
                "annotations": {"hawser/drain-seconds": "15"},
            });
            let (with, without) =
                tokio::try_join!(measure(full, guarded), measure(full, json!({"name": "plain"})))?;
            for (name, (sent, failures)) in [("with", &with), ("without", &without)] {
                println!("{name} gates and drain: {} of {sent} requests failed", failures.len());
            }
            ensure!(with.1.is_empty(), "with gates and drain: {:?}", with.1);
            ensure!(!without.1.is_empty(), "nothing failed without them, so this proves nothing");
            nothing_has_restarted(full).await
        })
        .await
    })
}

async fn install(full: &Full<Alibaba>) -> Result<()> {
    prepare_alibaba(full).await?;
    full.install(&json!({"resources": ["manifests/overlays/alibaba"]}))?;
    full.add_pod_network().await?;
    // Every address that a Node can give a pod is on an ENI, as with Alibaba's own pod network.
    for node in &ECS {
        let range = full.pod_cidr(node).await?;
        let prefix = range.rsplit_once('.').unwrap().0;
        let addresses: Vec<_> = (1..255).map(|host| format!("{prefix}.{host}")).collect();
        full.cloud.seed(&json!({"pod_enis": {format!("eni-of-{}", node.name): addresses}}));
    }
    // A replica that the API server cannot reach yet would let a pod in without its gate.
    eventually(async || {
        let replicas = pods(full, "app.kubernetes.io/name=readiness-gate-webhook").await?;
        ensure!(replicas.len() == 2, "the webhook has {} pods", replicas.len());
        for pod in replicas {
            ensure!(is_ready(&pod), "the webhook is not ready: {}", pod["status"]);
            let admin = SocketAddr::new(text(&pod["status"]["podIP"]).parse()?, 10275);
            full.fetch(GATEWAY, admin, "/readyz").await?;
        }
        Ok(())
    })
    .await
}

fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// How many requests were sent during the rollouts, and why each that failed did.
async fn measure(full: &Full<Alibaba>, metadata: Value) -> Result<(usize, Vec<anyhow::Error>)> {
    let (name, is_guarded) = (text(&metadata["name"]), !metadata["labels"].is_null());
    let (core, apps) =
        (format!("/api/v1/namespaces/{name}"), format!("/apis/apps/v1/namespaces/{name}"));
    let send =
        async |method, path: String, body: Value| full.cluster.send(method, &path, &body).await;
    send("POST", "/api/v1/namespaces".into(), json!({"metadata": metadata})).await?;
    let to_pods = json!({"service.beta.kubernetes.io/backend-type": "eni"});
    send("POST", format!("{core}/services"), service("web", "LoadBalancer", to_pods)).await?;
    let frontend = eventually(async || {
        let service = send("GET", format!("{core}/services/web"), Value::Null).await?;
        Ok(SocketAddr::new(
            text(&service["status"]["loadBalancer"]["ingress"][0]["ip"]).parse()?,
            80,
        ))
    })
    .await?;

    // Ends once the old pods are gone, so that every pod's whole life is under load.
    let rolled = async |revision: usize| {
        eventually(async || {
            let pods = send("GET", format!("{core}/pods"), Value::Null).await?;
            let is_done = |pod: &&Value| {
                text(&pod["metadata"]["labels"]["revision"]).parse() == Ok(revision)
                    && is_ready(pod)
            };
            let pods = items(&pods["items"]);
            for pod in pods {
                ensure!(pod["spec"]["readinessGates"].is_array() == is_guarded, "{}", pod["spec"]);
            }
            let done = pods.iter().filter(is_done).count();
            ensure!([pods.len(), done] == [REPLICAS; 2], "{name}: {done} of {} pods", pods.len());
            Ok(())
        })
        .await?;
        // The Deployment without gates is done before the load balancer is.
        eventually(async || {
            let page = request(frontend).await?;
            ensure!(page.trim().parse() == Ok(revision), "{name}: revision {page} answers");
            Ok(())
        })
        .await
    };
    send("POST", format!("{apps}/deployments"), deployment(0)).await?;
    rolled(0).await?;

    let done = CancellationToken::new();
    let (load, _stops_on_error) =
        (tokio::spawn(keep_asking(frontend, done.clone())), done.drop_guard_ref());
    for revision in 1..=ROLLOUTS {
        send("PATCH", format!("{apps}/deployments/web"), deployment(revision)).await?;
        rolled(revision).await?;
    }
    done.cancel();
    Ok(load.await?)
}

/// It has a readiness probe, keeps every old pod until a new one is ready, and ends on SIGTERM.
fn deployment(revision: usize) -> Value {
    let serve = format!(
        "mkdir /www; echo {revision} >/www/index.html; trap exit TERM; httpd -f -p 8080 -h /www & wait"
    );
    let container = json!({
        "name": "web", "image": BUSYBOX, "command": ["/busybox", "sh", "-c", serve],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 30},
    });
    json!({
        "metadata": {"name": "web"},
        "spec": {
            "replicas": REPLICAS,
            "strategy": {"rollingUpdate": {"maxSurge": REPLICAS, "maxUnavailable": 0}},
            "selector": {"matchLabels": {"app": "web"}},
            "template": {
                "metadata": {"labels": {"app": "web", "revision": revision.to_string()}},
                "spec": {"containers": [container]},
            },
        },
    })
}

/// At a steady rate, however long each takes. None is tried twice.
async fn keep_asking(frontend: SocketAddr, done: CancellationToken) -> (usize, Vec<anyhow::Error>) {
    let (mut requests, mut clock) = (JoinSet::new(), tokio::time::interval(BETWEEN_REQUESTS));
    while done.run_until_cancelled(clock.tick()).await.is_some() {
        requests.spawn(request(frontend));
    }
    (requests.len(), requests.join_all().await.into_iter().filter_map(Result::err).collect())
}

async fn request(frontend: SocketAddr) -> Result<String> {
    let get = async { e2e::web::get_over(TcpStream::connect(frontend).await?, "/").await };
    let (status, body) = timeout(PATIENCE, get).await??;
    ensure!(status == 200, "status {status}");
    Ok(body)
}

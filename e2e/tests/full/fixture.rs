//! What the tests share: workloads, and ways to watch the controllers' Deployments.

use std::net::{Ipv4Addr, SocketAddr};

pub(crate) use anyhow::{Context, Result, ensure};
use cloud_sim::alibaba::{ACCESS_KEY_ID, ACCESS_KEY_SECRET, Alibaba};
pub(crate) use e2e::{
    Cloud,
    Kind::*,
    eventually,
    full::{BUSYBOX, Full, GATEWAY, Machine, OUTSIDE, POD_RANGE, isolated},
    items, text,
};
pub(crate) use serde_json::{Value, json};

pub(crate) const SECURITY_GROUP: &str = "sg-workers";
/// Two instances of the recorded cases' environment.
pub(crate) const ECS: [Machine; 2] = [
    Machine {
        name: "node-a",
        address: Ipv4Addr::new(10, 0, 1, 1),
        provider_id: Some("cn-hangzhou.i-node-a"),
    },
    Machine {
        name: "node-b",
        address: Ipv4Addr::new(10, 0, 1, 2),
        provider_id: Some("cn-hangzhou.i-node-b"),
    },
];
pub(crate) const NODE_PORT: u16 = 30080;

/// Starts real forwarding, and makes the Secret and the ConfigMap as the manual says.
pub(crate) async fn prepare_alibaba(full: &Full<Alibaba>) -> Result<()> {
    // As on a new instance, routed packets are dropped until node-controller has been there.
    let instances = ECS.map(|it| {
        json!({"InstanceId": format!("i-{}", it.name), "PrivateIp": it.address, "SourceDestCheck": true})
    });
    full.cloud.seed(
        &json!({"instances": instances, "security_groups": [{"SecurityGroupId": SECURITY_GROUP}]}),
    );
    full.cloud.forward(SECURITY_GROUP)?;
    put_cloud_config(full, ACCESS_KEY_ID, ACCESS_KEY_SECRET)?;
    let settings = json!({"HAWSER_CLUSTER_CIDR": POD_RANGE, "HAWSER_FIREWALL": SECURITY_GROUP});
    full.configure(full.cloud.url(), settings).await
}

pub(crate) fn put_cloud_config(full: &Full<Alibaba>, id: &str, secret: &str) -> Result<()> {
    use base64::prelude::*;
    let mut global = e2e::departures::environment("alibaba")?["cloud_config"].take();
    global["accessKeyID"] = json!(BASE64_STANDARD.encode(id));
    global["accessKeySecret"] = json!(BASE64_STANDARD.encode(secret));
    full.put_secret("alibaba", "cloud-config.conf", &json!({"Global": global}).to_string())
}

/// An ordinary pod, which answers on port 8080 with its name.
pub(crate) async fn web_pod<C: Cloud>(full: &Full<C>, name: &str, node: &str) -> Result<()> {
    let serve = "mkdir /www; hostname >/www/index.html; httpd -f -p 8080 -h /www";
    let pod = json!({
        "metadata": {"name": name, "labels": {"app": "web"}},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "containers": [{"name": "web", "image": BUSYBOX, "command": ["/busybox", "sh", "-c", serve]}],
        },
    });
    // It is refused until the namespace has its default service account.
    eventually(async || full.cluster.create(Pod, &pod).await).await.map(drop)
}

pub(crate) fn service(name: &str, kind: &str, annotations: Value) -> Value {
    let node_port = (kind == "NodePort").then_some(NODE_PORT);
    json!({
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "type": kind, "selector": {"app": "web"},
            "ports": [{"port": 80, "targetPort": 8080, "nodePort": node_port}],
        },
    })
}

/// Waits for the Service's address.
pub(crate) async fn frontend_of<C: Cloud>(full: &Full<C>, name: &str) -> Result<SocketAddr> {
    let service = full.condition(name, "Ready").await?;
    Ok(SocketAddr::new(text(&service["status"]["loadBalancer"]["ingress"][0]["ip"]).parse()?, 80))
}

/// Opts the Service `node-port` out of the firewall and in again. It always answers inside the VPC.
pub(crate) async fn the_firewall_closes_and_opens<C: Cloud>(
    full: &Full<C>,
    node: &Machine,
) -> Result<()> {
    let port = (node.address, NODE_PORT).into();
    for is_open in [false, true] {
        let annotations = json!({"hawser/firewall-managed": is_open.to_string()});
        full.cluster
            .patch(Service, "node-port", json!({"metadata": {"annotations": annotations}}))
            .await?;
        eventually(async || {
            full.fetch(GATEWAY, port, "/").await?;
            let outside = full.fetch(OUTSIDE, port, "/").await;
            ensure!(outside.is_ok() == is_open, "from outside: {outside:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// The pods of our Deployments that match a label selector and are not being deleted.
pub(crate) async fn pods<C: Cloud>(full: &Full<C>, selector: &str) -> Result<Vec<Value>> {
    let path = format!("/api/v1/namespaces/kube-system/pods?labelSelector={selector}");
    let mut pods = items(&full.cluster.send("GET", &path, &Value::Null).await?["items"]).to_vec();
    pods.retain(|it| it["metadata"]["deletionTimestamp"].is_null());
    Ok(pods)
}

/// Waits until the controller's ready pods are just these, each as `node tag`.
pub(crate) async fn runs<C: Cloud>(
    full: &Full<C>,
    controller: &str,
    expected: &[&str],
) -> Result<()> {
    eventually(async || {
        let pods = pods(full, &format!("app.kubernetes.io/name={controller}")).await?;
        let ready = pods.iter().filter(|it| it["status"]["containerStatuses"][0]["ready"] == true);
        let describe = |pod: &Value| {
            let image = text(&pod["spec"]["containers"][0]["image"]);
            let tag =
                image.rsplit(':').next().unwrap().replace(env!("CARGO_PKG_VERSION"), "shipped");
            format!("{} {tag}", text(&pod["spec"]["nodeName"]))
        };
        let mut ready: Vec<_> = ready.map(describe).collect();
        ready.sort();
        ensure!(ready == expected, "{controller} is ready as {ready:?}, not {expected:?}");
        Ok(())
    })
    .await
}

pub(crate) fn upgrade<C: Cloud>(full: &Full<C>, controller: &str, tag: &str) -> Result<()> {
    let image = format!("controller=localhost/hawser/{controller}:{tag}");
    full.kubectl(&format!("-n kube-system set image deployment/hawser-{controller} {image}"))
        .map(drop)
}

pub(crate) async fn taints<C: Cloud>(full: &Full<C>, node: &Machine) -> Result<Vec<String>> {
    let node = full.cluster.get(Node, node.name).await?;
    Ok(items(&node["spec"]["taints"]).iter().map(|it| text(&it["key"]).to_owned()).collect())
}

pub(crate) async fn is_uninitialised<C: Cloud>(full: &Full<C>, node: &Machine) -> Result<bool> {
    Ok(taints(full, node).await?.iter().any(|it| it.ends_with("/uninitialized")))
}

pub(crate) async fn nothing_has_restarted<C: Cloud>(full: &Full<C>) -> Result<()> {
    for pod in pods(full, "app.kubernetes.io/part-of=hawser").await? {
        let restarts = pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
        ensure!(restarts.unwrap_or_default() == 0, "{} has restarted", pod["metadata"]["name"]);
    }
    Ok(())
}

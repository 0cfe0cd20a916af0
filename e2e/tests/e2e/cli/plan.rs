//! `hawser plan` and `hawser status`.

use std::collections::BTreeSet;

use cloud_sim::digitalocean::DigitalOcean;

use super::*;
use crate::{alibaba::fixture as alibaba, conformance::Subject};

/// A step as its controller words it.
pub(super) fn words(step: &Value) -> String {
    let change = |it: &Value| {
        format!("{}: {} -> {}", text(&it["field"]), text(&it["from"]), text(&it["to"]))
    };
    match items(&step["changes"]).iter().map(change).collect::<Vec<_>>() {
        none if none.is_empty() => text(&step["summary"]).to_owned(),
        changes => format!("{} ({})", text(&step["summary"]), changes.join("; ")),
    }
}

fn steps(plan: &Value, controller: &str) -> BTreeSet<String> {
    let own = items(&plan["subjects"]).iter().filter(|it| it["controller"] == controller);
    own.flat_map(|it| items(&it["steps"])).map(words).collect()
}

/// The steps that lb-controller says that it has taken, since it had left these Events.
pub(super) async fn taken<C: Cloud>(
    testbed: &Testbed<C>,
    lb: &Controller,
    old: &[Value],
) -> Result<BTreeSet<String>> {
    let log = lb.log();
    let mut taken: BTreeSet<_> =
        log.lines().filter_map(|it| Some(it.split_once("done: ")?.1.to_owned())).collect();
    for event in testbed.cluster.list(Event).await?.iter().filter(|it| !old.contains(it)) {
        let message = text(&event["message"]);
        match text(&event["reason"]) {
            "UpdatedLoadBalancer" => drop(taken.insert(message.to_owned())),
            "DeletingLoadBalancer" => taken.extend(message.split("; ").map(Into::into)),
            "DriftRepaired" | "ReplacingLoadBalancer" => {
                taken.extend(message.split_once(": ").map(|it| it.1.into()));
            }
            _ => {}
        }
    }
    Ok(taken)
}

/// Sees that the plan for an edit that replaces the load balancer is all that then happens.
pub(super) async fn replaces_as_planned<C: Cloud>(
    testbed: &Testbed<C>,
    launch: impl Fn(&str) -> Result<Launch>,
    [name, edit]: [&str; 2],
    said: &[&str],
) -> Result<()> {
    let service = testbed.cluster.get(Service, name).await?;
    let record: Value =
        serde_json::from_str(text(&service["metadata"]["annotations"]["hawser/applied"]))?;
    let edit = annotations(&[edit, &consent(text(&record["id"]))]);
    testbed.cluster.patch(Service, name, json!({"metadata": {"annotations": edit}})).await?;
    let hawser = || launch("hawser").unwrap().flags("plan --only=lb-controller");
    let (plan, events) =
        (run(hawser().flags("-o json"), "").await?.json(2), testbed.cluster.list(Event).await?);
    println!("{}", run(hawser(), "").await?.says(2, said).out);
    let lb = launch("lb-controller")?.start().await?;
    testbed.event(name, "ReplacementEnded").await?;
    eventually(async || {
        let (taken, planned) = (taken(testbed, &lb, &events).await?, steps(&plan, "lb-controller"));
        ensure!(taken == planned, "it did {taken:#?}, and the plan was {planned:#?}");
        Ok(())
    })
    .await?;
    run(hawser(), "").await?.says(0, &["No changes."]);
    lb.stop().await
}

async fn objects<C: Cloud>(testbed: &Testbed<C>) -> Result<Vec<Value>> {
    let cluster = &testbed.cluster;
    Ok([cluster.list(Node).await?, cluster.list(Service).await?].concat())
}

#[tokio::test]
async fn cluster_tier_lists_exactly_what_the_controllers_then_do_and_writes_nothing() -> Result<()>
{
    let fixture = Fixture::with_nodes().await?;
    let reader = as_reader(&fixture).await?;
    let firewall = |launch: Launch| {
        launch
            .env("PUBLIC_ACCESS_FIREWALL_NAME", "nodes")
            .env("PUBLIC_ACCESS_FIREWALL_TAGS", "k8s-worker")
    };
    let hawser =
        |words: &str| fixture.launch("hawser").unwrap().flags(words).argument(reader.clone());
    let (nodes, lb) =
        (fixture.launch("node-controller")?.start().await?, fixture.lb().start().await?);
    for node in ["node-1", "node-2"] {
        fixture.sees(Node, node, "/status/addresses/0/type", json!("Hostname")).await?;
    }
    nodes.stop().await?;
    let drifted = fixture.serve(&service("api", &["type=REGIONAL"])).await?;
    fixture.serve(&service("old", &[])).await?;
    fixture.serve(&service("web", &["type=REGIONAL"])).await?;
    lb.stop().await?;
    run(hawser("plan"), "").await?.says(0, &["No changes."]);

    let status = run(hawser("status -o json"), "").await?.json(0);
    let api = &status["objects"][0];
    assert_eq!([&api["name"], &api["reason"]], ["default/api", "Ready"]);
    assert_eq!([&api["load_balancer"], &api["addresses"][0]], [&drifted["id"], &drifted["ip"]]);
    assert_eq!(api["backends"], json!(["1", "2"]));
    let blind = run(hawser("status").env("DO_ACCESS_TOKEN", ""), "").await?;
    blind.says(0, &[text(&drifted["ip"]), "backends are missing"]);

    fixture
        .cloud
        .edit_balancer(text(&drifted["id"]), |it| it["enable_proxy_protocol"] = json!(true))?;
    fixture.cluster.delete(Service, "old").await?;
    fixture.cluster.create(Service, &service("new", &["type=REGIONAL", "name=shop"])).await?;
    let mut manifest = service("web", &["type=REGIONAL", "http-idle-timeout-seconds=120"]);
    (manifest["apiVersion"], manifest["kind"]) = (json!("v1"), json!("Service"));
    manifest["spec"]["ports"][0]["protocol"] = json!("TCP");
    let of_file = run(hawser("plan -o json -n default -f -"), manifest.to_string()).await?.json(2);
    assert_eq!(items(&of_file["subjects"]).len(), 1, "{of_file:#}");
    ensure!(fixture.kubectl_apply(&manifest).await?.0, "kubectl apply failed");
    fixture.cloud.put_droplet(droplet(3, "node-3"));
    fixture.cluster.create(Node, &node_of(&droplet(3, "node-3"))).await?;
    let ports = json!({"metadata": {"name": "game"}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    fixture.cluster.create(Service, &ports).await?;

    let (before, writes, events) =
        (objects(&fixture).await?, fixture.writes(), fixture.cluster.list(Event).await?);
    let plan = run(firewall(hawser("plan -o json")), "").await?.json(2);
    let shown = run(firewall(hawser("plan")), "").await?.says(
        2,
        &["[destructive]", "1 destructive", "forwarding_rules: [tcp:80 to tcp:3", " -> shop"],
    );
    println!("{}", shown.out);
    assert!(steps(&of_file, "lb-controller").is_subset(&steps(&plan, "lb-controller")));
    assert_eq!((objects(&fixture).await?, fixture.writes()), (before, writes.clone()));

    let _nodes = fixture.launch("node-controller")?.start().await?;
    fixture.event("node-3", "Synced").await?;
    let node = fixture.cluster.get(Node, "node-3").await?;
    let planned = items(&plan["subjects"]).iter().find(|it| it["name"] == "Node node-3").unwrap();
    let changes = items(&planned["steps"][0]["changes"]).iter();
    let labels = changes
        .filter_map(|it| Some((text(&it["field"]).strip_prefix("label ")?, it["to"].clone())));
    assert_eq!(labels.collect::<Value>(), node["metadata"]["labels"]);

    let lb = fixture.launch("lb-controller")?.start().await?;
    fixture.gone(Service, "old").await?;
    let _firewall = firewall(fixture.launch("firewall-controller")?).start().await?;
    eventually(async || {
        let (taken, planned) =
            (taken(&fixture, &lb, &events).await?, steps(&plan, "lb-controller"));
        ensure!(taken == planned, "it did {taken:#?}, and the plan was {planned:#?}");
        let rest = run(firewall(hawser("plan")), "").await?;
        ensure!(rest.code == 0, "{rest:?}");
        Ok(())
    })
    .await?;
    let opened = fixture.event("hawser-firewall-controller", "UpdatedFirewall").await?;
    assert_eq!(steps(&plan, "firewall-controller"), [opened].into());
    assert_eq!(fixture.writes().len() - writes.len(), steps(&plan, "lb-controller").len() + 1);

    // A replacement is shown to its end.
    let mut manifest = service("web", &["type=REGIONAL", "network=INTERNAL"]);
    (manifest["apiVersion"], manifest["kind"]) = (json!("v1"), json!("Service"));
    run(hawser("plan -n default -f -"), manifest.to_string())
        .await?
        .says(1, &["hawser/allow-replace"]);
    lb.stop().await?;
    let said = [
        "network: EXTERNAL -> INTERNAL",
        "region: fra1",
        "- delete load balancer",
        "-next -> a",
        "2 destructive",
    ];
    replaces_as_planned(&fixture, |it| fixture.launch(it), ["web", "network=INTERNAL"], &said)
        .await?;
    manifest["metadata"] = json!({"name": "fresh"});
    run(firewall(hawser("plan -n default -f -")), manifest.to_string())
        .await?
        .says(2, &["+ create", "NodePort 3", "update firewall nodes", "of default/fresh"]);
    run(hawser("plan").env("DO_ACCESS_TOKEN", "refused"), "").await?.says(1, &["cannot be read"]);
    run(hawser("plan").env("DO_ACCESS_TOKEN", OTHER_ACCOUNTS_TOKEN), "")
        .await?
        .says(1, &["check the credentials and the region"]);
    let other_user = format!("--kubeconfig={}", fixture.cluster.folder().join("nobody").display());
    let config = std::fs::read_to_string(reader.trim_start_matches("--kubeconfig="))?;
    std::fs::write(fixture.cluster.folder().join("nobody"), config.replace("reader", "nobody"))?;
    let plan = async || run(hawser("plan").argument(other_user.clone()), "").await;
    plan().await?.says(1, &["cannot read the Namespace kube-system", "grant get on namespaces"]);
    super::let_read(&fixture, "nobody", &["namespaces"]).await?;
    plan().await?.says(1, &["hawser: cannot ", "forbidden"]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn plans_routes_clbs_and_nlbs_as_they_are_then_made() -> Result<()> {
    let fixture = alibaba::Fixture::with_nodes().await?;
    let hawser = |words: &str| fixture.launch("hawser").unwrap().flags(words);
    let ours = "--only=route-controller,lb-controller --cluster-cidr=172.20.0.0/16";
    fixture.cluster.patch(Node, "node-a", json!({"spec": {"podCIDRs": ["172.20.1.0/24"]}})).await?;
    let wrong = json!({"RouteTableId": "vtb-main", "DestinationCidrBlock": "172.20.1.0/24", "NextHopId": "i-node-b", "NextHopType": "Instance"});
    fixture.cloud.console("vpc", "CreateRouteEntry", wrong)?;
    fixture.cluster.create(Service, &alibaba::service("clb", &["delete-protection=off"])).await?;
    fixture.cluster.create(Service, &alibaba::nlb_service("nlb", &[])).await?;

    let before = (objects(&fixture).await?, fixture.writes());
    run(hawser("plan"), "").await?.says(2, &["route-controller is not planned", "--cluster-cidr"]);
    let plan = run(hawser("plan -o json").flags(ours), "").await?.json(2);
    assert_eq!((objects(&fixture).await?, fixture.writes()), before);
    let routes = steps(&plan, "route-controller");
    for step in [
        "delete 172.20.1.0/24 via i-node-b: the range is another instance's now",
        "create 172.20.1.0/24 via i-node-a for Node node-a",
        "set the condition (NetworkUnavailable: none -> false (RouteCreated))",
    ] {
        assert!(routes.contains(step), "{routes:#?}");
    }

    let _routes =
        fixture.launch("route-controller")?.flags("--cluster-cidr=172.20.0.0/16").start().await?;
    let lb = fixture.launch("lb-controller")?.start().await?;
    fixture.condition("clb", "Ready").await?;
    fixture.condition("nlb", "Ready").await?;
    eventually(async || {
        let (taken, planned) = (taken(&fixture, &lb, &[]).await?, steps(&plan, "lb-controller"));
        ensure!(taken == planned, "it did {taken:#?}, and the plan was {planned:#?}");
        let rest = run(hawser("plan").flags(ours), "").await?;
        ensure!(rest.code == 0, "{rest:?}");
        Ok(())
    })
    .await?;
    assert_eq!(
        fixture.writes().iter().skip(before.1.len()).filter(|it| it.contains("Route")).count(),
        2
    );

    lb.stop().await?;
    fixture.let_nodes_answer().await?;
    let edit = alibaba::long_key("address-type=intranet");
    let said = ["AddressType: intranet", "ListenerPort: 80", "LoadBalancerId: the instance"];
    replaces_as_planned(&fixture, |it| fixture.launch(it), ["clb", &edit], &said).await?;
    let mut manifest =
        alibaba::nlb_service("next", &["cross-zone-enabled=off", "hawser/retain=true"]);
    (manifest["apiVersion"], manifest["kind"]) = (json!("v1"), json!("Service"));
    let said = [
        "ZoneMappings.2.VSwitchId: vsw-k",
        "CrossZoneEnabled: true -> false",
        "hawser:retained to NLB",
    ];
    run(hawser("plan -n shop -f -"), manifest.to_string()).await?.says(2, &said);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_manifest_over_a_live_service_is_planned_as_it_is_then_applied() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let launch = |name| anyhow::Ok(DigitalOcean::launch(&fixture, name)?.flags("--drift=report"));
    let (lb, firewall) =
        (launch("lb-controller")?.start().await?, launch("firewall-controller")?.start().await?);
    let mut manifest = service("web", &[]);
    fixture.serve(&manifest).await?;
    fixture.serve(&service("other", &["allow-rules=cidr:192.0.2.0/24"])).await?;
    fixture.event("hawser-firewall-controller", "UpdatedFirewall").await?;
    firewall.stop().await?;
    lb.stop().await?;

    // An edit that waits already is not the file's doing.
    fixture.annotate("other", &["name=renamed"]).await?;
    (manifest["apiVersion"], manifest["kind"]) = (json!("v1"), json!("Service"));
    manifest["spec"]["loadBalancerSourceRanges"] = json!(["198.51.100.0/24"]);
    let plan = run(launch("hawser")?.flags("plan -o json -n default -f -"), manifest.to_string())
        .await?
        .json(2);
    let names: Vec<_> = items(&plan["subjects"]).iter().map(|it| text(&it["name"])).collect();
    assert_eq!(names, ["Service default/web", "firewall"]);
    assert_eq!(plan["subjects"][1]["steps"][0]["destructive"], true, "{plan:#}");

    fixture.annotate("other", &["name"]).await?;
    fixture
        .cluster
        .patch(Service, "web", json!({"spec": {"loadBalancerSourceRanges": ["198.51.100.0/24"]}}))
        .await?;
    let events = fixture.cluster.list(Event).await?;
    let (lb, _firewall) =
        (launch("lb-controller")?.start().await?, launch("firewall-controller")?.start().await?);
    eventually(async || {
        let opened = fixture.event("hawser-firewall-controller", "UpdatedFirewall").await?;
        let taken = [taken(&fixture, &lb, &events).await?, [opened].into()];
        let planned = ["lb-controller", "firewall-controller"].map(|it| steps(&plan, it));
        ensure!(taken == planned, "it did {taken:#?}, and the plan was {planned:#?}");
        Ok(())
    })
    .await
}

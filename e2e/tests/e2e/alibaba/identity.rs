//! Whose an instance and its parts are, without a cluster ID and after a restore.

use super::{
    balancers::{ENI, has_members, ready},
    fixture::*,
};

const NODES: [&str; 3] = ["i-node-a", "i-node-b", "i-node-c"];

fn without_cluster_id(fixture: &Fixture) -> Result<Launch> {
    let launch = fixture.launch_with("lb-controller", json!({"clusterID": null}))?;
    Ok(launch.flags("--drift-period=200ms"))
}

#[tokio::test(start_paused = true)]
async fn without_a_cluster_id_an_own_instance_has_the_vendors_names_and_the_clusters_uid()
-> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let _lb = without_cluster_id(&fixture)?.start().await?;
    let system =
        fixture.cluster.send("GET", "/api/v1/namespaces/kube-system", &Value::Null).await?;
    let uid = text(&system["metadata"]["uid"]).replace('-', "");
    let clb = fixture.serve(&service("clb", &[])).await?;
    let nlb = fixture.serve(&nlb_service("nlb", &[])).await?;
    assert_eq!(clb["Listeners"][0]["Description"], "k8s/80/clb/shop/clusterid");
    assert_eq!(nlb["Listeners"][0]["ListenerDescription"], "k8s.80.TCP.nlb.shop.clusterid");
    for made in [&clb, &nlb, &fixture.cloud.state()["server_groups"][0]] {
        assert_eq!(made["Tags"]["ack.aliyun.com"], "clusterid");
        assert_eq!(made["Tags"]["hawser:cluster"], uid);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn namesakes_in_two_clusters_without_ids_share_a_reused_instance() -> Result<()> {
    let (fixture, other) = (Fixture::with_nodes().await?, Fixture::with_nodes().await?);
    let group = json!({"VServerGroupId": "rsp-users", "VServerGroupName": "users"});
    let listener =
        json!({"ListenerProtocol": "tcp", "ListenerPort": 90, "VServerGroupId": "rsp-users"});
    fixture.cloud.seed(&json!({"clbs": [{
        "LoadBalancerId": "lb-shared", "Address": "203.0.113.9", "VServerGroups": [group], "Listeners": [listener],
    }]}));
    let first = without_cluster_id(&fixture)?.start().await?;
    let second = without_cluster_id(&fixture)?.in_cluster(&other.cluster)?.start().await?;
    let tenant = |port: u16| {
        let mut manifest = service("web", &[ENI, "id=lb-shared", "force-override-listeners=true"]);
        manifest["spec"]["ports"][0]["port"] = json!(port);
        manifest
    };
    for (it, port, ips) in
        [(&fixture, 80, ["10.0.8.1", "10.0.8.2"]), (&other, 81, ["10.0.8.3", "10.0.8.4"])]
    {
        let canary = service("canary", &[ENI, "id=lb-shared", "vgroup-port=rsp-users:80"]);
        for (manifest, name, ip) in [(tenant(port), "web", ips[0]), (canary, "canary", ips[1])] {
            it.cluster.create(Service, &manifest).await?;
            it.set_endpoints(name, &ready([ip])).await?;
            it.condition(name, "Ready").await?;
        }
    }
    has_members(&fixture, &["10.0.8.1", "10.0.8.2", "10.0.8.3", "10.0.8.4"]).await?;
    let writes = fixture.writes();
    other.cluster.patch(Service, "web", json!({"spec": tenant(80)["spec"]})).await?;
    assert!(
        message(&other.condition("web", "HeldByAnotherService").await?).contains("another cluster")
    );
    tokio::try_join!(first.reconciles(6), second.reconciles(6))?;
    assert_eq!(fixture.writes(), writes);

    other.remove(Service, "web").await?;
    other.remove(Service, "canary").await?;
    has_members(&fixture, &["10.0.8.1", "10.0.8.2"]).await?;
    let left = fixture.balancer_of("web").await?;
    let ports = Vec::from_iter(items(&left["Listeners"]).iter().map(|it| &it["ListenerPort"]));
    assert_eq!(ports, [80, 90]);
    fixture.cluster.learn_from(&other.cluster)
}

#[tokio::test(start_paused = true)]
async fn what_served_under_the_default_id_is_taken_over_with_no_write_and_a_namesakes_is_left()
-> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let parts = |port: u16, hosts: &[&str]| {
        let (id, name) = (format!("rsp-{port}"), format!("k8s/300{port}/web/shop/clusterid"));
        let member =
            |id| json!({"ServerId": id, "Port": 30000 + port, "Weight": 100, "Description": name});
        let members: Value = hosts.iter().map(member).collect();
        let description = format!("k8s/{port}/web/shop/clusterid");
        (
            json!({"ListenerProtocol": "tcp", "ListenerPort": port, "VServerGroupId": id, "Description": description}),
            json!({"VServerGroupId": id, "VServerGroupName": name, "BackendServers": members}),
        )
    };
    let (ours, theirs) = (parts(80, &NODES), parts(81, &["i-theirs"]));
    fixture.cloud.seed(&json!({"clbs": [{
        "LoadBalancerId": "lb-shared", "Address": "203.0.113.9", "Tags": {"kubernetes.reused.by.user": "true"},
        "Listeners": [ours.0, theirs.0], "VServerGroups": [ours.1, theirs.1],
    }]}));
    let mut manifest = service("web", &["id=lb-shared", "force-override-listeners=true"]);
    manifest["spec"]["ports"][0]["nodePort"] = json!(30080);
    fixture.cluster.create(Service, &manifest).await?;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.9"}]}}});
    fixture.cluster.patch(Service, "web/status", status).await?;
    let lb = without_cluster_id(&fixture)?.start().await?;
    fixture.condition("web", "Ready").await?;
    lb.stop().await?;
    let lb = without_cluster_id(&fixture)?.start().await?;
    lb.reconciles(3).await?;
    assert_eq!(fixture.writes(), [""; 0]);

    fixture.set_ready("node-c", "False").await?;
    has_members(&fixture, &["i-node-a", "i-node-b", "i-theirs"]).await?;
    fixture.remove(Service, "web").await?;
    has_members(&fixture, &["i-theirs"]).await?;
    let listeners = fixture.cloud.state()["clbs"][0]["Listeners"].take();
    assert_eq!((items(&listeners).len(), &listeners[0]["ListenerPort"]), (1, &json!(81)));
    Ok(())
}

/// Takes the Service away with no controller running, and returns what a backup of it holds.
async fn lose(fixture: &Fixture, name: &str) -> Result<Value> {
    let lost =
        fixture.cluster.patch(Service, name, json!({"metadata": {"finalizers": null}})).await?;
    fixture.remove(Service, name).await?;
    let metadata = &lost["metadata"];
    let metadata =
        json!({"name": name, "annotations": metadata["annotations"], "labels": metadata["labels"]});
    Ok(json!({"metadata": metadata, "spec": lost["spec"]}))
}

#[tokio::test(start_paused = true)]
async fn a_restored_service_takes_its_instance_back_and_marks_all_of_it_anew() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let mut guarded = nlb_service("nlb", &[]);
    guarded["spec"]["loadBalancerSourceRanges"] = json!(["192.0.2.0/24"]);
    for (manifest, restored_as) in [(service("clb", &[]), "clb"), (guarded, "renamed")] {
        let (name, lb) = (text(&manifest["metadata"]["name"]), fixture.lb().start().await?);
        let before = fixture.serve(&manifest).await?;
        lb.stop().await?;
        let mut backup = lose(&fixture, name).await?;
        backup["metadata"]["name"] = json!(restored_as);
        let _lb = fixture.lb().start().await?;
        let after = fixture.serve(&backup).await?;
        assert_eq!(after["LoadBalancerId"], before["LoadBalancerId"]);
        has_members(&fixture, &NODES).await?;
        let owner = default_name(&fixture.cluster.get(Service, restored_as).await?);
        assert_eq!(after["Tags"]["kubernetes.do.not.delete"], owner);
        let state = fixture.cloud.state();
        let parts = json!([state["server_groups"], state["security_groups"], after["Listeners"]])
            .to_string();
        let former = text(&before["Tags"]["kubernetes.do.not.delete"]);
        assert!(!parts.contains(former) && !parts.contains(".nlb."), "{parts}");
        assert_eq!(
            after["SecurityGroupIds"].as_array().map(Vec::len),
            before["SecurityGroupIds"].as_array().map(Vec::len)
        );

        fixture.remove(Service, restored_as).await?;
        let state = fixture.cloud.state();
        for kind in ["clbs", "nlbs", "server_groups", "security_groups"] {
            assert_eq!(state[kind], json!([]), "{kind}");
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_orphan_that_is_named_by_id_is_reused_with_its_listeners() -> Result<()> {
    let fixture = Fixture::with_nodes().await?;
    let lb = fixture.lb().start().await?;
    let id = fixture.serve(&service("web", &[])).await?["LoadBalancerId"].take();
    lb.stop().await?;
    lose(&fixture, "web").await?;
    let _lb = fixture.lb().start().await?;
    let claim = [&format!("id={}", text(&id)), "force-override-listeners=true"];
    let reused = fixture.serve(&service("heir", &claim)).await?;
    assert_eq!(reused["Tags"], json!({"kubernetes.reused.by.user": "true"}));
    assert_eq!(reused["Listeners"][0]["Description"], "k8s/80/heir/shop/c0ffee");
    has_members(&fixture, &NODES).await?;
    fixture.remove(Service, "heir").await?;
    let left = fixture.cloud.state()["clbs"][0].take();
    assert_eq!(
        (&left["LoadBalancerId"], &left["Listeners"], &left["VServerGroups"]),
        (&id, &json!([]), &json!([]))
    );
    Ok(())
}

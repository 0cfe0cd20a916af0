use cloud_sim::{
    alibaba::{self, Alibaba},
    digitalocean::DigitalOcean,
    volcengine::{self, Volcengine},
};
use e2e::invariants::Invariant::OursOnly;

use super::{life::request, play::*};
use crate::fixture::*;

#[tokio::test]
async fn only_a_users_word_makes_a_load_balancer_ours() -> Result<()> {
    for (is_by_user, broken) in [(true, None), (false, Some(OursOnly))] {
        let mut play = Play::<DigitalOcean>::new(quick(), annotated(&["name=shop"])).await?;
        let theirs = build(&play.cloud, request("shop"))?;
        let naming = annotated(&[&pointing_at(&theirs)]);
        if is_by_user {
            play.user(naming)
        } else {
            play.controller(naming)
        }
        play.write(|it| it.console("PUT", &path_of(&theirs), request("renamed")));
        play.breaks(broken);
    }
    Ok(())
}

#[tokio::test]
async fn a_load_balancer_is_made_with_its_owners_mark() -> Result<()> {
    let mut play = Play::<DigitalOcean>::new(quick(), json!({})).await?;
    play.write(|it| it.console("POST", BALANCERS, request("shop")));
    play.breaks(OursOnly);
    Ok(())
}

#[tokio::test]
async fn what_is_reused_takes_additions_and_keeps_what_it_had() -> Result<()> {
    let id = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-id=lb-reused";
    for (action, port, broken) in [
        ("DeleteLoadBalancerListener", 80, None),
        ("DeleteLoadBalancerListener", 22, Some(OursOnly)),
        ("DeleteLoadBalancerListener", 81, Some(OursOnly)),
        ("DeleteLoadBalancer", 0, Some(OursOnly)),
    ] {
        let mut play = Play::<Alibaba>::new(alibaba::Behaviour::quick(), annotated(&[id])).await?;
        play.configure("clusterID", "here");
        let listeners = [(22, "ssh"), (81, "k8s/81/web/shop/elsewhere")].map(|(port, note)| {
            json!({"ListenerPort": port, "ListenerProtocol": "tcp", "Description": note})
        });
        play.cloud
            .seed(&json!({"clbs": [{"LoadBalancerId": "lb-reused", "Listeners": listeners}]}));
        let on = |port| json!({"LoadBalancerId": "lb-reused", "ListenerPort": port, "Bandwidth": -1, "BackendServerPort": 30080});
        play.write(|it| it.console("slb", "CreateLoadBalancerTCPListener", on(80)));
        play.write(|it| it.console("slb", action, on(port)));
        play.breaks(broken);
    }
    Ok(())
}

#[tokio::test]
async fn routes_and_firewall_rules_are_ours_only_as_configured() -> Result<()> {
    for (range, note, broken) in [
        ("172.20.1.0/24", "hawser=here", None),
        ("172.0.0.0/8", "hawser=here", Some(OursOnly)),
        ("172.20.1.0/24", "hawser=elsewhere", Some(OursOnly)),
    ] {
        let mut play = Play::<Volcengine>::new(volcengine::Behaviour::quick(), json!({})).await?;
        play.configure("--cluster-cidr", "172.20.0.0/16");
        play.configure("--firewall", volcengine::SECURITY_GROUP_ID);
        play.configure("VOLCENGINE_CLUSTER_ID", "here");
        let route = json!({
            "RouteTableId": volcengine::ROUTE_TABLE_ID, "DestinationCidrBlock": range,
            "NextHopType": "Instance", "NextHopId": play.cloud.add_instance("a")["InstanceId"],
        });
        let rule = json!({
            "SecurityGroupId": volcengine::SECURITY_GROUP_ID, "Protocol": "tcp", "PortStart": 22,
            "PortEnd": 22, "CidrIp": "0.0.0.0/0", "Description": note,
        });
        let route = play.cloud.console("vpc", "CreateRouteEntry", route)?;
        play.cloud.console("vpc", "AuthorizeSecurityGroupIngress", rule.clone())?;
        play.write(|it| it.console("vpc", "DeleteRouteEntry", route));
        play.write(|it| it.console("vpc", "RevokeSecurityGroupIngress", rule));
        play.breaks(broken);
    }
    Ok(())
}

use cloud_sim::{
    alibaba::{self, Alibaba},
    digitalocean::DigitalOcean,
    volcengine::{self, Volcengine},
};
use e2e::invariants::Invariant::NeverWider;

use super::{life::request, play::*};
use crate::fixture::*;

const OFFICE: &str = "192.0.2.0/24";

fn restricted() -> Value {
    json!({"spec": {"loadBalancerSourceRanges": [OFFICE]}})
}

#[tokio::test]
async fn a_load_balancer_and_a_firewall_let_in_only_the_source_ranges() -> Result<()> {
    for (at_balancer, port, at_firewall, broken) in [
        (OFFICE, "80", OFFICE, None),
        ("192.0.0.0/16", "80", OFFICE, Some(NeverWider)),
        (OFFICE, "80", "0.0.0.0/0", Some(NeverWider)),
        (OFFICE, "22", OFFICE, Some(NeverWider)),
    ] {
        let mut play = Play::<DigitalOcean>::new(quick(), restricted()).await?;
        play.configure("PUBLIC_ACCESS_FIREWALL_NAME", "nodes");
        let mut balancer = request(UID_NAME);
        balancer["firewall"] = json!({"allow": [format!("cidr:{at_balancer}")]});
        let rule =
            json!({"protocol": "tcp", "ports": port, "sources": {"addresses": [at_firewall]}});
        let firewall = json!({"name": "nodes", "inbound_rules": [rule]});
        play.write(|it| it.console("POST", BALANCERS, balancer));
        play.write(|it| it.console("POST", "/v2/firewalls", firewall));
        play.breaks(broken);
    }
    Ok(())
}

#[tokio::test]
async fn a_listener_is_not_open_before_its_list_binds() -> Result<()> {
    for (starts_bound, verdict_at_last_edit, is_edited_between, broken) in [
        (true, "Ready", false, None),
        (false, "Ready", false, Some(NeverWider)),
        (false, "InvalidSettings", false, Some(NeverWider)),
        (false, "Ready", true, None),
        // The first write may belong to a reconcile that began before the edit.
        (false, "SyncFailed", false, None),
    ] {
        let mut play = Play::<Volcengine>::new(volcengine::Behaviour::quick(), json!({})).await?;
        let condition = json!({"type": "LoadBalancerReady", "reason": verdict_at_last_edit});
        play.controller(json!({"status": {"conditions": [condition]}}));
        play.user(annotated(&["scheduler=sh"]));
        let acl = play.cloud.console("clb", "CreateAcl", json!({}))?["AclId"].take();
        let entries = json!({"AclId": acl, "AclEntries": [{"Entry": OFFICE}]});
        play.cloud.console("clb", "AddAclEntries", entries)?;
        let clb = json!({
            "RegionId": volcengine::REGION, "Type": "public", "SubnetId": volcengine::SUBNET_ID,
            "Tags": [{"Key": "hawser/owner", "Value": UID}],
        });
        let mut listener = play.write(|it| it.console("clb", "CreateLoadBalancer", clb));
        let group = play.write(|it| it.console("clb", "CreateServerGroup", listener.clone()));
        let mut binding = json!({"AclStatus": "on", "AclType": "white", "AclIds": [acl]});
        json_patch::merge(&mut listener, &group);
        json_patch::merge(&mut listener, &json!({"Protocol": "TCP", "Port": 80}));
        if starts_bound {
            json_patch::merge(&mut listener, &binding);
        }
        let made = play.write(|it| it.console("clb", "CreateListener", listener));
        if is_edited_between {
            play.user(annotated(&["acl-status=on"]));
        }
        json_patch::merge(
            &mut binding,
            &json!({"ListenerId": made["ListenerId"], "Scheduler": "sh"}),
        );
        play.write(|it| it.console("clb", "ModifyListenerAttributes", binding));
        play.breaks(broken);
    }
    Ok(())
}

#[tokio::test]
async fn an_nlb_does_not_leave_its_security_group_while_it_listens() -> Result<()> {
    for (listener_goes_first, broken) in [(true, None), (false, Some(NeverWider))] {
        let mut play = Play::<Alibaba>::new(alibaba::Behaviour::quick(), restricted()).await?;
        let rules = [(OFFICE, "Accept", "1"), ("0.0.0.0/0", "Drop", "100")].map(
            |(source, policy, rank)| json!({"SourceCidrIp": source, "Policy": policy, "Priority": rank}),
        );
        play.cloud.seed(&json!({
            "security_groups": [{"SecurityGroupId": "sg-own", "Permissions": rules}],
            "nlbs": [{
                "LoadBalancerId": "nlb-own", "LoadBalancerName": UID_NAME, "SecurityGroupIds": ["sg-own"],
                "Listeners": [{"ListenerId": "lsn-own", "ListenerProtocol": "TCP", "ListenerPort": 80}],
            }],
        }));
        let mut actions = ["LoadBalancerLeaveSecurityGroup", "DeleteListener"];
        actions.rotate_left(listener_goes_first.into());
        let all = json!({"LoadBalancerId": "nlb-own", "SecurityGroupIds": ["sg-own"], "ListenerId": "lsn-own"});
        for action in actions {
            play.write(|it| it.console("nlb", action, all.clone()));
        }
        play.breaks(broken);
    }
    Ok(())
}

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use cloud_sim::{
    Traffic,
    alibaba::{Alibaba, Behaviour, OTHER_ACCOUNTS_KEY_ID, OTHER_ACCOUNTS_KEY_SECRET, REGION},
};
use e2e::{Launch, Testbed, items, text};
use serde_json::{Value, json};

use super::{Balancer, Machine, Subject};

const GROUP: &str = "sg-nodes";

fn rules(cloud: &Alibaba) -> Vec<Value> {
    items(&cloud.state()["security_groups"][0]["Permissions"]).to_vec()
}

/// The CLBs, and then the NLBs.
pub(crate) fn instances(state: &Value) -> impl Iterator<Item = &Value> {
    items(&state["clbs"]).iter().chain(items(&state["nlbs"]))
}

/// The members of a CLB's groups, or of those that an NLB's listeners lead to.
pub(crate) fn servers(state: &Value, instance: &Value) -> Vec<Value> {
    let is_used = |group: &&Value| {
        items(&instance["Listeners"]).iter().any(|it| it["ServerGroupId"] == group["ServerGroupId"])
    };
    let of_nlb = items(&state["server_groups"]).iter().filter(is_used).map(|it| &it["Servers"]);
    let of_clb = items(&instance["VServerGroups"]).iter().map(|it| &it["BackendServers"]);
    of_clb.chain(of_nlb).flat_map(items).cloned().collect()
}

impl Subject for Alibaba {
    const NAME_KEY: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-name";
    const CHOICE_KEY: &str = "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-scheduler";
    const FIXED_EDIT: &str =
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type=intranet";
    const FIXED_DEFAULT: &str = "internet";
    // These Nodes answer no health check, which a replacement would wait for.
    const UNPROTECTED: &[&str] = &[
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-delete-protection=off",
        "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-health-check-switch=off",
    ];

    fn quick() -> Behaviour {
        Behaviour::quick()
    }

    fn launch(testbed: &Testbed<Self>, controller: &str) -> Result<Launch> {
        if items(&testbed.cloud.state()["security_groups"]).is_empty() {
            testbed.cloud.seed(&json!({"security_groups": [{"SecurityGroupId": GROUP}]}));
        }
        Ok(testbed.launch(controller)?.argument(format!("--firewall={GROUP}")))
    }

    fn launch_as_other_cluster(testbed: &Testbed<Self>) -> Result<Launch> {
        testbed.launch_with("lb-controller", json!({"clusterID": "other"}))
    }

    fn claim(id: &str) -> Vec<String> {
        vec![
            format!("service.beta.kubernetes.io/alibaba-cloud-loadbalancer-id={id}"),
            "service.beta.kubernetes.io/alibaba-cloud-loadbalancer-force-override-listeners=true"
                .into(),
        ]
    }

    fn other_account() -> Vec<(&'static str, &'static str)> {
        vec![
            ("ACCESS_KEY_ID", OTHER_ACCOUNTS_KEY_ID),
            ("ACCESS_KEY_SECRET", OTHER_ACCOUNTS_KEY_SECRET),
        ]
    }

    fn traffic(&self) -> &Traffic {
        self.traffic()
    }

    fn hide_new(&self, time: Duration) {
        self.behave(|it| it.hidden_for = time);
    }

    fn buy(&self, number: u8) -> Machine {
        let (id, address) = (format!("i-w{number}"), [10, 0, 3, number].into());
        let instance =
            json!({"InstanceId": id, "PrivateIp": address, "InstanceType": "ecs.g7.large"});
        self.seed(&json!({"instances": [instance]}));
        Machine {
            name: format!("w{number}"),
            provider_id: format!("{REGION}.{id}"),
            id,
            addresses: vec![address],
        }
    }

    fn destroy(&self, machine: &Machine) {
        self.destroy_instance(&machine.id);
    }

    fn balancers(&self) -> Vec<Balancer> {
        let state = self.state();
        let balancer = |it: &Value| Balancer {
            id: text(&it["LoadBalancerId"]).into(),
            name: text(&it["LoadBalancerName"]).into(),
            address: it["DNSName"].as_str().unwrap_or(text(&it["Address"])).into(),
            ports: items(&it["Listeners"])
                .iter()
                .filter_map(|it| it["ListenerPort"].as_u64())
                .collect(),
            backends: servers(&state, it).iter().map(|it| text(&it["ServerId"]).into()).collect(),
        };
        instances(&state).map(balancer).collect()
    }

    fn has_retained(&self) -> bool {
        self.state()["clbs"].to_string().contains("\"hawser:retained\"")
    }

    fn remove_listener(&self, balancer: &Balancer, port: u16) -> Result<()> {
        if balancer.id.starts_with("nlb-") {
            let all =
                self.console("nlb", "ListListeners", json!({"LoadBalancerIds": [balancer.id]}))?;
            let listener = items(&all["Listeners"]).iter().find(|it| it["ListenerPort"] == port);
            let id = json!({"ListenerId": listener.context("no listener")?["ListenerId"]});
            return Ok(self.console("nlb", "DeleteListener", id).map(drop)?);
        }
        let at =
            json!({"LoadBalancerId": balancer.id, "ListenerPort": port, "ListenerProtocol": "tcp"});
        Ok(self.console("slb", "DeleteLoadBalancerListener", at).map(drop)?)
    }

    fn delete_balancer(&self, balancer: &Balancer) -> Result<()> {
        let id = &balancer.id;
        let (product, action, unprotected) = match id.starts_with("nlb-") {
            true => (
                "nlb",
                "UpdateLoadBalancerProtection",
                json!({"LoadBalancerId": id, "DeletionProtectionEnabled": false}),
            ),
            false => (
                "slb",
                "SetLoadBalancerDeleteProtection",
                json!({"LoadBalancerId": id, "DeleteProtection": "off"}),
            ),
        };
        self.console(product, action, unprotected)?;
        Ok(self.console(product, "DeleteLoadBalancer", json!({"LoadBalancerId": id})).map(drop)?)
    }

    fn open_ports(&self) -> BTreeSet<u16> {
        let open = rules(self).into_iter().filter(|it| it["SourceCidrIp"] == "0.0.0.0/0");
        open.filter_map(|it| text(&it["PortRange"]).split('/').next()?.parse().ok()).collect()
    }

    fn close_port(&self, port: u16) -> Result<()> {
        let rule = rules(self).into_iter().find(|it| it["PortRange"] == format!("{port}/{port}"));
        let ids = [rule.context("the port is not open")?["SecurityGroupRuleId"].take()];
        let params = json!({"SecurityGroupId": GROUP, "SecurityGroupRuleId": ids});
        Ok(self.console("ecs", "RevokeSecurityGroup", params).map(drop)?)
    }

    fn routes(&self) -> Option<BTreeSet<String>> {
        let line = |it: &Value| format!("{} {}", text(&it["cidr"]), text(&it["next_hop"]));
        Some(items(&self.state()["routes"]).iter().map(line).collect())
    }

    fn add_route(&self, range: &str, machine: &Machine) -> Result<()> {
        self.seed(
            &json!({"routes": [{"table": "vtb-main", "cidr": range, "next_hop": machine.id}]}),
        );
        Ok(())
    }
}

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use cloud_sim::{
    Traffic,
    volcengine::{
        Behaviour, OTHER_ACCOUNTS_ACCESS_KEY, OTHER_ACCOUNTS_SECRET_KEY, ROUTE_TABLE_ID,
        SECURITY_GROUP_ID, Volcengine,
    },
};
use e2e::{Launch, Testbed, items, text};
use serde_json::{Value, json};

use super::{Balancer, Machine, Subject};

fn rules(cloud: &Volcengine) -> Vec<Value> {
    items(&cloud.state()["security_groups"][0]["Permissions"]).to_vec()
}

impl Subject for Volcengine {
    const NAME_KEY: &str = "service.beta.kubernetes.io/volcengine-loadbalancer-name";
    const CHOICE_KEY: &str = "service.beta.kubernetes.io/volcengine-loadbalancer-scheduler";
    const FIXED_EDIT: &str =
        "service.beta.kubernetes.io/volcengine-loadbalancer-address-type=PRIVATE";
    const FIXED_DEFAULT: &str = "PUBLIC";

    /// Every change still leaves its parent busy for a moment.
    fn quick() -> Behaviour {
        Behaviour { busy_for: Duration::from_millis(20), ..Behaviour::quick() }
    }

    fn launch(testbed: &Testbed<Self>, controller: &str) -> Result<Launch> {
        let launch = testbed.launch(controller)?.env("VOLCENGINE_ROUTE_TABLE_IDS", ROUTE_TABLE_ID);
        Ok(launch.argument(format!("--firewall={SECURITY_GROUP_ID}")))
    }

    fn launch_as_other_cluster(testbed: &Testbed<Self>) -> Result<Launch> {
        Ok(testbed.launch("lb-controller")?.env("VOLCENGINE_CLUSTER_ID", "other"))
    }

    fn claim(id: &str) -> Vec<String> {
        vec![format!("service.beta.kubernetes.io/volcengine-loadbalancer-id={id}")]
    }

    fn other_account() -> Vec<(&'static str, &'static str)> {
        vec![
            ("VOLCENGINE_ACCESS_KEY", OTHER_ACCOUNTS_ACCESS_KEY),
            ("VOLCENGINE_SECRET_KEY", OTHER_ACCOUNTS_SECRET_KEY),
        ]
    }

    fn traffic(&self) -> &Traffic {
        self.traffic()
    }

    fn hide_new(&self, time: Duration) {
        self.behave(|it| it.hidden_for = time);
    }

    fn buy(&self, number: u8) -> Machine {
        let name = format!("node-{number}");
        let instance = self.add_instance(&name);
        let id = text(&instance["InstanceId"]).to_owned();
        let address = text(&instance["NetworkInterfaces"][0]["PrimaryIpAddress"]).parse().unwrap();
        Machine { name, provider_id: format!("volcengine://{id}"), id, addresses: vec![address] }
    }

    fn destroy(&self, machine: &Machine) {
        self.destroy_instance(&machine.id);
    }

    fn balancers(&self) -> Vec<Balancer> {
        let balancer = |it: &Value| {
            let members = items(&it["ServerGroups"]).iter().flat_map(|it| items(&it["Servers"]));
            Balancer {
                id: text(&it["LoadBalancerId"]).into(),
                name: text(&it["LoadBalancerName"]).into(),
                address: text(
                    &it[if it["Type"] == "public" { "EipAddress" } else { "EniAddress" }],
                )
                .into(),
                ports: items(&it["Listeners"])
                    .iter()
                    .filter_map(|it| it["Port"].as_u64())
                    .collect(),
                backends: members.map(|it| text(&it["InstanceId"]).into()).collect(),
            }
        };
        items(&self.state()["clbs"]).iter().map(balancer).collect()
    }

    fn has_retained(&self) -> bool {
        self.state()["clbs"].to_string().contains("\"hawser:retained\"")
    }

    fn remove_listener(&self, balancer: &Balancer, port: u16) -> Result<()> {
        let all =
            self.console("clb", "DescribeListeners", json!({"LoadBalancerId": balancer.id}))?;
        let listener =
            items(&all["Listeners"]).iter().find(|it| it["Port"] == port).context("no listener")?;
        Ok(self
            .console("clb", "DeleteListener", json!({"ListenerId": listener["ListenerId"]}))
            .map(drop)?)
    }

    fn delete_balancer(&self, balancer: &Balancer) -> Result<()> {
        Ok(self
            .console("clb", "DeleteLoadBalancer", json!({"LoadBalancerId": balancer.id}))
            .map(drop)?)
    }

    fn open_ports(&self) -> BTreeSet<u16> {
        let open = rules(self).into_iter().filter(|it| it["CidrIp"] == "0.0.0.0/0");
        open.filter_map(|it| it["PortStart"].as_u64()?.try_into().ok()).collect()
    }

    fn close_port(&self, port: u16) -> Result<()> {
        let mut rule = rules(self)
            .into_iter()
            .find(|it| it["PortStart"] == port)
            .context("the port is not open")?;
        rule["SecurityGroupId"] = SECURITY_GROUP_ID.into();
        Ok(self.console("vpc", "RevokeSecurityGroupIngress", rule).map(drop)?)
    }

    fn routes(&self) -> Option<BTreeSet<String>> {
        let line = |it: &Value| {
            format!("{} {}", text(&it["DestinationCidrBlock"]), text(&it["NextHopId"]))
        };
        Some(items(&self.state()["routes"]).iter().map(line).collect())
    }

    fn add_route(&self, range: &str, machine: &Machine) -> Result<()> {
        let route = json!({
            "RouteTableId": ROUTE_TABLE_ID, "DestinationCidrBlock": range,
            "NextHopType": "Instance", "NextHopId": machine.id,
        });
        Ok(self.console("vpc", "CreateRouteEntry", route).map(drop)?)
    }
}

use std::{collections::BTreeMap, net::Ipv4Addr, ops::RangeInclusive};

use anyhow::Result;
use cloud_sim::{
    Call,
    alibaba::{ACCESS_KEY_ID, ACCESS_KEY_SECRET, Alibaba, Behaviour, REGION},
};
use serde_json::{Value, json};

use super::{Venue, arena::LATENCY};
use crate::{Launch, Testbed, departures, items, node_of, text};

const TUNED: &str = "--kube-api-qps=500 --kube-api-burst=1000";
/// Has a /26 for each of 16,384 Nodes.
const PODS: &str = "--cluster-cidr=172.16.0.0/12";

impl Venue for Alibaba {
    const TITLE: &str = "Alibaba";
    const MODULE: &str = "k8s.io/cloud-provider-alibaba-cloud";
    const VENDORS_LEASE: &str = "ccm";
    const CONTROLLERS: &[&str] = &["node-controller", "route-controller", "lb-controller"];

    fn behaviour(_: bool) -> Behaviour {
        Behaviour { latency: LATENCY, takes_vendors_sizes: true, ..Behaviour::quick() }
    }

    fn call_count(&self) -> usize {
        self.call_count()
    }

    fn calls_after(&self, known: usize) -> Vec<Call> {
        self.calls_after(known)
    }

    fn buy(&self, numbers: RangeInclusive<u16>) -> Vec<Value> {
        let buy = |number: u16| {
            // The vendor's CCM mixes up instances when one's ID begins another's.
            let (id, [high, low]) = (format!("i-node-{number:05}"), number.to_be_bytes());
            let address = Ipv4Addr::new(10, 0, 128 + high, low);
            let instance = json!({"InstanceId": id, "PrivateIp": address, "SourceDestCheck": true});
            self.seed(&json!({"instances": [instance]}));
            let pods = Ipv4Addr::from_bits(
                Ipv4Addr::new(172, 16, 0, 0).to_bits() + 64 * u32::from(number),
            );
            let mut node = node_of(&json!({"name": format!("node-{number}")}));
            node["spec"]["providerID"] = json!(format!("{REGION}.{id}"));
            node["spec"]["podCIDR"] = json!(format!("{pods}/26"));
            node
        };
        numbers.map(buy).collect()
    }

    fn routed(&self) -> Option<usize> {
        Some(items(&self.state()["routes"]).len())
    }

    fn ports() -> Value {
        json!([{"name": "http", "port": 80, "targetPort": 8080}])
    }

    fn hawser(testbed: &Testbed<Self>, name: &str) -> Result<Launch> {
        Ok(testbed.launch(name)?.flags(if name == "route-controller" { PODS } else { "" }))
    }

    fn vendor(testbed: &Testbed<Self>, launch: Launch, is_tuned: bool) -> Result<Launch> {
        let file = testbed.cluster.folder().join("vendors-cloud-config");
        let global = departures::environment("alibaba")?["cloud_config"].take();
        std::fs::write(&file, json!({"Global": global}).to_string())?;
        Ok(launch
            .flags("--metrics-bind-addr=0 --health-probe-bind-addr=0 --pprof-bind-addr=0")
            .flags(PODS)
            .flags(if is_tuned { TUNED } else { "" })
            .argument(format!("--cloud-config={}", file.display()))
            .env("METADATA_ENDPOINT", testbed.cloud.url().trim_end_matches('/'))
            .env("ACCESS_KEY_ID", ACCESS_KEY_ID)
            .env("ACCESS_KEY_SECRET", ACCESS_KEY_SECRET))
    }

    fn recorded(&self) -> Result<Vec<Value>> {
        let mut cases = departures::recorded("alibaba", "clb")?;
        cases.extend(departures::recorded("alibaba", "nlb")?);
        cases.retain(|case| case["given"].is_null() && case["config"].is_null());
        Ok(cases)
    }

    fn resources(&self) -> BTreeMap<String, Value> {
        let state = self.state();
        let lists = [
            ("clbs", "LoadBalancerId"),
            ("nlbs", "LoadBalancerId"),
            ("server_groups", "ServerGroupId"),
            ("security_groups", "SecurityGroupId"),
        ];
        let all = lists.into_iter().flat_map(|(list, id)| {
            items(&state[list]).iter().map(move |it| (text(&it[id]).to_owned(), it.clone()))
        });
        all.collect()
    }
}

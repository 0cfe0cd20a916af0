//! Which network interface has each pod's address.

use std::{collections::BTreeSet, net::IpAddr};

use provider_sdk::CloudError;
use serde_json::{Value, json};

use super::{
    cache::Backends,
    groups::WantedGroup,
    model::{field, items},
};
use crate::api::{Api, Product};

const ADDRESSES_PER_CALL: usize = 100;

impl Backends {
    /// An address can move to another ENI, so a sweep does without this and looks all up again.
    pub(super) fn learn_enis_from_members(&mut self) {
        let members = self.members.values().flatten();
        for member in members.filter(|it| it.kind.eq_ignore_ascii_case("eni")) {
            if let Ok(ip) = member.server.ip.parse() {
                self.enis.entry(ip).or_insert_with(|| member.server.id.clone());
            }
        }
    }

    /// Asks for the addresses of these groups' pods that have not been asked for yet.
    pub(super) async fn look_up_enis(
        &mut self,
        api: &Api,
        vpc: &str,
        groups: Vec<&WantedGroup>,
    ) -> Result<(), CloudError> {
        let mut unknown = BTreeSet::new();
        for group in groups.into_iter().filter(|group| !group.shape.holds_addresses) {
            unknown.extend(group.pod_addresses().filter(|ip| !self.enis.contains_key(ip)));
        }
        let (v4, v6): (Vec<IpAddr>, Vec<_>) =
            unknown.difference(&self.without_eni).partition(|ip| ip.is_ipv4());
        for (filter, addresses) in [("PrivateIpAddress", v4), ("Ipv6Address", v6)] {
            for chunk in addresses.chunks(ADDRESSES_PER_CALL) {
                let filter = json!({filter: chunk, "VpcId": vpc, "MaxResults": ADDRESSES_PER_CALL});
                let sets = "/NetworkInterfaceSets/NetworkInterfaceSet";
                for eni in api.list(Product::Ecs, "DescribeNetworkInterfaces", filter, sets).await?
                {
                    let id = field(&eni, "NetworkInterfaceId");
                    self.enis.extend(addresses_of(&eni).map(|ip| (ip, id.clone())));
                }
            }
        }
        self.without_eni = unknown.into_iter().filter(|ip| !self.enis.contains_key(ip)).collect();
        Ok(())
    }
}

fn addresses_of(eni: &Value) -> impl Iterator<Item = IpAddr> {
    let v4 = items(eni, "/PrivateIpSets/PrivateIpSet")
        .iter()
        .chain([eni])
        .map(|it| field(it, "PrivateIpAddress"));
    let v6 = items(eni, "/Ipv6Sets/Ipv6Set").iter().map(|it| field(it, "Ipv6Address"));
    v4.chain(v6).filter_map(|text| text.parse().ok())
}

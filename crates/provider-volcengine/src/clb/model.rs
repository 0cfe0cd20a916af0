//! CLB's resources, as the API describes them.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use provider_sdk::State;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::Tags;

const WHILE_CONFIGURING: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Instance {
    #[serde(rename = "LoadBalancerId")]
    pub(crate) id: String,
    #[serde(rename = "LoadBalancerName")]
    pub(crate) name: String,
    /// `public` or `private`.
    #[serde(rename = "Type")]
    pub(crate) address_type: String,
    #[serde(rename = "LoadBalancerSpec")]
    pub(crate) spec: String,
    #[serde(rename = "LoadBalancerBillingType")]
    pub(crate) billing_type: u32,
    pub(crate) status: String,
    pub(crate) create_time: String,
    pub(crate) vpc_id: String,
    pub(crate) subnet_id: String,
    pub(crate) master_zone_id: String,
    pub(crate) slave_zone_id: String,
    pub(crate) eip_address: String,
    pub(crate) eni_address: String,
    pub(crate) modification_protection_status: String,
    pub(crate) service_managed: bool,
    pub(crate) tags: Tags,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Listener {
    #[serde(rename = "ListenerId")]
    pub(crate) id: String,
    /// In upper case.
    pub(crate) protocol: String,
    pub(crate) port: u16,
    #[serde(rename = "ServerGroupId")]
    pub(crate) group: String,
    pub(crate) tags: Tags,
    /// Read these with [`Listener::attribute`].
    #[serde(flatten)]
    pub(super) others: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Group {
    #[serde(rename = "ServerGroupId")]
    pub(crate) id: String,
    #[serde(rename = "ServerGroupName")]
    pub(crate) name: String,
    pub(crate) tags: Tags,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Member {
    pub(crate) server_id: String,
    /// An ECS instance or an ENI.
    pub(crate) instance_id: String,
    /// `ecs` or `eni`.
    #[serde(rename = "Type")]
    pub(crate) kind: String,
    pub(crate) ip: String,
    pub(crate) port: u16,
    pub(crate) weight: u32,
    pub(crate) description: String,
    /// As [tags can be](Tags::are_implied).
    #[serde(skip)]
    pub(crate) is_implied: bool,
}

/// An instance with all its listeners and server groups, whoever they belong to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) instance: Arc<Instance>,
    pub(crate) listeners: Arc<[Listener]>,
    pub(crate) groups: Arc<[Group]>,
    /// By ID, for the members that the object who is looking has inherited.
    pub(super) implied_descriptions: Arc<BTreeMap<String, String>>,
}

impl Instance {
    /// The state of an instance that must finish something before it takes a change.
    pub(crate) fn unsettled(&self) -> Option<State> {
        match self.status.as_str() {
            "Creating" | "Provisioning" => {
                Some(State::Waiting(format!("{} is being provisioned", self.id)))
            }
            "Configuring" | "Deleting" => Some(State::Busy(WHILE_CONFIGURING)),
            _ => None,
        }
    }

    /// Where clients connect. A public instance has none until its EIP is bound.
    pub(crate) fn address(&self) -> Option<IpAddr> {
        let is_public = self.address_type == "public";
        if is_public { &self.eip_address } else { &self.eni_address }.parse().ok()
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        [&self.eip_address, &self.eni_address].into_iter().filter_map(|ip| ip.parse().ok())
    }
}

impl Layout {
    /// TCP, HTTP and HTTPS share their ports, and UDP has its own.
    pub(crate) fn listener_at(&self, protocol: &str, port: u16) -> Option<&Listener> {
        let is_udp = protocol == "UDP";
        self.listeners.iter().find(|it| it.port == port && (it.protocol == "UDP") == is_udp)
    }

    pub(crate) fn group(&self, id: &str) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == id)
    }
}

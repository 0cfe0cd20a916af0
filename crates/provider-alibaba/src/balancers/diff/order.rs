//! Ordering an instance, and what can never change in it afterwards.

use provider_sdk::{Concern, Problem, Step};
use serde_json::{Value, json};

use super::{Planner, needs_replacement};
use crate::{
    annotations::*,
    balancers::{
        apply::Action,
        calls::{Effect, tag_list},
        desire::{ClbSpec, Spec, Zone},
        model::{Instance, Kind},
        names::PROTECTION_REASON,
    },
};

impl Planner<'_> {
    /// The step that makes the instance, if nothing stands in its way.
    pub(super) fn order(&mut self, spec: &Spec) -> Option<Step<Action>> {
        let is_internal = spec.address_type == Some("intranet");
        if let Some(problem) = spec.forbidden_in(self.cluster) {
            self.report(problem);
            return None;
        }
        let name = spec.name.as_ref().unwrap_or(&self.names.default);
        let mut tags = spec.tags.clone().unwrap_or_default();
        tags.extend(self.names.marks());
        let (tags, vpc) = (tag_list(&tags), &self.layout.vpc);
        let resource_group = spec.resource_group.as_ref().or(self.cluster.resource_group.as_ref());
        let mut vswitches = Vec::new();
        let parameters = match self.kind {
            Kind::Nlb => json!({
                "LoadBalancerName": name, "Tag": tags, "ResourceGroupId": resource_group, "VpcId": vpc,
                "AddressType": if is_internal { "Intranet" } else { "Internet" }, "AddressIpVersion": spec.ip_version,
                "ZoneMappings": zone_mappings(&spec.nlb.zones),
                "BandwidthPackageId": spec.nlb.bandwidth_package.as_ref().filter(|id| !id.is_empty()),
                "DeletionProtectionConfig": {"Enabled": true},
                "ModificationProtectionConfig": {"Status": "ConsoleProtection", "Reason": PROTECTION_REASON},
            }),
            Kind::Clb => {
                let clb = &spec.clb;
                let is_in_vpc = is_internal && clb.network_type != Some("classic");
                if is_in_vpc {
                    vswitches = clb
                        .vswitch
                        .clone()
                        .map_or_else(|| self.layout.vswitches.clone(), |id| vec![id]);
                    if vswitches.is_empty() {
                        self.report(Problem::error(
                            VSWITCH.key,
                            "an intranet CLB needs a vSwitch, and the cloud-config names none",
                        ));
                        return None;
                    }
                }
                let protection = clb.modification_protection.unwrap_or("ConsoleProtection");
                let charge_type = clb.instance_charge_type.unwrap_or("PayByCLCU");
                json!({
                    "LoadBalancerName": name, "Tag": tags, "ResourceGroupId": resource_group, "VpcId": is_internal.then_some(vpc),
                    "AddressType": spec.address_type.unwrap_or("internet"), "AddressIPVersion": spec.ip_version, "Address": clb.ip,
                    "MasterZoneId": clb.master_zone, "SlaveZoneId": clb.slave_zone, "InstanceChargeType": charge_type,
                    "LoadBalancerSpec": size(clb, charge_type), "InternetChargeType": clb.charge_type, "Bandwidth": clb.bandwidth,
                    "DeleteProtection": clb.delete_protection.unwrap_or("on"), "ModificationProtectionStatus": protection,
                    "ModificationProtectionReason": PROTECTION_REASON,
                })
            }
        };
        let effect = match self.layout.instance() {
            Some(_) => Effect::OrderSuccessor(vswitches),
            None => Effect::Order(vswitches),
        };
        let call = self.kind.call("CreateLoadBalancer", parameters, effect);
        Some(self.step(Concern::Create, format!("create {} {name}", self.kind), call))
    }

    /// Only what the Service states is compared.
    pub(super) fn fixed_settings(&self, instance: &Instance, spec: &Spec) -> Vec<Problem> {
        let conflict = |(annotation, pointer, wanted): (
            provider_sdk::annotations::Annotation,
            &str,
            Option<&str>,
        )| {
            let (actual, wanted) = (instance.field(pointer), wanted?);
            (!actual.is_empty() && !actual.eq_ignore_ascii_case(wanted)).then(|| {
                match self.is_own() {
                    true => needs_replacement(annotation.key, &actual, wanted),
                    false => Problem::error(
                        annotation.key,
                        format!(
                            "{} was made with {actual}; say that, or remove this key",
                            instance.id
                        ),
                    ),
                }
            })
        };
        spec.fixed(self.kind).into_iter().filter_map(conflict).collect()
    }
}

pub(super) fn size<'a>(clb: &'a ClbSpec, charge_type: &str) -> Option<&'a str> {
    clb.size.as_deref().or((charge_type == "PayBySpec").then_some("slb.s1.small"))
}

/// What the Service leaves open is left out, not sent empty.
pub(super) fn zone_mappings(zones: &[Zone]) -> Value {
    let mapping = |it: &Zone| json!({"ZoneId": it.zone, "VSwitchId": it.vswitch, "PrivateIPv4Address": it.address, "AllocationId": it.eip});
    zones.iter().map(mapping).collect()
}

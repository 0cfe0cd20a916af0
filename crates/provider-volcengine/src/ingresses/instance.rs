//! The CLB itself: what an Ingress says of it, and the steps that make and align it.

use provider_sdk::{Change, CloudError, Concern, Facts, Problem, annotations::Reader};
use serde::Deserialize;
use serde_json::json;

use super::annotations::*;
use crate::{
    api::{Api, Product},
    clb::{Call, Instance, Planner, can_keep, is_name},
    config::{Cluster, is_id},
};

/// The line and the Mbps that the EIP was ordered with. The list of instances does not show them.
const EIP_TAG: &str = "hawser/eip";

pub(super) struct WantedClb {
    pub(super) lent: Option<String>,
    pub(super) subnet: Option<String>,
    pub(super) package: Option<String>,
    name: Option<String>,
    size: Option<&'static str>,
    address_type: &'static str,
    line: String,
    mbps: u32,
}

/// The part of `DescribeLoadBalancerAttributes` that is about the EIP.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Eip {
    #[serde(rename = "EipID")]
    id: String,
    #[serde(rename = "Eip")]
    billing: Billing,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Billing {
    bandwidth_package_id: String,
}

impl WantedClb {
    pub(super) fn read(reader: &mut Reader<'_>) -> Self {
        reader.choice(&IP_VERSION);
        let [lent, subnet, package] =
            [(ID, "clb-"), (SUBNET, "subnet-"), (PACKAGE, "bwp-")].map(|(key, prefix)| {
                reader.parsed(&key, |it| is_id(it, prefix).then(|| it.to_owned()))
            });
        let [name, line] =
            [NAME, ISP].map(|key| reader.parsed(&key, |it| is_name(it).then(|| it.to_owned())));
        Self {
            size: reader.choice(&SPEC),
            address_type: reader.choice(&ADDRESS_TYPE).unwrap_or("public"),
            line: line.unwrap_or_else(|| "BGP".into()),
            mbps: reader.integer(&BANDWIDTH).unwrap_or(10),
            lent,
            subnet,
            package,
            name,
        }
    }

    pub(super) fn fixed_edits(&self, new: &Self) -> Vec<Change> {
        if self.lent != new.lent {
            let [from, to] = [self, new].map(|it| it.lent.as_deref().unwrap_or("a CLB of its own"));
            return vec![Change::new(ID.key, from, to)];
        }
        new.differences(self.address_type, self.subnet.as_deref())
    }

    /// What keeps the Ingress from staying on this instance.
    pub(super) fn misfits(&self, instance: &Instance, is_own: bool) -> Vec<Change> {
        match &self.lent {
            Some(id) if *id != instance.id => vec![Change::new(ID.key, &instance.id, id)],
            None if !is_own => vec![Change::new(ID.key, &instance.id, "a CLB of its own")],
            _ => self.differences(&instance.address_type, Some(&instance.subnet_id)),
        }
    }

    fn differences(&self, address_type: &str, subnet: Option<&str>) -> Vec<Change> {
        let types = Some((address_type, self.address_type));
        let pairs = [(ADDRESS_TYPE, types), (SUBNET, subnet.zip(self.subnet.as_deref()))];
        let changes = pairs.into_iter().filter_map(|(annotation, pair)| {
            pair.filter(|(from, to)| from != to)
                .map(|(from, to)| Change::new(annotation.key, from, to))
        });
        changes.filter(|_| self.lent.is_none()).collect()
    }

    pub(super) fn order(
        &self,
        planner: &mut Planner<'_>,
        usual_name: &str,
        cluster: &Cluster,
        subnet: &str,
    ) {
        let (name, note) = (self.name.as_deref().unwrap_or(usual_name), self.eip_note());
        let eip =
            json!({"ISP": self.line, "Bandwidth": self.mbps, "BandwidthPackageId": self.package});
        let params = json!({
            "RegionId": cluster.region, "VpcId": cluster.vpc, "SubnetId": subnet,
            "LoadBalancerName": name, "Type": self.address_type,
            "LoadBalancerSpec": self.size.unwrap_or("small_1"),
            "EipBillingConfig": note.as_ref().map(|_| eip),
            "Tags": planner.mark.tags(note.as_deref().map(|note| (EIP_TAG, note))),
        });
        planner.order(name, params, |id| Facts::default().holding(Some(id)));
    }

    pub(super) fn align(&self, planner: &mut Planner<'_>, usual_name: &str, instance: &Instance) {
        if let Some(ordered) =
            instance.tags.get(EIP_TAG).filter(|it| Some(*it) != self.eip_note().as_deref())
        {
            let message = format!(
                "this and the line count only for a new CLB, and the EIP was ordered as {ordered}; change it in the console"
            );
            planner.problems.push(Problem::warning(BANDWIDTH.key, message));
        }
        let name = self.name.as_deref().unwrap_or(usual_name);
        for (field, actual, wanted) in [
            ("LoadBalancerName", &instance.name, Some(name)),
            ("LoadBalancerSpec", &instance.spec, self.size),
        ] {
            let Some(wanted) = wanted.filter(|wanted| !can_keep(actual, wanted)) else { continue };
            let params = json!({"LoadBalancerId": instance.id, field: wanted});
            let call = Call::new("ModifyLoadBalancerAttributes", params);
            let step = planner.step(Concern::Settings, format!("update CLB {}", instance.id), call);
            planner.push(step.changing([Change::new(field, actual, wanted)]), &[]);
        }
    }

    /// The package that the EIP is to move into.
    fn next_package(&self, eip: &Eip) -> Option<&String> {
        self.package
            .as_ref()
            .filter(|it| **it != eip.billing.bandwidth_package_id && !eip.id.is_empty())
    }

    /// Says so if the account lacks that package. The EIP has to leave its present one first.
    pub(super) async fn package_flaw(
        &self,
        api: &Api,
        eip: &Eip,
    ) -> Result<Option<Problem>, CloudError> {
        let Some(id) = self.next_package(eip) else { return Ok(None) };
        let (action, filter) = ("DescribeBandwidthPackages", json!({"BandwidthPackageIds": [id]}));
        let is_missing =
            api.finds_nothing(Product::Vpc, action, filter, "BandwidthPackages").await?;
        let message = format!("there is no bandwidth package {id} in this account and region");
        Ok(is_missing.then(|| Problem::error(PACKAGE.key, message)))
    }

    pub(super) fn align_package(&self, planner: &mut Planner<'_>, eip: &Eip) {
        let present = &eip.billing.bandwidth_package_id;
        let Some(wanted) = self.next_package(eip) else { return };
        let mut after = Vec::new();
        for (action, words, package) in [
            ("RemoveBandwidthPackageIp", "out of", present),
            ("AddBandwidthPackageIp", "into", wanted),
        ] {
            if !package.is_empty() {
                let params = json!({"AllocationId": eip.id, "BandwidthPackageId": package});
                let call = Call::new(action, params).of_product(Product::Vpc);
                let step = planner.step(
                    Concern::Settings,
                    format!("move the EIP {words} {package}"),
                    call,
                );
                after = vec![planner.push(step, &after)];
            }
        }
    }

    fn eip_note(&self) -> Option<String> {
        (self.address_type == "public").then(|| format!("{}/{}", self.line, self.mbps))
    }
}

//! The CLB itself: what a Service says of it, and the steps that make and align it.

use std::net::Ipv4Addr;

use provider_sdk::{
    Change, Metadata, Problem,
    annotations::{Annotation, Reader},
};
use serde_json::json;

use crate::{
    annotations::*,
    clb::{Instance, Planner, is_name},
    config::is_id,
};

/// How the EIP was bought. The list of instances does not show it.
const EIP_TAG: &str = "hawser/eip";
/// A call takes 20, and four are ours.
const MOST_TAGS: usize = 16;
const USUAL_SPEC: &str = "small_1";
const USUAL_PROTECTION: &str = "ConsoleProtection";
const MOST_MBPS_BY_TRAFFIC: u32 = 200;

#[derive(Debug, Default)]
pub(crate) struct DesiredInstance {
    pub(crate) reused: Option<String>,
    pub(crate) is_private: bool,
    pub(super) subnet: Option<String>,
    name: Option<String>,
    zones: [Option<String>; 2],
    address: Option<Ipv4Addr>,
    address_count: Option<u32>,
    billing: Option<&'static str>,
    spec: Option<&'static str>,
    syncs_spec: bool,
    protection: Option<&'static str>,
    eip: Eip,
    tags: Vec<(String, String)>,
}

#[derive(Debug, Default)]
struct Eip {
    isp: String,
    billing: &'static str,
    mbps: u32,
    package: Option<String>,
}

impl DesiredInstance {
    pub(super) fn read(reader: &mut Reader<'_>) -> Self {
        let mut id = |annotation, prefix| {
            reader.parsed(annotation, |it| is_id(it, prefix).then(|| it.to_owned()))
        };
        let (reused, subnet, package) =
            (id(&ID, "clb-"), id(&SUBNET, "subnet-"), id(&BANDWIDTH_PACKAGE, "bwp-"));
        let zones = [id(&MASTER_ZONE, ""), id(&SLAVE_ZONE, "")];
        let eip = Eip {
            isp: reader.parsed(&ISP, |it| is_name(it).then_some(it)).unwrap_or("BGP").to_owned(),
            billing: reader.choice(&EIP_BILLING).unwrap_or("3"),
            mbps: reader.integer(&BANDWIDTH).unwrap_or(1),
            package,
        };
        if eip.billing == "3" && eip.mbps > MOST_MBPS_BY_TRAFFIC {
            let message = format!(
                "an EIP billed by traffic takes at most {MOST_MBPS_BY_TRAFFIC}; set {} to 2",
                EIP_BILLING.key
            );
            reader.refuse(BANDWIDTH.key, message);
        }
        let is_private = reader.parsed(&ADDRESS_TYPE, |text| match &*text.to_ascii_lowercase() {
            "public" | "internet" => Some(false),
            "private" | "intranet" => Some(true),
            _ => None,
        });
        Self {
            is_private: is_private.unwrap_or(false),
            name: reader.parsed(&NAME, |it| is_name(it).then(|| it.to_owned())),
            address: reader.parsed(&ENI_ADDRESS, |it| it.parse().ok()),
            address_count: reader.integer(&ENI_ADDRESSES),
            billing: reader.choice(&BILLING),
            spec: reader.choice(&SPEC),
            syncs_spec: reader.choice(&SYNC_FIELDS).is_some(),
            protection: reader.choice(&PROTECTION),
            tags: reader.parsed(&TAGS, tags).unwrap_or_default(),
            reused,
            subnet,
            zones,
            eip,
        }
    }

    /// Each setting that is fixed at creation, and what is stated for it.
    pub(super) fn fixed(&self) -> [(Annotation, Option<String>); 6] {
        let [master, slave] = self.zones.clone();
        [
            (ADDRESS_TYPE, Some(self.address_type().into())),
            (SUBNET, self.subnet.clone()),
            (MASTER_ZONE, master),
            (SLAVE_ZONE, slave),
            (ENI_ADDRESS, self.address.map(|it| it.to_string())),
            (BILLING, self.billing.map(Into::into)),
        ]
    }

    /// The settings that an instance cannot change, and that the Service states otherwise.
    pub(super) fn conflicts(&self, instance: &Instance) -> Vec<Change> {
        let Instance {
            address_type, subnet_id, master_zone_id, slave_zone_id, eni_address, ..
        } = instance;
        let billing = instance.billing_type.to_string();
        let actual =
            [address_type, subnet_id, master_zone_id, slave_zone_id, eni_address, &billing];
        let conflict = |((annotation, stated), actual): ((Annotation, Option<String>), &String)| {
            stated.filter(|it| it != actual).map(|it| Change::new(annotation.key, actual, it))
        };
        self.fixed().into_iter().zip(actual).filter_map(conflict).collect()
    }

    /// Whether a successor could not be made while this instance exists.
    pub(super) fn needs_address_of(&self, instance: &Instance) -> bool {
        self.reused.is_none()
            && self.address.is_some_and(|ip| ip.to_string() == instance.eni_address)
    }

    pub(super) fn create(
        &self,
        planner: &mut Planner<'_>,
        usual_name: &str,
        [region, vpc, subnet]: [&str; 3],
    ) {
        let (name, eip) = (self.name.as_deref().unwrap_or(usual_name), self.eip_note());
        let tags = self.tags.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let Eip { isp, billing, mbps, package } = &self.eip;
        let [master, slave] = &self.zones;
        let params = json!({
            "RegionId": region, "VpcId": vpc, "SubnetId": subnet,
            "MasterZoneId": master, "SlaveZoneId": slave,
            "LoadBalancerName": name, "Type": self.address_type(),
            "LoadBalancerBillingType": self.billing.unwrap_or("2"),
            "LoadBalancerSpec": (self.billing != Some("3")).then_some(self.spec.unwrap_or(USUAL_SPEC)),
            "EniAddress": self.address, "EniAddressNum": self.address_count,
            "ModificationProtectionStatus": self.protection.unwrap_or(USUAL_PROTECTION),
            "EipBillingConfig": eip.as_ref().map(|_| {
                json!({"ISP": isp, "EipBillingType": billing, "Bandwidth": mbps, "BandwidthPackageId": package})
            }),
            "Tags": planner.seen.owner.tags(tags.chain(eip.as_deref().map(|note| (EIP_TAG, note)))),
        });
        planner.create_instance(name, params, noting_own);
    }

    pub(super) fn align(&self, planner: &mut Planner<'_>, usual_name: &str) {
        let (instance, applied) = (&planner.seen.layout.instance, &planner.target.applied_keys);
        // A key that was applied and is now gone goes back to its default.
        let default =
            |annotation: Annotation, value| applied.contains(annotation.key).then_some(value);
        let spec = self.spec.or(default(SPEC, USUAL_SPEC).filter(|_| self.syncs_spec));
        let spec = spec.filter(|spec| *spec != instance.spec && instance.billing_type != 3);
        if let Some(spec) = spec.filter(|_| !self.syncs_spec) {
            let message = format!(
                "the CLB is {}; to make it {spec}, set {} to spec",
                instance.spec, SYNC_FIELDS.key
            );
            planner.report(Problem::warning(SPEC.key, message));
        }
        if instance
            .tags
            .get(EIP_TAG)
            .is_some_and(|bought| Some(bought) != self.eip_note().as_deref())
        {
            let message = "this, the line, the billing type and the package count only for a new CLB; change its EIP in the console";
            planner.report(Problem::warning(BANDWIDTH.key, message));
        }
        let protection = self.protection.or(default(PROTECTION, USUAL_PROTECTION));
        planner.update_instance(&[
            (
                "LoadBalancerName",
                &instance.name,
                self.name.as_deref().or(default(NAME, usual_name)),
            ),
            ("LoadBalancerSpec", &instance.spec, spec.filter(|_| self.syncs_spec)),
            ("ModificationProtectionStatus", &instance.modification_protection_status, protection),
        ]);
    }

    fn address_type(&self) -> &'static str {
        if self.is_private { "private" } else { "public" }
    }

    fn eip_note(&self) -> Option<String> {
        let Eip { isp, billing, mbps, package } = &self.eip;
        (!self.is_private)
            .then(|| format!("{isp}/{billing}/{mbps}/{}", package.as_deref().unwrap_or("none")))
    }
}

/// What VKE notes on a Service whose CLB it made.
pub(super) fn noting_own(id: &str) -> Metadata {
    Metadata::default().label(ID_LABEL, Some(id)).annotate(CREATED.key, id)
}

fn tags(text: &str) -> Option<Vec<(String, String)>> {
    let tag = |pair: &str| {
        let (key, value) = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        let is_reserved = ["volc:", "sys:", "hawser/", "hawser:"]
            .iter()
            .any(|it| key.to_lowercase().starts_with(it));
        let fits = (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256;
        (fits && !is_reserved).then(|| (key.to_owned(), value.to_owned()))
    };
    let all: Option<Vec<_>> =
        text.split(',').filter(|pair| !pair.trim().is_empty()).map(tag).collect();
    all.filter(|all| all.len() <= MOST_TAGS)
}

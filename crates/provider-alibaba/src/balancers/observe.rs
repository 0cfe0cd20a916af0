//! Reads a Service's instance, listeners and groups, and resolves what the Service refers to.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use futures::future::try_join_all;
use parking_lot::Mutex;
use provider_sdk::{CloudError, Frontend, Owner, Parting, Problem, Record, ServiceView};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Balancers, access, clb,
    desire::{Desired, Spec, Tenancy},
    groups::WantedGroup,
    health::{self, Report},
    model::*,
    names::{Maker, Names, OWNER_TAG, SECURITY_GROUP_LABEL},
    nlb,
    ownership::{Holding, is_own, missing, obstacle},
};
use crate::api::Product;

const ADDRESSES_PER_CALL: usize = 100;

pub(crate) struct Observed {
    pub(super) service: ServiceView,
    pub(super) names: Names,
    pub(super) tenancy: Tenancy,
    /// Jobs are running, so nothing else was read. Look again after this long.
    pub(super) busy: Option<Duration>,
    pub(super) layout: Layout,
    /// The ENI that has each pod's address, where one has.
    pub(super) enis: BTreeMap<IpAddr, String>,
    /// For each listener, what it says of its members, if a gate or a swap depends on that.
    pub(super) health: Vec<Option<Report>>,
    /// The other Services that name the same instance.
    pub(super) tenants: BTreeSet<String>,
    pub(super) is_edited: bool,
    pub(super) parting: Parting,
}

/// Everything that a change of backends leaves as it is, and the groups' members.
#[derive(Clone)]
pub(super) struct Layout {
    pub(super) holding: Holding,
    /// Further instances that the Service made. They cost a call only when it goes, or may move.
    pub(super) leftovers: Vec<Arc<Instance>>,
    pub(super) listeners: Vec<Listener>,
    pub(super) groups: Vec<Group>,
    /// The groups' members are as they were last read, and none has been written since.
    has_members: bool,
    pub(super) security_groups: Vec<SecurityGroup>,
    pub(super) eips: Vec<String>,
    /// A certificate that a listener would switch to, and why it cannot.
    pub(super) bad_certificate: Option<(String, &'static str)>,
    /// The other instance that the Service now names, or why it cannot have that.
    pub(super) target: Option<Result<Box<Layout>, Problem>>,
    pub(super) vpc: String,
    pub(super) vswitches: Vec<String>,
}

/// The last layout of each Service, until any write but one of backends. It has the members only
/// while a gate waits.
#[derive(Default)]
pub(super) struct Layouts(Mutex<HashMap<String, Layout>>);

impl Layouts {
    pub(super) fn forget(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    /// After a write of members, no group is known to be empty.
    pub(super) fn members_changed(&self, uid: &str) {
        if let Some(layout) = self.0.lock().get_mut(uid) {
            layout.has_members = false;
            layout.groups.iter_mut().for_each(|group| group.is_empty = false);
        }
    }

    fn remember(&self, uid: &str, mut layout: Layout, with_members: bool) {
        layout.has_members = with_members;
        if !with_members {
            layout.groups.iter_mut().for_each(|group| group.members = Vec::new());
        }
        self.0.lock().insert(uid.to_owned(), layout);
    }
}

impl Layout {
    fn of(holding: Holding) -> Self {
        let (leftovers, listeners, groups, security_groups, eips, bad_certificate, vpc, vswitches) =
            Default::default();
        Self {
            holding,
            leftovers,
            listeners,
            groups,
            security_groups,
            eips,
            bad_certificate,
            target: None,
            has_members: false,
            vpc,
            vswitches,
        }
    }

    pub(super) fn instance(&self) -> Option<&Instance> {
        match &self.holding {
            Holding::Instance(instance) => Some(instance),
            _ => None,
        }
    }
}

impl Balancers {
    pub(super) async fn look(
        &self,
        owner: &Owner<'_>,
        desired: Option<&Desired>,
    ) -> Result<Observed, CloudError> {
        let (service, had_jobs) = (owner.service, self.jobs.has_any(&owner.service.uid));
        let mut observed = Observed {
            service: service.clone(),
            names: Names::new(&self.account.cluster, service),
            tenancy: Tenancy::of(service),
            busy: self.jobs.check(&service.uid, owner.as_of).await?,
            layout: Layout::of(Holding::Nothing),
            enis: BTreeMap::new(),
            health: Vec::new(),
            tenants: BTreeSet::new(),
            parting: owner.parting,
            is_edited: Record::of(service)
                .is_none_or(|it| it.fingerprint != Some(service.fingerprint())),
        };
        if observed.busy.is_some() {
            return Ok(observed);
        }
        // A list that began while a job ran does not show its effect.
        let mut owner = *owner;
        if had_jobs {
            owner.as_of = Instant::now();
        }
        let owner = &owner;
        let known = self.layouts.0.lock().remove(&service.uid).filter(|_| owner.backends_only);
        let trusts_members = known.is_some();
        observed.layout = match known {
            Some(layout) => layout,
            None => self.layout(owner, &observed, desired).await?,
        };
        if let Some(desired) = desired {
            if observed.tenancy.lent.is_some() {
                let sharing = owner
                    .services
                    .iter()
                    .filter(|other| Tenancy::of(other).lent == observed.tenancy.lent);
                observed.tenants = sharing.map(|other| other.key()).collect();
            }
            if !(owner.gates_only && observed.layout.has_members) {
                self.read_members(&mut observed, Some(desired)).await?;
            }
            let (layout, waiting) = (&observed.layout, &desired.waiting);
            self.layouts.remember(&service.uid, layout.clone(), !waiting.is_empty());
            observed.health =
                health::read(&self.account.api, observed.names.kind, layout, desired).await;
            observed.enis = self.enis(&observed.layout, desired, trusts_members).await?;
        } else {
            self.read_members(&mut observed, None).await?;
        }
        Ok(observed)
    }

    async fn layout(
        &self,
        owner: &Owner<'_>,
        observed: &Observed,
        desired: Option<&Desired>,
    ) -> Result<Layout, CloudError> {
        let (api, Observed { names, tenancy, service, .. }) = (&self.account.api, observed);
        let spec = desired.and_then(|desired| desired.spec.as_ref());
        let mut layout = Layout::of(self.holding(owner, names, tenancy, spec).await?);
        let placement = self.account.placement().await?;
        (layout.vpc, layout.vswitches) = (placement.vpc.clone(), placement.vswitches.clone());
        let id = layout.instance().map(|instance| instance.id.clone());
        if let (Some(held), Some(target), Some(_)) = (&id, &tenancy.lent, desired)
            && held != target
        {
            layout.target = Some(self.target(owner, observed, target).await?);
        }
        let may_move = id.is_some() && spec.is_some_and(|spec| spec.may_replace);
        if may_move || (desired.is_none() && !owner.parting.is_replacement()) {
            layout.leftovers = self.own_instances(owner, names).await?;
        } else if desired.is_some() {
            layout.leftovers = self.known_own_instances(owner, names);
            layout.leftovers.retain(|it| it.field("/LoadBalancerStatus") != "Deleting");
        }
        layout.leftovers.retain(|instance| Some(&instance.id) != id.as_ref());
        match (names.kind, &id) {
            (Kind::Clb, Some(id)) => {
                (layout.listeners, layout.groups) =
                    tokio::try_join!(clb::listeners(api, id), clb::groups(api, id))?
            }
            (Kind::Nlb, _) => {
                if let Some(id) = &id {
                    layout.listeners = nlb::listeners(api, id).await?;
                }
                let named = tenancy.lent_groups.iter().cloned();
                let listened = layout.listeners.iter().map(|listener| listener.group.clone());
                layout.groups =
                    nlb::groups(api, names, id.as_deref(), named.chain(listened).collect()).await?;
                // Each instance of a replacement has groups of its own, under the same names.
                if service.replaces().is_some() {
                    let listeners = &layout.listeners;
                    layout.groups.retain(|group| {
                        let is_used_here = listeners.iter().any(|it| it.group == group.id);
                        match desired {
                            Some(_) if is_used_here || tenancy.lent_groups.contains(&group.id) => {
                                true
                            }
                            Some(_) => !group.is_used_elsewhere,
                            None => is_used_here && !group.is_used_elsewhere,
                        }
                    });
                }
                let may_have_one = desired.is_none()
                    || spec.is_some_and(|spec| !spec.nlb.source_ranges.is_empty())
                    || service.labels.contains_key(SECURITY_GROUP_LABEL)
                    || layout
                        .instance()
                        .is_some_and(|it| is_own(it, names) && !it.security_groups().is_empty());
                if may_have_one && (desired.is_some() || service.replaces().is_none()) {
                    layout.security_groups = access::read(api, names).await?;
                }
            }
            (Kind::Clb, None) => {}
        }
        if let Some(spec) = spec {
            self.resolve(&mut layout, names.kind, spec).await?;
        }
        Ok(layout)
    }

    /// Enough of another instance to tell, before the present one is let go, whether it will do.
    async fn target(
        &self,
        owner: &Owner<'_>,
        Observed { names, tenancy, .. }: &Observed,
        id: &String,
    ) -> Result<Result<Box<Layout>, Problem>, CloudError> {
        let Some(instance) = self.instance(names.kind, id, owner.as_of).await? else {
            return Ok(Err(missing(names.kind, id)));
        };
        if let Some(problem) = obstacle(&instance) {
            return Ok(Err(problem));
        }
        let (api, mut layout) = (&self.account.api, Layout::of(Holding::Instance(instance)));
        (layout.listeners, layout.groups) = match names.kind {
            Kind::Clb => tokio::try_join!(clb::listeners(api, id), clb::groups(api, id))?,
            Kind::Nlb => tokio::try_join!(
                nlb::listeners(api, id),
                nlb::groups(api, names, Some(id), tenancy.lent_groups.clone())
            )?,
        };
        Ok(Ok(Box::new(layout)))
    }

    /// Reads what matters only if the Service names it.
    async fn resolve(
        &self,
        layout: &mut Layout,
        kind: Kind,
        spec: &Spec,
    ) -> Result<(), CloudError> {
        let (api, id) = (
            &self.account.api,
            layout.instance().map(|instance| instance.id.clone()).unwrap_or_default(),
        );
        let mut new_certificate = None;
        for wanted in &spec.listeners {
            let actual = layout.listeners.iter_mut().find(|listener| listener.at == wanted.at);
            let certificate =
                |attributes: &Attributes| attributes.get("ServerCertificateId").cloned();
            // A replacement makes every listener anew.
            if spec.may_replace
                || certificate(&wanted.attributes)
                    != actual.as_ref().and_then(|it| certificate(&it.attributes))
            {
                new_certificate = new_certificate.or(certificate(&wanted.attributes));
            }
            if let Some(actual) = actual.filter(|_| wanted.extras.is_some()) {
                actual.extras = match kind {
                    Kind::Clb => clb::extras(api, &id, actual.at.first).await?,
                    Kind::Nlb => nlb::extras(api, &actual.id).await?,
                };
            }
        }
        if let Some(certificate) = new_certificate {
            layout.bad_certificate =
                clb::certificate_flaw(api, &certificate).await?.map(|flaw| (certificate, flaw));
        }
        if spec.clb.publishes_eips && !id.is_empty() {
            layout.eips = clb::eips(api, &id).await?;
        }
        Ok(())
    }

    /// An empty group costs no call, and one that several listeners share is read once.
    async fn read_members(
        &self,
        observed: &mut Observed,
        desired: Option<&Desired>,
    ) -> Result<(), CloudError> {
        let Observed { names, tenancy, layout, is_edited, .. } = observed;
        let is_lent = layout.instance().is_some_and(|instance| !is_own(instance, names));
        // The Service may have had members in any hand-made group before this edit.
        let searches = is_lent && (*is_edited || desired.is_none());
        let is_read = |group: &&mut Group| match names.maker(&group.name) {
            _ if group.is_empty => false,
            Maker::ThisService => true,
            _ if group.tags.get(OWNER_TAG) == Some(&names.default) => true,
            Maker::Person => searches || tenancy.lent_groups.contains(&group.id),
            _ => false,
        };
        let (api, kind) = (&self.account.api, names.kind);
        let reads = layout.groups.iter_mut().filter(is_read).map(|group| async move {
            group.members = match kind {
                Kind::Clb => clb::members(api, &group.id).await?,
                Kind::Nlb => nlb::members(api, &group.id).await?,
            };
            Ok::<_, CloudError>(())
        });
        try_join_all(Vec::from_iter(reads)).await?;
        // A long name that the cloud once took stays there, and counts as its short form.
        for group in &mut layout.groups {
            group.name = names.fitted(&group.name);
            group.members.iter_mut().for_each(|it| it.description = names.fitted(&it.description));
        }
        Ok(())
    }

    /// An address can move to another ENI, so a sweep looks all up again.
    async fn enis(
        &self,
        layout: &Layout,
        desired: &Desired,
        trusts_members: bool,
    ) -> Result<BTreeMap<IpAddr, String>, CloudError> {
        let members =
            layout.groups.iter().flat_map(|group| &group.members).filter(|_| trusts_members);
        let by_eni = members.filter(|member| member.kind.eq_ignore_ascii_case("eni"));
        let mut enis: BTreeMap<_, _> = by_eni
            .filter_map(|it| Some((it.server.ip.parse().ok()?, it.server.id.clone())))
            .collect();
        let wanted = desired.groups.iter().filter(|group| !group.shape.holds_addresses);
        let pods = wanted.flat_map(WantedGroup::pod_addresses);
        let unknown: BTreeSet<_> = pods.filter(|ip| !enis.contains_key(ip)).collect();
        let (v4, v6): (Vec<IpAddr>, Vec<_>) = unknown.into_iter().partition(IpAddr::is_ipv4);
        for (filter, addresses) in [("PrivateIpAddress", v4), ("Ipv6Address", v6)] {
            for chunk in addresses.chunks(ADDRESSES_PER_CALL) {
                let filter =
                    json!({filter: chunk, "VpcId": layout.vpc, "MaxResults": ADDRESSES_PER_CALL});
                let sets = "/NetworkInterfaceSets/NetworkInterfaceSet";
                for eni in self
                    .account
                    .api
                    .list(Product::Ecs, "DescribeNetworkInterfaces", filter, sets)
                    .await?
                {
                    enis.extend(
                        addresses_of(&eni).map(|ip| (ip, field(&eni, "NetworkInterfaceId"))),
                    );
                }
            }
        }
        Ok(enis)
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

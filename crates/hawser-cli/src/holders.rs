//! The Services and Ingresses of the cluster, as far as they can hold a load balancer.

use anyhow::Result;
use controller_kit::Session;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use provider_sdk::{CloudBalancer, Frontend, IngressView, ServiceView};

pub(crate) struct Holder {
    pub(crate) kind: &'static str,
    pub(crate) key: String,
    /// The ID in its own record.
    pub(crate) recorded: Option<String>,
    pub(crate) addresses: Vec<String>,
    pub(crate) condition: Option<Condition>,
    /// Its UID, and the name that derives from that.
    identities: Vec<String>,
    /// Every text in which it could name a load balancer, in lower case.
    mentions: Vec<String>,
}

impl Holder {
    /// Of every type and class, as the API server has them now.
    pub(crate) async fn all(session: &Session) -> Result<Vec<Self>> {
        let (services, ingresses) =
            tokio::try_join!(session.list::<ServiceView>(), session.list::<IngressView>())?;
        let services = services.iter().map(|it| Self::service(it));
        Ok(services.chain(ingresses.iter().map(|it| Self::of(&**it))).collect())
    }

    pub(crate) fn service(service: &ServiceView) -> Self {
        let mut holder = Self::of(service);
        holder.identities.push(service.default_balancer_name());
        holder.mentions.extend(service.load_balancer_ip.as_deref().map(str::to_lowercase));
        holder
    }

    pub(crate) fn of<V: Frontend>(object: &V) -> Self {
        let head = object.head();
        let addresses: Vec<_> = head.addresses.iter().map(ToString::to_string).collect();
        let texts = head.annotations.values().chain(head.labels.values()).chain(&addresses);
        let texts = texts.chain(head.condition.map(|it| &it.message));
        Self {
            kind: V::KIND,
            key: object.key(),
            recorded: engine::Header::of(head).and_then(|record| record.id),
            condition: head.condition.cloned(),
            identities: vec![head.uid.to_owned()],
            mentions: texts.map(|text| text.trim().to_lowercase()).collect(),
            addresses,
        }
    }

    pub(crate) fn made(&self, balancer: &CloudBalancer) -> bool {
        balancer.made_for.as_ref().is_some_and(|it| self.is(it))
    }

    pub(crate) fn is(&self, made_for: &String) -> bool {
        self.identities.contains(made_for)
    }

    pub(crate) fn mentions(&self, id: &str) -> bool {
        let id = id.to_lowercase();
        self.mentions.iter().any(|text| text.contains(&id))
    }

    pub(crate) fn publishes(&self, balancer: &CloudBalancer) -> bool {
        self.addresses.iter().any(|it| balancer.addresses.contains(it))
    }

    /// Far less than proof of ownership, on purpose: any hint keeps a load balancer alive, under
    /// whichever key a vendor or a later release puts it.
    pub(crate) fn points_at(&self, balancer: &CloudBalancer) -> bool {
        let names =
            || balancer.addresses.iter().chain([&balancer.name]).filter(|it| !it.is_empty());
        let names_it = |text: &String| names().any(|it| it.eq_ignore_ascii_case(text));
        self.made(balancer) || self.mentions(&balancer.id) || self.mentions.iter().any(names_it)
    }
}

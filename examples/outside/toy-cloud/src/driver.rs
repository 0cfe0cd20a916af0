//! Says how a load balancer is found, read and changed. The engine decides whether it may be.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use http::Method;
use jiff::Timestamp;
use provider_sdk::{
    Applied, Candidate, Change, CloudError, Concern, Desire, Driver, ErrorKind, Goal, Health,
    Ingress, Inputs, IpMode, Mark, Members, Metadata, NodeView, Operation, OtherOwner, Parser,
    Proposal, Query, Removal, Request, Resource, ServiceView, Status, Step, Target,
};
use serde_json::{Value, json};

use crate::{
    api::{Api, Balancer},
    parser::{ID, ServiceParser, Spec},
};

/// How long the cloud's health checks take to admit a member. It does not report their results.
const ADMISSION: Duration = Duration::from_secs(5);

pub(crate) struct Balancers(pub(crate) Api);

pub(crate) struct Desired {
    spec: Spec,
    members: BTreeSet<String>,
}

pub(crate) enum Action {
    Create(Value),
    Edit(String, Value),
    Delete(String),
}

#[async_trait]
impl Driver for Balancers {
    type Object = ServiceView;
    type Desired = Desired;
    type Observed = Option<Balancer>;
    type Action = Action;

    fn parser(&self) -> &dyn Parser<ServiceView> {
        &ServiceParser
    }

    fn parse(&self, service: &ServiceView, inputs: &Inputs) -> Desire<Desired> {
        let nodes = inputs.nodes.iter().filter(|it| it.may_be_backend());
        let members: BTreeSet<_> = nodes.filter_map(machine).map(str::to_owned).collect();
        let backends_digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(&members);
        let spec = Spec::of(service);
        Desire {
            backends_digest,
            problems: spec.problems.clone(),
            desired: Desired { spec, members },
        }
    }

    /// A real cloud has a rate limit, so its driver would answer from a `cloud_client::Inventory`.
    async fn find(
        &self,
        request: &Request<'_, Self>,
        query: &Query,
    ) -> Result<Vec<Candidate>, CloudError> {
        let evidence = |it: Balancer| candidate(&it, request);
        let is_likely = |it: &Candidate| it.mark == Mark::Own || it.is_in(&request.object.ingress);
        Ok(match query {
            Query::Id(id) => self.0.balancer(id).await?.into_iter().map(evidence).collect(),
            Query::Listed => {
                self.0.balancers().await?.into_iter().map(evidence).filter(is_likely).collect()
            }
            Query::Cached => Vec::new(),
        })
    }

    async fn shows_cluster(&self, nodes: &[Arc<NodeView>]) -> Result<bool, CloudError> {
        let (all, own) =
            (self.0.machines().await?, Vec::from_iter(nodes.iter().filter_map(machine)));
        Ok(own.is_empty() || own.iter().any(|it| all.contains(*it)))
    }

    async fn read(
        &self,
        _: &Request<'_, Self>,
        target: &Target,
    ) -> Result<Option<Balancer>, CloudError> {
        self.0.balancer(target.id.as_deref().unwrap_or_default()).await
    }

    fn plan(
        &self,
        service: &ServiceView,
        desired: &Desired,
        observed: &Option<Balancer>,
        target: &Target,
    ) -> Proposal<Action> {
        match (observed, target.removal(), &target.id) {
            (_, Some(removal), _) => remove(observed.as_ref(), removal),
            (Some(balancer), None, _) => update(service, desired, balancer, target),
            (None, None, None) => create(service, desired, target),
            (None, None, Some(id)) => Proposal::new(Status::Waiting(format!("{id} has just gone"))),
        }
    }

    async fn apply(&self, action: Action) -> Result<Applied, CloudError> {
        let (name, method, id, body) = match action {
            Action::Create(body) => {
                let new: Balancer =
                    self.0.call("CreateBalancer", Method::POST, "balancers", body).await?;
                return Ok(Applied::created(&new.id, Metadata::default()));
            }
            Action::Edit(id, body) => ("EditBalancer", Method::PATCH, id, body),
            Action::Delete(id) => ("DeleteBalancer", Method::DELETE, id, Value::Null),
        };
        let is_deletion = method == Method::DELETE;
        match self.0.call(name, method, &format!("balancers/{id}"), body).await {
            Err(error) if !is_deletion || error.kind() != ErrorKind::NotFound => Err(error),
            Ok(()) | Err(_) => Ok(Applied::default()),
        }
    }
}

fn machine(node: &Arc<NodeView>) -> Option<&str> {
    node.provider_id.as_deref()?.strip_prefix("toy://")
}

fn candidate(balancer: &Balancer, request: &Request<'_, Balancers>) -> Candidate {
    let is_node = |id: &String| request.inputs.nodes.iter().any(|it| machine(it) == Some(id));
    let mut candidate = Candidate::new(&balancer.id, [balancer.address]);
    candidate.mark = match balancer.owner.as_str() {
        "" => Mark::None,
        uid if uid == request.object.uid => Mark::Own,
        uid => Mark::Other(OtherOwner { uid: uid.into(), ..OtherOwner::default() }),
    };
    candidate.members = Members::of(balancer.members.iter().map(is_node));
    candidate.is_retained = balancer.retained;
    candidate.created = Timestamp::from_second(balancer.created).ok();
    candidate.conflicts = request.desired.spec.conflicts(&balancer.network);
    candidate
}

/// The mark goes into the call that makes it, so that a crash cannot leave one that is nobody's.
fn create(service: &ServiceView, desired: &Desired, target: &Target) -> Proposal<Action> {
    let Desired { spec, members } = desired;
    let action = Action::Create(json!({
        "owner": service.uid, "retained": target.is_retained, "network": spec.network,
        "algorithm": spec.algorithm, "listeners": spec.listeners, "members": members,
    }));
    let mut proposal = Proposal::new(Status::Absent);
    let resource = Resource::new("load balancer", service.key());
    proposal.plan.push(Step::new(Concern::Create, Operation::Create, resource, action));
    proposal
}

fn edit(balancer: &Balancer, concern: Concern, operation: Operation, body: Value) -> Step<Action> {
    let (id, resource) = (&balancer.id, Resource::new("load balancer", &balancer.id));
    Step::new(concern, operation, resource, Action::Edit(id.clone(), body)).locking(id)
}

fn update(
    service: &ServiceView,
    Desired { spec, members }: &Desired,
    it: &Balancer,
    target: &Target,
) -> Proposal<Action> {
    let mut proposal = Proposal::new(Status::Serving(vec![Ingress::Ip(it.address, IpMode::Vip)]));
    proposal.metadata = Metadata::default().annotate(ID.key, &it.id);
    proposal.health = Health::Unreported(ADMISSION);
    let plan = &mut proposal.plan;

    // One that is reused gets no owner's mark, so nothing can ever take it for ours to delete.
    let (owner, retained) =
        if target.is_owned() { (&*service.uid, target.is_retained) } else { ("", it.retained) };
    if (owner, retained) != (&*it.owner, it.retained) {
        let body = json!({"owner": owner, "retained": retained});
        plan.push(edit(it, Concern::Marks, Operation::Set("the marks".into()), body));
    }
    if target.goal == Goal::Serve && it.algorithm != spec.algorithm {
        let step =
            edit(it, Concern::Settings, Operation::Update, json!({"algorithm": spec.algorithm}));
        plan.push(step.changing([Change::new("algorithm", &it.algorithm, spec.algorithm)]));
    }
    if target.goal == Goal::Serve && it.listeners != spec.listeners {
        let (what, body) = ("the listeners".into(), json!({"listeners": spec.listeners}));
        let closes_port = it.listeners.keys().any(|port| !spec.listeners.contains_key(port));
        plan.push(
            edit(it, Concern::Settings, Operation::Set(what), body).dropping_traffic(closes_port),
        );
    }
    // Additions and removals are separate steps, since the engine may allow only the additions.
    let mut last_addition = None;
    for id in members.difference(&it.members) {
        let step = edit(it, Concern::Backends, Operation::Add(id.clone()), json!({"add": id}));
        last_addition = Some(plan.push(step));
    }
    for id in it.members.difference(members) {
        let step =
            edit(it, Concern::Backends, Operation::Remove(id.clone()), json!({"remove": id}));
        plan.push(last_addition.into_iter().fold(step, Step::after));
    }
    proposal
}

fn remove(balancer: Option<&Balancer>, removal: Removal) -> Proposal<Action> {
    let mut proposal = Proposal::new(Status::Absent);
    proposal.metadata = Metadata::default().remove_annotation(ID.key);
    let Some(it) = balancer else { return proposal };
    let is_bare = it.owner.is_empty() && it.listeners.is_empty() && it.members.is_empty();
    if matches!(removal, Removal::Delete | Removal::Retire) {
        let (resource, action) =
            (Resource::new("load balancer", &it.id), Action::Delete(it.id.clone()));
        proposal.plan.push(Step::new(Concern::Delete, Operation::Delete, resource, action));
    } else if !is_bare {
        let retained = it.retained || removal == Removal::Retain;
        let body = json!({"owner": "", "retained": retained, "listeners": {}, "members": []});
        let operation = Operation::Remove("the Service".into());
        proposal.plan.push(edit(it, Concern::Delete, operation, body));
    }
    proposal
}

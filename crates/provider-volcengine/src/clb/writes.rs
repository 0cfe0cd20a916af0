//! Carries out the calls of a plan, one at a time for each instance.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use cloud_client::{Effect, Orders, Source, parameters::readable};
use provider_sdk::{CloudError, ErrorKind, Facts, StepId};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Clb, Mark, reads::Instances};
use crate::api::{FIRST_PAUSE, PATIENCE, Product};

/// Behind a longer line of writes to one instance, an object goes back to the queue.
const LONGEST_LINE: Duration = Duration::from_secs(5);

/// The ID of a resource that exists, or that a step of the plan will make.
#[derive(Clone, Debug, Default)]
pub(crate) struct Id {
    value: Arc<OnceLock<String>>,
    pub(super) made_by: Option<StepId>,
}

impl Id {
    pub(crate) fn known(id: &str) -> Self {
        Self { value: Arc::new(id.to_owned().into()), made_by: None }
    }

    pub(crate) fn made_by(&self) -> Option<StepId> {
        self.made_by
    }

    pub(crate) fn get(&self) -> Option<&str> {
        self.value.get().map(String::as_str)
    }
}

/// A write to the CLB API. Its parameters can hold a private key, so it has no `Debug`.
pub(crate) struct Call {
    product: Product,
    action: &'static str,
    params: Value,
    pub(super) references: Vec<(String, Id)>,
    /// The field of the reply that names what it makes.
    pub(super) makes: Option<(&'static str, Id)>,
    pub(super) facts: fn(&str) -> Facts,
    /// The instance that it orders is to replace another.
    pub(super) is_successor: bool,
    is_on_instance: bool,
}

impl Call {
    pub(crate) fn new(action: &'static str, params: Value) -> Self {
        let facts = |_: &str| Facts::default();
        Self {
            product: Product::Clb,
            action,
            params,
            references: Vec::new(),
            makes: None,
            is_successor: false,
            facts,
            is_on_instance: true,
        }
    }

    /// Adds a parameter, by its flat name. The step will wait for the one that makes the resource.
    pub(crate) fn with(mut self, name: impl Into<String>, id: &Id) -> Self {
        self.references.push((name.into(), id.clone()));
        self
    }

    /// The settings of what it makes, if it makes anything. The upload of a key shows none.
    pub(super) fn fields(&self) -> Vec<(String, String)> {
        if !self.action.starts_with("Create") {
            return Vec::new();
        }
        let mut fields = readable(&self.params);
        let named =
            |(name, id): &(String, Id)| (name.clone(), id.get().unwrap_or("a new one").into());
        fields.extend(self.references.iter().map(named));
        fields.into_iter().collect()
    }

    /// For a resource of the region, such as an ACL or a certificate, which needs no turn.
    pub(crate) fn regional(self) -> Self {
        Self { is_on_instance: false, ..self }
    }

    /// For a resource of another API, such as an EIP.
    pub(crate) fn of_product(self, product: Product) -> Self {
        Self { product, ..self.regional() }
    }

    /// What to store on the object once it has succeeded, given the ID of what it made.
    pub(crate) fn noting(self, facts: fn(&str) -> Facts) -> Self {
        Self { facts, ..self }
    }
}

pub(crate) struct Action {
    pub(super) call: Call,
    pub(super) instance: Id,
    pub(super) owner: Mark,
}

impl Clb {
    /// The facts are pending if the instance is still at work after a moment.
    pub(crate) async fn apply(
        &self,
        Action { call, instance, owner }: Action,
    ) -> Result<Facts, CloudError> {
        let id = match instance.get() {
            _ if !call.is_on_instance => return self.send(&call, None).await,
            Some(id) => id.to_owned(),
            None => return self.order(&call, &owner).await,
        };
        let (slot, busy) =
            (self.slot(&id), |why| CloudError::new(ErrorKind::Busy, format!("{id} {why}")));
        let turn = tokio::time::timeout(LONGEST_LINE, slot.turn.lock()).await;
        let mut may_be_busy = turn.map_err(|_| busy("has other changes to make first"))?;
        if *may_be_busy && !self.is_settled(&id).await? {
            return Err(busy("is carrying out an earlier change"));
        }
        *may_be_busy = true;
        let result = self.send(&call, None).await;
        self.instances.invalidate(&id);
        *may_be_busy = result.is_err() || !self.settles(&id).await;
        slot.known.changed(result.is_ok() && call.action.ends_with("BackendServers"));
        result.map(|mut facts| {
            facts.is_pending |= *may_be_busy;
            facts
        })
    }

    async fn order(&self, call: &Call, owner: &Mark) -> Result<Facts, CloudError> {
        let sent = self.send(call, Some(Orders::token(&owner.occasion, &call.params))).await;
        let mut facts = sent.inspect_err(|error| self.orders.failed(&owner.uid, error))?;
        facts.is_successor = call.is_successor;
        self.orders.accepted(&owner.uid);
        // The ID is stored at once. Provisioning takes longer than is worth waiting for.
        facts.is_pending = true;
        Ok(facts)
    }

    async fn send(&self, call: &Call, token: Option<String>) -> Result<Facts, CloudError> {
        let effect = if call.makes.is_some() && token.is_none() {
            Effect::Create
        } else {
            Effect::Repeatable
        };
        let mut params = call.params.as_object().cloned().unwrap_or_default();
        params.extend(call.references.iter().map(|(name, id)| (name.clone(), json!(id.get()))));
        params.insert("ClientToken".into(), json!(token));
        let is_deletion = call.action.starts_with("Delete") || call.action.starts_with("Remove");
        let reply =
            match self.account.api.write(effect, call.product, call.action, &params.into()).await {
                Err(error) if is_deletion && error.kind() == ErrorKind::NotFound => Value::Null,
                result => result?,
            };
        let Some((field, id)) = &call.makes else { return Ok((call.facts)("")) };
        let made =
            reply.get(field).and_then(Value::as_str).filter(|id| !id.is_empty()).ok_or_else(
                || {
                    CloudError::new(ErrorKind::OutcomeUnknown, format!("the reply has no {field}"))
                        .with_action(call.action)
                },
            )?;
        Ok((call.facts)(id.value.get_or_init(|| made.to_owned())))
    }

    /// A failed look only means that the next turn must look again.
    async fn settles(&self, id: &String) -> bool {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match self.is_settled(id).await {
                Ok(false) if began.elapsed() + pause < PATIENCE => tokio::time::sleep(pause).await,
                result => return result.unwrap_or(false),
            }
            pause *= 2;
        }
    }

    async fn is_settled(&self, id: &String) -> Result<bool, CloudError> {
        match Instances(self.account.api.clone()).get(id).await? {
            Some(instance) if instance.unsettled().is_some() => return Ok(false),
            Some(instance) => self.instances.put(instance),
            None => self.instances.remove(id),
        }
        Ok(true)
    }
}

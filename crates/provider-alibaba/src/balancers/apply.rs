//! Carries out the calls of a plan.

use std::{collections::BTreeMap, sync::Arc};

use cloud_client::Orders;
use parking_lot::Mutex;
use provider_sdk::{CloudError, ErrorKind, Facts};
use serde_json::{Value, json};

use super::{
    Balancers,
    calls::{Call, Effect, LATER},
    model::{Kind, field},
    names::ID_LABEL,
};

pub(crate) struct Action {
    pub(super) call: Call,
    /// Ever smaller parts of it, for a quota that has no room for the whole.
    pub(super) smaller: Vec<Call>,
    pub(super) scope: Arc<Scope>,
    /// To be stored once the call has succeeded.
    pub(super) facts: Facts,
}

/// What the steps of one plan share.
pub(super) struct Scope {
    pub(super) owner: String,
    /// See [`provider_sdk::Record::occasion`].
    pub(super) occasion: String,
    pub(super) kind: Kind,
    /// The IDs of what earlier steps made, by our names for them.
    pub(super) ids: Mutex<BTreeMap<String, String>>,
}

impl Balancers {
    pub(super) async fn carry_out(
        &self,
        Action { call, smaller, scope, facts }: Action,
    ) -> Result<Facts, CloudError> {
        let Call { product, action, mut parameters, effect } = call;
        fill_in(&mut parameters, &scope.ids.lock());
        let (api, owner, sent) = (&self.account.api, scope.owner.as_str(), parameters.clone());
        let result = match &effect {
            Effect::Order(vswitches) => return self.order(&scope, parameters, vswitches).await,
            Effect::OrderSuccessor(vswitches) => {
                let mut facts = self.order(&scope, parameters, vswitches).await?;
                facts.is_successor = true;
                return Ok(facts);
            }
            Effect::Make(..) => api.create(product, action, sent).await,
            _ => api.write(product, action, sent).await,
        };
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Quota) {
            self.fill_quota(smaller, &scope).await;
        }
        match (&effect, &result) {
            (Effect::Members, Ok(_)) => self.layouts.members_changed(owner),
            _ => self.layouts.forget(owner),
        }
        if let Effect::Instance(id) | Effect::DeleteInstance(id) = &effect {
            self.clbs.invalidate(id);
            self.nlbs.invalidate(id);
        }
        let reply = match (result, &effect) {
            (Err(error), Effect::Delete | Effect::DeleteInstance(_))
                if error.kind() == ErrorKind::NotFound =>
            {
                Value::Null
            }
            (result, _) => result?,
        };
        if let Effect::DeleteInstance(id) = &effect {
            // An NLB is there until its job has ended, and is read again then.
            self.clbs.remove(id);
        }
        if let Effect::Make(name, id_field) = effect {
            let id = field(&reply, id_field);
            // A CLB's listener is known by its port.
            if id.is_empty() && (scope.kind, id_field) != (Kind::Clb, "ListenerId") {
                let message = format!("the reply has no {id_field}");
                return Err(CloudError::new(ErrorKind::OutcomeUnknown, message).with_action(action));
            }
            scope.ids.lock().insert(name, id);
        }
        let (mut facts, job) = (facts, field(&reply, "JobId"));
        if !job.is_empty() {
            self.jobs.started(job, owner, action);
            facts.is_pending = true;
        }
        Ok(facts)
    }

    /// Makes the first of the calls that the quota has room for. The step fails all the same, so
    /// the Service says why backends are missing, and its next turn goes on.
    async fn fill_quota(&self, calls: Vec<Call>, scope: &Scope) {
        for Call { product, action, mut parameters, .. } in calls {
            fill_in(&mut parameters, &scope.ids.lock());
            match self
                .account
                .api
                .write(product, action, parameters)
                .await
                .map(|it| field(&it, "JobId"))
            {
                Err(error) if error.kind() == ErrorKind::Quota => {}
                Ok(job) if !job.is_empty() => return self.jobs.started(job, &scope.owner, action),
                _ => return,
            }
        }
    }

    /// Orders the instance, in the first of `vswitches` that has a free address.
    async fn order(
        &self,
        scope: &Scope,
        parameters: Value,
        vswitches: &[String],
    ) -> Result<Facts, CloudError> {
        let (uid, mut vswitches) = (&scope.owner, vswitches.iter().peekable());
        let reply = loop {
            let mut sent = parameters.clone();
            let vswitch = vswitches.next();
            let token = Orders::token(&scope.occasion, &json!({"Order": sent, "In": vswitch}));
            if let Some(fields) = sent.as_object_mut() {
                fields.insert("ClientToken".into(), json!(token));
                fields.extend(vswitch.map(|id| ("VSwitchId".to_owned(), json!(id))));
            }
            match self.account.api.write(scope.kind.product(), "CreateLoadBalancer", sent).await {
                Err(error)
                    if error.code() == Some("VSwitchAvailableIpNotExist")
                        && vswitches.peek().is_some() => {}
                result => break result.inspect_err(|error| self.orders.failed(uid, error))?,
            }
        };
        let id = field(&reply, scope.kind.pick("LoadBalancerId", "LoadbalancerId"));
        if id.is_empty() {
            return Err(CloudError::new(ErrorKind::OutcomeUnknown, "the reply names no instance")
                .with_action("CreateLoadBalancer"));
        }
        self.orders.accepted(uid);
        self.layouts.forget(uid);
        scope.ids.lock().insert(super::calls::INSTANCE.into(), id.clone());
        let mut facts = Facts::default().holding(Some(&id)).label(ID_LABEL, Some(&id));
        // An NLB takes no other call until it has been provisioned.
        facts.is_pending = scope.kind == Kind::Nlb;

        Ok(facts)
    }
}

/// Puts in the IDs that were not known when the plan was made.
fn fill_in(value: &mut Value, ids: &BTreeMap<String, String>) {
    if let Some(name) = value.get(LATER).and_then(Value::as_str) {
        *value = json!(ids.get(name));
    }
    match value {
        Value::Array(all) => all.iter_mut().for_each(|it| fill_in(it, ids)),
        Value::Object(fields) => fields.values_mut().for_each(|it| fill_in(it, ids)),
        _ => {}
    }
}

//! What goes when the Service does, or when it consents to another instance.

use provider_sdk::{Concern, Facts, Problem, State, StepId};
use serde_json::json;

use super::Planner;
use crate::{
    annotations::DELETE_PROTECTION,
    balancers::{
        calls::Effect,
        desire::Spec,
        model::{Instance, Kind},
        names::{CLUSTER_TAG, HASH_LABEL, ID_LABEL, OWNER_TAG, SECURITY_GROUP_LABEL},
    },
};

const MARKS: [&str; 2] = [CLUSTER_TAG, OWNER_TAG];

fn letting_go() -> Facts {
    [ID_LABEL, SECURITY_GROUP_LABEL, HASH_LABEL]
        .into_iter()
        .fold(Facts::default().holding(None), |facts, key| facts.label(key, None))
}

impl Planner<'_> {
    pub(super) fn remove(&mut self) {
        (self.diff.state, self.diff.facts) = (State::Absent, letting_go());
        let (layout, preserves) = (self.layout, self.observed.tenancy.preserves);
        match layout.instance() {
            Some(instance) if preserves && self.is_own() => self.preserve(instance),
            Some(instance) if !self.is_own() => {
                self.withdraw(self.manages_listeners());
                // One is left over from an instance of the Service's own that was replaced.
                for group in layout
                    .security_groups
                    .iter()
                    .filter(|it| !preserves && !instance.security_groups().contains(&it.id))
                {
                    self.delete_security_group(Concern::Delete, group, None);
                }
            }
            instance => {
                let deleted = instance.map(|instance| self.delete_instance(instance));
                // A CLB's groups go with it. An NLB's, and its security group, must wait for it.
                for group in layout
                    .groups
                    .iter()
                    .filter(|group| self.kind == Kind::Nlb && self.is_own_group(group))
                    .collect::<Vec<_>>()
                {
                    if group.is_used_elsewhere
                        || group.members.iter().any(|it| !self.names.is_ours(&it.description))
                    {
                        let message = format!(
                            "group {} is kept: something of somebody else's is in it or uses it",
                            group.id
                        );
                        self.report(
                            Problem::warning("groups", message).with_reason("LoadBalancerKept"),
                        );
                    } else {
                        let step = self.step(
                            Concern::Delete,
                            format!("delete group {}", group.name),
                            self.kind.delete_group(&group.id),
                        );
                        self.push(step.locking(&group.id), deleted);
                    }
                }
                layout
                    .security_groups
                    .iter()
                    .for_each(|group| self.delete_security_group(Concern::Delete, group, deleted));
            }
        }
        layout
            .leftovers
            .iter()
            .filter(|_| !preserves)
            .for_each(|instance| _ = self.delete_instance(instance));
    }

    /// Takes what is the Service's out of an instance that stays.
    fn withdraw(&mut self, with_listeners: bool) -> Vec<StepId> {
        let ours = self
            .layout
            .listeners
            .iter()
            .enumerate()
            .filter(|(_, it)| with_listeners && self.names.is_ours(&it.description));
        let freed = self.delete_listeners(Concern::Delete, ours.collect());
        let mut steps: Vec<_> = freed.values().copied().collect();
        if !(self.kind == Kind::Nlb && self.is_own()) {
            steps.extend(self.retire_groups(&[], &freed, true));
        }
        steps
    }

    /// The marks go last, so that a removal that is cut short is taken up again.
    fn preserve(&mut self, instance: &Instance) {
        let (kind, id) = (self.kind, &instance.id);
        let message = format!("{id} is kept, without its listeners, and is still billed");
        self.report(
            Problem::warning("preserve-lb-on-delete", message).with_reason("PreservedOnDelete"),
        );
        let mut steps = self.withdraw(true);
        steps.extend(self.unprotect(instance));
        let protection = instance.field(
            kind.pick("/ModificationProtectionStatus", "/ModificationProtectionConfig/Status"),
        );
        if protection == "ConsoleProtection" {
            let action =
                kind.pick("SetLoadBalancerModificationProtection", "UpdateLoadBalancerProtection");
            let call = kind.change_instance(
                action,
                id,
                json!({"ModificationProtectionStatus": "NonProtection"}),
            );
            steps.push(self.push(
                self.step(Concern::Delete, format!("let the console change {id}"), call),
                [],
            ));
        }
        for group in self
            .layout
            .groups
            .iter()
            .filter(|group| kind == Kind::Nlb && self.is_own_group(group))
            .collect::<Vec<_>>()
        {
            let call = kind.call(
                "UntagResources",
                json!({"ResourceType": "servergroup", "ResourceId": [group.id], "TagKey": MARKS}),
                Effect::Change,
            );
            steps.push(self.push(
                self.step(Concern::Delete, format!("unmark group {}", group.name), call),
                [],
            ));
        }
        if MARKS.iter().any(|mark| instance.tags.contains_key(*mark)) {
            self.push(
                self.step(Concern::Delete, format!("unmark {id}"), kind.untag(id, &MARKS)),
                steps,
            );
        }
    }

    fn unprotect(&mut self, instance: &Instance) -> Option<StepId> {
        let (action, parameters) = self.kind.pick(
            ("SetLoadBalancerDeleteProtection", json!({"DeleteProtection": "off"})),
            ("UpdateLoadBalancerProtection", json!({"DeletionProtectionEnabled": false})),
        );
        let call = self.kind.change_instance(action, &instance.id, parameters);
        let step = self.step(
            Concern::Delete,
            format!("lift the delete protection of {}", instance.id),
            call,
        );
        instance.is_protected().then(|| self.push(step, []))
    }

    fn delete_instance(&mut self, instance: &Instance) -> StepId {
        let unprotected = self.unprotect(instance);
        let call = self.kind.call(
            "DeleteLoadBalancer",
            json!({"LoadBalancerId": instance.id}),
            Effect::DeleteInstance(instance.id.clone()),
        );
        self.push(
            self.step(Concern::Delete, format!("delete {} {}", self.kind, instance.id), call),
            unprotected,
        )
    }

    /// Clears the way for the instance that the Service now asks for. Says whether it could.
    pub(super) fn replace(&mut self, instance: &Instance, spec: &Spec) -> bool {
        let tenancy = &self.observed.tenancy;
        if tenancy.lent.as_ref() == Some(&instance.id)
            || (tenancy.lent.is_none() && self.order(spec).is_none())
        {
            return false;
        }
        if !self.is_own() {
            // Once nothing of the Service's is left in it, it is let go.
            if self.withdraw(true).is_empty() {
                self.diff.facts = letting_go();
                self.diff.state = State::Waiting(format!("the Service has left {}", instance.id));
            }
            return true;
        }
        if instance.is_protected() {
            self.align_delete_protection(instance, spec);
            let how = self.kind.pick("set this to off", "turn it off in the console");
            let message = format!(
                "{} is protected, and that is lifted only when the Service is deleted; {how}",
                instance.id
            );
            self.report(
                Problem::error(DELETE_PROTECTION.key, message).with_reason("ReplacementNeeded"),
            );
            return false;
        }
        let call = self.kind.call(
            "DeleteLoadBalancer",
            json!({"LoadBalancerId": instance.id}),
            Effect::DeleteInstance(instance.id.clone()),
        );
        let mut step =
            self.step(Concern::Delete, format!("delete {} {}", self.kind, instance.id), call);
        step.action.facts = letting_go();
        self.push(
            step.with_caution("the load balancer is being replaced, so its address changes"),
            [],
        );
        true
    }
}

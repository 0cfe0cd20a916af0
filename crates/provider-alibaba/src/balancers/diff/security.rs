//! An NLB's security groups: the user's, and the one that enforces source ranges.

use std::collections::BTreeSet;

use provider_sdk::{Concern, Frontend, StepId};
use serde_json::{Value, json};

use super::Planner;
use crate::{
    api::Product,
    balancers::{
        access::{permission, rules},
        calls::{Call, Effect, later, tag_list},
        desire::Spec,
        model::SecurityGroup,
        names::SECURITY_GROUP_LABEL,
    },
};

const OWN_GROUP: &str = "the security group";
const RULES_PER_CALL: usize = 100;

fn ecs(action: &'static str, parameters: Value, effect: Effect) -> Call {
    Call { product: Product::Ecs, action, parameters, effect }
}

impl Planner<'_> {
    /// Returns the steps after which the instance is as closed as the Service asks. A group covers
    /// every port, so nobody new is let in before the steps `closed` have taken the old ones away.
    pub(super) fn align_security(&mut self, spec: &Spec, closed: &[StepId]) -> Vec<StepId> {
        let layout = self.layout;
        let joined = layout.instance().map(|it| it.security_groups()).unwrap_or_default();
        let in_use = layout.security_groups.iter().find(|group| joined.contains(&group.id));
        let own = in_use
            .or(layout.security_groups.first())
            .filter(|_| !spec.nlb.source_ranges.is_empty());
        let mut guards = Vec::new();
        if !spec.nlb.source_ranges.is_empty() {
            let (id, ruled) = self.enforce_ranges(spec, own, closed);
            if own.is_none_or(|own| !joined.contains(&own.id)) {
                guards.push(self.membership(
                    "LoadBalancerJoinSecurityGroup",
                    format!("join {OWN_GROUP}"),
                    json!([id]),
                    &ruled,
                ));
            }
            guards.extend(ruled);
        }
        let is_ours = |id: &&String| layout.security_groups.iter().any(|group| group.id == **id);
        if let Some(wanted) =
            spec.nlb.security_groups.as_ref().filter(|_| self.is_own() || self.observed.is_edited)
        {
            let (missing, stale) = (
                wanted - &joined,
                Vec::from_iter(joined.difference(wanted).filter(|id| !is_ours(id))),
            );
            if !missing.is_empty() {
                guards.push(self.membership(
                    "LoadBalancerJoinSecurityGroup",
                    format!("join {missing:?}"),
                    json!(missing),
                    &[],
                ));
            }
            if !stale.is_empty() {
                self.membership(
                    "LoadBalancerLeaveSecurityGroup",
                    format!("leave {stale:?}"),
                    json!(stale),
                    &[&guards, closed].concat(),
                );
            }
        }
        let label = own.or(layout.security_groups.first()).map(|group| group.id.as_str());
        self.diff.facts = std::mem::take(&mut self.diff.facts).label(SECURITY_GROUP_LABEL, label);
        // The other instance of a replacement may be in it.
        if self.observed.service.replaces().is_some() {
            return guards;
        }
        for unused in
            layout.security_groups.iter().filter(|group| own.is_none_or(|own| own.id != group.id))
        {
            let left = joined.contains(&unused.id).then(|| {
                self.membership(
                    "LoadBalancerLeaveSecurityGroup",
                    format!("leave {}", unused.id),
                    json!([unused.id]),
                    &[&guards, closed].concat(),
                )
            });
            self.delete_security_group(Concern::Settings, unused, left);
        }
        guards
    }

    /// Returns the group's ID as a parameter, and the steps that complete its rules.
    fn enforce_ranges(
        &mut self,
        spec: &Spec,
        own: Option<&SecurityGroup>,
        closed: &[StepId],
    ) -> (Value, Vec<StepId>) {
        let names = self.names;
        let made = own.is_none().then(|| {
            let parameters = json!({
                "SecurityGroupName": names.security_group(), "Description": names.security_rule(), "VpcId": self.layout.vpc,
                "SecurityGroupType": "enterprise", "Tag": tag_list(&names.marks()),
            });
            let call = ecs("CreateSecurityGroup", parameters, Effect::Make(OWN_GROUP.into(), "SecurityGroupId"));
            self.push(self.step(Concern::Settings, format!("create security group {}", names.security_group()), call), [])
        });
        let id = own.map_or_else(|| later(OWN_GROUP), |group| json!(group.id));
        let family = self.layout.instance().map(|it| it.field("/AddressIpVersion"));
        let is_dual_stack = family
            .as_deref()
            .or(spec.ip_version)
            .is_some_and(|it| it.eq_ignore_ascii_case("DualStack"));
        let (wanted, actual) = (
            rules(&spec.nlb.source_ranges, is_dual_stack),
            own.map(|it| it.rules.clone()).unwrap_or_default(),
        );
        // Revocations wait with the additions, or a client in an old and a new range would be refused.
        let widens = own.is_some() && !wanted.is_subset(&actual);
        let after = Vec::from_iter(made.iter().chain(closed.iter().filter(|_| widens)).copied());
        let mut change = |verb: &str, action, rules: BTreeSet<(bool, String)>| -> Vec<_> {
            let step = |batch: &[(bool, String)]| {
                let sources: Vec<_> = batch
                    .iter()
                    .map(|(accepts, source)| {
                        format!("{} {source}", if *accepts { "accept" } else { "drop" })
                    })
                    .collect();
                let permissions: Vec<_> =
                    batch.iter().map(|rule| permission(rule, names)).collect();
                let call = ecs(
                    action,
                    json!({"SecurityGroupId": id, "Permissions": permissions}),
                    Effect::Change,
                );
                self.push(
                    self.step(Concern::Settings, format!("{verb} {}", sources.join(", ")), call),
                    after.clone(),
                )
            };
            Vec::from_iter(rules).chunks(RULES_PER_CALL).map(step).collect()
        };
        // A drop rule is never taken away, and the revocations do not wait for room to add.
        let mut steps = change("add the rules", "AuthorizeSecurityGroup", &wanted - &actual);
        steps.extend(change(
            "remove the rules",
            "RevokeSecurityGroup",
            (&actual - &wanted).into_iter().filter(|(accepts, _)| *accepts).collect(),
        ));
        (id, steps)
    }

    pub(super) fn membership(
        &mut self,
        action: &'static str,
        summary: String,
        ids: Value,
        after: &[StepId],
    ) -> StepId {
        let effect =
            self.layout.instance().map_or(Effect::Change, |it| Effect::Instance(it.id.clone()));
        let call = self.kind.call(
            action,
            json!({"LoadBalancerId": self.instance, "SecurityGroupIds": ids}),
            effect,
        );
        self.push(self.step(Concern::Settings, summary, call), after.iter().copied())
    }

    pub(super) fn delete_security_group(
        &mut self,
        concern: Concern,
        group: &SecurityGroup,
        after: Option<StepId>,
    ) {
        let call = ecs("DeleteSecurityGroup", json!({"SecurityGroupId": group.id}), Effect::Delete);
        self.push(self.step(concern, format!("delete security group {}", group.id), call), after);
    }
}

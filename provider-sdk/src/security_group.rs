//! Plans the rules of a firewall that we share with its operator, where only marked rules are ours.

use std::{collections::BTreeSet, fmt::Display};

use crate::{Concern, FirewallPlan, Operation, Plan, Resource, Step, some_of};

/// An inbound rule. `O` is what a rule of ours opens, and `K` is how the cloud is told of a rule.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rule<O, K> {
    /// What the cloud needs to remove it.
    pub key: K,
    /// For people to read.
    pub name: String,
    /// It has our mark, so it may be removed.
    pub is_ours: bool,
    /// What it opens, if it is exactly a rule that we would make.
    pub opening: Option<O>,
}

/// One write to the firewall.
#[derive(Debug, PartialEq)]
pub enum Action<O, K> {
    /// Adds rules for these openings.
    Open(Vec<O>),
    /// Removes the rules with these keys.
    Close(Vec<K>),
}

impl<O: Display, K> Rule<O, K> {
    /// `as_it_is` names a rule that is none of our openings.
    pub fn new(key: K, opening: Option<O>, is_ours: bool, as_it_is: String) -> Self {
        Self { key, name: opening.as_ref().map_or(as_it_is, O::to_string), is_ours, opening }
    }
}

/// Removals go first, to make room in a full group. A cloud holds no rule twice, so where the
/// operator has made the very rule that we would, that one serves and stays theirs.
pub fn plan<O: Clone + Display + Ord, K: Clone>(
    group: &str,
    desired: &BTreeSet<O>,
    rules: &[Rule<O, K>],
    rules_per_step: usize,
) -> FirewallPlan<Action<O, K>> {
    let is_wanted =
        |rule: &Rule<O, K>| rule.opening.as_ref().is_some_and(|it| desired.contains(it));
    let stale: Vec<_> = rules.iter().filter(|rule| rule.is_ours && !is_wanted(rule)).collect();
    let present: BTreeSet<_> = rules.iter().filter_map(|rule| rule.opening.clone()).collect();
    let missing: Vec<_> = desired.difference(&present).cloned().collect();

    let mut plan = Plan::new();
    let mut push = |operation, action| {
        let resource = Resource::new("security group", group);
        plan.push(Step::new(Concern::Settings, operation, resource, action).locking(group));
    };
    for batch in stale.chunks(rules_per_step.max(1)) {
        let keys = batch.iter().map(|rule| rule.key.clone()).collect();
        push(Operation::Close(some_of(batch.iter().map(|it| &it.name))), Action::Close(keys));
    }
    for batch in missing.chunks(rules_per_step.max(1)) {
        push(Operation::Open(some_of(batch)), Action::Open(batch.into()));
    }
    let goal: Vec<_> = desired.iter().map(O::to_string).collect();
    FirewallPlan::new(plan, &format!("{group}: {}", goal.join(", ")))
}

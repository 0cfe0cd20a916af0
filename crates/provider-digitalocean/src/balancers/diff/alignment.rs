//! The steps that bring an existing load balancer in line.

use std::collections::BTreeSet;

use provider_sdk::{Change, Concern, Facts, Parting, Problem, RETAINED_TAG, Record, Step, some_of};

use super::{NO_BACKENDS, Planner, delete};
use crate::{
    annotations::{ID, NAME, STACK},
    api::{Balancer, Settings},
    balancers::{
        apply::{Action, Edit},
        backends::can_take_ipv6,
        compare,
        desire::Spec,
        ownership::{self, Claimant},
    },
};

impl Planner<'_> {
    pub(super) fn follow_backends(&mut self, balancer: &Balancer) {
        let (present, shape) = (&balancer.droplet_ids, &balancer.shape);
        let (wanted, left_out): (Vec<_>, Vec<_>) =
            self.observed.backends.iter().partition(|(id, node)| {
                present.contains(id) || shape.stack() != "DUALSTACK" || can_take_ipv6(node, shape)
            });
        if !left_out.is_empty() {
            let names = some_of(left_out.iter().map(|(_, node)| node.name.as_str()));
            let message = format!(
                "the load balancer is DUALSTACK, so it leaves out Nodes without public IPv6: {names}"
            );
            self.report(Problem::warning(STACK.key, message).with_reason("BackendsLeftOut"));
        }
        let wanted: BTreeSet<u64> = wanted.into_iter().map(|(id, _)| *id).collect();
        if wanted.is_empty() && present.is_empty() {
            let message = "no Node can be a backend, and the load balancer has none";
            return self.report(Problem::error("nodes", message).with_reason(NO_BACKENDS));
        }
        if wanted.is_empty() {
            // A label on every Node, or a cache gone wrong, must not take the site down.
            let message = "no Node can be a backend, so the load balancer keeps those it has";
            return self.report(Problem::warning("nodes", message).with_reason(NO_BACKENDS));
        }
        if !balancer.tag.is_empty() {
            let change =
                Change::new("backends", format!("tag {}", balancer.tag), droplets(&wanted));
            return self.edit(
                balancer,
                Concern::Backends,
                "set the backends of",
                Edit::Droplets(wanted),
                [change],
            );
        }
        let (id, name) = (&balancer.id, &shape.name);
        let (added, removed) = (&wanted - present, present - &wanted);
        let step = |summary, action| Step::new(Concern::Backends, summary, action).locking(id);
        let adding = (!added.is_empty()).then(|| {
            let summary = format!("add {} to {name}", droplets(&added));
            self.diff.plan.push(step(summary, Action::AddDroplets(id.clone(), added)))
        });
        if !removed.is_empty() {
            let summary = format!("remove {} from {name}", droplets(&removed));
            let removal = step(summary, Action::RemoveDroplets(id.clone(), removed));
            // The old ones wait for the new ones only if none would be left.
            match adding.filter(|_| wanted.is_disjoint(present)) {
                Some(adding) => self.diff.plan.push(removal.after(adding)),
                None => self.diff.plan.push(removal),
            };
        }
    }

    /// Size and name get steps of their own: the cloud can refuse either, and the rest must land.
    pub(super) fn align(&mut self, balancer: &Balancer, spec: &Spec, settings: Settings) {
        let (actual, wanted) = (&balancer.shape, &spec.shape);
        let mut changes = compare::settings(&actual.settings, &settings);
        let mut tags = actual.tags.clone();
        if ownership::other_cluster(self.cluster, balancer).is_some() {
            tags.retain(|tag| !ownership::is_foreign_mark(self.cluster, tag));
        }
        let retains = self.observed.parting == Parting::Retain;
        tags.retain(|tag| retains || tag != RETAINED_TAG);
        let is_changing_hands = tags != actual.tags;
        let missing_mark = self.cluster.mark.as_ref().filter(|mark| !actual.tags.contains(mark));
        tags.extend(missing_mark.cloned());
        if is_changing_hands {
            changes.push(Change::new("tags", actual.tags.join(","), tags.join(",")));
        }
        if !changes.is_empty() {
            self.edit(
                balancer,
                Concern::Settings,
                "update",
                Edit::Settings(Box::new(settings), tags),
                changes,
            );
        } else if let Some(mark) = missing_mark {
            let action = Action::Tag(balancer.id.clone(), mark.clone());
            let step =
                Step::new(Concern::Settings, format!("tag {} with {mark}", actual.name), action);
            self.diff.plan.push(step.locking(&balancer.id));
        }

        if let Some(units) = wanted.units().filter(|units| actual.units().unwrap_or(1) != *units) {
            let change = Change::new("size_unit", actual.units().unwrap_or(1), units);
            self.edit(
                balancer,
                Concern::Settings,
                "resize",
                Edit::Size(wanted.size.clone(), wanted.size_unit),
                [change],
            );
        }
        self.align_name(balancer, spec);
    }

    pub(super) fn note_retention(&mut self, balancer: &Balancer) {
        if self.observed.parting == Parting::Retain && !ownership::is_retained(balancer) {
            self.diff.plan.push(super::removal::mark_retained(balancer));
        }
    }

    /// A successor gets its lasting name once the old load balancer has gone.
    fn align_name(&mut self, balancer: &Balancer, spec: &Spec) {
        let (service, actual) = (&self.observed.service, &balancer.shape);
        let (claimant, default) = (Claimant::of(service), service.default_balancer_name());
        let name = match spec.shape.name.is_empty() && claimant.made(balancer) {
            true => &default,
            false => &spec.shape.name,
        };
        let is_renamed = !name.is_empty() && *name != actual.name && claimant.replaces.is_none();
        if is_renamed && ownership::is_uid_name(name) && *name != default {
            let message = format!(
                "is not applied: it would pass for another Service's load balancer; to adopt that one use {}",
                ID.key
            );
            self.report(Problem::warning(NAME.key, message));
        } else if is_renamed {
            if let Some(namesake) = &self.observed.namesake {
                let message = format!(
                    "load balancer {} has this name too, and is left alone; a name never adopts, only {} does",
                    namesake.id, ID.key
                );
                self.report(Problem::warning(NAME.key, message).with_reason("NameInUse"));
            }
            let change = Change::new("name", &actual.name, name);
            self.edit(balancer, Concern::Settings, "rename", Edit::Name(name.clone()), [change]);
        }
    }

    fn edit(
        &mut self,
        balancer: &Balancer,
        concern: Concern,
        verb: &str,
        edit: Edit,
        changes: impl IntoIterator<Item = Change>,
    ) {
        let action = Action::Update(balancer.id.clone(), edit);
        let step = Step::new(concern, format!("{verb} {}", balancer.shape.name), action);
        self.diff.plan.push(step.changing(changes).locking(&balancer.id));
    }

    /// Two that were made together come from a create that landed twice, and a later one with a
    /// successor's name from a replacement that was given up. Any other leftover once served, and DNS
    /// may still point at it.
    pub(super) fn tidy_leftovers(&mut self, balancer: &Balancer) {
        let service = &self.observed.service;
        let claimant = Claimant::of(service);
        let is_made = claimant.made(balancer) || Record::of(service).is_some_and(|it| it.made);
        for leftover in &self.observed.leftovers {
            let is_twin = is_made && were_made_together(balancer, leftover);
            let is_given_up = leftover.shape.name.ends_with(ownership::SUCCESSOR)
                && leftover.created_at >= balancer.created_at;
            if (is_twin || is_given_up)
                && claimant.made(leftover)
                && !claimant.publishes(leftover)
                && claimant.recorded.as_ref() == Some(&balancer.id)
            {
                self.diff.plan.push(delete(leftover, "", Facts::default()));
            } else {
                let message = format!(
                    "load balancer {} was made for this Service, does not serve it, and is still billed",
                    leftover.id
                );
                self.report(Problem::warning(ID.key, message).with_reason("LoadBalancerLeftOver"));
            }
        }
    }
}

fn were_made_together(one: &Balancer, other: &Balancer) -> bool {
    const MOST_SECONDS_APART: u64 = 600;
    let [one, other] = [one, other].map(|it| it.created_at.parse::<jiff::Timestamp>().ok());
    one.zip(other).is_some_and(|(one, other)| {
        one.as_second().abs_diff(other.as_second()) <= MOST_SECONDS_APART
    })
}

pub(super) fn droplets(ids: &BTreeSet<u64>) -> String {
    let ids: Vec<_> = ids.iter().map(u64::to_string).collect();
    let noun = if ids.len() == 1 { "droplet" } else { "droplets" };
    format!("{noun} {}", some_of(ids.iter().map(String::as_str)))
}

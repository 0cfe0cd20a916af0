//! The first step of a replacement. The controller orders the rest.

use provider_sdk::{Concern, Facts, State, Step};

use super::{Planner, delete, letting_go, unseen};
use crate::{
    annotations::ID,
    api::Balancer,
    balancers::{apply::Action, compare, desire::Spec, ownership::Claimant},
};

impl Planner<'_> {
    pub(super) fn replace(&mut self, old: &Balancer, spec: &Spec) {
        let (service, leftovers) = (&self.observed.service, &self.observed.leftovers);
        let name = Claimant::of(service).name_after(Some(old));
        // A crash kept its ID from being recorded, so it was never published.
        if let Some(made) =
            leftovers.iter().find(|it| it.shape.name == name && it.created_at >= old.created_at)
        {
            if compare::fixed(made, spec).is_empty() {
                let mut facts = Facts::default().holding(Some(&made.id)).annotate(ID.key, &made.id);
                facts.is_made = true;
                self.diff.hand_over(facts);
            } else {
                self.diff.plan.push(delete(made, "", Facts::default()));
            }
            return;
        }
        if self.observed.awaits_successor && self.diff.state != State::Blocked {
            self.diff.state = unseen();
            return;
        }
        let Some(request) = self.creation(spec) else { return };
        let step = if spec.ip.is_some_and(|ip| old.addresses().any(|own| own == ip)) {
            delete(old, &service.uid, letting_go()).freeing_address()
        } else {
            let summary = format!(
                "create {} load balancer {name} in place of {}",
                request.shape.r#type, old.id
            );
            let (uid, old) = (service.uid.clone(), old.id.clone());
            let fields = compare::fields(&request);
            let action = Action::CreateSuccessor { uid, old, request: Box::new(request) };
            Step::new(Concern::Create, summary, action).with_fields(fields).beginning_replacement()
        };
        let changes = compare::fixed(old, spec).into_iter().map(|(_, change)| change);
        self.diff.plan.push(step.changing(changes).locking(&old.id));
    }
}

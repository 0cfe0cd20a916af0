//! What goes when a Service leaves its load balancer.

use provider_sdk::{Change, Concern, Metadata, Operation, Removal, Resource, Status, Step};

use super::{Planner, alignment::droplets, step};
use crate::{
    annotations::{CERTIFICATE_HISTORY, ID},
    api::Balancer,
    balancers::{
        apply::{Action, Edit},
        names,
    },
};

impl Planner<'_> {
    pub(super) fn remove(&mut self, balancer: Option<&Balancer>, removal: Removal) {
        self.proposal.status = Status::Absent;
        match (balancer, removal) {
            // A Service that only changes its type keeps the ID, and finds the load balancer again.
            (Some(balancer), Removal::Retain | Removal::Detach) => return self.leave(balancer),
            (Some(Balancer { id, shape, .. }), _) => {
                let resource = Resource::new("load balancer", format!("{} ({id})", shape.name));
                self.proposal.plan.push(Step::new(
                    Concern::Delete,
                    Operation::Delete,
                    resource,
                    Action::Delete(id.clone()),
                ));
            }
            (None, _) => {}
        }
        self.store(
            Metadata::default()
                .remove_annotation(ID.key)
                .remove_annotation(CERTIFICATE_HISTORY.key),
        );
    }

    /// The cluster's droplets leave it, since the Service's ports may go to another Service. The name
    /// goes last, so that a removal that is cut short is taken up again.
    fn leave(&mut self, balancer: &Balancer) {
        let (id, name, plan) = (&balancer.id, &balancer.shape.name, &mut self.proposal.plan);
        let ours = &balancer.droplet_ids & &self.observed.own_droplets;
        let emptied = (!ours.is_empty() && balancer.tag.is_empty()).then(|| {
            let operation = Operation::Remove(droplets(&ours));
            plan.push(step(
                balancer,
                Concern::Delete,
                operation,
                Action::RemoveDroplets(id.clone(), ours),
            ))
        });
        if let Some(released) = names::released(name) {
            let change = Change::new("name", name, &released);
            let rename = step(
                balancer,
                Concern::Marks,
                Operation::Rename,
                Action::Update(id.clone(), Edit::Name(released)),
            );
            plan.push(emptied.into_iter().fold(rename.changing([change]), Step::after));
        }
    }
}

//! Making, changing and removing listeners. One that is not the Service's is touched only if it
//! is on one of the Service's ports, and only with the user's leave.

use provider_sdk::{Change, Concern, Frontend, Problem, StepId};
use serde_json::json;

use super::{
    Planner,
    groups::{Freed, Placed},
};
use crate::{
    annotations::{ID, OVERRIDE},
    balancers::{
        attributes,
        calls::{Effect, later},
        desire::Spec,
        listeners::{WantedListener, rows},
        model::{Attributes, Extra, Kind, Listener},
        names::Maker,
    },
};

const CERTIFICATES_PER_CALL: usize = 15;

fn fits(actual: &Listener, wanted: &WantedListener) -> bool {
    actual.at == wanted.at && actual.redirects_to == wanted.redirects_to
}

impl Planner<'_> {
    pub(super) fn manages_listeners(&self) -> bool {
        self.is_own() || self.observed.tenancy.overrides_listeners
    }

    /// Two Services that both kept one listener their own way would fight over it.
    pub(super) fn check_ports(&mut self, spec: &Spec) {
        if self.is_own() || !self.manages_listeners() {
            return;
        }
        for actual in self
            .layout
            .listeners
            .iter()
            .filter(|it| spec.listeners.iter().any(|wanted| wanted.at.collides_with(&it.at)))
        {
            let holder = match self.names.maker(&actual.description) {
                Maker::Service(key) if self.observed.tenants.contains(&key) => {
                    format!("Service {key}")
                }
                Maker::OtherCluster => format!("another cluster ({})", actual.description),
                _ => continue,
            };
            let message = format!("listener {} belongs to {holder}; use another port", actual.at);
            self.report(Problem::error(ID.key, message).with_reason("HeldByAnotherService"));
        }
    }

    /// Deletes the listeners that the Service no longer has, or that are in the way of its own.
    pub(super) fn close_listeners(&mut self, spec: &Spec) -> Freed {
        if !self.manages_listeners() {
            return Freed::new();
        }
        let is_doomed = |(_, actual): &(usize, &Listener)| {
            !spec.listeners.iter().any(|wanted| fits(actual, wanted))
                && (self.names.is_ours(&actual.description)
                    || spec.listeners.iter().any(|wanted| wanted.at.collides_with(&actual.at)))
        };
        let doomed = self.layout.listeners.iter().enumerate().filter(is_doomed).collect();
        self.delete_listeners(Concern::Settings, doomed)
    }

    pub(super) fn align_listeners(
        &mut self,
        spec: &Spec,
        groups: &[Placed],
        guards: &[StepId],
        closed: &Freed,
    ) -> Freed {
        let layout = self.layout;
        let placed = spec.listeners.iter().enumerate().filter_map(|(port, it)| {
            Some((it, groups.iter().find(|group| group.ports.contains(&port))?))
        });
        let mut placed: Vec<_> = placed.collect();
        if !self.manages_listeners() {
            placed.into_iter().for_each(|(wanted, group)| self.report_unmanaged(wanted, group));
            return Freed::new();
        }
        let mut freed = closed.clone();

        // A redirect can be made only after its target.
        placed.sort_by_key(|(wanted, _)| wanted.redirects_to.is_some());
        let mut made: Vec<(u16, StepId)> = Vec::new();
        for (wanted, group) in placed {
            if let Some((index, actual)) =
                layout.listeners.iter().enumerate().find(|(_, actual)| fits(actual, wanted))
            {
                freed.extend(self.update_listener(actual, wanted, group).map(|step| (index, step)));
                continue;
            }
            let listeners = layout.listeners.iter().enumerate();
            let in_the_way = listeners
                .filter(|(_, it)| it.at.collides_with(&wanted.at))
                .filter_map(|(index, _)| closed.get(&index));
            let target = made
                .iter()
                .filter(|(port, _)| Some(*port) == wanted.redirects_to)
                .map(|(_, step)| step);
            let after: Vec<_> =
                in_the_way.chain(target).chain(guards).chain(&group.ready).copied().collect();
            let call = self.kind.create_listener(&self.instance, wanted, &group.id, self.names);
            let step = self.push(
                self.step(Concern::Settings, format!("create listener {}", wanted.at), call),
                after,
            );
            made.push((wanted.at.first, step));
            self.align_extras(wanted, None, Some(step));
            // A CLB's listener starts stopped.
            if self.kind == Kind::Clb {
                let call = self.kind.start_listener(&self.instance, &wanted.at, "");
                self.push(
                    self.step(Concern::Settings, format!("start listener {}", wanted.at), call),
                    [step],
                );
            }
        }
        freed
    }

    /// Redirects go before the listeners that they lead to.
    pub(super) fn delete_listeners(
        &mut self,
        concern: Concern,
        mut doomed: Vec<(usize, &Listener)>,
    ) -> Freed {
        doomed.sort_by_key(|(_, listener)| listener.redirects_to.is_none());
        let delete = |(index, listener): (usize, &Listener)| {
            let call = self.kind.delete_listener(&self.instance, listener);
            (
                index,
                self.push(self.step(concern, format!("delete listener {}", listener.at), call), []),
            )
        };
        doomed.into_iter().map(delete).collect()
    }

    /// Returns the step that moves the listener to another group, if one does.
    fn update_listener(
        &mut self,
        actual: &Listener,
        wanted: &WantedListener,
        group: &Placed,
    ) -> Option<StepId> {
        // A redirect reaches no backend, so only its access control has a meaning.
        let mut attributes: Attributes = wanted.attributes.clone();
        attributes
            .retain(|parameter, _| wanted.redirects_to.is_none() || parameter.starts_with("Acl"));
        let mut changes = attributes::changes(rows(self.kind), &actual.attributes, &attributes);
        let description = self.names.of_listener(&actual.at);
        if actual.description != description {
            changes.push(Change::new("description", &actual.description, description));
        }
        let moves = group.id != actual.group && wanted.redirects_to.is_none();
        if moves {
            changes.push(Change::new("group", &actual.group, &group.name));
        }
        let step = (!changes.is_empty()).then(|| {
            let call = self.kind.update_listener(
                &self.instance,
                actual,
                &attributes,
                &group.id,
                self.names,
            );
            let step = self.step(Concern::Settings, format!("update listener {}", actual.at), call);
            self.push(step.changing(changes), group.ready.iter().copied().filter(|_| moves))
        });
        self.align_extras(wanted, Some(actual), None);
        if actual.is_stopped {
            let call = self.kind.start_listener(&self.instance, &actual.at, &actual.id);
            self.push(
                self.step(Concern::Settings, format!("start listener {}", actual.at), call),
                step,
            );
        }
        step.filter(|_| moves)
    }

    fn align_extras(
        &mut self,
        wanted: &WantedListener,
        listener: Option<&Listener>,
        made: Option<StepId>,
    ) {
        let Some(extras) = &wanted.extras else { return };
        let (actual, at) = (listener.map_or(&[][..], |it| &it.extras), &wanted.at);
        let mut calls = Vec::new();
        if self.kind == Kind::Nlb {
            let id = listener.map_or_else(|| later(&at.to_string()), |it| json!(it.id));
            let only_in = |these: &[Extra], others: &[Extra]| -> Vec<String> {
                these
                    .iter()
                    .filter(|it| others.iter().all(|other| other.certificate != it.certificate))
                    .map(|it| it.certificate.clone())
                    .collect()
            };
            for (verb, action, ids) in [
                ("add", "AssociateAdditionalCertificatesWithListener", only_in(extras, actual)),
                (
                    "remove",
                    "DisassociateAdditionalCertificatesWithListener",
                    only_in(actual, extras),
                ),
            ] {
                let call = |ids: &[String]| {
                    (
                        format!("{verb} certificates {}", ids.join(", ")),
                        action,
                        json!({"ListenerId": id, "AdditionalCertificateIds": ids}),
                    )
                };
                calls.extend(ids.chunks(CERTIFICATES_PER_CALL).map(call));
            }
        } else {
            for Extra { domain, certificate, .. } in extras {
                let summary = format!("serve {domain} with {certificate}");
                match actual.iter().find(|it| it.domain == *domain) {
                    Some(it) if it.certificate == *certificate => {}
                    Some(it) => calls.push((
                        summary,
                        "SetDomainExtensionAttribute",
                        json!({"DomainExtensionId": it.id, "ServerCertificateId": certificate}),
                    )),
                    None => {
                        let parameters = json!({"LoadBalancerId": self.instance, "ListenerPort": at.first, "Domain": domain, "ServerCertificateId": certificate});
                        calls.push((summary, "CreateDomainExtension", parameters));
                    }
                }
            }
            let stale =
                actual.iter().filter(|it| extras.iter().all(|wanted| wanted.domain != it.domain));
            calls.extend(stale.map(|it| {
                (
                    format!("stop serving {}", it.domain),
                    "DeleteDomainExtension",
                    json!({"DomainExtensionId": it.id}),
                )
            }));
        }
        for (summary, action, parameters) in calls {
            self.push(
                self.step(
                    Concern::Settings,
                    format!("{summary} on {at}"),
                    self.kind.call(action, parameters, Effect::Change),
                ),
                made,
            );
        }
    }

    fn report_unmanaged(&mut self, wanted: &WantedListener, group: &Placed) {
        let listeners = &self.layout.listeners;
        let is_reached = listeners.iter().any(|listener| group.id == listener.group);
        if !is_reached && !self.observed.tenancy.lent_groups.iter().any(|id| group.id == *id) {
            let state = if listeners.iter().any(|it| it.at.collides_with(&wanted.at)) {
                "leads elsewhere"
            } else {
                "does not exist"
            };
            let message = format!(
                "listener {} {state}; point one at group {}, or set this to true",
                wanted.at, group.name
            );
            // The old instance must not go for one that does not serve the port.
            let is_successor = self.observed.service.replaces().is_some();
            let problem = if is_successor { Problem::error } else { Problem::warning };
            self.report(problem(OVERRIDE.key, message).with_reason("ListenerNotManaged"));
        }
    }
}

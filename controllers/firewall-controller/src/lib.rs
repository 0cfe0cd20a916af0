//! Opens and closes Services' ports in the firewall in front of the Nodes.

use std::sync::Arc;

use async_trait::async_trait;
use controller_kit::{
    Cache, CancellationToken, Change, Context, Controller, Drift, DriftFlags, DryRun, Failure,
    Identity, Next, Preview, Queue, Work, burst, list_live,
};
use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use parking_lot::Mutex;
use provider_sdk::{AnyFirewalls, ConfigError, Exposed, Outcome, Role, ServiceKind, ServiceView};

/// The queue's only key: all Services share one firewall.
const FIREWALL: &str = "firewall";

pub struct FirewallController {
    flags: DriftFlags,
    context: Context,
    firewalls: AnyFirewalls,
    /// `None` when no firewall is configured, so that nothing is watched either.
    services: Option<Cache<ServiceView>>,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// The digest of what the firewall last matched. While the Services still want that, a
    /// difference was made in the cloud.
    applied: Option<u64>,
    is_sweep_due: bool,
}

#[async_trait]
impl Controller for FirewallController {
    type Flags = DriftFlags;
    const IDENTITY: Identity = Identity::new(
        "firewall-controller",
        "Opens Services' ports in the cloud firewall",
        10274,
        Role::Firewall,
    )
    .ignoring(shared_flags::ALL);

    fn new(flags: DriftFlags, context: Context) -> Result<Self, ConfigError> {
        let firewalls = context.provider.firewalls().ok_or_else(|| context.lacks("firewall"))?;
        let idle_reason = firewalls.idle_reason();
        if let Some(reason) = &idle_reason {
            tracing::warn!("managing no firewall: {reason}");
        }
        let services = idle_reason.is_none().then(|| context.cache());
        Ok(Self { flags, context, firewalls, services, memory: Mutex::default() })
    }

    async fn synced(&self) {
        if let Some(services) = &self.services {
            services.synced().await;
        }
    }

    async fn preview(&self, dry_run: &DryRun) -> Vec<Preview> {
        let Some(services) = &self.services else { return Vec::new() };
        let look = |mut preview: Preview| async move {
            let (desired, problems) = self.firewalls.desire(&self.exposed(&services.snapshot()));
            for (service, mut problem) in problems {
                problem.key = format!("Service {}: {}", service.key(), problem.key);
                preview.problems.push(problem);
            }
            preview.steps = desired.plan(dry_run.as_of).await?.steps().map(Into::into).collect();
            Ok(preview)
        };
        vec![Preview::patiently(FIREWALL.into(), look).await]
    }

    async fn lead(self: Arc<Self>, term: CancellationToken) {
        let Some(services) = &self.services else { return term.cancelled().await };
        *self.memory.lock() = Memory::default();
        let (queue, mut changes) = (Queue::new(FIREWALL), services.subscribe());
        queue.changed(FIREWALL);
        let on_change = async {
            loop {
                queue.changed_since(
                    [FIREWALL.to_owned()],
                    burst(&mut changes, may_need_ports).await,
                );
            }
        };
        let on_timer = async {
            loop {
                self.context.next_sweep(self.flags.drift_period).await;
                self.memory.lock().is_sweep_due = true;
                queue.sweep([FIREWALL.to_owned()]);
            }
        };
        let controller = self.clone();
        tokio::select! {
            _ = async { tokio::join!(on_change, on_timer) } => {}
            () = queue.work(1, &term, move |work| controller.clone().reconcile(work)) => {}
        }
    }
}

impl FirewallController {
    async fn reconcile(self: Arc<Self>, work: Work) -> Next {
        self.converge(&work).await.unwrap_or_else(|failure| {
            if !failure.is_routine() {
                self.context.events.lasting_warning(
                    self.context.lease.clone(),
                    "SyncFirewallFailed",
                    &failure.summary(),
                );
            }
            failure.retry()
        })
    }

    async fn converge(&self, work: &Work) -> Result<Next, Failure> {
        let Some(services) = &self.services else { return Ok(Next::Idle) };
        let (events, subject) = (&self.context.events, || self.context.lease.clone());
        let (desired, problems) = self.firewalls.desire(&self.exposed(&services.snapshot()));
        for (service, problem) in problems {
            events.lasting_warning(&*service, problem.reason, &problem.to_string());
        }
        let mut digest = Some(desired.digest());
        if matches!(*self.memory.lock(), Memory { applied, is_sweep_due: false } if applied == digest)
        {
            return Ok(Next::Idle);
        }

        let mut plan = desired.plan(work.as_of).await?;
        if !plan.is_empty() {
            let (live, _) = self.firewalls.desire(&self.exposed(&self.live_services().await?));
            if digest.replace(live.digest()) != Some(live.digest()) {
                plan = live.plan(work.as_of).await?;
            }
        }
        let is_drift = {
            let mut memory = self.memory.lock();
            // If this write is cut short, not even the earlier wish is known to hold.
            memory.applied.take_if(|applied| Some(*applied) != digest);
            memory.applied.is_some()
        };
        if is_drift && self.flags.drift == Drift::Report && !plan.is_empty() {
            let message =
                format!("the firewall was changed outside the cluster; a repair would {plan}");
            events.lasting_warning(subject(), "DriftDetected", &message);
            plan.withhold(|_| true);
        }
        for caution in plan.steps().flat_map(|step| &step.caution) {
            events.lasting_warning(subject(), "CreatingFirewall", caution);
        }
        let mut outcome = Outcome::default();
        while plan.apply_stage(&mut outcome).await.is_some() {}
        for step in outcome.done {
            match is_drift {
                true => events.warning(
                    subject(),
                    "DriftRepaired",
                    &format!("undid a change made outside the cluster: {step}"),
                ),
                false => events.normal(subject(), "UpdatedFirewall", &step.to_string()),
            }
        }
        if let Some((_, error)) = outcome.failed.pop() {
            return Err(error.into());
        }
        *self.memory.lock() = Memory { applied: digest, is_sweep_due: false };
        Ok(Next::Done)
    }

    fn exposed(&self, services: &[Arc<ServiceView>]) -> Vec<Exposed<ServiceView>> {
        let driver = self.context.provider.load_balancers();
        let exposed =
            |it: &Arc<ServiceView>| engine::exposed(driver.as_ref().map(|it| it.parser()), it);
        services.iter().map(exposed).collect()
    }

    /// The cache may lag, and only the whole list proves that no Service needs a port.
    async fn live_services(&self) -> Result<Vec<Arc<ServiceView>>, Failure> {
        let mut all = Vec::new();
        let keep = |it: Service| all.push(Arc::new(ServiceView::from(&it)));
        list_live(self.context.client.clone(), ListParams::default(), keep).await?;
        Ok(all)
    }
}

fn may_need_ports(change: &Change<ServiceView>) -> bool {
    change.old.iter().chain(&change.new).any(|service| service.kind != ServiceKind::Internal)
}

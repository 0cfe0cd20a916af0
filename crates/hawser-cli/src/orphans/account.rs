//! Finds the orphans, and has the controllers' own removal take one away.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use controller_kit::{Intent, Session};
use provider_sdk::{
    AnyAction, Audit, CloudBalancer, Fence, FormerOwner, Freshness, Inputs, NodeView, Outcome,
    Proposal, Provider, Status,
};
use tokio::time::Instant;

use super::{Orphan, verdict};
use crate::{holders::Holder, output::Progress, plan::Step};

pub(super) const PATIENCE: Duration = Duration::from_secs(600);
pub(super) const POLL: Duration = Duration::from_secs(1);
/// How long after the owners were read a write may still start.
const FRESH_FOR: Duration = Duration::from_secs(60);

pub(super) struct Account {
    pub(super) session: Session,
    pub(super) provider: Arc<dyn Provider>,
    pub(super) audit: Arc<dyn Audit>,
    /// It is open only while the steps of one removal run.
    pub(super) fence: Fence,
}

impl Account {
    pub(super) async fn orphans(
        &self,
        named: &[String],
        progress: &Progress,
    ) -> Result<Vec<Orphan>> {
        // The cloud comes first, so that whatever it shows was made for an object that is listed.
        let all = self.audit.balancers().await?;
        let (holders, nodes) = (Holder::all(&self.session).await?, self.session.list().await?);
        let is_proven = verdict::is_mark_proven(&all, &holders);
        let found: Vec<_> = all.iter().filter(|it| verdict::is_orphan(it, &holders)).collect();

        let (count, mut orphans) = (progress.counting("reading orphans".into()), Vec::new());
        for &balancer in &found {
            count(orphans.len(), found.len());
            let mut orphan = Orphan::new(balancer);
            orphan.fate.kept = obstacle(balancer, &all, &holders);
            if orphan.fate.kept.is_none() {
                let contents = self.audit.contents(balancer).await?;
                orphan.fate.kept = verdict::doubt(&contents, &nodes, is_proven).or_else(|| {
                    let unsure = balancer
                        .may_be_wanted
                        .map(|why| format!("{why}; if it is not wanted, give its ID"));
                    verdict::needs_naming(&contents)
                        .or(unsure)
                        .filter(|_| !named.contains(&orphan.id))
                });
                orphan.fate.owner = contents.former_owner.filter(|_| orphan.fate.kept.is_none());
            }
            if let Some(owner) = &orphan.fate.owner {
                let removal = self.removal(owner, &nodes).await?;
                orphan.fate.kept = refusal(&removal);
                if orphan.fate.kept.is_none() {
                    orphan.fate.steps =
                        removal.plan.steps().map(|it| Intent::from(it).into()).collect();
                }
            }
            orphans.push(orphan);
        }
        Ok(orphans)
    }

    /// Takes no step but those of `approved`, the orphans that the operator was asked about.
    pub(super) async fn delete(&self, orphan: &Orphan, approved: &[&Orphan]) -> Result<()> {
        let owner = orphan.fate.owner.as_ref().context("it has no owner to remove it for")?;
        let is_approved = |step: Step| approved.iter().any(|it| it.fate.steps.contains(&step));
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            let nodes = self.session.list().await?;
            let removal = self.removal(owner, &nodes).await?;
            if matches!(removal.status, Status::Busy(_) | Status::Waiting(_)) {
                tokio::time::sleep(POLL).await;
                continue;
            }
            let all = self.audit.balancers().await?;
            if removal.plan.is_empty() && all.iter().all(|it| it.id != orphan.id) {
                return Ok(());
            }
            if let Some(why) = refusal(&removal) {
                bail!("{why}");
            }
            if let Some(step) =
                removal.plan.steps().find(|it| !is_approved(Intent::from(*it).into()))
            {
                bail!("it would also {step}, which was not asked about");
            }
            for twin in twins(&orphan.balancer, &all) {
                ensure!(approved.iter().any(|it| it.id == twin.id), "{} would go with it", twin.id);
                let contents = self.audit.contents(twin).await?;
                // The mark was proven before the question, perhaps by backends that have gone since.
                if let Some(why) = verdict::doubt(&contents, &nodes, true) {
                    bail!("{why}");
                }
            }
            // The owners are read last, so that nothing comes between that and the writes.
            if let Some(why) = obstacle(&orphan.balancer, &all, &Holder::all(&self.session).await?)
            {
                bail!("{why}");
            }

            self.carry_out(removal).await?;
        }
        Err(unfinished())
    }

    /// One round of writes. The owners must have been read just now.
    pub(super) async fn carry_out(&self, mut removal: Proposal<AnyAction>) -> Result<()> {
        let mut outcome = Outcome::default();
        self.fence.open_until(Instant::now() + FRESH_FOR);
        while removal.plan.apply_stage(&mut outcome).await.is_some() {}
        self.fence.close();
        let mut failures =
            outcome.failed.into_iter().map(|(_, it)| controller_kit::Failure::from(it));
        if let Some(failure) = failures.find(|it| !it.is_routine()) {
            return Err(failure.into());
        }
        tokio::time::sleep(POLL).await;
        Ok(())
    }

    pub(super) async fn removal(
        &self,
        owner: &FormerOwner,
        nodes: &[Arc<NodeView>],
    ) -> Result<Proposal<AnyAction>> {
        let mut inputs = Inputs::default();
        inputs.nodes = nodes.into();
        let (parsed, target) = match owner.clone() {
            FormerOwner::Service(service, target) => {
                let driver =
                    self.provider.load_balancers().context("this cloud serves no Services")?;
                (driver.parse(service.into(), inputs.into()), target)
            }
            FormerOwner::Ingress(ingress, target) => {
                let driver = self.provider.ingresses().context("this cloud serves no Ingresses")?;
                (driver.parse(ingress.into(), inputs.into()), target)
            }
        };
        Ok(parsed.read(&target, Freshness::since(Instant::now())).await?(&target))
    }
}

pub(super) fn unfinished() -> anyhow::Error {
    anyhow::anyhow!(
        "the cloud has not finished in {} minutes; run this again",
        PATIENCE.as_secs() / 60
    )
}

/// A removal takes all that was made for its owner, so these stand or fall together.
fn twins<'a>(
    balancer: &'a CloudBalancer,
    all: &'a [CloudBalancer],
) -> impl Iterator<Item = &'a CloudBalancer> {
    all.iter().filter(|it| {
        it.id == balancer.id || (it.made_for.is_some() && it.made_for == balancer.made_for)
    })
}

/// What, of marks and of owners, stands against deleting the load balancer.
fn obstacle(balancer: &CloudBalancer, all: &[CloudBalancer], holders: &[Holder]) -> Option<String> {
    let own = |it: &CloudBalancer| match holders.iter().find(|holder| holder.points_at(it)) {
        Some(holder) => Some(format!("{} {} points at it", holder.kind, holder.key)),
        None if !it.is_marked => Some("it lacks this cluster's mark".into()),
        None => verdict::protection(it),
    };
    own(balancer).or_else(|| {
        twins(balancer, all).find_map(|twin| match twin.id == balancer.id {
            true => own(twin),
            false => Some(format!("{} would go with it, and {}", twin.id, own(twin)?)),
        })
    })
}

/// Why the provider would not remove all of it.
fn refusal(removal: &Proposal<AnyAction>) -> Option<String> {
    let mut reasons =
        removal.problems.iter().filter(|it| it.is_error() || it.reason == "LoadBalancerKept");
    let idle =
        || removal.plan.is_empty().then(|| "the cloud is busy with it, or it is gone".into());
    reasons.next().map(|it| it.message.clone()).or_else(idle)
}

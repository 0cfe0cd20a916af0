//! What the registry still says of load balancers that are gone, and that no controller will remove.

use anyhow::Result;
use engine::Changes;
use provider_sdk::{FormerOwner, Freshness, Frontend, Goal, IngressView, Query, Target};
use serde::Serialize;
use tokio::time::Instant;

use super::{Orphans, account::Account, verdict::Evidence};
use crate::{
    output::{Page, Tone},
    registry,
};

#[derive(Serialize)]
pub(super) struct StaleEntry {
    uid: String,
    object: String,
    load_balancer: String,
    dropped: bool,
}

impl Account<'_> {
    pub(super) async fn stale_entries(&self) -> Result<Vec<StaleEntry>> {
        self.stale_in(&self.evidence(self.audit.balancers().await?).await?).await
    }

    /// Drops the entries that the report shows, and those of the orphans that were deleted.
    pub(super) async fn forget(&self, report: &mut Orphans) -> Result<()> {
        let evidence = self.evidence(self.audit.balancers().await?).await?;
        let mut changes = Changes::new();
        let mut stale = self.stale_in(&evidence).await?;
        stale.retain(|entry| {
            report.stale_entries.iter().any(|it| it.is(entry))
                || report.orphans.iter().any(|it| it.fate.deleted && it.id == entry.load_balancer)
        });
        for StaleEntry { uid, load_balancer, .. } in &stale {
            let stored = || evidence.registry.entry(uid).cloned().unwrap_or_default();
            changes.entry(uid.clone()).or_insert_with(stored).balancers.remove(load_balancer);
        }
        registry::commit(self.settings, self.provider.clone(), &changes, &evidence.registry)
            .await?;
        for shown in &mut report.stale_entries {
            shown.dropped = stale.iter().any(|it| it.is(shown));
        }
        Ok(())
    }

    /// Only a look-up by ID, in an account that shows this cluster, says that one is gone.
    async fn stale_in(&self, evidence: &Evidence) -> Result<Vec<StaleEntry>> {
        let (nodes, mut stale) = (self.session.list().await?, Vec::new());
        for (uid, entry) in evidence.registry.entries() {
            let is_live = evidence.holders.iter().any(|it| it.uid == uid);
            for (id, holding) in &entry.balancers {
                if (is_live && !holding.released) || evidence.all.iter().any(|it| it.id == *id) {
                    continue;
                }
                let target = Target::new(Goal::Follow, Some(id));
                let stand_in = match entry.kind == IngressView::KIND {
                    true => FormerOwner::Ingress(Box::default(), target),
                    false => FormerOwner::Service(Box::default(), target),
                };
                let (driver, _) = self.parse(stand_in, &nodes)?;
                let found =
                    driver.find(&Query::Id(id.clone()), Freshness::since(Instant::now())).await?;
                if !found.is_empty() {
                    continue;
                }
                if stale.is_empty() && !driver.shows_cluster().await? {
                    return Ok(stale);
                }
                let (uid, object, load_balancer) = (uid.into(), entry.title(), id.clone());
                stale.push(StaleEntry { uid, object, load_balancer, dropped: false });
            }
        }
        Ok(stale)
    }
}

impl StaleEntry {
    fn is(&self, other: &Self) -> bool {
        self.uid == other.uid && self.load_balancer == other.load_balancer
    }

    pub(super) fn render(&self, page: &mut Page) {
        let Self { object, load_balancer, .. } = self;
        let text =
            format!("{load_balancer} of {object} is gone; --delete drops it from the registry");
        page.line(Tone::Plain, text);
    }
}

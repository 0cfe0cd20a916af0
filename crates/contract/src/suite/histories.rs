//! Properties of random histories. The seeds are fixed, so a failure comes again.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use super::{
    Annotations, Cloud, Setting,
    fixture::{BLOG, Fixture, Shape, WEB, run},
    kubernetes::CONSENT,
};

/// Set it to a number to try more seeds than a usual run can afford.
const SEEDS: &str = "HAWSER_SUITE_SEEDS";
const USUAL_SEEDS: u64 = 2;
const ROUNDS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Edit {
    Ports,
    Mutable,
    Join,
    Leave,
    Immutable,
    RemoveListener,
    DeleteByHand,
}

/// A round has some of these. Each of the next comes once in a history, in a round of its own.
const USUAL: [Edit; 4] = [Edit::Ports, Edit::Mutable, Edit::Join, Edit::Leave];
const RARE: [Edit; 3] = [Edit::Immutable, Edit::RemoveListener, Edit::DeleteByHand];

/// After each round of edits:
///
/// - the controller has taken the steps that a preview listed,
/// - a second preview lists none, and
/// - nothing has touched a load balancer that was made by hand, or another namespace's orphan.
pub async fn seeded_histories_go_as_previewed_and_touch_nothing_else<C: Cloud>() -> Result<()> {
    for seed in 0..std::env::var(SEEDS).map_or(Ok(USUAL_SEEDS), |it| it.parse())? {
        run::<C, _>("--v=4", async |it| {
            let (orphan, by_hand) = (it.serve(BLOG, &[]).await?.id, it.cloud.create_by_hand()?);
            it.kill();
            it.lose(BLOG).await?;
            let (random, shape) = (Rng::with_seed(seed), Shape::plain::<C>());
            let history = History { it, random, shape, machines: 2, others: [&orphan, &by_hand] };
            it.without_touching(&[&orphan, &by_hand], history.play()).await
        })
        .await
        .with_context(|| format!("with the seed {seed}"))?;
    }
    Ok(())
}

struct History<'a, C> {
    it: &'a Fixture<C>,
    random: Rng,
    /// What the edits so far ask for.
    shape: Shape,
    machines: u8,
    others: [&'a str; 2],
}

impl<C: Cloud> History<'_, C> {
    async fn play(mut self) -> Result<()> {
        self.it.create(WEB, &[]).await?;
        self.converge(true).await.context("at the creation")?;
        ensure!(!self.it.steps_taken()?.is_empty(), "the log shows no step, so none is compared");
        let mut rare: Vec<_> = (0..ROUNDS).map(|it| RARE.get(it)).collect();
        self.random.shuffle(&mut rare);
        for (round, rare) in (1..).zip(rare) {
            let mut edits: Vec<_> = USUAL.into_iter().filter(|_| self.random.bool()).collect();
            edits.extend(rare);
            for edit in &edits {
                self.make(*edit).await?;
            }
            self.converge(true).await.with_context(|| format!("in round {round}: {edits:?}"))?;
        }
        self.it.begin_deletion(WEB).await?;
        self.converge(false).await.context("at the deletion")
    }

    async fn make(&mut self, edit: Edit) -> Result<()> {
        let (it, Annotations { mutable, immutable, .. }) = (self.it, C::ANNOTATIONS);
        let (current, shape) = (it.published(WEB).await?, &mut self.shape);
        match edit {
            Edit::Ports => {
                shape.ports = (0..self.random.u8(1..=3)).map(|_| self.random.u16(80..84)).collect();
                it.set_ports(WEB, shape.ports.clone()).await
            }
            Edit::Mutable => {
                let value = switch(&mut shape.mutable, mutable);
                let is_removed = value == mutable.default && self.random.bool();
                it.annotate(WEB, &[(mutable.key, if is_removed { "" } else { value })]).await
            }
            Edit::Join => {
                self.machines += 1;
                shape.nodes.insert(self.machines);
                it.join(self.machines).await
            }
            Edit::Leave => match self.random.choice(shape.nodes.clone()) {
                Some(number) if shape.nodes.len() > 1 => {
                    shape.nodes.remove(&number);
                    it.leave(number).await
                }
                _ => Ok(()),
            },
            Edit::Immutable => {
                it.cloud.allow_replacement(&current.id)?;
                let value = switch(&mut shape.immutable, immutable);
                it.annotate(WEB, &[(immutable.key, value), (CONSENT, &current.id)]).await
            }
            // Some clouds have no load balancer without a listener.
            Edit::RemoveListener => match self.random.choice(&current.ports) {
                Some(port) if current.ports.len() > 1 => {
                    it.cloud.remove_listener(&current.id, *port)
                }
                _ => Ok(()),
            },
            Edit::DeleteByHand => it.cloud.delete_by_hand(&current.id),
        }
    }

    /// Starts a controller on the edits, and stops it once it has applied them.
    async fn converge(&self, exists: bool) -> Result<()> {
        let it = self.it;
        let (mut listed, known) = (it.preview().await?, it.steps_taken()?.len());
        it.restart()?;
        let own = match exists {
            true => Some(it.settles(WEB, &self.shape).await?.id),
            false => it.gone(WEB).await.map(|()| None)?,
        };
        it.kill();
        it.has_only(&self.others.into_iter().chain(own.as_deref()).collect::<Vec<_>>())?;

        let mut taken = it.steps_taken()?.split_off(known);
        listed.sort();
        taken.sort();
        ensure!(listed == taken, "the preview listed {listed:#?}, and the steps were {taken:#?}");
        let left = it.preview().await?;
        ensure!(left.is_empty(), "all is applied, and a new plan has {left:?}");
        Ok(())
    }
}

/// Gives a setting the value that it does not have.
fn switch(value: &mut String, setting: Setting) -> &'static str {
    let new =
        if value.eq_ignore_ascii_case(setting.other) { setting.default } else { setting.other };
    *value = new.to_lowercase();
    new
}

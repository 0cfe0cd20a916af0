//! Plays histories against all of a cloud's controllers. Once the faults stop, each must settle to
//! what a clean run makes of its final objects.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloud_sim::Mishap;
use e2e::{Landlord, invariants::Invariant};
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{
    Swept,
    history::{self, KEPT, Step, Wanted},
    run::{Edit, Run, patiently},
    snapshot::Snapshot,
};

/// `cargo xtask soak` sets the first seed, and for how long to go on to the next ones.
pub(super) const VARIABLES: [&str; 2] = ["HAWSER_SEED", "HAWSER_SOAK_SECONDS"];
const USUAL_SEEDS: u64 = 8;
const AT_ONCE: usize = 12;
/// Then a new API server starts, before the NodePorts run out.
const PER_API_SERVER: u64 = 96;
const SILENCE: Duration = Duration::from_millis(500);

pub(super) async fn play<C: Swept>() -> Result<()> {
    let [seed, seconds] =
        VARIABLES.map(|it| std::env::var(it).ok().map(|it| it.parse::<u64>()).transpose());
    let (seed, end) = (seed?, seconds?.map(|it| Instant::now() + Duration::from_secs(it)));
    let has_time = || end.is_none_or(|it| Instant::now() < it);
    let (first, count) = match (seed, end) {
        (None, None) => (0, USUAL_SEEDS),
        (Some(seed), None) => (seed, 1),
        (seed, Some(_)) => (seed.unwrap_or_default(), PER_API_SERVER),
    };
    let (mut played, mut steps) = (0, 0);
    let mut known = if seed.is_none() { KEPT } else { &[] };
    loop {
        let landlord = &Landlord::<C>::start(C::quick()).await?;
        let seeds =
            (played..played + count).map(|it| first.wrapping_add(it)).take_while(|_| has_time());
        let seeded = seeds.map(|seed| (Some(seed), history::from_seed::<C>(seed)));
        let all = std::mem::take(&mut known).iter().map(|it| (None, it.to_vec())).chain(seeded);
        let results = stream::iter(all).map(async |(seed, steps)| {
            let result = compare(landlord, &steps).await;
            if let Err(error) = &result {
                println!("A history failed on {}: {error:#}\nIts steps: &{steps:?}", C::NAME);
                seed.inspect(|it| {
                    println!("Again: cargo xtask soak --provider {} --seed {it}", C::NAME)
                });
            }
            (seed, steps.len(), result.is_ok())
        });
        let results: Vec<_> = results.buffer_unordered(AT_ONCE).collect().await;
        let failed = results.iter().filter(|(.., has_passed)| !has_passed).count();
        ensure!(failed == 0, "{failed} of {} histories failed", results.len());

        played += results.iter().filter(|(seed, ..)| seed.is_some()).count() as u64;
        steps += results.iter().map(|(_, steps, _)| steps).sum::<usize>();
        if end.is_none() || !has_time() {
            let kept = if seed.is_none() { KEPT.len() } else { 0 };
            println!(
                "{}: {played} histories from seed {first} and {kept} kept ones, {steps} steps",
                C::NAME
            );
            return Ok(());
        }
    }
}

async fn compare<C: Swept>(landlord: &Landlord<C>, steps: &[Step]) -> Result<()> {
    let clean = clean(landlord, steps).await.context("in the clean run")?;
    let mut run = Run::new(landlord, C::quick(), C::CONTROLLERS).await?;
    run.sweep_period = "2s";
    // It takes each edit as seen at once. Here one can come while a write for the last is under way.
    run.tenant.cluster.excuse(Invariant::NeverWider, "*");
    let result = async {
        let mut wanted = Wanted::at_first::<C>();
        apply(&run, wanted.whole()).await?;
        run.restart_all()?;
        for step in steps {
            take(&mut run, &mut wanted, *step).await.with_context(|| format!("at {step:?}"))?;
        }
        apply(&run, wanted.corrections()).await?;
        run.tenant.freeze("");
        run.tenant.cloud.heal();
        run.tenant.cloud.lag(Duration::ZERO);
        settles_to(&mut run, &clean).await
    }
    .await;
    run.end(result)
}

async fn clean<C: Swept>(landlord: &Landlord<C>, steps: &[Step]) -> Result<Snapshot> {
    let mut wanted = Wanted::at_first::<C>();
    steps.iter().for_each(|it| drop(wanted.follow(*it)));
    wanted.corrections();
    let mut run = Run::new(landlord, C::quick(), C::CONTROLLERS).await?;
    let result = async {
        for number in &wanted.destroyed {
            run.tenant.cloud.destroy(&run.machines[usize::from(number - 1)]);
        }
        apply(&run, wanted.whole()).await?;
        run.restart_all()?;
        run.settle().await
    }
    .await;
    run.end(result)
}

async fn apply<C: Swept>(run: &Run<'_, C>, edits: Vec<Edit>) -> Result<()> {
    for edit in &edits {
        run.edit(edit).await?;
    }
    Ok(())
}

/// Waits until the state is the clean one, and stays so with no write while sweeps pass over it.
async fn settles_to<C: Swept>(run: &mut Run<'_, C>, clean: &Snapshot) -> Result<()> {
    patiently(async || {
        let calls = run.calls();
        let (objects, found) = run.look().await?;
        found.check_is(clean)?;
        let mut before = run.turns()?;
        before.remove("node-controller");
        patiently(async || {
            let now = run.turns()?;
            let behind =
                before.iter().find(|(name, ended)| now[*name] < *ended + 2 * objects.keys_of(name));
            behind.map_or(Ok(()), |(name, _)| anyhow::bail!("{name} does not sweep"))
        })
        .await?;
        let writes = Vec::from_iter(run.writes_from(calls).iter().map(ToString::to_string));
        ensure!(writes.is_empty(), "it goes on writing: {writes:?}");
        run.look().await?.1.check_is(clean)
    })
    .await
}

fn pick<T>(all: impl IntoIterator<Item = T>, number: usize) -> Option<T> {
    let mut all = Vec::from_iter(all);
    number.checked_rem(all.len()).map(|at| all.swap_remove(at))
}

async fn take<C: Swept>(run: &mut Run<'_, C>, wanted: &mut Wanted, step: Step) -> Result<()> {
    let (testbed, cloud) = (&run.tenant, &run.tenant.cloud);
    let ours = |number| {
        pick(cloud.balancers().into_iter().filter(|it| !run.by_hand.contains(&it.id)), number)
    };
    // The console may be refused, as when a controller has just removed the same thing.
    match step {
        Step::Ordered => patiently(async || ours(0).map(drop).context("none is made")).await?,
        Step::Create(site) | Step::Gone(site) => {
            if let Some((kind, name)) = wanted.unwanted(site)
                && testbed.cluster.has(kind, name).await?
            {
                testbed.freeze("");
                let is_gone = async || Ok(!testbed.cluster.has(kind, name).await?);
                patiently(async || {
                    is_gone().await.and_then(|it: bool| it.then_some(()).context("it is not gone"))
                })
                .await?;
            }
        }
        Step::RemoveListener(number) => {
            ours(number).and_then(|it| cloud.remove_listener(&it, *it.ports.first()? as u16).ok());
        }
        Step::DeleteBalancer(number) => drop(ours(number).map(|it| cloud.delete_balancer(&it))),
        Step::ClosePort(number) => {
            drop(pick(cloud.open_ports(), number).map(|it| cloud.close_port(it)))
        }
        Step::StrayRoute(range) => drop(run.edit(&Edit::Route { range, machine: 1 }).await),
        Step::Throttle(calls) => {
            testbed.fail("", "/", calls, Mishap::Refuse(C::THROTTLED.0, C::THROTTLED.1))
        }
        Step::FailCalls(calls) => {
            testbed.fail("", "/", calls, Mishap::Refuse(500, "InternalError"))
        }
        Step::LoseReplies(writes) => {
            ["POST", "PUT", "DELETE"]
                .into_iter()
                .for_each(|it| testbed.fail(it, "/", writes, Mishap::LoseReply));
        }
        Step::Lag(milliseconds) => {
            cloud.lag(Duration::from_millis(milliseconds));
            run.hiding = run.hiding.max(Duration::from_millis(milliseconds));
        }
        Step::Freeze(resource) => testbed.freeze(resource),
        Step::Restart(controller) => {
            run.kill(controller);
            // A leader that comes while its predecessor's order is hidden may leave a spare, as documented.
            tokio::time::sleep(run.hiding).await;
            run.restart(controller)?;
        }
        Step::Wait(calls) => {
            let (mut seen, mut heard_at) = (run.calls(), Instant::now());
            let enough = seen + calls;
            while seen < enough && heard_at.elapsed() < SILENCE {
                tokio::time::sleep(Duration::from_millis(20)).await;
                if std::mem::replace(&mut seen, run.calls()) != seen {
                    heard_at = Instant::now();
                }
            }
        }
        _ => {}
    }
    apply(run, wanted.follow(step)).await
}

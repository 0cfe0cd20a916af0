//! Plays histories against all of a cloud's controllers. Once the faults stop, each must settle to
//! what a clean run makes of its final objects.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cloud_sim::Mishap;
use contract::on_paused_time;
use e2e::invariants::Invariant;
use tokio::time::Instant;

use super::{
    Swept,
    history::{self, KEPT, Step, Wanted},
    run::{Edit, Run, patiently},
    snapshot::Snapshot,
};

/// `cargo xtask soak` sets the first seed, and for how long to go on to the next ones.
const VARIABLES: [&str; 2] = ["HAWSER_SEED", "HAWSER_SOAK_SECONDS"];
const USUAL_SEEDS: u64 = 8;
const SILENCE: Duration = Duration::from_millis(500);

pub(super) fn play<C: Swept>() -> Result<()> {
    let [seed, seconds] =
        VARIABLES.map(|it| std::env::var(it).ok().map(|it| it.parse::<u64>()).transpose());
    let (seed, end) = (seed?, seconds?.map(|it| Instant::now() + Duration::from_secs(it)));
    let (first, count) = match (seed, end) {
        (None, None) => (0, USUAL_SEEDS),
        (Some(seed), None) => (seed, 1),
        (seed, Some(_)) => (seed.unwrap_or_default(), u64::MAX),
    };
    let seeds = (0..count).take_while(|_| end.is_none_or(|it| Instant::now() < it));
    let seeded = seeds.map(|it| first.wrapping_add(it));
    let seeded = seeded.map(|seed| (Some(seed), history::from_seed::<C>(seed)));
    let kept = if seed.is_none() { KEPT } else { &[] };
    let (mut played, mut all_steps, mut failed) = (0, 0, 0);
    for (seed, steps) in kept.iter().map(|it| (None, it.to_vec())).chain(seeded) {
        (played, all_steps) = (played + 1, all_steps + steps.len());
        if let Err(error) = compare::<C>(&steps) {
            failed += 1;
            println!("A history failed on {}: {error:#}\nIts steps: &{steps:?}", C::NAME);
            seed.inspect(|it| {
                println!("Again: cargo xtask soak --provider {} --seed {it}", C::NAME)
            });
        }
    }
    ensure!(failed == 0, "{failed} of {played} histories failed");
    let kept = kept.len();
    println!(
        "{}: {played} histories from seed {first}, {kept} of them kept, {all_steps} steps",
        C::NAME
    );
    Ok(())
}

fn compare<C: Swept>(steps: &[Step]) -> Result<()> {
    let clean = on_paused_time(clean::<C>(steps)).context("in the clean run")?;
    on_paused_time(troubled::<C>(steps, &clean))
}

async fn troubled<C: Swept>(steps: &[Step], clean: &Snapshot) -> Result<()> {
    let mut run = Run::<C>::new(C::quick(), C::CONTROLLERS).await?;
    run.sweep_period = "2s";
    // It takes each edit as seen at once. Here one can come while a write for the last is under way.
    run.testbed.cluster.excuse(Invariant::NeverWider, "*");
    let result = async {
        let mut wanted = Wanted::at_first::<C>();
        apply(&run, wanted.whole()).await?;
        run.restart_all()?;
        for step in steps {
            take(&mut run, &mut wanted, *step).await.with_context(|| format!("at {step:?}"))?;
        }
        apply(&run, wanted.corrections()).await?;
        run.testbed.cluster.api()?.hold_back("");
        run.testbed.cloud.heal();
        run.testbed.cloud.lag(Duration::ZERO);
        settles_to(&mut run, clean).await
    }
    .await;
    run.end(result)
}

async fn clean<C: Swept>(steps: &[Step]) -> Result<Snapshot> {
    let mut wanted = Wanted::at_first::<C>();
    steps.iter().for_each(|it| drop(wanted.follow(*it)));
    wanted.corrections();
    let mut run = Run::<C>::new(C::quick(), C::CONTROLLERS).await?;
    let result = async {
        for number in &wanted.destroyed {
            run.testbed.cloud.destroy(&run.machines[usize::from(number - 1)]);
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
        let (objects, found) = run.read().await?;
        found.check_is(clean)?;
        let mut before = run.reconciles()?;
        before.remove("node-controller");
        patiently(async || {
            let now = run.reconciles()?;
            let behind =
                before.iter().find(|(name, ended)| now[*name] < *ended + 2 * objects.keys_of(name));
            behind.map_or(Ok(()), |(name, _)| anyhow::bail!("{name} does not sweep"))
        })
        .await?;
        let writes = Vec::from_iter(run.writes_from(calls).iter().map(ToString::to_string));
        ensure!(writes.is_empty(), "it goes on writing: {writes:?}");
        run.read().await?.1.check_is(clean)
    })
    .await
}

fn pick<T>(all: impl IntoIterator<Item = T>, number: usize) -> Option<T> {
    let mut all = Vec::from_iter(all);
    number.checked_rem(all.len()).map(|at| all.swap_remove(at))
}

async fn take<C: Swept>(run: &mut Run<'_, C>, wanted: &mut Wanted, step: Step) -> Result<()> {
    let (testbed, cloud) = (&run.testbed, &run.testbed.cloud);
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
                testbed.cluster.api()?.hold_back("");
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
        Step::Freeze(resource) => testbed.cluster.api()?.hold_back(resource),
        Step::Restart(controller) => {
            run.kill(controller);
            // A leader that comes while its predecessor's create is hidden may leave a spare, as documented.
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

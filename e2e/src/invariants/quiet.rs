//! A settled system makes no write: none that changes nothing, and none that goes round in circles.

use std::collections::{HashMap, HashSet};

use cloud_sim::journal::Cause;

use super::{Invariant::Quiet, Revision, Violation, parts::Past};

/// A write can be made twice for one reason, as when a listener is deleted and made again.
const A_CIRCLE: usize = 3;

pub(super) fn needless_writes(past: &Past) -> Vec<Violation> {
    to_the_cloud(past).into_iter().chain(to_the_cluster(past)).collect()
}

fn to_the_cloud(past: &Past) -> Vec<Violation> {
    let edits = past.history.revisions.iter().filter(|it| !it.is_by_controller).map(|it| it.at);
    let mut news = Vec::from_iter(edits.chain(past.history.settings.iter().map(|it| it.at)));
    news.sort_unstable();
    let (mut found, mut counts, mut tokens) = (Vec::new(), HashMap::new(), HashSet::new());
    // After a fault or an edit by hand, a controller can act once on what is no longer so.
    let (mut heard, mut may_be_misled) = (0, false);
    for (step, entry) in past.steps.iter().enumerate() {
        let so_far = news.partition_point(|it| *it <= entry.at);
        if std::mem::replace(&mut heard, so_far) < so_far || !past.is_write(step) {
            counts.clear();
        }
        let Cause::Write { call, body, status: 200..=204 } = &entry.cause else {
            may_be_misled |=
                step > 0 && !past.is_write(step) || matches!(entry.cause, Cause::Fault);
            continue;
        };
        let mut body = body.clone();
        let token = body.as_object_mut().and_then(|it| it.remove("ClientToken"));
        // To send a token again is to ask what became of the first call.
        let is_a_question = token.is_some_and(|it| !tokens.insert(it.to_string()));
        let (made, idle): &mut (usize, usize) = counts.entry(format!("{call} {body}")).or_default();
        let is_struck =
            past.steps[..step].last().is_some_and(|it| matches!(it.cause, Cause::Fault));
        let is_idle = entry.changes.is_empty() && !is_a_question && !is_struck;
        *made += usize::from(!is_a_question && !is_struck);
        *idle += usize::from(is_idle);
        let fault = if is_idle && *idle > usize::from(may_be_misled) {
            "changed nothing"
        } else if *made == A_CIRCLE {
            "was made for the third time, with no edit, fault or restart in between"
        } else {
            continue;
        };
        found.push(Quiet.broken(call, format!("entry {step} {fault}")));
    }
    found
}

fn to_the_cluster<'a>(past: &'a Past) -> impl Iterator<Item = Violation> + 'a {
    let is_idle = |run: &&[&Revision]| {
        run[1..].iter().all(|it| it.is_by_controller && it.version() == run[0].version())
    };
    past.owners.iter().filter_map(move |owner| {
        let patch = &owner.revisions.windows(A_CIRCLE + 1).find(is_idle)?[1].request;
        Some(
            Quiet.broken(
                owner.name,
                format!("it was patched again and again to no effect: {patch}"),
            ),
        )
    })
}

//! Which load balancers the firewall admits traffic from.

use std::sync::Arc;

use provider_sdk::{Claim, Exposed, Frontend, Parser};

use crate::{Baseline, Record};

/// The object with its load balancers.
pub fn exposed<O: Frontend>(parser: Option<&dyn Parser<O>>, object: &Arc<O>) -> Exposed<O> {
    let balancers = parser.map(|parser| balancers(parser, object)).unwrap_or_default();
    Exposed::new(object.clone(), balancers)
}

fn balancers<O: Frontend>(parser: &dyn Parser<O>, object: &O) -> Vec<(String, bool)> {
    let (declared, is_managed) = (parser.declared(object), parser.claim(object) == Claim::Managed);
    let named = declared.hints.first().or(declared.reference.as_ref());
    let Some(record) = Record::of(object, &declared.settings).filter(|_| is_managed) else {
        // The vendor's CCM runs it, or nobody does.
        return Vec::from_iter(
            named.filter(|_| parser.serves(object)).map(|id| (id.clone(), is_managed)),
        );
    };
    let baseline = record.baseline(&declared.settings);
    // One that is still being made gets its rules in one write, when it is done.
    if object.head().addresses.is_empty() && record.state.baseline().is_none() {
        return Vec::new();
    }
    let id = record.state.id().or(named.map(String::as_str).filter(|_| baseline == Baseline::Held));
    let current = id.map(|id| (id.to_owned(), baseline == Baseline::Applied));
    current.into_iter().chain(record.state.other().map(|id| (id.to_owned(), false))).collect()
}

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use provider_sdk::{CloudError, ErrorKind};
use serde_json::Value;

const MOST_PAGES: usize = 1000;
const MOST_ITEMS: usize = 100_000;

/// Stops a list that is not going to end, before it has used up the quota or the memory.
pub struct Pages {
    action: &'static str,
    hasher: RandomState,
    seen: HashSet<u64>,
    items: usize,
}

impl Pages {
    pub fn of(action: &'static str) -> Self {
        Self { action, hasher: RandomState::new(), seen: HashSet::new(), items: 0 }
    }

    /// The number of the page to ask for, from 1.
    pub fn number(&self) -> usize {
        self.seen.len() + 1
    }

    /// Notes a page that promises another. `token` is empty where pages are numbered.
    pub fn advance(&mut self, items: &[Value], token: &str) -> Result<(), CloudError> {
        // A filter can leave several pages empty, and only their tokens tell those apart.
        let digest = self.hasher.hash_one((items, items.is_empty().then_some(token)));
        self.items += items.len();
        let why = if !self.seen.insert(digest) {
            "a page came twice".to_owned()
        } else if self.seen.len() >= MOST_PAGES || self.items >= MOST_ITEMS {
            format!("it passes {MOST_PAGES} pages or {MOST_ITEMS} items")
        } else {
            return Ok(());
        };
        let message = format!("the list does not end: {why}");
        Err(CloudError::new(ErrorKind::Transient, message).with_action(self.action))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of the page at which the list is given up.
    fn stops_at(page: impl Fn(usize) -> (Vec<Value>, String)) -> usize {
        let mut pages = Pages::of("List");
        let is_refused = |number: &usize| {
            let (items, token) = page(*number);
            pages.advance(&items, &token).is_err()
        };
        (1..5000).find(is_refused).unwrap()
    }

    #[test]
    fn gives_up_on_a_repeat_and_at_either_limit() {
        assert_eq!(stops_at(|n| (vec![(n % 3).into()], n.to_string())), 4);
        assert_eq!(stops_at(|_| (vec![], "same".into())), 2);
        assert_eq!(stops_at(|n| (vec![], n.to_string())), MOST_PAGES);
        assert_eq!(stops_at(|n| (vec![n.into(); 1000], String::new())), 100);
    }
}

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use provider_sdk::{CloudError, ErrorKind, Priority};
use tokio::time::Instant;

const SHORTEST_GAP: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// Reads by ID within this long of each other count as one burst.
const BURST: Duration = Duration::from_secs(2);

/// One kind of cloud resource that can be listed in bulk and read by ID.
#[async_trait]
pub trait Source: Send + Sync {
    type Id: Ord + Clone + Send + Sync;
    type Item: Send + Sync;
    const PAGE_SIZE: usize;

    fn id(item: &Self::Item) -> Self::Id;
    async fn list(&self) -> Result<Vec<Self::Item>, CloudError>;
    /// `None` only if the cloud itself says that there is no such resource.
    async fn get(&self, id: &Self::Id) -> Result<Option<Self::Item>, CloudError>;
}

/// Lets many reconciles share their reads, so that reads grow with pages and not with objects.
///
/// Each caller says how fresh an answer must be. Any read that began at or after that moment
/// serves it, and so does the reply to one of our own writes.
pub struct Inventory<S: Source> {
    source: S,
    known: Mutex<Known<S>>,
    /// Held while listing, so that there is one list at a time.
    listing: tokio::sync::Mutex<Pacing>,
}

struct Known<S: Source> {
    entries: BTreeMap<S::Id, Entry<S::Item>>,
    listed_at: Option<Instant>,
    recent_gets: VecDeque<Instant>,
}

struct Entry<T> {
    /// `None` records a confirmed absence.
    item: Option<Arc<T>>,
    /// When the read began, or `None` if the entry is known to be out of date.
    read_at: Option<Instant>,
    /// A read that began before this would undo what we have learned since.
    learned_at: Instant,
}

struct Pacing {
    gap: Duration,
    last: Option<(Instant, Result<(), CloudError>)>,
}

impl<S: Source> Inventory<S> {
    pub fn new(source: S) -> Self {
        let known =
            Known { entries: BTreeMap::new(), listed_at: None, recent_gets: VecDeque::new() };
        let pacing = Pacing { gap: SHORTEST_GAP, last: None };
        Self { source, known: Mutex::new(known), listing: tokio::sync::Mutex::new(pacing) }
    }

    /// Everything in the account. Pages shift while they are read, so a miss proves nothing.
    pub async fn all(&self, as_of: Instant) -> Result<Vec<Arc<S::Item>>, CloudError> {
        self.list(as_of).await?;
        Ok(self.cached())
    }

    /// What earlier reads showed, however old. It costs no call.
    pub fn cached(&self) -> Vec<Arc<S::Item>> {
        self.known.lock().entries.values().filter_map(|entry| entry.item.clone()).collect()
    }

    /// The answer for `id`, if one is at hand that is fresh enough. It costs no call.
    pub fn peek(&self, id: &S::Id, as_of: Instant) -> Option<Option<Arc<S::Item>>> {
        let known = self.known.lock();
        let entry = known.entries.get(id)?;
        (entry.read_at >= Some(as_of)).then(|| entry.item.clone())
    }

    /// One resource. `None` means that the cloud, asked by ID, said that it does not exist.
    pub async fn get(
        &self,
        id: &S::Id,
        as_of: Instant,
    ) -> Result<Option<Arc<S::Item>>, CloudError> {
        if self.peek(id, as_of).is_none() && self.listing_is_cheaper() {
            self.list(as_of).await?;
        }
        if let Some(answer) = self.peek(id, as_of) {
            return Ok(answer);
        }
        let began = Instant::now();
        let item = self.source.get(id).await?.map(Arc::new);
        Ok(self.known.lock().learn(id.clone(), item, began))
    }

    /// One resource as it was last read or written, which is read again only if that is in doubt.
    pub async fn latest(&self, id: &S::Id) -> Result<Option<Arc<S::Item>>, CloudError> {
        let read_at = self.known.lock().entries.get(id).and_then(|entry| entry.read_at);
        self.get(id, read_at.unwrap_or_else(Instant::now)).await
    }

    /// How many calls a list takes, as far as is known.
    pub fn pages(&self) -> usize {
        self.known.lock().entries.len().div_ceil(S::PAGE_SIZE).max(1)
    }

    /// Notes the reply to a write.
    pub fn put(&self, item: S::Item) {
        self.known.lock().learn(S::id(&item), Some(Arc::new(item)), Instant::now());
    }

    /// Notes a deletion.
    pub fn remove(&self, id: &S::Id) {
        self.known.lock().learn(id.clone(), None, Instant::now());
    }

    /// Notes the effect of a write whose reply has no body.
    pub fn amend(&self, id: &S::Id, change: impl FnOnce(&mut S::Item))
    where
        S::Item: Clone,
    {
        if let Some(Entry { item: Some(item), learned_at, .. }) =
            self.known.lock().entries.get_mut(id)
        {
            change(Arc::make_mut(item));
            *learned_at = Instant::now();
        }
    }

    /// Makes the next caller read again, after a write whose effect is not known.
    pub fn invalidate(&self, id: &S::Id) {
        if let Some(entry) = self.known.lock().entries.get_mut(id) {
            entry.read_at = None;
            entry.learned_at = Instant::now();
        }
    }

    /// Reads by ID until a burst of them has cost as much as a list, which is never worse than
    /// twice the best choice. A sweep wants everything, so it lists at once.
    fn listing_is_cheaper(&self) -> bool {
        let pages = self.pages();
        let mut known = self.known.lock();
        known.recent_gets.retain(|sent| sent.elapsed() < BURST);
        let sweep = Priority::current() == Priority::Background && pages == 1;
        let list = sweep || known.listed_at.is_none() || known.recent_gets.len() >= pages;
        if known.recent_gets.len() >= pages {
            known.recent_gets.pop_front();
        }
        known.recent_gets.push_back(Instant::now());
        list
    }

    async fn list(&self, as_of: Instant) -> Result<(), CloudError> {
        let is_fresh = || self.known.lock().listed_at >= Some(as_of);
        if is_fresh() {
            return Ok(());
        }
        let asked = Instant::now();
        let mut pacing = self.listing.lock().await;
        if is_fresh() {
            return Ok(());
        }
        match pacing.last.clone() {
            // The budget may have refused a sweep and still have room for this caller.
            Some((_, Err(error))) if error.kind() == ErrorKind::Throttled => {}
            // Whoever queued behind a failed list shares its error instead of repeating it.
            Some((ended, Err(error))) if ended >= asked => return Err(error),
            // While callers keep coming, lists move apart, so that each serves more of them.
            Some((ended, _)) if ended.elapsed() < pacing.gap * 2 => {
                tokio::time::sleep(pacing.gap.saturating_sub(ended.elapsed())).await;
                pacing.gap = (pacing.gap * 2).min(LONGEST_GAP);
            }
            _ => pacing.gap = SHORTEST_GAP,
        }
        let began = Instant::now();
        let result = self.source.list().await.map(|items| self.known.lock().replace(items, began));
        pacing.last = Some((Instant::now(), result.clone()));
        result
    }
}

impl<S: Source> Known<S> {
    /// Stores what a read that started at `began` showed, and returns the best knowledge.
    fn learn(
        &mut self,
        id: S::Id,
        item: Option<Arc<S::Item>>,
        began: Instant,
    ) -> Option<Arc<S::Item>> {
        if let Some(newer) = self.entries.get(&id).filter(|entry| entry.learned_at > began) {
            return if newer.read_at.is_some() { newer.item.clone() } else { item };
        }
        self.entries
            .insert(id, Entry { item: item.clone(), read_at: Some(began), learned_at: began });
        item
    }

    fn replace(&mut self, items: Vec<S::Item>, began: Instant) {
        self.entries.retain(|_, entry| entry.learned_at > began);
        for item in items {
            self.learn(S::id(&item), Some(Arc::new(item)), began);
        }
        self.listed_at = Some(began);
    }
}

#[cfg(test)]
mod tests {
    use tokio::{sync::Semaphore, task::JoinSet};

    use super::*;

    type Item = (u32, &'static str);

    /// Holds the items 0 to 9, and leaves 9 out of its lists. A list ends when it gets a permit.
    struct Shelf {
        calls: Mutex<Vec<&'static str>>,
        permits: Semaphore,
    }

    #[async_trait]
    impl Source for Shelf {
        type Id = u32;
        type Item = Item;
        const PAGE_SIZE: usize = 100;

        fn id(item: &Item) -> u32 {
            item.0
        }

        async fn list(&self) -> Result<Vec<Item>, CloudError> {
            self.calls.lock().push("list");
            let down = |_| CloudError::new(ErrorKind::Transient, "down");
            self.permits.acquire().await.map_err(down)?.forget();
            Ok((0..9).map(|id| (id, "read")).collect())
        }

        async fn get(&self, id: &u32) -> Result<Option<Item>, CloudError> {
            self.calls.lock().push("get");
            Ok((*id < 10).then_some((*id, "read")))
        }
    }

    fn inventory(permits: usize) -> Arc<Inventory<Shelf>> {
        Arc::new(Inventory::new(Shelf {
            calls: Mutex::default(),
            permits: Semaphore::new(permits),
        }))
    }

    /// Starts a read of each of the items 0 to 8, and returns once all wait for the first's list.
    async fn crowd(inventory: &Arc<Inventory<Shelf>>) -> JoinSet<Result<Item, CloudError>> {
        let (mut readers, as_of) = (JoinSet::new(), Instant::now());
        for id in 0..9 {
            let inventory = inventory.clone();
            readers.spawn(async move { Ok(*inventory.get(&id, as_of).await?.unwrap()) });
        }
        tokio::task::yield_now().await;
        readers
    }

    #[tokio::test]
    async fn one_list_serves_a_crowd_and_does_not_undo_a_later_write() {
        let inventory = inventory(0);
        let readers = crowd(&inventory).await;
        inventory.put((3, "written"));
        inventory.source.permits.add_permits(1);
        let items: Vec<_> = readers.join_all().await.into_iter().map(Result::unwrap).collect();
        assert!(items.contains(&(3, "written")) && items.contains(&(4, "read")));
        assert_eq!(*inventory.source.calls.lock(), ["list"]);
    }

    #[tokio::test]
    async fn a_crowd_shares_one_failure() {
        let inventory = inventory(0);
        let readers = crowd(&inventory).await;
        inventory.source.permits.close();
        assert!(readers.join_all().await.iter().all(Result::is_err));
        assert_eq!(*inventory.source.calls.lock(), ["list"]);
    }

    #[tokio::test]
    async fn a_miss_in_the_list_is_checked_by_id() {
        let (inventory, as_of) = (inventory(9), Instant::now());
        assert!(inventory.get(&9, as_of).await.unwrap().is_some());
        assert!(inventory.get(&10, as_of).await.unwrap().is_none());
        assert!(inventory.get(&10, as_of).await.unwrap().is_none());
        assert_eq!(*inventory.source.calls.lock(), ["list", "get", "get"]);
    }

    #[tokio::test]
    async fn a_lone_reader_and_an_invalidated_entry_read_by_id() {
        let (inventory, as_of) = (inventory(9), Instant::now());
        inventory.all(as_of).await.unwrap();
        inventory.get(&1, Instant::now()).await.unwrap();
        inventory.invalidate(&2);
        inventory.get(&2, as_of).await.unwrap();
        assert_eq!(*inventory.source.calls.lock(), ["list", "get", "get"]);
    }
}

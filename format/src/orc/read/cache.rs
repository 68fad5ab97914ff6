//! Keeps parsed and expanded parts of files, which never change.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

/// What an item costs beside its own bytes.
const ITEM_BYTES: usize = 160;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    StripeFooter,
    RowIndex(u32),
    BloomFilters(u32),
    Dictionary(u32),
    /// By its offset in the file.
    Chunk(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// Never reused in a process, so a new file at an old path cannot get the old one's parts.
    pub file: u64,
    pub stripe: usize,
    pub part: Part,
}

pub type Item = Arc<dyn Any + Send + Sync>;

/// Stripe footers, row indexes, dictionaries and the expanded chunks of selective reads, shared by
/// any number of files. Its items last as long as their [`OrcFile`](super::OrcFile) is reused.
pub struct Cache {
    budget_bytes: usize,
    generations: Mutex<Generations>,
}

/// An item that is used joins the young. When they fill half the budget, they replace the old.
#[derive(Default)]
struct Generations {
    young: HashMap<Key, (Item, usize)>,
    young_bytes: usize,
    old: HashMap<Key, (Item, usize)>,
}

impl Cache {
    /// A cache that holds at most `budget_bytes`.
    pub fn new(budget_bytes: usize) -> Self {
        Self { budget_bytes, generations: Mutex::default() }
    }

    pub(super) fn get(&self, key: Key) -> Option<Item> {
        let mut generations = self.generations.lock();
        if let Some((item, _)) = generations.young.get(&key) {
            return Some(item.clone());
        }
        let (item, size_bytes) = generations.old.remove(&key)?;
        drop(generations);
        self.insert(key, item.clone(), size_bytes);
        Some(item)
    }

    pub(super) fn insert(&self, key: Key, item: Item, size_bytes: usize) {
        let (cost, half) = (size_bytes + ITEM_BYTES, self.budget_bytes / 2);
        if cost > half {
            return;
        }
        let mut generations = self.generations.lock();
        let dropped = (generations.young_bytes + cost > half).then(|| {
            let young = std::mem::take(&mut generations.young);
            generations.young_bytes = 0;
            std::mem::replace(&mut generations.old, young)
        });
        generations.young_bytes += cost;
        generations.young.insert(key, (item, size_bytes));
        // Free the old items outside the lock.
        drop(generations);
        drop(dropped);
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cache({} bytes)", self.budget_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_item_in_use_outlives_the_others_within_the_budget() {
        let cache = Cache::new(10 * (1000 + ITEM_BYTES));
        let key = |offset| Key { file: 0, stripe: 0, part: Part::Chunk(offset) };
        for offset in 0..100 {
            cache.insert(key(offset), Arc::new(()), 1000);
            assert!(cache.get(key(0)).is_some());
        }
        let generations = cache.generations.lock();
        assert!(generations.young.len() + generations.old.len() <= 10);
    }
}

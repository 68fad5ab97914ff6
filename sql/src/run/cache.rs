//! The results cache.
//!
//! A key names the last commit of everything that the query read, so an entry is never stale. It
//! only stops being asked for, and is pushed out by newer ones.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use parking_lot::Mutex;
use skep::{Result, TableId, Version};

const MAX_ENTRIES: usize = 256;

#[derive(Clone, PartialEq)]
pub(crate) struct CacheKey {
    pub query: String,
    pub database: String,
    pub tables: Vec<(TableId, Version)>,
}

struct Entry {
    key: CacheKey,
    batches: Arc<[RecordBatch]>,
    size_bytes: usize,
}

#[derive(Clone)]
pub(crate) struct ResultsCache {
    /// The most recently used is last.
    entries: Arc<Mutex<VecDeque<Entry>>>,
    budget_bytes: usize,
}

impl ResultsCache {
    pub(crate) fn new(budget_bytes: usize) -> Self {
        Self { entries: Arc::default(), budget_bytes }
    }

    pub(crate) fn get(&self, key: &CacheKey) -> Option<Arc<[RecordBatch]>> {
        let mut entries = self.entries.lock();
        let position = entries.iter().position(|entry| entry.key == *key)?;
        let entry = entries.remove(position)?;
        let batches = entry.batches.clone();
        entries.push_back(entry);
        Some(batches)
    }

    /// Passes the batches on, and keeps them if they all arrive and fit.
    pub(crate) fn fill<I: Iterator<Item = Result<RecordBatch>>>(
        &self,
        key: CacheKey,
        mut batches: I,
    ) -> impl Iterator<Item = Result<RecordBatch>> + use<I> {
        let (cache, mut kept, mut size_bytes) = (self.clone(), Some(Vec::new()), 0);
        std::iter::from_fn(move || {
            let next = batches.next();
            kept = kept.take().and_then(|mut kept| match &next {
                Some(Ok(batch)) => {
                    size_bytes += batch.get_array_memory_size();
                    kept.push(batch.clone());
                    (size_bytes <= cache.budget_bytes).then_some(kept)
                }
                Some(Err(_)) => None,
                None => {
                    cache.insert(Entry { key: key.clone(), batches: kept.into(), size_bytes });
                    None
                }
            });
            next
        })
    }

    fn insert(&self, new: Entry) {
        let mut entries = self.entries.lock();
        entries.retain(|old| old.key.query != new.key.query);
        entries.push_back(new);
        let size_bytes =
            |entries: &VecDeque<Entry>| entries.iter().map(|e| e.size_bytes).sum::<usize>();
        while entries.len() > MAX_ENTRIES || size_bytes(&entries) > self.budget_bytes {
            entries.pop_front();
        }
    }
}

//! What a transaction has done so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use skep_format::index::hash_key;
use skep_table::{MemoryWrite, OwnWrites, TableView};
use skep_txn::{TableEntry, Tombstone, Tombstones, UpdateImages, WriteCounts};
use skep_types::{DatabaseDefinition, IndexId, TableId, WriteId};

use crate::plain::FileWork;

/// Past this many, a transaction's keys are compared by inspection and not by their hashes.
const MAX_KEY_HASHES: usize = 8192;

#[derive(Clone, Default)]
pub(crate) struct Work {
    pub tables: BTreeMap<TableId, Arc<TableWork>>,
    /// By folded name.
    pub created_databases: BTreeMap<String, DatabaseDefinition>,
    /// The folded names of committed databases.
    pub dropped_databases: BTreeSet<String>,
    pub files: Arc<FileWork>,
}

impl Work {
    pub fn live_entries(&self) -> impl Iterator<Item = &TableEntry> {
        self.tables.values().filter(|work| !work.dropped).map(|work| &work.view.entry)
    }
}

#[derive(Clone)]
pub(crate) struct TableWork {
    /// The table with these changes.
    pub view: TableView,
    pub created: bool,
    pub redefined: bool,
    pub dropped: bool,
    pub dropped_indexes: Vec<IndexId>,
    /// The durable write ids that it has files under.
    pub write_ids: Vec<WriteId>,
    /// The last of those, if it wrote a delta, which delete events can then be the twin of.
    pub last_delta: Option<WriteId>,
    /// The live rows in memory as they would commit. `None` if they have changed since they were one write.
    pub packed: Option<Vec<MemoryWrite>>,
    /// The partitions that it made, or added rows to.
    pub extended: BTreeSet<String>,
    /// The hashes of the primary keys that it added or buried, unless there are too many.
    pub key_hashes: Option<Vec<u64>>,
    pub tombstones: Tombstones,
    pub operations: Vec<&'static str>,
    pub counts: WriteCounts,
    pub updates: UpdateImages,
}

impl TableWork {
    pub fn new(view: TableView) -> Self {
        Self {
            view,
            created: false,
            redefined: false,
            dropped: false,
            dropped_indexes: Vec::new(),
            write_ids: Vec::new(),
            last_delta: None,
            packed: Some(Vec::new()),
            extended: BTreeSet::new(),
            key_hashes: Some(Vec::new()),
            tombstones: Tombstones::default(),
            operations: Vec::new(),
            counts: WriteCounts::default(),
            updates: UpdateImages::default(),
        }
    }

    pub fn own_mut(&mut self) -> &mut OwnWrites {
        Arc::make_mut(&mut self.view.own)
    }

    pub fn redefine(&mut self, entry: TableEntry) {
        self.view = self.view.with_own(entry, self.view.own.clone());
        self.redefined = true;
    }

    /// Notes the hashes of more keys or, with none, that there were too many to list.
    pub fn note_keys(&mut self, hashes: Option<&[u64]>) {
        match (&mut self.key_hashes, hashes) {
            (Some(all), Some(new)) if all.len() + new.len() <= MAX_KEY_HASHES => all.extend(new),
            (all, _) => *all = None,
        }
    }

    pub fn bury(&mut self, key: &[u8], tombstone: Tombstone) {
        self.note_keys(Some(&[hash_key(key)]));
        Arc::make_mut(&mut self.tombstones.added).insert(key.to_vec(), tombstone);
    }

    /// Notes a statement for the table's history.
    pub fn did(&mut self, operation: &'static str, counts: WriteCounts) {
        if !self.operations.contains(&operation) {
            self.operations.push(operation);
        }
        self.counts += counts;
    }

    /// Notes that a partition gets rows or is made, and says whether it is new.
    pub fn extend_partition(&mut self, name: &str) -> skep_types::Result<bool> {
        let is_new = !self.view.has_partition(name)?;
        if is_new {
            self.own_mut().dropped_partitions.remove(name);
            self.own_mut().added_partitions.insert(name.into());
        }
        self.extended.insert(name.into());
        Ok(is_new)
    }
}

//! A transaction's standing in the catalog, and what it has reserved there.
//!
//! Invariant: its files are removed only through the cleaner, so only after the catalog says that they
//! will never commit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use skep_compaction::clean;
use skep_table::Store;
use skep_txn::{Commit, Redefinition};
use skep_types::{Result, TableId, TransactionId, WriteId};

/// A single small write needs none of this, and so costs one catalog transaction.
pub(crate) struct Registration {
    store: Arc<Store>,
    open: Option<TransactionId>,
    /// The tables that other processes were told of, if they are told at all.
    announced: Option<BTreeSet<TableId>>,
    /// The tables in which it may leave garbage, and how many write ids it has in each.
    reserved: BTreeMap<TableId, usize>,
    /// The directories of dropped databases. A table that is made later makes its parents again.
    maybe_empty: Vec<PathBuf>,
}

impl Registration {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            open: None,
            announced: None,
            reserved: BTreeMap::new(),
            maybe_empty: Vec::new(),
        }
    }

    pub fn id(&self) -> Option<TransactionId> {
        self.open
    }

    pub fn register(&mut self) -> Result<TransactionId> {
        match self.open {
            Some(id) => Ok(id),
            None => Ok(*self.open.insert(self.store.catalog.register()?)),
        }
    }

    /// Shows the transaction, and from now on the tables that it writes to, to other processes.
    pub fn announce(&mut self) -> Result<()> {
        self.announced = Some(BTreeSet::new());
        self.register().map(drop)
    }

    pub fn note_write(&mut self, table: TableId) -> Result<()> {
        if let (Some(id), Some(announced)) = (self.open, &mut self.announced)
            && !announced.contains(&table)
        {
            self.store.catalog.note_write(id, table)?;
            announced.insert(table);
        }
        Ok(())
    }

    pub fn allot_write_id(&mut self, table: TableId) -> Result<WriteId> {
        let id = self.register()?;
        *self.reserved.entry(table).or_default() += 1;
        self.store.catalog.allot_write_id(id, table)
    }

    pub fn reserve_table(&mut self, directory: Option<&str>) -> Result<Option<TableId>> {
        let id = self.register()?;
        let table = self.store.catalog.reserve_table(id, directory)?;
        self.reserved.extend(table.map(|table| (table, 0)));
        Ok(table)
    }

    /// Notes that `commit` has ended the transaction. What it dropped, or did not use, is left to clean.
    pub fn committed(&mut self, commit: &Commit) {
        self.open = None;
        for table in &commit.tables {
            if matches!(table.redefinition, Some(Redefinition::Drop)) {
                self.reserved.entry(table.id).or_default();
            } else if self.reserved.get(&table.id) == Some(&table.write_ids.len())
                && table.superseded_files.is_empty()
            {
                self.reserved.remove(&table.id);
            }
        }
    }

    pub fn remove_if_left_empty(&mut self, directory: PathBuf) {
        self.maybe_empty.push(directory);
    }

    fn end(&mut self) -> Result<()> {
        self.roll_back()?;
        self.reserved.keys().try_for_each(|table| clean(&self.store, Some(*table)))?;
        self.maybe_empty
            .iter()
            .try_for_each(|directory| self.store.storage.remove_empty_dir(directory).map(drop))
    }

    pub fn roll_back(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |id| self.store.catalog.roll_back(id))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.store.catalog.check_process().is_ok()
            && let Err(error) = self.end()
        {
            tracing::warn!(%error, "a transaction's unused files are left for the next cleaner");
        }
    }
}

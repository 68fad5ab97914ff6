//! Maintenance on request. It also runs by itself.

use skep_compaction::{Compactor, clean};
use skep_txn::{CompactionInfo, CompactionKind};
use skep_types::{CancelToken, Predicate, Result, TableName};

use crate::Warehouse;

impl Warehouse {
    pub(crate) fn compactor(&self, cancel: CancelToken) -> Result<Compactor> {
        self.writable()?;
        self.store().catalog.reap()?;
        Ok(Compactor { store: self.store().clone(), pool: self.pool().clone(), cancel })
    }

    /// Compacts the partitions of a table that `partitions` selects, and waits for that. It blocks
    /// no writer, and leaves out the writes that come after a transaction that is still open.
    pub fn compact(
        &self,
        name: impl Into<TableName>,
        kind: CompactionKind,
        partitions: &Predicate,
    ) -> Result<()> {
        self.compact_until(name, kind, partitions, CancelToken::default())
    }

    /// [`compact`](Self::compact), stopping early if `cancel` is set.
    pub fn compact_until(
        &self,
        name: impl Into<TableName>,
        kind: CompactionKind,
        partitions: &Predicate,
        cancel: CancelToken,
    ) -> Result<()> {
        // The snapshot goes first, or it would keep the files that are replaced.
        let id = self.snapshot()?.table(name)?.transactional("compacted")?.entry.id;
        self.compactor(cancel)?.compact(id, kind, partitions)
    }

    /// Does all the maintenance that any table is due, and returns when none is left. A table that
    /// fails does not hold up the others.
    pub fn maintain(&self) -> Result<()> {
        let compactor = self.compactor(CancelToken::default())?;
        let mut tables = Vec::new();
        {
            let catalog = &self.store().catalog;
            let pin = catalog.pin()?;
            for database in catalog.databases(&pin)? {
                tables.extend(
                    catalog.tables(&pin, &database.name)?.into_iter().map(|entry| entry.id),
                );
            }
        }
        let cleaned = clean(self.store(), None);
        tables
            .into_iter()
            .map(|table| compactor.maintain(table, None, u64::MAX))
            .fold(cleaned, Result::and)
    }

    /// The compactions that are running, and the last thousand that ended.
    pub fn compactions(&self) -> Result<Vec<CompactionInfo>> {
        self.open_store()?.catalog.compactions()
    }
}

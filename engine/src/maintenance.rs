//! Maintenance on request. It also runs by itself.

use std::time::Duration;

use skep_compaction::{Compactor, Vacuumed, clean};
use skep_txn::{CompactionInfo, CompactionKind};
use skep_types::{CancelToken, Predicate, Result, TableKind, TableName};

use crate::temporary::remove_abandoned_tables;
use crate::{TransactionOptions, Warehouse};

/// How [`Warehouse::vacuum`] runs.
#[derive(Clone, Debug, Default)]
pub struct VacuumOptions {
    /// The versions of this much time stay. The default is the table's `skep.history.retention`.
    pub retain: Option<Duration>,
    /// Changes nothing, and only says what would go.
    pub dry_run: bool,
    /// Stops it early. Versions that it has given up by then stay gone.
    pub cancel: CancelToken,
}

impl Warehouse {
    pub(crate) fn compactor(&self, cancel: CancelToken) -> Result<Compactor> {
        self.writable()?;
        self.store().catalog.reap()?;
        remove_abandoned_tables(self.store());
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

    /// Merges the small files of the partitions that `partitions` selects: in a transactional table
    /// by a major compaction, and in a plain one by writing its rows again.
    pub fn concatenate(
        &self,
        name: impl Into<TableName>,
        partitions: &Predicate,
        cancel: CancelToken,
    ) -> Result<()> {
        let name = name.into();
        let is_plain =
            matches!(self.snapshot()?.table(&name)?.definition().kind, TableKind::Plain(_));
        if !is_plain {
            return self.compact_until(name, CompactionKind::Major, partitions, cancel);
        }
        let options = TransactionOptions { cancel, ..TransactionOptions::default() };
        let committed =
            self.transact_with(options, |txn| txn.table(&name)?.concatenate(partitions));
        committed.map(drop)
    }

    /// Erases a table's older versions for good.
    ///
    /// No file of the warehouse, the catalog included, then holds a value that only those versions
    /// had. A snapshot in any process, this one too, can prevent that: the result then names the
    /// process or, when nothing is retained, the call fails with [`Busy`](crate::Error::Busy).
    pub fn vacuum(&self, name: impl Into<TableName>, options: VacuumOptions) -> Result<Vacuumed> {
        let id = self.snapshot()?.table(name)?.transactional("vacuumed")?.entry.id;
        if options.dry_run {
            return skep_compaction::rehearse_vacuum(self.store(), id, options.retain);
        }
        self.compactor(options.cancel)?.vacuum(id, options.retain)
    }

    /// Does all the maintenance that any table is due, and returns when none is left. A table that
    /// fails does not hold up the others.
    pub fn maintain(&self) -> Result<()> {
        self.maintain_until(CancelToken::default())
    }

    /// [`maintain`](Self::maintain), stopping early if `cancel` is set.
    pub fn maintain_until(&self, cancel: CancelToken) -> Result<()> {
        let compactor = self.compactor(cancel)?;
        let catalog = &self.store().catalog;
        let tables = catalog.all_tables(&*catalog.pin()?)?;
        let cleaned = clean(self.store(), None);
        tables
            .into_iter()
            .map(|table| compactor.maintain(table.id, None, u64::MAX))
            .fold(cleaned, Result::and)
    }

    /// The compactions that are running, and the last thousand that ended.
    pub fn compactions(&self) -> Result<Vec<CompactionInfo>> {
        self.open_store()?.catalog.compactions()
    }
}

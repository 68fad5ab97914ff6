//! Transactions.
//!
//! A transaction is a pinned snapshot and its [`Work`]: immutable values that each statement replaces.
//! So a statement that fails is undone by putting the old value back, and a query keeps the value that
//! it started with.

mod alter;
mod bloom;
mod commit;
mod ddl;
mod inspect;
mod reads;
mod registration;
mod retry;
mod work;

use std::fmt;
use std::sync::Arc;

pub use alter::Alteration;
pub(crate) use bloom::follow_columns;
pub use reads::ReadClaim;
pub(crate) use reads::Reads;
pub(crate) use registration::Registration;
pub use retry::Committed;
use skep_table::PROVISIONAL_WRITE_IDS;
use skep_txn::Turn;
use skep_types::{CancelToken, Result, TableName, TransactionId, WriteId};
pub(crate) use work::{TableWork, Work};

use crate::{Snapshot, Table, TableWriter, Warehouse};

/// What a transaction is protected from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    /// It reads one version, and fails if a concurrent commit changed a row or added a key that it
    /// changes or adds.
    #[default]
    Snapshot,
    /// It also fails if a concurrent commit added or removed a row that one of its reads selects.
    Serializable,
}

/// How a transaction runs.
#[derive(Clone, Debug, Default)]
pub struct TransactionOptions {
    /// What it is protected from.
    pub isolation: Isolation,
    /// An application's id and version. Unless that is above the last one committed under the id, the
    /// transaction is skipped, so a loader that is run again writes exactly once.
    pub app: Option<(String, i64)>,
    /// Fails the call in hand once it is set.
    pub cancel: CancelToken,
}

/// Writes to any number of tables, which become visible together or not at all.
///
/// It reads its own writes, and each call on it either succeeds or changes nothing. Dropping it rolls
/// it back.
pub struct Transaction {
    pub(crate) snapshot: Snapshot,
    pub(crate) options: TransactionOptions,
    /// What its commit depends on, beyond the rows that it changes.
    pub(crate) reads: Reads,
    skipped: bool,
    statement_depth: usize,
    last_provisional: WriteId,

    turn: Option<Turn>,
    /// Last, so that its pins are gone when this cleans up after it.
    pub(crate) registration: Registration,
}

impl Warehouse {
    /// Begins a transaction at the newest version. Its commit can fail with a conflict; see
    /// [`transact`](Self::transact) for one that retries.
    pub fn begin(&self) -> Result<Transaction> {
        self.begin_with(TransactionOptions::default())
    }

    /// [`begin`](Self::begin), with options.
    pub fn begin_with(&self, options: TransactionOptions) -> Result<Transaction> {
        let mut txn = Transaction::new(self, options)?;
        if !self.is_read_only() {
            txn.registration.announce()?;
        }
        Ok(txn)
    }
}

impl Transaction {
    fn new(warehouse: &Warehouse, options: TransactionOptions) -> Result<Self> {
        let (mut snapshot, reads) = (warehouse.snapshot()?, Reads::default());
        snapshot.reads = (options.isolation == Isolation::Serializable).then(|| reads.clone());
        // Read after the pin, so that an earlier run whose rows the snapshot shows is never missed.
        let skipped = match &options.app {
            Some((app_id, app_version)) => warehouse.app_version(app_id)? >= Some(*app_version),
            None => false,
        };
        Ok(Self {
            snapshot,
            options,
            reads,
            skipped,
            statement_depth: 0,
            last_provisional: PROVISIONAL_WRITE_IDS,

            turn: None,
            registration: Registration::new(warehouse.store().clone()),
        })
    }

    /// Its id in [`Warehouse::transactions`], if it is listed there.
    pub fn id(&self) -> Option<TransactionId> {
        self.registration.id()
    }

    /// Whether its application version was committed before. If so, its writes do nothing.
    pub fn is_skipped(&self) -> bool {
        self.skipped
    }

    /// What it reads: the version at which it began, with its writes so far.
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot.clone()
    }

    /// The warehouse that it runs in.
    pub fn warehouse(&self) -> &Warehouse {
        &self.snapshot.warehouse
    }

    /// Writes to the table called `name`.
    pub fn table(&mut self, name: impl Into<TableName>) -> Result<TableWriter<'_>> {
        let table = self.snapshot.table(name)?;
        Ok(TableWriter::new(self, table))
    }

    /// Runs several calls as one: if `calls` fails, none of them has happened, and the transaction goes on.
    pub fn statement<T>(&mut self, calls: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let work = self.snapshot.work.clone();
        self.statement_depth += 1;
        let mut result = calls(self);
        self.statement_depth -= 1;
        if self.statement_depth == 0 {
            result = result.and_then(|value| self.relieve_memory().map(|()| value));
        }
        if result.is_err() {
            self.snapshot.work = work;
        }
        result
    }

    /// A statement that writes, which a skipped transaction leaves out.
    pub(crate) fn write<T: Default>(
        &mut self,
        calls: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.warehouse().writable()?;
        self.options.cancel.check()?;
        if self.skipped { Ok(T::default()) } else { self.statement(calls) }
    }

    /// Undoes all of its writes, and removes its files.
    pub fn rollback(mut self) -> Result<()> {
        self.registration.roll_back()
    }

    pub(crate) fn work_mut(&mut self) -> &mut Work {
        Arc::make_mut(&mut self.snapshot.work)
    }

    /// Its work on `table`, which starts here if there is none yet.
    pub(crate) fn table_work(&mut self, table: &Table) -> Result<&mut TableWork> {
        self.registration.note_write(table.id())?;
        let work = self
            .work_mut()
            .tables
            .entry(table.id())
            .or_insert_with(|| Arc::new(TableWork::new(table.view.clone())));
        Ok(Arc::make_mut(work))
    }

    /// `table`, with the writes since it was read.
    pub(crate) fn refreshed(&self, table: &Table) -> Table {
        let view =
            self.snapshot.work.tables.get(&table.id()).map_or(&table.view, |work| &work.view);
        Table {
            view: view.clone(),
            warehouse: table.warehouse.clone(),
            reads: table.reads.clone(),
            files: self.snapshot.work.files.clone(),
        }
    }

    /// A write id for rows in memory. None is given twice, so a row id from a failed statement names no row.
    pub(crate) fn next_provisional(&mut self) -> WriteId {
        self.last_provisional.0 += 1;
        self.last_provisional
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Transaction(at version {})", self.snapshot.version())
    }
}

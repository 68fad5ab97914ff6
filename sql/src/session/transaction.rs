//! The session's transaction, and the one that a lone statement gets.

use std::sync::Arc;

use skep::{Committed, Error, Result, Snapshot, Transaction, TransactionOptions, Version};

use super::{Output, Session};
use crate::error::SqlResult;
use crate::plan::{Binder, Context, Snapshots};
use crate::syntax::Change;
use crate::{SqlError, statements};

fn none_open() -> Error {
    Error::invalid("no transaction is open; each statement outside BEGIN commits by itself")
}

impl Session {
    /// Does what `BEGIN` does.
    pub fn begin(&mut self, options: TransactionOptions) -> Result<()> {
        if self.in_transaction() {
            return Err(Error::invalid(
                "a transaction is already open; COMMIT or ROLLBACK it first",
            ));
        }
        self.transaction = Some(self.warehouse().begin_with(options)?);
        Ok(())
    }

    /// Does what `COMMIT` does. The transaction is over even if this fails.
    pub fn commit(&mut self) -> Result<Version> {
        Ok(self.commit_and_report()?.version)
    }

    /// Commits, and says whether the application's version made the transaction a repeat.
    pub fn commit_and_report(&mut self) -> Result<Committed<()>> {
        let temporary = self.temporary_transaction.take();
        let committed = self.transaction.take().ok_or_else(none_open)?.commit_and_report()?;
        temporary.map(Transaction::commit).transpose()?;
        Ok(committed)
    }

    /// Does what `ROLLBACK` does.
    pub fn rollback(&mut self) -> Result<()> {
        self.temporary_transaction = None;
        self.transaction.take().ok_or_else(none_open)?.rollback()
    }

    /// The open transaction, to write to through the engine between statements.
    pub fn transaction(&mut self) -> Option<&mut Transaction> {
        self.transaction.as_mut()
    }

    /// Whether a transaction is open.
    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    /// What the next statement would see: the open transaction's snapshot, else the newest.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.transaction
            .as_ref()
            .map_or_else(|| self.warehouse().snapshot(), |txn| Ok(txn.snapshot()))
    }

    /// Whether `name` means a temporary table, which [`snapshot`](Self::snapshot) does not show.
    pub fn is_temporary(&self, name: &skep::TableName) -> Result<bool> {
        Ok(self.temporary_snapshot()?.is_some_and(|snapshot| snapshot.table(name).is_ok()))
    }

    fn temporary_snapshot(&self) -> Result<Option<Snapshot>> {
        match &self.temporary_transaction {
            Some(txn) => Ok(Some(txn.snapshot())),
            None => self.shared.temporary().map(|warehouse| warehouse.snapshot()).transpose(),
        }
    }

    pub(super) fn snapshots(&self) -> Result<Snapshots> {
        Ok(Snapshots { main: self.snapshot()?, temporary: self.temporary_snapshot()? })
    }

    /// Runs a change as one step of the open transaction, or else in its own, again after a conflict.
    pub(super) fn change(&mut self, change: &Change, context: &Arc<Context>) -> SqlResult<Output> {
        let temporary = self.temporary_snapshot()?;
        let is_temporary = statements::is_temporary(change, temporary.as_ref(), &self.database)?;
        let main = is_temporary.then(|| self.snapshot()).transpose()?;
        let mut position = None;
        let attempt = |txn: &mut Transaction| {
            let snapshots = match &main {
                Some(main) => Snapshots { main: main.clone(), temporary: Some(txn.snapshot()) },
                None => Snapshots { main: txn.snapshot(), temporary: temporary.clone() },
            };
            let counts = statements::apply(&Binder::new(context.clone(), snapshots), txn, change);
            let counts = counts.map_err(|error| {
                position = error.position;
                error.error
            })?;
            context.cancel.check().map(|()| counts)
        };
        let warehouse =
            if is_temporary { self.shared.make_temporary()? } else { &self.shared.warehouse };
        let output = match &mut self.transaction {
            Some(_) if context.app.is_some() => Err(Error::invalid(
                "inside a transaction, the application's version belongs to the transaction",
            )),
            Some(txn) if txn.is_skipped() => Ok(Output { skipped: true, ..Output::default() }),
            Some(main) => {
                if is_temporary && self.temporary_transaction.is_none() {
                    self.temporary_transaction = Some(warehouse.begin()?);
                }
                let txn =
                    self.temporary_transaction.as_mut().filter(|_| is_temporary).unwrap_or(main);
                txn.statement(attempt).map(|counts| Output { counts, ..Output::default() })
            }
            None => {
                let options = TransactionOptions {
                    app: context.app.clone(),
                    cancel: context.cancel.clone(),
                    ..Default::default()
                };
                warehouse.transact_with(options, attempt).map(
                    |Committed { value, version, skipped }| Output {
                        counts: value.flatten(),
                        version: (!is_temporary).then_some(version),
                        skipped,
                        ..Output::default()
                    },
                )
            }
        };
        output.map_err(|error| SqlError { error, position })
    }
}

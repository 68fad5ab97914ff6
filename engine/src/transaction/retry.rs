//! Transactions that run again when they lose.

use skep_types::{Error, Result, Version};

use super::{Transaction, TransactionOptions};
use crate::Warehouse;

/// After this many conflicts, each attempt is made during a turn, when no other writer can commit.
const LOSSES_BEFORE_TURN: usize = 2;
/// An attempt loses during a turn only if it outlasts it, so this bounds a closure that keeps
/// conflicting with itself.
const MAX_LOSSES: usize = 64;

/// How a transaction ended well.
#[derive(Clone, Debug, PartialEq)]
pub struct Committed<T> {
    /// What its last attempt returned, unless it was skipped.
    pub value: Option<T>,
    /// The version that has its writes.
    pub version: Version,
    /// Its application version was committed before, so it changed nothing.
    pub skipped: bool,
}

impl Committed<()> {
    pub(super) fn at(version: Version) -> Self {
        Self { value: Some(()), version, skipped: false }
    }

    pub(super) fn skipped(version: Version) -> Self {
        Self { value: None, version, skipped: true }
    }
}

impl Warehouse {
    /// Runs `work` in a transaction and commits it. After a conflict it runs again, on the newest
    /// version, and cannot starve: if it keeps losing, the other writers wait for it.
    pub fn transact<T>(&self, work: impl FnMut(&mut Transaction) -> Result<T>) -> Result<Version> {
        Ok(self.transact_with(TransactionOptions::default(), work)?.version)
    }

    /// [`transact`](Self::transact), with options and with the value of `work`.
    pub fn transact_with<T>(
        &self,
        options: TransactionOptions,
        mut work: impl FnMut(&mut Transaction) -> Result<T>,
    ) -> Result<Committed<T>> {
        let (clock, mut losses, mut turn) = (self.store().catalog.clock(), 0, None);
        loop {
            let started = clock.instant();
            let mut txn = Transaction::new(self, options.clone())?;
            txn.turn = turn.take();
            let value = if txn.skipped { None } else { Some(work(&mut txn)?) };
            let mut tables: Vec<_> = txn.snapshot.work.tables.keys().copied().collect();
            tables.extend(txn.reads.tables());
            match txn.commit_and_report() {
                Ok(Committed { version, skipped, .. }) => {
                    return Ok(Committed { value: value.filter(|_| !skipped), version, skipped });
                }
                Err(Error::Conflict { .. }) if losses < MAX_LOSSES => losses += 1,
                Err(error) => return Err(error),
            }
            if losses >= LOSSES_BEFORE_TURN {
                turn = Some(self.store().catalog.take_turn(
                    &tables,
                    2 * (clock.instant() - started),
                    &options.cancel,
                )?);
            }
        }
    }
}

//! Transactions that write, and what is done when their outcome is in doubt.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::MutexGuard;
use rusqlite::backup::{Backup, StepResult};
use skep_types::{Error, Result};

use super::open::Open;
use super::sql::explain;
use super::{Connections, Durability, Sql};

/// Opening a catalog waits no longer than this, so that a suspended writer holds up no reader.
const OPENING_POLLS: i32 = 200;

/// The right to write, within this process.
pub(crate) struct Writer<'a> {
    connections: &'a Connections,
    _lock: MutexGuard<'a, ()>,
}

impl Connections {
    pub fn writer(&self) -> Result<Writer<'_>> {
        self.check_process()?;
        Ok(Writer { connections: self, _lock: self.writer.lock() })
    }

    /// Writes over any commit that was cut short, if there is a log to hold one. So whoever reopens
    /// the warehouse after an unknown outcome gets an answer that stands.
    pub fn settle_if_in_use(&self) -> Result<()> {
        if !self.location.has_log()? {
            return Ok(());
        }
        let writer = self.writer()?;
        let settled = self.with_connection(|open| {
            let patience = open.patience.clone();
            patience.limited(OPENING_POLLS, || {
                writer.write_on(open, Durability::Synced, write_over_tail)
            })
        });
        match settled {
            // Somebody else is writing there; or the log has to grow, and so has no tail.
            Err(Error::Busy(_)) => Ok(()),
            Err(error) if error.io_kind() == Some(io::ErrorKind::StorageFull) => Ok(()),
            other => other,
        }
    }
}

impl Writer<'_> {
    /// Readies a connection for writing.
    fn prepare(&self, open: &mut Open, durability: Durability) -> Result<()> {
        if self.connections.in_doubt.load(Relaxed) {
            return Err(Error::Aborted(
                "an earlier commit could not be synced, so this one was not tried; reopen the warehouse".into(),
            ));
        }
        if !open.has_synced_name {
            self.connections.location.sync_names()?;
            open.has_synced_name = true;
        }
        if open.durability != durability {
            let level = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            Sql(&open.connection).script(&format!("PRAGMA synchronous = {level}"))?;
            open.durability = durability;
        }
        Ok(())
    }

    /// Replaces the whole catalog with one committed state of `source`, in one synced transaction.
    pub fn copy_from(&self, source: &Connections) -> Result<()> {
        self.connections.with_connection(|open| {
            self.prepare(open, Durability::Synced)?;
            let step = |from: Sql<'_>| {
                Backup::new(from.0, &mut open.connection)
                    .and_then(|backup| backup.step(-1))
                    .map_err(explain)
            };
            match source.read(step)? {
                StepResult::Done => Ok(()),
                _ => Err(Error::Busy(
                    "another process held the catalog while it was copied; try again".into(),
                )),
            }
        })
    }

    /// Runs statements that cannot be part of a transaction, and makes durable what they did to the log.
    pub fn outside_transaction<T>(&self, work: impl FnOnce(Sql<'_>) -> Result<T>) -> Result<T> {
        self.connections.with_connection(|open| {
            self.prepare(open, Durability::Synced)?;
            let result = work(Sql(&open.connection))?;
            self.connections.location.sync_log().map(|()| result)
        })
    }

    /// Runs `work` in one transaction, which holds the catalog's write lock from its start.
    pub fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(Sql<'_>) -> Result<T>,
    ) -> Result<T> {
        self.connections.with_connection(|open| self.write_on(open, durability, work))
    }

    fn write_on<T>(
        &self,
        open: &mut Open,
        durability: Durability,
        work: impl FnOnce(Sql<'_>) -> Result<T>,
    ) -> Result<T> {
        self.prepare(open, durability)?;
        let (connections, sql) = (self.connections, Sql(&open.connection));
        sql.run("BEGIN IMMEDIATE", ())?;
        let changes = open.connection.total_changes();
        let result = work(sql).and_then(|value| match sql.run("COMMIT", ()) {
            Ok(_) => Ok(value),
            // With no room for its last frame, the transaction is not in the log.
            Err(error) if error.io_kind() == Some(io::ErrorKind::StorageFull) => Err(error),
            Err(error) => {
                connections.in_doubt.store(true, Relaxed);
                Err(Error::OutcomeUnknown(format!(
                    "{error}, so the commit may or may not be saved; reopen the warehouse and check"
                )))
            }
        });
        if !open.connection.is_autocommit() {
            sql.run("ROLLBACK", ())?;
        } else if durability == Durability::Synced && open.connection.total_changes() > changes {
            connections.syncs.fetch_add(1, Relaxed);
        }
        result
    }
}

/// A commit that failed, or whose process died, may lie whole at the end of the log, unseen until
/// the log is recovered. Any later transaction that changes a page takes its place, as this does.
pub(crate) fn write_over_tail(sql: Sql<'_>) -> Result<()> {
    let format: i64 = sql.value("PRAGMA user_version", ())?;
    sql.script(&format!("PRAGMA user_version = {format}"))
}

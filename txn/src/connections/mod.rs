//! Connections to SQLite, and transactions on them.
//!
//! Invariant: no connection is open across a `fork`. SQLite remembers per process which locks it
//! holds, and a child would inherit the memory but not the locks.
//!
//! Invariant: a commit that can be seen is durable. SQLite by itself does not ensure that, since it
//! recovers a dead process's log from the system's cache.

mod open;
mod sql;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

pub(crate) use open::Location;
use open::{Open, configure, connect};
use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use skep_storage::{ForkSensitive, watch_forks, without_fork};
use skep_types::{Error, Result, SystemClock};
pub(crate) use sql::Sql;
pub(crate) use writer::write_over_tail;

/// Whether a write must survive power loss once it returns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    Synced,
    /// For rows that only describe running processes.
    Unsynced,
}

#[derive(Default)]
struct Idle {
    /// The connections that are not in use.
    connections: Mutex<Vec<Open>>,
    /// The log was synced after one of them was opened. While one is open, nobody recovers it.
    has_synced_log: AtomicBool,
}

/// A write that ends something which this session began.
type Debt = (Durability, Box<dyn Fn(Sql<'_>) -> Result<()> + Send>);

impl ForkSensitive for Idle {
    fn before_fork(&self) {
        self.has_synced_log.store(false, Relaxed);
        for open in self.connections.lock().drain(..) {
            // If this fails, closing only takes longer.
            let _ = open.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

pub(crate) struct Connections {
    location: Location,
    idle: Arc<Idle>,
    writer: Mutex<()>,
    process: u32,
    closed: AtomicBool,
    /// After a commit of unknown outcome, nothing may be written, cleaned or retried.
    in_doubt: AtomicBool,
    syncs: AtomicU64,
    steps: Arc<AtomicU64>,
    debts: Mutex<Vec<Debt>>,
}

impl Connections {
    pub fn new(location: Location) -> Self {
        let idle = Arc::<Idle>::default();
        if matches!(location, Location::File { .. }) {
            watch_forks(&idle);
        }
        Self {
            location,
            idle,
            writer: Mutex::default(),
            process: std::process::id(),
            closed: AtomicBool::new(false),
            in_doubt: AtomicBool::new(false),
            syncs: AtomicU64::new(0),
            steps: Arc::default(),
            debts: Mutex::default(),
        }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn check_process(&self) -> Result<()> {
        if self.is_inherited() {
            return Err(Error::invalid(
                "this warehouse was opened by the parent process; open it again after the fork",
            ));
        }
        Ok(())
    }

    pub fn steps(&self) -> u64 {
        self.steps.load(Relaxed)
    }

    pub fn syncs(&self) -> u64 {
        self.syncs.load(Relaxed)
    }

    /// Lets go of the catalog's files. Snapshots that are still held reopen them as they need.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        if matches!(self.location, Location::File { .. }) {
            without_fork(|| self.idle.connections.lock().clear());
        }
    }

    /// Runs statements that each see some committed state.
    pub fn read<T>(&self, work: impl FnOnce(Sql<'_>) -> Result<T>) -> Result<T> {
        self.with_connection(|open| work(Sql(&open.connection)))
    }

    pub fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(Sql<'_>) -> Result<T>,
    ) -> Result<T> {
        self.writer()?.write(durability, work)
    }

    /// Writes what gives up a claim. Others free the claims of the dead only, so if this fails, as on
    /// a full disk, it is kept for [`pay_debts`](Self::pay_debts).
    pub fn release(
        &self,
        durability: Durability,
        work: impl Fn(Sql<'_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.check_process()?;
        self.pay((durability, Box::new(work)))
    }

    pub fn pay_debts(&self) -> Result<()> {
        self.check_process()?;
        let debts = std::mem::take(&mut *self.debts.lock());
        debts.into_iter().map(|debt| self.pay(debt)).fold(Ok(()), Result::and)
    }

    fn pay(&self, debt: Debt) -> Result<()> {
        self.write(debt.0, &debt.1).inspect_err(|_| self.debts.lock().push(debt))
    }

    fn with_connection<T>(&self, work: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
        self.check_process()?;
        without_fork(|| self.lend(work))
    }

    fn lend<T>(&self, work: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
        let mut idle = self.idle.connections.lock();
        let Location::File { host, path, writable } = &self.location else {
            // A catalog in memory is its one connection, so callers queue for it.
            if idle.is_empty() {
                idle.push(configure(
                    Connection::open_in_memory(),
                    Arc::new(SystemClock),
                    self.steps.clone(),
                )?);
            }
            return work(&mut idle[0]);
        };
        let reused = idle.pop();
        drop(idle);
        let mut open =
            reused.map_or_else(|| connect(&**host, path, *writable, self.steps.clone()), Ok)?;
        if !self.idle.has_synced_log.load(Relaxed) {
            if self.location.has_log()? {
                self.location.sync_log()?;
            }
            self.idle.has_synced_log.store(true, Relaxed);
        }
        let result = work(&mut open);
        if open.connection.is_autocommit() && !self.closed.load(Relaxed) {
            self.idle.connections.lock().push(open);
        }
        result
    }
}

impl Drop for Connections {
    fn drop(&mut self) {
        if !self.is_inherited() {
            self.close();
        }
    }
}

//! Connections to SQLite, and transactions on them.
//!
//! Invariant: no connection is open across a `fork`. SQLite remembers per process which locks it
//! holds, and a child would inherit the memory but not the locks.

use std::ffi::c_int;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig;
use rusqlite::hooks::Wal;
use rusqlite::types::FromSql;
use rusqlite::wal::CheckpointMode;
use rusqlite::{Connection, ErrorCode, OpenFlags, Params, Row};
use skep_storage::{ForkSensitive, Host, SqliteFile, watch_forks, without_fork};
use skep_types::{Clock, Error, Result};

use crate::schema::damaged;

/// A wait for the write lock polls this often, and gives up after about a minute.
const BUSY_POLL: Duration = Duration::from_micros(250);
const BUSY_POLLS: i32 = 200_000;

/// Whether a write must survive power loss once it returns.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    Synced,
    /// For rows that only describe running processes.
    Unsynced,
}

/// An open transaction, or a connection on which each statement is one.
#[derive(Clone, Copy)]
pub(crate) struct Sql<'a>(&'a Connection);

impl Sql<'_> {
    /// Gives the number of rows changed.
    pub fn run(self, statement: &str, params: impl Params) -> Result<usize> {
        self.0
            .prepare_cached(statement)
            .and_then(|mut prepared| prepared.execute(params))
            .map_err(explain)
    }

    pub fn script(self, statements: &str) -> Result<()> {
        self.0.execute_batch(statements).map_err(explain)
    }

    pub fn rows<T>(
        self,
        query: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut prepared = self.0.prepare_cached(query).map_err(explain)?;
        prepared.query_map(params, read).and_then(Iterator::collect).map_err(explain)
    }

    /// The first column of each row.
    pub fn values<T: FromSql>(self, query: &str, params: impl Params) -> Result<Vec<T>> {
        self.rows(query, params, |row| row.get(0))
    }

    /// The result of a query that always has one.
    pub fn value<T: FromSql>(self, query: &str, params: impl Params) -> Result<T> {
        self.values(query, params)?.pop().ok_or_else(|| damaged("a row is missing"))
    }

    pub fn any(self, query: &str, params: impl Params) -> Result<bool> {
        self.0
            .prepare_cached(query)
            .and_then(|mut prepared| prepared.exists(params))
            .map_err(explain)
    }
}

fn explain(error: rusqlite::Error) -> Error {
    let io = |kind| Error::Io {
        action: "use the catalog".into(),
        source: Arc::new(io::Error::new(kind, error.to_string())),
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::Busy(
            "another process has held the catalog for a minute; resume or end it, then try again"
                .into(),
        ),
        Some(ErrorCode::DiskFull) => io(io::ErrorKind::StorageFull),
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            io(io::ErrorKind::PermissionDenied)
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => damaged(error),
        Some(_) => io(io::ErrorKind::Other),
    }
}

struct Open {
    connection: Connection,
    durability: Durability,
}

/// The connections that are not in use.
#[derive(Default)]
struct Idle(Mutex<Vec<Open>>);

impl ForkSensitive for Idle {
    fn before_fork(&self) {
        for open in self.0.lock().drain(..) {
            // If this fails, closing only takes longer.
            let _ = open.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        }
    }
}

/// How a catalog is reached.
pub(crate) enum Location {
    File { host: Arc<dyn Host>, path: PathBuf, writable: bool },
    Memory,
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
}

/// The right to write, within this process.
pub(crate) struct Writer<'a> {
    connections: &'a Connections,
    _lock: MutexGuard<'a, ()>,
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

    pub fn syncs(&self) -> u64 {
        self.syncs.load(Relaxed)
    }

    /// Lets go of the catalog's files. Snapshots that are still held reopen them as they need.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        if matches!(self.location, Location::File { .. }) {
            without_fork(|| self.idle.0.lock().clear());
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

    pub fn writer(&self) -> Result<Writer<'_>> {
        self.check_process()?;
        Ok(Writer { connections: self, _lock: self.writer.lock() })
    }

    fn with_connection<T>(&self, work: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
        self.check_process()?;
        without_fork(|| self.lend(work))
    }

    fn lend<T>(&self, work: impl FnOnce(&mut Open) -> Result<T>) -> Result<T> {
        let mut idle = self.idle.0.lock();
        let Location::File { host, path, writable } = &self.location else {
            // A catalog in memory is its one connection, so callers queue for it.
            if idle.is_empty() {
                idle.push(configure(Connection::open_in_memory().map_err(explain)?)?);
            }
            return work(&mut idle[0]);
        };
        let reused = idle.pop();
        drop(idle);
        let mut open = reused.map_or_else(|| connect(&**host, path, *writable), Ok)?;
        let result = work(&mut open);
        if open.connection.is_autocommit() && !self.closed.load(Relaxed) {
            self.idle.0.lock().push(open);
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

impl Writer<'_> {
    /// Replaces the whole catalog with one committed state of `source`, in one synced transaction.
    pub fn copy_from(&self, source: &Connections) -> Result<()> {
        self.connections.with_connection(|open| {
            Sql(&open.connection).script("PRAGMA synchronous = FULL")?;
            open.durability = Durability::Synced;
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

    /// Runs statements that cannot be part of a transaction.
    pub fn outside_transaction<T>(&self, work: impl FnOnce(Sql<'_>) -> Result<T>) -> Result<T> {
        self.connections.read(work)
    }

    /// Runs `work` in one transaction, which holds the catalog's write lock from its start.
    pub fn write<T>(
        &self,
        durability: Durability,
        work: impl FnOnce(Sql<'_>) -> Result<T>,
    ) -> Result<T> {
        let connections = self.connections;
        if connections.in_doubt.load(Relaxed) {
            return Err(Error::Aborted(
                "an earlier commit could not be synced, so this one was not tried; reopen the warehouse".into(),
            ));
        }
        connections.with_connection(|open| {
            let sql = Sql(&open.connection);
            if open.durability != durability {
                let level = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
                sql.script(&format!("PRAGMA synchronous = {level}"))?;
                open.durability = durability;
            }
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
        })
    }
}

fn connect(host: &dyn Host, path: &Path, writable: bool) -> Result<Open> {
    let mut flags = OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_READ_WRITE;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, writable);
    let opened = match host.sqlite_file(path) {
        SqliteFile { path, vfs: None } => Connection::open_with_flags(path, flags),
        SqliteFile { path, vfs: Some(vfs) } => {
            Connection::open_with_flags_and_vfs(path, flags, vfs)
        }
    };
    let mut connection = opened.map_err(explain)?;
    let patience = Arc::new(Patience { clock: host.clock(), poll_limit: BUSY_POLLS.into() });
    let (for_locks, for_log) = (patience.clone(), patience.clone());
    connection.busy_handler(Some(move |polls| for_locks.wait(polls))).map_err(explain)?;
    connection
        .wal_hook(Some(move |log: &mut Wal, pages| restart_long_log(log, pages, &for_log)))
        .map_err(explain)?;
    let open = configure(connection)?;
    let sql = Sql(&open.connection);
    if !writable {
        sql.script("PRAGMA query_only = ON")?;
        return Ok(open);
    }
    // Switching a new catalog to WAL does not use the busy handler when two processes race.
    let mut polls = 0;
    loop {
        match sql.script("PRAGMA journal_mode = WAL") {
            Err(Error::Busy(_)) if patience.wait(polls) => polls += 1,
            other => return other.map(|()| open),
        }
    }
}

fn configure(connection: Connection) -> Result<Open> {
    connection.set_prepared_statement_cache_capacity(128);
    Sql(&connection)
        .script("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")?;
    Ok(Open { connection, durability: Durability::Synced })
}

/// How one connection waits for a lock. SQLite's own handler backs off to 100 ms, which starves a
/// process among busy writers.
struct Patience {
    clock: Arc<dyn Clock>,
    poll_limit: AtomicI32,
}

impl Patience {
    /// Waits a little, unless `polls` such waits were enough.
    fn wait(&self, polls: i32) -> bool {
        let goes_on = polls < self.poll_limit.load(Relaxed);
        if goes_on {
            self.clock.sleep(BUSY_POLL);
        }
        goes_on
    }
}

/// SQLite's own checkpoint lets other writers in, so under several processes the log never starts
/// over, and every commit pays for a checkpoint. This one holds them off. It waits only briefly for
/// readers, and not at all once they have made the log very long.
fn restart_long_log(log: &mut Wal, page_count: c_int, patience: &Patience) -> rusqlite::Result<()> {
    const LONG_PAGES: c_int = 1000;
    if page_count >= LONG_PAGES {
        patience.poll_limit.store(if page_count < 2 * LONG_PAGES { 16 } else { 0 }, Relaxed);
        // The commit is already durable, and the next one tries again.
        let _ = log.checkpoint_v2(CheckpointMode::RESTART);
        patience.poll_limit.store(BUSY_POLLS, Relaxed);
    }
    Ok(())
}

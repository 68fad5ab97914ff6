//! One connection: where it leads, how it is set up, and how it waits.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::hooks::Wal;
use rusqlite::wal::CheckpointMode;
use rusqlite::{Connection, OpenFlags};
use skep_storage::{Host, SqliteFile, is_unsyncable};
use skep_types::{Clock, Error, Result};

use super::sql::explain;
use super::{Durability, Sql};

/// A wait for the write lock polls quickly for about as long as a few commits take, then slowly, and
/// then starts over. So among many writers one or two commit in a burst, with their caches warm, and
/// the others catch up on all of it at once.
const QUICK_POLLS: (i32, Duration) = (12, Duration::from_micros(30));
const SLOW_POLLS: (i32, Duration) = (16, Duration::from_millis(4));
/// It gives up after about a minute.
const BUSY_POLLS: i32 = 26_000;
/// A wait that is [limited](Patience::limited) polls evenly.
const EVEN_POLL: Duration = Duration::from_micros(250);
/// SQLite reports its steps this many at a time.
const STEPS_AT_A_TIME: c_int = 64;

/// How a catalog is reached.
pub(crate) enum Location {
    File { host: Arc<dyn Host>, path: PathBuf, writable: bool },
    Memory,
}

impl Location {
    fn log(&self) -> Option<(&dyn Host, PathBuf)> {
        match self {
            Self::File { host, path, .. } => Some((&**host, path.with_extension("db-wal"))),
            Self::Memory => None,
        }
    }

    /// Whether there is anything in the log, which the last process to close the catalog removes.
    pub(super) fn has_log(&self) -> Result<bool> {
        let entry = self.log().map_or(Ok(None), |(host, log)| host.stat(&log))?;
        Ok(entry.is_some_and(|entry| entry.size_bytes > 0))
    }

    /// Unlike the catalog's other files, the log has no lock that closing it could drop.
    pub(super) fn sync_log(&self) -> Result<()> {
        match self.log().map_or(Ok(()), |(host, log)| host.sync_file(&log)) {
            Err(error) if is_unsyncable(&error) => Ok(()),
            other => other,
        }
    }

    pub(super) fn sync_names(&self) -> Result<()> {
        match self {
            Self::File { host, path, .. } => host.sync_dir(path.parent().unwrap_or(path)),
            Self::Memory => Ok(()),
        }
    }
}

pub(super) struct Open {
    pub connection: Connection,
    pub durability: Durability,
    pub patience: Arc<Patience>,
    /// The log may be new, so its name is synced before anything is written to it. SQLite does that
    /// too, but takes no notice of a failure.
    pub has_synced_name: bool,
}

pub(super) fn connect(
    host: &dyn Host,
    path: &Path,
    writable: bool,
    steps: Arc<AtomicU64>,
) -> Result<Open> {
    let mut flags = OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_READ_WRITE;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, writable);
    let opened = match host.sqlite_file(path) {
        SqliteFile { path, vfs: None } => Connection::open_with_flags(path, flags),
        SqliteFile { path, vfs: Some(vfs) } => {
            Connection::open_with_flags_and_vfs(path, flags, vfs)
        }
    };
    let open = configure(opened, host.clock(), steps)?;
    let sql = Sql(&open.connection);
    if !writable {
        sql.script("PRAGMA query_only = ON; PRAGMA schema_version")?;
        return Ok(open);
    }
    // Switching a new catalog to WAL does not use the busy handler when two processes race.
    let mut polls = 0;
    loop {
        // The switch commits after its row, so only running it to its end shows a failure.
        match sql.values::<String>("PRAGMA journal_mode = WAL", ()) {
            Err(Error::Busy(_)) if open.patience.wait(polls) => polls += 1,
            other => return other.map(|_| open),
        }
    }
}

pub(super) fn configure(
    connection: rusqlite::Result<Connection>,
    clock: Arc<dyn Clock>,
    steps: Arc<AtomicU64>,
) -> Result<Open> {
    let mut connection = connection.map_err(explain)?;
    let patience = Arc::new(Patience { clock, poll_limit: BUSY_POLLS.into() });
    let (for_locks, for_log) = (patience.clone(), patience.clone());
    connection.busy_handler(Some(move |polls| for_locks.wait(polls))).map_err(explain)?;
    connection
        .wal_hook(Some(move |log: &mut Wal, pages| restart_long_log(log, pages, &for_log)))
        .map_err(explain)?;
    connection.set_prepared_statement_cache_capacity(128);
    // Otherwise a statement is planned again whenever a parameter of a range changes.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map_err(explain)?;
    let count_steps = move || {
        steps.fetch_add(STEPS_AT_A_TIME as u64, Relaxed);
        false
    };
    connection.progress_handler(STEPS_AT_A_TIME, Some(count_steps)).map_err(explain)?;
    Sql(&connection)
        .script("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY")?;
    Ok(Open { connection, durability: Durability::Synced, patience, has_synced_name: false })
}

/// How one connection waits for a lock. SQLite's own handler backs off to 100 ms, which starves a
/// process among busy writers.
pub(super) struct Patience {
    clock: Arc<dyn Clock>,
    poll_limit: AtomicI32,
}

impl Patience {
    /// Waits a little, unless `polls` such waits were enough.
    fn wait(&self, polls: i32) -> bool {
        let limit = self.poll_limit.load(Relaxed);
        let goes_on = polls < limit;
        if goes_on {
            self.clock.sleep(match polls % (QUICK_POLLS.0 + SLOW_POLLS.0) {
                _ if limit < BUSY_POLLS => EVEN_POLL,
                poll if poll < QUICK_POLLS.0 => QUICK_POLLS.1,
                _ => SLOW_POLLS.1,
            });
        }
        goes_on
    }

    /// Runs `work`, whose waits end after `polls`.
    pub fn limited<T>(&self, polls: i32, work: impl FnOnce() -> T) -> T {
        let before = self.poll_limit.swap(polls, Relaxed);
        let result = work();
        self.poll_limit.store(before, Relaxed);
        result
    }
}

/// SQLite's own checkpoint lets other writers in, so under several processes the log never starts
/// over, and every commit pays for a checkpoint. This one holds them off. It waits only briefly for
/// readers, and not at all once they have made the log very long.
fn restart_long_log(log: &mut Wal, page_count: c_int, patience: &Patience) -> rusqlite::Result<()> {
    const LONG_PAGES: c_int = 1000;
    if page_count >= LONG_PAGES {
        let polls = if page_count < 2 * LONG_PAGES { 16 } else { 0 };
        // The commit is already durable, and the next one tries again.
        let _ = patience.limited(polls, || log.checkpoint_v2(CheckpointMode::RESTART));
    }
    Ok(())
}

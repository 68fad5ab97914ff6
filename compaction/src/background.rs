//! The thread on which a writing process maintains the tables that it writes to.
//!
//! It is one thread, apart from the pool, so the user's work always has the others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use skep_format::Pool;
use skep_table::Store;
use skep_types::{CancelToken, Error, Result, TableId};

use crate::retention::expire_history;
use crate::{Compactor, clean};

/// A table is maintained once its commits reach one of these totals, ...
const DUE_COMMITS: usize = 512;
const DUE_INLINE_BYTES: usize = 8 << 20;
const DUE_FILE_COMMITS: usize = 4;
/// ... or have paused for this long, or have waited for the longer time.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// With nothing to do, it looks this often for what dead processes and finished readers have left.
const IDLE_SWEEP: Duration = Duration::from_secs(10);
/// It looks this often for expired history in the tables that nobody writes to.
const EXPIRY_SWEEP: Duration = Duration::from_secs(600);
/// A process that is closing runs no job that reads more than this.
const CLOSING_JOB_BYTES: u64 = 32 << 20;

/// What one commit did to a table.
#[derive(Clone, Debug, Default)]
pub struct Activity {
    /// The partitions that it touched.
    pub partitions: BTreeSet<String>,
    /// The bytes that it put in the catalog.
    pub inline_bytes: usize,
    /// Whether it added files.
    pub wrote_files: bool,
}

/// The commits to a table since it was last maintained.
struct Backlog {
    partitions: BTreeSet<String>,
    commits: usize,
    file_commits: usize,
    inline_bytes: usize,
    first: Instant,
    last: Instant,
}

impl Backlog {
    fn is_full(&self) -> bool {
        self.commits >= DUE_COMMITS
            || self.inline_bytes >= DUE_INLINE_BYTES
            || self.file_commits >= DUE_FILE_COMMITS
    }

    fn due(&self) -> Instant {
        if self.is_full() { self.first } else { (self.last + QUIET).min(self.first + LONGEST_WAIT) }
    }
}

#[derive(Default)]
struct State {
    backlogs: BTreeMap<TableId, Backlog>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    compactor: Compactor,
    state: Mutex<State>,
    wake: Condvar,
}

/// A process's share of the maintenance.
pub struct Background {
    shared: Arc<Shared>,
    automatic: bool,
}

impl Background {
    /// If `automatic`, the first commit starts the thread. Otherwise closing only flushes and cleans.
    pub fn new(store: Arc<Store>, automatic: bool) -> Self {
        let compactor = Compactor { store, pool: Pool::new(1), cancel: CancelToken::default() };
        Self {
            shared: Arc::new(Shared { compactor, state: Mutex::default(), wake: Condvar::new() }),
            automatic,
        }
    }

    /// Notes a commit.
    pub fn note(&self, table: TableId, activity: Activity) {
        if !self.automatic {
            return;
        }
        let (mut state, now) = (self.shared.state.lock(), Instant::now());
        let backlog = state.backlogs.entry(table).or_insert_with(|| Backlog::new(now));
        backlog.partitions.extend(activity.partitions);
        backlog.commits += 1;
        backlog.file_commits += usize::from(activity.wrote_files);
        backlog.inline_bytes += activity.inline_bytes;
        backlog.last = now;
        if backlog.commits == 1 || backlog.is_full() {
            self.shared.wake.notify_one();
        }
        if state.thread.is_none() && self.shared.compactor.cancel.check().is_ok() {
            let shared = self.shared.clone();
            // Without a thread, the work waits for the next commit's attempt or for the close.
            state.thread = std::thread::Builder::new()
                .name("skep-maintenance".into())
                .spawn(move || shared.run())
                .ok();
        }
    }

    /// Stops the thread, and leaves the warehouse as Hive's rules expect it: no commit only in the
    /// catalog, and no output of a dead writer. Then does a bounded share of what is due.
    pub fn close(&self) -> Result<()> {
        let Shared { compactor, state, wake } = &*self.shared;
        compactor.cancel.cancel();
        let thread = state.lock().thread.take();
        wake.notify_one();
        if let Some(Err(panic)) = thread.map(JoinHandle::join) {
            std::panic::resume_unwind(panic);
        }
        let store = &compactor.store;
        let compactor = Compactor {
            store: store.clone(),
            pool: store.pool.clone(),
            cancel: CancelToken::default(),
        };
        store.catalog.reap()?;
        // A dead job's claim must go before its inputs can be flushed.
        clean(store, None)?;
        let backlogs = std::mem::take(&mut state.lock().backlogs);
        let mut due: BTreeMap<_, _> =
            backlogs.into_iter().map(|(table, backlog)| (table, backlog.partitions)).collect();
        for table in store.catalog.tables_with_inline()? {
            due.entry(table).or_default().extend(compactor.flush(table)?);
        }
        for (table, partitions) in due.iter().filter(|_| self.automatic) {
            report(compactor.maintain(*table, Some(partitions), CLOSING_JOB_BYTES));
        }
        clean(store, None)
    }
}

impl Backlog {
    fn new(now: Instant) -> Self {
        Self {
            partitions: BTreeSet::new(),
            commits: 0,
            file_commits: 0,
            inline_bytes: 0,
            first: now,
            last: now,
        }
    }
}

impl Shared {
    fn expire_all_history(&self) -> Result<()> {
        let Compactor { store, cancel, .. } = &self.compactor;
        let mut tables = store.catalog.tables_with_history()?.into_iter();
        tables.try_for_each(|table| cancel.check().and_then(|()| expire_history(store, table)))
    }

    fn run(&self) {
        let store = &self.compactor.store;
        let mut next_sweep = Instant::now() + QUIET;
        let mut next_expiry = Instant::now() + IDLE_SWEEP;
        let mut state = self.state.lock();
        while self.compactor.cancel.check().is_ok() {
            let first_due =
                state.backlogs.iter().map(|(table, backlog)| (backlog.due(), *table)).min();
            let now = Instant::now();
            if now >= next_sweep {
                parking_lot::MutexGuard::unlocked(&mut state, || {
                    if now >= next_expiry {
                        report(self.expire_all_history());
                        next_expiry = now + EXPIRY_SWEEP;
                    }
                    report(store.catalog.reap().and_then(|()| clean(store, None)))
                });
                next_sweep = Instant::now() + IDLE_SWEEP;
            } else if let Some((_, table)) = first_due.filter(|(due, _)| *due <= now) {
                let partitions = state
                    .backlogs
                    .remove(&table)
                    .map(|backlog| backlog.partitions)
                    .unwrap_or_default();
                let result = parking_lot::MutexGuard::unlocked(&mut state, || {
                    self.compactor.maintain(table, Some(&partitions), u64::MAX)
                });
                if result.is_err() {
                    let retry = Backlog::new(Instant::now() + IDLE_SWEEP);
                    state.backlogs.entry(table).or_insert(retry).partitions.extend(partitions);
                }
                report(result);
            } else {
                self.wake.wait_until(
                    &mut state,
                    first_due.map_or(next_sweep, |(due, _)| due.min(next_sweep)),
                );
            }
        }
    }
}

/// A failed job changes nothing, and `SHOW COMPACTIONS` has its reason. No caller is waiting for it.
fn report(result: Result<()>) {
    match result {
        Ok(()) | Err(Error::Cancelled) => {}
        Err(error) => tracing::warn!(%error, "maintenance failed, and will be tried again"),
    }
}

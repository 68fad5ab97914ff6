//! An open warehouse.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use chrono::{DateTime, Utc};
use skep_compaction::Background;
use skep_format::Pool;
use skep_storage::MeteredStorage;
use skep_table::Store;
use skep_txn::{LockInfo, TransactionInfo};
use skep_types::{Error, Result, TransactionId, Version};

use crate::plain::settle_files;
use crate::temporary::remove_abandoned_tables;
use crate::{Snapshot, WarehouseBuilder};

/// A handle on a warehouse. Clones share it, and any thread may use it.
///
/// In a forked child it is inert: calls fail, and dropping it does nothing. Open the warehouse again there.
#[derive(Clone)]
pub struct Warehouse(Arc<Shared>);

struct Shared {
    store: Arc<Store>,
    storage: Arc<MeteredStorage>,
    /// Absent if the warehouse is read-only.
    background: Option<Arc<Background>>,
    closed: AtomicBool,
    /// For a warehouse of temporary tables, the one whose tables lie around it.
    lasting: OnceLock<Warehouse>,
}

/// The work that a [`Warehouse`] and its clones have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// Bytes read from tables' files.
    pub bytes_read: u64,
    /// Bytes written to tables' files.
    pub bytes_written: u64,
    /// Files opened for reading.
    pub files_opened: u64,
    /// Files made.
    pub files_created: u64,
    /// Syncs of files, of directories and of catalog transactions.
    pub syncs: u64,
    /// Small commits whose rows were decoded from the catalog, once for each partition.
    pub commits_decoded: u64,
    /// About how many instructions the catalog's queries took: a few for each row that they visited.
    pub catalog_steps: u64,
}

impl Warehouse {
    /// Opens the warehouse in the directory `path`, making it if need be.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(path)
    }

    /// An empty warehouse that lives in memory.
    pub fn in_memory() -> Result<Self> {
        Self::builder().in_memory()
    }

    /// Opens a warehouse with options.
    pub fn builder() -> WarehouseBuilder {
        WarehouseBuilder::default()
    }

    pub(crate) fn new(
        store: Store,
        storage: Arc<MeteredStorage>,
        read_only: bool,
        automatic: bool,
    ) -> Self {
        let store = Arc::new(store);
        let background = (!read_only).then(|| Arc::new(Background::new(store.clone(), automatic)));
        Self(Arc::new(Shared {
            store,
            storage,
            background,
            closed: AtomicBool::new(false),
            lasting: OnceLock::new(),
        }))
    }

    pub(crate) fn lasting(&self) -> &OnceLock<Warehouse> {
        &self.0.lasting
    }

    pub(crate) fn store(&self) -> &Arc<Store> {
        &self.0.store
    }

    /// The store, unless the warehouse is closed or this is a forked child.
    pub(crate) fn open_store(&self) -> Result<&Arc<Store>> {
        self.0.store.catalog.check_process()?;
        if self.0.closed.load(Ordering::Acquire) {
            return Err(Error::invalid("the warehouse is closed; open it again"));
        }
        Ok(&self.0.store)
    }

    /// What maintains the warehouse, unless it cannot be written to.
    pub(crate) fn writable(&self) -> Result<&Background> {
        self.open_store()?;
        self.0.background.as_deref().ok_or_else(|| {
            Error::invalid("the warehouse was opened read-only; open it for writing")
        })
    }

    /// The newest version.
    pub fn version(&self) -> Result<Version> {
        self.open_store()?.catalog.version()
    }

    /// The version that was the newest at `time`.
    pub fn version_at(&self, time: DateTime<Utc>) -> Result<Version> {
        let version = self.open_store()?.catalog.version_at(time)?;
        version.ok_or_else(|| {
            Error::HistoryExpired(format!(
                "the warehouse has no version from {time} or before; see DESCRIBE HISTORY"
            ))
        })
    }

    /// Every table as it is now. It stays the same whatever is committed or compacted later.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot::new(self.clone(), self.open_store()?.catalog.pin()?))
    }

    /// Every table as it was at `version`.
    pub fn snapshot_at(&self, version: Version) -> Result<Snapshot> {
        Ok(Snapshot::new(self.clone(), self.open_store()?.catalog.pin_at(version)?))
    }

    /// The highest version that the application `app_id` has committed.
    pub fn app_version(&self, app_id: &str) -> Result<Option<i64>> {
        self.open_store()?.catalog.app_version(app_id)
    }

    /// The open transactions of every process. A single small write is never among them.
    pub fn transactions(&self) -> Result<Vec<TransactionInfo>> {
        self.open_store()?.catalog.transactions()
    }

    /// The tables that those transactions have written to.
    pub fn locks(&self) -> Result<Vec<LockInfo>> {
        self.open_store()?.catalog.locks()
    }

    /// Makes sure that these transactions, of any process, never commit.
    pub fn abort_transactions(&self, transactions: &[TransactionId]) -> Result<()> {
        self.writable()?;
        self.0.store.catalog.abort(transactions)
    }

    /// The work done so far.
    pub fn metrics(&self) -> Metrics {
        let io = self.0.storage.counts();
        Metrics {
            bytes_read: io.bytes_read,
            bytes_written: io.bytes_written,
            files_opened: io.files_opened,
            files_created: io.files_created,
            syncs: io.syncs + self.0.store.catalog.syncs(),
            commits_decoded: self.0.store.inline_decoded(),
            catalog_steps: self.0.store.catalog.steps(),
        }
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.0.store.root
    }

    /// Whether it refuses writes.
    pub fn is_read_only(&self) -> bool {
        self.0.background.is_none()
    }

    /// Its threads.
    pub fn pool(&self) -> &Pool {
        &self.0.store.pool
    }

    /// How many threads one call may use.
    pub fn threads(&self) -> usize {
        self.pool().threads()
    }

    /// The bytes that its work should stay within.
    pub fn memory_limit(&self) -> usize {
        self.0.store.memory_limit
    }

    /// Where work that outgrows memory goes. The directory may not exist yet.
    pub fn spill_directory(&self) -> &Path {
        &self.0.store.scratch_directory
    }

    /// The time by its clock.
    pub fn now(&self) -> DateTime<Utc> {
        self.0.store.catalog.clock().now()
    }

    /// Closes the warehouse for every clone, and leaves it as a plain Hive warehouse: small commits
    /// are moved from the catalog to files, and dead writers' files are removed.
    ///
    /// Commits are durable without this, and so also if it fails. Dropping the last clone closes it too.
    pub fn close(&self) -> Result<()> {
        self.0.close()
    }
}

impl Shared {
    fn close(&self) -> Result<()> {
        self.store.catalog.check_process()?;
        if self.closed.swap(true, Ordering::AcqRel) {
            return Ok(());
        }
        let maintained = self.background.as_deref().map_or(Ok(()), |background| {
            remove_abandoned_tables(&self.store);
            background.close().and(settle_files(&self.store))
        });
        self.store.forget_tables();
        self.store.catalog.close();
        maintained
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if self.store.catalog.check_process().is_err() {
            // The threads that these would signal exist only in the parent.
            std::mem::forget((self.store.clone(), self.background.clone()));
        } else if let Err(error) = self.close() {
            tracing::warn!(%error, "closing the warehouse failed; no commit is lost");
        }
    }
}

impl fmt::Debug for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Warehouse").field(&self.path()).finish()
    }
}

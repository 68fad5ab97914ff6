//! The options of opening a warehouse.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_format::Pool;
use skep_storage::{LocalStorage, MemoryStorage, MeteredStorage, Storage};
use skep_table::Store;
use skep_txn::Catalog;
use skep_types::{Clock, Error, IoContext, Result};

use crate::Warehouse;
use crate::locations::{IN_MEMORY_ROOT, OWN_DIRECTORY};

const DEFAULT_MEMORY_LIMIT: usize = 4 << 30;
const LEAST_MEMORY_LIMIT: usize = 16 << 20;

/// Opens a [`Warehouse`] with other than the default options.
#[derive(Clone, Debug)]
#[must_use]
pub struct WarehouseBuilder {
    read_only: bool,
    threads: Option<usize>,
    memory_limit: usize,
    manual_maintenance: bool,
    storage: Option<Arc<dyn Storage>>,
    clock: Option<Arc<dyn Clock>>,
}

impl Default for WarehouseBuilder {
    fn default() -> Self {
        Self {
            read_only: false,
            threads: None,
            memory_limit: DEFAULT_MEMORY_LIMIT,
            manual_maintenance: false,
            storage: None,
            clock: None,
        }
    }
}

impl WarehouseBuilder {
    /// Refuses writes, and does not make a missing warehouse.
    pub fn read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// The threads that one call may use. The default is one for each core; with one, all work is
    /// done by the caller.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The bytes that caches and a write should stay within, by spilling to disk. The default is 4 GiB.
    pub fn memory_limit(self, memory_limit: usize) -> Self {
        Self { memory_limit, ..self }
    }

    /// Starts no background thread, so that files change only in calls such as
    /// [`maintain`](Warehouse::maintain) and [`close`](Warehouse::close).
    pub fn manual_maintenance(self, manual_maintenance: bool) -> Self {
        Self { manual_maintenance, ..self }
    }

    /// Keeps the tables' files in `storage`, and the catalog on its [host](Storage::host).
    pub fn storage(self, storage: Arc<dyn Storage>) -> Self {
        Self { storage: Some(storage), ..self }
    }

    /// Dates commits, and expires history, by `clock` rather than the host's.
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// Opens the warehouse in the directory `path`, making it if need be.
    pub fn open(self, path: impl AsRef<Path>) -> Result<Warehouse> {
        self.check()?;
        let path = path.as_ref();
        if path.to_string_lossy().contains("://") {
            return Err(Error::unsupported(format!(
                "`{}` is a URL, and a warehouse must be a local directory",
                path.display()
            )));
        }
        let root = std::path::absolute(path).while_trying("open the warehouse", path)?;
        let storage = self.storage.clone().unwrap_or_else(|| Arc::new(LocalStorage));
        let (host, clock) = (storage.host(), self.clock_for(&*storage));
        let catalog = Catalog::open(&host, &root.join(OWN_DIRECTORY), !self.read_only, clock)?;
        let root = host.canonical(&root)?;
        let scratch = if self.read_only {
            std::env::temp_dir()
        } else {
            host.scratch_directory(root.join(OWN_DIRECTORY).join("tmp"))
        };
        Ok(self.build(root, scratch, catalog, storage))
    }

    /// Makes an empty warehouse whose catalog is in memory, as its files are unless
    /// [`storage`](Self::storage) says otherwise.
    pub fn in_memory(self) -> Result<Warehouse> {
        self.check()?;
        let storage = self.storage.clone().unwrap_or_else(|| Arc::new(MemoryStorage::default()));
        let catalog = Catalog::in_memory(self.clock_for(&*storage))?;
        Ok(self.build(IN_MEMORY_ROOT.into(), std::env::temp_dir(), catalog, storage))
    }

    fn clock_for(&self, storage: &dyn Storage) -> Arc<dyn Clock> {
        self.clock.clone().unwrap_or_else(|| storage.host().clock())
    }

    fn check(&self) -> Result<()> {
        if self.memory_limit < LEAST_MEMORY_LIMIT {
            return Err(Error::invalid(format!(
                "a memory limit of {} bytes is too low; allow at least 16 MiB",
                self.memory_limit
            )));
        }
        if self.threads.is_some_and(|threads| !(1..=1024).contains(&threads)) {
            return Err(Error::invalid("the number of threads must be 1 to 1024"));
        }
        Ok(())
    }

    fn build(
        self,
        root: PathBuf,
        scratch: PathBuf,
        catalog: Catalog,
        storage: Arc<dyn Storage>,
    ) -> Warehouse {
        let storage = Arc::new(MeteredStorage::new(storage));
        let pool = self.threads.map_or_else(Pool::default, Pool::new);
        let store = Store::new(root, scratch, storage.clone(), catalog, pool, self.memory_limit);
        Warehouse::new(store, storage, self.read_only, !self.manual_maintenance)
    }
}

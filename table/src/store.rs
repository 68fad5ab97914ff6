//! What every table of one open warehouse shares.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use skep_format::Pool;
use skep_format::index::RunBuilder;
use skep_format::orc;
use skep_storage::{ScratchFile, Storage};
use skep_txn::{Catalog, FileEntry};
use skep_types::TableId;

use crate::cache::TableCache;

/// Past this many tables, the caches of all are dropped and filled again as they are used.
const MAX_CACHED_TABLES: usize = 1024;

/// An open warehouse's catalog, files, threads and memory.
pub struct Store {
    /// The warehouse's directory.
    pub root: PathBuf,
    /// Where temporary files go.
    pub scratch_directory: PathBuf,
    /// Its files.
    pub storage: Arc<dyn Storage>,
    /// Its catalog.
    pub catalog: Catalog,
    /// The threads that work for its callers.
    pub pool: Pool,
    /// The memory that its work should stay within.
    pub memory_limit: usize,
    pub(crate) orc_cache: Arc<orc::Cache>,
    tables: Mutex<HashMap<TableId, Arc<TableCache>>>,
    pub(crate) inline_decoded: AtomicU64,
    /// Counts the views that were opened.
    tick: AtomicU64,
    next_trim: AtomicU64,
}

impl Store {
    /// A store with empty caches.
    pub fn new(
        root: PathBuf,
        scratch_directory: PathBuf,
        storage: Arc<dyn Storage>,
        catalog: Catalog,
        pool: Pool,
        memory_limit: usize,
    ) -> Self {
        let orc_cache = Arc::new(orc::Cache::new((memory_limit / 8).min(256 << 20)));
        Self {
            root,
            scratch_directory,
            storage,
            catalog,
            pool,
            memory_limit,
            orc_cache,
            tables: Mutex::default(),
            inline_decoded: AtomicU64::new(0),
            tick: AtomicU64::new(0),
            next_trim: AtomicU64::new(0),
        }
    }

    /// What lies outside the warehouse's directory is on the host's disk, wherever the warehouse is.
    pub fn storage_for(&self, path: &Path) -> Arc<dyn Storage> {
        if path.starts_with(&self.root) { self.storage.clone() } else { self.storage.host() }
    }

    /// What one write may hold in rows on their way to files. More would make nothing faster.
    pub fn write_budget(&self) -> usize {
        (self.memory_limit / 2).min(256 << 20)
    }

    /// A builder of an index run that spills to this warehouse's temporary files.
    pub fn run_builder(&self, pool: &Pool) -> RunBuilder {
        let directory = self.scratch_directory.clone();
        let scratch = move || {
            ScratchFile::new(&directory)
                .map(|file| (Box::new(file.clone()) as _, Arc::new(file) as _))
        };
        RunBuilder::new(self.write_budget() / 2, pool.clone(), Arc::new(scratch))
    }

    /// How often the rows of an inline commit were decoded.
    pub fn inline_decoded(&self) -> u64 {
        self.inline_decoded.load(Relaxed)
    }

    pub(crate) fn tick(&self) -> u64 {
        self.tick.load(Relaxed)
    }

    /// Keeps what was read of files (tails, row keys, deletes and index pages) within a quarter of the
    /// memory limit, by letting go of the least recently used.
    fn trim(&self) {
        /// Each view pays for looking at this many files.
        const FILES_PER_VIEW: usize = 4;
        let (caches, mut files): (Vec<_>, _) =
            (self.tables.lock().values().cloned().collect(), Vec::new());
        for cache in &caches {
            cache.visit_files(|file| {
                files.push((file.last_used(), file.memory_bytes(), file.clone()))
            });
        }
        self.next_trim
            .store(self.tick() + ((caches.len() + files.len()) / FILES_PER_VIEW) as u64, Relaxed);
        let (mut bytes, budget) =
            (files.iter().map(|(_, bytes, _)| bytes).sum::<usize>(), self.memory_limit / 4);
        if bytes <= budget {
            return;
        }
        files.sort_by_key(|(last_used, _, file)| (*last_used, file.entry.id));
        let mut stale = HashSet::new();
        for (_, file_bytes, file) in files.iter().filter(|(_, bytes, _)| *bytes > 0) {
            if bytes > budget / 4 * 3 {
                bytes -= file_bytes;
                stale.insert(file.entry.id);
            }
        }
        caches.iter().for_each(|cache| cache.shed(|file| stale.contains(&file.entry.id)));
    }

    pub(crate) fn cache(&self, table: TableId) -> Arc<TableCache> {
        if self.tick.fetch_add(1, Relaxed) >= self.next_trim.load(Relaxed) {
            self.trim();
        }
        let mut tables = self.tables.lock();
        if tables.len() >= MAX_CACHED_TABLES && !tables.contains_key(&table) {
            tables.clear();
        }
        tables.entry(table).or_default().clone()
    }

    /// Lets go of what is cached of a table, and so of its open files.
    pub fn forget_table(&self, table: TableId) {
        self.tables.lock().remove(&table);
    }

    /// Lets go of what is cached of the partitions that list any of these files, which are gone.
    pub fn forget_files(&self, table: TableId, gone: &[FileEntry]) {
        let cache = self.tables.lock().get(&table).cloned();
        if let Some(cache) = cache {
            cache.forget_files(gone);
        }
    }

    /// Lets go of everything that is cached.
    pub fn forget_tables(&self) {
        self.tables.lock().clear();
    }
}

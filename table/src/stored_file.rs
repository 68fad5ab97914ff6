//! A file that the catalog lists, opened on first use.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use skep_format::acid::{Inserts, KeyMap, deleted_keys};
use skep_format::index::Run;
use skep_format::orc::{OpenOptions, OrcFile};
use skep_storage::ReadFile;
use skep_txn::{FileEntry, FileId};
use skep_types::{Error, Result, WriteId};

use crate::{Source, Store};

/// The events of a larger delete file are read again for each file that they are applied to.
const MAX_KEPT_DELETES: u64 = 1 << 17;

/// A file of a table, and what was read of it. Files never change, so that is kept.
pub struct StoredFile {
    /// What the catalog says of it.
    pub entry: FileEntry,
    path: PathBuf,
    inserts: OnceLock<Arc<Inserts>>,
    deleted: OnceLock<KeyMap>,
    /// The positions that it deletes in each committed file that was asked about.
    victims: Mutex<HashMap<FileId, Arc<RoaringTreemap>>>,
    run: OnceLock<Arc<Run>>,
    /// When it was last used, by [`Store::tick`].
    last_used: AtomicU64,
}

/// Two threads may both do the work, and then one result is kept. An error is not.
pub(crate) fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

impl StoredFile {
    /// A file of the table whose directory is `directory`.
    pub fn new(directory: &Path, entry: FileEntry) -> Arc<Self> {
        Self::at(directory.join(&entry.path), entry)
    }

    fn at(path: PathBuf, entry: FileEntry) -> Arc<Self> {
        Arc::new(Self {
            entry,
            path,
            inserts: OnceLock::new(),
            deleted: OnceLock::new(),
            victims: Mutex::default(),
            run: OnceLock::new(),
            last_used: AtomicU64::new(0),
        })
    }

    /// The same file, with nothing read of it.
    pub(crate) fn afresh(&self) -> Arc<Self> {
        Self::at(self.path.clone(), self.entry.clone())
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open(&self, store: &Store) -> Result<Arc<dyn ReadFile>> {
        let (path, size) = (self.path.display(), self.entry.size_bytes);
        match store.storage.open(&self.path) {
            Ok(file) if file.size_bytes() == size => Ok(file),
            Ok(file) => Err(Error::corrupt(format!(
                "`{path}` has {} bytes, and {size} were written; restore it from a copy",
                file.size_bytes()
            ))),
            Err(error) if error.io_kind() != Some(ErrorKind::NotFound) => Err(error),
            Err(_) if store.catalog.can_pin() => {
                Err(Error::corrupt(format!("`{path}` is missing; restore it from a copy")))
            }
            Err(_) => Err(Error::HistoryExpired(format!(
                "snapshot expired: `{path}` is gone, and this reader may not write to the warehouse to keep it; read again"
            ))),
        }
    }

    /// Opens it afresh as ORC.
    pub fn orc(&self, store: &Store) -> Result<Arc<OrcFile>> {
        let options = OpenOptions {
            tail_crc: Some(self.entry.tail_crc),
            cache: Some(store.orc_cache.clone()),
            ..OpenOptions::default()
        };
        OrcFile::open(self.open(store)?, options)
    }

    /// Its rows.
    pub fn inserts(&self, store: &Store) -> Result<&Arc<Inserts>> {
        self.note_use(store);
        once(&self.inserts, || Inserts::from_event_file(self.orc(store)?).map(Arc::new))
    }

    /// The positions that it deletes in `source`. They are kept, so that a new delete file costs a
    /// scan only its own events.
    pub(crate) fn deleted_in(&self, source: &Source, store: &Store) -> Result<Arc<RoaringTreemap>> {
        self.note_use(store);
        let id = match source {
            Source::File(file) => file.entry.id,
            Source::Memory(_) => None,
        };
        if let Some(known) = id.and_then(|id| self.victims.lock().get(&id).cloned()) {
            return Ok(known);
        }
        let positions = Arc::new(if self.entry.row_count <= MAX_KEPT_DELETES {
            let deleted = once(&self.deleted, || deleted_keys(&self.orc(store)?, None, |_| true))?;
            source.inserts(store)?.keys()?.positions_of(deleted)
        } else {
            self.read_deleted_in(source, store, |_| true)?
        });
        self.victims.lock().extend(id.map(|id| (id, positions.clone())));
        Ok(positions)
    }

    /// The positions that its `visible` writes delete in `source`.
    pub(crate) fn read_deleted_in(
        &self,
        source: &Source,
        store: &Store,
        visible: impl Fn(WriteId) -> bool,
    ) -> Result<RoaringTreemap> {
        let deleted = deleted_keys(&self.orc(store)?, Some(source.write_ids()), visible)?;
        Ok(source.inserts(store)?.keys()?.positions_of(&deleted))
    }

    /// Its index entries.
    pub fn run(&self, store: &Store) -> Result<&Arc<Run>> {
        self.note_use(store);
        once(&self.run, || Run::open(self.open(store)?, self.entry.tail_crc))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.inserts.get().is_some()
    }

    fn note_use(&self, store: &Store) {
        // Threads that only read it leave its cache line alone.
        if self.last_used() != store.tick() {
            self.last_used.store(store.tick(), Relaxed);
        }
    }

    pub(crate) fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    /// About how much memory holds what was read of it. Its victims count twice, for their union.
    pub(crate) fn memory_bytes(&self) -> usize {
        let victims: usize = self.victims.lock().values().map(|rows| rows.serialized_size()).sum();
        self.inserts.get().map_or(0, |inserts| inserts.memory_bytes())
            + self.deleted.get().map_or(0, KeyMap::memory_bytes)
            + self.run.get().map_or(0, |run| run.memory_bytes())
            + 2 * victims
    }
}

//! A file that the catalog lists, opened on first use.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use skep_format::acid::{Inserts, deleted_rows};
use skep_format::index::Run;
use skep_format::orc::{OpenOptions, OrcFile};
use skep_storage::ReadFile;
use skep_txn::{FileEntry, FileId};
use skep_types::{Error, Result, RowSet};

use crate::{Source, Store};

/// A file of a table, and what was read of it. Files never change, so that is kept.
pub struct StoredFile {
    /// What the catalog says of it.
    pub entry: FileEntry,
    path: PathBuf,
    inserts: OnceLock<Arc<Inserts>>,
    deleted: OnceLock<Arc<RowSet>>,
    /// The positions that it deletes in each committed file that was asked about.
    victims: Mutex<HashMap<FileId, Arc<RoaringTreemap>>>,
    run: OnceLock<Arc<Run>>,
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
        let path = directory.join(&entry.path);
        Arc::new(Self {
            entry,
            path,
            inserts: OnceLock::new(),
            deleted: OnceLock::new(),
            victims: Mutex::default(),
            run: OnceLock::new(),
        })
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
        once(&self.inserts, || Inserts::from_event_file(self.orc(store)?).map(Arc::new))
    }

    /// The rows that it deletes.
    pub fn deleted(&self, store: &Store) -> Result<&Arc<RowSet>> {
        once(&self.deleted, || deleted_rows(&self.orc(store)?, |_| true).map(Arc::new))
    }

    /// The positions that it deletes in `source`. They are kept, so that a new delete file costs a
    /// scan only its own events.
    pub(crate) fn deleted_in(&self, source: &Source, store: &Store) -> Result<Arc<RoaringTreemap>> {
        let id = match source {
            Source::File(file) => file.entry.id,
            Source::Memory(_) => None,
        };
        if let Some(known) = id.and_then(|id| self.victims.lock().get(&id).cloned()) {
            return Ok(known);
        }
        let positions = Arc::new(source.inserts(store)?.keys()?.positions(self.deleted(store)?));
        self.victims.lock().extend(id.map(|id| (id, positions.clone())));
        Ok(positions)
    }

    /// Its index entries.
    pub fn run(&self, store: &Store) -> Result<&Arc<Run>> {
        once(&self.run, || Run::open(self.open(store)?, self.entry.tail_crc))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.inserts.get().is_some()
    }
}

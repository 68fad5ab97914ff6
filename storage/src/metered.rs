//! Counts the work that a store is asked to do.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use skep_types::Result;

use crate::{Entry, Host, ReadFile, Storage, WriteFile};

/// Totals since a [`MeteredStorage`] was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IoCounts {
    /// Bytes read from files.
    pub bytes_read: u64,
    /// Bytes written to files.
    pub bytes_written: u64,
    /// Files opened for reading.
    pub files_opened: u64,
    /// Files made, links included.
    pub files_created: u64,
    /// Syncs of files and directories.
    pub syncs: u64,
}

#[derive(Debug, Default)]
struct Counters {
    bytes_read: AtomicU64,
    bytes_written: AtomicU64,
    files_opened: AtomicU64,
    files_created: AtomicU64,
    syncs: AtomicU64,
}

/// Another store, with counters.
#[derive(Debug)]
pub struct MeteredStorage(Metered<Arc<dyn Storage>>);

#[derive(Debug)]
struct Metered<T> {
    inner: T,
    counters: Arc<Counters>,
}

impl MeteredStorage {
    /// Counts the use of `inner`.
    pub fn new(inner: Arc<dyn Storage>) -> Self {
        Self(Metered { inner, counters: Arc::default() })
    }

    /// The totals so far.
    pub fn counts(&self) -> IoCounts {
        let counters = &self.0.counters;
        IoCounts {
            bytes_read: counters.bytes_read.load(Relaxed),
            bytes_written: counters.bytes_written.load(Relaxed),
            files_opened: counters.files_opened.load(Relaxed),
            files_created: counters.files_created.load(Relaxed),
            syncs: counters.syncs.load(Relaxed),
        }
    }

    fn metered<T>(&self, inner: T) -> Metered<T> {
        Metered { inner, counters: self.0.counters.clone() }
    }
}

impl Storage for MeteredStorage {
    fn open(&self, path: &Path) -> Result<Arc<dyn ReadFile>> {
        self.0.counters.files_opened.fetch_add(1, Relaxed);
        Ok(Arc::new(self.metered(self.0.inner.open(path)?)))
    }

    fn create(&self, path: &Path) -> Result<Box<dyn WriteFile>> {
        self.0.counters.files_created.fetch_add(1, Relaxed);
        Ok(Box::new(self.metered(self.0.inner.create(path)?)))
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        self.0.inner.create_dir(path)
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        self.0.inner.stat(path)
    }

    fn list(&self, path: &Path) -> Result<Vec<Entry>> {
        self.0.inner.list(path)
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        self.0.inner.remove_file(path)
    }

    fn remove_empty_dir(&self, path: &Path) -> Result<bool> {
        self.0.inner.remove_empty_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> Result<()> {
        self.0.counters.syncs.fetch_add(1, Relaxed);
        self.0.inner.sync_dir(path)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.0.counters.files_created.fetch_add(1, Relaxed);
        self.0.inner.link(from, to)
    }

    fn free_bytes(&self, path: &Path) -> Result<Option<u64>> {
        self.0.inner.free_bytes(path)
    }

    fn host(&self) -> Arc<dyn Host> {
        self.0.inner.host()
    }
}

impl ReadFile for Metered<Arc<dyn ReadFile>> {
    fn path(&self) -> &Path {
        self.inner.path()
    }

    fn size_bytes(&self) -> u64 {
        self.inner.size_bytes()
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.counters.bytes_read.fetch_add(buffer.len() as u64, Relaxed);
        self.inner.read_at(offset, buffer)
    }
}

impl WriteFile for Metered<Box<dyn WriteFile>> {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.counters.bytes_written.fetch_add(bytes.len() as u64, Relaxed);
        self.inner.write(bytes)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.counters.syncs.fetch_add(1, Relaxed);
        self.inner.finish()
    }
}

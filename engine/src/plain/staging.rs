//! Directories that a transaction makes before it commits, and that go if it does not.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use skep_storage::{Storage, deepest_existing, sync_directories};
use skep_table::Store;
use skep_types::Result;

use crate::{Transaction, Warehouse};

/// A directory that is removed when this is dropped, unless it was kept.
pub(super) struct Provisional {
    pub path: PathBuf,
    /// The deepest directory above it that was there before.
    existing: PathBuf,
    /// Whether its files go with it. Otherwise it goes only if it is empty.
    is_staging: bool,
    is_kept: AtomicBool,
    storage: Arc<dyn Storage>,
    store: Arc<Store>,
}

impl Provisional {
    /// Makes the directory of a table or a partition, durably, if it is missing.
    pub fn directory(warehouse: &Warehouse, path: PathBuf) -> Result<Arc<Self>> {
        Self::make(warehouse, path, false)
    }

    /// Makes a hidden directory in `location` for files that are being written.
    pub fn staging(txn: &mut Transaction, location: &Path) -> Result<Arc<Self>> {
        let (id, unique) = (txn.registration.register()?, txn.warehouse().host().random());
        let name = format!("{}{id}-{unique:x}", staging_prefix(txn.warehouse()));
        Self::make(txn.warehouse(), location.join(name), true)
    }

    fn make(warehouse: &Warehouse, path: PathBuf, is_staging: bool) -> Result<Arc<Self>> {
        let storage = warehouse.storage_for(&path);
        let existing = deepest_existing(&*storage, &path)?.to_owned();
        let store = warehouse.store().clone();
        let made = Self { path, existing, is_staging, is_kept: false.into(), storage, store };
        made.storage.create_dir(&made.path)?;
        sync_directories(&*made.storage, warehouse.path(), [&*made.path])?;
        Ok(Arc::new(made))
    }

    pub fn set_kept(&self, is_kept: bool) {
        self.is_kept.store(is_kept, Ordering::Relaxed);
    }

    fn remove(&self) -> Result<()> {
        if self.is_staging {
            remove_staging(&*self.storage, &self.path)?;
        }
        let mut made = self.path.ancestors().take_while(|directory| *directory != self.existing);
        made.try_for_each(|directory| self.storage.remove_empty_dir(directory).map(drop))
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        if !self.is_kept.load(Ordering::Relaxed)
            && self.store.catalog.check_process().is_ok()
            && let Err(error) = self.remove()
        {
            tracing::warn!(%error, "a transaction's hidden files are left for the table's next write");
        }
    }
}

/// Several warehouses may write to one external location, so each marks its own.
fn staging_prefix(warehouse: &Warehouse) -> String {
    let mut hasher = DefaultHasher::new();
    warehouse.path().hash(&mut hasher);
    format!(".skep-staging-{:x}-", hasher.finish())
}

fn remove_staging(storage: &dyn Storage, directory: &Path) -> Result<()> {
    storage
        .list(directory)?
        .iter()
        .try_for_each(|file| storage.remove_file(&directory.join(&file.name)))?;
    storage.remove_empty_dir(directory).map(drop)
}

/// Removes what dead transactions staged in `location`. No commit may be publishing meanwhile.
pub(super) fn sweep(warehouse: &Warehouse, location: &Path) -> Result<()> {
    let (storage, prefix) = (warehouse.storage_for(location), staging_prefix(warehouse));
    // Listed first, so that a transaction that begins in between is not taken for dead.
    let entries = storage.list(location)?;
    let open: HashSet<String> =
        warehouse.transactions()?.iter().map(|txn| txn.id.to_string()).collect();
    for entry in entries {
        let owner = entry.name.strip_prefix(&prefix).and_then(|rest| rest.split('-').next());
        if owner.is_some_and(|owner| !open.contains(owner)) {
            remove_staging(&*storage, &location.join(&entry.name))?;
        }
    }
    Ok(())
}

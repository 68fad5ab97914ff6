//! A warehouse for temporary tables, which nobody else can see.
//!
//! Its directory is locked before anything is put in it. So one that has content and no lock was left
//! by a process that died, and goes when a writer next closes, maintains or vacuums.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use skep_table::Store;
use skep_types::{IoContext, Result};
use tempfile::TempDir;

use crate::Warehouse;

const PREFIX: &str = "skep-temporary-";

/// A private warehouse, which goes with this value or with the process.
#[derive(Debug)]
pub struct TemporaryWarehouse {
    /// It is dropped first, so it closes before its directory goes.
    pub warehouse: Warehouse,
    directory: Option<TempDir>,
    _lock: File,
    process: u32,
}

impl TemporaryWarehouse {
    /// An empty one in the [spill directory](Warehouse::spill_directory) of `main`.
    pub fn beside(main: &Warehouse) -> Result<Self> {
        let parent = main.spill_directory();
        let (directory, lock) =
            locked_directory(parent).while_trying("make a directory in", parent)?;
        let builder =
            Warehouse::builder().threads(main.threads()).memory_limit(main.memory_limit() / 2);
        let warehouse = builder.open(directory.path())?;
        warehouse.lasting().get_or_init(|| main.clone());
        Ok(Self { warehouse, directory: Some(directory), _lock: lock, process: std::process::id() })
    }
}

impl Drop for TemporaryWarehouse {
    fn drop(&mut self) {
        // A forked child must leave its parent's tables alone.
        std::mem::forget(self.directory.take_if(|_| std::process::id() != self.process));
    }
}

/// Removes the temporary tables that dead processes have left within a warehouse.
pub(crate) fn remove_abandoned_tables(store: &Store) {
    if store.scratch_directory.starts_with(&store.root) {
        remove_abandoned(&store.scratch_directory);
    }
}

fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) {
            // It may be in use, another user's, or gone already.
            let _ = remove_if_abandoned(&entry.path());
        }
    }
}

fn locked_directory(parent: &Path) -> io::Result<(TempDir, File)> {
    fs::create_dir_all(parent)?;
    remove_abandoned(parent);
    let directory = TempDir::with_prefix_in(PREFIX, parent)?;
    let lock = File::open(directory.path())?;
    lock.lock()?;
    Ok((directory, lock))
}

fn remove_if_abandoned(directory: &Path) -> io::Result<()> {
    if fs::read_dir(directory)?.next().is_some() {
        let lock = File::open(directory)?;
        lock.try_lock()?;
        fs::remove_dir_all(directory)?;
    }
    Ok(())
}

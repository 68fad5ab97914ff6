//! The warehouse that holds a session's temporary tables, which no other session can see.
//!
//! Its directory is locked before anything is put in it. So one that has content and no lock was left
//! by a process that died, and the next session that needs one removes it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use skep::{IoContext, Result, Warehouse};
use tempfile::TempDir;

const PREFIX: &str = "skep-temporary-";

/// The fields are dropped in this order, so the warehouse closes before its directory goes.
pub(super) struct Temporary {
    pub warehouse: Warehouse,
    directory: Option<TempDir>,
    _lock: File,
    process: u32,
}

impl Temporary {
    pub(super) fn beside(main: &Warehouse) -> Result<Self> {
        let parent = main.spill_directory();
        let (directory, lock) =
            locked_directory(parent).while_trying("make a directory in", parent)?;
        let builder =
            Warehouse::builder().threads(main.threads()).memory_limit(main.memory_limit() / 2);
        let warehouse = builder.open(directory.path())?;
        Ok(Self { warehouse, directory: Some(directory), _lock: lock, process: std::process::id() })
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // A forked child must leave its parent's tables alone.
        std::mem::forget(self.directory.take_if(|_| std::process::id() != self.process));
    }
}

fn locked_directory(parent: &Path) -> io::Result<(TempDir, File)> {
    fs::create_dir_all(parent)?;
    for entry in fs::read_dir(parent)?.flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX) {
            // It may be in use, another user's, or gone already.
            let _ = remove_if_abandoned(&entry.path());
        }
    }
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

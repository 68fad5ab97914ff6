//! A clock that a test sets, and a disk on which it can step into the middle of a call.

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};
use skep::storage::{Entry, LocalStorage, ReadFile, Storage, WriteFile};
use skep::{Clock, Result, Warehouse};
use tempfile::TempDir;

#[derive(Debug)]
pub struct TestClock(Mutex<DateTime<Utc>>);

impl TestClock {
    pub fn advance(&self, time: Duration) {
        *self.0.lock().unwrap() += time;
    }
}

impl Clock for TestClock {
    fn now(&self) -> DateTime<Utc> {
        *self.0.lock().unwrap()
    }
}

pub fn on_disk_with_clock() -> (TempDir, Warehouse, Arc<TestClock>) {
    let (directory, start) =
        (tempfile::tempdir().unwrap(), "2024-05-01T00:00:00Z".parse().unwrap());
    let clock = Arc::new(TestClock(Mutex::new(start)));
    let warehouse =
        Warehouse::builder().manual_maintenance(true).clock(clock.clone()).open(directory.path());
    (directory, warehouse.unwrap(), clock)
}

struct Hook {
    operation: &'static str,
    path_part: &'static str,
    action: Box<dyn FnOnce() -> Result<()> + Send>,
}

/// The local disk, with room for as much as `free_bytes` says.
pub struct HookedStorage {
    hook: Mutex<Option<Hook>>,
    pub free_bytes: AtomicU64,
}

impl HookedStorage {
    /// Runs `action` before the next `operation` on a path that has `path_part` in it. Its error is the operation's.
    pub fn before(
        &self,
        operation: &'static str,
        path_part: &'static str,
        action: impl FnOnce() -> Result<()> + Send + 'static,
    ) {
        *self.hook.lock().unwrap() = Some(Hook { operation, path_part, action: Box::new(action) });
    }

    pub fn has_fired(&self) -> bool {
        self.hook.lock().unwrap().is_none()
    }

    fn reach(&self, operation: &str, path: &Path) -> Result<LocalStorage> {
        let is_due = |hook: &mut Hook| {
            hook.operation == operation && path.to_string_lossy().contains(hook.path_part)
        };
        let hook = self.hook.lock().unwrap().take_if(is_due);
        hook.map_or(Ok(()), |hook| (hook.action)()).map(|()| LocalStorage)
    }
}

impl fmt::Debug for HookedStorage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HookedStorage")
    }
}

impl Storage for HookedStorage {
    fn open(&self, path: &Path) -> Result<Arc<dyn ReadFile>> {
        self.reach("open", path)?.open(path)
    }

    fn create(&self, path: &Path) -> Result<Box<dyn WriteFile>> {
        self.reach("create", path)?.create(path)
    }

    fn create_dir(&self, path: &Path) -> Result<()> {
        LocalStorage.create_dir(path)
    }

    fn stat(&self, path: &Path) -> Result<Option<Entry>> {
        self.reach("stat", path)?.stat(path)
    }

    fn list(&self, path: &Path) -> Result<Vec<Entry>> {
        LocalStorage.list(path)
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        LocalStorage.remove_file(path)
    }

    fn remove_empty_dir(&self, path: &Path) -> Result<bool> {
        LocalStorage.remove_empty_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> Result<()> {
        LocalStorage.sync_dir(path)
    }

    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        LocalStorage.link(from, to)
    }

    fn free_bytes(&self, _: &Path) -> Result<Option<u64>> {
        Ok(Some(self.free_bytes.load(Ordering::Relaxed)))
    }
}

pub fn reopen_with_hooks(path: &Path) -> (Warehouse, Arc<HookedStorage>) {
    let storage = Arc::new(HookedStorage { hook: Mutex::default(), free_bytes: u64::MAX.into() });
    let warehouse =
        Warehouse::builder().manual_maintenance(true).storage(storage.clone()).open(path);
    (warehouse.unwrap(), storage)
}

pub fn on_disk_with_hooks() -> (TempDir, Warehouse, Arc<HookedStorage>) {
    let directory = tempfile::tempdir().unwrap();
    let (warehouse, storage) = reopen_with_hooks(directory.path());
    (directory, warehouse, storage)
}

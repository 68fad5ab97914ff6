//! The lock on the files of a warehouse's plain and external tables.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use skep_types::{Error, IoContext, Result};

use crate::Warehouse;
use crate::locations::OWN_DIRECTORY;

const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves the warehouses that have no directory to lock.
static IN_MEMORY_LOCK: RwLock<()> = RwLock::new(());

/// Runs `work` under the lock, which the system releases if the process dies.
pub(super) fn locked<T>(
    warehouse: &Warehouse,
    is_exclusive: bool,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if !warehouse.is_on_disk() {
        let _held = (
            is_exclusive.then(|| IN_MEMORY_LOCK.write()),
            (!is_exclusive).then(|| IN_MEMORY_LOCK.read()),
        );
        return work();
    }
    let path = warehouse.path().join(OWN_DIRECTORY);
    let (directory, started) = (File::open(&path).while_trying("lock", &path)?, Instant::now());
    while let Err(error) =
        if is_exclusive { directory.try_lock() } else { directory.try_lock_shared() }
    {
        match error {
            TryLockError::Error(error) => return Err(error).while_trying("lock", &path),
            TryLockError::WouldBlock if started.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(1))
            }
            TryLockError::WouldBlock => {
                return Err(Error::Busy(
                    "another process has held the files of plain tables for a minute; resume or end it".into(),
                ));
            }
        }
    }
    let result = work();
    // Closing is not enough, since a child that was forked meanwhile has the descriptor too.
    let _ = directory.unlock();
    result
}

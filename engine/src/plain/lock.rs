//! The lock on the files of a warehouse's plain and external tables.

use std::time::Duration;

use parking_lot::RwLock;
use skep_types::{Error, Result};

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
    let (host, clock) = (warehouse.host(), warehouse.store().catalog.clock());
    let started = clock.instant();
    loop {
        if let Some(_held) = host.try_lock(&path, is_exclusive)? {
            return work();
        }
        if clock.instant() - started >= LOCK_TIMEOUT {
            return Err(Error::Busy(
                "another process has held the files of plain tables for a minute; resume or end it"
                    .into(),
            ));
        }
        clock.sleep(Duration::from_millis(1));
    }
}

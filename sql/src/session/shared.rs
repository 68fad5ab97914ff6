//! What the forks of a session, and the results that outlive it, have in common.

use std::sync::{Arc, OnceLock};

use skep::{IoContext, Result, Warehouse};
use tempfile::TempDir;

use crate::error::cause;
use crate::run::{Executor, ResultsCache};

pub(crate) struct Shared {
    pub warehouse: Warehouse,
    pub cache: ResultsCache,
    executor: OnceLock<Arc<Executor>>,
    temporary: OnceLock<Temporary>,
}

/// Temporary tables live in a warehouse of their own, which no other session can see.
struct Temporary {
    warehouse: Warehouse,
    /// Declared last, so that it is removed after the warehouse has closed.
    directory: Option<TempDir>,
    process: u32,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // A forked child must leave its parent's tables alone.
        std::mem::forget(self.directory.take_if(|_| std::process::id() != self.process));
    }
}

impl Shared {
    pub(super) fn new(warehouse: Warehouse) -> Self {
        let cache = ResultsCache::new(warehouse.memory_limit() / 8);
        Self { warehouse, cache, executor: OnceLock::new(), temporary: OnceLock::new() }
    }

    pub(crate) fn executor(&self) -> Result<&Arc<Executor>> {
        if let Some(executor) = self.executor.get() {
            return Ok(executor);
        }
        let made = Executor::new(&self.warehouse).map_err(cause)?;
        Ok(self.executor.get_or_init(|| made.into()))
    }

    /// The warehouse of temporary tables, if one was ever made.
    pub(super) fn temporary(&self) -> Option<&Warehouse> {
        self.temporary.get().map(|temporary| &temporary.warehouse)
    }

    pub(super) fn make_temporary(&self) -> Result<&Warehouse> {
        if let Some(warehouse) = self.temporary() {
            return Ok(warehouse);
        }
        let parent = self.warehouse.spill_directory();
        let directory = std::fs::create_dir_all(parent)
            .and_then(|()| TempDir::with_prefix_in("skep-temporary-", parent))
            .while_trying("make a directory in", parent)?;
        let builder = Warehouse::builder()
            .threads(self.warehouse.threads())
            .memory_limit(self.warehouse.memory_limit() / 2);
        let warehouse = builder.open(directory.path())?;
        let made = Temporary { warehouse, directory: Some(directory), process: std::process::id() };
        Ok(&self.temporary.get_or_init(|| made).warehouse)
    }
}

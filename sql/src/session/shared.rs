//! What the forks of a session, and the results that outlive it, have in common.

use std::sync::{Arc, OnceLock};

use skep::{Result, TemporaryWarehouse, Warehouse};

use crate::error::cause;
use crate::run::{Executor, ResultsCache};

pub(crate) struct Shared {
    pub warehouse: Warehouse,
    pub cache: ResultsCache,
    executor: OnceLock<Arc<Executor>>,
    temporary: OnceLock<TemporaryWarehouse>,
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
        let made = TemporaryWarehouse::beside(&self.warehouse)?;
        Ok(&self.temporary.get_or_init(|| made).warehouse)
    }
}

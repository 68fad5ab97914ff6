//! A job has all of its pool while the warehouse is quiet, and one thread while anybody commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use skep_format::Pool;
use skep_txn::Catalog;
use skep_types::{Result, Version};

/// The warehouse counts as quiet this long after the last commit that a job has noticed.
const QUIET: Duration = Duration::from_millis(250);

pub(crate) struct Pace {
    catalog: Catalog,
    /// The newest version, and when it was noticed if it is not the job's own.
    newest: Mutex<(Version, Option<Instant>)>,
    is_yielding: Arc<AtomicBool>,
    turn: Mutex<()>,
}

impl Pace {
    pub fn new(catalog: &Catalog, version: Version) -> Self {
        Self {
            catalog: catalog.clone(),
            newest: Mutex::new((version, None)),
            is_yielding: Arc::default(),
            turn: Mutex::default(),
        }
    }

    /// The threads of `pool`, for as long as the warehouse is quiet.
    pub fn limit(&self, pool: &Pool) -> Pool {
        pool.unless(self.is_yielding.clone())
    }

    /// Runs a small piece of the job: by itself, unless the warehouse is quiet.
    pub fn step<T>(&self, piece: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_yielding = {
            let (mut newest, version) = (self.newest.lock(), self.catalog.version()?);
            if version > newest.0 {
                *newest = (version, Some(Instant::now()));
            }
            newest.1.is_some_and(|noticed| noticed.elapsed() < QUIET)
        };
        self.is_yielding.store(is_yielding, Ordering::Relaxed);
        let _turn = is_yielding.then(|| self.turn.lock());
        piece()
    }
}

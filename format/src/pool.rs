//! The threads of one warehouse.
//!
//! Invariant: waiting for a task that has not started runs it on the waiting thread. So a task may
//! wait for tasks that it spawned, and a pool with one thread needs no other.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, bounded};
use parking_lot::Mutex;
use rayon::prelude::*;

/// Worker threads, started on first use. Clones share them.
///
/// It is never Rayon's global pool, whose threads a forked child would lack.
#[derive(Clone)]
pub struct Pool {
    threads: usize,
    workers: Arc<OnceLock<Option<rayon::ThreadPool>>>,
}

impl Pool {
    /// A pool of this many threads. With one, all work runs on the caller, in order.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), workers: Arc::default() }
    }

    /// How many tasks can run at once.
    pub fn threads(&self) -> usize {
        self.threads
    }

    fn workers(&self) -> Option<&rayon::ThreadPool> {
        let start = || {
            let builder =
                rayon::ThreadPoolBuilder::new().num_threads(self.threads).stack_size(8 << 20);
            builder.thread_name(|number| format!("skep-{number}")).build().ok()
        };
        self.workers.get_or_init(|| (self.threads > 1).then(start).flatten()).as_ref()
    }

    /// Applies `work` to every item at once, and gives the results in order.
    pub fn map<T: Send, R: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T) -> R + Send + Sync,
    ) -> Vec<R> {
        match (items.len() > 1).then(|| self.workers()).flatten() {
            Some(workers) => {
                workers.install(|| items.into_par_iter().with_max_len(1).map(work).collect())
            }
            None => items.into_iter().map(work).collect(),
        }
    }

    /// Starts `work`. Dropping the task before it starts cancels it.
    pub fn spawn<R: Send + 'static>(&self, work: impl FnOnce() -> R + Send + 'static) -> Task<R> {
        let (sender, result) = bounded(1);
        let unstarted: Arc<Mutex<Option<Work<R>>>> = Arc::new(Mutex::new(Some(Box::new(work))));
        if let Some(workers) = self.workers() {
            let unstarted = unstarted.clone();
            workers.spawn_fifo(move || {
                let work = unstarted.lock().take();
                if let Some(work) = work {
                    // The receiver is gone only if nobody wants the result.
                    let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
                }
            });
        }
        Task { unstarted, result }
    }

    /// Runs `jobs` a few ahead of the reader, and gives their results in order.
    pub fn ordered<I, J, R>(&self, jobs: I) -> impl Iterator<Item = R> + use<I, J, R>
    where
        I: IntoIterator<Item = J>,
        J: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let pool = self.clone();
        let ahead = if self.threads == 1 { 1 } else { 2 * self.threads };
        let mut jobs = jobs.into_iter().fuse().peekable();
        let mut running = VecDeque::new();
        std::iter::from_fn(move || {
            while running.len() < ahead
                && let Some(job) = jobs.next()
            {
                if running.is_empty() && (ahead == 1 || jobs.peek().is_none()) {
                    return Some(job());
                }
                running.push_back(pool.spawn(job));
            }
            running.pop_front().map(Task::wait)
        })
    }
}

/// One thread for each core.
impl Default for Pool {
    fn default() -> Self {
        Self::new(std::thread::available_parallelism().map_or(1, Into::into))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} threads)", self.threads)
    }
}

type Work<R> = Box<dyn FnOnce() -> R + Send>;

/// Work that a [`Pool`] was given.
pub struct Task<R> {
    unstarted: Arc<Mutex<Option<Work<R>>>>,
    result: Receiver<std::thread::Result<R>>,
}

impl<R> Task<R> {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        !self.result.is_empty()
    }

    /// The work's result. A panic in the work goes on here.
    pub fn wait(self) -> R {
        let work = self.unstarted.lock().take();
        match work {
            Some(work) => work(),
            None => {
                let result = self.result.recv().expect("a started task sends its result");
                result.unwrap_or_else(|panic| resume_unwind(panic))
            }
        }
    }
}

impl<R> Drop for Task<R> {
    fn drop(&mut self) {
        self.unstarted.lock().take();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_can_wait_for_their_own_tasks_and_keep_their_order() {
        for pool in [Pool::new(1), Pool::new(2)] {
            let jobs = (0..50).map(|n| {
                let pool = pool.clone();
                move || pool.spawn(move || n * 2).wait()
            });
            let doubled: Vec<i32> = pool.ordered(jobs).collect();
            assert_eq!(doubled, pool.map((0..50).collect(), |n| n * 2));
            assert_eq!(doubled[49], 98);
        }
    }
}

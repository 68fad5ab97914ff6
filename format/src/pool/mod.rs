//! The threads of one warehouse.
//!
//! Invariants:
//! - Waiting for a task that has not started runs it on the waiting thread. So a task may wait for
//!   other tasks, and a pool with one thread needs no other.
//! - A waiting thread runs nothing else. Other work might wait for the task beneath it on the stack.

mod workers;

use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, bounded};
use parking_lot::Mutex;
use workers::Workers;

/// Worker threads, started on first use. Clones share them.
///
/// It is never Rayon's global pool, whose threads a forked child would lack.
#[derive(Clone)]
pub struct Pool {
    threads: usize,
    workers: Arc<OnceLock<Option<Arc<Workers>>>>,
    paused: Option<Arc<AtomicBool>>,
}

impl Pool {
    /// A pool of this many threads. With one, all work runs on the caller, in order.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), workers: Arc::default(), paused: None }
    }

    /// The same threads, except that while `paused` is set, new tasks are left to whoever waits for them.
    #[must_use]
    pub fn unless(&self, paused: Arc<AtomicBool>) -> Self {
        Self { paused: Some(paused), ..self.clone() }
    }

    /// How many tasks can run at once.
    pub fn threads(&self) -> usize {
        self.threads
    }

    fn workers(&self) -> Option<&Arc<Workers>> {
        let start = || (self.threads > 1).then(|| Workers::start(self.threads))?;
        self.workers.get_or_init(start).as_ref()
    }

    /// Applies `work` to every item, on the caller's thread and on any that are free, and gives the
    /// results in order.
    pub fn map<T: Send, R: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T) -> R + Send + Sync,
    ) -> Vec<R> {
        let helper_count = self.threads.min(items.len()).saturating_sub(1);
        if helper_count == 0 {
            return items.into_iter().map(work).collect();
        }
        let results = Mutex::new(Vec::with_capacity(items.len()));
        let items = Mutex::new(items.into_iter().enumerate());
        let next = || items.lock().next();
        self.share(helper_count, &|| {
            while let Some((number, item)) = next() {
                let result = work(item);
                results.lock().push((number, result));
            }
        });
        let mut results = results.into_inner();
        results.sort_unstable_by_key(|(number, _)| *number);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Runs `work` here, and at the same time on up to `helper_count` other threads. Rayon's scopes
    /// would do, except that they run unrelated jobs while they wait.
    fn share(&self, helper_count: usize, work: &(dyn Fn() + Sync)) {
        // SAFETY: only the helpers hold the extended reference, and each is waited for below, even
        // after a panic. Once `wait` is over, the task's closure has returned or unwound.
        let work: &'static (dyn Fn() + Sync) = unsafe { std::mem::transmute(work) };
        let helpers: Vec<_> = (0..helper_count).map(|_| self.spawn(work)).collect();
        let mut outcome = catch_unwind(AssertUnwindSafe(work));
        for helper in helpers {
            outcome = outcome.and(catch_unwind(AssertUnwindSafe(|| helper.wait())));
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }

    /// Starts `work`. Dropping the task before it starts cancels it.
    pub fn spawn<R: Send + 'static>(&self, work: impl FnOnce() -> R + Send + 'static) -> Task<R> {
        let (sender, result) = bounded(1);
        let unstarted: Arc<Mutex<Option<Work<R>>>> = Arc::new(Mutex::new(Some(Box::new(work))));
        let is_paused = self.paused.as_ref().is_some_and(|paused| paused.load(Ordering::Relaxed));
        if let Some(workers) = self.workers().filter(|_| !is_paused) {
            let unstarted = unstarted.clone();
            workers.push(Box::new(move || {
                let work = unstarted.lock().take();
                if let Some(work) = work {
                    // The receiver is gone only if nobody wants the result.
                    let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
                }
            }));
        }
        Task { unstarted, result, workers: self.workers().cloned() }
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
    workers: Option<Arc<Workers>>,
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
                let receive = || self.result.recv().expect("a started task sends its result");
                let result = match self.workers.as_ref().filter(|_| !self.is_done()) {
                    Some(workers) => workers.while_blocked(receive),
                    None => receive(),
                };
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
    use std::time::Duration;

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

    #[test]
    fn maps_can_wait_for_tasks_that_are_mapping() {
        let pool = Pool::new(2);
        let sum = |pool: &Pool, count: u64| {
            let slowly = |n| {
                std::thread::yield_now();
                n
            };
            pool.map((0..count).collect(), slowly).into_iter().sum::<u64>()
        };
        for count in 0..300 {
            let start = |_| {
                let (inner, outer) = (pool.clone(), pool.clone());
                let first = pool.spawn(move || sum(&inner, count));
                pool.spawn(move || first.wait() + sum(&outer, count))
            };
            let sums = pool.map((0..3).map(start).collect(), Task::wait);
            assert_eq!(sums, [2 * (0..count).sum::<u64>(); 3]);
        }
    }

    #[test]
    fn a_task_that_waits_leaves_its_place_to_another() {
        let pool = Pool::new(2);
        let ((started, starts), (release, released)) = (bounded(2), bounded(1));
        let held = pool.spawn({
            let started = started.clone();
            move || {
                started.send(()).is_ok() && released.recv_timeout(Duration::from_secs(60)).is_ok()
            }
        });
        starts.recv().unwrap();
        let waiting = pool.spawn(move || started.send(()).is_ok() && held.wait());
        starts.recv().unwrap();
        let _only_a_worker_runs_it = pool.spawn(move || release.send(()));
        assert!(waiting.wait());
    }

    #[test]
    fn a_panic_in_a_map_goes_on_only_after_the_other_items() {
        let finished = Mutex::new(0);
        let work = |n: u32| {
            assert_ne!(n, 0, "on purpose");
            *finished.lock() += 1;
        };
        assert!(
            catch_unwind(AssertUnwindSafe(|| Pool::new(2).map((0..100).collect(), work))).is_err()
        );
        assert_eq!(finished.into_inner(), 99);
    }
}

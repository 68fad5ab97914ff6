//! Runs jobs in their order, a fixed number at a time.
//!
//! A job that waits for another lends its seat to a spare thread. Otherwise a few jobs that each
//! wait for their own tasks would leave most cores idle.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

const MAX_SPARE_THREADS: usize = 8;

/// It must not panic.
type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Workers {
    threads: rayon::ThreadPool,
    seats: Mutex<Seats>,
}

/// Invariant: jobs are queued only while no seat is free.
struct Seats {
    /// Negative from when a lender comes back until some job ends.
    free: isize,
    queued: VecDeque<Job>,
}

impl Workers {
    /// `None` if the system has no more threads.
    pub fn start(seat_count: usize) -> Option<Arc<Self>> {
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(seat_count + seat_count.min(MAX_SPARE_THREADS))
            .stack_size(8 << 20)
            .thread_name(|number| format!("skep-{number}"));
        let seats = Mutex::new(Seats { free: seat_count as isize, queued: VecDeque::new() });
        Some(Arc::new(Self { threads: threads.build().ok()?, seats }))
    }

    pub fn push(self: &Arc<Self>, job: Job) {
        self.seats.lock().queued.push_back(job);
        self.fill_a_seat(0);
    }

    /// Calls `block`, with the seat lent if this thread has one.
    pub fn while_blocked<R>(self: &Arc<Self>, block: impl FnOnce() -> R) -> R {
        if self.threads.current_thread_index().is_none() {
            return block();
        }
        self.fill_a_seat(1);
        let result = block();
        self.seats.lock().free -= 1;
        result
    }

    fn fill_a_seat(self: &Arc<Self>, freed: isize) {
        if let Some(first) = self.next_job(freed) {
            let workers = self.clone();
            self.threads.spawn_fifo(move || {
                first();
                while let Some(job) = workers.next_job(1) {
                    job();
                }
            });
        }
    }

    /// Frees some seats, and takes one for the oldest job if it can.
    fn next_job(&self, freed: isize) -> Option<Job> {
        let mut seats = self.seats.lock();
        seats.free += freed;
        let job = (seats.free > 0).then(|| seats.queued.pop_front())??;
        seats.free -= 1;
        Some(job)
    }
}

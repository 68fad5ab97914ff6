//! Blocking code that runs a step at a time, so that a test decides how processes interleave.

use std::cell::Cell;
use std::ptr;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

const STACK_BYTES: usize = 4 << 20;

thread_local! {
    /// The yielder of the task whose code this thread is running, if any.
    static RUNNING: Cell<*const Yielder<(), Progress>> = const { Cell::new(ptr::null()) };
}

/// Where a [`Task`] has paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Before a step on the disk, or before it takes one of SQLite's locks.
    Working,
    /// In a sleep, which means that it waits for another task.
    Waiting,
    /// It has returned.
    Done,
}

/// Work that runs on the caller's thread, and pauses before each step on a simulated disk.
///
/// Tasks must not share a warehouse, since one may pause while it holds a mutex. Dropping a task
/// [finishes](Self::finish) it.
pub struct Task(Coroutine<(), Progress, ()>);

impl Task {
    /// Has `work` start at the first [`resume`](Self::resume).
    pub fn new(work: impl FnOnce() + 'static) -> Self {
        let stack = DefaultStack::new(STACK_BYTES).expect("there is memory for a task's stack");
        Self(Coroutine::with_stack(stack, |yielder: &Yielder<_, _>, ()| {
            RUNNING.set(yielder);
            work();
        }))
    }

    /// Runs it until it next pauses. Its panic is the caller's.
    pub fn resume(&mut self) -> Progress {
        struct Restore(*const Yielder<(), Progress>);
        impl Drop for Restore {
            fn drop(&mut self) {
                RUNNING.set(self.0);
            }
        }
        if self.0.done() {
            return Progress::Done;
        }
        let _caller = Restore(RUNNING.get());
        match self.0.resume(()) {
            CoroutineResult::Yield(progress) => progress,
            CoroutineResult::Return(()) => Progress::Done,
        }
    }

    /// Runs it to its end. Do that first for a task whose process has died: it takes no more steps,
    /// but SQLite may still tidy memory that it shares with the living.
    pub fn finish(&mut self) {
        while self.resume() != Progress::Done {}
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        // It may have paused within SQLite, through which nothing can unwind.
        self.finish();
    }
}

/// Returns to whoever resumed the running task, if there is one.
pub(super) fn pause(progress: Progress) {
    let running = RUNNING.get();
    // SAFETY: a task sets `RUNNING` whenever it gains control, at its start and below, and `resume`
    // puts the caller's value back whenever it loses control. So this is the yielder of the task
    // that is making this call, which lives as long as that task runs.
    if let Some(yielder) = unsafe { running.as_ref() }.filter(|_| !std::thread::panicking()) {
        yielder.suspend(progress);
        RUNNING.set(running);
    }
}

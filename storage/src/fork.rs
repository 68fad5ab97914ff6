//! Keeps a forked child from inheriting what only its parent may use.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, Once, PoisonError, RwLock, RwLockWriteGuard, Weak};

/// Something that a child must not inherit as it is.
pub trait ForkSensitive: Send + Sync {
    /// Called just before a fork, while no thread is in [`without_fork`].
    fn before_fork(&self);
}

/// Read-locked during work that a fork must wait for.
static GATE: RwLock<()> = RwLock::new(());
/// Locked only behind the gate, so a child never finds it locked.
static WATCHERS: Mutex<Vec<Weak<dyn ForkSensitive>>> = Mutex::new(Vec::new());

thread_local! {
    static FORKING: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Tells `watcher` of every fork, for as long as it lives.
pub fn watch_forks(watcher: &Arc<impl ForkSensitive + 'static>) {
    extern "C" fn before() {
        let gate = GATE.write().unwrap_or_else(PoisonError::into_inner);
        let watchers = WATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
        watchers.iter().filter_map(Weak::upgrade).for_each(|watcher| watcher.before_fork());
        FORKING.set(Some(gate));
    }
    extern "C" fn after() {
        FORKING.take();
    }
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: the handlers are plain functions that live as long as the process. The one that
        // runs in the child only releases a lock that the forking thread holds.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    });
    without_fork(|| {
        let mut watchers = WATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
        watchers.retain(|watcher| watcher.strong_count() > 0);
        watchers.push(Arc::downgrade(watcher) as _);
    });
}

/// Holds back any fork during `work`, so that no child inherits a lock that it takes.
pub fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    if INSIDE.replace(true) {
        return work();
    }
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            INSIDE.set(false);
        }
    }
    let _guards = (GATE.read(), Leave);
    work()
}

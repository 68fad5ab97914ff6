//! Runs work without the GIL, and lets Ctrl-C cancel it.
//!
//! Python runs signal handlers only between bytecodes, so it cannot stop a native call. For the
//! length of a call, SIGINT comes here first, cancels the work, and is then handed to Python.
//! The work stays on the caller's thread, which costs no hand-over and suits iterators that are
//! tied to their thread. A program that set its own SIGINT handler is left alone.

use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use skep::{CancelToken, Result};

use crate::error::Fallible;

/// The token of the call that the main thread is in, or null.
static TOKEN: AtomicPtr<CancelToken> = AtomicPtr::new(ptr::null_mut());
/// How many handlers may be looking at `TOKEN`.
static HANDLERS: AtomicUsize = AtomicUsize::new(0);
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Runs `work`, which must heed `cancel`, with the GIL released.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    cancel: &CancelToken,
    work: impl FnOnce() -> Result<T> + Send,
) -> Fallible<T> {
    static WANTED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let wanted = WANTED.import(py, "skep._runtime", "ctrl_c_interrupts")?.call0()?.is_truthy()?;
    let diversion = wanted.then(|| Diversion::start(cancel));
    let outcome = py.detach(work);
    drop(diversion);
    let interrupted = wanted && INTERRUPTED.swap(false, SeqCst);
    if interrupted && outcome.is_err() {
        py.check_signals()?;
        // Python has already raised it, in an iterator that the work was reading.
        return Err(PyKeyboardInterrupt::new_err(()).into());
    }
    Ok(outcome?)
}

extern "C" fn on_interrupt(_: libc::c_int) {
    HANDLERS.fetch_add(1, SeqCst);
    INTERRUPTED.store(true, SeqCst);
    // SAFETY: a `Diversion` borrows the token, and before it ends it takes the pointer back and
    // waits for `HANDLERS` to reach zero.
    if let Some(token) = unsafe { TOKEN.load(SeqCst).as_ref() } {
        token.cancel();
    }
    HANDLERS.fetch_sub(1, SeqCst);
    // SAFETY: Python documents this call as safe in a signal handler, without the GIL.
    unsafe { pyo3::ffi::PyErr_SetInterrupt() };
}

/// Diversions nest, as when the iterator that a write reads runs a query.
struct Diversion<'a> {
    _token: &'a CancelToken,
    outer_token: *mut CancelToken,
    outer_action: libc::sigaction,
}

impl<'a> Diversion<'a> {
    fn start(token: &'a CancelToken) -> Self {
        let outer_token = TOKEN.swap(ptr::from_ref(token).cast_mut(), SeqCst);
        // SAFETY: zeros are a valid `sigaction`, and the handler is async-signal-safe.
        let outer_action = unsafe {
            let [mut action, mut outer]: [libc::sigaction; 2] = std::mem::zeroed();
            action.sa_sigaction = on_interrupt as *const () as libc::sighandler_t;
            libc::sigaction(libc::SIGINT, &action, &mut outer);
            outer
        };
        Self { _token: token, outer_token, outer_action }
    }
}

impl Drop for Diversion<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the action that `start` was given.
        unsafe { libc::sigaction(libc::SIGINT, &self.outer_action, ptr::null_mut()) };
        TOKEN.store(self.outer_token, SeqCst);
        while HANDLERS.load(SeqCst) > 0 {
            std::hint::spin_loop();
        }
    }
}

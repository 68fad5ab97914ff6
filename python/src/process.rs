//! Values that belong to the process that made them.

use skep::{Error, Result};

/// A value that a forked child can neither use nor drop: the threads that it would wait for, and
/// that may hold its locks, do not exist there.
pub struct ProcessLocal<T> {
    value: Option<T>,
    process: u32,
}

impl<T> ProcessLocal<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: std::process::id() }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| !self.is_inherited()).ok_or_else(inherited)
    }

    pub fn get_mut(&mut self) -> Result<&mut T> {
        let own = !self.is_inherited();
        self.value.as_mut().filter(|_| own).ok_or_else(inherited)
    }

    /// Takes the value out, for an owner that is being dropped.
    pub fn take(&mut self) -> Option<T> {
        if self.is_inherited() { None } else { self.value.take() }
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            std::mem::forget(self.value.take());
        }
    }
}

fn inherited() -> Error {
    Error::invalid(
        "this connection belongs to the parent process; call skep.connect() again after the fork",
    )
}

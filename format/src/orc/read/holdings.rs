//! Counts what the reads of one file hold between batches: expanded chunks, indexes and dictionaries.
//!
//! Each has a limit of its own, but a small file can have thousands of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use skep_types::{Error, Result};

/// The total of a file.
#[derive(Default)]
pub struct Holdings {
    bytes: AtomicUsize,
    /// Skep reads back whatever it wrote, so its own files have none.
    limit: Option<usize>,
}

/// A share of the total, until it is dropped.
pub struct Held {
    total: Option<Arc<Holdings>>,
    bytes: AtomicUsize,
}

impl Holdings {
    pub fn limited_to(limit: usize) -> Self {
        Self { bytes: AtomicUsize::new(0), limit: Some(limit) }
    }

    pub fn nothing(self: &Arc<Self>) -> Held {
        Held { total: self.limit.map(|_| self.clone()), bytes: AtomicUsize::new(0) }
    }

    /// Whether what can be read again had better be dropped.
    pub fn are_large(&self) -> bool {
        self.limit.is_some_and(|limit| self.bytes.load(Ordering::Relaxed) > limit / 2)
    }
}

impl Held {
    pub fn add(&self, bytes: usize) -> Result<()> {
        let Some(total) = &self.total else { return Ok(()) };
        self.bytes.fetch_add(bytes, Ordering::Relaxed);
        let held = total.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        match total.limit.filter(|limit| held > *limit) {
            Some(limit) => Err(Error::unsupported(format!(
                "reading it takes over the limit of {} MB at once, which is taken for a \
                 decompression bomb; read fewer columns, or write it with less compression",
                limit >> 20
            ))),
            None => Ok(()),
        }
    }

    pub fn grow_to(&self, bytes: usize) -> Result<()> {
        match bytes.saturating_sub(self.bytes.load(Ordering::Relaxed)) {
            0 => Ok(()),
            more => self.add(more),
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(total) = &self.total {
            total.bytes.fetch_sub(*self.bytes.get_mut(), Ordering::Relaxed);
        }
    }
}

//! The time of day, passed in so that tests can set it.

use std::fmt::Debug;

use chrono::{DateTime, Utc};

/// A source of commit times and expiry decisions. Correctness never depends on it.
pub trait Clock: Debug + Send + Sync {
    /// The current time.
    fn now(&self) -> DateTime<Utc>;
}

/// The operating system's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> DateTime<Utc> {
        Utc::now()
    }
}

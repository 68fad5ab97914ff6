//! Time, passed in so that tests can set it.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

/// A source of commit times, expiry decisions and waits. Correctness never depends on it.
pub trait Clock: Debug + Send + Sync {
    /// The current time.
    fn now(&self) -> DateTime<Utc>;

    /// A time that never steps back, for measuring waits.
    fn instant(&self) -> Instant {
        Instant::now()
    }

    /// Lets `duration` pass, for another process to get on.
    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

/// The operating system's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> DateTime<Utc> {
        Utc::now()
    }
}

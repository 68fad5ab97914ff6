//! Time that passes only when it is told to.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use skep_types::Clock;

use super::task::{Progress, pause};

/// A clock that a test moves. Sleeping moves it too, and takes no real time.
#[derive(Debug)]
pub struct FakeClock {
    start: (DateTime<Utc>, Instant),
    passed_nanos: AtomicU64,
}

impl FakeClock {
    /// A clock that stands at `time`.
    pub fn new(time: DateTime<Utc>) -> Self {
        Self { start: (time, Instant::now()), passed_nanos: AtomicU64::new(0) }
    }

    /// Moves it on.
    pub fn advance(&self, duration: Duration) {
        self.passed_nanos.fetch_add(duration.as_nanos() as u64, Relaxed);
    }

    fn passed(&self) -> Duration {
        Duration::from_nanos(self.passed_nanos.load(Relaxed))
    }
}

/// Stands at midnight of 1 May 2024, UTC.
impl Default for FakeClock {
    fn default() -> Self {
        Self::new(DateTime::UNIX_EPOCH + Duration::from_secs(1_714_521_600))
    }
}

impl Clock for FakeClock {
    fn now(&self) -> DateTime<Utc> {
        self.start.0 + self.passed()
    }

    fn instant(&self) -> Instant {
        self.start.1 + self.passed()
    }

    fn sleep(&self, duration: Duration) {
        self.advance(duration);
        pause(Progress::Waiting);
    }
}

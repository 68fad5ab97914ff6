//! Crashes, faults and races on the simulated disk, checked against a plain model.
//!
//! `docs/guarantees.md` says what is checked, and how to replay a seed or make the long run.

mod audit;
mod client;
mod exports;
mod ledger;
mod model;
mod promises;
mod random;
mod scenes;
mod schedules;
mod statements;
#[expect(dead_code, reason = "it is shared with the other test binary")]
#[path = "../engine/support.rs"]
mod support;
mod sweep;

/// Whether sweeps and races try every step, rather than a sample.
fn is_exhaustive() -> bool {
    std::env::var("SKEP_SWEEP").is_ok_and(|sweep| sweep == "all")
}

/// Runs `check`, and says which `case` it was if it panics.
fn in_case<T>(case: impl std::fmt::Display, check: impl FnOnce() -> T) -> T {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check));
    outcome.unwrap_or_else(|_| panic!("failed: {case}"))
}

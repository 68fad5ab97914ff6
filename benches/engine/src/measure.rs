//! Timing, and printing what was timed.

use std::time::{Duration, Instant};

use crate::Outcome;

/// The times of one operation, in the order that they were taken.
#[derive(Default)]
pub struct Times(pub Vec<Duration>);

impl Times {
    /// Runs `work`, and adds its time.
    pub fn take<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        self.0.push(started.elapsed());
        result
    }

    pub fn mean(&self) -> Duration {
        self.0.iter().sum::<Duration>() / self.0.len() as u32
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted[(sorted.len() - 1) * percent / 100]
    }

    pub fn print(&self, label: &str) {
        let (first, mean, median, tail) =
            (self.0[0], self.mean(), self.percentile(50), self.percentile(99));
        match self.0.len() {
            1 => println!("{label:<44} {first:>9.3?}"),
            count => println!(
                "{label:<44} {mean:>9.3?} mean of {count}; first {first:.3?}, median {median:.3?}, p99 {tail:.3?}"
            ),
        }
    }
}

/// Runs `work` once, and prints its time.
pub fn timed<T, E: std::error::Error + 'static>(
    label: &str,
    work: impl FnOnce() -> Result<T, E>,
) -> Outcome<T> {
    let mut times = Times::default();
    let result = times.take(work)?;
    times.print(label);
    Ok(result)
}

/// Prints the most memory that the process has held, where the system says.
pub fn print_peak_memory() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("{:<44} {}", "peak resident memory", peak.trim());
    }
}

pub fn print_ratio(label: &str, ratio: f64, target: f64) {
    let verdict = if ratio > target { ": MISSED" } else { "" };
    println!("{label:<60} {ratio:>8.2}x (target {target}x{verdict})");
}

/// Prints how much longer the second took than the first, at a percentile.
pub fn compare(label: &str, [usual, other]: &[Times; 2], percent: usize, target: f64) {
    let (usual, other) = (usual.percentile(percent), other.percentile(percent));
    let label = format!("{label}, {usual:.1?} and {other:.1?}");
    print_ratio(&label, other.div_duration_f64(usual), target);
}

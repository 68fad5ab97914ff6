//! The parts of a predicate, and the order in which to test them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use skep_types::{Predicate, Result};

/// A part of the predicate. Its columns are decoded only for rows that passed the earlier parts.
pub struct Stage {
    pub predicate: Predicate,
    /// The positions of its columns in the root.
    pub tested: Vec<usize>,
    rows_tested: AtomicU64,
    rows_failed: AtomicU64,
}

impl Stage {
    pub fn record(&self, rows_tested: usize, rows_passed: usize) {
        self.rows_tested.fetch_add(rows_tested as u64, Ordering::Relaxed);
        self.rows_failed.fetch_add((rows_tested - rows_passed) as u64, Ordering::Relaxed);
    }

    /// What it has cost so far to get rid of a row, if testing one costs `cost`. The cheapest stage
    /// goes first. One that was never tried is taken to fail half of its rows.
    pub fn cost_of_failing_a_row(&self, cost: u64) -> u64 {
        let count = |rows: &AtomicU64| rows.load(Ordering::Relaxed);
        16 * cost * (count(&self.rows_tested) + 2) / (count(&self.rows_failed) + 1)
    }
}

/// One stage for each set of columns that conjuncts test.
pub fn stages(
    predicate: &Predicate,
    positions: impl Fn(&Predicate) -> Result<Vec<usize>>,
) -> Result<Vec<Stage>> {
    let mut terms = BTreeMap::<_, Vec<Predicate>>::new();
    for term in predicate.conjuncts() {
        terms.entry(positions(term)?).or_default().push(term.clone());
    }
    // Pruning settles a term that tests no column.
    terms.remove(&Vec::new());
    let stages = terms.into_iter().map(|(tested, terms)| Stage {
        predicate: Predicate::all(terms),
        tested,
        rows_tested: AtomicU64::new(0),
        rows_failed: AtomicU64::new(0),
    });
    Ok(stages.collect())
}

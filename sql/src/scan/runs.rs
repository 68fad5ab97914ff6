//! State that the partitions of an operator share.

use parking_lot::Mutex;

/// The state of an operator's latest run. A partition that starts a second time starts a new run.
pub(crate) struct Runs<T>(Mutex<Option<(T, Vec<usize>)>>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Runs<T> {
    /// The state of the run that `partition` belongs to.
    pub(crate) fn enter(&self, partition: usize, start: impl FnOnce() -> T) -> T {
        let mut run = self.0.lock();
        run.take_if(|(_, entered)| entered.contains(&partition));
        let (state, entered) = run.get_or_insert_with(|| (start(), Vec::new()));
        entered.push(partition);
        state.clone()
    }

    pub(crate) fn has_started(&self) -> bool {
        self.0.lock().is_some()
    }
}

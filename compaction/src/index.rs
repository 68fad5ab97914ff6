//! Merges the runs of an index in tiers, and drops the entries of dead rows on the way.

use std::collections::BTreeMap;
use std::sync::Arc;

use skep_format::index::{Run, merge_runs};
use skep_table::{Locator, StoredFile, TableView};
use skep_txn::{CompactionKind, FileKind, JobClaim};
use skep_types::{IndexId, Result, TableId};

use crate::{Compactor, plan};

/// A lookup asks every run, so they are merged sooner than deltas are.
const FAN_IN: usize = 4;

impl Compactor {
    /// Merges one set of runs that is due, and says whether it did.
    pub(crate) fn merge_due_runs(&self, table: TableId, job_bytes: u64) -> Result<bool> {
        let Some(view) = self.view(table)? else {
            return Ok(false);
        };
        let mut tiers = BTreeMap::<_, Vec<_>>::new();
        for file in view.committed_files(None)? {
            if let FileKind::Index(index) = file.entry.kind {
                let run = file.run(&self.store)?.clone();
                // Sparse runs are so small that they need no tiers.
                let tier =
                    if run.is_sparse() { 0 } else { plan::tier(file.entry.row_count / 16, FAN_IN) };
                let peers: &mut Vec<(_, Arc<Run>)> =
                    tiers.entry((tier, index, run.is_sparse())).or_default();
                // Concurrent writers can leave sparse runs that overlap, and those cannot be one.
                if !(run.is_sparse() && peers.iter().any(|(_, other)| run.overlaps(other))) {
                    peers.push((file, run));
                }
            }
        }
        for ((_, index, sparse), peers) in
            tiers.into_iter().filter(|(_, peers)| peers.len() >= FAN_IN)
        {
            let files: Vec<_> = peers.into_iter().map(|(file, _)| file).collect();
            if self.can_afford(&view, files.iter(), job_bytes)? {
                return self.merge_index_runs(&view, index, sparse, &files);
            }
        }
        Ok(false)
    }

    pub(crate) fn merge_index_runs(
        &self,
        view: &TableView,
        index: IndexId,
        sparse: bool,
        files: &[Arc<StoredFile>],
    ) -> Result<bool> {
        let claim = JobClaim {
            runs: files.iter().filter_map(|file| file.entry.id).collect(),
            ..JobClaim::default()
        };
        self.run(view, CompactionKind::Index, claim, |rewriter| {
            let runs = files
                .iter()
                .map(|file| file.run(&self.store).cloned())
                .collect::<Result<Vec<_>>>()?;
            let mut locator = Locator::new(view);
            let merged = rewriter.output.write_run(index, sparse, |file| {
                merge_runs(&runs, file, |partition, location| {
                    self.cancel.check()?;
                    Ok(sparse || locator.partition(partition)?.locate(location.row)?.is_some())
                })
            });
            Ok(vec![merged?])
        })
    }
}

//! Takes expired values out of the files that only old versions read.
//!
//! Such a file stays until its last version expires, and may hold rows that died long before that.
//! Its replacement stands in for it in every snapshot, which is sound once none is below the horizon.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use roaring::RoaringTreemap;
use skep_format::acid::read_delete_events;
use skep_format::orc::Rows;
use skep_table::{Source, StoredFile, TableView, widest};
use skep_txn::{CompactionKind, FileEntry, FileKind, JobClaim, Span, TableEntry};
use skep_types::{Result, Version};

use crate::Compactor;
use crate::retention::{ForgottenColumns, RecentWrites};
use crate::rewrite::Rewriter;

/// One directory of history, of which some file holds an expired value.
pub(crate) struct Purge {
    /// The table at the horizon, which keeps the files.
    oldest: TableView,
    partition: String,
    /// Each with the positions of its expired rows.
    files: Vec<(Arc<StoredFile>, RoaringTreemap)>,
}

impl Purge {
    pub fn find(
        view: &TableView,
        horizon: Version,
        recent: &RecentWrites,
        forgotten: &ForgottenColumns,
    ) -> Result<Vec<Self>> {
        let (store, mut purges) = (&view.store, Vec::new());
        let history = store.catalog.history_files(view.entry.id, horizon)?;
        if history.is_empty() || horizon == Version(0) {
            return Ok(purges);
        }
        let oldest =
            TableView::open(store.clone(), store.catalog.pin_at(horizon)?, view.entry.clone())?;
        let ids: BTreeSet<_> = history.iter().map(|file| file.id).collect();
        for name in BTreeSet::from_iter(history.into_iter().filter_map(|file| file.partition)) {
            let partition = oldest.partition(Arc::new(oldest.partition_named(&name)?))?;
            let mut directories = BTreeMap::<_, (bool, Vec<_>)>::new();
            for (number, source) in partition.sources.iter().enumerate() {
                if let Source::File(file) = source
                    && ids.contains(&file.entry.id)
                {
                    let later =
                        file.inserts(store)?.keys()?.positions_where(|id, _| recent.contains(id));
                    let expired = &*partition.dead_positions(number)? - later;
                    let (is_due, files) =
                        directories.entry(Path::new(&file.entry.path).parent()).or_default();
                    *is_due |= !expired.is_empty() || forgotten.are_in(view, file)?;
                    files.push((file.clone(), expired));
                }
            }
            for (_, files) in directories.into_values().filter(|(is_due, _)| *is_due) {
                purges.push(Self { oldest: oldest.clone(), partition: name.clone(), files });
            }
        }
        Ok(purges)
    }

    pub fn inputs(&self) -> impl Iterator<Item = &FileEntry> {
        self.files.iter().map(|(file, _)| &file.entry)
    }

    fn write(&self, rewriter: &Rewriter<'_>) -> Result<Vec<FileEntry>> {
        let (store, mut outputs) = (&rewriter.view.store, Vec::new());
        for (file, expired) in &self.files {
            let FileEntry { kind, low, high, .. } = file.entry;
            let deletes = match kind {
                FileKind::History(_) => read_delete_events(&file.orc(store)?)?,
                _ => Vec::new(),
            };
            let partition = self.partition.clone();
            let span = Span { partition, low, high, files: BTreeSet::new(), inline_commits: 0 };
            let kept = (file.inserts(store)?.clone(), Rows::Except(Arc::new(expired.clone())));
            outputs.extend(rewriter.write(&span, kind, vec![kept], deletes.into())?);
        }
        Ok(outputs)
    }
}

impl Compactor {
    /// False if the plan was stale, or a snapshot below the horizon may read the expired values.
    pub(crate) fn purge(&self, view: &TableView, purge: &Purge) -> Result<bool> {
        let (catalog, table, horizon) =
            (&self.store.catalog, view.entry.id, purge.oldest.pin.version());
        if catalog.pin_holders(table)?.iter().any(|holder| holder.version < horizon) {
            return Ok(false);
        }
        let definitions = catalog.definitions(table, horizon, view.pin.version())?;
        let definition = Arc::new(widest(&view.entry.definition, &definitions));
        let view = view.with_own(TableEntry { definition, ..view.entry.clone() }, Arc::default());
        let history =
            Some((purge.partition.clone(), purge.inputs().filter_map(|file| file.id).collect()));
        let claim = JobClaim { history, ..JobClaim::default() };
        self.run(&view, CompactionKind::Major, claim, |rewriter| purge.write(rewriter))
    }
}

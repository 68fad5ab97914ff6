//! The part of validation that needs rows, and so runs outside the catalog's lock.
//!
//! A transaction takes its place after every commit before it. That is sound if the rows which those
//! commits added or removed are none that it read, and add no key that it adds.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use skep_format::Batches;
use skep_format::acid::RowScan;
use skep_format::index::{KeyList, hash_key};
use skep_table::{RowsByPartition, TableView, Within, scan_of};
use skep_txn::{Change, Footprint, Pin};
use skep_types::{ColumnId, Error, Predicate, Result, Version, WriteId};

use super::TableWork;
use super::reads::TableReads;

/// What some concurrent commits did to a table.
#[derive(Default)]
struct Difference {
    write_ids: BTreeSet<WriteId>,
    extended: BTreeSet<String>,
    deleted: RowsByPartition,
    versions: Vec<Version>,
}

impl Difference {
    fn add(&mut self, change: &Change, footprint: &Footprint) {
        self.versions.push(change.version);
        self.write_ids.extend(&change.write_ids);
        self.extended.extend(footprint.extended.iter().cloned());
        for (partition, rows) in &footprint.deleted {
            self.deleted.entry(partition.clone()).or_default().add(rows);
        }
    }
}

/// One table's side of an inspection.
pub(super) struct Inspection<'a> {
    /// The table as the transaction sees it.
    pub view: &'a TableView,
    pub work: Option<&'a TableWork>,
    pub reads: Option<&'a TableReads>,
}

impl Inspection<'_> {
    /// Fails if a commit after `after`, up to `newest`, conflicts with the transaction.
    pub fn run(&self, after: Version, newest: &std::sync::Arc<Pin>) -> Result<()> {
        let (store, id) = (&self.view.store, self.view.entry.id);
        let conflict = |version, reason: &str| Error::Conflict {
            table: self.view.entry.name.to_string(),
            version,
            reason: reason.into(),
        };
        let (mut commits, mut all) = (Vec::new(), Difference::default());
        for change in store.catalog.changes(id, after, newest.version())? {
            match store.catalog.footprint(id, change.version)? {
                None => {
                    return Err(conflict(
                        change.version,
                        "can no longer be compared with this one",
                    ));
                }
                Some(footprint) if footprint.redefined => {
                    return Err(conflict(change.version, "altered or dropped the table"));
                }
                Some(footprint) if self.read_from(&footprint)? => {
                    return Err(conflict(change.version, "overwrote what this one read"));
                }
                Some(footprint) => {
                    all.add(&change, &footprint);
                    commits.push((change, footprint));
                }
            }
        }
        let Some((last, _)) = commits.last() else {
            return Ok(());
        };
        let before = self.view.with_own(self.view.entry.clone(), Default::default());
        let now = TableView::open(store.clone(), newest.clone(), self.view.entry.clone())?;
        let Some(reason) = self.objection(&before, &now, &all)? else {
            return Ok(());
        };
        for (change, footprint) in &commits[..commits.len() - 1] {
            let mut one = Difference::default();
            one.add(change, footprint);
            if let Some(reason) = self.objection(&before, &now, &one)? {
                return Err(conflict(change.version, reason));
            }
        }
        Err(conflict(last.version, reason))
    }

    /// Whether a claim reaches into a partition that `footprint` overwrote.
    fn read_from(&self, footprint: &Footprint) -> Result<bool> {
        let (Some(reads), scope) = (self.reads, &footprint.overwritten) else {
            return Ok(false);
        };
        if scope.is_empty() || scope.whole_table || !reads.keys.is_empty() {
            return Ok(!scope.is_empty());
        }
        let scan = self.scan(&[], &Predicate::any(reads.predicates.clone()))?;
        let partitions = scope
            .partitions
            .iter()
            .map(|name| self.view.partition_named(name))
            .collect::<Result<Vec<_>>>()?;
        Ok(partitions.iter().any(|partition| scan.predicate_in(partition) != Predicate::FALSE))
    }

    fn objection(
        &self,
        before: &TableView,
        now: &TableView,
        difference: &Difference,
    ) -> Result<Option<&'static str>> {
        let added = (now, Within::Writes(&difference.write_ids, &difference.extended));
        if let Some(reads) = self.reads {
            for side in [added, (before, Within::Rows(&difference.deleted))] {
                let selected = self.scan(&[], &Predicate::any(reads.predicates.clone()))?;
                let mut touched = any_batch(side, &selected, |batch| Ok(batch.num_rows() > 0))?;
                for (columns, hashes) in &reads.keys {
                    let claimed = |batch: &RecordBatch| {
                        Ok(KeyList::of(batch.columns())?
                            .iter()
                            .any(|key| hashes.contains(&hash_key(key))))
                    };
                    touched = touched
                        || any_batch(side, &self.scan(columns, &Predicate::TRUE)?, claimed)?;
                }
                if touched {
                    return Ok(Some(
                        "added or removed a row that this one read or would have matched",
                    ));
                }
            }
        }
        if let (Some(work), Some(primary)) = (self.work, self.view.entry.definition.primary_key()) {
            let is_own = |write_id| {
                write_id >= skep_table::PROVISIONAL_WRITE_IDS || work.write_ids.contains(&write_id)
            };
            let adds_any = |keys: &KeyList| {
                Ok(self.view.find(primary, keys)?.iter().any(|hit| is_own(hit.row.write_id)))
            };
            let also_added = |batch: &RecordBatch| adds_any(&KeyList::of(batch.columns())?);
            if any_batch(added, &self.scan(&primary.columns, &Predicate::TRUE)?, also_added)? {
                return Ok(Some("added the same primary key"));
            }
            let (catalog, mut buried) = (&self.view.store.catalog, KeyList::default());
            for version in &difference.versions {
                catalog
                    .buried_keys(self.view.entry.id, *version)?
                    .iter()
                    .for_each(|key| buried.push(key));
            }
            if !buried.is_empty() && adds_any(&buried)? {
                return Ok(Some("deleted a primary key that this one adds"));
            }
        }
        Ok(None)
    }

    fn scan(&self, columns: &[ColumnId], predicate: &Predicate) -> Result<RowScan> {
        let definition = &self.view.entry.definition;
        scan_of(definition, definition.columns_by_id(columns), predicate)
    }
}

fn any_batch(
    (view, within): (&TableView, Within<'_>),
    scan: &RowScan,
    test: impl Fn(&RecordBatch) -> Result<bool>,
) -> Result<bool> {
    for batch in Batches::from_splits(scan.schema(), view.splits(scan, within)?, &view.store.pool) {
        if test(&batch?)? {
            return Ok(true);
        }
    }
    Ok(false)
}

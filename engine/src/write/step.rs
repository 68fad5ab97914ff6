//! One write to one table: some new rows under one write id, and some deletes.
//!
//! Invariants: a row is deleted at most once, and only while it is live. Primary keys are checked
//! after all of the step's changes, so it may swap two.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, not};
use skep_format::index::Run;
use skep_table::{
    PROVISIONAL_WRITE_IDS, RowWriter, RowsByPartition, TableView, Written, WrittenRows, scan_of,
};
use skep_txn::{UpdateImages, WriteCounts};
use skep_types::{CancelToken, Error, Predicate, Result, RowKey, RowSet, Value, WriteId};

use super::change::add_rows;
use crate::transaction::{Registration, TableWork};
use crate::{Table, Transaction};

/// Collects a step. It changes nothing until it is applied.
pub(super) struct Step<'a> {
    pub rows: RowWriter<'a>,
    changes: Changes,
    write_ids: Vec<WriteId>,
    earlier_updates: RowsByPartition,
    cancel: CancelToken,
}

#[derive(Default)]
pub(super) struct Changes {
    counts: WriteCounts,
    deleted: RowsByPartition,
    replaced: RowsByPartition,
}

/// A step whose rows are written.
pub(super) struct Finished {
    pub written: Written,
    changes: Changes,
}

impl Transaction {
    pub(super) fn step(&mut self, table: &Table) -> Result<Step<'_>> {
        let (provisional, cancel) = (self.next_provisional(), self.options.cancel.clone());
        let work = self.snapshot.work.tables.get(&table.id());
        let (write_ids, earlier_updates) = work
            .map(|work| (work.write_ids.clone(), work.updates.after.clone()))
            .unwrap_or_default();
        let (registration, id): (&mut Registration, _) = (&mut self.registration, table.id());
        let rows =
            RowWriter::new(&table.view, provisional, move || registration.allot_write_id(id));
        Ok(Step { rows, changes: Changes::default(), write_ids, earlier_updates, cancel })
    }
}

impl Step<'_> {
    /// Adds rows that have exactly the table's schema.
    pub fn insert(&mut self, rows: &RecordBatch) -> Result<()> {
        self.cancel.check()?;
        self.changes.counts.inserted += rows.num_rows() as u64;
        self.rows.push(rows, false)
    }

    pub fn delete<'k>(&mut self, rows: impl Iterator<Item = (&'k str, RowKey)>) -> Result<()> {
        self.cancel.check()?;
        add_rows(&mut self.changes.deleted, rows.inspect(|_| self.changes.counts.deleted += 1));
        Ok(())
    }

    /// Replaces `old` with `new`, one for one.
    pub fn update<'k>(
        &mut self,
        old: impl Iterator<Item = (&'k str, RowKey)>,
        new: &RecordBatch,
    ) -> Result<()> {
        self.cancel.check()?;
        // To anybody else, a change to a row that this transaction inserted is still an insert.
        let mut is_update = Vec::with_capacity(new.num_rows());
        let note = |(partition, key): &(&str, RowKey)| {
            let was_updated =
                || self.earlier_updates.get(*partition).is_some_and(|rows| rows.contains(*key));
            is_update.push(!is_own(&self.write_ids, key.write_id) || was_updated());
        };
        add_rows(&mut self.changes.replaced, old.inspect(note));
        if is_update.len() != new.num_rows() {
            return Err(Error::invalid(format!(
                "an update names {} rows, and has values for {}",
                is_update.len(),
                new.num_rows()
            )));
        }
        self.changes.counts.updated += new.num_rows() as u64;
        self.push_marked(new, &is_update.into())
    }

    /// Adds rows, of which those in `is_update` are reported as the new images of updates.
    pub fn push_marked(&mut self, rows: &RecordBatch, is_update: &BooleanArray) -> Result<()> {
        match is_update.true_count() {
            0 => self.rows.push(rows, false),
            all if all == rows.num_rows() => self.rows.push(rows, true),
            _ => {
                self.rows.push(&filter_record_batch(rows, is_update)?, true)?;
                self.rows.push(&filter_record_batch(rows, &not(is_update)?)?, false)
            }
        }
    }

    /// Writes the rows. A base is also written, empty, in each of `emptied` that got none.
    pub fn finish(self, emptied: &BTreeSet<String>) -> Result<Finished> {
        Ok(Finished { written: self.rows.finish(emptied)?, changes: self.changes })
    }
}

fn is_own(write_ids: &[WriteId], write_id: WriteId) -> bool {
    write_id >= PROVISIONAL_WRITE_IDS || write_ids.contains(&write_id)
}

/// What the caller of a step knows of its keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keys {
    Unchecked,
    /// Each was looked up, and its row is deleted by the step.
    Distinct,
}

impl TableWork {
    /// Makes a step part of the transaction's view of the table.
    pub(super) fn apply(&mut self, step: Finished, keys: Keys) -> Result<WriteCounts> {
        let Finished { written, changes } = step;
        let counts = changes.counts;
        self.delete(changes, keys)?;
        let primary = self
            .view
            .entry
            .definition
            .primary_key()
            .filter(|_| keys == Keys::Unchecked && !written.partitions.is_empty())
            .cloned();
        let before = match (&primary, &written.key_hashes) {
            (Some(primary), Some(hashes)) => self.view.for_keys(primary, hashes.iter().copied())?,
            _ => self.view.clone(),
        };
        let mut checked = primary
            .as_ref()
            .map(|primary| before.runs(primary.id))
            .transpose()?
            .unwrap_or_default();
        self.note_keys(written.key_hashes.as_deref());
        let may_repeat = written.may_repeat_a_key;
        let new_runs = self.add(written)?;
        let after = before.with_own(self.view.entry.clone(), self.view.own.clone());
        for run in new_runs {
            if let Some(primary) = &primary
                && let Some(hit) = after.find_duplicate(primary, &checked, &run, may_repeat)?
            {
                return Err(duplicate_key(&after, primary, hit)?);
            }
            checked.push(run);
        }
        Ok(counts)
    }

    /// Adds written rows, and gives the runs of their primary keys.
    pub(super) fn add(&mut self, written: Written) -> Result<Vec<Arc<Run>>> {
        match &written.rows {
            WrittenRows::Memory(writes) if writes.is_empty() => return Ok(Vec::new()),
            WrittenRows::Memory(writes) => {
                self.packed = self.packed.take().filter(Vec::is_empty).map(|_| writes.clone())
            }
            WrittenRows::Files(files) => {
                let wrote_base =
                    files.iter().any(|file| matches!(file.kind, skep_txn::FileKind::Base(_)));
                self.last_delta = (!wrote_base).then_some(written.write_id);
                self.write_ids.push(written.write_id);
                // A query may outlive the commit, which adds these files at a later revision.
                self.view.pin = self.view.pin.with_later_files()?;
            }
        }
        for partition in &written.partitions {
            self.extend_partition(partition)?;
        }
        for (partition, rows) in written.marked {
            self.updates.after.entry(partition).or_default().add(&rows);
        }
        let view = self.view.clone();
        self.own_mut().add(&view, written.rows)
    }

    fn delete(
        &mut self,
        Changes { counts, mut deleted, replaced }: Changes,
        keys: Keys,
    ) -> Result<()> {
        // The old image of an update that is deleted again cannot be told from the others.
        let was_updated = |(partition, rows): (&String, &RowSet)| {
            self.updates.after.get(partition).is_some_and(|after| after.intersects(rows))
        };
        let keeps_pairs = !deleted.iter().any(was_updated);
        for (partition, rows) in replaced {
            let before = self.updates.before.entry(partition.clone()).or_default();
            for (write_id, bucket, row_ids) in
                rows.groups().filter(|(write_id, ..)| !is_own(&self.write_ids, *write_id))
            {
                before.insert_group(write_id, bucket, row_ids.clone());
            }
            deleted.entry(partition).or_default().add(&rows);
        }
        if !keeps_pairs {
            self.updates = UpdateImages::default();
        }
        let name = &self.view.entry.name;
        if deleted.values().map(RowSet::len).sum::<u64>() != counts.deleted + counts.updated {
            return Err(Error::invalid(format!(
                "one row of `{name}` would be changed more than once; make the source match each row at most once"
            )));
        }
        for (partition, rows) in deleted.iter().filter(|_| keys == Keys::Unchecked) {
            if !self.view.has_all(partition, rows)? {
                return Err(Error::invalid(format!(
                    "a row id names no live row of `{name}`; take row ids from this transaction, after its last write"
                )));
            }
        }
        for (partition, rows) in deleted {
            self.packed
                .take_if(|_| rows.groups().any(|(write_id, ..)| write_id >= PROVISIONAL_WRITE_IDS));
            Arc::make_mut(self.own_mut().deleted.entry(partition).or_default()).add(&rows);
        }
        Ok(())
    }
}

fn duplicate_key(
    view: &TableView,
    primary: &skep_types::Index,
    hit: skep_table::Hit,
) -> Result<Error> {
    let definition = &view.entry.definition;
    let row = view.read_hits(
        &scan_of(definition, definition.columns_by_id(&primary.columns), &Predicate::TRUE)?,
        &[hit],
    )?;
    let columns = row.schema_ref().fields().iter().zip(row.columns());
    let key = columns
        .map(|(field, values)| Ok(format!("{} = {}", field.name(), Value::from_array(values, 0)?)))
        .collect::<Result<Vec<_>>>()?;
    Ok(Error::Constraint(format!(
        "`{}` would have two rows with the primary key ({}); remove the duplicate, or upsert to replace rows",
        view.entry.name,
        key.join(", ")
    )))
}

//! Rewrites the events of one bucket.
//!
//! The inputs cover disjoint ranges of write ids, and keys sort by write id first. So copying them one
//! after another keeps the order, and no merge is needed.

use std::collections::BTreeMap;
use std::sync::Arc;

use skep_format::Batches;
use skep_format::acid::{Inserts, KeyColumns, Partition, read_delete_events};
use skep_format::orc::Rows;
use skep_table::{EventFile, Output, Source, StoredFile, TableView, file_scan};
use skep_txn::{FileEntry, FileKind, Span};
use skep_types::{CancelToken, Result, RowKey, RowSet, WriteId};

use crate::pace::Pace;
use crate::retention::{ForgottenColumns, RecentWrites};

/// What one bucket holds within a span, oldest first.
#[derive(Default)]
pub(crate) struct Bucket {
    pub sources: Vec<Source>,
    pub delete_files: Vec<Arc<StoredFile>>,
    pub inline_deletes: Vec<(RowKey, WriteId)>,
}

pub(crate) fn buckets_of<'a>(
    files: impl IntoIterator<Item = &'a Arc<StoredFile>>,
) -> BTreeMap<u16, Bucket> {
    let mut buckets = BTreeMap::<_, Bucket>::new();
    for file in files {
        match file.entry.kind {
            FileKind::DeleteDelta(bucket) => {
                buckets.entry(bucket).or_default().delete_files.push(file.clone())
            }
            FileKind::Base(bucket) | FileKind::Delta(bucket) if file.entry.row_count > 0 => {
                buckets.entry(bucket).or_default().sources.push(Source::File(file.clone()));
            }
            _ => {}
        }
    }
    buckets
}

/// One job's means of rewriting.
pub(crate) struct Rewriter<'a> {
    pub view: &'a TableView,
    pub output: &'a Output,
    pace: &'a Pace,
    cancel: &'a CancelToken,
    forgotten: ForgottenColumns,
}

impl<'a> Rewriter<'a> {
    pub fn new(
        view: &'a TableView,
        output: &'a Output,
        pace: &'a Pace,
        cancel: &'a CancelToken,
    ) -> Result<Self> {
        Ok(Self {
            view,
            output,
            pace,
            cancel,
            forgotten: ForgottenColumns::of(view, view.horizon())?,
        })
    }

    /// Writes every event of a bucket to a delta and its delete twin.
    pub fn to_delta(&self, span: &Span, number: u16, bucket: Bucket) -> Result<Vec<FileEntry>> {
        let of_bucket = |source: &Source, inserts: &Inserts| match source {
            Source::File(_) => Ok(Rows::All),
            Source::Memory(_) => {
                let positions =
                    inserts.keys()?.positions_where(|_, field| field.bucket().ok() == Some(number));
                Ok(Rows::Only(Arc::new(positions)))
            }
        };
        let kind = FileKind::Delta(number);
        let delta = match self.link_lone_file(span, kind, &bucket)? {
            Some(linked) => Some(linked),
            None => {
                self.write(span, kind, self.pick(&bucket, of_bucket)?, |file, keys, columns| {
                    file.events.copy(keys, columns)
                })?
            }
        };
        let deletes = self.delete_events(&bucket)?;
        let write_deletes = || {
            self.output.write_deletes(
                &span.partition,
                number,
                (span.low, span.high),
                deletes.iter().copied(),
            )
        };
        Ok(delta
            .into_iter()
            .chain((!deletes.is_empty()).then(write_deletes).transpose()?)
            .collect())
    }

    /// Writes the live rows of a bucket to a base. Rows that a `recent` write deleted are still part
    /// of a readable version, and go to a history file.
    pub fn to_base(
        &self,
        span: &Span,
        number: u16,
        bucket: Bucket,
        recent: &RecentWrites,
    ) -> Result<Vec<FileEntry>> {
        if bucket.delete_files.is_empty()
            && let Some(linked) = self.link_lone_file(span, FileKind::Base(number), &bucket)?
        {
            return Ok(vec![linked]);
        }
        let mut deletes = self.delete_events(&bucket)?;
        let positions = |deletes: &[(RowKey, WriteId)], rows: fn(_) -> Rows| {
            let keys: RowSet = deletes.iter().map(|(key, _)| *key).collect();
            self.pick(&bucket, |_, inserts| Ok(rows(Arc::new(inserts.keys()?.positions(&keys)))))
        };
        let live = positions(&deletes, Rows::Except)?;
        let base = self.write(span, FileKind::Base(number), live, |file, keys, columns| {
            file.events.copy(keys, columns)
        })?;
        deletes.retain(|(_, deleter)| recent.contains(*deleter));
        let history = self.write(
            span,
            FileKind::History(number),
            positions(&deletes, Rows::Only)?,
            |file, keys, columns| {
                let event = |key| deletes[deletes.partition_point(|(other, _)| *other < key)];
                file.events.delete(&keys.iter().map(event).collect::<Vec<_>>(), Some(columns))
            },
        )?;
        Ok(base.into_iter().chain(history).collect())
    }

    /// A bucket whose rows are in one file keeps that file, unless it holds a forgotten column.
    fn link_lone_file(
        &self,
        span: &Span,
        kind: FileKind,
        bucket: &Bucket,
    ) -> Result<Option<FileEntry>> {
        match &bucket.sources[..] {
            [Source::File(file)] if !self.forgotten.are_in(self.view, file)? => {
                self.output.link(file, kind, (span.low, span.high)).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn delete_events(&self, bucket: &Bucket) -> Result<Vec<(RowKey, WriteId)>> {
        let mut events = bucket.inline_deletes.clone();
        for file in &bucket.delete_files {
            events.extend(read_delete_events(&file.orc(&self.view.store)?)?);
        }
        events.sort();
        Ok(events)
    }

    fn pick(
        &self,
        bucket: &Bucket,
        rows: impl Fn(&Source, &Inserts) -> Result<Rows>,
    ) -> Result<Vec<(Arc<Inserts>, Rows)>> {
        let picked = bucket.sources.iter().map(|source| {
            let inserts = source.inserts(&self.view.store)?;
            Ok((inserts.clone(), rows(source, inserts)?))
        });
        picked.collect()
    }

    /// Makes a file of the picked rows, if there are any.
    fn write(
        &self,
        span: &Span,
        kind: FileKind,
        picked: Vec<(Arc<Inserts>, Rows)>,
        append: impl Fn(&mut EventFile, KeyColumns, &[arrow::array::ArrayRef]) -> Result<()>,
    ) -> Result<Option<FileEntry>> {
        let (scan, pool) =
            (self.forgotten.leave_out(file_scan(&self.view.entry.definition)), self.output.pool());
        let (schema, mut splits) = (scan.schema(), Vec::new());
        for (inserts, rows) in picked {
            splits.extend(scan.plan(&schema, &Partition::default(), &inserts, rows)?);
        }
        let memory_bytes = self.view.store.write_budget() / 2 / pool.threads();
        let (mut batches, mut file) = (Batches::from_splits(schema, splits, pool), None);
        let mut copy_batch = || {
            self.cancel.check()?;
            let Some(batch) = batches.next().transpose()? else { return Ok(false) };
            if let [columns @ .., keys, _partition] = batch.columns()
                && batch.num_rows() > 0
            {
                let range = (span.low, span.high);
                let file = match &mut file {
                    Some(file) => file,
                    none => none.insert(self.output.create(
                        &span.partition,
                        kind,
                        range,
                        memory_bytes,
                    )?),
                };
                append(file, KeyColumns::from_struct(keys)?, columns)?;
            }
            Ok(true)
        };
        while self.pace.step(&mut copy_batch)? {}
        self.pace.step(|| file.map(EventFile::finish).transpose())
    }
}

//! Rewrites the events of one bucket.
//!
//! The inputs cover disjoint ranges of write ids, and keys sort by write id first. So copying them one
//! after another keeps the order, and no merge is needed.

use std::collections::BTreeMap;
use std::sync::Arc;

use skep_format::Batches;
use skep_format::acid::{
    EventWriter, Inserts, KeyColumns, Partition, divide_by_deletes, read_delete_events,
};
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
        let mut files = match self.link_lone_file(span, kind, &bucket)? {
            Some(linked) => vec![linked],
            None => self.write(span, kind, self.pick(&bucket, of_bucket)?, Arc::default())?,
        };
        let deletes = self.delete_events(&bucket)?;
        if !deletes.is_empty() {
            let (range, events) = ((span.low, span.high), deletes.into_iter());
            files.push(self.output.write_deletes(&span.partition, number, range, events)?);
        }
        Ok(files)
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
        let (history, forgotten): (Vec<_>, Vec<_>) = (self.delete_events(&bucket)?.into_iter())
            .partition(|(_, deleter)| recent.contains(*deleter));
        let forgotten: RowSet = forgotten.into_iter().map(|(key, _)| key).collect();
        let kept = self.pick(&bucket, |_, inserts| {
            let gone = inserts.keys()?.positions(&forgotten);
            Ok(if gone.is_empty() { Rows::All } else { Rows::Except(Arc::new(gone)) })
        })?;
        self.write(span, FileKind::Base(number), kept, history.into())
    }

    /// A bucket whose rows are in one file keeps that file, unless it holds a forgotten column or is
    /// to be compressed for the archive.
    fn link_lone_file(
        &self,
        span: &Span,
        kind: FileKind,
        bucket: &Bucket,
    ) -> Result<Option<FileEntry>> {
        let is_archived = self.view.entry.definition.archived.contains(&span.partition);
        match &bucket.sources[..] {
            [Source::File(file)] if !is_archived && !self.forgotten.are_in(self.view, file)? => {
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

    /// Reads the picked rows once. Those that `history` deletes go to a history file, and the others
    /// to a file of `kind`. No file is made without rows.
    pub fn write(
        &self,
        span: &Span,
        kind: FileKind,
        picked: Vec<(Arc<Inserts>, Rows)>,
        history: Arc<[(RowKey, WriteId)]>,
    ) -> Result<Vec<FileEntry>> {
        let (scan, pool) =
            (self.forgotten.leave_out(file_scan(&self.view.entry.definition)), self.output.pool());
        let (schema, mut splits) = (scan.schema(), Vec::new());
        for (inserts, rows) in picked {
            splits.extend(scan.plan(&schema, &Partition::default(), &inserts, rows)?);
        }
        let divided = splits.into_iter().map(|split| {
            let history = history.clone();
            split.flat_map(move |batch| divide_by_deletes(batch, &history))
        });
        let mut batches = Batches::from_splits(schema, divided.collect(), pool);

        let memory_bytes = self.view.store.write_budget() / 2 / pool.threads();
        let create = |kind, memory_bytes| {
            self.output.create(&span.partition, kind, (span.low, span.high), memory_bytes)
        };
        let event = |key| history.binary_search_by_key(&key, |(key, _)| *key).ok();
        let (mut live, mut dead) = (None, None);
        let mut copy_batch = || {
            self.cancel.check()?;
            let Some(batch) = batches.next().transpose()? else { return Ok(false) };
            let [columns @ .., keys, _partition] = batch.columns() else { return Ok(true) };
            let keys = KeyColumns::from_struct(keys)?;
            let events: Vec<_> = keys.iter().map_while(event).map(|at| history[at]).collect();
            if !events.is_empty() {
                let kind = FileKind::History(kind.bucket().unwrap_or(0));
                made(&mut dead, || create(kind, memory_bytes / 2))?
                    .delete(&events, Some(columns))?;
            } else if !keys.is_empty() {
                made(&mut live, || create(kind, memory_bytes))?.copy(keys, columns)?;
            }
            Ok(true)
        };
        while self.pace.step(&mut copy_batch)? {}
        let files = [live, dead].into_iter().flatten().collect();
        self.pace.step(|| pool.map(files, EventFile::finish).into_iter().collect())
    }
}

fn made(
    file: &mut Option<EventFile>,
    make: impl FnOnce() -> Result<EventFile>,
) -> Result<&mut EventWriter> {
    Ok(match file {
        Some(file) => &mut file.events,
        none => &mut none.insert(make()?).events,
    })
}

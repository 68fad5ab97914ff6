//! Moves inline commits out of the catalog, into deltas and index runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use skep_table::{MemoryWrite, Source, TableView};
use skep_txn::{CompactionKind, FileEntry, InlineEntry, JobClaim, Span};
use skep_types::{Result, Revision, TableId};

use crate::Compactor;
use crate::compactor::{ATTEMPTS, Obstacles};
use crate::plan::{self, Unit};
use crate::rewrite::{Bucket, Rewriter};

impl Compactor {
    /// Flushes every inline commit of a table that no other job has claimed. Gives their partitions.
    pub fn flush(&self, table: TableId) -> Result<BTreeSet<String>> {
        for _ in 0..ATTEMPTS {
            let Some(view) = self.view(table)? else { break };
            let stretches = stretches(&view)?;
            if stretches.is_empty() {
                break;
            }
            let spans: Vec<_> = stretches.iter().map(|(span, _)| span.clone()).collect();
            let partitions = spans.iter().map(|span| span.partition.clone()).collect();
            if self.run(
                &view,
                CompactionKind::Flush,
                JobClaim { spans, ..JobClaim::default() },
                |rewriter| write(rewriter, &stretches),
            )? {
                return Ok(partitions);
            }
        }
        Ok(BTreeSet::new())
    }
}

/// The inline commits, in stretches that span no other write to their partition.
fn stretches(view: &TableView) -> Result<Vec<(Span, Vec<InlineEntry>)>> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for entry in view.store.catalog.inline(&view.pin, view.entry.id, Revision(0))? {
        partitions.entry(entry.events.partition.clone()).or_default().push(entry);
    }
    let (obstacles, mut stretches) = (Obstacles::of(view)?, Vec::new());
    for (partition, mut entries) in partitions {
        let mut barriers = obstacles.barriers(&partition);
        barriers.extend(
            view.committed_files(Some(&partition))?
                .iter()
                .map(|file| file.entry.low..=file.entry.high),
        );
        let units: Vec<_> = entries
            .iter()
            .map(|entry| Unit { low: entry.write_id, high: entry.write_id, ..Unit::default() })
            .collect();
        for range in plan::stretches(&units, &barriers).into_iter().rev() {
            let (low, high) = (units[range.start].low, units[range.end - 1].high);
            let span = Span {
                partition: partition.clone(),
                low,
                high,
                files: BTreeSet::new(),
                inline_commits: range.len(),
            };
            stretches.push((span, entries.drain(range).collect()));
        }
    }
    Ok(stretches)
}

fn write(
    rewriter: &Rewriter<'_>,
    stretches: &[(Span, Vec<InlineEntry>)],
) -> Result<Vec<FileEntry>> {
    let (mut tasks, mut rows) = (Vec::new(), Vec::new());
    for (span, entries) in stretches {
        let partition: Arc<str> = span.partition.as_str().into();
        let (mut writes, mut buckets) = (Vec::new(), BTreeMap::<u16, Bucket>::new());
        for entry in entries {
            let write = MemoryWrite::decode(entry, &rewriter.view.store)?;
            let MemoryWrite { write_id, payload, .. } = &write;
            for key in payload.deleted.iter() {
                buckets
                    .entry(key.bucket.bucket()?)
                    .or_default()
                    .inline_deletes
                    .push((key, *write_id));
            }
            for (bucket, _) in &payload.buckets {
                buckets.entry(*bucket).or_default();
            }
            writes.push(write);
        }
        let inserts = MemoryWrite::inserts(&writes)?;
        let sources: Vec<_> = inserts.iter().cloned().map(Source::Memory).collect();
        tasks.extend(
            buckets.into_iter().map(|(number, bucket)| {
                (span, number, Bucket { sources: sources.clone(), ..bucket })
            }),
        );
        rows.extend(inserts.into_iter().map(|inserts| (partition.clone(), inserts)));
    }
    let written = rewriter
        .output
        .pool()
        .map(tasks, |(span, number, bucket)| rewriter.to_delta(span, number, bucket));
    let mut outputs = written.into_iter().collect::<Result<Vec<_>>>()?.concat();
    for index in &rewriter.view.entry.definition.indexes {
        let builder = rewriter.view.index_rows(index, &rows)?;
        if !builder.is_empty() {
            outputs.push(rewriter.output.write_run(index.id, false, |file| builder.finish(file))?);
        }
    }
    Ok(outputs)
}

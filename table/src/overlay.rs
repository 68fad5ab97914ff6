//! Small writes held in memory: inline commits, or a transaction's own.
//!
//! Both the rows and their index runs are merged in tiers as they arrive, so a reader meets a few
//! pieces however many commits there were.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use skep_format::acid::{InlinePayload, Inserts, KeyMap};
use skep_format::batch_bytes;
use skep_format::index::{Run, merge_runs};
use skep_format::orc::WrittenFile;
use skep_storage::{MemoryFile, WriteFile};
use skep_txn::InlineEntry;
use skep_types::{IndexId, Result, RowSet, WriteId};

use crate::{Store, TableView};

/// This many pieces of one tier become one of the next.
const FAN_IN: usize = 4;

/// One write's events for one partition.
#[derive(Clone, Debug)]
pub struct MemoryWrite {
    /// The partition.
    pub partition: Arc<str>,
    /// The write.
    pub write_id: WriteId,
    /// Its events.
    pub payload: InlinePayload,
}

impl MemoryWrite {
    /// An inline commit's part in one partition.
    pub fn decode(entry: &InlineEntry, store: &Store) -> Result<Self> {
        store.inline_decoded.fetch_add(1, Relaxed);
        let (partition, payload) =
            (entry.events.partition.as_str().into(), InlinePayload::decode(&entry.events.bytes)?);
        Ok(Self { partition, write_id: entry.write_id, payload })
    }

    /// The rows of `writes`, which ascend by write id, in as few pieces as their schemas allow.
    pub fn inserts(writes: &[Self]) -> Result<Vec<Arc<Inserts>>> {
        let mut pieces = Vec::new();
        for Self { write_id, payload, .. } in writes {
            if let Some(rows) = &payload.rows {
                pieces.push((rows, payload.keys(*write_id)?));
            }
        }
        join(&pieces.iter().map(|(rows, keys)| (*rows, keys)).collect::<Vec<_>>())
    }
}

fn join(pieces: &[(&RecordBatch, &KeyMap)]) -> Result<Vec<Arc<Inserts>>> {
    let join = |alike: &[(&RecordBatch, &KeyMap)]| {
        let mut keys = KeyMap::default();
        for (first, count) in alike.iter().flat_map(|(_, keys)| keys.stretches()) {
            keys.push(first, count)?;
        }
        let rows = match alike {
            [(only, _)] => (*only).clone(),
            _ => concat_batches(alike[0].0.schema_ref(), alike.iter().map(|(rows, _)| *rows))?,
        };
        Ok(Arc::new(Inserts::from_batch(rows, keys)?))
    };
    pieces.chunk_by(|(a, _), (b, _)| a.schema_ref() == b.schema_ref()).map(join).collect()
}

/// The events of some consecutive writes to one partition.
pub(crate) struct Segment {
    pub inserts: Vec<Arc<Inserts>>,
    pub deleted: Arc<RowSet>,
}

impl Segment {
    fn new<'a>(inserts: Vec<Arc<Inserts>>, deletes: impl Iterator<Item = &'a RowSet>) -> Arc<Self> {
        let mut deleted = RowSet::default();
        deletes.for_each(|rows| deleted.add(rows));
        Arc::new(Self { inserts, deleted: Arc::new(deleted) })
    }
}

/// Pieces, oldest first, each with the number of writes in it.
pub(crate) type Tiers<T> = Vec<(usize, T)>;

pub(crate) fn push_tiered<T>(
    tiers: &mut Tiers<T>,
    mut newest: (usize, T),
    merge: impl Fn(Vec<T>) -> Result<T>,
) -> Result<()> {
    loop {
        let tier = newest.0.ilog(FAN_IN);
        let peers =
            tiers.iter().rev().take_while(|(writes, _)| writes.ilog(FAN_IN) <= tier).count();
        tiers.push(newest);
        if peers + 1 < FAN_IN {
            return Ok(());
        }
        let (writes, pieces): (Vec<_>, Vec<_>) = tiers.drain(tiers.len() - peers - 1..).unzip();
        newest = (writes.iter().sum(), merge(pieces)?);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Overlay {
    segments: BTreeMap<Arc<str>, Tiers<Arc<Segment>>>,
    runs: BTreeMap<IndexId, Tiers<Arc<Run>>>,
    pub size_bytes: usize,
}

impl Overlay {
    /// Adds writes, which ascend by write id and come after all that are here. Gives the run of
    /// their primary keys.
    pub fn extend(
        &mut self,
        view: &TableView,
        mut writes: Vec<MemoryWrite>,
    ) -> Result<Option<Arc<Run>>> {
        let mut primary = None;
        let write_count = writes.chunk_by(|a, b| a.write_id == b.write_id).count();
        self.size_bytes += writes
            .iter()
            .filter_map(|write| write.payload.rows.as_ref())
            .map(batch_bytes)
            .sum::<usize>();
        writes.sort_by(|a, b| a.partition.cmp(&b.partition));
        let mut added = Vec::new();
        for writes in writes.chunk_by(|a, b| a.partition == b.partition) {
            let (partition, inserts) = (&writes[0].partition, MemoryWrite::inserts(writes)?);
            added.extend(inserts.iter().map(|inserts| (partition.clone(), inserts.clone())));
            let segment = Segment::new(inserts, writes.iter().map(|write| &write.payload.deleted));
            push_tiered(
                self.segments.entry(partition.clone()).or_default(),
                (writes.len(), segment),
                |segments| {
                    let mut pieces = Vec::new();
                    for inserts in segments.iter().flat_map(|segment| &segment.inserts) {
                        pieces.extend(inserts.batch().zip(Some(inserts.keys()?)));
                    }
                    Ok(Segment::new(
                        join(&pieces)?,
                        segments.iter().map(|segment| &*segment.deleted),
                    ))
                },
            )?;
        }
        for index in view.entry.definition.indexes.iter().filter(|_| !added.is_empty()) {
            let builder = view.index_rows(index, &added)?;
            if !builder.is_empty() {
                let run = run_in_memory(|file| builder.finish(file))?;
                if index.id == IndexId::PRIMARY {
                    primary = Some(run.clone());
                }
                push_tiered(self.runs.entry(index.id).or_default(), (write_count, run), |runs| {
                    run_in_memory(|file| merge_runs(&runs, file, |_, _| Ok(true)))
                })?;
            }
        }
        Ok(primary)
    }

    pub fn segments(&self, partition: &str) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.get(partition).into_iter().flatten().map(|(_, segment)| segment)
    }

    pub fn runs(&self, index: IndexId) -> impl Iterator<Item = &Arc<Run>> {
        self.runs.get(&index).into_iter().flatten().map(|(_, run)| run)
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Arc<str>> {
        self.segments.keys()
    }

    /// Their index entries stay, and point at no row.
    pub fn remove_partitions(&mut self, removed: impl Fn(&str) -> bool) {
        self.segments.retain(|partition, _| !removed(partition));
    }
}

fn run_in_memory(
    write: impl FnOnce(Box<dyn WriteFile>) -> Result<WrittenFile>,
) -> Result<Arc<Run>> {
    let file = MemoryFile::default();
    let written = write(Box::new(file.clone()))?;
    Run::open(Arc::new(file), written.tail_crc)
}

//! Small writes held in memory: inline commits, or a transaction's own.
//!
//! Both the rows and their index runs are merged in tiers as they arrive, so a reader meets a few
//! pieces however many commits there were.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::compute::concat_batches;
use skep_format::acid::{InlinePayload, Inserts, KeyMap};
use skep_format::batch_bytes;
use skep_format::index::{Run, merge_runs};
use skep_format::orc::WrittenFile;
use skep_storage::{MemoryFile, WriteFile};
use skep_types::{IndexId, Result, RowSet, WriteId};

use crate::TableView;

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
    /// The rows of `writes`, which ascend by write id, in as few pieces as their schemas allow.
    pub fn inserts(writes: &[Self]) -> Result<Vec<Arc<Inserts>>> {
        let with_rows =
            writes.iter().filter_map(|write| Some((write.payload.rows.clone()?, write)));
        let pieces = with_rows.map(|(rows, write)| {
            Ok(Arc::new(Inserts::from_batch(rows, write.payload.keys(write.write_id)?)?))
        });
        concat(&pieces.collect::<Result<Vec<_>>>()?)
    }
}

fn concat(pieces: &[Arc<Inserts>]) -> Result<Vec<Arc<Inserts>>> {
    let join = |alike: &[Arc<Inserts>]| {
        let batches: Vec<_> = alike.iter().filter_map(|piece| piece.batch()).collect();
        let [first, _, ..] = batches[..] else {
            return Ok(alike[0].clone());
        };
        let mut keys = KeyMap::default();
        for piece in alike {
            piece.keys()?.stretches().try_for_each(|(first, count)| keys.push(first, count))?;
        }
        Ok(Arc::new(Inserts::from_batch(concat_batches(first.schema_ref(), batches)?, keys)?))
    };
    pieces.chunk_by(|a, b| a.fields() == b.fields()).map(join).collect()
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
type Tiers<T> = Vec<(usize, T)>;

fn push_tiered<T>(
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
                    let inserts: Vec<_> = segments
                        .iter()
                        .flat_map(|segment| segment.inserts.iter().cloned())
                        .collect();
                    Ok(Segment::new(
                        concat(&inserts)?,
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

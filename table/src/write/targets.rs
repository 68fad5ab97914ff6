//! Takes routed rows to their files, in bounded memory however many files there are.
//!
//! A few files have a writer, and their rows go there while the batch is in the processor's cache.
//! Other rows wait in their input batches. When those outgrow their share, each file's rows are
//! gathered into a temporary file until the end.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use skep_format::acid::InlinePayload;
use skep_format::{SpilledBatch, Task, batch_bytes};
use skep_storage::ScratchFile;
use skep_txn::{FileEntry, FileKind};
use skep_types::{Result, RowKey};

use super::router::Placed;
use super::{EventFile, Output};
use crate::{MemoryWrite, TableView};

const MAX_OPEN_FILES: usize = 16;
const GATHERED_ROWS: usize = 1 << 15;
/// Fewer rows of a batch than this are cheaper to gather later, with those of other batches.
const DIRECT_ROWS: usize = 128;

/// One bucket of one partition.
struct Target {
    partition: Arc<str>,
    bucket: u16,
    /// The key of the first row that is not in its file yet.
    next: RowKey,
    spilled: Vec<SpilledBatch>,
    /// Batch and row numbers, which come after what is spilled.
    waiting: Vec<(u32, u32)>,
    file: Option<EventFile>,
    finishing: Option<Task<Result<FileEntry>>>,
}

impl Target {
    fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        if let Some(file) = &mut self.file {
            file.events.insert(self.next, rows)?;
            self.next.row_id += rows.num_rows() as u64;
        }
        Ok(())
    }

    /// Moves its rows out of `batches`: to its file if that is open, and else to `spill`.
    fn drain(&mut self, batches: &[&RecordBatch], spill: Option<&ScratchFile>) -> Result<()> {
        if self.file.is_some() {
            std::mem::take(&mut self.spilled)
                .iter()
                .try_for_each(|spilled| self.write(&spilled.read()?))?;
        }
        for rows in std::mem::take(&mut self.waiting).chunks(GATHERED_ROWS) {
            let rows = gather(batches, rows)?;
            match spill.filter(|_| self.file.is_none()) {
                Some(spill) => self.spilled.push(SpilledBatch::write(spill, &rows)?),
                None => self.write(&rows)?,
            }
        }
        Ok(())
    }
}

/// Rows that follow each other need no copy.
fn gather(batches: &[&RecordBatch], rows: &[(u32, u32)]) -> Result<RecordBatch> {
    let (batch, first) = rows[0];
    if rows.iter().copied().eq((first..first + rows.len() as u32).map(|row| (batch, row))) {
        return Ok(batches[batch as usize].slice(first as usize, rows.len()));
    }
    copy(batches, rows)
}

fn copy(batches: &[&RecordBatch], rows: &[(u32, u32)]) -> Result<RecordBatch> {
    let (first, last) = rows
        .iter()
        .fold((u32::MAX, 0), |(low, high), (batch, _)| (low.min(*batch), high.max(*batch)));
    let picks: Vec<_> =
        rows.iter().map(|(batch, row)| ((batch - first) as usize, *row as usize)).collect();
    Ok(interleave_record_batch(&batches[first as usize..=last as usize], &picks)?)
}

/// The rows of one write, by the file that they go to.
#[derive(Default)]
pub(super) struct Targets {
    targets: Vec<Option<Target>>,
    batches: Vec<RecordBatch>,
    waiting_bytes: usize,
}

impl Targets {
    fn target(&mut self, placed: &Placed) -> &mut Target {
        if self.targets.len() <= placed.target {
            self.targets.resize_with(placed.target + 1, || None);
        }
        self.targets[placed.target].get_or_insert_with(|| Target {
            partition: placed.partition.clone(),
            bucket: placed.bucket,
            next: placed.first,
            spilled: Vec::new(),
            waiting: Vec::new(),
            file: None,
            finishing: None,
        })
    }

    /// Leaves the rows of `batch` waiting.
    pub fn hold<'a>(&mut self, batch: RecordBatch, placed: impl IntoIterator<Item = &'a Placed>) {
        let number = self.batches.len() as u32;
        for placed in placed {
            self.target(placed).waiting.extend(placed.rows.iter().map(|row| (number, row as u32)));
        }
        self.waiting_bytes +=
            batch_bytes(&batch) + 8 * batch.num_rows() + 256 * batch.num_columns();
        self.batches.push(batch);
    }

    /// The waiting rows, as one payload for each partition. They are copies, because they outlive the
    /// call, and the caller's buffers may be views of memory that it changes afterwards.
    pub fn into_memory(self) -> Result<Vec<MemoryWrite>> {
        let mut partitions: BTreeMap<_, Vec<Target>> = BTreeMap::new();
        for target in self.targets.into_iter().flatten() {
            partitions.entry(target.partition.clone()).or_default().push(target);
        }
        let batches: Vec<_> = self.batches.iter().collect();
        let writes = partitions.into_iter().map(|(partition, mut targets)| {
            targets.sort_by_key(|target| target.bucket);
            let rows: Vec<_> =
                targets.iter().flat_map(|target| target.waiting.iter().copied()).collect();
            let buckets =
                targets.iter().map(|target| (target.bucket, target.waiting.len() as u64)).collect();
            let payload = InlinePayload {
                rows: Some(copy(&batches, &rows)?),
                buckets,
                ..InlinePayload::default()
            };
            Ok(MemoryWrite { partition, write_id: targets[0].next.write_id, payload })
        });
        writes.collect()
    }
}

/// [`Targets`] on their way to files.
pub(super) struct FileTargets {
    held: Targets,
    view: TableView,
    output: Arc<Output>,
    kind: fn(u16) -> FileKind,
    max_open_files: usize,
    open_files: usize,
    spill: Option<ScratchFile>,
}

impl FileTargets {
    pub fn new(view: &TableView, output: Arc<Output>, kind: fn(u16) -> FileKind) -> Self {
        let definition = &view.entry.definition;
        let buckets = definition.bucketing.as_ref().map_or(1, |bucketing| bucketing.count.into());
        let max_open_files = match definition.partition_by.is_empty() {
            true => usize::min(buckets, 2 * MAX_OPEN_FILES),
            false => MAX_OPEN_FILES,
        };
        Self {
            held: Targets::default(),
            view: view.clone(),
            output,
            kind,
            max_open_files,
            open_files: 0,
            spill: None,
        }
    }

    /// Opens a file with its share of the memory.
    fn opener(&self, files_at_once: usize) -> impl Fn(&mut Target) -> Result<()> + use<> {
        let (output, kind) = (self.output.clone(), self.kind);
        let memory_bytes = self.view.store.write_budget() * 3 / 4 / files_at_once.max(2);
        move |target| {
            if target.file.is_none() {
                let range = (target.next.write_id, target.next.write_id);
                target.file = Some(output.create(
                    &target.partition,
                    kind(target.bucket),
                    range,
                    memory_bytes,
                )?);
            }
            Ok(())
        }
    }

    /// Takes a batch of the table's file columns.
    pub fn push(&mut self, batch: RecordBatch, placed: &[Placed]) -> Result<()> {
        let open = self.opener(self.max_open_files);
        let (mut direct, mut held) = (Vec::new(), Vec::new());
        for placed in placed {
            let target = self.held.target(placed);
            let has_room = target.file.is_some() || self.open_files < self.max_open_files;
            let is_worth_it = placed.rows.len() >= DIRECT_ROWS.min(batch.num_rows());
            if has_room && is_worth_it && target.waiting.is_empty() && target.spilled.is_empty() {
                self.open_files += usize::from(target.file.is_none());
                open(target)?;
                direct
                    .extend(self.held.targets[placed.target].take().map(|target| (placed, target)));
            } else {
                held.push(placed);
            }
        }
        let written = self.output.pool().map(direct, |(placed, mut target)| {
            target.write(&placed.rows.of(&batch)?).map(|()| (placed, target))
        });
        for written in written {
            let (placed, mut target) = written?;
            if let Some(file) = target.file.take_if(|_| placed.is_last) {
                target.finishing = Some(self.output.pool().spawn(|| file.finish()));
                self.open_files -= 1;
            }
            self.held.targets[placed.target] = Some(target);
        }
        if !held.is_empty() {
            self.held.hold(batch, held);
        }
        if self.held.waiting_bytes < self.view.store.write_budget() / 3 {
            return Ok(());
        }
        let mut waiting: Vec<_> = self
            .held
            .targets
            .iter_mut()
            .flatten()
            .filter(|target| !target.waiting.is_empty())
            .collect();
        waiting.sort_by_key(|target| std::cmp::Reverse(target.waiting.len()));
        for target in waiting.iter_mut().filter(|target| target.file.is_none()) {
            if self.open_files < self.max_open_files {
                open(target)?;
                self.open_files += 1;
            } else if self.spill.is_none() {
                self.spill = Some(ScratchFile::new(&self.view.store.scratch_directory)?);
            }
        }
        let batches = std::mem::take(&mut self.held.batches);
        let (batches, spill): (Vec<_>, _) = (batches.iter().collect(), self.spill.as_ref());
        self.held.waiting_bytes = 0;
        self.output
            .pool()
            .map(waiting, |target| target.drain(&batches, spill))
            .into_iter()
            .collect()
    }

    /// Writes and syncs every file.
    pub fn finish(self) -> Result<Vec<FileEntry>> {
        let open = self.opener(self.output.pool().threads().max(2));
        let batches: Vec<_> = self.held.batches.iter().collect();
        let mut targets: Vec<_> = self.held.targets.into_iter().flatten().collect();
        targets.sort_by_key(|target| target.file.is_none());
        let finish = |mut target: Target| {
            if let Some(finishing) = target.finishing.take() {
                return finishing.wait().map(Some);
            }
            open(&mut target)?;
            target.drain(&batches, None)?;
            target.file.map(EventFile::finish).transpose()
        };
        let mut files = self
            .output
            .pool()
            .map(targets, finish)
            .into_iter()
            .filter_map(Result::transpose)
            .collect::<Result<Vec<_>>>()?;
        files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }
}

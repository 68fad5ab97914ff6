//! Writes new rows: to memory while they are few, and otherwise to files under a durable write id.

mod output;
mod router;
mod runs;
mod targets;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::SchemaRef;
pub use output::{EventFile, Output};
use roaring::RoaringTreemap;
use router::{Placed, Router, positions};
use runs::IndexWriter;
use skep_format::batch_bytes;
use skep_format::index::{KeyList, hash_key};
use skep_txn::{FileEntry, FileKind};
use skep_types::{Result, WriteId, arrow_schema};
use targets::{FileTargets, Targets};

use crate::columns::file_fields;
use crate::paths::Maker;
use crate::{MemoryWrite, RowsByPartition, TableView};

/// Rows that a transaction holds in memory have write ids from this one up, until the commit gives
/// them a real one.
pub const PROVISIONAL_WRITE_IDS: WriteId = WriteId(1 << 62);

/// A write stays in memory, and commits inline, up to these sizes.
const MAX_INLINE_ROWS: usize = 4096;
const MAX_INLINE_BYTES: usize = 512 << 10;
/// Larger batches are cut, so that one stays in the processor's cache while it is routed.
const MAX_BATCH_ROWS: usize = 1 << 16;

/// Where the rows of a write went.
#[derive(Clone)]
pub enum WrittenRows {
    /// To memory, under a provisional write id.
    Memory(Vec<MemoryWrite>),
    /// To these durable files.
    Files(Vec<FileEntry>),
}

/// A finished write.
pub struct Written {
    /// Its write id.
    pub write_id: WriteId,
    /// Its rows.
    pub rows: WrittenRows,
    /// The partitions that got rows.
    pub partitions: BTreeSet<String>,
    /// The rows that were marked.
    pub marked: RowsByPartition,
    /// The hashes of its primary keys, unless there are too many to be worth listing.
    pub key_hashes: Option<Vec<u64>>,
    /// False only if no run of its primary keys lists one twice.
    pub may_repeat_a_key: bool,
}

struct Files {
    router: Router,
    output: Arc<Output>,
    targets: FileTargets,
    /// They start with the first row, so that a truncation reads no run, which may be damaged.
    indexes: Vec<IndexWriter>,
}

/// Writes the rows of one statement.
pub struct RowWriter<'a> {
    view: TableView,
    allot_write_id: Box<dyn FnMut() -> Result<WriteId> + 'a>,
    is_base: bool,
    file_schema: SchemaRef,
    /// The position of each file column in the input; none if it is dropped.
    file_columns: Vec<Option<usize>>,
    /// The input and its marks, while it may still stay in memory.
    held: Vec<(RecordBatch, bool)>,
    row_count: usize,
    size_bytes: usize,
    files: Option<Files>,
    written: Written,
}

impl<'a> RowWriter<'a> {
    /// A writer that adds rows. It uses `provisional` if they stay in memory, and otherwise calls
    /// `allot_write_id` before it makes a file.
    pub fn new(
        view: &TableView,
        provisional: WriteId,
        allot_write_id: impl FnMut() -> Result<WriteId> + 'a,
    ) -> Self {
        let definition = &view.entry.definition;
        let visible = definition.all_columns.iter().scan(0, |seen, column| {
            *seen += usize::from(!column.dropped);
            Some((column, (!column.dropped).then(|| *seen - 1)))
        });
        Self {
            view: view.clone(),
            allot_write_id: Box::new(allot_write_id),
            is_base: false,
            file_schema: arrow_schema(&file_fields(definition)),
            file_columns: visible
                .filter(|(column, _)| !definition.partition_by.contains(&column.id))
                .map(|(_, at)| at)
                .collect(),
            held: Vec::new(),
            row_count: 0,
            size_bytes: 0,
            files: None,
            written: Written {
                write_id: provisional,
                rows: WrittenRows::Memory(Vec::new()),
                partitions: BTreeSet::new(),
                marked: RowsByPartition::new(),
                key_hashes: Some(Vec::new()),
                may_repeat_a_key: true,
            },
        }
    }

    /// Makes it write a base in each partition. Call it before the first row.
    pub fn as_base(&mut self) -> Result<()> {
        self.is_base = true;
        self.use_files()
    }

    /// Makes it write files however few the rows are.
    pub fn use_files(&mut self) -> Result<()> {
        if self.files.is_some() {
            return Ok(());
        }
        let (view, write_id) = (&self.view, (self.allot_write_id)()?);
        self.written.write_id = write_id;
        let output = Arc::new(Output::new(view, Maker::Write(write_id), &view.store.pool)?);
        self.files = Some(Files {
            router: Router::new(view, write_id, self.is_base),
            targets: FileTargets::new(
                view,
                output.clone(),
                if self.is_base { FileKind::Base } else { FileKind::Delta },
            ),
            indexes: Vec::new(),
            output,
        });
        std::mem::take(&mut self.held)
            .into_iter()
            .try_for_each(|(batch, mark)| self.write(batch, mark))
    }

    /// Takes rows that have exactly the table's schema. The keys of those with `mark` are reported.
    pub fn push(&mut self, batch: &RecordBatch, mark: bool) -> Result<()> {
        self.row_count += batch.num_rows();
        self.hash_keys(batch)?;
        if self.files.is_none() {
            self.size_bytes += batch_bytes(batch);
            if self.row_count > MAX_INLINE_ROWS || self.size_bytes > MAX_INLINE_BYTES {
                self.use_files()?;
            }
        }
        let starts = (0..batch.num_rows()).step_by(MAX_BATCH_ROWS);
        starts
            .map(|start| batch.slice(start, MAX_BATCH_ROWS.min(batch.num_rows() - start)))
            .try_for_each(|piece| self.write(piece, mark))
    }

    fn hash_keys(&mut self, batch: &RecordBatch) -> Result<()> {
        let Some(primary) = self.view.entry.definition.primary_key() else {
            return Ok(());
        };
        self.written.key_hashes.take_if(|_| self.row_count > MAX_INLINE_ROWS);
        if let Some(hashes) = &mut self.written.key_hashes {
            let keys =
                KeyList::of(batch.project(&positions(&self.view, &primary.columns))?.columns())?;
            hashes.extend(keys.iter().map(hash_key));
        }
        Ok(())
    }

    fn write(&mut self, batch: RecordBatch, mark: bool) -> Result<()> {
        if self.files.is_none() {
            self.held.push((batch, mark));
            return Ok(());
        }
        let stored = self.stored_columns(&batch)?;
        if let Some(Files { router, output, targets, indexes }) = &mut self.files {
            for index in &self.view.entry.definition.indexes[indexes.len()..] {
                indexes.push(IndexWriter::new(&self.view, index)?);
            }
            let placed = router.route(&batch)?;
            self.written.note(&placed, mark);
            targets.push(stored, &placed)?;
            indexes.iter_mut().try_for_each(|index| index.push(output, &batch, &placed))?;
        }
        Ok(())
    }

    fn stored_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns =
            self.file_columns.iter().zip(self.file_schema.fields()).map(|(position, field)| {
                match position {
                    Some(position) => batch.column(*position).clone(),
                    None => new_null_array(field.data_type(), batch.num_rows()),
                }
            });
        Ok(RecordBatch::try_new(self.file_schema.clone(), columns.collect())?)
    }

    /// Ends the write. A base is also written, empty, in each of `emptied` that got no row.
    pub fn finish(mut self, emptied: &BTreeSet<String>) -> Result<Written> {
        let Some(Files { output, targets, indexes, .. }) = self.files.take() else {
            let (mut router, mut targets) =
                (Router::new(&self.view, self.written.write_id, false), Targets::default());
            for (batch, mark) in &self.held {
                let placed = router.route(batch)?;
                self.written.note(&placed, *mark);
                targets.hold(self.stored_columns(batch)?, &placed);
            }
            return Ok(Written {
                rows: WrittenRows::Memory(targets.into_memory()?),
                ..self.written
            });
        };
        let runs = output.pool().spawn({
            let output = output.clone();
            move || {
                indexes.into_iter().map(|index| index.finish(&output)).collect::<Result<Vec<_>>>()
            }
        });
        // Both are waited for before either can fail, so that nothing is written after an abort.
        let (files, runs) = (targets.finish(), runs.wait());
        let mut files = files?;
        let (runs, repeats): (Vec<_>, Vec<_>) = runs?.into_iter().unzip();
        files.extend(runs.into_iter().flatten());
        self.written.may_repeat_a_key = repeats.contains(&true);
        let empty = emptied.difference(&self.written.partitions).collect();
        for base in output
            .pool()
            .map(empty, |partition| output.write_empty_base(partition, self.written.write_id))
        {
            files.push(base?);
        }
        output.seal()?;
        Ok(Written { rows: WrittenRows::Files(files), ..self.written })
    }
}

impl Written {
    fn note(&mut self, placed: &[Placed], mark: bool) {
        for Placed { partition, first, rows, .. } in placed {
            if !self.partitions.contains(&**partition) {
                self.partitions.insert(partition.to_string());
            }
            if mark {
                let mut row_ids = RoaringTreemap::new();
                row_ids.insert_range(first.row_id..first.row_id + rows.len() as u64);
                self.marked.entry(partition.to_string()).or_default().insert_group(
                    first.write_id,
                    first.bucket,
                    row_ids,
                );
            }
        }
    }
}

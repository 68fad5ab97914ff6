//! Indexes the rows of a write as they go to files.
//!
//! Invariant: a sparse run starts above every sparse run of the writer's snapshot, so a key is in the
//! range of few of them however many there are.

use arrow::array::{ArrayRef, RecordBatch};
use skep_format::index::{KeyEncoder, Location, RunBuilder, RunWriter, ascends};
use skep_txn::{FileEntry, FileKind};
use skep_types::{Index, IndexId, Result, RowKey};

use super::Output;
use super::output::finished;
use super::router::{Picked, Placed, positions};
use crate::TableView;

/// A lookup in a sparse run decodes the keys of this many rows.
const BLOCK_ROWS: usize = 256;

/// Writes a sparse run for as long as the primary key ascends, and a dense one for the other rows.
pub(super) struct IndexWriter {
    id: IndexId,
    columns: Vec<usize>,
    /// The key that the next row must exceed to stay sparse; `None` once one has not.
    floor: Option<Vec<u8>>,
    sparse: Option<(RunWriter, FileEntry)>,
    dense: RunBuilder,
}

impl IndexWriter {
    pub fn new(view: &TableView, index: &Index) -> Result<Self> {
        let mut floor = (index.id == IndexId::PRIMARY).then(Vec::new);
        for file in view
            .all_files(None)?
            .iter()
            .filter(|file| file.entry.kind == FileKind::Index(IndexId::PRIMARY))
        {
            let run = file.run(&view.store)?;
            if let Some(floor) =
                floor.as_mut().filter(|floor| run.is_sparse() && run.last_key() > &floor[..])
            {
                *floor = run.last_key().to_vec();
            }
        }
        let dense = view.store.run_builder(&view.store.pool);
        Ok(Self {
            id: index.id,
            columns: positions(view, &index.columns),
            floor,
            sparse: None,
            dense,
        })
    }

    /// Takes a batch that has the table's schema.
    pub fn push(&mut self, output: &Output, batch: &RecordBatch, placed: &[Placed]) -> Result<()> {
        let columns: Vec<ArrayRef> =
            self.columns.iter().map(|column| batch.column(*column).clone()).collect();
        let keys = KeyEncoder::new(&columns)?;
        let in_stretches = placed.iter().all(|placed| matches!(placed.rows, Picked::Range(_)));
        if !(self.floor.as_ref().is_some_and(|floor| in_stretches && keys.key(0) > *floor)
            && ascends(&columns)?)
        {
            self.floor = None;
            return placed
                .iter()
                .try_for_each(|placed| self.dense.extend(&keys, &placed.partition, placed.keys()));
        }
        let (writer, _) = match &mut self.sparse {
            Some(sparse) => sparse,
            empty => {
                let (file, entry) = output.create_run(self.id, true)?;
                empty.insert((RunWriter::sparse(file, keys.key(0)), entry))
            }
        };
        for placed in placed {
            let (partition, start) = (
                writer.partition_number(&placed.partition),
                placed.rows.iter().next().unwrap_or(0),
            );
            for offset in (0..placed.rows.len()).step_by(BLOCK_ROWS) {
                let row_count = BLOCK_ROWS.min(placed.rows.len() - offset);
                let row = RowKey { row_id: placed.first.row_id + offset as u64, ..placed.first };
                writer.push(
                    &keys.key(start + offset + row_count - 1),
                    Location { partition, row, row_count: row_count as u32 },
                )?;
            }
        }
        self.floor = Some(writer.last_key().to_vec());
        Ok(())
    }

    /// The runs, and whether two rows of the dense one have the same primary key.
    pub fn finish(self, output: &Output) -> Result<(Vec<FileEntry>, bool)> {
        let (mut runs, mut repeats_a_key) = (Vec::new(), false);
        if let Some((writer, entry)) = self.sparse {
            runs.push(finished(entry, writer.finish()?));
        }
        if !self.dense.is_empty() {
            let (file, entry) = output.create_run(self.id, false)?;
            let written;
            (written, repeats_a_key) = self.dense.finish_and_compare(file)?;
            runs.push(finished(entry, written));
        }
        Ok((runs, repeats_a_key && self.id == IndexId::PRIMARY))
    }
}

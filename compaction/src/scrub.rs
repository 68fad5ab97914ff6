//! Takes the keys of dead rows out of index runs.
//!
//! A dense run holds the key of every row. A sparse one holds its first key and the last key of each
//! block, so its blocks are trimmed until those belong to live rows.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use skep_format::Batches;
use skep_format::acid::{KeyColumns, RowScan};
use skep_format::index::{KeyEncoder, Location, Run, RunWriter};
use skep_table::{Locator, RowsByPartition, StoredFile, TableView, Within, scan_of};
use skep_txn::{CompactionKind, FileKind, JobClaim};
use skep_types::{Error, Index, Predicate, Result, RowKey};

use crate::Compactor;

/// The rows of an entry, from its first live one to its last.
struct Block {
    partition: Arc<str>,
    first: RowKey,
    last: RowKey,
}

/// Gives `visit` each entry's rows as written and as trimmed, until it says to stop.
fn trim_entries(
    view: &TableView,
    run: &Arc<Run>,
    mut visit: impl FnMut(Location, Option<Block>) -> bool,
) -> Result<()> {
    let (mut cursor, mut locator) = (run.seek(&[])?, Locator::new(view));
    while cursor.key().is_some() {
        let (name, location) = cursor.location()?;
        let partition = locator.partition(name)?;
        let first_live = |row_ids: &mut dyn Iterator<Item = u64>| {
            let mut rows = row_ids.map(|row_id| RowKey { row_id, ..location.row });
            rows.find_map(|row| partition.locate(row).map(|at| at.map(|_| row)).transpose())
                .transpose()
        };
        let row_ids = location.row.row_id..location.row.row_id + u64::from(location.row_count);
        let block = match first_live(&mut row_ids.clone())? {
            Some(first) => {
                let last = first_live(&mut (first.row_id + 1..row_ids.end).rev())?.unwrap_or(first);
                Some(Block { partition: name.clone(), first, last })
            }
            None => None,
        };
        if !visit(location, block) {
            break;
        }
        cursor.advance()?;
    }
    Ok(())
}

impl Block {
    fn row_count(&self) -> u32 {
        (self.last.row_id - self.first.row_id + 1) as u32
    }
}

/// The runs of a table that may hold the key of a dead row.
pub(crate) fn runs_with_dead_keys(view: &TableView) -> Result<Vec<Arc<StoredFile>>> {
    let mut found = Vec::new();
    for file in view.committed_files(None)? {
        let mut is_clean = true;
        trim_entries(view, file.run(&view.store)?, |written, trimmed| {
            is_clean = trimmed.is_some_and(|block| block.row_count() == written.row_count);
            is_clean
        })?;
        found.extend((!is_clean).then_some(file));
    }
    Ok(found)
}

impl Compactor {
    /// Replaces a run with one that holds only keys of live rows. False if the plan was stale.
    pub(crate) fn scrub_run(&self, view: &TableView, file: &Arc<StoredFile>) -> Result<bool> {
        let mut indexes = view.entry.definition.indexes.iter();
        let index = indexes.find(|index| file.entry.kind == FileKind::Index(index.id));
        let index = index.ok_or_else(|| {
            Error::corrupt(format!("`{}` belongs to no index", file.path().display()))
        })?;
        let run = file.run(&self.store)?;
        if !run.is_sparse() {
            return self.merge_index_runs(view, index.id, false, std::slice::from_ref(file));
        }
        let claim = JobClaim { runs: file.entry.id.into_iter().collect(), ..JobClaim::default() };
        self.run(view, CompactionKind::Index, claim, |rewriter| {
            let mut blocks = Vec::new();
            trim_entries(view, run, |_, block| {
                blocks.extend(block);
                true
            })?;
            let Some(lowest) = blocks.first() else { return Ok(Vec::new()) };
            let lasts = blocks.iter().map(|block| (&block.partition, block.last));
            let keys = read_keys(view, index, lasts.chain([(&lowest.partition, lowest.first)]))?;
            let key = |block: &Block, row| {
                keys.get(&(block.partition.clone(), row))
                    .ok_or_else(|| Error::corrupt("an indexed row cannot be read"))
            };
            let written = rewriter.output.write_run(index.id, true, |file| {
                let mut writer = RunWriter::sparse(file, key(lowest, lowest.first)?.clone());
                for block in &blocks {
                    let partition = writer.partition_number(&block.partition);
                    let location =
                        Location { partition, row: block.first, row_count: block.row_count() };
                    writer.push(key(block, block.last)?, location)?;
                }
                writer.finish()
            });
            Ok(vec![written?])
        })
    }
}

/// Encoded keys, by the partition and key of their rows.
type Keys = HashMap<(Arc<str>, RowKey), Vec<u8>>;

fn read_keys<'a>(
    view: &TableView,
    index: &Index,
    rows: impl Iterator<Item = (&'a Arc<str>, RowKey)>,
) -> Result<Keys> {
    let mut wanted = RowsByPartition::new();
    for (partition, row) in rows {
        wanted.entry(partition.to_string()).or_default().insert(row);
    }
    let definition = &view.entry.definition;
    let scan = scan_of(definition, definition.columns_by_id(&index.columns), &Predicate::TRUE)?;
    let scan = RowScan { row_ids: true, ..scan };
    let (splits, mut keys) = (view.splits(&scan, Within::Rows(&wanted))?, Keys::new());
    for batch in Batches::from_splits(scan.schema(), splits, &view.store.pool) {
        if let [columns @ .., row_ids, partitions] = batch?.columns() {
            let (encoder, partitions) = (KeyEncoder::new(columns)?, partitions.as_string::<i32>());
            for (number, row) in KeyColumns::from_struct(row_ids)?.iter().enumerate() {
                keys.insert((partitions.value(number).into(), row), encoder.key(number));
            }
        }
    }
    Ok(keys)
}

//! Checks the newest rows against their table's buckets, keys and indexes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use skep_format::Batches;
use skep_format::acid::{KeyColumns, ROW_ID, RowScan};
use skep_format::hive::{BucketHash, bucket_numbers};
use skep_format::index::{KeyList, Run};
use skep_storage::ScratchFile;
use skep_table::{TableView, Within, scan_of};
use skep_types::{CancelToken, Error, Index, IndexId, Predicate, Result, RowKey, TableDefinition};

use super::expect_count;

/// Decodes every live row. The count shows that each delete event names one row that exists.
pub(super) fn check_rows(view: &TableView, cancel: &CancelToken) -> Result<()> {
    let definition = &view.entry.definition;
    let scan = scan_of(definition, definition.columns(), &Predicate::TRUE)?;
    let scan = RowScan { row_ids: definition.bucketing.is_some(), ..scan };
    let batches =
        Batches::from_splits(scan.schema(), view.splits(&scan, Within::Table)?, &view.store.pool);
    let counts = batches.until_cancelled(cancel.clone()).map(|batch| {
        let batch = batch?;
        check_buckets(definition, &batch).map(|()| batch.num_rows() as u64)
    });
    let listed = view.statistics(view.partitions()?)?.row_count.unwrap_or(0);
    expect_count("live rows", counts.sum::<Result<u64>>()?, listed)
}

/// A filter on the bucket columns reads only the buckets of its values.
fn check_buckets(definition: &TableDefinition, rows: &RecordBatch) -> Result<()> {
    let Some(bucketing) = &definition.bucketing else { return Ok(()) };
    let columns = definition.columns_by_id(&bucketing.columns).into_iter();
    let typed: Vec<_> = columns.map(|c| (rows[&c.name].clone(), c.data_type.clone())).collect();
    let buckets = bucket_numbers(&typed, bucketing.count, BucketHash::V2)?;
    for (row, bucket) in KeyColumns::from_struct(&rows[ROW_ID])?.iter().zip(buckets) {
        if row.bucket.bucket()? != bucket {
            return Err(Error::corrupt(format!(
                "{} belongs in bucket {bucket}, so filters can miss it; move it with ALTER TABLE … COMPACT 'rebalance'",
                shown(row)
            )));
        }
    }
    Ok(())
}

fn shown(RowKey { write_id, bucket, row_id }: RowKey) -> String {
    format!("the row with the ROW__ID ({write_id}, {bucket}, {row_id})")
}

/// The index finds exactly the live rows of each key, and a primary key has only one.
pub(super) fn check_index(view: &TableView, index: &Index, cancel: &CancelToken) -> Result<()> {
    const ROWS_AT_A_TIME: usize = 1 << 16;
    // The rows are indexed afresh, which sorts them in bounded memory.
    let scratch = ScratchFile::new(&view.store.scratch_directory)?;
    let written = view.index_all_rows(index)?.finish(Box::new(scratch.clone()))?;
    let mut cursor = Run::open(Arc::new(scratch), written.tail_crc)?.seek(&[])?;
    while cursor.key().is_some() {
        cancel.check()?;
        let (mut keys, mut expected) = (KeyList::default(), Vec::new());
        while let Some(key) = cursor.key() {
            let (partition, location) = cursor.location()?;
            if keys.is_empty() || keys.get(keys.len() - 1) != key {
                if expected.len() >= ROWS_AT_A_TIME {
                    break;
                }
                keys.push(key);
            } else if index.id == IndexId::PRIMARY {
                return Err(Error::corrupt(format!(
                    "{} repeats another's primary key; delete one of them",
                    shown(location.row)
                )));
            }
            expected.push((keys.len() - 1, partition.clone(), location.row));
            cursor.advance()?;
        }
        let hits = view.find(index, &keys)?;
        let mut found: Vec<_> =
            hits.iter().map(|hit| (hit.key, &*hit.partition.partition.name, hit.row)).collect();
        found.sort_unstable();
        expected.sort_unstable();
        if !found
            .into_iter()
            .eq(expected.iter().map(|(key, partition, row)| (*key, &**partition, *row)))
        {
            return Err(Error::corrupt(format!(
                "the index `{}` does not agree with the rows; rebuild it with ALTER TABLE … COMPACT 'rebalance'",
                index.name
            )));
        }
    }
    Ok(())
}

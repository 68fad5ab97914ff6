//! Reads delete events, and finds the rows that they name.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::Int64Type;
use skep_types::{Error, Predicate, Result, RowKey, RowSet, WriteId, col};

use super::{BUCKET, CURRENT_WRITE_ID, KeyColumns, KeyMap, ROW_NUMBER, WRITE_ID, event_row_fields};
use crate::orc::{OrcFile, Read, without_rows};

fn for_each_batch(
    file: &Arc<OrcFile>,
    of_writes: Option<RangeInclusive<WriteId>>,
    mut visit: impl FnMut(&mut dyn Iterator<Item = (RowKey, WriteId)>) -> Result<()>,
) -> Result<()> {
    if file.row_count() == 0 {
        return Ok(());
    }
    let malformed =
        || Error::corrupt("a delete delta holds a file that is not made of ACID events");
    event_row_fields(file).ok_or_else(malformed)?;
    let among = |ids: RangeInclusive<WriteId>| {
        col(&file.fields()[WRITE_ID].name).between(ids.start().0, ids.end().0).bind(file.fields())
    };
    let read = Read {
        predicate: of_writes.map_or(Ok(Predicate::TRUE), among)?,
        columns: Some(vec![WRITE_ID, BUCKET, ROW_NUMBER, CURRENT_WRITE_ID]),
        ..Read::default()
    };
    for batch in file.plan(read)?.into_iter().flat_map(|split| split.read()) {
        let batch = batch?;
        let keys = KeyColumns::from_columns(&batch.columns()[..3]).ok_or_else(malformed)?;
        let deleters = batch.column(3).as_primitive::<Int64Type>().values();
        visit(&mut keys.iter().zip(deleters.iter().copied().map(WriteId)))?;
    }
    Ok(())
}

/// Each key that `file` deletes, with the write that deleted it.
pub fn read_delete_events(file: &Arc<OrcFile>) -> Result<Vec<(RowKey, WriteId)>> {
    let mut all = Vec::new();
    for_each_batch(file, None, |events| {
        all.extend(events);
        Ok(())
    })?;
    Ok(all)
}

/// The keys that the `visible` writes of `file` delete.
pub fn deleted_rows(file: &Arc<OrcFile>, visible: impl Fn(WriteId) -> bool) -> Result<RowSet> {
    let mut rows = RowSet::default();
    for_each_batch(file, None, |events| {
        rows.extend(events.filter(|(_, deleter)| visible(*deleter)).map(|(key, _)| key));
        Ok(())
    })?;
    Ok(rows)
}

/// [`deleted_rows`] for a file whose events ascend and name no row twice, as Skep's own do. It may be
/// narrowed to the rows `of_writes`.
pub fn deleted_keys(
    file: &Arc<OrcFile>,
    of_writes: Option<RangeInclusive<WriteId>>,
    visible: impl Fn(WriteId) -> bool,
) -> Result<KeyMap> {
    let mut keys = KeyMap::default();
    for_each_batch(file, of_writes, |events| {
        events.filter(|(_, deleter)| visible(*deleter)).try_for_each(|(key, _)| keys.push(key, 1))
    })?;
    keys.shrink_to_fit();
    Ok(keys)
}

/// The rows of `batch` that none of `events` deletes and then, if there are any, the others. The batch
/// ends with the row id columns. Its keys ascend, as do the events.
pub fn divide_by_deletes(
    batch: RecordBatch,
    events: &[(RowKey, WriteId)],
) -> Result<Vec<RecordBatch>> {
    let keys = KeyColumns::from_struct(batch.column(batch.num_columns() - 2))?;
    let mut map = KeyMap::default();
    let Some((first, last)) = keys.ends() else { return Ok(Vec::new()) };
    let events = &events[events.partition_point(|(key, _)| *key < first)..];
    let events = &events[..events.partition_point(|(key, _)| *key <= last)];
    if !events.is_empty() {
        map.push_all(&keys)?;
    }
    let mut dead: Vec<u32> =
        events.iter().filter_map(|(key, _)| Some(map.position(*key)? as u32)).collect();
    dead.dedup();
    if dead.is_empty() {
        return Ok(vec![batch]);
    }
    let live = without_rows(&batch, &dead)?;
    Ok(vec![live, take_record_batch(&batch, &UInt32Array::from(dead))?])
}

//! Reads delete events.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use skep_types::{Error, Result, RowKey, RowSet, WriteId};

use super::{BUCKET, CURRENT_WRITE_ID, KeyColumns, ROW_NUMBER, WRITE_ID, event_row_fields};
use crate::orc::{OrcFile, Read};

fn for_each_batch(
    file: &Arc<OrcFile>,
    mut visit: impl FnMut(&mut dyn Iterator<Item = (RowKey, WriteId)>),
) -> Result<()> {
    if file.row_count() == 0 {
        return Ok(());
    }
    let malformed =
        || Error::corrupt("a delete delta holds a file that is not made of ACID events");
    event_row_fields(file).ok_or_else(malformed)?;
    let read = Read {
        columns: Some(vec![WRITE_ID, BUCKET, ROW_NUMBER, CURRENT_WRITE_ID]),
        ..Read::default()
    };
    for batch in file.plan(read)?.into_iter().flat_map(|split| split.read()) {
        let batch = batch?;
        let keys = KeyColumns::from_columns(&batch.columns()[..3]).ok_or_else(malformed)?;
        let deleters = batch.column(3).as_primitive::<Int64Type>().values();
        visit(&mut keys.iter().zip(deleters.iter().copied().map(WriteId)));
    }
    Ok(())
}

/// Each key that `file` deletes, with the write that deleted it.
pub fn read_delete_events(file: &Arc<OrcFile>) -> Result<Vec<(RowKey, WriteId)>> {
    let mut all = Vec::new();
    for_each_batch(file, |events| all.extend(events))?;
    Ok(all)
}

/// The keys that the `visible` writes of `file` delete.
pub fn deleted_rows(file: &Arc<OrcFile>, visible: impl Fn(WriteId) -> bool) -> Result<RowSet> {
    let mut rows = RowSet::default();
    for_each_batch(file, |events| {
        rows.extend(events.filter(|(_, deleter)| visible(*deleter)).map(|(key, _)| key));
    })?;
    Ok(rows)
}

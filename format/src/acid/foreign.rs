//! What only other writers' event files need: they may hold events that never committed.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int32Type, Int64Type};
use roaring::RoaringTreemap;
use skep_types::{Error, Result, WriteId};

use super::{CURRENT_WRITE_ID, DELETE, INSERT, OPERATION};
use crate::orc::{OrcFile, Read};

/// The positions in an event file of a base or a delta that are no rows of the `visible` writes.
/// Statistics are not trusted, since some compactors write meaningless ones.
///
/// ACID version 1 kept updates and deletes among a delta's inserts; such a delta is refused. Its
/// bases hold one event for each row, which is the row unless it is a delete.
pub fn unseen_events(
    file: &Arc<OrcFile>,
    is_base: bool,
    visible: impl Fn(WriteId) -> bool,
) -> Result<RoaringTreemap> {
    let (mut unseen, mut position) = (RoaringTreemap::new(), 0);
    if file.row_count() == 0 {
        return Ok(unseen);
    }
    let read = Read { columns: Some(vec![OPERATION, CURRENT_WRITE_ID]), ..Read::default() };
    for batch in file.plan(read)?.into_iter().flat_map(|split| split.read()) {
        let batch = batch?;
        let mut operations = batch.column(0).as_primitive::<Int32Type>().values().iter();
        for run in batch.column(1).as_primitive::<Int64Type>().values().chunk_by(|a, b| a == b) {
            let is_visible = visible(WriteId(run[0]));
            for operation in operations.by_ref().take(run.len()) {
                if is_visible && !is_base && *operation != INSERT {
                    return Err(Error::unsupported(
                        "this delta holds updates or deletes of ACID version 1, from before Hive 3; \
                         run ALTER TABLE … COMPACT 'major' in the Hive that wrote it, and read it again",
                    ));
                }
                if !is_visible || *operation == DELETE {
                    unseen.insert(position);
                }
                position += 1;
            }
        }
    }
    Ok(unseen)
}

//! Hive's ACID event files, and merge-on-read.
//!
//! A row is live if an insert event has its key and no visible delete event does. Insert events are
//! sorted by key, so a [`KeyMap`] turns a set of deleted keys into positions, and a scan skips those
//! without decoding any event column.

mod deletes;
mod foreign;
mod inline;
mod inserts;
mod key_map;
mod later_fields;
mod row_ids;
mod scan;
mod writer;

pub use deletes::{deleted_keys, deleted_rows, divide_by_deletes, read_delete_events};
pub use foreign::unseen_events;
pub use inline::{InlinePayload, KeyHashes};
pub use inserts::Inserts;
pub use key_map::KeyMap;
pub use row_ids::{KeyColumns, ROW_ID, ROW_PARTITION, row_id_fields};
pub use scan::{LateRows, Origin, Partition, RowScan, ScanColumn};
use skep_types::{Field, Type, same_name};
pub use writer::EventWriter;

use crate::orc::OrcFile;

/// The positions of the top-level fields of an event file, after `operation`.
const OPERATION: usize = 0;
const WRITE_ID: usize = 1;
const BUCKET: usize = 2;
const ROW_NUMBER: usize = 3;
const CURRENT_WRITE_ID: usize = 4;
const ROW: usize = 5;

/// The values of `operation`.
const INSERT: i32 = 0;
const DELETE: i32 = 2;

fn event_fields(row: Vec<Field>) -> Vec<Field> {
    vec![
        Field::new("operation", Type::Int),
        Field::new("originalTransaction", Type::BigInt),
        Field::new("bucket", Type::Int),
        Field::new("rowId", Type::BigInt),
        Field::new("currentTransaction", Type::BigInt),
        Field::new("row", Type::Struct(row)),
    ]
}

/// The fields of the rows in `file`, if it is an event file.
pub fn event_row_fields(file: &OrcFile) -> Option<&[Field]> {
    let [events @ .., Field { name, data_type: Type::Struct(row) }] = file.fields() else {
        return None;
    };
    let same = |(found, wanted): (&Field, Field)| {
        same_name(&found.name, &wanted.name) && found.data_type == wanted.data_type
    };
    let matches = events.len() == ROW
        && same_name(name, "row")
        && events.iter().zip(event_fields(Vec::new())).all(same);
    matches.then_some(row)
}

//! A table's past, as rows.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use skep::{HistoryEntry, Result, Table, Vacuumed};

fn numbers(values: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values.map(|value| value as i64)))
}

/// The newest commit comes first.
pub(super) fn describe_history(table: &Table) -> Result<RecordBatch> {
    let entries = table.history()?;
    let column = |of: fn(&HistoryEntry) -> u64| numbers(entries.iter().map(of));
    let times = TimestampMicrosecondArray::from_iter_values(
        entries.iter().map(|entry| entry.time.timestamp_micros()),
    );
    let operations = StringArray::from_iter_values(entries.iter().map(|entry| &entry.operation));
    Ok(RecordBatch::try_from_iter([
        ("version", column(|entry| entry.version.0)),
        ("timestamp", Arc::new(times)),
        ("operation", Arc::new(operations)),
        ("inserted", column(|entry| entry.counts.inserted)),
        ("updated", column(|entry| entry.counts.updated)),
        ("deleted", column(|entry| entry.counts.deleted)),
    ])?)
}

pub(crate) fn vacuumed_files(vacuumed: &Vacuumed) -> Result<RecordBatch> {
    let paths = StringArray::from_iter_values(
        vacuumed.files.iter().map(|file| file.path.to_string_lossy()),
    );
    let sizes = numbers(vacuumed.files.iter().map(|file| file.size_bytes));
    Ok(RecordBatch::try_from_iter([("path", Arc::new(paths) as _), ("size_bytes", sizes)])?)
}

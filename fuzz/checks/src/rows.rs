//! Rows, into files and out of them.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StringArray};
use skep_format::Pool;
use skep_format::orc::{OpenOptions, OrcFile, OrcWriter, Read, Split, WriteOptions};
use skep_format::text::spell_cells;
use skep_storage::{MemoryFile, ReadFile, WriteFile};
use skep_types::{Field, Result, conform};

pub fn file(bytes: &[u8]) -> Arc<dyn ReadFile> {
    Arc::new(MemoryFile::new("input", bytes.into()))
}

/// The bytes that `write` puts in a file.
pub fn written<T>(write: impl FnOnce(Box<dyn WriteFile>) -> Result<T>) -> Result<Vec<u8>> {
    let file = MemoryFile::default();
    write(Box::new(file.clone()))?;
    file.read_all()
}

pub fn one_thread() -> Pool {
    Pool::new(1)
}

pub fn write_orc(fields: &[Field], batch: &RecordBatch, options: WriteOptions) -> Vec<u8> {
    let write = |file| {
        let mut writer = OrcWriter::new(file, fields, options)?;
        writer.write(batch)?;
        writer.finish(|_| Vec::new())
    };
    written(write).unwrap()
}

pub fn open_orc(bytes: &[u8]) -> Result<Arc<OrcFile>> {
    OrcFile::open(file(bytes), OpenOptions::default())
}

pub fn read_orc(file: &Arc<OrcFile>, read: Read) -> Result<Vec<RecordBatch>> {
    file.plan(read)?
        .into_iter()
        .flat_map(Split::read)
        .map(|batch| batch.inspect(validate))
        .collect()
}

/// The readers build some arrays without Arrow's checks.
pub fn validate(batch: &RecordBatch) {
    batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
}

/// Does with the first rows what the shell and an INSERT would. Either may refuse them.
pub fn print_and_store(fields: &[Field], batch: &RecordBatch) {
    const MOST_BYTES: usize = 1 << 16;
    for (field, column) in fields.iter().zip(batch.slice(0, batch.num_rows().min(8)).columns()) {
        if column.get_buffer_memory_size() < MOST_BYTES {
            let _ = spell_cells(column, &field.data_type);
            let _ = conform(column, &field.data_type);
        }
    }
}

/// Each column's values as text, which unlike Arrow's equality ignores what lies under a NULL.
pub fn spelled(fields: &[Field], batches: &[RecordBatch]) -> Result<Vec<Vec<Option<String>>>> {
    let column = |(position, field): (usize, &Field)| {
        let spell = |batch: &RecordBatch| spell_cells(batch.column(position), &field.data_type);
        let parts: Vec<StringArray> = batches.iter().map(spell).collect::<Result<_>>()?;
        Ok(parts.iter().flatten().map(|cell| cell.map(String::from)).collect())
    };
    fields.iter().enumerate().map(column).collect()
}

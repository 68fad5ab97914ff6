//! Writes files to memory and reads them back.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use roaring::RoaringTreemap;
use skep_format::Pool;
use skep_format::orc::{
    OpenOptions, OrcFile, OrcWriter, Read, Rows, Split, WriteOptions, WrittenFile,
};
use skep_storage::{MemoryFile, MemoryStorage, Storage};
use skep_types::testing::Generator;
use skep_types::{Field, Result, fields_from_arrow};

pub const NAME: &str = "/table/bucket_00000";

pub fn options() -> WriteOptions {
    WriteOptions::with_pool(Pool::new(1))
}

pub fn write_as(
    fields: &[Field],
    batches: &[RecordBatch],
    options: WriteOptions,
) -> (Vec<u8>, WrittenFile) {
    let storage = MemoryStorage::default();
    let file = storage.create(Path::new(NAME)).unwrap();
    let mut writer = OrcWriter::new(file, fields, options).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    let written =
        writer.finish(|rows| vec![("stripes".into(), format!("{rows:?}").into())]).unwrap();
    (storage.open(Path::new(NAME)).unwrap().read_all().unwrap(), written)
}

pub fn write(batch: &RecordBatch, options: WriteOptions) -> Vec<u8> {
    write_as(&fields_from_arrow(&batch.schema()).unwrap(), std::slice::from_ref(batch), options).0
}

pub fn open_with(bytes: Vec<u8>, options: OpenOptions) -> Result<Arc<OrcFile>> {
    OrcFile::open(Arc::new(MemoryFile::new(NAME, bytes)), options)
}

pub fn open(bytes: Vec<u8>) -> Arc<OrcFile> {
    open_with(bytes, OpenOptions::default()).unwrap()
}

pub fn read(file: &Arc<OrcFile>, read: Read) -> Result<Vec<RecordBatch>> {
    file.plan(read)?.into_iter().flat_map(Split::read).collect()
}

/// Arrow's own equality looks under the NULL parents of unions, so where it objects, what the rows
/// show decides.
#[track_caller]
pub fn assert_same_rows(actual: &[RecordBatch], expected: &RecordBatch) {
    assert_eq!(actual.iter().map(RecordBatch::num_rows).sum::<usize>(), expected.num_rows());
    let mut start = 0;
    for batch in actual {
        let expected = expected.slice(start, batch.num_rows());
        assert_eq!(batch.num_columns(), expected.num_columns());
        for (actual, expected) in batch.columns().iter().zip(expected.columns()) {
            assert_eq!(actual.data_type(), expected.data_type());
            actual.to_data().validate_full().unwrap();
            if actual.data_type().to_string().contains("Union") {
                assert_eq!(shown(actual), shown(expected));
            } else {
                assert_eq!(actual, expected, "from row {start}");
            }
        }
        start += batch.num_rows();
    }
}

pub fn shown(array: &dyn Array) -> Vec<String> {
    let formatter =
        ArrayFormatter::try_new(array, &FormatOptions::new().with_null("NULL")).unwrap();
    (0..array.len()).map(|row| formatter.value(row).to_string()).collect()
}

/// Some selection of rows, and a bit for each row that it has.
pub fn any_rows(random: &mut Generator, row_count: usize) -> (Rows, BooleanBuffer) {
    let mut set = RoaringTreemap::new();
    for _ in 0..random.pick(&[0, 1, 3, 40, 1000]) {
        let start = random.below(row_count + 5) as u64;
        set.insert_range(start..start + random.pick(&[1, 1, 1, 2, 1 + row_count as u64 / 20]));
    }
    let listed = BooleanBuffer::collect_bool(row_count, |row| set.contains(row as u64));
    match random.below(3) {
        0 => (Rows::All, BooleanBuffer::new_set(row_count)),
        1 => (Rows::Only(set.into()), listed),
        _ => (Rows::Except(set.into()), !&listed),
    }
}

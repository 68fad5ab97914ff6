//! Writes one bucket's event file.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StructArray};
use arrow::datatypes::{Fields, SchemaRef};
use skep_storage::WriteFile;
use skep_types::{Field, Result, RowKey, WriteId, arrow_schema};

use super::{DELETE, INSERT, KeyColumns, KeyMap, event_fields};
use crate::orc::{OrcWriter, WriteOptions, WrittenFile};

/// Events are handed to the ORC writer at most this many at a time, so that the constant columns
/// can be slices of arrays that stay in the processor's cache.
const PIECE_ROWS: usize = 1 << 16;

/// Writes events in ascending order of their keys, with the metadata that Hive's readers need.
pub struct EventWriter {
    orc: OrcWriter,
    schema: SchemaRef,
    row_fields: Fields,
    keys: KeyMap,
    delete_count: u64,
    operations: Repeated<Int32Array>,
    write_ids: Repeated<Int64Array>,
    buckets: Repeated<Int32Array>,
}

impl EventWriter {
    /// A file of events on rows with these fields. Bloom filter columns are named within the row.
    pub fn new(file: Box<dyn WriteFile>, row: &[Field], mut options: WriteOptions) -> Result<Self> {
        for path in &mut options.bloom_filter_columns {
            path.insert(0, "row".into());
        }
        let fields = event_fields(row.to_vec());
        Ok(Self {
            orc: OrcWriter::new(file, &fields, options)?,
            schema: arrow_schema(&fields),
            row_fields: arrow_schema(row).fields().clone(),
            keys: KeyMap::default(),
            delete_count: 0,
            operations: Repeated(None),
            write_ids: Repeated(None),
            buckets: Repeated(None),
        })
    }

    /// Writes new rows, whose keys count up from `first`.
    pub fn insert(&mut self, first: RowKey, rows: &RecordBatch) -> Result<()> {
        self.keys.push(first, rows.num_rows() as u64)?;
        for offset in (0..rows.num_rows()).step_by(PIECE_ROWS) {
            let count = PIECE_ROWS.min(rows.num_rows() - offset);
            let first_row_id = first.row_id as i64 + offset as i64;
            let keys = KeyColumns {
                write_ids: self.write_ids.of(first.write_id.0, count),
                buckets: self.buckets.of(first.bucket.0, count),
                row_ids: Int64Array::from_iter_values(first_row_id..first_row_id + count as i64),
            };
            self.write(
                INSERT,
                keys.write_ids.clone(),
                keys,
                Some(rows.slice(offset, count).columns()),
            )?;
        }
        Ok(())
    }

    /// Writes rows under the keys that they already have.
    pub fn copy(&mut self, keys: KeyColumns, columns: &[ArrayRef]) -> Result<()> {
        self.keys.push_all(&keys)?;
        self.write(INSERT, keys.write_ids.clone(), keys, Some(columns))
    }

    /// Writes delete events, each a key and the write that deleted it. Hive's have no row; with
    /// `columns`, the events keep what they deleted.
    pub fn delete(
        &mut self,
        events: &[(RowKey, WriteId)],
        columns: Option<&[ArrayRef]>,
    ) -> Result<()> {
        let keys: KeyColumns = events.iter().map(|(key, _)| *key).collect();
        self.keys.push_all(&keys)?;
        self.delete_count += events.len() as u64;
        self.write(
            DELETE,
            Int64Array::from_iter_values(events.iter().map(|(_, deleter)| deleter.0)),
            keys,
            columns,
        )
    }

    fn write(
        &mut self,
        operation: i32,
        current: Int64Array,
        keys: KeyColumns,
        row: Option<&[ArrayRef]>,
    ) -> Result<()> {
        let (count, fields) = (keys.len(), self.row_fields.clone());
        let row = match row {
            Some(columns) => {
                StructArray::try_new_with_length(fields, columns.to_vec(), None, count)?
            }
            None => StructArray::new_null(fields, count),
        };
        let columns: Vec<ArrayRef> = vec![
            Arc::new(self.operations.of(operation, count)),
            Arc::new(keys.write_ids),
            Arc::new(keys.buckets),
            Arc::new(keys.row_ids),
            Arc::new(current),
            Arc::new(row),
        ];
        self.orc.write(&RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    /// Writes the tail and syncs the file.
    pub fn finish(self) -> Result<WrittenFile> {
        self.orc.finish(|stripe_rows| {
            let ends = stripe_rows.iter().scan(0, |end, rows| {
                *end += rows;
                Some(*end - 1)
            });
            let last_keys = self.keys.keys_at(&ends.collect::<Vec<_>>());
            let key_index: String = last_keys
                .iter()
                .map(|key| format!("{},{},{};", key.write_id, key.bucket, key.row_id))
                .collect();
            let counts =
                format!("{},0,{}", self.keys.row_count() - self.delete_count, self.delete_count);
            let metadata = [("key.index", key_index), ("stats", counts), ("version", "2".into())];
            metadata.map(|(key, value)| (format!("hive.acid.{key}"), value.into_bytes())).into()
        })
    }
}

/// The last constant column that was needed.
struct Repeated<A>(Option<A>);

impl<T: arrow::array::ArrowPrimitiveType> Repeated<arrow::array::PrimitiveArray<T>> {
    fn of(&mut self, value: T::Native, count: usize) -> arrow::array::PrimitiveArray<T> {
        self.0.take_if(|array| array.len() < count || array.values().first() != Some(&value));
        self.0
            .get_or_insert_with(|| arrow::array::PrimitiveArray::from_value(value, count))
            .slice(0, count)
    }
}

//! Row keys as Arrow columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, StructArray};
use skep_types::{BucketField, Error, Field, Result, RowKey, Type, WriteId, arrow_schema};

use crate::orc::vectorized;

/// The column that holds a row's key.
pub const ROW_ID: &str = "ROW__ID";
/// The column that holds the name of a row's partition, within which its key is unique.
pub const ROW_PARTITION: &str = "ROW__PARTITION";

fn key_fields() -> Vec<Field> {
    vec![
        Field::new("writeid", Type::BigInt),
        Field::new("bucketid", Type::Int),
        Field::new("rowid", Type::BigInt),
    ]
}

/// The two columns that name a row.
pub fn row_id_fields() -> [Field; 2] {
    [Field::new(ROW_ID, Type::Struct(key_fields())), Field::new(ROW_PARTITION, Type::String)]
}

/// The keys of some rows. No value is NULL.
#[derive(Clone, Debug)]
pub struct KeyColumns {
    pub(super) write_ids: Int64Array,
    pub(super) buckets: Int32Array,
    pub(super) row_ids: Int64Array,
}

impl KeyColumns {
    /// Reads a [`ROW_ID`] column.
    pub fn from_struct(array: &dyn Array) -> Result<Self> {
        let keys = array.as_struct_opt().filter(|keys| keys.null_count() == 0);
        keys.and_then(|keys| Self::from_columns(keys.columns())).ok_or_else(|| {
            Error::invalid(format!("{ROW_ID} must come from a scan of the table, and not be NULL"))
        })
    }

    pub(super) fn from_columns(columns: &[ArrayRef]) -> Option<Self> {
        let [write_ids, buckets, row_ids] = columns else {
            return None;
        };
        let keys = Self {
            write_ids: write_ids.as_primitive_opt()?.clone(),
            buckets: buckets.as_primitive_opt()?.clone(),
            row_ids: row_ids.as_primitive_opt()?.clone(),
        };
        columns.iter().all(|column| column.null_count() == 0).then_some(keys)
    }

    /// The keys as a [`ROW_ID`] column.
    pub fn into_struct(self) -> ArrayRef {
        let fields = arrow_schema(&key_fields()).fields().clone();
        Arc::new(StructArray::new(
            fields,
            vec![Arc::new(self.write_ids), Arc::new(self.buckets), Arc::new(self.row_ids)],
            None,
        ))
    }

    /// The keys, in the order of their rows.
    pub fn iter(&self) -> impl Iterator<Item = RowKey> {
        let groups = self.write_ids.values().iter().zip(self.buckets.values());
        groups.zip(self.row_ids.values()).map(|((write_id, bucket), row_id)| RowKey {
            write_id: WriteId(*write_id),
            bucket: BucketField(*bucket),
            row_id: *row_id as u64,
        })
    }

    fn get(&self, row: usize) -> RowKey {
        RowKey {
            write_id: WriteId(self.write_ids.value(row)),
            bucket: BucketField(self.buckets.value(row)),
            row_id: self.row_ids.value(row) as u64,
        }
    }

    /// The first key and the last, if there are any.
    pub(super) fn ends(&self) -> Option<(RowKey, RowKey)> {
        self.len().checked_sub(1).map(|last| (self.get(0), self.get(last)))
    }

    /// Each stretch of consecutive keys, as its first key and its length.
    pub(super) fn stretches(&self) -> impl Iterator<Item = (RowKey, u64)> {
        fn pairs<T>(values: &[T]) -> impl Iterator<Item = (&T, &T)> {
            values.iter().zip(values.get(1..).unwrap_or_default())
        }
        let mut is_last = vec![1_u8; self.len()];
        vectorized(
            #[inline(always)]
            || {
                let groups = pairs(self.write_ids.values()).zip(pairs(self.buckets.values()));
                let pairs = groups.zip(pairs(self.row_ids.values()));
                for (is_last, ((writes, buckets), rows)) in is_last.iter_mut().zip(pairs) {
                    let skips = rows.0.wrapping_add(1) != *rows.1;
                    *is_last = u8::from((writes.0 != writes.1) | (buckets.0 != buckets.1) | skips);
                }
            },
        );
        let mut start = 0;
        std::iter::from_fn(move || {
            let count = memchr::memchr(1, &is_last[start..])? + 1;
            start += count;
            Some((self.get(start - count), count as u64))
        })
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.row_ids.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.row_ids.is_empty()
    }
}

impl FromIterator<RowKey> for KeyColumns {
    fn from_iter<I: IntoIterator<Item = RowKey>>(keys: I) -> Self {
        let parts = keys.into_iter().map(|key| (key.write_id.0, key.bucket.0, key.row_id as i64));
        let (write_ids, buckets, row_ids): (Vec<_>, Vec<_>, Vec<_>) = parts.collect();
        Self { write_ids: write_ids.into(), buckets: buckets.into(), row_ids: row_ids.into() }
    }
}

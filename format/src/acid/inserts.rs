//! Rows and their keys, wherever they lie.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::compute::{SortOptions, sort_limit};
use skep_types::{
    Bounds, BucketField, Error, Field, Result, RowKey, Value, WriteId, fields_from_arrow,
};

use super::{BUCKET, KeyColumns, KeyMap, ROW, ROW_NUMBER, WRITE_ID, event_row_fields};
use crate::orc::{OrcFile, Read};

#[derive(Clone)]
pub(super) enum Holder {
    /// A file, and the path to the struct of its rows.
    File(Arc<OrcFile>, &'static [usize]),
    Memory(RecordBatch),
}

/// The insert events of one file, or of some commits in memory, in the order of their keys.
pub struct Inserts {
    pub(super) holder: Holder,
    fields: Vec<Field>,
    keys: OnceLock<KeyMap>,
}

impl Inserts {
    /// The rows of an event file. One with no rows may have any schema.
    pub fn from_event_file(file: Arc<OrcFile>) -> Result<Self> {
        let fields = event_row_fields(&file).or((file.row_count() == 0).then_some(&[]));
        let fields = fields
            .ok_or_else(|| Error::corrupt("a bucket file is not made of ACID events"))?
            .to_vec();
        Ok(Self { holder: Holder::File(file, &[ROW]), fields, keys: OnceLock::new() })
    }

    /// The rows of a file without event columns, whose keys count up from `first`.
    pub fn from_plain_file(file: Arc<OrcFile>, first: RowKey) -> Result<Self> {
        let mut keys = KeyMap::default();
        keys.push(first, file.row_count())?;
        Ok(Self {
            fields: file.fields().to_vec(),
            holder: Holder::File(file, &[]),
            keys: keys.into(),
        })
    }

    /// Rows in memory, one for each key.
    pub fn from_batch(rows: RecordBatch, keys: KeyMap) -> Result<Self> {
        debug_assert_eq!(rows.num_rows() as u64, keys.row_count());
        Ok(Self {
            fields: fields_from_arrow(rows.schema_ref())?,
            holder: Holder::Memory(rows),
            keys: keys.into(),
        })
    }

    /// The fields of the rows, as they were when written.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// How many rows there are, deleted ones included.
    pub fn row_count(&self) -> u64 {
        match &self.holder {
            Holder::File(file, _) => file.row_count(),
            Holder::Memory(rows) => rows.num_rows() as u64,
        }
    }

    /// False only if every row is NULL at this position, or ends before it.
    pub fn may_have_value(&self, position: usize) -> bool {
        position < self.fields.len()
            && self.row_count() > 0
            && match &self.holder {
                Holder::File(file, root) => {
                    file.bounds(&[root, &[position][..]].concat()).may_have_value
                }
                Holder::Memory(rows) => rows.column(position).null_count() < rows.num_rows(),
            }
    }

    /// What is known of the values at `position` without decoding any, and whether a least and
    /// greatest value that it gives are those of some rows.
    pub fn bounds(&self, position: usize) -> (Bounds, bool) {
        let data_type = self.fields[position].data_type.to_arrow();
        // The extremes of text may be cut short, and those of floats leave out NaN.
        let is_countable = data_type.is_primitive() && !data_type.is_floating();
        match &self.holder {
            Holder::File(file, root) => {
                (file.bounds(&[root, &[position][..]].concat()), is_countable && file.is_own())
            }
            Holder::Memory(rows) => {
                let values = rows.column(position);
                let extreme = |descending| {
                    let options =
                        is_countable.then_some(SortOptions { descending, nulls_first: false })?;
                    let first = sort_limit(values, Some(options), Some(1)).ok()?;
                    Value::from_array(&first, 0).ok()
                };
                let may_have_value = values.null_count() < values.len();
                let [min, max] = [false, true].map(|last| may_have_value.then(|| extreme(last))?);
                (Bounds { min, max, may_have_null: values.null_count() > 0, may_have_value }, true)
            }
        }
    }

    /// The rows, if they are in memory.
    pub fn batch(&self) -> Option<&RecordBatch> {
        match &self.holder {
            Holder::File(..) => None,
            Holder::Memory(rows) => Some(rows),
        }
    }

    /// About how much memory it holds, besides any rows.
    pub fn memory_bytes(&self) -> usize {
        /// A file's tail has a type and statistics for each.
        const FIELD_BYTES: usize = 512;
        (self.fields.len() + ROW) * FIELD_BYTES + self.keys.get().map_or(0, KeyMap::memory_bytes)
    }

    /// The rows' keys. They are read on first use, from the statistics alone where those suffice.
    pub fn keys(&self) -> Result<&KeyMap> {
        match (self.keys.get(), &self.holder) {
            (None, Holder::File(file, _)) => {
                read_keys(file).map(|keys| self.keys.get_or_init(|| keys))
            }
            _ => Ok(self.keys.get_or_init(KeyMap::default)),
        }
    }
}

fn read_keys(file: &Arc<OrcFile>) -> Result<KeyMap> {
    let mut keys = KeyMap::default();
    if file.row_count() == 0 {
        return Ok(keys);
    }
    if let Some(first) = only_stretch(file) {
        keys.push(first, file.row_count())?;
        return Ok(keys);
    }
    let read = Read { columns: Some(vec![WRITE_ID, BUCKET, ROW_NUMBER]), ..Read::default() };
    for batch in file.plan(read)?.into_iter().flat_map(|split| split.read()) {
        let columns = KeyColumns::from_columns(batch?.columns());
        keys.push_all(&columns.ok_or_else(|| Error::corrupt("an event has no row key"))?)?;
    }
    keys.shrink_to_fit();
    Ok(keys)
}

/// The first key, if the statistics show that all the others follow it without a gap.
fn only_stretch(file: &OrcFile) -> Option<RowKey> {
    let range = |field| match file.bounds(&[field]) {
        Bounds { min: Some(Value::Int(min)), max: Some(Value::Int(max)), .. } => {
            Some((min, max - min + 1))
        }
        _ => None,
    };
    let ((write_id, 1), (bucket, 1), (row_id, count)) =
        (range(WRITE_ID)?, range(BUCKET)?, range(ROW_NUMBER)?)
    else {
        return None;
    };
    (count == file.row_count().into()).then_some(RowKey {
        write_id: WriteId(write_id.try_into().ok()?),
        bucket: BucketField(bucket.try_into().ok()?),
        row_id: row_id.try_into().ok()?,
    })
}

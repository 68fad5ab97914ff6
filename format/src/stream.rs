//! Streams of batches, and the pieces that threads read them in.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchIterator, RecordBatchOptions,
    RecordBatchReader,
};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use skep_types::{CancelToken, Result};

use crate::Pool;

type BatchIterator = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A piece of a scan that any thread can read, apart from the others.
pub struct Split {
    row_count: u64,
    start: Box<dyn FnOnce() -> BatchIterator + Send>,
}

impl Split {
    /// A split of about `row_count` rows. `start` runs on the thread that reads it.
    pub fn new<I>(row_count: u64, start: impl FnOnce() -> I + Send + 'static) -> Self
    where
        I: IntoIterator<Item = Result<RecordBatch>, IntoIter: Send + 'static>,
    {
        Self { row_count, start: Box::new(|| Box::new(start().into_iter())) }
    }

    /// [`new`](Self::new), for a `start` that can fail.
    pub fn fallible<I>(row_count: u64, start: impl FnOnce() -> Result<I> + Send + 'static) -> Self
    where
        I: IntoIterator<Item = Result<RecordBatch>, IntoIter: Send + 'static>,
    {
        let start = || match start() {
            Ok(batches) => Box::new(batches.into_iter()) as BatchIterator,
            Err(error) => Box::new([Err(error)].into_iter()),
        };
        Self { row_count, start: Box::new(start) }
    }

    /// About how many rows it reads, before any filter.
    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    /// Reads it on this thread.
    pub fn read(self) -> BatchIterator {
        (self.start)()
    }

    /// Passes each batch through `convert`, on the thread that reads it.
    #[must_use]
    pub fn map(
        self,
        convert: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> Self {
        Self::new(self.row_count, || self.read().map(move |batch| convert(batch?)))
    }

    /// [`map`](Self::map), where one batch may become several.
    #[must_use]
    pub fn flat_map(
        self,
        convert: impl Fn(RecordBatch) -> Result<Vec<RecordBatch>> + Send + 'static,
    ) -> Self {
        let flatten = move |batch: Result<RecordBatch>| match batch.and_then(&convert) {
            Ok(batches) => batches.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        };
        Self::new(self.row_count, || self.read().flat_map(flatten))
    }
}

impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Split({} rows)", self.row_count)
    }
}

/// A stream of record batches that share a schema. It ends at its first error.
pub struct Batches {
    schema: SchemaRef,
    batches: Option<BatchIterator>,
}

impl Batches {
    /// A stream of `batches`, which have `schema`.
    pub fn new<I>(schema: SchemaRef, batches: I) -> Self
    where
        I: IntoIterator<Item = Result<RecordBatch>, IntoIter: Send + 'static>,
    {
        Self { schema, batches: Some(Box::new(batches.into_iter())) }
    }

    /// The batches of `splits` in order, read on the pool a few splits ahead of the caller.
    pub fn from_splits(schema: SchemaRef, splits: Vec<Split>, pool: &Pool) -> Self {
        /// Handing less than this to another thread costs more than it saves.
        const ROWS_WORTH_A_THREAD: u64 = 4096;
        /// What a split holds beyond this is left to the caller's thread, which bounds memory.
        const READ_AHEAD_BYTES: usize = 32 << 20;
        let rows: u64 = splits.iter().map(Split::row_count).sum();
        if splits.len() == 1
            || pool.threads() == 1
            || splits.len() < 8 && rows < ROWS_WORTH_A_THREAD
        {
            return Self::new(schema, splits.into_iter().flat_map(Split::read));
        }
        let read_ahead = |split: Split| {
            let (mut rest, mut ahead, mut bytes) = (split.read(), Vec::new(), 0);
            while bytes < READ_AHEAD_BYTES {
                let Some(batch) = rest.next() else {
                    return ahead.into_iter().chain(None.into_iter().flatten());
                };
                bytes += batch.as_ref().map_or(READ_AHEAD_BYTES, batch_bytes);
                ahead.push(batch);
            }
            ahead.into_iter().chain(Some(rest).into_iter().flatten())
        };
        Self::new(
            schema,
            pool.ordered(splits.into_iter().map(move |split| move || read_ahead(split))).flatten(),
        )
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Fails with [`Cancelled`](skep_types::Error::Cancelled) at the first batch after `cancel` is set.
    #[must_use]
    pub fn until_cancelled(self, cancel: CancelToken) -> Self {
        Self::new(self.schema(), self.map(move |batch| cancel.check().and(batch)))
    }

    /// At most `fetch` rows, after the first `skip`. Nothing is read beyond them.
    #[must_use]
    pub fn window(mut self, mut skip: usize, mut fetch: usize) -> Self {
        let schema = self.schema();
        let cut = std::iter::from_fn(move || {
            Some((fetch > 0).then(|| self.next())??.map(|batch| {
                let skipped = skip.min(batch.num_rows());
                let taken = fetch.min(batch.num_rows() - skipped);
                (skip, fetch) = (skip - skipped, fetch - taken);
                batch.slice(skipped, taken)
            }))
        });
        Self::new(schema, cut)
    }

    /// Reads the rest into one batch.
    pub fn concat(self) -> Result<RecordBatch> {
        let schema = self.schema();
        let mut batches = self.collect::<Result<Vec<_>>>()?;
        match batches.len() {
            1 => Ok(batches.remove(0)),
            _ => Ok(concat_batches(&schema, &batches)?),
        }
    }

    /// The stream as Arrow's own reader.
    pub fn into_reader(self) -> Box<dyn RecordBatchReader + Send> {
        let schema = self.schema();
        Box::new(RecordBatchIterator::new(self.map(|batch| Ok(batch?)), schema))
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.batches.as_mut()?.next();
        if !matches!(next, Some(Ok(_))) {
            // What the stream holds, such as its snapshot, is let go as soon as it ends.
            self.batches = None;
        }
        next
    }
}

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batches").field("schema", &self.schema).finish_non_exhaustive()
    }
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), [Ok(batch)])
    }
}

impl From<Vec<RecordBatch>> for Batches {
    fn from(batches: Vec<RecordBatch>) -> Self {
        let schema = batches.first().map_or_else(|| Arc::new(Schema::empty()), RecordBatch::schema);
        Self::new(schema, batches.into_iter().map(Ok))
    }
}

impl From<&[RecordBatch]> for Batches {
    fn from(batches: &[RecordBatch]) -> Self {
        batches.to_vec().into()
    }
}

impl From<Box<dyn RecordBatchReader + Send>> for Batches {
    fn from(reader: Box<dyn RecordBatchReader + Send>) -> Self {
        Self::new(reader.schema(), reader.map(|batch| Ok(batch?)))
    }
}

/// About how many bytes the rows of `batch` take, leaving out the rest of what it is a slice of.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| array_bytes(column)).sum()
}

fn array_bytes(array: &dyn Array) -> usize {
    let rows = array.len();
    let used = |offsets: &[i32]| (offsets[0] as usize, (offsets[rows] - offsets[0]) as usize);
    let elements = |offsets, values: &dyn Array| {
        let (start, length) = used(offsets);
        4 * rows + array_bytes(&values.slice(start, length))
    };
    match array.data_type() {
        DataType::Utf8 => 4 * rows + used(array.as_string::<i32>().offsets()).1,
        DataType::List(_) => {
            elements(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())
        }
        DataType::Map(..) => elements(array.as_map().offsets(), array.as_map().entries()),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|column| array_bytes(column)).sum()
        }
        other => match other.primitive_width() {
            Some(width) => width * rows,
            None => array
                .to_data()
                .get_slice_memory_size()
                .unwrap_or_else(|_| array.get_buffer_memory_size()),
        },
    }
}

/// A batch that keeps its number of rows even with no column.
pub fn batch_of(
    schema: SchemaRef,
    columns: Vec<ArrayRef>,
    row_count: usize,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(row_count));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

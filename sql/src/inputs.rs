//! What a caller passes along with a statement.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use skep::{Batches, CancelToken, Error, Precision, Result, Type, Value, conform};

use crate::error::cause;

/// Everything about a statement but its text. All of it is optional.
#[derive(Default)]
pub struct Inputs {
    /// The values of `?`, in order, or of `$1`, `$2`…
    pub positional: Vec<Parameter>,
    /// The values of `:name` and `$name`.
    pub named: Vec<(String, Parameter)>,
    /// Tables that only this statement sees. They hide others of the same name.
    pub tables: Vec<(String, Source)>,
    /// An application id and version, which make a write outside a transaction happen exactly once.
    pub app: Option<(String, i64)>,
    /// Stops the statement, and later reads of its rows.
    pub cancel: CancelToken,
    /// Counts rows while the statement runs.
    pub progress: Progress,
}

/// A value that is bound to a statement, and never becomes part of its text.
#[derive(Clone, Debug)]
pub enum Parameter {
    /// A value that is not nested.
    Value(Value),
    /// An array of one row, of any type.
    Arrow(ArrayRef),
}

impl From<Value> for Parameter {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<ArrayRef> for Parameter {
    fn from(array: ArrayRef) -> Self {
        Self::Arrow(array)
    }
}

impl Parameter {
    pub(crate) fn to_scalar(&self) -> Result<ScalarValue> {
        let array = match self {
            Self::Value(Value::Null) => return Ok(ScalarValue::Null),
            Self::Value(value) => value.to_array(&natural_type(value), 1)?,
            Self::Arrow(array) if array.len() != 1 => {
                return Err(Error::invalid(format!("it has {} rows instead of one", array.len())));
            }
            Self::Arrow(array) => match Type::from_arrow(array.data_type()) {
                Ok(own) if !array.data_type().is_null() => conform(array, &own)?,
                _ => array.clone(),
            },
        };
        ScalarValue::try_from_array(&array, 0).map_err(cause)
    }
}

fn natural_type(value: &Value) -> Type {
    let precision =
        |nanos: i128| if nanos % 1000 == 0 { Precision::Micros } else { Precision::Nanos };
    let digits = |number: i128| number.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1;
    match value {
        Value::Null | Value::String(_) => Type::String,
        Value::Boolean(_) => Type::Boolean,
        Value::Int(number) if i64::try_from(*number).is_ok() => Type::BigInt,
        Value::Int(number) => Type::Decimal(digits(*number).min(38), 0),
        Value::Float(_) => Type::Double,
        Value::Decimal(unscaled, scale) => {
            Type::Decimal(digits(*unscaled).max(*scale).min(38), *scale)
        }
        Value::Binary(_) => Type::Binary,
        Value::Date(_) => Type::Date,
        Value::Time(nanos) => Type::Time(precision((*nanos).into())),
        Value::Duration(nanos) => Type::Duration(precision(*nanos)),
        Value::Timestamp(nanos) => Type::Timestamp(precision(*nanos)),
    }
}

/// The caller's own rows.
pub enum Source {
    /// Rows in memory, all with this schema.
    Batches(SchemaRef, Vec<RecordBatch>),
    /// Rows that can be read once. They are spooled, so that a retry can read them again.
    Stream(Batches),
}

impl From<RecordBatch> for Source {
    fn from(batch: RecordBatch) -> Self {
        Self::Batches(batch.schema(), vec![batch])
    }
}

impl From<Batches> for Source {
    fn from(batches: Batches) -> Self {
        Self::Stream(batches)
    }
}

/// Counters of a running statement, for another thread to watch. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counters>);

#[derive(Debug, Default)]
struct Counters {
    read: AtomicU64,
    expected: AtomicU64,
    written: AtomicU64,
}

impl Progress {
    /// The rows that scans have passed, selected or not.
    pub fn rows_read(&self) -> u64 {
        self.0.read.load(Ordering::Relaxed)
    }

    /// The rows that the scans started so far will pass, if they know.
    pub fn rows_expected(&self) -> Option<u64> {
        Some(self.0.expected.load(Ordering::Relaxed))
            .filter(|rows| *rows > 0 && *rows >= self.rows_read())
    }

    /// The rows handed to a table or a file.
    pub fn rows_written(&self) -> u64 {
        self.0.written.load(Ordering::Relaxed)
    }

    pub(crate) fn expect(&self, rows: u64) {
        self.0.expected.fetch_add(rows, Ordering::Relaxed);
    }

    pub(crate) fn wrote(&self, rows: usize) {
        self.0.written.fetch_add(rows as u64, Ordering::Relaxed);
    }

    /// Counts the reading of a split of about this many rows.
    pub(crate) fn tally(self, rows: u64) -> Tally {
        Tally { progress: self, unseen: rows }
    }
}

/// When it is dropped, the rows that the split's filter left out count as read.
pub(crate) struct Tally {
    progress: Progress,
    unseen: u64,
}

impl Tally {
    pub(crate) fn add(&mut self, rows: usize) {
        self.unseen = self.unseen.saturating_sub(rows as u64);
        self.progress.0.read.fetch_add(rows as u64, Ordering::Relaxed);
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.add(self.unseen as usize);
    }
}

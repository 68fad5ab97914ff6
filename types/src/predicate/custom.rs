//! Tests that the filter language has no words for.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;

use super::Bounds;
use crate::{Error, Field, Result, Value, conform};

/// A caller's own test of some columns. A scan decodes the other columns only for rows that pass.
///
/// It is also shown values that are in no live row, such as the entries of a dictionary, so no value
/// may make it fail.
pub trait CustomTest: fmt::Display + Send + Sync {
    /// Which rows pass. There is an array for each of its fields, of that field's type.
    fn evaluate(&self, columns: &[ArrayRef]) -> Result<BooleanBuffer>;

    /// False only if no row within these bounds, one for each of its fields, passes.
    fn may_match(&self, _bounds: &[Bounds]) -> bool {
        true
    }

    /// Whether it may come to pass fewer rows while a scan runs, which then prunes again.
    fn tightens(&self) -> bool {
        false
    }
}

/// A [`CustomTest`], and the columns that it reads. It cannot be negated or serialized.
#[derive(Clone)]
pub struct Custom {
    fields: Arc<[Field]>,
    test: Arc<dyn CustomTest>,
}

impl Custom {
    /// A test of the columns that `fields` name, which are converted to their types for it.
    pub fn new(fields: impl Into<Arc<[Field]>>, test: Arc<dyn CustomTest>) -> Self {
        Self { fields: fields.into(), test }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.name.as_str())
    }

    pub(super) fn with_names(&self, names: impl IntoIterator<Item = String>) -> Self {
        let fields = self.fields.iter().zip(names);
        let fields = fields.map(|(field, name)| Field::new(name, field.data_type.clone()));
        Self { fields: fields.collect(), test: self.test.clone() }
    }

    pub(super) fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let columns = self.fields.iter().map(|field| {
            let column = super::evaluate::column(batch, &field.name)?;
            match *column.data_type() == field.data_type.to_arrow() {
                true => Ok(column.clone()),
                false => conform(column, &field.data_type),
            }
        });
        let passed = self.test.evaluate(&columns.collect::<Result<Vec<_>>>()?)?;
        match passed.len() == batch.num_rows() {
            true => Ok(passed),
            false => Err(Error::invalid(format!("the filter `{self}` must judge each row once"))),
        }
    }

    /// Whether a row passes whose one tested column is `value`.
    pub(super) fn passes(&self, value: &Value) -> Option<bool> {
        let [field] = &self.fields[..] else { return None };
        let passed = self.test.evaluate(&[value.to_array(&field.data_type, 1).ok()?]).ok()?;
        passed.iter().next()
    }

    pub(super) fn may_match(&self, bounds: &impl Fn(&str) -> Bounds) -> bool {
        self.test.may_match(&self.names().map(bounds).collect::<Vec<_>>())
    }

    pub(super) fn tightens(&self) -> bool {
        self.test.tightens()
    }
}

impl PartialEq for Custom {
    fn eq(&self, other: &Self) -> bool {
        self.fields == other.fields && Arc::ptr_eq(&self.test, &other.test)
    }
}

impl fmt::Display for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.test.fmt(f)
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.test.fmt(f)
    }
}

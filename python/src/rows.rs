//! Results: `Rows` can be read any number of times, a `Cursor` is one reading, and a `Chunk` is
//! what was read.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use skep::arrow::array::RecordBatch;
use skep::arrow::datatypes::SchemaRef;
use skep::arrow::util::display::array_value_to_string;
use skep::{Batches, CancelToken, Result, Type};

use crate::capsule::{export_schema, export_stream};
use crate::error::{Failure, Fallible};
use crate::interrupt::interruptible;
use crate::process::ProcessLocal;
use crate::to_python::python_values;

type Start = dyn Fn(CancelToken) -> Result<Batches> + Send + Sync;

#[pyclass(frozen, module = "skep._native")]
#[derive(Clone)]
pub struct Rows {
    pub schema: SchemaRef,
    start: Arc<ProcessLocal<Box<Start>>>,
}

impl Rows {
    pub fn new(
        schema: SchemaRef,
        start: impl Fn(CancelToken) -> Result<Batches> + Send + Sync + 'static,
    ) -> Self {
        Self { schema, start: Arc::new(ProcessLocal::new(Box::new(start))) }
    }

    /// A reading that does no work until its first batch is asked for.
    pub fn read(&self, cancel: CancelToken) -> Batches {
        let start = self.start.clone();
        let batches = std::iter::once_with(move || start.get()?(cancel)).flat_map(|started| {
            let failure = started.as_ref().err().cloned();
            started.into_iter().flatten().chain(failure.map(Err))
        });
        Batches::new(self.schema.clone(), batches)
    }
}

impl From<skep_sql::Rows> for Rows {
    fn from(rows: skep_sql::Rows) -> Self {
        Self::new(rows.schema(), move |cancel| rows.read_with(cancel))
    }
}

#[pymethods]
impl Rows {
    /// No columns and no rows.
    #[staticmethod]
    fn empty() -> Self {
        Self::new(skep::arrow_schema(&[]), |_| Ok(Vec::new().into()))
    }

    /// The name and SQL type of each column.
    fn columns(&self) -> Vec<(String, String)> {
        let spelled = |arrow| Type::from_arrow(arrow).map(|own| own.to_string());
        let fields = self.schema.fields().iter().map(|field| (field.name(), field.data_type()));
        fields
            .map(|(name, arrow)| {
                (name.clone(), spelled(arrow).unwrap_or_else(|_| arrow.to_string()))
            })
            .collect()
    }

    fn cursor(&self) -> Cursor {
        let cancel = CancelToken::default();
        let batches = ProcessLocal::new(Mutex::new(self.read(cancel.clone())));
        Cursor { schema: self.schema.clone(), batches, cancel }
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> Fallible<Bound<'py, PyCapsule>> {
        export_schema(py, &self.schema)
    }

    fn export<'py>(&self, py: Python<'py>) -> Fallible<Bound<'py, PyCapsule>> {
        self.start.get()?;
        export_stream(py, self.schema.clone(), self.read(CancelToken::default()))
    }
}

#[pyclass(frozen, module = "skep._native")]
pub struct Cursor {
    schema: SchemaRef,
    batches: ProcessLocal<Mutex<Batches>>,
    cancel: CancelToken,
}

#[pymethods]
impl Cursor {
    /// Whole batches, until they hold `rows` rows or there are no more.
    #[pyo3(signature = (rows = None))]
    fn read(&self, py: Python<'_>, rows: Option<usize>) -> Fallible<Chunk> {
        let stream = self.batches.get()?;
        interruptible(py, &self.cancel, || {
            let mut stream = stream.lock();
            let mut chunk =
                Chunk { schema: self.schema.clone(), batches: Vec::new(), row_count: 0 };
            while rows.is_none_or(|rows| chunk.row_count < rows) {
                self.cancel.check()?;
                let Some(batch) = stream.next().transpose()? else { break };
                if batch.num_rows() > 0 {
                    chunk.row_count += batch.num_rows();
                    chunk.batches.push(batch);
                }
            }
            Ok(chunk)
        })
    }
}

#[pyclass(frozen, module = "skep._native")]
pub struct Chunk {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    row_count: usize,
}

#[pymethods]
impl Chunk {
    fn __len__(&self) -> usize {
        self.row_count
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> Fallible<Bound<'py, PyCapsule>> {
        // The protocol lets a producer decline the request.
        drop(requested_schema);
        export_stream(py, self.schema.clone(), self.batches.clone().into_iter().map(Ok))
    }

    /// The rows as Python values.
    fn tuples<'py>(&self, py: Python<'py>) -> Fallible<Vec<Bound<'py, PyTuple>>> {
        let mut tuples = Vec::with_capacity(self.row_count);
        for batch in &self.batches {
            py.check_signals()?;
            let columns = (self.schema.fields().iter().zip(batch.columns()))
                .map(|(field, array)| {
                    python_values(py, array).map_err(|e| e.in_column(field.name()))
                })
                .collect::<Result<Vec<_>, Failure>>()?;
            for row in 0..batch.num_rows() {
                tuples.push(PyTuple::new(py, columns.iter().map(|column| &column[row]))?);
            }
        }
        Ok(tuples)
    }

    /// The first `limit` rows as text to show, with `None` for NULL.
    fn texts(&self, limit: usize) -> Fallible<Vec<Vec<Option<String>>>> {
        let rows = self
            .batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
        let texts = rows.take(limit).map(|(batch, row)| {
            let cells = batch.columns().iter().map(|column| {
                let present = column.logical_nulls().is_none_or(|nulls| nulls.is_valid(row));
                present.then(|| array_value_to_string(column, row)).transpose()
            });
            cells.collect()
        });
        Ok(texts.collect::<Result<_, _>>()?)
    }
}

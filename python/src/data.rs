//! What a caller hands over to be written or queried. `skep/_data.py` says which kind it is.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyIterator;
use skep::arrow::array::{RecordBatch, RecordBatchOptions};
use skep::arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use skep::{Batches, CancelToken, Error, Field, Result, Spool, Type, Warehouse};
use skep::{arrow_schema, conform, same_name};
use skep_sql::Source;

use crate::capsule::import_stream;
use crate::error::{Failure, Fallible};
use crate::from_python::{self, Object, hint_for};
use crate::ragged::Ragged;
use crate::rows::Rows;

#[pyclass(frozen, module = "skep._native")]
pub struct Data(Origin);

enum Origin {
    Held(SchemaRef, Vec<RecordBatch>),
    Query(Rows),
    Stream { open: Arc<Py<PyAny>>, repeatable: bool },
    Records(Vec<Py<PyAny>>),
    Columns(Vec<(String, Vec<Py<PyAny>>)>),
}

#[pymethods]
impl Data {
    /// An Arrow exporter whose rows are all in memory.
    #[staticmethod]
    fn held(exporter: &Object<'_>) -> Fallible<Self> {
        let batches = import_stream(exporter)?;
        let schema = batches.schema();
        Ok(Self(Origin::Held(schema, exporter.py().detach(|| batches.collect::<Result<_>>())?)))
    }

    #[staticmethod]
    fn query(rows: &Rows) -> Self {
        Self(Origin::Query(rows.clone()))
    }

    /// `open()` gives an Arrow exporter, or an iterator of them.
    #[staticmethod]
    fn stream(open: Py<PyAny>, repeatable: bool) -> Self {
        Self(Origin::Stream { open: Arc::new(open), repeatable })
    }

    #[staticmethod]
    fn records(dicts: Vec<Py<PyAny>>) -> Self {
        Self(Origin::Records(dicts))
    }

    #[staticmethod]
    fn columns(columns: Vec<(String, Vec<Py<PyAny>>)>) -> Self {
        Self(Origin::Columns(columns))
    }
}

/// The columns that data is meant for.
#[derive(Clone, Default)]
pub struct Destination {
    pub fields: Vec<Field>,
    pub fit: Fit,
}

/// How closely data must keep to the types of its destination.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fit {
    #[default]
    Exact,
    /// The write widens a column to the data's type.
    Widening,
    /// Expressions stand between the two.
    Loose,
}

impl Destination {
    /// Python's numbers have no width, so only a value that needs it may widen a column.
    fn narrow(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.fit != Fit::Widening || batch.num_columns() == 0 {
            return Ok(batch);
        }
        let columns =
            batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| {
                let fitted =
                    hint_for(field.name(), &self.fields).and_then(|to| conform(array, to).ok());
                (field.name(), fitted.unwrap_or_else(|| array.clone()), true)
            });
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}

impl Data {
    /// Turns it into Arrow. Only data without Arrow types of its own asks for its destination.
    pub fn input(
        &self,
        py: Python<'_>,
        destination: impl FnOnce() -> Fallible<Destination>,
    ) -> Fallible<Input> {
        let bind = |values: &[Py<PyAny>]| {
            values.iter().map(|value| value.bind(py).clone()).collect::<Vec<_>>()
        };
        Ok(match &self.0 {
            Origin::Held(schema, batches) => Input::Held(schema.clone(), batches.clone()),
            Origin::Query(rows) => {
                let rows = rows.clone();
                Input::Repeatable(Box::new(move |cancel| Ok(rows.read(cancel.clone()))))
            }
            Origin::Stream { open, repeatable } => {
                let (open, destination) = (open.clone(), destination()?);
                let start = move |py: Python<'_>| stream(&open.bind(py).call0()?, &destination);
                match repeatable {
                    true => Input::Repeatable(Box::new(move |_| Ok(Python::attach(&start)?))),
                    false => Input::Once(Some(start(py)?)),
                }
            }
            Origin::Records(dicts) if dicts.is_empty() => {
                Input::Held(arrow_schema(&destination()?.fields), Vec::new())
            }
            Origin::Records(dicts) => {
                let destination = destination()?;
                let records = from_python::records(&bind(dicts), &destination.fields, 0)?;
                let options = RecordBatchOptions::new().with_row_count(Some(dicts.len()));
                let schema = Arc::new(Schema::new(records.fields));
                let batch = RecordBatch::try_new_with_options(schema, records.columns, &options)?;
                let batch = destination.narrow(batch)?;
                match records.present.iter().flatten().all(|present| *present) {
                    true => Input::Held(batch.schema(), vec![batch]),
                    false => Input::Ragged(Ragged { batch, present: records.present }),
                }
            }
            Origin::Columns(columns) => {
                let destination = destination()?;
                let columns = columns.iter().map(|(name, values)| {
                    let array =
                        from_python::array(bind(values), hint_for(name, &destination.fields));
                    Ok((name, array.map_err(|failure| failure.in_column(name))?, true))
                });
                let columns = columns.collect::<Fallible<Vec<_>>>()?;
                let batch =
                    destination.narrow(RecordBatch::try_from_iter_with_nullable(columns)?)?;
                Input::Held(batch.schema(), vec![batch])
            }
        })
    }
}

type Restart = dyn Fn(&CancelToken) -> Result<Batches> + Send;

/// Data as Arrow, which can be read without the GIL.
pub enum Input {
    Held(SchemaRef, Vec<RecordBatch>),
    Ragged(Ragged),
    Repeatable(Box<Restart>),
    Once(Option<Batches>),
}

impl Input {
    /// Makes sure that a retry can read it again.
    pub fn keep_for_retries(&mut self, warehouse: &Warehouse) {
        if let Self::Once(stream) = self
            && let Some(stream) = stream.take()
        {
            let spool = Spool::new(warehouse, stream);
            *self = Self::Repeatable(Box::new(move |_| Ok(spool.replay())));
        }
    }

    /// All of it. A key that a dict lacks is NULL.
    pub fn read(&mut self, cancel: &CancelToken) -> Result<Batches> {
        match self {
            Self::Held(schema, batches) => {
                Ok(Batches::new(schema.clone(), batches.clone().into_iter().map(Ok)))
            }
            Self::Ragged(ragged) => Ok(ragged.batch.clone().into()),
            Self::Repeatable(restart) => restart(cancel),
            Self::Once(stream) => {
                stream.take().ok_or_else(|| Error::invalid("the stream was already read"))
            }
        }
    }

    pub fn into_source(mut self, cancel: &CancelToken) -> Result<Source> {
        Ok(match self {
            Self::Held(schema, batches) => Source::Batches(schema, batches),
            Self::Ragged(ragged) => ragged.batch.into(),
            _ => self.read(cancel)?.into(),
        })
    }
}

fn stream(opened: &Object<'_>, destination: &Destination) -> Fallible<Batches> {
    let Ok(pieces) = opened.cast::<PyIterator>() else {
        return import_stream(opened);
    };
    let pieces = pieces.clone().unbind();
    let next_piece = move |py: Python<'_>| -> Fallible<Option<Batches>> {
        pieces.bind(py).clone().next().map(|piece| import_stream(&piece?)).transpose()
    };
    let Some(mut piece) = next_piece(opened.py())? else {
        return Ok(Batches::new(arrow_schema(&destination.fields), []));
    };
    // The pieces of a stream, such as the chunks of a CSV reader, often differ in their types.
    let settle = |field: &Arc<ArrowField>| {
        let name = field.name();
        let own = Type::from_arrow(field.data_type()).map_err(|e| Failure(e).in_column(name))?;
        let stored = hint_for(name, &destination.fields);
        let stored = stored.filter(|stored| match destination.fit {
            Fit::Exact => true,
            Fit::Widening => !stored.widens_to(&own),
            Fit::Loose => field.data_type().is_null(),
        });
        Ok(Field::new(name, stored.cloned().unwrap_or(own)))
    };
    let fields = piece.schema().fields().iter().map(settle).collect::<Fallible<Vec<_>>>()?;
    let schema = arrow_schema(&fields);
    let batches = std::iter::from_fn(move || {
        loop {
            if let Some(batch) = piece.next() {
                return Some(batch);
            }
            match Python::attach(&next_piece) {
                Ok(next) => piece = next?,
                Err(failure) => return Some(Err(failure.0)),
            }
        }
    });
    Ok(Batches::new(schema.clone(), batches.map(move |batch| align(&batch?, &fields, &schema))))
}

fn align(batch: &RecordBatch, fields: &[Field], schema: &SchemaRef) -> Result<RecordBatch> {
    let given = batch.schema_ref().fields();
    let different = || {
        let names = |fields: &skep::arrow::datatypes::Fields| {
            fields.iter().map(|field| format!("`{}`", field.name())).collect::<Vec<_>>().join(", ")
        };
        Error::invalid(format!(
            "the stream began with the columns {} and went on with {}; write them in separate calls",
            names(schema.fields()),
            names(given)
        ))
    };
    if given.len() != fields.len() {
        return Err(different());
    }
    let column = |(usual, field): (usize, &Field)| {
        let mut places = std::iter::once(usual).chain(0..given.len());
        let at =
            places.find(|at| same_name(given[*at].name(), &field.name)).ok_or_else(different)?;
        conform(batch.column(at), &field.data_type).map_err(|e| Failure(e).in_column(&field.name).0)
    };
    let columns = fields.iter().enumerate().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

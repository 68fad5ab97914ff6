//! The calls that a connection and a transaction share.

use std::path::PathBuf;

use chrono::DateTime;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use skep::arrow::datatypes::DataType;
use skep::{CancelToken, Error, Isolation, Result, TableName, Value, Version, Warehouse};
use skep_sql::{Inputs, Parameter};

use crate::data::{Data, Destination, Input};
use crate::error::Fallible;
use crate::from_python::{self, Object};
use crate::process::ProcessLocal;
use crate::progress::{Display, Meter};
use crate::rows::Rows;
use crate::sessions::Scope;
use crate::table::TableState;
use crate::write::{App, Writer, Written};

/// A table's database and name.
pub type Name = (String, String);

/// Only SQL sees a temporary table, so any other call would reach the table that it hides.
pub fn refuse_temporary(session: &skep_sql::Session, name: &TableName) -> Result<()> {
    if session.is_temporary(name)? {
        return Err(Error::unsupported(format!("`{name}` is a temporary table; use it in sql()")));
    }
    Ok(())
}

/// Bound values, by position or by name.
#[derive(Default)]
pub struct Parameters {
    positional: Vec<Parameter>,
    named: Vec<(String, Parameter)>,
}

impl Parameters {
    pub fn new(given: &Object<'_>) -> Fallible<Self> {
        let convert = |label: &dyn std::fmt::Display, value| -> Fallible<Parameter> {
            let array = from_python::array(vec![value], None)
                .map_err(|failure| failure.0.at(format_args!("parameter {label}")))?;
            Ok(if array.data_type() == &DataType::Null { Value::Null.into() } else { array.into() })
        };
        let mut parameters = Self::default();
        if let Ok(named) = given.cast::<PyDict>() {
            for (name, value) in named {
                parameters.named.push((name.extract()?, convert(&name, value)?));
            }
        } else {
            for (number, value) in (1..).zip(given.try_iter()?) {
                parameters.positional.push(convert(&number, value?)?);
            }
        }
        Ok(parameters)
    }

    pub fn inputs(self, app: App, cancel: &CancelToken, meter: Option<&Meter>) -> Inputs {
        let Self { positional, named } = self;
        let progress = meter.map(|meter| meter.statement.clone()).unwrap_or_default();
        Inputs { positional, named, app, cancel: cancel.clone(), progress, ..Inputs::default() }
    }
}

#[pyclass(frozen, weakref, module = "skep._native")]
pub struct Session(ProcessLocal<Scope>);

impl Session {
    pub fn scope(&self) -> Result<&Scope> {
        self.0.get()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // The last owner rolls back or closes, which waits.
        if let Some(scope) = self.0.take() {
            Python::try_attach(|py| py.detach(|| drop(scope)));
        }
    }
}

#[pymethods]
impl Session {
    #[new]
    fn connect(
        py: Python<'_>,
        path: Option<PathBuf>,
        read_only: bool,
        memory_limit: Option<&str>,
        threads: Option<usize>,
        progress: bool,
    ) -> Fallible<Self> {
        let mut builder = Warehouse::builder().read_only(read_only);
        if let Some(size) = memory_limit {
            builder = builder.memory_limit(skep::parse_size(size)?);
        }
        if let Some(threads) = threads {
            builder = builder.threads(threads);
        }
        let warehouse = py.detach(|| match path {
            Some(path) => builder.open(path),
            None => builder.in_memory(),
        })?;
        Ok(Self(ProcessLocal::new(Scope::new(warehouse, Display::new(progress)))))
    }

    /// In a forked child this does nothing: the warehouse is still the parent's.
    fn close(&self, py: Python<'_>) -> Fallible<()> {
        Ok(self.scope().map_or(Ok(()), |scope| py.detach(|| scope.close()))?)
    }

    fn is_open(&self, py: Python<'_>) -> Fallible<bool> {
        Ok(self.scope().map_or(Ok(false), |scope| py.detach(|| scope.is_open()))?)
    }

    fn outside_transaction(&self) -> Fallible<Self> {
        Ok(Self(ProcessLocal::new(self.scope()?.outside_transaction())))
    }

    /// The new transaction, and whether it is skipped.
    fn begin(&self, py: Python<'_>, serializable: bool, app: App) -> Fallible<(Self, bool)> {
        let isolation = if serializable { Isolation::Serializable } else { Isolation::Snapshot };
        let scope = self.scope()?;
        let (scope, skipped) = py.detach(|| scope.begin(isolation, app))?;
        Ok((Self(ProcessLocal::new(scope)), skipped))
    }

    /// The new version, and whether the transaction was skipped.
    fn commit(&self, py: Python<'_>) -> Fallible<(u64, bool)> {
        let committed = self.scope()?.run(py, |session, _| session.commit_and_report())?;
        Ok((committed.version.0, committed.skipped))
    }

    fn rollback(&self, py: Python<'_>) -> Fallible<()> {
        self.scope()?.run(py, |session, _| session.rollback())
    }

    /// Runs one statement, or a script that takes no inputs. Gives the last rows and outcome, and
    /// the notes.
    fn execute(
        &self,
        py: Python<'_>,
        sql: &str,
        parameters: &Object<'_>,
        tables: Vec<(String, Bound<'_, Data>)>,
        app: App,
    ) -> Fallible<(Option<Rows>, Written, Vec<String>)> {
        let (scope, parameters) = (self.scope()?, Parameters::new(parameters)?);
        let input = |(name, data): (String, Bound<'_, Data>)| {
            Ok((name, data.get().input(py, || Ok(Destination::default()))?))
        };
        let tables: Vec<(String, Input)> =
            tables.into_iter().map(input).collect::<Fallible<_>>()?;
        scope.run(py, |session, cancel| {
            let meter = scope.display().meter();
            let mut inputs = parameters.inputs(app, cancel, Some(&meter));
            for (name, input) in tables {
                inputs.tables.push((name, input.into_source(cancel)?));
            }
            let has_inputs = inputs.positional.len() + inputs.named.len() + inputs.tables.len() > 0
                || inputs.app.is_some();
            let mut statements = skep_sql::split(sql).peekable();
            let mut notes = Vec::new();
            loop {
                let statement =
                    statements.next().ok_or_else(|| Error::invalid("the SQL is empty"))?;
                let last = statements.peek().is_none();
                if has_inputs && !last {
                    return Err(Error::invalid(
                        "parameters, tables and app_id go with one statement; run each by itself",
                    ));
                }
                let rest = Parameters::default().inputs(None, cancel, Some(&meter));
                let start = statement.start;
                let executed =
                    session.execute_with(statement, std::mem::replace(&mut inputs, rest));
                let mut output = executed.map_err(|mut error| {
                    error.position = error.position.or((start.line > 1).then_some(start));
                    error
                })?;
                notes.append(&mut output.notes);
                if output.counts.is_none() && output.version.is_none() && output.rows.is_none() {
                    scope.adopt(session);
                }
                if last {
                    let written = Written::from(&output);
                    return Ok((output.rows.map(Rows::from), written, notes));
                }
                if let Some(rows) = output.rows {
                    rows.read()?.try_for_each(|batch| batch.map(drop))?;
                }
            }
        })
    }

    /// The table as it is now, at a version, or at a time in microseconds since 1970.
    fn table(
        &self,
        py: Python<'_>,
        database: Option<String>,
        name: &str,
        version: Option<u64>,
        micros: Option<i64>,
    ) -> Fallible<TableState> {
        self.scope()?.run(py, |session, _| {
            let name = TableName::new(database.as_deref().unwrap_or(session.database()), name);
            refuse_temporary(session, &name)?;
            let time = micros.and_then(DateTime::from_timestamp_micros);
            let then = time.map(|time| session.warehouse().version_at(time)).transpose()?;
            let version = version.map(Version).or(then);
            let snapshot = match version {
                Some(version) => session.warehouse().snapshot_at(version)?,
                None => session.snapshot()?,
            };
            Ok(TableState::new(snapshot.table(&name)?, snapshot.version()))
        })
    }

    fn scan(
        &self,
        py: Python<'_>,
        table: &TableState,
        columns: Option<Vec<String>>,
        condition: Option<&str>,
        parameters: &Object<'_>,
    ) -> Fallible<Rows> {
        let (table, parameters) = (table.get()?, Parameters::new(parameters)?);
        self.scope()?.run(py, |session, cancel| {
            let inputs = parameters.inputs(None, cancel, None);
            Ok(session.scan(table, columns.as_deref(), condition, inputs)?.into())
        })
    }

    fn writer(slf: Py<Self>, name: Name, app: App) -> Writer {
        Writer { session: slf, name: TableName::new(name.0, name.1), app }
    }

    fn database(&self, py: Python<'_>) -> Fallible<String> {
        self.scope()?.run(py, |session, _| Ok(session.database().into()))
    }

    fn databases(&self, py: Python<'_>) -> Fallible<Vec<String>> {
        self.scope()?.run(py, |session, _| {
            Ok(session.snapshot()?.databases()?.into_iter().map(|database| database.name).collect())
        })
    }

    fn tables(&self, py: Python<'_>, database: Option<&str>) -> Fallible<Vec<String>> {
        self.scope()?.run(py, |session, _| {
            let tables = session.snapshot()?.tables(database.unwrap_or(session.database()))?;
            Ok(tables.iter().map(|table| table.name().table.clone()).collect())
        })
    }

    fn version(&self, py: Python<'_>) -> Fallible<u64> {
        self.scope()?.run(py, |session, _| Ok(session.snapshot()?.version().0))
    }

    fn app_version(&self, py: Python<'_>, app_id: &str) -> Fallible<Option<i64>> {
        self.scope()?.run(py, |session, _| session.warehouse().app_version(app_id))
    }

    fn maintain(&self, py: Python<'_>) -> Fallible<()> {
        self.scope()?.run(py, |session, _| session.warehouse().maintain().map(drop))
    }
}

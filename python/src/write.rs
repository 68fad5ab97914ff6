//! Writes to one table. Outside a transaction each is a commit of its own, and retries by itself.

use std::collections::BTreeMap;
use std::sync::Arc;

use pyo3::prelude::*;
use skep::arrow::array::RecordBatch;
use skep::arrow::datatypes::SchemaRef;
use skep::{
    Batches, CancelToken, Column, Error, Overwrite, Result, Table, TableDefinition, TableName,
    Transaction, TransactionOptions, UpsertOptions, WriteCounts,
};
use skep_sql::{Inputs, Merge, MergeAction, MergeClause, MergeOn, MergeWhen, Output, SqlError};

use crate::capsule::import_schema;
use crate::data::{Data, Destination, Fit, Input};
use crate::error::{Failure, Fallible};
use crate::from_python::Object;
use crate::progress::Meter;
use crate::ragged::Ragged;
use crate::session::{Parameters, Session, refuse_temporary};

/// An application's id and version, for a write that must happen exactly once.
pub type App = Option<(String, i64)>;

/// The fields of `skep.WriteResult`: inserted, updated, deleted, version and skipped.
#[derive(IntoPyObject)]
pub struct Written(u64, u64, u64, Option<u64>, bool);

impl Written {
    fn new(counts: Option<WriteCounts>, version: Option<skep::Version>, skipped: bool) -> Self {
        let WriteCounts { inserted, updated, deleted } = counts.unwrap_or_default();
        Self(inserted, updated, deleted, version.map(|version| version.0), skipped)
    }
}

impl From<&Output> for Written {
    fn from(output: &Output) -> Self {
        Self::new(output.counts, output.version, output.skipped)
    }
}

/// The arguments of `create_table` besides its data.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Layout<'py> {
    schema: Option<GivenSchema<'py>>,
    primary_key: Vec<String>,
    partition_by: Vec<String>,
    bucketing: Option<(Vec<String>, usize)>,
    properties: BTreeMap<String, String>,
    comment: Option<String>,
}

#[derive(FromPyObject)]
enum GivenSchema<'py> {
    Arrow(#[pyo3(from_py_with = arrow_exporter)] Object<'py>),
    Sql(Vec<(String, String)>),
}

fn arrow_exporter<'py>(schema: &Object<'py>) -> PyResult<Object<'py>> {
    schema.getattr("__arrow_c_schema__").map(|_| schema.clone())
}

impl GivenSchema<'_> {
    fn definition(&self) -> Fallible<TableDefinition> {
        match self {
            Self::Arrow(exporter) => {
                let schema = import_schema(exporter)?;
                let mut definition = TableDefinition::from_arrow(&schema)?;
                for (column, field) in definition.all_columns.iter_mut().zip(schema.fields()) {
                    column.nullable = field.is_nullable();
                }
                Ok(definition)
            }
            Self::Sql(columns) => {
                let column =
                    |(name, spelled): &(String, String)| match skep_sql::parse_type(spelled) {
                        Ok(data_type) => Ok(Column::new(name, data_type)),
                        Err(error) => Err(Failure(error.error).in_column(name)),
                    };
                Ok(TableDefinition::new(columns.iter().map(column).collect::<Fallible<Vec<_>>>()?))
            }
        }
    }
}

/// When it applies, its condition, its action, and the columns and expressions that it sets.
type Clause = (String, Option<String>, String, Option<Vec<(String, String)>>);

fn merge_clause((when, condition, action, set): Clause) -> MergeClause {
    let when = match when.as_str() {
        "matched" => MergeWhen::Matched,
        "not matched" => MergeWhen::NotMatched,
        _ => MergeWhen::NotMatchedBySource,
    };
    let action = match action.as_str() {
        "update" => set.map_or(MergeAction::UpdateAll, MergeAction::Update),
        "insert" => set.map_or(MergeAction::InsertAll, MergeAction::Insert),
        _ => MergeAction::Delete,
    };
    MergeClause { when, condition, action }
}

#[derive(FromPyObject)]
enum On {
    Condition(String),
    Columns(Vec<String>),
}

/// One attempt at a write.
struct Attempt<'a> {
    transaction: &'a mut Transaction,
    name: &'a TableName,
    input: &'a mut Input,
    cancel: &'a CancelToken,
    meter: &'a Arc<Meter>,
}

impl Attempt<'_> {
    fn read(&mut self) -> Result<Batches> {
        Ok(self.meter.count(self.input.read(self.cancel)?).until_cancelled(self.cancel.clone()))
    }

    /// The input, as batches that each have the columns of their rows.
    fn parts(
        &mut self,
        regroup: impl FnOnce(&Ragged, &TableDefinition) -> Result<Vec<RecordBatch>>,
    ) -> Result<Vec<Batches>> {
        let Input::Ragged(ragged) = self.input else { return Ok(vec![self.read()?]) };
        let table = self.transaction.snapshot().table(self.name)?;
        Ok(regroup(ragged, table.definition())?.into_iter().map(Batches::from).collect())
    }
}

/// The columns of `schema` that `table` lacks and `condition` cannot do without.
fn only_for_condition(
    session: &skep_sql::Session,
    condition: Option<&str>,
    schema: SchemaRef,
    table: impl FnOnce() -> Result<Table>,
) -> Result<Vec<String>> {
    let Some(condition) = condition else { return Ok(Vec::new()) };
    let (table, empty) = (table()?, RecordBatch::new_empty(schema));
    let mut needed = Vec::new();
    for (at, field) in empty.schema_ref().fields().iter().enumerate() {
        if table.definition().column(field.name()).is_err() {
            let mut without = empty.clone();
            without.remove_column(at);
            if session.batch_predicate(condition)?(&without).is_err() {
                needed.push(field.name().clone());
            }
        }
    }
    Ok(needed)
}

#[pyclass(frozen, module = "skep._native")]
pub struct Writer {
    pub session: Py<Session>,
    pub name: TableName,
    pub app: App,
}

impl Writer {
    fn input(&self, py: Python<'_>, data: &Data, fit: Fit) -> Fallible<Input> {
        data.input(py, || {
            self.session.get().scope()?.run(py, |session, _| {
                let fields = session.snapshot()?.table(&self.name)?.definition().fields();
                Ok(Destination { fields, fit })
            })
        })
    }

    /// Runs `attempt` as one statement, in the session's transaction or in one of its own.
    fn transact(
        &self,
        py: Python<'_>,
        mut input: Input,
        attempt: impl Fn(Attempt<'_>, &skep_sql::Session) -> Result<WriteCounts> + Send + Sync,
    ) -> Fallible<Written> {
        let scope = self.session.get().scope()?;
        scope.run(py, move |session, cancel| {
            refuse_temporary(session, &self.name)?;
            let (name, meter, reader) = (&self.name, &scope.display().meter(), session.fork());
            if !session.in_transaction() {
                input.keep_for_retries(session.warehouse());
            }
            let mut run = |transaction: &mut Transaction| {
                attempt(Attempt { transaction, name, input: &mut input, cancel, meter }, &reader)
            };
            if let Some(transaction) = session.transaction() {
                if self.app.is_some() {
                    return Err(Error::invalid(
                        "inside a transaction, give app_id and app_version to transaction()",
                    ));
                }
                let skipped = transaction.is_skipped();
                let counts = (!skipped).then(|| transaction.statement(run)).transpose()?;
                return Ok(Written::new(counts, None, skipped));
            }
            let (app, cancel) = (self.app.clone(), cancel.clone());
            let options = TransactionOptions { app, cancel, ..TransactionOptions::default() };
            let committed = session.warehouse().transact_with(options, &mut run)?;
            Ok(Written::new(committed.value, Some(committed.version), committed.skipped))
        })
    }

    /// Runs a statement that the SQL layer plans.
    fn plan(
        &self,
        py: Python<'_>,
        parameters: &Object<'_>,
        statement: impl FnOnce(&mut skep_sql::Session, Inputs) -> Result<Output, SqlError> + Send,
    ) -> Fallible<Written> {
        let (scope, parameters) = (self.session.get().scope()?, Parameters::new(parameters)?);
        scope.run(py, |session, cancel| {
            refuse_temporary(session, &self.name)?;
            let meter = scope.display().meter();
            let inputs = parameters.inputs(self.app.clone(), cancel, Some(&meter));
            Ok(Written::from(&statement(session, inputs)?))
        })
    }
}

#[pymethods]
impl Writer {
    /// `existing` is "error", "ignore" or "replace".
    fn create(
        &self,
        py: Python<'_>,
        data: Option<&Data>,
        layout: Layout<'_>,
        existing: &str,
    ) -> Fallible<Written> {
        let Layout { schema, primary_key, partition_by, bucketing, properties, comment } = layout;
        let given = schema.map(|schema| schema.definition()).transpose()?;
        let fields = given.as_ref().map(TableDefinition::fields).unwrap_or_default();
        let input = match data {
            Some(data) => data.input(py, || Ok(Destination { fields, fit: Fit::Exact }))?,
            None => Input::Held(skep::arrow_schema(&fields), Vec::new()),
        };
        self.transact(py, input, |mut attempt, _| {
            match (existing, attempt.transaction.snapshot().table(attempt.name)) {
                ("ignore", Ok(_)) => return Ok(WriteCounts::default()),
                ("replace", Ok(_)) => attempt.transaction.drop_table(attempt.name)?,
                _ => {}
            }
            let rows = attempt.read()?;
            let inferred = || TableDefinition::from_arrow(&rows.schema());
            let mut definition =
                given.clone().map_or_else(inferred, Ok)?.partitioned_by(&partition_by)?;
            if !primary_key.is_empty() {
                definition = definition.with_primary_key(&primary_key)?;
            }
            if let Some((columns, count)) = &bucketing {
                definition = definition.bucketed_by(columns, *count)?;
            }
            (definition.properties, definition.comment) = (properties.clone(), comment.clone());
            attempt.transaction.create_table(attempt.name, definition)?;
            attempt.transaction.table(attempt.name)?.insert(rows)
        })
    }

    /// `replace` is `None` to add rows, or says what they replace: "table" or "partitions".
    fn insert(&self, py: Python<'_>, data: &Data, replace: Option<&str>) -> Fallible<Written> {
        self.transact(py, self.input(py, data, Fit::Exact)?, |mut attempt, _| {
            let parts = attempt.parts(Ragged::for_insert)?;
            let mut table = attempt.transaction.table(attempt.name)?;
            let mut counts = WriteCounts::default();
            if replace == Some("partitions") && parts.len() > 1 {
                return Err(Error::invalid(
                    "only some rows have a column with a default; give every row the same keys",
                ));
            }
            for (number, part) in parts.into_iter().enumerate() {
                counts += match (number, replace) {
                    (0, Some("partitions")) => {
                        table.overwrite_with(part, Overwrite::WrittenPartitions)?
                    }
                    (0, Some(_)) => table.overwrite(part)?,
                    _ => table.insert(part)?,
                };
            }
            Ok(counts)
        })
    }

    fn upsert(
        &self,
        py: Python<'_>,
        data: &Data,
        sequence_by: Option<String>,
        delete_when: Option<&str>,
        ignore_columns: Vec<String>,
        merge_schema: bool,
    ) -> Fallible<Written> {
        let fit = if merge_schema { Fit::Widening } else { Fit::Exact };
        self.transact(py, self.input(py, data, fit)?, |mut attempt, session| {
            let snapshot = attempt.transaction.snapshot();
            let read_by_condition = |schema| {
                only_for_condition(session, delete_when, schema, || snapshot.table(&self.name))
            };
            let parts = attempt.parts(|ragged, table| {
                let whole = read_by_condition(ragged.batch.schema())?;
                ragged.for_upsert(table, sequence_by.as_deref(), &whole)
            })?;
            let mut counts = WriteCounts::default();
            for part in parts {
                let mut ignore_columns = ignore_columns.clone();
                if !merge_schema {
                    ignore_columns.extend(read_by_condition(part.schema())?);
                }
                let options = UpsertOptions {
                    sequence_by: sequence_by.clone(),
                    delete_when: delete_when.map(|sql| session.batch_predicate(sql)).transpose()?,
                    ignore_columns,
                    merge_schema,
                };
                counts += attempt.transaction.table(attempt.name)?.upsert_with(part, options)?;
            }
            Ok(counts)
        })
    }

    fn update(
        &self,
        py: Python<'_>,
        set: Vec<(String, String)>,
        condition: Option<&str>,
        parameters: &Object<'_>,
    ) -> Fallible<Written> {
        self.plan(py, parameters, |session, inputs| {
            session.update(&self.name, &set, condition, inputs)
        })
    }

    fn delete(
        &self,
        py: Python<'_>,
        condition: Option<&str>,
        parameters: &Object<'_>,
    ) -> Fallible<Written> {
        self.plan(py, parameters, |session, inputs| session.delete(&self.name, condition, inputs))
    }

    fn merge(
        &self,
        py: Python<'_>,
        data: &Data,
        on: On,
        aliases: (String, String),
        clauses: Vec<Clause>,
        parameters: &Object<'_>,
    ) -> Fallible<Written> {
        let on = match on {
            On::Condition(condition) => MergeOn::Condition(condition),
            On::Columns(columns) => MergeOn::Columns(columns),
        };
        let clauses = clauses.into_iter().map(merge_clause).collect();
        let (target_alias, source_alias) = aliases;
        let merge = Merge { on, clauses, target_alias, source_alias };
        let input = self.input(py, data, Fit::Loose)?;
        self.plan(py, parameters, |session, inputs| {
            session.merge(&self.name, input.into_source(&inputs.cancel)?, merge, inputs)
        })
    }
}

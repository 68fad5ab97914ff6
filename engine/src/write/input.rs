//! Fits a caller's batches to a table: columns by name, values by type, defaults and `NOT NULL`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, SubsecRound, Utc};
use skep_format::batch_of;
use skep_txn::TableEntry;
use skep_types::{
    Column, ColumnDefault, ColumnId, Error, Result, Value, conform, fold_name, same_name,
    suggestion,
};

use crate::Table;

/// The value that a write at `now` gives a column that it leaves out.
pub(crate) fn default_value(column: &Column, now: DateTime<Utc>) -> Value {
    match &column.default {
        None => Value::Null,
        Some(ColumnDefault::Value(value)) => value.clone(),
        Some(ColumnDefault::CurrentDate) => now.date_naive().into(),
        Some(ColumnDefault::CurrentTimestamp) => now.trunc_subsecs(6).naive_utc().into(),
    }
}

/// Where each column of a table is in batches of one schema.
pub(crate) struct Input {
    entry: TableEntry,
    schema: SchemaRef,
    table_schema: SchemaRef,
    positions: HashMap<ColumnId, usize>,
    now: DateTime<Utc>,
}

impl Input {
    /// Fails if `schema` has a column twice, or one that is neither the table's nor in `ignored`.
    pub fn new(table: &Table, schema: &SchemaRef, ignored: &[String]) -> Result<Self> {
        let (definition, table_name) = (table.definition(), table.name());
        let mut in_order = definition.columns();
        let mut by_name: Option<HashMap<_, _>> = None;
        let mut positions = HashMap::with_capacity(schema.fields().len());
        for (position, field) in schema.fields().iter().enumerate() {
            let name = field.name();
            let id = in_order
                .next()
                .filter(|column| column.name == *name)
                .map(|column| column.id)
                .or_else(|| {
                    let index = || {
                        definition
                            .columns()
                            .map(|column| (fold_name(&column.name), column.id))
                            .collect()
                    };
                    by_name.get_or_insert_with(index).get(&fold_name(name)).copied()
                });
            match id {
                Some(id) if positions.insert(id, position).is_none() => {}
                Some(_) => {
                    return Err(Error::invalid(format!(
                        "the data has the column `{name}` twice; names match in any case"
                    )));
                }
                None if ignored.iter().any(|other| same_name(other, name)) => {}
                None => {
                    let hint =
                        suggestion(name, definition.columns().map(|column| column.name.as_str()));
                    let remedy = if hint.is_empty() {
                        "; add the column to the table, or leave it out"
                    } else {
                        &hint
                    };
                    return Err(Error::invalid(format!(
                        "the data has a column `{name}`, which `{table_name}` does not{remedy}"
                    )));
                }
            }
        }
        let entry = table.view.entry.clone();
        Ok(Self {
            entry,
            schema: schema.clone(),
            table_schema: table.schema(),
            positions,
            now: table.warehouse.now(),
        })
    }

    /// `batch` with exactly the table's schema. Omitted columns take their defaults.
    pub fn fit(&mut self, table: &Table, batch: &RecordBatch) -> Result<RecordBatch> {
        if !Arc::ptr_eq(&self.schema, batch.schema_ref())
            && self.schema.fields() != batch.schema_ref().fields()
        {
            *self = Self { now: self.now, ..Self::new(table, batch.schema_ref(), &[])? };
        }
        self.complete(batch, |_| None)
    }

    /// `batch` with exactly the table's schema. An omitted column is `kept(column)`, or else its default.
    pub fn complete(
        &self,
        batch: &RecordBatch,
        kept: impl Fn(&Column) -> Option<ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = self.entry.definition.columns().map(|column| {
            let values = match self.given(batch, column)?.or_else(|| kept(column)) {
                Some(values) => values,
                None => {
                    default_value(column, self.now).to_array(&column.data_type, batch.num_rows())?
                }
            };
            self.refuse_nulls(column, &values).map(|()| values)
        });
        batch_of(self.table_schema.clone(), columns.collect::<Result<_>>()?, batch.num_rows())
    }

    pub fn refuse_nulls(&self, column: &Column, values: &ArrayRef) -> Result<()> {
        if column.nullable || values.logical_null_count() == 0 {
            return Ok(());
        }
        let is_key = self
            .entry
            .definition
            .primary_key()
            .is_some_and(|primary| primary.columns.contains(&column.id));
        let rule = if is_key { "is part of the primary key" } else { "is NOT NULL" };
        Err(Error::Constraint(format!(
            "`{}` of `{}` {rule}, and a row has no value for it; give it one",
            column.name, self.entry.name
        )))
    }

    pub fn has(&self, column: &Column) -> bool {
        self.positions.contains_key(&column.id)
    }

    /// The values of `column` in its type, if the input has it.
    pub fn given(&self, batch: &RecordBatch, column: &Column) -> Result<Option<ArrayRef>> {
        let values = self
            .positions
            .get(&column.id)
            .map(|position| conform(batch.column(*position), &column.data_type));
        values.transpose().map_err(|error| {
            error.at(format_args!("column `{}` of `{}`", column.name, self.entry.name))
        })
    }

    /// The values of columns that the input must have.
    pub fn given_all(&self, batch: &RecordBatch, ids: &[ColumnId]) -> Result<Vec<ArrayRef>> {
        let given = self.entry.definition.columns_by_id(ids).into_iter().map(|column| {
            let missing = || {
                Error::invalid(format!(
                    "the data must have the key column `{}` of `{}`",
                    column.name, self.entry.name
                ))
            };
            self.given(batch, column)?.ok_or_else(missing)
        });
        given.collect()
    }
}

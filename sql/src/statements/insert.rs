//! INSERT in all its forms.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::logical_expr::LogicalPlan;
use skep::{
    Batches, Column, Error, Overwrite, Table, Transaction, Value, WriteCounts, arrow_schema,
};

use super::assign::{Destination, batch, is_computed_column};
use super::partition::{matching_partitions, partition_filter, static_keys};
use super::values::column_of_values;
use crate::error::{SqlResult, counted};
use crate::plan::Binder;
use crate::syntax::ast::{Expr, Parens, Query, SetExpr};
use crate::syntax::{Insert, InsertMode};

pub(super) fn insert(
    binder: &Binder,
    txn: &mut Transaction,
    insert: &Insert,
) -> SqlResult<WriteCounts> {
    let table = binder.table(&insert.table)?;
    let definition = table.definition();
    definition.column_ids(insert.partition.iter().map(|(name, _)| name))?;
    let dynamic = insert.partition.iter().filter(|(_, value)| value.is_none());
    let dynamic = definition.column_ids(dynamic.map(|(name, _)| name))?;
    let place = |id| definition.partition_by.iter().position(|key| key == id);
    if insert.columns.is_none() && !insert.by_name && !dynamic.iter().map(place).is_sorted() {
        let message = "the keys of PARTITION are not in the table's order, which the values follow; \
                       list them in that order";
        return Err(Error::invalid(message).into());
    }
    let fixed: Vec<_> = static_keys(binder, &table, &insert.partition)?
        .into_iter()
        .map(|(key, _, value)| (key.clone(), value))
        .collect();
    let is_dynamic = fixed.len() < definition.partition_by.len();
    if is_dynamic && !binder.context.settings.allows_dynamic_partitions() {
        let message = "give every partition key a value, or SET hive.exec.dynamic.partition=true";
        return Err(Error::invalid(message).into());
    }
    if is_dynamic && fixed.is_empty() && binder.context.settings.needs_static_partition() {
        let message = "strict mode needs a static partition key; give one, \
                       or SET hive.exec.dynamic.partition.mode=nonstrict";
        return Err(Error::invalid(message).into());
    }
    let scope = partition_filter(binder, &table, &insert.partition)?;
    if insert.if_not_exists && !matching_partitions(&table, &scope)?.is_empty() {
        return Ok(WriteCounts::default());
    }

    let rows = match plain_values(&insert.query).filter(|_| !insert.by_name) {
        Some(rows) => values(
            binder,
            &table,
            &targets(&table, insert, insert.columns.as_deref(), &fixed)?,
            rows,
        )?
        .into(),
        None => {
            let plan = binder.query(insert.query.clone())?;
            let names = insert.by_name.then(|| binder.column_names(&plan, false));
            selected(
                binder,
                &table,
                &targets(&table, insert, names.as_deref().or(insert.columns.as_deref()), &fixed)?,
                plan,
            )?
        }
    };
    let rows = with_constants(rows, fixed);
    let mut writer = txn.table(table.name())?;
    Ok(match insert.mode {
        InsertMode::Append => writer.insert(rows),
        InsertMode::Replace => writer.upsert(rows),
        InsertMode::Overwrite if is_dynamic => {
            writer.overwrite_with(rows, Overwrite::WrittenPartitions)
        }
        InsertMode::Overwrite => writer.overwrite_with(rows, Overwrite::Partitions(scope)),
    }?)
}

/// The columns that the query fills, in its order. After a PARTITION clause, dynamic keys come last.
fn targets<'t>(
    table: &'t Table,
    insert: &Insert,
    listed: Option<&[String]>,
    fixed: &[(Column, Value)],
) -> SqlResult<Vec<&'t Column>> {
    let definition = table.definition();
    let is_fixed = |column: &Column| fixed.iter().any(|(key, _)| key.id == column.id);
    let Some(listed) = listed else {
        let mut columns: Vec<_> = definition.columns().filter(|column| !is_fixed(column)).collect();
        if !insert.partition.is_empty() {
            columns.sort_by_key(|column| {
                definition.partition_by.iter().position(|key| *key == column.id)
            });
        }
        return Ok(columns);
    };
    let mut columns = definition.columns_by_id(&definition.column_ids(listed)?);
    if let Some(twice) = columns.iter().find(|column| is_fixed(column)) {
        return Err(Error::invalid(format!(
            "`{}` already has its value from the PARTITION clause",
            twice.name
        ))
        .into());
    }
    for (name, _) in insert.partition.iter().filter(|(_, value)| value.is_none()) {
        let key = definition.column(name)?;
        if !columns.contains(&key) {
            columns.push(key);
        }
    }
    Ok(columns)
}

pub(super) fn check_width(table: &Table, columns: &[&Column], given: usize) -> SqlResult<()> {
    const SHOWN: usize = 12;
    if given == columns.len() {
        return Ok(());
    }
    let names: Vec<_> = columns
        .iter()
        .take(SHOWN)
        .map(|column| column.name.as_str())
        .chain((columns.len() > SHOWN).then_some("…"))
        .collect();
    let (name, count, names) = (table.name(), counted(columns.len(), "column"), names.join(", "));
    Err(Error::invalid(format!(
        "`{name}` takes {count} here ({names}), but got {given}; \
         list the columns that you mean"
    ))
    .into())
}

fn plain_values(query: &Query) -> Option<&[Parens<Vec<Expr>>]> {
    let is_plain = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none();
    match &*query.body {
        SetExpr::Values(values) if is_plain => Some(&values.rows),
        _ => None,
    }
}

/// Each value goes to its column's type by itself, with no plan and no common type in between.
fn values(
    binder: &Binder,
    table: &Table,
    columns: &[&Column],
    rows: &[Parens<Vec<Expr>>],
) -> SqlResult<RecordBatch> {
    rows.iter().try_for_each(|row| check_width(table, columns, row.content.len()))?;
    let arrays = columns.iter().enumerate().map(|(at, column)| {
        column_of_values(binder, column, rows.iter().map(|row| &row.content[at]))
    });
    let arrays = arrays.collect::<SqlResult<_>>()?;
    Ok(batch(columns.iter().map(|column| &column.name), arrays, rows.len())?)
}

/// The rows of a query, as these columns.
pub(super) fn selected(
    binder: &Binder,
    table: &Table,
    columns: &[&Column],
    plan: LogicalPlan,
) -> SqlResult<Batches> {
    check_width(table, columns, plan.schema().fields().len())?;
    let destinations = columns
        .iter()
        .enumerate()
        .map(|(at, column)| Destination::new(column, is_computed_column(&plan, at)));
    let destinations: Vec<_> = destinations.collect();
    let (rows, progress) = (binder.unnamed_rows(plan)?, binder.context.scan.progress.clone());
    let convert = move |given: RecordBatch| {
        progress.wrote(given.num_rows());
        let converted =
            destinations.iter().zip(given.columns()).map(|(to, values)| to.convert(values));
        batch(
            destinations.iter().map(|to| &to.name),
            converted.collect::<skep::Result<_>>()?,
            given.num_rows(),
        )
    };
    let schema = arrow_schema(&columns.iter().map(|column| column.field()).collect::<Vec<_>>());
    Ok(Batches::new(schema, rows.read()?.map(move |given| convert(given?))))
}

fn with_constants(rows: Batches, constants: Vec<(Column, Value)>) -> Batches {
    if constants.is_empty() {
        return rows;
    }
    let mut fields = rows.schema().fields().to_vec();
    fields.extend(constants.iter().map(|(column, _)| column.field().to_arrow().into()));
    let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    let extend = move |given: RecordBatch| {
        let added = constants
            .iter()
            .map(|(column, value)| value.to_array(&column.data_type, given.num_rows()));
        let columns = given.columns().iter().cloned().map(Ok).chain(added);
        batch(&names, columns.collect::<skep::Result<_>>()?, given.num_rows())
    };
    Batches::new(Schema::new(fields).into(), rows.map(move |given| extend(given?)))
}

//! A table's partitions, as SHOW and DESCRIBE pick them.

use datafusion::arrow::array::{Array, RecordBatch, new_empty_array};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::ident;
use skep::{Error, Partition, Table};

use super::texts;
use crate::error::SqlResult;
use crate::plan::Binder;
use crate::scan::Origin;
use crate::statements::{matching_partitions, partition_filter};
use crate::syntax::ast::OrderBySort;
use crate::syntax::{self, Narrowing};

/// No column of a table is called so.
const NAME: &str = "#partition";

fn named(binder: &Binder, table: &Table, clause: &syntax::Partition) -> SqlResult<Vec<Partition>> {
    if table.definition().partition_by.is_empty() {
        return Err(Error::invalid(format!("`{}` is not partitioned", table.name())).into());
    }
    matching_partitions(table, &partition_filter(binder, table, clause)?)
}

/// The partition that a clause names, if there is a clause.
pub(super) fn only(
    binder: &Binder,
    table: &Table,
    clause: &syntax::Partition,
) -> SqlResult<Option<Partition>> {
    if clause.is_empty() {
        return Ok(None);
    }
    match named(binder, table, clause)? {
        mut found if found.len() == 1 => Ok(found.pop()),
        found => Err(Error::NotFound(format!(
            "PARTITION names {} partitions of `{}`, and not one; see SHOW PARTITIONS",
            found.len(),
            table.name()
        ))
        .into()),
    }
}

pub(super) fn list(
    binder: &Binder,
    table: &Table,
    clause: &syntax::Partition,
    Narrowing { condition, order_by, limit }: Narrowing,
) -> SqlResult<RecordBatch> {
    let found = named(binder, table, clause)?;
    let names = texts([NAME], found.iter().map(|partition| [partition.name.clone()]));
    let mut columns = vec![(NAME, names.column(0).clone())];
    for (at, key) in table.definition().partition_columns().into_iter().enumerate() {
        let cells = found.iter().map(|partition| partition.values[at].to_array(&key.data_type, 1));
        let mut cells = cells.collect::<skep::Result<Vec<_>>>()?;
        cells.push(new_empty_array(&key.data_type.to_arrow()));
        columns.push((
            &key.name,
            concat(&cells.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?,
        ));
    }
    let (batch, owner) =
        (RecordBatch::try_from_iter(columns)?, skep::fold_name(&table.name().table));
    let origin = Origin::Memory(batch.schema(), [batch].into());
    let mut plan = LogicalPlanBuilder::from(binder.scan(
        TableReference::bare(&*owner),
        &owner,
        origin,
        None,
    )?);
    let input = plan.schema().clone();
    if let Some(condition) = condition {
        plan = plan.filter(binder.condition(condition, &input)?)?;
    }
    let keys = order_by.into_iter().map(|key| {
        let ascends = key.options.sort != Some(OrderBySort::Desc);
        Ok(binder
            .expression(key.expr, &input)?
            .sort(ascends, key.options.nulls_first.unwrap_or(!ascends)))
    });
    let keys = keys.chain([Ok(ident(NAME).sort(true, false))]).collect::<SqlResult<Vec<_>>>()?;
    let plan = plan.sort(keys)?.limit(0, limit)?.project([ident(NAME)])?.build()?;
    let rows = binder.rows(plan, vec!["partition".into()])?;
    Ok(concat_batches(&rows.schema(), &rows.collect()?)?)
}

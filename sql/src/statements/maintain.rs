//! Statements that rearrange a table's files and change no row.

use datafusion::common::TableReference;
use datafusion::logical_expr::LogicalPlanBuilder;
use skep::{
    Alteration, CompactionKind, Error, Predicate, ReadClaim, Table, Transaction, VacuumOptions,
    Warehouse, fold_name,
};

use super::insert::selected;
use super::migrate;
use super::partition::{matching_partitions, partition_filter};
use crate::error::{SqlResult, counted};
use crate::inspect::vacuumed_files;
use crate::plan::Binder;
use crate::scan::Origin;
use crate::syntax::ast::{OrderByExpr, OrderBySort};
use crate::syntax::{Maintenance, Partition, TableRef};
use crate::{Output, Rows};

/// `warehouse` is the one that holds the table. The binder's snapshot is let go before the work
/// starts, or it would keep the very files that the work is to remove.
pub(crate) fn maintain(
    binder: Binder,
    warehouse: &Warehouse,
    table: &TableRef,
    maintenance: Maintenance,
    in_transaction: bool,
) -> SqlResult<Output> {
    let (context, table) = (binder.context.clone(), binder.table(table)?);
    let filter = match &maintenance {
        Maintenance::Analyze => {
            context.note("statistics are kept as rows are written, so there is nothing to compute");
            return Ok(Output::default());
        }
        Maintenance::Export { directory, overwrite } => {
            let counts = migrate::export(&binder, &table, directory, *overwrite)?;
            return Ok(Output { counts: Some(counts), ..Output::default() });
        }
        _ if in_transaction => {
            return Err(Error::invalid(
                "COMPACT, CONCATENATE, ARCHIVE and VACUUM cannot be rolled back; COMMIT first",
            )
            .into());
        }
        Maintenance::Compact { partition, .. }
        | Maintenance::Concatenate(partition)
        | Maintenance::Archive { partition, .. } => named_partitions(&binder, &table, partition)?,
        Maintenance::Vacuum { .. } => Predicate::TRUE,
    };
    let (name, cancel) = (table.name().clone(), context.cancel.clone());
    drop((binder, table));
    match maintenance {
        Maintenance::Vacuum { retain, dry_run } => {
            let vacuumed = warehouse.vacuum(name, VacuumOptions { retain, dry_run, cancel })?;
            if dry_run {
                return Ok(Rows::ready(&context, vacuumed_files(&vacuumed)?).into());
            }
            let (count, oldest) = (counted(vacuumed.files.len(), "file"), vacuumed.oldest_version);
            context.note(format!("removed {count}; the oldest version kept is {oldest}"));
            vacuumed.unfinished.into_iter().for_each(|reason| context.note(reason));
        }
        Maintenance::Compact { major, .. } => {
            let kind = if major { CompactionKind::Major } else { CompactionKind::Minor };
            warehouse.compact_until(name, kind, &filter, cancel)?;
        }
        Maintenance::Archive { archived: true, .. } => warehouse.archive(name, &filter, cancel)?,
        Maintenance::Archive { archived: false, .. } => warehouse.unarchive(name, &filter)?,
        _ => warehouse.concatenate(name, &filter, cancel)?,
    }
    Ok(Output::default())
}

fn named_partitions(binder: &Binder, table: &Table, partition: &Partition) -> SqlResult<Predicate> {
    let filter = partition_filter(binder, table, partition)?;
    if filter != Predicate::TRUE && matching_partitions(table, &filter)?.is_empty() {
        return Err(
            Error::NotFound(format!("`{}` has no partition where {filter}", table.name())).into()
        );
    }
    Ok(filter)
}

pub(super) fn rebalance(
    binder: &Binder,
    txn: &mut Transaction,
    table: &Table,
    partition: &Partition,
    buckets: Option<usize>,
    order_by: &[OrderByExpr],
) -> SqlResult<()> {
    let (definition, filter) = (table.definition(), named_partitions(binder, table, partition)?);
    if let Some(count) = buckets {
        let Some(bucketing) = definition.bucketing.as_ref().filter(|_| partition.is_empty()) else {
            let message = "CLUSTERED INTO needs a whole table that has CLUSTERED BY; \
                           other tables size their own files";
            return Err(Error::unsupported(message).into());
        };
        let columns = definition
            .columns_by_id(&bucketing.columns)
            .iter()
            .map(|column| column.name.clone())
            .collect();
        txn.alter_table(table.name(), Alteration::Rebucket(Some((columns, count))))?;
        if order_by.is_empty() {
            return Ok(());
        }
    }
    let sorted = (!order_by.is_empty()).then(|| {
        let origin = Origin::Table { table: table.clone(), row_ids: false };
        let name = TableReference::bare(fold_name(&table.name().table));
        let rows = binder.scan(name, "", origin, Some(ReadClaim::Rows(filter.clone())))?;
        let keys = order_by.iter().map(|key| {
            let ascends = key.options.sort != Some(OrderBySort::Desc);
            Ok(binder
                .expression(key.expr.clone(), rows.schema())?
                .sort(ascends, key.options.nulls_first.unwrap_or(!ascends)))
        });
        let keys = keys.collect::<SqlResult<Vec<_>>>()?;
        selected(
            binder,
            table,
            &definition.columns().collect::<Vec<_>>(),
            LogicalPlanBuilder::from(rows).sort(keys)?.build()?,
        )
    });
    Ok(txn.table(table.name())?.rebalance(&filter, sorted.transpose()?)?)
}

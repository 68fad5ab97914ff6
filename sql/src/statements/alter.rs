//! ALTER TABLE, and the statements that are another way to write one.

use skep::{Alteration, Error, Properties, Table, TableName, Transaction, same_name};

use super::assign::declared_default;
use super::partition::{partition_filter, static_keys};
use super::{create, files, maintain, unless_absent, unless_present};
use crate::error::SqlResult;
use crate::plan::Binder;
use crate::syntax::{Alter, ColumnSpec};

pub(super) fn alter(
    binder: &Binder,
    txn: &mut Transaction,
    table: &Table,
    action: &Alter,
) -> SqlResult<()> {
    let (name, definition) = (table.name(), table.definition());
    match action {
        Alter::Rename(to) => {
            // A bare new name stays in the table's own database.
            txn.rename_table(
                name,
                TableName::new(to.database.as_ref().unwrap_or(&name.database), &to.table),
            )?;
        }
        Alter::Direct(Alteration::SetProperties(properties)) => {
            let (comment, others): (Properties, _) =
                properties.clone().into_iter().partition(|(key, _)| same_name(key, "comment"));
            for comment in comment.into_values() {
                txn.alter_table(name, Alteration::SetComment(Some(comment)))?;
            }
            txn.alter_table(name, Alteration::SetProperties(others))?;
        }
        Alter::Direct(alteration) => txn.alter_table(name, alteration.clone())?,
        Alter::AddColumns { columns, if_not_exists } => {
            for spec in columns
                .iter()
                .filter(|spec| !(*if_not_exists && definition.column(&spec.column.name).is_ok()))
            {
                txn.alter_table(name, Alteration::AddColumn(create::column(binder, spec)?))?;
            }
        }
        Alter::DropColumns { columns, if_exists } => {
            for column in columns {
                unless_absent(
                    txn.alter_table(name, Alteration::DropColumn(column.clone())),
                    *if_exists,
                )?;
            }
        }
        Alter::ChangeColumn(old, spec) => {
            for alteration in column_changes(binder, table, old, spec)? {
                txn.alter_table(name, alteration)?;
            }
        }
        Alter::SetDefault(column, value) => {
            let default = declared_default(binder, definition.column(column)?, value)?;
            txn.alter_table(name, Alteration::SetDefault { column: column.clone(), default })?;
        }
        Alter::CreateIndex { name: index, columns, if_not_exists } => {
            let alteration =
                Alteration::CreateIndex { name: index.clone(), columns: columns.clone() };
            unless_present(txn.alter_table(name, alteration), *if_not_exists)?;
        }
        Alter::DropIndex { name: index, if_exists } => {
            unless_absent(txn.alter_table(name, Alteration::DropIndex(index.clone())), *if_exists)?;
        }
        Alter::AddPartitions { partitions, if_not_exists } => {
            for partition in partitions {
                let given = static_keys(binder, table, partition)?;
                let values = definition.partition_columns().into_iter().map(|key| {
                    let value = given
                        .iter()
                        .find(|(column, ..)| column.id == key.id)
                        .map(|(.., value)| value.clone());
                    value.ok_or_else(|| {
                        Error::invalid(format!("a new partition needs a value for `{}`", key.name))
                    })
                });
                let values = values.collect::<skep::Result<Vec<_>>>()?;
                unless_present(txn.table(name)?.add_partition(&values), *if_not_exists)?;
            }
        }
        Alter::DropPartitions { partitions, if_exists } => {
            for partition in partitions {
                let filter = partition_filter(binder, table, partition)?;
                if txn.table(name)?.drop_partitions(&filter)? == 0 && !if_exists {
                    return Err(Error::NotFound(format!(
                        "`{name}` has no partition where {filter}"
                    ))
                    .into());
                }
            }
        }
        Alter::Repair { add, drop } => files::repair(binder, txn, table, *add, *drop)?,
        Alter::Rebalance { partition, buckets, order_by } => {
            maintain::rebalance(binder, txn, table, partition, *buckets, order_by)?
        }
    }
    Ok(())
}

/// CHANGE COLUMN changes what it states, and keeps the rest.
fn column_changes(
    binder: &Binder,
    table: &Table,
    old: &str,
    spec: &ColumnSpec,
) -> SqlResult<Vec<Alteration>> {
    let (old, new) = (table.definition().column(old)?, create::column(binder, spec)?);
    let column = || old.name.clone();
    let changes = [
        (new.data_type != old.data_type)
            .then(|| Alteration::ChangeType { column: column(), to: new.data_type.clone() }),
        (old.nullable && !new.nullable)
            .then(|| Alteration::SetNullable { column: column(), nullable: false }),
        spec.default
            .is_some()
            .then(|| Alteration::SetDefault { column: column(), default: new.default.clone() }),
        new.comment.is_some().then(|| Alteration::SetColumnComment {
            column: column(),
            comment: new.comment.clone(),
        }),
        (new.name != old.name)
            .then(|| Alteration::RenameColumn { from: column(), to: new.name.clone() }),
    ];
    Ok(changes.into_iter().flatten().collect())
}

//! ALTER TABLE, and the statements that are another way to write one.

use skep::{
    Alteration, Error, FileFormat, Properties, Table, TableKind, TableName, Transaction, same_name,
};

use super::assign::declared_default;
use super::partition::{partition_filter, static_keys};
use super::properties::note_ineffective;
use super::{create, files, is_view, maintain, unless_absent, unless_present};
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
    let suits_views = matches!(
        action,
        Alter::OfView(_)
            | Alter::Rename(_)
            | Alter::Direct(
                Alteration::SetProperties(_)
                    | Alteration::UnsetProperties(_)
                    | Alteration::SetColumnComment { .. }
            )
    );
    if is_view(table) && !suits_views {
        return Err(
            Error::invalid(format!("`{name}` is a view; change it with ALTER VIEW … AS")).into()
        );
    }
    match action {
        Alter::OfView(action) if is_view(table) => alter(binder, txn, table, action)?,
        Alter::OfView(_) => {
            return Err(Error::invalid(format!("`{name}` is a table; use ALTER TABLE")).into());
        }
        Alter::ReplaceColumns(columns) => replace_columns(binder, txn, table, columns)?,
        Alter::Direct(alteration @ Alteration::UnsetProperties(keys)) => {
            if keys.iter().any(|key| same_name(key, "comment")) {
                txn.alter_table(name, Alteration::SetComment(None))?;
            }
            txn.alter_table(name, alteration.clone())?;
        }
        Alter::Rename(to) => {
            // A bare new name stays in the table's own database.
            txn.rename_table(
                name,
                TableName::new(to.database.as_ref().unwrap_or(&name.database), &to.table),
            )?;
        }
        Alter::Direct(Alteration::SetProperties(properties)) => {
            note_ineffective(binder, properties);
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
            for (partition, location) in partitions {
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
                if let Some(location) = location {
                    txn.snapshot()
                        .table(name)?
                        .check_partition_location(&values, location.as_ref())?;
                }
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

/// Gives the cells of a text table other names and types, by position.
fn replace_columns(
    binder: &Binder,
    txn: &mut Transaction,
    table: &Table,
    specs: &[ColumnSpec],
) -> SqlResult<()> {
    use FileFormat::{OpenCsv, Text};
    let (name, definition) = (table.name(), table.definition());
    let old: Vec<_> = definition.file_columns().collect();
    let is_text = matches!(
        definition.kind,
        TableKind::Plain(Text | OpenCsv) | TableKind::External(Text | OpenCsv)
    );
    if !is_text || old.iter().take(specs.len()).any(|column| column.dropped) {
        return Err(Error::unsupported(
            "REPLACE COLUMNS is for a text table, up to any dropped column; \
             use ADD COLUMNS, DROP COLUMN and CHANGE COLUMN",
        )
        .into());
    }
    // Names may change places, so each kept column first gets one that is in nobody's way.
    let aside = |at: usize| format!("replaced column {at}");
    for (at, column) in old.iter().enumerate().filter(|(_, column)| !column.dropped) {
        let from = column.name.clone();
        txn.alter_table(
            name,
            match at < specs.len() {
                true => Alteration::RenameColumn { from, to: aside(at) },
                false => Alteration::DropColumn(from),
            },
        )?;
    }
    for (at, spec) in specs.iter().enumerate() {
        let changes = match at < old.len() {
            true => column_changes(binder, &txn.snapshot().table(name)?, &aside(at), spec)?,
            false => vec![Alteration::AddColumn(create::column(binder, spec)?)],
        };
        changes.into_iter().try_for_each(|change| txn.alter_table(name, change))?;
    }
    Ok(())
}

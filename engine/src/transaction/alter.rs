//! Changes to a table's definition. Only re-bucketing rewrites a file.

use std::path::PathBuf;
use std::sync::Arc;

use skep_table::paths::Maker;
use skep_table::{Output, WrittenRows};
use skep_txn::{TableEntry, WriteCounts};
use skep_types::{
    Column, ColumnDefault, ColumnId, Error, FileFormat, Index, IndexId, Predicate, Properties,
    Result, TableDefinition, TableName, Type, Value, col, same_name,
};

use super::ddl::check_definition;
use super::{Transaction, follow_columns};
use crate::write::default_value;
use crate::{Table, TableWriter, plain};

/// One change to a table's definition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Alteration {
    /// Adds a column after the others. Existing rows read as its default.
    AddColumn(Column),
    /// Renames a column.
    RenameColumn {
        /// Its name.
        from: String,
        /// Its new name.
        to: String,
    },
    /// Drops a column. One of the same name that is added later is a new column.
    DropColumn(String),
    /// Changes a column to a type that holds all of its values or, in a text table, to any.
    ChangeType {
        /// The column.
        column: String,
        /// The wider type.
        to: Type,
    },
    /// Allows NULL in a column, or refuses it.
    SetNullable {
        /// The column.
        column: String,
        /// False for `NOT NULL`, which no row may break.
        nullable: bool,
    },
    /// Sets what later writes give a column that they leave out.
    SetDefault {
        /// The column.
        column: String,
        /// Its default, or none.
        default: Option<ColumnDefault>,
    },
    /// Sets a column's comment.
    SetColumnComment {
        /// The column.
        column: String,
        /// Its comment, or none.
        comment: Option<String>,
    },
    /// Sets the table's comment.
    SetComment(Option<String>),
    /// Sets table properties.
    SetProperties(Properties),
    /// Removes table properties.
    UnsetProperties(Vec<String>),
    /// Sets properties of the row format.
    SetSerdeProperties(Properties),
    /// Points an external table that has no partitions at another directory.
    SetLocation(PathBuf),
    /// Indexes some columns, for filters that list their values.
    CreateIndex {
        /// The index's name.
        name: String,
        /// Its columns.
        columns: Vec<String>,
    },
    /// Drops an index.
    DropIndex(String),
    /// Rewrites the rows into this many buckets by these columns, or into none.
    Rebucket(Option<(Vec<String>, usize)>),
}

impl Transaction {
    /// Changes a table's definition. It conflicts with every concurrent write to the table.
    pub fn alter_table(
        &mut self,
        name: impl Into<TableName>,
        alteration: Alteration,
    ) -> Result<()> {
        self.write(|txn| {
            let table = txn.snapshot.table(name)?;
            let mut definition = altered(&table, alteration.clone())?;
            if let Alteration::SetLocation(location) = &alteration {
                plain::relocate(txn, &mut definition, location)?;
            }
            plain::alter(&table, &mut definition)?;
            check_definition(&definition)?;
            if plain::is_conversion(&definition)? {
                return plain::convert(txn, &table, definition);
            }
            if matches!(alteration, Alteration::CreateIndex { .. }) {
                // A run on disk must not point at rows whose keys are still provisional.
                txn.move_memory_to_files(&table)?;
            }
            let work = txn.table_work(&table)?;
            let old_indexes = table.definition().indexes.iter().map(|index| index.id);
            for dropped in
                old_indexes.filter(|id| definition.indexes.iter().all(|index| index.id != *id))
            {
                work.own_mut().drop_index(dropped);
                work.dropped_indexes.push(dropped);
            }
            work.redefine(TableEntry {
                definition: Arc::new(definition),
                ..table.view.entry.clone()
            });
            work.did("ALTER TABLE", WriteCounts::default());
            let redefined = txn.refreshed(&table);
            match alteration {
                Alteration::CreateIndex { .. } => txn.build_newest_index(&redefined),
                Alteration::Rebucket(_) if !table.definition().is_transactional() => {
                    TableWriter::new(txn, redefined).overwrite(table.scan().run()?).map(drop)
                }
                Alteration::Rebucket(_) => TableWriter::new(txn, redefined)
                    .rebalance(&Predicate::TRUE, Some(table.scan().run()?)),
                _ => Ok(()),
            }
        })
    }

    fn build_newest_index(&mut self, table: &Table) -> Result<()> {
        let Some(index) = table.definition().indexes.last() else {
            return Ok(());
        };
        let builder = table.view.index_all_rows(index)?;
        if builder.is_empty() {
            return Ok(());
        }
        let write_id = self.registration.allot_write_id(table.id())?;
        let output = Output::new(&table.view, Maker::Write(write_id), table.warehouse.pool())?;
        let run = output.write_run(index.id, false, |file| builder.finish(file))?;
        output.seal()?;
        let work = self.table_work(table)?;
        work.write_ids.push(write_id);
        work.own_mut().add(&table.view, WrittenRows::Files(vec![run])).map(drop)
    }
}

fn altered(table: &Table, alteration: Alteration) -> Result<TableDefinition> {
    let mut definition = table.definition().clone();
    match alteration {
        Alteration::AddColumn(column) => add_column(table, &mut definition, column)?,
        Alteration::RenameColumn { from, to } => {
            // A partition column's name is in its directories' names.
            if !same_name(&from, &to) {
                refuse_if_used(&definition, &from, "renamed", &[Role::Partition])?;
            }
            column_mut(&mut definition, &from)?.name = to;
            follow_columns(table.definition(), &mut definition);
        }
        Alteration::DropColumn(name) => {
            refuse_if_used(
                &definition,
                &name,
                "dropped",
                &[Role::Partition, Role::Bucket, Role::Key],
            )?;
            column_mut(&mut definition, &name)?.dropped = true;
            follow_columns(table.definition(), &mut definition);
        }
        Alteration::ChangeType { column, to } => change_type(&mut definition, &column, to)?,
        Alteration::SetNullable { column, nullable } => {
            let id = definition.column(&column)?.id;
            if nullable
                && definition.primary_key().is_some_and(|primary| primary.columns.contains(&id))
            {
                return Err(Error::invalid(format!(
                    "`{column}` is part of the primary key, which cannot be NULL"
                )));
            }
            if !nullable && has_rows(table.scan().filter(col(&column).is_null()))? {
                return Err(Error::Constraint(format!(
                    "`{column}` is NULL in some rows; update them first"
                )));
            }
            column_mut(&mut definition, &column)?.nullable = nullable;
        }
        Alteration::SetDefault { column, default } => {
            column_mut(&mut definition, &column)?.default = default
        }
        Alteration::SetColumnComment { column, comment } => {
            column_mut(&mut definition, &column)?.comment = comment
        }
        Alteration::SetComment(comment) => definition.comment = comment,
        Alteration::SetProperties(properties) => {
            definition
                .properties
                .retain(|key, _| !properties.keys().any(|new| same_name(new, key)));
            definition.properties.extend(properties);
        }
        Alteration::UnsetProperties(keys) => {
            definition.properties.retain(|key, _| !keys.iter().any(|gone| same_name(gone, key)))
        }
        Alteration::SetSerdeProperties(properties) => {
            definition.serde_properties.extend(properties)
        }
        Alteration::SetLocation(_) => {}
        Alteration::CreateIndex { name, columns } => {
            table.transactional("indexed")?;
            if definition.indexes.iter().any(|index| same_name(&index.name, &name)) {
                return Err(Error::AlreadyExists(format!(
                    "`{}` already has an index `{name}`",
                    table.name()
                )));
            }
            definition.last_index_id = IndexId(definition.last_index_id.0 + 1);
            let index = Index {
                id: definition.last_index_id,
                name,
                columns: definition.column_ids(columns)?,
            };
            definition.indexes.push(index);
        }
        Alteration::DropIndex(name) => {
            let found = definition
                .indexes
                .iter()
                .position(|index| index.id != IndexId::PRIMARY && same_name(&index.name, &name));
            let missing = || {
                Error::NotFound(format!(
                    "`{}` has no index `{name}` that can be dropped; see SHOW INDEXES",
                    table.name()
                ))
            };
            definition.indexes.remove(found.ok_or_else(missing)?);
        }
        Alteration::Rebucket(Some((columns, count))) => {
            definition = definition.bucketed_by(columns, count)?
        }
        Alteration::Rebucket(None) => definition.bucketing = None,
    }
    Ok(definition)
}

fn has_rows(scan: crate::Scan) -> Result<bool> {
    let mut batches = scan.columns([""; 0]).run()?;
    batches
        .find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0))
        .transpose()
        .map(|batch| batch.is_some())
}

fn column_mut<'a>(definition: &'a mut TableDefinition, name: &str) -> Result<&'a mut Column> {
    let id = definition.column(name)?.id;
    let position = definition.all_columns.iter().take_while(|column| column.id != id).count();
    Ok(&mut definition.all_columns[position])
}

fn add_column(table: &Table, definition: &mut TableDefinition, column: Column) -> Result<()> {
    if definition.column(&column.name).is_ok() {
        return Err(Error::AlreadyExists(format!(
            "`{}` already has a column `{}`",
            table.name(),
            column.name
        )));
    }
    column.data_type.validate()?;
    let initial_value = match default_value(&column, table.warehouse.now()) {
        Value::Null => Value::Null,
        value => value
            .cast(&column.data_type)
            .map_err(|error| error.at(format_args!("the default of `{}`", column.name)))?,
    };
    if !column.nullable && initial_value.is_null() && has_rows(table.scan())? {
        return Err(Error::Constraint(format!(
            "the existing rows would be NULL in `{}`; give it a DEFAULT",
            column.name
        )));
    }
    let id =
        ColumnId(definition.all_columns.iter().map(|column| column.id.0 + 1).max().unwrap_or(0));
    let last_stored = definition
        .all_columns
        .iter()
        .rposition(|column| !definition.partition_by.contains(&column.id));
    definition.all_columns.insert(
        last_stored.map_or(0, |last| last + 1),
        Column { id, initial_value, dropped: false, ..column },
    );
    Ok(())
}

fn change_type(definition: &mut TableDefinition, name: &str, to: Type) -> Result<()> {
    let from = definition.column(name)?.data_type.clone();
    if from == to {
        return Ok(());
    }
    // Text has no types, so only what is read from it changes.
    let is_text =
        matches!(plain::file_format(definition), Some(FileFormat::Text | FileFormat::OpenCsv));
    if is_text && !from.widens_to(&to) {
        refuse_if_used(
            definition,
            name,
            &format!("changed to {to}"),
            &[Role::Bucket, Role::Partition],
        )?;
    } else if !from.widens_to(&to) {
        return Err(Error::invalid(format!(
            "`{name}` cannot change from {from} to {to}, which does not hold all of its values; add a column, and fill it with UPDATE"
        )));
    }
    // Keys and partition names depend on a value's family and scale. Hive's hash depends on its width too.
    let keeps_keys = match (&from, &to) {
        (Type::Decimal(_, old), Type::Decimal(_, new)) => old == new,
        _ => to.integer_range().is_some() || from.is_text() || to == Type::Binary,
    };
    let roles: &[Role] = match (keeps_keys, from.is_text()) {
        (_, true) => &[],
        (true, _) => &[Role::Bucket],
        (false, _) => &[Role::Bucket, Role::Key, Role::Partition],
    };
    refuse_if_used(definition, name, &format!("changed to {to}"), roles)?;
    let column = column_mut(definition, name)?;
    if !column.initial_value.is_null() {
        column.initial_value = column.initial_value.cast(&to)?;
    }
    column.data_type = to;
    Ok(())
}

#[derive(Clone, Copy)]
enum Role {
    Partition,
    Bucket,
    Key,
}

fn refuse_if_used(
    definition: &TableDefinition,
    name: &str,
    done: &str,
    roles: &[Role],
) -> Result<()> {
    let id = definition.column(name)?.id;
    for role in roles {
        let (is_used, reason) = match role {
            Role::Partition => (
                definition.partition_by.contains(&id),
                "the table is partitioned by it; copy the rows to a new table",
            ),
            Role::Bucket => (
                definition
                    .bucketing
                    .as_ref()
                    .is_some_and(|bucketing| bucketing.columns.contains(&id)),
                "the table is bucketed by it; re-bucket the table first",
            ),
            Role::Key => (
                definition.indexes.iter().any(|index| index.columns.contains(&id)),
                "it is part of the primary key or an index; drop the index, or copy the rows to a new table",
            ),
        };
        if is_used {
            return Err(Error::invalid(format!("`{name}` cannot be {done}, because {reason}")));
        }
    }
    Ok(())
}

//! SHOW, DESCRIBE and the built-in databases: the catalog as rows.

mod definition;
mod describe;
mod history;
mod partitions;
mod system;

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use regex::RegexBuilder;
use skep::{Column, Error, Table, TableKind, same_name};

pub(crate) use history::vacuumed_files;
pub(crate) use system::{is_system_database, system_table};

use crate::error::SqlResult;
use crate::functions;
use crate::plan::{Binder, type_name};
use crate::syntax::{Show, TableRef};

/// A result whose columns are all text, as Hive's are.
pub(crate) fn texts<const N: usize>(
    names: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> RecordBatch {
    let rows: Vec<_> = rows.into_iter().collect();
    let column = |at: usize| {
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[at]))) as ArrayRef
    };
    let schema = Schema::new(names.map(|name| Field::new(name, DataType::Utf8, true)).to_vec());
    RecordBatch::try_new(schema.into(), (0..N).map(column).collect())
        .expect("every column has one value per row")
}

pub(crate) fn show(binder: &Binder, show: Show) -> SqlResult<RecordBatch> {
    let warehouse = &binder.context.shared.warehouse;
    Ok(match show {
        Show::Databases(pattern) => {
            let names =
                binder.snapshots.main.databases()?.into_iter().map(|database| database.name);
            sorted_names("database_name", names.collect(), pattern)?
        }
        Show::Tables { database, pattern, only_views } => {
            let database = database.as_deref().unwrap_or(binder.database());
            if let Some(names) = system::table_names(database) {
                return sorted_names("tab_name", names, pattern);
            }
            let tables = binder.snapshots.tables(database)?.into_iter();
            let shown = tables.filter(|table| {
                !only_views || matches!(table.definition().kind, TableKind::View { .. })
            });
            sorted_names(
                "tab_name",
                shown.map(|table| table.name().table.clone()).collect(),
                pattern,
            )?
        }
        Show::Functions(pattern) => sorted_names("tab_name", functions::names(), pattern)?,
        Show::Columns(table, pattern) => {
            let names = binder
                .table(&table)?
                .definition()
                .columns()
                .map(|column| column.name.clone())
                .collect();
            texts(["field"], matching(names, pattern)?.into_iter().map(|name| [name]))
        }
        Show::Partitions(table, partition, narrowing) => {
            partitions::list(binder, &binder.table(&table)?, &partition, *narrowing)?
        }
        Show::CreateDatabase(name) => {
            let statement = definition::database_statement(&binder.snapshots.main.database(&name)?);
            texts(["createdb_stmt"], statement.lines().map(|line| [line.into()]))
        }
        Show::Function(name) => match skep::fold_name(&name) {
            name if functions::names().contains(&name) => texts(["tab_name"], [[name]]),
            name => return Err(crate::wording::no_function(&name).into()),
        },
        Show::CreateTable(table) => {
            let is_temporary = binder.snapshots.temporary_table(&binder.name(&table)).is_some();
            let statement = definition::create_statement(&binder.table(&table)?, is_temporary)?;
            texts(["createtab_stmt"], statement.lines().map(|line| [line.into()]))
        }
        Show::HiveScript(table) => {
            let script = binder.table(&table)?.hive_script()?;
            texts(["createtab_stmt"], script.lines().map(|line| [line.into()]))
        }
        Show::Properties(table, key) => {
            let all = definition::properties(&binder.table(&table)?).into_iter();
            let shown = all.filter(|(name, _)| key.as_ref().is_none_or(|key| same_name(key, name)));
            texts(["prpt_name", "prpt_value"], shown.map(<[String; 2]>::from))
        }
        Show::Indexes(table) => {
            let table = binder.table(&table)?;
            let rows = table.definition().indexes.iter().map(|index| {
                let kind = if index.id == skep::IndexId::PRIMARY { "primary key" } else { "index" };
                [
                    index.name.clone(),
                    table.name().table.clone(),
                    definition::column_list(&table, &index.columns),
                    kind.into(),
                ]
            });
            texts(["idx_name", "tab_name", "col_names", "idx_type"], rows)
        }
        Show::Transactions => system::transactions(warehouse)?,
        Show::Locks(table) => system::locks(warehouse, optional(binder, table)?.as_ref())?,
        Show::Compactions(table) => {
            system::compactions(warehouse, optional(binder, table)?.as_ref())?
        }
        Show::Settings(Some(words)) if words.contains(char::is_whitespace) => {
            return Err(
                Error::invalid(format!("`{words}` is not a setting; write SET key=value")).into()
            );
        }
        Show::Settings(key) => {
            let settings = &binder.context.settings;
            let lines = match key {
                Some(key) => vec![settings.get(&key).map_or_else(
                    || format!("{key} is undefined"),
                    |value| format!("{key}={value}"),
                )],
                None => {
                    settings.all().iter().map(|(key, value)| format!("{key}={value}")).collect()
                }
            };
            texts(["set"], lines.into_iter().map(|line| [line]))
        }
        Show::Database(name) => describe::database(binder, &name)?,
        Show::Table { table, detailed, partition, column } => {
            match system_table(binder, &binder.name(&table))? {
                Some(rows) => describe::columns_of(&rows.schema()),
                None => {
                    let table = binder.table(&table)?;
                    let partition = partitions::only(binder, &table, &partition)?;
                    describe::table(binder, &table, detailed, partition, column.as_deref())?
                }
            }
        }
        Show::Query(query) => {
            let plan = binder.query(query)?;
            let names = binder.column_names(&plan, true);
            describe::columns_of(&binder.rows(plan, names)?.schema())
        }
        Show::History(table) => history::describe_history(&binder.table(&table)?)?,
    })
}

fn optional(binder: &Binder, table: Option<TableRef>) -> SqlResult<Option<Table>> {
    table.map(|table| binder.table(&table)).transpose()
}

fn sorted_names(
    title: &str,
    names: Vec<String>,
    pattern: Option<String>,
) -> SqlResult<RecordBatch> {
    let mut names = matching(names, pattern)?;
    names.sort_by_key(|name| skep::fold_name(name));
    Ok(texts([title], names.into_iter().map(|name| [name])))
}

/// Takes the patterns of both Hive 3 and Hive 4: `*` or `%` for any text, `_` for one character,
/// and `|` between choices.
fn matching(mut names: Vec<String>, pattern: Option<String>) -> SqlResult<Vec<String>> {
    let Some(pattern) = pattern else { return Ok(names) };
    let pieces = pattern.chars().map(|character| match character {
        '*' | '%' => ".*".into(),
        '_' => ".".into(),
        '|' => "|".into(),
        other => regex::escape(other.encode_utf8(&mut [0; 4])),
    });
    let regex = RegexBuilder::new(&format!("^(?:{})$", pieces.collect::<String>()))
        .case_insensitive(true)
        .build();
    let regex =
        regex.map_err(|error| Error::invalid(format!("the pattern cannot be used: {error}")))?;
    names.retain(|name| regex.is_match(name));
    Ok(names)
}

fn time_text(time: DateTime<Utc>) -> String {
    time.format("%Y-%m-%d %H:%M:%S%.3f").to_string()
}

fn column_row(column: &Column) -> [String; 3] {
    [column.name.clone(), column.data_type.to_string(), column.comment.clone().unwrap_or_default()]
}

fn field_row(field: &Field) -> [String; 3] {
    [field.name().clone(), type_name(field.data_type()), String::new()]
}

//! The built-in databases `information_schema` and `sys`.

use datafusion::arrow::array::{Array, RecordBatch, new_empty_array};
use datafusion::arrow::compute::concat;
use skep::{
    Error, Field, IndexId, JobState, Result, Table, TableKind, TableName, Type, Value, Warehouse,
    arrow_schema, fold_name, suggestion,
};

use super::definition::{column_list, default_text, format_name, properties, table_type};
use super::{texts, time_text};
use crate::plan::Binder;

const CATALOG: &str = "skep";

type Build = fn(&Binder) -> Result<RecordBatch>;

const TABLES: [(&str, &str, Build); 14] = [
    ("information_schema", "columns", columns),
    ("information_schema", "key_column_usage", key_columns),
    ("information_schema", "schemata", schemata),
    ("information_schema", "table_constraints", constraints),
    ("information_schema", "tables", standard_tables),
    ("information_schema", "views", views),
    ("sys", "compactions", |binder| compactions(&binder.context.shared.warehouse, None)),
    ("sys", "dbs", databases),
    ("sys", "indexes", indexes),
    ("sys", "locks", |binder| locks(&binder.context.shared.warehouse, None)),
    ("sys", "partitions", partitions),
    ("sys", "table_params", parameters),
    ("sys", "tbls", tables),
    ("sys", "transactions", |binder| transactions(&binder.context.shared.warehouse)),
];

pub(crate) fn is_system_database(name: &str) -> bool {
    table_names(name).is_some()
}

pub(super) fn table_names(database: &str) -> Option<Vec<String>> {
    let own = TABLES.iter().filter(|(owner, ..)| owner.eq_ignore_ascii_case(database));
    Some(own.map(|(_, name, _)| (*name).into()).collect::<Vec<_>>())
        .filter(|names| !names.is_empty())
}

/// The rows of a built-in table, or nothing if the name is in another database.
pub(crate) fn system_table(binder: &Binder, name: &TableName) -> Result<Option<RecordBatch>> {
    let Some(names) = table_names(&name.database) else { return Ok(None) };
    let wanted = (fold_name(&name.database), fold_name(&name.table));
    match TABLES.iter().find(|(database, table, _)| wanted.0 == *database && wanted.1 == *table) {
        Some((.., build)) => build(binder).map(Some),
        None => {
            let hint = suggestion(&name.table, names.iter().map(String::as_str));
            Err(Error::NotFound(format!(
                "there is no table `{name}` (there are {}){hint}",
                names.join(", ")
            )))
        }
    }
}

/// Rows that `of` gives for each table. A column is text, unless its name starts with `#`.
fn for_tables<const N: usize>(
    binder: &Binder,
    names: [&str; N],
    of: impl Fn(&Table) -> Result<Vec<[Value; N]>>,
) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for database in binder.snapshots.main.databases()? {
        for table in binder.snapshots.tables(&database.name)? {
            rows.extend(of(&table)?);
        }
    }
    let fields = names.map(|name| {
        name.strip_prefix('#')
            .map_or(Field::new(name, Type::String), |name| Field::new(name, Type::BigInt))
    });
    let columns = fields.iter().enumerate().map(|(at, field)| {
        let cells = rows.iter().map(|row| row[at].to_array(&field.data_type, 1));
        let cells = cells
            .chain([Ok(new_empty_array(&field.data_type.to_arrow()))])
            .collect::<Result<Vec<_>>>()?;
        Ok(concat(&cells.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
    });
    Ok(RecordBatch::try_new(arrow_schema(&fields), columns.collect::<Result<_>>()?)?)
}

macro_rules! row {
    ($table:expr; $($value:expr),*) => {
        [$table.name().database.as_str().into(), $table.name().table.as_str().into(), $($value.into()),*]
    };
    (in catalog $table:expr; $($value:expr),*) => {
        [
            CATALOG.into(),
            $table.name().database.as_str().into(),
            $table.name().table.as_str().into(),
            $($value.into()),*
        ]
    };
}

fn schemata(binder: &Binder) -> Result<RecordBatch> {
    let rows = binder
        .snapshots
        .main
        .databases()?
        .into_iter()
        .map(|database| [CATALOG.into(), database.name]);
    Ok(texts(["catalog_name", "schema_name"], rows))
}

fn standard_tables(binder: &Binder) -> Result<RecordBatch> {
    for_tables(binder, ["table_catalog", "table_schema", "table_name", "table_type"], |table| {
        let kind = match table.definition().kind {
            TableKind::View { .. } => "VIEW",
            _ if binder.snapshots.temporary_table(table.name()).is_some() => "LOCAL TEMPORARY",
            _ => "BASE TABLE",
        };
        Ok(vec![row![in catalog table; kind]])
    })
}

fn columns(binder: &Binder) -> Result<RecordBatch> {
    let names = [
        "table_catalog",
        "table_schema",
        "table_name",
        "column_name",
        "#ordinal_position",
        "column_default",
        "is_nullable",
        "data_type",
        "comment",
    ];
    for_tables(binder, names, |table| {
        let rows = (1..).zip(table.definition().columns()).map(|(position, column): (i64, _)| {
            let nullable = if column.nullable { "YES" } else { "NO" };
            Ok(row![in catalog table; column.name.clone(), position, default_text(column)?, nullable,
                column.data_type.to_string(), column.comment.clone()])
        });
        rows.collect()
    })
}

fn views(binder: &Binder) -> Result<RecordBatch> {
    for_tables(
        binder,
        ["table_catalog", "table_schema", "table_name", "view_definition"],
        |table| {
            Ok(match &table.definition().kind {
                TableKind::View { query, .. } => vec![row![in catalog table; query.clone()]],
                _ => Vec::new(),
            })
        },
    )
}

fn constraints(binder: &Binder) -> Result<RecordBatch> {
    for_tables(
        binder,
        ["table_catalog", "table_schema", "table_name", "constraint_name", "constraint_type"],
        |table| {
            Ok(Vec::from_iter(
                table
                    .definition()
                    .primary_key()
                    .map(|key| row![in catalog table; key.name.clone(), "PRIMARY KEY"]),
            ))
        },
    )
}

fn key_columns(binder: &Binder) -> Result<RecordBatch> {
    let names = [
        "table_catalog",
        "table_schema",
        "table_name",
        "constraint_name",
        "column_name",
        "#ordinal_position",
    ];
    for_tables(binder, names, |table| {
        let Some(key) = table.definition().primary_key() else { return Ok(Vec::new()) };
        let columns = (1_i64..).zip(table.definition().columns_by_id(&key.columns));
        let row = |(position, column): (i64, &skep::Column)| row![in catalog table; key.name.clone(), column.name.clone(), position];
        Ok(columns.map(row).collect())
    })
}

fn databases(binder: &Binder) -> Result<RecordBatch> {
    let rows = binder.snapshots.main.databases()?.into_iter().map(|database| {
        let location = binder.context.shared.warehouse.database_location(&database.name);
        [database.name, database.comment.unwrap_or_default(), location.display().to_string()]
    });
    Ok(texts(["name", "comment", "db_location_uri"], rows))
}

fn tables(binder: &Binder) -> Result<RecordBatch> {
    let names = [
        "db_name",
        "tbl_name",
        "#tbl_id",
        "tbl_type",
        "format",
        "location",
        "#num_rows",
        "#num_files",
        "#total_size",
        "#version",
    ];
    for_tables(binder, names, |table| {
        // An external table's files may be gone, which must not hide the other tables.
        let (format, figures) = (format_name(table), table.statistics().ok());
        let location = format.map(|_| table.location().display().to_string());
        let figures = figures.as_ref().filter(|_| format.is_some());
        Ok(vec![
            row![table; table.id().0, table_type(table), format, location, figures.and_then(|f| f.row_count),
            figures.map(|f| f.file_count), figures.map(|f| f.size_bytes), table.last_changed().0],
        ])
    })
}

fn parameters(binder: &Binder) -> Result<RecordBatch> {
    for_tables(binder, ["db_name", "tbl_name", "param_key", "param_value"], |table| {
        Ok(properties(table).into_iter().map(|(key, value)| row![table; key, value]).collect())
    })
}

fn partitions(binder: &Binder) -> Result<RecordBatch> {
    for_tables(binder, ["db_name", "tbl_name", "part_name"], |table| {
        Ok(table.partitions()?.into_iter().map(|partition| row![table; partition.name]).collect())
    })
}

fn indexes(binder: &Binder) -> Result<RecordBatch> {
    for_tables(binder, ["db_name", "tbl_name", "index_name", "col_names"], |table| {
        let secondary =
            table.definition().indexes.iter().filter(|index| index.id != IndexId::PRIMARY);
        Ok(secondary
            .map(|index| row![table; index.name.clone(), column_list(table, &index.columns)])
            .collect())
    })
}

pub(super) fn transactions(warehouse: &Warehouse) -> Result<RecordBatch> {
    let rows = warehouse.transactions()?.into_iter().map(|txn| {
        let state = if txn.aborted { "ABORTED" } else { "OPEN" };
        [txn.id.to_string(), state.into(), time_text(txn.started), txn.process.to_string()]
    });
    Ok(texts(["txnid", "state", "startedtime", "process"], rows))
}

fn is_about(name: &TableName, table: Option<&Table>) -> bool {
    table.is_none_or(|table| table.name().folded() == name.folded())
}

/// A writer's mark on a table never makes another wait, so each is acquired and shared.
pub(super) fn locks(warehouse: &Warehouse, table: Option<&Table>) -> Result<RecordBatch> {
    let rows =
        warehouse.locks()?.into_iter().filter(|lock| is_about(&lock.table, table)).map(|lock| {
            let TableName { database, table } = lock.table;
            [
                database,
                table,
                "ACQUIRED".into(),
                "SHARED_WRITE".into(),
                lock.transaction.to_string(),
                time_text(lock.since),
                lock.process.to_string(),
            ]
        });
    Ok(texts(
        [
            "database",
            "table",
            "lock_state",
            "lock_type",
            "transaction_id",
            "acquired_at",
            "process",
        ],
        rows,
    ))
}

pub(super) fn compactions(warehouse: &Warehouse, table: Option<&Table>) -> Result<RecordBatch> {
    let rows =
        warehouse.compactions()?.into_iter().filter(|job| is_about(&job.table, table)).map(|job| {
            let kind = format!("{:?}", job.kind).to_uppercase();
            let state = match job.state {
                JobState::Working => "working",
                JobState::Succeeded => "succeeded",
                JobState::Failed => "failed",
            };
            let millis =
                job.ended.map(|ended| (ended - job.started).num_milliseconds().to_string());
            [
                job.id.0.to_string(),
                job.table.database,
                job.table.table,
                job.partition.unwrap_or_default(),
                kind,
                state.into(),
                job.process.to_string(),
                time_text(job.started),
                millis.unwrap_or_default(),
                job.error.unwrap_or_default(),
            ]
        });
    let names = [
        "compactionid",
        "dbname",
        "tabname",
        "partname",
        "type",
        "state",
        "workerid",
        "starttime",
        "duration",
        "errormessage",
    ];
    Ok(texts(names, rows))
}

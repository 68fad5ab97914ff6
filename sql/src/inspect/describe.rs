//! DESCRIBE, in Hive's layout.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use skep::{Partition, Table, TableKind};

use super::definition::{column_list, default_text, format_name, properties, table_type};
use super::{column_row, field_row, texts};
use crate::error::SqlResult;
use crate::plan::Binder;

const COLUMNS: [&str; 3] = ["col_name", "data_type", "comment"];
const BUCKET_BYTES: u64 = 128 << 20;

pub(super) fn columns_of(schema: &Schema) -> RecordBatch {
    texts(COLUMNS, schema.fields().iter().map(|field| field_row(field)))
}

pub(super) fn database(binder: &Binder, name: &str) -> SqlResult<RecordBatch> {
    let database = binder.snapshots.main.database(name)?;
    let location = binder.context.shared.warehouse.database_location(&database.name);
    let properties: Vec<_> =
        database.properties.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let row = [
        database.name,
        database.comment.unwrap_or_default(),
        location.display().to_string(),
        properties.join(", "),
    ];
    Ok(texts(["db_name", "comment", "location", "parameters"], [row]))
}

#[derive(Default)]
struct Report(Vec<[String; 3]>);

impl Report {
    fn section(&mut self, title: &str) {
        self.0.push(Default::default());
        self.fact(title, "");
    }

    fn fact(&mut self, label: &str, value: impl ToString) {
        self.0.push([label.into(), value.to_string(), String::new()]);
    }

    fn pairs(&mut self, label: &str, pairs: impl IntoIterator<Item = (String, String)>) {
        self.fact(label, "");
        self.0.extend(pairs.into_iter().map(|(key, value)| [String::new(), key, value]));
    }
}

pub(super) fn table(
    binder: &Binder,
    table: &Table,
    detailed: bool,
    partition: Option<Partition>,
    column: Option<&str>,
) -> SqlResult<RecordBatch> {
    let definition = table.definition();
    if let Some(column) = column {
        return Ok(texts(COLUMNS, [column_row(definition.column(column)?)]));
    }
    let listed = definition
        .columns()
        .filter(|column| !detailed || !definition.partition_by.contains(&column.id));
    let mut report = Report(listed.map(column_row).collect());
    if !definition.partition_by.is_empty() {
        report.section("# Partition Information");
        report.0.push(["# col_name", "data_type", "comment"].map(String::from));
        report.0.extend(definition.partition_columns().into_iter().map(column_row));
    }
    match partition {
        _ if !detailed => {}
        Some(partition) => {
            report.section("# Detailed Partition Information");
            report.fact("Partition:", &partition.name);
            report.fact("Database:", &table.name().database);
            report.fact("Table:", &table.name().table);
            report.fact("Location:", table.partition_location(&partition.values)?.display());
        }
        None => details(binder, table, &mut report)?,
    }
    Ok(texts(COLUMNS, report.0))
}

fn details(binder: &Binder, table: &Table, report: &mut Report) -> SqlResult<()> {
    let definition = table.definition();
    report.section("# Detailed Table Information");
    report.fact("Database:", &table.name().database);
    if let TableKind::View { query, .. } = &definition.kind {
        report.fact("Table Type:", table_type(table));
        report.pairs("Table Parameters:", properties(table));
        report.section("# View Information");
        report.fact("Original Query:", query);
        return Ok(());
    }
    report.fact("Location:", table.location().display());
    report.fact("Table Type:", table_type(table));
    if binder.snapshots.temporary_table(table.name()).is_some() {
        report.fact("Temporary:", true);
    }
    let (statistics, mut parameters) = (table.statistics()?, properties(table));
    let partitions =
        (!definition.partition_by.is_empty()).then(|| table.partitions()).transpose()?;
    let figures = [
        ("numFiles", Some(statistics.file_count)),
        ("numPartitions", partitions.map(|partitions| partitions.len() as u64)),
        ("numRows", statistics.row_count),
        ("totalSize", Some(statistics.size_bytes)),
    ];
    parameters.extend(
        figures.into_iter().filter_map(|(key, figure)| Some((key.into(), figure?.to_string()))),
    );
    report.pairs("Table Parameters:", parameters);

    report.section("# Storage Information");
    report.fact("Format:", format_name(table).unwrap_or_default());
    report.fact(
        "Num Buckets:",
        definition.bucketing.as_ref().map_or(-1, |bucketing| i32::from(bucketing.count)),
    );
    let hashed =
        definition.bucketing.as_ref().map(|bucketing| column_list(table, &bucketing.columns));
    report.fact("Bucket Columns:", format_args!("[{}]", hashed.unwrap_or_default()));
    report.fact(
        "Suggested Buckets:",
        statistics.size_bytes.div_ceil(BUCKET_BYTES).next_power_of_two(),
    );
    if !definition.serde_properties.is_empty() {
        let escaped = definition
            .serde_properties
            .iter()
            .map(|(key, value)| (key.clone(), value.escape_debug().to_string()));
        report.pairs("Storage Desc Params:", escaped);
    }

    let mut constraints = Report::default();
    for index in &definition.indexes {
        let label = if index.id == skep::IndexId::PRIMARY {
            "Primary Key:".into()
        } else {
            format!("Index {}:", index.name)
        };
        constraints.fact(&label, column_list(table, &index.columns));
    }
    for column in definition.columns() {
        if !column.nullable {
            constraints.fact("Not Null:", &column.name);
        }
        constraints.0.extend(
            default_text(column)?.map(|default| ["Default:".into(), column.name.clone(), default]),
        );
    }
    if !constraints.0.is_empty() {
        report.section("# Constraints");
        report.0.extend(constraints.0);
    }
    Ok(())
}

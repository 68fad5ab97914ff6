//! A table's definition, written back as the SQL that makes it.

use datafusion::arrow::array::AsArray;
use skep::{
    Column, ColumnDefault, ColumnId, DatabaseDefinition, FileFormat, IndexId, Properties, Result,
    Table, TableKind, Type, Value,
};

use crate::functions::to_text;
use crate::plan::POSITIONAL_VIEW;
use crate::quote_name;
use crate::syntax::quote_text;

pub(super) fn column_list(table: &Table, ids: &[ColumnId]) -> String {
    let names: Vec<_> = table
        .definition()
        .columns_by_id(ids)
        .iter()
        .map(|column| quote_name(&column.name))
        .collect();
    names.join(", ")
}

pub(super) fn table_type(table: &Table) -> &'static str {
    match table.definition().kind {
        TableKind::Transactional | TableKind::Plain(_) => "MANAGED_TABLE",
        TableKind::External(_) => "EXTERNAL_TABLE",
        TableKind::View { .. } => "VIRTUAL_VIEW",
    }
}

pub(super) fn format_name(table: &Table) -> Option<&'static str> {
    Some(match table.definition().kind {
        TableKind::View { .. } => return None,
        TableKind::Plain(FileFormat::Parquet) | TableKind::External(FileFormat::Parquet) => {
            "PARQUET"
        }
        TableKind::Transactional
        | TableKind::Plain(FileFormat::Orc)
        | TableKind::External(FileFormat::Orc) => "ORC",
        TableKind::Plain(_) | TableKind::External(_) => "TEXTFILE",
    })
}

/// The stored properties, and those by which Hive tells the kinds of table apart.
pub(super) fn properties(table: &Table) -> Properties {
    let definition = table.definition();
    let mut properties = definition.properties.clone();
    properties.remove(POSITIONAL_VIEW);
    let kind = match definition.kind {
        TableKind::Transactional => Some(("transactional", "true")),
        TableKind::Plain(_) => Some(("transactional", "false")),
        TableKind::External(_) => Some(("EXTERNAL", "TRUE")),
        TableKind::View { .. } => None,
    };
    let comment = definition.comment.as_deref().map(|comment| ("comment", comment));
    properties
        .extend(kind.into_iter().chain(comment).map(|(key, value)| (key.into(), value.into())));
    properties
}

pub(super) fn default_text(column: &Column) -> Result<Option<String>> {
    Ok(Some(match &column.default {
        None | Some(ColumnDefault::Value(Value::Null)) => return Ok(None),
        Some(ColumnDefault::CurrentDate) => "CURRENT_DATE".into(),
        Some(ColumnDefault::CurrentTimestamp) => "CURRENT_TIMESTAMP".into(),
        Some(ColumnDefault::Value(Value::Binary(bytes))) => {
            format!("X'{}'", bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
        }
        Some(ColumnDefault::Value(value)) => {
            let text = to_text(&value.to_array(&column.data_type, 1)?)?;
            let text = text.as_string::<i32>().value(0);
            let is_bare = column.data_type == Type::Boolean
                || column.data_type.to_arrow().is_numeric() && !text.contains(char::is_alphabetic);
            if is_bare { text.into() } else { quote_text(text) }
        }
    }))
}

fn column_text(column: &Column) -> Result<String> {
    let mut text = format!("{} {}", quote_name(&column.name), column.data_type);
    text.extend((!column.nullable).then_some(" NOT NULL"));
    text.extend(default_text(column)?.map(|default| format!(" DEFAULT {default}")));
    text.extend(comment_text(column.comment.as_deref()));
    Ok(text)
}

fn comment_text(comment: Option<&str>) -> Option<String> {
    comment.map(|comment| format!(" COMMENT {}", quote_text(comment)))
}

fn block(items: impl IntoIterator<Item = String>) -> String {
    format!("(\n  {}\n)", items.into_iter().collect::<Vec<_>>().join(",\n  "))
}

fn pairs(properties: &Properties) -> String {
    block(
        properties.iter().map(|(key, value)| format!("{}={}", quote_text(key), quote_text(value))),
    )
}

pub(super) fn create_statement(table: &Table, is_temporary: bool) -> Result<String> {
    let definition = table.definition();
    let name =
        format!("{}.{}", quote_name(&table.name().database), quote_name(&table.name().table));
    let name = name.strip_prefix("default.").unwrap_or(&name);
    let mut properties = properties(table);
    properties.retain(|key, _| key != "comment" && key != "EXTERNAL");
    let comment =
        comment_text(definition.comment.as_deref()).map(|text| text.trim_start().to_owned());
    let properties =
        (!properties.is_empty()).then(|| format!("TBLPROPERTIES {}", pairs(&properties)));
    if let TableKind::View { query, .. } = &definition.kind {
        let columns = definition.columns().map(|column| {
            quote_name(&column.name) + &comment_text(column.comment.as_deref()).unwrap_or_default()
        });
        let columns = definition.property(POSITIONAL_VIEW).map(|_| format!(" {}", block(columns)));
        let head = format!("CREATE VIEW {name}{}", columns.unwrap_or_default());
        return Ok([Some(head), comment, properties, Some(format!("AS {query}"))]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("\n"));
    }

    // Hive declares partition columns apart, which puts them last. Elsewhere they are only named.
    let (all, keys) = (definition.columns().collect::<Vec<_>>(), definition.partition_columns());
    let listed = all.strip_suffix(&keys[..]).unwrap_or(&all);
    let mut elements =
        listed.iter().map(|column| column_text(column)).collect::<Result<Vec<_>>>()?;
    elements.extend(
        definition
            .primary_key()
            .map(|key| format!("PRIMARY KEY ({})", column_list(table, &key.columns))),
    );
    let partitions = match listed.len() < all.len() {
        true => {
            keys.iter().map(|column| column_text(column)).collect::<Result<Vec<_>>>()?.join(", ")
        }
        false => column_list(table, &definition.partition_by),
    };
    let temporary = if is_temporary { "TEMPORARY " } else { "" };
    let external = if matches!(definition.kind, TableKind::External(_)) { "EXTERNAL " } else { "" };
    let row_format = match definition.kind {
        TableKind::Plain(FileFormat::OpenCsv) | TableKind::External(FileFormat::OpenCsv) => {
            Some("SERDE 'org.apache.hadoop.hive.serde2.OpenCSVSerde'")
        }
        _ => (!definition.serde_properties.is_empty())
            .then_some("SERDE 'org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe'"),
    };
    let clauses = [
        Some(format!("CREATE {temporary}{external}TABLE {name} {}", block(elements))),
        comment,
        (!keys.is_empty()).then(|| format!("PARTITIONED BY ({partitions})")),
        definition.bucketing.as_ref().map(|by| {
            format!("CLUSTERED BY ({}) INTO {} BUCKETS", column_list(table, &by.columns), by.count)
        }),
        row_format.map(|serde| format!("ROW FORMAT {serde}")),
        (!definition.serde_properties.is_empty())
            .then(|| format!("WITH SERDEPROPERTIES {}", pairs(&definition.serde_properties))),
        format_name(table).map(|format| format!("STORED AS {format}")),
        (!external.is_empty())
            .then(|| format!("LOCATION {}", quote_text(&table.location().to_string_lossy()))),
        properties,
    ];
    let mut statement = clauses.into_iter().flatten().collect::<Vec<_>>().join("\n");
    for index in definition.indexes.iter().filter(|index| index.id != IndexId::PRIMARY) {
        statement += &format!(
            ";\nCREATE INDEX {} ON {name} ({})",
            quote_name(&index.name),
            column_list(table, &index.columns)
        );
    }
    Ok(statement)
}

pub(super) fn database_statement(database: &DatabaseDefinition) -> String {
    let mut text = format!("CREATE DATABASE {}", quote_name(&database.name));
    text.extend(comment_text(database.comment.as_deref()));
    if !database.properties.is_empty() {
        text += &format!("\nWITH DBPROPERTIES {}", pairs(&database.properties));
    }
    text
}

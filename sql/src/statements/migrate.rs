//! Statements that move whole tables between Skep and Hive.

use datafusion::common::TableReference;
use skep::{
    Column, Error, ExportOptions, Field, FileFormat, FileSource, Result, Table, TableDefinition,
    TableKind, Transaction, WriteCounts, exported_definition, same_name,
};

use super::existing;
use super::insert::selected;
use crate::error::{SqlResult, counted};
use crate::plan::Binder;
use crate::scan::Origin;
use crate::syntax::{Import, Layout, Matching};

/// What Hive's metastore records about its own files.
const HIVE_BOOKKEEPING: [&str; 11] = [
    "bucketing_version",
    "COLUMN_STATS_ACCURATE",
    "last_modified_by",
    "last_modified_time",
    "numFiles",
    "numFilesErasureCoded",
    "numRows",
    "rawDataSize",
    "totalSize",
    "transactional_properties",
    "transient_lastDdlTime",
];

/// Makes a managed table that Hive's SHOW CREATE TABLE printed into one of Skep's own. Its LOCATION
/// holds Hive's files, which Skep must neither change nor drop. Gives the kind of an insert-only
/// table, whose format only says how to read those files.
pub(super) fn adopt(
    binder: &Binder,
    layout: &Layout,
    definition: &mut TableDefinition,
) -> Result<Option<TableKind>> {
    if let Some(location) = definition.location.take() {
        binder.context.note(format!(
            "left out the LOCATION `{}`, which is Hive's; IMPORT TABLE copies its rows",
            location.display()
        ));
    }
    let properties = definition.property("transactional_properties");
    let is_insert_only = properties.is_some_and(|value| same_name(value, "insert_only"));
    if is_insert_only && layout.format == Some(FileFormat::OpenCsv) {
        return Err(Error::unsupported(
            "an insert-only table of OpenCSVSerde cannot be imported; \
             in Hive, copy it to a table that is STORED AS ORC",
        ));
    }
    let is_hives = |key: &str| HIVE_BOOKKEEPING.iter().any(|own| same_name(own, key));
    definition.properties.retain(|key, _| !is_hives(key));
    if is_insert_only {
        definition.properties.retain(|key, _| !same_name(key, "transactional"));
        binder.context.note("made the insert-only table a full transactional one, in ORC");
    }
    Ok(is_insert_only.then_some(TableKind::Transactional))
}

/// Copies the rows of an export or a Hive ACID directory into a table, made if there is none.
pub(super) fn import(
    binder: &Binder,
    txn: &mut Transaction,
    import: &Import,
) -> SqlResult<WriteCounts> {
    let (warehouse, name) = (&binder.context.shared.warehouse, binder.name(&import.table));
    let (directory, write_ids) = (&import.directory, import.write_ids.as_deref());
    let exported = exported_definition(warehouse, directory)?;
    // An export's names are those of its snapshot, so they can be relied on.
    let matching = import.matching.or(exported.as_ref().map(|_| Matching::ByName));
    let files = match (existing(binder, &import.table, true)?, exported) {
        (Some(table), _) => {
            FileSource::acid_for(warehouse, directory, write_ids, table.definition())?
        }
        (None, Some(definition)) => {
            txn.create_table(&name, definition.clone())?;
            FileSource::acid_for(warehouse, directory, write_ids, &definition)?
        }
        (None, None) => {
            let files = FileSource::acid(warehouse, directory, write_ids)?;
            txn.create_table(&name, definition_of(&files)?)?;
            Some(files)
        }
    };
    let Some(files) = files else {
        binder.context.note(format!("`{directory}` holds no data file"));
        return Ok(WriteCounts::default());
    };
    files.notes().iter().for_each(|note| binder.context.note(note));
    let table = txn.snapshot().table(&name)?;
    let columns = destinations(binder, &files, table.definition(), matching)?;
    let plan = binder.scan(TableReference::bare("imported"), "", Origin::Files(files), None)?;
    Ok(txn.table(&name)?.insert(selected(binder, &table, &columns, plan)?)?)
}

/// As much of a table as its files and directories tell.
fn definition_of(files: &FileSource) -> Result<TableDefinition> {
    let column = |field: &Field| Column::new(&field.name, field.data_type.clone());
    TableDefinition::new(files.fields().iter().map(column))
        .partitioned_by(files.partition_fields().iter().map(|field| &field.name))
}

/// The column that each field of `files` goes into. Directories always go by name.
fn destinations<'a>(
    binder: &Binder,
    files: &FileSource,
    table: &'a TableDefinition,
    matching: Option<Matching>,
) -> Result<Vec<&'a Column>> {
    let by_name = |fields: &[Field]| -> Result<_> {
        Ok(table.columns_by_id(&table.column_ids(fields.iter().map(|field| &field.name))?))
    };
    let keys = by_name(files.partition_fields())?;
    let stored = &files.fields()[..files.fields().len() - keys.len()];
    let others: Vec<_> = table.columns().filter(|column| !keys.contains(column)).collect();
    if stored.len() > others.len() {
        return Err(Error::invalid(format!(
            "the files have {}, and the table has room for {}; add the others, \
             or pick some with INSERT … SELECT … FROM read_acid(…)",
            counted(stored.len(), "column"),
            others.len()
        )));
    }
    let columns = match matching.map_or_else(|| evident_matching(stored, &others), Ok)? {
        Matching::ByName => by_name(stored)?,
        Matching::ByPosition => others[..stored.len()].to_vec(),
    };
    for (field, column) in stored.iter().zip(&columns) {
        if !skep::is_unnamed(&field.name) && !same_name(&field.name, &column.name) {
            binder.context.note(format!("took the files' `{}` for `{}`", field.name, column.name));
        }
    }
    Ok([columns, keys].concat())
}

/// Files keep the names that their columns had, and Hive matches them by position. A table that was
/// written by hand may have another order. Where either could be meant, the user must say.
fn evident_matching(stored: &[Field], columns: &[&Column]) -> Result<Matching> {
    let place = |field: &Field| columns.iter().position(|c| same_name(&c.name, &field.name));
    let places: Vec<_> = stored.iter().map(place).collect();
    let has_moved = places.iter().enumerate().any(|(at, place)| place.is_some_and(|to| to != at));
    let is_related = places.iter().any(Option::is_some)
        || stored.iter().all(|field| skep::is_unnamed(&field.name));
    if !has_moved && is_related {
        return Ok(Matching::ByPosition);
    }
    // What a rename leaves, when a new column then takes the old name.
    let may_be_renamed = places.iter().flatten().any(|place| *place >= stored.len())
        && stored.iter().zip(columns).all(|(field, column)| field.data_type == column.data_type);
    if places.iter().all(Option::is_some) && !may_be_renamed {
        return Ok(Matching::ByName);
    }
    let in_files: Vec<_> = stored.iter().map(|field| field.name.as_str()).collect();
    let in_table: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
    Err(Error::invalid(format!(
        "the files have the columns ({}), and the table ({}); end the statement with BY POSITION, \
         which is how Hive matches them, or with BY NAME",
        in_files.join(", "),
        in_table.join(", ")
    )))
}

pub(super) fn export(
    binder: &Binder,
    table: &Table,
    directory: &str,
    overwrite: bool,
) -> SqlResult<WriteCounts> {
    let (context, progress) = (&binder.context, &binder.context.scan.progress);
    let options = ExportOptions { overwrite, cancel: context.cancel.clone(), ..Default::default() };
    let exported = table.export(directory, &options, |row_count| progress.wrote(row_count))?;
    exported.notes.iter().for_each(|note| context.note(note));
    Ok(WriteCounts { inserted: exported.row_count, ..WriteCounts::default() })
}

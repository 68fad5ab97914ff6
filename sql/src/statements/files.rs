//! Statements that move rows between tables and the user's files.

use datafusion::common::TableReference;
use skep::{
    Batches, Column, Error, ExportFormat, ExportOptions, FileSource, LoadData, Repair, Table,
    TableDefinition, Transaction, WriteCounts, export,
};

use super::existing;
use super::insert::selected;
use super::partition::static_keys;
use crate::error::{SqlResult, counted};
use crate::plan::Binder;
use crate::scan::Origin;
use crate::syntax::{Copy, Load, TableRef};

pub(super) fn load(binder: &Binder, txn: &mut Transaction, load: &Load) -> SqlResult<WriteCounts> {
    let table = binder.table(&load.table)?;
    let keys = static_keys(binder, &table, &load.partition)?.into_iter();
    let partition = keys.map(|(column, _, value)| (column.name.clone(), value)).collect();
    let data = LoadData {
        path: load.path.clone().into(),
        local: load.local,
        overwrite: load.overwrite,
        partition,
    };
    let loaded = txn.table(table.name())?.load(data)?;
    loaded.notes.iter().for_each(|note| binder.context.note(note));
    Ok(loaded.counts)
}

pub(super) fn repair(
    binder: &Binder,
    txn: &mut Transaction,
    table: &Table,
    add: bool,
    drop: bool,
) -> SqlResult<()> {
    let report = txn.table(table.name())?.repair(Repair { add, drop })?;
    let new = if add { "added" } else { "found, but did not add," };
    let gone = if drop { "dropped" } else { "found no directory for" };
    for (verb, names) in [(new, report.unregistered), (gone, report.missing)] {
        if let Some(first) = names.first() {
            let more = if names.len() > 1 { ", …" } else { "" };
            binder
                .context
                .note(format!("{verb} {}: {first}{more}", counted(names.len(), "partition")));
        }
    }
    Ok(())
}

pub(crate) fn copy(binder: &Binder, copy: Copy) -> SqlResult<WriteCounts> {
    let format = copy.format.map(|name| match name.to_uppercase().as_str() {
        "ORC" => Ok(ExportFormat::Orc),
        "PARQUET" => Ok(ExportFormat::Parquet),
        "CSV" => Ok(ExportFormat::Csv),
        "TSV" => Ok(ExportFormat::Tsv),
        "JSON" | "JSONL" | "JSONFILE" => Ok(ExportFormat::Json),
        "TEXT" | "TEXTFILE" => Ok(ExportFormat::Text),
        _ => Err(Error::unsupported(format!(
            "COPY writes ORC, PARQUET, CSV, TSV, JSON or TEXTFILE, not {name}"
        ))),
    });
    let cancel = binder.context.cancel.clone();
    let options = ExportOptions {
        format: format.transpose()?,
        partition_by: copy.partition_by,
        overwrite: copy.overwrite,
        cancel,
    };
    let plan = binder.query(copy.query)?;
    let names = binder.column_names(&plan, false);
    write_out(binder, binder.rows(plan, names)?.read()?, &copy.path, options)
}

fn write_out(
    binder: &Binder,
    rows: Batches,
    path: &str,
    options: ExportOptions,
) -> SqlResult<WriteCounts> {
    let (schema, progress) = (rows.schema(), binder.context.scan.progress.clone());
    let counted = rows
        .inspect(move |batch| progress.wrote(batch.as_ref().map_or(0, |batch| batch.num_rows())));
    let inserted =
        export(&binder.context.shared.warehouse, Batches::new(schema, counted), path, options)?;
    Ok(WriteCounts { inserted, ..WriteCounts::default() })
}

/// Copies the rows of a Hive ACID directory into a table, which is made if there is none.
pub(super) fn import(
    binder: &Binder,
    txn: &mut Transaction,
    table: &TableRef,
    directory: &str,
    write_ids: Option<&str>,
) -> SqlResult<WriteCounts> {
    let files = FileSource::acid(&binder.context.shared.warehouse, directory, write_ids)?;
    files.notes().iter().for_each(|note| binder.context.note(note));
    let name = binder.name(table);
    if existing(binder, table, true)?.is_none() {
        let columns =
            files.fields().iter().map(|field| Column::new(&field.name, field.data_type.clone()));
        txn.create_table(&name, TableDefinition::new(columns))?;
    }
    let table = txn.snapshot().table(&name)?;
    let definition = table.definition();
    let columns = definition
        .columns_by_id(&definition.column_ids(files.fields().iter().map(|field| &field.name))?);
    let plan = binder.scan(TableReference::bare("imported"), "", Origin::Files(files), None)?;
    Ok(txn.table(&name)?.insert(selected(binder, &table, &columns, plan)?)?)
}

/// Writes a table as ORC files in Hive's partition directories.
pub(super) fn export_table(
    binder: &Binder,
    table: &Table,
    directory: &str,
    overwrite: bool,
) -> SqlResult<WriteCounts> {
    let partition_by =
        table.definition().partition_columns().iter().map(|column| column.name.clone()).collect();
    let options = ExportOptions {
        format: Some(ExportFormat::Orc),
        partition_by,
        overwrite,
        cancel: binder.context.cancel.clone(),
    };
    write_out(
        binder,
        table.scan().run()?,
        &format!("{}/", directory.trim_end_matches('/')),
        options,
    )
}

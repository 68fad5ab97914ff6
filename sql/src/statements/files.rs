//! Statements that move rows between tables and the user's files.

use skep::{
    Batches, Error, ExportFormat, ExportOptions, LoadData, Repair, Table, Transaction, WriteCounts,
    export,
};

use super::partition::static_keys;
use crate::error::{SqlResult, counted};
use crate::plan::Binder;
use crate::syntax::{Copy, Load};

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
        text_properties: copy.text_properties,
        partition_by: copy.partition_by,
        overwrite: copy.overwrite,
        cancel,
    };
    let plan = binder.query(copy.query)?;
    let names = binder.column_names(&plan, false);
    let rows = binder.rows(plan, names)?.read()?;
    let (schema, progress) = (rows.schema(), binder.context.scan.progress.clone());
    let counted = rows
        .inspect(move |batch| progress.wrote(batch.as_ref().map_or(0, |batch| batch.num_rows())));
    let inserted = export(
        &binder.context.shared.warehouse,
        Batches::new(schema, counted),
        &copy.path,
        options,
    )?;
    Ok(WriteCounts { inserted, ..WriteCounts::default() })
}

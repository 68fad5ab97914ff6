//! Hands a table over: `EXPORT TABLE`, and the script by which Hive reads a table's own directory.
//!
//! An export is one snapshot, laid out as the files that Hive calls originals. They are plain ORC to
//! any reader, and to Hive they are a transactional table that needs no write id.

use std::path::Path;

use skep_format::Batches;
use skep_format::hive::{Contents, LAST_ATTACHABLE_WRITE_ID, hive_script, plain_file_name};
use skep_format::orc::{Codec, WriteOptions};
use skep_storage::write_file;
use skep_table::Source;
use skep_txn::FileKind;
use skep_types::{Column, Error, Field, Result, TableDefinition, TableKind, fold_name, same_name};

use super::export::whole_path;
use super::file_writer::FileWriter;
use super::target::{DEFINITION_FILE, SCRIPT_FILE, Target};
use super::{DirectoryLayout, DirectoryWriter, Encoding, ExportOptions, FileSlot};
use crate::locations::without_scheme;
use crate::{Table, Warehouse};

/// What [`Table::export`] did.
#[derive(Clone, Debug)]
pub struct Exported {
    /// The rows that it wrote.
    pub row_count: u64,
    /// What the user should know, in words.
    pub notes: Vec<String>,
}

impl Table {
    /// Writes its rows to `directory` as ORC, in its partitions and buckets, with its definition and
    /// a script for Hive. Of `options`, only `overwrite` and `cancel` apply. `wrote` is told the
    /// number of rows in each batch.
    pub fn export(
        &self,
        directory: impl AsRef<Path>,
        options: &ExportOptions,
        wrote: impl FnMut(usize),
    ) -> Result<Exported> {
        let definition = as_transactional(self.definition())?;
        let script = hive_script(&self.name().table, &definition, Contents::Originals);
        let notes = script.as_ref().err().map(|error| format!("wrote no {SCRIPT_FILE}: {error}"));
        let columns = definition.file_columns().chain(definition.partition_columns());
        let rows = self.scan().columns(columns.map(|column| &column.name)).run()?;
        let rows = rows.until_cancelled(options.cancel.clone());

        let target = Target::claim(&self.warehouse, directory.as_ref(), options.overwrite)?;
        let (host, staged) = (self.warehouse.host(), target.staged());
        let row_count = write_rows(&self.warehouse, &definition, rows, &staged, wrote)?;
        let json = serde_json::to_vec_pretty(&definition).expect("a definition is JSON");
        write_file(&*host, &staged.join(DEFINITION_FILE), &json)?;
        if let Ok(script) = script {
            write_file(&*host, &staged.join(SCRIPT_FILE), script.as_bytes())?;
        }
        target.publish(&options.cancel)?;
        Ok(Exported { row_count, notes: Vec::from_iter(notes) })
    }

    /// The HiveQL by which Hive reads a copy of its directory, taken after the warehouse is closed.
    /// It is refused if Hive would not see the rows that Skep does.
    pub fn hive_script(&self) -> Result<String> {
        let (view, name) = (self.transactional("handed to Hive")?, self.name());
        let columns: Vec<_> = self.definition().file_columns().collect();
        for partition in view.partitions()? {
            let files = view.committed_files(Some(&partition.name))?;
            if files.iter().any(|file| file.entry.high > LAST_ATTACHABLE_WRITE_ID) {
                return Err(Error::unsupported(format!(
                    "`{name}` has write ids above {LAST_ATTACHABLE_WRITE_ID}, which no statement \
                     makes Hive see; use EXPORT TABLE"
                )));
            }
            for source in view.partition(partition)?.sources.iter().filter(|s| !is_history(s)) {
                let rows = source.inserts(&view.store)?;
                if let Some(reason) =
                    misreading(&columns, rows.fields()).filter(|_| rows.row_count() > 0)
                {
                    return Err(Error::unsupported(format!(
                        "{reason}; run ALTER TABLE {name} COMPACT 'rebalance', or use EXPORT TABLE"
                    )));
                }
            }
        }
        hive_script(&name.table, self.definition(), Contents::Events)
    }
}

/// Why Hive would misread rows that were stored as `fields`, now that the table has `columns`.
fn misreading(columns: &[&Column], fields: &[Field]) -> Option<String> {
    let mut live = columns.iter().enumerate().filter(|(_, column)| !column.dropped);
    live.find_map(|(position, Column { name, initial_value, .. })| {
        if position >= fields.len() && !initial_value.is_null() {
            return Some(format!(
                "Hive would give NULL, and not the default, in rows older than `{name}`"
            ));
        }
        // It reads values by position, but looks up statistics by name.
        let namesake = fields.iter().position(|field| same_name(&field.name, name));
        namesake.filter(|other| *other != position).map(|_| {
            format!("Hive 3 would filter `{name}` by the column that had this name before")
        })
    })
}

fn is_history(source: &Source) -> bool {
    matches!(source, Source::File(file) if matches!(file.entry.kind, FileKind::History(_)))
}

/// The definition of the table that was exported to `directory`, if it is an export.
pub fn exported_definition(
    warehouse: &Warehouse,
    directory: impl AsRef<Path>,
) -> Result<Option<TableDefinition>> {
    let directory = without_scheme(directory.as_ref());
    let (storage, path) = (warehouse.storage_for(directory), directory.join(DEFINITION_FILE));
    if !storage.stat(directory)?.is_some_and(|entry| entry.is_dir) || storage.stat(&path)?.is_none()
    {
        return Ok(None);
    }
    let definition =
        serde_json::from_slice(&storage.open(&path)?.read_all()?).map_err(|error| {
            Error::corrupt(format!(
                "`{}` is damaged ({error}); remove it to import the columns alone",
                path.display()
            ))
        })?;
    // Whoever wrote the file, it can name no location.
    as_transactional(&definition).map(Some)
}

fn as_transactional(definition: &TableDefinition) -> Result<TableDefinition> {
    let mut copy = definition.like()?;
    copy.comment.clone_from(&definition.comment);
    if !copy.is_transactional() {
        copy.kind = TableKind::Transactional;
        copy.serde_properties.clear();
        copy.properties.retain(|key, _| fold_name(key).starts_with("orc."));
    }
    Ok(copy)
}

/// `rows` have the files' columns, and then the partition columns.
fn write_rows(
    warehouse: &Warehouse,
    definition: &TableDefinition,
    rows: Batches,
    directory: &Path,
    mut wrote: impl FnMut(usize),
) -> Result<u64> {
    let mut orc = WriteOptions::from_properties(&definition.properties, warehouse.pool().clone())?;
    if definition.property("orc.compress").is_none() {
        // Hive 3 cannot read zstd.
        orc.codec = Codec::Zlib;
    }
    let (encoding, pool) = (Encoding::Orc(orc), warehouse.pool());
    let fields: Vec<Field> = definition.file_columns().map(Column::field).collect();
    let create = |slot: FileSlot| {
        let name = plain_file_name(slot.bucket, slot.number);
        warehouse.host().create(&directory.join(whole_path(slot.partition)?).join(name))
    };
    let layout = DirectoryLayout::of_table(definition, fields.clone(), encoding.clone());
    let mut writer = DirectoryWriter::new(layout, warehouse.memory_limit(), pool, &create);
    let mut row_count = 0;
    for batch in rows {
        let batch = batch?;
        writer.write(&batch)?;
        wrote(batch.num_rows());
        row_count += batch.num_rows() as u64;
    }
    writer.finish()?;
    if row_count == 0 && definition.partition_by.is_empty() {
        // A reader of the files alone still learns the columns.
        let file = create(FileSlot { partition: "", bucket: 0, number: 0 })?;
        FileWriter::new(file, &fields, &encoding, pool)?.finish()?;
    }
    Ok(row_count)
}

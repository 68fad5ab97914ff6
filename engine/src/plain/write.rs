//! Inserts into and overwrites a plain or external table.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::Arc;

use arrow::array::new_null_array;
use parking_lot::Mutex;
use skep_format::hive::plain_file_name;
use skep_format::hive::{ListedFile, partition_name, partition_path};
use skep_format::orc::WriteOptions;
use skep_format::text::{Packing, TextFormat};
use skep_format::{Batches, batch_of};
use skep_txn::WriteCounts;
use skep_types::{Error, FileFormat, Result, arrow_schema};

use super::columns::stored_fields;
use super::file_format;
use super::publish::while_settled;
use super::staging::Provisional;
use super::work::{FileWork, StagedFile};
use crate::files::{DirectoryLayout, DirectoryWriter, Encoding, FileSlot};
use crate::locations::{Places, is_in_other_warehouse, resolve};
use crate::write::{fitted, overwritten_scope};
use crate::{Overwrite, Table, TableWriter, Transaction};

/// A file in a staging directory, with its partition and the name that it would like there.
pub(super) struct NewFile {
    pub number: usize,
    pub partition: String,
    pub name: String,
}

/// Adds rows, after replacing what `overwrite` says.
pub(crate) fn write(
    writer: &mut TableWriter<'_>,
    data: Batches,
    overwrite: Option<Overwrite>,
) -> Result<WriteCounts> {
    let table = writer.table();
    let (warehouse, definition) = (&table.warehouse, table.definition());
    if overwrite.is_some() {
        refuse_if_shared(writer.txn, &table)?;
    }
    let staging = Provisional::staging(writer.txn, &table.location())?;
    let (storage, files) = (warehouse.storage_for(&staging.path), Mutex::new(Vec::new()));
    let create = |slot: FileSlot| {
        let (mut files, name) = (files.lock(), plain_file_name(slot.bucket, 0));
        let number = files.len();
        files.push(NewFile { number, partition: slot.partition.into(), name });
        storage.create(&staging.path.join(number.to_string()))
    };
    let layout = layout(&table)?;
    let schema = arrow_schema(&[&layout.file_fields[..], &layout.partition_fields].concat());
    let columns = definition.file_columns().chain(definition.partition_columns());
    let sources: Vec<_> =
        columns.map(|column| definition.columns().position(|seen| seen.id == column.id)).collect();

    let mut output =
        DirectoryWriter::new(layout, warehouse.memory_limit(), warehouse.pool(), create);
    let mut counts = WriteCounts::default();
    for batch in fitted(&table, data.until_cancelled(writer.txn.options.cancel.clone()))? {
        let batch = batch?;
        let arrays = sources.iter().zip(schema.fields()).map(|(source, field)| match source {
            Some(position) => batch.column(*position).clone(),
            None => new_null_array(field.data_type(), batch.num_rows()),
        });
        output.write(&batch_of(schema.clone(), arrays.collect(), batch.num_rows())?)?;
        counts.inserted += batch.num_rows() as u64;
    }
    output.finish()?;
    add_files(writer.txn, &table, &staging, files.into_inner(), overwrite)?;
    Ok(counts)
}

fn layout(table: &Table) -> Result<DirectoryLayout> {
    let definition = table.definition();
    let encoding = match file_format(definition) {
        Some(FileFormat::Orc) => Encoding::Orc(WriteOptions::from_properties(
            &definition.properties,
            table.warehouse.pool().clone(),
        )?),
        Some(FileFormat::Parquet) => Encoding::parquet(definition.property("parquet.compression"))?,
        _ => Encoding::Text(TextFormat::of_table(definition)?, Packing::None),
    };
    Ok(DirectoryLayout::of_table(definition, stored_fields(definition), encoding))
}

/// Makes finished `files` part of the table, in place of what `overwrite` says.
pub(super) fn add_files(
    txn: &mut Transaction,
    table: &Table,
    staging: &Arc<Provisional>,
    files: Vec<NewFile>,
    overwrite: Option<Overwrite>,
) -> Result<()> {
    let (location, storage) = (table.location(), table.warehouse.storage_for(&staging.path));
    let written: BTreeSet<String> = files.iter().map(|file| file.partition.clone()).collect();
    if let Some(overwrite) = overwrite {
        let scope = overwritten_scope(table, overwrite)?
            .including(table, written.iter().cloned().chain(aliases(table, &written)?))?;
        for partition in &scope.partitions {
            if !remove_files(txn, table, &location.join(partition_path(partition)))? {
                return Err(Error::invalid(format!(
                    "some files of `{}` lie behind a link or in another warehouse, so they were not replaced; \
                     remove them yourself",
                    table.name()
                )));
            }
        }
        txn.table_work(table)?.own_mut().overwrite(scope);
    }
    for partition in &written {
        txn.table_work(table)?.extend_partition(partition)?;
    }
    let work = FileWork::of(txn);
    work.locations.insert(location.clone());
    for NewFile { number, partition, name } in files {
        let path = staging.path.join(number.to_string());
        let size_bytes = storage.stat(&path)?.map_or(0, |entry| entry.size_bytes);
        let staged =
            StagedFile { file: ListedFile { path, size_bytes }, name, staging: staging.clone() };
        work.added.entry(location.join(partition_path(&partition))).or_default().push(staged);
    }
    Ok(())
}

/// The partitions that another tool spelled otherwise, as `month=01`, but that equal one of `names`.
fn aliases(table: &Table, names: &BTreeSet<String>) -> Result<Vec<String>> {
    let (fields, mut aliases) = (table.view.partition_fields(), Vec::new());
    for partition in
        table.view.partitions()?.iter().filter(|partition| !names.contains(&partition.name))
    {
        if names.contains(&partition_name(&fields, &partition.values)?) {
            aliases.push(partition.name.clone());
        }
    }
    Ok(aliases)
}

pub(super) fn refuse_if_shared(txn: &Transaction, table: &Table) -> Result<()> {
    match Places::of(&txn.snapshot)?.sharing(table) {
        None => Ok(()),
        Some(other) => Err(Error::invalid(format!(
            "`{}` shares its location with {other}, whose rows would go too; drop one of the tables first",
            table.name()
        ))),
    }
}

/// Has the files in a directory of `table` removed. Says whether that is all of them, which it is
/// not if a link leads elsewhere, or they are another warehouse's.
pub(super) fn remove_files(txn: &mut Transaction, table: &Table, directory: &Path) -> Result<bool> {
    let files =
        while_settled(&table.warehouse, || txn.snapshot.work.files.published(table, directory))?;
    let parents: HashSet<&Path> = files.iter().filter_map(|file| file.path.parent()).collect();
    let linked: HashSet<&Path> = parents
        .into_iter()
        .filter(|parent| {
            resolve(parent) != *parent || is_in_other_warehouse(&table.warehouse, parent)
        })
        .collect();
    let own = files
        .iter()
        .filter(|file| file.path.parent().is_some_and(|parent| !linked.contains(parent)));
    let work = FileWork::of(txn);
    work.locations.insert(table.location());
    work.removed.extend(own.map(|file| file.path.clone()));
    work.unstage(directory);
    Ok(linked.is_empty())
}

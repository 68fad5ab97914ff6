//! Scans a plain or external table.

use std::sync::Arc;

use skep_format::Split;
use skep_format::acid::{Origin, Partition, RowScan};
use skep_format::hive::{ListedFile, partition_path};
use skep_format::text::{TextFile, TextFormat};
use skep_storage::ReadFile;
use skep_table::TableStatistics;
use skep_types::{Error, FileFormat, Predicate, Result, TableDefinition, TableKind};

use super::columns::{positions, stored_fields};
use super::publish::while_settled;
use super::{file_format, matches_by_name};
use crate::Table;
use crate::files::DataFile;
use crate::locations::refuse_own_file;

fn files_of(table: &Table, partition: &Partition) -> Result<Vec<ListedFile>> {
    let directory = table.location().join(partition_path(&partition.name));
    let mut files = table.files.published(table, &directory)?;
    files.extend(table.files.staged(&directory));
    Ok(files)
}

pub(crate) fn statistics(table: &Table) -> Result<TableStatistics> {
    let (partitions, mut statistics) = (table.view.partitions()?, TableStatistics::default());
    let list = || {
        partitions.iter().map(|partition| files_of(table, partition)).collect::<Result<Vec<_>>>()
    };
    for file in while_settled(&table.warehouse, list)?.concat() {
        statistics.file_count += 1;
        statistics.size_bytes += file.size_bytes;
    }
    Ok(statistics)
}

pub(crate) fn splits(table: &Table, scan: &RowScan) -> Result<Vec<Split>> {
    let plans = splits_by_file(table, scan)?.into_iter().map(|(_, splits)| splits);
    Ok(plans.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// A file, and its splits or what is wrong with it.
type Planned = (Arc<dyn ReadFile>, Result<Vec<Split>>);

pub(crate) fn splits_by_file(table: &Table, scan: &RowScan) -> Result<Vec<Planned>> {
    if table.view.pin.is_historical() {
        table.transactional("read as of an earlier version")?;
    }
    let (warehouse, definition) = (&table.warehouse, table.definition());
    let mut partitions = table.view.partitions()?;
    partitions.retain(|partition| scan.predicate_in(partition) != Predicate::FALSE);
    let storage = warehouse.storage_for(&table.location());
    let files = while_settled(warehouse, || {
        let mut opened = Vec::new();
        for partition in &partitions {
            for file in files_of(table, partition)?.iter().filter(|file| file.size_bytes > 0) {
                refuse_own_file(warehouse, &file.path)?;
                opened.push((partition, storage.open(&file.path)?));
            }
        }
        Ok(opened)
    })?;
    let (schema, pool) = (scan.schema(), warehouse.pool());
    let plan = |partition: &Partition, file: Arc<dyn ReadFile>| {
        let path = file.path().to_owned();
        let data = open(definition, file)
            .map_err(|error| error.at(format_args!("table `{}`", table.name())))?;
        if !matches_by_name(definition) && data.fields() == stored_fields(definition) {
            return data.plan(&path, scan, &schema, partition, pool);
        }
        let columns: Vec<_> = definition.file_columns().collect();
        let (found, mut scan) = (positions(definition, &columns, data.fields()), scan.clone());
        for column in scan.columns.iter_mut().chain(&mut scan.filter_columns) {
            if let Origin::Stored(position, _) = &mut column.origin {
                *position = found[*position];
            }
        }
        data.plan(&path, &scan, &schema, partition, pool)
    };
    Ok(pool.map(files, |(partition, file)| (file.clone(), plan(partition, file))))
}

fn open(definition: &TableDefinition, file: Arc<dyn ReadFile>) -> Result<DataFile> {
    match (file_format(definition), DataFile::format_of(&*file)?) {
        (Some(FileFormat::Orc), _) => DataFile::orc(file),
        (Some(FileFormat::Parquet), _) => DataFile::parquet(file),
        (_, found @ (FileFormat::Orc | FileFormat::Parquet)) => Err(Error::invalid(format!(
            "its files are text, but `{}` is {found:?}; move the file, or make the table with STORED AS {}",
            file.path().display(),
            format!("{found:?}").to_uppercase()
        ))),
        _ => {
            let text = TextFile::open(
                file,
                &stored_fields(definition),
                &TextFormat::of_table(definition)?,
            )?;
            let initial_values =
                definition.file_columns().map(|column| column.initial_value.clone());
            Ok(DataFile::Text(text.with_missing_values(initial_values).in_header_order()?))
        }
    }
}

impl Table {
    /// What may surprise the maker of a plain or external table, in the files that it finds there.
    pub fn advice(&self) -> Result<Vec<String>> {
        let (definition, location) = (self.definition(), self.location());
        if file_format(definition).is_none() {
            return Ok(Vec::new());
        }
        // What cannot be read is left for a query to report.
        let files = while_settled(&self.warehouse, || self.files.published(self, &location));
        let Some(first) = files.into_iter().flatten().find(|file| file.size_bytes > 0) else {
            return Ok(Vec::new());
        };
        let mut advice = Vec::new();
        if matches!(definition.kind, TableKind::Plain(_)) {
            advice.push(format!(
                "`{}` has files already, and DROP TABLE will remove them unless another table \
                 shares them; an EXTERNAL table keeps them",
                location.display()
            ));
        }
        if !definition.partition_by.is_empty() {
            advice.push(format!(
                "MSCK REPAIR TABLE finds the partitions in `{}`",
                location.display()
            ));
        }
        let file = refuse_own_file(&self.warehouse, &first.path)
            .and_then(|()| self.warehouse.storage_for(&location).open(&first.path));
        if let Ok(DataFile::Text(text)) = file.and_then(|file| open(definition, file)) {
            advice.extend(text.advice().into_iter().flatten());
        }
        Ok(advice)
    }
}

//! `LOAD DATA`, into any kind of table.
//!
//! Invariant: every row is read and checked before anything changes, and a source that is moved
//! goes only once its rows are committed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_format::acid::{Origin, Partition, RowScan, ScanColumn};
use skep_format::hive::{ListedFile, partition_component, partition_name};
use skep_format::text::{TextFile, TextFormat};
use skep_format::{Batches, Split};
use skep_storage::{ReadFile, copy};
use skep_txn::WriteCounts;
use skep_types::{
    Column, Error, Field, FileFormat, Predicate, Result, Value, col, same_name, suggestion,
};

use super::columns::positions;
use super::file_format;
use super::staging::Provisional;
use super::work::FileWork;
use super::write::{NewFile, add_files, refuse_if_shared};
use crate::files::{ABSENT, DataFile, Found, find_files};
use crate::locations::{Places, is_in_other_warehouse, resolve};
use crate::write::{default_value, fitted};
use crate::{Overwrite, Table, TableWriter, Transaction};

/// Which files to load, and where to.
#[derive(Clone, Debug, Default)]
pub struct LoadData {
    /// A file, a directory or a glob, of text, ORC or Parquet.
    pub path: PathBuf,
    /// Copies the files. Otherwise they are moved.
    pub local: bool,
    /// Replaces the table's rows or, if it is partitioned, those of the partitions that are loaded.
    pub overwrite: bool,
    /// The values of some partition columns. The others come from `key=value` directories or the rows.
    pub partition: Vec<(String, Value)>,
}

/// What a load did.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// Its rows.
    pub counts: WriteCounts,
    /// What looked like a mistake, in words for the user.
    pub notes: Vec<String>,
}

/// One file, ready to be read as the table's rows.
struct Source {
    /// Whether the table would read the same rows from the file as it is.
    fits_as_it_is: bool,
    splits: Vec<Split>,
    note: Option<String>,
}

impl TableWriter<'_> {
    /// Loads files. A plain or external table takes them as they are, if they are in its format and
    /// belong in one partition and it has no buckets. Otherwise their rows are inserted.
    pub fn load(&mut self, load: LoadData) -> Result<Loaded> {
        let mut notes = Vec::new();
        let counts = self.statement("LOAD DATA", |writer, table| {
            let given = given_values(table, &load.partition)?;
            let found = find_files(&table.warehouse, &load.path)?;
            if !load.local {
                let moved = movable(writer.txn, &found.files)?;
                FileWork::of(writer.txn).moved.extend(moved);
            }
            let open = |file| Source::open(table, &found.root, file, &given);
            let sources = table
                .warehouse
                .pool()
                .map(found.open()?, open)
                .into_iter()
                .collect::<Result<Vec<_>>>()?;
            notes.extend(sources.iter().find_map(|source| source.note.clone()));
            let whole_partition: Option<Vec<Value>> = given.iter().cloned().collect();
            let keeps_files = file_format(table.definition()).is_some()
                && sources.iter().all(|source| source.fits_as_it_is);
            let splits = sources.into_iter().flat_map(|source| source.splits).collect();
            let rows = Batches::from_splits(table.schema(), splits, table.warehouse.pool());
            let overwrite = load.overwrite.then(|| match &whole_partition {
                Some(values) => Overwrite::Partitions(selecting(table, values)),
                None => Overwrite::WrittenPartitions,
            });
            let Some(values) = whole_partition.filter(|_| keeps_files) else {
                return writer.put(table, rows, overwrite);
            };
            let mut counts = WriteCounts::default();
            for batch in fitted(table, rows.until_cancelled(writer.txn.options.cancel.clone()))? {
                counts.inserted += batch?.num_rows() as u64;
            }
            let partition = partition_name(&table.view.partition_fields(), &values)?;
            place(writer.txn, table, &found, &partition, load.local, overwrite).map(|()| counts)
        })?;
        Ok(Loaded { counts, notes })
    }
}

/// The value of each partition column, where it is given.
fn given_values(table: &Table, given: &[(String, Value)]) -> Result<Vec<Option<Value>>> {
    let fields = table.view.partition_fields();
    let mut values = vec![None; fields.len()];
    for (name, value) in given {
        let at = fields
            .iter()
            .position(|field| same_name(&field.name, name))
            .filter(|at| values[*at].is_none());
        let at = at.ok_or_else(|| {
            let hint = suggestion(
                name,
                fields.iter().map(|field| field.name.as_str()).filter(|own| !same_name(own, name)),
            );
            Error::invalid(format!(
                "`{name}` is not a partition column of `{}`, or is given twice{hint}",
                table.name()
            ))
        })?;
        values[at] = Some(cast(value, &fields[at])?);
    }
    Ok(values)
}

fn cast(value: &Value, field: &Field) -> Result<Value> {
    value
        .cast(&field.data_type)
        .map_err(|error| error.at(format_args!("partition column `{}`", field.name)))
}

fn selecting(table: &Table, values: &[Value]) -> Predicate {
    Predicate::all(table.view.partition_fields().into_iter().zip(values).map(|(field, value)| {
        match value {
            Value::Null => col(field.name).is_null(),
            value => col(field.name).eq(value.clone()),
        }
    }))
}

/// The same files, by paths that do not depend on the working directory.
fn movable(txn: &Transaction, files: &[ListedFile]) -> Result<Vec<ListedFile>> {
    let places = Places::of(&txn.snapshot)?;
    let check = |file: &ListedFile| {
        let directory = resolve(&Path::new(".").join(&file.path).with_file_name(""));
        let is_read_only = || {
            directory.exists()
                && rustix::fs::access(&directory, rustix::fs::Access::WRITE_OK).is_err()
        };
        let reason = match places.iter().find(|place| directory.starts_with(&place.directory)) {
            Some(place) => format!("it belongs to {place}"),
            None if is_in_other_warehouse(txn.warehouse(), &directory) => {
                "it is in another warehouse".into()
            }
            None if is_read_only() => "its directory is read-only".into(),
            None => return Ok(ListedFile { path: directory.join(file.name()), ..file.clone() }),
        };
        Err(Error::invalid(format!(
            "`{}` cannot be moved, because {reason}; copy it with LOAD DATA LOCAL",
            file.path.display()
        )))
    };
    files.iter().map(check).collect()
}

/// Stages the files themselves.
fn place(
    txn: &mut Transaction,
    table: &Table,
    found: &Found,
    partition: &str,
    copies: bool,
    overwrite: Option<Overwrite>,
) -> Result<()> {
    if overwrite.is_some() {
        refuse_if_shared(txn, table)?;
    }
    let staging = Provisional::staging(txn, &table.location())?;
    let (storage, mut files) = (table.warehouse.storage_for(&staging.path), Vec::new());
    for (number, file) in found.files.iter().enumerate() {
        txn.options.cancel.check()?;
        let staged = staging.path.join(number.to_string());
        // A link would share its bytes with a file that stays.
        if copies || file.path.is_symlink() || !table.warehouse.is_on_disk() {
            copy(&*found.storage.open(&file.path)?, storage.create(&staged)?)?;
        } else {
            // Whoever wrote it need not have synced it.
            storage.host().sync_file(&file.path)?;
            storage.link(&file.path, &staged)?;
        }
        let name = Some(file.name().trim_start_matches(['_', '.']))
            .filter(|name| (1..200).contains(&name.len()));
        files.push(NewFile {
            number,
            partition: partition.into(),
            name: name.unwrap_or("000000_0").into(),
        });
    }
    add_files(txn, table, &staging, files, overwrite)
}

impl Source {
    fn open(
        table: &Table,
        root: &Path,
        file: Arc<dyn ReadFile>,
        given: &[Option<Value>],
    ) -> Result<Self> {
        let (definition, path) = (table.definition(), file.path().to_owned());
        let known = known_values(table, path.strip_prefix(root).unwrap_or(Path::new("")), given)?;
        let value_of = |column: &Column| {
            known[definition.partition_by.iter().position(|id| *id == column.id)?].clone()
        };
        let in_file: Vec<&Column> =
            definition.columns().filter(|column| value_of(column).is_none()).collect();
        let (format, mut note) = (DataFile::format_of(&*file)?, None);
        let data = match format {
            FileFormat::Orc => DataFile::orc(file)?,
            FileFormat::Parquet => DataFile::parquet(file)?,
            FileFormat::Text | FileFormat::OpenCsv => {
                let text =
                    open_text(table, file, &in_file, known.contains(&None))?.in_header_order()?;
                note = text.advice()?;
                DataFile::Text(text)
            }
        };
        let found = match data {
            DataFile::Text(_) => {
                let cell =
                    |column: &&Column| data.fields().iter().position(|own| own.name == column.name);
                in_file.iter().filter_map(cell).collect()
            }
            _ => positions(definition, &in_file, data.fields()),
        };
        let is_in_order = format != FileFormat::Text || found.is_sorted();
        let is_stray = |(at, field): &(usize, &Field)| {
            !found.contains(at) && definition.column(&field.name).is_err()
        };
        if let Some((_, field)) = data.fields().iter().enumerate().find(is_stray) {
            return Err(Error::invalid(format!(
                "`{}` has a column `{}`, which `{}` does not; add it to the table, or choose columns \
                 with INSERT … SELECT … FROM read_orc or read_parquet",
                path.display(),
                field.name,
                table.name()
            )));
        }
        let (mut found, now) = (found.into_iter(), table.warehouse.now());
        let columns = definition.columns().map(|column| {
            let origin = match value_of(column) {
                Some(value) => Origin::Stored(ABSENT, value),
                None => Origin::Stored(found.next().unwrap_or(ABSENT), default_value(column, now)),
            };
            ScanColumn { field: column.field(), origin }
        });
        let scan = RowScan::new(columns.collect());
        let splits = data.plan(
            &path,
            &scan,
            &table.schema(),
            &Partition::default(),
            table.warehouse.pool(),
        )?;
        let own_format = file_format(definition)
            .map(|own| if own == FileFormat::OpenCsv { FileFormat::Text } else { own });
        let fits_as_it_is = own_format == Some(format)
            && is_in_order
            && definition.bucketing.is_none()
            && definition.file_columns().all(|column| !column.dropped);
        Ok(Self { fits_as_it_is, splits, note })
    }
}

/// The partition values that are given, or that the directories of a file's `path` name.
fn known_values(table: &Table, path: &Path, given: &[Option<Value>]) -> Result<Vec<Option<Value>>> {
    let (fields, mut values) = (table.view.partition_fields(), given.to_vec());
    for part in path.parent().into_iter().flatten() {
        if let Some((key, text)) = partition_component(&part.to_string_lossy())?
            && let Some(at) = fields.iter().position(|field| same_name(&field.name, &key))
            && given[at].is_none()
        {
            values[at] = Some(cast(&text.into(), &fields[at])?);
        }
    }
    Ok(values)
}

fn open_text(
    table: &Table,
    file: Arc<dyn ReadFile>,
    columns: &[&Column],
    holds_partition: bool,
) -> Result<TextFile> {
    let fields: Vec<Field> = columns.iter().map(|column| column.field()).collect();
    let mut format = TextFormat::of_table(table.definition())?;
    if holds_partition {
        // Otherwise a forgotten PARTITION clause would put every row in the partition of NULL.
        format = format.with_full_rows();
    }
    match file_format(table.definition()) {
        Some(FileFormat::Text | FileFormat::OpenCsv) => TextFile::open(file, &fields, &format),
        _ => TextFile::open_with_any_delimiter(file, &fields, &format),
    }
}

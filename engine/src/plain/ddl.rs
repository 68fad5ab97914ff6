//! Making, altering, converting and dropping plain and external tables.

use std::path::{Path, PathBuf};

use skep_format::hive::{is_hidden, partition_path};
use skep_format::text::TextFormat;
use skep_types::{Error, FileFormat, Result, TableDefinition, TableKind, TableName};

use super::columns::{forget_stored_names, keep_stored_names};
use super::staging::Provisional;
use super::work::FileWork;
use super::write::remove_files;
use super::{file_format, matches_by_name};
use crate::files::Encoding;
use crate::locations::{
    Places, candidate_directories, is_in_other_warehouse, resolve, resolve_location,
};
use crate::{Table, Transaction};

fn flag(definition: &TableDefinition, key: &str) -> Result<Option<bool>> {
    let parse = |text: &str| {
        let parsed = text.trim().to_ascii_lowercase().parse();
        parsed.map_err(|_| {
            Error::invalid(format!("the property '{key}' is 'true' or 'false', not '{text}'"))
        })
    };
    definition.property(key).map(parse).transpose()
}

/// Checks a new table's format, fixes its location, and makes its directory.
pub(crate) fn create(
    txn: &mut Transaction,
    name: &TableName,
    definition: &mut TableDefinition,
) -> Result<()> {
    forget_stored_names(definition);
    check_format(definition)?;
    let warehouse = txn.warehouse().clone();
    let location = match &definition.location {
        Some(given) => resolve_location(&txn.snapshot, given, &definition.kind)?,
        None => default_location(txn, name, &definition.kind)?,
    };
    make_directory(txn, &warehouse.path().join(&location), warehouse.path().join(&location))?;
    definition.location = Some(location);
    Ok(())
}

/// Gives an external table another directory, and leaves its files where they are.
pub(crate) fn relocate(
    txn: &mut Transaction,
    definition: &mut TableDefinition,
    to: &Path,
) -> Result<()> {
    if !matches!(definition.kind, TableKind::External(_)) || !definition.partition_by.is_empty() {
        return Err(Error::unsupported(
            "SET LOCATION is for an external table with no partitions; make a new table there",
        ));
    }
    let location = resolve_location(&txn.snapshot, to, &definition.kind)?;
    let directory = txn.warehouse().path().join(&location);
    definition.location = Some(location);
    make_directory(txn, &directory, directory.clone())
}

fn check_format(definition: &TableDefinition) -> Result<()> {
    if matches!(file_format(definition), Some(FileFormat::Text | FileFormat::OpenCsv)) {
        TextFormat::of_table(definition)?;
    }
    if file_format(definition) == Some(FileFormat::Parquet) {
        Encoding::parquet(definition.property("parquet.compression"))?;
    }
    Ok(())
}

/// An external table finds again the files that an earlier one left. A managed table, whose DROP
/// would remove them, goes elsewhere.
fn default_location(txn: &Transaction, name: &TableName, kind: &TableKind) -> Result<PathBuf> {
    let (warehouse, places) = (txn.warehouse(), Places::of(&txn.snapshot)?);
    for candidate in candidate_directories(name) {
        let directory = warehouse.path().join(&candidate);
        let storage = warehouse.storage_for(&directory);
        let is_free = match storage.stat(&directory)? {
            None => true,
            Some(entry) if !entry.is_dir || resolve(&directory) != directory => false,
            Some(_) => {
                matches!(kind, TableKind::External(_)) || storage.list(&directory)?.is_empty()
            }
        };
        if is_free && !places.iter().any(|place| place.directory.starts_with(&directory)) {
            return Ok(candidate);
        }
    }
    unreachable!("the candidates never end")
}

fn make_directory(txn: &mut Transaction, location: &Path, directory: PathBuf) -> Result<()> {
    let made = Provisional::directory(txn.warehouse(), directory.clone())?;
    let work = FileWork::of(txn);
    work.locations.insert(location.into());
    work.made_directories.entry(directory).or_insert(made);
    Ok(())
}

/// Makes the directory of a new partition, for other tools to put files in.
pub(crate) fn add_partition(txn: &mut Transaction, table: &Table, name: &str) -> Result<()> {
    make_directory(txn, &table.location(), table.location().join(partition_path(name)))
}

/// Whether the files go with the table or its partitions.
fn owns_files(txn: &Transaction, table: &Table) -> Result<bool> {
    let definition = table.definition();
    let is_managed = matches!(definition.kind, TableKind::Plain(_))
        || flag(definition, "external.table.purge")? == Some(true);
    Ok(is_managed && Places::of(&txn.snapshot)?.sharing(table).is_none())
}

/// Has the files that a dropped table owns removed, and its directory if that leaves it empty.
pub(crate) fn drop(txn: &mut Transaction, table: &Table) -> Result<()> {
    if owns_files(txn, table)? {
        let names: Vec<_> =
            table.view.partitions()?.iter().map(|partition| partition.name.clone()).collect();
        remove_partitions(txn, table, &names)?;
        remove_directory(txn, table, &table.location())?;
    }
    Ok(())
}

/// Has the files of the named partitions removed, if the table owns them.
pub(crate) fn drop_partitions(
    txn: &mut Transaction,
    table: &Table,
    names: &[String],
) -> Result<()> {
    if owns_files(txn, table)? { remove_partitions(txn, table, names) } else { Ok(()) }
}

fn remove_partitions(txn: &mut Transaction, table: &Table, names: &[String]) -> Result<()> {
    let location = table.location();
    for name in names {
        let directory = location.join(partition_path(name));
        remove_files(txn, table, &directory)?;
        if !name.is_empty() {
            remove_directory(txn, table, &directory)?;
            let parents = directory.ancestors().take_while(|parent| *parent != location);
            FileWork::of(txn).dropped_directories.extend(parents.map(Path::to_owned));
        }
    }
    Ok(())
}

/// Has `directory` and those below it removed if they are empty, but for Hadoop's markers.
fn remove_directory(txn: &mut Transaction, table: &Table, directory: &Path) -> Result<()> {
    let (storage, work) = (table.warehouse.storage_for(directory), FileWork::of(txn));
    work.locations.insert(table.location());
    let mut pending = vec![directory.to_owned()];
    while let Some(directory) = pending.pop() {
        if resolve(&directory) != directory || is_in_other_warehouse(&table.warehouse, &directory) {
            continue;
        }
        for entry in storage.list(&directory)? {
            let (path, name) = (directory.join(&entry.name), entry.name);
            if entry.is_dir && !is_hidden(&name) {
                pending.push(path);
            } else if !entry.is_dir
                && (name == "_SUCCESS" || name.starts_with('.') && name.ends_with(".crc"))
            {
                work.removed.insert(path);
            }
        }
        // What this transaction made, and now drops, still goes if the transaction does not commit.
        work.made_directories.remove(&directory);
        work.dropped_directories.insert(directory);
    }
    Ok(())
}

/// Completes a table's `altered` definition with what its files need, or refuses it.
pub(crate) fn alter(table: &Table, altered: &mut TableDefinition) -> Result<()> {
    let (name, is_external) = (table.name(), flag(altered, "external")?);
    if altered.is_transactional()
        && (flag(altered, "transactional")? == Some(false) || is_external == Some(true))
    {
        return Err(Error::unsupported(format!(
            "`{name}` is transactional, and stays so and managed; copy its rows to a table of the other kind"
        )));
    }
    let Some(format) = file_format(altered) else { return Ok(()) };
    match is_external {
        Some(true) => altered.kind = TableKind::External(format),
        Some(false) => altered.kind = TableKind::Plain(format),
        None => {}
    }
    if matches!(altered.kind, TableKind::External(_))
        && flag(altered, "transactional")? == Some(true)
    {
        table.transactional("given transactions")?;
    }
    if matches_by_name(altered) {
        keep_stored_names(table.definition(), altered);
    }
    check_format(altered)
}

/// Whether a definition asks for its plain table to become transactional.
pub(crate) fn is_conversion(altered: &TableDefinition) -> Result<bool> {
    Ok(matches!(altered.kind, TableKind::Plain(_)) && flag(altered, "transactional")? == Some(true))
}

/// Replaces a plain table with a transactional one that has its rows and, unless that is shared,
/// its directory.
pub(crate) fn convert(
    txn: &mut Transaction,
    table: &Table,
    mut definition: TableDefinition,
) -> Result<()> {
    let (rows, partitions) = (table.scan().run()?, table.partitions()?);
    let location =
        definition.location.take().filter(|_| matches!(owns_files(txn, table), Ok(true)));
    if location.is_some() {
        for partition in table.view.partitions()? {
            remove_files(txn, table, &table.location().join(partition_path(&partition.name)))?;
        }
    }
    txn.table_work(table)?.dropped = true;
    definition.kind = TableKind::Transactional;
    forget_stored_names(&mut definition);
    txn.create_table_in(table.name().clone(), definition, location)?;
    // A base hides any old file from Hive, should a crash leave one.
    let mut writer = txn.table(table.name())?;
    writer.overwrite(rows)?;
    for partition in partitions {
        match writer.add_partition(&partition.values) {
            Err(Error::AlreadyExists(_)) => {}
            other => other?,
        }
    }
    Ok(())
}

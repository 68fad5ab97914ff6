//! `MSCK REPAIR TABLE`: compares a table's partitions with its directories.

use std::collections::HashSet;

use skep_format::hive::{is_hidden, partition_component, partition_path, partition_values};
use skep_txn::WriteCounts;
use skep_types::Result;

use super::file_format;
use super::publish::while_settled;
use crate::{Table, TableWriter};

/// What to put right. With neither, the differences are only reported.
#[derive(Clone, Copy, Debug, Default)]
pub struct Repair {
    /// Registers the `key=value` directories that are not partitions yet.
    pub add: bool,
    /// Forgets the partitions whose directories are gone.
    pub drop: bool,
}

/// How a table's partitions and directories differed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RepairReport {
    /// The directories that were not partitions.
    pub unregistered: Vec<String>,
    /// The partitions that had no directory.
    pub missing: Vec<String>,
}

impl TableWriter<'_> {
    /// Finds the partitions that another tool has added or removed. A transactional table has none,
    /// since only commits change it.
    pub fn repair(&mut self, repair: Repair) -> Result<RepairReport> {
        let table = self.table();
        if file_format(table.definition()).is_none() || table.definition().partition_by.is_empty() {
            return Ok(RepairReport::default());
        }
        let report = while_settled(&table.warehouse, || compare(&table))?;
        let added = if repair.add { &report.unregistered[..] } else { &[] };
        let dropped = if repair.drop { &report.missing[..] } else { &[] };
        if !(added.is_empty() && dropped.is_empty()) {
            self.statement("REPAIR", |writer, table| {
                for name in added {
                    writer.txn.table_work(table)?.extend_partition(name)?;
                }
                writer.forget_partitions(dropped.into()).map(|()| WriteCounts::default())
            })?;
        }
        Ok(report)
    }
}

/// A directory keeps its own spelling as its partition's name.
fn compare(table: &Table) -> Result<RepairReport> {
    let (location, fields, partitions) =
        (table.location(), table.view.partition_fields(), table.view.partitions()?);
    let storage = table.warehouse.storage_for(&location);
    let mut names = vec![String::new()];
    for _ in &fields {
        let mut deeper = Vec::new();
        for parent in names {
            let entries = storage.list(&location.join(&parent))?.into_iter();
            let directories = entries.filter(|entry| entry.is_dir && !is_hidden(&entry.name));
            let keyed =
                directories.filter(|entry| !matches!(partition_component(&entry.name), Ok(None)));
            deeper.extend(keyed.map(|entry| {
                if parent.is_empty() { entry.name } else { format!("{parent}/{}", entry.name) }
            }));
        }
        names = deeper;
    }
    let on_disk: HashSet<_> = names.iter().map(|name| partition_path(name)).collect();
    let registered: HashSet<_> =
        partitions.iter().map(|partition| partition_path(&partition.name)).collect();
    names.retain(|name| !registered.contains(&partition_path(name)));
    for name in &names {
        let place =
            format!("the directory `{}` must be renamed or moved", location.join(name).display());
        partition_values(&fields, name).map_err(|error| error.at(place))?;
    }
    let is_missing = |name: &String| {
        let path = partition_path(name);
        !on_disk.contains(&path) && table.files.staged(&location.join(path)).next().is_none()
    };
    let missing =
        partitions.iter().map(|partition| partition.name.clone()).filter(is_missing).collect();
    Ok(RepairReport { unregistered: names, missing })
}

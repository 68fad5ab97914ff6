//! Removes what the catalog calls garbage.
//!
//! Invariant: only names that Skep gives are removed, and a directory only once it is empty. A
//! stranger's file stays, and keeps its directory.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use skep_format::hive::{
    COMPACTED_MARKER, DirectoryKind, VERSION_MARKER, parse_bucket_file_name, partition_path,
};
use skep_storage::Storage;
use skep_table::paths::{INDEX_DIRECTORY, Maker, history_directory};
use skep_table::{Output, Store};
use skep_txn::{Garbage, Job};
use skep_types::{Result, TableId, WriteId};

/// Cleans one table or all, except those that somebody else is cleaning. A table that fails does not
/// hold up the others.
pub fn clean(store: &Store, table: Option<TableId>) -> Result<()> {
    let tables = store.catalog.tables_with_garbage(table)?;
    tables.into_iter().map(|table| clean_table(store, table)).fold(Ok(()), Result::and)?;
    table.map_or_else(|| store.catalog.forget_databases(), |_| Ok(()))
}

fn clean_table(store: &Store, table: TableId) -> Result<()> {
    while let Some(claim) = store.catalog.claim_garbage(table)? {
        let garbage = &claim.garbage;
        if let Some(directory) = &garbage.directory {
            let root = store.root.join(directory);
            Sweep { storage: &*store.storage, root: &root, touched: BTreeSet::new() }
                .remove(garbage)?;
        }
        // An open descriptor would keep a removed file's bytes on the disk.
        match garbage.dropped {
            true => store.forget_table(table),
            false => store.forget_files(table, &garbage.files),
        }
        if !claim.forget()? {
            break;
        }
    }
    Ok(())
}

/// Removals within one table's directory.
struct Sweep<'a> {
    storage: &'a dyn Storage,
    root: &'a Path,
    /// Directories that have lost an entry, or may be empty.
    touched: BTreeSet<PathBuf>,
}

impl Sweep<'_> {
    fn remove(mut self, garbage: &Garbage) -> Result<()> {
        // The files of a base or delta are retired together, so each goes as a whole.
        let mut directories = BTreeSet::new();
        for file in &garbage.files {
            let path = self.root.join(&file.path);
            match (&file.partition, path.parent()) {
                (Some(_), Some(directory)) => drop(directories.insert(directory.to_path_buf())),
                _ => self.remove_file(&path)?,
            }
        }
        directories.extend(
            garbage
                .failed_jobs
                .iter()
                .flat_map(job_directories)
                .map(|directory| self.root.join(directory)),
        );
        if !garbage.aborted_writes.is_empty() {
            let names = garbage
                .aborted_writes
                .iter()
                .flat_map(|id| [base(*id)].into_iter().chain(deltas(*id, *id)))
                .collect();
            self.find_named(self.root.into(), &names, &mut directories)?;
        }
        directories.iter().try_for_each(|directory| self.remove_events(directory))?;
        let writes = garbage.aborted_writes.iter().copied().map(Maker::Write);
        let makers = writes.chain(garbage.failed_jobs.iter().map(|job| Maker::Job(job.id)));
        self.remove_runs(&makers.map(Maker::run_prefix).collect::<Vec<_>>())?;
        if garbage.dropped {
            self.touched.insert(self.root.into());
        }
        self.prune_and_sync(garbage.dropped)
    }

    fn remove_file(&mut self, path: &Path) -> Result<()> {
        self.touched.extend(path.parent().map(Into::into));
        self.storage.remove_file(path)
    }

    fn remove_events(&mut self, directory: &Path) -> Result<()> {
        self.touched.insert(directory.into());
        for entry in self.storage.list(directory)? {
            let is_marker = [VERSION_MARKER.0, COMPACTED_MARKER.0].contains(&entry.name.as_str());
            let is_bucket = parse_bucket_file_name(&entry.name)
                .map(skep_format::hive::bucket_file_name)
                .as_ref()
                == Some(&entry.name);
            if !entry.is_dir && (is_marker || is_bucket) {
                self.remove_file(&directory.join(entry.name))?;
            }
        }
        Ok(())
    }

    fn remove_runs(&mut self, prefixes: &[String]) -> Result<()> {
        let directory = self.root.join(INDEX_DIRECTORY);
        if !prefixes.is_empty() {
            self.touched.insert(directory.clone());
            for entry in self.storage.list(&directory)? {
                if prefixes.iter().any(|prefix| entry.name.starts_with(prefix)) {
                    self.remove_file(&directory.join(entry.name))?;
                }
            }
        }
        Ok(())
    }

    /// A writer that died left no list of its partitions, so all are searched.
    fn find_named(
        &mut self,
        directory: PathBuf,
        names: &BTreeSet<String>,
        found: &mut BTreeSet<PathBuf>,
    ) -> Result<()> {
        let entries = self.storage.list(&directory)?;
        for entry in entries.iter().filter(|entry| entry.is_dir) {
            if names.contains(&entry.name) {
                found.insert(directory.join(&entry.name));
            } else if entry.name.contains('=') {
                self.find_named(directory.join(&entry.name), names, found)?;
            }
        }
        // An earlier cleaner may have removed one here, and died before it synced that.
        self.touched.insert(directory);
        Ok(())
    }

    /// Removes the directories that are now empty, deepest first, and syncs those that remain. Otherwise
    /// a power cut could bring back an aborted delta after its record has gone.
    fn prune_and_sync(mut self, with_root: bool) -> Result<()> {
        while let Some(directory) = self.touched.pop_last() {
            let removable =
                directory.starts_with(self.root) && (with_root || directory != self.root);
            let is_gone = removable && self.storage.remove_empty_dir(&directory)?
                || match self.storage.sync_dir(&directory) {
                    Err(error) if error.io_kind() == Some(std::io::ErrorKind::NotFound) => true,
                    other => other.map(|()| false)?,
                };
            // One that stays may have been removed and made again, and the old one could come back.
            if is_gone || removable {
                self.touched.extend(directory.parent().map(Into::into));
            }
        }
        Ok(())
    }
}

fn base(high: WriteId) -> String {
    Output::directory_name(DirectoryKind::Base, high, high).to_string()
}

fn deltas(low: WriteId, high: WriteId) -> [String; 2] {
    [DirectoryKind::Delta, DirectoryKind::DeleteDelta]
        .map(|kind| Output::directory_name(kind, low, high).to_string())
}

/// Every directory that a job can have made, from the table's.
fn job_directories(job: &Job) -> impl Iterator<Item = PathBuf> {
    let purged = job.claim.history.iter();
    let purged =
        purged.map(|(partition, _)| partition_path(partition).join(history_directory(job.id)));
    purged.chain(job.claim.spans.iter().flat_map(|span| {
        let names = if span.low == WriteId(0) {
            [base(span.high), history_directory(job.id)]
        } else {
            deltas(span.low, span.high)
        };
        names.map(|name| partition_path(&span.partition).join(name))
    }))
}

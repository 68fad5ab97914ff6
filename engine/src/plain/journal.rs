//! The record of a commit's changes to files, from which they can be completed after a crash.
//!
//! Invariant: it is durable before the commit, and gone before any other commit touches a plain or
//! external table. So it was committed if, and only if, its witness table has changed since.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skep_storage::{deepest_existing, sync_directories, write_file};
use skep_table::Store;
use skep_txn::Catalog;
use skep_types::{Error, Result, TableId, Version};

use super::work::FileWork;
use crate::Warehouse;
use crate::locations::OWN_DIRECTORY;

const FILE_NAME: &str = "publishing.json";

/// Steps that give the same result however often they are taken. Paths start at the warehouse.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// A table that the commit changes, and its last change before; none if it did not exist.
    witness: (TableId, Option<Version>),
    /// A staged file, and the name that it takes from whatever has it.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub removals: Vec<PathBuf>,
    /// Deepest first.
    pub dropped_directories: Vec<PathBuf>,
}

impl Journal {
    /// Makes a durable record of `work`, whose commit changes the table `witness`.
    pub(super) fn begin(warehouse: &Warehouse, work: &FileWork, witness: TableId) -> Result<Self> {
        let journal = plan(warehouse, work)?;
        let stagings: BTreeSet<_> =
            work.added.values().flatten().map(|staged| &staged.staging.path).collect();
        stagings
            .into_iter()
            .try_for_each(|directory| warehouse.storage_for(directory).sync_dir(directory))?;
        journal.record(warehouse, Some(witness))
    }

    /// Makes it durable, which its staged files must be. With no `witness`, it counts as committed.
    pub fn record(self, warehouse: &Warehouse, witness: Option<TableId>) -> Result<Self> {
        let witness = match witness {
            Some(table) => (table, last_change(&warehouse.store().catalog, table)?),
            None => (TableId(0), Some(Version(0))),
        };
        let journal = Self { witness, ..self };
        let (storage, json) = (&*warehouse.store().storage, serde_json::to_vec(&journal));
        write_file(
            storage,
            &path(warehouse.store()),
            &json.map_err(|error| Error::invalid(error.to_string()))?,
        )?;
        storage.sync_dir(&warehouse.path().join(OWN_DIRECTORY)).map(|()| journal)
    }

    /// Whether a crash has left one.
    pub fn is_pending(store: &Store) -> Result<bool> {
        Ok(store.storage.stat(&path(store))?.is_some())
    }

    /// Completes or discards what a crash has left. One that was cut short was never committed.
    pub fn recover(store: &Store) -> Result<()> {
        if !Self::is_pending(store)? {
            return Ok(());
        }
        store.catalog.settle()?;
        match serde_json::from_slice::<Self>(&store.storage.open(&path(store))?.read_all()?) {
            Ok(journal) if last_change(&store.catalog, journal.witness.0)? != journal.witness.1 => {
                journal.complete(store)
            }
            _ => Self::discard(store),
        }
    }

    /// Takes its steps. One that is refused for good, as by a read-only directory, is reported once,
    /// and must not then stop every other table.
    pub fn complete(&self, store: &Store) -> Result<()> {
        use ErrorKind::{
            InvalidFilename, IsADirectory, NotADirectory, NotFound, PermissionDenied,
            ReadOnlyFilesystem,
        };
        let applied = apply(store, self);
        let kind = applied.as_ref().err().and_then(Error::io_kind);
        if applied.is_ok()
            || matches!(
                kind,
                Some(
                    InvalidFilename
                        | IsADirectory
                        | NotADirectory
                        | NotFound
                        | PermissionDenied
                        | ReadOnlyFilesystem
                )
            )
        {
            Self::discard(store)?;
        }
        applied
    }

    pub fn discard(store: &Store) -> Result<()> {
        let storage = &store.storage;
        storage.remove_file(&path(store))?;
        storage.sync_dir(&store.root.join(OWN_DIRECTORY))
    }
}

fn path(store: &Store) -> PathBuf {
    store.root.join(OWN_DIRECTORY).join(FILE_NAME)
}

pub(crate) fn last_change(catalog: &Catalog, table: TableId) -> Result<Option<Version>> {
    let pin = catalog.pin()?;
    catalog
        .table_by_id(&pin, table)?
        .map(|entry| Ok(catalog.table_head(&pin, &entry)?.version))
        .transpose()
}

fn plan(warehouse: &Warehouse, work: &FileWork) -> Result<Journal> {
    let relative = |path: &Path| path.strip_prefix(warehouse.path()).unwrap_or(path).to_owned();
    let (mut journal, mut replaced) = (Journal::default(), HashSet::new());
    for (directory, files) in &work.added {
        let listed =
            warehouse.storage_for(directory).list(directory)?.into_iter().map(|entry| entry.name);
        // The file system may not tell cases apart.
        let staying = listed.filter(|name| !work.removed.contains(&directory.join(name)));
        let mut taken: HashSet<String> = staying.map(|name| name.to_lowercase()).collect();
        for staged in files {
            let mut names = (0..).map(|copy| copy_name(&staged.name, copy));
            let target = directory
                .join(names.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default());
            journal.links.push((relative(&staged.file.path), relative(&target)));
            replaced.insert(target);
        }
    }
    journal.removals = work
        .removed
        .iter()
        .filter(|path| !replaced.contains(*path))
        .map(|path| relative(path))
        .collect();
    let dropped = work
        .dropped_directories
        .iter()
        .rev()
        .filter(|path| !work.made_directories.contains_key(*path));
    journal.dropped_directories = dropped.map(|path| relative(path)).collect();
    Ok(journal)
}

/// Hive's name for a file whose own is taken: `prices_copy_1.csv`.
fn copy_name(name: &str, copy: usize) -> String {
    let (stem, extension) = name.split_at(name.find('.').unwrap_or(name.len()));
    if copy == 0 { name.into() } else { format!("{stem}_copy_{copy}{extension}") }
}

/// New files come before old ones go, so a failure part-way leaves rows twice rather than not at all.
fn apply(store: &Store, journal: &Journal) -> Result<()> {
    let root = &store.root;
    for (staged, target) in &journal.links {
        let (staged, target) = (root.join(staged), root.join(target));
        let storage = store.storage_for(&target);
        storage.open(&staged)?;
        storage.remove_file(&target)?;
        storage.link(&staged, &target)?;
    }
    let targets: Vec<_> = journal.links.iter().map(|(_, target)| root.join(target)).collect();
    for targets in targets.chunk_by(|a, b| a.starts_with(root) == b.starts_with(root)) {
        let paths = targets.iter().map(PathBuf::as_path);
        sync_directories(&*store.storage_for(&targets[0]), root, paths)?;
    }
    let mut changed = BTreeSet::new();
    for path in journal.removals.iter().map(|path| root.join(path)) {
        store.storage_for(&path).remove_file(&path)?;
        changed.extend(path.parent().map(Path::to_owned));
    }
    for directory in journal.dropped_directories.iter().map(|path| root.join(path)) {
        if store.storage_for(&directory).remove_empty_dir(&directory)? {
            changed.extend(directory.parent().map(Path::to_owned));
        }
    }
    for directory in changed {
        let storage = store.storage_for(&directory);
        storage.sync_dir(deepest_existing(&*storage, &directory)?)?;
    }
    Ok(())
}

//! Makes a committed transaction's changes to the files of plain and external tables.
//!
//! Invariants:
//! - From before its commit until its files have changed, a transaction holds the warehouse's file
//!   lock alone. Readers list directories under the same lock, so they see all of a change or none.
//! - Nothing changes until a journal of the changes is durable. Whoever next takes the lock
//!   completes a journal that a crash has left.

use std::collections::{BTreeSet, HashSet};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use skep_storage::{sync_directories, write_file};
use skep_types::{Error, IoContext, Result};

use super::staging::sweep;
use super::work::FileWork;
use crate::locations::{OWN_DIRECTORY, Places};
use crate::transaction::Work;
use crate::{Committed, Warehouse};

const JOURNAL: &str = "publishing.json";
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves the warehouses that have no directory to lock.
static IN_MEMORY_LOCK: RwLock<()> = RwLock::new(());

/// Steps that give the same result however often they are taken. Paths start at the warehouse.
#[derive(Default, Serialize, Deserialize)]
struct Journal {
    /// A staged file, and the name that it takes from whatever has it.
    links: Vec<(PathBuf, PathBuf)>,
    removals: Vec<PathBuf>,
    /// Deepest first.
    dropped_directories: Vec<PathBuf>,
}

/// Runs `commit` and, if it commits, changes the files as `work` says.
pub(crate) fn commit_with_files(
    warehouse: &Warehouse,
    work: &Work,
    commit: impl FnOnce() -> Result<Committed<()>>,
) -> Result<Committed<()>> {
    let files = &*work.files;
    if files.locations.is_empty() {
        return commit()
            .and_then(|committed| after(committed, || remove_sources(warehouse, files)));
    }
    locked(warehouse, true, || {
        complete_journal(warehouse)?;
        check_ownership(warehouse, work)?;
        if warehouse.is_on_disk() {
            files.locations.iter().try_for_each(|location| sweep(warehouse, location))?;
        }
        let journal = plan(warehouse, files)?;
        after(commit()?, || {
            files.made_directories.values().for_each(|directory| directory.set_kept(true));
            publish(warehouse, files, &journal)?;
            remove_sources(warehouse, files)
        })
    })
}

fn after(
    committed: Committed<()>,
    change_files: impl FnOnce() -> Result<()>,
) -> Result<Committed<()>> {
    if !committed.skipped {
        change_files().map_err(|error| {
            Error::OutcomeUnknown(format!(
                "version {} is committed, but not all of its files were moved ({error}); \
                 look at the table before running it again",
                committed.version
            ))
        })?;
    }
    Ok(committed)
}

/// Runs `list` while no commit is changing files.
pub(super) fn while_settled<T>(warehouse: &Warehouse, list: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        let listed = locked(warehouse, false, || {
            let is_settled = warehouse.store().storage.stat(&journal_path(warehouse))?.is_none();
            is_settled.then(&list).transpose()
        })?;
        if let Some(listed) = listed {
            return Ok(listed);
        }
        warehouse
            .writable()
            .map_err(|error| error.at("a write that was cut short must be completed"))?;
        locked(warehouse, true, || complete_journal(warehouse))?;
    }
}

fn locked<T>(
    warehouse: &Warehouse,
    is_exclusive: bool,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if !warehouse.is_on_disk() {
        let _held = (
            is_exclusive.then(|| IN_MEMORY_LOCK.write()),
            (!is_exclusive).then(|| IN_MEMORY_LOCK.read()),
        );
        return work();
    }
    let path = warehouse.path().join(OWN_DIRECTORY);
    let (directory, started) = (File::open(&path).while_trying("lock", &path)?, Instant::now());
    while let Err(error) =
        if is_exclusive { directory.try_lock() } else { directory.try_lock_shared() }
    {
        match error {
            TryLockError::Error(error) => return Err(error).while_trying("lock", &path),
            TryLockError::WouldBlock if started.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(1))
            }
            TryLockError::WouldBlock => {
                return Err(Error::Busy(
                    "another process has held the files of plain tables for a minute; resume or end it".into(),
                ));
            }
        }
    }
    let result = work();
    // Closing is not enough, since a child that was forked meanwhile has the descriptor too.
    let _ = directory.unlock();
    result
}

/// A table that was made since the snapshot may read the files that are about to go.
fn check_ownership(warehouse: &Warehouse, work: &Work) -> Result<()> {
    if work.files.removed.is_empty() {
        return Ok(());
    }
    let newest = warehouse.snapshot()?;
    for place in Places::of(&newest)?.iter() {
        let first_within = work.files.removed.range(place.directory.clone()..).next();
        if let Some((_, name)) =
            place.table.as_ref().filter(|(id, _)| !work.tables.contains_key(id))
            && first_within.is_some_and(|file| file.starts_with(&place.directory))
        {
            let reason = "made a table that shares the location".into();
            return Err(Error::Conflict {
                table: name.to_string(),
                version: newest.version(),
                reason,
            });
        }
    }
    Ok(())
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

fn journal_path(warehouse: &Warehouse) -> PathBuf {
    warehouse.path().join(OWN_DIRECTORY).join(JOURNAL)
}

fn publish(warehouse: &Warehouse, work: &FileWork, journal: &Journal) -> Result<()> {
    // One new name appears at once by itself.
    if journal.links.len() <= 1 && work.removed.is_empty() {
        return apply(warehouse, journal);
    }
    let (storage, path) = (&*warehouse.store().storage, journal_path(warehouse));
    let stagings = || work.added.values().flatten().map(|staged| &staged.staging);
    let directories: BTreeSet<_> = stagings().map(|staging| &staging.path).collect();
    directories
        .into_iter()
        .try_for_each(|directory| warehouse.storage_for(directory).sync_dir(directory))?;
    let json = serde_json::to_vec(journal).map_err(|error| Error::invalid(error.to_string()))?;
    stagings().for_each(|staging| staging.set_kept(true));
    write_file(storage, &path, &json)?;
    storage.sync_dir(&warehouse.path().join(OWN_DIRECTORY))?;
    apply_and_close(warehouse, journal)?;
    stagings().for_each(|staging| staging.set_kept(false));
    Ok(())
}

/// A journal that cannot be parsed was cut short, before anything had changed.
fn complete_journal(warehouse: &Warehouse) -> Result<()> {
    let (storage, path) = (&warehouse.store().storage, journal_path(warehouse));
    if storage.stat(&path)?.is_none() {
        return Ok(());
    }
    apply_and_close(
        warehouse,
        &serde_json::from_slice(&storage.open(&path)?.read_all()?).unwrap_or_default(),
    )
}

/// A journal that is refused for good, as by a read-only directory, must not stop every other table.
fn apply_and_close(warehouse: &Warehouse, journal: &Journal) -> Result<()> {
    use std::io::ErrorKind::{
        InvalidFilename, IsADirectory, NotADirectory, NotFound, PermissionDenied,
        ReadOnlyFilesystem,
    };
    let applied = apply(warehouse, journal);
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
        let storage = &warehouse.store().storage;
        storage.remove_file(&journal_path(warehouse))?;
        storage.sync_dir(&warehouse.path().join(OWN_DIRECTORY))?;
    }
    applied
}

/// New files come before old ones go, so a failure part-way leaves rows twice rather than not at all.
fn apply(warehouse: &Warehouse, journal: &Journal) -> Result<()> {
    let root = warehouse.path();
    for (staged, target) in &journal.links {
        let (staged, target) = (root.join(staged), root.join(target));
        let storage = warehouse.storage_for(&target);
        storage.open(&staged)?;
        storage.remove_file(&target)?;
        storage.link(&staged, &target)?;
    }
    // A staging directory lies directly in its table's.
    for links in journal.links.chunk_by(|a, b| a.0.parent() == b.0.parent()) {
        let location = root.join(links[0].0.ancestors().nth(2).unwrap_or(root));
        let targets: Vec<_> = links.iter().map(|(_, target)| root.join(target)).collect();
        sync_directories(
            &*warehouse.storage_for(&location),
            &location,
            targets.iter().map(PathBuf::as_path),
        )?;
    }
    let mut changed = BTreeSet::new();
    for path in journal.removals.iter().map(|path| root.join(path)) {
        warehouse.storage_for(&path).remove_file(&path)?;
        changed.extend(path.parent().map(Path::to_owned));
    }
    for directory in journal.dropped_directories.iter().map(|path| root.join(path)) {
        if warehouse.storage_for(&directory).remove_empty_dir(&directory)? {
            changed.extend(directory.parent().map(Path::to_owned));
        }
    }
    for directory in changed {
        let storage = warehouse.storage_for(&directory);
        storage.stat(&directory)?.map_or(Ok(()), |_| storage.sync_dir(&directory))?;
    }
    Ok(())
}

/// A source that has grown since it was read holds rows that the table lacks, so it stays.
fn remove_sources(warehouse: &Warehouse, work: &FileWork) -> Result<()> {
    for source in &work.moved {
        let storage = warehouse.storage_for(&source.path);
        if storage.stat(&source.path)?.is_some_and(|entry| entry.size_bytes == source.size_bytes) {
            storage.remove_file(&source.path)?;
        }
    }
    Ok(())
}

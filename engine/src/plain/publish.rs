//! Commits a transaction together with its changes to the files of plain and external tables.
//!
//! Invariant: a commit that touches such a table holds the file lock alone, from before its journal
//! is written until its files have changed. Readers list directories under the same lock, so they see
//! all of a commit or none. Whoever takes the lock first finishes what a crash has left.

use std::collections::BTreeSet;

use skep_table::Store;
use skep_types::{Error, Result, TableId};

use super::file_format;
use super::journal::Journal;
use super::lock::locked;
use super::staging::sweep;
use super::work::FileWork;
use crate::locations::{OWN_DIRECTORY, Places};
use crate::transaction::Work;
use crate::{Committed, Warehouse};

/// A plain or external table that committing `work` changes, if there is one.
pub(crate) fn witness(work: &Work) -> Option<TableId> {
    let mut changed = work.tables.iter().filter(|(_, table)| !(table.created && table.dropped));
    changed
        .find(|(_, table)| file_format(&table.view.entry.definition).is_some())
        .map(|(id, _)| *id)
}

/// Runs `commit` and, if it commits, changes the files as `work` says.
pub(crate) fn commit_with_files(
    warehouse: &Warehouse,
    work: &Work,
    commit: impl FnOnce() -> Result<Committed<()>>,
) -> Result<Committed<()>> {
    let files = &*work.files;
    let Some(witness) = witness(work) else {
        return after(commit()?, || remove_sources(warehouse, files));
    };
    locked(warehouse, true, || {
        Journal::recover(warehouse.store())?;
        check_ownership(warehouse, work)?;
        let journal = Journal::begin(warehouse, files, witness)?;
        // Only now can no earlier journal come back, and miss its staged files.
        if warehouse.is_on_disk() {
            files.locations.iter().try_for_each(|location| sweep(warehouse, location))?;
        }
        let outcome = commit();
        if !matches!(outcome, Ok(Committed { skipped: false, .. }) | Err(Error::OutcomeUnknown(_)))
        {
            // If it stays, the next to take the lock finds that it was not committed.
            let _ = Journal::discard(warehouse.store());
            return outcome;
        }
        let stagings = || files.added.values().flatten().map(|staged| &staged.staging);
        stagings()
            .chain(files.made_directories.values())
            .for_each(|directory| directory.set_kept(true));
        after(outcome?, || {
            journal.complete(warehouse.store())?;
            stagings().for_each(|staging| staging.set_kept(false));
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
pub(crate) fn while_settled<T>(warehouse: &Warehouse, list: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        let listed = locked(warehouse, false, || {
            (!Journal::is_pending(warehouse.store())?).then(&list).transpose()
        })?;
        if let Some(listed) = listed {
            return Ok(listed);
        }
        warehouse
            .writable()
            .map_err(|error| error.at("a write that was cut short must be completed"))?;
        locked(warehouse, true, || Journal::recover(warehouse.store()))?;
    }
}

/// Finishes what a crash has left, so that other tools and read-only handles find whole commits.
/// Whoever holds the lock meanwhile has that duty instead.
pub(crate) fn settle_files(store: &Store) -> Result<()> {
    let own = store.root.join(OWN_DIRECTORY);
    if Journal::is_pending(store)?
        && let Some(_held) = store.storage.host().try_lock(&own, true)?
    {
        Journal::recover(store)?;
    } else if store.catalog.syncs() > 0 && store.storage.stat(&own)?.is_some() {
        // A journal may have been removed by a commit that then failed to sync that.
        store.storage.sync_dir(&own)?;
    }
    Ok(())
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

/// A source that has grown since it was read holds rows that the table lacks, so it stays. One that
/// came back after a power cut would be loaded twice.
fn remove_sources(warehouse: &Warehouse, work: &FileWork) -> Result<()> {
    for source in &work.moved {
        let storage = warehouse.storage_for(&source.path);
        if storage.stat(&source.path)?.is_some_and(|entry| entry.size_bytes == source.size_bytes) {
            storage.remove_file(&source.path)?;
        }
    }
    let directories: BTreeSet<_> =
        work.moved.iter().filter_map(|source| source.path.parent()).collect();
    directories
        .into_iter()
        .try_for_each(|directory| warehouse.storage_for(directory).sync_dir(directory))
}

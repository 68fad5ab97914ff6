//! Copies a live warehouse, and later only what has changed.
//!
//! Invariant: wherever this stops, the target's catalog is whole, has every file that it names, and
//! knows every other base, delta and run as garbage. Files wait in a hidden directory until all are
//! there, and one catalog transaction then makes the target the new version.

mod mirror;
mod places;
mod staging;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use places::Place;
use skep_compaction::clean;
use skep_storage::{MeteredStorage, Storage};
use skep_table::Store;
use skep_txn::{Catalog, FileEntry};
use skep_types::{CancelToken, Error, IoContext, Result, TableId, Version};
use staging::Staging;

use crate::Warehouse;
use crate::locations::OWN_DIRECTORY;
use crate::plain::{Journal, last_change, while_settled};

/// What [`Warehouse::replicate`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replicated {
    /// The version that the target now has.
    pub version: Version,
    /// The files that it lacked.
    pub files_copied: u64,
    /// Their size.
    pub bytes_copied: u64,
}

impl Warehouse {
    /// Makes the directory `target` a warehouse with this one's newest version and history, copying
    /// only the files that it lacks. Writers go on meanwhile. If it is interrupted, the target stays
    /// at its old version, and the next call goes on from there.
    ///
    /// The target must be empty, or a replica of this warehouse that nobody has open or has
    /// committed to. The files of external tables outside the warehouse are not copied.
    pub fn replicate(&self, target: impl AsRef<Path>, cancel: CancelToken) -> Result<Replicated> {
        let source = self.open_store()?;
        let replica = open_target(self, target.as_ref())?;
        let target = &**replica.store();
        if !self.is_read_only() {
            let compactor = self.compactor(cancel.clone())?;
            for table in source.catalog.tables_with_inline()? {
                compactor.flush(table)?;
            }
        }
        let _keeps_all_history = source.catalog.pin_all_history()?;
        check_lineage(&source.catalog, target)?;
        Journal::recover(target)?;
        target.catalog.reap()?;
        clean(target, None)?;
        let old = Place::all(&target.catalog)?;
        // Plain tables keep no old files, so their writers wait until those are copied.
        let (draft, sources, directories, mut staging, mut journal) = while_settled(self, || {
            let draft = source.catalog.draft_replica()?;
            let sources = Place::all(&draft)?;
            let directories = places::choose(target, &old, &sources)?;
            let mut staging = Staging::new(self, target, cancel.clone())?;
            let mut journal = Journal::default();
            for (place, directory) in
                sources.iter().zip(&directories).filter(|(place, _)| place.is_mirrored())
            {
                mirror::stage(&mut staging, &mut journal, &place.directory, directory)?;
            }
            staging.copy().map(|()| (draft, sources, directories, staging, journal))
        })?;
        let by_id: HashMap<_, _> = old.iter().map(|place| (place.entry.id, place)).collect();
        for (place, directory) in sources.iter().zip(&directories) {
            stage_files(&mut staging, place, directory, by_id.get(&place.entry.id).copied());
        }
        staging.copy()?;
        let (files_copied, bytes_copied) = (staging.files_copied, staging.bytes_copied);

        check_unused(target)?;
        let new = || sources.iter().zip(directories.iter().map(PathBuf::as_path));
        let kept = || old.iter().map(|place| (place, place.directory.as_path()));
        draft.relocate(
            &new().map(|(place, directory)| (place.entry.id, directory)).collect::<Vec<_>>(),
        )?;
        draft.add_garbage(only_in(kept(), new()))?;
        draft.erase_free_space()?;
        target.catalog.add_garbage(only_in(new(), kept()))?;
        staging.publish(&directories)?;
        for place in old
            .iter()
            .filter(|place| place.is_mirrored() && !directories.contains(&place.directory))
        {
            mirror::remove(&staging, &mut journal, &place.directory)?;
        }
        let witness = changed_table(old.iter().chain(&sources), &target.catalog, &draft)?;
        let journal = journal.record(&replica, witness)?;
        target.catalog.replace_with(&draft)?;
        journal.complete(target)?;
        staging.clear()?;
        clean(target, None)?;
        Ok(Replicated { version: draft.version()?, files_copied, bytes_copied })
    }
}

/// A table by which to tell whether the catalog `old` has become `new`, unless they have the same.
fn changed_table<'a>(
    places: impl Iterator<Item = &'a Place>,
    old: &Catalog,
    new: &Catalog,
) -> Result<Option<TableId>> {
    for table in places.map(|place| place.entry.id) {
        if last_change(old, table)? != last_change(new, table)? {
            return Ok(Some(table));
        }
    }
    Ok(None)
}

fn refusal(target: &Path, reason: impl std::fmt::Display) -> String {
    format!("`{}` cannot take the replica, because {reason}", target.display())
}

fn open_target(warehouse: &Warehouse, path: &Path) -> Result<Warehouse> {
    let (source, host) = (warehouse.store(), warehouse.host());
    let refuse = |reason| {
        Err(Error::invalid(refusal(path, format_args!("{reason}; choose another directory"))))
    };
    if path.to_string_lossy().contains("://") {
        return refuse("it is a URL, and a warehouse must be a local directory");
    }
    let absolute = std::path::absolute(path).while_trying("resolve", path)?;
    let existing = absolute.ancestors().find_map(|ancestor| host.canonical(ancestor).ok());
    if existing.is_some_and(|existing| existing.starts_with(&source.root)) {
        return refuse("it is within the warehouse");
    }
    let own = absolute.join(OWN_DIRECTORY);
    let storage: Arc<dyn Storage> =
        if warehouse.is_on_disk() { source.storage.clone() } else { host.clone() };
    if host.stat(&own)?.is_none()
        && storage.list(&absolute)?.iter().any(|entry| entry.name != "lost+found")
    {
        return refuse("it is neither empty nor a warehouse");
    }
    let catalog = Catalog::open(&host, &own, true, host.clock())?;
    let root = host.canonical(&absolute)?;
    let storage = Arc::new(MeteredStorage::new(storage));
    let target = Store::new(
        root,
        host.scratch_directory(own.join("tmp")),
        storage.clone(),
        catalog,
        source.pool.clone(),
        source.memory_limit,
    );
    // Closing it as a writer would give it files that the source lacks.
    check_unused(&target).map(|()| Warehouse::new(target, storage, true, false))
}

fn check_unused(target: &Store) -> Result<()> {
    match target.catalog.other_processes()?.first() {
        None => Ok(()),
        Some(process) => Err(Error::Busy(refusal(
            &target.root,
            format_args!("process {process} has it open; close it there, and try again"),
        ))),
    }
}

/// Refuses a target that has commits which the source lacks.
fn check_lineage(source: &Catalog, target: &Store) -> Result<()> {
    let (ours, theirs) = (source.lineage()?, target.catalog.lineage()?);
    let reason = match theirs.version {
        Version(0) => return Ok(()),
        _ if theirs.warehouse != ours.warehouse => "it holds another warehouse",
        version if theirs.copied != Some(version) => {
            "it has commits of its own, which would be lost"
        }
        version if version > ours.version => "it has a newer version than this warehouse",
        _ => return Ok(()),
    };
    Err(Error::invalid(refusal(&target.root, format_args!("{reason}; choose another directory"))))
}

/// Plans the files of a transactional table. One that the target has under another name, as after a
/// major compaction that left its bucket alone, is linked.
fn stage_files(staging: &mut Staging<'_>, place: &Place, directory: &Path, before: Option<&Place>) {
    let content =
        |file: &FileEntry| (file.partition.clone(), file.size_bytes, file.row_count, file.tail_crc);
    let (mut paths, mut contents) = (BTreeSet::new(), HashMap::new());
    for (before, file) in
        before.iter().flat_map(|before| before.files.iter().map(move |file| (before, file)))
    {
        paths.insert(before.directory.join(&file.path));
        contents.insert(content(file), before.directory.join(&file.path));
    }
    for file in place.files.iter().filter(|file| !paths.contains(&directory.join(&file.path))) {
        staging.add_table_file(file, &place.directory, directory, contents.get(&content(file)));
    }
}

/// The files of the transactional tables among `these` that `others` do not have at the same path.
fn only_in<'a>(
    these: impl Iterator<Item = (&'a Place, &'a Path)>,
    others: impl Iterator<Item = (&'a Place, &'a Path)>,
) -> Vec<(&'a Path, Vec<&'a FileEntry>)> {
    let present: BTreeSet<_> = others
        .flat_map(|(place, directory)| place.files.iter().map(move |file| (directory, &file.path)))
        .collect();
    let lot = |(place, directory): (&'a Place, &'a Path)| {
        (
            directory,
            place.files.iter().filter(|file| !present.contains(&(directory, &file.path))).collect(),
        )
    };
    these.filter(|(place, _)| !place.is_mirrored()).map(lot).collect()
}

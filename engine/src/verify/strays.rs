//! Finds what no commit made, but Hive's rules would take for part of a table.
//!
//! Skep itself reads only what the catalog names. Whatever those rules pass over is no damage, such
//! as a replaced directory that a stranger's file has kept from being removed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skep_format::hive::{
    Candidate, DirectoryKind, DirectoryName, is_hidden, parse_bucket_file_name, select_directories,
};
use skep_table::TableView;
use skep_types::{Result, ValidWriteIds};

/// A base or delta on the disk.
struct Found {
    path: PathBuf,
    name: DirectoryName,
    bucket_files: Vec<PathBuf>,
}

/// The stray directories of a table, and the stray files in its own.
pub(super) fn strays(view: &TableView) -> Result<BTreeSet<PathBuf>> {
    let suspects = suspects(view)?;
    // A record comes before its directory and goes after it. So what was cleaned away meanwhile is
    // gone at a second look, and what was made again has a record.
    Ok(if suspects.is_empty() { suspects } else { &suspects & &self::suspects(view)? })
}

fn suspects(view: &TableView) -> Result<BTreeSet<PathBuf>> {
    let (root, found) = (view.directory(), list(view)?);
    let accounted = view.store.catalog.accounted(view.entry.id)?;
    let known: BTreeSet<PathBuf> = accounted.files.keys().map(|path| root.join(path)).collect();
    let known_directories: BTreeSet<_> = known.iter().filter_map(|path| path.parent()).collect();
    let mut live = BTreeMap::<PathBuf, BTreeSet<DirectoryName>>::new();
    for (path, _) in accounted.files.iter().filter(|(_, is_live)| **is_live) {
        let mut directory = root.join(path);
        directory.pop();
        if let Some(name) = name_of(&directory) {
            directory.pop();
            live.entry(directory).or_default().insert(name);
        }
    }

    let mut suspects = BTreeSet::new();
    for Found { path, name, mut bucket_files } in found {
        bucket_files.retain(|file| !known.contains(file));
        let is_known = known_directories.contains(&*path);
        if accounted.unfinished.contains(&name.high) || is_known && bucket_files.is_empty() {
            continue;
        }
        let others = path.parent().and_then(|partition| live.get(partition)).into_iter().flatten();
        let Some(hides_others) = effect(name, others.filter(|other| **other != name)) else {
            continue;
        };
        if is_known {
            suspects.extend(bucket_files);
        } else if hides_others || name.kind == DirectoryKind::Base || !bucket_files.is_empty() {
            suspects.insert(path);
        }
    }
    Ok(suspects)
}

fn name_of(directory: &Path) -> Option<DirectoryName> {
    DirectoryName::parse(directory.file_name()?.to_str()?).ok()?
}

/// If Hive's rules select `name` from among `others`: whether that costs any of those its place.
fn effect<'a>(
    name: DirectoryName,
    others: impl Iterator<Item = &'a DirectoryName>,
) -> Option<bool> {
    let candidates: Vec<_> = others
        .copied()
        .chain([name])
        .map(|name| Candidate { name, marked_compacted: false })
        .collect();
    let Ok(selection) = select_directories(&candidates, &ValidWriteIds::all()) else {
        return Some(true);
    };
    let selected: Vec<usize> = selection.base.into_iter().chain(selection.deltas).collect();
    selected.contains(&(candidates.len() - 1)).then_some(selected.len() < candidates.len())
}

/// Partitions that the catalog lacks are searched too, as Hive would find them.
fn list(view: &TableView) -> Result<Vec<Found>> {
    let (storage, mut found) = (&view.store.storage, Vec::new());
    let mut pending = vec![(view.directory(), view.entry.definition.partition_by.len())];
    while let Some((directory, levels_left)) = pending.pop() {
        for entry in storage.list(&directory)? {
            let path = directory.join(&entry.name);
            if !entry.is_dir || is_hidden(&entry.name) {
                continue;
            } else if let Some(name) = name_of(&path) {
                let files = storage.list(&path)?.into_iter().map(|file| file.name);
                let files = files.filter(|file| parse_bucket_file_name(file).is_some());
                let bucket_files = files.map(|file| path.join(file)).collect();
                found.push(Found { path, name, bucket_files });
            } else if levels_left > 0 && entry.name.contains('=') {
                pending.push((path, levels_left - 1));
            }
        }
    }
    Ok(found)
}

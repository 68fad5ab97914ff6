//! Copies the tables that have no list of files, whose rows are whatever their directories hold.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use skep_format::hive;
use skep_storage::{ReadFile, Storage};
use skep_table::Store;
use skep_types::Result;

use super::Staging;

/// Plans to make the target's directory `to` hold the visible files of the source's `from`.
pub(super) fn stage(staging: &mut Staging<'_>, from: &Path, to: &Path) -> Result<()> {
    let (source, target) = (staging.source, staging.target);
    let (from, to) = (source.path().join(from), target.root.join(to));
    let storage = source.storage_for(&from);
    let mut stale = visible_files(&*target.storage, &to)?;
    for file in visible_files(&*storage, &from)? {
        let (original, copy) = (from.join(&file), to.join(&file));
        if stale.contains(&file)
            && same_bytes(&*storage.open(&original)?, &*target.storage.open(&copy)?)?
        {
            stale.remove(&file);
        } else {
            staging.add_loose_file(original, copy);
        }
    }
    stale.into_iter().for_each(|file| staging.remove(to.join(file)));
    Ok(())
}

/// Removes the copy of a table that the source no longer has.
pub(super) fn remove(target: &Store, directory: &Path) -> Result<()> {
    let (storage, directory) = (&*target.storage, target.root.join(directory));
    let files = visible_files(storage, &directory)?;
    files.iter().try_for_each(|file| storage.remove_file(&directory.join(file)))?;
    let parents = files.iter().flat_map(|file| file.ancestors().skip(1)).chain([Path::new("")]);
    let parents: BTreeSet<_> = parents.map(|parent| directory.join(parent)).collect();
    parents.iter().rev().try_for_each(|parent| storage.remove_empty_dir(parent).map(drop))
}

/// Paths from `root`.
fn visible_files(storage: &dyn Storage, root: &Path) -> Result<BTreeSet<PathBuf>> {
    let files = hive::visible_files(storage, root)?;
    Ok(files.iter().filter_map(|file| file.path.strip_prefix(root).ok().map(Into::into)).collect())
}

fn same_bytes(a: &dyn ReadFile, b: &dyn ReadFile) -> Result<bool> {
    const PIECE_BYTES: u64 = 1 << 20;
    let size = a.size_bytes();
    let mut same = size == b.size_bytes();
    for offset in (0..size).step_by(PIECE_BYTES as usize) {
        let piece = |file: &dyn ReadFile| {
            let mut bytes = vec![0; (size - offset).min(PIECE_BYTES) as usize];
            file.read_at(offset, &mut bytes).map(|()| bytes)
        };
        same = same && piece(a)? == piece(b)?;
    }
    Ok(same)
}

//! Copies the tables that have no list of files, whose rows are whatever their directories hold.
//!
//! Their files change by a journal, as in a commit: with the target's catalog, or not at all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use skep_format::hive;
use skep_storage::{ReadFile, Storage};
use skep_types::Result;

use super::Staging;
use crate::plain::Journal;

/// Plans to make the target's directory `to` hold the visible files of the source's `from`.
pub(super) fn stage(
    staging: &mut Staging<'_>,
    journal: &mut Journal,
    from: &Path,
    to: &Path,
) -> Result<()> {
    let (source, target) = (staging.source, staging.target);
    let (from, directory) = (source.path().join(from), target.root.join(to));
    let storage = source.storage_for(&from);
    let mut stale = visible_files(&*target.storage, &directory)?;
    for file in visible_files(&*storage, &from)? {
        let (original, copy) = (from.join(&file), directory.join(&file));
        if !(stale.remove(&file)
            && same_bytes(&*storage.open(&original)?, &*target.storage.open(&copy)?)?)
        {
            journal
                .links
                .push((staging.add_loose_file(original, journal.links.len()), to.join(file)));
        }
    }
    journal.removals.extend(stale.into_iter().map(|file| to.join(file)));
    Ok(())
}

/// Plans to remove the copy of a table that the source no longer has.
pub(super) fn remove(staging: &Staging<'_>, journal: &mut Journal, directory: &Path) -> Result<()> {
    let files = visible_files(&*staging.target.storage, &staging.target.root.join(directory))?;
    let parents = files.iter().flat_map(|file| file.ancestors().skip(1)).chain([Path::new("")]);
    let parents: BTreeSet<_> = parents.map(|parent| directory.join(parent)).collect();
    journal.removals.extend(files.iter().map(|file| directory.join(file)));
    journal.dropped_directories.extend(parents.into_iter().rev());
    Ok(())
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

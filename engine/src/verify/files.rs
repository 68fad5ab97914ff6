//! Checks each file by itself, and against what the catalog says of it.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_format::Split;
use skep_format::acid::read_delete_events;
use skep_format::hive::{COMPACTED_MARKER, VERSION_MARKER, is_hidden};
use skep_format::orc::{OpenOptions, OrcFile};
use skep_storage::ReadFile;
use skep_table::{Store, StoredFile, TableView};
use skep_txn::{FileEntry, FileKind};
use skep_types::{CancelToken, Error, FileFormat, Result, TableKind};

use super::expect_count;
use crate::Table;

pub(super) fn check_stored(store: &Store, file: &StoredFile) -> Result<()> {
    let entry = &file.entry;
    if let FileKind::Index(_) = entry.kind {
        return expect_count("entries", file.run(store)?.verify()?, entry.row_count);
    }
    let orc = file.orc(store)?;
    orc.verify()?;
    expect_count("events", orc.row_count(), entry.row_count)?;
    // Each event's row, and the write that made the event.
    let events = match entry.kind {
        FileKind::DeleteDelta(_) | FileKind::History(_) => read_delete_events(&orc)?,
        _ => file
            .inserts(store)?
            .keys()?
            .stretches()
            .map(|(first, _)| (first, first.write_id))
            .collect(),
    };
    for (row, write_id) in events {
        if Some(row.bucket.bucket()?) != entry.kind.bucket()
            || !(entry.low..=entry.high).contains(&write_id)
        {
            return Err(Error::corrupt(format!(
                "it holds an event of write {write_id} that belongs in another file"
            )));
        }
    }
    Ok(())
}

/// Only ORC has checksums. The rest can only be read through.
pub(super) fn check_plain(
    table: &Table,
    file: &Arc<dyn ReadFile>,
    splits: Vec<Split>,
    cancel: &CancelToken,
) -> Result<()> {
    if table.definition().kind == TableKind::Plain(FileFormat::Orc) {
        OrcFile::open(file.clone(), OpenOptions::default())?.verify()?;
    }
    splits.into_iter().flat_map(Split::read).try_for_each(|batch| batch.and(cancel.check()))
}

/// The markers beside `files`. Skep never reads them, and Hive does.
pub(super) fn check_markers(view: &TableView, files: &[FileEntry]) -> Vec<(PathBuf, Result<()>)> {
    let is_visible = |directory: &&Path| {
        directory.file_name().is_some_and(|name| !is_hidden(&name.to_string_lossy()))
    };
    let directories: BTreeSet<_> =
        files.iter().filter_map(|file| Path::new(&file.path).parent()).filter(is_visible).collect();
    let check = |path: &Path, content: &[u8]| {
        let found = view.store.storage.open(path).and_then(|file| {
            Ok(file.size_bytes() == content.len() as u64 && file.read_all()? == content)
        });
        match found {
            Ok(true) => Ok(()),
            Err(error) if error.io_kind() != Some(ErrorKind::NotFound) => Err(error),
            // Only some bases have that one.
            Err(_) if path.ends_with(COMPACTED_MARKER.0) => Ok(()),
            _ => Err(Error::corrupt(format!(
                "Hive's readers need it to hold just `{}`; write that in it",
                String::from_utf8_lossy(content)
            ))),
        }
    };
    let markers = directories.into_iter().flat_map(|directory| {
        [VERSION_MARKER, COMPACTED_MARKER].map(|(name, content)| {
            let path = view.directory().join(directory).join(name);
            (path.clone(), check(&path, content))
        })
    });
    markers.collect()
}

//! Makes a table's files and directories.
//!
//! Invariant: once [`Output::seal`] returns, every file that was finished, and every directory entry
//! above it, is durable. Only then may the catalog name them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use skep_format::Pool;
use skep_format::acid::EventWriter;
use skep_format::hive::{
    COMPACTED_MARKER, DirectoryKind, DirectoryName, VERSION_MARKER, bucket_file_name,
    partition_path,
};
use skep_format::orc::{Codec, WriteOptions, WrittenFile};
use skep_storage::{WriteFile, write_file};
use skep_txn::{FileEntry, FileKind};
use skep_types::{Field, IndexId, Result, RowKey, TableDefinition, WriteId};

use crate::columns::file_fields;
use crate::paths::{INDEX_DIRECTORY, Maker, history_directory};
use crate::{Store, StoredFile, TableView};

type Marker = (&'static str, &'static [u8]);

/// The files of one write or one compaction.
pub struct Output {
    store: Arc<Store>,
    directory: PathBuf,
    maker: Maker,
    fields: Vec<Field>,
    options: WriteOptions,
    definition: Arc<TableDefinition>,
    /// The directories in use, from the table's, and the markers that each needs.
    directories: Mutex<BTreeMap<PathBuf, &'static [Marker]>>,
}

/// An event file that is being written.
pub struct EventFile {
    /// Takes its events.
    pub events: EventWriter,
    entry: FileEntry,
}

impl EventFile {
    /// Syncs the file, and describes it for the catalog.
    pub fn finish(self) -> Result<FileEntry> {
        Ok(finished(self.entry, self.events.finish()?))
    }
}

fn unwritten(
    partition: Option<String>,
    kind: FileKind,
    (low, high): (WriteId, WriteId),
    path: String,
) -> FileEntry {
    FileEntry {
        id: None,
        partition,
        kind,
        low,
        high,
        path,
        row_count: 0,
        size_bytes: 0,
        tail_crc: 0,
    }
}

pub(super) fn finished(entry: FileEntry, written: WrittenFile) -> FileEntry {
    FileEntry {
        row_count: written.row_count,
        size_bytes: written.size_bytes,
        tail_crc: written.tail_crc,
        ..entry
    }
}

impl Output {
    /// An output for the table that `view` shows, encoded on `pool`.
    pub fn new(view: &TableView, maker: Maker, pool: &Pool) -> Result<Self> {
        let definition = &view.entry.definition;
        Ok(Self {
            store: view.store.clone(),
            directory: view.directory(),
            maker,
            fields: file_fields(definition),
            options: WriteOptions::from_properties(&definition.properties, pool.clone())?,
            definition: definition.clone(),
            directories: Mutex::default(),
        })
    }

    /// The threads that encode it.
    pub fn pool(&self) -> &Pool {
        &self.options.pool
    }

    /// Hive's name for the directory of these events. A single write keeps its statement suffix.
    pub fn directory_name(kind: DirectoryKind, low: WriteId, high: WriteId) -> DirectoryName {
        let is_base = kind == DirectoryKind::Base;
        let (low, statement) =
            if is_base { (WriteId(0), None) } else { (low, (low == high).then_some(0)) };
        DirectoryName { kind, low, high, statement, visibility_txn: None }
    }

    fn entry(&self, partition: &str, kind: FileKind, low: WriteId, high: WriteId) -> FileEntry {
        let named = |kind| Self::directory_name(kind, low, high).to_string();
        let (name, markers): (_, &[Marker]) = match (kind, self.maker) {
            (FileKind::History(_), Maker::Job(job)) | (_, Maker::Purge(job)) => {
                (history_directory(job), &[])
            }
            (FileKind::Base(_), Maker::Job(_)) => {
                (named(DirectoryKind::Base), &[VERSION_MARKER, COMPACTED_MARKER])
            }
            (FileKind::Base(_), _) => (named(DirectoryKind::Base), &[VERSION_MARKER]),
            (FileKind::DeleteDelta(_), _) => (named(DirectoryKind::DeleteDelta), &[VERSION_MARKER]),
            _ => (named(DirectoryKind::Delta), &[VERSION_MARKER]),
        };
        let directory = partition_path(partition).join(name);
        let path =
            directory.join(bucket_file_name(kind.bucket().unwrap_or(0))).to_string_lossy().into();
        self.directories.lock().insert(directory, markers);
        let low = if matches!(kind, FileKind::Base(_)) { WriteId(0) } else { low };
        unwritten(Some(partition.into()), kind, (low, high), path)
    }

    /// Starts the file of one bucket's events from the writes `low` to `high`, which may hold `memory_bytes`.
    pub fn create(
        &self,
        partition: &str,
        kind: FileKind,
        (low, high): (WriteId, WriteId),
        memory_bytes: usize,
    ) -> Result<EventFile> {
        let entry = self.entry(partition, kind, low, high);
        let file = self.store.storage.create(&self.directory.join(&entry.path))?;
        let mut options = WriteOptions { memory_bytes, ..self.options.clone() };
        if options.codec == Codec::Zstd && self.definition.archived.contains(partition) {
            options.codec = Codec::ThoroughZstd;
        }
        Ok(EventFile { events: EventWriter::new(file, &self.fields, options)?, entry })
    }

    /// Puts a file that needs no change into the directory of the writes `low` to `high`.
    pub fn link(
        &self,
        file: &StoredFile,
        kind: FileKind,
        (low, high): (WriteId, WriteId),
    ) -> Result<FileEntry> {
        let FileEntry { partition, row_count, size_bytes, tail_crc, .. } = &file.entry;
        let entry = self.entry(partition.as_deref().unwrap_or_default(), kind, low, high);
        self.store.storage.link(file.path(), &self.directory.join(&entry.path))?;
        Ok(finished(
            entry,
            WrittenFile { size_bytes: *size_bytes, row_count: *row_count, tail_crc: *tail_crc },
        ))
    }

    /// Writes a base with no rows, which hides all that came before it from Hive's readers.
    pub fn write_empty_base(&self, partition: &str, high: WriteId) -> Result<FileEntry> {
        self.create(partition, FileKind::Base(0), (high, high), 1 << 20)?.finish()
    }

    /// Writes one bucket's delete events, which ascend by key, each with the write that made it.
    pub fn write_deletes(
        &self,
        partition: &str,
        bucket: u16,
        range: (WriteId, WriteId),
        mut events: impl Iterator<Item = (RowKey, WriteId)>,
    ) -> Result<FileEntry> {
        const EVENTS_AT_A_TIME: usize = 1 << 15;
        let mut file = self.create(
            partition,
            FileKind::DeleteDelta(bucket),
            range,
            self.store.write_budget() / 8,
        )?;
        loop {
            let piece: Vec<_> = events.by_ref().take(EVENTS_AT_A_TIME).collect();
            if piece.is_empty() {
                return file.finish();
            }
            file.events.delete(&piece, None)?;
        }
    }

    pub(super) fn create_run(
        &self,
        index: IndexId,
        sparse: bool,
    ) -> Result<(Box<dyn WriteFile>, FileEntry)> {
        let path = self.maker.run_path(index, sparse);
        self.directories.lock().insert(INDEX_DIRECTORY.into(), &[]);
        let file = self.store.storage.create(&self.directory.join(&path))?;
        Ok((file, unwritten(None, FileKind::Index(index), Default::default(), path)))
    }

    /// Makes a run of `index` with `write`.
    pub fn write_run(
        &self,
        index: IndexId,
        sparse: bool,
        write: impl FnOnce(Box<dyn WriteFile>) -> Result<WrittenFile>,
    ) -> Result<FileEntry> {
        let (file, entry) = self.create_run(index, sparse)?;
        Ok(finished(entry, write(file)?))
    }

    /// Writes the markers, and syncs the directories.
    pub fn seal(&self) -> Result<()> {
        let (storage, directories) =
            (&*self.store.storage, std::mem::take(&mut *self.directories.lock()));
        let markers = directories
            .iter()
            .flat_map(|(directory, markers)| markers.iter().map(move |marker| (directory, marker)));
        let written = self.pool().map(markers.collect(), |(directory, (name, content))| {
            write_file(storage, &self.directory.join(directory).join(name), content)
        });
        written.into_iter().collect::<Result<()>>()?;
        let with_ancestors: BTreeSet<_> =
            directories.keys().flat_map(|directory| directory.ancestors()).collect();
        let mut paths: Vec<_> =
            with_ancestors.into_iter().map(|directory| self.directory.join(directory)).collect();
        paths.extend(self.directory.parent().filter(|_| !paths.is_empty()).map(Into::into));
        self.pool().map(paths, |path| storage.sync_dir(&path)).into_iter().collect()
    }
}

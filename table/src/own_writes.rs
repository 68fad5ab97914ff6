//! What a transaction has written to a table, and not committed yet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use skep_format::index::Run;
use skep_txn::{FileEntry, FileKind, Scope};
use skep_types::{IndexId, Result, RowSet};

use crate::overlay::Overlay;
use crate::{StoredFile, TableView, WrittenRows};

/// Sets of row keys, by the name of their partition.
pub type RowsByPartition = BTreeMap<String, RowSet>;

/// The top layer of a transaction's view of a table.
#[derive(Clone, Default)]
pub struct OwnWrites {
    /// The rows that it has deleted, its own among them. They become events at commit.
    pub deleted: BTreeMap<String, Arc<RowSet>>,
    /// The partitions that it has made.
    pub added_partitions: BTreeSet<String>,
    /// The partitions that it has dropped, and not made again.
    pub dropped_partitions: BTreeSet<String>,
    pub(crate) overwritten: Scope,
    /// By partition; index runs have none.
    pub(crate) files: BTreeMap<Option<String>, Vec<Arc<StoredFile>>>,
    pub(crate) memory: Overlay,
    superseded: Vec<FileEntry>,
}

impl OwnWrites {
    /// Adds a write to the table that `view` shows. Gives the runs of its primary keys.
    pub fn add(&mut self, view: &TableView, rows: WrittenRows) -> Result<Vec<Arc<Run>>> {
        let files = match rows {
            WrittenRows::Memory(writes) => {
                return Ok(self.memory.extend(view, writes)?.into_iter().collect());
            }
            WrittenRows::Files(files) => files,
        };
        let (directory, mut runs) = (view.directory(), Vec::new());
        for entry in files {
            let file = StoredFile::new(&directory, entry);
            if file.entry.kind == FileKind::Index(IndexId::PRIMARY) {
                runs.push(file.run(&view.store)?.clone());
            }
            self.files.entry(file.entry.partition.clone()).or_default().push(file);
        }
        Ok(runs)
    }

    /// Hides everything in `scope`, committed or its own.
    pub fn overwrite(&mut self, scope: Scope) {
        let covered = |partition: &Option<String>| {
            partition.as_ref().map_or(scope.whole_table, |name| scope.covers(name))
        };
        let hidden = self
            .files
            .extract_if(.., |partition, _| covered(partition))
            .flat_map(|(_, files)| files);
        self.superseded.extend(hidden.map(|file| file.entry.clone()));
        self.memory.remove_partitions(|partition| scope.covers(partition));
        self.deleted.retain(|partition, _| !scope.covers(partition));
        self.overwritten.whole_table |= scope.whole_table;
        self.overwritten.open_ended |= scope.open_ended;
        self.overwritten.partitions.extend(scope.partitions);
    }

    /// Gives up its runs of an index.
    pub fn drop_index(&mut self, index: IndexId) {
        let runs = self.files.entry(None).or_default();
        let dropped = runs.extract_if(.., |run| run.entry.kind == FileKind::Index(index));
        self.superseded.extend(dropped.map(|run| run.entry.clone()));
    }

    /// Forgets the rows in memory, once they have been written again elsewhere.
    pub fn clear_memory(&mut self) {
        self.memory = Overlay::default();
    }

    /// How much memory its rows take.
    pub fn memory_bytes(&self) -> usize {
        self.memory.size_bytes
    }

    /// The partitions that have rows in memory.
    pub fn partitions_in_memory(&self) -> BTreeSet<String> {
        self.memory.partitions().map(|name| name.to_string()).collect()
    }

    /// What it has overwritten.
    pub fn overwritten(&self) -> &Scope {
        &self.overwritten
    }

    /// Its files that a commit makes live.
    pub fn files(&self) -> impl Iterator<Item = &FileEntry> {
        self.files.values().flatten().map(|file| &file.entry)
    }

    /// Its files that it has overwritten since.
    pub fn superseded_files(&self) -> &[FileEntry] {
        &self.superseded
    }
}

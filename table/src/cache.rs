//! What a process remembers of one table between snapshots.
//!
//! Invariant: each entry is keyed by the revision that last changed it, and holds exactly what the
//! catalog says at that revision. An older snapshot reads past the cache and never replaces it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use skep_format::acid::{InlinePayload, Partition};
use skep_format::hive::partition_values;
use skep_txn::{FileEntry, TableHead};
use skep_types::{Result, Revision, TableDefinition};

use crate::overlay::Overlay;
use crate::{MemoryWrite, StoredFile, TableView};

/// The committed files of one partition, or a table's index runs.
#[derive(Default)]
pub(crate) struct Files {
    pub all: Vec<Arc<StoredFile>>,
    /// For each file, its positions that the delete files among `all` name.
    pub dead: Vec<OnceLock<Arc<RoaringTreemap>>>,
}

type Partitions = Arc<Vec<Arc<Partition>>>;
/// A value, and the revision that last changed it.
type AsOf<T> = (Revision, T);

#[derive(Default)]
pub(crate) struct TableCache {
    partitions: Mutex<Option<AsOf<Partitions>>>,
    files: Mutex<HashMap<Option<String>, AsOf<Arc<Files>>>>,
    inline: Mutex<Option<CachedInline>>,
}

#[derive(Clone)]
struct CachedInline {
    added: Revision,
    removed: Revision,
    /// Its index runs follow the definition.
    definition: Arc<TableDefinition>,
    overlay: Arc<Overlay>,
}

impl TableCache {
    pub fn partitions(&self, view: &TableView, head: TableHead) -> Result<Partitions> {
        if let Some((_, partitions)) =
            self.partitions.lock().as_ref().filter(|(at, _)| *at == head.files_changed)
        {
            return Ok(partitions.clone());
        }
        let fields = view.partition_fields();
        let parse = |name: String| {
            Ok(Arc::new(Partition { values: partition_values(&fields, &name)?, name }))
        };
        let names = view.store.catalog.partitions(&view.pin, view.entry.id)?;
        let partitions = Arc::new(names.into_iter().map(parse).collect::<Result<Vec<_>>>()?);
        let mut cached = self.partitions.lock();
        if cached.as_ref().is_none_or(|(at, _)| *at < head.files_changed) {
            *cached = Some((head.files_changed, partitions.clone()));
        }
        Ok(partitions)
    }

    pub fn files(
        &self,
        view: &TableView,
        head: TableHead,
        partition: Option<&str>,
    ) -> Result<Arc<Files>> {
        let key = partition.map(String::from);
        let (at, old) = self.files.lock().get(&key).cloned().unwrap_or_default();
        if at == head.files_changed {
            return Ok(old);
        }
        let known: HashMap<_, _> = old.all.iter().map(|file| (file.entry.id, file)).collect();
        let directory = view.directory();
        let all: Vec<_> =
            (view.store.catalog.files(&view.pin, view.entry.id, partition)?.into_iter())
                .map(|entry| {
                    known
                        .get(&entry.id)
                        .map_or_else(|| StoredFile::new(&directory, entry), |file| Arc::clone(file))
                })
                .collect();
        let unchanged =
            all.len() == old.all.len() && all.iter().zip(&old.all).all(|(a, b)| Arc::ptr_eq(a, b));
        let files = if unchanged {
            old
        } else {
            Arc::new(Files { dead: vec![OnceLock::new(); all.len()], all })
        };
        let mut cached = self.files.lock();
        let slot = cached.entry(key).or_default();
        if slot.0 < head.files_changed {
            *slot = (head.files_changed, files.clone());
        }
        Ok(files)
    }

    pub fn forget_files(&self, gone: &[FileEntry]) {
        let mut cached = self.files.lock();
        for entry in gone {
            let lists = |files: &Files| files.all.iter().any(|file| file.entry.id == entry.id);
            if cached.get(&entry.partition).is_some_and(|(_, files)| lists(files)) {
                cached.remove(&entry.partition);
            }
        }
    }

    pub fn inline(&self, view: &TableView, head: TableHead) -> Result<Arc<Overlay>> {
        let definition = &view.entry.definition;
        let extendable = |cached: &CachedInline| {
            cached.removed == head.inline_removed
                && cached.added <= head.inline_added
                && (Arc::ptr_eq(&cached.definition, definition) || cached.definition == *definition)
        };
        let start = self.inline.lock().clone().filter(extendable);
        let (after, mut overlay) =
            start.map(|cached| (cached.added, cached.overlay)).unwrap_or_default();
        if after == head.inline_added {
            return Ok(overlay);
        }
        let entries = view.store.catalog.inline(&view.pin, view.entry.id, after)?;
        let writes = entries.into_iter().filter(|entry| view.shows(entry.write_id)).map(|entry| {
            let payload = InlinePayload::decode(&entry.events.bytes)?;
            Ok(MemoryWrite {
                partition: entry.events.partition.into(),
                write_id: entry.write_id,
                payload,
            })
        });
        Arc::make_mut(&mut overlay).extend(view, writes.collect::<Result<_>>()?)?;
        let (added, removed) = (head.inline_added, head.inline_removed);
        let mut cached = self.inline.lock();
        if cached.as_ref().is_none_or(|old| (old.removed, old.added) <= (removed, added)) {
            *cached = Some(CachedInline {
                added,
                removed,
                definition: definition.clone(),
                overlay: overlay.clone(),
            });
        }
        Ok(overlay)
    }
}

//! What a process remembers of one table between snapshots.
//!
//! Invariant: each entry is keyed by the revision that last changed it, and holds exactly what the
//! catalog says at that revision. An older snapshot reads past the cache and never replaces it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use skep_format::acid::Partition;
use skep_format::hive::partition_values;
use skep_txn::{FileEntry, TableHead};
use skep_types::{Result, Revision, TableDefinition, Version, WriteId};

use crate::outline::Outline;
use crate::overlay::Overlay;
use crate::partition_list::PartitionList;
use crate::{MemoryWrite, StoredFile, TableView};

/// The committed files of one partition, or a table's index runs.
#[derive(Default)]
pub(crate) struct Files {
    pub all: Vec<Arc<StoredFile>>,
    /// For each file, its positions that the delete files among `all` name.
    pub dead: Vec<OnceLock<Arc<RoaringTreemap>>>,
}

impl Files {
    fn new(all: Vec<Arc<StoredFile>>) -> Arc<Self> {
        Arc::new(Self { dead: vec![OnceLock::new(); all.len()], all })
    }
}

/// A value, and the revision that last changed it.
type AsOf<T> = (Revision, T);
/// With the version at which they were listed.
type Listed = (Version, Arc<PartitionList>);
/// A value, and the head and definition that it was made for.
type MadeFor<T> = (TableHead, Arc<TableDefinition>, Arc<T>);

#[derive(Default)]
pub(crate) struct TableCache {
    partitions: Mutex<Option<AsOf<Listed>>>,
    files: Mutex<HashMap<Option<String>, AsOf<Arc<Files>>>>,
    outline: InlineCache<Outline>,
    /// With the first write id that it lacks.
    overlay: InlineCache<(WriteId, Arc<Overlay>)>,
}

/// Something made from the inline commits, which later ones extend until a flush removes any.
#[derive(Default)]
struct InlineCache<T>(Mutex<Option<MadeFor<T>>>);

impl<T: Clone + Default> InlineCache<T> {
    /// What can be extended to `head`, and the revision of its last commit.
    fn start(&self, view: &TableView, head: TableHead) -> AsOf<Arc<T>> {
        let wanted = &view.entry.definition;
        match &*self.0.lock() {
            // Keys are indexed as the definition says.
            Some((at, definition, value))
                if at.inline_removed == head.inline_removed
                    && at.inline_added <= head.inline_added
                    && (Arc::ptr_eq(definition, wanted) || definition == wanted) =>
            {
                (at.inline_added, value.clone())
            }
            _ => AsOf::default(),
        }
    }

    fn get(
        &self,
        view: &TableView,
        head: TableHead,
        extend: impl FnOnce(&mut T, Revision) -> Result<()>,
    ) -> Result<Arc<T>> {
        let (after, mut value) = self.start(view, head);
        if after < head.inline_added {
            extend(Arc::make_mut(&mut value), after)?;
            let (age, mut cached) =
                (|at: &TableHead| (at.inline_removed, at.inline_added), self.0.lock());
            if cached.as_ref().is_none_or(|(old, ..)| age(old) <= age(&head)) {
                *cached = Some((head, view.entry.definition.clone(), value.clone()));
            }
        }
        Ok(value)
    }
}

impl TableCache {
    pub fn partitions(&self, view: &TableView, head: TableHead) -> Result<Arc<PartitionList>> {
        let (catalog, fields) = (&view.store.catalog, view.partition_fields());
        let known = self.partitions.lock().clone().filter(|(_, (_, list))| list.fields == fields);
        let list = match known {
            Some((at, (_, list))) if at == head.files_changed => return Ok(list),
            // Most changes are to files only, and counting costs far less than listing.
            Some((_, (version, list)))
                if catalog.has_same_partitions(
                    &view.pin,
                    view.entry.id,
                    version,
                    list.all.len(),
                )? =>
            {
                list
            }
            _ => {
                let parse = |name: String| {
                    Ok(Arc::new(Partition { values: partition_values(&fields, &name)?, name }))
                };
                let names = catalog.partitions(&view.pin, view.entry.id)?.into_iter();
                Arc::new(PartitionList::new(names.map(parse).collect::<Result<_>>()?, fields))
            }
        };
        let mut cached = self.partitions.lock();
        if cached.as_ref().is_none_or(|(at, _)| *at <= head.files_changed) {
            *cached = Some((head.files_changed, (view.pin.version(), list.clone())));
        }
        Ok(list)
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
        let files = if unchanged { old } else { Files::new(all) };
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

    pub fn visit_files(&self, visit: impl FnMut(&Arc<StoredFile>)) {
        self.files.lock().values().flat_map(|(_, files)| &files.all).for_each(visit);
    }

    /// Lets go of what was read of the files that `is_stale` picks. Views that have them keep it.
    pub fn shed(&self, is_stale: impl Fn(&Arc<StoredFile>) -> bool) {
        for (_, files) in
            self.files.lock().values_mut().filter(|(_, files)| files.all.iter().any(&is_stale))
        {
            let renew =
                |file: &Arc<StoredFile>| if is_stale(file) { file.afresh() } else { file.clone() };
            *files = Files::new(files.all.iter().map(renew).collect());
        }
    }

    pub fn outline(&self, view: &TableView, head: TableHead) -> Result<Arc<Outline>> {
        self.outline.get(view, head, |outline, after| {
            let mut entries = view.store.catalog.inline(&view.pin, view.entry.id, after)?;
            entries.retain(|entry| view.shows(entry.write_id));
            outline.extend(view, entries)
        })
    }

    /// Every inline commit, decoded.
    pub fn overlay(&self, view: &TableView, head: TableHead) -> Result<Arc<Overlay>> {
        let decoded = self.overlay.get(view, head, |(next, overlay), _| {
            let writes = view
                .outline()?
                .entries_from(*next)
                .map(|entry| MemoryWrite::decode(entry, &view.store));
            let writes = writes.collect::<Result<Vec<_>>>()?;
            *next = writes.last().map_or(*next, |last| WriteId(last.write_id.0 + 1));
            Arc::make_mut(overlay).extend(view, writes).map(drop)
        });
        Ok(decoded?.1.clone())
    }

    /// The first write id from which [`overlay`](Self::overlay) would have to decode.
    pub fn first_undecoded(&self, view: &TableView, head: TableHead) -> WriteId {
        self.overlay.start(view, head).1.0
    }
}

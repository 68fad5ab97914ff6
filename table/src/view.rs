//! A table as one snapshot sees it.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use skep_format::acid::{Origin, Partition};
use skep_format::hive::partition_values;
use skep_format::index::Run;
use skep_txn::{FileKind, Pin, TableEntry, TableHead};
use skep_types::{
    Error, Field, Index, IndexId, Predicate, Result, Revision, RowSet, Version, WriteId,
};

use crate::cache::{Files, TableCache};
use crate::outline::Outline;
use crate::overlay::Overlay;
use crate::stored_file::once;
use crate::{OwnWrites, Store, StoredFile, scan_of};

/// Past these, a lookup decodes every inline commit.
const MAX_NARROWING_KEYS: usize = 4096;
const MAX_NARROWED_WRITES: usize = 64;

/// A table at a pin, under a transaction's own writes. Only what is used is read from the catalog.
#[derive(Clone)]
pub struct TableView {
    /// Its warehouse.
    pub store: Arc<Store>,
    /// Its snapshot, which keeps the files of no other table.
    pub pin: Arc<Pin>,
    /// Its name and definition.
    pub entry: TableEntry,
    /// What the transaction has written to it.
    pub own: Arc<OwnWrites>,
    committed: Arc<Committed>,
}

#[derive(Clone)]
struct Committed {
    head: TableHead,
    cache: Arc<TableCache>,
    /// Write ids that the pin's files hold, but that were committed after its version.
    hidden: BTreeSet<WriteId>,
    outline: OnceLock<Arc<Outline>>,
    /// The inline commits. In a view [for some keys](TableView::for_keys), only some have their rows.
    inline: OnceLock<Arc<Overlay>>,
}

impl Committed {
    fn new(head: TableHead, cache: Arc<TableCache>, hidden: BTreeSet<WriteId>) -> Arc<Self> {
        Arc::new(Self { head, cache, hidden, outline: OnceLock::new(), inline: OnceLock::new() })
    }
}

/// How large a table is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableStatistics {
    /// Its exact number of rows, if that is known without reading them.
    pub row_count: Option<u64>,
    /// The size of its data.
    pub size_bytes: u64,
    /// Its number of data files.
    pub file_count: u64,
}

impl TableView {
    /// The table `entry` at `pin`. Fails if that version has expired.
    pub fn open(store: Arc<Store>, pin: Arc<Pin>, entry: TableEntry) -> Result<Self> {
        let pin = pin.of_table(entry.id)?;
        let head = store.catalog.table_head(&pin, &entry)?;
        let (cache, hidden) = if pin.is_historical() {
            let later = store.catalog.changes(entry.id, pin.version(), pin.newest_version())?;
            // The horizon may have risen, and those commits been forgotten, since the first look.
            store.catalog.table_head(&pin, &entry)?;
            (Arc::default(), later.into_iter().flat_map(|change| change.write_ids).collect())
        } else {
            (store.cache(entry.id), BTreeSet::new())
        };
        let committed = Committed::new(head, cache, hidden);
        Ok(Self { store, pin, entry, own: Arc::default(), committed })
    }

    /// The same snapshot, as a transaction has redefined and written it.
    #[must_use]
    pub fn with_own(&self, entry: TableEntry, own: Arc<OwnWrites>) -> Self {
        let mut committed = self.committed.clone();
        if !Arc::ptr_eq(&entry.definition, &self.entry.definition) {
            // Inline commits are indexed as the definition says, so they are read again.
            committed =
                Committed::new(committed.head, committed.cache.clone(), committed.hidden.clone());
        }
        Self { store: self.store.clone(), pin: self.pin.clone(), entry, own, committed }
    }

    /// A view that is good only for finding the keys of `index` that have these hashes. It decodes
    /// no inline commit that it need not.
    pub fn for_keys(
        &self,
        index: &Index,
        hashes: impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        match index.id == IndexId::PRIMARY && hashes.len() <= MAX_NARROWING_KEYS {
            true => self.for_writes(|outline| outline.writes_of_keys(hashes)),
            false => Ok(self.clone()),
        }
    }

    /// A view that is good only for the rows of the write ids that `pick` gives, and of files.
    pub(crate) fn for_writes(
        &self,
        pick: impl FnOnce(&Outline) -> BTreeSet<WriteId>,
    ) -> Result<Self> {
        let Committed { cache, head, inline, .. } = &*self.committed;
        if inline.get().is_some() {
            return Ok(self.clone());
        }
        let outline = self.outline()?;
        let writes = pick(outline);
        // What is decoded for all views is kept, so that is the better deal unless it is far more.
        let most = if writes.len() > MAX_NARROWED_WRITES { usize::MAX } else { 2 * writes.len() };
        if !writes.is_empty()
            && outline.entries_from(cache.first_undecoded(self, *head)).nth(most).is_none()
        {
            return Ok(self.clone());
        }
        let inline = outline.overlay_of(self, &writes)?.into();
        Ok(Self {
            committed: Arc::new(Committed { inline, ..(*self.committed).clone() }),
            ..self.clone()
        })
    }

    /// Whether every one of `rows` is live in the partition called `name`.
    pub fn has_all(&self, name: &str, rows: &RowSet) -> Result<bool> {
        let inline_among = |outline: &Outline| {
            let write_ids = rows.groups().map(|(write_id, ..)| write_id);
            write_ids.filter(|id| outline.entries_of(*id).next().is_some()).collect()
        };
        self.for_writes(inline_among)?
            .partition(Arc::new(self.partition_named(name)?))?
            .has_all(rows)
    }

    /// No commit after this version, up to the pin's, changed the table.
    pub fn last_changed(&self) -> Version {
        self.committed.head.version
    }

    /// Its oldest readable version.
    pub fn horizon(&self) -> Version {
        self.committed.head.horizon
    }

    /// The directory of a transactional table.
    pub fn directory(&self) -> PathBuf {
        self.store.root.join(self.entry.directory.as_deref().unwrap_or("".as_ref()))
    }

    /// The names and types of the partition columns.
    pub fn partition_fields(&self) -> Vec<Field> {
        self.entry.definition.partition_columns().into_iter().map(|column| column.field()).collect()
    }

    /// The partition with this name, whether or not it exists.
    pub fn partition_named(&self, name: &str) -> Result<Partition> {
        Ok(Partition {
            name: name.into(),
            values: partition_values(&self.partition_fields(), name)?,
        })
    }

    /// Its partitions, by name. A table that is not partitioned has one.
    pub fn partitions(&self) -> Result<Vec<Arc<Partition>>> {
        self.partitions_passing(&Predicate::TRUE)
    }

    /// Its partitions, less some of those that a bound predicate rules out.
    pub(crate) fn partitions_passing(&self, predicate: &Predicate) -> Result<Vec<Arc<Partition>>> {
        if self.entry.definition.partition_by.is_empty() {
            return Ok(vec![Arc::default()]);
        }
        let (added, dropped) = (&self.own.added_partitions, &self.own.dropped_partitions);
        let mut partitions =
            self.committed.cache.partitions(self, self.committed.head)?.passing(predicate)?;
        if !(added.is_empty() && dropped.is_empty()) {
            partitions.retain(|partition| {
                !added.contains(&partition.name) && !dropped.contains(&partition.name)
            });
            for name in added {
                partitions.push(Arc::new(self.partition_named(name)?));
            }
            partitions.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Ok(partitions)
    }

    /// The names of the partitions that a condition on the partition columns selects.
    pub fn partitions_matching(&self, condition: &Predicate) -> Result<Vec<String>> {
        let selects = self.partition_test(condition)?;
        Ok(self
            .partitions_for(&scan_of(&self.entry.definition, [], condition)?)?
            .iter()
            .filter(|partition| selects(partition))
            .map(|partition| partition.name.clone())
            .collect())
    }

    /// A condition on the partition columns, as a test of one partition.
    pub fn partition_test(
        &self,
        condition: &Predicate,
    ) -> Result<impl Fn(&Partition) -> bool + use<>> {
        let scan = scan_of(&self.entry.definition, [], condition)?;
        if let Some(column) =
            scan.filter_columns.iter().find(|column| !matches!(column.origin, Origin::Partition(_)))
        {
            return Err(Error::invalid(format!(
                "`{}` is not a partition column of `{}`",
                column.field.name, self.entry.name
            )));
        }
        Ok(move |partition: &Partition| scan.predicate_in(partition) == Predicate::TRUE)
    }

    /// Whether this partition exists.
    pub fn has_partition(&self, name: &str) -> Result<bool> {
        Ok(self.entry.definition.partition_by.is_empty()
            || self.own.added_partitions.contains(name)
            || !self.own.dropped_partitions.contains(name)
                && self.store.catalog.has_partition(&self.pin, self.entry.id, name)?)
    }

    /// The partitions that the commits after its version may have written to or deleted from.
    pub fn partitions_changed_since(&self) -> Result<BTreeSet<String>> {
        let (catalog, table) = (&self.store.catalog, self.entry.id);
        let Some(least) = self.committed.hidden.first() else { return Ok(BTreeSet::new()) };
        let inline = catalog.inline(&self.pin, table, Revision(0))?.into_iter();
        let in_files = catalog.partitions_written_since(&self.pin, table, *least)?;
        Ok(inline.map(|entry| entry.events.partition).chain(in_files).collect())
    }

    /// Whether the events of `write_id`, if they are in this view's files, are part of its version.
    pub(crate) fn shows(&self, write_id: WriteId) -> bool {
        !self.committed.hidden.contains(&write_id)
    }

    pub(crate) fn hides_writes(&self) -> bool {
        !self.committed.hidden.is_empty()
    }

    pub(crate) fn hides_any(&self, write_ids: RangeInclusive<WriteId>) -> bool {
        self.committed.hidden.range(write_ids).next().is_some()
    }

    /// The committed files of a partition, or the index runs, unless the transaction overwrote them.
    pub(crate) fn files(&self, partition: Option<&str>) -> Result<Arc<Files>> {
        let overwritten = &self.own.overwritten;
        if partition.map_or(overwritten.whole_table, |name| overwritten.covers(name)) {
            return Ok(Arc::default());
        }
        self.committed.cache.files(self, self.committed.head, partition)
    }

    /// The committed files of a partition or, with none, the index runs; by write id.
    pub fn committed_files(&self, partition: Option<&str>) -> Result<Vec<Arc<StoredFile>>> {
        Ok(self.files(partition)?.all.clone())
    }

    pub(crate) fn inline(&self) -> Result<&Overlay> {
        let Committed { cache, head, inline, .. } = &*self.committed;
        once(inline, || cache.overlay(self, *head)).map(|overlay| &**overlay)
    }

    pub(crate) fn outline(&self) -> Result<&Outline> {
        let Committed { cache, head, outline, .. } = &*self.committed;
        once(outline, || cache.outline(self, *head)).map(|outline| &**outline)
    }

    /// The committed files and the transaction's own, of a partition or of the indexes.
    pub(crate) fn all_files(&self, partition: Option<&str>) -> Result<Vec<Arc<StoredFile>>> {
        let own = self.own.files.get(&partition.map(String::from)).into_iter().flatten();
        Ok(self.files(partition)?.all.iter().chain(own).cloned().collect())
    }

    /// Every run of an index. Together they have an entry for each live row that has a key.
    pub fn runs(&self, index: IndexId) -> Result<Vec<Arc<Run>>> {
        let files = self.all_files(None)?;
        let of_index = files.iter().filter(|file| file.entry.kind == FileKind::Index(index));
        let mut runs =
            of_index.map(|file| file.run(&self.store).cloned()).collect::<Result<Vec<_>>>()?;
        runs.extend(self.inline()?.runs(index).chain(self.own.memory.runs(index)).cloned());
        Ok(runs)
    }

    /// The size of some partitions, from the catalog alone. Each delete event names one row, so the
    /// count is exact.
    pub fn statistics(&self, partitions: Vec<Arc<Partition>>) -> Result<TableStatistics> {
        let (mut rows, mut statistics) = (0_i128, TableStatistics::default());
        for partition in partitions {
            for file in self.all_files(Some(&partition.name))? {
                let count = i128::from(file.entry.row_count);
                rows += match file.entry.kind {
                    FileKind::DeleteDelta(_) => -count,
                    FileKind::History(_) => 0,
                    _ => count,
                };
                statistics.size_bytes += file.entry.size_bytes;
                statistics.file_count += 1;
            }
            let (net_rows, bytes) = self.partition(partition)?.in_memory();
            rows += net_rows;
            statistics.size_bytes += bytes;
        }
        statistics.row_count = u64::try_from(rows).ok().filter(|_| !self.hides_writes());
        Ok(statistics)
    }
}

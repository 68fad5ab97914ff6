//! Which rows each commit added and removed.
//!
//! A pin on an old version sees every file that a later version needs too. Their events carry write
//! ids, and the catalog says which commit made each id valid. An overwrite has no delete events: it
//! removed whatever was live in its scope.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use skep_format::acid::{Partition, read_delete_events};
use skep_table::{MemoryWrite, Source, StoredFile, TableView};
use skep_txn::{Change, FileKind, Pin, WriteCounts};
use skep_types::{Result, Revision, RowKey, RowSet, Version, WriteId};

/// What happened to a row.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Insert,
    Delete,
    UpdateBefore,
    UpdateAfter,
}

/// One row of the feed.
#[derive(Clone, Copy)]
pub(super) struct Event {
    /// Its place in [`Events::partitions`].
    pub partition: usize,
    pub row: RowKey,
    pub version: Version,
    pub kind: Kind,
}

/// Rows by the version that did something to them. All that is before the feed's start is version 0.
type ByVersion = BTreeMap<Version, RowSet>;

pub(super) struct PartitionEvents {
    pub partition: Partition,
    pub sources: Vec<Source>,
    inserted: ByVersion,
    deleted: ByVersion,
    /// The rows that one commit both added and deleted, which no version shows.
    transient: RowSet,
}

/// The events of a table after some version.
pub(super) struct Events {
    pub partitions: Vec<PartitionEvents>,
    /// The commits of the feed, oldest first, each with the partitions that it touched.
    commits: BTreeMap<Version, (Change, BTreeSet<usize>)>,
}

impl Events {
    /// Reads the row keys of the commits after `pin`, up to the version of `view`. `changes` has
    /// every commit that the pin's files hold beyond its version.
    pub fn read(view: &TableView, pin: &Pin, changes: &[Change]) -> Result<Self> {
        let (catalog, table) = (&view.store.catalog, view.entry.id);
        let versions: HashMap<WriteId, Version> = changes
            .iter()
            .flat_map(|change| change.write_ids.iter().map(|id| (*id, change.version)))
            .collect();
        let wanted =
            &changes[..changes.partition_point(|change| change.version <= view.pin.version())];
        let overwritten: BTreeSet<_> =
            wanted.iter().flat_map(|change| &change.overwritten.partitions).collect();
        let reading = Reading {
            view,
            pin,
            versions,
            write_ids: wanted.iter().flat_map(|change| change.write_ids.iter().copied()).collect(),
        };

        let mut inline = BTreeMap::<String, Vec<MemoryWrite>>::new();
        if let Some(least) = reading.write_ids.first() {
            for entry in catalog.inline(pin, table, Revision(0))? {
                let write = MemoryWrite::decode(&entry, &view.store)?;
                inline.entry(entry.events.partition).or_default().push(write);
            }
            let in_files = catalog.partitions_written_since(pin, table, *least)?;
            for name in in_files.into_iter().chain(overwritten.iter().map(|name| name.to_string()))
            {
                inline.entry(name).or_default();
            }
        }
        let partitions = view.store.pool.map(inline.into_iter().collect(), |(name, writes)| {
            reading.partition(&name, &writes, overwritten.contains(&name))
        });
        let partitions = partitions.into_iter().collect::<Result<Vec<_>>>()?;

        let mut commits: BTreeMap<_, _> = wanted
            .iter()
            .map(|change| (change.version, (change.clone(), BTreeSet::new())))
            .collect();
        for (number, events) in partitions.iter().enumerate() {
            for version in events.inserted.keys().chain(events.deleted.keys()) {
                commits.entry(*version).and_modify(|(_, touched)| _ = touched.insert(number));
            }
        }
        Ok(Self { partitions, commits })
    }

    /// Every event, by commit. Within one, the rows that went come before those that came.
    pub fn iter(self: Arc<Self>) -> impl Iterator<Item = Event> + Send + 'static {
        let versions: Vec<Version> = self.commits.keys().copied().collect();

        let mut overwrites = Overwrites::default();
        versions.into_iter().flat_map(move |version| {
            let (change, touched) = &self.commits[&version];
            let mut lots = Vec::new();
            for name in &change.overwritten.partitions {
                if let Ok(number) =
                    self.partitions.binary_search_by(|events| events.partition.name.cmp(name))
                {
                    lots.push((
                        number,
                        overwrites.removed_by(number, &self.partitions[number], version),
                        false,
                    ));
                }
            }
            for added in [false, true] {
                for number in touched {
                    let events = &self.partitions[*number];
                    let rows = if added { &events.inserted } else { &events.deleted }.get(&version);
                    lots.extend(rows.map(|rows| (*number, rows.without(&events.transient), added)));
                }
            }
            // A rebalance gives rows new keys, and changes none.
            lots.retain(|_| change.counts != WriteCounts::default());
            let events = self.clone();
            lots.into_iter().flat_map(move |(partition, rows, added)| {
                events.label(version, partition, &rows, added)
            })
        })
    }

    fn label(
        &self,
        version: Version,
        partition: usize,
        rows: &RowSet,
        added: bool,
    ) -> impl Iterator<Item = Event> + use<> {
        let (change, name) =
            (&self.commits[&version].0, &self.partitions[partition].partition.name);
        let images = if added { &change.updates.after } else { &change.updates.before }.get(name);
        let (plain, image) = if added {
            (Kind::Insert, Kind::UpdateAfter)
        } else {
            (Kind::Delete, Kind::UpdateBefore)
        };
        let groups = rows.groups().map(|(write_id, bucket, row_ids)| {
            let went_inline = added && change.write_ids.last() == Some(&write_id);
            let updated = images.and_then(|images| {
                images
                    .group(write_id, bucket)
                    .or(images.group(WriteId(0), bucket).filter(|_| went_inline))
            });
            let updated = updated.cloned().unwrap_or_default();
            row_ids.clone().into_iter().map(move |row_id| Event {
                partition,
                row: RowKey { write_id, bucket, row_id },
                version,
                kind: if updated.contains(row_id) { image } else { plain },
            })
        });
        groups.collect::<Vec<_>>().into_iter().flatten()
    }
}

/// For each partition, the version of the last overwrite so far.
#[derive(Default)]
struct Overwrites(HashMap<usize, Version>);

impl Overwrites {
    /// The rows that an overwrite at `version` removes.
    fn removed_by(&mut self, number: usize, events: &PartitionEvents, version: Version) -> RowSet {
        let since = self.0.insert(number, version).unwrap_or_default();
        let union = |sets: &ByVersion| {
            let mut all = RowSet::default();
            sets.range(since..version).for_each(|(_, rows)| all.add(rows));
            all
        };
        union(&events.inserted).without(&union(&events.deleted)).without(&events.transient)
    }
}

struct Reading<'a> {
    view: &'a TableView,
    pin: &'a Pin,
    versions: HashMap<WriteId, Version>,
    /// Those of the feed's commits.
    write_ids: BTreeSet<WriteId>,
}

impl Reading<'_> {
    fn version(&self, write_id: WriteId) -> Version {
        self.versions.get(&write_id).copied().unwrap_or_default()
    }

    /// Reads only the files that the feed's writes went to, unless the partition is `overwritten`.
    fn partition(
        &self,
        name: &str,
        inline: &[MemoryWrite],
        overwritten: bool,
    ) -> Result<PartitionEvents> {
        let (store, directory) = (&self.view.store, self.view.directory());
        let matters = |source: &Source| {
            overwritten || self.write_ids.range(source.write_ids()).next().is_some()
        };
        let mut sources: Vec<_> =
            MemoryWrite::inserts(inline)?.into_iter().map(Source::Memory).collect();
        let mut deletes: Vec<_> = inline
            .iter()
            .flat_map(|write| write.payload.deleted.iter().map(|row| (row, write.write_id)))
            .collect();
        for entry in store.catalog.files(self.pin, self.view.entry.id, Some(name))? {
            let (kind, file) = (entry.kind, StoredFile::new(&directory, entry));
            let source = Source::File(file.clone());
            if matches!(kind, FileKind::DeleteDelta(_) | FileKind::History(_)) && matters(&source) {
                deletes.extend(read_delete_events(&file.orc(store)?)?);
            }
            sources.extend((!matches!(kind, FileKind::DeleteDelta(_))).then_some(source));
        }

        let mut inserted = ByVersion::new();
        for source in sources.iter().filter(|source| matters(source)) {
            for (first, count) in source.inserts(store)?.keys()?.stretches() {
                if overwritten || self.write_ids.contains(&first.write_id) {
                    inserted
                        .entry(self.version(first.write_id))
                        .or_default()
                        .insert_stretch(first, count);
                }
            }
        }
        let (mut deleted, mut transient) = (ByVersion::new(), RowSet::default());
        for (row, deleter) in deletes {
            let version = self.version(deleter);
            match version == self.version(row.write_id) {
                true => transient.insert(row),
                false => deleted.entry(version).or_default().insert(row),
            };
        }
        Ok(PartitionEvents {
            partition: self.view.partition_named(name)?,
            sources,
            inserted,
            deleted,
            transient,
        })
    }
}

//! The rows of one partition, and which of them are live.

use std::sync::{Arc, OnceLock};

use roaring::{MultiOps, RoaringTreemap};
use skep_format::acid::{Inserts, KeyMap, Partition};
use skep_format::batch_bytes;
use skep_txn::FileKind;
use skep_types::{Result, RowKey, RowSet, WriteId};

use crate::cache::Files;
use crate::stored_file::once;
use crate::{Store, StoredFile, TableView};

/// Something that holds rows.
#[derive(Clone)]
pub enum Source {
    /// A base, delta or history file.
    File(Arc<StoredFile>),
    /// Small writes.
    Memory(Arc<Inserts>),
}

impl Source {
    /// Its rows.
    pub fn inserts(&self, store: &Store) -> Result<&Arc<Inserts>> {
        match self {
            Self::File(file) => file.inserts(store),
            Self::Memory(inserts) => Ok(inserts),
        }
    }

    /// False only if it holds no row of this bucket.
    pub fn may_hold_bucket(&self, bucket: u16) -> bool {
        match self {
            Self::File(file) => file.entry.kind.bucket() == Some(bucket),
            Self::Memory(_) => true,
        }
    }

    /// How many rows it has, dead ones included.
    pub fn row_count(&self) -> u64 {
        match self {
            Self::File(file) => file.entry.row_count,
            Self::Memory(inserts) => inserts.row_count(),
        }
    }

    /// The least and greatest write id that it can hold.
    pub fn write_ids(&self) -> std::ops::RangeInclusive<WriteId> {
        match self {
            Self::File(file) => file.entry.low..=file.entry.high,
            Self::Memory(inserts) => {
                let write_ids = inserts.keys().ok().and_then(KeyMap::write_ids);
                write_ids.unwrap_or(WriteId(0)..=WriteId(0))
            }
        }
    }
}

/// One partition of a [`TableView`].
pub struct PartitionView {
    /// Its name and values.
    pub partition: Arc<Partition>,
    /// Where its rows are, oldest first.
    pub sources: Vec<Source>,
    view: TableView,
    files: Arc<Files>,
    /// For the sources that are committed files, which come first, their places in `files`.
    file_numbers: Vec<usize>,
    /// For the other sources, what [`Files::dead`] has for those.
    other_dead: Vec<OnceLock<Arc<RoaringTreemap>>>,
    /// Deletes that are in no file yet.
    recent_deletes: Vec<Arc<RowSet>>,
}

impl TableView {
    /// One of its partitions.
    pub fn partition(&self, partition: Arc<Partition>) -> Result<Arc<PartitionView>> {
        let name = partition.name.as_str();
        let files = self.files(Some(name))?;
        let holds_rows = |file: &StoredFile| !matches!(file.entry.kind, FileKind::DeleteDelta(_));
        let file_numbers: Vec<_> =
            (0..files.all.len()).filter(|number| holds_rows(&files.all[*number])).collect();
        let own_files = self.own.files.get(&Some(name.into())).into_iter().flatten();
        let all_files = file_numbers.iter().map(|number| &files.all[*number]).chain(own_files);
        let mut sources: Vec<_> = all_files.cloned().map(Source::File).collect();
        let mut recent_deletes: Vec<_> = self.own.deleted.get(name).cloned().into_iter().collect();
        let inline = self.inline()?.segments(name).filter(|_| !self.own.overwritten.covers(name));
        for segment in inline.chain(self.own.memory.segments(name)) {
            sources.extend(segment.inserts.iter().cloned().map(Source::Memory));
            recent_deletes.extend((!segment.deleted.is_empty()).then(|| segment.deleted.clone()));
        }
        Ok(Arc::new(PartitionView {
            partition,
            other_dead: vec![OnceLock::new(); sources.len() - file_numbers.len()],
            sources,
            view: self.clone(),
            files,
            file_numbers,
            recent_deletes,
        }))
    }
}

impl PartitionView {
    /// The rows of the source with this number.
    pub fn inserts(&self, source: usize) -> Result<&Arc<Inserts>> {
        self.sources[source].inserts(&self.view.store)
    }

    /// The files that may delete rows of a source. A history file both holds rows and deletes them.
    fn delete_files(&self, source: usize) -> impl Iterator<Item = &Arc<StoredFile>> {
        let holder = &self.sources[source];
        let least = *holder.write_ids().start();
        self.files.all.iter().filter(move |file| match file.entry.kind {
            FileKind::DeleteDelta(bucket) | FileKind::History(bucket) => {
                file.entry.high >= least && holder.may_hold_bucket(bucket)
            }
            _ => false,
        })
    }

    /// False only if this snapshot shows every row of a source.
    pub(crate) fn may_have_dead(&self, source: usize) -> bool {
        self.view.hides_writes()
            || !self.recent_deletes.is_empty()
            || self.delete_files(source).next().is_some()
    }

    /// The positions in a source that delete files name, or whose writes this snapshot does not show.
    fn dead_by_files(&self, source: usize) -> Result<&Arc<RoaringTreemap>> {
        let (view, holder) = (&self.view, &self.sources[source]);
        let keys = || self.inserts(source)?.keys();
        let from_files = || {
            let mut parts = Vec::new();
            if view.hides_any(holder.write_ids()) {
                parts.push(Arc::new(keys()?.positions_where(|write_id, _| !view.shows(write_id))));
            }
            for file in self.delete_files(source) {
                parts.push(match view.hides_any(file.entry.low..=file.entry.high) {
                    true => {
                        Arc::new(file.read_deleted_in(holder, &view.store, |id| view.shows(id))?)
                    }
                    false => file.deleted_in(holder, &view.store)?,
                });
            }
            Ok(match parts.len() {
                1 => parts.remove(0),
                _ => Arc::new(parts.iter().map(|part| &**part).union()),
            })
        };
        match self.file_numbers.get(source) {
            Some(number) => once(&self.files.dead[*number], from_files),
            None => once(&self.other_dead[source - self.file_numbers.len()], from_files),
        }
    }

    /// The positions in a source that this snapshot does not show.
    pub fn dead_positions(&self, source: usize) -> Result<Arc<RoaringTreemap>> {
        let mut dead = self.dead_by_files(source)?.clone();
        for deleted in &self.recent_deletes {
            let positions = self.inserts(source)?.keys()?.positions(deleted);
            if !positions.is_empty() {
                *Arc::make_mut(&mut dead) |= positions;
            }
        }
        Ok(dead)
    }

    /// The numbers of the sources that can hold rows of the write and bucket of `row`.
    pub(crate) fn sources_for(&self, row: RowKey) -> Result<impl Iterator<Item = usize>> {
        let bucket = row.bucket.bucket()?;
        let may_hold = move |source: &Source| {
            source.may_hold_bucket(bucket) && source.write_ids().contains(&row.write_id)
        };
        Ok((0..self.sources.len()).filter(move |number| may_hold(&self.sources[*number])))
    }

    /// Whether a delete event names `row`, which is at `position` of a source. Only for views of the
    /// newest version.
    pub(crate) fn is_deleted(&self, row: RowKey, source: usize, position: u64) -> Result<bool> {
        for file in self.delete_files(source).filter(|file| file.entry.high >= row.write_id) {
            // Each flush would have the union made again, which a committed file can do without.
            let dead = match source < self.file_numbers.len() {
                true => &file.deleted_in(&self.sources[source], &self.view.store)?,
                false => self.dead_by_files(source)?,
            };
            if dead.contains(position) {
                return Ok(true);
            }
        }
        Ok(self.recent_deletes.iter().any(|deleted| deleted.contains(row)))
    }

    /// The source and position of `row`, if it is live.
    pub fn locate(&self, row: RowKey) -> Result<Option<(usize, u64)>> {
        for source in self.sources_for(row)? {
            if let Some(position) = self.inserts(source)?.keys()?.position(row) {
                return Ok((!self.is_deleted(row, source, position)?).then_some((source, position)));
            }
        }
        Ok(None)
    }

    /// The positions of the live ones among `rows` in a source.
    pub fn live_positions(&self, source: usize, rows: &RowSet) -> Result<RoaringTreemap> {
        let holder = &self.sources[source];
        let touched = rows.groups().any(|(write_id, bucket, _)| {
            holder.write_ids().contains(&write_id)
                && bucket.bucket().is_ok_and(|bucket| holder.may_hold_bucket(bucket))
        });
        let positions = if touched {
            self.inserts(source)?.keys()?.positions(rows)
        } else {
            RoaringTreemap::new()
        };
        Ok(if positions.is_empty() {
            positions
        } else {
            positions - &*self.dead_positions(source)?
        })
    }

    /// The keys of all its live rows.
    pub fn live_rows(&self) -> Result<RowSet> {
        let (mut stored, mut dead) = (RowSet::default(), RowSet::default());
        for source in 0..self.sources.len() {
            let keys = self.inserts(source)?.keys()?;
            keys.stretches().for_each(|(first, count)| stored.insert_stretch(first, count));
            dead.extend(keys.keys_at(&Vec::from_iter(&*self.dead_positions(source)?)).iter());
        }
        Ok(stored.without(&dead))
    }

    /// Whether every one of `rows` is live.
    pub(crate) fn has_all(&self, rows: &RowSet) -> Result<bool> {
        /// Up to this many, asking for each costs less than applying all recent deletes.
        const FEW_ROWS: u64 = 1024;
        if rows.len() <= FEW_ROWS {
            return rows.iter().try_fold(true, |all, row| Ok(all && self.locate(row)?.is_some()));
        }
        let live =
            (0..self.sources.len()).map(|source| Ok(self.live_positions(source, rows)?.len()));
        Ok(live.sum::<Result<u64>>()? == rows.len())
    }

    /// The rows in memory less the deletes in memory, and the size of those rows.
    pub(crate) fn in_memory(&self) -> (i128, u64) {
        let batches = self.sources.iter().filter_map(|source| match source {
            Source::File(_) => None,
            Source::Memory(inserts) => inserts.batch(),
        });
        let (rows, bytes) = batches.fold((0, 0), |(rows, bytes), batch| {
            (rows + batch.num_rows(), bytes + batch_bytes(batch))
        });
        let deletes: u64 = self.recent_deletes.iter().map(|rows| rows.len()).sum();
        (rows as i128 - i128::from(deletes), bytes as u64)
    }
}

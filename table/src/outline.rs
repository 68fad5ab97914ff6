//! What is known of a table's inline commits without decoding their rows.
//!
//! A keyed write needs every delete, but only the rows that may have its keys. So it costs little
//! however many small commits other processes have made meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;

use skep_format::acid::InlinePayload;
use skep_txn::InlineEntry;
use skep_types::{Result, WriteId};

use crate::overlay::{Overlay, Tiers, push_tiered};
use crate::{MemoryWrite, TableView};

/// Some consecutive commits.
#[derive(Default)]
struct Lot {
    /// By write id.
    entries: Vec<Arc<InlineEntry>>,
    /// The hashes of their primary keys, ascending, each with its write.
    keys: Vec<(u64, WriteId)>,
}

#[derive(Clone, Default)]
pub(crate) struct Outline {
    lots: Tiers<Arc<Lot>>,
    /// The writes that add rows and do not list their keys.
    unlisted: Vec<WriteId>,
    /// Every commit, with its rows left out.
    deletes: Arc<Overlay>,
}

impl Outline {
    /// Adds entries, which ascend by write id and come after all that are here.
    pub fn extend(&mut self, view: &TableView, entries: Vec<InlineEntry>) -> Result<()> {
        let key = view.entry.definition.primary_key().map(|primary| &primary.columns);
        let (mut keys, mut deletes, mut write_count) = (Vec::new(), Vec::new(), 0);
        for commit in entries.chunk_by(|a, b| a.write_id == b.write_id) {
            let (write_id, mut is_listed) = (commit[0].write_id, false);
            for InlineEntry { events, .. } in commit {
                let (deleted, listed) = InlinePayload::outline(&events.bytes)?;
                if let Some(listed) = listed.filter(|listed| Some(&listed.columns) == key) {
                    keys.extend(listed.hashes.into_iter().map(|hash| (hash, write_id)));
                    is_listed = true;
                }
                if !deleted.is_empty() {
                    let payload = InlinePayload { deleted, ..InlinePayload::default() };
                    deletes.push(MemoryWrite {
                        partition: events.partition.as_str().into(),
                        write_id,
                        payload,
                    });
                }
            }
            if key.is_some() && !is_listed && commit.iter().any(|entry| entry.events.inserted > 0) {
                self.unlisted.push(write_id);
            }
            write_count += 1;
        }
        if !deletes.is_empty() {
            Arc::make_mut(&mut self.deletes).extend(view, deletes)?;
        }
        if write_count == 0 {
            return Ok(());
        }
        keys.sort_unstable();
        let lot = Lot { entries: entries.into_iter().map(Arc::new).collect(), keys };
        push_tiered(&mut self.lots, (write_count, Arc::new(lot)), |lots| {
            let mut all = Lot::default();
            for lot in lots {
                all.entries.extend_from_slice(&lot.entries);
                all.keys.extend_from_slice(&lot.keys);
            }
            all.keys.sort_by_key(|(hash, _)| *hash);
            Ok(Arc::new(all))
        })
    }

    /// The writes that may have added a primary key with one of these hashes.
    pub fn writes_of_keys(&self, hashes: impl Iterator<Item = u64>) -> BTreeSet<WriteId> {
        let mut writes: BTreeSet<_> = self.unlisted.iter().copied().collect();
        for hash in hashes {
            for (_, lot) in &self.lots {
                let from = &lot.keys[lot.keys.partition_point(|(other, _)| *other < hash)..];
                writes
                    .extend(from.iter().take_while(|(other, _)| *other == hash).map(|(_, id)| id));
            }
        }
        writes
    }

    /// The entries from the write `first` on.
    pub fn entries_from(&self, first: WriteId) -> impl Iterator<Item = &Arc<InlineEntry>> {
        self.lots.iter().flat_map(move |(_, lot)| {
            &lot.entries[lot.entries.partition_point(|entry| entry.write_id < first)..]
        })
    }

    pub fn entries_of(&self, write_id: WriteId) -> impl Iterator<Item = &Arc<InlineEntry>> {
        self.entries_from(write_id).take_while(move |entry| entry.write_id == write_id)
    }

    /// Every delete, and the rows of just these writes.
    pub fn overlay_of(&self, view: &TableView, writes: &BTreeSet<WriteId>) -> Result<Arc<Overlay>> {
        let mut overlay = self.deletes.clone();
        let entries = writes.iter().flat_map(|write_id| self.entries_of(*write_id));
        let entries = entries.filter(|entry| entry.events.inserted > 0);
        let mut decoded = entries
            .map(|entry| MemoryWrite::decode(entry, &view.store))
            .collect::<Result<Vec<_>>>()?;
        if !decoded.is_empty() {
            decoded.iter_mut().for_each(|write| write.payload.deleted = Default::default());
            Arc::make_mut(&mut overlay).extend(view, decoded)?;
        }
        Ok(overlay)
    }
}

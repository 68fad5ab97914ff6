//! Compressed sets of row keys.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::ops::RangeInclusive;

use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::{BucketField, RowKey, WriteId};

/// A set of row keys of one partition, which iterates in the order of events in a file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct RowSet {
    /// Invariant: no bitmap is empty.
    groups: BTreeMap<(WriteId, BucketField), RoaringTreemap>,
}

impl RowSet {
    /// Adds `key`, and says whether it was new.
    pub fn insert(&mut self, key: RowKey) -> bool {
        self.groups.entry((key.write_id, key.bucket)).or_default().insert(key.row_id)
    }

    /// Adds these rows of one write and bucket.
    pub fn insert_group(
        &mut self,
        write_id: WriteId,
        bucket: BucketField,
        row_ids: RoaringTreemap,
    ) {
        if !row_ids.is_empty() {
            *self.groups.entry((write_id, bucket)).or_default() |= row_ids;
        }
    }

    /// Adds every key of `other`.
    pub fn add(&mut self, other: &Self) {
        for (group, row_ids) in &other.groups {
            *self.groups.entry(*group).or_default() |= row_ids;
        }
    }

    /// Its keys that are not in `other`.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (write_id, bucket, row_ids) in self.groups() {
            let others = other.group(write_id, bucket);
            rest.insert_group(
                write_id,
                bucket,
                others.map_or_else(|| row_ids.clone(), |others| row_ids - others),
            );
        }
        rest
    }

    /// Adds `count` consecutive keys from `first` on.
    pub fn insert_stretch(&mut self, first: RowKey, count: u64) {
        if count > 0 {
            let row_ids = self.groups.entry((first.write_id, first.bucket)).or_default();
            row_ids.insert_range(first.row_id..first.row_id + count);
        }
    }

    /// Whether `key` is in the set.
    pub fn contains(&self, key: RowKey) -> bool {
        self.group(key.write_id, key.bucket).is_some_and(|row_ids| row_ids.contains(key.row_id))
    }

    /// Whether the sets share a key.
    pub fn intersects(&self, other: &Self) -> bool {
        self.groups.iter().any(|(group, row_ids)| {
            other.groups.get(group).is_some_and(|others| !row_ids.is_disjoint(others))
        })
    }

    /// The row ids of one write and bucket.
    pub fn group(&self, write_id: WriteId, bucket: BucketField) -> Option<&RoaringTreemap> {
        self.groups.get(&(write_id, bucket))
    }

    /// The row ids of each write and bucket, in order.
    pub fn groups(&self) -> impl Iterator<Item = (WriteId, BucketField, &RoaringTreemap)> {
        self.groups.iter().map(|((write_id, bucket), row_ids)| (*write_id, *bucket, row_ids))
    }

    /// The [`groups`](Self::groups) of some writes.
    pub fn groups_of(
        &self,
        write_ids: RangeInclusive<WriteId>,
    ) -> impl Iterator<Item = (WriteId, BucketField, &RoaringTreemap)> {
        let ids =
            (*write_ids.start(), BucketField(i32::MIN))..=(*write_ids.end(), BucketField(i32::MAX));
        self.groups.range(ids).map(|((write_id, bucket), row_ids)| (*write_id, *bucket, row_ids))
    }

    /// Moves the keys of `write_id` and of later writes to a set of their own.
    #[must_use]
    pub fn split_off(&mut self, write_id: WriteId) -> Self {
        Self { groups: self.groups.split_off(&(write_id, BucketField(i32::MIN))) }
    }

    /// Every key, in order.
    pub fn iter(&self) -> impl Iterator<Item = RowKey> {
        self.groups().flat_map(|(write_id, bucket, row_ids)| {
            row_ids.iter().map(move |row_id| RowKey { write_id, bucket, row_id })
        })
    }

    /// How many keys there are.
    pub fn len(&self) -> u64 {
        self.groups.values().map(RoaringTreemap::len).sum()
    }

    /// Whether there is no key.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }
}

impl Extend<RowKey> for RowSet {
    fn extend<I: IntoIterator<Item = RowKey>>(&mut self, keys: I) {
        let mut keys: Vec<RowKey> = keys.into_iter().collect();
        keys.sort_unstable();
        keys.dedup();
        for group in keys.chunk_by(|a, b| (a.write_id, a.bucket) == (b.write_id, b.bucket)) {
            let row_ids = RoaringTreemap::from_sorted_iter(group.iter().map(|key| key.row_id));
            let row_ids = row_ids.unwrap_or_default();
            match self.groups.entry((group[0].write_id, group[0].bucket)) {
                Entry::Vacant(entry) => _ = entry.insert(row_ids),
                Entry::Occupied(mut entry) => *entry.get_mut() |= row_ids,
            }
        }
    }
}

impl FromIterator<RowKey> for RowSet {
    fn from_iter<I: IntoIterator<Item = RowKey>>(keys: I) -> Self {
        let mut set = Self::default();
        set.extend(keys);
        set
    }
}

#[derive(Serialize, Deserialize)]
struct Stored(Vec<(WriteId, BucketField, StoredIds)>);

/// A bitmap's header alone takes 28 bytes, and most commits touch few rows of any one write.
#[derive(Serialize, Deserialize)]
enum StoredIds {
    Listed(Vec<u64>),
    /// In Roaring's portable format.
    Bitmap(serde_bytes::ByteBuf),
}

impl From<RowSet> for Stored {
    fn from(set: RowSet) -> Self {
        const MAX_LISTED: u64 = 16;
        let store = |((write_id, bucket), mut row_ids): (_, RoaringTreemap)| {
            if row_ids.len() <= MAX_LISTED {
                return (write_id, bucket, StoredIds::Listed(row_ids.iter().collect()));
            }
            row_ids.optimize();
            let mut bytes = Vec::with_capacity(row_ids.serialized_size());
            row_ids.serialize_into(&mut bytes).expect("a Vec takes any write");
            (write_id, bucket, StoredIds::Bitmap(bytes.into()))
        };
        Self(set.groups.into_iter().map(store).collect())
    }
}

impl TryFrom<Stored> for RowSet {
    type Error = io::Error;

    fn try_from(stored: Stored) -> io::Result<Self> {
        let mut set = Self::default();
        for (write_id, bucket, row_ids) in stored.0 {
            let row_ids = match row_ids {
                StoredIds::Listed(row_ids) => row_ids.into_iter().collect(),
                StoredIds::Bitmap(bytes) => RoaringTreemap::deserialize_from(&bytes[..])?,
            };
            set.insert_group(write_id, bucket, row_ids);
        }
        Ok(set)
    }
}

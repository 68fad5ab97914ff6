//! Sorts as many entries as stay in the processor's cache, and packs them into leaves.

use std::ops::Range;

use skep_types::Result;

use super::key::order;
use super::page::{PageBuilder, append_entry, key_of};
use super::{KeyList, Location};

/// Entries as pages hold them, in any order.
#[derive(Default)]
pub(super) struct Unsorted {
    bytes: Vec<u8>,
    places: Vec<Range<u32>>,
}

/// Sorted entries, in full pages but for the last.
#[derive(Default)]
pub(super) struct Lot {
    pub bytes: Vec<u8>,
    pub leaves: Leaves,
    pub repeats_a_key: bool,
}

/// The last key of each page of a lot, and where the page ends.
#[derive(Default)]
pub(super) struct Leaves {
    pub last_keys: KeyList,
    ends: Vec<usize>,
}

impl Leaves {
    /// The bytes of these pages, which are at least one.
    pub fn extent(&self, pages: Range<usize>) -> Range<usize> {
        pages.start.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[pages.end - 1]
    }
}

impl Unsorted {
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], location: Location) -> Result<()> {
        let start = self.bytes.len() as u32;
        append_entry(&mut self.bytes, key, &location)?;
        self.places.push(start..self.bytes.len() as u32);
        Ok(())
    }

    #[inline]
    pub fn push_entry(&mut self, entry: &[u8]) {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(entry);
        self.places.push(start..self.bytes.len() as u32);
    }

    /// Entries with one key stay in their order.
    pub fn sort(self) -> Lot {
        let entry = |number: u32| {
            let Range { start, end } = self.places[number as usize];
            &self.bytes[start as usize..end as usize]
        };
        let (numbers, repeats_a_key) = order(self.places.len(), |number| key_of(entry(number)));
        let bytes = Vec::with_capacity(self.bytes.len() + 3 * numbers.len() + 8);
        let (mut lot, mut page) =
            (Lot { bytes, repeats_a_key, ..Lot::default() }, PageBuilder::default());
        // Looked up first, so that the copies below wait for memory together and not in turn.
        let entries: Vec<_> = numbers.into_iter().map(entry).collect();
        for (done, entry) in (1..).zip(&entries) {
            page.push_entry(entry);
            if page.is_full() || done == entries.len() {
                page.finish_into(&mut lot.bytes);
                lot.leaves.last_keys.push(key_of(entry));
                lot.leaves.ends.push(lot.bytes.len());
            }
        }
        lot
    }
}

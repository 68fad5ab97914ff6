//! One page of a run: entries in the order of their keys, searched where they lie.
//!
//! ```text
//! entry…  start of each entry (u16)…  entry count (u16)  CRC32 of all that
//! entry = key length (u16), key, value
//! ```
//!
//! A leaf's values are [`Location`](super::Location)s. Above the leaves, a key is the last one of a
//! page below, and its value is that page's offset and length. Numbers in values are varints.

use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;
use skep_types::{Error, Result, checksum};

/// A page is closed once it has this many bytes and two entries.
pub(super) const FULL_BYTES: usize = 4000;

pub(super) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::corrupt(format!("the index is damaged ({cause}); restore the warehouse from a copy"))
}

#[inline]
pub(super) fn append_entry(out: &mut Vec<u8>, key: &[u8], value: &impl Serialize) -> Result<()> {
    let mut scratch = [0; 48];
    out.extend((key.len() as u16).to_le_bytes());
    out.extend_from_slice(key);
    out.extend_from_slice(postcard::to_slice(value, &mut scratch).map_err(damaged)?);
    Ok(())
}

/// An entry's key, and what follows it. One that is cut short has an empty key and no value.
#[inline]
fn split_entry(entry: &[u8]) -> (&[u8], &[u8]) {
    let split = entry
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(u16::from_le_bytes(*length).into()));
    split.unwrap_or_default()
}

#[inline]
pub(super) fn key_of(entry: &[u8]) -> &[u8] {
    split_entry(entry).0
}

#[derive(Default)]
pub(super) struct PageBuilder {
    entries: Vec<u8>,
    starts: Vec<u16>,
}

impl PageBuilder {
    pub fn push(&mut self, key: &[u8], value: &impl Serialize) -> Result<()> {
        self.starts.push(self.entries.len() as u16);
        append_entry(&mut self.entries, key, value)
    }

    #[inline]
    pub fn push_entry(&mut self, entry: &[u8]) {
        self.starts.push(self.entries.len() as u16);
        self.entries.extend_from_slice(entry);
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= 2 && self.entries.len() + 2 * self.len() >= FULL_BYTES
    }

    /// Appends the page to `out`, and starts a new one.
    pub fn finish_into(&mut self, out: &mut Vec<u8>) {
        let (start, count) = (out.len(), self.len() as u16);
        out.append(&mut self.entries);
        out.extend(self.starts.drain(..).chain([count]).flat_map(u16::to_le_bytes));
        checksum::seal(out, start);
    }
}

pub(super) struct Page<B = Vec<u8>> {
    bytes: B,
    starts_at: usize,
    count: usize,
}

impl<B: Deref<Target = [u8]>> Page<B> {
    pub fn parse(bytes: B) -> Result<Self> {
        let body =
            checksum::unseal(&bytes).ok_or_else(|| damaged("a page's checksum does not match"))?;
        let layout = body.split_last_chunk().and_then(|(rest, count)| {
            let count = usize::from(u16::from_le_bytes(*count));
            Some((rest.len().checked_sub(2 * count).filter(|_| count > 0)?, count))
        });
        let (starts_at, count) = layout.ok_or_else(|| damaged("a page has no entries"))?;
        Ok(Self { bytes, starts_at, count })
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn start(&self, number: usize) -> usize {
        let at = self.starts_at + 2 * number;
        u16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]).into()
    }

    pub fn crc(&self) -> &[u8] {
        &self.bytes[self.bytes.len() - 4..]
    }

    /// An entry that does not fit its page has an empty key, and fails when its value is read.
    #[inline]
    fn entry(&self, number: usize) -> (&[u8], &[u8]) {
        split_entry(self.bytes.get(self.start(number)..self.starts_at).unwrap_or_default())
    }

    #[inline]
    pub fn whole_entry(&self, number: usize) -> &[u8] {
        let end = if number + 1 < self.count { self.start(number + 1) } else { self.starts_at };
        self.bytes.get(self.start(number)..end).unwrap_or_default()
    }

    #[inline]
    pub fn key(&self, number: usize) -> &[u8] {
        self.entry(number).0
    }

    pub fn value<T: DeserializeOwned>(&self, number: usize) -> Result<T> {
        postcard::from_bytes(self.entry(number).1).map_err(damaged)
    }

    /// The first entry, from `from` on, whose key is not below `key`; or the count.
    pub fn seek(&self, from: usize, key: &[u8]) -> usize {
        self.partition_point(from, |other| other < key)
    }

    /// The first entry, from `from` on, whose key is not `before`; or the count.
    pub fn partition_point(&self, from: usize, before: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut high) = (from, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if before(self.key(middle)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

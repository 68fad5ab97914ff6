//! One stream's bytes: read ahead, checked and expanded a chunk at a time.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use skep_types::{Error, Result};

use super::cache::Part;
use super::container::{check_crc, cut_short, message_too_large};
use super::holdings::Held;
use super::stripe::{Extent, Stripe};
use crate::orc::compression::{HEADER_BYTES, parse_header};
use crate::orc::{Codec, proto};

/// The most that is read before it is needed. It still fits the CPU's cache when its turn comes.
const READ_AHEAD_BYTES: u64 = 256 << 10;

/// The pieces in which another writer's uncompressed stream is read.
const PLAIN_CHUNK_BYTES: u64 = 64 << 10;

/// A stream's numbers in the entries of its column's row index.
pub struct Positions {
    pub index: Arc<proto::RowIndex>,
    pub first: usize,
}

pub struct Input {
    stripe: Arc<Stripe>,
    extent: Extent,
    positions: Option<Positions>,
    /// How far the stream is expected to be read.
    wanted_end: u64,
    /// Stored bytes, from `stored_start` on.
    stored: Bytes,
    stored_start: u64,
    /// Expanded bytes that are not consumed yet. The chunk at `next_chunk` follows them.
    window: Bytes,
    next_chunk: u64,
    /// The chunk expanded last, which a seek often lands in again.
    last: Option<Expanded>,
    held: Held,
}

#[derive(Clone)]
struct Expanded {
    start: u64,
    end: u64,
    bytes: Bytes,
}

/// A chunk's body, checked.
struct Stored {
    end: u64,
    body: Bytes,
    is_compressed: bool,
}

impl Input {
    /// A stream that is read from start to end.
    pub fn whole(stripe: Arc<Stripe>, extent: Extent) -> Self {
        Self::new(stripe, extent, None, usize::MAX)
    }

    /// A stream that is read no further than the row group before `end_group`.
    pub fn new(
        stripe: Arc<Stripe>,
        extent: Extent,
        positions: Option<Positions>,
        end_group: usize,
    ) -> Self {
        let end = positions.as_ref().and_then(|positions| {
            positions.index.entries.get(end_group)?.positions.get(positions.first).copied()
        });
        let is_selective = positions.is_some() && stripe.is_selective.get() == Some(&true);
        Self {
            wanted_end: if is_selective { 0 } else { end.unwrap_or(u64::MAX).min(extent.length) },
            held: stripe.container.holdings.nothing(),
            stripe,
            extent,
            positions,
            stored: Bytes::new(),
            stored_start: 0,
            window: Bytes::new(),
            next_chunk: 0,
            last: None,
        }
    }

    fn codec(&self) -> Codec {
        self.stripe.container.codec
    }

    /// Goes to a row group's first run, and gives the next two numbers of its position.
    pub fn seek(&mut self, group: usize) -> Result<[u64; 2]> {
        let Positions { index, first } = self.positions.as_ref().ok_or_else(bad_position)?;
        let numbers = &index.entries[group].positions;
        let number = |place: usize| numbers.get(first + place).copied().unwrap_or(0);
        let (chunk, skipped, rest) = match self.codec() {
            Codec::None if self.extent.chunks.is_empty() => {
                let skipped = number(0) % PLAIN_CHUNK_BYTES;
                (number(0) - skipped, skipped, [number(1), number(2)])
            }
            Codec::None => (number(0), 0, [number(1), number(2)]),
            _ => (number(0), number(1), [number(2), number(3)]),
        };
        (self.next_chunk, self.window) = (chunk, Bytes::new());
        self.skip(skipped as usize)?;
        Ok(rest)
    }

    /// The bytes that can be had without expanding more.
    #[inline]
    pub fn window(&self) -> &[u8] {
        &self.window
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.window.advance(count);
    }

    pub fn is_at_end(&self) -> bool {
        self.window.is_empty() && self.next_chunk >= self.extent.length
    }

    /// Adds the next chunk to the window.
    pub fn extend(&mut self) -> Result<()> {
        let chunk = self.expand_next()?;
        self.window = match self.window.is_empty() {
            true => chunk,
            false => [&self.window[..], &chunk[..]].concat().into(),
        };
        Ok(())
    }

    /// A window of at least `count` bytes.
    #[inline]
    pub fn require(&mut self, count: usize) -> Result<&[u8]> {
        while self.window.len() < count {
            self.extend()?;
        }
        Ok(&self.window)
    }

    pub fn skip(&mut self, mut count: usize) -> Result<()> {
        while count > self.window.len() {
            count -= self.window.len();
            self.window = self.expand_next()?;
        }
        self.consume(count);
        Ok(())
    }

    /// Appends the next `count` bytes. Whole chunks are expanded straight into `out`.
    pub fn read(&mut self, count: usize, out: &mut Vec<u8>) -> Result<()> {
        let end = out.len() + count;
        while end - out.len() > self.window.len() {
            out.extend_from_slice(&std::mem::take(&mut self.window));
            if self.caches_chunks() || self.last_is_next() {
                self.extend()?;
                continue;
            }
            let chunk = self.stored_chunk()?;
            match self.expanded_bound(&chunk).filter(|bound| *bound <= end - out.len()) {
                Some(bound) => {
                    self.codec().expand(&chunk.body, bound, out)?;
                    self.next_chunk = chunk.end;
                }
                None => {
                    let expanded = self.expand(chunk)?;
                    self.window = self.enter(expanded);
                }
            }
        }
        let rest = end - out.len();
        out.extend_from_slice(&self.window[..rest]);
        self.consume(rest);
        Ok(())
    }

    /// The whole stream, which holds one message.
    pub fn into_message(mut self) -> Result<Bytes> {
        let mut message = Vec::new();
        while !self.is_at_end() {
            let chunk = self.stored_chunk()?;
            let chunk = self.expand(chunk)?;
            let chunk = self.enter(chunk);
            if message.is_empty() && self.is_at_end() {
                return Ok(chunk);
            }
            message.extend_from_slice(&chunk);
            if message.len() > proto::MAX_MESSAGE_BYTES {
                return Err(message_too_large());
            }
        }
        Ok(message.into())
    }

    /// Checks each chunk's CRC or, where there is none, that it expands.
    pub fn verify(mut self) -> Result<()> {
        while !self.is_at_end() {
            let chunk = self.stored_chunk()?;
            self.next_chunk = match self.extent.chunks.is_empty() {
                true => self.expand(chunk)?.end,
                false => chunk.end,
            };
        }
        Ok(())
    }

    fn caches_chunks(&self) -> bool {
        self.stripe.container.cache.is_some() && self.stripe.is_selective.get() == Some(&true)
    }

    fn last_is_next(&self) -> bool {
        self.last.as_ref().is_some_and(|last| last.start == self.next_chunk)
    }

    fn expand_next(&mut self) -> Result<Bytes> {
        let key = self.stripe.key(Part::Chunk(self.extent.offset.saturating_add(self.next_chunk)));
        let uses_cache = self.caches_chunks() && self.next_chunk < self.extent.length;
        let known = match (self.last_is_next(), &self.stripe.container.cache) {
            (true, _) => self.last.take(),
            (_, Some(cache)) if uses_cache => {
                cache.get(key).and_then(|item| item.downcast_ref().cloned())
            }
            _ => None,
        };
        if let Some(known) = known {
            return Ok(self.enter(known));
        }
        let chunk = self.stored_chunk()?;
        let mut expanded = self.expand(chunk)?;
        if let Some(cache) = self.stripe.container.cache.as_ref().filter(|_| uses_cache) {
            if self.stored.len() as u64 > expanded.end - expanded.start {
                // It may be a slice of a larger read, which the cache would not count.
                expanded.bytes = Bytes::copy_from_slice(&expanded.bytes);
            }
            cache.insert(key, Arc::new(expanded.clone()), expanded.bytes.len());
        }
        Ok(self.enter(expanded))
    }

    fn enter(&mut self, chunk: Expanded) -> Bytes {
        self.next_chunk = chunk.end;
        self.last.insert(chunk).bytes.clone()
    }

    fn expanded_bound(&self, chunk: &Stored) -> Option<usize> {
        let block_bytes = self.stripe.container.block_bytes;
        chunk.is_compressed.then(|| self.codec().expanded_bound(&chunk.body, block_bytes))
    }

    fn expand(&self, chunk: Stored) -> Result<Expanded> {
        let bytes = match self.expanded_bound(&chunk) {
            Some(bound) => {
                let mut bytes = Vec::with_capacity(bound);
                self.codec().expand(&chunk.body, bound, &mut bytes)?;
                bytes.shrink_to_fit();
                self.held.grow_to(bytes.len())?;
                bytes.into()
            }
            None => chunk.body,
        };
        Ok(Expanded { start: self.next_chunk, end: chunk.end, bytes })
    }

    /// The chunk at `next_chunk`.
    fn stored_chunk(&mut self) -> Result<Stored> {
        let start = self.next_chunk;
        if start >= self.extent.length {
            return Err(cut_short());
        }
        let header =
            |bytes: &[u8]| bytes.first_chunk().copied().map(parse_header).ok_or_else(cut_short);
        let (end, crc) = match (self.listed_chunk(start)?, self.codec()) {
            (Some((end, crc)), _) => (end, Some(crc)),
            (None, Codec::None) => ((start + PLAIN_CHUNK_BYTES).min(self.extent.length), None),
            (None, _) => {
                let body_start = start + HEADER_BYTES as u64;
                (body_start + header(&self.stored_bytes(start, body_start)?)?.0 as u64, None)
            }
        };
        let mut body = self.stored_bytes(start, end)?;
        check_crc(&body, crc)?;
        let mut is_compressed = false;
        if self.codec() != Codec::None {
            is_compressed = header(&body)?.1;
            body.advance(HEADER_BYTES);
        }
        Ok(Stored { end, body, is_compressed })
    }

    /// The end and the CRC of the chunk at `start`, if the stripe's footer lists chunks.
    fn listed_chunk(&self, start: u64) -> Result<Option<(u64, u32)>> {
        if self.extent.chunks.is_empty() {
            return Ok(None);
        }
        let chunks = self.extent.chunks.as_chunks::<8>().0;
        let parse = |chunk: &[u8; 8]| bytemuck::cast::<_, [u32; 2]>(*chunk);
        let place = chunks.partition_point(|chunk| u64::from(parse(chunk)[0]) <= start);
        let [end, crc] = chunks.get(place).map(parse).ok_or_else(bad_position)?;
        Ok(Some((end.into(), crc)))
    }

    fn stored_bytes(&mut self, start: u64, end: u64) -> Result<Bytes> {
        if end > self.extent.length || end <= start {
            return Err(cut_short());
        }
        if start < self.stored_start || end > self.stored_start + self.stored.len() as u64 {
            let mut read_end = self.wanted_end.min(start + READ_AHEAD_BYTES).max(end);
            if read_end < self.wanted_end && !self.extent.chunks.is_empty() {
                // Stop between chunks, so that no byte is read twice.
                read_end = self.listed_chunk(read_end - 1)?.map_or(read_end, |(end, _)| end);
            }
            let length = (read_end.clamp(end, self.extent.length) - start) as usize;
            let (container, counters) = (&self.stripe.container, self.stripe.counters.as_deref());
            self.stored = Bytes::new();
            self.stored = container.read(self.extent.offset + start, length, counters)?;
            self.stored_start = start;
        }
        Ok(self
            .stored
            .slice((start - self.stored_start) as usize..(end - self.stored_start) as usize))
    }
}

fn bad_position() -> Error {
    Error::corrupt("a row index points outside its stream, so the file is damaged")
}

//! Cuts text into chunks of whole records, which can be parsed apart from each other.
//!
//! Whether a line end ends a record depends on every quote before it. So chunks are cut in order, by
//! a search for quotes that is many times faster than parsing, and the cuts are kept for later reads.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use skep_types::{Error, Result};

use super::json;
use super::source::{Source, Stream};
use super::syntax::{Syntax, is_line_end};
use crate::{Pool, Split};

/// A chunk and its cells fit in a core's cache. Tests cut often.
const CHUNK_BYTES: usize = if cfg!(any(test, fuzzing)) { 256 } else { 1 << 20 };

/// The longest record. It bounds the memory that a quote without an end can take.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;

/// Whole records, and where they start in their [`Source`].
pub(super) struct Chunk {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

pub(super) type BatchIterator = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A chunk that any thread can fetch.
pub(super) type PendingChunk = Box<dyn FnOnce() -> Result<Chunk> + Send>;

/// What a record is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Framing {
    Lines(Syntax),
    JsonObjects,
}

/// The records of a file, without its header and footer.
#[derive(Debug)]
pub(super) struct Body {
    pub source: Source,
    pub start: u64,
    framing: Framing,
    footer_lines: usize,
    /// The start of each chunk found so far.
    cuts: Mutex<Vec<u64>>,
}

impl Body {
    pub fn new(source: Source, framing: Framing, start: u64, footer_lines: usize) -> Arc<Self> {
        Arc::new(Self { source, start, framing, footer_lines, cuts: Mutex::new(vec![start]) })
    }

    fn seekable_end(&self) -> Option<u64> {
        self.source.seekable_length().filter(|_| self.footer_lines == 0)
    }

    /// A split for each chunk, which `parse` reads. If chunks can only be had in order, there is
    /// one split, which parses on `pool`.
    pub fn splits(
        self: &Arc<Self>,
        pool: &Pool,
        parse: impl Fn(Chunk) -> BatchIterator + Clone + Send + 'static,
    ) -> Vec<Split> {
        const BYTES_PER_ROW: u64 = 100;
        let jobs = self.chunks().map(move |chunk| {
            let parse = parse.clone();
            move || chunk().map_or_else(|error| Box::new([Err(error)].into_iter()) as _, parse)
        });
        let row_count = |size_bytes: u64| size_bytes.div_ceil(BYTES_PER_ROW);
        if let Some(end) = self.seekable_end() {
            let row_count = row_count(end.min(CHUNK_BYTES as u64));
            return jobs.map(|job| Split::new(row_count, job)).collect();
        }
        let (jobs, pool) = (jobs.map(|job| move || job().collect::<Vec<_>>()), pool.clone());
        vec![Split::new(row_count(self.source.stored_bytes()), move || {
            pool.ordered(jobs).flatten()
        })]
    }

    /// Every chunk, in order.
    pub fn chunks(self: &Arc<Self>) -> Box<dyn Iterator<Item = PendingChunk> + Send> {
        let body = self.clone();
        if let Some(end) = self.seekable_end() {
            let count = (end - self.start).div_ceil(CHUNK_BYTES as u64) as usize;
            return Box::new((0..count).map(move |number| {
                let body = body.clone();
                Box::new(move || body.chunk(number, end)) as PendingChunk
            }));
        }
        let mut rest = Some((None, Chunk { offset: self.start, bytes: Vec::new() }));
        Box::new(std::iter::from_fn(move || {
            let (mut stream, mut unread) = rest.take()?;
            let chunk = body.next_chunk(&mut stream, &mut unread);
            if chunk.is_ok() && stream.is_some() {
                rest = Some((stream, unread));
            }
            Some(Box::new(|| chunk) as PendingChunk)
        }))
    }

    /// The records that end within the `number`th stretch of [`CHUNK_BYTES`].
    fn chunk(&self, number: usize, end: u64) -> Result<Chunk> {
        let mut cuts = self.cuts.lock();
        while let Some(&offset) = cuts.last().filter(|_| cuts.len() <= number + 1) {
            let limit = end.min(self.start + (cuts.len() * CHUNK_BYTES) as u64);
            let mut bytes = self.source.read_range(offset, limit)?;
            if limit < end {
                bytes.truncate(self.whole_records(&bytes, offset)?);
            }
            cuts.push(offset + bytes.len() as u64);
            if cuts.len() == number + 2 {
                return Ok(Chunk { offset, bytes });
            }
        }
        let (offset, limit) = (cuts[number], cuts[number + 1]);
        drop(cuts);
        Ok(Chunk { offset, bytes: self.source.read_range(offset, limit)? })
    }

    /// Takes the next chunk off `unread`, reading on. It leaves no `stream` after the last.
    fn next_chunk(&self, stream: &mut Option<Stream>, unread: &mut Chunk) -> Result<Chunk> {
        let mut open = stream.take().map_or_else(|| self.source.stream(self.start), Ok)?;
        let (offset, mut bytes) = (unread.offset, std::mem::take(&mut unread.bytes));
        // A long record doubles what is read, but only until it is known to be too long.
        let doubling = bytes.len().min((MAX_RECORD_BYTES + 1).saturating_sub(bytes.len()));
        let has_more = open.append(CHUNK_BYTES.max(doubling), &mut bytes)?;
        let mut length = without_last_lines(&bytes, self.footer_lines);
        if has_more {
            length = self.whole_records(&bytes[..length], offset)?;
            *unread = Chunk { offset: offset + length as u64, bytes: bytes[length..].to_vec() };
            *stream = Some(open);
        }
        bytes.truncate(length);
        match has_more && length == 0 && unread.bytes.len() > MAX_RECORD_BYTES {
            true => Err(self.too_long(offset)),
            false => Ok(Chunk { offset, bytes }),
        }
    }

    fn whole_records(&self, bytes: &[u8], offset: u64) -> Result<usize> {
        let length = match self.framing {
            Framing::Lines(syntax) => syntax.whole_records(bytes),
            Framing::JsonObjects => json::whole_objects(bytes),
        };
        match length {
            0 if bytes.len() > MAX_RECORD_BYTES => Err(self.too_long(offset)),
            length => Ok(length),
        }
    }

    fn too_long(&self, offset: u64) -> Error {
        let megabytes = MAX_RECORD_BYTES >> 20;
        Error::invalid(format!(
            "{}: the record is longer than {megabytes} MB; check that the file is text, \
             and that a quote on this line is closed",
            self.source.place(offset)
        ))
    }
}

/// The length of `bytes` less its last `count` lines. Empty lines at the very end do not count.
fn without_last_lines(bytes: &[u8], count: usize) -> usize {
    if count == 0 {
        return bytes.len();
    }
    let mut end = bytes.iter().rposition(|byte| !is_line_end(*byte)).map_or(0, |at| at + 1);
    let mut line_start = 0;
    for _ in 0..count {
        let Some(at) = memchr::memrchr2(b'\n', b'\r', &bytes[..end]) else { return 0 };
        line_start = at + 1;
        end = at - usize::from(bytes[..line_start].ends_with(b"\r\n"));
    }
    line_start
}

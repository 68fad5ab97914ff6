//! Cuts a stream into compressed, checksummed chunks.
//!
//! Invariant: each row group starts a chunk, so reading one group expands no other.

use prost::Message;
use skep_types::{Error, Result};

use crate::orc::compression::{HEADER_BYTES, header};
use crate::orc::{Codec, proto};

/// The most that a chunk expands to.
pub const BLOCK_BYTES: usize = 256 << 10;

/// Below these sizes a codec's start-up costs more than it saves.
const MIN_COMPRESSED_DATA: usize = 192;
const MIN_COMPRESSED_MESSAGE: usize = 1024;

/// A chunk is kept compressed only if that saves at least one part in this many.
const MIN_SAVING: usize = 6;

/// One stream of one stripe, or a section of it.
pub struct StreamWriter {
    codec: Codec,
    /// The stored bytes, in pieces. New chunks go to the last.
    pub pieces: Vec<Vec<u8>>,
    /// Where each chunk ends, and its CRC.
    pub chunks: Vec<[u32; 2]>,
    /// Where each row group starts.
    pub group_starts: Vec<u32>,
    /// Set once a large chunk failed to shrink, as its neighbours then seldom do.
    is_incompressible: bool,
}

impl StreamWriter {
    pub fn new(codec: Codec) -> Self {
        let pieces = vec![Vec::new()];
        Self {
            codec,
            pieces,
            chunks: Vec::new(),
            group_starts: Vec::new(),
            is_incompressible: false,
        }
    }

    /// A stream that is one message.
    pub fn message(codec: Codec, message: &impl Message) -> Self {
        Self::encoded_message(codec, &message.encode_to_vec())
    }

    fn encoded_message(codec: Codec, bytes: &[u8]) -> Self {
        let mut stream = Self::new(codec);
        stream.push(bytes, MIN_COMPRESSED_MESSAGE);
        stream
    }

    /// The stored form of a message without which the file cannot be read.
    pub fn readable_message<M: proto::Parsed>(codec: Codec, message: &M) -> Result<Vec<u8>> {
        let bytes = message.encode_to_vec();
        if !proto::is_within_limits::<M>(&bytes) {
            return Err(Error::invalid(
                "the file's metadata is too large to read back; write fewer columns or rows to it",
            ));
        }
        Ok(Self::encoded_message(codec, &bytes).into_bytes())
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.pieces.concat()
    }

    pub fn len(&self) -> u32 {
        self.chunks.last().map_or(0, |[end, _]| *end)
    }

    pub fn push_group(&mut self, bytes: &[u8]) {
        self.group_starts.push(self.len());
        self.push(bytes, MIN_COMPRESSED_DATA);
    }

    fn push(&mut self, bytes: &[u8], min_compressed: usize) {
        let chunk_count = bytes.len().div_ceil(BLOCK_BYTES).max(1);
        for chunk in bytes.chunks(bytes.len().div_ceil(chunk_count).max(1)) {
            self.push_chunk(chunk, chunk.len() >= min_compressed);
        }
    }

    fn push_chunk(&mut self, chunk: &[u8], may_compress: bool) {
        let stream_bytes = self.len();
        let last = self.pieces.len() - 1;
        let out = &mut self.pieces[last];
        let start = out.len();
        if self.codec == Codec::None {
            out.extend_from_slice(chunk);
        } else {
            let body = start + HEADER_BYTES;
            out.resize(body, 0);
            let tries = may_compress && !self.is_incompressible;
            let is_compressed = tries
                && self.codec.compress(chunk, out).is_some()
                && out.len() - body <= chunk.len() - chunk.len() / MIN_SAVING;
            if !is_compressed {
                self.is_incompressible |= chunk.len() >= MIN_COMPRESSED_MESSAGE;
                out.truncate(body);
                out.extend_from_slice(chunk);
            }
            let header = header(out.len() - body, is_compressed);
            out[start..body].copy_from_slice(&header);
        }
        let stored = &out[start..];
        self.chunks.push([stream_bytes + stored.len() as u32, crc32fast::hash(stored)]);
    }

    /// Adds the next section of the stream.
    pub fn append(&mut self, section: Self) {
        let offset = self.len();
        self.pieces.extend(section.pieces);
        self.chunks.extend(section.chunks.iter().map(|[end, crc]| [end + offset, *crc]));
        self.group_starts.extend(section.group_starts.iter().map(|start| start + offset));
    }
}

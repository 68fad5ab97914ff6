//! A file below its schema: the tail, checked reads, and whole messages.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use prost::Message;
use skep_storage::ReadFile;
use skep_types::{Error, Result, checksum};

use super::holdings::Holdings;
use super::{Cache, OpenOptions, ReadCounters};
use crate::orc::Codec;
use crate::orc::compression::{HEADER_BYTES, parse_header};
use crate::orc::proto::{self, MAGIC, MAX_MESSAGE_BYTES};

/// The first read takes this much from the end, which is the whole of most tails and tiny files.
const TAIL_BYTES: u64 = 16 << 10;

const DEFAULT_BLOCK_BYTES: u64 = 256 << 10;
const MAX_STRIPE_ROWS: u64 = 1 << 32;

pub struct Container {
    pub id: u64,
    pub file: Arc<dyn ReadFile>,
    pub cache: Option<Arc<Cache>>,
    pub codec: Codec,
    pub block_bytes: usize,
    pub writer_version: u32,
    pub footer: proto::Footer,
    pub holdings: Arc<Holdings>,
    maybe_by_hive_3: bool,
    /// The bytes from `tail_start` to the end of the file.
    tail: Bytes,
    tail_start: u64,
    /// Where the stripe statistics are, and how long.
    metadata_extent: (u64, u64),
    stripe_statistics: OnceLock<Vec<Bytes>>,
}

fn not_orc() -> Error {
    Error::corrupt("it is not an ORC file, or its end is damaged or cut off")
}

pub fn check_crc(bytes: &[u8], expected: Option<u32>) -> Result<()> {
    match expected.is_none_or(|crc| checksum::agrees(checksum::hash(bytes), crc)) {
        true => Ok(()),
        false => Err(wrong_checksum()),
    }
}

fn wrong_checksum() -> Error {
    Error::corrupt("a checksum does not match, so the file is damaged; restore it from a copy")
}

impl Container {
    pub fn open(file: Arc<dyn ReadFile>, options: OpenOptions) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let length = options.logical_length.unwrap_or(file.size_bytes());
        if length > file.size_bytes() {
            return Err(not_orc());
        }
        let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
        let tail_start = length - tail.len() as u64;
        file.read_at(tail_start, &mut tail)?;
        let mut container = Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            file,
            cache: options.cache,
            codec: Codec::None,
            block_bytes: 0,
            writer_version: 0,
            footer: proto::Footer::default(),
            holdings: Arc::default(),
            maybe_by_hive_3: options.maybe_by_hive_3,
            tail: tail.into(),
            tail_start,
            metadata_extent: (0, 0),
            stripe_statistics: OnceLock::new(),
        };
        if length > 0 || options.tail_crc.is_some() {
            container.read_tail(options.tail_crc)?;
        }
        if container.tail_start > 0 {
            // Only a file that is held whole is read from memory again.
            (container.tail, container.tail_start) = (Bytes::new(), length);
        }
        Ok(container)
    }

    fn read_tail(&mut self, known_crc: Option<u32>) -> Result<()> {
        let (postscript_bytes, before) = self.tail.split_last().ok_or_else(not_orc)?;
        let start = before.len().checked_sub((*postscript_bytes).into()).ok_or_else(not_orc)?;
        let postscript = proto::PostScript::decode(&before[start..]).map_err(|_| not_orc())?;
        let footer_end = self.tail_start + start as u64;
        let footer_bytes = postscript.footer_length.ok_or_else(not_orc)?;
        let footer_start = footer_end.checked_sub(footer_bytes).ok_or_else(not_orc)?;
        let metadata_bytes = postscript.metadata_length();
        let stripes_end = footer_start.checked_sub(metadata_bytes).ok_or_else(not_orc)?;
        if footer_end < MAGIC.len() as u64 || postscript.magic() != MAGIC && !self.has_header()? {
            return Err(not_orc());
        }
        let footer = self.read_message_bytes(footer_start, footer_bytes, None)?;
        let mut crcs = [known_crc, postscript.tail_crc].into_iter().flatten();
        if crcs.any(|crc| !checksum::agrees(postscript.checksum(&footer), crc)) {
            return Err(wrong_checksum());
        }

        if !matches!(postscript.version[..], [] | [0, 11 | 12]) {
            let version: Vec<_> = postscript.version.iter().map(u32::to_string).collect();
            return Err(Error::unsupported(format!(
                "ORC format {} is not a stable one; rewrite the file in format 0.12",
                version.join(".")
            )));
        }
        self.codec = Codec::from_number(postscript.compression())?;
        self.block_bytes = match postscript.compression_block_size.unwrap_or(DEFAULT_BLOCK_BYTES) {
            _ if self.codec == Codec::None => 0,
            bytes @ 1..=0x80_0000 => bytes as usize,
            _ => return Err(not_orc()),
        };
        self.writer_version = postscript.writer_version();
        self.metadata_extent = (stripes_end, metadata_bytes);
        self.footer = proto::decode(self.expand_message(footer)?, "footer")?;
        if self.is_own() && postscript.tail_crc.is_none() {
            return Err(wrong_checksum());
        }
        if self.footer.encryption.is_some() {
            return Err(Error::unsupported("it has encrypted columns; decrypt it first"));
        }
        let row_count = self.check_stripes(stripes_end);
        let row_count = row_count.ok_or_else(|| Error::corrupt("the footer is damaged"))?;
        // A plan lists every row group, and each has some bytes in a file that really has them.
        let most_groups = (self.file.size_bytes() / 16).max(1 << 20);
        self.footer.row_index_stride.take_if(|stride| row_count / most_groups > (*stride).into());
        if !self.is_own() {
            self.holdings = Arc::new(Holdings::limited_to(crate::plausible_bytes(&*self.file)));
        }
        Ok(())
    }

    /// Stripes follow each other within the file, and their rows add up. Gives the sum.
    fn check_stripes(&self, stripes_end: u64) -> Option<u64> {
        let (mut end, mut row_count) = (0, 0);
        for stripe in &self.footer.stripes {
            (stripe.offset() >= end && stripe.number_of_rows() <= MAX_STRIPE_ROWS).then_some(())?;
            let lengths = [stripe.index_length(), stripe.data_length(), stripe.footer_length()];
            end = lengths.into_iter().try_fold(stripe.offset(), u64::checked_add)?;
            row_count += stripe.number_of_rows();
        }
        let has_schema = !self.footer.types.is_empty() || row_count == 0;
        let rows_agree = self.footer.number_of_rows.is_none_or(|rows| rows == row_count);
        (end <= stripes_end && has_schema && rows_agree).then_some(row_count)
    }

    pub fn has_header(&self) -> Result<bool> {
        Ok(self.read(0, MAGIC.len(), None)? == MAGIC)
    }

    /// Whether Skep wrote the file.
    pub fn is_own(&self) -> bool {
        self.footer.writer() == proto::writer::SKEP
    }

    pub fn is_by_java(&self) -> bool {
        self.footer.writer() == proto::writer::JAVA
    }

    /// Whether days before 1582 are counted as the Julian calendar does. Java's did before the
    /// footer could say so; other writers count as Arrow does.
    pub fn is_hybrid(&self) -> bool {
        match self.footer.calendar() {
            proto::calendar::HYBRID => true,
            proto::calendar::PROLEPTIC => false,
            // Hive 2 writes no version above 5.
            _ => self.is_by_java() && !(self.maybe_by_hive_3 && self.writer_version >= 6),
        }
    }

    /// Puts the file's name in front of an error about its bytes.
    pub fn named(&self, error: Error) -> Error {
        error.at(format_args!("`{}`", self.file.path().display()))
    }

    /// Bytes that the caller knows to lie within the file.
    pub fn read(
        &self,
        offset: u64,
        length: usize,
        counters: Option<&ReadCounters>,
    ) -> Result<Bytes> {
        if let Some(counters) = counters {
            counters.bytes_read.fetch_add(length as u64, Ordering::Relaxed);
        }
        if let Some(start) = offset.checked_sub(self.tail_start) {
            return Ok(self.tail.slice(start as usize..start as usize + length));
        }
        let mut bytes = vec![0; length];
        self.file.read_at(offset, &mut bytes)?;
        Ok(bytes.into())
    }

    fn read_message_bytes(
        &self,
        offset: u64,
        length: u64,
        counters: Option<&ReadCounters>,
    ) -> Result<Bytes> {
        // Chunks that are stored as they are take a little more room than what they hold.
        if length > (MAX_MESSAGE_BYTES + MAX_MESSAGE_BYTES / 64) as u64 {
            return Err(message_too_large());
        }
        self.read(offset, length as usize, counters)
    }

    /// The expanded bytes of a message that has one checksum, if any, for all of its chunks.
    pub fn read_message(
        &self,
        (offset, length): (u64, u64),
        crc: Option<u32>,
        counters: Option<&ReadCounters>,
    ) -> Result<Bytes> {
        let stored = self.read_message_bytes(offset, length, counters)?;
        check_crc(&stored, crc)?;
        self.expand_message(stored)
    }

    fn expand_message(&self, mut stored: Bytes) -> Result<Bytes> {
        if self.codec == Codec::None {
            return Ok(stored);
        }
        let mut expanded = Vec::new();
        while !stored.is_empty() {
            let (body_bytes, is_compressed) =
                parse_header(*stored.first_chunk().ok_or_else(cut_short)?);
            if stored.len() < HEADER_BYTES + body_bytes {
                return Err(cut_short());
            }
            let body = stored.split_to(HEADER_BYTES + body_bytes).split_off(HEADER_BYTES);
            if is_compressed {
                let bound = self.codec.expanded_bound(&body, self.block_bytes);
                self.codec.expand(&body, bound, &mut expanded)?;
            } else if stored.is_empty() && expanded.is_empty() {
                return Ok(body);
            } else {
                expanded.extend_from_slice(&body);
            }
            if expanded.len() > MAX_MESSAGE_BYTES {
                return Err(message_too_large());
            }
        }
        expanded.shrink_to_fit();
        Ok(expanded.into())
    }

    /// The encoded `StripeStatistics` of each stripe. Old files have none.
    pub fn stripe_statistics(&self) -> Result<&[Bytes]> {
        if let Some(known) = self.stripe_statistics.get() {
            return Ok(known);
        }
        let stripes = self.read_stripe_statistics()?;
        Ok(self.stripe_statistics.get_or_init(|| stripes))
    }

    /// They only save work, so a file that has too many to hold is read without them.
    pub fn read_stripe_statistics(&self) -> Result<Vec<Bytes>> {
        let bytes = self.read_message(self.metadata_extent, self.footer.metadata_crc, None);
        let bytes = unless_too_large(bytes)?.unwrap_or_default();
        let list = proto::decode::<proto::List>(bytes, "list of stripe statistics");
        Ok(unless_too_large(list)?.unwrap_or_default().items)
    }
}

pub fn cut_short() -> Error {
    Error::corrupt("a stream ends too soon, so the file is damaged")
}

pub fn message_too_large() -> Error {
    Error::unsupported(format!("its metadata is over the limit of {} MB", MAX_MESSAGE_BYTES >> 20))
}

pub fn unless_too_large<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Unsupported(_)) => Ok(None),
        other => other.map(Some),
    }
}

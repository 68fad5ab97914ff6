//! ORC's protobuf messages, with the fields that Skep uses. Fields from 1000 up are Skep's own.
//!
//! Statistics stay encoded inside their parents, so that only those asked for are parsed.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use skep_types::{Error, Result};

pub const MAGIC: &str = "ORC";

/// The most bytes, and the most top-level fields, of one expanded message.
pub const MAX_MESSAGE_BYTES: usize = 128 << 20;
const MAX_MESSAGE_FIELDS: usize = 1 << 20;

/// Values of `Footer::writer`.
pub mod writer {
    pub const JAVA: u32 = 0;
    pub const CPP: u32 = 1;
    /// "SK" in ASCII, far above the registered ids.
    pub const SKEP: u32 = 0x534b;
}

/// Values of `Footer::calendar`.
pub mod calendar {
    pub const HYBRID: u32 = 1;
    pub const PROLEPTIC: u32 = 2;
}

/// Values of `Stream::kind`.
pub mod stream {
    pub const PRESENT: u32 = 0;
    pub const DATA: u32 = 1;
    pub const LENGTH: u32 = 2;
    pub const DICTIONARY_DATA: u32 = 3;
    pub const SECONDARY: u32 = 5;
    pub const ROW_INDEX: u32 = 6;
    pub const BLOOM_FILTER: u32 = 7;
    pub const BLOOM_FILTER_UTF8: u32 = 8;
}

/// Values of `ColumnEncoding::kind`.
pub mod encoding {
    pub const DIRECT: u32 = 0;
    pub const DICTIONARY: u32 = 1;
    pub const DIRECT_V2: u32 = 2;
    pub const DICTIONARY_V2: u32 = 3;
}

/// A message that is parsed from a file's bytes.
pub trait Parsed: Message + Default {
    /// The tag of the fields that hold lists, which can grow twentyfold in memory, and the most
    /// bytes that those fields may take.
    const LISTS: (u32, usize) = (0, MAX_MESSAGE_BYTES);
}

impl Parsed for List {}
impl Parsed for BloomFilter {}
impl Parsed for Footer {
    const LISTS: (u32, usize) = (4, 8 << 20);
}
impl Parsed for StripeFooter {
    const LISTS: (u32, usize) = (2, 40 << 20);
}
impl Parsed for RowIndex {
    const LISTS: (u32, usize) = (1, 16 << 20);
}
impl Parsed for ColumnStatistics {
    const LISTS: (u32, usize) = (5, 1 << 10);
}

/// Whether a message is small enough to parse. A two-byte field can become a hundred bytes in
/// memory, so the fields are counted too.
pub fn is_within_limits<M: Parsed>(mut bytes: &[u8]) -> bool {
    if bytes.len() > MAX_MESSAGE_BYTES {
        return false;
    }
    let (mut fields_left, (lists_tag, mut list_bytes_left)) = (MAX_MESSAGE_FIELDS, M::LISTS);
    while bytes.len() > list_bytes_left.min(2 * fields_left) {
        let before = bytes.len();
        let skipped = decode_key(&mut bytes).and_then(|(tag, wire)| {
            skip_field(wire, tag, &mut bytes, DecodeContext::default()).map(|()| tag)
        });
        // Parsing stops at the same damage.
        let Ok(tag) = skipped else { return true };
        let list_bytes = if tag == lists_tag { before - bytes.len() } else { 0 };
        if fields_left == 0 || list_bytes > list_bytes_left {
            return false;
        }
        (fields_left, list_bytes_left) = (fields_left - 1, list_bytes_left - list_bytes);
    }
    true
}

/// Parses the message that errors call `name`.
pub fn decode<M: Parsed>(bytes: Bytes, name: &str) -> Result<M> {
    if !is_within_limits::<M>(&bytes) {
        return Err(Error::unsupported(format!("the {name} is over the limit on its entries")));
    }
    M::decode(bytes).map_err(|_| Error::corrupt(format!("the {name} is damaged")))
}

#[derive(Clone, PartialEq, Message)]
pub struct PostScript {
    #[prost(uint64, optional, tag = "1")]
    pub footer_length: Option<u64>,
    #[prost(uint32, optional, tag = "2")]
    pub compression: Option<u32>,
    #[prost(uint64, optional, tag = "3")]
    pub compression_block_size: Option<u64>,
    #[prost(uint32, repeated, tag = "4")]
    pub version: Vec<u32>,
    #[prost(uint64, optional, tag = "5")]
    pub metadata_length: Option<u64>,
    #[prost(uint32, optional, tag = "6")]
    pub writer_version: Option<u32>,
    #[prost(fixed32, optional, tag = "1000")]
    pub tail_crc: Option<u32>,
    #[prost(string, optional, tag = "8000")]
    pub magic: Option<String>,
}

impl PostScript {
    /// The checksum of the stored footer and of this message without its own checksum.
    pub fn checksum(&self, footer: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(footer);
        hasher.update(&Self { tail_crc: None, ..self.clone() }.encode_to_vec());
        hasher.finalize()
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Footer {
    #[prost(uint64, optional, tag = "1")]
    pub header_length: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub content_length: Option<u64>,
    #[prost(message, repeated, tag = "3")]
    pub stripes: Vec<StripeInformation>,
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Type>,
    #[prost(message, repeated, tag = "5")]
    pub metadata: Vec<Pair>,
    #[prost(uint64, optional, tag = "6")]
    pub number_of_rows: Option<u64>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pub statistics: Vec<Bytes>,
    #[prost(uint32, optional, tag = "8")]
    pub row_index_stride: Option<u32>,
    #[prost(uint32, optional, tag = "9")]
    pub writer: Option<u32>,
    #[prost(bytes = "bytes", optional, tag = "10")]
    pub encryption: Option<Bytes>,
    #[prost(uint32, optional, tag = "11")]
    pub calendar: Option<u32>,
    #[prost(string, optional, tag = "12")]
    pub software_version: Option<String>,
    #[prost(fixed32, optional, tag = "1000")]
    pub metadata_crc: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StripeInformation {
    #[prost(uint64, optional, tag = "1")]
    pub offset: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub index_length: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub data_length: Option<u64>,
    #[prost(uint64, optional, tag = "4")]
    pub footer_length: Option<u64>,
    #[prost(uint64, optional, tag = "5")]
    pub number_of_rows: Option<u64>,
    #[prost(fixed32, optional, tag = "1000")]
    pub footer_crc: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(uint32, optional, tag = "1")]
    pub kind: Option<u32>,
    #[prost(uint32, repeated, tag = "2")]
    pub subtypes: Vec<u32>,
    #[prost(string, repeated, tag = "3")]
    pub field_names: Vec<String>,
    #[prost(uint32, optional, tag = "4")]
    pub maximum_length: Option<u32>,
    #[prost(uint32, optional, tag = "5")]
    pub precision: Option<u32>,
    #[prost(uint32, optional, tag = "6")]
    pub scale: Option<u32>,
    #[prost(message, repeated, tag = "7")]
    pub attributes: Vec<Pair>,
}

/// A type's attribute, or an item of user metadata.
#[derive(Clone, PartialEq, Message)]
pub struct Pair {
    #[prost(bytes = "vec", required, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", required, tag = "2")]
    pub value: Vec<u8>,
}

/// Metadata, whose items are StripeStatistics; or one of those, whose items are
/// [`ColumnStatistics`]; or a BloomFilterIndex, whose items are [`BloomFilter`]s.
#[derive(Clone, PartialEq, Message)]
pub struct List {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub items: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StripeFooter {
    #[prost(message, repeated, tag = "1")]
    pub streams: Vec<Stream>,
    #[prost(message, repeated, tag = "2")]
    pub columns: Vec<ColumnEncoding>,
    #[prost(string, optional, tag = "3")]
    pub writer_timezone: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Stream {
    #[prost(uint32, optional, tag = "1")]
    pub kind: Option<u32>,
    #[prost(uint32, optional, tag = "2")]
    pub column: Option<u32>,
    #[prost(uint64, optional, tag = "3")]
    pub length: Option<u64>,
    /// For each chunk, where it ends in the stream and its CRC: two little-endian `u32`s.
    #[prost(bytes = "bytes", tag = "1000")]
    pub chunks: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct ColumnEncoding {
    #[prost(uint32, optional, tag = "1")]
    pub kind: Option<u32>,
    #[prost(uint32, optional, tag = "2")]
    pub dictionary_size: Option<u32>,
    #[prost(uint32, optional, tag = "3")]
    pub bloom_encoding: Option<u32>,
    #[prost(message, optional, boxed, tag = "1000")]
    pub late_seconds: Option<Box<LateSeconds>>,
}

/// The timestamps of a stripe that lie in the last second of 1969, and so are stored a second late.
#[derive(Clone, PartialEq, Message)]
pub struct LateSeconds {
    /// Their places among the column's values in the stripe, ascending.
    #[prost(int64, repeated, tag = "1")]
    pub ordinals: Vec<i64>,
    /// The place of each row group's first value.
    #[prost(int64, repeated, tag = "2")]
    pub group_starts: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RowIndex {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<RowIndexEntry>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RowIndexEntry {
    #[prost(uint64, repeated, tag = "1")]
    pub positions: Vec<u64>,
    #[prost(bytes = "bytes", tag = "2")]
    pub statistics: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct BloomFilter {
    #[prost(uint32, optional, tag = "1")]
    pub hash_count: Option<u32>,
    #[prost(fixed64, repeated, tag = "2")]
    pub bitset: Vec<u64>,
    #[prost(bytes = "bytes", tag = "3")]
    pub utf8_bitset: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct ColumnStatistics {
    #[prost(uint64, optional, tag = "1")]
    pub number_of_values: Option<u64>,
    #[prost(message, optional, tag = "2")]
    pub integer: Option<IntegerStatistics>,
    #[prost(message, optional, tag = "3")]
    pub double: Option<DoubleStatistics>,
    #[prost(message, optional, tag = "4")]
    pub string: Option<StringStatistics>,
    #[prost(message, optional, tag = "5")]
    pub bucket: Option<BucketStatistics>,
    #[prost(message, optional, tag = "6")]
    pub decimal: Option<DecimalStatistics>,
    /// DateStatistics is IntegerStatistics without a sum.
    #[prost(message, optional, tag = "7")]
    pub date: Option<IntegerStatistics>,
    #[prost(message, optional, tag = "8")]
    pub binary: Option<BinaryStatistics>,
    #[prost(message, optional, tag = "9")]
    pub timestamp: Option<TimestampStatistics>,
    #[prost(bool, optional, tag = "10")]
    pub has_null: Option<bool>,
    #[prost(message, optional, tag = "12")]
    pub collection: Option<CollectionStatistics>,
}

#[derive(Clone, PartialEq, Message)]
pub struct IntegerStatistics {
    #[prost(sint64, optional, tag = "1")]
    pub minimum: Option<i64>,
    #[prost(sint64, optional, tag = "2")]
    pub maximum: Option<i64>,
    #[prost(sint64, optional, tag = "3")]
    pub sum: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DoubleStatistics {
    #[prost(double, optional, tag = "1")]
    pub minimum: Option<f64>,
    #[prost(double, optional, tag = "2")]
    pub maximum: Option<f64>,
    #[prost(double, optional, tag = "3")]
    pub sum: Option<f64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StringStatistics {
    #[prost(bytes = "vec", optional, tag = "1")]
    pub minimum: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub maximum: Option<Vec<u8>>,
    #[prost(sint64, optional, tag = "3")]
    pub sum: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "4")]
    pub lower_bound: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "5")]
    pub upper_bound: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BucketStatistics {
    #[prost(uint64, repeated, tag = "1")]
    pub count: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DecimalStatistics {
    #[prost(string, optional, tag = "1")]
    pub minimum: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub maximum: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub sum: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BinaryStatistics {
    #[prost(sint64, optional, tag = "1")]
    pub sum: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TimestampStatistics {
    #[prost(sint64, optional, tag = "1")]
    pub minimum: Option<i64>,
    #[prost(sint64, optional, tag = "2")]
    pub maximum: Option<i64>,
    #[prost(sint64, optional, tag = "3")]
    pub minimum_utc: Option<i64>,
    #[prost(sint64, optional, tag = "4")]
    pub maximum_utc: Option<i64>,
    #[prost(int32, optional, tag = "5")]
    pub minimum_nanos: Option<i32>,
    #[prost(int32, optional, tag = "6")]
    pub maximum_nanos: Option<i32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct CollectionStatistics {
    #[prost(uint64, optional, tag = "1")]
    pub min_children: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    pub max_children: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub total_children: Option<u64>,
}

//! One stripe, as one read sees it: its footer, its indexes and where its streams are.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use skep_types::{Error, Result};

use super::ReadCounters;
use super::cache::{Item, Key, Part};
use super::container::{Container, unless_too_large};
use super::holdings::Held;
use super::input::Input;
use crate::orc::proto::{self, encoding, stream};

/// Where a stream is.
#[derive(Clone, Default)]
pub struct Extent {
    pub offset: u64,
    pub length: u64,
    /// As in [`proto::Stream::chunks`]. Other writers record none.
    pub chunks: Bytes,
}

pub struct StripeFooter {
    /// By column and kind, ascending.
    pub streams: Vec<((u32, u32), Extent)>,
    pub encodings: Vec<proto::ColumnEncoding>,
    pub zone: String,
}

impl StripeFooter {
    pub fn stream(&self, column: u32, kind: u32) -> Option<&Extent> {
        let place = self.streams.binary_search_by_key(&(column, kind), |(key, _)| *key).ok()?;
        Some(&self.streams[place].1)
    }

    pub fn dictionary_size(&self, column: u32) -> Option<u32> {
        let encoding = self.encodings.get(column as usize)?;
        matches!(encoding.kind(), encoding::DICTIONARY | encoding::DICTIONARY_V2)
            .then(|| encoding.dictionary_size())
    }

    pub fn encoding(&self, column: u32) -> Result<&proto::ColumnEncoding> {
        self.encodings.get(column as usize).ok_or_else(damaged_footer)
    }
}

fn damaged_footer() -> Error {
    Error::corrupt("a stripe's footer is damaged")
}

pub struct Stripe {
    pub container: Arc<Container>,
    pub counters: Option<Arc<ReadCounters>>,
    /// Whether few rows are wanted, so that chunks are read one by one, and cached.
    pub is_selective: OnceLock<bool>,
    /// The size of the dictionaries that this read has expanded. They share one budget.
    pub dictionary_bytes: AtomicUsize,
    number: usize,
    /// Each part is loaded once for all of the stripe's splits.
    parts: Mutex<HashMap<Part, Arc<OnceLock<Result<Item>>>>>,
    held: Held,
}

impl Stripe {
    pub fn new(
        container: &Arc<Container>,
        number: usize,
        counters: Option<Arc<ReadCounters>>,
    ) -> Arc<Self> {
        let container = container.clone();
        Arc::new(Self {
            held: container.holdings.nothing(),
            container,
            counters,
            is_selective: OnceLock::new(),
            dictionary_bytes: AtomicUsize::new(0),
            number,
            parts: Mutex::default(),
        })
    }

    fn information(&self) -> &proto::StripeInformation {
        &self.container.footer.stripes[self.number]
    }

    pub fn row_count(&self) -> u64 {
        self.information().number_of_rows()
    }

    /// The rows of a row group. A stripe without a believable index is one group.
    pub fn stride(&self) -> u64 {
        const MAX_GROUPS: u64 = 1 << 20;
        let stride = u64::from(self.container.footer.row_index_stride());
        let most_groups = self.information().index_length().saturating_mul(1024).min(MAX_GROUPS);
        let is_indexed = stride > 0 && self.row_count().div_ceil(stride) <= most_groups;
        if is_indexed { stride } else { self.row_count().max(1) }
    }

    pub fn group_count(&self) -> usize {
        self.row_count().div_ceil(self.stride()) as usize
    }

    pub fn key(&self, part: Part) -> Key {
        Key { file: self.container.id, stripe: self.number, part }
    }

    /// `load` gives the part and its size, unless this read or the cache has it.
    pub fn part<T: Send + Sync + 'static>(
        &self,
        part: Part,
        load: impl FnOnce() -> Result<(T, usize)>,
    ) -> Result<Arc<T>> {
        let slot = self.parts.lock().entry(part).or_default().clone();
        let item = slot.get_or_init(|| {
            let cache = self.container.cache.as_deref();
            if let Some(item) = cache.and_then(|cache| cache.get(self.key(part))) {
                return Ok(item);
            }
            let (loaded, size_bytes) = load()?;
            self.held.add(size_bytes)?;
            let item: Item = Arc::new(loaded);
            if let Some(cache) = cache {
                cache.insert(self.key(part), item.clone(), size_bytes);
            }
            Ok(item)
        });
        Ok(item.clone()?.downcast().expect("each kind of part has one type"))
    }

    pub fn footer(&self) -> Result<Arc<StripeFooter>> {
        self.part(Part::StripeFooter, || self.read_footer())
    }

    /// The footer as the file has it now, and its size in memory.
    pub fn read_footer(&self) -> Result<(StripeFooter, usize)> {
        let stripe = self.information();
        let end = stripe.offset() + stripe.index_length() + stripe.data_length();
        let (extent, counters) = ((end, stripe.footer_length()), self.counters.as_deref());
        let bytes = self.container.read_message(extent, stripe.footer_crc, counters)?;
        let size_bytes = bytes.len();
        let footer: proto::StripeFooter = proto::decode(bytes, "footer of a stripe")?;
        let mut streams = Vec::with_capacity(footer.streams.len());
        let mut offset = stripe.offset();
        for stream in footer.streams {
            let (key, length) = ((stream.column(), stream.kind()), stream.length());
            if length > end - offset {
                return Err(damaged_footer());
            }
            streams.push((key, Extent { offset, length, chunks: stream.chunks }));
            offset += length;
        }
        streams.sort_by_key(|(key, _)| *key);
        let size_bytes = size_bytes + size_of_val(&streams[..]) + size_of_val(&footer.columns[..]);
        let zone = footer.writer_timezone.unwrap_or_default();
        Ok((StripeFooter { streams, encodings: footer.columns, zone }, size_bytes))
    }

    /// An index stream, expanded. It is empty if it is missing, or too large to hold.
    fn index_bytes(self: &Arc<Self>, column: u32, kind: u32) -> Result<Bytes> {
        let extent = self.footer()?.stream(column, kind).cloned().unwrap_or_default();
        let bytes = Input::whole(self.clone(), extent).into_message();
        Ok(unless_too_large(bytes)?.unwrap_or_default())
    }

    /// A column's row index, if it has an entry for each row group.
    pub fn row_index(self: &Arc<Self>, column: u32) -> Result<Option<Arc<proto::RowIndex>>> {
        let index = self.part(Part::RowIndex(column), || {
            let bytes = self.index_bytes(column, stream::ROW_INDEX)?;
            let size_bytes = bytes.len();
            let index: proto::RowIndex =
                unless_too_large(proto::decode(bytes, "row index"))?.unwrap_or_default();
            let entry_bytes =
                |entry: &proto::RowIndexEntry| size_of_val(entry) + 8 * entry.positions.capacity();
            let size_bytes = size_bytes + index.entries.iter().map(entry_bytes).sum::<usize>();
            Ok((index, size_bytes))
        })?;
        Ok((index.entries.len() == self.group_count()).then_some(index))
    }

    /// A column's bloom filters from the stream of this kind, one for each row group, or none.
    pub fn bloom_filters(
        self: &Arc<Self>,
        column: u32,
        kind: u32,
    ) -> Result<Arc<Vec<proto::BloomFilter>>> {
        self.part(Part::BloomFilters(column), || {
            let bytes = self.index_bytes(column, kind)?;
            let size_bytes = bytes.len();
            let mut items = proto::decode::<proto::List>(bytes, "bloom filter index")?.items;
            if items.len() != self.group_count() {
                items.clear();
            }
            let filters = items.into_iter().map(|item| proto::decode(item, "bloom filter"));
            Ok((filters.collect::<Result<_>>()?, size_bytes))
        })
    }
}

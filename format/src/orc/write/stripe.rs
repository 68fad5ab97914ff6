//! Encodes one stripe: its indexes, its data and its footer.

use arrow::array::ArrayRef;
use skep_types::{Error, Result, Type, same_name};

use super::WriteOptions;
use super::column::{Encoder, encode_column};
use super::statistics::Statistics;
use super::stream::StreamWriter;
use crate::Pool;
use crate::orc::proto;
use crate::orc::schema::{Column, to_stored};

/// A smaller stripe is encoded sooner than another thread wakes.
const MIN_PARALLEL_BYTES: usize = 512 << 10;

/// The values of one column in one row group, in the pieces that they came in.
pub type Group = Vec<ArrayRef>;

/// All that is the same for each stripe of a file.
pub struct Layout {
    pub root: Type,
    pub types: Vec<proto::Type>,
    pub options: WriteOptions,
    bloom_filter_ids: Vec<u32>,
}

pub struct EncodedStripe {
    /// Complete but for the offset.
    pub information: proto::StripeInformation,
    pub pieces: Vec<Vec<u8>>,
    /// By column id.
    pub statistics: Vec<Statistics>,
}

impl Layout {
    pub fn new(root: Type, options: WriteOptions) -> Result<Self> {
        options.validate()?;
        let types = to_stored(&root)?;
        let named = |path: &Vec<String>| {
            find(Column::root(&root, &types), path).ok_or_else(|| {
                let name = path.join(".");
                Error::invalid(format!(
                    "orc.bloom.filter.columns names `{name}`, which is not a column"
                ))
            })
        };
        let mut pending: Vec<Column> =
            options.bloom_filter_columns.iter().map(named).collect::<Result<_>>()?;
        let mut bloom_filter_ids = Vec::new();
        while let Some(column) = pending.pop() {
            bloom_filter_ids.push(column.id);
            pending.extend(column.children());
        }
        Ok(Self { root, types, options, bloom_filter_ids })
    }

    /// `statistics` has an item for each column.
    pub fn encode_statistics(&self, statistics: &[Statistics]) -> proto::List {
        let mut pending = vec![&self.root];
        let data_types = std::iter::from_fn(|| {
            let data_type = pending.pop()?;
            pending.extend(data_type.children().into_iter().rev());
            Some(data_type)
        });
        let items = statistics.iter().zip(data_types).map(|(one, data_type)| one.encode(data_type));
        proto::List { items: items.collect() }
    }

    pub fn encode(&self, groups: Vec<Group>, size_bytes: usize) -> Result<EncodedStripe> {
        let alone = Pool::new(1);
        let encoder = Encoder {
            codec: self.options.codec,
            pool: if size_bytes < MIN_PARALLEL_BYTES { &alone } else { &self.options.pool },
            bloom_filter_ids: &self.bloom_filter_ids,
            bloom_filter_fpp: self.options.bloom_filter_fpp,
        };
        let mut columns = encode_column(&encoder, Column::root(&self.root, &self.types), groups)?;

        let mut footer =
            proto::StripeFooter { writer_timezone: Some("UTC".into()), ..Default::default() };
        let mut pieces = Vec::new();
        let mut add = |id: usize, streams: &mut Vec<(u32, StreamWriter)>| -> u64 {
            let add_stream = |(kind, stream): (u32, StreamWriter)| {
                let length = stream.len().into();
                footer.streams.push(proto::Stream {
                    kind: Some(kind),
                    column: Some(id as u32),
                    length: Some(length),
                    chunks: bytemuck::cast_slice(&stream.chunks).to_vec().into(),
                });
                pieces.extend(stream.pieces);
                length
            };
            streams.drain(..).map(add_stream).sum()
        };
        let index_length =
            columns.iter_mut().enumerate().map(|(id, c)| add(id, &mut c.indexes)).sum();
        let data_length = columns.iter_mut().enumerate().map(|(id, c)| add(id, &mut c.data)).sum();
        let (encodings, statistics): (_, Vec<Statistics>) =
            columns.into_iter().map(|column| (column.encoding, column.statistics)).unzip();
        footer.columns = encodings;
        let footer = StreamWriter::readable_message(self.options.codec, &footer)?;
        let information = proto::StripeInformation {
            offset: None,
            index_length: Some(index_length),
            data_length: Some(data_length),
            footer_length: Some(footer.len() as u64),
            number_of_rows: Some(statistics[0].count),
            footer_crc: Some(crc32fast::hash(&footer)),
        };
        pieces.push(footer);
        Ok(EncodedStripe { information, pieces, statistics })
    }
}

/// A name may itself hold dots, so it may stand for several parts of `path`.
fn find<'a>(column: Column<'a>, path: &[String]) -> Option<Column<'a>> {
    if path.is_empty() {
        return Some(column);
    }
    (1..=path.len()).find_map(|parts| {
        let (name, names) = (path[..parts].join("."), &column.stored().field_names);
        let position = names.iter().position(|field| same_name(field, &name))?;
        find(column.field(position)?, &path[parts..])
    })
}

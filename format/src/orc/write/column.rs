//! Encodes one column of a stripe, and those inside it: what all types share, and the nested types.

use std::cmp::Reverse;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::compute::take;
use prost::Message;
use skep_types::{Result, Type};

use super::runs::write_bytes;
use super::sink::Sink;
use super::size::held_bytes;
use super::statistics::{Statistics, Summary};
use super::stream::StreamWriter;
use super::stripe::Group;
use super::{numbers, strings};
use crate::Pool;
use crate::orc::bits::Bits;
use crate::orc::kernels::{extremes, map, push_lengths};
use crate::orc::proto::{self, encoding, stream};
use crate::orc::schema::Column;
use crate::orc::select::select;
use crate::orc::{Codec, bloom};

/// The row groups of a column that one task encodes. Each such section finds out anew whether its
/// streams compress.
const SECTION_GROUPS: usize = 8;

pub struct Encoder<'a> {
    pub codec: Codec,
    pub pool: &'a Pool,
    pub bloom_filter_ids: &'a [u32],
    pub bloom_filter_fpp: f64,
}

pub struct EncodedColumn {
    pub encoding: proto::ColumnEncoding,
    /// Streams, each with its kind.
    pub indexes: Vec<(u32, StreamWriter)>,
    pub data: Vec<(u32, StreamWriter)>,
    pub statistics: Statistics,
}

/// What a row index says of a stream, after the place of the chunk.
pub enum Position {
    /// The stream has no place in the index.
    None,
    Bytes,
    /// The values to skip, which are none as each row group starts a run.
    Runs,
    /// The bytes to skip, and then the bits that each row group skips.
    Bits(Vec<u8>),
}

pub struct DataStream {
    pub kind: u32,
    pub position: Position,
    pub writer: StreamWriter,
}

/// A column's values that are not NULL, encoded.
#[derive(Default)]
pub struct Values {
    pub encoding: proto::ColumnEncoding,
    /// In the order of the row index.
    pub streams: Vec<DataStream>,
    /// One for each row group.
    pub summaries: Vec<Summary>,
}

impl Encoder<'_> {
    /// Encodes row groups, a section at a time. `encode` pushes to each of the streams once.
    pub fn sections<G: Sync, const STREAMS: usize>(
        &self,
        encoding: u32,
        streams: [(u32, Position); STREAMS],
        groups: &[G],
        encode: impl Fn(&G, &mut Sink<STREAMS>) -> Summary + Send + Sync,
    ) -> Values {
        let sections = self.pool.map(groups.chunks(SECTION_GROUPS).collect(), |section| {
            let mut sink = Sink::new(self.codec);
            let summaries: Vec<_> = section.iter().map(|group| encode(group, &mut sink)).collect();
            (sink.writers, summaries)
        });
        let joined = sections.into_iter().reduce(|(mut writers, mut summaries), (more, others)| {
            writers.iter_mut().zip(more).for_each(|(writer, section)| writer.append(section));
            summaries.extend(others);
            (writers, summaries)
        });
        let (writers, summaries) =
            joined.unwrap_or_else(|| (Sink::new(self.codec).writers, Vec::new()));
        let streams = streams.into_iter().zip(writers);
        let streams =
            streams.map(|((kind, position), writer)| DataStream { kind, position, writer });
        let encoding = proto::ColumnEncoding { kind: Some(encoding), ..Default::default() };
        Values { encoding, streams: streams.collect(), summaries }
    }

    /// Bits run on across row groups, so a group may start inside the first byte of its chunk.
    fn bit_stream(&self, kind: u32, groups: &[Bits]) -> DataStream {
        let (mut all, mut starts) = (Bits::default(), Vec::new());
        for group in groups {
            starts.push(all.len());
            all.append(group);
        }
        let words = map(all.words(), |word| word.reverse_bits().to_be_bytes());
        let bytes = &words.as_flattened()[..all.len().div_ceil(8)];
        let mut sink = Sink::new(self.codec);
        let ends = starts.iter().skip(1).map(|start| start / 8).chain([bytes.len()]);
        for (start, end) in starts.iter().zip(ends) {
            sink.push(0, |out| write_bytes(&bytes[start / 8..end], out));
        }
        let [writer] = sink.writers;
        let position = Position::Bits(starts.iter().map(|start| (start % 8) as u8).collect());
        DataStream { kind, position, writer }
    }
}

pub fn value_count(group: &Group) -> usize {
    group.iter().map(|piece| piece.len()).sum()
}

/// The column and all inside it, in the order of their ids.
pub fn encode_column(
    encoder: &Encoder,
    column: Column,
    groups: Vec<Group>,
) -> Result<Vec<EncodedColumn>> {
    let (encoded, inner) = encode_level(encoder, column, groups)?;
    let mut children: Vec<_> = column.children().into_iter().zip(inner).collect();
    if encoder.pool.threads() > 1 {
        // The largest go first, so that all threads finish at about the same time.
        children.sort_by_cached_key(|(child, groups)| {
            let pieces = groups.first().into_iter().flatten();
            Reverse(pieces.map(|piece| held_bytes(piece, child.data_type)).sum::<usize>())
        });
    }
    let encode = |(child, groups): (Column, _)| (child.id, encode_column(encoder, child, groups));
    let mut children = encoder.pool.map(children, encode);
    children.sort_unstable_by_key(|(id, _)| *id);
    let mut columns = vec![encoded];
    for (_, child) in children {
        columns.extend(child?);
    }
    Ok(columns)
}

/// The column itself, and the row groups of each of its children.
fn encode_level(
    encoder: &Encoder,
    column: Column,
    mut groups: Vec<Group>,
) -> Result<(EncodedColumn, Vec<Vec<Group>>)> {
    let has_null = |group: &Group| group.iter().any(|piece| piece.null_count() > 0);
    let nullable: Vec<bool> = groups.iter().map(has_null).collect();
    let mut present = None;
    if nullable.contains(&true) {
        let valid: Vec<Bits> = groups
            .iter_mut()
            .map(|group| remove_nulls(column.data_type, group))
            .collect::<Result<_>>()?;
        present = Some(encoder.bit_stream(stream::PRESENT, &valid));
    }
    let counts: Vec<usize> = groups.iter().map(value_count).collect();
    let inner = children(column.data_type, &groups)?;

    let wants_filter = encoder.bloom_filter_ids.contains(&column.id);
    let (mut values, hash): (Values, Option<numbers::Hasher>) = match column.data_type {
        Type::Struct(_) => {
            (encoder.sections(encoding::DIRECT, [], &groups, |_, _| Summary::Nothing), None)
        }
        Type::Array(_) | Type::FixedArray(..) | Type::Map(..) => (lists(encoder, &groups), None),
        Type::Union(_) => (tags(encoder, &groups), None),
        Type::Boolean => (booleans(encoder, &groups), None),
        Type::String | Type::Varchar(_) | Type::Char(_) | Type::Binary | Type::FixedBinary(_) => {
            groups = strings::to_stored(column.data_type, groups)?;
            (strings::encode(encoder, column.data_type, &groups), Some(strings::hashes))
        }
        _ => {
            groups = numbers::to_stored(column.data_type, groups)?;
            (numbers::encode(encoder, column.data_type, &groups), Some(numbers::hashes))
        }
    };
    values.streams.splice(0..0, present);

    let mut statistics = Statistics::default();
    let mut index = proto::RowIndex::default();
    for (group, summary) in values.summaries.into_iter().enumerate() {
        let own = Statistics { count: counts[group] as u64, has_null: nullable[group], summary };
        let positions = positions(&values.streams, group, encoder.codec);
        index
            .entries
            .push(proto::RowIndexEntry { positions, statistics: own.encode(column.data_type) });
        statistics.add(&own);
    }
    let mut indexes = vec![(stream::ROW_INDEX, StreamWriter::message(encoder.codec, &index))];
    if let Some(hash) = hash.filter(|_| wants_filter) {
        let items = encoder.pool.map(groups, |group| {
            let hashes = hash(column.data_type, &group);
            bloom::build(&hashes, encoder.bloom_filter_fpp).encode_to_vec().into()
        });
        let filters = StreamWriter::message(encoder.codec, &proto::List { items });
        indexes.push((stream::BLOOM_FILTER_UTF8, filters));
        values.encoding.bloom_encoding = Some(1);
    }
    let data = values.streams.into_iter().map(|stream| (stream.kind, stream.writer)).collect();
    Ok((EncodedColumn { encoding: values.encoding, indexes, data, statistics }, inner))
}

/// Gives which values were not NULL.
fn remove_nulls(data_type: &Type, group: &mut Group) -> Result<Bits> {
    let mut valid = Bits::default();
    for piece in std::mem::take(group) {
        let Some(nulls) = piece.nulls() else {
            valid.push_repeated(true, piece.len());
            group.push(piece);
            continue;
        };
        let own = Bits::from(nulls.inner());
        valid.append(&own);
        if nulls.null_count() < piece.len() {
            let in_place = strings::without_empty_nulls(data_type, &piece, &own);
            group.push(in_place.map_or_else(|| select(&piece, &own), Ok)?);
        }
    }
    Ok(valid)
}

fn positions(streams: &[DataStream], group: usize, codec: Codec) -> Vec<u64> {
    let mut positions = Vec::new();
    for stream in streams {
        let skips: &[u64] = match &stream.position {
            Position::None => continue,
            Position::Bytes => &[],
            Position::Runs => &[0],
            Position::Bits(bits) => &[0, bits[group].into()],
        };
        positions.push(stream.writer.group_starts[group].into());
        positions.extend((codec != Codec::None).then_some(0));
        positions.extend(skips);
    }
    positions
}

fn children(data_type: &Type, groups: &[Group]) -> Result<Vec<Vec<Group>>> {
    let elements = |values: &ArrayRef, offsets: &[i32]| {
        values.slice(offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize)
    };
    let child = |piece: &ArrayRef, index: usize| -> Result<ArrayRef> {
        Ok(match data_type {
            Type::Array(_) => elements(piece.as_list::<i32>().values(), piece.as_list().offsets()),
            Type::FixedArray(..) => piece.as_fixed_size_list().values().clone(),
            Type::Map(..) => {
                elements(piece.as_map().entries().column(index), piece.as_map().offsets())
            }
            Type::Union(_) => {
                let (union, tag) = (piece.as_union(), index as i8);
                let rows = (0..union.len()).filter(|row| union.type_id(*row) == tag);
                let offsets = rows.map(|row| union.value_offset(row) as i32);
                take(union.child(tag), &Int32Array::from_iter_values(offsets), None)?
            }
            _ => piece.as_struct().column(index).clone(),
        })
    };
    let child_groups = |index| {
        groups.iter().map(|group| group.iter().map(|piece| child(piece, index)).collect()).collect()
    };
    (0..data_type.children().len()).map(child_groups).collect()
}

fn lists(encoder: &Encoder, groups: &[Group]) -> Values {
    let streams = [(stream::LENGTH, Position::Runs)];
    encoder.sections(encoding::DIRECT_V2, streams, groups, |group, sink| {
        let mut lengths = Vec::with_capacity(value_count(group));
        for piece in group {
            match (piece.as_fixed_size_list_opt(), piece.as_map_opt()) {
                (Some(lists), _) => {
                    lengths.resize(lengths.len() + lists.len(), lists.value_length())
                }
                (_, Some(maps)) => push_lengths(maps.offsets(), &mut lengths),
                _ => push_lengths(piece.as_list().offsets(), &mut lengths),
            }
        }
        sink.push_integers(0, &lengths, false);
        Summary::whole(extremes(&lengths), lengths.len())
    })
}

fn tags(encoder: &Encoder, groups: &[Group]) -> Values {
    encoder.sections(encoding::DIRECT, [(stream::DATA, Position::Runs)], groups, |group, sink| {
        let tags = group.iter().flat_map(|piece| piece.as_union().type_ids().iter());
        sink.push(0, |out| write_bytes(&tags.map(|tag| *tag as u8).collect::<Vec<_>>(), out));
        Summary::Nothing
    })
}

fn booleans(encoder: &Encoder, groups: &[Group]) -> Values {
    let bits = |group: &Group| {
        let mut bits = Bits::default();
        group.iter().for_each(|piece| bits.append_arrow(piece.as_boolean().values()));
        bits
    };
    let groups: Vec<Bits> = groups.iter().map(bits).collect();
    Values {
        encoding: proto::ColumnEncoding { kind: Some(encoding::DIRECT), ..Default::default() },
        streams: vec![encoder.bit_stream(stream::DATA, &groups)],
        summaries: groups.iter().map(|bits| Summary::Total(bits.count_ones() as u64)).collect(),
    }
}

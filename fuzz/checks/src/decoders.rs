//! The streams of one column: runs of integers, bytes and bits, varints, dictionaries and codecs.
//!
//! The input is put in a well-formed file, so that every mutation reaches a decoder:
//!
//! ```text
//! type  encoding  codec  row count (u16)  dictionary size  salt
//! length (u16) and bytes of PRESENT, LENGTH, DICTIONARY_DATA and SECONDARY; then DATA
//! ```

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::{concat, filter};
use prost::Message;
use skep_format::orc::{Codec, Read, Rows, WriteOptions, with_each_kernel_level};
use skep_types::testing::Generator;
use skep_types::{Field, Precision, Result, Type};

use crate::messages::*;
use crate::rows::{one_thread, open_orc, read_orc, write_orc};

/// Each with ORC's number for it.
const TYPES: [(Type, u32); 13] = [
    (Type::Boolean, 0),
    (Type::TinyInt, 1),
    (Type::SmallInt, 2),
    (Type::Int, 3),
    (Type::BigInt, 4),
    (Type::Float, 5),
    (Type::Double, 6),
    (Type::String, 7),
    (Type::Binary, 8),
    (Type::Timestamp(Precision::Nanos), 9),
    (Type::Decimal(18, 2), 14),
    (Type::Decimal(38, 2), 14),
    (Type::Date, 15),
];
/// ORC's numbers for the streams, in the input's order.
const STREAMS: [u32; 5] = [0, 2, 3, 5, 1];
const CODECS: [Codec; 6] =
    [Codec::None, Codec::Zlib, Codec::Snappy, Codec::Lzo, Codec::Lz4, Codec::Zstd];
const MOST_ROWS: u16 = 2047;

struct Column<'a> {
    data_type: usize,
    encoding: u8,
    codec: Codec,
    row_count: u16,
    dictionary_size: u8,
    salt: u8,
    /// As stored, so in chunks if there is a codec.
    streams: [&'a [u8]; 5],
}

/// The values are the same with each level of vector kernels, wherever chunks end, and whichever
/// rows are skipped.
pub fn check(bytes: &[u8]) -> bool {
    let Some(column) = Column::parse(bytes) else { return false };
    let mut random = Generator::new(column.salt.into());
    let (percent, stretch) = (random.pick(&[1, 30, 95]), random.pick(&[1, 1, 9, 600]));
    let is_kept = std::iter::repeat_with(|| vec![random.below(100) < percent; stretch]);
    let kept: Vec<bool> = is_kept.flatten().take(column.row_count.into()).collect();
    let some =
        Rows::Only(Arc::new((0..).zip(&kept).filter(|(_, k)| **k).map(|(row, _)| row).collect()));
    let (file, mut first) = (column.file(), None);
    with_each_kernel_level(|| {
        let (all, selected) = (values(&file, Rows::All).ok(), values(&file, some.clone()));
        assert_eq!(&all, first.get_or_insert_with(|| all.clone()));
        if let Some(Some(all)) = all {
            let expected = filter(&all, &BooleanArray::from(kept.clone())).unwrap();
            assert_eq!(selected.unwrap(), Some(expected).filter(|rows| !rows.is_empty()));
        }
    });
    let all = first.flatten();
    if column.codec == Codec::None && all.is_some() {
        let chunk_bytes = 1 + usize::from(column.salt);
        let cut = column.streams.map(|stream| in_plain_chunks(stream, chunk_bytes));
        let cut = Column { codec: Codec::Zlib, streams: cut.each_ref().map(|s| &s[..]), ..column };
        assert_eq!(Some(values(&cut.file(), Rows::All).unwrap()), all);
    }
    all.is_some()
}

fn values(file: &[u8], rows: Rows) -> Result<Option<ArrayRef>> {
    let batches = read_orc(&open_orc(file)?, Read { rows, ..Read::default() })?;
    Ok(concat(&Vec::from_iter(batches.iter().map(|batch| batch.column(0).as_ref()))).ok())
}

fn in_plain_chunks(bytes: &[u8], chunk_bytes: usize) -> Vec<u8> {
    let framed = |chunk: &[u8]| [&(2 * chunk.len() + 1).to_le_bytes()[..3], chunk].concat();
    bytes.chunks(chunk_bytes).flat_map(framed).collect()
}

impl<'a> Column<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[data_type, encoding, codec, low, high, dictionary_size, salt], mut rest) =
            bytes.split_first_chunk()?;
        let mut streams = [rest; 5];
        for stream in &mut streams[..4] {
            let (length, after) = rest.split_first_chunk()?;
            (*stream, rest) = after.split_at_checked(u16::from_le_bytes(*length).into())?;
        }
        streams[4] = rest;
        Some(Self {
            data_type: usize::from(data_type) % TYPES.len(),
            encoding: encoding % 4,
            codec: *CODECS.get(usize::from(codec) % 8).unwrap_or(&Codec::None),
            row_count: u16::from_le_bytes([low, high]) & MOST_ROWS,
            dictionary_size,
            salt,
            streams,
        })
    }

    fn input(&self) -> Vec<u8> {
        let mut bytes = vec![self.data_type as u8, self.encoding, self.codec as u8];
        bytes.extend(self.row_count.to_le_bytes());
        bytes.extend([self.dictionary_size, self.salt]);
        for stream in &self.streams[..4] {
            bytes.extend((stream.len() as u16).to_le_bytes());
            bytes.extend(*stream);
        }
        [&bytes, self.streams[4]].concat()
    }

    /// Another writer's file, of one stripe, whose root is the column.
    fn file(&self) -> Vec<u8> {
        let stored = |message: Vec<u8>| match self.codec {
            Codec::None => message,
            _ => in_plain_chunks(&message, message.len()),
        };
        let stream =
            |(kind, bytes): (u32, &[u8])| Stream { kind, column: 0, length: bytes.len() as u64 };
        let encoding =
            Encoding { kind: self.encoding.into(), dictionary_size: self.dictionary_size.into() };
        let streams = STREAMS.into_iter().zip(self.streams).map(stream).collect();
        let stripe_footer =
            stored(StripeFooter { streams, encodings: vec![encoding] }.encode_to_vec());
        let data = self.streams.concat();
        let stripe = Stripe {
            offset: 3,
            index_length: 0,
            data_length: data.len() as u64,
            footer_length: stripe_footer.len() as u64,
            row_count: self.row_count.into(),
        };
        let (data_type, kind) = &TYPES[self.data_type];
        let precision = if let Type::Decimal(digits, _) = data_type { *digits } else { 0 };
        let types = vec![StoredType { kind: *kind, precision: precision.into(), scale: 2 }];
        let footer = stored(Footer { stripes: vec![stripe], types }.encode_to_vec());
        let postscript = PostScript {
            footer_length: footer.len() as u64,
            codec: self.codec as u32,
            block_bytes: 1 << 14,
        };
        let postscript = postscript.encode_to_vec();
        [b"ORC", &data[..], &stripe_footer, &footer, &postscript, &[postscript.len() as u8]]
            .concat()
    }
}

/// The streams that Skep writes for each type, and a sample of what it only reads.
pub fn seeds() -> Vec<Vec<u8>> {
    let (mut random, mut seeds) = (Generator::new(1), Vec::new());
    let compressed = [Codec::Zlib, Codec::Snappy, Codec::Lz4, Codec::Zstd];
    for (data_type, (column_type, _)) in TYPES.iter().enumerate() {
        let plain = [20, 70, 150, 300].map(|row_count| (row_count, Codec::None));
        for (row_count, codec) in plain.into_iter().chain([(200, compressed[data_type % 4])]) {
            let fields = [Field::new("a", column_type.clone())];
            let options = WriteOptions { codec, ..WriteOptions::with_pool(one_thread()) };
            let file = write_orc(&fields, &random.batch(&fields, row_count.into()), options);
            let footer = stripe_footer(&file);
            let (mut streams, mut rest) = ([&[][..]; 5], &file[3..]);
            for Stream { kind, column, length } in footer.streams {
                let bytes = rest.split_off(..length as usize).unwrap();
                if let Some(place) = STREAMS.iter().position(|own| (*own, 1) == (kind, column)) {
                    streams[place] = bytes;
                }
            }
            let Encoding { kind, dictionary_size } = footer.encodings[1];
            let (encoding, dictionary_size) = (kind as u8, dictionary_size as u8);
            let salt = random.bits() as u8;
            let column =
                Column { data_type, encoding, codec, row_count, dictionary_size, salt, streams };
            seeds.push(column.input());
        }
    }
    let runs_of_version_1 = &b"\x61\xff\x64\xfb\x02\x03\x06\x07\x0b"[..];
    let lzo_chunk = &b"\x1a\0\0\x1a\x61\xff\x64\xfb\x02\x03\x06\x07\x0b\x11\0\0"[..];
    for (codec, data) in [(Codec::None, runs_of_version_1), (Codec::Lzo, lzo_chunk)] {
        let streams = [&[][..], &[], &[], &[], data];
        let column = Column {
            data_type: 4,
            encoding: 0,
            codec,
            row_count: 105,
            dictionary_size: 0,
            salt: 0,
            streams,
        };
        seeds.push(column.input());
    }
    seeds
}

/// Of a file so small that Skep does not compress its footers.
fn stripe_footer(file: &[u8]) -> StripeFooter {
    let (length, file) = file.split_last().unwrap();
    let (file, postscript) = file.split_at(file.len() - usize::from(*length));
    let postscript = PostScript::decode(postscript).unwrap();
    let header_bytes = if postscript.codec == 0 { 0 } else { 3 };
    let footer = &file[file.len() - postscript.footer_length as usize + header_bytes..];
    let stripe = Footer::decode(footer).unwrap().stripes[0];
    let start = (stripe.offset + stripe.index_length + stripe.data_length) as usize;
    StripeFooter::decode(&file[start..][header_bytes..stripe.footer_length as usize]).unwrap()
}

//! Damaged files give an error that names them: never a wrong answer, a panic or a long wait.

use std::sync::Arc;

use arrow::array::RecordBatch;
use prost::encoding::encode_varint;
use skep_format::orc::{Codec, OpenOptions, OrcFile, Read, Rows, WriteOptions};
use skep_types::testing::Generator;
use skep_types::{Error, Field, Precision, Result, Type, col};

use crate::support::*;

fn small_file(codec: Codec) -> (Vec<u8>, u32) {
    let union = Type::Union(vec![Type::Boolean, Type::Double]);
    let types = [
        Type::BigInt,
        Type::String,
        Type::Decimal(15, 2),
        Type::Timestamp(Precision::Nanos),
        Type::Map(Box::new(Type::Varchar(3)), Box::new(union)),
    ];
    let fields: Vec<_> =
        types.into_iter().zip('a'..).map(|(t, name)| Field::new(name, t)).collect();
    let batch = Generator::new(5).batch(&fields, 90);
    let options = WriteOptions {
        codec,
        row_group_rows: 30,
        stripe_bytes: 9000,
        bloom_filter_columns: vec![vec!["a".into()]],
        ..options()
    };
    let (bytes, written) = write_as(&fields, &[batch], options);
    (bytes, written.tail_crc)
}

/// A scan, and a read that uses statistics, filters and indexes.
fn answers(file: &Arc<OrcFile>) -> Result<Vec<RecordBatch>> {
    let mut batches = read(file, Read::default())?;
    if let Ok(predicate) = col("a").is_in([0, 3]).or(col("a").gt(9)).bind(file.fields()) {
        let rows = Rows::Except(Arc::new((0..35).collect()));
        batches.extend(read(file, Read { predicate, rows, ..Read::default() })?);
    }
    Ok(batches)
}

#[track_caller]
fn assert_corruption<T>(result: Result<T>, case: impl std::fmt::Debug) {
    match result.map(drop) {
        Err(Error::Corruption(message)) => assert!(message.contains(NAME), "{case:?}: {message}"),
        other => panic!("{case:?}: {other:?}"),
    }
}

fn flipped(bytes: &[u8], place: usize, random: &mut Generator) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let bit = 1 << random.below(8);
    bytes[place] ^= random.pick(&[bit, bit, 0xff]);
    bytes
}

#[test]
fn any_flipped_byte_gives_the_right_answer_or_corruption() {
    let mut random = Generator::new(1);
    for (codec, knows_crc) in [(Codec::Zstd, true), (Codec::None, false)] {
        let (bytes, crc) = small_file(codec);
        let options = OpenOptions { tail_crc: knows_crc.then_some(crc), ..OpenOptions::default() };
        let expected = answers(&open(bytes.clone())).unwrap();
        for place in 0..bytes.len() {
            let file = open_with(flipped(&bytes, place, &mut random), options.clone());
            assert_corruption(file.clone().and_then(|file| file.verify()), place);
            match file.and_then(|file| answers(&file)) {
                Ok(batches) => {
                    assert!(format!("{batches:?}") == format!("{expected:?}"), "byte {place}")
                }
                failure => assert_corruption(failure, place),
            }
        }
    }
}

#[test]
fn a_truncated_or_swapped_file_is_refused() {
    let (bytes, crc) = small_file(Codec::Zstd);
    let known = OpenOptions { tail_crc: Some(crc), ..OpenOptions::default() };
    for length in 1..bytes.len() {
        assert_corruption(open_with(bytes[..length].into(), OpenOptions::default()), length);
    }
    assert_corruption(open_with(Vec::new(), known.clone()), "empty");
    assert_corruption(open_with(small_file(Codec::Lz4).0, known.clone()), "another file");

    let logical_length = Some(bytes.len() as u64);
    let appended =
        open_with([&bytes[..], b"more"].concat(), OpenOptions { logical_length, ..known });
    assert_eq!(appended.unwrap().row_count(), 90);
}

/// Other writers' files have no checksums, so damage reaches every decoder.
#[test]
fn damage_to_other_writers_files_never_panics() {
    let Some(corpus) = std::env::var_os("SKEP_CORPUS").map(std::path::PathBuf::from) else {
        return eprintln!("skipped: SKEP_CORPUS is not set");
    };
    let (mut random, mut refusals) = (Generator::new(1), 0);
    for path in [
        "orc-rust/test.orc",
        "orc-rust/alltypes.none.orc",
        "orc-rust/alltypes.snappy.orc",
        "orc-rust/nested_map_struct.orc",
        "orc-rust/pyarrow_timestamps.orc",
        "orc-rust/string_dict.orc",
        "apache-orc/orc_no_format.orc",
        "impala/nullable.orc",
    ] {
        let bytes = std::fs::read(corpus.join("orc").join(path)).unwrap();
        for place in 0..bytes.len() {
            let file = open_with(flipped(&bytes, place, &mut random), OpenOptions::default());
            match file.and_then(|file| answers(&file)) {
                Ok(batches) => {
                    let mut columns = batches.iter().flat_map(RecordBatch::columns);
                    assert!(columns.all(|column| column.to_data().validate_full().is_ok()));
                }
                Err(Error::Corruption(_) | Error::Unsupported(_)) => refusals += 1,
                Err(other) => panic!("{path} byte {place}: {other}"),
            }
        }
    }
    assert!(refusals > 1000);
}

fn number(tag: u64, value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    [tag << 3, value].into_iter().for_each(|varint| encode_varint(varint, &mut bytes));
    bytes
}

fn nested(tag: u64, parts: &[Vec<u8>]) -> Vec<u8> {
    let (body, mut bytes) = (parts.concat(), Vec::new());
    [tag << 3 | 2, body.len() as u64]
        .into_iter()
        .for_each(|varint| encode_varint(varint, &mut bytes));
    [bytes, body].concat()
}

fn file_of(stripes: &[u8], footer: &[u8], codec: Codec) -> Vec<u8> {
    let postscript = [number(1, footer.len() as u64), number(2, codec as u64)].concat();
    [b"ORC", stripes, footer, &postscript, &[postscript.len() as u8]].concat()
}

/// A file whose root is a column of this kind, perhaps a list of bigint, with a `LENGTH` stream.
fn file_with_lengths(kind: u64, row_count: u64, lengths: &[u8]) -> Vec<u8> {
    let (is_list, length) = (kind == 10, lengths.len() as u64);
    let encoding = nested(2, &[number(1, 0)]);
    let stripe_footer =
        [nested(1, &[number(1, 2), number(3, length)]), encoding.clone(), encoding].concat();
    let stripe = [
        number(1, 3),
        number(3, length),
        number(4, stripe_footer.len() as u64),
        number(5, row_count),
    ];
    let types = match is_list {
        true => [nested(4, &[number(1, kind), number(2, 1)]), nested(4, &[number(1, 4)])].concat(),
        false => nested(4, &[number(1, kind)]),
    };
    file_of(&[lengths, &stripe_footer].concat(), &[nested(3, &stripe), types].concat(), Codec::None)
}

#[test]
fn huge_claims_are_refused() {
    let read_all = |bytes| open_with(bytes, OpenOptions::default()).and_then(|file| answers(&file));
    assert_eq!(read_all(file_with_lengths(7, 3, &[0, 0, 0])).unwrap()[0].num_rows(), 3);

    let largest_lengths = [0x7f, 0, 0xff, 0xff, 0xff, 0xff, 0x07];
    assert_corruption(read_all(file_with_lengths(7, 130, &largest_lengths)), "strings");
    assert_corruption(read_all(file_with_lengths(10, 130, &largest_lengths)), "lists");
    let one_long_list = read_all(file_with_lengths(10, 1, &largest_lengths));
    assert!(one_long_list.unwrap_err().to_string().contains("expands to more than can be held"));
    assert_corruption(read_all(file_with_lengths(7, 1 << 31, &[0, 0, 0])), "rows");
    assert_corruption(read_all(file_with_lengths(7, 1 << 60, &[0, 0, 0])), "more rows");
    assert_corruption(read_all([&b"ORC"[..], &number(1, 1 << 60), &[10]].concat()), "footer");
}

#[test]
fn bombs_and_deep_schemas_are_refused() {
    let refusal = |bytes| open_with(bytes, OpenOptions::default()).unwrap_err().to_string();
    let empty_types = zstd::bulk::compress(&nested(4, &[]).repeat(128 << 10), 1).unwrap();
    let chunk = [&(2 * empty_types.len()).to_le_bytes()[..3], &empty_types].concat();
    assert!(refusal(file_of(&[], &chunk.repeat(40_000), Codec::Zstd)).contains("over the limit"));
    assert!(
        refusal(file_of(&[], &chunk.repeat(400), Codec::Zstd)).contains("limit on its entries")
    );

    let list = |id: u64| nested(4, &[number(1, 10), number(2, id + 1)]);
    let types: Vec<u8> = (0..10_000).flat_map(list).chain(nested(4, &[number(1, 3)])).collect();
    assert!(refusal(file_of(&[], &types, Codec::None)).contains("levels deep"));
}

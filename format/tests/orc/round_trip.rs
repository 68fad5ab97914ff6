//! Any rows come back, and no way of selecting them changes the answer.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, StructArray, UInt64Array,
};
use arrow::compute::filter_record_batch;
use proptest::prelude::*;
use skep_format::Pool;
use skep_format::orc::{Cache, Codec, OpenOptions, Read, WriteOptions};
use skep_types::testing::{Generator, config, generator};
use skep_types::{Field, Type, conform};

use crate::support::*;

fn any_options(random: &mut Generator, fields: &[Field]) -> WriteOptions {
    let filtered = fields.iter().filter(|_| random.below(2) == 0);
    WriteOptions {
        bloom_filter_columns: filtered.map(|field| vec![field.name.to_uppercase()]).collect(),
        codec: random.pick(&[Codec::None, Codec::Zlib, Codec::Snappy, Codec::Lz4, Codec::Zstd]),
        stripe_bytes: random.pick(&[20_000, 64 << 20, 64 << 20]),
        row_group_rows: random.pick(&[13, 100, 1000, 10_000]),
        ..options()
    }
}

fn any_slices(random: &mut Generator, batch: &RecordBatch) -> Vec<RecordBatch> {
    let mut cuts: Vec<usize> =
        (0..random.below(6)).map(|_| random.below(batch.num_rows() + 1)).collect();
    cuts.extend([0, batch.num_rows()]);
    cuts.sort_unstable();
    cuts.windows(2).map(|pair| batch.slice(pair[0], pair[1] - pair[0])).collect()
}

/// `CHAR` values come back padded.
fn conformed(batches: Vec<RecordBatch>, fields: &[Field]) -> Vec<RecordBatch> {
    let conform = |(array, field): (&ArrayRef, &Field)| {
        assert_eq!(array.data_type(), &field.data_type.to_arrow());
        array.to_data().validate_full().unwrap();
        conform(array, &field.data_type).unwrap()
    };
    let conform_batch = |batch: RecordBatch| {
        let columns = batch.columns().iter().zip(fields).map(conform).collect();
        RecordBatch::try_new(batch.schema(), columns).unwrap()
    };
    batches.into_iter().map(conform_batch).collect()
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn any_schema_and_batch_round_trips(mut random in generator()) {
        let fields = random.fields(3);
        let row_count = random.pick(&[0, 1, 9, 70, 600, 1500]);
        let batch = random.batch(&fields, row_count);
        let (slices, options) = (any_slices(&mut random, &batch), any_options(&mut random, &fields));
        let (bytes, written) = write_as(&fields, &slices, options);
        prop_assert_eq!((written.size_bytes, written.row_count), (bytes.len() as u64, row_count as u64));

        let options = OpenOptions { tail_crc: Some(written.tail_crc), ..OpenOptions::default() };
        let file = open_with(bytes, options).unwrap();
        file.verify().unwrap();
        prop_assert_eq!(file.fields(), &fields[..]);
        assert_same_rows(&conformed(read(&file, Read::default()).unwrap(), &fields), &batch);
    }

    #[test]
    fn pruning_and_selection_never_change_an_answer(mut random in generator()) {
        let fields = random.fields(2);
        let row_count = random.pick(&[40, 700, 2600]);
        let batch = random.batch(&fields, row_count);
        let cache = (random.below(2) == 0).then(|| Arc::new(Cache::new(1 << 20)));
        let (bytes, _) = write_as(&fields, std::slice::from_ref(&batch), any_options(&mut random, &fields));
        let file = open_with(bytes, OpenOptions { cache, ..OpenOptions::default() }).unwrap();

        for _ in 0..4 {
            let predicate = random.predicate(&fields, &batch).bind(&fields).unwrap();
            let (rows, considered) = any_rows(&mut random, row_count);
            let selected = BooleanArray::from(&predicate.evaluate(&batch).unwrap() & &considered);
            let columns: Vec<usize> = (0..random.below(4)).map(|_| random.below(fields.len())).collect();

            let positions: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..row_count as u64));
            let arrays = columns.iter().map(|column| batch.column(*column).clone()).chain([positions]);
            let expected = RecordBatch::try_from_iter(arrays.map(|array| ("", array))).unwrap();
            let expected = filter_record_batch(&expected, &selected).unwrap();
            let output = columns.iter().map(|column| fields[*column].clone());
            let output: Vec<Field> = output.chain([Field::new("", Type::UBigInt)]).collect();

            let request = Read { columns: Some(columns), predicate, rows, positions: true, ..Read::default() };
            for pruning in [true, false] {
                let batches = read(&file, Read { pruning, ..request.clone() }).unwrap();
                assert_same_rows(&conformed(batches, &output), &expected);
            }
        }
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn the_fields_of_an_inner_struct_are_null_where_it_is(mut random in generator()) {
        let inner = random.fields(0);
        let fields = [Field::new("id", Type::Int), Field::new("row", Type::Struct(inner.clone()))];
        let batch = random.batch(&fields, 500);
        let options = WriteOptions { row_group_rows: 50, ..options() };
        let file = open(write_as(&fields, std::slice::from_ref(&batch), options).0);

        let (names, columns) = batch.column(1).as_struct().flatten();
        let rows = RecordBatch::from(StructArray::new(names, columns, None));
        let predicate = random.predicate(&inner, &rows).bind(&inner).unwrap();
        let expected = predicate.filter(&rows).unwrap();
        let batches = read(&file, Read { root: vec![1], predicate, ..Read::default() }).unwrap();
        assert_same_rows(&conformed(batches, &inner), &expected);
    }
}

#[test]
fn threads_change_no_byte() {
    let fields = [Type::BigInt, Type::String, Type::Double].map(|t| Field::new(t.to_string(), t));
    let batches = [Generator::new(3).batch(&fields, 120_000)];
    let [alone, together] = [1, 3].map(|threads| {
        let options = WriteOptions {
            stripe_bytes: 600_000,
            row_group_rows: 1000,
            pool: Pool::new(threads),
            ..options()
        };
        write_as(&fields, &batches, options).0
    });
    assert!(alone == together);
    assert_same_rows(&read(&open(together), Read::default()).unwrap(), &batches[0]);
}

#[test]
fn a_rare_value_among_a_few_common_ones_keeps_its_own_code() {
    let common = ["", "A", "REG AIR", "the same start, 1 end", "exactly thirty-two bytes of text"];
    let rare =
        ["\0", "REG AIR\0", "the same start, 2 end", "exactly thirty-two bytes of text, and more"];
    let mut random = Generator::new(1);
    let cases = rare.map(|rare| (&common[..], rare)).into_iter();
    for (common, rare) in cases.chain([(&["Y", "N"][..], "?"), (&["Y", "", "NO"], "N")]) {
        let texts =
            (0..30_000).map(|row| if row % 9000 == 8999 { rare } else { random.pick(common) });
        let texts: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
        let batch = RecordBatch::try_from_iter([("x", texts)]).unwrap();
        assert_same_rows(&read(&open(write(&batch, options())), Read::default()).unwrap(), &batch);
    }
}

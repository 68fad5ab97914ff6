//! Values at the edges of what ORC, its statistics and Arrow can hold.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use skep_format::Pool;
use skep_format::orc::{Codec, OrcWriter, Read, Rows, Split, WriteOptions};
use skep_storage::{MemoryStorage, Storage};
use skep_types::testing::Generator;
use skep_types::{
    Bounds, Field, MAX_TYPE_DEPTH, Predicate, Properties, Type, Value, arrow_schema, col,
};

use crate::support::*;

fn batch_of(array: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_from_iter([("x", Arc::new(array) as ArrayRef)]).unwrap()
}

fn selected(batch: &RecordBatch, predicate: Predicate) -> Vec<String> {
    let options = WriteOptions { bloom_filter_columns: vec![vec!["x".into()]], ..options() };
    let file = open(write(batch, options));
    let predicate = predicate.bind(file.fields()).unwrap();
    let batches = read(&file, Read { predicate, ..Read::default() }).unwrap();
    batches.iter().flat_map(|batch| shown(batch.column(0))).collect()
}

fn timestamps(texts: &[&str]) -> RecordBatch {
    let times =
        cast(&StringArray::from(texts.to_vec()), &DataType::Timestamp(TimeUnit::Microsecond, None));
    batch_of(times.unwrap())
}

#[test]
fn statistics_hide_no_row() {
    let floats = batch_of(Float64Array::from(vec![1.0, f64::NAN]));
    assert_eq!(selected(&floats, col("x").not_eq(1.0)), ["NaN"]);
    assert_eq!(selected(&batch_of(Float64Array::from(vec![-0.0])), col("x").eq(0.0)), ["-0.0"]);
    let time = timestamps(&["2020-01-01T10:00:00.000500"]);
    assert_eq!(selected(&time, col("x").gt("2020-01-01 10:00:00.000100")).len(), 1);
    let decimals = Decimal128Array::from(vec![-100, 500]).with_precision_and_scale(5, 2).unwrap();
    assert_eq!(selected(&batch_of(decimals), col("x").lt(0)), ["-1.00"]);
    assert_eq!(selected(&batch_of(Int32Array::from(vec![1, 2])), !col("x").eq(1)), ["2"]);
    let long = "é".repeat(2000);
    let texts = batch_of(StringArray::from(vec!["a", &long]));
    assert_eq!(selected(&texts, col("x").eq(&long[..])), [long]);
}

#[test]
fn timestamps_around_1970_and_at_the_limits_come_back() {
    let texts = [
        "0001-01-01T00:00:00",
        "1960-01-01T00:00:56.000200",
        "1969-12-31T23:59:58.500",
        "1969-12-31T23:59:59.000500",
        "1969-12-31T23:59:59.500",
        "1970-01-01T00:00:00.500",
        "1969-12-31T23:59:59.999999",
        "9999-12-31T23:59:59.999999",
    ];
    let batch = timestamps(&texts.repeat(3));
    let file = open(write(&batch, WriteOptions { row_group_rows: 5, ..options() }));
    assert_same_rows(&read(&file, Read::default()).unwrap(), &batch);
    for row in 0..24 {
        let rows = Rows::Only(Arc::new([row as u64].into()));
        assert_same_rows(
            &read(&file, Read { rows, ..Read::default() }).unwrap(),
            &batch.slice(row, 1),
        );
        assert_eq!(selected(&batch, col("x").eq(texts[row % 8])), [texts[row % 8]; 3]);
    }
    let nanos = batch_of(TimestampNanosecondArray::from(vec![i64::MIN, -1, 0, i64::MAX]));
    assert_same_rows(&read(&open(write(&nanos, options())), Read::default()).unwrap(), &nanos);
}

#[test]
fn char_is_stored_padded_and_tested_unpadded() {
    let fields = [Field::new("x", Type::Char(3))];
    let file =
        open(write_as(&fields, &[batch_of(StringArray::from(vec!["é", "é\t"]))], options()).0);
    let predicate = col("x").eq("é").bind(&fields).unwrap();
    assert_eq!(
        shown(read(&file, Read { predicate, ..Read::default() }).unwrap()[0].column(0)),
        ["é  "]
    );
}

#[test]
fn the_tail_has_bounds_and_user_metadata() {
    let batch = batch_of(Int64Array::from_iter_values(5..3005));
    let file = open(write(
        &batch,
        WriteOptions { stripe_bytes: 17_000, row_group_rows: 1000, ..options() },
    ));
    assert_eq!(file.user_metadata("stripes"), Some(&b"[2000, 1000]"[..]));
    assert_eq!(
        file.bounds(&[0]),
        Bounds { max: Some(3004.into()), ..Bounds::exactly(&Value::from(5)) }
    );
    assert_eq!(file.bounds(&[1]), Bounds::UNKNOWN);
}

#[test]
fn a_batch_is_cut_before_its_offsets_overflow() {
    const VALUE_BYTES: usize = 1 << 20;
    let value = "x".repeat(VALUE_BYTES);
    // The rows are narrow on average, so the statistics suggest a batch that has all the wide ones.
    let mut batches = vec![batch_of(StringArray::from(vec![&value[..]; 10])); 30];
    batches.push(batch_of(StringArray::new_null(3_000_000)));
    let options = WriteOptions { stripe_bytes: 1 << 30, memory_bytes: 4 << 30, ..options() };
    let file = open(write_as(&[Field::new("x", Type::String)], &batches, options).0);
    let (mut total_bytes, mut row_count) = (0, 0);
    for batch in file.plan(Read::default()).unwrap().into_iter().flat_map(Split::read) {
        let batch = batch.unwrap();
        let bytes = batch.column(0).as_string::<i32>().value_data().len();
        assert!(bytes <= 256 << 20);
        (total_bytes, row_count) = (total_bytes + bytes, row_count + batch.num_rows());
    }
    assert_eq!((total_bytes, row_count), (300 * VALUE_BYTES, 3_000_300));
}

#[test]
fn the_deepest_type_round_trips_inside_an_event_row() {
    let deepest =
        (0..MAX_TYPE_DEPTH).fold(Type::Int, |inner, _| Type::Struct(vec![Field::new("f", inner)]));
    let fields = [Field::new("row", Type::Struct(vec![Field::new("deep", deepest)]))];
    let wrap = |inner: ArrayRef, name| -> ArrayRef {
        let field = arrow::datatypes::Field::new(name, inner.data_type().clone(), true);
        Arc::new(StructArray::from(vec![(Arc::new(field), inner)]))
    };
    let deep = (0..MAX_TYPE_DEPTH)
        .fold(Generator::new(1).array(&Type::Int, 5), |inner, _| wrap(inner, "f"));
    let batch = RecordBatch::try_new(arrow_schema(&fields), vec![wrap(deep, "deep")]).unwrap();
    let file = open(write_as(&fields, std::slice::from_ref(&batch), options()).0);
    assert_eq!(read(&file, Read::default()).unwrap(), [batch]);
}

#[test]
fn files_without_columns_or_bytes() {
    let file = open(write_as(&[], &[Generator::new(1).batch(&[], 7)], options()).0);
    assert_eq!(read(&file, Read::default()).unwrap()[0].num_rows(), 7);
    let empty = open(Vec::new());
    assert_eq!((empty.fields(), empty.row_count()), (&[][..], 0));
    assert_eq!(read(&empty, Read::default()).unwrap(), []);
}

#[test]
fn wrong_settings_and_batches_are_refused_by_name() {
    let parse = |key: &str, value: &str| {
        WriteOptions::from_properties(&Properties::from([(key.into(), value.into())]), Pool::new(1))
    };
    assert_eq!(parse("orc.compress", "snappy").unwrap().codec, Codec::Snappy);
    for (key, value, named) in [
        ("orc.compress", "gzip", "`gzip`"),
        ("orc.compress", "LZO", "does not write"),
        ("orc.stripe.size", "64MB", "orc.stripe.size"),
        ("orc.row.index.stride", "-1", "orc.row.index.stride"),
        ("orc.bloom.filter.fpp", "1", "orc.bloom.filter.fpp"),
    ] {
        assert!(parse(key, value).unwrap_err().to_string().contains(named), "{key}");
    }
    let start = |options| {
        let file = MemoryStorage::default().create(NAME.as_ref()).unwrap();
        OrcWriter::new(file, &[Field::new("x", Type::Int)], options)
    };
    let misnamed = start(parse("orc.bloom.filter.columns", "x, y").unwrap());
    assert!(misnamed.err().unwrap().to_string().contains("`y`"));
    let wrong_type = start(options()).unwrap().write(&batch_of(Int64Array::from(vec![1])));
    assert!(wrong_type.unwrap_err().to_string().contains("Int64"));
}

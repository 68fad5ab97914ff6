use std::path::Path;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat_batches;
use proptest::prelude::*;
use skep_storage::{MemoryStorage, Storage};
use skep_types::{Precision, Value, arrow_schema, conform};

use super::*;

fn batch_of(fields: &[Field], arrays: &[ArrayRef]) -> RecordBatch {
    let arrays =
        arrays.iter().zip(fields).map(|(array, field)| conform(array, &field.data_type).unwrap());
    RecordBatch::try_new(arrow_schema(fields), arrays.collect()).unwrap()
}

fn written(
    batch: &RecordBatch,
    fields: &[Field],
    format: Option<&TextFormat>,
    packing: Packing,
) -> Result<Vec<u8>> {
    let (storage, path, pool) = (MemoryStorage::default(), Path::new("/f"), Pool::new(1));
    let mut writer = match format {
        Some(format) => TextWriter::new(storage.create(path)?, fields, format, packing, pool)?,
        None => TextWriter::json_lines(storage.create(path)?, fields, packing, pool)?,
    };
    writer.write(batch)?;
    writer.finish()?;
    storage.open(path)?.read_all()
}

fn read_back(bytes: &[u8], fields: &[Field], format: &TextFormat) -> RecordBatch {
    let opened = TextFile::open(file(bytes), fields, format).unwrap();
    concat_batches(&arrow_schema(fields), &batches(&opened).unwrap()).unwrap()
}

/// The first five can hold any text.
fn formats() -> Vec<TextFormat> {
    let (escape, line_ends) = (("escape.delim", "\\"), ("serialization.escape.crlf", "true"));
    let framed = [("skip.header.line.count", "2"), ("skip.footer.line.count", "1")];
    vec![
        format(&[escape, line_ends]),
        format(&[("field.delim", ","), escape]),
        format(&[("field.delim", ","), framed[0], framed[1]]),
        format(&[("field.delim", ","), ("collection.delim", ","), ("mapkey.delim", ":")]),
        try_format(FileFormat::OpenCsv, &[]).unwrap(),
        format(&[]),
        format(&[("field.delim", ":"), ("collection.delim", ","), ("escape.delim", "#")]),
        format(&[("field.delim", " "), ("serialization.null.format", ""), escape]),
    ]
}

fn awkward_text() -> impl Strategy<Value = Option<String>> {
    prop::option::weighted(0.8, "[a ,:#\"\\\\Nn\n\r\x01\x02\x03é\u{feff}]{0,4}|\\\\N|[a-z]{0,30}")
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_text_comes_back_from_a_format_that_can_hold_it(
        rows in prop::collection::vec((awkward_text(), awkward_text()), 0..40),
        width in 1..=2_usize,
        format in 0..5_usize,
        packing in prop::sample::select(vec![Packing::None, Packing::Gzip, Packing::Zstd]),
    ) {
        let (a, b): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
        let (fields, format) = (fields(vec![Type::String; width]), &formats()[format]);
        let batch = batch_of(&fields, &[Arc::new(StringArray::from(a)), Arc::new(StringArray::from(b))]);
        let bytes = written(&batch, &fields, Some(format), packing).unwrap();
        prop_assert_eq!(read_back(&bytes, &fields, format), batch);
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn a_nested_value_comes_back_or_is_refused(
        items in prop::collection::vec(awkward_text(), 0..3),
        shape in 0..5_usize,
        format in 0..8_usize,
    ) {
        let strings: ArrayRef = Arc::new(StringArray::from(items.clone()));
        let wrap = |items: ArrayRef| -> ArrayRef {
            let field = Arc::new(arrow::datatypes::Field::new_list_field(items.data_type().clone(), true));
            Arc::new(ListArray::new(field, OffsetBuffer::from_lengths([items.len()]), items, None))
        };
        let keys = items.iter().rev().map(|key| key.as_deref().unwrap_or("key"));
        let array = match shape {
            0 => strings,
            1 => wrap(strings),
            2 => wrap(wrap(strings)),
            3 => Arc::new(StructArray::try_from(vec![("x", strings)]).unwrap()),
            _ => Arc::new(MapArray::new_from_strings(keys, &strings, &[0, items.len() as u32]).unwrap()),
        };
        let fields = fields(vec![Type::from_arrow(array.data_type()).unwrap(); 2]);
        let (batch, format) = (batch_of(&fields, &[array.clone(), array]), &formats()[format]);
        match written(&batch, &fields, Some(format), Packing::None) {
            Ok(bytes) => prop_assert_eq!(read_back(&bytes, &fields, format), batch),
            Err(error) => prop_assert!(error.to_string().starts_with("column `")),
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_other_type_comes_back(
        (integer, bits, bytes) in (any::<i64>(), any::<u64>(), any::<[u8; 3]>()),
        unscaled in 1 - 10_i128.pow(38)..10_i128.pow(38),
        micros in -62_135_596_800_000_000_i64..253_402_300_800_000_000,
        format in 0..3_usize,
    ) {
        let canonical = |number: f64| if number.is_nan() { f64::NAN } else { number };
        let (nanos, micros) = (Precision::Nanos, i128::from(micros));
        let values: [(Value, Type); 15] = [
            ((integer < 0).into(), Type::Boolean),
            ((integer as i8).into(), Type::TinyInt),
            (integer.into(), Type::BigInt),
            (bits.into(), Type::UBigInt),
            (canonical(f32::from_bits(bits as u32).into()).into(), Type::Float),
            (canonical(f64::from_bits(bits)).into(), Type::Double),
            (f64::NEG_INFINITY.into(), Type::Double),
            (Value::Decimal(unscaled, 20), Type::Decimal(38, 20)),
            (bytes[..].into(), Type::FixedBinary(3)),
            (Value::Date(micros.div_euclid(86_400_000_000) as i32), Type::Date),
            (Value::Time(integer.rem_euclid(86_400_000_000_000)), Type::Time(nanos)),
            (Value::Duration(integer.into()), Type::Duration(nanos)),
            (Value::Timestamp(micros * 1000), Type::TIMESTAMP),
            (Value::Timestamp(integer.into()), Type::TimestampTz(nanos, "Europe/Paris".into())),
            (Value::Null, Type::Int),
        ];
        let arrays = values.iter().map(|(value, to)| value.to_array(to, 2).unwrap());
        let arrays: Vec<_> = arrays.collect();
        let fields = fields(values.map(|(_, data_type)| data_type));
        let (batch, format) = (batch_of(&fields, &arrays), &formats()[format]);
        let bytes = written(&batch, &fields, Some(format), Packing::None).unwrap();
        prop_assert_eq!(read_back(&bytes, &fields, format), batch);
    }
}

#[test]
fn each_format_spells_nested_values_its_own_way() {
    let fields = fields([Type::String, map_of(Type::Int, array_of(Type::Double)), Type::Date]);
    let text = "say \"hi\"\x011\x031.5\x04NaN\x022\x03\\N\x012024-01-02\n\x01\\N\x01\\N\n";
    let batch = read_back(text.as_bytes(), &fields, &TextFormat::hive());
    let spelled = |format| {
        String::from_utf8(written(&batch, &fields, format, Packing::None).unwrap()).unwrap()
    };
    let (hive, csv) = (TextFormat::hive(), TextFormat::csv(b','));
    assert_eq!(spelled(Some(&hive)), text);
    let expected = r#"a,b,c
"say ""hi""","{""1"":[1.5,""NaN""],""2"":null}",2024-01-02
"",,
"#;
    assert_eq!(spelled(Some(&csv)), expected);
    let expected = r#"{"a":"say \"hi\"","b":{"1":[1.5,"NaN"],"2":null},"c":"2024-01-02"}
{"a":"","b":null,"c":null}
"#;
    assert_eq!(spelled(None), expected);
}

#[test]
fn a_compressed_file_that_is_cut_short_is_an_error() {
    let (fields, hive) = (fields([Type::Int]), TextFormat::hive());
    let batch = batch_of(&fields, &[Arc::new(Int32Array::from_iter_values(0..1000))]);
    for packing in [Packing::Gzip, Packing::Zstd] {
        let bytes = written(&batch, &fields, Some(&hive), packing).unwrap();
        assert_refused(read(&bytes[..bytes.len() - 3], &[Type::Int], &hive), &["`f` is damaged"]);
    }
}

#[test]
fn a_table_with_a_decimal_comma_is_written_with_one() {
    let types = [Type::Decimal(9, 3), Type::Double, Type::Duration(Precision::Micros)];
    let (fields, line) = (fields(types), "\"1,250\",\"0,125\",\"2,500000\"\n");
    let format = format(&[("field.delim", ","), ("skep.text.decimal", ",")]);
    let rows = batches(&TextFile::open(file(line), &fields, &format).unwrap()).unwrap();
    assert_eq!(written(&rows[0], &fields, Some(&format), Packing::None).unwrap(), line.as_bytes());
}

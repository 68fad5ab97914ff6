//! Other writers' files, which `SKEP_CORPUS` points to.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, StructArray, UInt64Array};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use serde_json::{Value as Json, json};
use skep_format::orc::{OpenOptions, OrcFile, Read};
use skep_storage::{LocalStorage, Storage};
use skep_types::testing::Generator;
use skep_types::{Error, Result, Type, arrow_schema};

use crate::support::*;

fn corpus() -> Option<PathBuf> {
    let corpus = std::env::var_os("SKEP_CORPUS");
    if corpus.is_none() {
        eprintln!("skipped: SKEP_CORPUS is not set");
    }
    corpus.map(PathBuf::from)
}

fn manifest(corpus: &Path) -> Vec<Json> {
    let manifest: Json =
        serde_json::from_slice(&std::fs::read(corpus.join("manifest.json")).unwrap()).unwrap();
    manifest["orc_files"].as_array().unwrap().clone()
}

fn open_file(corpus: &Path, path: &str) -> Result<Arc<OrcFile>> {
    OrcFile::open(LocalStorage.open(&corpus.join(path))?, OpenOptions::default())
}

fn read_all(file: &Arc<OrcFile>) -> RecordBatch {
    concat_batches(&arrow_schema(file.fields()), &read(file, Read::default()).unwrap()).unwrap()
}

/// Whether a value is what Apache ORC's dump spells as `expected`.
fn is_same(array: &dyn Array, row: usize, expected: &Json) -> bool {
    let text = || array_value_to_string(array, row).unwrap();
    let are_same = |items: &dyn Array| {
        let expected = expected.as_array().unwrap();
        items.len() == expected.len()
            && expected.iter().enumerate().all(|(row, e)| is_same(items, row, e))
    };
    let is_near = |error: f64| {
        let (actual, expected) = (text().parse::<f64>().unwrap(), expected.as_f64().unwrap());
        (actual - expected).abs() <= error * expected.abs()
    };
    match array.data_type() {
        DataType::Union(..) => {
            let union = array.as_union();
            let has_tag = expected.is_null() || expected["tag"] == union.type_id(row);
            has_tag && is_same(&union.value(row), 0, &expected["value"])
        }
        _ if array.is_null(row) || expected.is_null() => array.is_null(row) && expected.is_null(),
        DataType::Struct(fields) => {
            let mut columns = fields.iter().zip(array.as_struct().columns());
            columns.all(|(field, column)| is_same(column, row, &expected[field.name()]))
        }
        DataType::List(_) => are_same(&array.as_list::<i32>().value(row)),
        DataType::Map(..) => are_same(&array.as_map().value(row)),
        DataType::Binary => json!(array.as_binary::<i32>().value(row)) == *expected,
        DataType::Utf8 | DataType::Date32 => text() == *expected,
        DataType::Timestamp(..) => {
            let time =
                |text: &str| text.replace(' ', "T").parse::<chrono::NaiveDateTime>().unwrap();
            time(&text()) == time(expected.as_str().unwrap())
        }
        // The dump has 7 and 14 digits of floats. JSON numbers here hold no more of decimals.
        DataType::Float32 => is_near(1e-6),
        DataType::Float64 => is_near(1e-13),
        DataType::Decimal128(..) => is_near(1e-15),
        _ => text().parse::<Json>().unwrap() == *expected,
    }
}

#[test]
fn files_equal_their_expected_dumps() {
    let Some(corpus) = corpus() else { return };
    for entry in manifest(&corpus).iter().filter(|entry| entry["expected"].is_string()) {
        let path = entry["path"].as_str().unwrap();
        let rows = StructArray::from(read_all(&open_file(&corpus, path).unwrap()));
        let dump = File::open(corpus.join(entry["expected"].as_str().unwrap())).unwrap();
        let mut row_count = 0;
        for (row, line) in BufReader::new(flate2::read::GzDecoder::new(dump)).lines().enumerate() {
            let expected: Json = line.unwrap().parse().unwrap();
            let expected =
                if expected.is_object() { expected } else { json!({ "_col0": expected }) };
            assert!(
                is_same(&rows, row, &expected),
                "{path} row {row}: {:?}",
                shown(&rows.slice(row, 1))
            );
            row_count += 1;
        }
        assert_eq!(rows.len(), row_count, "{path}");
    }
}

/// Java's ORC 2.1.2 gives these values too.
#[test]
fn old_calendars_and_zones_read_as_java_wrote_them() {
    let Some(corpus) = corpus() else { return };
    let column = |path, column| shown(read_all(&open_file(&corpus, path).unwrap()).column(column));
    let days = ["2012-02-21", "2014-02-11", "1947-02-11", "8200-02-11"];
    let days = [days, ["1012-02-21", "1014-02-11", "0947-02-11", "0200-02-11"]].concat();
    let times: Vec<_> = days.iter().map(|day| format!("{day}T07:08:09.123")).collect();
    assert_eq!(column("orc/hive/orc_legacy_mixed_dates.orc", 0), days);
    assert_eq!(column("orc/hive/orc_legacy_mixed_timestamps.orc", 0), times);
    assert_eq!(
        column("orc/impala/date_tbl.orc", 0),
        ["0001-01-01", "1970-06-12", "2008-11-21", "9999-12-31"]
    );
    assert_eq!(
        column("orc/impala/out_of_range_date.orc", 0)[1..],
        ["1582-10-15", "0001-01-01", "9999-12-31"]
    );
    assert_eq!(column("orc/orc-rust/timestamps_0001.orc", 0), ["0001-01-01T00:00:00"]);
    assert_eq!(
        column("orc/cudf/TestOrcFile.apache_timestamp.orc", 0),
        ["1647-05-20T19:25:03.000638"]
    );
    let around_1970 = column("orc/hive/alltypesorc", 8);
    assert_eq!(
        [&around_1970[0], &around_1970[5]],
        ["1969-12-31T15:59:46.674", "1969-12-31T16:00:15.007"]
    );
    for path in ["orc/impala/deep_int_array.orc", "orc/impala/deep_struct.orc"] {
        assert_eq!(column(path, 0)[0].replace(['[', ']', '{', '}'], "").replace("f0: ", ""), "42");
    }
}

/// This holds their row indexes, statistics and bloom filters against their data.
#[test]
fn pruning_and_selection_never_change_an_answer() {
    let Some(corpus) = corpus() else { return };
    let mut random = Generator::new(1);
    for entry in manifest(&corpus) {
        let path = entry["path"].as_str().unwrap();
        let file = match open_file(&corpus, path) {
            Err(Error::Unsupported(_))
                if path.contains("decimal64_v2") || path.contains("1999") =>
            {
                continue;
            }
            file => file.unwrap(),
        };
        file.verify().unwrap();
        assert_eq!(entry["rows"], file.row_count(), "{path}");
        let is_testable = |data_type: &Type| !matches!(data_type, Type::Char(_));
        if !(1..100_000).contains(&file.row_count())
            || !file.fields().iter().all(|f| is_testable(&f.data_type))
        {
            continue;
        }
        let all = read(&file, Read { positions: true, ..Read::default() }).unwrap();
        let all = concat_batches(&all[0].schema(), &all).unwrap();
        let positions = UInt64Array::from_iter_values(0..file.row_count());
        assert_eq!(all.columns().last().unwrap().as_primitive(), &positions);
        for _ in 0..6 {
            let predicate = random.predicate(file.fields(), &all).bind(file.fields()).unwrap();
            let (rows, considered) = any_rows(&mut random, all.num_rows());
            let selected = BooleanArray::from(&predicate.evaluate(&all).unwrap() & &considered);
            println!("{path}: {predicate}");
            let batches = read(&file, Read { predicate, rows, positions: true, ..Read::default() });
            assert_same_rows(&batches.unwrap(), &filter_record_batch(&all, &selected).unwrap());
        }
    }
}

//! Exporting rows, and reading files as tables.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use skep::arrow::array::{ArrayRef, Float64Array, RecordBatch, record_batch};
use skep::testing;
use skep::*;

use crate::plain::{assert_refused, at, external, put};
use crate::support::*;

const EXTENSIONS: [&str; 6] = ["orc", "parquet", "csv", "TSV.gz", "jsonl", "json.zst"];

fn open(warehouse: &Warehouse, path: impl AsRef<Path>, extension: &str) -> Result<FileSource> {
    match extension {
        "orc" => FileSource::orc(warehouse, path),
        "parquet" => FileSource::parquet(warehouse, path),
        "csv" | "TSV.gz" => FileSource::csv(warehouse, path, CsvOptions::default()),
        _ => FileSource::json(warehouse, path),
    }
}

fn write(warehouse: &Warehouse, batch: RecordBatch, path: impl AsRef<Path>) -> Result<u64> {
    export(warehouse, batch.into(), path, ExportOptions::default())
}

fn selected(source: &FileSource, columns: &[usize], predicate: &Predicate) -> Vec<String> {
    shown(source.splits(columns, predicate).unwrap().into_iter().flat_map(Split::read))
}

fn has_union_or_empty_struct(data_type: &Type) -> bool {
    matches!(data_type, Type::Union(_))
        || data_type == &Type::Struct(Vec::new())
        || data_type.children().into_iter().any(has_union_or_empty_struct)
}

proptest! {
    #![proptest_config(testing::config(60))]

    #[test]
    fn any_rows_come_back_from_orc_and_parquet_and_filter_exactly(mut generator in testing::generator()) {
        let (directory, warehouse) = (tempfile::tempdir().unwrap(), Warehouse::in_memory().unwrap());
        let (fields, row_count) = (generator.fields(2), generator.below(40));
        let batch = generator.batch(&fields, row_count);
        let predicate = generator.predicate(&fields, &batch);
        let expected = predicate.bind(&fields).unwrap().filter(&batch).unwrap();
        for extension in ["orc", "parquet"] {
            let path = directory.path().join("rows").with_extension(extension);
            let written = write(&warehouse, batch.clone(), &path);
            if extension == "parquet" && fields.iter().any(|field| has_union_or_empty_struct(&field.data_type)) {
                assert_refused(written, "use ORC");
                continue;
            }
            prop_assert_eq!(written.unwrap(), row_count as u64);
            let source = open(&warehouse, &path, extension).unwrap();
            prop_assert_eq!(source.schema(), batch.schema());
            let backwards = Vec::from_iter((0..fields.len()).rev());
            prop_assert_eq!(selected(&source, &backwards, &predicate), shown([Ok(expected.project(&backwards).unwrap())]));
        }
    }
}

#[test]
fn partitioned_exports_read_back_with_their_directories_as_columns() {
    let (directory, warehouse) = (tempfile::tempdir().unwrap(), Warehouse::in_memory().unwrap());
    let batch = record_batch!(
        ("code", Utf8, [Some("007"), Some("a/b"), None, Some("")]),
        ("year", Int64, [2023, 2024, 2024, 2024]),
        ("price", Float64, [0.1, 1e300, -2.5, 0.30000000000000004])
    )
    .unwrap();
    for extension in EXTENSIONS {
        let path = directory.path().join("out [1]").join(format!("rows.{extension}"));
        let options = ExportOptions {
            partition_by: vec!["YEAR".into(), "code".into()],
            ..ExportOptions::default()
        };
        export(&warehouse, batch.clone().into(), &path, options).unwrap();
        let source = open(&warehouse, &path, extension).unwrap();
        assert_eq!(source.row_count(), Some(4));
        assert_eq!(
            selected(&source, &[2, 1, 0], &Predicate::TRUE),
            shown([Ok(batch.clone())]),
            "{extension}"
        );
        assert_eq!(source.splits(&[], &col("year").lt(2024)).unwrap().len(), 1);
        let globbed = open(&warehouse, path.join("*4/**/part-*"), extension).unwrap();
        assert_eq!(selected(&globbed, &[0], &col("code").is_null()), ["-2.5"]);
    }
}

#[test]
fn rows_for_many_partitions_go_out_within_the_memory_limit() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::builder().memory_limit(16 << 20).in_memory().unwrap();
    let batches: Vec<_> =
        (0..25).map(|n| pairs((0..8000).map(|k| (n * 8000 + k, k % 20)))).collect();
    let options = ExportOptions { partition_by: vec!["v".into()], ..ExportOptions::default() };
    export(&warehouse, batches.into(), directory.path(), options).unwrap();
    assert!(names_in(directory.path().join("v=19")).len() > 1);
    let source = FileSource::orc(&warehouse, directory.path()).unwrap();
    assert_eq!(source.row_count(), Some(200_000));
    let expected = shown([Ok(pairs((0..10_000).map(|n| (n * 20 + 19, 19))))]);
    assert_eq!(selected(&source, &[0, 1], &col("v").eq(19)), expected);
}

#[test]
fn parquet_statistics_prune_but_never_hide_nan() {
    let (directory, warehouse) = (tempfile::tempdir().unwrap(), Warehouse::in_memory().unwrap());
    let path = directory.path().join("rows.parquet");
    let floats =
        Float64Array::from_iter_values((0..300_000).map(|k| if k == 5 { f64::NAN } else { 1.0 }));
    let columns: [(_, ArrayRef); 2] = [("k", integers(0..300_000)), ("x", Arc::new(floats))];
    write(&warehouse, RecordBatch::try_from_iter(columns).unwrap(), &path).unwrap();
    let source = FileSource::parquet(&warehouse, &path).unwrap();
    assert_eq!(source.splits(&[0], &Predicate::TRUE).unwrap().len(), 3);
    assert_eq!(source.splits(&[0], &col("k").eq(200_000)).unwrap().len(), 1);
    assert_eq!(selected(&source, &[0], &col("x").not_eq(1.0)), ["5"]);

    fs::write(&path, &fs::read(&path).unwrap()[..1000]).unwrap();
    assert_refused(
        FileSource::parquet(&warehouse, &path),
        "rows.parquet` is not a Parquet file, or is damaged",
    );
}

#[test]
fn files_with_different_columns_are_matched_by_name() {
    let (directory, warehouse) = (tempfile::tempdir().unwrap(), Warehouse::in_memory().unwrap());
    let path = |name: &str| directory.path().join(name);
    write(&warehouse, record_batch!(("a", Int32, [1]), ("b", Utf8, ["x"])).unwrap(), path("1.orc"))
        .unwrap();
    write(
        &warehouse,
        record_batch!(("c", Boolean, [true]), ("A", Float64, [0.5])).unwrap(),
        path("2.orc"),
    )
    .unwrap();
    let source = FileSource::orc(&warehouse, path("?.orc")).unwrap();
    assert_eq!(shown(source.read().unwrap()), ["0.5|NULL|true", "1.0|x|NULL"]);
    assert_eq!(selected(&source, &[0], &col("b").is_null()), ["0.5"]);
    write(&warehouse, record_batch!(("b", Int32, [1])).unwrap(), path("3.orc")).unwrap();
    assert_refused(FileSource::orc(&warehouse, directory.path()), "`b` is string in");
    assert_refused(FileSource::orc(&warehouse, path("1.ocr")), "did you mean `1.orc`");
    assert_refused(FileSource::orc(&warehouse, path("*.csv")), "no file matches");
}

#[test]
fn an_export_appears_whole_and_replaces_only_what_it_is_told_to() {
    let ((root, warehouse), directory) = (on_disk(), tempfile::tempdir().unwrap());
    let path = |name: &str| directory.path().join(name);
    let replace = |data: Batches, path| {
        export(
            &warehouse,
            data,
            path,
            ExportOptions { overwrite: true, ..ExportOptions::default() },
        )
    };
    write(&warehouse, pairs([(1, 2)]), path("a.csv")).unwrap();
    assert_refused(write(&warehouse, pairs([]), path("a.csv")), "OVERWRITE");
    assert_refused(write(&warehouse, pairs([]), path("a.xlsx")), "STORED AS");
    for target in ["a.csv", "new/b.csv"] {
        let failing =
            Batches::new(pairs([]).schema(), [Ok(pairs([(3, 4)])), Err(Error::Cancelled)]);
        assert!(replace(failing, path(target)).is_err());
    }
    assert_eq!(names_in(directory.path()), ["a.csv"]);
    assert_eq!(fs::read_to_string(path("a.csv")).unwrap(), "k,v\n1,2\n");
    replace(pairs([]).into(), path("a.csv")).unwrap();
    assert_eq!(fs::read_to_string(path("a.csv")).unwrap(), "k,v\n");

    write(&warehouse, pairs([(1, 2)]), path("parts/")).unwrap();
    replace(pairs([(3, 4)]).into(), path("parts")).unwrap();
    assert_eq!(shown(FileSource::orc(&warehouse, path("parts")).unwrap().read().unwrap()), ["3|4"]);
    assert_refused(
        replace(pairs([]).into(), directory.path().into()),
        "more than an earlier export",
    );

    create(&warehouse, "acid", pairs_table());
    create(&warehouse, "fed", at(path("fed"), external()));
    put(path("fed/a.csv"), "1,1\n");
    let own =
        ["", "_skep", "_skep/catalog.csv", "acid", "acid/a.csv"].map(|name| root.path().join(name));
    for target in own.into_iter().chain([path("fed/a.csv")]) {
        assert_refused(replace(pairs([]).into(), target), "has its files");
    }
}

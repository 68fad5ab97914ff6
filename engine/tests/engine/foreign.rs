//! Transactional tables read from their directories alone.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use skep::arrow::array::{Int32Array, RecordBatch, StructArray};
use skep::*;

use crate::plain::{assert_refused, put};
use crate::support::*;

fn rows(warehouse: &Warehouse, table: &Path, valid: Option<&str>) -> Result<Vec<String>> {
    let source = FileSource::acid(warehouse, table, valid)?;
    let rows = shown(source.read()?);
    assert!(source.row_count().is_none_or(|count| count == rows.len() as u64));
    let assumed = source.notes().iter().any(|note| note.contains("took every write"));
    assert_eq!(assumed, valid.is_none());
    Ok(rows)
}

/// The rows of the table, with its partition columns last.
fn expected_rows(corpus: &Path, name: &str, columns: &[Field]) -> Vec<String> {
    let path = corpus.join(format!("expected/{name}.jsonl"));
    let text = fs::read_to_string(&path).unwrap_or_else(|_| {
        let (file, mut text) =
            (fs::File::open(path.with_extension("jsonl.gz")).unwrap(), String::new());
        flate2::read::GzDecoder::new(file).read_to_string(&mut text).unwrap();
        text
    });
    let row = |line: &str| {
        let event: Json = serde_json::from_str(line).unwrap();
        let cell = |field: &Field| match event["row"]
            .get(&field.name)
            .unwrap_or(&event["partition"][&field.name])
        {
            Json::String(text) => text.clone(),
            Json::Null => "NULL".into(),
            other => other.to_string(),
        };
        columns.iter().map(cell).collect::<Vec<_>>().join("|")
    };
    let mut rows: Vec<_> = text.lines().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn the_corpus_tables_give_their_rows_at_each_write_id() {
    let Some(corpus) = std::env::var_os("SKEP_CORPUS").map(|root| PathBuf::from(root).join("acid"))
    else {
        return eprintln!("skipped: SKEP_CORPUS is not set");
    };
    let warehouse = Warehouse::in_memory().unwrap();
    let tables: [(&str, &[(i64, usize)]); 9] = [
        ("nation_25k_deletes", &[(1, 0), (2, 25000), (3, 24000), (4, 23000)]),
        ("nation_original_files", &[(0, 25), (10000001, 24)]),
        ("original_files_three_buckets", &[(0, 20), (10000001, 19)]),
        ("delete_deltas_only", &[(4, 0), (7, 0)]),
        ("single_row_deleted", &[(2, 1), (4, 0), (7, 0)]),
        ("three_inserts", &[(1, 1), (2, 2), (3, 3)]),
        ("partitioned", &[(0, 0), (1, 2)]),
        ("streaming_two_txns", &[(0, 0), (1, 2), (2, 4)]),
        ("bucket_two_only", &[(1, 1)]),
    ];
    for (name, counts) in tables {
        let table = corpus.join(name);
        let source = FileSource::acid(&warehouse, &table, None).unwrap();
        assert_eq!(
            rows(&warehouse, &table, None).unwrap(),
            expected_rows(&corpus, name, source.fields()),
            "{name}"
        );
        for (write_id, count) in counts {
            let valid = format!("t:{write_id}");
            assert_eq!(
                rows(&warehouse, &table, Some(&valid)).unwrap().len(),
                *count,
                "{name} at {write_id}"
            );
            assert_eq!(
                FileSource::acid(&warehouse, &table, Some(&valid)).unwrap().fields(),
                source.fields()
            );
        }
    }
}

#[test]
fn a_closed_table_of_our_own_reads_by_hives_rules() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().partitioned_by(["v"]).unwrap());
    insert(&warehouse, "t", (0..LARGE).map(|k| (k, k % 2)));
    warehouse.transact(|txn| txn.table("t")?.delete(col("k").gt(2))).unwrap();
    warehouse
        .transact(|txn| txn.alter_table("t", Alteration::AddColumn(Column::new("w", Type::Int))))
        .unwrap();
    insert(&warehouse, "t", [(9, 1)]);
    warehouse.close().unwrap();

    let (warehouse, table) = (reopen(directory.path()), directory.path().join("t"));
    let expected = ["0|NULL|0", "1|NULL|1", "2|NULL|0", "9|NULL|1"];
    assert_eq!(rows(&warehouse, &table, None).unwrap(), expected);
    assert_eq!(rows(&warehouse, &table, Some("t:3:2:2")).unwrap().len() as i64, LARGE + 1);
    compact(&warehouse, "t", CompactionKind::Major);
    assert_eq!(rows(&warehouse, &table, None).unwrap(), expected);
    assert!(matches!(rows(&warehouse, &table, Some("t:1")), Err(Error::HistoryExpired(_))));
}

#[test]
fn a_truncated_table_has_its_columns_and_no_rows() {
    let (directory, warehouse) = (tempfile::tempdir().unwrap(), Warehouse::in_memory().unwrap());
    let file = directory.path().join("delta_0000001_0000001_0000/000000_0.orc");
    export(&warehouse, pairs([(1, 2)]).into(), file, ExportOptions::default()).unwrap();
    put(directory.path().join("base_0000002/_metadata_acid"), r#"{"dataFormat":"truncated"}"#);
    assert!(rows(&warehouse, directory.path(), None).unwrap().is_empty());
    assert_eq!(FileSource::acid(&warehouse, directory.path(), None).unwrap().fields().len(), 2);
}

#[test]
fn updates_of_acid_version_1_are_read_from_a_base_and_refused_in_a_delta() {
    let (directory, warehouse) = (tempfile::tempdir().unwrap(), Warehouse::in_memory().unwrap());
    let small = |values: [i32; 2]| std::sync::Arc::new(Int32Array::from(values.to_vec())) as _;
    let events = RecordBatch::try_from_iter([
        ("operation", small([0, 1])),
        ("originalTransaction", integers([1, 1])),
        ("bucket", small([0, 0])),
        ("rowId", integers([0, 1])),
        ("currentTransaction", integers([1, 2])),
        ("row", std::sync::Arc::new(StructArray::from(pairs([(1, 1), (2, 2)])))),
    ]);
    let options = ExportOptions { format: Some(ExportFormat::Orc), ..ExportOptions::default() };
    let delta = directory.path().join("delta_0000001_0000002");
    export(&warehouse, events.unwrap().into(), delta.join("bucket_00000"), options).unwrap();
    assert_refused(rows(&warehouse, directory.path(), None), "COMPACT 'major'");
    fs::rename(delta, directory.path().join("base_0000002")).unwrap();
    assert_eq!(rows(&warehouse, directory.path(), None).unwrap(), ["1|1", "2|2"]);
}

#[test]
fn an_insert_only_table_is_read_a_directory_at_a_time() {
    let (directory, warehouse) = (tempfile::tempdir().unwrap(), Warehouse::in_memory().unwrap());
    let (text, parquet) = (directory.path().join("text"), directory.path().join("parquet"));
    put(text.join("delta_0000001_0000001_0000/000000_0"), "1\x01a\n");
    put(text.join("delta_0000002_0000002_0000/000000_0"), "2\x01\\N\n");
    assert_eq!(rows(&warehouse, &text, None).unwrap(), ["1|a", "2|NULL"]);
    assert_eq!(rows(&warehouse, &text, Some("t:2:::1")).unwrap(), ["2|NULL"]);
    let file = parquet.join("delta_0000001_0000003/000000_0.parquet");
    export(&warehouse, pairs([(1, 2)]).into(), file, ExportOptions::default()).unwrap();
    assert_eq!(rows(&warehouse, &parquet, None).unwrap(), ["1|2"]);
    assert_refused(rows(&warehouse, &parquet, Some("t:2")), "not enough history");
}

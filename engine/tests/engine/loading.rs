//! `LOAD DATA`.

use std::path::Path;

use skep::*;

use crate::plain::{FORMATS, assert_refused, external, managed, put, table_of};
use crate::support::*;

fn moving(path: impl AsRef<Path>) -> LoadData {
    LoadData { path: path.as_ref().into(), ..LoadData::default() }
}

fn load(warehouse: &Warehouse, load: LoadData) -> Result<Loaded> {
    let committed = warehouse
        .transact_with(TransactionOptions::default(), |txn| txn.table("t")?.load(load.clone()))?;
    Ok(committed.value.unwrap())
}

#[test]
fn files_are_moved_or_copied_into_a_text_table_under_their_names() {
    let ((directory, warehouse), incoming) = (on_disk(), tempfile::tempdir().unwrap());
    let (location, source) = (directory.path().join("t"), incoming.path().join("rows.csv"));
    create(&warehouse, "t", external());
    put(&source, "1,1\n2,2\n");
    put(incoming.path().join("_SUCCESS"), "");
    assert_eq!(
        load(&warehouse, LoadData { local: true, ..moving(&source) }).unwrap().counts.inserted,
        2
    );
    put(&source, "3,3\n");
    load(&warehouse, moving(incoming.path())).unwrap();
    assert_eq!(names_in(incoming.path()), ["_SUCCESS"]);
    assert_eq!(names_in(&location), ["rows.csv", "rows_copy_1.csv"]);
    assert_eq!(read(&warehouse, "t"), [(1, 1), (2, 2), (3, 3)]);

    assert_refused(load(&warehouse, moving(location.join("rows.csv"))), "belongs to the table `t`");
    assert_refused(
        load(&warehouse, moving(directory.path().join("_skep/*.db"))),
        "warehouse's own",
    );
    assert_refused(load(&warehouse, moving(&source)), "no file or directory");
    put(&source, "4,4\n");
    load(&warehouse, LoadData { overwrite: true, ..moving(incoming.path().join("*.csv")) })
        .unwrap();
    assert_eq!(
        (names_in(&location), read(&warehouse, "t")),
        (vec!["rows.csv".into()], vec![(4, 4)])
    );
}

#[test]
fn any_format_loads_into_any_kind_of_table() {
    let kinds = FORMATS.map(TableKind::Plain).into_iter().chain([TableKind::Transactional]);
    for kind in kinds {
        let ((_directory, warehouse), incoming) = (on_disk(), tempfile::tempdir().unwrap());
        create(&warehouse, "t", table_of(kind));
        for (k, name) in [(1, "a.orc"), (2, "b.parquet")] {
            let reversed = pairs([(k, -k)]).project(&[1, 0]).unwrap();
            export(
                &warehouse,
                reversed.into(),
                incoming.path().join(name),
                ExportOptions::default(),
            )
            .unwrap();
            load(&warehouse, moving(incoming.path())).unwrap();
        }
        put(incoming.path().join("c.txt"), "3,-3\n");
        load(&warehouse, moving(incoming.path())).unwrap();
        assert_eq!(read(&warehouse, "t"), [(1, -1), (2, -2), (3, -3)]);
        assert_eq!(names_in(incoming.path()), [""; 0]);
    }
}

#[test]
fn loaded_orc_files_keep_their_rows_through_compactions() {
    for row_count in [2, LARGE] {
        let ((directory, warehouse), incoming) = (on_disk(), tempfile::tempdir().unwrap());
        create(&warehouse, "t", pairs_table());
        let rows = |file: i64| (file * row_count..(file + 1) * row_count).map(|k| (k, -k));
        for files in [0..2, 2..3] {
            for file in files {
                let path = incoming.path().join(format!("{file}.orc"));
                export(&warehouse, pairs(rows(file)).into(), path, ExportOptions::default())
                    .unwrap();
            }
            load(&warehouse, moving(incoming.path())).unwrap();
            compact(&warehouse, "t", CompactionKind::Flush);
        }
        compact(&warehouse, "t", CompactionKind::Minor);
        assert_eq!(names_in(directory.path().join("t")), ["delta_0000001_0000002"]);
        assert!(read(&warehouse, "t").into_iter().eq((0..3).flat_map(rows)));
        delete(&warehouse, "t", col("k").eq(0));
        compact(&warehouse, "t", CompactionKind::Major);
        assert!(read(&reopen(directory.path()), "t").into_iter().eq((0..3).flat_map(rows).skip(1)));
    }
}

#[test]
fn a_load_that_fails_or_is_rolled_back_changes_nothing() {
    for definition in [managed(), pairs_table(), keyed_table()] {
        let ((directory, warehouse), incoming) = (on_disk(), tempfile::tempdir().unwrap());
        create(&warehouse, "t", definition);
        insert(&warehouse, "t", [(0, 0)]);
        let before = names_in(directory.path().join("t"));
        put(incoming.path().join("a"), "1,1\n");
        put(incoming.path().join("b"), "2,2\n3,x\n");
        let all = LoadData { overwrite: true, ..moving(incoming.path()) };
        assert_refused(load(&warehouse, all), "b`, line 2, column 2 (`v`)");

        let mut txn = warehouse.begin().unwrap();
        txn.table("t").unwrap().load(moving(incoming.path().join("a"))).unwrap();
        assert_eq!(read_at(&txn.snapshot(), "t"), [(0, 0), (1, 1)]);
        txn.rollback().unwrap();
        assert_eq!(names_in(incoming.path()), ["a", "b"]);
        assert_eq!(
            (read(&warehouse, "t"), names_in(directory.path().join("t"))),
            (vec![(0, 0)], before)
        );
    }
}

#[test]
fn partition_values_come_from_the_clause_the_directories_or_the_rows() {
    for definition in [managed(), pairs_table()] {
        let ((_directory, warehouse), incoming) = (on_disk(), tempfile::tempdir().unwrap());
        create(&warehouse, "t", definition.partitioned_by(["v"]).unwrap());
        let into_one = LoadData {
            partition: vec![("V".into(), "1".into())],
            overwrite: true,
            ..moving(incoming.path())
        };
        put(incoming.path().join("a"), "1\n");
        assert_refused(load(&warehouse, moving(incoming.path())), "has 1 cells");
        load(&warehouse, into_one.clone()).unwrap();
        put(incoming.path().join("v=2/b"), "2\n");
        put(incoming.path().join("c"), "3,3\n");
        load(&warehouse, moving(incoming.path())).unwrap();
        put(incoming.path().join("d"), "4\n");
        load(&warehouse, into_one).unwrap();
        assert_eq!(read(&warehouse, "t"), [(2, 2), (3, 3), (4, 1)]);
    }
}

#[test]
fn likely_mistakes_are_pointed_out() {
    let ((_directory, warehouse), incoming) = (on_disk(), tempfile::tempdir().unwrap());
    create(
        &warehouse,
        "t",
        TableDefinition::new(["k", "name"].map(|name| Column::new(name, Type::String))),
    );
    put(incoming.path().join("a.csv"), "K,Name\n1,\"Smith, Jo\"\n");
    assert!(
        load(&warehouse, moving(incoming.path())).unwrap().notes[0]
            .contains("skip.header.line.count")
    );
    assert_eq!(shown_table(&warehouse, "t"), ["1|Smith, Jo", "K|Name"]);
    export(
        &warehouse,
        pairs([(1, 1)]).into(),
        incoming.path().join("b.orc"),
        ExportOptions::default(),
    )
    .unwrap();
    assert_refused(load(&warehouse, moving(incoming.path())), "has a column `v`");
}

#[test]
fn a_header_that_names_the_columns_in_another_order_is_followed() {
    for definition in [managed(), pairs_table()] {
        let ((_directory, warehouse), incoming) = (on_disk(), tempfile::tempdir().unwrap());
        create(&warehouse, "t", definition.with_property("skip.header.line.count", "1"));
        put(incoming.path().join("a.csv"), "V,k\n10,1\n");
        put(incoming.path().join("b.csv"), "key,value\n2,20\n");
        load(&warehouse, moving(incoming.path())).unwrap();
        assert_eq!(read(&warehouse, "t"), [(1, 10), (2, 20)]);
    }
}

//! Primary keys, upserts and indexes.

use std::sync::Arc;

use skep::arrow::array::{AsArray, BooleanArray, RecordBatch, record_batch};
use skep::*;

use crate::support::*;

fn upsert(warehouse: &Warehouse, rows: RecordBatch, options: &UpsertOptions) -> (u64, u64, u64) {
    let committed = warehouse.transact_with(Default::default(), |txn| {
        txn.table("t")?.upsert_with(rows.clone(), options.clone())
    });
    let counts = committed.unwrap().value.unwrap();
    (counts.inserted, counts.updated, counts.deleted)
}

fn change_stream() -> UpsertOptions {
    let is_delete = |batch: &RecordBatch| {
        Ok(BooleanArray::from_unary(batch["op"].as_string::<i32>(), |op| op == "d"))
    };
    UpsertOptions {
        sequence_by: Some("v".into()),
        delete_when: Some(Arc::new(is_delete)),
        ignore_columns: vec!["op".into()],
        ..Default::default()
    }
}

#[test]
fn a_duplicate_is_refused_wherever_the_first_row_lies() {
    let ascending = || (0..LARGE).map(|k| (2 * k, 0));
    let shuffled = || (0..LARGE).map(|k| (2 * (k * 7 % LARGE), 0));
    let shapes: [&dyn Fn() -> Vec<(i64, i64)>; 3] =
        [&|| vec![(84, 0)], &|| ascending().collect(), &|| shuffled().collect()];
    for (first, second, compacted) in
        (0..18).map(|case| (shapes[case % 3], shapes[case / 3 % 3], case >= 9))
    {
        let warehouse = Warehouse::builder().manual_maintenance(true).in_memory().unwrap();
        create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
        insert(&warehouse, "t", first());
        if compacted {
            compact(&warehouse, "t", CompactionKind::Major);
        }
        // Odd keys are free, and the partition differs.
        let rows = pairs(second().into_iter().map(|(k, _)| (if k == 84 { k } else { k + 1 }, 1)));
        let error = warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())).unwrap_err();
        assert!(
            matches!(&error, Error::Constraint(message) if message.contains("(k = 84)")),
            "{error}"
        );
        warehouse.transact(|txn| txn.table("t")?.delete(col("k").eq(84))).unwrap();
        warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())).unwrap();
    }
}

#[test]
fn a_load_that_stops_ascending_is_checked_against_its_own_start() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", keyed_table());
    let load = |last| {
        warehouse.transact(|txn| {
            txn.table("t")?.insert(vec![pairs((0..LARGE).map(|k| (2 * k, 0))), pairs([(last, 0)])])
        })
    };
    assert!(matches!(load(4000), Err(Error::Constraint(_))));
    assert!(matches!(load(2 * LARGE - 2), Err(Error::Constraint(_))));
    load(4001).unwrap();
}

#[test]
fn one_statement_can_swap_keys() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", pairs_table().with_primary_key(["v"]).unwrap());
    insert(&warehouse, "t", [(1, 1), (2, 2)]);
    warehouse.transact(|txn| update(txn, "t", Predicate::TRUE, |v| 3 - v)).unwrap();
    assert_eq!(read(&warehouse, "t"), [(1, 2), (2, 1)]);
    assert!(matches!(
        warehouse.transact(|txn| update(txn, "t", Predicate::TRUE, |_| 5)),
        Err(Error::Constraint(_))
    ));
}

#[test]
fn an_upsert_keeps_omitted_columns_and_lets_the_last_row_win() {
    let warehouse = Warehouse::in_memory().unwrap();
    let columns = [
        Column::new("k", Type::String),
        Column::new("a", Type::Int).not_null().with_default(7),
        Column::new("b", Type::Int),
    ];
    create(&warehouse, "t", TableDefinition::new(columns).with_primary_key(["k"]).unwrap());
    let plain = UpsertOptions::default();
    assert_eq!(
        upsert(
            &warehouse,
            record_batch!(("k", Utf8, ["x", "y"]), ("a", Int32, [1, 2])).unwrap(),
            &plain
        ),
        (2, 0, 0)
    );
    assert_eq!(
        upsert(
            &warehouse,
            record_batch!(("b", Int32, [5, 6, 8]), ("k", Utf8, ["y", "z", "y"])).unwrap(),
            &plain
        ),
        (1, 1, 0)
    );
    assert_eq!(shown_table(&warehouse, "t"), ["x|1|NULL", "y|2|8", "z|7|6"]);
    let null_key = record_batch!(("k", Utf8, [None::<&str>])).unwrap();
    assert!(matches!(
        warehouse.transact(|txn| txn.table("t")?.upsert(null_key.clone())),
        Err(Error::Constraint(_))
    ));
}

#[test]
fn the_highest_sequence_wins_against_the_batch_and_the_table() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", keyed_table());
    insert(&warehouse, "t", [(1, 10), (2, 10), (3, 10), (4, 10)]);
    let changes = record_batch!(
        ("k", Int64, [1, 2, 2, 3, 4, 5, 5, 6]),
        ("v", Int64, [9, 12, 11, 11, 9, 2, 1, 1]),
        ("op", Utf8, ["u", "u", "d", "d", "d", "d", "u", "u"])
    );
    assert_eq!(upsert(&warehouse, changes.unwrap(), &change_stream()), (1, 1, 1));
    assert_eq!(read(&warehouse, "t"), [(1, 10), (2, 12), (4, 10), (6, 1)]);
}

#[test]
fn an_upsert_larger_than_memory_gives_the_same_rows() {
    let warehouse = Warehouse::builder().memory_limit(16 << 20).in_memory().unwrap();
    create(&warehouse, "t", keyed_table());
    let changes = |rows: RecordBatch, op: &str| {
        let ops = Value::from(op).to_array(&Type::String, rows.num_rows()).unwrap();
        RecordBatch::try_from_iter([
            ("k", rows["k"].clone()),
            ("v", rows["v"].clone()),
            ("op", ops),
        ])
        .unwrap()
    };
    let stream = vec![
        changes(pairs([(0, 9), (1, 1)]), "d"),
        changes(pairs((0..60_000).map(|n| (n * 7 % 40_000, 2 + n / 40_000))), "u"),
        changes(pairs([(0, 8)]), "u"),
    ];
    warehouse.transact(|txn| txn.table("t")?.upsert_with(stream.clone(), change_stream())).unwrap();
    let mut expected: std::collections::BTreeMap<_, _> =
        (0..60_000).map(|n| (n * 7 % 40_000, 2 + n / 40_000)).collect();
    expected.remove(&0);
    assert_eq!(read(&warehouse, "t"), Vec::from_iter(expected));
}

#[test]
fn merging_the_schema_adds_and_widens_columns_in_the_same_commit() {
    let warehouse = Warehouse::in_memory().unwrap();
    let rows = record_batch!(("k", Int32, [1, 2]), ("n", Int16, [1, 2])).unwrap();
    create(
        &warehouse,
        "t",
        TableDefinition::from_arrow(&rows.schema()).unwrap().with_primary_key(["k"]).unwrap(),
    );
    upsert(&warehouse, rows, &UpsertOptions::default());
    compact(&warehouse, "t", CompactionKind::Major);
    let wider = record_batch!(
        ("k", Int64, [2, 1 << 40]),
        ("n", Int64, [1 << 41, 3]),
        ("note", Utf8, ["a", "b"])
    )
    .unwrap();
    assert!(warehouse.transact(|txn| txn.table("t")?.upsert(wider.clone())).is_err());
    let before = warehouse.version().unwrap();
    assert_eq!(
        upsert(&warehouse, wider, &UpsertOptions { merge_schema: true, ..Default::default() }),
        (1, 1, 0)
    );
    assert_eq!(warehouse.version().unwrap().0, before.0 + 1);
    assert_eq!(
        shown_table(&warehouse, "t"),
        ["1099511627776|3|b", "1|1|NULL", "2|2199023255552|a"]
    );
}

#[test]
fn many_partitions_and_keys_spill_within_a_small_memory_limit() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::builder().memory_limit(16 << 20).open(directory.path()).unwrap();
    create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
    let rows: Vec<_> = (0..300_000).map(|n| (n * 7919 % 300_000, n % 40)).collect();
    let batches: Vec<_> = rows.chunks(8192).map(|rows| pairs(rows.iter().copied())).collect();
    let with_duplicate = [&batches[..], &[pairs([(77, 0)])]].concat();
    assert!(matches!(
        warehouse.transact(|txn| txn.table("t")?.insert(with_duplicate.clone())),
        Err(Error::Constraint(_))
    ));
    warehouse.transact(|txn| txn.table("t")?.insert(batches.clone())).unwrap();
    let mut expected = rows;
    expected.sort_unstable();
    assert_eq!(read(&warehouse, "t"), expected);
    let table = warehouse.snapshot().unwrap().table("t").unwrap();
    assert_eq!(
        scanned_pairs(table.scan().filter(col("k").is_in([5, 299_999]))),
        [expected[5], expected[299_999]]
    );
}

#[test]
fn a_spool_replays_what_it_moved_to_disk_and_the_error_that_ended_it() {
    let warehouse = Warehouse::builder().memory_limit(16 << 20).in_memory().unwrap();
    let batch = |n| pairs((0..50_000).map(|k| (k, n)));
    let source = (0..5).map(move |n| Ok(batch(n))).chain([Err(Error::invalid("broken"))]);
    let spool = Spool::new(&warehouse, Batches::new(batch(0).schema(), source));
    assert_eq!(spool.replay().take(2).count(), 2);
    for _ in 0..2 {
        let replayed: Vec<_> = spool.replay().map(|batch| batch.ok()).collect();
        assert_eq!(replayed, (0..5).map(|n| Some(batch(n))).chain([None]).collect::<Vec<_>>());
    }
}

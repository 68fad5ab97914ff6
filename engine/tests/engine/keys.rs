//! Primary keys, upserts and indexes.

use std::sync::Arc;

use skep::arrow::array::{AsArray, BooleanArray, RecordBatch, StringArray, record_batch};
use skep::*;

use crate::hooks::*;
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

/// Events of a change stream: each a key, its sequence, and `u` or `d`.
fn events(events: impl IntoIterator<Item = (i64, i64, &'static str)>) -> RecordBatch {
    let (keys, sequences, ops): (Vec<_>, Vec<_>, Vec<_>) = events.into_iter().collect();
    let ops = Arc::new(StringArray::from(ops));
    RecordBatch::try_from_iter([("k", integers(keys)), ("v", integers(sequences)), ("op", ops)])
        .unwrap()
}

#[test]
fn a_late_event_does_not_revive_a_deleted_key_until_its_history_has_gone() {
    let (directory, warehouse, clock) = on_disk_with_clock();
    create(&warehouse, "t", keyed_table());
    let apply = |rows| upsert(&warehouse, rows, &change_stream());
    let (first, deletes) =
        (events([(1, 5, "u"), (2, 5, "u")]), events([(1, 10, "d"), (3, 10, "d")]));
    apply(first.clone());
    assert_eq!(apply(deletes.clone()), (0, 0, 1));
    compact(&warehouse, "t", CompactionKind::Major);
    warehouse.transact(|txn| txn.table("t")?.rebalance(&Predicate::TRUE, None)).unwrap();
    let version = warehouse.version().unwrap();
    assert_eq!(apply(deletes), (0, 0, 0));
    assert_eq!(warehouse.version().unwrap(), version);

    let late = events([(0, 1, "u"), (1, 9, "u"), (3, 9, "u"), (4, 1, "u")]);
    let other = Warehouse::builder().clock(clock.clone()).open(directory.path()).unwrap();
    assert_eq!(upsert(&other, late, &change_stream()), (2, 0, 0));
    drop(other);
    assert_eq!(apply(events([(1, 10, "u"), (3, 12, "d")])), (1, 0, 0));
    assert_eq!(apply(events([(3, 11, "u")])), (0, 0, 0));
    assert_eq!(read(&warehouse, "t"), [(0, 1), (1, 10), (2, 5), (4, 1)]);

    clock.advance(std::time::Duration::from_hours(8 * 24));
    warehouse.maintain().unwrap();
    assert_eq!(apply(events([(3, 11, "u")])), (1, 0, 0));
}

#[test]
fn the_order_and_grouping_of_events_do_not_matter() {
    let stream: Vec<_> =
        (0..60).map(|n| (n * 7 % 11, n, if n % 3 == 0 { "d" } else { "u" })).collect();
    let last: std::collections::BTreeMap<_, _> =
        stream.iter().map(|event| (event.0, *event)).collect();
    let expected: Vec<_> =
        last.values().filter(|last| last.2 == "u").map(|last| (last.0, last.1)).collect();
    for (stride, batch_rows, statements) in [(59, 1, 1), (13, 4, 1), (37, 3, 5), (1, 7, 2)] {
        let warehouse = Warehouse::in_memory().unwrap();
        create(&warehouse, "t", keyed_table());
        let twice: Vec<_> = (0..120).map(|n| stream[n * stride % 60]).collect();
        for transaction in twice.chunks(batch_rows * statements) {
            let mut txn = warehouse.begin().unwrap();
            for batch in transaction.chunks(batch_rows) {
                txn.table("t")
                    .unwrap()
                    .upsert_with(events(batch.to_vec()), change_stream())
                    .unwrap();
            }
            txn.commit().unwrap();
        }
        assert_eq!(read(&warehouse, "t"), expected);
    }
}

#[test]
fn a_late_event_conflicts_with_a_delete_that_it_did_not_see() {
    for (late_rows, deletes) in [(1, 1), (2 * LARGE, 1), (1, 2 * LARGE)] {
        let warehouse = Warehouse::in_memory().unwrap();
        create(&warehouse, "t", keyed_table());
        let mut late = warehouse.begin().unwrap();
        let rows = events((0..late_rows).map(|k| (k, 1, "u")));
        late.table("t").unwrap().upsert_with(rows, change_stream()).unwrap();
        upsert(&warehouse, events((0..deletes).map(|k| (-k, 2, "d"))), &change_stream());
        assert!(matches!(late.commit(), Err(Error::Conflict { .. })));
    }
}

#[test]
fn truncating_or_restoring_takes_the_tombstones_back_too() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", keyed_table());
    let apply = |rows| upsert(&warehouse, rows, &change_stream());
    apply(events([(1, 10, "d"), (9, 1, "u")]));
    let version = warehouse.version().unwrap();
    apply(events([(2, 10, "d")]));
    warehouse.transact(|txn| txn.table("t")?.restore(version)).unwrap();
    assert_eq!(apply(events([(1, 5, "u"), (2, 5, "u")])), (1, 0, 0));
    warehouse.transact(|txn| txn.table("t")?.truncate(&Predicate::TRUE)).unwrap();
    assert_eq!(apply(events([(1, 5, "u"), (2, 5, "u")])), (2, 0, 0));
}

#[test]
fn a_catalog_from_before_tombstones_is_read_copied_and_written() {
    let ((directory, warehouse), target) = (on_disk(), tempfile::tempdir().unwrap());
    create(&warehouse, "t", keyed_table());
    insert(&warehouse, "t", [(1, 1), (2, 2)]);
    drop(warehouse);
    let catalog = rusqlite::Connection::open(directory.path().join("_skep/catalog.db")).unwrap();
    catalog.execute_batch("DROP TABLE tombstones").unwrap();
    drop(catalog);
    let reader = Warehouse::builder().read_only(true).open(directory.path()).unwrap();
    assert_sound(&reader);
    reader.replicate(target.path(), CancelToken::default()).unwrap();
    for warehouse in [directory.path(), target.path()].map(reopen) {
        for event in [(1, 5, "d"), (1, 4, "u")] {
            upsert(&warehouse, events([event]), &change_stream());
        }
        assert_eq!(read(&warehouse, "t"), [(2, 2)]);
    }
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

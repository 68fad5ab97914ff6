//! Old versions, the change feed, restore, rebalance and retention.

use std::time::Duration;

use skep::*;

use crate::hooks::*;
use crate::support::*;

const DAY: Duration = Duration::from_secs(86_400);

/// The feed as text, in its own order.
fn feed(warehouse: &Warehouse, from: Version, to: Option<Version>) -> Vec<String> {
    shown_in_order(warehouse.changes("t", from, to).unwrap().run().unwrap())
}

#[test]
fn history_lists_commits_and_no_compaction() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    create(&warehouse, "other", pairs_table());
    insert(&warehouse, "t", [(1, 1), (2, 2)]);
    warehouse.transact(|txn| update(txn, "t", col("k").eq(1), |v| v + 1)).unwrap();
    compact(&warehouse, "t", CompactionKind::Major);
    let history = warehouse.history("t").unwrap();
    let listed: Vec<_> = history.iter().map(|entry| (entry.version.0, &*entry.operation)).collect();
    assert_eq!(listed, [(4, "UPDATE"), (3, "INSERT"), (1, "CREATE TABLE")]);
    assert_eq!(history[0].counts, WriteCounts { updated: 1, ..WriteCounts::default() });
    for entry in history {
        assert_eq!(warehouse.version_at(entry.time).unwrap(), entry.version);
    }
}

#[test]
fn the_feed_names_each_change_wherever_its_events_lie() {
    for filler in [0, LARGE] {
        let (_directory, warehouse) = on_disk();
        create(&warehouse, "t", keyed_table());
        let start = insert(&warehouse, "t", (1..4 + filler).map(|k| (k, k)));
        warehouse.transact(|txn| txn.table("t")?.upsert(pairs([(1, 10), (0, 0)]))).unwrap();
        let deleted = delete(&warehouse, "t", col("k").eq(2));
        warehouse
            .transact(|txn| {
                txn.table("t")?
                    .insert(pairs([(-1, 0)]))
                    .and(txn.table("t")?.delete(col("k").eq(-1)))
            })
            .unwrap();
        for kind in [
            None,
            Some(CompactionKind::Flush),
            Some(CompactionKind::Minor),
            Some(CompactionKind::Major),
        ] {
            kind.into_iter().for_each(|kind| compact(&warehouse, "t", kind));
            let mut changes = feed(&warehouse, start, None);
            changes[1..3].sort();
            assert_eq!(
                changes,
                [
                    "1|1|update_preimage|3",
                    "0|0|insert|3",
                    "1|10|update_postimage|3",
                    "2|2|delete|4"
                ]
            );
            assert_eq!(feed(&warehouse, Version(3), Some(deleted)), ["2|2|delete|4"]);
            assert_eq!(feed(&warehouse, Version(0), Some(start)).len() as i64, 3 + filler);
            assert!(feed(&warehouse, deleted, Some(deleted)).is_empty());
        }
        assert!(matches!(
            warehouse.changes("t", deleted, Some(start)),
            Err(Error::InvalidInput(_))
        ));
    }
}

#[test]
fn the_feed_reads_what_changed_and_not_the_table() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    let start = insert(&warehouse, "t", (0..400_000).map(|k| (k, k * k % 1_000_003)));
    warehouse.transact(|txn| update(txn, "t", col("k").eq(200_000), |_| 7)).unwrap();
    let size = warehouse.snapshot().unwrap().table("t").unwrap().statistics().unwrap().size_bytes;
    warehouse.close().unwrap();
    let warehouse = reopen(directory.path());
    assert_eq!(feed(&warehouse, start, None).len(), 2);
    assert!(warehouse.metrics().bytes_read < size / 5, "{:?} of {size}", warehouse.metrics());
}

#[test]
fn restore_brings_back_rows_columns_and_partitions_as_a_new_commit() {
    let (_directory, warehouse) = on_disk();
    let columns = [("k", Type::BigInt), ("n", Type::Int), ("v", Type::BigInt)];
    let definition =
        TableDefinition::new(columns.map(|(name, of)| Column::new(name, of).with_default(5)));
    create(
        &warehouse,
        "t",
        definition.with_primary_key(["k"]).unwrap().partitioned_by(["v"]).unwrap(),
    );
    let good = insert(&warehouse, "t", [(1, 1), (2, 2)]);
    alter(&warehouse, "t", Alteration::ChangeType { column: "n".into(), to: Type::BigInt });
    let wide = [("k", 3), ("n", i64::MAX), ("v", 3)].map(|(name, value)| (name, integers([value])));
    let wide = arrow::array::RecordBatch::try_from_iter(wide).unwrap();
    warehouse.transact(|txn| txn.table("t")?.insert(wide.clone())).unwrap();
    alter(&warehouse, "t", Alteration::AddColumn(Column::new("extra", Type::Int)));
    alter(
        &warehouse,
        "t",
        Alteration::CreateIndex { name: "i".into(), columns: vec!["extra".into()] },
    );
    alter(&warehouse, "t", Alteration::DropColumn("n".into()));
    let before =
        warehouse.transact(|txn| txn.table("t")?.drop_partitions(&col("v").eq(1))).unwrap();

    let restored = warehouse.transact(|txn| txn.table("t")?.restore(good)).unwrap();
    assert_eq!(restored.0, before.0 + 1);
    let table = warehouse.snapshot().unwrap().table("t").unwrap();
    let old = table.at(good).unwrap();
    assert_eq!(
        (table.schema(), table.partitions().unwrap()),
        (old.schema(), old.partitions().unwrap())
    );
    assert_eq!(shown_table(&warehouse, "t"), ["1|5|1", "2|5|2"]);
    assert_eq!(shown(table.at(before).unwrap().scan().run().unwrap()), ["2|NULL|2", "3|NULL|3"]);
    assert!(feed(&warehouse, good, None).contains(&format!("3|{}|3|delete|{restored}", i64::MAX)));
    let duplicate = warehouse.transact(|txn| txn.table("t")?.insert(pairs([(1, 9)])));
    assert!(matches!(duplicate, Err(Error::Constraint(_))));
    let too_early = warehouse.transact(|txn| txn.table("t")?.restore(Version(0)));
    assert!(matches!(too_early, Err(Error::NotFound(_))), "{too_early:?}");
    assert_sound(&warehouse);
}

#[test]
fn restore_writes_only_the_rows_that_differ_and_conflicts_with_any_write() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
    let good = insert(&warehouse, "t", (0..4 * LARGE).map(|k| (k, k % 2)).chain([(-1, 7)]));
    let rows = read(&warehouse, "t");
    warehouse.transact(|txn| txn.table("t")?.upsert(pairs([(0, 1), (1, 8), (-2, 0)]))).unwrap();
    compact(&warehouse, "t", CompactionKind::Major);
    delete(&warehouse, "t", col("k").eq(2));
    warehouse.transact(|txn| txn.table("t")?.add_partition(&[9.into()])).unwrap();
    let bad = warehouse.transact(|txn| txn.table("t")?.drop_partitions(&col("v").eq(7))).unwrap();

    let mut other = warehouse.begin().unwrap();
    other.table("t").unwrap().delete(col("k").eq(100)).unwrap();
    let restored = warehouse.transact(|txn| txn.table("t")?.restore(good)).unwrap();
    assert!(matches!(other.commit(), Err(Error::Conflict { .. })));
    let mut changes = feed(&warehouse, bad, None);
    changes.sort();
    let expected = [
        "-1|7|insert",
        "-2|0|delete",
        "0|0|insert",
        "0|1|delete",
        "1|1|insert",
        "1|8|delete",
        "2|0|insert",
    ];
    assert_eq!(changes, expected.map(|change| format!("{change}|{restored}")));
    let table = warehouse.snapshot().unwrap().table("t").unwrap();
    assert_eq!(table.partitions().unwrap(), table.at(good).unwrap().partitions().unwrap());
    assert_eq!(read(&warehouse, "t"), rows);
    assert_sound(&warehouse);
}

#[test]
fn rebalance_and_restore_give_new_row_keys_and_conflict_with_an_old_delete() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table());
    let version = insert(&warehouse, "t", [(1, 1), (2, 2), (3, 3)]);
    let sorted = || Some(pairs([(3, 3), (2, 2), (1, 1)]).into());
    for restore in [false, true] {
        let mut late = warehouse.begin().unwrap();
        late.table("t").unwrap().delete(col("k").eq(1)).unwrap();
        let rewrite = |txn: &mut Transaction| match restore {
            true => txn.table("t")?.restore(version).map(drop),
            false => txn.table("t")?.rebalance(&Predicate::TRUE, sorted()),
        };
        warehouse.transact(rewrite).unwrap();
        assert!(matches!(late.commit(), Err(Error::Conflict { .. })));
        if !restore {
            let table = warehouse.snapshot().unwrap().table("t").unwrap();
            assert_eq!(shown_in_order(table.scan().run().unwrap()), ["3|3", "2|2", "1|1"]);
            assert!(feed(&warehouse, version, None).is_empty());
        }
    }
    let short = warehouse
        .transact(|txn| txn.table("t")?.rebalance(&Predicate::TRUE, Some(pairs([(1, 1)]).into())));
    assert!(matches!(short, Err(Error::InvalidInput(_))));
    assert_eq!(read(&warehouse, "t"), [(1, 1), (2, 2), (3, 3)]);
}

#[test]
fn versions_expire_once_they_were_replaced_longer_ago_than_the_retention() {
    let (directory, warehouse, clock) = on_disk_with_clock();
    create(&warehouse, "t", pairs_table());
    create(&warehouse, "still", pairs_table());
    insert(&warehouse, "still", [(9, 9)]);
    let first = insert(&warehouse, "t", (0..LARGE).map(|k| (k, 0)));
    clock.advance(DAY);
    let second = warehouse.transact(|txn| txn.table("t")?.overwrite(pairs([(1, 1)]))).unwrap();
    clock.advance(6 * DAY + DAY / 2);
    let between = clock.now();
    warehouse.maintain().unwrap();
    assert_eq!(read_at(&warehouse.snapshot_at(first).unwrap(), "t").len() as i64, LARGE);

    clock.advance(DAY);
    insert(&warehouse, "t", [(2, 2)]);
    warehouse.maintain().unwrap();
    assert_eq!(
        names_in(directory.path().join("t")),
        ["base_0000002", "delta_0000003_0000003_0000"]
    );
    assert!(matches!(
        warehouse.snapshot_at(first).unwrap().table("t"),
        Err(Error::HistoryExpired(_))
    ));
    assert!(matches!(warehouse.changes("t", first, None), Err(Error::HistoryExpired(_))));
    assert_eq!(feed(&warehouse, second, None), ["2|2|insert|6"]);
    assert_eq!(warehouse.history("t").unwrap().len(), 2);
    let then = warehouse.snapshot_at(warehouse.version_at(between).unwrap()).unwrap();
    assert_eq!((read_at(&then, "t"), read_at(&then, "still")), (vec![(1, 1)], vec![(9, 9)]));
}

#[test]
fn dead_rows_expire_though_only_other_tables_commit() {
    let (directory, warehouse, clock) = on_disk_with_clock();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(1, 1), (2, 2)]);
    delete(&warehouse, "t", col("k").eq(1));
    create(&warehouse, "other", pairs_table());
    compact(&warehouse, "t", CompactionKind::Major);
    assert_eq!(names_in(directory.path().join("t")).len(), 2);
    clock.advance(8 * DAY);
    warehouse.maintain().unwrap();
    assert_eq!(names_in(directory.path().join("t")), ["base_0000002"]);
}

#[test]
fn a_dropped_partition_is_hidden_by_a_base_until_its_history_has_gone() {
    let (directory, warehouse, clock) = on_disk_with_clock();
    create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
    insert(&warehouse, "t", (0..LARGE).map(|k| (k, k % 2)));
    warehouse.transact(|txn| txn.table("t")?.drop_partitions(&col("v").eq(1))).unwrap();
    warehouse.maintain().unwrap();
    assert_eq!(
        names_in(directory.path().join("t/v=1")),
        ["base_0000002", "delta_0000001_0000001_0000"]
    );
    clock.advance(8 * DAY);
    warehouse.maintain().unwrap();
    assert_eq!(names_in(directory.path().join("t")), ["_index", "v=0"]);
    insert(&warehouse, "t", [(1, 1)]);
    assert_eq!(read(&warehouse, "t").len() as i64, LARGE / 2 + 1);
    assert_sound(&warehouse);
}

#[test]
fn a_version_shows_writes_by_the_order_of_commits_and_not_of_write_ids() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    let mut slow = warehouse.begin().unwrap();
    slow.table("t").unwrap().insert(pairs((0..LARGE).map(|k| (k, 0)))).unwrap();
    let early = insert(&warehouse, "t", [(-1, -1)]);
    slow.commit().unwrap();
    compact(&warehouse, "t", CompactionKind::Major);
    assert_eq!(read_at(&warehouse.snapshot_at(early).unwrap(), "t"), [(-1, -1)]);
    assert_eq!(feed(&warehouse, early, None).len() as i64, LARGE);
}

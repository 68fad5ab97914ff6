//! Atomicity, isolation, and the schedules that would lose, double or revive a row.

use skep::*;

use crate::support::*;

fn assert_conflict(result: Result<Version>, table: &str, winner: Version) {
    let Err(Error::Conflict { table: named, version, .. }) = &result else {
        panic!("expected a conflict, got {result:?}")
    };
    assert_eq!((named.as_str(), *version), (table, winner));
}

fn serializable(warehouse: &Warehouse) -> Transaction {
    warehouse
        .begin_with(TransactionOptions { isolation: Isolation::Serializable, ..Default::default() })
        .unwrap()
}

#[test]
fn a_rollback_leaves_no_rows_and_no_files() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
    for row_count in [9, LARGE] {
        let mut txn = warehouse.begin().unwrap();
        txn.table("t").unwrap().insert(pairs((0..row_count).map(|k| (k, k % 3)))).unwrap();
        txn.create_table("u", pairs_table()).unwrap();
        txn.table("u").unwrap().insert(pairs((0..row_count).map(|k| (k, k)))).unwrap();
        assert_eq!(read_at(&txn.snapshot(), "t").len() as i64, row_count);
        txn.rollback().unwrap();
        assert_eq!(read(&warehouse, "t"), []);
        assert_eq!(names_in(directory.path()), ["_skep", "t"]);
        assert_eq!(names_in(directory.path().join("t")), [""; 0]);
    }
}

#[test]
fn a_failed_statement_leaves_no_part_of_itself() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table());
    let mut txn = warehouse.begin().unwrap();
    txn.table("t").unwrap().insert(pairs([(1, 1)])).unwrap();
    assert!(txn.table("t").unwrap().insert(pairs((0..LARGE).map(|k| (k, 0)))).is_err());
    let failed = txn.statement(|txn| {
        txn.table("t")?.delete(Predicate::TRUE)?;
        txn.drop_table("missing")
    });
    assert!(matches!(failed, Err(Error::NotFound(_))));
    txn.table("t").unwrap().insert(pairs([(2, 2)])).unwrap();
    txn.commit().unwrap();
    assert_eq!(read(&warehouse, "t"), [(1, 1), (2, 2)]);
    assert_eq!(names_in(directory.path().join("t")), [""; 0]);
}

#[test]
fn a_commit_shows_all_its_tables_at_once() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "a", pairs_table());
    create(&warehouse, "b", pairs_table());
    let mut txn = warehouse.begin().unwrap();
    txn.table("a").unwrap().insert(pairs([(1, -5)])).unwrap();
    txn.table("b").unwrap().insert(pairs((0..LARGE).map(|k| (k, 5)))).unwrap();
    let before = warehouse.snapshot().unwrap();
    assert_eq!(txn.commit().unwrap(), Version(before.version().0 + 1));
    assert_eq!((read_at(&before, "a").len(), read_at(&before, "b").len()), (0, 0));
    assert_eq!((read(&warehouse, "a").len(), read(&warehouse, "b").len() as i64), (1, LARGE));
}

#[test]
fn of_a_delete_and_an_update_of_one_row_one_commits_even_after_compaction() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(1, 1), (2, 2)]);
    let (mut same_row, mut other_row) = (warehouse.begin().unwrap(), warehouse.begin().unwrap());
    let deleted = warehouse.transact(|txn| txn.table("t")?.delete(col("k").eq(1))).unwrap();
    compact(&warehouse, "t", CompactionKind::Major);
    update(&mut same_row, "t", col("k").eq(1), |v| v + 10).unwrap();
    update(&mut other_row, "t", col("k").eq(2), |v| v + 10).unwrap();
    assert_conflict(same_row.commit(), "t", deleted);
    other_row.commit().unwrap();
    assert_eq!(read(&warehouse, "t"), [(2, 12)]);
}

#[test]
fn of_two_inserts_of_one_key_one_commits_whatever_their_sizes() {
    for (first, second) in [(1, 1), (1, LARGE), (LARGE, 1), (LARGE, LARGE)] {
        let warehouse = Warehouse::in_memory().unwrap();
        create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
        let (mut loser, mut bystander) = (warehouse.begin().unwrap(), warehouse.begin().unwrap());
        loser.table("t").unwrap().insert(pairs((42..42 + second).map(|k| (k, 0)))).unwrap();
        bystander
            .table("t")
            .unwrap()
            .insert(pairs((0..second).map(|k| (-100_000 - k, 0))))
            .unwrap();
        let winner = insert(&warehouse, "t", (43 - first..43).map(|k| (k, 1)));
        insert(&warehouse, "t", [(1 << 40, 0)]);
        assert_conflict(loser.commit(), "t", winner);
        bystander.commit().unwrap();
        assert_eq!(
            scanned_pairs(
                warehouse.snapshot().unwrap().table("t").unwrap().scan().filter(col("k").eq(42))
            ),
            [(42, 1)]
        );
    }
}

#[test]
fn an_overwrite_and_a_write_to_its_scope_conflict_in_either_order() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", pairs_table().partitioned_by(["v"]).unwrap());
    insert(&warehouse, "t", [(1, 1)]);

    let mut overwrite = warehouse.begin().unwrap();
    overwrite.table("t").unwrap().overwrite(pairs([(2, 1)])).unwrap();
    let new_partition = insert(&warehouse, "t", [(3, 3)]);
    assert_conflict(overwrite.commit(), "t", new_partition);

    let (mut beneath, mut elsewhere) = (warehouse.begin().unwrap(), warehouse.begin().unwrap());
    beneath.table("t").unwrap().insert(pairs((0..LARGE).map(|k| (k, 1)))).unwrap();
    elsewhere.table("t").unwrap().insert(pairs([(4, 3)])).unwrap();
    let scope = Overwrite::Partitions(col("v").eq(1));
    let base = warehouse
        .transact(|txn| txn.table("t")?.overwrite_with(pairs([(5, 1)]), scope.clone()))
        .unwrap();
    assert_conflict(beneath.commit(), "t", base);
    elsewhere.commit().unwrap();
    assert_eq!(read(&warehouse, "t"), [(3, 3), (4, 3), (5, 1)]);
    assert!(
        warehouse
            .transact(|txn| txn.table("t")?.overwrite_with(pairs([(6, 3)]), scope.clone()))
            .is_err()
    );
}

#[test]
fn writes_after_an_overwrite_take_later_write_ids() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    warehouse
        .transact(|txn| {
            txn.table("t")?.overwrite(pairs([(-1, 0), (-2, 0)]))?;
            txn.table("t")?.insert(pairs((0..LARGE).map(|k| (k, 0))))?;
            txn.table("t")?.delete(col("k").gt(-2))
        })
        .unwrap();
    warehouse.close().unwrap();
    let directories =
        ["base_0000001", "delete_delta_0000003_0000003_0000", "delta_0000002_0000002_0000"];
    assert_eq!(names_in(directory.path().join("t")), directories);
    assert_eq!(read(&reopen(directory.path()), "t"), [(-2, 0)]);
}

#[test]
fn a_row_is_deleted_only_once_and_only_while_it_lives() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(1, 1)]);
    let row = warehouse
        .snapshot()
        .unwrap()
        .table("t")
        .unwrap()
        .scan()
        .with_row_ids()
        .run()
        .unwrap()
        .concat()
        .unwrap();
    let delete = |times| {
        warehouse.transact(|txn| {
            txn.table("t")?.apply(vec![RowIds::from_batch(&row).map(Change::Delete); times])
        })
    };
    assert!(delete(2).unwrap_err().to_string().contains("more than once"));
    delete(1).unwrap();
    assert!(delete(1).unwrap_err().to_string().contains("no live row"));
}

#[test]
fn serializable_conflicts_only_with_rows_that_it_would_have_read() {
    for (concurrent, conflicts) in [((50, 7), true), ((50, 8), false)] {
        let warehouse = Warehouse::in_memory().unwrap();
        create(&warehouse, "read", pairs_table());
        create(&warehouse, "written", pairs_table());
        insert(&warehouse, "read", [(1, 7), (2, 8)]);
        let [mut against_insert, mut against_delete] = [(); 2].map(|()| serializable(&warehouse));
        let decide = |txn: &mut Transaction, column, value: i64| {
            let seen = scanned_pairs(
                txn.snapshot().table("read").unwrap().scan().filter(col(column).eq(value)),
            );
            txn.table("written").unwrap().insert(pairs(seen)).unwrap();
        };
        decide(&mut against_insert, "v", 7);
        insert(&warehouse, "read", [concurrent]);
        assert_eq!(against_insert.commit().is_err(), conflicts);

        decide(&mut against_delete, "k", 1);
        warehouse.transact(|txn| txn.table("read")?.delete(col("v").eq(concurrent.1))).unwrap();
        compact(&warehouse, "read", CompactionKind::Major);
        assert_eq!(against_delete.commit().is_err(), conflicts);
    }
}

#[test]
fn watched_keys_keep_racing_merges_from_both_inserting() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", pairs_table());
    let merges = [1, 1, 2].map(|key| {
        let mut txn = warehouse.begin().unwrap();
        txn.table("t")
            .unwrap()
            .watch(ReadClaim::Keys(pairs([(key, 0)]).project(&[0]).unwrap()))
            .unwrap();
        txn.table("t").unwrap().insert(pairs([(key, 0)])).unwrap();
        txn
    });
    assert_eq!(merges.map(|txn| txn.commit().is_ok()), [true, false, true]);
}

#[test]
fn an_application_version_is_written_exactly_once() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", keyed_table());
    let options = |version| TransactionOptions {
        app: Some(("loader".into(), version)),
        ..Default::default()
    };
    let load = |version| {
        warehouse
            .transact_with(options(version), |txn| txn.table("t")?.insert(pairs([(version, 0)])))
            .unwrap()
    };
    let mut racer = warehouse.begin_with(options(7)).unwrap();
    racer.table("t").unwrap().insert(pairs([(7, 1)])).unwrap();
    assert_eq!([7, 7, 6, 8].map(|version| load(version).skipped), [false, true, true, false]);
    assert!(racer.commit_and_report().unwrap().skipped);
    assert_eq!(read(&warehouse, "t"), [(7, 0), (8, 0)]);
    assert_eq!(warehouse.app_version("loader").unwrap(), Some(8));
}

#[test]
fn an_aborted_transaction_can_never_commit() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", pairs_table());
    let mut txn = warehouse.begin().unwrap();
    txn.table("t").unwrap().insert(pairs([(1, 1)])).unwrap();
    let [lock] = &warehouse.locks().unwrap()[..] else { panic!("expected one lock") };
    assert_eq!((Some(lock.transaction), &lock.table), (txn.id(), &TableName::from("t")));
    warehouse.abort_transactions(&[lock.transaction]).unwrap();
    assert!(matches!(txn.commit(), Err(Error::Aborted(_))));
    assert!(warehouse.transactions().unwrap().is_empty());
    assert_eq!(read(&warehouse, "t"), []);
}

#[test]
fn threads_that_share_a_sync_are_validated_against_each_other() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::open(directory.path()).unwrap();
    create(&warehouse, "t", keyed_table());
    insert(&warehouse, "t", [(0, 0)]);
    std::thread::scope(|scope| {
        for thread in 1..=6 {
            let warehouse = &warehouse;
            scope.spawn(move || {
                for round in 0..20 {
                    warehouse.transact(|txn| update(txn, "t", col("k").eq(0), |v| v + 1)).unwrap();
                    warehouse
                        .transact(|txn| txn.table("t")?.upsert(pairs([(1 + round, thread)])))
                        .unwrap();
                }
            });
        }
    });
    let rows = read(&warehouse, "t");
    assert_eq!((rows.len(), rows[0]), (21, (0, 120)));
}

#[test]
fn a_slow_transaction_does_not_starve_among_fast_ones() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(0, 0)]);
    let (done, mut attempts) = (CancelToken::default(), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while done.check().is_ok() {
                warehouse.transact(|txn| update(txn, "t", Predicate::TRUE, |v| v + 1)).unwrap();
            }
        });
        let slow = warehouse.transact(|txn| {
            attempts += 1;
            std::thread::sleep(std::time::Duration::from_millis(100));
            update(txn, "t", Predicate::TRUE, |v| v + 1_000_000)
        });
        done.cancel();
        slow.unwrap();
    });
    assert!(attempts <= 4, "{attempts} attempts");
    assert_eq!(read(&warehouse, "t")[0].1 / 1_000_000, 1);
}

#[test]
fn a_read_only_or_closed_warehouse_refuses_writes() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(1, 1)]);
    let reader = Warehouse::builder().read_only(true).open(directory.path()).unwrap();
    assert_eq!(read(&reader, "t"), [(1, 1)]);
    assert!(
        reader.transact(|txn| txn.drop_table("t")).unwrap_err().to_string().contains("read-only")
    );
    let mut txn = warehouse.begin().unwrap();
    txn.drop_table("t").unwrap();
    warehouse.close().unwrap();
    assert!(txn.commit().unwrap_err().to_string().contains("closed"));
    assert_eq!(read(&reader, "t"), [(1, 1)]);
    let missing = Warehouse::builder().read_only(true).open(directory.path().join("none"));
    assert!(matches!(missing, Err(Error::NotFound(_))));
}

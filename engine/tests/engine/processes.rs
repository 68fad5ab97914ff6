//! Several processes on one warehouse, with default settings.

use skep::*;

use crate::support::*;

const PROCESSES: i64 = 8;

#[test]
fn increments_of_one_row_need_no_retry_code() {
    if let Some((_, path)) = as_child() {
        let warehouse = Warehouse::open(path).unwrap();
        for _ in 0..200 {
            warehouse.transact(|txn| update(txn, "t", col("k").eq(0), |n| n + 1)).unwrap();
        }
        return warehouse.close().unwrap();
    }
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(0, 0)]);
    run_children(PROCESSES, directory.path());
    assert_eq!(read(&warehouse, "t"), [(0, 1600)]);
}

#[test]
fn upserts_of_overlapping_keys_leave_no_duplicate() {
    if let Some((number, path)) = as_child() {
        let warehouse = Warehouse::open(path).unwrap();
        for round in 0..20 {
            let row_count = if round == 5 + number { LARGE } else { 30 };
            let rows =
                pairs((0..row_count).map(|n| ((round * 20 + number + n * 7) % LARGE, number)));
            warehouse.transact(|txn| txn.table("t")?.upsert(rows.clone())).unwrap();
        }
        return warehouse.close().unwrap();
    }
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
    run_children(PROCESSES, directory.path());
    assert!(read(&warehouse, "t").into_iter().map(|(k, _)| k).eq(0..LARGE));
}

#[test]
fn changes_to_different_rows_of_one_file_never_conflict() {
    if let Some((number, path)) = as_child() {
        let warehouse = Warehouse::open(path).unwrap();
        for round in 0..40 {
            let mut txn = warehouse.begin().unwrap();
            update(&mut txn, "t", col("k").eq(round * PROCESSES + number), |v| v + 1).unwrap();
            txn.commit().unwrap();
        }
        return warehouse.close().unwrap();
    }
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table());
    insert(&warehouse, "t", (0..LARGE).map(|k| (k, 0)));
    run_children(PROCESSES, directory.path());
    assert!(
        read(&warehouse, "t")
            .into_iter()
            .eq((0..LARGE).map(|k| (k, i64::from(k < 40 * PROCESSES))))
    );
}

#[test]
fn processes_can_race_to_make_the_warehouse() {
    if let Some((number, path)) = as_child() {
        let warehouse = Warehouse::open(path).unwrap();
        let made = warehouse.transact(|txn| txn.create_table("t", pairs_table()));
        assert!(matches!(made, Ok(_) | Err(Error::AlreadyExists(_))), "{made:?}");
        insert(&warehouse, "t", [(number, 0)]);
        return warehouse.close().unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    run_children(PROCESSES, directory.path());
    assert_eq!(read(&reopen(directory.path()), "t").len() as i64, PROCESSES);
}

#[test]
fn a_killed_writer_keeps_its_commits_and_loses_its_open_transaction() {
    if let Some((_, path)) = as_child() {
        let warehouse = reopen(&path);
        insert(&warehouse, "t", [(-1, 1)]);
        let mut txn = warehouse.begin().unwrap();
        txn.table("t").unwrap().insert(pairs((0..LARGE).rev().map(|k| (k, k % 3)))).unwrap();
        txn.create_table("u", pairs_table()).unwrap();
        say("written");
        return wait_for_parent();
    }
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
    let mut child = spawn_child(0, directory.path());
    child.next_line();
    warehouse.maintain().unwrap();
    assert_eq!(warehouse.transactions().unwrap()[0].process, child.process.id());
    assert_eq!(names_in(directory.path().join("t")), ["_index", "v=0", "v=1", "v=2"]);

    drop(child);
    assert!(warehouse.transactions().unwrap().is_empty());
    warehouse.close().unwrap();
    assert_eq!(names_in(directory.path()), ["_skep", "t"]);
    assert_eq!(names_in(directory.path().join("t")), ["_index", "v=1"]);
    assert_eq!(names_in(directory.path().join("t/v=1")), ["delta_0000001_0000001_0000"]);
    assert_eq!(names_in(directory.path().join("t/_index")).len(), 1);
    assert_eq!(read(&reopen(directory.path()), "t"), [(-1, 1)]);
}

#[test]
fn a_killed_process_loses_its_temporary_tables_when_a_writer_maintains_or_closes() {
    if let Some((_, path)) = as_child() {
        let temporary = TemporaryWarehouse::beside(&reopen(&path)).unwrap();
        create(&temporary.warehouse, "t", pairs_table());
        say("made");
        return wait_for_parent();
    }
    let (directory, warehouse) = on_disk();
    for finish in [Warehouse::maintain, Warehouse::close] {
        let mut child = spawn_child(0, directory.path());
        child.next_line();
        warehouse.maintain().unwrap();
        assert_eq!(names_in(warehouse.spill_directory()).len(), 1);
        drop(child);
        finish(&warehouse).unwrap();
        assert_eq!(names_in(warehouse.spill_directory()), [""; 0]);
    }
}

//! The work that calls do, counted, so that a regression fails without any timing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use skep::*;

use crate::support::*;

/// The syncs, files made and bytes read by `work`.
fn cost(warehouse: &Warehouse, work: impl FnOnce()) -> (u64, u64, u64) {
    let before = warehouse.metrics();
    work();
    let after = warehouse.metrics();
    (
        after.syncs - before.syncs,
        after.files_created - before.files_created,
        after.bytes_read - before.bytes_read,
    )
}

fn scrambled(n: i64) -> i64 {
    n.wrapping_mul(0x2545_f491_4f6c_dd1d)
}

#[test]
fn a_small_commit_costs_one_sync_and_a_read_none() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
    assert_eq!(
        cost(&warehouse, || _ = insert(&warehouse, "t", (0..10).map(|k| (k, k)))),
        (1, 0, 0)
    );
    let several_statements = || {
        let mut txn = warehouse.begin().unwrap();
        txn.table("t").unwrap().upsert(pairs([(1, 5), (20, 5)])).unwrap();
        txn.table("t").unwrap().delete(col("v").eq(5)).unwrap();
        txn.commit().unwrap();
    };
    assert_eq!(cost(&warehouse, several_statements), (1, 0, 0));
    assert_eq!(cost(&warehouse, || assert_eq!(read(&warehouse, "t").len(), 8)), (0, 0, 0));
    assert_eq!(cost(&warehouse, || _ = warehouse.begin().unwrap().commit().unwrap()), (0, 0, 0));
}

#[test]
fn a_large_commit_syncs_its_write_id_files_and_directories_and_then_itself() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    let (write_id, bucket_and_marker, delta_table_and_warehouse, commit) = (1, 2, 3, 1);
    let syncs = write_id + bucket_and_marker + delta_table_and_warehouse + commit;
    assert_eq!(
        cost(&warehouse, || _ = insert(&warehouse, "t", (0..LARGE).map(|k| (k, k)))),
        (syncs, 2, 0)
    );
}

#[test]
fn an_upsert_by_random_keys_reads_a_few_index_pages_and_no_rows() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table());
    insert(&warehouse, "t", (0..200_000).map(|n| (scrambled(n), n)));
    let warehouse = reopen(directory.path());
    let rows = pairs((0..10).map(|n| (scrambled(n * 1000), -1)));
    let (syncs, files, bytes) = cost(&warehouse, || {
        _ = warehouse.transact(|txn| txn.table("t")?.upsert(rows.clone())).unwrap()
    });
    assert_eq!((syncs, files), (1, 0));
    assert!(bytes < 128 << 10, "{bytes} bytes read");
    assert_eq!(
        warehouse.snapshot().unwrap().table("t").unwrap().statistics().unwrap().row_count,
        Some(200_000)
    );
}

#[test]
fn ascending_keys_need_almost_no_index() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table());
    insert(&warehouse, "t", (0..200_000).map(|k| (k, scrambled(k))));
    let run = directory.path().join("t/_index/write_1_0.sparse");
    assert_eq!(names_in(run.parent().unwrap()).len(), 1);
    assert!(run.metadata().unwrap().len() < 20_000);
}

#[test]
fn filters_skip_partitions_buckets_and_row_groups() {
    let (directory, warehouse) = on_disk();
    create(
        &warehouse,
        "parted",
        pairs_table().partitioned_by(["v"]).unwrap().bucketed_by(["k"], 4).unwrap(),
    );
    insert(&warehouse, "parted", (0..LARGE).map(|k| (k, k % 5)));
    create(&warehouse, "sorted", pairs_table());
    insert(&warehouse, "sorted", (0..100_000).map(|k| (k, scrambled(k))));
    let warehouse = reopen(directory.path());
    let scan = |name| warehouse.snapshot().unwrap().table(name).unwrap().scan();

    assert_eq!(scanned_pairs(scan("parted").filter(col("k").eq(7).and(col("v").eq(2)))), [(7, 2)]);
    assert_eq!(warehouse.metrics().files_opened, 1);
    let counters = Arc::new(ReadCounters::default());
    assert_eq!(
        scanned_pairs(
            scan("sorted").filter(col("k").between(50_001, 50_003)).counters(counters.clone())
        )
        .len(),
        3
    );
    assert_eq!(counters.row_groups_read.load(Ordering::Relaxed), 1);
}

#[test]
fn a_major_compaction_links_the_buckets_that_did_not_change() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().bucketed_by(["k"], 8).unwrap());
    insert(&warehouse, "t", (0..80_000).map(|k| (k, scrambled(k))));
    let loaded = warehouse.metrics().bytes_written;
    warehouse.transact(|txn| txn.table("t")?.delete(col("k").eq(5))).unwrap();
    compact(&warehouse, "t", CompactionKind::Major);
    assert!(warehouse.metrics().bytes_written - loaded < loaded / 6);
    assert_eq!(read(&warehouse, "t").len(), 79_999);
    assert!(
        names_in(directory.path().join("t"))
            .iter()
            .all(|name| name == "base_0000002" || name.starts_with("_history"))
    );
}

#[test]
fn a_major_compaction_reads_its_input_once_for_the_base_and_the_history() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    let loaded = insert(&warehouse, "t", (0..200_000).map(|k| (k, scrambled(k))));
    let stored = warehouse.metrics().bytes_written;
    let scattered = col("k").is_in((0..2000).map(|n| n * 100));
    warehouse.transact(|txn| txn.table("t")?.delete(scattered.clone())).unwrap();
    let warehouse = reopen(directory.path());
    let (.., bytes) = cost(&warehouse, || compact(&warehouse, "t", CompactionKind::Major));
    assert!((stored * 9 / 10..stored * 6 / 5).contains(&bytes), "{bytes} of {stored} bytes read");
    assert_eq!(read(&warehouse, "t").len(), 198_000);
    let before = warehouse.snapshot_at(loaded).unwrap().table("t").unwrap();
    assert_eq!(scanned_pairs(before.scan()).len(), 200_000);
}

#[test]
fn loading_random_keys_does_not_read_their_index_back() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table());
    let rows = (0..200_000).map(|n| (scrambled(n), n));
    let (.., bytes) = cost(&warehouse, || _ = insert(&warehouse, "t", rows));
    assert!(bytes < 1 << 10, "{bytes} bytes read");
}

#[test]
fn only_a_very_large_delete_writes_files() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", (0..250_000).map(|k| (k, 0)));
    let delete_below = |bound: i64| {
        let delete = || warehouse.transact(|txn| txn.table("t")?.delete(col("k").lt(bound)));
        let (syncs, files, _) = cost(&warehouse, || _ = delete().unwrap());
        (syncs, files)
    };
    assert_eq!(delete_below(100_000), (1, 0));
    assert_eq!(delete_below(249_999).1, 2);
    assert_eq!(read(&reopen(directory.path()), "t"), [(249_999, 0)]);
}

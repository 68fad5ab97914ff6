//! The work of a call follows what it touches, and not the age or size of the warehouse.

use std::sync::Arc;

use skep::arrow::array::{RecordBatch, StringArray};
use skep::*;

use crate::support::*;

fn spent(warehouse: &Warehouse, counter: fn(Metrics) -> u64, work: impl FnOnce()) -> u64 {
    let before = counter(warehouse.metrics());
    work();
    counter(warehouse.metrics()) - before
}

fn upsert(warehouse: &Warehouse, rows: impl IntoIterator<Item = (i64, i64)>) -> WriteCounts {
    let rows = pairs(rows);
    let upsert = |txn: &mut Transaction| txn.table("t")?.upsert(rows.clone());
    warehouse.transact_with(Default::default(), upsert).unwrap().value.unwrap()
}

fn scan(warehouse: &Warehouse) -> Scan {
    warehouse.snapshot().unwrap().table("t").unwrap().scan()
}

#[test]
fn a_keyed_write_decodes_only_the_small_commits_that_have_its_keys() {
    let (directory, other) = on_disk();
    create(&other, "t", keyed_table().partitioned_by(["v"]).unwrap());
    insert(&other, "t", (0..LARGE).map(|k| (k, 0)));
    for k in 1..=50 {
        upsert(&other, [(-k, 1), (k, 2)]);
    }
    delete(&other, "t", col("k").eq(-7));
    let warehouse = reopen(directory.path());
    let decoded = |work: &dyn Fn()| spent(&warehouse, |metrics| metrics.commits_decoded, work);

    assert_eq!(decoded(&|| _ = insert(&warehouse, "t", [(-100, 0)])), 0);
    assert_eq!(decoded(&|| assert_eq!(upsert(&warehouse, [(99, 1), (-101, 1)]).updated, 1)), 0);
    assert_eq!(decoded(&|| _ = delete(&warehouse, "t", col("k").eq(98))), 0);
    // Each of those commits has rows in two partitions.
    assert_eq!(decoded(&|| assert_eq!(upsert(&warehouse, [(3, 0)]).updated, 1)), 2);
    assert_eq!(decoded(&|| assert_eq!(upsert(&warehouse, [(-7, 0)]).inserted, 1)), 2);
    let lookup = || assert_eq!(scanned_pairs(scan(&warehouse).filter(col("k").eq(9))), [(9, 2)]);
    assert_eq!(decoded(&lookup), 2);
    let repeated = warehouse.transact(|txn| txn.table("t")?.insert(pairs([(-20, 0)])));
    assert!(matches!(repeated, Err(Error::Constraint(_))));
    assert_eq!(read(&warehouse, "t").len() as i64, LARGE + 51);
    assert_eq!(decoded(&|| _ = read(&warehouse, "t")), 0);
}

#[test]
fn a_plan_reads_no_deletes_and_a_scan_reads_them_once() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", (0..80_000).map(|k| (k, 0)));
    for k in 0..5 {
        warehouse.transact(|txn| update(txn, "t", col("k").eq(k), |_| 1)).unwrap();
        compact(&warehouse, "t", CompactionKind::Flush);
    }
    let warehouse = reopen(directory.path());
    let opened = |work: &dyn Fn()| spent(&warehouse, |metrics| metrics.files_opened, work);
    assert_eq!(opened(&|| _ = scan(&warehouse).splits().unwrap()), 1);
    let pruned = || assert_eq!(scanned_pairs(scan(&warehouse).filter(col("v").eq(2))), []);
    assert_eq!(opened(&pruned), 5);
    let whole = || assert_eq!(read(&warehouse, "t").len(), 80_000);
    assert!(opened(&whole) >= 5);
    assert_eq!(opened(&whole), 0);
}

#[test]
fn a_lookup_does_not_read_the_text_of_its_key() {
    let (directory, warehouse) = on_disk();
    let columns = [Column::new("id", Type::String), Column::new("v", Type::BigInt)];
    create(&warehouse, "t", TableDefinition::new(columns).with_primary_key(["id"]).unwrap());
    let key = |n: u128| {
        format!("{:032x}", (n + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
    };
    let ids = Arc::new(StringArray::from_iter_values((0..20_000).map(key)));
    let rows = RecordBatch::try_from_iter([("id", ids as _), ("v", integers(0..20_000))]).unwrap();
    warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())).unwrap();

    let warehouse = reopen(directory.path());
    let found = |filter| shown(scan(&warehouse).filter(filter).run().unwrap());
    let one = || assert_eq!(found(col("id").eq(key(7))), [format!("{}|7", key(7))]);
    let bytes = spent(&warehouse, |metrics| metrics.bytes_read, one);
    assert!(bytes < 64 << 10, "{bytes} bytes read");
    assert_eq!(found(col("id").is_in([key(7), key(8)])).len(), 2);
    assert_eq!(found(col("id").is_in([key(7), key(8)]).and(col("id").not_eq(key(7)))).len(), 1);
    assert_eq!(found(col("id").eq(key(7)).and(col("v").eq(8))), [""; 0]);
}

#[test]
fn filters_pick_the_same_of_many_partitions_by_name_all_at_once_or_one_by_one() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(&warehouse, "t", pairs_table().partitioned_by(["v"]).unwrap());
    let mut rows: Vec<_> = (0..100).map(|n| (n, n)).collect();
    insert(&warehouse, "t", rows.clone());
    for round in 0..3 {
        let cases: [(Predicate, &dyn Fn(i64) -> bool); 5] = [
            (col("v").eq(7), &|v| v == 7),
            (col("v").is_in([9, 100, 9, 555]).and(col("k").gt(0)), &|v| v == 9 || v == 100),
            (col("v").between(5, 8).or(col("v").gt(98)), &|v| (5..=8).contains(&v) || v > 98),
            (col("v").lt(3).or(col("k").eq(50)), &|v| v < 3 || v == 50),
            (col("v").is_null(), &|_| false),
        ];
        for (filter, selects) in cases {
            let expected: Vec<_> = rows.iter().copied().filter(|(_, v)| selects(*v)).collect();
            assert_eq!(scanned_pairs(scan(&warehouse).filter(filter)), expected);
        }
        // As many partitions come as go.
        let (gone, new) = (7 + round, 100 + round);
        warehouse.transact(|txn| txn.table("t")?.drop_partitions(&col("v").eq(gone))).unwrap();
        insert(&warehouse, "t", [(new, new)]);
        rows.retain(|(_, v)| *v != gone);
        rows.push((new, new));
    }
}

#[test]
fn what_is_kept_of_files_stays_within_the_memory_limit() {
    let (directory, warehouse) = on_disk();
    // Every other row goes, so each that stays takes 16 bytes of its file's key map.
    for name in ["a", "b", "c"] {
        create(&warehouse, name, pairs_table().with_property("skep.history.retention", "0"));
        insert(&warehouse, name, (0..220_000).map(|k| (k, k % 2)));
        delete(&warehouse, name, col("v").eq(0));
        compact(&warehouse, name, CompactionKind::Major);
    }
    for (memory_limit, reopens) in [(64 << 20, 0), (16 << 20, 1)] {
        let warehouse =
            Warehouse::builder().memory_limit(memory_limit).open(directory.path()).unwrap();
        let look = |name| {
            let scan = warehouse.snapshot().unwrap().table(name).unwrap().scan();
            assert_eq!(shown(scan.filter(col("k").eq(1)).with_row_ids().run().unwrap()).len(), 1);
        };
        ["a", "b", "c", "c", "c", "c"].into_iter().for_each(look);
        assert_eq!(spent(&warehouse, |metrics| metrics.files_opened, || look("c")), 0);
        assert_eq!(spent(&warehouse, |metrics| metrics.files_opened, || look("a")), reopens);
    }
}

/// The catalog's work for opening a warehouse, upserting and scanning one key and partition, and
/// flushing that.
fn catalog_steps(directory: &std::path::Path) -> u64 {
    let warehouse = reopen(directory);
    for _ in 0..20 {
        upsert(&warehouse, [(0, 0)]);
        assert_eq!(scanned_pairs(scan(&warehouse).filter(col("v").eq(0))), [(0, 0)]);
    }
    warehouse.compact("t", CompactionKind::Minor, &col("v").eq(0)).unwrap();
    warehouse.metrics().catalog_steps
}

#[test]
fn the_catalogs_work_does_not_grow_with_commits_partitions_or_tables() {
    let grown = |grow: &dyn Fn(&Warehouse)| {
        let (directory, warehouse) = on_disk();
        create(&warehouse, "t", keyed_table().partitioned_by(["v"]).unwrap());
        insert(&warehouse, "t", [(0, 0), (1, 1)]);
        grow(&warehouse);
        warehouse.close().unwrap();
        catalog_steps(directory.path())
    };
    let small = grown(&|warehouse| _ = insert(warehouse, "t", [(2, 1)]));
    let create_many = |txn: &mut Transaction| {
        (0..200)
            .try_for_each(|n| txn.create_table(format!("t{n}").as_str(), pairs_table()).map(drop))
    };
    let large = [
        (
            "commits",
            grown(&|warehouse| (2..500).for_each(|k| _ = insert(warehouse, "t", [(k, 1)]))),
        ),
        ("partitions", grown(&|warehouse| _ = insert(warehouse, "t", (2..200).map(|k| (k, k))))),
        ("tables", grown(&|warehouse| _ = warehouse.transact(create_many).unwrap())),
    ];
    for (what, steps) in large {
        assert!(
            small > 0 && steps < small * 5 / 4,
            "{steps} steps with many {what}, and {small} with few"
        );
    }
}

//! Types and filters of absurd depth, as only Rust can give them. `tests/test_limits.py` has the rest.

use skep::arrow::datatypes::{DataType, Schema};
use skep::*;

use crate::support::*;

const DEPTH: i64 = 10_000;

/// Runs `work` in a process of its own with 1 GB of memory, on a thread's usual stack.
fn within_a_gigabyte(work: impl FnOnce(&Warehouse)) {
    let Some((_, path)) = as_child() else {
        return drop(spawn_child(0, tempfile::tempdir().unwrap().path()).finish());
    };
    let limit = libc::rlimit { rlim_cur: 1 << 30, rlim_max: 1 << 30 };
    // SAFETY: the call only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    let warehouse = Warehouse::builder().threads(2).open(path).unwrap();
    create(&warehouse, "t", keyed_table());
    insert(&warehouse, "t", (0..LARGE).map(|k| (k, k)));
    work(&warehouse);
}

#[track_caller]
fn assert_too_deep<T>(result: Result<T>) {
    assert!(
        matches!(result.map(drop), Err(Error::InvalidInput(message)) if message.contains("levels deep"))
    );
}

#[test]
fn a_filter_may_be_long_but_not_deep() {
    within_a_gigabyte(|warehouse| {
        let table = warehouse.snapshot().unwrap().table("t").unwrap();
        let long = (0..DEPTH).fold(Predicate::FALSE, |all, n| all.or(col("v").eq(2 * n)));
        assert_eq!(scanned_pairs(table.scan().filter(long)).len() as i64, LARGE / 2);

        let shapes: [fn(Predicate, i64) -> Predicate; 2] =
            [|inner, _| !inner, |inner, n| inner.and(col("k").gt(n)).or(col("v").eq(n))];
        for wrap in shapes {
            let deep = || (0..DEPTH).fold(col("k").eq(1), wrap);
            assert_too_deep(table.scan().filter(deep()).clone().run());
            assert_too_deep(warehouse.compact("t", CompactionKind::Major, &deep()));
            let options =
                TransactionOptions { isolation: Isolation::Serializable, ..Default::default() };
            let mut txn = warehouse.begin_with(options).unwrap();
            assert_too_deep(txn.snapshot().table("t").unwrap().scan().filter(deep()).run());
            assert_too_deep(txn.table("t").unwrap().delete(deep()));
            assert_too_deep(txn.table("t").unwrap().truncate(&deep()));
        }
    });
}

#[test]
fn a_deep_type_is_refused() {
    within_a_gigabyte(|warehouse| {
        let deep = (0..DEPTH).fold(Type::Int, |item, _| Type::Array(item.into()));
        let definition = TableDefinition::new([Column::new("a", deep)]);
        assert_too_deep(warehouse.begin().unwrap().create_table("u", definition));

        let deep = (0..DEPTH).fold(DataType::Int32, |item, _| DataType::new_list(item, true));
        let schema = Schema::new(vec![arrow::datatypes::Field::new("k", deep, true)]);
        assert_too_deep(TableDefinition::from_arrow(&schema));
        // Arrow drops a type by recursion, which is the caller's to survive.
        std::mem::forget(schema);
    });
}

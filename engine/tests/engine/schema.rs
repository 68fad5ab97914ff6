//! Changes to definitions, within transactions and against each other.

use skep::arrow::array::record_batch;
use skep::*;

use crate::support::*;

fn alter(warehouse: &Warehouse, alteration: Alteration) -> Result<Version> {
    warehouse.transact(|txn| txn.alter_table("t", alteration.clone()))
}

fn count(warehouse: &Warehouse, filter: Predicate) -> usize {
    shown(warehouse.snapshot().unwrap().table("t").unwrap().scan().filter(filter).run().unwrap())
        .len()
}

#[test]
fn an_added_column_reads_as_its_default_and_a_dropped_one_stays_gone() {
    for row_count in [2000, LARGE] {
        let (_directory, warehouse) = on_disk();
        create(&warehouse, "t", pairs_table());
        insert(&warehouse, "t", (0..row_count).map(|k| (k, 5)));
        let created = warehouse.metrics().files_created;
        alter(&warehouse, Alteration::AddColumn(Column::new("b", Type::Int).with_default(42)))
            .unwrap();
        alter(&warehouse, Alteration::SetDefault { column: "b".into(), default: None }).unwrap();
        alter(&warehouse, Alteration::ChangeType { column: "b".into(), to: Type::Decimal(12, 2) })
            .unwrap();
        alter(&warehouse, Alteration::DropColumn("v".into())).unwrap();
        alter(&warehouse, Alteration::AddColumn(Column::new("V", Type::BigInt))).unwrap();
        assert_eq!(warehouse.metrics().files_created, created);
        insert(&warehouse, "t", [(-1, 5)]);
        for kind in [CompactionKind::Minor, CompactionKind::Major, CompactionKind::Major] {
            assert_eq!(count(&warehouse, col("b").eq(42)) as i64, row_count);
            assert_eq!(count(&warehouse, col("b").gt(42)), 0);
            assert_eq!(count(&warehouse, col("v").eq(5)), 1);
            compact(&warehouse, "t", kind);
        }
    }
}

#[test]
fn changes_that_would_lose_values_or_misplace_rows_are_refused() {
    let warehouse = Warehouse::in_memory().unwrap();
    let columns = ["k", "b", "p", "n"].map(|name| Column::new(name, Type::Int));
    let definition = TableDefinition::new(columns).with_primary_key(["k"]).unwrap();
    create(
        &warehouse,
        "t",
        definition.bucketed_by(["b"], 4).unwrap().partitioned_by(["p"]).unwrap(),
    );
    warehouse
        .transact(|txn| {
            txn.table("t")?.insert(record_batch!(("k", Int32, [1]), ("b", Int32, [9]))?)
        })
        .unwrap();
    let change = |column: &str, to| Alteration::ChangeType { column: column.into(), to };
    for refused in [
        change("n", Type::SmallInt),
        change("b", Type::BigInt),
        change("k", Type::Double),
        Alteration::DropColumn("k".into()),
        Alteration::RenameColumn { from: "p".into(), to: "q".into() },
        Alteration::RenameColumn { from: "n".into(), to: "K".into() },
        Alteration::SetNullable { column: "n".into(), nullable: false },
        Alteration::AddColumn(Column::new("m", Type::Int).not_null()),
        Alteration::SetProperties([("orc.compress".into(), "rar".into())].into()),
    ] {
        assert!(alter(&warehouse, refused.clone()).is_err(), "{refused:?}");
    }
    alter(&warehouse, Alteration::Rebucket(Some((vec!["k".into()], 7)))).unwrap();
    alter(&warehouse, change("b", Type::BigInt)).unwrap();
    alter(&warehouse, change("p", Type::BigInt)).unwrap();
    assert_eq!(count(&warehouse, col("k").eq(1).and(col("b").eq(9)).and(col("p").is_null())), 1);
}

#[test]
fn one_transaction_swaps_two_tables_or_renames_and_drops_one() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(1, 1)]);
    let before = warehouse.snapshot().unwrap();
    let swap = |txn: &mut Transaction| {
        txn.create_table("tmp", pairs_table())?;
        txn.table("tmp")?.insert(pairs([(2, 2)]))?;
        txn.rename_table("t", "old")?;
        txn.rename_table("tmp", "t")
    };
    warehouse.transact(swap).unwrap();
    assert_eq!(
        [read_at(&before, "t"), read(&warehouse, "old"), read(&warehouse, "t")],
        [[(1, 1)], [(1, 1)], [(2, 2)]]
    );
    drop(before);
    warehouse
        .transact(|txn| txn.rename_table("t", "u").and_then(|()| txn.drop_table("u")))
        .unwrap();
    let tables = warehouse.snapshot().unwrap().tables("default").unwrap();
    assert_eq!(tables.iter().map(|table| table.name().to_string()).collect::<Vec<_>>(), ["old"]);
    assert_eq!(names_in(directory.path()), ["_skep", "t"]);
}

#[test]
fn a_table_made_again_takes_another_directory_while_the_old_one_is_read() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", (0..LARGE).map(|k| (k, 1)));
    let (held, mut writer) = (warehouse.snapshot().unwrap(), warehouse.begin().unwrap());
    let other = reopen(directory.path());
    other.transact(|txn| txn.drop_table("t")).unwrap();
    create(&other, "t", pairs_table());
    insert(&other, "t", (0..LARGE).map(|k| (k, 2)));
    assert_eq!(names_in(directory.path()), ["_skep", "t", "t.2"]);
    assert_eq!((read_at(&held, "t")[0], read(&warehouse, "t")[0]), ((0, 1), (0, 2)));
    writer.table("t").unwrap().insert(pairs((0..LARGE).map(|k| (k, 3)))).unwrap();
    assert!(matches!(writer.commit(), Err(Error::Conflict { .. })));
    drop(held);
    other.close().unwrap();
    assert_eq!(names_in(directory.path()), ["_skep", "t.2"]);
}

#[test]
fn concurrent_changes_to_one_name_conflict() {
    type Step = fn(&mut Transaction) -> Result<()>;
    let create_in_database: Step = |txn| txn.create_table(("db", "n"), pairs_table());
    let write: Step = |txn| txn.table("t")?.insert(pairs([(1, 1)])).map(drop);
    let rivals: [(Step, Step); 5] = [
        (|txn| txn.create_database("x"), |txn| txn.create_database("X")),
        (create_in_database, create_in_database),
        (create_in_database, |txn| txn.drop_database("db", false)),
        (create_in_database, |txn| txn.rename_table("t", ("DB", "N"))),
        (write, |txn| {
            txn.alter_table("t", Alteration::SetNullable { column: "v".into(), nullable: false })
        }),
    ];
    for (first, second) in rivals.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]) {
        let warehouse = Warehouse::in_memory().unwrap();
        create(&warehouse, "t", pairs_table());
        warehouse.transact(|txn| txn.create_database("db")).unwrap();
        let mut loser = warehouse.begin().unwrap();
        second(&mut loser).unwrap();
        warehouse.transact(first).unwrap();
        assert!(matches!(loser.commit(), Err(Error::Conflict { .. })));
    }
}

#[test]
fn a_closed_warehouse_can_be_moved() {
    let parent = tempfile::tempdir().unwrap();
    let (from, to) = (parent.path().join("_from/"), parent.path().join(".to"));
    let warehouse = Warehouse::open(&from).unwrap();
    create(&warehouse, "t", keyed_table());
    insert(&warehouse, "t", [(1, 1)]);
    drop(warehouse);
    std::fs::rename(from, &to).unwrap();
    assert_eq!(names_in(to.join("t")), ["_index", "delta_0000001_0000001_0000"]);
    assert_eq!(read(&Warehouse::open(to).unwrap(), "t"), [(1, 1)]);
}

//! What goes in comes out, and pruning changes no answer.

use std::sync::Arc;

use proptest::prelude::*;
use skep::arrow::array::{ArrayRef, RecordBatch, StringArray, record_batch};
use skep::*;
use skep_types::testing::{config, generator};

use crate::support::*;

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn any_table_reads_back_inline_flushed_and_compacted(mut random in generator()) {
        let fields = random.fields(2);
        let (warehouse, mut written) = (Warehouse::builder().manual_maintenance(true).in_memory().unwrap(), Vec::new());
        let mut definition = TableDefinition::new(fields.iter().map(|field| Column::new(&field.name, field.data_type.clone())));
        if random.below(2) == 0 {
            definition = definition.bucketed_by(["c0"], 3).unwrap();
        }
        create(&warehouse, "t", definition.with_property("orc.row.index.stride", "1000"));
        for row_count in [3, 0, random.pick(&[60, LARGE as usize]), 20] {
            let batch = random.batch(&fields, row_count);
            warehouse.transact(|txn| txn.table("t")?.insert(batch.clone())).unwrap();
            let columns = batch.columns().iter().zip(&fields).map(|(column, field)| conform(column, &field.data_type).unwrap());
            written.push(RecordBatch::try_new(batch.schema(), columns.collect()).unwrap());
        }
        let expected = shown(written.iter().cloned().map(Ok));
        for kind in [CompactionKind::Flush, CompactionKind::Minor, CompactionKind::Major] {
            let table = warehouse.snapshot().unwrap().table("t").unwrap();
            prop_assert_eq!(&shown(table.scan().run().unwrap()), &expected);
            let predicate = random.predicate(&fields, &written[2]);
            let bound = predicate.bind(&fields).unwrap();
            let selected = shown(written.iter().map(|batch| bound.filter(batch)));
            for pruning in [true, false] {
                prop_assert_eq!(&shown(table.scan().filter(predicate.clone()).pruning(pruning).run().unwrap()), &selected);
            }
            compact(&warehouse, "t", kind);
        }
        prop_assert_eq!(shown_table(&warehouse, "t"), expected);
    }
}

#[test]
fn partition_values_come_back_and_stay_inside_the_table() {
    let long = "x".repeat(300);
    let values = [
        Some("a/"),
        Some("B B"),
        Some("a%3Ab"),
        Some("é"),
        Some(".."),
        Some("../../up"),
        Some(&long),
        Some(""),
        Some("NULL"),
        None,
    ];
    let names: ArrayRef = Arc::new(StringArray::from(values.to_vec()));
    let rows = RecordBatch::try_from_iter([("k", integers(0..10)), ("p", names)]).unwrap();
    let (directory, warehouse) = on_disk();
    create(
        &warehouse,
        "t",
        TableDefinition::from_arrow(&rows.schema()).unwrap().partitioned_by(["p"]).unwrap(),
    );
    warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())).unwrap();
    warehouse.close().unwrap();

    let warehouse = reopen(directory.path());
    assert_eq!(shown_table(&warehouse, "t"), shown([Ok(rows)]));
    let table = warehouse.snapshot().unwrap().table("t").unwrap();
    for (k, value) in values.into_iter().enumerate() {
        let filter = value.map_or(col("p").is_null(), |value| col("p").eq(value));
        assert_eq!(
            shown(table.scan().columns(["k"]).filter(filter).run().unwrap()),
            [k.to_string()]
        );
    }
    assert_eq!(names_in(directory.path()), ["_skep", "t"]);
    assert_eq!(names_in(directory.path().join("t")).len(), 10);
}

#[test]
fn table_names_become_one_visible_directory() {
    let (directory, warehouse) = on_disk();
    for name in ["../up", "_skep", "a.db", "A b"] {
        create(&warehouse, name, pairs_table());
        insert(&warehouse, name, [(1, 1)]);
        assert_eq!(read(&warehouse, &name.to_uppercase()), [(1, 1)]);
    }
    assert_eq!(names_in(directory.path()), ["%2E%2E%2Fup", "%5Fskep", "_skep", "a%20b", "a%2Edb"]);
}

#[test]
fn a_refused_value_names_its_column_and_changes_nothing() {
    let warehouse = Warehouse::in_memory().unwrap();
    create(
        &warehouse,
        "t",
        TableDefinition::new([
            Column::new("n", Type::TinyInt).not_null(),
            Column::new("d", Type::Int).with_default(7),
        ]),
    );
    let refusal = |rows: RecordBatch| {
        warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())).unwrap_err().to_string()
    };
    assert!(
        refusal(record_batch!(("n", Int64, [1, 300])).unwrap())
            .contains("column `n` of `t`: the value '300' does not fit tinyint")
    );
    assert!(refusal(record_batch!(("d", Int64, [1])).unwrap()).contains("`n` of `t` is NOT NULL"));
    assert!(
        refusal(record_batch!(("n", Int8, [1]), ("dd", Int8, [1])).unwrap())
            .contains("did you mean `d`?")
    );
    assert!(refusal(record_batch!(("n", Int8, [1]), ("N", Int8, [1])).unwrap()).contains("twice"));
    warehouse.transact(|txn| txn.table("t")?.insert(record_batch!(("N", Int64, [5]))?)).unwrap();
    assert_eq!(shown_table(&warehouse, "t"), ["5|7"]);
}

#[test]
fn a_damaged_file_fails_only_the_reads_that_need_it() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().partitioned_by(["v"]).unwrap());
    insert(&warehouse, "t", (0..LARGE).map(|k| (k * k, k % 2)));
    let path = directory.path().join("t/v=1/delta_0000001_0000001_0000/bucket_00000");
    let whole = std::fs::read(&path).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    for damaged in
        [whole[..whole.len() / 2].to_vec(), flipped(whole.len() / 2), flipped(whole.len() - 9)]
    {
        std::fs::write(&path, damaged).unwrap();
        let table = reopen(directory.path()).snapshot().unwrap().table("t").unwrap();
        let error = table.scan().run().and_then(Batches::concat).unwrap_err();
        assert!(
            matches!(&error, Error::Corruption(message) if message.contains("bucket_00000")),
            "{error}"
        );
        assert_eq!(scanned_pairs(table.scan().filter(col("v").eq(0))).len() as i64, LARGE / 2);
    }
}

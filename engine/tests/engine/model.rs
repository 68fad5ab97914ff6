//! Random operations on every layout of table agree with a plain list of rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;
use skep::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use skep::arrow::datatypes::Int64Type;
use skep::*;
use skep_types::testing::{Generator, config, generator};

use crate::support::*;

/// `k`, `v`, and the partition column `p`. The column `s` is `k` as text.
type Row = (i64, i64, i64);
type RowFilter = Box<dyn Fn(&Row) -> bool>;

#[derive(Clone, Debug)]
struct Model {
    keyed: bool,
    partitioned: bool,
    rows: Vec<Row>,
    next_key: i64,
}

fn batch(rows: &[Row]) -> RecordBatch {
    let text: ArrayRef =
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| format!("key {}", row.0))));
    let column = |pick: fn(&Row) -> i64| integers(rows.iter().map(pick));
    RecordBatch::try_from_iter([
        ("k", column(|row| row.0)),
        ("s", text),
        ("v", column(|row| row.1)),
        ("p", column(|row| row.2)),
    ])
    .unwrap()
}

fn rows_of(batches: Batches) -> Vec<Row> {
    let batch = batches.concat().unwrap();
    let column = |name| batch[name].as_primitive::<Int64Type>().values();
    let mut rows: Vec<Row> = (0..batch.num_rows())
        .map(|row| (column("k")[row], column("v")[row], column("p")[row]))
        .collect();
    assert!(
        batch["s"]
            .as_string::<i32>()
            .iter()
            .zip(&rows)
            .all(|(text, row)| text == Some(&format!("key {}", row.0)))
    );
    rows.sort_unstable();
    rows
}

fn definition(random: &mut Generator, model: &Model) -> TableDefinition {
    let mut definition = TableDefinition::from_arrow(&batch(&[]).schema()).unwrap();
    if model.keyed {
        definition =
            definition.with_primary_key(random.pick(&[&["k"][..], &["s"], &["k", "s"]])).unwrap();
    }
    if model.partitioned {
        definition = definition.partitioned_by(["p"]).unwrap();
    }
    if random.below(2) == 0 {
        definition = definition.bucketed_by([random.pick(&["k", "v"])], 3).unwrap();
    }
    definition.with_property("orc.row.index.stride", "1000")
}

impl Model {
    /// A few rows or many; with new ascending keys, new shuffled keys, or keys that may exist.
    fn draw(&mut self, random: &mut Generator) -> Vec<Row> {
        let count = random.pick(&[1, 3, 3, 40, 40, LARGE]);
        let (style, partition) = (random.below(4), random.below(3) as i64);
        let first = self.next_key;
        self.next_key += count;
        let row = |n| match style {
            0 => (first + n, random.below(50) as i64, (partition + 2 * n / count) % 3),
            1 | 2 => (first + n * 7 % count, random.below(50) as i64, random.below(3) as i64),
            _ => (
                random.below((first + count) as usize) as i64,
                random.below(50) as i64,
                random.below(3) as i64,
            ),
        };
        (0..count).map(row).collect()
    }

    fn filter(&self, random: &mut Generator) -> (Predicate, RowFilter) {
        let (key, value) =
            (random.below(self.next_key as usize + 1) as i64, random.below(50) as i64);
        match random.below(6) {
            0 => (col("k").eq(key), Box::new(move |row| row.0 == key)),
            1 => (col("s").eq(format!("key {key}")), Box::new(move |row| row.0 == key)),
            2 => (col("k").gt(key), Box::new(move |row| row.0 > key)),
            3 => (col("v").is_in([value, 7]), Box::new(move |row| row.1 == value || row.1 == 7)),
            4 => (
                col("p").eq(value % 3).and(col("v").lt(value)),
                Box::new(move |row| row.2 == value % 3 && row.1 < value),
            ),
            _ => (
                col("k").between(key - 20, key).or(col("v").eq(value)),
                Box::new(move |row| (key - 20..=key).contains(&row.0) || row.1 == value),
            ),
        }
    }

    /// Replaces the rows with `rows`, which the write gave or, if they repeat a key, refused.
    fn expect(&mut self, result: Result<WriteCounts>, rows: Vec<Row>) {
        let distinct = rows.iter().map(|row| row.0).collect::<BTreeSet<_>>().len() == rows.len();
        if self.keyed && !distinct {
            assert!(matches!(result, Err(Error::Constraint(_))), "{result:?}");
        } else {
            let counts = result.unwrap();
            assert_eq!(
                self.rows.len() as u64 + counts.inserted - counts.deleted,
                rows.len() as u64
            );
            self.rows = rows;
        }
    }

    fn write(&mut self, txn: &mut Transaction, random: &mut Generator) {
        let (new, (predicate, selects), old) =
            (self.draw(random), self.filter(random), self.rows.clone());
        let without = |gone: &dyn Fn(&Row) -> bool| {
            old.iter().copied().filter(|row| !gone(row)).collect::<Vec<_>>()
        };
        let mut table = txn.table("t").unwrap();
        match random.below(16) {
            0..=3 if self.keyed => {
                let by_key: BTreeMap<_, _> =
                    old.iter().chain(&new).map(|row| (row.0, *row)).collect();
                self.expect(table.upsert(batch(&new)), by_key.into_values().collect());
            }
            0..=6 => self.expect(table.insert(batch(&new)), [&old[..], &new].concat()),
            7..=9 => self.expect(table.delete(predicate), without(&selects)),
            10..=12 => {
                let changed = old
                    .iter()
                    .map(|row| if selects(row) { (row.0, (row.1 + 1) % 50, row.2) } else { *row });
                self.expect(update(txn, "t", predicate, |v| (v + 1) % 50), changed.collect());
            }
            13 if self.partitioned => {
                let kept = without(&|row| {
                    new.iter().take(100).chain(new.last()).any(|other| other.2 == row.2)
                });
                self.expect(
                    table.overwrite_with(batch(&new), Overwrite::WrittenPartitions),
                    [kept, new].concat(),
                );
            }
            13 => self.expect(table.overwrite(batch(&new)), new),
            14 if self.partitioned => {
                self.expect(table.truncate(&col("p").eq(1)), without(&|row| row.2 == 1))
            }
            _ => {
                let create =
                    Alteration::CreateIndex { name: "by_v".into(), columns: vec!["v".into()] };
                if txn.alter_table("t", create).is_err() {
                    txn.alter_table("t", Alteration::DropIndex("by_v".into())).unwrap();
                }
            }
        }
    }

    /// The directories of a closed warehouse give the same rows with no help from the catalog.
    fn check_by_hives_rules(&self, warehouse: &Warehouse) {
        let directory = warehouse.path().join("t");
        if names_in(&directory).is_empty() {
            return assert_eq!(self.rows, []);
        }
        let found = FileSource::acid(warehouse, directory, None).unwrap();
        assert_eq!(shown(found.read().unwrap()), shown([Ok(batch(&self.rows))]));
    }

    fn check(&self, snapshot: &Snapshot, random: &mut Generator) {
        let (table, mut rows) = (snapshot.table("t").unwrap(), self.rows.clone());
        rows.sort_unstable();
        assert_eq!(rows_of(table.scan().run().unwrap()), rows);
        assert!(
            table.statistics().unwrap().row_count.is_none_or(|count| count == rows.len() as u64)
        );
        let (predicate, selects) = self.filter(random);
        let selected: Vec<_> = rows.iter().copied().filter(selects).collect();
        assert_eq!(
            rows_of(table.scan().filter(predicate.clone()).run().unwrap()),
            selected,
            "{predicate}"
        );
        if self.keyed {
            let wanted: Vec<Row> =
                (0..30).map(|_| (random.below(self.next_key as usize + 1) as i64, 0, 0)).collect();
            rows.retain(|row| wanted.iter().any(|key| key.0 == row.0));
            assert_eq!(rows_of(table.lookup(&batch(&wanted)).unwrap()), rows);
        }
    }
}

fn run(random: &mut Generator) {
    let mut model = Model {
        keyed: random.below(3) > 0,
        partitioned: random.below(2) == 0,
        rows: Vec::new(),
        next_key: 0,
    };
    let (directory, mut warehouse) = on_disk();
    create(&warehouse, "t", definition(random, &model));
    let mut versions = Vec::new();
    for _ in 0..14 {
        let (mut txn, before) = (warehouse.begin().unwrap(), model.clone());
        let held = txn.snapshot();
        for _ in 0..random.pick(&[1, 1, 1, 2, 5]) {
            model.write(&mut txn, random);
            if random.below(2) == 0 {
                model.check(&txn.snapshot(), random);
            }
        }
        // Compaction runs under the open transaction, and under the snapshot that is held.
        match random.below(8) {
            0 => compact(&warehouse, "t", CompactionKind::Minor),
            1 => compact(&warehouse, "t", CompactionKind::Major),
            2 => warehouse.maintain().unwrap(),
            _ => {}
        }
        if random.below(8) == 0 {
            txn.rollback().unwrap();
            model = before;
        } else {
            versions.push((txn.commit().unwrap(), model.clone()));
            if random.below(4) == 0 {
                before.check(&held, random);
            }
        }
        if random.below(4) == 0 {
            warehouse.close().unwrap();
            warehouse = reopen(directory.path());
            model.check_by_hives_rules(&warehouse);
        }
        model.check(&warehouse.snapshot().unwrap(), random);
    }
    for (version, old) in versions.iter().step_by(3) {
        old.check(&warehouse.snapshot_at(*version).unwrap(), random);
    }
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn random_operations_agree_with_a_list(mut random in generator()) {
        run(&mut random);
    }
}

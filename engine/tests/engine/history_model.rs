//! After any mix of writes, schema changes and maintenance, every retained version reads as it did,
//! and replaying the change feed rebuilds the table.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use skep::arrow::array::{ArrayRef, RecordBatch};
use skep::arrow::compute::cast;
use skep::*;
use skep_types::testing::{Generator, config, generator};

use crate::hooks::*;
use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

struct Run<'a> {
    random: &'a mut Generator,
    next_key: i64,
    next_column: usize,
    /// What the table showed just after each commit.
    seen: BTreeMap<Version, (arrow::datatypes::SchemaRef, Vec<String>)>,
}

impl Run<'_> {
    fn rows(&mut self, table: &Table, fresh: bool) -> RecordBatch {
        let count = self.random.pick(&[1, 2, 2, 30, 30, 30, LARGE]);
        let first = if fresh {
            self.next_key
        } else {
            self.random.below(self.next_key as usize + 1) as i64
        };
        self.next_key = self.next_key.max(first + count);
        let stride = self.random.pick(&[1, 7]);
        let columns = table.definition().columns().map(|column| {
            let values = integers((0..count).map(|n| match &*column.name {
                "k" => first + n * stride % count,
                "p" => (first + 3 * n / count) % 3,
                _ => self.random.below(20) as i64,
            }));
            (
                &column.name,
                Arc::new(cast(&values, &column.data_type.to_arrow()).unwrap()) as ArrayRef,
            )
        });
        RecordBatch::try_from_iter(columns).unwrap()
    }

    fn filter(&mut self) -> Predicate {
        let key = self.random.below(self.next_key as usize + 1) as i64;
        let filters = [
            col("k").between(key - 9, key),
            col("k").gt(key),
            col("v").eq(key % 20),
            col("p").eq(key % 3),
        ];
        self.random.pick(&filters)
    }

    fn alteration(&mut self, table: &Table) -> Alteration {
        let others: Vec<_> =
            table.definition().columns().filter(|column| column.name.len() > 1).collect();
        self.next_column += 1;
        let name = format!("c{}", self.next_column);
        let Some(other) = others.get(self.random.below(others.len() + 1)) else {
            let column = Column::new(name, Type::Int);
            return Alteration::AddColumn(
                self.random.pick(&[column.clone(), column.with_default(42)]),
            );
        };
        match self.random.below(5) {
            0 => Alteration::RenameColumn { from: other.name.clone(), to: name },
            1 => Alteration::ChangeType { column: other.name.clone(), to: Type::BigInt },
            2 => Alteration::Rebucket(self.random.pick(&[None, Some((vec!["k".into()], 2))])),
            _ => Alteration::DropColumn(other.name.clone()),
        }
    }

    fn write(&mut self, txn: &mut Transaction) -> Result<()> {
        let table = txn.snapshot().table("t")?;
        let (definition, filter) = (table.definition(), self.filter());
        let partition = match definition.partition_by.is_empty() {
            true => Predicate::TRUE,
            false => col("p").eq(self.random.below(3) as i64),
        };
        let mut writer = txn.table("t")?;
        match self.random.below(23) {
            0..=2 if definition.primary_key().is_some() => {
                _ = writer.upsert(self.rows(&table, false))?
            }
            0..=6 => _ = writer.insert(self.rows(&table, true))?,
            7..=9 => _ = writer.delete(filter)?,
            10..=12 => _ = update(txn, "t", filter, |v| v + 1)?,
            13 => {
                _ = writer.overwrite_with(self.rows(&table, true), Overwrite::WrittenPartitions)?
            }
            14 if partition != Predicate::TRUE => _ = writer.drop_partitions(&partition)?,
            14 | 15 => _ = writer.truncate(&partition)?,
            16 => writer.rebalance(&partition, None)?,
            17 | 18 => {
                let history = table.history()?;
                let depth = self.random.pick(&[3, history.len()]).min(history.len());
                let version = self.random.pick(&history[..depth]).version;
                writer.restore(version)?;
                assert_eq!(
                    shown(writer.table().scan().run()?),
                    shown(table.at(version)?.scan().run()?)
                );
            }
            _ => txn.alter_table("t", self.alteration(&table))?,
        }
        Ok(())
    }

    fn maintain(&mut self, warehouse: &Warehouse) {
        let vacuum = |hours: u32| {
            let options = VacuumOptions { retain: Some(hours * HOUR), ..VacuumOptions::default() };
            warehouse.vacuum("t", options).unwrap();
        };
        match self.random.below(14) {
            0 | 1 => compact(warehouse, "t", CompactionKind::Minor),
            2..=4 => compact(warehouse, "t", CompactionKind::Major),
            5 | 6 => warehouse.maintain().unwrap(),
            7 | 8 => vacuum(self.random.pick(&[0, 3, 3, 6, 6])),
            _ => {}
        }
    }

    fn check(&mut self, warehouse: &Warehouse) {
        let table = warehouse.snapshot().unwrap().table("t").unwrap();
        let retained: Vec<_> =
            table.history().unwrap().iter().rev().map(|entry| entry.version).collect();
        for (version, (schema, rows)) in &self.seen {
            match table.at(*version) {
                Ok(old) => {
                    let found = (&old.schema(), &shown(old.scan().run().unwrap()));
                    assert_eq!(found, (schema, rows), "at {version}");
                    let count = old.statistics().unwrap().row_count;
                    assert!(count.is_none_or(|count| count == rows.len() as u64), "at {version}");
                }
                Err(error) => assert!(
                    matches!(error, Error::HistoryExpired(_)) && *version < retained[0],
                    "{error}"
                ),
            }
        }
        let mut ends = [self.random.pick(&retained), self.random.pick(&retained)];
        ends.sort();
        for [from, to] in [ends, [retained[0], table.version()]] {
            replay(&table.at(from).unwrap(), &table.at(to).unwrap());
        }
        assert_sound(warehouse);
    }
}

/// Applies the feed to the rows of `first`, in its order, and expects the rows of `last`.
fn replay(first: &Table, last: &Table) {
    // A column that the first version lacks is known only from the feed, so it is compared only if that starts empty.
    let is_empty = shown(first.scan().run().unwrap()).is_empty();
    let shared = last.definition().columns().enumerate().filter_map(|(position, column)| {
        let old = first.definition().columns().find(|old| old.id == column.id);
        (old.is_some() || is_empty)
            .then(|| (position, &column.name, old.map_or("k", |old| &old.name)))
    });
    let (mut positions, names, old_names): (Vec<_>, Vec<_>, Vec<_>) = shared.collect();
    let mut rows = BTreeMap::<String, usize>::new();
    for row in shown(first.scan().columns(old_names).run().unwrap()) {
        *rows.entry(row).or_default() += 1;
    }
    let width = last.schema().fields().len();
    positions.extend([width, width + 1]);
    let feed = last.changes(first.version()).unwrap().run().unwrap();
    let (mut previous, mut unpaired) = (first.version().0 + 1, 0);
    for change in shown_in_order(feed.map(|batch| Ok(batch?.project(&positions)?))) {
        let (rest, version) = change.rsplit_once('|').unwrap();
        let ((row, kind), version) = (rest.rsplit_once('|').unwrap(), version.parse().unwrap());
        assert!(version == previous || version > previous && unpaired == 0, "{change}");
        previous = version;
        unpaired += i64::from(kind == "update_preimage") - i64::from(kind == "update_postimage");
        let count = rows.entry(row.into()).or_default();
        match kind {
            "insert" | "update_postimage" => *count += 1,
            _ => *count = count.checked_sub(1).unwrap_or_else(|| panic!("no such row: {change}")),
        }
    }
    let rebuilt: Vec<_> = rows.into_iter().flat_map(|(row, count)| vec![row; count]).collect();
    assert_eq!((unpaired, rebuilt), (0, shown(last.scan().columns(names).run().unwrap())));
}

fn run(random: &mut Generator) {
    let (_directory, warehouse, clock) = on_disk_with_clock();
    let columns =
        [("k", Type::BigInt), ("v", Type::BigInt), ("c0", Type::Int), ("p", Type::BigInt)];
    let mut definition = TableDefinition::new(columns.map(|(name, of)| Column::new(name, of)))
        .with_property("skep.history.retention", random.pick(&["7 days", "8 hours"]));
    if random.below(3) > 0 {
        definition = definition.with_primary_key(["k"]).unwrap();
    }
    if random.below(2) == 0 {
        definition = definition.partitioned_by(["p"]).unwrap();
    }
    create(&warehouse, "t", definition);
    let mut run = Run { random, next_key: 0, next_column: 0, seen: BTreeMap::new() };
    for step in 1..=18 {
        clock.advance(HOUR);
        let statements = run.random.pick(&[1, 1, 1, 2, 4]);
        let version =
            warehouse.transact(|txn| (0..statements).try_for_each(|_| run.write(txn))).unwrap();
        let schema = warehouse.snapshot().unwrap().table("t").unwrap().schema();
        run.seen.insert(version, (schema, shown_table(&warehouse, "t")));
        run.maintain(&warehouse);
        if step % 9 == 0 {
            run.check(&warehouse);
        }
    }
}

proptest! {
    #![proptest_config(config(10))]

    #[test]
    fn retained_versions_read_as_they_did_and_the_feed_rebuilds_them(mut random in generator()) {
        run(&mut random);
    }
}

//! Calls that touch one partition, column or table, among ten and among very many.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use skep::{Column, CompactionKind, Predicate, Result, TableDefinition, Type, Warehouse, col};

use crate::measure::{Times, compare};
use crate::site::Site;
use crate::{Outcome, data};

const FEW: u64 = 10;
const ROWS_EACH: u64 = 10;
const WIDE_TABLE_ROWS: u64 = 20_000;
const ROUNDS: u64 = 10;
const CALLS_IN_A_ROUND: u64 = 5;

/// A timed call, given a number that differs each time.
type Call<'a> = (&'a str, &'a dyn Fn(&Warehouse, u64) -> Result<()>);

fn integers(
    columns: &[(&str, &dyn Fn(u64) -> u64)],
    rows: std::ops::Range<u64>,
) -> Result<RecordBatch> {
    let columns = columns.iter().map(|(name, value)| {
        let values = rows.clone().map(|row| value(row) as i64);
        (name, Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)
    });
    Ok(RecordBatch::try_from_iter(columns)?)
}

fn definition(names: impl IntoIterator<Item = impl Into<String>>) -> TableDefinition {
    TableDefinition::new(names.into_iter().map(|name| Column::new(name, Type::BigInt)))
}

fn read(warehouse: &Warehouse, table: &str, filter: Predicate, row_count: u64) -> Result<()> {
    let scan = warehouse.snapshot()?.table(table)?.scan().columns(["k", "v"]).filter(filter);
    assert_eq!(data::count_rows(scan.run()?)?, row_count);
    Ok(())
}

fn upsert(warehouse: &Warehouse, table: &str, rows: RecordBatch) -> Result<()> {
    warehouse.transact(|txn| txn.table(table)?.upsert(rows.clone())).map(drop)
}

/// Opens each of the two warehouses in turn, makes the calls, and closes it.
fn race(
    site: &Site,
    what: &str,
    many: u64,
    fill: impl Fn(&Warehouse, u64) -> Result<()>,
    calls: &[Call<'_>],
) -> Outcome {
    let prepare = |count: u64| {
        site.warehouse(&format!("{what}-{count}"), |path: &Path| {
            let warehouse = Warehouse::open(path)?;
            fill(&warehouse, count)?;
            Ok(warehouse.close()?)
        })
    };
    let paths: [PathBuf; 2] = [prepare(FEW)?, prepare(many)?];
    let [mut opens, mut closes] = <[[Times; 2]; 2]>::default();
    let mut times: Vec<[Times; 2]> = calls.iter().map(|_| Default::default()).collect();
    for (round, side) in (0..ROUNDS).flat_map(|round| [(round, 0), (round, 1)]) {
        let open = || {
            Warehouse::open(&paths[side])
                .and_then(|opened| calls[0].1(&opened, round).map(|()| opened))
        };
        let warehouse = opens[side].take(open)?;
        for number in round * CALLS_IN_A_ROUND..(round + 1) * CALLS_IN_A_ROUND {
            for ((_, call), times) in calls.iter().zip(&mut times) {
                times[side].take(|| call(&warehouse, number))?;
            }
        }
        closes[side].take(|| warehouse.close())?;
    }
    println!("{FEW} and {many} {what}");
    compare(&format!("  open, and {}", calls[0].0), &opens, 50, 2.0);
    calls
        .iter()
        .zip(&times)
        .for_each(|((label, _), times)| compare(&format!("  {label}"), times, 50, 2.0));
    compare("  close", &closes, 50, 2.0);
    Ok(())
}

pub fn partitions(site: &Site, count: u64) -> Outcome {
    let rows =
        |keys, v: u64| integers(&[("k", &|k| k), ("v", &|_| v), ("p", &|k| k / ROWS_EACH)], keys);
    let fill = |warehouse: &Warehouse, count| {
        let definition =
            definition(["k", "v", "p"]).with_primary_key(["k"])?.partitioned_by(["p"])?;
        warehouse.transact(|txn| txn.create_table("t", definition.clone()))?;
        upsert(warehouse, "t", rows(0..count * ROWS_EACH, 0)?)
    };
    let (partition, key) = (|n| col("p").eq((n % FEW) as i64), |n| n % FEW * ROWS_EACH);
    let calls: [Call<'_>; 5] = [
        ("scan a partition", &|warehouse, n| read(warehouse, "t", partition(n), ROWS_EACH)),
        ("scan a range of two", &|warehouse, _| {
            read(warehouse, "t", col("p").between(3, 4), 2 * ROWS_EACH)
        }),
        ("look up a key", &|warehouse, n| read(warehouse, "t", col("k").eq(key(n) as i64), 1)),
        ("upsert a row", &|warehouse, n| upsert(warehouse, "t", rows(key(n)..key(n) + 1, n)?)),
        ("compact a partition", &|warehouse, n| {
            warehouse.compact("t", CompactionKind::Major, &partition(n))
        }),
    ];
    race(site, "partitions", count, fill, &calls)
}

pub fn columns(site: &Site, count: u64) -> Outcome {
    let fill = |warehouse: &Warehouse, count| {
        let names: Vec<_> = ["k".into(), "v".into()]
            .into_iter()
            .chain((2..count).map(|n| format!("c{n}")))
            .collect();
        let value: &dyn Fn(u64) -> u64 = &|k| k;
        let columns: Vec<_> = names.iter().map(|name| (name.as_str(), value)).collect();
        let definition = definition(&names).with_primary_key(["k"])?;
        warehouse.transact(|txn| txn.create_table("t", definition.clone()))?;
        upsert(warehouse, "t", integers(&columns, 0..WIDE_TABLE_ROWS)?)
    };
    let calls: [Call<'_>; 3] = [
        ("scan two columns", &|warehouse, _| {
            read(warehouse, "t", col("v").gt_eq(0), WIDE_TABLE_ROWS)
        }),
        ("look up two columns", &|warehouse, n| read(warehouse, "t", col("k").eq(n as i64), 1)),
        ("delete no row", &|warehouse, _| {
            warehouse.transact(|txn| txn.table("t")?.delete(col("v").lt(0))).map(drop)
        }),
    ];
    race(site, "columns", count, fill, &calls)
}

pub fn tables(site: &Site, count: u64) -> Outcome {
    let rows = |v: u64| integers(&[("k", &|k| k), ("v", &|_| v)], 0..ROWS_EACH);
    let create = |warehouse: &Warehouse, name: &str| {
        let definition = definition(["k", "v"]).with_primary_key(["k"])?;
        warehouse.transact(|txn| txn.create_table(name, definition.clone())).map(drop)
    };
    let fill = |warehouse: &Warehouse, count| {
        let mut names = (0..count).map(|n| format!("t{n}"));
        names.try_for_each(|name| create(warehouse, &name).and(upsert(warehouse, &name, rows(0)?)))
    };
    let calls: [Call<'_>; 4] = [
        ("scan a table", &|warehouse, _| read(warehouse, "t1", Predicate::TRUE, ROWS_EACH)),
        ("upsert into one", &|warehouse, n| upsert(warehouse, "t2", rows(n)?)),
        ("the same, in BEGIN and COMMIT", &|warehouse, n| {
            let mut txn = warehouse.begin()?;
            txn.table("t2")?.upsert(rows(n)?)?;
            txn.commit().map(drop)
        }),
        ("create and drop one", &|warehouse, _| {
            create(warehouse, "new")?;
            warehouse.transact(|txn| txn.drop_table("new")).map(drop)
        }),
    ];
    race(site, "tables", count, fill, &calls)
}

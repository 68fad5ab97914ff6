//! The main job on TPC-H lineitem. The race in `benches/` times the same steps from Python, beside the peers.

use std::path::Path;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use skep::arrow::array::{AsArray, RecordBatch, UInt32Array};
use skep::arrow::compute::{concat_batches, take_record_batch};
use skep::arrow::datatypes::Int64Type;
use skep::{Batches, CompactionKind, Predicate, Scan, TableDefinition, Warehouse, col, conform};

use crate::measure::{Times, timed};
use crate::{Outcome, data};

const REPEATS: usize = 5;

pub fn run(path: &Path) -> Outcome {
    let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(path)?)?;
    let definition = TableDefinition::from_arrow(reader.schema())?;
    let fit = |batch: RecordBatch| {
        let columns = batch
            .columns()
            .iter()
            .zip(definition.columns())
            .map(|(values, column)| conform(values, &column.data_type));
        Ok(RecordBatch::try_new(definition.schema(), columns.collect::<skep::Result<_>>()?)?)
    };
    let rows = reader
        .with_batch_size(1 << 17)
        .build()?
        .map(|batch| fit(batch?))
        .collect::<Outcome<Vec<_>>>()?;
    let row_count: usize = rows.iter().map(RecordBatch::num_rows).sum();

    let directory = tempfile::tempdir()?;
    let warehouse = Warehouse::open(directory.path())?;
    let layouts = [
        ("load", definition.clone()),
        ("load into 16 buckets", definition.clone().bucketed_by(["l_orderkey"], 16)?),
        ("load into 7 partitions", definition.clone().partitioned_by(["l_shipmode"])?),
        (
            "load with a primary key",
            definition.clone().with_primary_key(["l_orderkey", "l_linenumber"])?,
        ),
    ];
    for (number, (label, layout)) in layouts.into_iter().enumerate() {
        warehouse.transact(|txn| {
            if number > 0 {
                txn.drop_table("t")?;
            }
            txn.create_table("t", layout.clone())
        })?;
        timed(label, || warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())))?;
    }

    let read = |label: &str, narrow: &dyn Fn(Scan) -> Scan| -> Outcome<usize> {
        let (mut times, mut found) = (Times::default(), 0);
        for _ in 0..REPEATS {
            let batches = times.take(|| {
                narrow(warehouse.snapshot()?.table("t")?.scan())
                    .run()?
                    .collect::<skep::Result<Vec<_>>>()
            })?;
            found = batches.iter().map(RecordBatch::num_rows).sum();
        }
        times.print(label);
        Ok(found)
    };
    assert_eq!(read("scan", &|scan| scan)?, row_count);
    let year = col("l_shipdate").between("1994-01-01", "1994-12-31");
    let columns = ["l_quantity", "l_extendedprice", "l_discount"];
    assert_eq!(
        read("three columns of one year", &|scan| scan.columns(columns).filter(year.clone()))?,
        matching(&rows, &year)?
    );
    let order = col("l_orderkey")
        .eq(rows[rows.len() / 2]["l_orderkey"].as_primitive::<Int64Type>().value(0));
    assert_eq!(read("one order", &|scan| scan.filter(order.clone()))?, matching(&rows, &order)?);

    for (label, count, repeats) in [
        ("upsert of 100 scattered rows", 100, 20),
        ("upsert of a scattered 1%", row_count / 100, 1),
    ] {
        let mut times = Times::default();
        for repeat in 0..repeats {
            let changes = scattered(&rows, row_count / count, repeat)?;
            let upsert = || {
                warehouse.transact_with(Default::default(), |txn| {
                    txn.table("t")?.upsert(changes.clone())
                })
            };
            assert_eq!(
                times.take(upsert)?.value.map(|counts| counts.updated),
                Some(changes.num_rows() as u64)
            );
        }
        times.print(label);
    }
    let doomed = col("l_suppkey").lt_eq(100);
    timed("delete of a scattered 1%", || {
        warehouse.transact(|txn| txn.table("t")?.delete(doomed.clone()))
    })?;
    let live_count = row_count - matching(&rows, &doomed)?;
    assert_eq!(read("scan after those", &|scan| scan)?, live_count);
    timed("major compaction", || warehouse.compact("t", CompactionKind::Major, &Predicate::TRUE))?;
    assert_eq!(read("scan after that", &|scan| scan)?, live_count);
    Ok(warehouse.close()?)
}

fn matching(rows: &[RecordBatch], predicate: &Predicate) -> Outcome<usize> {
    let bound = predicate.bind(&skep::fields_from_arrow(rows[0].schema_ref())?)?;
    let filtered: Vec<_> = rows.iter().map(|batch| bound.filter(batch)).collect();
    Ok(data::count_rows(Batches::new(rows[0].schema(), filtered))? as usize)
}

/// About one row in `stride`, and other rows for each `seed`.
fn scattered(rows: &[RecordBatch], stride: usize, seed: u64) -> Outcome<RecordBatch> {
    let mut next = (data::scramble(seed) % stride as u64) as usize;
    let mut picked = Vec::new();
    for batch in rows {
        let picks = UInt32Array::from_iter_values(
            (next..batch.num_rows()).step_by(stride).map(|row| row as u32),
        );
        next = next + picks.len() * stride - batch.num_rows();
        picked.push(take_record_batch(batch, &picks)?);
    }
    Ok(concat_batches(rows[0].schema_ref(), &picked)?)
}

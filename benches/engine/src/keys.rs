//! A table whose primary key is random text.

use skep::arrow::array::AsArray;
use skep::arrow::datatypes::Int64Type;
use skep::{CompactionKind, Predicate, Warehouse, col};

use crate::measure::{Times, print_peak_memory, timed};
use crate::{Outcome, data};

const LOOKUPS: u64 = 2000;
const UPSERTS: u64 = 1000;

pub fn run(row_count: u64, memory_limit: usize) -> Outcome {
    let directory = tempfile::tempdir()?;
    let open = || Warehouse::builder().memory_limit(memory_limit).open(directory.path());
    let warehouse = open()?;
    warehouse
        .transact(|txn| txn.create_table("t", data::definition()?.with_primary_key(["id"])?))?;
    timed("load, generating the rows on the way", || {
        warehouse.transact(|txn| txn.table("t")?.insert(data::stream(row_count, 1, 0)?))
    })?;
    warehouse.close()?;

    let warehouse = open()?;
    look_up(&warehouse, row_count, "lookup of a whole row")?;
    let mut upserts = Times::default();
    for round in 0..UPSERTS {
        let stride = row_count / 100;
        let rows =
            data::rows((0..100).map(|n| n * stride + data::scramble(round * 100 + n) % stride), 1)?;
        let upsert = || {
            warehouse.transact_with(Default::default(), |txn| txn.table("t")?.upsert(rows.clone()))
        };
        assert_eq!(upserts.take(upsert)?.value.map(|counts| counts.updated), Some(100));
    }
    upserts.print("upsert of 100 rows");
    look_up(&warehouse, row_count, "lookup after those")?;

    timed("upsert of 10% of the rows", || {
        warehouse.transact(|txn| txn.table("t")?.upsert(data::stream(row_count, 10, 2)?))
    })?;
    timed("major compaction", || warehouse.compact("t", CompactionKind::Major, &Predicate::TRUE))?;
    look_up(&warehouse, row_count, "lookup after that")?;
    assert_eq!(
        timed("streamed scan", || data::count_rows(
            warehouse.snapshot()?.table("t")?.scan().run()?
        ))?,
        row_count
    );
    print_peak_memory();
    Ok(warehouse.close()?)
}

fn look_up(warehouse: &Warehouse, row_count: u64, label: &str) -> Outcome {
    let mut times = Times::default();
    for number in (0..LOOKUPS).map(|n| data::scramble(!n) % row_count) {
        let filter = col("id").eq(data::key(number));
        let row = times
            .take(|| warehouse.snapshot()?.table("t")?.scan().filter(filter).run()?.concat())?;
        assert_eq!(row["number"].as_primitive::<Int64Type>().values(), &[number as i64]);
    }
    times.print(label);
    Ok(())
}

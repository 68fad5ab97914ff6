//! A table whose primary key is random text.

use std::path::Path;

use skep::arrow::array::AsArray;
use skep::arrow::datatypes::Int64Type;
use skep::{CompactionKind, Predicate, Warehouse, col};

use crate::measure::{Times, compare, print_peak_memory, print_ratio, timed};
use crate::site::Site;
use crate::{Outcome, data};

const LOOKUPS: u64 = 2000;
const UPSERTS: u64 = 600;
const CALLS_IN_A_TURN: u64 = 100;

fn open(path: &Path, memory_limit: usize) -> skep::Result<Warehouse> {
    Warehouse::builder().memory_limit(memory_limit).open(path)
}

fn loaded(site: &Site, row_count: u64, memory_limit: usize) -> Outcome<Warehouse> {
    let path = site.warehouse(&format!("keys-{row_count}"), |path| {
        let warehouse = open(path, memory_limit)?;
        warehouse
            .transact(|txn| txn.create_table("t", data::definition()?.with_primary_key(["id"])?))?;
        timed("load, generating the rows on the way", || {
            warehouse.transact(|txn| txn.table("t")?.insert(data::stream(row_count, 1, 0)?))
        })?;
        print_peak_memory();
        Ok(warehouse.close()?)
    })?;
    Ok(open(&path, memory_limit)?)
}

/// Work on the whole of a table.
pub fn bulk(site: &Site, row_count: u64, memory_limit: usize) -> Outcome {
    let warehouse = loaded(site, row_count, memory_limit)?;
    timed("upsert of 10% of the rows", || {
        warehouse.transact(|txn| txn.table("t")?.upsert(data::stream(row_count, 10, 2)?))
    })?;
    timed("major compaction", || warehouse.compact("t", CompactionKind::Major, &Predicate::TRUE))?;
    let scan = || data::count_rows(warehouse.snapshot()?.table("t")?.scan().run()?);
    assert_eq!(timed("streamed scan", scan)?, row_count);
    print_peak_memory();
    Ok(warehouse.close()?)
}

/// Lookups and small upserts in a table, and in one with ten times the rows. The two take turns.
pub fn points(site: &Site, row_count: u64, memory_limit: usize) -> Outcome {
    let row_counts = [row_count, 10 * row_count];
    let warehouses =
        [loaded(site, row_counts[0], memory_limit)?, loaded(site, row_counts[1], memory_limit)?];
    let [mut lookups, mut upserts, mut later_lookups] = <[[Times; 2]; 3]>::default();
    let take_turns = |count: u64, times: &mut [Times; 2], call: Call| {
        let turns = (0..count / CALLS_IN_A_TURN).flat_map(|turn| [(turn, 0), (turn, 1)]);
        for (turn, side) in turns {
            for number in turn * CALLS_IN_A_TURN..(turn + 1) * CALLS_IN_A_TURN {
                call(&warehouses[side], row_counts[side], number, &mut times[side])?;
            }
        }
        Outcome::Ok(())
    };
    take_turns(LOOKUPS, &mut lookups, look_up)?;
    take_turns(UPSERTS, &mut upserts, upsert)?;
    take_turns(LOOKUPS, &mut later_lookups, look_up)?;
    for (label, times) in [
        ("lookup", lookups),
        ("upsert of 100 rows", upserts),
        ("lookup after those", later_lookups),
    ] {
        let [small, large] = times.each_ref().map(Times::mean);
        print_ratio(
            &format!("{label}, means {small:.1?} and {large:.1?}"),
            large.div_duration_f64(small),
            2.0,
        );
        compare("  medians", &times, 50, 2.0);
    }
    Ok(warehouses.iter().try_for_each(Warehouse::close)?)
}

/// One timed call, given the table's number of rows and the number of the call.
type Call = fn(&Warehouse, u64, u64, &mut Times) -> Outcome;

fn look_up(warehouse: &Warehouse, row_count: u64, call: u64, times: &mut Times) -> Outcome {
    let number = data::scramble(!call ^ warehouse.version()?.0 << 32) % row_count;
    let filter = col("id").eq(data::key(number));
    let row =
        times.take(|| warehouse.snapshot()?.table("t")?.scan().filter(filter).run()?.concat())?;
    assert_eq!(row["number"].as_primitive::<Int64Type>().values(), &[number as i64]);
    assert_eq!(row["id"].as_string::<i32>().value(0), data::key(number));
    Ok(())
}

fn upsert(warehouse: &Warehouse, row_count: u64, _: u64, times: &mut Times) -> Outcome {
    let (stride, seed) = (row_count / 100, warehouse.version()?.0 * 100);
    let rows = data::rows((0..100).map(|n| n * stride + data::scramble(seed + n) % stride), 1)?;
    let upsert =
        || warehouse.transact_with(Default::default(), |txn| txn.table("t")?.upsert(rows.clone()));
    assert_eq!(times.take(upsert)?.value.map(|counts| counts.updated), Some(100));
    Ok(())
}

//! What a small durable commit costs.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use skep::{Result, TableDefinition, Warehouse};

use crate::measure::Times;
use crate::{Outcome, data};

const ROUNDS: u64 = 10;
const COMMITS_PER_ROUND: u64 = 300;
const WRITERS: u64 = 8;
const SHARED_COMMITS: u64 = 8000;

/// A table's label, what makes its rows, and its key.
type Shape<Numbers, Rows> = (&'static str, fn(Numbers) -> Rows, &'static [&'static str]);

/// Each round opens its database anew, so a young log counts as it does for a short job.
pub fn run() -> Outcome {
    let directory = tempfile::tempdir()?;
    let tables: [Shape<_, _>; 4] = [
        ("5 columns", |numbers| data::rows(numbers, 0), &[]),
        ("5 columns, with a random key", |numbers| data::rows(numbers, 0), &["id"]),
        ("16 columns", data::wide_rows, &[]),
        ("16 columns, with an ascending key", data::wide_rows, &["c0", "c1"]),
    ];
    let (mut sqlite, mut times) = (Times::default(), <[Times; 4]>::default());
    // They take turns, so that a slow spell of the disk falls on all.
    for round in 0..ROUNDS {
        let commits = round * COMMITS_PER_ROUND..(round + 1) * COMMITS_PER_ROUND;
        let bare = rusqlite::Connection::open(directory.path().join("bare.db"))?;
        bare.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE IF NOT EXISTS t (n INTEGER)",
        )?;
        for n in commits.clone() {
            sqlite.take(|| bare.prepare_cached("INSERT INTO t VALUES (?)")?.execute([n]))?;
        }
        for ((label, rows, key), times) in tables.iter().zip(&mut times) {
            let warehouse = Warehouse::open(directory.path().join(label))?;
            if round == 0 {
                let mut definition = TableDefinition::from_arrow(&rows(0..0)?.schema())?;
                if !key.is_empty() {
                    definition = definition.with_primary_key(*key)?;
                }
                warehouse.transact(|txn| txn.create_table("t", definition.clone()))?;
            }
            for n in commits.clone() {
                let rows = rows(n * 10..n * 10 + 10)?;
                times.take(|| warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())))?;
            }
            let stored = data::count_rows(warehouse.snapshot()?.table("t")?.scan().run()?)?;
            assert_eq!(stored, commits.end * 10);
        }
    }
    sqlite.print("bare synced SQLite commit");
    tables
        .iter()
        .zip(&times)
        .for_each(|((label, ..), times)| times.print(&format!("10 rows of {label}")));
    Ok(())
}

pub fn writers() -> Outcome {
    throughput("one process", |path| run_processes(path, 1))?;
    throughput("8 processes", |path| run_processes(path, WRITERS))?;
    throughput("8 threads", |path| {
        let warehouse = &Warehouse::open(path)?;
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..WRITERS)
                .map(|n| scope.spawn(move || commit(warehouse, n, SHARED_COMMITS / WRITERS)))
                .collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked"))
        })?;
        Ok(warehouse.close()?)
    })
}

fn throughput(label: &str, write: impl FnOnce(&Path) -> Outcome) -> Outcome {
    let directory = tempfile::tempdir()?;
    Warehouse::open(directory.path())?
        .transact(|txn| txn.create_table("t", data::definition()?.with_primary_key(["id"])?))?;
    let started = Instant::now();
    write(directory.path())?;
    let rate = SHARED_COMMITS as f64 / started.elapsed().as_secs_f64();
    assert_eq!(
        data::count_rows(Warehouse::open(directory.path())?.snapshot()?.table("t")?.scan().run()?)?,
        SHARED_COMMITS * 10
    );
    println!("{:<44} {rate:>9.0} a second", format!("keyed commits, {label}"));
    Ok(())
}

fn run_processes(warehouse: &Path, count: u64) -> Outcome {
    let start = |number: u64| {
        let arguments = [number, SHARED_COMMITS / count].map(|n| n.to_string());
        Command::new(std::env::current_exe()?)
            .arg("committer")
            .arg(warehouse)
            .args(arguments)
            .spawn()
    };
    for mut child in (0..count).map(start).collect::<std::io::Result<Vec<_>>>()? {
        assert!(child.wait()?.success());
    }
    Ok(())
}

pub fn run_process(path: &Path, number: u64, commit_count: u64) -> Outcome {
    let warehouse = Warehouse::open(path)?;
    commit(&warehouse, number, commit_count)?;
    Ok(warehouse.close()?)
}

/// Each writer has rows of its own, so a second attempt would be a false conflict.
fn commit(warehouse: &Warehouse, number: u64, commit_count: u64) -> Result<()> {
    for n in number * commit_count..(number + 1) * commit_count {
        let mut rows = Some(data::rows(n * 10..n * 10 + 10, 0)?);
        warehouse.transact(|txn| txn.table("t")?.insert(rows.take().expect("no conflict")))?;
    }
    Ok(())
}

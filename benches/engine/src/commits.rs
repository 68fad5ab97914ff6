//! What a small durable commit costs.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use skep::{Result, Warehouse};

use crate::measure::Times;
use crate::{Outcome, data};

const ROUNDS: u64 = 10;
const COMMITS_PER_ROUND: u64 = 300;
const WRITERS: u64 = 8;
const SHARED_COMMITS: u64 = 8000;

pub fn run() -> Outcome {
    let directory = tempfile::tempdir()?;
    let bare = rusqlite::Connection::open(directory.path().join("bare.db"))?;
    bare.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (n INTEGER)",
    )?;
    let warehouse = Warehouse::open(directory.path().join("warehouse"))?;
    warehouse.transact(|txn| {
        txn.create_table("plain", data::definition()?)?;
        txn.create_table("keyed", data::definition()?.with_primary_key(["id"])?)
    })?;

    // The three take turns, so that a slow spell of the disk falls on all.
    let [mut sqlite, mut plain, mut keyed] = [(); 3].map(|()| Times::default());
    for round in 0..ROUNDS {
        let commits = round * COMMITS_PER_ROUND..(round + 1) * COMMITS_PER_ROUND;
        for n in commits.clone() {
            sqlite.take(|| bare.prepare_cached("INSERT INTO t VALUES (?)")?.execute([n]))?;
        }
        for (table, times) in [("plain", &mut plain), ("keyed", &mut keyed)] {
            for n in commits.clone() {
                let rows = data::rows(n * 10..n * 10 + 10, 0)?;
                times.take(|| warehouse.transact(|txn| txn.table(table)?.insert(rows.clone())))?;
            }
        }
    }
    sqlite.print("bare synced SQLite commit");
    for (table, label, times) in
        [("plain", "10-row commit", plain), ("keyed", "10-row commit with a primary key", keyed)]
    {
        assert_eq!(
            data::count_rows(warehouse.snapshot()?.table(table)?.scan().run()?)?,
            ROUNDS * COMMITS_PER_ROUND * 10
        );
        times.print(label);
        println!(
            "{:<44} {:>8.2}x",
            "  against SQLite",
            times.mean().div_duration_f64(sqlite.mean())
        );
    }
    warehouse.close()?;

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

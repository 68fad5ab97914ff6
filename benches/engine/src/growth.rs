//! Tables that are left to look after themselves.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use skep::{CompactionKind, JobState, Predicate, Result, Warehouse, col};

use crate::measure::{Times, compare, print_ratio, timed};
use crate::site::Site;
use crate::{Outcome, data};

const ROWS_PER_COMMIT: u64 = 10;
const ROUNDS: u64 = 20;

fn loaded(path: &Path, row_count: u64) -> Outcome<Warehouse> {
    let warehouse = Warehouse::open(path)?;
    warehouse.transact(|txn| {
        txn.create_table("t", data::definition()?.with_primary_key(["id"])?)?;
        txn.table("t")?.insert(data::stream(row_count, 1, 0)?)
    })?;
    Ok(warehouse)
}

/// Updates a few rows anywhere in the table.
fn upsert(warehouse: &Warehouse, row_count: u64, times: &mut Times) -> Result<()> {
    let number = warehouse.version()?.0;
    let picks =
        (0..ROWS_PER_COMMIT).map(|n| data::scramble(number * ROWS_PER_COMMIT + n) % row_count);
    let rows = data::rows(picks, number as i64)?;
    times.take(|| warehouse.transact(|txn| txn.table("t")?.upsert(rows.clone()))).map(drop)
}

fn scan(warehouse: &Warehouse) -> Result<u64> {
    data::count_rows(warehouse.snapshot()?.table("t")?.scan().run()?)
}

/// The bytes of all files below `path`, and the number of directories.
fn disk_use(path: &Path) -> std::io::Result<(u64, u64)> {
    std::fs::read_dir(path)?.try_fold((0, 0), |(bytes, directories), entry| {
        let entry = entry?;
        Ok(match entry.metadata()? {
            file if file.is_file() => (bytes + file.len(), directories),
            _ => {
                disk_use(&entry.path()).map(|below| (bytes + below.0, directories + below.1 + 1))?
            }
        })
    })
}

/// A table after many small upserts, beside one after 100.
pub fn commits(site: &Site, row_count: u64, commit_count: u64) -> Outcome {
    let name = format!("upserts-{row_count}-{commit_count}");
    let aged = site.warehouse(&name, |path| age(path, row_count, commit_count))?;
    let young = tempfile::tempdir()?;
    age(young.path(), row_count, 100)?;
    let paths = [young.path().into(), aged];

    // Enough upserts to go from one major compaction to the next, so every phase is met.
    let (old, mut times) = (Warehouse::open(&paths[1])?, Times::default());
    // The upserts make the values less regular, so the measure is these very rows, compacted.
    let copy = tempfile::tempdir()?;
    old.replicate(copy.path(), Default::default())?;
    let compacted = Warehouse::open(copy.path())?;
    compacted.compact("t", CompactionKind::Major, &Predicate::TRUE)?;
    assert_eq!(scan(&compacted)?, row_count);
    let [mut amid, mut at_rest] = <[[Times; 2]; 2]>::default();
    let scan_both = |times: &mut [Times; 2]| -> Outcome {
        for (warehouse, times) in [&compacted, &old].into_iter().zip(times) {
            assert_eq!(times.take(|| scan(warehouse))?, row_count);
        }
        Ok(())
    };
    for _ in 0..ROUNDS {
        for _ in 0..row_count / 5 / ROWS_PER_COMMIT / ROUNDS {
            upsert(&old, row_count, &mut times)?;
        }
        scan_both(&mut amid)?;
        old.maintain()?;
        (0..3).try_for_each(|_| scan_both(&mut at_rest))?;
    }
    old.close()?;
    times.print(&format!("upsert of {ROWS_PER_COMMIT} of {row_count} rows"));
    compare("scan amid the upserts", &amid, 50, 1.3);
    compare("scan between them", &at_rest, 50, 1.3);
    compare_ages(&paths, |warehouse, times| upsert(warehouse, row_count, times))?;

    let mut first_scans = <[Times; 2]>::default();
    for (side, path) in
        [copy.path(), &paths[1]].into_iter().enumerate().cycle().take(2 * ROUNDS as usize)
    {
        let warehouse = Warehouse::open(path)?;
        assert_eq!(first_scans[side].take(|| scan(&warehouse))?, row_count);
    }
    compare("first scan of a process", &first_scans, 50, 1.3);
    Ok(())
}

/// Loads a table and upserts into it. Prints what that wrote, and how much of the disk it took.
fn age(path: &Path, row_count: u64, commit_count: u64) -> Outcome {
    let warehouse = loaded(path, row_count)?;
    let (live_bytes, mut most_bytes) = (warehouse.metrics().bytes_written as f64, 0);
    for number in 0..commit_count {
        upsert(&warehouse, row_count, &mut Times::default())?;
        if number % 500 == 0 {
            most_bytes = disk_use(path).map_or(most_bytes, |(bytes, _)| bytes.max(most_bytes));
        }
    }
    warehouse.close()?;
    if commit_count > 100 {
        let changed_bytes = live_bytes * (commit_count * ROWS_PER_COMMIT) as f64 / row_count as f64;
        let written = warehouse.metrics().bytes_written as f64 - live_bytes;
        print_ratio("bytes written to bytes changed", written / changed_bytes, 10.0);
        let allowed = 2.0 * live_bytes + changed_bytes;
        print_ratio("most disk use to twice live and changed", most_bytes as f64 / allowed, 1.0);
        print_ratio(
            "last disk use to twice live and changed",
            disk_use(path)?.0 as f64 / allowed,
            1.0,
        );
    }
    Ok(())
}

/// A table after many small inserts, beside one after 100.
pub fn appends(site: &Site, commit_count: u64) -> Outcome {
    let append = |warehouse: &Warehouse, times: &mut Times| {
        let number = warehouse.version()?.0;
        let rows = data::rows(number * ROWS_PER_COMMIT..(number + 1) * ROWS_PER_COMMIT, 0)?;
        times.take(|| warehouse.transact(|txn| txn.table("t")?.insert(rows.clone()))).map(drop)
    };
    let aged = |site: &Site, count: u64| {
        site.warehouse(&format!("inserts-{count}"), |path| {
            let warehouse = Warehouse::open(path)?;
            warehouse.transact(|txn| txn.create_table("t", data::definition()?))?;
            (0..count).try_for_each(|_| append(&warehouse, &mut Times::default()))?;
            Ok(warehouse.close()?)
        })
    };
    let afresh = Site::new(None)?;
    compare_ages(&[aged(&afresh, 100)?, aged(site, commit_count)?], append)
}

/// Opens a young warehouse and an old one in turn, plans scans of them, and commits to them.
fn compare_ages(
    paths: &[PathBuf; 2],
    commit: impl Fn(&Warehouse, &mut Times) -> Result<()>,
) -> Outcome {
    let [mut opens, mut first_plans, mut plans, mut commits] =
        [(); 4].map(|()| [(); 2].map(|()| Times::default()));
    for _ in 0..ROUNDS {
        for (side, path) in paths.iter().enumerate() {
            let warehouse = opens[side].take(|| Warehouse::open(path))?;
            let plan = || warehouse.snapshot()?.table("t")?.scan().splits();
            first_plans[side].take(plan)?;
            plans[side].take(plan)?;
            (0..20).try_for_each(|_| commit(&warehouse, &mut commits[side]))?;
            warehouse.close()?;
        }
    }
    compare("open", &opens, 50, 1.5);
    compare("first plan", &first_plans, 50, 1.5);
    compare("later plan", &plans, 50, 1.5);
    compare("commit", &commits, 50, 1.5);
    Ok(())
}

/// Commits to a table while it gets a new base: unasked, and then on request.
pub fn latency(row_count: u64) -> Outcome {
    let directory = tempfile::tempdir()?;
    let warehouse = &loaded(directory.path(), row_count)?;
    let (mut next, first_live) = (row_count, |share: f64| (row_count as f64 * share) as i64);
    let mut commit = |times: &mut Times| {
        next += ROWS_PER_COMMIT;
        let rows = data::rows(next..next + ROWS_PER_COMMIT, 0)?;
        times.take(|| warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())))
    };
    let mut times = [(); 2].map(|()| Times::default());
    for _ in 0..5000 {
        commit(&mut times[0])?;
    }
    let delete =
        |filter: Predicate| warehouse.transact(|txn| txn.table("t")?.delete(filter.clone()));
    let major = || -> Result<_> {
        let jobs = warehouse.compactions()?;
        Ok(jobs.iter().find(|job| job.kind == CompactionKind::Major).map(|job| job.state))
    };
    delete(col("status").eq("new").or(col("number").lt(first_live(0.1))))?;
    let deadline = Instant::now() + Duration::from_secs(60);
    while major()?.is_none() {
        assert!(Instant::now() < deadline, "no major compaction began");
        std::thread::sleep(Duration::from_millis(1));
    }
    while major()? == Some(JobState::Working) {
        (0..20).try_for_each(|_| commit(&mut times[1]).map(drop))?;
    }
    times[0].print("commit");
    times[1].print("commit during an automatic major");
    compare("p99", &times, 99, 3.0);

    delete(col("amount").lt(20.0))?;
    times[1] = Times::default();
    std::thread::scope(|scope| {
        let compaction =
            scope.spawn(|| warehouse.compact("t", CompactionKind::Major, &Predicate::TRUE));
        while !compaction.is_finished() {
            commit(&mut times[1])?;
        }
        compaction.join().expect("the compaction panicked")
    })?;
    times[1].print("commit during a requested major");
    compare("p99", &times, 99, 3.0);
    Ok(warehouse.close()?)
}

/// Processes that each commit once.
pub fn processes(count: u64) -> Outcome {
    let directory = tempfile::tempdir()?;
    loaded(directory.path(), 0)?.close()?;
    let (mut times, mut most) = (Times::default(), 0);
    for number in 0..count {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("committer").arg(directory.path()).args([&number.to_string(), "1"]);
        assert!(times.take(|| command.status())?.success());
        most = most.max(disk_use(directory.path())?.1);
    }
    times.print("a process that commits once");
    println!(
        "{:<44} {:>9} (at most {most} on the way; target below 30)",
        "directories left",
        disk_use(directory.path())?.1
    );
    assert_eq!(timed("open and scan", || scan(&Warehouse::open(directory.path())?))?, count * 10);
    Ok(())
}

use std::cell::RefCell;
use std::rc::Rc;

use rusqlite::{Connection, OpenFlags};

use super::*;
use crate::{Host, Storage, write_file};

fn contents(disk: &SimulatedDisk, path: &str) -> Option<Vec<u8>> {
    disk.process().open(Path::new(path)).ok().map(|file| file.read_all().unwrap())
}

/// What `look` finds after each of many power cuts that follow `work`.
fn outcomes<T: Ord>(
    work: impl Fn(&SimulatedProcess),
    look: impl Fn(&SimulatedDisk) -> T,
) -> BTreeSet<T> {
    let outcome = |seed| {
        let disk = SimulatedDisk::new(seed);
        work(&disk.process());
        disk.cut_power();
        look(&disk)
    };
    (0..300).map(outcome).collect()
}

#[test]
fn a_file_is_safe_only_once_it_and_every_name_above_it_are_synced() {
    let found = |directories: &[&str]| {
        let work = |process: &SimulatedProcess| {
            write_file(process, Path::new("/a/f"), b"x").unwrap();
            directories.iter().for_each(|path| process.sync_dir(Path::new(path)).unwrap());
        };
        outcomes(work, |disk| contents(disk, "/a/f"))
    };
    let kept = Some(b"x".to_vec());
    assert_eq!(found(&["/a", "/"]), [kept.clone()].into());
    assert_eq!(found(&["/a"]), [None, kept.clone()].into());
    assert_eq!(found(&["/"]), [None, kept].into());
}

#[test]
fn unsynced_writes_are_dropped_torn_and_reordered() {
    let work = |process: &SimulatedProcess| {
        let mut file = process.create(Path::new("/f")).unwrap();
        process.sync_dir(Path::new("/")).unwrap();
        file.write(&[1; 1024]).unwrap();
        file.write(&[2; 512]).unwrap();
    };
    let sectors = |disk: &SimulatedDisk| {
        contents(disk, "/f").unwrap().chunks(512).map(|sector| sector[0]).collect::<Vec<_>>()
    };
    let found = outcomes(work, sectors);
    for expected in [&[][..], &[1, 1], &[1, 1, 2], &[0, 0, 2], &[1, 0, 2]] {
        assert!(found.contains(expected), "{expected:?} is not among {found:?}");
    }
}

#[test]
fn unsynced_names_come_and_go_in_any_order_but_a_rename_is_whole() {
    let work = |process: &SimulatedProcess| {
        ["/a", "/b"].iter().for_each(|path| write_file(process, Path::new(path), b"").unwrap());
        process.sync_dir(Path::new("/")).unwrap();
        process.remove_file(Path::new("/a")).unwrap();
        process.rename(Path::new("/b"), Path::new("/c"), false).unwrap();
    };
    let names = |disk: &SimulatedDisk| {
        let entries = disk.process().list(Path::new("/")).unwrap();
        entries.into_iter().map(|entry| entry.name).collect::<String>()
    };
    assert_eq!(outcomes(work, names), ["ab", "ac", "b", "c"].map(String::from).into());
}

#[test]
fn a_second_sync_does_not_make_up_for_one_that_failed() {
    let work = |process: &SimulatedProcess| {
        process.disk.fail_after(2, Fault::ErrorOnce);
        write_file(process, Path::new("/f"), b"x").unwrap_err();
        process.sync_file(Path::new("/f")).unwrap();
        process.sync_dir(Path::new("/")).unwrap();
    };
    assert!(outcomes(work, |disk| contents(disk, "/f")).contains(&Some(Vec::new())));
}

#[test]
fn faults_last_as_long_as_they_say() {
    let (path, root) = (Path::new("/f"), Path::new("/"));
    for (fault, reads_fail, writes_fail) in
        [(Fault::ErrorOnce, false, false), (Fault::Errors, true, true), (Fault::Full, false, true)]
    {
        let disk = SimulatedDisk::new(1);
        let process = disk.process();
        disk.fail_after(1, fault);
        process.list(root).unwrap();
        process.create_dir(Path::new("/d")).unwrap_err();
        assert_eq!(process.list(root).is_err(), reads_fail);
        assert_eq!(write_file(&*process, path, b"x").is_err(), writes_fail);
        disk.repair();
        write_file(&*process, Path::new("/g"), b"x").unwrap();
    }
}

#[test]
fn a_dead_process_leaves_its_writes_and_loses_its_locks_and_sessions() {
    let (disk, root) = (SimulatedDisk::new(1), Path::new("/"));
    let (doomed, other) = (disk.process(), disk.process());
    let (_lock, session) = (doomed.try_lock(root, true).unwrap(), doomed.join(root, true).unwrap());
    let watcher = other.join(root, true).unwrap();
    doomed.create(Path::new("/f")).unwrap().write(b"x").unwrap();
    assert!(other.try_lock(root, false).unwrap().is_none());
    assert_eq!(watcher.others().unwrap(), [session.id()]);
    doomed.kill();
    assert!(doomed.list(root).is_err());
    assert!(other.try_lock(root, true).unwrap().is_some());
    assert_eq!(watcher.probe(session.id()).unwrap(), None);
    assert_eq!(contents(&disk, "/f").unwrap(), b"x");
}

#[test]
fn tasks_take_their_steps_in_the_order_that_they_are_resumed() {
    let mut random = Generator::new(1);
    for _ in 0..20 {
        let (disk, taken) = (SimulatedDisk::new(1), Rc::new(RefCell::new(Vec::new())));
        let task = |number| {
            let (process, taken) = (disk.process(), taken.clone());
            let mut task = Task::new(move || {
                for _ in 0..5 {
                    process.list(Path::new("/")).unwrap();
                    taken.borrow_mut().push(number);
                    // A task within a task returns to that one.
                    Task::new(|| FakeClock::default().sleep(Duration::ZERO)).finish();
                }
            });
            assert_eq!(task.resume(), Progress::Working);
            task
        };
        let (mut tasks, mut order) = ([0, 1, 2].map(task), Vec::new());
        while order.len() < 15 {
            let number = random.below(3);
            tasks[number].resume();
            order.extend((order.iter().filter(|n| **n == number).count() < 5).then_some(number));
        }
        assert_eq!(*taken.borrow(), order);
    }
}

fn connect(process: &SimulatedProcess, journal: &str) -> rusqlite::Result<Connection> {
    let file = process.sqlite_file(Path::new("/db"));
    let connection =
        Connection::open_with_flags_and_vfs(file.path, OpenFlags::default(), file.vfs.unwrap())?;
    connection
        .execute_batch(&format!("PRAGMA journal_mode = {journal}; PRAGMA synchronous = EXTRA"))?;
    Ok(connection)
}

#[test]
fn sqlite_on_the_simulated_disk_agrees_with_sqlite_in_memory_through_crashes() {
    const CREATE: &str = "CREATE TABLE t (k INTEGER PRIMARY KEY, v)";
    let rows = |connection: &Connection| -> Vec<(i64, Vec<u8>)> {
        let mut query = connection.prepare("SELECT * FROM t").unwrap();
        query.query_map((), |row| row.try_into()).unwrap().map(Result::unwrap).collect()
    };
    for seed in 0..40 {
        let (disk, mut random) = (SimulatedDisk::new(seed), Generator::new(seed));
        let (plain, journal) =
            (Connection::open_in_memory().unwrap(), random.pick(&["WAL", "WAL", "DELETE"]));
        plain.execute_batch(CREATE).unwrap();
        connect(&disk.process(), journal).unwrap().execute_batch(CREATE).unwrap();
        for _ in 0..5 {
            let process = disk.process();
            let connections = [(); 2].map(|()| connect(&process, journal).unwrap());
            disk.fail_after(random.below(200) as u64, Fault::PowerCut);
            let doubtful = loop {
                let (key, size) = (random.below(20), random.below(6000));
                let statement = match random.below(4) {
                    0 => format!("DELETE FROM t WHERE k < {key}"),
                    _ => format!(
                        "REPLACE INTO t VALUES ({key}, CAST(printf('%.{size}c', 'x') AS BLOB))"
                    ),
                };
                match connections[random.below(2)].execute_batch(&statement) {
                    Ok(()) => plain.execute_batch(&statement).unwrap(),
                    Err(_) => break statement,
                }
            };
            assert!(!process.is_alive());
            let found = rows(&connect(&disk.process(), journal).unwrap());
            if found != rows(&plain) {
                plain.execute_batch(&doubtful).unwrap();
            }
            assert_eq!(found, rows(&plain), "seed {seed}");
        }
    }
}

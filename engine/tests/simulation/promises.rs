//! Single schedules, each of which would break one promise.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};
use skep::storage::{Host, Storage};
use skep::testing::{Fault, Operation, Progress, SimulatedDisk, Step, Task};
use skep::*;

use crate::audit::{Depth, audit, files_under};
use crate::client::{Action, Client, Mode, WAREHOUSE, World, builder};
use crate::model::{Name::*, Statement::*};
use crate::scenes::*;
use crate::statements::{contents, execute};
use crate::support::{insert, pairs, pairs_table, read};

/// Enough for a power cut to have lost, and kept, what was not synced.
const SEEDS: std::ops::Range<u64> = 0..12;

fn open(disk: &SimulatedDisk) -> Warehouse {
    builder(disk.process()).open(WAREHOUSE).unwrap()
}

/// Runs `look` on what several power cuts would leave of `disk`.
fn after_power_cuts(disk: &SimulatedDisk, look: impl Fn(&SimulatedDisk)) {
    for disk in SEEDS.map(|seed| disk.copy(seed)) {
        disk.cut_power();
        look(&disk);
    }
}

/// Opens the catalog with no recovery but SQLite's.
fn with_catalog<T>(
    disk: &SimulatedDisk,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> T {
    let process = disk.process();
    let file = process.sqlite_file(&Path::new(WAREHOUSE).join("_skep/catalog.db"));
    let catalog =
        Connection::open_with_flags_and_vfs(file.path, OpenFlags::default(), file.vfs.unwrap());
    work(&catalog.unwrap()).unwrap()
}

fn count(disk: &SimulatedDisk, query: &str) -> i64 {
    with_catalog(disk, |catalog| catalog.query_row(query, (), |row| row.get(0)))
}

fn opened(world: &Rc<World>) -> Client {
    let mut client = world.client();
    client.warehouse().unwrap();
    client
}

/// The steps that a client which has the warehouse open takes for `action`.
fn steps(world: &World, action: &Action) -> Vec<Step> {
    let world = world.copy(0);
    let mut client = opened(&world);
    world.disk.record(|| client.must([action])).1
}

fn syncs_log(step: &Step) -> bool {
    step.operation == Operation::Sync && step.path.ends_with("catalog.db-wal")
}

/// Runs `action` into `fault` at the sync of its commit, while a bystander keeps the log from being
/// recovered. Gives both clients.
fn doubtful(world: &Rc<World>, action: &Action, fault: Fault) -> (Client, Client) {
    let at = steps(world, action).iter().rposition(syncs_log).unwrap();
    let (mut client, bystander) = (opened(world), opened(world));
    world.has_faults.set(true);
    world.disk.fail_after(at as u64, fault);
    let error = client.perform(action).unwrap_err();
    assert!(
        matches!(&error, Error::OutcomeUnknown(why) if why.contains("may or may not")),
        "{error}"
    );
    (client, bystander)
}

#[test]
fn a_power_cut_just_after_a_call_returns_loses_none_of_it() {
    let disk = SimulatedDisk::new(1);
    let warehouse = open(&disk);
    after_power_cuts(&disk, |disk| {
        _ = builder(disk.process()).read_only(true).open(WAREHOUSE).unwrap()
    });
    crate::support::create(&warehouse, "t", pairs_table());
    let mut rows = Vec::new();
    for count in [0, 1, crate::support::LARGE] {
        let new: Vec<_> = (0..count).map(|k| (k, count)).collect();
        insert(&warehouse, "t", new.clone());
        rows.extend(new);
        rows.sort_unstable();
        after_power_cuts(&disk, |disk| assert_eq!(read(&open(disk), "t"), rows));
    }
}

#[test]
fn a_commit_in_doubt_keeps_its_files_stops_its_handle_and_is_run_again_exactly_once() {
    let (before, mut outcomes) = (SimulatedDisk::new(0), Vec::new());
    crate::support::create(&open(&before), "t", pairs_table());
    let load = |warehouse: &Warehouse| {
        let options = TransactionOptions { app: Some(("loader".into(), 1)), ..Default::default() };
        warehouse.transact_with(options, |txn| txn.table("t")?.overwrite(pairs([(1, 1)])))
    };
    let rehearsal = before.copy(0);
    let warehouse = open(&rehearsal);
    let at = rehearsal.record(|| load(&warehouse)).1.iter().rposition(syncs_log).unwrap();
    for disk in SEEDS.map(|seed| before.copy(seed)) {
        let warehouse = open(&disk);
        disk.fail_after(at as u64, Fault::ErrorOnce);
        assert!(matches!(load(&warehouse), Err(Error::OutcomeUnknown(_))));
        assert!(matches!(load(&warehouse), Err(Error::Aborted(why)) if why.contains("reopen")));
        warehouse.maintain().ok();
        assert!(!files_under(&*disk.process(), &warehouse.path().join("t")).is_empty());
        disk.cut_power();
        let warehouse = open(&disk);
        outcomes.push(load(&warehouse).unwrap().skipped);
        assert_eq!(read(&warehouse, "t"), [(1, 1)]);
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_commit_in_doubt_never_appears_once_somebody_has_acted_on_its_absence() {
    let before = warehouse_after(&[]);
    let version = before.ledger.borrow().settled_version() as i64;
    for (name, fault, action) in [
        (Log, Fault::ErrorOnce, None),
        (Log, Fault::ErrorOnce, Some(Action::Abort)),
        (Log, Fault::Kill, Some(Action::Compact(Accounts, CompactionKind::Flush))),
        (Text, Fault::Kill, Some(Action::Read)),
    ] {
        let write = Action::Transact(Mode::Explicit, vec![(name, Overwrite(small(5, &[5])))]);
        for world in (0..4).map(|seed| before.copy(seed)) {
            let (_client, mut bystander) = doubtful(&world, &write, fault);
            match &action {
                Some(action) => bystander.must([action]),
                None => opened(&world).process.kill(),
            }
            after_power_cuts(&world.disk, |disk| {
                assert_eq!(count(disk, "SELECT version FROM head"), version, "{action:?}");
            });
        }
    }
}

#[test]
fn a_commit_that_is_recovered_from_the_cache_is_synced_before_anybody_sees_it() {
    let (before, action) = (warehouse_after(&[]), commit([(Log, Delete(0..1))]));
    for world in (0..4).map(|seed| before.copy(seed)) {
        let _clients = doubtful(&world, &action, Fault::Kill);
        let disk = world.disk.copy(0);
        let reader = builder(disk.process()).read_only(true).open(WAREHOUSE).unwrap();
        let version = reader.version().unwrap().0;
        assert_eq!(version, before.ledger.borrow().settled_version() + 1);
        after_power_cuts(&disk, |disk| {
            assert_eq!(count(disk, "SELECT version FROM head"), version as i64)
        });
    }
}

#[test]
fn no_file_goes_before_a_synced_record_calls_it_garbage() {
    let before = warehouse_after(&[]);
    let rollback = Action::Transact(Mode::RolledBack, vec![(Log, Overwrite(small(5, &[5])))]);
    let makes_marker = |step: &Step| step.path.ends_with("_orc_acid_version");
    let failure = steps(&before, &major(Log)).iter().position(makes_marker).unwrap();
    for (action, failure, unrecorded) in [
        (rollback, None, "SELECT count(*) FROM writes WHERE transaction_id IS NOT NULL"),
        (major(Log), Some(failure), "SELECT count(*) FROM jobs WHERE state = 'working'"),
    ] {
        let world = before.copy(0);
        let mut client = opened(&world);
        world.has_faults.set(true);
        failure.inspect(|at| world.disk.fail_after(*at as u64, Fault::ErrorOnce));
        let mut task = Task::new(move || _ = client.perform(&action));
        while !world
            .disk
            .record(|| assert_ne!(task.resume(), Progress::Done))
            .1
            .iter()
            .any(|step| step.operation == Operation::Remove)
        {}
        after_power_cuts(&world.disk, |disk| assert_eq!(count(disk, unrecorded), 0));
    }
}

#[test]
fn a_directory_that_a_dead_process_made_is_synced_by_the_next_to_rely_on_it() {
    for (name, directory) in [(Orders, "sales.db"), (Text, "text")] {
        let world = World::new(0);
        let mut client = opened(&world);
        world.disk.process().create_dir(&Path::new(WAREHOUSE).join(directory)).unwrap();
        client.must(&[commit([(name, create(1)), (name, Overwrite(small(1, &[1])))])]);
        for world in SEEDS.map(|seed| world.copy(seed)) {
            world.disk.cut_power();
            audit(&world, Depth::Rows);
        }
    }
}

#[test]
fn an_empty_tables_directory_that_a_copy_left_out_is_made_again_for_good() {
    let disk = SimulatedDisk::new(1);
    let (warehouse, process) = (open(&disk), disk.process());
    crate::support::create(&warehouse, "t", pairs_table());
    assert!(process.remove_empty_dir(&warehouse.path().join("t")).unwrap());
    process.sync_dir(warehouse.path()).unwrap();
    warehouse.transact(|txn| txn.table("t")?.overwrite(pairs([(1, 1)]))).unwrap();
    after_power_cuts(&disk, |disk| assert_eq!(read(&open(disk), "t"), [(1, 1)]));
}

#[test]
fn a_table_is_made_with_its_directory() {
    for name in [Orders, Text] {
        let world = World::new(0);
        let mut client = world.client();
        client.must(&[commit([(name, create(1))])]);
        after_power_cuts(&world.disk, |disk| {
            let location = open(disk).snapshot().unwrap().table(name).unwrap().location();
            assert!(disk.process().stat(&location).unwrap().is_some());
        });
    }
}

#[test]
fn what_a_vacuum_erased_does_not_come_back_with_the_power() {
    const SECRET: &str = "a value that must not be found";
    let disk = SimulatedDisk::new(1);
    let warehouse = open(&disk);
    crate::support::create(&warehouse, "t", pairs_table());
    let column = Column::new("note", Type::String).with_default(SECRET);
    crate::support::alter(&warehouse, "t", Alteration::AddColumn(column));
    crate::support::alter(&warehouse, "t", Alteration::DropColumn("note".into()));
    let has_secret = |disk: &SimulatedDisk| {
        let process = disk.process();
        let bytes = |path: &Path| process.open(path).unwrap().read_all().unwrap();
        let files = files_under(&*process, Path::new("/"));
        files.iter().any(|path| String::from_utf8_lossy(&bytes(path)).contains(SECRET))
    };
    assert!(has_secret(&disk));
    let options = VacuumOptions { retain: Some(Duration::ZERO), ..VacuumOptions::default() };
    warehouse.vacuum("t", options).unwrap();
    after_power_cuts(&disk, |disk| assert!(!has_secret(disk)));
}

#[test]
fn a_reader_that_cannot_pin_is_told_that_its_snapshot_expired() {
    let world = warehouse_after(&[]);
    let guest = builder(world.disk.guest_process()).read_only(true).open(WAREHOUSE).unwrap();
    let snapshot = guest.snapshot().unwrap();
    let unread = snapshot.table(Accounts).unwrap();
    let replace =
        commit([(Accounts, Overwrite(small(5, &[5]))), (Log, Drop { with_database: false })]);
    world.client().must(&[replace, Action::Vacuum(Accounts)]);
    for found in [contents(&unread).map(drop), snapshot.table(Log).map(drop)] {
        assert!(matches!(found, Err(Error::HistoryExpired(_))), "{found:?}");
    }
}

#[test]
fn a_suspended_process_holds_up_only_writers_only_within_a_catalog_transaction_and_not_for_ever() {
    let (world, mut waits) = (warehouse_after(&[]), 0);
    let mut client = opened(&world);
    let mut suspended = Task::new(move || {
        client.must(&[commit([(Log, Overwrite(small(5, &[5])))]), major(Accounts)])
    });
    let (mut process, mut other) = (world.disk.process(), None);
    loop {
        let warehouse =
            other.get_or_insert_with(|| builder(process.clone()).open(WAREHOUSE).unwrap()).clone();
        let reader = warehouse.clone();
        assert!(!must_wait(&mut Task::new(move || _ = reader.snapshot().unwrap())));
        let writer = warehouse.clone();
        let mut writing = Task::new(move || _ = writer.abort_transactions(&[]));
        let holds_catalog = must_wait(&mut writing);
        if holds_catalog {
            waits += 1;
            std::mem::replace(&mut process, world.disk.process()).kill();
            (other, writing) = (None, Task::new(|| ()));
        }
        drop((writing, warehouse));
        if holds_catalog && waits == 1 {
            let refusal = open(&world.disk).abort_transactions(&[]).unwrap_err();
            assert!(matches!(&refusal, Error::Busy(why) if why.contains("resume or end it")));
        }
        let (progress, taken) = world.disk.record(|| suspended.resume());
        let is_data = |step: &Step| !step.path.starts_with(Path::new(WAREHOUSE).join("_skep"));
        assert!(!(holds_catalog && taken.iter().any(is_data)), "{taken:?} held the catalog");
        if progress == Progress::Done {
            break;
        }
    }
    assert!(waits > 0);
}

/// Runs a task until it ends or waits, and says which.
fn must_wait(task: &mut Task) -> bool {
    let mut pauses = std::iter::repeat_with(|| task.resume());
    pauses.find(|at| *at != Progress::Working) == Some(Progress::Waiting)
}

#[test]
fn a_transaction_that_was_aborted_cannot_commit_beneath_the_base_that_passed_it() {
    let world = warehouse_after(&[]);
    let mut txn = open(&world.disk).begin().unwrap();
    execute(&mut txn, Log, &Insert(large(5, &[5]))).unwrap();
    world.client().must(&[Action::Abort, commit([(Log, Insert(small(6, &[6])))]), major(Log)]);
    assert!(matches!(txn.commit(), Err(Error::Aborted(_))));
    audit(&world, Depth::Files);
}

#[test]
fn a_dropped_partition_stays_hidden_from_hive_when_the_same_transaction_overwrites_its_table() {
    let both = commit([(Accounts, DropPartition(0)), (Accounts, Overwrite(small(5, &[1])))]);
    audit(&warehouse_after(&[both]), Depth::Files);
}

#[test]
fn a_turn_holds_other_writers_up_and_expires() {
    let disk = warehouse_after(&[]).disk.clone();
    let (slow, fast, mut waits) = (open(&disk), open(&disk), Vec::new());
    let change = |txn: &mut Transaction| execute(txn, Log, &Update { keys: 0..1, by: 1 });
    slow.transact(|txn| {
        let start = disk.clock().instant();
        if waits.len() < 3 {
            fast.transact(change)?;
            waits.push((disk.clock().instant() - start).as_secs());
        }
        change(txn)
    })
    .unwrap();
    assert_eq!(waits, [0, 0, 2]);
}

#[test]
fn a_commit_that_can_no_longer_be_compared_with_an_earlier_one_conflicts() {
    let disk = warehouse_after(&[]).disk.clone();
    let warehouse = open(&disk);
    let mut txn = warehouse.begin().unwrap();
    execute(&mut txn, Log, &Delete(0..1)).unwrap();
    warehouse.transact(|txn| execute(txn, Log, &Delete(2..3))).unwrap();
    with_catalog(&disk, |catalog| catalog.execute("DELETE FROM footprints", ()));
    assert!(matches!(txn.commit(), Err(Error::Conflict { .. })));
}

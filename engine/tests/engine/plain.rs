//! Plain and external tables: their files, and who may remove them.

use std::fs;
use std::path::Path;

use skep::*;

use crate::support::*;

pub const FORMATS: [FileFormat; 4] =
    [FileFormat::Text, FileFormat::OpenCsv, FileFormat::Orc, FileFormat::Parquet];

/// `(k, v)` with commas between the cells of text.
pub fn table_of(kind: TableKind) -> TableDefinition {
    let serde_properties = [("field.delim".into(), ",".into())].into();
    TableDefinition { kind, serde_properties, ..pairs_table() }
}

pub fn managed() -> TableDefinition {
    table_of(TableKind::Plain(FileFormat::Text))
}

pub fn external() -> TableDefinition {
    table_of(TableKind::External(FileFormat::Text))
}

pub fn at(location: impl AsRef<Path>, definition: TableDefinition) -> TableDefinition {
    TableDefinition { location: Some(location.as_ref().into()), ..definition }
}

pub fn put(path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, part: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(part), "{message}");
}

fn overwrite(
    warehouse: &Warehouse,
    name: &str,
    rows: &[(i64, i64)],
    what: Overwrite,
) -> Result<Version> {
    warehouse.transact(|txn| txn.table(name)?.overwrite_with(pairs(rows.to_vec()), what.clone()))
}

fn drop_table(warehouse: &Warehouse, name: &str) {
    warehouse.transact(|txn| txn.drop_table(name)).unwrap();
}

fn alter(warehouse: &Warehouse, alteration: Alteration) -> Result<Version> {
    warehouse.transact(|txn| txn.alter_table("t", alteration.clone()))
}

fn set(key: &str, value: &str) -> Alteration {
    Alteration::SetProperties([(key.into(), value.into())].into())
}

#[test]
fn every_format_is_inserted_into_overwritten_and_dropped() {
    for format in FORMATS {
        let (directory, on_disk) = on_disk();
        for warehouse in [on_disk, Warehouse::in_memory().unwrap()] {
            create(&warehouse, "t", table_of(TableKind::Plain(format)));
            insert(&warehouse, "t", [(1, 10), (2, 20)]);
            insert(&warehouse, "t", [(3, 30)]);
            let table = warehouse.snapshot().unwrap().table("t").unwrap();
            assert_eq!(scanned_pairs(table.scan().filter(col("v").gt(10))), [(2, 20), (3, 30)]);
            assert_eq!(table.statistics().unwrap().file_count, 2);
            warehouse
                .transact(|txn| {
                    txn.table("t")?.overwrite(table.scan().filter(col("k").eq(2)).run()?)
                })
                .unwrap();
            assert_eq!(read(&warehouse, "t"), [(2, 20)]);
            if table.location().exists() {
                assert_eq!(names_in(table.location()), ["000000_0"]);
            }
            assert_refused(
                warehouse.transact(|txn| txn.table("t")?.delete(Predicate::TRUE)),
                "'transactional'='true'",
            );
            warehouse.transact(|txn| txn.table("t")?.truncate(&Predicate::TRUE)).unwrap();
            assert_eq!(read(&warehouse, "t"), []);
            insert(&warehouse, "t", [(4, 40)]);
            drop_table(&warehouse, "t");
        }
        assert_eq!(names_in(directory.path()), ["_skep"]);
    }
}

#[test]
fn nothing_shows_before_the_commit_or_stays_after_a_rollback() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", managed());
    insert(&warehouse, "t", [(1, 1)]);
    let mut txn = warehouse.begin().unwrap();
    txn.table("t").unwrap().overwrite(pairs([(2, 2)])).unwrap();
    txn.create_table("u", managed()).unwrap();
    txn.table("u").unwrap().insert(pairs([(3, 3)])).unwrap();
    let failing = Batches::new(pairs([]).schema(), [Ok(pairs([(4, 4)])), Err(Error::Cancelled)]);
    assert!(txn.table("t").unwrap().insert(failing).is_err());
    assert_eq!(read_at(&txn.snapshot(), "t"), [(2, 2)]);
    assert_eq!(read(&warehouse, "t"), [(1, 1)]);
    txn.rollback().unwrap();
    assert_eq!(names_in(directory.path()), ["_skep", "t"]);
    assert_eq!(names_in(directory.path().join("t")), ["000000_0"]);
}

#[test]
fn partitions_and_buckets_are_directories_and_files() {
    let (directory, warehouse) = on_disk();
    let definition = managed().partitioned_by(["v"]).unwrap().bucketed_by(["k"], 3).unwrap();
    create(&warehouse, "t", definition);
    let rows: Vec<_> = (0..600).map(|k| (k, k % 20)).collect();
    insert(&warehouse, "t", rows.clone());
    assert_eq!(read(&warehouse, "t"), rows);
    let partition = directory.path().join("t/v=7");
    assert_eq!(names_in(&partition), ["000000_0", "000001_0", "000002_0"]);
    let keys = fs::read_to_string(partition.join("000002_0")).unwrap();
    let keys = integers(keys.lines().map(|key| key.parse().unwrap()));
    assert!(
        bucket_numbers(&[(keys, Type::BigInt)], 3, BucketHash::V2)
            .unwrap()
            .iter()
            .all(|bucket| *bucket == 2)
    );

    alter(&warehouse, Alteration::Rebucket(Some((vec!["k".into()], 2)))).unwrap();
    assert_eq!(names_in(&partition), ["000000_0", "000001_0"]);

    assert_refused(
        overwrite(&warehouse, "t", &[(0, 1)], Overwrite::Partitions(col("v").eq(2))),
        "v=1",
    );
    overwrite(&warehouse, "t", &[(-1, 0)], Overwrite::WrittenPartitions).unwrap();
    assert_eq!(read(&warehouse, "t").len(), 571);
    warehouse.transact(|txn| txn.table("t")?.drop_partitions(&col("v").gt(0))).unwrap();
    warehouse.transact(|txn| txn.table("t")?.add_partition(&[50.into()])).unwrap();
    assert_eq!(read(&warehouse, "t"), [(-1, 0)]);
    assert_eq!(names_in(directory.path().join("t")), ["v=0", "v=50"]);
    drop_table(&warehouse, "t");
    assert_eq!(names_in(directory.path()), ["_skep"]);
}

#[test]
fn an_external_table_keeps_its_files_and_only_an_external_one_finds_them_again() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", external());
    put(directory.path().join("t/added.csv"), "1,2\n");
    put(directory.path().join("t/_hidden"), "x");
    assert_refused(
        warehouse.transact(|txn| txn.table("t")?.truncate(&Predicate::TRUE)),
        "external",
    );
    drop_table(&warehouse, "t");
    create(&warehouse, "t", managed());
    assert_eq!(read(&warehouse, "t"), []);
    drop_table(&warehouse, "t");
    create(&warehouse, "t", external());
    assert_eq!(read(&warehouse, "t"), [(1, 2)]);
}

#[test]
fn a_shared_location_loses_its_files_only_with_its_last_table() {
    let ((_directory, warehouse), shared) = (on_disk(), tempfile::tempdir().unwrap());
    let location = shared.path().join("data");
    create(&warehouse, "a", at(&location, managed()));
    insert(&warehouse, "a", [(1, 1)]);

    let mut late = warehouse.begin().unwrap();
    late.drop_table("a").unwrap();
    create(&warehouse, "b", at(location.join("../data/"), managed()));
    assert!(matches!(late.commit(), Err(Error::Conflict { .. })));

    assert_refused(
        overwrite(&warehouse, "a", &[], Overwrite::Table),
        "shares its location with the table `b`",
    );
    drop_table(&warehouse, "a");
    assert_eq!(read(&warehouse, "b"), [(1, 1)]);
    drop_table(&warehouse, "b");
    assert!(!location.exists());
}

#[test]
fn no_location_reaches_the_catalog_or_into_another_table() {
    let (directory, warehouse) = on_disk();
    let root = directory.path();
    create(&warehouse, "acid", pairs_table());
    create(&warehouse, "fed", at(root.join("files/fed"), external()));
    std::os::unix::fs::symlink(root.join("_skep"), root.join("link")).unwrap();
    for path in
        ["", "..", "_skep", "link", "acid", "acid/below", "files", "files/fed/below", "sales.db"]
    {
        let made = warehouse.transact(|txn| txn.create_table("t", at(root.join(path), managed())));
        assert_refused(made, "cannot be the table's location");
    }
    let made =
        warehouse.transact(|txn| txn.create_table("t", at(root.join("files/fed"), pairs_table())));
    assert_refused(made, "the table `fed`");
    let (_elsewhere, other) = on_disk();
    assert_refused(
        other.transact(|txn| txn.create_table("t", at(root.join("acid"), managed()))),
        "another warehouse",
    );

    create(&warehouse, "t", managed());
    put(root.join("files/fed/rows"), "1,1\n");
    std::os::unix::fs::symlink(root.join("files/fed"), root.join("t/linked")).unwrap();
    assert_refused(overwrite(&warehouse, "t", &[], Overwrite::Table), "behind a link");
    drop_table(&warehouse, "t");
    assert_eq!(read(&warehouse, "fed"), [(1, 1)]);
}

#[test]
fn repair_finds_what_another_tool_added_and_removed() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", external().partitioned_by(["v"]).unwrap());
    insert(&warehouse, "t", [(1, 1)]);
    let location = directory.path().join("t");
    fs::remove_dir_all(location.join("v=1")).unwrap();
    put(location.join("V=02/rows"), "7\n");
    let repair = |repair| {
        let committed = warehouse
            .transact_with(TransactionOptions::default(), |txn| txn.table("t")?.repair(repair));
        committed.map(|committed| committed.value.unwrap())
    };
    let report = RepairReport { unregistered: vec!["V=02".into()], missing: vec!["v=1".into()] };
    assert_eq!(repair(Repair::default()).unwrap(), report);
    assert_eq!(read(&warehouse, "t"), []);
    assert_eq!(repair(Repair { add: true, drop: true }).unwrap(), report);
    assert_eq!(read(&warehouse, "t"), [(7, 2)]);
    assert_eq!(repair(Repair::default()).unwrap(), RepairReport::default());
    overwrite(&warehouse, "t", &[(8, 2)], Overwrite::WrittenPartitions).unwrap();
    assert_eq!(read(&warehouse, "t"), [(8, 2)]);
    put(location.join("v=two/rows"), "7\n");
    assert_refused(repair(Repair::default()), "v=two");
}

#[test]
fn columns_change_without_a_rewrite_in_every_format() {
    for format in FORMATS {
        let warehouse = Warehouse::in_memory().unwrap();
        create(&warehouse, "t", table_of(TableKind::Plain(format)));
        insert(&warehouse, "t", [(1, 10)]);
        let rename =
            |from: &str, to: &str| Alteration::RenameColumn { from: from.into(), to: to.into() };
        for alteration in [rename("k", "was_k"), rename("v", "k"), rename("was_k", "v")] {
            alter(&warehouse, alteration).unwrap();
        }
        assert_eq!(read(&warehouse, "t"), [(10, 1)]);
        alter(&warehouse, Alteration::DropColumn("v".into())).unwrap();
        alter(&warehouse, Alteration::AddColumn(Column::new("v", Type::BigInt).with_default(42)))
            .unwrap();
        insert(&warehouse, "t", [(20, 2)]);
        assert_eq!(read(&warehouse, "t"), [(10, 42), (20, 2)], "{format:?}");
    }
}

#[test]
fn a_plain_table_becomes_transactional_in_its_own_directory() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", managed().partitioned_by(["v"]).unwrap());
    insert(&warehouse, "t", [(1, 1), (2, 1)]);
    warehouse.transact(|txn| txn.table("t")?.add_partition(&[9.into()])).unwrap();

    let mut abandoned = warehouse.begin().unwrap();
    abandoned.alter_table("t", set("transactional", "true")).unwrap();
    assert_eq!(read(&warehouse, "t"), [(1, 1), (2, 1)]);
    abandoned.rollback().unwrap();
    assert_eq!(names_in(directory.path().join("t/v=1")), ["000000_0"]);

    alter(&warehouse, set("EXTERNAL", "TRUE")).unwrap();
    assert_refused(alter(&warehouse, set("transactional", "true")), "external");
    alter(&warehouse, set("EXTERNAL", "FALSE")).unwrap();
    alter(&warehouse, set("transactional", "true")).unwrap();
    assert_eq!(names_in(directory.path().join("t/v=1")), ["base_0000001"]);
    warehouse.transact(|txn| txn.table("t")?.delete(col("k").eq(1))).unwrap();
    assert_eq!(read(&warehouse, "t"), [(2, 1)]);
    assert_eq!(warehouse.snapshot().unwrap().table("t").unwrap().partitions().unwrap().len(), 2);
    assert_refused(alter(&warehouse, set("transactional", "false")), "stays so");
}

#[test]
fn racing_overwrites_leave_one_of_them_and_readers_see_one() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", managed().partitioned_by(["k"]).unwrap());
    insert(&warehouse, "t", [(0, 0), (1, 0)]);
    std::thread::scope(|scope| {
        for v in 1..4 {
            let warehouse = &warehouse;
            scope.spawn(move || {
                for _ in 0..5 {
                    overwrite(warehouse, "t", &[(0, v), (1, v)], Overwrite::Table).unwrap();
                    assert!(matches!(read(warehouse, "t")[..], [(0, a), (1, b)] if a == b));
                }
            });
        }
    });
}

/// The local disk, which fails for good from its `countdown`th change on, as if the process had died.
#[derive(Debug)]
struct Dying {
    countdown: std::sync::atomic::AtomicI64,
}

impl Dying {
    fn change(&self) -> Result<storage::LocalStorage> {
        let is_alive = self.countdown.fetch_sub(1, std::sync::atomic::Ordering::Relaxed) > 0;
        is_alive.then_some(storage::LocalStorage).ok_or(Error::Cancelled)
    }
}

impl storage::Storage for Dying {
    fn open(&self, path: &Path) -> Result<std::sync::Arc<dyn storage::ReadFile>> {
        storage::LocalStorage.open(path)
    }
    fn stat(&self, path: &Path) -> Result<Option<storage::Entry>> {
        storage::LocalStorage.stat(path)
    }
    fn list(&self, path: &Path) -> Result<Vec<storage::Entry>> {
        storage::LocalStorage.list(path)
    }
    fn create(&self, path: &Path) -> Result<Box<dyn storage::WriteFile>> {
        self.change()?.create(path)
    }
    fn create_dir(&self, path: &Path) -> Result<()> {
        self.change()?.create_dir(path)
    }
    fn remove_file(&self, path: &Path) -> Result<()> {
        self.change()?.remove_file(path)
    }
    fn remove_empty_dir(&self, path: &Path) -> Result<bool> {
        self.change()?.remove_empty_dir(path)
    }
    fn sync_dir(&self, path: &Path) -> Result<()> {
        self.change()?.sync_dir(path)
    }
    fn link(&self, from: &Path, to: &Path) -> Result<()> {
        self.change()?.link(from, to)
    }
}

#[test]
fn an_overwrite_that_dies_at_any_step_is_whole_or_absent() {
    let (old, new) = ([(1, 0), (2, 0), (3, 1)], [(4, 0), (5, 1)]);
    let mut completed_afterwards = false;
    for step in 0.. {
        let (directory, warehouse) = on_disk();
        create(&warehouse, "t", managed().partitioned_by(["v"]).unwrap());
        old.iter().for_each(|row| _ = insert(&warehouse, "t", [*row]));
        let disk = std::sync::Arc::new(Dying { countdown: step.into() });
        let dying = Warehouse::builder()
            .manual_maintenance(true)
            .storage(disk)
            .open(directory.path())
            .unwrap();
        let outcome = overwrite(&dying, "t", &new, Overwrite::Table);
        drop(dying);

        let rows = read(&warehouse, "t");
        match &outcome {
            Ok(_) | Err(Error::OutcomeUnknown(_)) => assert_eq!(rows, new, "step {step}"),
            Err(_) => assert_eq!(rows, old, "step {step}"),
        }
        completed_afterwards |= outcome.is_err() && rows == new;
        insert(&warehouse, "t", [(6, 0)]);
        assert_eq!(names_in(directory.path().join("t")), ["v=0", "v=1"], "step {step}");
        if outcome.is_ok() {
            break;
        }
    }
    assert!(completed_afterwards);
}

//! Erasure, and the readers that stand in its way.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use skep::arrow::array::{ArrayRef, RecordBatch, StringArray};
use skep::*;

use crate::hooks::*;
use crate::support::*;

const SECRET: &str = "zqxj";

fn retain(hours: u64) -> VacuumOptions {
    VacuumOptions { retain: Some(Duration::from_hours(hours)), ..VacuumOptions::default() }
}

/// The files under `path` that have the secret in their names or bytes. Only SQLite may open the
/// catalog's files in a process that uses it, so another process searches.
fn leaks(path: &Path) -> Vec<PathBuf> {
    let found = std::process::Command::new("grep")
        .args(["-r", "-l", "-a", SECRET])
        .arg(path)
        .output()
        .unwrap();
    let in_names =
        files_under(path).into_iter().filter(|file| file.to_string_lossy().contains(SECRET));
    String::from_utf8(found.stdout).unwrap().lines().map(PathBuf::from).chain(in_names).collect()
}

/// `(id, note, region)`, uncompressed, with a primary key and an index.
fn people() -> (tempfile::TempDir, Warehouse) {
    let (directory, warehouse) = on_disk();
    create_people(&warehouse);
    (directory, warehouse)
}

fn create_people(warehouse: &Warehouse) {
    let definition =
        TableDefinition::new(["id", "note", "region"].map(|name| Column::new(name, Type::String)));
    let definition =
        definition.with_primary_key(["id"]).unwrap().partitioned_by(["region"]).unwrap();
    create(warehouse, "t", definition.with_property("orc.compress", "NONE"));
    alter(
        warehouse,
        "t",
        Alteration::CreateIndex { name: "i".into(), columns: vec!["note".into()] },
    );
}

/// Adds rows, of which those that `is_secret` picks have the secret in their id and note.
fn add(
    warehouse: &Warehouse,
    ids: impl Iterator<Item = i64>,
    region: &str,
    is_secret: impl Fn(i64) -> bool,
) {
    let ids: Vec<_> = ids.collect();
    let mark = |id: i64| if is_secret(id) { SECRET } else { "open" };
    let text = |of: &dyn Fn(i64) -> String| {
        Arc::new(StringArray::from_iter_values(ids.iter().map(|id| of(*id)))) as ArrayRef
    };
    let columns = [
        ("id", text(&|id| format!("{id:06}{}", mark(id)))),
        ("note", text(&|id| mark(id).into())),
        ("region", text(&|_| region.into())),
    ];
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())).unwrap();
}

fn assert_erases(warehouse: &Warehouse) {
    let (rows, before) = (shown_table(warehouse, "t"), leaks(warehouse.path()));
    assert!(!before.is_empty());
    let rehearsed = warehouse.vacuum("t", VacuumOptions { dry_run: true, ..retain(0) }).unwrap();
    assert_eq!(leaks(warehouse.path()), before);
    assert!(rehearsed.files.iter().all(|file| file.path.exists()));

    let done = warehouse.vacuum("t", retain(0)).unwrap();
    assert_eq!(leaks(warehouse.path()), [] as [PathBuf; 0]);
    assert_eq!(done.oldest_version, rehearsed.oldest_version);
    assert!(rehearsed.files.iter().all(|file| done.files.contains(file)));
    assert!(done.files.iter().all(|file| !file.path.exists()));
    assert_eq!(shown_table(warehouse, "t"), rows);
    assert_eq!(warehouse.history("t").unwrap().len(), 1);
    assert_eq!(warehouse.vacuum("t", retain(0)).unwrap().files, []);
    assert_sound(warehouse);
}

#[test]
fn no_byte_of_a_deleted_row_is_left() {
    for kind in [None, Some(CompactionKind::Flush), Some(CompactionKind::Major)] {
        let (_directory, warehouse) = people();
        // Ascending keys make a sparse run: its first key, a fence, a whole block and its last key go.
        add(&warehouse, 0..LARGE, "a", |id| {
            [0, 255, LARGE - 1].contains(&id) || (512..768).contains(&id)
        });
        add(&warehouse, (LARGE..2 * LARGE).rev(), "b", |id| id % 1000 == 0);
        add(&warehouse, 2 * LARGE..3 * LARGE, "b", |_| true);
        add(&warehouse, 3 * LARGE..3 * LARGE + 9, "a", |id| id % 2 == 0);
        delete(&warehouse, "t", col("note").eq(SECRET));
        kind.into_iter().for_each(|kind| compact(&warehouse, "t", kind));
        assert_erases(&warehouse);
    }
}

#[test]
fn no_byte_of_a_dropped_partition_or_of_an_overwritten_one_is_left() {
    for row_count in [3, LARGE] {
        let (_directory, warehouse) = people();
        add(&warehouse, 0..row_count, SECRET, |_| false);
        compact(&warehouse, "t", CompactionKind::Major);
        add(&warehouse, LARGE..LARGE + row_count, "a", |_| true);
        add(&warehouse, 2 * LARGE..2 * LARGE + 3, "b", |_| false);
        warehouse.transact(|txn| txn.table("t")?.truncate(&col("region").eq("a"))).unwrap();
        warehouse
            .transact(|txn| txn.table("t")?.drop_partitions(&col("region").eq(SECRET)))
            .unwrap();
        assert_erases(&warehouse);
    }
}

#[test]
fn no_byte_of_a_dropped_column_is_left_even_in_a_lone_base() {
    let (_directory, warehouse) = people();
    add(&warehouse, 0..LARGE, "a", |_| false);
    add(&warehouse, LARGE..LARGE + 3, "a", |_| false);
    alter(
        &warehouse,
        "t",
        Alteration::AddColumn(Column::new("extra", Type::String).with_default(SECRET)),
    );
    add(&warehouse, 2 * LARGE..2 * LARGE + 3, "b", |_| false);
    compact(&warehouse, "t", CompactionKind::Major);
    alter(&warehouse, "t", Alteration::DropColumn("extra".into()));
    assert_erases(&warehouse);
    add(&warehouse, 3 * LARGE..3 * LARGE + 3, "a", |_| false);
    assert_eq!(shown_table(&warehouse, "t").len() as i64, LARGE + 9);
}

#[test]
fn no_byte_of_a_tombstone_is_left() {
    let (_directory, warehouse) = people();
    add(&warehouse, 0..3, "a", |_| false);
    let options = UpsertOptions {
        sequence_by: Some("note".into()),
        delete_when: Some(Arc::new(|batch| Ok(vec![true; batch.num_rows()].into()))),
        ..UpsertOptions::default()
    };
    let event =
        arrow::array::record_batch!(("id", Utf8, [SECRET]), ("note", Utf8, [SECRET])).unwrap();
    warehouse.transact(|txn| txn.table("t")?.upsert_with(event.clone(), options.clone())).unwrap();
    assert_erases(&warehouse);
}

#[test]
fn a_reader_of_another_table_is_not_in_the_way() {
    let (directory, warehouse) = people();
    create(&warehouse, "other", pairs_table());
    insert(&warehouse, "other", [(1, 1)]);
    add(&warehouse, 0..LARGE, "a", |id| id % 2 == 0);
    let scans = [warehouse.clone(), reopen(directory.path())]
        .map(|reader| reader.snapshot().unwrap().table("other").unwrap().scan());
    delete(&warehouse, "t", col("note").eq(SECRET));
    assert_erases(&warehouse);
    assert_eq!(scans.map(scanned_pairs), [[(1, 1)], [(1, 1)]]);
}

#[test]
fn a_dropped_table_and_its_database_are_forgotten() {
    let (_directory, warehouse) = people();
    warehouse.transact(|txn| txn.create_database(SECRET)).unwrap();
    warehouse.transact(|txn| txn.create_table(TableName::new(SECRET, "u"), pairs_table())).unwrap();
    warehouse.transact(|txn| txn.drop_database(SECRET, true)).unwrap();
    assert_erases(&warehouse);
}

#[test]
fn a_vacuum_keeps_the_versions_that_it_retains() {
    let (directory, warehouse, clock) = on_disk_with_clock();
    create(&warehouse, "t", pairs_table());
    let first = insert(&warehouse, "t", [(1, 1), (2, 2), (3, 3)]);
    let second = delete(&warehouse, "t", col("k").eq(1));
    clock.advance(Duration::from_hours(3));
    delete(&warehouse, "t", col("k").eq(2));
    assert_eq!(warehouse.vacuum("t", VacuumOptions::default()).unwrap().oldest_version, Version(0));
    assert_eq!(warehouse.vacuum("t", retain(2)).unwrap().oldest_version, second);
    assert_eq!(read_at(&warehouse.snapshot_at(second).unwrap(), "t"), [(2, 2), (3, 3)]);
    assert!(matches!(
        warehouse.snapshot_at(first).unwrap().table("t"),
        Err(Error::HistoryExpired(_))
    ));
    assert_eq!(names_in(directory.path().join("t"))[1..], ["base_0000003"]);
}

#[test]
fn no_expired_byte_is_left_in_the_history_that_is_retained() {
    let (_directory, warehouse, clock) = on_disk_with_clock();
    create_people(&warehouse);
    add(&warehouse, 0..LARGE, "compacted", |id| id % 9 == 0);
    add(&warehouse, LARGE..2 * LARGE, "overwritten", |id| id % 9 == 0);
    add(&warehouse, 2 * LARGE..2 * LARGE + 2, "overwritten", |_| true);
    let oldest = delete(&warehouse, "t", col("note").eq(SECRET));
    compact(&warehouse, "t", CompactionKind::Flush);
    let (reader, rows) = (warehouse.snapshot().unwrap(), shown_table(&warehouse, "t"));
    clock.advance(Duration::from_hours(3));
    delete(&warehouse, "t", col("id").lt("000100"));
    warehouse.transact(|txn| txn.table("t")?.truncate(&col("region").eq("overwritten"))).unwrap();
    compact(&warehouse, "t", CompactionKind::Major);
    let changes = || shown(warehouse.changes("t", oldest, None).unwrap().run().unwrap());
    let before = changes();

    assert!(warehouse.vacuum("t", retain(2)).unwrap().unfinished.is_some());
    assert_eq!(shown(reader.table("t").unwrap().scan().run().unwrap()), rows);
    drop(reader);
    let done = warehouse.vacuum("t", retain(2)).unwrap();
    assert_eq!((done.oldest_version, done.unfinished), (oldest, None));
    assert_eq!(leaks(warehouse.path()), [] as [PathBuf; 0]);
    let old = warehouse.snapshot_at(oldest).unwrap().table("t").unwrap();
    assert_eq!((shown(old.scan().run().unwrap()), changes()), (rows, before));
    assert_eq!(warehouse.vacuum("t", retain(2)).unwrap().files, []);
    assert_sound(&warehouse);
}

#[test]
fn a_paused_reader_finishes_after_a_compaction_and_a_vacuum_and_a_killed_one_holds_nothing() {
    if let Some((_, path)) = as_child() {
        let warehouse = Warehouse::builder().read_only(true).open(path).unwrap();
        let table = warehouse.snapshot().unwrap().table("t").unwrap();
        let changes = table.changes(Version(0)).unwrap();
        say("pinned");
        wait_for_parent();
        say(shown(table.scan().run().unwrap()).len());
        return say(shown(changes.run().unwrap()).len());
    }
    let (directory, warehouse) = people();
    add(&warehouse, 0..LARGE, "a", |id| id % 2 == 0);
    add(&warehouse, LARGE..LARGE + 2, "a", |_| true);
    let [mut resumed, mut killed] = [0, 1].map(|number| spawn_child(number, directory.path()));
    assert_eq!([resumed.next_line(), killed.next_line()], ["pinned", "pinned"]);
    delete(&warehouse, "t", col("note").eq(SECRET));
    compact(&warehouse, "t", CompactionKind::Major);
    let unfinished = warehouse.vacuum("t", retain(1)).unwrap().unfinished.unwrap();
    assert!(unfinished.contains(&format!("process {}", killed.process.id())), "{unfinished}");

    let Err(Error::Busy(message)) = warehouse.vacuum("t", retain(0)) else {
        panic!("the readers went unnoticed")
    };
    for reader in [&resumed, &killed] {
        assert!(message.contains(&format!("process {}", reader.process.id())), "{message}");
    }
    assert_eq!(resumed.finish(), vec![(LARGE + 2).to_string(); 2]);
    warehouse.maintain().unwrap();
    assert!(names_in(directory.path().join("t/region=a")).len() > 1);
    drop(killed);
    warehouse.maintain().unwrap();
    assert_eq!(names_in(directory.path().join("t/region=a")), ["base_0000003"]);
    warehouse.vacuum("t", retain(0)).unwrap();
    assert_eq!(leaks(directory.path()), [] as [PathBuf; 0]);
}

#[test]
fn an_open_writer_keeps_a_vacuum_from_claiming_success() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(1, 1), (2, 2)]);
    let mut open = warehouse.begin().unwrap();
    open.table("t").unwrap().insert(pairs((3..3 + LARGE).map(|k| (k, k)))).unwrap();
    delete(&warehouse, "t", col("k").eq(1));
    let refusal = warehouse.vacuum("t", retain(0)).unwrap_err().to_string();
    assert!(refusal.contains("(this one)"), "{refusal}");
    open.commit().unwrap();
    warehouse.vacuum("t", retain(0)).unwrap();
    assert_eq!(names_in(directory.path().join("t")), ["base_0000003"]);
    assert_eq!(read(&warehouse, "t").len() as i64, LARGE + 1);
}

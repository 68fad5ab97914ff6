//! Compaction and cleaning, under the schedules that would lose, double or revive rows.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use skep::storage::{LocalStorage, Storage};
use skep::*;
use skep_format::hive::{DirectoryKind, ListedDirectory, list_table};
use skep_format::orc::{OpenOptions, OrcFile};

use crate::hooks::*;
use crate::support::*;

fn large(first: i64) -> impl Iterator<Item = (i64, i64)> {
    (first..first + LARGE).map(|k| (k, k % 2))
}

fn directories(warehouse: &Warehouse) -> Vec<String> {
    names_in(warehouse.path().join("t"))
}

/// How many rows Hive's rules find in a table's directory, with no help from the catalog.
fn count_as_hive(directory: &Path) -> i64 {
    let partitions = list_table(&LocalStorage, directory, &ValidWriteIds::all()).unwrap();
    let count = |directory: ListedDirectory| {
        let open =
            |path| OrcFile::open(LocalStorage.open(path).unwrap(), OpenOptions::default()).unwrap();
        let events: u64 = directory.files.iter().map(|file| open(&file.path).row_count()).sum();
        if directory.name.unwrap().kind == DirectoryKind::DeleteDelta {
            -(events as i64)
        } else {
            events as i64
        }
    };
    partitions.into_iter().flat_map(|partition| partition.directories).map(count).sum()
}

#[test]
fn rows_keep_working_through_every_kind_of_compaction() {
    for kind in [CompactionKind::Minor, CompactionKind::Major] {
        let (_directory, warehouse) = on_disk();
        create(&warehouse, "t", pairs_table());
        for k in 1..=3 {
            insert(&warehouse, "t", [(k, 0)]);
            compact(&warehouse, "t", CompactionKind::Flush);
        }
        delete(&warehouse, "t", col("k").eq(1));
        compact(&warehouse, "t", kind);
        assert_eq!(read(&warehouse, "t"), [(2, 0), (3, 0)]);
        for _ in 0..2 {
            warehouse.transact(|txn| update(txn, "t", Predicate::TRUE, |v| v + 1)).unwrap();
        }
        compact(&warehouse, "t", kind);
        assert_eq!(read(&warehouse, "t"), [(2, 2), (3, 2)]);
        let table = warehouse.snapshot().unwrap().table("t").unwrap();
        let row_ids = shown(table.scan().columns([""; 0]).with_row_ids().run().unwrap());
        assert_ne!(row_ids[0], row_ids[1]);
        assert_eq!(count_as_hive(&table.location()), 2);
    }
}

#[test]
fn no_flush_or_compaction_spans_an_open_write() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(-1, 0)]);
    let mut open = warehouse.begin().unwrap();
    open.table("t").unwrap().insert(pairs(large(0))).unwrap();
    insert(&warehouse, "t", [(-2, 0)]);
    compact(&warehouse, "t", CompactionKind::Minor);
    compact(&warehouse, "t", CompactionKind::Major);
    open.commit().unwrap();
    warehouse.maintain().unwrap();
    assert_eq!(
        directories(&warehouse),
        ["base_0000001", "delta_0000002_0000002_0000", "delta_0000003_0000003_0000"]
    );
    assert_eq!(count_as_hive(&warehouse.path().join("t")), LARGE + 2);
}

#[test]
fn a_major_compaction_leaves_untouched_buckets_undecoded() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().bucketed_by(["k"], 8).unwrap());
    insert(&warehouse, "t", (0..20 * LARGE).map(|k| (k, k * k % 1009)));
    delete(&warehouse, "t", col("k").eq(5));
    let loaded = warehouse.metrics().bytes_written;
    compact(&warehouse, "t", CompactionKind::Major);
    assert!(warehouse.metrics().bytes_written - loaded < loaded / 4);
    assert_eq!(read(&warehouse, "t").len() as i64, 20 * LARGE - 1);
}

#[test]
fn a_minor_compaction_links_a_bucket_that_has_one_file() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().bucketed_by(["v"], 8).unwrap());
    insert(&warehouse, "t", (0..20 * LARGE).map(|k| (k * k % 100_003, 0)));
    insert(&warehouse, "t", [(-1, 1)]);
    let (loaded, rows) = (warehouse.metrics().bytes_written, read(&warehouse, "t"));
    compact(&warehouse, "t", CompactionKind::Minor);
    assert_eq!(directories(&warehouse), ["delta_0000001_0000002"]);
    assert!(warehouse.metrics().bytes_written - loaded < loaded / 4);
    assert_eq!(read(&warehouse, "t"), rows);
}

#[test]
fn bloom_filter_columns_follow_the_schema_so_that_a_flush_never_fails() {
    let ((_directory, warehouse), key) = (on_disk(), "orc.bloom.filter.columns");
    let mistyped =
        warehouse.transact(|txn| txn.create_table("t", pairs_table().with_property(key, "w")));
    assert!(matches!(mistyped, Err(Error::InvalidInput(_))));
    create(&warehouse, "t", pairs_table().with_property(key, "V, k"));
    let first = insert(&warehouse, "t", [(1, 1)]);
    let listed = || {
        compact(&warehouse, "t", CompactionKind::Major);
        warehouse
            .snapshot()
            .unwrap()
            .table("t")
            .unwrap()
            .definition()
            .property(key)
            .unwrap()
            .to_owned()
    };
    alter(&warehouse, "t", Alteration::RenameColumn { from: "v".into(), to: "w".into() });
    assert_eq!(listed(), "w,k");
    alter(&warehouse, "t", Alteration::DropColumn("k".into()));
    assert_eq!(listed(), "w");
    warehouse.transact(|txn| txn.table("t")?.restore(first)).unwrap();
    assert_eq!(listed(), "v");
}

#[test]
fn what_commits_while_a_compaction_runs_stands() {
    type Interruption = fn(&Warehouse);
    let cases: [(Interruption, i64); 4] = [
        (|other| _ = delete(other, "t", col("k").eq(1)), 2 * LARGE - 2),
        (|other| _ = other.transact(|txn| txn.table("t")?.truncate(&Predicate::TRUE)).unwrap(), 0),
        (|other| other.maintain().unwrap(), 2 * LARGE - 1),
        (
            |other| alter(other, "t", Alteration::AddColumn(Column::new("n", Type::Int))),
            2 * LARGE - 1,
        ),
    ];
    for ((interrupt, row_count), kind) in cases
        .into_iter()
        .flat_map(|case| [(case, CompactionKind::Minor), (case, CompactionKind::Major)])
    {
        let (directory, warehouse, storage) = on_disk_with_hooks();
        let eager = "compactorthreshold.hive.compactor.delta.num.threshold";
        create(&warehouse, "t", keyed_table().with_property(eager, "2"));
        insert(&warehouse, "t", large(0));
        insert(&warehouse, "t", large(LARGE));
        delete(&warehouse, "t", col("k").eq(0));
        compact(&warehouse, "t", CompactionKind::Flush);
        let other = reopen(directory.path());
        storage.before("create", "_0000003/", move || {
            interrupt(&other);
            Ok(())
        });
        compact(&warehouse, "t", kind);
        assert!(storage.has_fired());
        assert_eq!(read(&warehouse, "t").len() as i64, row_count);
        assert_sound(&warehouse);
        warehouse.close().unwrap();
        assert_eq!(count_as_hive(&directory.path().join("t")), row_count);
    }
}

#[test]
fn a_failed_compaction_is_shown_leaves_nothing_and_is_retried() {
    let (_directory, warehouse, storage) = on_disk_with_hooks();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", large(0));
    delete(&warehouse, "t", col("v").eq(0));
    storage.before("create", "_history", || Err(Error::invalid("no room")));
    assert!(warehouse.maintain().is_err());
    let failed = warehouse.compactions().unwrap().pop().unwrap();
    assert_eq!(
        (failed.kind, failed.state, failed.error),
        (CompactionKind::Major, JobState::Failed, Some("no room".into()))
    );
    assert!(directories(&warehouse).iter().all(|name| name.contains("delta")));
    warehouse.maintain().unwrap();
    assert_eq!(directories(&warehouse)[1..], ["base_0000002"]);
}

#[test]
fn a_paused_compactor_keeps_its_names_and_a_dead_ones_half_base_goes_on_close() {
    if let Some((_, path)) = as_child() {
        let (warehouse, storage) = reopen_with_hooks(&path);
        storage.before("create", "_history", || {
            say("half done");
            wait_for_parent();
            Ok(())
        });
        return compact(&warehouse, "t", CompactionKind::Major);
    }
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", large(0));
    delete(&warehouse, "t", col("v").eq(0));
    let mut child = spawn_child(0, directory.path());
    child.next_line();
    insert(&warehouse, "t", [(-1, 0)]);
    let before = files_under(&directory.path().join("t/base_0000002"));
    warehouse.maintain().unwrap();
    let working = warehouse
        .compactions()
        .unwrap()
        .into_iter()
        .filter(|job| job.kind == CompactionKind::Major);
    assert_eq!(
        working.map(|job| (job.state, job.process)).collect::<Vec<_>>(),
        [(JobState::Working, child.process.id())]
    );
    assert_eq!(files_under(&directory.path().join("t/base_0000002")), before);

    insert(&warehouse, "t", [(-2, 0)]);
    drop(child);
    warehouse.close().unwrap();
    assert!(directories(&warehouse).iter().all(|name| name.contains("delta")));
    assert_eq!(count_as_hive(&directory.path().join("t")), LARGE / 2 + 2);
}

#[test]
fn a_table_that_is_dropped_and_remade_under_a_reader_takes_another_directory() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", large(0));
    let reader = warehouse.snapshot().unwrap();
    warehouse.transact(|txn| txn.drop_table("t")).unwrap();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", large(LARGE));
    warehouse.maintain().unwrap();
    assert!(read_at(&reader, "t").into_iter().eq(large(0)));
    drop(reader);
    warehouse.maintain().unwrap();
    assert_eq!(names_in(directory.path()), ["_skep", "t.2"]);
    assert!(read(&warehouse, "t").into_iter().eq(large(LARGE)));
}

#[test]
fn paused_readers_keep_their_own_files_and_none_that_came_later() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().with_property("skep.history.retention", "0"));
    insert(&warehouse, "t", large(0));
    insert(&warehouse, "t", [(-1, 0)]);
    let (reader, mut paused) = (reopen(directory.path()), Vec::new());
    for round in 0..10 {
        if round % 5 == 0 {
            paused.push((reader.snapshot().unwrap(), read(&warehouse, "t")));
        }
        warehouse.transact(|txn| update(txn, "t", col("k").lt(9), |v| v + 1)).unwrap();
        compact(&warehouse, "t", CompactionKind::Major);
        create(&warehouse, "staging", pairs_table());
        insert(&warehouse, "staging", large(0));
        warehouse.transact(|txn| txn.drop_table("staging")).unwrap();
    }
    assert_eq!(
        directories(&warehouse),
        ["base_0000007", "base_0000012", "delta_0000001_0000001_0000"]
    );
    assert_eq!(files_under(&directory.path().join("staging")), [] as [&Path; 0]);
    for (snapshot, rows) in paused {
        assert_eq!(read_at(&snapshot, "t"), rows);
    }
    warehouse.maintain().unwrap();
    assert_eq!(directories(&warehouse), ["base_0000012"]);
    assert_eq!(names_in(directory.path()), ["_skep", "t"]);
}

#[test]
fn a_query_of_a_transactions_own_files_outlives_its_commit_and_their_compaction() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().with_property("skep.history.retention", "0"));
    let mut txn = warehouse.begin().unwrap();
    txn.table("t").unwrap().insert(pairs(large(0))).unwrap();
    let query = txn.snapshot().table("t").unwrap().scan();
    txn.commit().unwrap();
    delete(&warehouse, "t", col("v").eq(0));
    compact(&warehouse, "t", CompactionKind::Major);
    assert!(scanned_pairs(query).into_iter().eq(large(0)));
}

#[test]
fn a_reader_that_races_the_cleaner_gets_all_of_a_version_or_expiry() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().with_property("skep.history.retention", "0"));
    insert(&warehouse, "t", (0..50).map(|k| (k, 2)));
    let reader = Warehouse::builder().read_only(true).open(directory.path()).unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for _ in 0..40 {
                warehouse.transact(|txn| update(txn, "t", Predicate::TRUE, |v| v + 1)).unwrap();
                compact(&warehouse, "t", CompactionKind::Major);
            }
        });
        for age in (0..3).cycle().take_while(|_| !writer.is_finished()) {
            let version = (reader.version().unwrap().0 - age).max(2);
            match reader.snapshot_at(Version(version)).unwrap().table("t") {
                Ok(table) => assert!(
                    scanned_pairs(table.scan())
                        .into_iter()
                        .eq((0..50).map(|k| (k, version as i64)))
                ),
                Err(error) => assert!(matches!(error, Error::HistoryExpired(_)), "{error}"),
            }
        }
    });
}

#[test]
fn cleaning_removes_only_what_is_skeps_and_dead_under_any_path() {
    let parent = tempfile::tempdir().unwrap();
    fs::create_dir(parent.path().join("real")).unwrap();
    std::os::unix::fs::symlink("real", parent.path().join("link")).unwrap();
    for path in ["slash/", "link", "_x/w", ".x/w"] {
        let warehouse = reopen(&parent.path().join(path));
        create(&warehouse, "t", pairs_table().partitioned_by(["v"]).unwrap());
        insert(&warehouse, "t", large(0));
        let strangers =
            ["t/notes.txt", "t/v=0/bucket_00000", "t/v=0/delta_0000001_0000001_0000/notes.txt"];
        let strangers = strangers.map(|name| warehouse.path().join(name));
        strangers.iter().for_each(|file| fs::write(file, "mine").unwrap());
        let mut aborted = warehouse.begin().unwrap();
        aborted.table("t").unwrap().insert(pairs((0..LARGE).map(|k| (k, 1 + k % 2)))).unwrap();
        aborted.rollback().unwrap();
        delete(&warehouse, "t", col("k").lt(2));
        warehouse
            .vacuum("t", VacuumOptions { retain: Some(Duration::ZERO), ..VacuumOptions::default() })
            .unwrap();

        assert!(read(&warehouse, "t").into_iter().eq(large(0).skip(2)));
        assert_sound(&warehouse);
        assert_eq!(directories(&warehouse), ["notes.txt", "v=0", "v=1"]);
        assert_eq!(names_in(warehouse.path().join("t/v=1")), ["base_0000003"]);
        warehouse.transact(|txn| txn.drop_table("t")).unwrap();
        warehouse.close().unwrap();
        assert_eq!(files_under(&warehouse.path().join("t")), strangers);
    }
}

#[test]
fn concatenating_and_archiving_pack_a_partition_and_an_archived_one_refuses_writes() {
    for kind in [
        TableKind::Transactional,
        TableKind::Plain(FileFormat::Orc),
        TableKind::Plain(FileFormat::Text),
    ] {
        let ((_directory, warehouse), cancel) = (on_disk(), CancelToken::default);
        create(
            &warehouse,
            "t",
            TableDefinition { kind, ..pairs_table().partitioned_by(["v"]).unwrap() },
        );
        for first in [0, LARGE] {
            insert(&warehouse, "t", large(first));
        }
        let (zero, one) = (col("v").eq(0), col("v").eq(1));
        warehouse.concatenate("t", &zero, cancel()).unwrap();
        warehouse.archive("t", &one, cancel()).unwrap();
        for partition in ["t/v=0", "t/v=1"] {
            assert_eq!(names_in(warehouse.path().join(partition)).len(), 1);
        }
        let write = |call: &dyn Fn(&mut TableWriter<'_>) -> Result<WriteCounts>| {
            warehouse.transact(|txn| call(&mut txn.table("t")?))
        };
        let mut refusals = vec![
            write(&|table| table.insert(pairs([(-1, 1)]))),
            write(&|table| table.truncate(&Predicate::TRUE)),
        ];
        if warehouse.history("t").is_ok() {
            refusals.push(write(&|table| table.delete(col("k").eq(1))));
        }
        refusals.push(warehouse.archive("t", &one, cancel()).map(|()| Version(0)));
        for refusal in refusals {
            assert!(refusal.unwrap_err().to_string().contains("archived"));
        }
        insert(&warehouse, "t", [(-2, 0)]);
        warehouse.unarchive("t", &one).unwrap();
        insert(&warehouse, "t", [(-1, 1)]);
        assert_eq!(read(&warehouse, "t").len() as i64, 2 * LARGE + 2);

        warehouse.archive("t", &one, cancel()).unwrap();
        warehouse.transact(|txn| txn.table("t")?.drop_partitions(&one)).unwrap();
        insert(&warehouse, "t", [(-1, 1)]);
        assert_eq!(read(&warehouse, "t").len() as i64, LARGE + 2);
    }
}

#[test]
fn archiving_compresses_a_partition_harder_even_if_it_is_one_base() {
    let (_directory, warehouse) = on_disk();
    let columns = [Column::new("note", Type::String), Column::new("v", Type::BigInt)];
    create(&warehouse, "t", TableDefinition::new(columns).partitioned_by(["v"]).unwrap());
    let words = ["red", "green", "parcel", "late", "box", "of", "sent", "north", "fragile"];
    let note =
        |n: usize| (1..7).map(|at| words[n * n / (at * at + 2) % 9]).collect::<Vec<_>>().join(" ");
    let notes = arrow::array::StringArray::from_iter_values(
        (0..20_000).map(|n| format!("{} {n}", note(n))),
    );
    let rows = [("note", std::sync::Arc::new(notes) as _), ("v", integers([1; 20_000]))];
    let rows = arrow::array::RecordBatch::try_from_iter(rows).unwrap();
    warehouse.transact(|txn| txn.table("t")?.insert(rows.clone())).unwrap();
    compact(&warehouse, "t", CompactionKind::Major);
    let size =
        || warehouse.snapshot().unwrap().table("t").unwrap().statistics().unwrap().size_bytes;
    let (rows, before) = (shown_table(&warehouse, "t"), size());
    warehouse.archive("t", &col("v").eq(1), CancelToken::default()).unwrap();
    assert!(size() < before * 9 / 10, "{} bytes, and {before} before", size());
    assert_eq!(shown_table(&warehouse, "t"), rows);
    assert_sound(&warehouse);
}

#[test]
fn short_lived_writers_each_do_their_share() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table());
    warehouse.close().unwrap();
    for k in 0..100 {
        let warehouse = Warehouse::open(directory.path()).unwrap();
        insert(&warehouse, "t", [(k, k)]);
        warehouse.close().unwrap();
        assert!(
            directories(&warehouse).len() < 15
                && names_in(directory.path().join("t/_index")).len() < 10
        );
    }
    assert_eq!(count_as_hive(&directory.path().join("t")), 100);
}

#[test]
fn the_background_thread_compacts_unasked() {
    let directory = tempfile::tempdir().unwrap();
    let warehouse = Warehouse::open(directory.path()).unwrap();
    create(&warehouse, "t", pairs_table());
    for round in 0..8 {
        insert(&warehouse, "t", large(round * LARGE));
    }
    let deadline = Instant::now() + Duration::from_secs(120);
    while directories(&warehouse).len() > 3 {
        assert!(Instant::now() < deadline, "{:?}", directories(&warehouse));
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(read(&warehouse, "t").len() as i64, 8 * LARGE);
}

#[test]
fn automatic_work_stops_at_the_free_space_reserve_and_when_told_to() {
    let (_directory, warehouse, storage) = on_disk_with_hooks();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", large(0));
    delete(&warehouse, "t", col("v").eq(0));
    let is_compacted = || {
        warehouse.maintain().unwrap();
        directories(&warehouse).contains(&"base_0000002".into())
    };
    storage.free_bytes.store(1 << 20, Ordering::Relaxed);
    assert!(!is_compacted());
    storage.free_bytes.store(1 << 40, Ordering::Relaxed);
    alter(
        &warehouse,
        "t",
        Alteration::SetProperties([("NO_AUTO_COMPACTION".into(), "true".into())].into()),
    );
    assert!(!is_compacted());
    alter(&warehouse, "t", Alteration::UnsetProperties(vec!["no_auto_compaction".into()]));
    assert!(is_compacted());
}

#[cfg(target_os = "linux")]
#[test]
fn a_removed_file_is_not_held_open() {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().with_property("skep.history.retention", "0"));
    insert(&warehouse, "t", large(0));
    delete(&warehouse, "t", col("k").eq(0));
    compact(&warehouse, "t", CompactionKind::Major);
    let open = fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let removed = open.filter(|file| file.starts_with(directory.path()) && !file.exists());
    assert_eq!(removed.count(), 0);
}

//! Replicas.

use std::fs;
use std::path::Path;

use skep::*;

use crate::hooks::*;
use crate::support::*;

fn replicate(warehouse: &Warehouse, target: &Path) -> Result<Replicated> {
    warehouse.replicate(target, CancelToken::default())
}

fn assert_same(warehouse: &Warehouse, target: &Path) {
    let copy = reopen(target);
    assert_eq!(copy.version().unwrap(), warehouse.version().unwrap());
    for table in warehouse.snapshot().unwrap().tables("default").unwrap() {
        assert_eq!(shown_table(&copy, &table.name().table), shown(table.scan().run().unwrap()));
        assert!(
            copy.snapshot()
                .unwrap()
                .table(table.name())
                .unwrap()
                .location()
                .starts_with(copy.path())
        );
    }
    assert_sound(&copy);
}

#[test]
fn a_replica_has_the_history_and_gets_only_what_it_lacks() {
    let ((_directory, warehouse), target) = (on_disk(), tempfile::tempdir().unwrap());
    create(&warehouse, "t", keyed_table().bucketed_by(["k"], 4).unwrap());
    let first = insert(&warehouse, "t", (0..10 * LARGE).map(|k| (k, k * k % 1009)));
    let full = replicate(&warehouse, target.path()).unwrap();
    assert_eq!(replicate(&warehouse, target.path()).unwrap().files_copied, 0);

    delete(&warehouse, "t", col("k").eq(1));
    compact(&warehouse, "t", CompactionKind::Major);
    let next = replicate(&warehouse, target.path()).unwrap();
    assert!(next.files_copied == 2 && next.bytes_copied < full.bytes_copied / 2, "{next:?}");
    assert_same(&warehouse, target.path());
    let relative = |root: &Path| {
        files_under(&root.join("t"))
            .iter()
            .map(|file| file.strip_prefix(root).unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(relative(target.path()), relative(warehouse.path()));
    assert_eq!(
        read_at(&reopen(target.path()).snapshot_at(first).unwrap(), "t").len() as i64,
        10 * LARGE
    );
}

#[test]
fn a_replica_follows_tables_that_are_remade_or_lie_elsewhere() {
    let (_directory, warehouse) = on_disk();
    let [target, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    create(
        &warehouse,
        "far",
        TableDefinition { location: Some(elsewhere.path().into()), ..pairs_table() },
    );
    insert(&warehouse, "far", [(7, 7)]);
    for round in 0..3 {
        create(&warehouse, "t", keyed_table());
        insert(&warehouse, "t", [(round, round)]);
        replicate(&warehouse, target.path()).unwrap();
        assert_same(&warehouse, target.path());
        assert_eq!(names_in(target.path()).len(), 3);
        warehouse.transact(|txn| txn.drop_table("t")).unwrap();
    }
    reopen(target.path()).transact(|txn| txn.drop_table("far")).unwrap();
    assert_eq!(read(&warehouse, "far"), [(7, 7)]);
}

#[test]
fn a_replica_mirrors_plain_tables() {
    let ((_directory, warehouse), target) = (on_disk(), tempfile::tempdir().unwrap());
    let plain = TableDefinition { kind: TableKind::Plain(FileFormat::Text), ..pairs_table() };
    create(&warehouse, "t", plain.partitioned_by(["v"]).unwrap());
    insert(&warehouse, "t", [(1, 1), (2, 2)]);
    assert_eq!(replicate(&warehouse, target.path()).unwrap().files_copied, 2);
    // One file keeps its name and length, and one goes.
    warehouse.transact(|txn| txn.table("t")?.overwrite(pairs([(3, 1)]))).unwrap();
    assert_eq!(replicate(&warehouse, target.path()).unwrap().files_copied, 1);
    assert_eq!(replicate(&warehouse, target.path()).unwrap().files_copied, 0);
    assert_same(&warehouse, target.path());
    warehouse.transact(|txn| txn.drop_table("t")).unwrap();
    replicate(&warehouse, target.path()).unwrap();
    assert_eq!(files_under(&target.path().join("t")), [] as [&Path; 0]);
}

#[test]
fn a_run_is_not_taken_for_another_with_the_same_length_and_ends() {
    let ((_directory, warehouse), target) = (on_disk(), tempfile::tempdir().unwrap());
    create(&warehouse, "t", keyed_table());
    for middle in [2, 3] {
        warehouse
            .transact(|txn| txn.table("t")?.upsert(pairs([1, middle, 4].map(|k| (k, middle)))))
            .unwrap();
        replicate(&warehouse, target.path()).unwrap();
        assert_same(&warehouse, target.path());
    }
}

#[test]
fn a_replica_of_a_busy_warehouse_is_consistent_across_tables() {
    let [directory, target] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let warehouse = Warehouse::open(directory.path()).unwrap();
    for name in ["a", "b"] {
        create(&warehouse, name, keyed_table().with_property("skep.history.retention", "0"));
        insert(&warehouse, name, (0..20).map(|k| (k, 0)));
    }
    let reader = Warehouse::builder().read_only(true).open(directory.path()).unwrap();
    std::thread::scope(|scope| {
        let copying = scope.spawn(|| {
            for source in [&warehouse, &reader].repeat(6) {
                replicate(source, target.path()).unwrap();
                let copy = reopen(target.path());
                let total: i64 =
                    ["a", "b"].iter().flat_map(|name| read(&copy, name)).map(|(_, v)| v).sum();
                assert_eq!(total, 0);
                assert_sound(&copy);
            }
        });
        for round in (0..).take_while(|_| !copying.is_finished()) {
            let row = || col("k").eq(round % 20);
            warehouse
                .transact(|txn| {
                    update(txn, "a", row(), |v| v - 1).and(update(txn, "b", row(), |v| v + 1))
                })
                .unwrap();
            if round % 7 == 0 {
                compact(&warehouse, "a", CompactionKind::Major);
            }
        }
    });
}

#[test]
fn an_interrupted_copy_leaves_the_old_version_and_is_resumed() {
    let (_directory, warehouse, storage) = on_disk_with_hooks();
    let target = tempfile::tempdir().unwrap();
    create(&warehouse, "t", pairs_table());
    insert(&warehouse, "t", [(1, 1)]);
    replicate(&warehouse, target.path()).unwrap();
    for _ in 0..3 {
        insert(&warehouse, "t", (0..LARGE).map(|k| (k, k)));
    }
    // The first failure comes while files are staged, and the second while they get their names.
    for (operation, name) in [("open", "delta_0000003"), ("stat", "delta_0000004")] {
        storage.before(operation, name, || Err(Error::Cancelled));
        assert!(replicate(&warehouse, target.path()).is_err());
        let copy = reopen(target.path());
        assert_eq!(read(&copy, "t"), [(1, 1)]);
        assert_sound(&copy);
        copy.close().unwrap();
        assert_eq!(names_in(target.path().join("t")), ["delta_0000001_0000001_0000"]);
    }
    assert_eq!(replicate(&warehouse, target.path()).unwrap().files_copied, 0);
    assert_same(&warehouse, target.path());
    assert!(!target.path().join("_skep/incoming").exists());
}

#[test]
fn plain_tables_change_with_the_others_wherever_a_copy_is_interrupted() {
    let interruptions = [
        ("create", "publishing.json", 1),
        ("open", "_skep/incoming/0.loose", 2),
        ("open", "_skep/incoming/1.loose", 2),
    ];
    for (operation, name, expected) in interruptions {
        let ((_directory, warehouse, storage), target) =
            (on_disk_with_hooks(), tempfile::tempdir().unwrap());
        let plain = TableDefinition { kind: TableKind::Plain(FileFormat::Text), ..pairs_table() };
        create(&warehouse, "plain", plain.partitioned_by(["k"]).unwrap());
        create(&warehouse, "t", pairs_table());
        let rows = |round| [(0, round), (round, round)];
        let write = |round| {
            let overwrite =
                |txn: &mut Transaction, name| txn.table(name)?.overwrite(pairs(rows(round)));
            warehouse.transact(|txn| overwrite(txn, "plain").and(overwrite(txn, "t"))).unwrap()
        };
        write(1);
        replicate(&warehouse, target.path()).unwrap();
        write(2);
        storage.before(operation, name, || Err(Error::Cancelled));
        assert!(replicate(&warehouse, target.path()).is_err());
        let copy = reopen(target.path());
        assert_eq!([read(&copy, "plain"), read(&copy, "t")], [rows(expected); 2]);
        drop(copy);
        replicate(&warehouse, target.path()).unwrap();
        assert_same(&warehouse, target.path());
        assert!(!target.path().join("_skep/incoming").exists());
    }
}

#[test]
fn a_target_with_something_to_lose_is_refused() {
    let ((_directory, warehouse), (other_directory, other)) = (on_disk(), on_disk());
    let [target, full] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let refusal = |path: &Path| replicate(&warehouse, path).unwrap_err().to_string();
    create(&warehouse, "t", pairs_table());
    create(&other, "theirs", pairs_table());
    assert!(refusal(other_directory.path()).contains("has it open"));
    drop(other);
    assert!(refusal(other_directory.path()).contains("another warehouse"));
    assert!(refusal(&warehouse.path().join("inside")).contains("within the warehouse"));
    fs::write(full.path().join("notes.txt"), "mine").unwrap();
    assert!(refusal(full.path()).contains("neither empty nor a warehouse"));
    replicate(&warehouse, target.path()).unwrap();
    insert(&reopen(target.path()), "t", [(1, 1)]);
    insert(&warehouse, "t", [(2, 2)]);
    assert!(refusal(target.path()).contains("commits of its own"));
    assert_eq!(read(&reopen(target.path()), "t"), [(1, 1)]);
}

//! Damaged files: what reads give, and what `verify` says.

use std::fs;
use std::path::{Path, PathBuf};

use skep::*;
use tempfile::TempDir;

use crate::support::*;

fn damage_in(warehouse: &Warehouse) -> Vec<Damage> {
    warehouse.verify(CancelToken::default()).unwrap().damage
}

fn blamed(warehouse: &Warehouse) -> Vec<PathBuf> {
    damage_in(warehouse)
        .into_iter()
        .map(|damage| damage.path.ok_or(damage.problem).unwrap())
        .collect()
}

fn flip(file: &Path, place: impl Fn(usize) -> usize, bits: u8) {
    let mut bytes = fs::read(file).unwrap();
    let place = place(bytes.len());
    bytes[place] ^= bits;
    fs::write(file, bytes).unwrap();
}

fn is_marker(file: &Path) -> bool {
    file.file_name().unwrap().to_string_lossy().starts_with('_')
}

/// A table with a file of each kind: base, history, delta, delete delta, and sparse and dense runs.
fn with_every_kind_of_file() -> (TempDir, Warehouse, Vec<PathBuf>) {
    let (directory, warehouse) = on_disk();
    create(&warehouse, "t", keyed_table().with_property("no_auto_compaction", "true"));
    warehouse
        .transact(|txn| txn.table("t")?.overwrite(pairs((0..20).map(|k| (k, k % 5)))))
        .unwrap();
    alter(
        &warehouse,
        "t",
        Alteration::CreateIndex { name: "by_v".into(), columns: vec!["v".into()] },
    );
    delete(&warehouse, "t", col("k").lt(3));
    compact(&warehouse, "t", CompactionKind::Major);
    warehouse.transact(|txn| update(txn, "t", col("k").eq(9), |v| v + 1)).unwrap();
    warehouse.maintain().unwrap();
    let mut files = files_under(&warehouse.path().join("t"));
    files.retain(|file| !is_marker(file));
    for kind in ["base_", "_history_", "/delta_", "delete_delta_", ".sparse", "0.dense", "1.dense"]
    {
        assert!(files.iter().any(|file| file.to_string_lossy().contains(kind)), "{kind}");
    }
    (directory, warehouse, files)
}

/// Between them, these reads use every file.
fn answers(warehouse: &Warehouse) -> [Result<Vec<String>>; 4] {
    let text = |batches: Result<Batches>| Ok(shown([Ok(batches?.concat()?)]));
    let table = warehouse.snapshot().unwrap().table("t").unwrap();
    [
        text(table.scan().with_row_ids().run()),
        text(table.scan().filter(col("k").is_in([1, 9, 15])).run()),
        text(table.scan().filter(col("v").is_in([0, 5])).run()),
        text(table.at(Version(2)).and_then(|old| old.scan().filter(col("v").lt(3)).run())),
    ]
}

#[test]
fn any_flipped_byte_gives_the_right_answer_or_corruption() {
    let (directory, warehouse, files) = with_every_kind_of_file();
    let expected = answers(&warehouse).map(Result::unwrap);
    for file in &files {
        let (mut refusals, name) = (0, file.display().to_string());
        // The format's own tests try each byte of an ORC file, so by default this tries a share.
        let is_thorough = std::env::var_os("SKEP_EVERY_BYTE").is_some() || name.contains("_index");
        let places = 0..fs::metadata(file).unwrap().len() as usize;
        for place in places.step_by(if is_thorough { 1 } else { 13 }) {
            let bits = if place % 9 == 8 { 0xff } else { 1 << (place % 9) };
            flip(file, |_| place, bits);
            let fresh = Warehouse::builder().read_only(true).threads(1).open(directory.path());
            for (answer, expected) in answers(&fresh.unwrap()).into_iter().zip(&expected) {
                match answer {
                    Ok(rows) => assert_eq!(rows, *expected, "{name}, byte {place}"),
                    Err(Error::Corruption(message)) if message.contains(&name) => refusals += 1,
                    Err(other) => panic!("{name}, byte {place}: {other:?}"),
                }
            }
            flip(file, |_| place, bits);
        }
        assert!(refusals > 0, "{name} was never read");
    }
}

#[test]
fn verify_names_each_file_that_is_flipped_cut_swapped_or_missing() {
    let (_directory, warehouse, files) = with_every_kind_of_file();
    let sound = warehouse.verify(CancelToken::default()).unwrap();
    assert_eq!((sound.damage, sound.file_count), (vec![], files.len() as u64));

    for (file, other) in files.iter().zip(files.iter().cycle().skip(1)) {
        let original = fs::read(file).unwrap();
        for place in (0..original.len()).step_by(original.len() / 11).chain([original.len() - 1]) {
            flip(file, |_| place, 4);
            assert_eq!(blamed(&warehouse), [file.as_path()], "byte {place}");
            flip(file, |_| place, 4);
        }
        for wrong in [Some(original[1..].to_vec()), fs::read(other).ok(), None] {
            wrong.map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
            assert_eq!(blamed(&warehouse), [file.as_path()]);
        }
        fs::write(file, original).unwrap();
    }

    let mut all = files_under(&warehouse.path().join("t"));
    all.iter().for_each(|file| flip(file, |length| length / 2, 1));
    let mut named = blamed(&warehouse);
    [&mut all, &mut named].into_iter().for_each(|paths| paths.sort());
    assert_eq!(named, all);
}

#[test]
fn verify_finds_a_whole_index_page_from_another_file() {
    // Two runs of one shape, whose only pages differ.
    let [(_directory, warehouse), (_other_directory, other)] = [5, 6].map(|middle_key| {
        let (directory, warehouse) = on_disk();
        create(&warehouse, "t", keyed_table());
        insert(&warehouse, "t", [(9, 0), (middle_key, 0), (1, 0)]);
        warehouse.maintain().unwrap();
        (directory, warehouse)
    });
    let [run, other_run] =
        [&warehouse, &other].map(|w| files_under(&w.path().join("t/_index")).remove(0));
    let (own, foreign) = (fs::read(&run).unwrap(), fs::read(other_run).unwrap());
    let trailer_bytes = 8 + usize::from(own[own.len() - 8]);
    let (page, trailer) = (
        &foreign[..foreign.len() - 8 - usize::from(foreign[foreign.len() - 8])],
        &own[own.len() - trailer_bytes..],
    );
    fs::write(&run, [page, trailer].concat()).unwrap();
    let damage = damage_in(&warehouse);
    assert!(
        damage[0].path == Some(run) && damage[0].problem.contains("not the ones"),
        "{damage:?}"
    );
}

#[test]
fn verify_names_each_damaged_file_of_a_plain_table() {
    for format in [FileFormat::Orc, FileFormat::Parquet, FileFormat::Text] {
        let (_directory, warehouse) = on_disk();
        create(
            &warehouse,
            "t",
            TableDefinition { kind: TableKind::Plain(format), ..pairs_table() },
        );
        (0..3).for_each(|k| _ = insert(&warehouse, "t", [(k, k)]));
        assert_sound(&warehouse);
        let files = files_under(&warehouse.path().join("t"));
        // In ORC that is the row index, which a scan of one row does not need.
        flip(&files[0], |length| if format == FileFormat::Orc { 8 } else { length - 2 }, 0x40);
        flip(&files[2], |length| length - 2, 0x40);
        assert_eq!(blamed(&warehouse), [&*files[0], &*files[2]], "{format:?}");
    }
}

#[test]
fn verify_blames_only_the_strays_that_hive_would_read() {
    let (_directory, warehouse) = on_disk();
    create(&warehouse, "t", pairs_table().partitioned_by(["v"]).unwrap());
    for (k, v) in [(1, 1), (2, 1), (3, 2), (4, 1), (5, 2)] {
        insert(&warehouse, "t", [(k, v)]);
        warehouse.maintain().unwrap();
    }
    warehouse.compact("t", CompactionKind::Major, &col("v").eq(1)).unwrap();
    let table = warehouse.path().join("t");
    assert_eq!(names_in(table.join("v=1")), ["base_0000004"]);

    for (stray, blame) in [
        ("v=1/delta_0000002_0000002_0000/notes.txt", None),
        ("v=1/delta_0000002_0000002_0000/bucket_00000_1", None),
        ("v=1/base_0000002/bucket_00000", None),
        ("v=1/base_0000004/notes.txt", None),
        ("v=1/delta_0000009_0000009_0000/notes.txt", None),
        ("v=1/_backup/base_0000009/bucket_00000", None),
        ("v=1/base_0000004/bucket_00001", Some(0)),
        ("v=1/base_0000099/notes.txt", Some(1)),
        ("v=1/delta_0000005_0000005_0000/bucket_00000", Some(1)),
        ("v=2/delta_0000003_0000003_0001/bucket_00000", Some(1)),
        ("v=2/base_0000004/notes.txt", Some(1)),
        ("v=2/delta_0000003_0000005/notes.txt", Some(1)),
        ("v=7/delta_0000003_0000003_0000/bucket_00000", Some(1)),
    ] {
        let stray = table.join(stray);
        fs::create_dir_all(stray.parent().unwrap()).unwrap();
        fs::write(&stray, "a stranger's").unwrap();
        let expected = Vec::from_iter(blame.and_then(|levels_up| stray.ancestors().nth(levels_up)));
        assert_eq!(blamed(&warehouse), expected, "{stray:?}");
        fs::remove_file(&stray).unwrap();
        let _ = fs::remove_dir(stray.parent().unwrap());
    }
}

#[test]
fn verify_finds_a_catalog_that_contradicts_itself_or_the_files() {
    let flipped = |column| format!("{column} = CAST(x'7f' || substr({column}, 2) AS BLOB)");
    for (change, problem) in [
        ("DELETE FROM files WHERE kind = 4".into(), "does not agree"),
        ("DELETE FROM files WHERE kind = 2".into(), "repeats another's primary key"),
        ("UPDATE files SET row_count = row_count + 1 WHERE kind = 1".into(), "the catalog lists"),
        ("UPDATE files SET low = 2, high = 2 WHERE kind = 1".into(), "belongs in another file"),
        ("UPDATE tables SET last_write_id = 1".into(), "write id that is in use"),
        ("UPDATE files SET added = 999".into(), "a commit that it lacks"),
        ("DELETE FROM partitions WHERE name = 'v=1'".into(), "a partition that it lacks"),
        (
            r#"UPDATE definitions SET definition = replace(definition, '"count":2', '"count":3')"#
                .into(),
            "belongs in bucket",
        ),
        ("UPDATE inline SET inserted = 2".into(), "inline rows"),
        (format!("UPDATE inline SET {}", flipped("events")), "checksum"),
        (format!("UPDATE changes SET {}", flipped("details")), "checksum"),
        (format!("UPDATE footprints SET {}", flipped("footprint")), "checksum"),
    ] {
        let (directory, warehouse) = on_disk();
        let table = keyed_table().partitioned_by(["v"]).unwrap().bucketed_by(["k"], 2).unwrap();
        create(&warehouse, "t", table);
        insert(&warehouse, "t", (0..20).map(|k| (k, 0)));
        warehouse.maintain().unwrap();
        warehouse.transact(|txn| txn.table("t")?.upsert(pairs([(1, 1)]))).unwrap();
        warehouse.maintain().unwrap();
        insert(&warehouse, "t", [(20, 0)]);
        let catalog =
            rusqlite::Connection::open(directory.path().join("_skep/catalog.db")).unwrap();
        assert!(catalog.execute(&change, ()).unwrap() > 0, "{change}");
        let damage =
            damage_in(&Warehouse::builder().read_only(true).open(directory.path()).unwrap());
        assert!(
            damage.iter().any(|damage| damage.problem.contains(problem)),
            "{change}: {damage:?}"
        );
    }
}

#[test]
fn a_damaged_file_fails_only_the_reads_that_need_it() {
    let (directory, warehouse) = on_disk();
    let table = keyed_table().partitioned_by(["v"]).unwrap().bucketed_by(["k"], 2).unwrap();
    create(&warehouse, "t", table);
    create(&warehouse, "other", pairs_table());
    insert(&warehouse, "t", (0..40).map(|k| (k, k / 20)));
    let before_delete = warehouse.version().unwrap();
    delete(&warehouse, "t", col("k").between(20, 29));
    compact(&warehouse, "t", CompactionKind::Major);
    warehouse.close().unwrap();
    let root = directory.path().join("t");
    let file_like = |part: &str| {
        files_under(&root)
            .into_iter()
            .rfind(|f| f.to_string_lossy().contains(part) && !is_marker(f))
    };

    // For each read: the newest rows, those of v=1, a key in each bucket of v=0, and an old version.
    let in_bucket = |bucket| {
        (0..20).find(|k| {
            bucket_numbers(&[(integers([*k]), Type::BigInt)], 2, BucketHash::V2).unwrap()
                == [bucket]
        })
    };
    let [in_first, in_second] = [0, 1].map(|bucket| col("k").eq(in_bucket(bucket).unwrap()));
    for (part, succeeds) in [
        ("v=0/", [false, true, true, false, false]),
        ("v=1/_history", [true, true, true, true, false]),
        ("_index/", [true, true, false, false, true]),
    ] {
        let file = file_like(part).unwrap();
        flip(&file, |length| length - 9, 1);
        let warehouse = reopen(directory.path());
        let table = warehouse.snapshot().unwrap().table("t").unwrap();
        let filters = [Predicate::TRUE, col("v").eq(1), in_first.clone(), in_second.clone()];
        let scans = filters.map(|filter| table.scan().filter(filter)).into_iter();
        let scans = scans.chain([table.at(before_delete).unwrap().scan()]);
        let outcomes =
            Vec::from_iter(scans.map(|scan| scan.run().and_then(Batches::concat).is_ok()));
        assert_eq!(outcomes, succeeds, "{part}");
        insert(&warehouse, "other", [(1, 1)]);
        warehouse.close().unwrap();
        flip(&file, |length| length - 9, 1);
    }

    // What is damaged can be given up, and the rest kept.
    flip(&file_like("v=0/").unwrap(), |length| length - 9, 1);
    flip(&file_like("_index/").unwrap(), |length| length - 9, 1);
    let warehouse = reopen(directory.path());
    warehouse.transact(|txn| txn.table("t")?.truncate(&col("v").eq(0))).unwrap();
    warehouse.transact(|txn| txn.table("t")?.rebalance(&Predicate::TRUE, None)).unwrap();
    warehouse
        .vacuum("t", VacuumOptions { retain: Some(Default::default()), ..Default::default() })
        .unwrap();
    assert_eq!(read(&warehouse, "t"), Vec::from_iter((30..40).map(|k| (k, 1))));
    assert_sound(&warehouse);
}

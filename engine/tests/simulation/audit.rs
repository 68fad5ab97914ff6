//! What must hold of a disk whose processes are all gone.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use skep::storage::Storage;
use skep::testing::SimulatedDisk;
use skep::*;
use skep_format::hive::{COMPACTED_MARKER, VERSION_MARKER};

use crate::client::{REPLICA, WAREHOUSE, World, builder};
use crate::ledger::Outcome;
use crate::model::{Name, Statement};
use crate::statements::{contents, find, rows_of, source_path};
use crate::support::assert_sound;

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// The rows agree with the model.
    Rows,
    /// Also, nothing is damaged, and a clean close leaves a Hive warehouse with no stray file.
    Files,
}

/// Settles the ledger. It works on a copy of the disk, so the next client still has to recover.
pub fn audit(world: &World, depth: Depth) {
    let disk = world.disk.copy(world.disk.step_count());
    let process = disk.process();
    let warehouse = builder(process.clone()).open(WAREHOUSE).unwrap();
    world.observe(&warehouse.snapshot().unwrap(), Some(&warehouse)).unwrap();
    let replica = (depth == Depth::Files).then(|| observe_replica(world, &disk)).flatten();

    let attempts = world.ledger.borrow_mut().settle(warehouse.version().unwrap().0);
    for (attempt, was_saved) in &attempts {
        for (_, statement, was_accepted) in &attempt.statements {
            let Statement::Load { rows, moves } = statement else { continue };
            let stays = process.stat(&source_path(rows)).unwrap().is_some();
            let is_loaded_once = attempts.iter().flat_map(|(other, _)| &other.statements).filter(
                |(_, other, _)| matches!(other, Statement::Load { rows: theirs, .. } if theirs == rows),
            ).count() == 1;
            match (*moves && *was_accepted, attempt.outcome, was_saved) {
                _ if !is_loaded_once => {}
                (true, Outcome::Committed(_), _) => {
                    assert!(!stays, "a moved file came back: {attempt:?}")
                }
                (false, ..) | (_, _, Some(false)) => assert!(stays, "a file was lost: {attempt:?}"),
                _ => {}
            }
        }
    }
    if depth == Depth::Files {
        let mut paths = Vec::new();
        for warehouse in [Some(&warehouse), replica.as_ref()].into_iter().flatten() {
            assert_sound(warehouse);
            warehouse.close().unwrap();
            paths.push(warehouse.path());
        }
        disk.cut_power();
        paths.into_iter().for_each(|path| audit_closed(&disk, path));
    }
    // Closing it would take time, and show nothing.
    process.kill();
}

fn observe_replica(world: &World, disk: &SimulatedDisk) -> Option<Warehouse> {
    let (promised, process) = (world.replica.get(), disk.process());
    if promised.is_none() && process.stat(Path::new(REPLICA)).unwrap().is_none() {
        return None;
    }
    let replica = builder(process).open(REPLICA).unwrap();
    let snapshot = replica.snapshot().unwrap();
    assert!(Some(snapshot.version().0) >= promised, "the replica went back");
    world.observe(&snapshot, Some(&replica)).unwrap();
    Some(replica)
}

pub fn files_under(disk: &dyn Storage, directory: &Path) -> Vec<PathBuf> {
    let entries = disk.list(directory).unwrap().into_iter();
    let below = |entry: storage::Entry| match directory.join(entry.name) {
        path if entry.is_dir => files_under(disk, &path),
        path => vec![path],
    };
    entries.flat_map(below).collect()
}

/// The last writer has closed the warehouse: its directories alone give its rows, and hold nothing else.
pub fn audit_closed(disk: &SimulatedDisk, path: &Path) {
    let process = disk.process();
    let warehouse = builder(process.clone()).read_only(true).open(path).unwrap();
    let snapshot = warehouse.snapshot().unwrap();
    let mut unowned: BTreeSet<_> = [path.to_owned(), path.join("sales.db")]
        .iter()
        .flat_map(|parent| {
            process.list(parent).unwrap().into_iter().map(|entry| parent.join(entry.name))
        })
        .filter(|entry| !["_skep", "sales.db"].iter().any(|own| entry.ends_with(own)))
        .collect();
    for name in Name::ALL.into_iter().filter(|name| *name != Name::Text) {
        let Some(table) = find(&snapshot, name).unwrap() else { continue };
        unowned.remove(&table.location());
        let by_hives_rules = match FileSource::acid(&warehouse, table.location(), None) {
            Err(Error::InvalidInput(reason)) if reason.contains("no data file") => BTreeSet::new(),
            found => rows_of(found.unwrap().read().unwrap()).unwrap(),
        };
        assert_eq!(by_hives_rules, contents(&table).unwrap().rows, "{name:?}, by Hive's rules");
    }

    let (mut kept, text) = (Vec::new(), |path: &Path| path.to_string_lossy().into_owned());
    // A plain table's directory is in no record before its commit, and the next of that name takes it.
    assert!(unowned.iter().all(|entry| text(entry).contains("/text")), "no table has {unowned:?}");
    let files = files_under(&*process, path);
    for file in
        files.iter().filter(|file| !text(file).contains("/_skep/") && !text(file).contains("/text"))
    {
        match [VERSION_MARKER, COMPACTED_MARKER].iter().find(|(name, _)| file.ends_with(name)) {
            Some((_, expected)) => {
                assert_eq!(process.open(file).unwrap().read_all().unwrap(), *expected, "{file:?}");
                let is_beside = |other: &&PathBuf| {
                    other.parent() == file.parent() && text(other).contains("/bucket_")
                };
                assert!(files.iter().any(|other| is_beside(&other)), "{file:?} marks nothing");
            }
            None => {
                let is_hives = text(file).contains("/bucket_") && !text(file).contains("/_history");
                let is_marked = files.contains(&file.with_file_name(VERSION_MARKER.0));
                assert!(is_marked || !is_hives, "{file:?} has no marker");
                kept.push(file);
            }
        }
    }
    let verified = warehouse.verify(CancelToken::default()).unwrap();
    assert_eq!(verified.damage, []);
    let plain =
        find(&snapshot, Name::Text).unwrap().map(|table| table.statistics().unwrap().file_count);
    assert_eq!(
        kept.len() as u64 + plain.unwrap_or(0),
        verified.file_count,
        "no version needs some of {kept:#?}"
    );
    process.kill();
}

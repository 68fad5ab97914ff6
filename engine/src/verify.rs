//! Checks a warehouse from its checksums up to its keys, and names what is damaged.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_format::Batches;
use skep_format::acid::{InlinePayload, read_delete_events};
use skep_format::hive::{DirectoryKind, DirectoryName, parse_bucket_file_name, partition_path};
use skep_format::index::{KeyList, Run};
use skep_storage::ScratchFile;
use skep_table::{Store, StoredFile, TableView, Within, scan_of};
use skep_txn::{FileKind, Pin};
use skep_types::{
    CancelToken, Error, Index, IndexId, Predicate, Result, Revision, RowKey, TableKind, TableName,
    Version,
};

use crate::{Table, Warehouse};

/// What [`Warehouse::verify`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// The tables that were checked.
    pub table_count: u64,
    /// The files of transactional tables that were read, those of old versions included.
    pub file_count: u64,
    /// Their size.
    pub size_bytes: u64,
    /// Empty if all is well.
    pub damage: Vec<Damage>,
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The table, unless it is the catalog.
    pub table: Option<TableName>,
    /// The file or directory, if one is to blame.
    pub path: Option<PathBuf>,
    /// What is wrong.
    pub problem: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.table {
            Some(table) => write!(f, "table `{table}`: ")?,
            None => write!(f, "the catalog: ")?,
        }
        match self.path.as_ref().map(|path| path.display().to_string()) {
            Some(path) if !self.problem.contains(&path) => write!(f, "`{path}`: {}", self.problem),
            _ => write!(f, "{}", self.problem),
        }
    }
}

impl Verification {
    /// Records a failed check, unless it failed for a reason that says nothing about the warehouse.
    fn note(
        &mut self,
        table: Option<&TableName>,
        path: Option<&Path>,
        check: Result<()>,
    ) -> Result<()> {
        match check {
            Ok(()) | Err(Error::Cancelled | Error::Busy(_) | Error::HistoryExpired(_)) => check,
            Err(error) => {
                let (table, path) = (table.cloned(), path.map(Into::into));
                self.damage.push(Damage { table, path, problem: error.to_string() });
                Ok(())
            }
        }
    }
}

impl Warehouse {
    /// Reads everything: the catalog, every checksum of every file that a readable version needs, the
    /// catalog against the directories, and the newest rows against their primary keys and indexes.
    /// It changes nothing, and writers go on meanwhile. Damage is in the result, and is not an error.
    pub fn verify(&self, cancel: CancelToken) -> Result<Verification> {
        let (catalog, mut found) = (&self.open_store()?.catalog, Verification::default());
        let whole = (|| {
            for problem in catalog.check_integrity()? {
                found.note(None, None, Err(Error::corrupt(problem)))?;
            }
            let (all_history, snapshot) = (catalog.pin_all_history()?, self.snapshot()?);
            for entry in catalog.all_tables(&snapshot.pin)? {
                let checked = snapshot
                    .table(&entry.name)
                    .and_then(|table| check_table(&table, &all_history, &cancel, &mut found));
                found.note(Some(&entry.name), None, checked)?;
            }
            Ok(())
        })();
        found.note(None, None, whole).map(|()| found)
    }
}

fn check_table(
    table: &Table,
    all_history: &Pin,
    cancel: &CancelToken,
    found: &mut Verification,
) -> Result<()> {
    let (view, name) = (&table.view, Some(table.name()));
    match table.definition().kind {
        TableKind::View { .. } | TableKind::External(_) => return Ok(()),
        _ => found.table_count += 1,
    }
    if !table.definition().is_transactional() {
        return table.scan().cancel(cancel.clone()).run()?.try_for_each(|batch| batch.map(drop));
    }
    let (store, directory, damage_before) = (&*view.store, view.directory(), found.damage.len());
    // They are opened afresh, so that nothing cached can stand in for the disk.
    let entries = store.catalog.retained_files(table.id())?;
    let files = entries.into_iter().map(|entry| StoredFile::new(&directory, entry)).collect();
    let checks = store.pool.map(files, |file| {
        let check = cancel.check().and_then(|()| check_file(store, &file));
        (file.path().to_owned(), file.entry.size_bytes, check)
    });
    for (path, size_bytes, check) in checks {
        (found.file_count, found.size_bytes) =
            (found.file_count + 1, found.size_bytes + size_bytes);
        found.note(name, Some(&path), check)?;
    }
    found.note(name, None, check_records(view, all_history))?;
    // Rows in damaged files would only fail again.
    if found.damage.len() == damage_before {
        found.note(name, None, check_rows(view, cancel))?;
        for index in &table.definition().indexes {
            found.note(name, None, check_index(view, index, cancel))?;
        }
    }
    for path in strays(view)? {
        let problem = "it is named as a base or delta, but no commit made it, so other readers would see wrong rows; move it away";
        found.note(name, Some(&path), Err(Error::corrupt(problem)))?;
    }
    Ok(())
}

fn expect_count(what: &str, found: u64, listed: u64) -> Result<()> {
    match found == listed {
        true => Ok(()),
        false => {
            Err(Error::corrupt(format!("it has {found} {what}, and the catalog lists {listed}")))
        }
    }
}

fn check_file(store: &Store, file: &StoredFile) -> Result<()> {
    let entry = &file.entry;
    if let FileKind::Index(_) = entry.kind {
        let (mut cursor, mut previous, mut count) = (file.run(store)?.seek(&[])?, Vec::new(), 0);
        while let Some(key) = cursor.key() {
            if key < &previous[..] {
                return Err(Error::corrupt("its keys are out of order"));
            }
            key.clone_into(&mut previous);
            cursor.location()?;
            cursor.advance()?;
            count += 1;
        }
        return expect_count("entries", count, entry.row_count);
    }
    let orc = file.orc(store)?;
    orc.verify()?;
    expect_count("events", orc.row_count(), entry.row_count)?;
    // Each event's row, and the write that made the event.
    let events = match entry.kind {
        FileKind::DeleteDelta(_) | FileKind::History(_) => read_delete_events(&orc)?,
        _ => file
            .inserts(store)?
            .keys()?
            .stretches()
            .map(|(first, _)| (first, first.write_id))
            .collect(),
    };
    for (row, write_id) in events {
        if Some(row.bucket.bucket()?) != entry.kind.bucket()
            || !(entry.low..=entry.high).contains(&write_id)
        {
            return Err(Error::corrupt(format!(
                "it holds an event of write {write_id} that belongs in another file"
            )));
        }
    }
    Ok(())
}

/// Decodes what the catalog holds of every readable version.
fn check_records(view: &TableView, all_history: &Pin) -> Result<()> {
    let (catalog, table) = (&view.store.catalog, view.entry.id);
    catalog.changes(table, Version(0), view.pin.version())?;
    catalog.definitions(table, Version(0), view.pin.version())?;
    for entry in catalog.inline(all_history, table, Revision(0))? {
        let payload = InlinePayload::decode(&entry.events.bytes)?;
        expect_count("inline deletes", payload.deleted.len(), entry.events.deleted)?;
    }
    Ok(())
}

/// Decodes every live row. The count shows that each delete event names one row that exists.
fn check_rows(view: &TableView, cancel: &CancelToken) -> Result<()> {
    let definition = &view.entry.definition;
    let scan = scan_of(definition, definition.columns(), &Predicate::TRUE)?;
    let batches =
        Batches::from_splits(scan.schema(), view.splits(&scan, Within::Table)?, &view.store.pool);
    let counts = batches.until_cancelled(cancel.clone()).map(|batch| Ok(batch?.num_rows() as u64));
    let listed = view.statistics(view.partitions()?)?.row_count.unwrap_or(0);
    expect_count("live rows", counts.sum::<Result<u64>>()?, listed)
}

/// The index finds exactly the live rows of each key, and a primary key has only one.
fn check_index(view: &TableView, index: &Index, cancel: &CancelToken) -> Result<()> {
    const ROWS_AT_A_TIME: usize = 1 << 16;
    // The rows are indexed afresh, which sorts them in bounded memory.
    let scratch = ScratchFile::new(&view.store.scratch_directory)?;
    let written = view.index_all_rows(index)?.finish(Box::new(scratch.clone()))?;
    let mut cursor = Run::open(Arc::new(scratch), written.tail_crc)?.seek(&[])?;
    while cursor.key().is_some() {
        cancel.check()?;
        let (mut keys, mut expected) = (KeyList::default(), Vec::new());
        while let Some(key) = cursor.key() {
            let (partition, location) = cursor.location()?;
            if keys.is_empty() || keys.get(keys.len() - 1) != key {
                if expected.len() >= ROWS_AT_A_TIME {
                    break;
                }
                keys.push(key);
            } else if index.id == IndexId::PRIMARY {
                let RowKey { write_id, bucket, row_id } = location.row;
                return Err(Error::corrupt(format!(
                    "the row with the ROW__ID ({write_id}, {bucket}, {row_id}) repeats another's primary key; delete one of them"
                )));
            }
            expected.push((keys.len() - 1, partition.clone(), location.row));
            cursor.advance()?;
        }
        let hits = view.find(index, &keys)?;
        let mut found: Vec<_> =
            hits.iter().map(|hit| (hit.key, &*hit.partition.partition.name, hit.row)).collect();
        found.sort_unstable();
        expected.sort_unstable();
        if !found
            .into_iter()
            .eq(expected.iter().map(|(key, partition, row)| (*key, &**partition, *row)))
        {
            return Err(Error::corrupt(format!(
                "the index `{}` does not agree with the rows; rebuild it with ALTER TABLE … COMPACT 'rebalance'",
                index.name
            )));
        }
    }
    Ok(())
}

/// The bases and deltas in a table's partitions that the catalog does not account for.
fn strays(view: &TableView) -> Result<Vec<PathBuf>> {
    let (storage, mut named) = (&view.store.storage, Vec::new());
    for partition in view.partitions()? {
        let directory = view.directory().join(partition_path(&partition.name));
        for entry in storage.list(&directory)?.into_iter().filter(|entry| entry.is_dir) {
            if let Ok(Some(name)) = DirectoryName::parse(&entry.name) {
                named.push((directory.join(entry.name), name));
            }
        }
    }
    // A record comes before its directory and goes after it, so it is read between two looks.
    let (accounted, mut strays) =
        (view.store.catalog.accounted_write_ids(view.entry.id)?, Vec::new());
    for (path, name) in named.into_iter().filter(|(_, name)| !accounted.contains(&name.high)) {
        // A stranger's file keeps a cleaned directory in place, which then misleads nobody.
        let hides_rows = name.kind == DirectoryKind::Base && accounted.last() < Some(&name.high);
        let has_rows =
            storage.list(&path)?.iter().any(|entry| parse_bucket_file_name(&entry.name).is_some());
        if has_rows || hides_rows && storage.stat(&path)?.is_some() {
            strays.push(path);
        }
    }
    Ok(strays)
}

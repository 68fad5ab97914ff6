//! Checks a warehouse from its checksums up to its keys, and names what is damaged.

mod files;
mod rows;
mod strays;

use std::fmt;
use std::path::{Path, PathBuf};

use skep_format::acid::InlinePayload;
use skep_table::{StoredFile, TableView, scan_of};
use skep_txn::Pin;
use skep_types::{CancelToken, Error, Predicate, Result, Revision, TableKind, TableName, Version};

use crate::{Table, Warehouse, plain};

/// What [`Warehouse::verify`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verification {
    /// The tables that were checked.
    pub table_count: u64,
    /// The files that were read, those of old versions included.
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

    fn note_file(
        &mut self,
        table: &TableName,
        path: &Path,
        size_bytes: u64,
        check: Result<()>,
    ) -> Result<()> {
        (self.file_count, self.size_bytes) = (self.file_count + 1, self.size_bytes + size_bytes);
        self.note(Some(table), Some(path), check)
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
    match table.definition().kind {
        TableKind::View { .. } | TableKind::External(_) => return Ok(()),
        TableKind::Plain(_) => check_plain(table, cancel, found)?,
        TableKind::Transactional => check_transactional(table, all_history, cancel, found)?,
    }
    found.table_count += 1;
    Ok(())
}

fn check_plain(table: &Table, cancel: &CancelToken, found: &mut Verification) -> Result<()> {
    let definition = table.definition();
    let scan = scan_of(definition, definition.columns(), &Predicate::TRUE)?;
    for (file, splits) in plain::splits_by_file(table, &scan)? {
        let check = splits.and_then(|splits| files::check_plain(table, &file, splits, cancel));
        found.note_file(table.name(), file.path(), file.size_bytes(), check)?;
    }
    Ok(())
}

fn check_transactional(
    table: &Table,
    all_history: &Pin,
    cancel: &CancelToken,
    found: &mut Verification,
) -> Result<()> {
    let (view, name) = (&table.view, Some(table.name()));
    let (store, directory, damage_before) = (&*view.store, view.directory(), found.damage.len());
    // They are opened afresh, so that nothing cached can stand in for the disk.
    let entries = store.catalog.retained_files(table.id())?;
    let stored = entries.iter().map(|entry| StoredFile::new(&directory, entry.clone())).collect();
    let checks = store.pool.map(stored, |file| {
        let check = cancel.check().and_then(|()| files::check_stored(store, &file));
        (file.path().to_owned(), file.entry.size_bytes, check)
    });
    for (path, size_bytes, check) in checks {
        found.note_file(table.name(), &path, size_bytes, check)?;
    }
    found.note(name, None, check_records(view, all_history))?;
    // Rows in damaged files would only fail again.
    if found.damage.len() == damage_before {
        found.note(name, None, rows::check_rows(view, cancel))?;
        for index in &table.definition().indexes {
            found.note(name, None, rows::check_index(view, index, cancel))?;
        }
    }
    for (path, check) in files::check_markers(view, &entries) {
        found.note(name, Some(&path), check)?;
    }
    for path in strays::strays(view)? {
        let problem =
            "no commit made it, and by its name other readers would see wrong rows; move it away";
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

/// Decodes what the catalog holds of every readable version.
fn check_records(view: &TableView, all_history: &Pin) -> Result<()> {
    let (catalog, table) = (&view.store.catalog, view.entry.id);
    catalog.check_table(table)?;
    catalog.changes(table, Version(0), view.pin.version())?;
    catalog.definitions(table, Version(0), view.pin.version())?;
    for entry in catalog.inline(all_history, table, Revision(0))? {
        let payload = InlinePayload::decode(&entry.events.bytes)?;
        let inserted = payload.rows.map_or(0, |rows| rows.num_rows() as u64);
        expect_count("inline rows", inserted, entry.events.inserted)?;
        expect_count("inline deletes", payload.deleted.len(), entry.events.deleted)?;
    }
    Ok(())
}

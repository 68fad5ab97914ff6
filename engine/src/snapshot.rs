//! The databases and tables of one version.

use std::fmt;
use std::sync::Arc;

use skep_table::TableView;
use skep_txn::{Pin, TableEntry};
use skep_types::{
    DatabaseDefinition, Error, Result, TableName, Version, fold_name, same_name, suggestion,
};

use crate::transaction::{Reads, Work};
use crate::{Table, Warehouse};

/// A warehouse at one version, with the writes so far of the transaction that it came from.
///
/// While it is held, the files of that version are kept. A table or a scan from it keeps only its own.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) warehouse: Warehouse,
    pub(crate) work: Arc<Work>,
    /// Where a serializable transaction notes what it reads.
    pub(crate) reads: Option<Reads>,
    /// Last, so that the pins of its tables go while it covers them, and are never published.
    pub(crate) pin: Arc<Pin>,
}

impl Snapshot {
    pub(crate) fn new(warehouse: Warehouse, pin: Arc<Pin>) -> Self {
        Self { warehouse, pin, work: Arc::default(), reads: None }
    }

    /// The version that it shows.
    pub fn version(&self) -> Version {
        self.pin.version()
    }

    /// Every database, by name.
    pub fn databases(&self) -> Result<Vec<DatabaseDefinition>> {
        let mut databases = self.warehouse.store().catalog.databases(&self.pin)?;
        databases
            .retain(|database| !self.work.dropped_databases.contains(&fold_name(&database.name)));
        databases.extend(self.work.created_databases.values().cloned());
        databases.sort_by_cached_key(|database| fold_name(&database.name));
        Ok(databases)
    }

    /// The database called `name`.
    pub fn database(&self, name: &str) -> Result<DatabaseDefinition> {
        let databases = self.databases()?;
        databases.iter().find(|database| same_name(&database.name, name)).cloned().ok_or_else(
            || {
                let hint =
                    suggestion(name, databases.iter().map(|database| database.name.as_str()));
                Error::NotFound(format!("there is no database `{name}`{hint}"))
            },
        )
    }

    /// The tables and views of a database, by name. Those that no longer keep this version are left out.
    pub fn tables(&self, database: &str) -> Result<Vec<Table>> {
        let opened = self.entries(database)?.into_iter().map(|entry| self.open(entry));
        opened.filter(|table| !matches!(table, Err(Error::HistoryExpired(_)))).collect()
    }

    /// The table or view called `name`.
    pub fn table(&self, name: impl Into<TableName>) -> Result<Table> {
        let name = name.into();
        match self.entry(&name)? {
            Some(entry) => self.open(entry),
            None => Err(self.explain_missing(&name)?),
        }
    }

    pub(crate) fn entries(&self, database: &str) -> Result<Vec<TableEntry>> {
        self.database(database)?;
        let mut entries = self.warehouse.store().catalog.tables(&self.pin, database)?;
        entries.retain(|entry| !self.work.tables.contains_key(&entry.id));
        entries.extend(
            self.work
                .live_entries()
                .filter(|entry| same_name(&entry.name.database, database))
                .cloned(),
        );
        entries.sort_by_cached_key(|entry| fold_name(&entry.name.table));
        Ok(entries)
    }

    pub(crate) fn entry(&self, name: &TableName) -> Result<Option<TableEntry>> {
        let is_named = |entry: &&TableEntry| {
            same_name(&entry.name.table, &name.table)
                && same_name(&entry.name.database, &name.database)
        };
        if let Some(own) = self.work.live_entries().find(is_named) {
            return Ok(Some(own.clone()));
        }
        let committed = self.warehouse.store().catalog.table(&self.pin, name)?;
        Ok(committed.filter(|entry| !self.work.tables.contains_key(&entry.id)))
    }

    fn open(&self, entry: TableEntry) -> Result<Table> {
        let view = match self.work.tables.get(&entry.id) {
            Some(work) => work.view.clone(),
            None => TableView::open(self.warehouse.store().clone(), self.pin.clone(), entry)?,
        };
        Ok(Table {
            warehouse: self.warehouse.clone(),
            view,
            reads: self.reads.clone(),
            files: self.work.files.clone(),
        })
    }

    fn explain_missing(&self, name: &TableName) -> Result<Error> {
        let catalog = &self.warehouse.store().catalog;
        if self.pin.is_historical()
            && let Some(newest) = catalog.table(&*catalog.pin()?, name)?
        {
            // Its old definitions expire with its history.
            catalog.table_head(&self.pin, &newest)?;
            return Ok(Error::NotFound(format!(
                "there was no table `{name}` at version {}; see DESCRIBE HISTORY",
                self.version()
            )));
        }
        let entries = self.entries(&name.database)?;
        let hint = suggestion(&name.table, entries.iter().map(|entry| entry.name.table.as_str()));
        Ok(Error::NotFound(format!("there is no table `{name}`{hint}")))
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Snapshot(version {})", self.version())
    }
}

//! Making, renaming and dropping databases and tables.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use skep_compaction::Settings;
use skep_storage::sync_directories;
use skep_table::TableView;
use skep_txn::{TableEntry, WriteCounts};
use skep_types::{
    DEFAULT_DATABASE, DatabaseDefinition, Error, Result, TableDefinition, TableId, TableKind,
    TableName, fold_name, same_name,
};

use super::Transaction;
use super::bloom::check_orc_options;
use crate::locations::{candidate_directories, database_directory, refusal, resolve_location};
use crate::{Table, plain};

const MAX_NAME_CHARS: usize = 255;

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() || name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "a name has 1 to {MAX_NAME_CHARS} characters, and no control character"
        )));
    }
    Ok(())
}

/// Refuses a definition that a later write or compaction would stumble over.
pub(super) fn check_definition(definition: &TableDefinition) -> Result<()> {
    definition.validate()?;
    Settings::of(definition)?;
    check_orc_options(definition)
}

impl Transaction {
    /// Makes a database.
    pub fn create_database(&mut self, database: impl Into<DatabaseDefinition>) -> Result<()> {
        let database = database.into();
        self.write(|txn| {
            check_name(&database.name)?;
            if txn.snapshot.databases()?.iter().any(|other| same_name(&other.name, &database.name))
            {
                return Err(Error::AlreadyExists(format!(
                    "the database `{}` already exists",
                    database.name
                )));
            }
            txn.work_mut().created_databases.insert(fold_name(&database.name), database);
            Ok(())
        })
    }

    /// Gives the database of that name this comment and these properties.
    pub fn alter_database(&mut self, database: DatabaseDefinition) -> Result<()> {
        self.write(|txn| {
            let name = txn.snapshot.database(&database.name)?.name;
            let (key, work) = (fold_name(&name), txn.work_mut());
            let database = DatabaseDefinition { name, ..database };
            if work.created_databases.insert(key.clone(), database).is_none() {
                work.dropped_databases.insert(key);
            }
            Ok(())
        })
    }

    /// Drops a database: an empty one or, with `cascade`, its tables too.
    pub fn drop_database(&mut self, name: &str, cascade: bool) -> Result<()> {
        self.write(|txn| {
            if same_name(name, DEFAULT_DATABASE) {
                return Err(Error::invalid(
                    "the default database cannot be dropped; drop its tables",
                ));
            }
            let entries = txn.snapshot.entries(name)?;
            if let Some(entry) = entries.first().filter(|_| !cascade) {
                let table = &entry.name.table;
                return Err(Error::invalid(format!(
                    "the database `{name}` still has `{table}`; drop its tables, or add CASCADE"
                )));
            }
            entries.iter().try_for_each(|entry| txn.drop_table(&entry.name))?;
            if txn.work_mut().created_databases.remove(&fold_name(name)).is_none() {
                txn.work_mut().dropped_databases.insert(fold_name(name));
            }
            let directory = txn.warehouse().path().join(database_directory(name));
            txn.registration.remove_if_left_empty(directory);
            Ok(())
        })
    }

    /// The name as a new table would have it. Fails if it is taken.
    fn free_name(&self, name: TableName) -> Result<TableName> {
        check_name(&name.table)?;
        let name = TableName::new(self.snapshot.database(&name.database)?.name, name.table);
        match self.snapshot.entry(&name)? {
            Some(other) => Err(Error::AlreadyExists(format!("`{}` already exists", other.name))),
            None => Ok(name),
        }
    }

    /// Makes a table or a view.
    pub fn create_table(
        &mut self,
        name: impl Into<TableName>,
        definition: TableDefinition,
    ) -> Result<()> {
        let definition = TableDefinition { archived: Default::default(), ..definition };
        self.create_table_in(name.into(), definition, None)
    }

    /// `inherited` is the directory of a plain table that a transactional one takes over.
    pub(crate) fn create_table_in(
        &mut self,
        name: TableName,
        mut definition: TableDefinition,
        inherited: Option<PathBuf>,
    ) -> Result<()> {
        self.write(|txn| {
            let name = txn.free_name(name)?;
            check_definition(&definition)?;
            let (id, directory) = match definition.kind {
                TableKind::Transactional => txn
                    .reserve_directory(&name, &mut definition, inherited)
                    .map(|(id, directory)| (id, Some(directory)))?,
                TableKind::View { .. } => (txn.reserve_id()?, None),
                TableKind::Plain(_) | TableKind::External(_) => {
                    plain::create(txn, &name, &mut definition)?;
                    (txn.reserve_id()?, None)
                }
            };
            let entry = TableEntry { id, name, directory, definition: Arc::new(definition) };
            let view =
                TableView::open(txn.warehouse().store().clone(), txn.snapshot.pin.clone(), entry)?;
            let table = Table {
                warehouse: txn.warehouse().clone(),
                view,
                reads: None,
                files: Arc::default(),
            };
            let work = txn.table_work(&table)?;
            (work.created, work.redefined) = (true, true);
            work.did("CREATE TABLE", WriteCounts::default());
            Ok(())
        })
    }

    fn reserve_id(&mut self) -> Result<TableId> {
        self.registration
            .reserve_table(None)?
            .ok_or_else(|| Error::corrupt("the catalog gave a table no id"))
    }

    /// Finds a directory that is the table's alone, and makes it.
    fn reserve_directory(
        &mut self,
        name: &TableName,
        definition: &mut TableDefinition,
        inherited: Option<PathBuf>,
    ) -> Result<(TableId, PathBuf)> {
        let (warehouse, snapshot) = (self.warehouse().clone(), self.snapshot());
        let (root, storage) = (warehouse.path(), &warehouse.store().storage);
        let mut reserve = |directory: &Path| {
            let text =
                directory.to_str().ok_or_else(|| refusal(directory, "it is not valid Unicode"))?;
            Ok::<_, Error>(
                self.registration
                    .reserve_table(Some(text))?
                    .map(|id| (id, directory.to_path_buf())),
            )
        };
        if let Some(directory) = inherited {
            return reserve(&directory)?.ok_or_else(|| refusal(&directory, "another table has it"));
        }
        let reserved = match &mut definition.location {
            Some(location) => {
                let given = location.clone();
                *location = resolve_location(&snapshot, &given, &definition.kind)?;
                let is_empty = storage.list(&root.join(&*location))?.is_empty();
                is_empty
                    .then(|| reserve(location))
                    .transpose()?
                    .flatten()
                    .ok_or_else(|| refusal(&given, "it is not empty"))?
            }
            None => {
                let mut candidates = candidate_directories(name);
                loop {
                    let directory = candidates.next().unwrap_or_default();
                    if storage.stat(&root.join(&directory))?.is_none()
                        && let Some(reserved) = reserve(&directory)?
                    {
                        break reserved;
                    }
                }
            }
        };
        let directory = root.join(&reserved.1);
        storage.create_dir(&directory)?;
        sync_directories(&**storage, root, [&*directory])?;
        Ok(reserved)
    }

    /// Drops a table or a view. A managed table's files go once the commit is durable and nobody
    /// reads them, and its history with them.
    pub fn drop_table(&mut self, name: impl Into<TableName>) -> Result<()> {
        self.write(|txn| {
            let table = txn.snapshot.table(name)?;
            if matches!(table.definition().kind, TableKind::Plain(_) | TableKind::External(_)) {
                plain::drop(txn, &table)?;
            }
            let work = txn.table_work(&table)?;
            work.dropped = true;
            work.did("DROP TABLE", WriteCounts::default());
            Ok(())
        })
    }

    /// Renames a table or a view, or moves it to another database. Its files stay where they are.
    pub fn rename_table(
        &mut self,
        from: impl Into<TableName>,
        to: impl Into<TableName>,
    ) -> Result<()> {
        self.write(|txn| {
            let (table, to) = (txn.snapshot.table(from)?, to.into());
            let only_case_differs = table.name().folded() == to.folded();
            let name = if only_case_differs {
                TableName::new(&table.name().database, to.table)
            } else {
                txn.free_name(to)?
            };
            let work = txn.table_work(&table)?;
            work.redefine(TableEntry { name, ..table.view.entry.clone() });
            work.did("RENAME TABLE", WriteCounts::default());
            Ok(())
        })
    }
}

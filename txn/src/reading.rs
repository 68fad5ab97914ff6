//! Reads the catalog as of a pin.

use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::Params;
use skep_types::{
    DatabaseDefinition, Error, Result, Revision, TableId, TableName, Version, WriteId, fold_name,
};

use crate::connections::Sql;
use crate::pins::Head;
use crate::schema::{LIVE, from_json};
use crate::{Catalog, FileEntry, InlineEntry, InlineEvents, Pin, TableEntry, TableHead};

/// Tables by folded name, valid until the next change of any definition.
#[derive(Default)]
pub(crate) struct DefinitionCache {
    defined: Version,
    tables: HashMap<TableName, TableEntry>,
}

/// Rows of `files` or `inline` that a pin reads, given its revision as ?1 and its version as ?2.
fn visible(pin: &Pin) -> &'static str {
    match pin.is_historical() {
        true => "added <= ?1 AND (removed > ?1 OR history_until > ?2)",
        false => "added <= ?1 AND removed > ?1 AND ?2 = ?2",
    }
}

fn unkept() -> Error {
    Error::HistoryExpired(
        "snapshot expired: a table has changed, and this reader may not write to the warehouse to keep it as it was; read again".into(),
    )
}

impl Catalog {
    /// Every database, by name.
    pub fn databases(&self, pin: &Pin) -> Result<Vec<DatabaseDefinition>> {
        let query = "SELECT definition FROM databases WHERE added <= ?1 AND removed > ?1 ORDER BY folded_name";
        let definitions: Vec<String> =
            self.0.connections.read(|sql| sql.values(query, [pin.version().0]))?;
        definitions.iter().map(|json| from_json(json)).collect()
    }

    /// The tables of one database, by name.
    pub fn tables(&self, pin: &Pin, database: &str) -> Result<Vec<TableEntry>> {
        let found =
            self.find_tables("folded_database = ?2", (pin.version().0, fold_name(database)))?;
        self.check_none_forgotten(pin).map(|()| found)
    }

    /// The table with this id, if it exists at the pin.
    pub fn table_by_id(&self, pin: &Pin, id: TableId) -> Result<Option<TableEntry>> {
        self.table_at(pin.version(), id)
    }

    /// The table with this id as it was defined at `version`, if that is still recorded.
    pub fn table_at(&self, version: Version, id: TableId) -> Result<Option<TableEntry>> {
        Ok(self.find_tables("table_id = ?2", (version.0, id.0))?.pop())
    }

    /// The table called `name`, if there is one.
    pub fn table(&self, pin: &Pin, name: &TableName) -> Result<Option<TableEntry>> {
        self.check_process()?;
        let name = name.folded();
        let defined = pin.head.defined;
        let cacheable = defined <= pin.version();
        if cacheable {
            let cache = self.0.definitions.lock();
            if let Some(entry) = cache.tables.get(&name).filter(|_| cache.defined == defined) {
                return Ok(Some(entry.clone()));
            }
        }
        let params = (pin.version().0, &name.database, &name.table);
        let entry = self.find_tables("folded_database = ?2 AND folded_name = ?3", params)?.pop();
        if entry.is_none() {
            self.check_none_forgotten(pin)?;
        }
        let mut cache = self.0.definitions.lock();
        if let Some(entry) = entry.as_ref().filter(|_| cacheable && cache.defined <= defined) {
            if cache.defined < defined {
                *cache = DefinitionCache { defined, tables: HashMap::new() };
            }
            cache.tables.insert(name, entry.clone());
        }
        Ok(entry)
    }

    /// If cleaners cannot see the pin, they may have forgotten a table that was dropped since.
    fn check_none_forgotten(&self, pin: &Pin) -> Result<()> {
        if self.can_pin() || self.0.connections.read(Head::read)?.defined == pin.head.defined {
            return Ok(());
        }
        Err(unkept())
    }

    /// ?1 is the version.
    fn find_tables(&self, condition: &str, params: impl Params) -> Result<Vec<TableEntry>> {
        let query = format!(
            "SELECT id, database, name, directory, definition FROM definitions JOIN tables ON id = table_id
             WHERE {condition} AND added <= ?1 AND removed > ?1 ORDER BY folded_name"
        );
        let rows: Vec<(u64, String, String, Option<String>, String)> =
            self.0.connections.read(|sql| sql.rows(&query, params, |row| row.try_into()))?;
        let entries = rows.into_iter().map(|(id, database, name, directory, json)| {
            Ok(TableEntry {
                id: TableId(id),
                name: TableName::new(database, name),
                directory: directory.map(Into::into),
                definition: Arc::new(from_json(&json)?),
            })
        });
        entries.collect()
    }

    /// The directories of all transactional tables that may have files, dropped ones included.
    pub fn directories(&self) -> Result<Vec<String>> {
        self.0
            .connections
            .read(|sql| sql.values("SELECT directory FROM tables WHERE directory IS NOT NULL", ()))
    }

    /// When a table last changed. Fails if it no longer keeps the pinned version.
    pub fn table_head(&self, pin: &Pin, table: &TableEntry) -> Result<TableHead> {
        let query =
            "SELECT version, horizon, files_changed, inline_added, inline_removed FROM tables
                     WHERE id = ? AND (dropped IS NULL OR dropped > ?)";
        // A change after the pin hides the last one before it, so the pin's own revision stands in.
        let revision = |stored| Revision(stored).min(pin.revision());
        let heads = self.0.connections.read(|sql| {
            sql.rows(query, (table.id.0, pin.revision().0), |row| {
                Ok(TableHead {
                    version: Version(row.get(0)?).min(pin.version()),
                    horizon: Version(row.get(1)?),
                    files_changed: revision(row.get(2)?),
                    inline_added: revision(row.get(3)?),
                    inline_removed: revision(row.get(4)?),
                })
            })
        });
        let (name, version) = (&table.name, pin.version());
        match heads?.pop() {
            Some(head) if !pin.is_historical() || head.horizon <= version => Ok(head),
            Some(TableHead { horizon, .. }) => Err(Error::HistoryExpired(format!(
                "version {version} of `{name}` has expired, and its oldest is {horizon}; \
                 raise `skep.history.retention` to keep more"
            ))),
            None => {
                Err(Error::HistoryExpired(format!("`{name}` was dropped, and its history with it")))
            }
        }
    }

    /// Reads a table's rows in the catalog. If cleaners cannot see the pin, they may have forgotten
    /// some, unless nothing of the table has been replaced since.
    fn read_pinned<T>(
        &self,
        pin: &Pin,
        table: TableId,
        read: impl FnOnce(Sql<'_>) -> Result<T>,
    ) -> Result<T> {
        let intact = "SELECT 1 FROM tables WHERE id = ? AND dropped IS NULL
                      AND max(files_changed, inline_removed) <= ? AND horizon <= ?";
        self.0.connections.read(|sql| {
            let found = read(sql)?;
            if self.can_pin() || sql.any(intact, (table.0, pin.revision().0, pin.version().0))? {
                return Ok(found);
            }
            Err(unkept())
        })
    }

    /// The names of a partitioned table's partitions, in order.
    pub fn partitions(&self, pin: &Pin, table: TableId) -> Result<Vec<String>> {
        let query = "SELECT name FROM partitions WHERE table_id = ?2 AND added <= ?1 AND removed > ?1 ORDER BY name";
        self.read_pinned(pin, table, |sql| sql.values(query, (pin.version().0, table.0)))
    }

    /// Whether a table has the partitions that it had at an `earlier` version, which were `count`.
    pub fn has_same_partitions(
        &self,
        pin: &Pin,
        table: TableId,
        earlier: Version,
        count: usize,
    ) -> Result<bool> {
        let query =
            "SELECT count(*) = ?3 AND coalesce(max(added), 0) <= ?4 AND ?4 <= ?1 FROM partitions
                     WHERE table_id = ?2 AND added <= ?1 AND removed > ?1";
        let params = (pin.version().0, table.0, count, earlier.0);
        self.read_pinned(pin, table, |sql| sql.value(query, params))
    }

    /// Whether a partitioned table has this partition.
    pub fn has_partition(&self, pin: &Pin, table: TableId, name: &str) -> Result<bool> {
        let query = "SELECT 1 FROM partitions WHERE table_id = ?2 AND name = ?3 AND added <= ?1 AND removed > ?1";
        self.read_pinned(pin, table, |sql| sql.any(query, (pin.version().0, table.0, name)))
    }

    /// The files of a partition or, with none, the table's index runs; by write id.
    pub fn files(
        &self,
        pin: &Pin,
        table: TableId,
        partition: Option<&str>,
    ) -> Result<Vec<FileEntry>> {
        let (select, visible) = (FileEntry::SELECT, visible(pin));
        let query = format!(
            "{select} WHERE table_id = ?3 AND partition IS ?4 AND {visible} ORDER BY high, number, id"
        );
        let params = (pin.revision().0, pin.version().0, table.0, partition);
        self.read_pinned(pin, table, |sql| sql.rows(&query, params, FileEntry::from_row))
    }

    /// The partitions that have a file which may hold events of `write_id` or of a later write.
    pub fn partitions_written_since(
        &self,
        pin: &Pin,
        table: TableId,
        write_id: WriteId,
    ) -> Result<Vec<String>> {
        let query = format!(
            "SELECT DISTINCT partition FROM files
             WHERE table_id = ?3 AND partition IS NOT NULL AND high >= ?4 AND {}",
            visible(pin)
        );
        let params = (pin.revision().0, pin.version().0, table.0, write_id.0);
        self.read_pinned(pin, table, |sql| sql.values(&query, params))
    }

    /// The inline commits after the revision `after`, by write id.
    pub fn inline(&self, pin: &Pin, table: TableId, after: Revision) -> Result<Vec<InlineEntry>> {
        // Two ranges of the index, so that the usual call reads only the rows that it returns.
        let select = "SELECT write_id, partition, inserted, deleted, events FROM inline";
        let visible = visible(pin);
        let query = format!(
            "{select} WHERE table_id = ?3 AND removed = {LIVE} AND added > ?4 AND added <= ?1 UNION ALL
             {select} WHERE table_id = ?3 AND removed < {LIVE} AND added > ?4 AND {visible}"
        );
        let params = (pin.revision().0, pin.version().0, table.0, after.0);
        let mut entries = self.read_pinned(pin, table, |sql| {
            sql.rows(&query, params, |row| {
                let events = InlineEvents {
                    partition: row.get(1)?,
                    inserted: row.get(2)?,
                    deleted: row.get(3)?,
                    bytes: row.get(4)?,
                };
                Ok(InlineEntry { write_id: WriteId(row.get(0)?), events })
            })
        })?;
        entries.sort_by_key(|entry| entry.write_id);
        Ok(entries)
    }

    /// The partition and write id of each inline commit of a table that is live now.
    pub fn inline_write_ids(&self, table: TableId) -> Result<Vec<(String, WriteId)>> {
        let query = "SELECT partition, write_id FROM inline WHERE table_id = ? AND removed = ?";
        self.0.connections.read(|sql| {
            sql.rows(query, (table.0, LIVE), |row| Ok((row.get(0)?, WriteId(row.get(1)?))))
        })
    }

    /// The tables that have inline commits now.
    pub fn tables_with_inline(&self) -> Result<Vec<TableId>> {
        let query = "SELECT id FROM tables WHERE dropped IS NULL
                     AND EXISTS (SELECT 1 FROM inline WHERE table_id = id AND removed = ?)";
        Ok(self
            .0
            .connections
            .read(|sql| sql.values(query, [LIVE]))?
            .into_iter()
            .map(TableId)
            .collect())
    }

    /// The highest version that the application `app_id` has committed.
    pub fn app_version(&self, app_id: &str) -> Result<Option<i64>> {
        let query = "SELECT app_version FROM app_versions WHERE app_id = ?";
        Ok(self.0.connections.read(|sql| sql.values(query, [app_id]))?.pop())
    }
}

//! Remembers at which point of a change stream a key was deleted, so that no earlier event revives it.
//!
//! Invariant: a commit lists the keys that it buries among the keys that it adds, so a write of one
//! that did not see the tombstone conflicts.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use skep_types::{ColumnId, Result, TableId, Value, Version};

use crate::connections::Sql;
use crate::schema::{from_json, to_json};
use crate::{Catalog, Pin};

/// The event that deleted a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tombstone {
    /// The column that orders the events.
    pub column: ColumnId,
    /// The event's value of it.
    pub sequence: Value,
}

/// What a transaction does to a table's tombstones.
#[derive(Clone, Debug, Default)]
pub struct Tombstones {
    /// Those of the commits after this version no longer count.
    pub void_after: Option<Version>,
    /// New ones, by the bytes of their keys.
    pub added: Arc<BTreeMap<Vec<u8>, Tombstone>>,
}

impl Tombstones {
    /// No tombstone counts that is newer than `version`.
    pub fn as_of(version: Version) -> Self {
        Self { void_after: Some(version), added: Arc::default() }
    }

    pub(crate) fn record(&self, sql: Sql<'_>, table: TableId, version: Version) -> Result<()> {
        if let Some(after) = self.void_after {
            sql.run(
                "DELETE FROM tombstones WHERE table_id = ? AND version > ?",
                (table.0, after.0),
            )?;
        }
        for (key, tombstone) in self.added.iter() {
            let params = (table.0, key, version.0, to_json(tombstone)?);
            sql.run("INSERT INTO tombstones VALUES (?, ?, ?, ?)", params)?;
        }
        Ok(())
    }
}

/// Makes the table, which the first catalogs lack.
pub(crate) fn create(sql: Sql<'_>) -> Result<()> {
    sql.script(include_str!("tombstones.sql"))
}

pub(crate) fn exists(sql: Sql<'_>) -> Result<bool> {
    sql.any("SELECT 1 FROM sqlite_schema WHERE name = 'tombstones'", ())
}

impl Catalog {
    /// The newest tombstone of each of `keys`, which ascend, as a transaction sees them. This takes
    /// as many steps as there are keys or tombstones, whichever are fewer.
    pub fn tombstones<'k>(
        &self,
        pin: &Pin,
        table: TableId,
        own: &Tombstones,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<Vec<Option<Tombstone>>> {
        let query = "SELECT key, tombstone, max(version) FROM tombstones
                     WHERE table_id = ?1 AND version <= ?3 AND key = (
                         SELECT key FROM tombstones WHERE table_id = ?1 AND key >= ?2 AND +version <= ?3
                         ORDER BY key LIMIT 1)
                     GROUP BY key";
        let through = own.void_after.map_or(pin.version(), |after| after.min(pin.version()));
        let first_from = |key: &[u8]| {
            let read = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, row.get(1)?));
            let rows =
                self.0.connections.read(|sql| sql.rows(query, (table.0, key, through.0), read));
            rows.map(|mut rows: Vec<(Vec<u8>, String)>| rows.pop())
        };
        let (mut found, mut next) = (Vec::new(), None);
        for key in keys {
            if found.is_empty()
                || next.as_ref().is_some_and(|(next, _): &(Vec<u8>, _)| &next[..] < key)
            {
                next = first_from(key)?;
            }
            found.push(match (own.added.get(key), &next) {
                (Some(own), _) => Some(own.clone()),
                (None, Some((next, json))) if next == key => Some(from_json(json)?),
                _ => None,
            });
        }
        Ok(found)
    }

    /// The keys that one commit buried.
    pub fn buried_keys(&self, table: TableId, version: Version) -> Result<Vec<Vec<u8>>> {
        let query = "SELECT key FROM tombstones INDEXED BY tombstones_by_version
                     WHERE table_id = ? AND version = ?";
        self.0.connections.read(|sql| sql.values(query, (table.0, version.0)))
    }
}

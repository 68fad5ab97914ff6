//! The catalog's side of copying a warehouse: a draft is taken from the source, fitted to its new
//! place, and then replaces the target's catalog in one transaction.

use std::path::Path;

use skep_types::{Result, Revision, TableId, Version};

use crate::connections::Durability;
use crate::entries::Fate;
use crate::erase::edit_definitions;
use crate::garbage::forget_table;
use crate::schema::LIVE;
use crate::{Catalog, FileEntry};

/// Where a catalog comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    /// The same in a warehouse and in all of its replicas.
    pub warehouse: Vec<u8>,
    /// Its newest version.
    pub version: Version,
    /// In a replica, the version that was last copied into it.
    pub copied: Option<Version>,
}

impl Catalog {
    /// Where it comes from.
    pub fn lineage(&self) -> Result<Lineage> {
        let query = "SELECT warehouse, version, copied FROM identity, head";
        let mut rows = self.0.connections.read(|sql| {
            sql.rows(query, (), |row| {
                let copied = row.get::<_, Option<u64>>(2)?.map(Version);
                Ok(Lineage { warehouse: row.get(0)?, version: Version(row.get(1)?), copied })
            })
        })?;
        rows.pop().ok_or_else(|| crate::schema::damaged("it has no identity"))
    }

    /// The processes that have it open, other than through this handle.
    pub fn other_processes(&self) -> Result<Vec<u32>> {
        Ok(self.0.session.others()?.into_iter().map(|(id, _)| id.process()).collect())
    }

    /// A copy in memory of its committed state, with no garbage and no trace of running processes.
    /// It still names the source's directories, so it must never be cleaned.
    pub fn draft_replica(&self) -> Result<Self> {
        let draft = Self::in_memory(self.0.clock.clone())?;
        draft.replace_with(self)?;
        draft.0.connections.write(Durability::Unsynced, |sql| {
            crate::tombstones::create(sql)?;
            let gone = "SELECT id FROM tables WHERE dropped IS NOT NULL OR creator IS NOT NULL";
            for table in sql.values(gone, ())? {
                forget_table(sql, TableId(table))?;
            }
            for holder in ["files", "inline"] {
                sql.script(&format!(
                    "DELETE FROM {holder} WHERE removed < {LIVE}
                     AND coalesce(history_until, 0) <= (SELECT horizon FROM tables t WHERE t.id = table_id)"
                ))?;
            }
            sql.script(
                "DELETE FROM transactions; DELETE FROM written_tables; DELETE FROM writes;
                 DELETE FROM turns; DELETE FROM footprints; DELETE FROM jobs WHERE claim IS NOT NULL;
                 UPDATE tables SET cleaner = NULL;
                 UPDATE identity SET copied = (SELECT version FROM head)",
            )
        })?;
        Ok(draft)
    }

    /// Gives tables of a draft other directories, from the warehouse's.
    pub fn relocate(&self, tables: &[(TableId, &Path)]) -> Result<()> {
        self.0.connections.write(Durability::Unsynced, |sql| {
            // One may take the directory that another leaves, and no two may ever share one.
            let place = "UPDATE tables SET directory = ? WHERE id = ? AND directory IS NOT NULL";
            for (table, _) in tables {
                sql.run(place, (format!("/{table}/"), table.0))?;
            }
            for (table, directory) in tables {
                sql.run(place, (directory.to_string_lossy(), table.0))?;
                edit_definitions(sql, *table, |definition| {
                    definition
                        .location
                        .iter_mut()
                        .for_each(|location| *location = directory.into());
                })?;
            }
            Ok(())
        })
    }

    /// Leaves files in `directory` to the cleaner, and the directory too unless a table has it.
    pub fn add_garbage<'a>(
        &self,
        lots: impl IntoIterator<Item = (&'a Path, Vec<&'a FileEntry>)>,
    ) -> Result<()> {
        self.0.connections.write(Durability::Synced, |sql| {
            for (directory, files) in lots {
                let directory = directory.to_string_lossy();
                if !sql.any("SELECT 1 FROM tables WHERE directory = ?", [&directory])? {
                    sql.run("INSERT INTO tables (directory, dropped) VALUES (?, 0)", [&directory])?;
                }
                let table =
                    TableId(sql.value("SELECT id FROM tables WHERE directory = ?", [&directory])?);
                files
                    .iter()
                    .try_for_each(|file| file.insert(sql, table, Revision(0), Fate::Superseded))?;
            }
            Ok(())
        })
    }

    /// Makes this catalog the same as `other`, durably and all at once. Nobody else may have it open.
    pub fn replace_with(&self, other: &Self) -> Result<()> {
        self.0.connections.writer()?.copy_from(&other.0.connections)
    }
}

//! Reads the catalog as a whole, for checking and copying a warehouse.

use std::collections::{BTreeMap, BTreeSet};

use skep_types::{Result, TableId, WriteId};

use crate::schema::{LIVE, damaged, from_blob};
use crate::{Catalog, FileEntry, Footprint, Pin, TableEntry};

/// What the catalog knows to be in a table's directory.
#[derive(Debug)]
pub struct Accounted {
    /// The greatest write id in the name of each base and delta that a write or a job may be making,
    /// or may have left.
    pub unfinished: BTreeSet<WriteId>,
    /// The path of each file, and whether the newest version reads it.
    pub files: BTreeMap<String, bool>,
}

impl Catalog {
    /// Every table and view of every database.
    pub fn all_tables(&self, pin: &Pin) -> Result<Vec<TableEntry>> {
        let databases = self.databases(pin)?;
        let tables = databases.iter().map(|database| self.tables(pin, &database.name));
        Ok(tables.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The files of a table that some readable version needs now. Only
    /// [`pin_all_history`](Self::pin_all_history) keeps them.
    pub fn retained_files(&self, table: TableId) -> Result<Vec<FileEntry>> {
        let query = format!(
            "{} WHERE table_id = ?1
             AND (removed = {LIVE} OR history_until > (SELECT horizon FROM tables t WHERE t.id = ?1)) ORDER BY path",
            FileEntry::SELECT
        );
        self.0.connections.read(|sql| sql.rows(&query, [table.0], FileEntry::from_row))
    }

    /// Everything that Skep may have made in a table, and not removed yet.
    pub fn accounted(&self, table: TableId) -> Result<Accounted> {
        self.0.connections.read(|sql| {
            // A directory passes from a write or a claim to `files`, so they are read in that order.
            let writes = sql.values("SELECT write_id FROM writes WHERE table_id = ?", [table.0])?;
            let claims = crate::jobs::claimed(sql, table)?.into_iter();
            let claimed = claims.flat_map(|(job, _)| job.claim.spans).map(|span| span.high);
            let unfinished = writes.into_iter().map(WriteId).chain(claimed).collect();
            let query = "SELECT path, max(removed) = ? FROM files WHERE table_id = ? GROUP BY path";
            let files = sql.rows(query, (LIVE, table.0), |row| row.try_into())?;
            Ok(Accounted { unfinished, files: files.into_iter().collect() })
        })
    }

    /// Fails if a table's records contradict each other, or a footprint's checksum is wrong.
    pub fn check_table(&self, table: TableId) -> Result<()> {
        let events = format!(
            "WITH events AS (
                 SELECT partition, high, added, row_count FROM files
                 WHERE table_id = ?1 AND removed = {LIVE} UNION ALL
                 SELECT partition, write_id, added, inserted FROM inline
                 WHERE table_id = ?1 AND removed = {LIVE})
             SELECT 1 FROM events, tables, head WHERE id = ?1 AND"
        );
        let unlisted = format!(
            "row_count > 0 AND partition <> '' AND NOT EXISTS
             (SELECT 1 FROM partitions WHERE table_id = ?1 AND name = partition AND removed = {LIVE})"
        );
        self.0.connections.read(|sql| {
            for (condition, problem) in [
                ("high > last_write_id", "it would give out a write id that is in use"),
                ("added > revision", "it lists rows of a commit that it lacks"),
                (&unlisted, "it lists rows in a partition that it lacks"),
            ] {
                if sql.any(&format!("{events} {condition}"), [table.0])? {
                    return Err(damaged(problem));
                }
            }
            let footprints: Vec<Vec<u8>> =
                sql.values("SELECT footprint FROM footprints WHERE table_id = ?", [table.0])?;
            footprints.iter().try_for_each(|blob| from_blob::<Footprint>(blob).map(drop))
        })
    }

    /// What is wrong with the catalog's own pages and indexes.
    pub fn check_integrity(&self) -> Result<Vec<String>> {
        let mut problems: Vec<String> =
            self.0.connections.read(|sql| sql.values("PRAGMA integrity_check", ()))?;
        problems.retain(|problem| problem != "ok");
        Ok(problems)
    }
}

//! Reads the catalog as a whole, for checking and copying a warehouse.

use std::collections::BTreeSet;

use skep_types::{Result, TableId, WriteId};

use crate::schema::LIVE;
use crate::{Catalog, FileEntry, Pin, TableEntry};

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

    /// The greatest write id in the name of each base and delta that Skep may have made in a table,
    /// and not removed yet.
    pub fn accounted_write_ids(&self, table: TableId) -> Result<BTreeSet<WriteId>> {
        self.0.connections.read(|sql| {
            // A directory passes from a write or a claim to `files`, so they are read in that order.
            let mut ids =
                sql.values("SELECT write_id FROM writes WHERE table_id = ?", [table.0])?;
            let claims = crate::jobs::claimed(sql, table)?.into_iter();
            ids.extend(claims.flat_map(|(job, _)| job.claim.spans).map(|span| span.high.0));
            ids.extend(
                sql.values::<i64>("SELECT DISTINCT high FROM files WHERE table_id = ?", [table.0])?,
            );
            Ok(ids.into_iter().map(WriteId).collect())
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

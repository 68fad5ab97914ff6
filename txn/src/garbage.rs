//! Tells a cleaner what no snapshot can need, and forgets it once it is gone.
//!
//! Invariants:
//! - Only what a synced record calls aborted, retired or dropped is garbage.
//! - One session cleans a table at a time, and a record outlives its files. So a cleaner that is
//!   paused cannot wake up to remove a path that has been given to something new.

use std::path::PathBuf;

use skep_types::{Result, Revision, TableId, Version, WriteId};

use crate::connections::{Durability, Sql};
use crate::schema::LIVE;
use crate::{Catalog, FileEntry, Job, jobs};

/// What can go from one table.
#[derive(Debug, Default)]
pub struct Garbage {
    /// Where its files are, if it is transactional.
    pub directory: Option<PathBuf>,
    /// The table itself is dropped, and nobody reads it.
    pub dropped: bool,
    /// Files that no snapshot reads.
    pub files: Vec<FileEntry>,
    /// Write ids that will never commit.
    pub aborted_writes: Vec<WriteId>,
    /// Compactions whose output will never be published.
    pub failed_jobs: Vec<Job>,
}

/// The sole right to clean one table. Dropping it gives the right up.
pub struct CleaningClaim {
    catalog: Catalog,
    table: TableId,
    limits: Limits,
    /// What to remove before calling [`forget`](Self::forget).
    pub garbage: Garbage,
}

#[derive(Clone, Copy, Default)]
struct Limits {
    /// What was removed at or before this revision is in no snapshot's files.
    revision: Revision,
    /// No open transaction has an older snapshot.
    pinned: Version,
    /// No older version can be read.
    horizon: Version,
}

/// A row of `files` or `inline` that is garbage, given [`Limits::revision`] as ?1 and a horizon.
fn retired(horizon: &str) -> String {
    format!(
        "removed < {LIVE} AND removed <= ?1 AND (history_until IS NULL OR history_until <= {horizon})"
    )
}

impl Catalog {
    /// The tables that have garbage, out of all or only `table`.
    pub fn tables_with_garbage(&self, table: Option<TableId>) -> Result<Vec<TableId>> {
        let (revision, pinned) = self.oldest_pinned()?;
        let retired = retired("min(horizon, ?2)");
        let query = format!(
            "SELECT id FROM tables t WHERE id BETWEEN ?3 AND ?4 AND (dropped <= ?1
                OR EXISTS (SELECT 1 FROM files WHERE table_id = t.id AND {retired})
                OR EXISTS (SELECT 1 FROM inline WHERE table_id = t.id AND {retired})
                OR EXISTS (SELECT 1 FROM writes WHERE table_id = t.id AND transaction_id IS NULL)
                OR EXISTS (SELECT 1 FROM jobs WHERE table_id = t.id AND claim IS NOT NULL AND state = 'failed')
                OR EXISTS (SELECT 1 FROM changes WHERE table_id = t.id AND version < min(horizon, ?2)))"
        );
        let (first, last) = table.map_or((0, LIVE as u64), |table| (table.0, table.0));
        let ids = self
            .0
            .connections
            .read(|sql| sql.values(&query, (revision.0, pinned.0, first, last)))?;
        Ok(ids.into_iter().map(TableId).collect())
    }

    /// Claims a table's garbage, unless somebody else is cleaning it.
    pub fn claim_garbage(&self, table: TableId) -> Result<Option<CleaningClaim>> {
        let claim =
            "UPDATE tables SET cleaner = ? WHERE id = ? AND cleaner IS NULL RETURNING horizon";
        let params = (self.0.session.id.0, table.0);
        let Some(horizon) =
            self.0.connections.write(Durability::Unsynced, |sql| sql.values(claim, params))?.pop()
        else {
            return Ok(None);
        };
        let mut claim = CleaningClaim {
            catalog: self.clone(),
            table,
            limits: Limits::default(),
            garbage: Garbage::default(),
        };
        // The horizon was read before the pins, and a reader pins before it reads the horizon.
        let (revision, pinned) = self.oldest_pinned()?;
        claim.limits = Limits { revision, pinned, horizon: Version(horizon).min(pinned) };
        claim.garbage = self.0.connections.read(|sql| list(sql, table, claim.limits))?;
        Ok(Some(claim))
    }
}

fn list(sql: Sql<'_>, table: TableId, limits: Limits) -> Result<Garbage> {
    let (id, select) = (table.0, FileEntry::SELECT);
    let busy = "SELECT 1 FROM writes WHERE table_id = ?1 AND transaction_id IS NOT NULL
                UNION ALL SELECT 1 FROM jobs WHERE table_id = ?1 AND claim IS NOT NULL AND state = 'working'";
    let dropped = sql
        .any("SELECT 1 FROM tables WHERE id = ? AND dropped <= ?", (id, limits.revision.0))?
        && !sql.any(busy, [id])?;
    let files = if dropped {
        sql.rows(&format!("{select} WHERE table_id = ?"), [id], FileEntry::from_row)?
    } else {
        let query = format!("{select} WHERE table_id = ?3 AND {}", retired("?2"));
        sql.rows(&query, (limits.revision.0, limits.horizon.0, id), FileEntry::from_row)?
    };
    let aborted = sql.values(
        "SELECT write_id FROM writes WHERE table_id = ? AND transaction_id IS NULL",
        [id],
    )?;
    Ok(Garbage {
        directory: sql
            .value::<Option<String>>("SELECT directory FROM tables WHERE id = ?", [id])?
            .map(Into::into),
        dropped,
        files,
        aborted_writes: aborted.into_iter().map(WriteId).collect(),
        failed_jobs: jobs::claimed(sql, table)?
            .into_iter()
            .filter_map(|(job, failed)| failed.then_some(job))
            .collect(),
    })
}

impl CleaningClaim {
    /// Drops the records of the garbage, whose removal must be durable by now.
    pub fn forget(self) -> Result<()> {
        let (id, Limits { revision, pinned, horizon }) = (self.table.0, self.limits);
        // If this is lost, the next cleaner finds the files gone. A commit that reuses a path syncs it.
        self.catalog.0.connections.write(Durability::Unsynced, |sql| {
            if self.garbage.dropped {
                for holder in [
                    "files",
                    "inline",
                    "writes",
                    "jobs",
                    "changes",
                    "footprints",
                    "partitions",
                    "definitions",
                ] {
                    sql.run(&format!("DELETE FROM {holder} WHERE table_id = ?"), [id])?;
                }
                return sql.run("DELETE FROM tables WHERE id = ?", [id]).map(drop);
            }
            for file in self.garbage.files.iter().filter_map(|file| file.id) {
                sql.run("DELETE FROM files WHERE id = ?", [file.0])?;
            }
            for write_id in &self.garbage.aborted_writes {
                sql.run(
                    "DELETE FROM writes WHERE table_id = ? AND write_id = ?",
                    (id, write_id.0),
                )?;
            }
            for job in &self.garbage.failed_jobs {
                sql.run("UPDATE jobs SET claim = NULL WHERE id = ?", [job.id.0])?;
            }
            sql.run(
                &format!("DELETE FROM inline WHERE table_id = ?3 AND {}", retired("?2")),
                (revision.0, horizon.0, id),
            )?;
            sql.run("DELETE FROM footprints WHERE table_id = ? AND version <= ?", (id, pinned.0))?;
            sql.run("DELETE FROM changes WHERE table_id = ? AND version < ?", (id, horizon.0))?;
            sql.run(
                "DELETE FROM definitions WHERE table_id = ? AND removed <= ?",
                (id, horizon.0),
            )?;
            sql.run("DELETE FROM partitions WHERE table_id = ? AND removed <= ?", (id, horizon.0))
                .map(drop)
        })
    }
}

impl Drop for CleaningClaim {
    fn drop(&mut self) {
        // A claim that stays is freed when this process ends.
        let release =
            |sql: Sql<'_>| sql.run("UPDATE tables SET cleaner = NULL WHERE id = ?", [self.table.0]);
        let _ = self.catalog.0.connections.write(Durability::Unsynced, release);
    }
}

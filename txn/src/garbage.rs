//! Tells a cleaner what no snapshot can need, and forgets it once it is gone.
//!
//! Invariants:
//! - Only what a synced record calls aborted, retired or dropped is garbage.
//! - One session cleans a table at a time, and a record outlives its files. So a cleaner that is
//!   paused cannot wake up to remove a path that has been given to something new.

use std::path::PathBuf;

use skep_types::{Result, Revision, TableId, Version, WriteId};

use crate::connections::{Durability, Sql};
use crate::pins::Head;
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

/// The table `t` has something that no version from `horizon` on needs, given a revision as ?1.
fn has_expired(horizon: &str) -> String {
    let retired = retired(horizon);
    format!(
        "EXISTS (SELECT 1 FROM files WHERE table_id = t.id AND {retired})
         OR EXISTS (SELECT 1 FROM inline WHERE table_id = t.id AND {retired})
         OR EXISTS (SELECT 1 FROM changes WHERE table_id = t.id AND version <= {horizon}
                    AND (version < {horizon} OR details IS NOT NULL))
         OR EXISTS (SELECT 1 FROM writes WHERE table_id = t.id AND transaction_id IS NULL)
         OR EXISTS (SELECT 1 FROM jobs WHERE table_id = t.id AND claim IS NOT NULL AND state = 'failed')"
    )
}

impl Catalog {
    /// The tables that have garbage, out of all or only `table`.
    pub fn tables_with_garbage(&self, table: Option<TableId>) -> Result<Vec<TableId>> {
        let (revision, pinned) = self.oldest_pinned()?;
        let query = format!(
            "SELECT id FROM tables t WHERE id BETWEEN ?3 AND ?4 AND (dropped <= ?1 OR {}
                OR EXISTS (SELECT 1 FROM footprints WHERE table_id = t.id AND version <= ?2))",
            has_expired("min(horizon, ?2)")
        );
        let (first, last) = table.map_or((0, LIVE as u64), |table| (table.0, table.0));
        let ids = self
            .0
            .connections
            .read(|sql| sql.values(&query, (revision.0, pinned.0, first, last)))?;
        Ok(ids.into_iter().map(TableId).collect())
    }

    /// Whether a table still has anything that was replaced by `revision`, or that only the
    /// versions before `horizon` need, whoever may be reading it.
    pub fn keeps_expired(
        &self,
        table: TableId,
        revision: Revision,
        horizon: Version,
    ) -> Result<bool> {
        let query = format!("SELECT 1 FROM tables t WHERE id = ?3 AND ({})", has_expired("?2"));
        self.0.connections.read(|sql| sql.any(&query, (revision.0, horizon.0, table.0)))
    }

    /// The files of a table that are not live, and that no version from `horizon` on needs.
    pub fn expired_files(&self, table: TableId, horizon: Version) -> Result<Vec<FileEntry>> {
        let query = format!("{} WHERE table_id = ?3 AND {}", FileEntry::SELECT, retired("?2"));
        self.0
            .connections
            .read(|sql| sql.rows(&query, (LIVE, horizon.0, table.0), FileEntry::from_row))
    }

    /// Forgets the dropped databases that no snapshot and no table's history mentions.
    pub fn forget_databases(&self) -> Result<()> {
        let unused = "FROM databases AS d WHERE removed <= ? AND NOT EXISTS
                      (SELECT 1 FROM definitions WHERE folded_database = d.folded_name AND added < d.removed)";
        let connections = &self.0.connections;
        let any = |version: u64| {
            connections.read(|sql| sql.any(&format!("SELECT 1 {unused}"), [version]))
        };
        if any(LIVE as u64 - 1)? {
            let (_, pinned) = self.oldest_pinned()?;
            connections.write(Durability::Unsynced, |sql| {
                sql.run(&format!("DELETE {unused}"), [pinned.0])
            })?;
        }
        Ok(())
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

/// Deletes every row about a table.
pub(crate) fn forget_table(sql: Sql<'_>, table: TableId) -> Result<()> {
    for holder in
        ["files", "inline", "writes", "jobs", "changes", "footprints", "partitions", "definitions"]
    {
        sql.run(&format!("DELETE FROM {holder} WHERE table_id = ?"), [table.0])?;
    }
    sql.run("DELETE FROM tables WHERE id = ?", [table.0]).map(drop)
}

/// Forgets partitions that were dropped at or before `horizon`, and retires the empty base that
/// hid each one's history from Hive's readers. Says whether there was such a base.
fn forget_partitions(sql: Sql<'_>, table: TableId, horizon: Version) -> Result<bool> {
    let (id, mut head, mut retired) = (table.0, Head::read(sql)?, false);
    head.revision.0 += 1;
    let forget = "DELETE FROM partitions WHERE table_id = ? AND removed <= ? RETURNING name";
    for name in sql.values::<String>(forget, (id, horizon.0))? {
        if !sql.any("SELECT 1 FROM partitions WHERE table_id = ? AND name = ?", (id, &name))? {
            let retire =
                "UPDATE files SET removed = ? WHERE table_id = ? AND partition = ? AND removed = ?";
            retired |= sql.run(retire, (head.revision.0, id, &name, LIVE))? > 0;
            sql.run(
                "DELETE FROM jobs WHERE table_id = ? AND partition = ? AND claim IS NULL",
                (id, &name),
            )?;
        }
    }
    if retired {
        head.write(sql)?;
        sql.run("UPDATE tables SET files_changed = ? WHERE id = ?", (head.revision.0, id))?;
    }
    Ok(retired)
}

impl CleaningClaim {
    /// Drops the records of the garbage, whose removal must be durable by now. Says whether that
    /// made more garbage.
    pub fn forget(self) -> Result<bool> {
        let (id, Limits { revision, pinned, horizon }) = (self.table.0, self.limits);
        let connections = &self.catalog.0.connections;
        let expired = "SELECT 1 FROM partitions WHERE table_id = ? AND removed <= ?";
        let retired_bases = !self.garbage.dropped
            && horizon > Version(0)
            && connections.read(|sql| sql.any(expired, (id, horizon.0)))?
            && connections
                .write(Durability::Synced, |sql| forget_partitions(sql, self.table, horizon))?;
        // If this is lost, the next cleaner finds the files gone. A commit that reuses a path syncs it.
        connections.write(Durability::Unsynced, |sql| {
            if self.garbage.dropped {
                return forget_table(sql, self.table);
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
            for forget in [
                "DELETE FROM changes WHERE table_id = ? AND version < ?",
                "UPDATE changes SET details = NULL WHERE table_id = ? AND version = ?",
                "DELETE FROM definitions WHERE table_id = ? AND removed <= ?",
            ] {
                sql.run(forget, (id, horizon.0))?;
            }
            Ok(())
        })?;
        Ok(retired_bases)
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

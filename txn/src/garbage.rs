//! Tells a cleaner what no snapshot can need, and forgets it once it is gone.
//!
//! Invariants:
//! - Only what a synced record calls aborted, retired or dropped is garbage.
//! - One session cleans a table at a time, and a record outlives its files. So a cleaner that is
//!   paused cannot wake up to remove a path that has been given to something new.

use std::path::PathBuf;

use skep_types::{Result, Revision, TableId, Version, WriteId};

use crate::connections::{Durability, Sql};
use crate::holds::Hold;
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

/// What the snapshots and the readable versions of one table need.
#[derive(Default)]
struct Limits {
    holds: Vec<Hold>,
    /// The revision at which the table was dropped, if it was.
    dropped: Option<Revision>,
    /// No open transaction has an older snapshot.
    pinned: Version,
    /// No older version can be pinned any more.
    horizon: Version,
}

impl Limits {
    /// `horizon` must have been read before `holds`, since a reader pins before it reads the horizon.
    fn new(table: TableId, (horizon, dropped): (u64, Option<u64>), holds: &[Hold]) -> Self {
        let dropped = dropped.map(Revision);
        let sees_table = |hold: &&Hold| {
            hold.reaches(table) && dropped.is_none_or(|dropped| hold.revision < dropped)
        };
        let holds: Vec<_> = holds.iter().filter(sees_table).copied().collect();
        let pinned = holds.iter().map(|hold| hold.version).min().unwrap_or_default();
        Self { holds, dropped, pinned, horizon: Version(horizon) }
    }

    /// No snapshot, now or later, shows an older version.
    fn oldest_version(&self) -> Version {
        self.horizon.min(self.pinned)
    }

    /// The rows of `files` or `inline` that are garbage.
    fn unneeded(&self, sql: Sql<'_>, holder: &str, table: TableId) -> Result<Vec<i64>> {
        let condition = match self.dropped {
            Some(_) => "?2 = ?2".into(),
            None => expired("?2"),
        };
        let query = format!(
            "SELECT rowid, added, removed, coalesce(history_until, 0) FROM {holder}
             WHERE table_id = ?1 AND {condition}"
        );
        let rows: Vec<(i64, u64, u64, u64)> =
            sql.rows(&query, (table.0, self.horizon.0), |row| row.try_into())?;
        let unneeded = rows.into_iter().filter(|(_, added, removed, until)| {
            let needs =
                |hold: &Hold| hold.needs(Revision(*added), Revision(*removed), Version(*until));
            !self.holds.iter().any(needs)
        });
        Ok(unneeded.map(|(row, ..)| row).collect())
    }

    fn leave_garbage(&self, sql: Sql<'_>, table: TableId) -> Result<bool> {
        let query = format!(
            "SELECT 1 FROM tables t WHERE id = ?3 AND ({} OR {})",
            has_expired_records("?2"),
            has_footprints("?1")
        );
        Ok(self.holds.is_empty()
            || sql.any(&query, (self.pinned.0, self.oldest_version().0, table.0))?
            || !self.unneeded(sql, "files", table)?.is_empty()
            || !self.unneeded(sql, "inline", table)?.is_empty())
    }
}

/// A row of `files` or `inline` that is not live, and that no version from `horizon` on needs.
fn expired(horizon: &str) -> String {
    format!("removed < {LIVE} AND (history_until IS NULL OR history_until <= {horizon})")
}

/// The table `t` has such a row that was removed by the revision ?1, or an expired record.
fn has_expired(horizon: &str) -> String {
    let (expired, records) = (expired(horizon), has_expired_records(horizon));
    format!(
        "EXISTS (SELECT 1 FROM files WHERE table_id = t.id AND removed <= ?1 AND {expired})
         OR EXISTS (SELECT 1 FROM inline WHERE table_id = t.id AND removed <= ?1 AND {expired})
         OR {records}"
    )
}

fn has_expired_records(horizon: &str) -> String {
    format!(
        "EXISTS (SELECT 1 FROM changes WHERE table_id = t.id AND version <= {horizon}
                 AND (version < {horizon} OR details IS NOT NULL))
         OR EXISTS (SELECT 1 FROM writes WHERE table_id = t.id AND transaction_id IS NULL)
         OR EXISTS (SELECT 1 FROM jobs WHERE table_id = t.id AND claim IS NOT NULL AND state = 'failed')"
    )
}

fn has_footprints(through: &str) -> String {
    format!("EXISTS (SELECT 1 FROM footprints WHERE table_id = t.id AND version <= {through})")
}

impl Catalog {
    /// The tables that have garbage, out of all or only `table`.
    pub fn tables_with_garbage(&self, table: Option<TableId>) -> Result<Vec<TableId>> {
        let query = format!(
            "SELECT id, horizon, dropped FROM tables t
             WHERE id BETWEEN ?2 AND ?3 AND (dropped IS NOT NULL OR {} OR {})",
            has_footprints("?1"),
            has_expired("horizon")
        );
        let (first, last) = table.map_or((0, LIVE as u64), |table| (table.0, table.0));
        let connections = &self.0.connections;
        let candidates: Vec<(u64, u64, Option<u64>)> =
            connections.read(|sql| sql.rows(&query, (LIVE, first, last), |row| row.try_into()))?;
        let holds = if candidates.is_empty() { Vec::new() } else { self.holds_from_now_on()? };
        let mut tables = Vec::new();
        for (id, horizon, dropped) in candidates {
            let limits = Limits::new(TableId(id), (horizon, dropped), &holds);
            if connections.read(|sql| limits.leave_garbage(sql, TableId(id)))? {
                tables.push(TableId(id));
            }
        }
        Ok(tables)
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
        let query = format!("{} WHERE table_id = ?1 AND {}", FileEntry::SELECT, expired("?2"));
        self.0.connections.read(|sql| sql.rows(&query, (table.0, horizon.0), FileEntry::from_row))
    }

    /// The files of a table that are not live, and that some version from `horizon` on needs.
    pub fn history_files(&self, table: TableId, horizon: Version) -> Result<Vec<FileEntry>> {
        let query = format!(
            "{} WHERE table_id = ? AND removed < {LIVE} AND history_until > ?",
            FileEntry::SELECT
        );
        self.0.connections.read(|sql| sql.rows(&query, (table.0, horizon.0), FileEntry::from_row))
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
            let versions = self.holds_from_now_on()?.into_iter().map(|hold| hold.version);
            let pinned = versions.min().unwrap_or_default();
            connections.write(Durability::Unsynced, |sql| {
                sql.run(&format!("DELETE {unused}"), [pinned.0])
            })?;
        }
        Ok(())
    }

    /// Claims a table's garbage, unless somebody else is cleaning it.
    pub fn claim_garbage(&self, table: TableId) -> Result<Option<CleaningClaim>> {
        let claim = "UPDATE tables SET cleaner = ? WHERE id = ? AND cleaner IS NULL
                     RETURNING horizon, dropped";
        let params = (self.0.session.id.0, table.0);
        let take = |sql: Sql<'_>| sql.rows(claim, params, |row| row.try_into());
        let Some(state) = self.0.connections.write(Durability::Unsynced, take)?.pop() else {
            return Ok(None);
        };
        let mut claim = CleaningClaim {
            catalog: self.clone(),
            table,
            limits: Limits::default(),
            garbage: Garbage::default(),
        };
        claim.limits = Limits::new(table, state, &self.holds_from_now_on()?);
        claim.garbage = self.0.connections.read(|sql| list(sql, table, &claim.limits))?;
        Ok(Some(claim))
    }
}

fn list(sql: Sql<'_>, table: TableId, limits: &Limits) -> Result<Garbage> {
    let (id, by_id) = (table.0, format!("{} WHERE id = ?", FileEntry::SELECT));
    let busy = "SELECT 1 FROM writes WHERE table_id = ?1 AND transaction_id IS NOT NULL
                UNION ALL SELECT 1 FROM jobs WHERE table_id = ?1 AND claim IS NOT NULL AND state = 'working'";
    let dropped = limits.holds.is_empty() && !sql.any(busy, [id])?;
    let mut files = Vec::new();
    for file in limits.unneeded(sql, "files", table)? {
        files.extend(sql.rows(&by_id, [file], FileEntry::from_row)?);
    }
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
    for holder in [
        "files",
        "inline",
        "writes",
        "jobs",
        "changes",
        "footprints",
        "tombstones",
        "partitions",
        "definitions",
    ] {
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
        let (id, pinned, horizon) =
            (self.table.0, self.limits.pinned, self.limits.oldest_version());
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
            for row in self.limits.unneeded(sql, "inline", self.table)? {
                sql.run("DELETE FROM inline WHERE rowid = ?", [row])?;
            }
            sql.run("DELETE FROM footprints WHERE table_id = ? AND version <= ?", (id, pinned.0))?;
            for forget in [
                "DELETE FROM changes WHERE table_id = ? AND version < ?",
                "UPDATE changes SET details = NULL WHERE table_id = ? AND version = ?",
                "DELETE FROM definitions WHERE table_id = ? AND removed <= ?",
                "DELETE FROM tombstones WHERE table_id = ? AND version <= ?",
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
        let (free, id) = ("UPDATE tables SET cleaner = NULL WHERE id = ?", self.table.0);
        let free = move |sql: Sql<'_>| sql.run(free, [id]).map(drop);
        let _tried_again_later = self.catalog.0.connections.release(Durability::Unsynced, free);
    }
}

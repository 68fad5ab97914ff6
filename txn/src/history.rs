//! What each commit did to a table, and how long that is kept.
//!
//! Invariant: a table's horizon is 0 or one of its own commits, and every commit from there on is
//! recorded. So the last recorded commit before a time shows each table as it was then, or is
//! below that table's horizon.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use skep_types::{Result, RowSet, TableDefinition, TableId, Version, WriteId};

use crate::connections::{Durability, Sql};
use crate::pins::Head;
use crate::schema::{from_blob, from_json};
use crate::{Catalog, Footprint, Scope, WriteCounts};

/// Which events of a commit are the two images of an update, by partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UpdateImages {
    /// The rows that were replaced.
    pub before: BTreeMap<String, RowSet>,
    /// The rows that replaced them. Those that went inline have write id 0, as theirs came later.
    pub after: BTreeMap<String, RowSet>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Details {
    pub write_ids: Vec<WriteId>,
    pub overwritten: Scope,
    pub updates: UpdateImages,
}

/// One commit's part in one table. The commit at the horizon has only its time, name and counts.
#[derive(Clone, Debug)]
pub struct Change {
    /// The commit.
    pub version: Version,
    /// When it was made.
    pub time: DateTime<Utc>,
    /// The statement's name.
    pub operation: String,
    /// The rows that it changed.
    pub counts: WriteCounts,
    /// The write ids that it made valid. An inline one is last.
    pub write_ids: Vec<WriteId>,
    /// What it replaced whole.
    pub overwritten: Scope,
    /// Which of its events are updates.
    pub updates: UpdateImages,
}

pub(crate) fn time_from_micros(micros: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(micros).unwrap_or_default()
}

impl Catalog {
    /// A table's commits after `after`, up to and including `through`, oldest first.
    pub fn changes(&self, table: TableId, after: Version, through: Version) -> Result<Vec<Change>> {
        let query = "SELECT version, time, operation, inserted, updated, deleted, details
                     FROM changes
                     WHERE table_id = ? AND version > ? AND version <= ? ORDER BY version";
        type Stored = (u64, i64, String, u64, u64, u64, Option<Vec<u8>>);
        let rows: Vec<Stored> = self
            .0
            .connections
            .read(|sql| sql.rows(query, (table.0, after.0, through.0), |row| row.try_into()))?;
        let changes = rows.into_iter().map(
            |(version, time, operation, inserted, updated, deleted, details)| {
                let Details { write_ids, overwritten, updates } =
                    details.as_deref().map(from_blob).transpose()?.unwrap_or_default();
                Ok(Change {
                    version: Version(version),
                    time: time_from_micros(time),
                    operation,
                    counts: WriteCounts { inserted, updated, deleted },
                    write_ids,
                    overwritten,
                    updates,
                })
            },
        );
        changes.collect()
    }

    /// What one commit touched in a table, while a snapshot from before it is pinned.
    pub fn footprint(&self, table: TableId, version: Version) -> Result<Option<Footprint>> {
        let query = "SELECT footprint FROM footprints WHERE table_id = ? AND version = ?";
        let blobs: Vec<Vec<u8>> =
            self.0.connections.read(|sql| sql.values(query, (table.0, version.0)))?;
        blobs.first().map(|blob| from_blob(blob)).transpose()
    }

    /// A version that shows every table as it was at `time`, unless every recorded commit is later.
    pub fn version_at(&self, time: DateTime<Utc>) -> Result<Option<Version>> {
        let time_micros = time.timestamp_micros();
        self.0.connections.read(|sql| {
            let head = Head::read(sql)?;
            if head.time_micros <= time_micros {
                return Ok(Some(head.version).filter(|version| version.0 > 0));
            }
            let mut found = None;
            for table in sql.values("SELECT id FROM tables ORDER BY version DESC", ())? {
                let after = found.unwrap_or_default();
                found = last_commit(sql, TableId(table), after, time_micros)?.or(found);
            }
            Ok(found)
        })
    }

    /// A table's oldest version, were only those of the last `retention` kept.
    pub fn horizon_for(&self, table: TableId, retention: Duration) -> Result<Version> {
        Ok(self.0.connections.read(|sql| self.horizons(sql, table, retention))?.1)
    }

    /// Gives up the versions of a table that were replaced longer ago than `retention`, and gives
    /// its horizon. Cleaning then removes what only they need.
    pub fn expire(&self, table: TableId, retention: Duration) -> Result<Version> {
        let (old, new) = self.0.connections.read(|sql| self.horizons(sql, table, retention))?;
        if new == old {
            return Ok(old);
        }
        self.0.connections.write(Durability::Synced, |sql| {
            let (_, new) = self.horizons(sql, table, retention)?;
            sql.run("UPDATE tables SET horizon = ? WHERE id = ?", (new.0, table.0)).map(|_| new)
        })
    }

    /// The horizon as it is, and as `retention` would have it.
    fn horizons(
        &self,
        sql: Sql<'_>,
        table: TableId,
        retention: Duration,
    ) -> Result<(Version, Version)> {
        let old = sql.values("SELECT horizon FROM tables WHERE id = ?", [table.0])?.pop();
        let old = Version(old.unwrap_or(0));
        // Commit times never step back, so they can be ahead of the clock.
        let cutoff = match retention.as_micros().try_into().unwrap_or(i64::MAX) {
            0 => i64::MAX,
            age => self.now_micros().saturating_sub(age),
        };
        Ok((old, last_commit(sql, table, old, cutoff)?.unwrap_or(old)))
    }

    /// The tables that keep a version older than their newest.
    pub fn tables_with_history(&self) -> Result<Vec<TableId>> {
        let query = "SELECT id FROM tables WHERE dropped IS NULL AND horizon < version";
        let ids = self.0.connections.read(|sql| sql.values(query, ()))?;
        Ok(ids.into_iter().map(TableId).collect())
    }

    /// The definitions that a table has had at the versions from `first` to `last`, oldest first.
    pub fn definitions(
        &self,
        table: TableId,
        first: Version,
        last: Version,
    ) -> Result<Vec<TableDefinition>> {
        let query = "SELECT definition FROM definitions
                     WHERE table_id = ? AND removed > ? AND added <= ? ORDER BY removed";
        let stored: Vec<String> =
            self.0.connections.read(|sql| sql.values(query, (table.0, first.0, last.0)))?;
        stored.iter().map(|json| from_json(json)).collect()
    }
}

/// A table's last commit after `after` that was made by `time_micros`. Times ascend with versions,
/// so a binary search needs no second index.
fn last_commit(
    sql: Sql<'_>,
    table: TableId,
    after: Version,
    time_micros: i64,
) -> Result<Option<Version>> {
    let first_from = "SELECT version, time FROM changes WHERE table_id = ? AND version >= ? ORDER BY version LIMIT 1";
    let (mut low, mut high, mut found) = (after.0 + 1, i64::MAX as u64, None);
    while low < high {
        // Steps double until one overshoots, so an answer near `after` takes few.
        let probe = low.midpoint(high).min(low + (low - after.0 - 1));
        match sql.rows(first_from, (table.0, probe), |row| <(u64, i64)>::try_from(row))?.pop() {
            Some((version, time)) if time <= time_micros => {
                (found, low) = (Some(Version(version)), version + 1)
            }
            _ => high = probe,
        }
    }
    Ok(found)
}

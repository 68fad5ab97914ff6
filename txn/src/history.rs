//! What each commit did to a table, and how long that is kept.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use skep_types::{Result, RowSet, TableId, Version, WriteId};

use crate::connections::Durability;
use crate::schema::from_blob;
use crate::{Catalog, Footprint, Scope, WriteCounts};

/// Which events of a commit are the two images of an update, by partition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UpdateImages {
    /// The rows that were replaced.
    pub before: BTreeMap<String, RowSet>,
    /// The rows that replaced them. Those that went inline have write id 0, as theirs came later.
    pub after: BTreeMap<String, RowSet>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Details {
    pub write_ids: Vec<WriteId>,
    pub overwritten: Scope,
    pub updates: UpdateImages,
}

/// One commit's part in one table.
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
                     FROM changes JOIN commits USING (version)
                     WHERE table_id = ? AND version > ? AND version <= ? ORDER BY version";
        type Stored = (u64, i64, String, u64, u64, u64, Vec<u8>);
        let rows: Vec<Stored> = self
            .0
            .connections
            .read(|sql| sql.rows(query, (table.0, after.0, through.0), |row| row.try_into()))?;
        let changes = rows.into_iter().map(
            |(version, time, operation, inserted, updated, deleted, details)| {
                let Details { write_ids, overwritten, updates } = from_blob(&details)?;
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

    /// The version that was the newest at `time`, unless every recorded commit is later.
    pub fn version_at(&self, time: DateTime<Utc>) -> Result<Option<Version>> {
        self.0.connections.read(|sql| {
            // Times ascend with versions, so a binary search needs no second index.
            let mut low: u64 = sql.value("SELECT coalesce(min(version), 1) FROM commits", ())?;
            let mut high: u64 =
                sql.value("SELECT coalesce(max(version), 0) + 1 FROM commits", ())?;
            let mut found = None;
            while low < high {
                let middle = low.midpoint(high);
                if sql.any(
                    "SELECT 1 FROM commits WHERE version = ? AND time <= ?",
                    (middle, time.timestamp_micros()),
                )? {
                    (found, low) = (Some(Version(middle)), middle + 1);
                } else {
                    high = middle;
                }
            }
            Ok(found)
        })
    }

    /// Gives up a table's versions before `horizon`. Cleaning then removes what only they need.
    pub fn raise_horizon(&self, table: TableId, horizon: Version) -> Result<()> {
        let raise = "UPDATE tables SET horizon = ?1 WHERE id = ?2 AND horizon < ?1";
        self.0
            .connections
            .write(Durability::Synced, |sql| sql.run(raise, (horizon.0, table.0)))
            .map(drop)
    }
}

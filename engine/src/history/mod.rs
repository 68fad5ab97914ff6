//! What a table's commits did: their list, and the rows that they changed.

mod events;
mod feed;

use chrono::{DateTime, Utc};
pub use feed::{CHANGE_TYPE, COMMIT_VERSION, ChangeFeed};
use skep_table::TableView;
use skep_txn::{Change, WriteCounts};
use skep_types::{Error, Result, TableName, Version};

use crate::{Table, Warehouse};

/// One commit to a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The version that it made.
    pub version: Version,
    /// When it was made.
    pub time: DateTime<Utc>,
    /// The kinds of statement in it, such as `INSERT` or `UPDATE, DELETE`.
    pub operation: String,
    /// The rows that it changed.
    pub counts: WriteCounts,
}

impl Table {
    /// Its commits whose versions can still be read, newest first. A compaction is not a commit.
    pub fn history(&self) -> Result<Vec<HistoryEntry>> {
        let view = self.transactional("asked for its history")?;
        let after = Version(view.horizon().0.saturating_sub(1));
        let changes = view.store.catalog.changes(self.id(), after, self.version())?;
        let entry = |Change { version, time, operation, counts, .. }| HistoryEntry {
            version,
            time,
            operation,
            counts,
        };
        Ok(changes.into_iter().rev().map(entry).collect())
    }

    /// The same table as it was committed at `version`, whatever its name was then.
    pub fn at(&self, version: Version) -> Result<Self> {
        let store = &self.transactional("read at another version")?.store;
        let pin = store.catalog.pin_at(version)?;
        store.catalog.table_head(&pin, &self.view.entry)?;
        let entry = store.catalog.table_by_id(&pin, self.id())?.ok_or_else(|| {
            Error::NotFound(format!(
                "`{}` did not exist at version {version}; see DESCRIBE HISTORY",
                self.name()
            ))
        })?;
        let view = TableView::open(store.clone(), pin, entry)?;
        Ok(Self { warehouse: self.warehouse.clone(), view, reads: None, files: self.files.clone() })
    }

    /// The rows that the commits after `from` changed, up to and including this snapshot's version.
    pub fn changes(&self, from: Version) -> Result<ChangeFeed> {
        ChangeFeed::new(self, from)
    }
}

impl Warehouse {
    /// The commits to a table whose versions can still be read, newest first.
    pub fn history(&self, name: impl Into<TableName>) -> Result<Vec<HistoryEntry>> {
        self.snapshot()?.table(name)?.history()
    }

    /// The rows of a table that the commits after `from` changed, up to and including `to`, or else
    /// the newest. `name` is the table's name now.
    pub fn changes(
        &self,
        name: impl Into<TableName>,
        from: Version,
        to: Option<Version>,
    ) -> Result<ChangeFeed> {
        let table = self.snapshot()?.table(name)?;
        to.map_or(Ok(table.clone()), |to| table.at(to))?.changes(from)
    }
}

//! What the catalog records about a table.

use std::ops::AddAssign;
use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::Row;
use serde::{Deserialize, Serialize};
use skep_types::{
    IndexId, Result, Revision, TableDefinition, TableId, TableName, Version, WriteId,
};

use crate::connections::Sql;
use crate::schema::{LIVE, damaged};

/// A table's name and definition at one version.
#[derive(Clone, Debug)]
pub struct TableEntry {
    /// Its id.
    pub id: TableId,
    /// Its name.
    pub name: TableName,
    /// Where a transactional table's files are. A relative path starts at the warehouse.
    pub directory: Option<PathBuf>,
    /// Its definition.
    pub definition: Arc<TableDefinition>,
}

/// When a table last changed, as of a pin. Equal revisions mean equal contents, so they are keys
/// for caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TableHead {
    /// Its last commit is no later than this.
    pub version: Version,
    /// Its oldest readable version.
    pub horizon: Version,
    /// The last change to its files or partitions.
    pub files_changed: Revision,
    /// The last inline commit.
    pub inline_added: Revision,
    /// The last removal of inline commits.
    pub inline_removed: Revision,
}

/// Names a file. Never reused, so it is a safe key for caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub u64);

/// What a file holds. A number is its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// Insert events in a base directory.
    Base(u16),
    /// Insert events in a delta directory.
    Delta(u16),
    /// Delete events.
    DeleteDelta(u16),
    /// Rows that a major compaction dropped, each with the write that deleted it.
    History(u16),
    /// A run of an index.
    Index(IndexId),
}

impl FileKind {
    /// The bucket of a file of events.
    pub fn bucket(self) -> Option<u16> {
        match self {
            Self::Base(bucket)
            | Self::Delta(bucket)
            | Self::DeleteDelta(bucket)
            | Self::History(bucket) => Some(bucket),
            Self::Index(_) => None,
        }
    }

    pub(crate) fn stored(self) -> (u8, u32) {
        match self {
            Self::Base(bucket) => (0, bucket.into()),
            Self::Delta(bucket) => (1, bucket.into()),
            Self::DeleteDelta(bucket) => (2, bucket.into()),
            Self::History(bucket) => (3, bucket.into()),
            Self::Index(index) => (4, index.0),
        }
    }
}

/// A file of a transactional table.
#[derive(Clone, Debug)]
pub struct FileEntry {
    /// Given when the file is committed.
    pub id: Option<FileId>,
    /// Its partition. An index run spans them all, and has none.
    pub partition: Option<String>,
    /// What it holds.
    pub kind: FileKind,
    /// The least write id that it covers; 0 for a base.
    pub low: WriteId,
    /// The greatest write id that it covers.
    pub high: WriteId,
    /// Its path from the table's directory.
    pub path: String,
    /// Its events, or its index entries.
    pub row_count: u64,
    /// Its length.
    pub size_bytes: u64,
    /// The checksum from which all its others hang.
    pub tail_crc: u32,
}

impl FileEntry {
    /// What [`from_row`](Self::from_row) reads.
    pub(crate) const SELECT: &str = "SELECT id, partition, kind, number, low, high, path, row_count, size_bytes, tail_crc FROM files";

    pub(crate) fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let kind = match row.get(2)? {
            0 => FileKind::Base(row.get(3)?),
            1 => FileKind::Delta(row.get(3)?),
            2 => FileKind::DeleteDelta(row.get(3)?),
            3 => FileKind::History(row.get(3)?),
            4 => FileKind::Index(IndexId(row.get(3)?)),
            other => return Err(rusqlite::Error::IntegralValueOutOfRange(2, other)),
        };
        Ok(Self {
            id: Some(FileId(row.get(0)?)),
            partition: row.get(1)?,
            kind,
            low: WriteId(row.get(4)?),
            high: WriteId(row.get(5)?),
            path: row.get(6)?,
            row_count: row.get(7)?,
            size_bytes: row.get(8)?,
            tail_crc: row.get(9)?,
        })
    }

    pub(crate) fn insert(
        &self,
        sql: Sql<'_>,
        table: TableId,
        added: Revision,
        fate: Fate,
    ) -> Result<()> {
        let (kind, number) = self.kind.stored();
        let (added, removed, history_until) = match fate {
            Fate::Live => (added.0, LIVE as u64, None),
            Fate::Superseded => (added.0, added.0, None),
            Fate::HistoryUntil(version) => (added.0, added.0, Some(version.0)),
            Fate::InPlaceOf(other) => {
                let query = "SELECT added, removed, history_until FROM files WHERE id = ?";
                let life = sql.rows(query, [other.0], |row| row.try_into())?.pop();
                life.ok_or_else(|| damaged("a file is missing"))?
            }
        };
        sql.run(
            "INSERT INTO files (table_id, partition, kind, number, low, high, path, row_count, size_bytes,
                                tail_crc, added, removed, history_until)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            rusqlite::params![
                table.0, self.partition, kind, number, self.low.0, self.high.0, self.path, self.row_count,
                self.size_bytes, self.tail_crc, added, removed, history_until
            ],
        )
        .map(drop)
    }
}

/// Which snapshots read a new file.
#[derive(Clone, Copy)]
pub(crate) enum Fate {
    Live,
    /// None that lists files from now on: it is recorded so that it gets cleaned after the others.
    Superseded,
    /// Those of the versions before this one.
    HistoryUntil(Version),
    /// Those that would have read this one.
    InPlaceOf(FileId),
}

/// One small commit's events for one partition.
#[derive(Clone, Debug)]
pub struct InlineEvents {
    /// The partition.
    pub partition: String,
    /// The number of insert events.
    pub inserted: u64,
    /// The number of delete events.
    pub deleted: u64,
    /// The events, which do not depend on the write id.
    pub bytes: Vec<u8>,
}

/// Committed [`InlineEvents`].
#[derive(Clone, Debug)]
pub struct InlineEntry {
    /// The write id that the commit gave them.
    pub write_id: WriteId,
    /// The events.
    pub events: InlineEvents,
}

/// How many rows a write changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteCounts {
    /// New rows.
    pub inserted: u64,
    /// Rows that were replaced.
    pub updated: u64,
    /// Rows that were removed.
    pub deleted: u64,
}

impl AddAssign for WriteCounts {
    fn add_assign(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.deleted += other.deleted;
    }
}

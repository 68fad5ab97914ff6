//! The names, within a table's directory, of what is Skep's own. They are all hidden from Hive.
//!
//! Each carries the write id or the job that made it. So no two attempts share a path, and what an
//! attempt left behind can be found from its record alone.

use skep_txn::JobId;
use skep_types::{IndexId, WriteId};

/// Holds the runs of all of a table's indexes.
pub const INDEX_DIRECTORY: &str = "_index";

/// Who made a file.
#[derive(Clone, Copy, Debug)]
pub enum Maker {
    /// A transaction, under this write id.
    Write(WriteId),
    /// A compaction.
    Job(JobId),
    /// A compaction of files that only old versions read.
    Purge(JobId),
}

impl Maker {
    /// How the names of its runs start.
    pub fn run_prefix(self) -> String {
        match self {
            Self::Write(write_id) => format!("write_{write_id}_"),
            Self::Job(job) | Self::Purge(job) => format!("job_{}_", job.0),
        }
    }

    pub(crate) fn run_path(self, index: IndexId, sparse: bool) -> String {
        format!(
            "{INDEX_DIRECTORY}/{}{index}.{}",
            self.run_prefix(),
            if sparse { "sparse" } else { "dense" }
        )
    }
}

/// The directory, within a partition's, of the rows that a job keeps for old versions.
pub fn history_directory(job: JobId) -> String {
    format!("_history_{}", job.0)
}

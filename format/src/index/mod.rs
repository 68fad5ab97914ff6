//! Index runs: immutable, paged files from key bytes to where a row is.
//!
//! A run holds the keys themselves, so a hit needs no look at the table's files. It points at row
//! keys, which survive compaction, so compacting a table rewrites no run. It may point at rows that
//! have died since: the reader checks.
//!
//! A *dense* run has an entry for each row. A *sparse* run describes rows that were written in
//! ascending order of their keys, with one entry for each block of them.

mod builder;
mod key;
mod lot;
mod page;
mod reader;
mod writer;

use std::sync::Arc;

pub use builder::RunBuilder;
pub use key::{KeyEncoder, KeyList, MAX_KEY_BYTES, ascends, hash_key};
pub use reader::{Cursor, Run};
use serde::{Deserialize, Serialize};
use skep_types::RowKey;
pub use writer::{RunWriter, merge_runs};

/// Where the rows of an entry are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Location {
    /// The partition, by its number in the run's list.
    pub partition: u32,
    /// The row or, in a sparse run, the first of the block whose last row has the entry's key.
    pub row: RowKey,
    /// The number of rows, which is 1 in a dense run.
    pub row_count: u32,
}

/// What follows the pages of a run.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Trailer {
    sparse: bool,
    /// The offset and length of the top page.
    root: (u64, u32),
    /// The number of levels above the leaves.
    height: u8,
    first_key: Vec<u8>,
    last_key: Vec<u8>,
    partitions: Vec<Arc<str>>,
    /// The CRC32 of the pages' own, in order, so that the trailer's checksum stands for the whole run.
    pages_crc: u32,
}

//! One transactional table at one snapshot.
//!
//! This is where the catalog's entries meet the formats' bytes. A [`TableView`] lays three layers
//! over each other: committed files, committed inline events, and a transaction's [`OwnWrites`]. It
//! scans them and finds keys in them. [`RowWriter`] and [`Output`] make new events, which only a
//! commit or a published compaction makes visible.

mod cache;
mod columns;
mod find;
mod indexing;
mod outline;
mod overlay;
mod own_writes;
mod partition;
mod partition_list;
pub mod paths;
mod scan;
mod store;
mod stored_file;
mod survey;
mod uniqueness;
mod view;
mod write;

pub use columns::{file_scan, scan_of, widest};
pub use find::{Hit, Locator};
pub use overlay::MemoryWrite;
pub use own_writes::{OwnWrites, RowsByPartition};
pub use partition::{PartitionView, Source};
pub use scan::Within;
pub use store::Store;
pub use stored_file::StoredFile;
pub use survey::Survey;
pub use view::{TableStatistics, TableView};
pub use write::{EventFile, Output, PROVISIONAL_WRITE_IDS, RowWriter, Written, WrittenRows};

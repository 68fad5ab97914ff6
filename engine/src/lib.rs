//! Skep is an embedded ACID table engine. A directory is a warehouse; any number of threads and
//! processes update its tables at once, by key and in transactions; and the tables compact
//! themselves. The files are ORC, in Hive's ACID layout.
//!
//! ```
//! use skep::arrow::array::record_batch;
//! use skep::{TableDefinition, Warehouse, col};
//!
//! let warehouse = Warehouse::in_memory()?;
//! let prices = record_batch!(("symbol", Utf8, ["CA", "CB"]), ("close", Float64, [22.5, 48.0]))?;
//! warehouse.transact(|txn| {
//!     let definition = TableDefinition::from_arrow(&prices.schema())?.with_primary_key(["symbol"])?;
//!     txn.create_table("prices", definition)?;
//!     txn.table("prices")?.upsert(prices.clone())
//! })?;
//!
//! let table = warehouse.snapshot()?.table("prices")?;
//! let found = table.scan().filter(col("symbol").eq("CA")).run()?.concat()?;
//! assert_eq!(found, prices.slice(0, 1));
//! warehouse.close()?;
//! # Ok::<(), skep::Error>(())
//! ```
//!
//! Every call blocks, and none starts or needs an async runtime.

mod builder;
mod files;
mod history;
mod locations;
mod maintenance;
mod plain;
mod printing;
mod replicate;
mod scan;
mod snapshot;
mod spool;
mod table;
mod temporary;
#[cfg(feature = "testing")]
pub mod testing;
mod transaction;
mod verify;
mod warehouse;
mod write;

pub use arrow;
pub use builder::WarehouseBuilder;
pub use files::{ExportFormat, ExportOptions, Exported, FileSource, export, exported_definition};
pub use history::{CHANGE_TYPE, COMMIT_VERSION, ChangeFeed, HistoryEntry};
pub use maintenance::VacuumOptions;
pub use plain::{LoadData, Loaded, Repair, RepairReport};
pub use printing::{TextLayout, spell_batch, write_text};
pub use replicate::Replicated;
pub use scan::Scan;
pub use skep_compaction::{Vacuumed, VacuumedFile};
pub use skep_format::acid::{Partition, ROW_ID, ROW_PARTITION, row_id_fields};
pub use skep_format::hive::{BucketHash, bucket_numbers, is_unnamed, row_hashes};
pub use skep_format::orc::ReadCounters;
pub use skep_format::text::{CsvOptions, DatePattern};
pub use skep_format::{Batches, Pool, Split, batch_bytes};
pub use skep_storage as storage;
pub use skep_table::{Survey, TableStatistics};
pub use skep_txn::{
    CompactionInfo, CompactionKind, JobId, JobState, LockInfo, TransactionInfo, WriteCounts,
};
pub use skep_types::*;
pub use snapshot::Snapshot;
pub use spool::Spool;
pub use table::Table;
pub use temporary::TemporaryWarehouse;
pub use transaction::{
    Alteration, Committed, Isolation, ReadClaim, Transaction, TransactionOptions,
};
pub use verify::{Damage, Verification};
pub use warehouse::{Metrics, Warehouse};
pub use write::{Change, Overwrite, RowIds, RowTest, TableWriter, UpsertOptions};

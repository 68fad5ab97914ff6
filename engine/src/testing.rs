//! For property tests and crash tests: random schemas, batches and predicates, and a simulated disk.
//!
//! ```
//! use skep::arrow::array::record_batch;
//! use skep::testing::SimulatedDisk;
//! use skep::{TableDefinition, Warehouse};
//!
//! let disk = SimulatedDisk::new(7);
//! let open = || {
//!     let builder = Warehouse::builder().threads(1).manual_maintenance(true);
//!     builder.storage(disk.process()).open("/warehouse")
//! };
//! let (warehouse, rows) = (open()?, record_batch!(("n", Int64, [1, 2]))?);
//! warehouse.transact(|txn| {
//!     txn.create_table("t", TableDefinition::from_arrow(&rows.schema())?)?;
//!     txn.table("t")?.insert(rows.clone())
//! })?;
//!
//! disk.cut_power();
//! assert_eq!(open()?.snapshot()?.table("t")?.scan().run()?.concat()?, rows);
//! # Ok::<(), skep::Error>(())
//! ```

pub use skep_storage::simulated::*;
pub use skep_types::testing::*;

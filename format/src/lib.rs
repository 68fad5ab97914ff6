//! Skep's file formats: ORC, Hive's ACID events and directory layout, key indexes and text.

pub mod acid;
mod expansion;
pub mod hive;
pub mod index;
mod ipc;
pub mod orc;
mod pool;
mod stream;
pub mod text;

pub use expansion::{ALWAYS_PLAUSIBLE_BYTES, plausible_bytes};
pub use ipc::SpilledBatch;
pub use pool::{Pool, Task};
pub use stream::{Batches, Split, batch_bytes, batch_of};

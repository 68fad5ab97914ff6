//! Skep's file formats: ORC, Hive's ACID events and directory layout, key indexes and text.

pub mod hive;
pub mod orc;
mod pool;
pub mod text;

pub use pool::{Pool, Task};

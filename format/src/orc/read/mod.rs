//! Reads ORC files.
//!
//! From the bottom: [`container`] gives checked bytes of the file, [`input`] expands a stream,
//! [`integers`] and [`bytes`] decode runs, [`column`] makes arrays of the rows that [`span`]s
//! select, [`split`] filters them, and [`plan`] decides which rows to look at.
//!
//! Invariant: no length, count or offset from a file is trusted. Damage is an error, never a panic.

mod bounds;
mod bytes;
mod cache;
mod calendar;
mod column;
mod container;
mod cursor;
mod decimal;
mod file;
mod holdings;
mod input;
mod integers;
mod nested;
mod piece;
mod plan;
mod prune;
mod span;
mod split;
mod stage;
mod strings;
mod stripe;
mod timestamp;

pub use cache::Cache;
pub use file::{OpenOptions, OrcFile};
pub use plan::{Read, ReadCounters, Rows};
pub use split::Split;

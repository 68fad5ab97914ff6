//! From a logical plan to batches.
//!
//! A plan that only filters and computes over one scan runs as a [`Pipeline`], on the engine's
//! threads and in the order of its rows. Any other goes to DataFusion's operators.

mod cache;
mod executor;
mod memory;
mod pipeline;
mod rows;
mod spill;

pub(crate) use cache::{CacheKey, ResultsCache};
pub(crate) use executor::Executor;
pub(crate) use pipeline::Pipeline;
pub use rows::Rows;
pub(crate) use rows::Work;

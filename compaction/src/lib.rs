//! Skep's compactor: it flushes inline commits, merges deltas and index runs, and cleans.
//!
//! Every job claims its inputs in the catalog, writes its outputs, and swaps the two in one catalog
//! transaction. Row keys stay as they are, so no job fails or blocks a writer.

mod background;
mod clean;
mod compactor;
mod flush;
mod index;
mod pace;
mod plan;
mod purge;
mod retention;
mod rewrite;
mod scrub;
mod settings;
mod vacuum;

pub use background::{Activity, Background};
pub use clean::clean;
pub use compactor::Compactor;
pub use settings::Settings;
pub use vacuum::{Vacuumed, VacuumedFile, rehearse_vacuum};

//! Skep's catalog and transaction manager.
//!
//! The catalog is the only truth about a warehouse, and one catalog transaction is the commit point.
//! Every change raises the [`Revision`](skep_types::Revision); a commit also raises the
//! [`Version`](skep_types::Version). Rows carry the revision or version that added and removed them,
//! so a [`Pin`] on one pair is a snapshot. Files and inline events are opaque here.
//!
//! Invariant: no catalog transaction spans data I/O or a caller's code.

mod audit;
mod catalog;
mod commit;
mod connections;
mod copy;
mod entries;
mod erase;
mod footprint;
mod garbage;
mod history;
mod holds;
mod jobs;
mod pins;
mod reading;
mod schema;
mod sessions;
mod tombstones;
mod transactions;
mod turns;

pub use audit::Accounted;
pub use catalog::Catalog;
pub use commit::{Commit, CommitOutcome, Redefinition, TableCommit};
pub use copy::Lineage;
pub use entries::{
    FileEntry, FileId, FileKind, InlineEntry, InlineEvents, TableEntry, TableHead, WriteCounts,
};
pub use footprint::{Footprint, Scope};
pub use garbage::{CleaningClaim, Garbage};
pub use history::{Change, UpdateImages};
pub use jobs::{CompactionInfo, CompactionKind, Job, JobClaim, JobId, JobState, Span};
pub use pins::{Pin, PinHolder};
pub use tombstones::{Tombstone, Tombstones};
pub use transactions::{LockInfo, TransactionInfo};
pub use turns::Turn;

//! The subcommands, which work on the whole warehouse.

use std::path::PathBuf;

use clap::Subcommand;
use indicatif::HumanBytes;
use skep::{CancelToken, Error, Result, Warehouse};

use crate::terminal::counted;

#[derive(Subcommand)]
pub enum Task {
    /// Compact and clean now, until nothing is left to do
    Maintain,
    /// Check every checksum, key and index, and exit with 1 if anything is damaged
    Verify,
    /// Copy the warehouse while it is in use; run it again to copy only what has changed
    Replicate {
        /// An empty directory, or an earlier copy
        target: PathBuf,
    },
}

impl Task {
    /// A task that only reads never makes a warehouse, so a mistyped path cannot pass for a sound one.
    pub fn only_reads(&self) -> bool {
        !matches!(self, Self::Maintain)
    }

    /// Does the work, and says what came of it.
    pub fn perform(&self, warehouse: &Warehouse, cancel: CancelToken) -> Result<String> {
        let files = |count, bytes| format!("{} of {}", counted(count, "file"), HumanBytes(bytes));
        match self {
            Self::Maintain => warehouse.maintain_until(cancel).map(|()| "OK".into()),
            Self::Verify => {
                let found = warehouse.verify(cancel)?;
                if !found.damage.is_empty() {
                    let lines: String =
                        found.damage.iter().map(|damage| format!("\n  {damage}")).collect();
                    return Err(Error::corrupt(format!("the warehouse is damaged{lines}")));
                }
                let tables = counted(found.table_count, "table");
                Ok(format!(
                    "OK: no damage in {tables}, {}",
                    files(found.file_count, found.size_bytes)
                ))
            }
            Self::Replicate { target } => {
                let done = warehouse.replicate(target, cancel)?;
                Ok(format!(
                    "{} copied, version {}",
                    files(done.files_copied, done.bytes_copied),
                    done.version
                ))
            }
        }
    }
}

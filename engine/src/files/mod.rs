//! Files outside any transactional table: reading them as rows, and exporting rows to them.

mod acid;
mod data_file;
mod directory_writer;
mod export;
mod file_writer;
mod find;
mod handover;
mod parquet;
mod schema;
mod source;
mod target;

pub(crate) use data_file::{ABSENT, DataFile};
pub(crate) use directory_writer::{DirectoryLayout, DirectoryWriter, FileSlot};
pub use export::{ExportFormat, ExportOptions, export};
pub(crate) use file_writer::Encoding;
pub(crate) use find::{Found, find_files};
pub use handover::{Exported, exported_definition};
pub use source::FileSource;

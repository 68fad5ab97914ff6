//! ORC files, to and from Arrow. `docs/orc.md` gives the bytes that Skep adds, and the limits.
//!
//! ```
//! # use std::{path::Path, sync::Arc};
//! # use arrow::array::{Int64Array, RecordBatch};
//! # use skep_format::orc::{OpenOptions, OrcFile, OrcWriter, Read, WriteOptions};
//! # use skep_storage::{MemoryStorage, Storage};
//! # use skep_types::{Field, Type, arrow_schema, col};
//! let (storage, path) = (MemoryStorage::default(), Path::new("/numbers.orc"));
//! let fields = [Field::new("n", Type::BigInt)];
//! let numbers = Arc::new(Int64Array::from_iter_values(0..50_000));
//!
//! let mut writer = OrcWriter::new(storage.create(path)?, &fields, WriteOptions::default())?;
//! writer.write(&RecordBatch::try_new(arrow_schema(&fields), vec![numbers])?)?;
//! writer.finish(|_| Vec::new())?;
//!
//! let file = OrcFile::open(storage.open(path)?, OpenOptions::default())?;
//! let predicate = col("n").gt(49_990).bind(file.fields())?;
//! let mut row_count = 0;
//! for split in file.plan(Read { predicate, ..Read::default() })? {
//!     for batch in split.read() {
//!         row_count += batch?.num_rows();
//!     }
//! }
//! assert_eq!(row_count, 9);
//! # Ok::<(), skep_types::Error>(())
//! ```

#[cfg(target_endian = "big")]
compile_error!("the ORC kernels assume a little-endian machine");

mod bits;
mod bloom;
mod compression;
mod kernels;
mod proto;
mod read;
mod runs;
mod schema;
mod select;
mod write;

pub use compression::Codec;
pub(crate) use kernels::vectorized;
pub use kernels::with_each_kernel_level;
pub use read::{Cache, OpenOptions, OrcFile, Read, ReadCounters, Rows, Split};
pub(crate) use select::without_rows;
pub use write::{OrcWriter, WriteOptions, WrittenFile};

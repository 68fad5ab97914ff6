//! The vocabulary that every Skep crate shares: ids, row keys, types, table definitions, values,
//! the one [`Predicate`] and the one [`Error`]. Nothing here does I/O.

mod cancel;
#[doc(hidden)]
pub mod checksum;
mod clock;
mod conform;
mod data_type;
mod definition;
mod error;
mod ids;
mod names;
mod predicate;
mod row_set;
mod size;
#[cfg(feature = "testing")]
pub mod testing;
mod valid_write_ids;
mod value;

pub use cancel::CancelToken;
pub use clock::{Clock, SystemClock};
pub use conform::conform;
pub use data_type::{Field, MAX_TYPE_DEPTH, Precision, Type, arrow_schema, fields_from_arrow};
pub use definition::{
    Bucketing, Column, ColumnDefault, DatabaseDefinition, FileFormat, Index, Properties,
    TableDefinition, TableKind,
};
pub use error::{Error, IoContext, Result};
pub use ids::{
    BucketField, ColumnId, IndexId, Revision, RowKey, TableId, TransactionId, Version, WriteId,
};
pub use names::{DEFAULT_DATABASE, TableName, fold_name, same_name, suggestion};
pub use predicate::{Bounds, ColumnRef, Comparison, Custom, CustomTest, Predicate, col};
pub use row_set::RowSet;
pub use size::parse_size;
pub use valid_write_ids::ValidWriteIds;
pub use value::Value;

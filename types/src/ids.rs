//! One type for each kind of number.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A position in the warehouse's one sequence of commits. An empty warehouse is at 0.
    Version(u64)
}
id! {
    /// A position in the sequence of all catalog changes: commits, and also flushes and
    /// compactions, which move rows between files and so make no new [`Version`].
    Revision(u64)
}
id! {
    /// Hive's number for one write to one table. Its order is not the order of commits.
    WriteId(i64)
}
id! {
    /// Names a transaction while it is open.
    TransactionId(u64)
}
id! {
    /// Names a table through renames. Never reused.
    TableId(u64)
}
id! {
    /// Names a column of one table through renames. Never reused.
    ColumnId(u32)
}
id! {
    /// Names an index of one table. Never reused.
    IndexId(u32)
}
id! {
    /// The `bucket` field of a row key: a bucket number and a statement id, in Hive's encoding.
    BucketField(i32)
}

impl IndexId {
    /// The index of the primary key.
    pub const PRIMARY: Self = Self(0);
}

impl BucketField {
    /// How many bucket numbers, and how many statement ids, the encoding has room for.
    pub const LIMIT: u16 = 4096;

    /// Encodes `bucket` and `statement`, each below [`LIMIT`](Self::LIMIT), with codec version 1.
    pub fn new(bucket: u16, statement: u16) -> Self {
        debug_assert!(bucket < Self::LIMIT && statement < Self::LIMIT);
        Self(1 << 29 | i32::from(bucket) << 16 | i32::from(statement))
    }

    /// The bucket number, under either codec version.
    pub fn bucket(self) -> Result<u16> {
        let bucket = match self.0 >> 29 {
            0 => u16::try_from(self.0).ok(),
            1 => Some((self.0 >> 16 & 0xfff) as u16),
            _ => None,
        };
        bucket.ok_or_else(|| Error::corrupt(format!("{self} is not a valid bucket field")))
    }
}

/// Names a row within its partition. It survives compaction and is never reused.
///
/// The derived order is the order of events in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowKey {
    /// The write that inserted the row.
    pub write_id: WriteId,
    /// The bucket that holds it.
    pub bucket: BucketField,
    /// Its number within that write and bucket.
    pub row_id: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucket_fields_match_hive() {
        assert_eq!(BucketField::new(0, 0).0, 536_870_912);
        assert_eq!(BucketField::new(1, 1).0, 536_936_449);
        assert_eq!(BucketField(537_001_984).bucket().unwrap(), 2);
        assert_eq!(BucketField(7).bucket().unwrap(), 7);
        assert!(BucketField(-1).bucket().is_err());
    }
}

//! The names of the directories and files in a partition, and of the columns in those files.

use std::fmt;
use std::str::FromStr;

use skep_types::{Column, Error, Result, WriteId, fold_name};

/// The file that says a directory holds ACID version 2, and its content.
pub const VERSION_MARKER: (&str, &[u8]) = ("_orc_acid_version", b"2");

/// The file that tells a compacted base from an overwrite, and its content.
pub const COMPACTED_MARKER: (&str, &[u8]) =
    ("_metadata_acid", br#"{"thisFileVersion":"0","dataFormat":"compacted"}"#);

const DROPPED_PREFIX: &str = "row__dropped_";

/// What a directory of a transactional table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DirectoryKind {
    /// Every row up to a write id.
    Base,
    /// Insert events.
    Delta,
    /// Delete events.
    DeleteDelta,
}

impl DirectoryKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Base => "base_",
            Self::Delta => "delta_",
            Self::DeleteDelta => "delete_delta_",
        }
    }
}

/// The name of a base or delta directory, such as `delta_0000005_0000005_0001`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DirectoryName {
    /// Base, delta or delete delta.
    pub kind: DirectoryKind,
    /// The first write id that it covers; 0 for a base.
    pub low: WriteId,
    /// The last write id that it covers.
    pub high: WriteId,
    /// The statement that wrote it. Bases and compacted deltas have none.
    pub statement: Option<u16>,
    /// The transaction of the Hive 4 compaction that wrote it.
    pub visibility_txn: Option<u64>,
}

impl DirectoryName {
    /// Reads a name. One with none of the three prefixes is `None`; a malformed one is an error.
    pub fn parse(name: &str) -> Result<Option<Self>> {
        let kinds = [DirectoryKind::Base, DirectoryKind::Delta, DirectoryKind::DeleteDelta];
        let split = |kind: DirectoryKind| Some((kind, name.strip_prefix(kind.prefix())?));
        let Some((kind, numbers)) = kinds.into_iter().find_map(split) else {
            return Ok(None);
        };
        Self::parse_numbers(kind, numbers).map(Some).ok_or_else(|| {
            Error::invalid(format!(
                "`{name}` is not a well-formed base or delta directory; \
                 move it out of the table, or start its name with `_`"
            ))
        })
    }

    fn parse_numbers(kind: DirectoryKind, numbers: &str) -> Option<Self> {
        let (numbers, visibility_txn) = match numbers.split_once("_v") {
            Some((numbers, txn)) => (numbers, Some(digits(txn)?).filter(|txn| *txn > 0)),
            None => (numbers, None),
        };
        let parts: Vec<&str> = numbers.split('_').collect();
        let (low, high, statement) = match (kind, parts.as_slice()) {
            // The first compaction of a converted table once took the least 64-bit number.
            (DirectoryKind::Base, [high]) => (0, high.parse().ok()?, None),
            (DirectoryKind::Base, _) => return None,
            (_, [low, high]) => (digits(low)?, digits(high)?, None),
            (_, [low, high, statement]) => (digits(low)?, digits(high)?, Some(digits(statement)?)),
            _ => return None,
        };
        let name = Self { kind, low: WriteId(low), high: WriteId(high), statement, visibility_txn };
        (kind == DirectoryKind::Base || low <= high).then_some(name)
    }
}

/// Hive 3 rebuilds paths from their numbers, so the padding must be exactly this.
impl fmt::Display for DirectoryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.prefix())?;
        if self.kind != DirectoryKind::Base {
            write!(f, "{:07}_", self.low.0)?;
        }
        write!(f, "{:07}", self.high.0)?;
        if let Some(statement) = self.statement {
            write!(f, "_{statement:04}")?;
        }
        match self.visibility_txn {
            Some(txn) => write!(f, "_v{txn:07}"),
            None => Ok(()),
        }
    }
}

fn digits<T: FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// The name of a bucket's event file.
pub fn bucket_file_name(bucket: u16) -> String {
    format!("bucket_{bucket:05}")
}

/// The bucket of an event file: `bucket_00003`, or `bucket_00003_1` with Hive 4's attempt number.
pub fn parse_bucket_file_name(name: &str) -> Option<u16> {
    let numbers = name.strip_prefix("bucket_")?;
    match numbers.split_once('_') {
        Some((bucket, attempt)) => digits::<u64>(attempt).and(digits(bucket)),
        None => digits(numbers),
    }
}

/// The name of a bucket's file without event columns, after `number` others of that bucket.
pub fn plain_file_name(bucket: u16, number: usize) -> String {
    match number {
        0 => format!("{bucket:06}_0"),
        _ => format!("{bucket:06}_0_copy_{number}"),
    }
}

/// The bucket of a file without event columns: `000003_0` or `000003_0_copy_1`, with any extension.
pub fn parse_plain_file_name(name: &str) -> Option<u16> {
    let stem = name.split('.').next()?;
    let (task, copy) = stem.split_once("_copy_").unwrap_or((stem, "0"));
    let (bucket, attempt) = task.split_once('_')?;
    digits::<u64>(attempt).and(digits::<u64>(copy)).and(digits(bucket))
}

/// Whether Hive's readers pass over a file or directory of this name.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// A column's name in event files. Hive expects lower case, and a dropped column keeps its slot.
pub fn stored_name(column: &Column) -> String {
    match column.dropped {
        true => format!("{DROPPED_PREFIX}{}", column.id),
        false => fold_name(&column.name),
    }
}

/// Whether [`stored_name`] gave this name to a dropped column.
pub fn is_dropped(name: &str) -> bool {
    name.starts_with(DROPPED_PREFIX)
}

/// Whether this is what Hive calls a column whose name it does not know: `_col0`, `_col1`….
pub fn is_unnamed(name: &str) -> bool {
    name.strip_prefix("_col").and_then(digits::<u32>).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directory_names_round_trip() {
        for name in [
            "base_0000012",
            "base_0000012_v0000345",
            "base_-9223372036854775808",
            "delta_0000005_0000007",
            "delta_10000001_10000001_0000",
            "delete_delta_0000005_0000005_0012",
            "delete_delta_0000005_0000009_v0000031",
        ] {
            assert_eq!(DirectoryName::parse(name).unwrap().unwrap().to_string(), name);
        }
        let short = DirectoryName::parse("delta_1_2_v0").unwrap().unwrap();
        assert_eq!(short.to_string(), "delta_0000001_0000002");
    }

    #[test]
    fn other_names_are_not_directories_and_malformed_ones_are_refused() {
        assert_eq!(DirectoryName::parse("day=1").unwrap(), None);
        for name in ["base_", "base_1_2", "delta_1", "delta_3_2", "delta_1_1_x", "base_1.bak"] {
            assert!(DirectoryName::parse(name).is_err(), "{name}");
        }
    }

    #[test]
    fn file_names_give_their_bucket() {
        assert_eq!(parse_bucket_file_name(&bucket_file_name(42)), Some(42));
        assert_eq!(parse_bucket_file_name("bucket_00003_12"), Some(3));
        assert_eq!(parse_bucket_file_name("bucket_00003_flush_length"), None);
        assert_eq!(parse_plain_file_name(&plain_file_name(2, 10)), Some(2));
        assert_eq!(parse_plain_file_name("000007_1.gz"), Some(7));
        assert_eq!(parse_plain_file_name("part-00000"), None);
    }
}

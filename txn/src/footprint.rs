//! What a commit touched in one table, and whether two commits can both stand.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use skep_types::RowSet;

/// The partitions that an overwrite replaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// Every partition, whatever its name.
    pub whole_table: bool,
    /// These partitions.
    pub partitions: BTreeSet<String>,
    /// They were picked by a condition that a new partition might meet too.
    pub open_ended: bool,
}

impl Scope {
    /// Whether nothing is overwritten.
    pub fn is_empty(&self) -> bool {
        !self.whole_table && !self.open_ended && self.partitions.is_empty()
    }

    /// Whether `partition` is replaced.
    pub fn covers(&self, partition: &str) -> bool {
        self.whole_table || self.partitions.contains(partition)
    }
}

/// What a commit touched in one table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    /// It altered, renamed or dropped the table.
    pub redefined: bool,
    /// What it replaced whole.
    pub overwritten: Scope,
    /// The partitions that it made, or added rows to.
    pub extended: BTreeSet<String>,
    /// Some of those were not in its snapshot.
    pub made_partition: bool,
    /// The rows that it deleted, by partition.
    pub deleted: BTreeMap<String, RowSet>,
    /// Ascending hashes of the primary keys that it added or buried.
    pub key_hashes: Vec<u64>,
    /// It added more keys than are worth listing.
    pub unlisted_keys: bool,
}

/// Whether a commit can follow another that it did not see.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Clear,
    /// Only the rows themselves can tell.
    Inspect,
    /// Completes "the commit of version n …".
    Conflict(&'static str),
}

impl Footprint {
    /// Whether the commit changed nothing in the table.
    pub fn is_empty(&self) -> bool {
        !self.redefined
            && self.overwritten.is_empty()
            && self.extended.is_empty()
            && self.deleted.is_empty()
            && !self.adds_keys()
    }

    fn adds_keys(&self) -> bool {
        self.unlisted_keys || !self.key_hashes.is_empty()
    }

    fn overwrites_work_of(&self, other: &Self) -> bool {
        let scope = &self.overwritten;
        let mut touched =
            other.extended.iter().chain(other.deleted.keys()).chain(&other.overwritten.partitions);
        scope.whole_table && !other.is_empty()
            || scope.open_ended && other.made_partition
            || touched.any(|partition| scope.covers(partition))
    }

    /// `has_reads` says that this commit also depends on rows being absent or unchanged.
    pub(crate) fn verdict(&self, has_reads: bool, earlier: &Self) -> Verdict {
        let same_row = |(partition, rows): (&String, &RowSet)| {
            earlier.deleted.get(partition).is_some_and(|theirs| theirs.intersects(rows))
        };
        if earlier.redefined {
            Verdict::Conflict("altered or dropped the table")
        } else if self.redefined {
            Verdict::Conflict("wrote to the table that this one alters or drops")
        } else if earlier.overwrites_work_of(self) {
            Verdict::Conflict("overwrote what this one writes to")
        } else if self.overwrites_work_of(earlier) {
            Verdict::Conflict("wrote to what this one overwrites")
        } else if self.deleted.iter().any(same_row) {
            Verdict::Conflict("changed the same row")
        } else if self.key_hashes.iter().any(|hash| earlier.key_hashes.binary_search(hash).is_ok())
        {
            Verdict::Conflict("added the same primary key")
        } else if has_reads
            || self.unlisted_keys && earlier.adds_keys()
            || earlier.unlisted_keys && self.adds_keys()
        {
            Verdict::Inspect
        } else {
            Verdict::Clear
        }
    }
}

#[cfg(test)]
mod tests {
    use skep_types::{BucketField, RowKey, WriteId};

    use super::*;

    fn deleting(partition: &str, row_id: u64) -> Footprint {
        let key = RowKey { write_id: WriteId(1), bucket: BucketField::new(0, 0), row_id };
        Footprint {
            deleted: [(partition.into(), [key].into_iter().collect())].into(),
            ..Footprint::default()
        }
    }

    fn adding(partition: &str, key_hash: u64) -> Footprint {
        Footprint {
            extended: [partition.into()].into(),
            key_hashes: vec![key_hash],
            ..Footprint::default()
        }
    }

    fn overwriting(partition: &str, open_ended: bool) -> Footprint {
        let overwritten =
            Scope { whole_table: false, partitions: [partition.into()].into(), open_ended };
        Footprint { overwritten, ..Footprint::default() }
    }

    fn conflict(a: &Footprint, b: &Footprint) -> bool {
        let both = [a.verdict(false, b), b.verdict(false, a)]
            .map(|verdict| matches!(verdict, Verdict::Conflict(_)));
        assert_eq!(both[0], both[1], "the order of two writes must not matter");
        both[0]
    }

    #[test]
    fn writes_conflict_only_over_one_row_or_key() {
        assert!(conflict(&deleting("p", 1), &deleting("p", 1)));
        assert!(!conflict(&deleting("p", 1), &deleting("p", 2)));
        assert!(!conflict(&deleting("p", 1), &deleting("q", 1)));
        assert!(conflict(&adding("p", 7), &adding("q", 7)));
        assert!(!conflict(&adding("p", 7), &adding("p", 8)));
    }

    #[test]
    fn an_overwrite_conflicts_with_its_whole_scope() {
        assert!(conflict(&overwriting("p", false), &adding("p", 1)));
        assert!(conflict(&overwriting("p", false), &overwriting("p", false)));
        assert!(!conflict(&overwriting("p", false), &deleting("q", 1)));
        let new_partition = Footprint { made_partition: true, ..adding("q", 1) };
        assert!(!conflict(&overwriting("p", false), &new_partition));
        assert!(conflict(&overwriting("p", true), &new_partition));
    }

    #[test]
    fn what_a_footprint_cannot_settle_is_inspected() {
        let load = Footprint { unlisted_keys: true, key_hashes: Vec::new(), ..adding("p", 0) };
        assert_eq!(adding("p", 1).verdict(false, &load), Verdict::Inspect);
        assert_eq!(deleting("p", 1).verdict(false, &load), Verdict::Clear);
        assert_eq!(Footprint::default().verdict(true, &deleting("p", 1)), Verdict::Inspect);
    }
}

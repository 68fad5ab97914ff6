//! What a session's snapshots keep from being cleaned, and how other processes read that.
//!
//! The record is a summary that holds everything from the oldest snapshot on, and then the list that
//! narrows it. A read may overlap a write, so each part is checked, and doubt holds more.

use serde::{Deserialize, Serialize};
use skep_types::{Result, Revision, TableId, Version};

use crate::schema::{from_blob, to_blob};

/// A session lists this many holds one by one, and its later ones together.
const MAX_LISTED: usize = 64;
const SUMMARY_BYTES: usize = 32;

/// The files that one snapshot may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub revision: Revision,
    pub version: Version,
    /// It may also read what later revisions add.
    pub open_ended: bool,
    /// The only table that it reads, if there is one.
    pub table: Option<TableId>,
}

impl Hold {
    /// Everything from this revision and version on.
    pub fn onwards(revision: Revision, version: Version) -> Self {
        Self { revision, version, open_ended: true, table: None }
    }

    pub fn on_all_tables(self) -> Self {
        Self { table: None, ..self }
    }

    pub fn reaches(&self, table: TableId) -> bool {
        self.table.is_none_or(|only| only == table)
    }

    /// Whether it may read a file or inline commit that lived from `added` until `removed`.
    pub fn needs(&self, added: Revision, removed: Revision, history_until: Version) -> bool {
        // A superseded file has no life of its own, and any older snapshot may have listed it.
        let is_superseded = added == removed && history_until == Version(0);
        (self.open_ended || is_superseded || added <= self.revision)
            && (removed > self.revision || history_until > self.version)
    }

    fn covering(holds: impl Iterator<Item = Self>) -> Option<Self> {
        let oldest = holds.map(|hold| (hold.revision, hold.version));
        let (revision, version) = oldest.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))?;
        Some(Self::onwards(revision, version))
    }
}

/// A short list that holds all that `ascending` does.
pub(crate) fn condense(ascending: impl Iterator<Item = Hold>) -> Vec<Hold> {
    let mut holds: Vec<_> = ascending.collect();
    holds.dedup_by(|later, earlier| later.on_all_tables() == *earlier);
    let rest = Hold::covering(holds.drain(holds.len().min(MAX_LISTED)..));
    holds.extend(rest);
    holds
}

pub(crate) fn record(holds: &[Hold]) -> Result<Vec<u8>> {
    let summary = Hold::covering(holds.iter().copied());
    let [revision, version] = summary.map_or([u64::MAX; 2], |all| [all.revision.0, all.version.0]);
    let summary = [revision, version, !revision, !version].map(u64::to_le_bytes);
    let list = to_blob(&holds)?;
    let length = (list.len() as u16).to_le_bytes();
    Ok([summary.as_flattened(), &length, &list].concat())
}

pub(crate) fn parse(record: &[u8]) -> Vec<Hold> {
    let (summary, rest) = record.split_at(record.len().min(SUMMARY_BYTES));
    let list = rest
        .split_first_chunk()
        .and_then(|(length, list)| from_blob(list.get(..u16::from_le_bytes(*length).into())?).ok());
    let words: Vec<_> = summary.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    list.unwrap_or_else(|| match words[..] {
        [] => Vec::new(),
        [revision, version, a, b] if (revision, version) == (!a, !b) => {
            vec![Hold::onwards(Revision(revision), Version(version))]
        }
        _ => vec![Hold::onwards(Revision(0), Version(0))],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hold(at: u64, table: Option<u64>) -> Hold {
        let table = table.map(TableId);
        Hold { revision: Revision(at), version: Version(at), open_ended: false, table }
    }

    #[test]
    fn a_condensed_list_is_short_and_holds_no_less() {
        let twins = [hold(1, None), hold(1, Some(7)), hold(2, Some(7))];
        assert_eq!(condense(twins.into_iter()), [twins[0], twins[2]]);
        let many = condense((0..1000).map(|at| hold(at, Some(at))));
        assert_eq!(many[MAX_LISTED..], [Hold::onwards(Revision(64), Version(64))]);
    }

    #[test]
    fn a_torn_record_holds_more_and_never_less() {
        let holds = condense((0..100).map(|n| hold(u64::MAX - 200 + n, Some(u64::MAX))));
        let mut record = record(&holds).unwrap();
        assert!(record.len() <= skep_storage::MAX_RECORD_BYTES);
        assert_eq!(parse(&record), holds);
        record[SUMMARY_BYTES + 9] ^= 1;
        assert_eq!(parse(&record), [Hold::onwards(holds[0].revision, holds[0].version)]);
        record[9] ^= 1;
        assert_eq!(parse(&record), [Hold::onwards(Revision(0), Version(0))]);
    }
}

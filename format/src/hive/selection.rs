//! Hive's rules for which directories of a partition make up a snapshot.

use std::cmp::Reverse;

use skep_types::{Error, Result, ValidWriteIds, WriteId};

use super::{DirectoryKind, DirectoryName};

/// A base or delta directory that a partition has.
#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    /// Its name.
    pub name: DirectoryName,
    /// Whether it is a base that holds the [`COMPACTED_MARKER`](super::COMPACTED_MARKER).
    pub marked_compacted: bool,
}

impl Candidate {
    fn is_compacted(&self) -> bool {
        self.marked_compacted || self.name.visibility_txn.is_some()
    }
}

/// The directories to read, as positions in the list of candidates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    /// The base. Without one, the files from before the table was transactional are read.
    pub base: Option<usize>,
    /// The deltas of both kinds, by write id.
    pub deltas: Vec<usize>,
}

/// Picks the directories that a reader with the snapshot `valid` needs.
///
/// No list of transactions is at hand, so a `_v` directory counts as committed, and of two that
/// differ only there the later is read. Deltas that overlap, which Hive reads twice, are refused.
pub fn select_directories(candidates: &[Candidate], valid: &ValidWriteIds) -> Result<Selection> {
    let (bases, mut deltas): (Vec<usize>, Vec<usize>) =
        (0..candidates.len()).partition(|at| candidates[*at].name.kind == DirectoryKind::Base);
    let base = select_base(candidates, &bases, valid)?;

    deltas.retain(|at| valid.contains_any(candidates[*at].name.low, candidates[*at].name.high));
    deltas.sort_by_key(|at| {
        let DirectoryName { kind, low, high, statement, visibility_txn } = candidates[*at].name;
        (low, Reverse(high), statement, Reverse(kind), Reverse(visibility_txn))
    });
    let mut covered = base.map_or(WriteId(0), |at| candidates[at].name.high);
    let mut previous: Option<DirectoryName> = None;
    let mut selected = Vec::new();
    for at in deltas {
        let delta = candidates[at].name;
        let wanted = match previous {
            _ if delta.high > covered => valid.contains_any(WriteId(covered.0 + 1), delta.high),
            Some(last) if (last.low, last.high) != (delta.low, delta.high) => false,
            Some(last) if last.statement == delta.statement => last.kind != delta.kind,
            Some(last) => last.statement.is_some(),
            None => false,
        };
        if !wanted {
            continue;
        }
        if let Some(last) = previous.filter(|last| delta.high > last.high && delta.low <= last.high)
        {
            return Err(Error::corrupt(format!(
                "`{last}` and `{delta}` overlap, so rows would be read twice; \
                 remove the one that a failed compaction left"
            )));
        }
        (covered, previous) = (delta.high, Some(delta));
        selected.push(at);
    }
    Ok(Selection { base, deltas: selected })
}

fn select_base(
    candidates: &[Candidate],
    bases: &[usize],
    valid: &ValidWriteIds,
) -> Result<Option<usize>> {
    let is_usable = |at: &usize| match &candidates[*at] {
        base if base.is_compacted() => valid.allows_compacted_base(base.name.high),
        base => valid.contains(base.name.high),
    };
    let rank = |at: &usize| {
        let base = &candidates[*at];
        (base.name.high, base.is_compacted(), base.name.visibility_txn)
    };
    let best = bases.iter().copied().filter(is_usable).max_by_key(rank);
    let oldest = bases.iter().copied().min_by_key(rank).map(|at| &candidates[at]);
    match oldest {
        Some(oldest) if best.is_none() && oldest.is_compacted() => {
            let (name, high) = (oldest.name, oldest.name.high);
            Err(Error::HistoryExpired(format!(
                "there is not enough history for the write id list '{valid}': the writes up to \
                 {high} were compacted into `{name}`; give a list that reaches {high} with none \
                 of those open, or read a copy of the table from before that compaction"
            )))
        }
        _ => Ok(best),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A trailing `*` marks a base as compacted.
    fn selected(names: &str, valid: &str) -> Result<String> {
        let names: Vec<&str> = names.split(' ').collect();
        let candidate = |name: &&str| Candidate {
            name: DirectoryName::parse(name.trim_end_matches('*')).unwrap().unwrap(),
            marked_compacted: name.ends_with('*'),
        };
        let candidates: Vec<_> = names.iter().map(candidate).collect();
        let Selection { base, deltas } = select_directories(&candidates, &valid.parse()?)?;
        Ok(base.into_iter().chain(deltas).map(|at| names[at]).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_compaction_hides_its_inputs() {
        let all = "base_4 delta_3_3_0 delete_delta_5_7 delta_5_7 delete_delta_6_6_0 \
                   delete_delta_8_8_0 delta_8_8_1";
        let read = "base_4 delete_delta_5_7 delta_5_7 delete_delta_8_8_0 delta_8_8_1";
        assert_eq!(selected(all, "").unwrap(), read);
        assert_eq!(selected("delta_4_4_0 delta_4_4 delta_4_4_1", "").unwrap(), "delta_4_4");
        assert_eq!(selected("base_5 delta_5_5_0 base_5* base_2", "").unwrap(), "base_5*");
        assert_eq!(selected("delta_1_5_v9 delta_1_5_v12", "").unwrap(), "delta_1_5_v12");
    }

    #[test]
    fn open_aborted_and_later_writes_are_passed_over() {
        let all = "delta_1_1_0 base_2 delta_3_3_0 delta_4_5 delta_6_6_0 base_7";
        assert_eq!(selected(all, "t:6:3:3,4:2,6").unwrap(), "delta_1_1_0 delta_4_5");
        assert_eq!(
            selected("base_2* base_5* delta_3_3_0", "t:9:4:4").unwrap(),
            "base_2* delta_3_3_0"
        );
        assert_eq!(selected("base_5*", "t:9:::5").unwrap(), "base_5*");
    }

    #[test]
    fn missing_history_and_overlaps_are_refused() {
        assert!(matches!(selected("base_5_v8 delta_6_6_0", "t:4"), Err(Error::HistoryExpired(_))));
        assert!(matches!(selected("delta_1_5 delta_3_8", ""), Err(Error::Corruption(_))));
    }
}

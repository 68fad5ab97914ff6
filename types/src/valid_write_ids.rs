//! Hive's description of a snapshot of one table.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, WriteId};

/// The write ids that a reader sees: all up to a high-water mark, less the open and the aborted.
///
/// Its text is Hive's, `table:high-water mark:least open id:open ids:aborted ids`.
///
/// ```
/// use skep_types::{ValidWriteIds, WriteId};
/// let valid: ValidWriteIds = "default.t:7:5:5,6:2".parse()?;
/// let seen: Vec<_> = (1..10).filter(|id| valid.contains(WriteId(*id))).collect();
/// assert_eq!(seen, [1, 3, 4, 7]);
/// # Ok::<(), skep_types::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValidWriteIds {
    table: String,
    high_water_mark: WriteId,
    least_open: WriteId,
    /// These two ascend, share no id, and stay within the high-water mark.
    open: Vec<WriteId>,
    aborted: Vec<WriteId>,
}

const NO_ID: WriteId = WriteId(i64::MAX);

impl ValidWriteIds {
    /// The ids of `table` up to `high_water_mark`, less those listed.
    pub fn new(
        table: impl Into<String>,
        high_water_mark: WriteId,
        mut open: Vec<WriteId>,
        mut aborted: Vec<WriteId>,
    ) -> Self {
        for ids in [&mut open, &mut aborted] {
            ids.retain(|id| *id <= high_water_mark);
            ids.sort();
            ids.dedup();
        }
        open.retain(|id| aborted.binary_search(id).is_err());
        let least_open = open.first().copied().unwrap_or(NO_ID);
        Self { table: table.into(), high_water_mark, least_open, open, aborted }
    }

    /// Takes every write for committed.
    pub fn all() -> Self {
        Self::new("null", NO_ID, Vec::new(), Vec::new())
    }

    /// The greatest id that may be valid.
    pub fn high_water_mark(&self) -> WriteId {
        self.high_water_mark
    }

    /// Whether the reader sees what `id` wrote.
    pub fn contains(&self, id: WriteId) -> bool {
        self.contains_any(id, id)
    }

    /// Whether any id from `low` to `high`, both included, is valid.
    pub fn contains_any(&self, low: WriteId, high: WriteId) -> bool {
        let high = high.min(self.high_water_mark);
        low <= high && self.exceptions(low, high) <= high.0.abs_diff(low.0)
    }

    /// Whether every id from `low` to `high`, both included, is valid.
    pub fn contains_all(&self, low: WriteId, high: WriteId) -> bool {
        high <= self.high_water_mark && self.exceptions(low, high) == 0
    }

    /// Whether a compaction of everything up to `id` holds nothing that the reader must not see.
    pub fn allows_compacted_base(&self, id: WriteId) -> bool {
        id <= self.high_water_mark && id < self.least_open
    }

    fn exceptions(&self, low: WriteId, high: WriteId) -> u64 {
        let within = |ids: &[WriteId]| {
            let end = ids.partition_point(|id| *id <= high);
            end.saturating_sub(ids.partition_point(|id| *id < low)) as u64
        };
        within(&self.open) + within(&self.aborted)
    }
}

impl FromStr for ValidWriteIds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            Error::invalid(format!(
                "'{text}' is not a valid write id list; its form is \
                 'table:high-water mark:least open id:open ids:aborted ids', \
                 as in 'default.t:7' or 'default.t:7:5:5,6:2'"
            ))
        };
        if text.trim().is_empty() {
            return Ok(Self::all());
        }
        let parts: Vec<&str> = text.split(':').map(str::trim).collect();
        let ids = |position: usize| -> Result<Vec<WriteId>> {
            let listed = parts.get(position).unwrap_or(&"").split_terminator(',');
            listed.map(|id| id.trim().parse().map(WriteId).map_err(|_| malformed())).collect()
        };
        // A number in the table's place means a list of transactions, whose fields lie elsewhere.
        if parts.len() > 5 || parts[0].parse::<i64>().is_ok() {
            return Err(malformed());
        }
        let (&[high_water_mark], least_open @ ([] | [_])) = (&ids(1)?[..], &ids(2)?[..]) else {
            return Err(malformed());
        };
        let mut valid = Self::new(parts[0], high_water_mark, ids(3)?, ids(4)?);
        valid.least_open = valid.least_open.min(least_open.first().copied().unwrap_or(NO_ID));
        Ok(valid)
    }
}

impl fmt::Display for ValidWriteIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |ids: &[WriteId]| ids.iter().map(WriteId::to_string).collect::<Vec<_>>().join(",");
        let Self { table, high_water_mark, least_open, open, aborted } = self;
        write!(f, "{table}:{high_water_mark}:{least_open}:{}:{}", list(open), list(aborted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips_and_may_be_cut_short() {
        for text in ["default.t:7:5:5,6:2", "default.t:7:9223372036854775807::"] {
            assert_eq!(text.parse::<ValidWriteIds>().unwrap().to_string(), text);
        }
        let short: ValidWriteIds = "t:7".parse().unwrap();
        assert_eq!(short.to_string(), "t:7:9223372036854775807::");
        assert_eq!("".parse::<ValidWriteIds>().unwrap(), ValidWriteIds::all());
        for text in ["7", "t", "t:x", "t:7:5:a", "42:40:40:17", "t:1,2", "t:7::::"] {
            assert!(text.parse::<ValidWriteIds>().is_err(), "{text}");
        }
    }

    #[test]
    fn ranges_agree_with_their_single_ids() {
        let valid: ValidWriteIds = "t:7:5:6,5,9:2,6".parse().unwrap();
        let is_valid = |id: i64| [0, 1, 3, 4, 7].contains(&id);
        for (low, high) in (0..10).flat_map(|low| (low..10).map(move |high| (low, high))) {
            let ids = (WriteId(low), WriteId(high));
            assert_eq!(valid.contains_any(ids.0, ids.1), (low..=high).any(is_valid));
            assert_eq!(valid.contains_all(ids.0, ids.1), (low..=high).all(is_valid));
        }
        assert!(
            valid.allows_compacted_base(WriteId(4)) && !valid.allows_compacted_base(WriteId(7))
        );
    }
}

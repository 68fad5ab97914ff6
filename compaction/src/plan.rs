//! Decides what to merge. It takes numbers and gives ranges, and touches nothing.

use std::ops::{Range, RangeInclusive};

use skep_types::WriteId;

/// All that one partition holds for one range of write ids: a base, a delta and its delete twin, or
/// an inline commit. A partition's units do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Unit {
    pub low: WriteId,
    pub high: WriteId,
    pub is_base: bool,
    pub inserts: u64,
    pub deletes: u64,
}

/// Write ids that an output must not span: open ones, other jobs' claims, and events that are not
/// among the units. Hive's rules would hide them.
pub(crate) type Barriers = [RangeInclusive<WriteId>];

fn is_clear(low: WriteId, high: WriteId, barriers: &Barriers) -> bool {
    barriers.iter().all(|barrier| *barrier.end() < low || high < *barrier.start())
}

/// The longest stretches of units, other than a base, that can each become one delta.
pub(crate) fn stretches(units: &[Unit], barriers: &Barriers) -> Vec<Range<usize>> {
    let mut stretches: Vec<Range<usize>> = Vec::new();
    for (number, unit) in units.iter().enumerate() {
        match stretches.last_mut() {
            _ if unit.is_base || !is_clear(unit.low, unit.high, barriers) => {}
            Some(last)
                if last.end == number && is_clear(units[number - 1].high, unit.low, barriers) =>
            {
                last.end += 1
            }
            _ => stretches.push(number..number + 1),
        }
    }
    stretches
}

/// Every merge of deltas that is possible.
pub(crate) fn minor(units: &[Unit], barriers: &Barriers) -> Vec<Range<usize>> {
    stretches(units, barriers).into_iter().filter(|stretch| stretch.len() > 1).collect()
}

/// The units that can become a new base, unless they are one already.
pub(crate) fn major(units: &[Unit], barriers: &Barriers) -> Option<Range<usize>> {
    let count = units.iter().take_while(|unit| is_clear(WriteId(0), unit.high, barriers)).count();
    units[..count].iter().any(|unit| !unit.is_base).then_some(0..count)
}

/// A major compaction, if more than `dead_share` of its rows are dead.
pub(crate) fn due_major(
    units: &[Unit],
    barriers: &Barriers,
    dead_share: f64,
) -> Option<Range<usize>> {
    major(units, barriers).filter(|range| {
        let total =
            |count: fn(&Unit) -> u64| units[range.clone()].iter().map(count).sum::<u64>() as f64;
        total(|unit| unit.deletes) > dead_share * total(|unit| unit.inserts)
    })
}

/// A minor compaction of `fan_in` or more units of about one size, with any smaller ones among them.
/// Its output is in a higher tier, so an event is rewritten once for each tier.
pub(crate) fn due_minor(
    units: &[Unit],
    barriers: &Barriers,
    fan_in: usize,
) -> Option<Range<usize>> {
    let tiers: Vec<u32> =
        units.iter().map(|unit| tier(unit.inserts + unit.deletes, fan_in)).collect();
    let stretches = stretches(units, barriers);
    (0..=*tiers.iter().max()?).find_map(|wanted| {
        stretches.iter().find_map(|stretch| {
            let mut start = stretch.start;
            tiers[stretch.clone()].split(|tier| *tier > wanted).find_map(|window| {
                let range = start..start + window.len();
                start = range.end + 1;
                (window.iter().filter(|tier| **tier == wanted).count() >= fan_in).then_some(range)
            })
        })
    })
}

/// Below some size a file costs the same however few its rows, so those share the lowest tier.
pub(crate) fn tier(rows: u64, fan_in: usize) -> u32 {
    const SMALL_ROWS: u64 = 64;
    (rows / SMALL_ROWS).max(1).ilog(fan_in as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delta(id: i64, inserts: u64) -> Unit {
        Unit { low: WriteId(id), high: WriteId(id), inserts, ..Unit::default() }
    }

    fn base(high: i64, inserts: u64) -> Unit {
        Unit { low: WriteId(0), is_base: true, ..delta(high, inserts) }
    }

    #[test]
    fn no_output_spans_an_open_write_or_a_base() {
        let units = [base(2, 9), delta(3, 1), delta(5, 1), delta(7, 1), delta(8, 1)];
        let open_six = [WriteId(6)..=WriteId(6)];
        assert_eq!(minor(&units, &open_six), [1..3, 3..5]);
        assert_eq!(major(&units, &open_six), Some(0..3));
        assert_eq!(major(&units[2..], &[WriteId(4)..=WriteId(4)]), None);
        assert_eq!(major(&units[..1], &[]), None);
    }

    #[test]
    fn major_follows_the_share_of_dead_rows() {
        let with_deletes = |deletes| [base(1, 100), Unit { deletes, ..delta(2, 0) }];
        assert_eq!(due_major(&with_deletes(20), &[], 0.2), None);
        assert_eq!(due_major(&with_deletes(21), &[], 0.2), Some(0..2));
    }

    #[test]
    fn tiers_bound_both_rewriting_and_the_number_of_deltas() {
        let (mut units, mut written, mut rewritten) = (Vec::new(), 0, 0);
        for id in 1..=20_000 {
            let rows = [10, 100, 1000, 10][id as usize * 7 % 4];
            units.push(delta(id, rows));
            written += rows;
            while let Some(range) = due_minor(&units, &[], 6) {
                let inserts = units[range.clone()].iter().map(|unit| unit.inserts).sum();
                let merged = Unit { low: units[range.start].low, inserts, ..units[range.end - 1] };
                units.splice(range, [merged]);
                rewritten += inserts;
            }
            assert!(units.len() < 60, "{} deltas after {id} writes", units.len());
        }
        assert!(rewritten <= 6 * written, "{rewritten} rows rewritten for {written} written");
    }
}

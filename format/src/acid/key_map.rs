//! Where each row key lies among a file's events.

use std::ops::{Range, RangeInclusive};

use roaring::RoaringTreemap;
use skep_types::{BucketField, Error, Result, RowKey, RowSet, WriteId};

use super::KeyColumns;

/// The keys of one write and bucket start at this run.
#[derive(Clone, Copy, Debug)]
struct Group {
    id: (WriteId, BucketField),
    first_run: usize,
}

/// Consecutive row ids at consecutive positions. It ends where the next run starts.
#[derive(Clone, Copy, Debug)]
struct Run {
    first_row_id: u64,
    first_position: u64,
}

/// Maps ascending row keys to positions 0, 1, 2… and back. A file as first written is one run.
#[derive(Clone, Debug, Default)]
pub struct KeyMap {
    groups: Vec<Group>,
    runs: Vec<Run>,
    row_count: u64,
    next_row_id: u64,
}

impl KeyMap {
    /// Appends `count` consecutive keys, which must come after all others.
    #[inline]
    pub fn push(&mut self, first: RowKey, count: u64) -> Result<()> {
        let id = (first.write_id, first.bucket);
        let last = self.groups.last().map(|group| (group.id, self.next_row_id));
        if count > 0 && last != Some((id, first.row_id)) {
            if last > Some((id, first.row_id)) || first.row_id > i64::MAX as u64 {
                return Err(Error::corrupt("its events are not in the order of their row keys"));
            }
            if last.is_none_or(|(last_id, _)| last_id != id) {
                self.groups.push(Group { id, first_run: self.runs.len() });
            }
            self.runs.push(Run { first_row_id: first.row_id, first_position: self.row_count });
            self.next_row_id = first.row_id;
        }
        self.row_count += count;
        self.next_row_id += count;
        Ok(())
    }

    /// Appends keys that come after all others.
    pub fn push_all(&mut self, keys: &KeyColumns) -> Result<()> {
        keys.stretches().try_for_each(|(first, count)| self.push(first, count))
    }

    /// Gives up the room for more keys.
    pub fn shrink_to_fit(&mut self) {
        self.groups.shrink_to_fit();
        self.runs.shrink_to_fit();
    }

    /// How many keys there are.
    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    /// About how much memory it holds.
    pub fn memory_bytes(&self) -> usize {
        self.groups.capacity() * size_of::<Group>() + self.runs.capacity() * size_of::<Run>()
    }

    /// Each stretch of consecutive keys, as its first key and its length.
    pub fn stretches(&self) -> impl Iterator<Item = (RowKey, u64)> {
        (0..self.groups.len()).flat_map(move |group| {
            let (write_id, bucket) = self.groups[group].id;
            self.runs_of(group).map(move |run| {
                let Run { first_row_id: row_id, first_position } = self.runs[run];
                (RowKey { write_id, bucket, row_id }, self.start_of(run + 1) - first_position)
            })
        })
    }

    fn runs_of(&self, group: usize) -> Range<usize> {
        self.groups[group].first_run
            ..self.groups.get(group + 1).map_or(self.runs.len(), |next| next.first_run)
    }

    fn start_of(&self, run: usize) -> u64 {
        self.runs.get(run).map_or(self.row_count, |run| run.first_position)
    }

    fn group(&self, write_id: WriteId, bucket: BucketField) -> Option<usize> {
        self.groups.binary_search_by_key(&(write_id, bucket), |group| group.id).ok()
    }

    /// The position of `row_id` among `runs`, or else of the first greater one. Runs that lie wholly
    /// before it are dropped from the range, so ascending calls search less and less.
    fn seek(&self, runs: &mut Range<usize>, row_id: u64) -> Result<u64, u64> {
        let after = &self.runs[runs.start + 1..runs.end];
        runs.start += gallop(after, |run| run.first_row_id <= row_id);
        let (run, end) = (self.runs[runs.start], self.start_of(runs.start + 1));
        match row_id.checked_sub(run.first_row_id) {
            None => Err(run.first_position),
            Some(offset) if offset < end - run.first_position => Ok(run.first_position + offset),
            Some(_) => Err(end),
        }
    }

    /// The position of `key`, if it is here.
    pub fn position(&self, key: RowKey) -> Option<u64> {
        self.seek(&mut self.runs_of(self.group(key.write_id, key.bucket)?), key.row_id).ok()
    }

    /// The positions of those of the `count` keys from `first` on that are here.
    pub fn position_range(&self, first: RowKey, count: u64) -> Range<u64> {
        let Some(mut runs) =
            self.group(first.write_id, first.bucket).map(|group| self.runs_of(group))
        else {
            return 0..0;
        };
        let mut bound = |row_id| self.seek(&mut runs, row_id).unwrap_or_else(|next| next);
        bound(first.row_id)..bound(first.row_id.saturating_add(count))
    }

    /// The positions of those keys of `rows` that are here.
    pub fn positions(&self, rows: &RowSet) -> RoaringTreemap {
        let Some((first, last)) = self.groups.first().zip(self.groups.last()) else {
            return RoaringTreemap::new();
        };
        let found =
            rows.groups_of(first.id.0..=last.id.0).filter_map(|(write_id, bucket, row_ids)| {
                let mut runs = self.runs_of(self.group(write_id, bucket)?);
                Some(row_ids.iter().filter_map(move |row_id| self.seek(&mut runs, row_id).ok()))
            });
        RoaringTreemap::from_sorted_iter(found.flatten()).expect("positions ascend with keys")
    }

    /// The positions of those keys of `other` that are here.
    pub fn positions_of(&self, other: &Self) -> RoaringTreemap {
        let (mut positions, mut ours, mut theirs) = (Vec::new(), 0, 0);
        while let Some((own, group)) = self.groups.get(ours).zip(other.groups.get(theirs)) {
            if own.id < group.id {
                ours += gallop(&self.groups[ours..], |own| own.id < group.id);
            } else if group.id < own.id {
                theirs += gallop(&other.groups[theirs..], |group| group.id < own.id);
            } else {
                let mut runs = self.runs_of(ours);
                for run in other.runs_of(theirs) {
                    let Run { first_row_id, first_position } = other.runs[run];
                    let end = first_row_id + (other.start_of(run + 1) - first_position);
                    let mut bound = |row_id| self.seek(&mut runs, row_id).unwrap_or_else(|at| at);
                    positions.push(bound(first_row_id)..bound(end));
                }
                (ours, theirs) = (ours + 1, theirs + 1);
            }
        }
        RoaringTreemap::from_sorted_iter(positions.into_iter().flatten())
            .expect("positions ascend with keys")
    }

    /// The least and greatest write id of its keys.
    pub fn write_ids(&self) -> Option<RangeInclusive<WriteId>> {
        Some(self.groups.first()?.id.0..=self.groups.last()?.id.0)
    }

    /// The positions of every write and bucket that `wanted` picks.
    pub fn positions_where(&self, wanted: impl Fn(WriteId, BucketField) -> bool) -> RoaringTreemap {
        let mut positions = RoaringTreemap::new();
        for (number, group) in self.groups.iter().enumerate() {
            if wanted(group.id.0, group.id.1) {
                let runs = self.runs_of(number);
                positions.insert_range(self.start_of(runs.start)..self.start_of(runs.end));
            }
        }
        positions
    }

    /// The keys at ascending `positions`, each of which is below [`row_count`](Self::row_count).
    pub fn keys_at(&self, positions: &[u64]) -> KeyColumns {
        let count = positions.len();
        let (mut write_ids, mut buckets) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let mut row_ids = Vec::with_capacity(count);
        let (mut run, mut group, mut rest) = (0, 0, positions);
        while let Some(position) = rest.first() {
            run += gallop(&self.runs[run + 1..], |run| run.first_position <= *position);
            group += gallop(&self.groups[group + 1..], |group| group.first_run <= run);
            let end = self.start_of(run + 1);
            let within;
            (within, rest) = rest.split_at(1 + gallop(&rest[1..], |position| *position < end));
            let (Run { first_row_id, first_position }, (write_id, bucket)) =
                (self.runs[run], self.groups[group].id);
            row_ids.extend(
                within.iter().map(|position| (position - first_position + first_row_id) as i64),
            );
            write_ids.resize(row_ids.len(), write_id.0);
            buckets.resize(row_ids.len(), bucket.0);
        }
        KeyColumns { write_ids: write_ids.into(), buckets: buckets.into(), row_ids: row_ids.into() }
    }
}

/// `partition_point`, in time that follows the answer and not the slice.
fn gallop<T>(items: &[T], before: impl Fn(&T) -> bool) -> usize {
    let mut bound = 1;
    while items.get(bound - 1).is_some_and(&before) {
        bound *= 2;
    }
    bound / 2 + items[bound / 2..items.len().min(bound - 1)].partition_point(before)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_sorted_list() {
        let key = |n: u64| RowKey {
            write_id: WriteId(n as i64 / 100),
            bucket: BucketField(n as i32 / 50 % 2),
            row_id: n % 50,
        };
        let present: Vec<RowKey> =
            (20..400).filter(|n| n % 7 != 0 && n % 11 > 1 && n / 50 != 3).map(key).collect();
        let mut map = KeyMap::default();
        map.push_all(&present.iter().copied().collect()).unwrap();

        for wanted in (0..450).map(key) {
            assert_eq!(
                map.position(wanted),
                present.binary_search(&wanted).ok().map(|at| at as u64)
            );
            let last = RowKey { row_id: wanted.row_id + 4, ..wanted };
            let within = (0..)
                .zip(&present)
                .filter(|(_, key)| (wanted..=last).contains(key))
                .map(|(at, _)| at);
            assert!(map.position_range(wanted, 5).eq(within));
        }
        let thirds: RowSet = (0..450).step_by(3).map(key).collect();
        let positions: Vec<u64> = map.positions(&thirds).iter().collect();
        assert!(
            map.keys_at(&positions)
                .iter()
                .eq(present.iter().copied().filter(|key| thirds.contains(*key)))
        );
        for wanted in [thirds, (0..450).filter(|n| n % 9 < 5 && n / 100 != 1).map(key).collect()] {
            let mut other = KeyMap::default();
            other.push_all(&wanted.iter().collect()).unwrap();
            assert_eq!(map.positions_of(&other), map.positions(&wanted));
        }
        assert_eq!(map.stretches().map(|(_, count)| count).sum::<u64>(), present.len() as u64);
        assert!(map.push(present[5], 1).is_err());
    }
}

//! Builds a dense run from keys in any order, in bounded memory and on every thread.
//!
//! Entries are sorted a lot at a time, while the next ones arrive. At the end, the last keys of all
//! lots' pages cut the keys into ranges of one size. A task gathers its range from every lot and
//! sorts it, which gives the run's next leaves.

use std::borrow::Cow;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use skep_storage::{ReadFile, WriteFile};
use skep_types::{Result, RowKey};

use super::key::{check_length, order};
use super::lot::{Leaves, Lot, Unsorted};
use super::page::{FULL_BYTES, Page};
use super::{KeyEncoder, Location, RunWriter};
use crate::orc::WrittenFile;
use crate::{Pool, Task};

/// Lots start at this size. They grow with the run, so that each range has whole pages in most.
const FIRST_LOT_BYTES: usize = 1 << 20;
const MAX_LOT_BYTES: usize = 1 << 30;
const LOTS_BEFORE_GROWING: usize = 128;
/// Each takes three times its size while it is sorted.
const MAX_LOTS_IN_FLIGHT: usize = 4;

/// A temporary file, as a handle to write it and one to read it afterwards.
type ScratchFile = (Box<dyn WriteFile>, Arc<dyn ReadFile>);
type Scratch = Arc<dyn Fn() -> Result<ScratchFile> + Send + Sync>;

/// Where the pages of a sorted lot are.
enum Holder {
    Memory(Vec<u8>),
    Spilled(Arc<dyn ReadFile>, u64),
}

/// Collects entries. Those that outgrow its memory wait in a temporary file.
pub struct RunBuilder {
    unsorted: Unsorted,
    sorting: VecDeque<Task<Lot>>,
    sorted: Vec<(Leaves, Holder)>,
    sorted_bytes: usize,
    partitions: Vec<Arc<str>>,
    partition_numbers: HashMap<Arc<str>, u32>,
    memory_bytes: usize,
    scratch: Scratch,
    spill: Option<ScratchFile>,
    pool: Pool,
}

impl RunBuilder {
    /// A builder that holds about `memory_bytes`, and gets its temporary file from `scratch`.
    pub fn new(memory_bytes: usize, pool: Pool, scratch: Scratch) -> Self {
        Self {
            unsorted: Unsorted::default(),
            sorting: VecDeque::new(),
            sorted: Vec::new(),
            sorted_bytes: 0,
            partitions: Vec::new(),
            partition_numbers: HashMap::new(),
            memory_bytes,
            scratch,
            spill: None,
            pool,
        }
    }

    /// Adds an entry for each of `rows` that has a key: a row of `keys`, and where it is stored.
    pub fn extend(
        &mut self,
        keys: &KeyEncoder,
        partition: &Arc<str>,
        rows: impl IntoIterator<Item = (usize, RowKey)>,
    ) -> Result<()> {
        let partition = *self.partition_numbers.entry(partition.clone()).or_insert_with(|| {
            self.partitions.push(partition.clone());
            self.partitions.len() as u32 - 1
        });
        let (mut key, lot_bytes) = (Vec::new(), self.lot_bytes());
        for (number, row) in rows.into_iter().filter(|(number, _)| keys.has_key(*number)) {
            if self.unsorted.size_bytes() >= lot_bytes {
                self.start_sorting()?;
            }
            key.clear();
            keys.encode(number, &mut key);
            check_length(&key)?;
            self.unsorted.push(&key, Location { partition, row, row_count: 1 })?;
        }
        Ok(())
    }

    fn lot_bytes(&self) -> usize {
        let most = self.memory_bytes / (3 * (MAX_LOTS_IN_FLIGHT + 1));
        (self.sorted_bytes / LOTS_BEFORE_GROWING)
            .clamp(FIRST_LOT_BYTES, MAX_LOT_BYTES)
            .min(most)
            .max(FULL_BYTES)
    }

    fn lots_in_flight(&self) -> usize {
        (2 * self.pool.threads() - 1).min(MAX_LOTS_IN_FLIGHT)
    }

    fn start_sorting(&mut self) -> Result<()> {
        let unsorted = std::mem::take(&mut self.unsorted);
        self.sorting.push_back(self.pool.spawn(|| unsorted.sort()));
        self.keep_sorted(self.lots_in_flight() - 1)
    }

    /// Waits until no more than `left` lots are being sorted.
    fn keep_sorted(&mut self, left: usize) -> Result<()> {
        let done: Vec<_> = self.sorting.drain(..self.sorting.len().saturating_sub(left)).collect();
        for Lot { bytes, leaves, .. } in done.into_iter().map(Task::wait) {
            self.sorted_bytes += bytes.len();
            let sorting_bytes = 3 * (MAX_LOTS_IN_FLIGHT + 1) * self.lot_bytes();
            if self.sorted_bytes + sorting_bytes <= self.memory_bytes {
                self.sorted.push((leaves, Holder::Memory(bytes)));
                continue;
            }
            let (writer, reader) = match &mut self.spill {
                Some(spill) => spill,
                none => none.insert((self.scratch)()?),
            };
            self.sorted.push((leaves, Holder::Spilled(reader.clone(), reader.size_bytes())));
            writer.write(&bytes)?;
        }
        Ok(())
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.unsorted.size_bytes() == 0
    }

    /// Writes the run.
    pub fn finish(self, file: Box<dyn WriteFile>) -> Result<WrittenFile> {
        Ok(self.finish_and_compare(file)?.0)
    }

    /// Writes the run, and says whether two of its entries have one key.
    pub fn finish_and_compare(mut self, file: Box<dyn WriteFile>) -> Result<(WrittenFile, bool)> {
        let (mut writer, mut repeats_a_key) = (RunWriter::dense(file), false);
        self.partitions.iter().for_each(|name| _ = writer.partition_number(name));
        let mut write = |lot: Lot| -> Result<()> {
            for number in 0..lot.leaves.last_keys.len() {
                let leaf = Page::parse(&lot.bytes[lot.leaves.extent(number..number + 1)])?;
                repeats_a_key |= lot.repeats_a_key || writer.ends_with(leaf.key(0));
                writer.push_leaf(&leaf)?;
            }
            Ok(())
        };
        if self.sorted.is_empty() && self.sorting.is_empty() {
            write(self.unsorted.sort())?;
        } else {
            self.start_sorting()?;
            self.keep_sorted(0)?;
            let (pages, in_flight) = (self.lot_bytes() / FULL_BYTES, self.lots_in_flight());
            let lots = Arc::new(Lots(self.sorted));
            let (cuts, mut sorting) = (lots.cuts(pages), VecDeque::new());
            for (after, through) in
                [None].into_iter().chain(cuts.iter().copied().map(Some)).zip(cuts.clone())
            {
                let lots = lots.clone();
                sorting.push_back(
                    self.pool.spawn(move || lots.gather(after, through).map(Unsorted::sort)),
                );
                let is_full = sorting.len() >= in_flight;
                sorting.pop_front_if(|_| is_full).map_or(Ok(()), |task| write(task.wait()?))?;
            }
            sorting.into_iter().try_for_each(|task| write(task.wait()?))?;
        }
        Ok((writer.finish()?, repeats_a_key))
    }
}

/// A lot's number and a page's. Entries with one key are ordered by it, so that even they can be cut.
type Place = (usize, usize);

struct Lots(Vec<(Leaves, Holder)>);

impl Lots {
    /// The place of a page's last entry in the order of all entries.
    fn end_of(&self, (lot, page): Place) -> (&[u8], Place) {
        (self.0[lot].0.last_keys.get(page), (lot, page))
    }

    /// The pages whose last entries end the ranges, each of about `page_count` pages.
    fn cuts(&self, page_count: usize) -> Vec<Place> {
        let places = self.0.iter().enumerate().flat_map(|(lot, (leaves, _))| {
            (0..leaves.last_keys.len()).map(move |page| (lot, page))
        });
        let places: Vec<Place> = places.collect();
        let (numbers, _) = order(places.len(), |number| self.end_of(places[number as usize]).0);
        numbers.chunks(page_count).map(|range| places[range[range.len() - 1] as usize]).collect()
    }

    /// The pages of a lot that end at or before `cut`.
    fn pages_through(&self, lot: usize, cut: Place) -> usize {
        let (mut low, mut high) = (0, self.0[lot].0.last_keys.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.end_of((lot, middle)) <= self.end_of(cut) {
                low = middle + 1
            } else {
                high = middle
            }
        }
        low
    }

    fn read(&self, lot: usize, bytes: Range<usize>) -> Result<Cow<'_, [u8]>> {
        match &self.0[lot].1 {
            Holder::Memory(all) => Ok(all[bytes].into()),
            Holder::Spilled(file, offset) => {
                let mut buffer = vec![0; bytes.len()];
                file.read_at(offset + bytes.start as u64, &mut buffer).map(|()| buffer.into())
            }
        }
    }

    fn gather(&self, after: Option<Place>, through: Place) -> Result<Unsorted> {
        let mut range = Unsorted::default();
        let (low, high) = (after.map(|cut| self.end_of(cut)), self.end_of(through));
        for (lot, (leaves, _)) in self.0.iter().enumerate() {
            let first = after.map_or(0, |cut| self.pages_through(lot, cut));
            let pages = first..leaves.last_keys.len().min(self.pages_through(lot, through) + 1);
            if pages.is_empty() {
                continue;
            }
            let extent = leaves.extent(pages.clone());
            let bytes = self.read(lot, extent.clone())?;
            for page in pages.clone() {
                let Range { start, end } = leaves.extent(page..page + 1);
                let leaf = Page::parse(&bytes[start - extent.start..end - extent.start])?;
                let count_through =
                    |cut: (&[u8], Place)| leaf.partition_point(0, |key| (key, (lot, page)) <= cut);
                let from = low.filter(|_| page == pages.start).map_or(0, count_through);
                let to = if page + 1 == pages.end { count_through(high) } else { leaf.len() };
                (from..to).for_each(|number| range.push_entry(leaf.whole_entry(number)));
            }
        }
        Ok(range)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, StringArray};
    use skep_storage::MemoryFile;
    use skep_types::{BucketField, Error, WriteId};

    use super::*;
    use crate::index::Run;

    fn text_key(n: u64) -> String {
        format!("{:0width$}", n * 7919 % 5003, width = 1 + (n % 4 * 100) as usize)
    }

    fn build(count: u64, memory_bytes: usize) -> (MemoryFile, u32) {
        let scratch: Scratch = Arc::new(|| {
            let file = MemoryFile::default();
            Ok((Box::new(file.clone()), Arc::new(file)))
        });
        let mut builder = RunBuilder::new(memory_bytes, Pool::new(2), scratch);
        for n in 0..count {
            let keys =
                KeyEncoder::new(&[Arc::new(StringArray::from(vec![text_key(n)])) as ArrayRef])
                    .unwrap();
            let row = RowKey { write_id: WriteId(1), bucket: BucketField::new(0, 0), row_id: n };
            builder.extend(&keys, &format!("p={}", n % 3).into(), [(0, row)]).unwrap();
        }
        let file = MemoryFile::default();
        let written = builder.finish(Box::new(file.clone())).unwrap();
        assert_eq!((written.row_count, written.size_bytes), (count, file.size_bytes()));
        (file, written.tail_crc)
    }

    fn entries(file: MemoryFile, tail_crc: u32) -> Result<Vec<(Vec<u8>, String, u64)>> {
        let (mut cursor, mut entries) =
            (Run::open(Arc::new(file), tail_crc)?.seek(&[])?, Vec::new());
        while let Some(key) = cursor.key() {
            let (partition, location) = cursor.location()?;
            entries.push((key.to_vec(), partition.to_string(), location.row.row_id));
            cursor.advance()?;
        }
        Ok(entries)
    }

    #[test]
    fn runs_of_any_height_hold_what_a_sorted_list_does() {
        for (count, memory_bytes) in
            [(0, 1 << 20), (1, 1 << 20), (26, 1), (700, 1), (25_000, 1 << 20), (25_000, 1 << 30)]
        {
            let (file, tail_crc) = build(count, memory_bytes);
            let mut expected: Vec<_> =
                (0..count).map(|n| (text_key(n).into_bytes(), format!("p={}", n % 3), n)).collect();
            expected.sort();
            let mut found = entries(file.clone(), tail_crc).unwrap();
            assert!(found.is_sorted_by_key(|entry| entry.0.clone()));
            found.sort();
            assert_eq!(found, expected);

            let mut cursor = Run::open(Arc::new(file), tail_crc).unwrap().seek(&[]).unwrap();
            for (key, ..) in expected.iter().step_by(37) {
                let just_above = [key, &b"\0"[..]].concat();
                cursor.seek(&just_above).unwrap();
                let next = expected.get(expected.partition_point(|entry| entry.0 < just_above));
                assert_eq!(cursor.key(), next.map(|entry| &entry.0[..]));
            }
        }
    }

    #[test]
    fn a_repeated_key_is_noticed_wherever_the_lots_are_cut() {
        let scratch: Scratch = Arc::new(|| {
            let file = MemoryFile::default();
            Ok((Box::new(file.clone()), Arc::new(file)))
        });
        let repeats = |keys: Vec<i64>| {
            let mut builder = RunBuilder::new(64 << 10, Pool::new(1), scratch.clone());
            let row = RowKey { write_id: WriteId(1), bucket: BucketField::new(0, 0), row_id: 0 };
            let rows = (0..keys.len()).map(|number| (number, row));
            let count = keys.len() as u64;
            let keys = KeyEncoder::new(&[Arc::new(Int64Array::from(keys)) as ArrayRef]).unwrap();
            builder.extend(&keys, &"".into(), rows).unwrap();
            let (written, repeats) =
                builder.finish_and_compare(Box::new(MemoryFile::default())).unwrap();
            assert_eq!(written.row_count, count);
            repeats
        };
        let distinct = || (0..701).map(|n| n * 389 % 701);
        assert!(!repeats(distinct().collect()));
        assert!((0..701).all(|again| repeats(distinct().chain([again]).collect())));
        assert!(repeats(vec![7; 5000]));
    }

    #[test]
    fn any_flipped_byte_is_noticed() {
        let (file, tail_crc) = build(40, 1 << 20);
        for position in 0..file.size_bytes() as usize {
            let mut bytes = file.read_all().unwrap();
            bytes[position] ^= 0x10;
            assert!(matches!(
                entries(MemoryFile::new("run", bytes), tail_crc),
                Err(Error::Corruption(_))
            ));
        }
    }
}

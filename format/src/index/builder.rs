//! Builds a dense run from keys in any order, in bounded memory.

use std::collections::HashMap;
use std::sync::Arc;

use skep_storage::{ReadFile, WriteFile};
use skep_types::{Result, RowKey};

use super::key::check_length;
use super::{KeyEncoder, KeyList, Location, Run, RunWriter, merge_runs};
use crate::orc::WrittenFile;
use crate::{Pool, Task};

/// Makes a temporary file, as a handle to write it and one to read it afterwards.
type Scratch = Arc<dyn Fn() -> Result<(Box<dyn WriteFile>, Arc<dyn ReadFile>)> + Send + Sync>;

#[derive(Default)]
struct Unsorted {
    keys: KeyList,
    rows: Vec<(u32, RowKey)>,
    partitions: Vec<Arc<str>>,
    partition_numbers: HashMap<Arc<str>, u32>,
}

impl Unsorted {
    fn write(self, file: Box<dyn WriteFile>) -> Result<WrittenFile> {
        let mut writer = RunWriter::dense(file);
        let numbers: Vec<u32> =
            self.partitions.iter().map(|name| writer.partition_number(name)).collect();
        for entry in self.keys.order() {
            let (partition, row) = self.rows[entry as usize];
            writer.push(
                self.keys.get(entry as usize),
                Location { partition: numbers[partition as usize], row, row_count: 1 },
            )?;
        }
        writer.finish()
    }
}

/// Collects entries. When they outgrow their memory, the pool sorts them into a temporary run while
/// the next ones arrive.
pub struct RunBuilder {
    unsorted: Unsorted,
    sorting: Option<Task<Result<Arc<Run>>>>,
    sorted: Vec<Arc<Run>>,
    memory_bytes: usize,
    scratch: Scratch,
    pool: Pool,
}

impl RunBuilder {
    /// A builder that holds about `memory_bytes`, and gets its temporary files from `scratch`.
    pub fn new(memory_bytes: usize, pool: Pool, scratch: Scratch) -> Self {
        Self {
            unsorted: Unsorted::default(),
            sorting: None,
            sorted: Vec::new(),
            memory_bytes,
            scratch,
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
        let Unsorted { keys: list, rows: stored, partitions, partition_numbers } =
            &mut self.unsorted;
        let partition = *partition_numbers.entry(partition.clone()).or_insert_with(|| {
            partitions.push(partition.clone());
            partitions.len() as u32 - 1
        });
        for (row, key) in rows.into_iter().filter(|(row, _)| keys.has_key(*row)) {
            list.push_row(keys, row);
            check_length(list.get(list.len() - 1))?;
            stored.push((partition, key));
        }
        // Sorting takes about as much again, and one lot is sorted while the next is collected.
        if list.memory_bytes() + size_of_val(&stored[..]) > self.memory_bytes / 3 {
            self.spill()?;
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.wait_for_sorting()?;
        let (unsorted, scratch) = (std::mem::take(&mut self.unsorted), self.scratch.clone());
        self.sorting = Some(self.pool.spawn(move || {
            let (writer, reader) = scratch()?;
            Run::open(reader, unsorted.write(writer)?.tail_crc)
        }));
        Ok(())
    }

    fn wait_for_sorting(&mut self) -> Result<()> {
        self.sorted.extend(self.sorting.take().map(Task::wait).transpose()?);
        Ok(())
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.unsorted.rows.is_empty() && self.sorting.is_none()
    }

    /// Writes the run.
    pub fn finish(mut self, file: Box<dyn WriteFile>) -> Result<WrittenFile> {
        if self.sorting.is_none() {
            return self.unsorted.write(file);
        }
        self.spill()?;
        self.wait_for_sorting()?;
        merge_runs(&self.sorted, file, |_, _| Ok(true))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringArray};
    use skep_storage::MemoryFile;
    use skep_types::{BucketField, Error, WriteId};

    use super::*;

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
            [(0, 1 << 20), (1, 1 << 20), (26, 1 << 20), (700, 1 << 20), (25_000, 1 << 20)]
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

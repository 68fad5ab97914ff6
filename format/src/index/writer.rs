//! Writes a run from entries that are in order, and merges runs.

use std::collections::HashMap;
use std::sync::Arc;

use skep_storage::WriteFile;
use skep_types::Result;

use super::key::check_length;
use super::page::{Page, PageBuilder, damaged};
use super::{Cursor, Location, Run, Trailer};
use crate::orc::WrittenFile;

const BUFFER_BYTES: usize = 1 << 20;

/// Writes the pages of a run bottom up, holding one of each level. The file ends with the trailer,
/// the trailer's length (u32) and the trailer's CRC32.
pub struct RunWriter {
    file: Box<dyn WriteFile>,
    buffer: Vec<u8>,
    flushed_bytes: u64,
    /// The leaf first.
    levels: Vec<PageBuilder>,
    trailer: Trailer,
    partition_numbers: HashMap<Arc<str>, u32>,
    entry_count: u64,
}

impl RunWriter {
    /// A dense run.
    pub fn dense(file: Box<dyn WriteFile>) -> Self {
        Self {
            file,
            buffer: Vec::new(),
            flushed_bytes: 0,
            levels: vec![PageBuilder::default()],
            trailer: Trailer::default(),
            partition_numbers: HashMap::new(),
            entry_count: 0,
        }
    }

    /// A sparse run, whose first row has `first_key`.
    pub fn sparse(file: Box<dyn WriteFile>, first_key: Vec<u8>) -> Self {
        Self {
            trailer: Trailer { sparse: true, first_key, ..Trailer::default() },
            ..Self::dense(file)
        }
    }

    /// The number by which a [`Location`] in this run names a partition.
    pub fn partition_number(&mut self, name: &Arc<str>) -> u32 {
        *self.partition_numbers.entry(name.clone()).or_insert_with(|| {
            self.trailer.partitions.push(name.clone());
            self.trailer.partitions.len() as u32 - 1
        })
    }

    /// The key of the last entry.
    pub fn last_key(&self) -> &[u8] {
        &self.trailer.last_key
    }

    /// Appends an entry, whose key is not below the last one.
    pub fn push(&mut self, key: &[u8], location: Location) -> Result<()> {
        debug_assert!(self.last_key() <= key);
        check_length(key)?;
        if self.entry_count == 0 && !self.trailer.sparse {
            self.trailer.first_key = key.to_vec();
        }
        key.clone_into(&mut self.trailer.last_key);
        self.entry_count += 1;
        self.levels[0].push(key, &location)?;
        self.close_full_pages(0)
    }

    /// Whether the last entry has `key`.
    pub(super) fn ends_with(&self, key: &[u8]) -> bool {
        self.entry_count > 0 && self.last_key() == key
    }

    /// Appends a whole leaf to a dense run that has only been given whole leaves.
    pub(super) fn push_leaf(&mut self, leaf: &Page<&[u8]>) -> Result<()> {
        debug_assert!(self.levels[0].len() == 0 && self.last_key() <= leaf.key(0));
        if self.entry_count == 0 {
            self.trailer.first_key = leaf.key(0).to_vec();
        }
        leaf.key(leaf.len() - 1).clone_into(&mut self.trailer.last_key);
        self.entry_count += leaf.len() as u64;
        let start = self.buffer.len();
        self.buffer.extend_from_slice(leaf.bytes());
        self.list_page(0, start)?;
        self.close_full_pages(1)
    }

    fn close_full_pages(&mut self, mut level: usize) -> Result<()> {
        while self.levels[level].is_full() {
            self.close_page(level)?;
            level += 1;
        }
        Ok(())
    }

    fn close_page(&mut self, level: usize) -> Result<()> {
        let start = self.buffer.len();
        self.levels[level].finish_into(&mut self.buffer);
        self.list_page(level, start)
    }

    /// Lists the page that ends the buffer, whose last key is the run's, in the level above.
    fn list_page(&mut self, level: usize, start: usize) -> Result<()> {
        self.trailer.root = (self.flushed_bytes + start as u64, (self.buffer.len() - start) as u32);
        let mut pages_crc = crc32fast::Hasher::new_with_initial(self.trailer.pages_crc);
        pages_crc.update(&self.buffer[self.buffer.len() - 4..]);
        self.trailer.pages_crc = pages_crc.finalize();
        self.trailer.height = level as u8;
        if self.levels.len() == level + 1 {
            self.levels.push(PageBuilder::default());
        }
        self.levels[level + 1].push(&self.trailer.last_key, &self.trailer.root)?;
        if self.buffer.len() >= BUFFER_BYTES {
            self.file.write(&self.buffer)?;
            self.flushed_bytes += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Writes the rest and syncs the file. Its `row_count` is the number of entries.
    pub fn finish(mut self) -> Result<WrittenFile> {
        // A top level with a single entry names the root, which is the last page that was closed.
        let mut level = 0;
        while level + 1 < self.levels.len() || self.levels[level].len() > usize::from(level > 0) {
            if self.levels[level].len() > 0 {
                self.close_page(level)?;
            }
            level += 1;
        }
        let trailer = postcard::to_extend(&self.trailer, Vec::new()).map_err(damaged)?;
        let tail_crc = crc32fast::hash(&trailer);
        self.buffer.extend_from_slice(&trailer);
        self.buffer.extend([trailer.len() as u32, tail_crc].into_iter().flat_map(u32::to_le_bytes));
        self.file.write(&self.buffer)?;
        self.file.finish()?;
        Ok(WrittenFile {
            size_bytes: self.flushed_bytes + self.buffer.len() as u64,
            row_count: self.entry_count,
            tail_crc,
        })
    }
}

/// Writes the entries of `runs` that `keep` accepts, given a partition and a location, as one run.
///
/// The runs are all dense; or they are all sparse, and no two overlap.
pub fn merge_runs(
    runs: &[Arc<Run>],
    file: Box<dyn WriteFile>,
    mut keep: impl FnMut(&Arc<str>, Location) -> Result<bool>,
) -> Result<WrittenFile> {
    let mut writer =
        match runs.iter().filter(|run| run.is_sparse()).map(|run| run.first_key()).min() {
            Some(first_key) => RunWriter::sparse(file, first_key.to_vec()),
            None => RunWriter::dense(file),
        };
    // Each input, with the new number of each of its partitions. The least key is last.
    let mut inputs: Vec<(Cursor, Vec<Option<u32>>)> = Vec::new();
    for run in runs {
        let cursor = run.seek(&[])?;
        if cursor.key().is_some() {
            inputs.push((cursor, vec![None; run.partitions().len()]));
        }
    }
    inputs.sort_by(|(a, _), (b, _)| b.key().cmp(&a.key()));
    while let Some((cursor, numbers)) = inputs.last_mut() {
        let (partition, location) = cursor.location()?;
        if keep(partition, location)? {
            let partition = *numbers[location.partition as usize]
                .get_or_insert_with(|| writer.partition_number(partition));
            writer.push(cursor.key().unwrap_or_default(), Location { partition, ..location })?;
        }
        cursor.advance()?;
        if cursor.key().is_none() {
            inputs.pop();
        } else if let Some(((moved, _), others)) = inputs.split_last() {
            let key = moved.key();
            let place = others.partition_point(|(other, _)| other.key() >= key);
            inputs[place..].rotate_right(1);
        }
    }
    writer.finish()
}

//! Finds keys in a run.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use skep_storage::ReadFile;
use skep_types::{Result, checksum};

use super::page::{Page, damaged};
use super::{Location, Trailer};

/// A run up to this size keeps its leaves in memory. A larger one keeps only the pages above them,
/// which are about a hundredth of it.
const CACHED_RUN_BYTES: u64 = 1 << 20;
const MAX_HEIGHT: u8 = 48;

/// An open run.
pub struct Run {
    file: Arc<dyn ReadFile>,
    trailer: Trailer,
    pages: Mutex<HashMap<u64, Arc<Page>, foldhash::fast::RandomState>>,
}

impl Run {
    /// Opens a run whose writer gave this `tail_crc`.
    pub fn open(file: Arc<dyn ReadFile>, tail_crc: u32) -> Result<Arc<Self>> {
        let read_trailer = || {
            let end = file.size_bytes().checked_sub(8).ok_or_else(|| damaged("it is cut short"))?;
            let mut words = [[0; 4]; 2];
            file.read_at(end, words.as_flattened_mut())?;
            let [length, stored_crc] = words.map(u32::from_le_bytes);
            let start =
                end.checked_sub(length.into()).filter(|_| checksum::agrees(stored_crc, tail_crc));
            let start = start.ok_or_else(|| damaged("its end is not the one that was written"))?;
            let mut bytes = vec![0; length as usize];
            file.read_at(start, &mut bytes)?;
            let trailer = postcard::from_bytes::<Trailer>(&bytes).ok();
            let sound = |trailer: &Trailer| {
                checksum::agrees(checksum::hash(&bytes), tail_crc) && trailer.height <= MAX_HEIGHT
            };
            trailer.filter(sound).ok_or_else(|| damaged("its trailer's checksum does not match"))
        };
        let trailer = read_trailer().map_err(|error| error.at(file.path().display()))?;
        Ok(Arc::new(Self { file, trailer, pages: Mutex::default() }))
    }

    /// Whether each entry stands for a block of rows.
    pub fn is_sparse(&self) -> bool {
        self.trailer.sparse
    }

    /// The least key of any row.
    pub fn first_key(&self) -> &[u8] {
        &self.trailer.first_key
    }

    /// The greatest key of any row.
    pub fn last_key(&self) -> &[u8] {
        &self.trailer.last_key
    }

    /// Whether some key lies within the range of both runs.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.first_key() <= other.last_key() && other.first_key() <= self.last_key()
    }

    /// Its length.
    pub fn size_bytes(&self) -> u64 {
        self.file.size_bytes()
    }

    /// About how much memory the pages that it keeps take.
    pub fn memory_bytes(&self) -> usize {
        const PAGE_BYTES: usize = 4200;
        self.pages.lock().len() * PAGE_BYTES
    }

    /// The partitions that its locations number.
    pub fn partitions(&self) -> &[Arc<str>] {
        &self.trailer.partitions
    }

    /// A cursor at the first entry whose key is not below `key`.
    pub fn seek(self: &Arc<Self>, key: &[u8]) -> Result<Cursor> {
        let mut cursor = Cursor { run: self.clone(), path: Vec::new() };
        if self.trailer.root.1 > 0 {
            cursor.path.push((self.page(self.trailer.root, self.trailer.height == 0)?, 0));
            cursor.seek(key)?;
        }
        Ok(cursor)
    }

    /// Checks that it has just the pages that were written, with keys in order. Counts its entries.
    pub fn verify(&self) -> Result<u64> {
        let Trailer { root, height, pages_crc, first_key, last_key, .. } = &self.trailer;
        let mut seen = Seen { key: first_key.clone(), ..Seen::default() };
        if root.1 > 0 {
            self.verify_page(*root, *height, &mut seen)?;
        }
        match checksum::agrees(seen.crcs.finalize(), *pages_crc) {
            true if seen.entry_count == 0 || seen.key == *last_key => Ok(seen.entry_count),
            _ => Err(damaged("its pages are not the ones that were written")),
        }
    }

    fn verify_page(&self, extent: (u64, u32), height: u8, seen: &mut Seen) -> Result<()> {
        let page = self.page(extent, height == 0)?;
        for entry in 0..page.len() {
            let is_in_order = match height.checked_sub(1) {
                Some(below) => {
                    self.verify_page(page.value(entry)?, below, seen)?;
                    page.key(entry) == seen.key
                }
                None => {
                    self.locate(&page, entry)?;
                    seen.entry_count += 1;
                    page.key(entry) >= &seen.key[..]
                }
            };
            if !is_in_order {
                return Err(damaged("its keys are out of order"));
            }
            page.key(entry).clone_into(&mut seen.key);
        }
        // Each page follows those below it.
        if extent.0 != seen.end {
            return Err(damaged("a page is out of place"));
        }
        seen.end += u64::from(extent.1);
        seen.crcs.update(page.crc());
        Ok(())
    }

    fn locate(&self, leaf: &Page, entry: usize) -> Result<(&Arc<str>, Location)> {
        let location: Location = leaf.value(entry)?;
        let partition = self.partitions().get(location.partition as usize);
        Ok((partition.ok_or_else(|| damaged("an entry names no partition"))?, location))
    }

    fn page(&self, (offset, length): (u64, u32), is_leaf: bool) -> Result<Arc<Page>> {
        let cached = !is_leaf || self.size_bytes() <= CACHED_RUN_BYTES;
        if let Some(page) = cached.then(|| self.pages.lock().get(&offset).cloned()).flatten() {
            return Ok(page);
        }
        if offset.saturating_add(length.into()) > self.size_bytes() {
            return Err(damaged("a page lies past its end").at(self.file.path().display()));
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_at(offset, &mut bytes)?;
        let page =
            Arc::new(Page::parse(bytes).map_err(|error| error.at(self.file.path().display()))?);
        if cached {
            self.pages.lock().insert(offset, page.clone());
        }
        Ok(page)
    }
}

/// The pages that [`Run::verify`] has passed.
#[derive(Default)]
struct Seen {
    end: u64,
    crcs: crc32fast::Hasher,
    key: Vec<u8>,
    entry_count: u64,
}

/// A position in a run, which only moves forward. Ascending seeks read each page once.
pub struct Cursor {
    run: Arc<Run>,
    /// The page and entry at each level, from the root down. Empty at the end of the run.
    path: Vec<(Arc<Page>, usize)>,
}

impl Cursor {
    /// The key of the entry, or `None` at the end.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.path.last().map(|(leaf, entry)| leaf.key(*entry))
    }

    /// The partition and location of the entry.
    pub fn location(&self) -> Result<(&Arc<str>, Location)> {
        let (leaf, entry) = self.path.last().ok_or_else(|| damaged("it ends too soon"))?;
        self.run.locate(leaf, *entry)
    }

    /// Moves to the next entry.
    pub fn advance(&mut self) -> Result<()> {
        self.settle(|_, entry| entry + 1, &[])
    }

    /// Moves on to the first entry whose key is not below `key`.
    pub fn seek(&mut self, key: &[u8]) -> Result<()> {
        self.settle(
            |page, entry| if page.key(entry) >= key { entry } else { page.seek(entry + 1, key) },
            key,
        )
    }

    /// Climbs until `step` finds an entry within its page, then descends towards `key`.
    #[inline]
    fn settle(&mut self, step: impl Fn(&Page, usize) -> usize, key: &[u8]) -> Result<()> {
        while let Some((page, entry)) = self.path.last_mut() {
            *entry = step(page, *entry);
            if *entry < page.len() {
                break;
            }
            self.path.pop();
        }
        let height = usize::from(self.run.trailer.height);
        while let Some((page, entry)) = self.path.last().filter(|_| self.path.len() <= height) {
            let child = self.run.page(page.value(*entry)?, self.path.len() == height)?;
            let entry = child.seek(0, key);
            if entry == child.len() {
                return Err(damaged("a page lacks the key that its parent lists"));
            }
            self.path.push((child, entry));
        }
        Ok(())
    }
}

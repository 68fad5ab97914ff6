//! Says which values of a stream to keep, and gathers them.
//!
//! A read is a list of spans. Each column turns the spans of its rows into the spans of its values,
//! and of its children, so that what is not wanted is passed over at every level.

use std::cell::Cell;

use bytemuck::Pod;
use skep_types::{Error, Result};

use super::container::Container;
use crate::orc::bits::Bits;
use crate::orc::kernels::compact;
use crate::{ALWAYS_PLAUSIBLE_BYTES, plausible_bytes};

/// The values that are decoded at once when only some are kept. They stay in the CPU's first cache.
pub const BLOCK_VALUES: usize = 2048;

#[derive(Clone, Debug)]
pub enum Keep {
    All,
    None,
    /// A bit for each value.
    Some(Bits),
}

/// The next `len` values, after going to the start of a row group if `seek` names one.
#[derive(Clone, Debug)]
pub struct Span {
    pub seek: Option<usize>,
    pub len: usize,
    pub keep: Keep,
}

impl Span {
    pub fn all(len: usize) -> Self {
        Self { seek: None, len, keep: Keep::All }
    }

    pub fn kept(&self) -> usize {
        match &self.keep {
            Keep::All => self.len,
            Keep::None => 0,
            Keep::Some(mask) => mask.count_ones(),
        }
    }
}

pub fn kept(spans: &[Span]) -> usize {
    spans.iter().map(Span::kept).fold(0, usize::saturating_add)
}

/// Adds a span, as part of the last one if it can be.
pub fn push_span(spans: &mut Vec<Span>, span: Span) {
    match (spans.last_mut(), &span) {
        (_, Span { seek: None, len: 0, .. }) => {}
        (Some(Span { len, keep: Keep::All, .. }), Span { seek: None, keep: Keep::All, .. })
        | (Some(Span { len, keep: Keep::None, .. }), Span { seek: None, keep: Keep::None, .. }) => {
            *len = len.saturating_add(span.len);
        }
        _ => spans.push(span),
    }
}

/// A stream of values.
pub trait Source {
    type Value: Pod;

    fn seek(&mut self, group: usize) -> Result<()>;

    /// Appends exactly `count` values.
    fn read(&mut self, count: usize, out: &mut Vec<Self::Value>) -> Result<()>;

    fn skip(&mut self, count: usize) -> Result<()>;

    /// Passes a value for each bit, and appends those whose bit is set.
    fn read_some(&mut self, mask: &Bits, out: &mut Vec<Self::Value>) -> Result<()> {
        read_and_compact(self, mask, out)
    }

    /// The values that `spans` keep.
    fn gather(&mut self, spans: &[Span]) -> Result<Vec<Self::Value>> {
        let mut out = with_capacity(kept(spans))?;
        for span in spans {
            if let Some(group) = span.seek {
                self.seek(group)?;
            }
            match &span.keep {
                Keep::All => self.read(span.len, &mut out)?,
                Keep::None => self.skip(span.len)?,
                Keep::Some(mask) => self.read_some(mask, &mut out)?,
            }
        }
        Ok(out)
    }
}

/// Decodes through short gaps, and skips those that may hold a whole run.
pub fn read_and_compact<S: Source + ?Sized>(
    source: &mut S,
    mask: &Bits,
    out: &mut Vec<S::Value>,
) -> Result<()> {
    const MIN_GAP_WORDS: usize = 8;
    let (mut words, mut left) = (mask.words(), mask.len());
    let mut block = Vec::with_capacity(left.min(BLOCK_VALUES));
    while !words.is_empty() {
        let gap = words.iter().take_while(|word| **word == 0).count();
        let is_gap = gap >= MIN_GAP_WORDS || gap == words.len();
        let last_kept = words.iter().take(BLOCK_VALUES / 64).rposition(|word| *word != 0);
        let (passed, rest) =
            words.split_at(last_kept.filter(|_| !is_gap).map_or(gap, |last| last + 1));
        let count = left.min(64 * passed.len());
        if is_gap {
            source.skip(count)?;
        } else {
            block.clear();
            source.read(count, &mut block)?;
            compact(&block, passed, out);
        }
        (words, left) = (rest, left - count);
    }
    Ok(())
}

/// Room for as many values as a file claims to have.
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| too_large())?;
    Ok(values)
}

/// The only `InvalidInput` that decoding gives. The split answers it with fewer rows.
pub fn too_large() -> Error {
    Error::invalid("a row expands to more than can be held, so the file may be damaged")
}

/// The bytes that the columns of a batch may still take.
pub struct Budget(Cell<usize>);

impl Budget {
    pub fn for_batch() -> Self {
        Self(ALWAYS_PLAUSIBLE_BYTES.into())
    }

    /// For what cannot be cut smaller: one row, or a dictionary. Skep reads back whatever it wrote,
    /// but another writer's small file that expands to gigabytes is taken for a bomb.
    pub fn for_whole(container: &Container) -> Self {
        Self(if container.is_own() { usize::MAX } else { plausible_bytes(&*container.file) }.into())
    }

    /// The most bytes or elements that one array can have, as Arrow's offsets have 32 bits.
    pub fn left(&self) -> usize {
        self.0.get().min(i32::MAX as usize)
    }

    /// Takes the room for an array of `count` values.
    pub fn spend(&self, count: usize, value_bytes: usize) -> Result<()> {
        let left = self.0.get().checked_sub(count.saturating_mul(value_bytes));
        self.0.set(left.filter(|_| count <= i32::MAX as usize).ok_or_else(too_large)?);
        Ok(())
    }
}

//! Says which values of a stream to keep, and gathers them.
//!
//! A read is a list of spans. Each column turns the spans of its rows into the spans of its values,
//! and of its children, so that what is not wanted is passed over at every level.

use bytemuck::Pod;
use skep_types::{Error, Result};

use crate::orc::bits::Bits;
use crate::orc::kernels::compact;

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
    spans.iter().map(Span::kept).sum()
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

    /// The values that `spans` keep.
    fn gather(&mut self, spans: &[Span]) -> Result<Vec<Self::Value>> {
        let mut out = with_capacity(kept(spans))?;
        let mut block = Vec::new();
        for span in spans {
            if let Some(group) = span.seek {
                self.seek(group)?;
            }
            let mut words = match &span.keep {
                Keep::All => self.read(span.len, &mut out).map(|()| &[][..])?,
                Keep::None => self.skip(span.len).map(|()| &[][..])?,
                Keep::Some(mask) => mask.words(),
            };
            let mut left = span.len;
            while !words.is_empty() {
                // Decode through short gaps, and skip those that may hold a whole run.
                let gap = words.iter().take_while(|word| **word == 0).count();
                let is_gap = gap >= 8 || gap == words.len();
                let block_words = &words[..words.len().min(BLOCK_VALUES / 64)];
                let last_kept = block_words.iter().rposition(|word| *word != 0);
                let (mask, rest) =
                    words.split_at(last_kept.filter(|_| !is_gap).map_or(gap, |last| last + 1));
                let count = left.min(64 * mask.len());
                if is_gap {
                    self.skip(count)?;
                } else {
                    block.clear();
                    self.read(count, &mut block)?;
                    compact(&block, mask, &mut out);
                }
                (words, left) = (rest, left - count);
            }
        }
        Ok(out)
    }
}

/// Room for as many values as a file claims to have.
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(count).map_err(|_| too_large())?;
    Ok(values)
}

/// The only `InvalidInput` that decoding gives. The split answers it with fewer rows.
pub fn too_large() -> Error {
    Error::invalid("a value is too large to hold, so the file may be damaged")
}

/// The most bytes, and the most list elements, in one column of a batch.
#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: usize,
    pub elements: usize,
}

impl Limits {
    pub const BATCH: Self = Self { bytes: 1 << 28, elements: 1 << 24 };
    /// A batch of one row may have all that Arrow's offsets can reach.
    pub const ROW: Self = Self { bytes: i32::MAX as usize, elements: i32::MAX as usize };
}

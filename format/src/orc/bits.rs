//! Growable bit vectors in Arrow's order, for validity and for selections.

use std::ops::Range;

use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::util::bit_iterator::BitSliceIterator;

use super::kernels::{deposit_bits, extend_with, extract_bits, vectorized};

/// Invariant: there are just enough words, and the bits past `len` are zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Bits {
    words: Vec<u64>,
    len: usize,
}

fn low_bits(count: usize) -> u64 {
    u64::MAX.unbounded_shr(64 - count as u32)
}

impl Bits {
    /// A bit for each flag, which is 0 or 1.
    pub fn from_flags(flags: &[i32]) -> Self {
        let word = |flags: &[i32]| {
            flags.iter().enumerate().fold(0, |word, (place, flag)| word | (*flag as u64) << place)
        };
        let (whole, rest) = flags.as_chunks::<64>();
        let mut words = Vec::with_capacity(whole.len() + 1);
        vectorized(
            #[inline(always)]
            || {
                extend_with(
                    &mut words,
                    whole.iter(),
                    #[inline(always)]
                    |flags| word(flags),
                )
            },
        );
        let mut bits = Self { words, len: 64 * whole.len() };
        bits.push(word(rest), rest.len());
        bits
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn get(&self, index: usize) -> bool {
        self.words[index / 64] >> (index % 64) & 1 == 1
    }

    pub fn count_ones(&self) -> usize {
        vectorized(
            #[inline(always)]
            || self.words.iter().fold(0, |ones, word| ones + word.count_ones() as usize),
        )
    }

    /// Appends the low `count` bits of `word`.
    #[inline]
    pub fn push(&mut self, word: u64, count: usize) {
        let (word, used) = (word & low_bits(count), self.len % 64);
        self.len += count;
        if used > 0
            && let Some(last) = self.words.last_mut()
        {
            *last |= word << used;
        }
        if self.words.len() * 64 < self.len {
            self.words.push(word >> ((64 - used) % 64));
        }
    }

    pub fn push_repeated(&mut self, bit: bool, count: usize) {
        let word = if bit { u64::MAX } else { 0 };
        let to_boundary = count.min(self.len.wrapping_neg() % 64);
        self.push(word, to_boundary);
        let rest = count - to_boundary;
        self.words.resize(self.words.len() + rest / 64, word);
        self.len += rest / 64 * 64;
        self.push(word, rest % 64);
    }

    /// Inverts the bits in `range`.
    pub fn flip(&mut self, Range { mut start, end }: Range<usize>) {
        while start < end {
            let count = (end - start).min(64 - start % 64);
            self.words[start / 64] ^= low_bits(count) << (start % 64);
            start += count;
        }
    }

    pub fn append(&mut self, other: &Self) {
        for (index, word) in other.words.iter().enumerate() {
            self.push(*word, (other.len - index * 64).min(64));
        }
    }

    pub fn append_arrow(&mut self, other: &BooleanBuffer) {
        let chunks = other.bit_chunks();
        chunks.iter().for_each(|word| self.push(word, 64));
        self.push(chunks.remainder_bits(), chunks.remainder_len());
    }

    /// The 64 bits from `offset` on.
    #[inline]
    pub fn word_at(&self, offset: usize) -> u64 {
        let word = |index: usize| u128::from(self.words.get(index).copied().unwrap_or(0));
        ((word(offset / 64) | word(offset / 64 + 1) << 64) >> (offset % 64)) as u64
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let mut slice = Self { words: Vec::with_capacity(range.len().div_ceil(64)), len: 0 };
        for offset in range.clone().step_by(64) {
            slice.push(self.word_at(offset), (range.end - offset).min(64));
        }
        slice
    }

    /// The bits at the places where `mask`, which is as long, is set.
    pub fn extract(&self, mask: &Self) -> Self {
        let mut kept = Self::default();
        for (word, mask) in self.words.iter().zip(&mask.words) {
            kept.push(extract_bits(*word, *mask), mask.count_ones() as usize);
        }
        kept
    }

    /// The inverse of [`extract`](Self::extract), with zeros where `mask` is not set.
    pub fn deposit(&self, mask: &Self) -> Self {
        let mut offset = 0;
        let words = mask.words.iter().map(|mask| {
            let word = deposit_bits(self.word_at(offset), *mask);
            offset += mask.count_ones() as usize;
            word
        });
        Self { words: words.collect(), len: mask.len }
    }

    /// The runs of set bits.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let runs = BitSliceIterator::new(bytemuck::cast_slice(&self.words), 0, self.len);
        runs.map(|(start, end)| start..end)
    }

    /// From the first set bit to the last.
    pub fn extent(&self) -> Option<Range<usize>> {
        let first = self.words.iter().position(|word| *word != 0)?;
        let last = self.words.iter().rposition(|word| *word != 0)?;
        let start = first * 64 + self.words[first].trailing_zeros() as usize;
        Some(start..last * 64 + 64 - self.words[last].leading_zeros() as usize)
    }
}

impl From<&BooleanBuffer> for Bits {
    fn from(buffer: &BooleanBuffer) -> Self {
        let mut bits = Self { words: Vec::with_capacity(buffer.len().div_ceil(64)), len: 0 };
        bits.append_arrow(buffer);
        bits
    }
}

impl From<Bits> for BooleanBuffer {
    fn from(bits: Bits) -> Self {
        Self::new(Buffer::from_vec(bits.words), 0, bits.len)
    }
}

impl From<Bits> for NullBuffer {
    fn from(valid: Bits) -> Self {
        Self::new(valid.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bits(plain: impl IntoIterator<Item = bool>) -> Bits {
        Bits::from(&plain.into_iter().collect::<BooleanBuffer>())
    }

    proptest! {
        #![proptest_config(skep_types::testing::config(200))]

        #[test]
        fn operations_agree_with_plain_booleans(
            pairs in prop::collection::vec(any::<(bool, bool)>(), 0..300),
            repeats in 0..200_usize,
        ) {
            let (values, mask) = (bits(pairs.iter().map(|p| p.0)), bits(pairs.iter().map(|p| p.1)));
            let kept = values.extract(&mask);
            prop_assert_eq!(&kept, &bits(pairs.iter().filter(|p| p.1).map(|p| p.0)));
            prop_assert_eq!(kept.deposit(&mask), bits(pairs.iter().map(|p| p.0 && p.1)));

            let mut joined = values.clone();
            joined.push_repeated(true, repeats);
            joined.append(&mask);
            prop_assert_eq!(joined.count_ones(), values.count_ones() + repeats + mask.count_ones());
            prop_assert_eq!(joined.slice(values.len() + repeats..joined.len()), mask);
        }
    }
}

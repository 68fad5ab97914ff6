//! Encodes runs of integers (version 2) and of bytes.
//!
//! Integer runs are as long as they can be and have one width, which is what decodes fastest.
//! PATCHED_BASE serves only to subtract a base, so its one patch is empty.

use crate::orc::kernels::{Lane, pack, pack_wide, push_varint, vectorized};
use crate::orc::runs::{MAX_RUN, code_for, form, width_of, zigzag};

/// About how many more bits a run's header has when it holds a base.
const BASE_BITS: usize = 48;

/// Which widths runs may have.
#[derive(Clone, Copy, Debug)]
pub enum Packing {
    Tight,
    /// Whole bytes, or whole values in a byte, in which a codec can see how values are spread.
    Aligned,
}

impl Packing {
    fn code_for(self, bits: u32) -> u8 {
        code_for(match self {
            Self::Tight => bits,
            Self::Aligned => bits.next_power_of_two().min(bits.next_multiple_of(8)),
        })
    }
}

/// Appends `values`, which must not be negative unless `is_signed`.
pub fn write_integers<T: Lane>(
    mut values: &[T],
    is_signed: bool,
    packing: Packing,
    out: &mut Vec<u8>,
) {
    let mut writer = RunWriter { is_signed, packing, out, block: [0; MAX_RUN] };
    vectorized(
        #[inline(always)]
        || {
            while !values.is_empty() {
                values = &values[writer.write_run(&values[..values.len().min(MAX_RUN)])..];
            }
        },
    );
}

struct RunWriter<'a> {
    is_signed: bool,
    packing: Packing,
    out: &'a mut Vec<u8>,
    block: [u32; MAX_RUN],
}

fn bits_of(value: u64) -> u32 {
    64 - value.leading_zeros()
}

#[inline(always)]
fn pairs<T: Lane>(values: &[T]) -> impl ExactSizeIterator<Item = (i64, i64)> {
    values.iter().zip(&values[1..]).map(|(before, after)| ((*before).into(), (*after).into()))
}

impl RunWriter<'_> {
    /// Writes one run from the start of `values`, and gives its length.
    #[inline(always)]
    fn write_run<T: Lane>(&mut self, values: &[T]) -> usize {
        let (count, first) = (values.len(), values[0].into());
        let (mut min, mut max) = (values[0], values[0]);
        for value in values {
            (min, max) = (min.min(*value), max.max(*value));
        }
        let (min, max): (i64, i64) = (min.into(), max.into());
        if min == max {
            return self.write_repeat(first, count);
        }
        let range = max.abs_diff(min);
        let direct = self.packing.code_for(bits_of(self.stored(min) | self.stored(max)));
        let based = self.packing.code_for(bits_of(range));
        let size = |code: u8| count * width_of(code) as usize;
        let is_based =
            bits_of(range | min.unsigned_abs()) <= 56 && size(based) + BASE_BITS < size(direct);

        // A monotonic run has its extremes at its ends.
        let last = values[count - 1].into();
        if count >= 3 && first.abs_diff(last) == range && bits_of(range) < 8 * size_of::<T>() as u32
        {
            let sign = (last - first).signum();
            let step = |(before, after): (i64, i64)| T::wrap(after.wrapping_sub(before));
            let first_step = step((first, values[1].into()));
            let (mut least, mut greatest) = (first_step, first_step);
            for pair in pairs(values) {
                (least, greatest) = (least.min(step(pair)), greatest.max(step(pair)));
            }
            let (least, greatest): (i64, i64) = (least.into(), greatest.into());
            if least == greatest {
                self.write_delta_header(0, count, first, least);
                return count;
            }
            let code = self
                .packing
                .code_for(bits_of(least.unsigned_abs() | greatest.unsigned_abs()).max(2));
            let is_monotonic = least >= 0 || greatest <= 0;
            if is_monotonic && size(code) + BASE_BITS < size(if is_based { based } else { direct })
            {
                // Readers take the direction from the first step, so it must not be zero.
                let repeats = values.iter().take_while(|value| **value == values[0]).count();
                if repeats > 1 {
                    return self.write_repeat(first, repeats - 1);
                }
                self.write_delta_header(code, count, first, first_step.into());
                let magnitudes = pairs(&values[1..]).map(|(before, after)| (after - before) * sign);
                self.write_packed(magnitudes.map(|magnitude| magnitude as u64), code);
                return count;
            }
        }

        let values = values.iter().map(|value| (*value).into());
        if is_based {
            let base_bytes = (bits_of(min.unsigned_abs()) as usize + 1).div_ceil(8);
            let base = min.unsigned_abs() | u64::from(min < 0) << (8 * base_bytes - 1);
            self.write_header(form::PATCHED_BASE, based, count);
            self.out.extend([(base_bytes as u8 - 1) << 5, 1]);
            self.out.extend(&base.to_be_bytes()[8 - base_bytes..]);
            self.write_packed(values.map(|value: i64| value.wrapping_sub(min) as u64), based);
            self.out.push(0);
        } else {
            self.write_header(form::DIRECT, direct, count);
            match self.is_signed {
                true => self.write_packed(values.map(zigzag), direct),
                false => self.write_packed(values.map(|value| value as u64), direct),
            }
        }
        count
    }

    fn stored(&self, value: i64) -> u64 {
        if self.is_signed { zigzag(value) } else { value as u64 }
    }

    fn write_header(&mut self, form: u8, code: u8, count: usize) {
        let [high, low] = (count as u16 - 1).to_be_bytes();
        self.out.extend([form << 6 | code << 1 | high, low]);
    }

    fn write_delta_header(&mut self, code: u8, count: usize, first: i64, step: i64) {
        self.write_header(form::DELTA, code, count);
        push_varint(self.stored(first), self.out);
        push_varint(zigzag(step), self.out);
    }

    fn write_repeat(&mut self, value: i64, count: usize) -> usize {
        let stored = self.stored(value);
        let bytes = bits_of(stored | 1).div_ceil(8) as usize;
        match count {
            ..3 => {
                let code = code_for(bits_of(stored));
                self.write_header(form::DIRECT, code, count);
                pack_wide(std::iter::repeat_n(stored, count), width_of(code), self.out);
            }
            3..=10 => {
                self.out.push(form::SHORT_REPEAT << 6 | (bytes as u8 - 1) << 3 | (count as u8 - 3));
                self.out.extend(&stored.to_be_bytes()[8 - bytes..]);
            }
            _ => self.write_delta_header(0, count, value, 0),
        }
        count
    }

    #[inline(always)]
    fn write_packed(&mut self, values: impl ExactSizeIterator<Item = u64>, code: u8) {
        let width = width_of(code);
        if width > 32 {
            return pack_wide(values, width, self.out);
        }
        let block = &mut self.block[..values.len()];
        for (slot, value) in block.iter_mut().zip(values) {
            *slot = value as u32;
        }
        pack(block, width, self.out);
    }
}

/// Appends `values` in byte RLE. Short repeats stay inside literals, which decode faster.
pub fn write_bytes(mut values: &[u8], out: &mut Vec<u8>) {
    const MAX_LITERALS: usize = 128;
    const MAX_REPEATS: usize = 130;
    let is_repeat = |eight: &[u8; 8]| *eight == [eight[0]; 8];
    while let Some(first) = values.first() {
        let repeats = values.iter().take(MAX_REPEATS).take_while(|value| *value == first).count();
        let count = if repeats >= 3 {
            out.extend([repeats as u8 - 3, *first]);
            repeats
        } else {
            let literals = &values[..values.len().min(MAX_LITERALS)];
            let repeat = literals.as_chunks().0.iter().position(is_repeat);
            let count = repeat.map_or(literals.len(), |eights| eights * 8);
            out.push((count as u8).wrapping_neg());
            out.extend_from_slice(&literals[..count]);
            count
        };
        values = &values[count..];
    }
}

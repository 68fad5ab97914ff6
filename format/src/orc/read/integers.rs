//! Decodes integer runs, of both versions, a whole run at a time.

use skep_types::{Error, Result};

use super::input::Input;
use super::span::Source;
use crate::orc::kernels::{Lane, Then, extend_with, read_varint, running_sum, unpack, vectorized};
use crate::orc::runs::{code_for, form, unzigzag, width_of};

/// No run takes more bytes than this, so one that still does not parse is damaged.
const MAX_RUN_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub struct Format {
    pub is_version_2: bool,
    pub is_signed: bool,
}

pub struct Integers<T> {
    input: Input,
    format: Format,
    /// A run that is used only up to `next`.
    run: Vec<T>,
    next: usize,
}

/// A run whose bytes are all at hand.
struct Run<'a> {
    count: usize,
    size_bytes: usize,
    /// From the run's packed values to the end of the window.
    packed: &'a [u8],
    shape: Shape,
}

enum Shape {
    Steps { first: i64, step: i64 },
    Varints,
    Direct { width: u32 },
    Patched { width: u32, base: i64, patch_count: usize, patch_width: u32, entry_width: u32 },
    Delta { width: u32, first: i64, step: i64 },
}

fn packed_bytes(count: usize, width: u32) -> usize {
    (count * width as usize).div_ceil(8)
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

impl Format {
    fn value(self, stored: u64) -> i64 {
        if self.is_signed { unzigzag(stored) } else { stored as i64 }
    }

    /// `None` if `bytes` end before the run does, or if it is damaged.
    #[inline]
    fn parse(self, bytes: &[u8]) -> Option<Run<'_>> {
        let (count, header_bytes, body_bytes, shape) = match self.is_version_2 {
            true => self.parse_version_2(bytes)?,
            false => self.parse_version_1(bytes)?,
        };
        let size_bytes = header_bytes + body_bytes;
        (size_bytes <= bytes.len()).then(|| Run {
            count,
            size_bytes,
            packed: &bytes[header_bytes..],
            shape,
        })
    }

    fn parse_version_1(self, bytes: &[u8]) -> Option<(usize, usize, usize, Shape)> {
        let control = usize::from(*bytes.first()?);
        if control < 128 {
            let step = (*bytes.get(1)? as i8).into();
            let (first, length) = read_varint(&bytes[2..])?;
            return Some((
                control + 3,
                2 + length,
                0,
                Shape::Steps { first: self.value(first), step },
            ));
        }
        let next = |used: usize, _| Some(used + read_varint(&bytes[1 + used..])?.1);
        Some((256 - control, 1, (control..256).try_fold(0, next)?, Shape::Varints))
    }

    #[inline]
    fn parse_version_2(self, bytes: &[u8]) -> Option<(usize, usize, usize, Shape)> {
        let [first, second] = *bytes.first_chunk()?;
        let (code, count) =
            (first >> 1 & 31, (usize::from(first & 1) << 8 | usize::from(second)) + 1);
        let width = width_of(code);
        Some(match first >> 6 {
            form::SHORT_REPEAT => {
                let end = 2 + usize::from(first >> 3);
                let shape =
                    Shape::Steps { first: self.value(big_endian(bytes.get(1..end)?)), step: 0 };
                (usize::from(first & 7) + 3, end, 0, shape)
            }
            form::DIRECT => (count, 2, packed_bytes(count, width), Shape::Direct { width }),
            form::PATCHED_BASE => {
                let [_, _, third, fourth] = *bytes.first_chunk()?;
                let base_bytes = usize::from(third >> 5) + 1;
                let (base, sign) =
                    (big_endian(bytes.get(4..4 + base_bytes)?), 1 << (8 * base_bytes - 1));
                let base = if base & sign == 0 { base as i64 } else { -((base ^ sign) as i64) };
                let (patch_width, patch_count) = (width_of(third), usize::from(fourth & 31));
                let entry_bits = patch_width + u32::from(fourth >> 5) + 1;
                let entry_width = (entry_bits <= 64).then(|| width_of(code_for(entry_bits)))?;
                let body_bytes =
                    packed_bytes(count, width) + packed_bytes(patch_count, entry_width);
                let shape = Shape::Patched { width, base, patch_count, patch_width, entry_width };
                (count, 4 + base_bytes, body_bytes, shape)
            }
            _ => {
                let (first, first_bytes) = read_varint(&bytes[2..])?;
                let (step, step_bytes) = read_varint(&bytes[2 + first_bytes..])?;
                let (first, step, end) =
                    (self.value(first), unzigzag(step), 2 + first_bytes + step_bytes);
                match code {
                    0 => (count, end, 0, Shape::Steps { first, step }),
                    _ => {
                        let body_bytes = packed_bytes(count.checked_sub(2)?, width);
                        (count, end, body_bytes, Shape::Delta { width, first, step })
                    }
                }
            }
        })
    }

    /// Appends the run's values.
    #[inline]
    fn decode<T: Lane>(self, run: &Run, out: &mut Vec<T>) -> Result<()> {
        let (count, packed, start) = (run.count, run.packed, out.len());
        match run.shape {
            Shape::Steps { first, step: 0 } if count <= 16 => {
                out.resize(start + count, T::wrap(first))
            }
            Shape::Steps { first, step } => vectorized(
                #[inline(always)]
                || {
                    let mut next = first;
                    extend_with(out, 0..count, |_| {
                        let value = T::wrap(next);
                        next = next.wrapping_add(step);
                        value
                    });
                },
            ),
            Shape::Varints => {
                let mut used = 0;
                extend_with(out, 0..count, |_| {
                    let (value, length) = read_varint(&packed[used..]).unwrap_or_default();
                    used += length;
                    T::wrap(self.value(value))
                });
            }
            Shape::Direct { width } => {
                let then = if self.is_signed { Then::Unzigzag } else { Then::Add(0) };
                unpack(packed, width, count, then, out);
            }
            Shape::Patched { width, base, patch_count, patch_width, entry_width } => {
                unpack(packed, width, count, Then::Add(base), out);
                let patches =
                    &packed[packed_bytes(count, width)..][..packed_bytes(patch_count, entry_width)];
                if patches.iter().any(|byte| *byte != 0) {
                    let mut entries = Vec::<i64>::new();
                    unpack(patches, entry_width, patch_count, Then::Add(0), &mut entries);
                    let mut place = start;
                    for entry in entries {
                        place += usize::from((entry as u64 >> patch_width) as u8);
                        let patch = (entry & ((1 << patch_width) - 1)).unbounded_shl(width);
                        let value = out.get_mut(place).ok_or_else(damaged)?;
                        *value = T::wrap(patch.wrapping_add((*value).into()));
                    }
                }
            }
            Shape::Delta { width, first, step } => {
                out.extend([T::wrap(0), T::wrap(step)]);
                unpack(packed, width, count - 2, Then::Add(0), out);
                if step < 0 {
                    let negate = |value: &mut T| *value = T::wrap((*value).into().wrapping_neg());
                    out[start + 2..].iter_mut().for_each(negate);
                }
                running_sum(&mut out[start..], T::wrap(first));
            }
        }
        Ok(())
    }
}

fn damaged() -> Error {
    Error::corrupt("a run of integers is damaged")
}

impl<T: Lane> Integers<T> {
    pub fn new(input: Input, format: Format) -> Self {
        Self { input, format, run: Vec::new(), next: 0 }
    }

    /// How many values are left of the current run, or are in the next. Zero at the stream's end.
    pub fn next_run_length(&mut self) -> Result<usize> {
        while self.next == self.run.len() && !self.input.is_at_end() {
            match self.format.parse(self.input.window()) {
                Some(run) => return Ok(run.count),
                None => self.extend()?,
            }
        }
        Ok(self.run.len() - self.next)
    }

    /// Called when the window does not start with a whole run.
    fn extend(&mut self) -> Result<()> {
        match self.input.window().len() {
            MAX_RUN_BYTES.. => Err(damaged()),
            _ => self.input.extend(),
        }
    }

    /// Passes `count` values, and appends them if there is an `out`.
    #[inline]
    fn advance(&mut self, mut count: usize, mut out: Option<&mut Vec<T>>) -> Result<()> {
        loop {
            let taken = count.min(self.run.len() - self.next);
            if let Some(out) = &mut out {
                out.extend_from_slice(&self.run[self.next..][..taken]);
            }
            (self.next, count) = (self.next + taken, count - taken);
            if count == 0 {
                return Ok(());
            }
            let (window, mut used) = (self.input.window(), 0);
            while count > 0
                && let Some(run) = self.format.parse(&window[used..])
            {
                used += run.size_bytes;
                if run.count > count {
                    self.run.clear();
                    self.next = 0;
                    self.format.decode(&run, &mut self.run)?;
                    break;
                }
                if let Some(out) = &mut out {
                    self.format.decode(&run, out)?;
                }
                count -= run.count;
            }
            match used {
                0 => self.extend()?,
                _ => self.input.consume(used),
            }
        }
    }
}

impl<T: Lane> Source for Integers<T> {
    type Value = T;

    fn seek(&mut self, group: usize) -> Result<()> {
        self.next = self.run.len();
        let [skipped, _] = self.input.seek(group)?;
        self.skip(skipped as usize)
    }

    fn read(&mut self, count: usize, out: &mut Vec<T>) -> Result<()> {
        self.advance(count, Some(out))
    }

    fn skip(&mut self, count: usize) -> Result<()> {
        self.advance(count, None)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::orc::write::{Packing, write_integers};

    fn decode<T: Lane>(mut bytes: &[u8], is_version_2: bool, is_signed: bool) -> Vec<T> {
        let (format, mut values) = (Format { is_version_2, is_signed }, Vec::new());
        while !bytes.is_empty() {
            let run = format.parse(bytes).unwrap();
            format.decode(&run, &mut values).unwrap();
            bytes = &bytes[run.size_bytes..];
        }
        values
    }

    #[test]
    fn version_1_vectors() {
        let decode = |bytes: &[u8]| decode::<i64>(bytes, false, false);
        assert_eq!(decode(b"\x61\x00\x07"), [7; 100]);
        assert_eq!(decode(b"\x61\xff\x64"), (1..=100).rev().collect::<Vec<_>>());
        assert_eq!(decode(b"\xfb\x02\x03\x06\x07\x0b"), [2, 3, 6, 7, 11]);
    }

    #[test]
    fn version_2_vectors() {
        let decode = |bytes: &[u8]| decode::<i64>(bytes, true, false);
        assert_eq!(decode(b"\x0a\x27\x10"), [10_000; 5]);
        assert_eq!(
            decode(b"\x5e\x03\x5c\xa1\xab\x1e\xde\xad\xbe\xef"),
            [23713, 43806, 57005, 48879]
        );
        assert_eq!(
            decode(b"\xc6\x09\x02\x02\x22\x42\x42\x46"),
            [2, 3, 5, 7, 11, 13, 17, 19, 23, 29]
        );
        let patched = b"\x8e\x13\x2b\x21\x07\xd0\x1e\x00\x14\x70\x28\x32\x3c\x46\x50\x5a\x64\x6e\
                        \x78\x82\x8c\x96\xa0\xaa\xb4\xbe\xfc\xe8";
        let expected = [2030, 2000, 2020, 1_000_000].into_iter().chain((2040..=2190).step_by(10));
        assert_eq!(decode(patched), expected.collect::<Vec<_>>());
    }

    fn round_trip<T: Lane>(values: impl Iterator<Item = i64>, is_signed: bool) {
        let values: Vec<T> = values.map(T::wrap).collect();
        for packing in [Packing::Tight, Packing::Aligned] {
            let mut bytes = Vec::new();
            write_integers(&values, is_signed, packing, &mut bytes);
            assert_eq!(decode::<T>(&bytes, true, is_signed), values);
        }
    }

    proptest! {
        #![proptest_config(skep_types::testing::config(400))]

        #[test]
        fn what_the_writer_encodes_comes_back(
            noise in prop::collection::vec(any::<u64>(), 1..700),
            (noise_bits, base_bits) in (0..=64_u32, 0..64_u32),
            (base, direction) in (any::<i64>(), -1..=1_i64),
        ) {
            let mut sum = base >> base_bits;
            let values: Vec<i64> = noise.iter().map(|noise| {
                let noise = noise.unbounded_shr(64 - noise_bits) as i64;
                sum = sum.wrapping_add(noise.wrapping_mul(direction));
                if direction == 0 { sum.wrapping_add(noise) } else { sum }
            }).collect();
            round_trip::<i64>(values.iter().copied(), true);
            round_trip::<i32>(values.iter().copied(), true);
            round_trip::<i64>(values.iter().map(|value| value & i64::MAX), false);
            round_trip::<i32>(values.iter().map(|value| value & i64::from(i32::MAX)), false);
        }
    }
}

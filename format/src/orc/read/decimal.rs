//! Decodes decimals: varints, each with a scale of its own.

use std::marker::PhantomData;

use skep_types::{Error, Result};

use super::column::Opener;
use super::input::Input;
use super::integers::Integers;
use super::span::{BLOCK_VALUES, Source, Span, read_and_compact};
use crate::orc::bits::Bits;
use crate::orc::kernels::{
    extend_with, extremes, read_varints, read_wide_varint, select_varints, skip_varints, vectorized,
};
use crate::orc::proto::stream;

const MAX_VARINT_BYTES: usize = 19;

/// Zigzag varints. Those of a column of up to 18 digits are selected as `i64`, and widened last.
struct Varints<T>(Input, PhantomData<T>);

fn damaged() -> Error {
    Error::corrupt("a decimal is too large for its column, so the file is damaged")
}

/// The varint that the fast kernel stopped at: a long one, or one that crosses chunks.
fn read_slowly(input: &mut Input) -> Result<i128> {
    loop {
        if let Some((value, length)) = read_wide_varint(input.window()) {
            input.consume(length);
            return Ok((value >> 1) as i128 ^ -((value & 1) as i128));
        }
        match input.window().len() {
            MAX_VARINT_BYTES.. => return Err(damaged()),
            _ => input.extend()?,
        }
    }
}

fn skip(input: &mut Input, mut count: usize) -> Result<()> {
    while count > 0 {
        let (used, skipped) = skip_varints(input.require(1)?, count);
        input.consume(used);
        count -= skipped;
    }
    Ok(())
}

fn widen(narrow: &[i64], out: &mut Vec<i128>) {
    vectorized(
        #[inline(always)]
        || extend_with(out, narrow.iter(), |value| i128::from(*value)),
    );
}

impl Source for Varints<i64> {
    type Value = i64;

    fn seek(&mut self, group: usize) -> Result<()> {
        self.0.seek(group).map(drop)
    }

    fn read(&mut self, count: usize, out: &mut Vec<i64>) -> Result<()> {
        let end = out.len() + count;
        while out.len() < end {
            let used = read_varints(self.0.require(1)?, end - out.len(), out);
            self.0.consume(used);
            if used == 0 {
                out.push(read_slowly(&mut self.0)?.try_into().map_err(|_| damaged())?);
            }
        }
        Ok(())
    }

    /// Drops the unwanted varints as bytes, which costs far less than decoding them.
    fn read_some(&mut self, mask: &Bits, out: &mut Vec<i64>) -> Result<()> {
        let mut kept = Vec::new();
        let window = self.0.require(mask.len().min(1))?;
        let window = &window[..window.len().min(mask.len() * MAX_VARINT_BYTES)];
        let (used, passed) = select_varints(window, mask, &mut kept);
        self.0.consume(used);
        if read_varints(&kept, mask.slice(0..passed).count_ones(), out) < kept.len() {
            return Err(damaged());
        }
        read_and_compact(self, &mask.slice(passed..mask.len()), out)
    }

    fn skip(&mut self, count: usize) -> Result<()> {
        skip(&mut self.0, count)
    }
}

impl Source for Varints<i128> {
    type Value = i128;

    fn seek(&mut self, group: usize) -> Result<()> {
        self.0.seek(group).map(drop)
    }

    fn read(&mut self, count: usize, out: &mut Vec<i128>) -> Result<()> {
        let (end, mut narrow) = (out.len() + count, Vec::new());
        while out.len() < end {
            narrow.clear();
            let used =
                read_varints(self.0.require(1)?, BLOCK_VALUES.min(end - out.len()), &mut narrow);
            self.0.consume(used);
            widen(&narrow, out);
            // Long values come in company, so stay with the slow way for a while.
            for _ in 0..if used == 0 { 64.min(end - out.len()) } else { 0 } {
                out.push(read_slowly(&mut self.0)?);
            }
        }
        Ok(())
    }

    fn skip(&mut self, count: usize) -> Result<()> {
        skip(&mut self.0, count)
    }
}

enum Unscaled {
    Narrow(Varints<i64>),
    Wide(Varints<i128>),
}

pub struct Decimals {
    unscaled: Unscaled,
    /// Skep writes every value at the column's scale, so its own scales are never read.
    scales: Option<Integers<i32>>,
    scale: u8,
}

impl Decimals {
    pub fn open(opener: &mut Opener, precision: u8, scale: u8) -> Self {
        let input = opener.input(stream::DATA, 0);
        let scales = opener.integers(stream::SECONDARY, true);
        let unscaled = match precision {
            ..=18 => Unscaled::Narrow(Varints(input, PhantomData)),
            _ => Unscaled::Wide(Varints(input, PhantomData)),
        };
        Self { unscaled, scales: (!opener.stripe.container.is_own()).then_some(scales), scale }
    }

    pub fn gather(&mut self, spans: &[Span]) -> Result<Vec<i128>> {
        let mut values = Vec::new();
        match &mut self.unscaled {
            Unscaled::Narrow(varints) => widen(&varints.gather(spans)?, &mut values),
            Unscaled::Wide(varints) => values = varints.gather(spans)?,
        }
        if let Some(scales) = &mut self.scales {
            let (scales, wanted) = (scales.gather(spans)?, i64::from(self.scale));
            let range = extremes(&scales);
            if (range.min, range.max) != (wanted, wanted) {
                for (value, scale) in values.iter_mut().zip(scales) {
                    *value = rescale(*value, wanted - i64::from(scale)).ok_or_else(damaged)?;
                }
            }
        }
        Ok(values)
    }
}

/// Multiplies by a power of ten. Digits beyond the column's scale round half up, as Java's do.
pub fn rescale(value: i128, exponent: i64) -> Option<i128> {
    let power =
        u32::try_from(exponent.unsigned_abs()).ok().and_then(|digits| 10_i128.checked_pow(digits));
    match (value, exponent) {
        (0, _) | (_, 0) => Some(value),
        (_, 1..) => value.checked_mul(power?),
        _ => Some(power.map_or(0, |power| {
            let rounds_away = (value % power).unsigned_abs() >= power as u128 / 2;
            value / power + value.signum() * i128::from(rounds_away)
        })),
    }
}

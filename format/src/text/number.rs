//! Reads numbers. A short plain one takes a few instructions; any other is first respelled.

use std::borrow::Cow;
use std::str::FromStr;

use skep_types::{Error, Result};

use super::tokenizer::Cell;

/// The marks within a number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Marks {
    /// `1234.5`
    #[default]
    Plain,
    /// `1234.5` or `1,234.5`
    Point,
    /// `1234,5` or `1.234,5`
    Comma,
}

/// Reads the decimal mark.
impl FromStr for Marks {
    type Err = Error;

    fn from_str(mark: &str) -> Result<Self> {
        match mark {
            "." => Ok(Self::Point),
            "," => Ok(Self::Comma),
            _ => Err(Error::invalid(format!("'{mark}' is not a decimal mark; give '.' or ','"))),
        }
    }
}

impl Marks {
    pub fn decimal_mark(self) -> u8 {
        if self == Self::Comma { b',' } else { b'.' }
    }

    fn groups_with(self, c: char) -> bool {
        match self {
            Self::Plain => false,
            Self::Point => matches!(c, ',' | '\'' | '\u{a0}' | '\u{202f}'),
            Self::Comma => matches!(c, '.' | '\'' | '\u{a0}' | '\u{202f}'),
        }
    }
}

/// The powers of ten that a `u64` holds.
pub(super) const POWERS_OF_TEN: [u64; 20] = {
    let (mut powers, mut exponent) = ([1; 20], 1);
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// An optional minus and at most 18 digits, with perhaps a decimal mark between two of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Simple {
    pub is_negative: bool,
    pub digits: u64,
    /// How many digits stand before the mark, and how many after.
    pub whole_digits: usize,
    pub scale: usize,
}

impl Simple {
    #[inline(always)]
    pub fn read(bytes: &[u8], cell: Cell, mark: u8) -> Option<Self> {
        match bytes[cell.start()..].first_chunk() {
            Some(word) if (1..=8).contains(&cell.len()) => {
                Self::from_word(u64::from_le_bytes(*word), cell.len(), mark)
            }
            _ => Self::from_bytes(cell.text(bytes), mark),
        }
    }

    /// Reads the first `length` bytes of `word`, with no branch on their number.
    #[inline(always)]
    fn from_word(word: u64, length: usize, mark: u8) -> Option<Self> {
        const EACH: u64 = 0x0101_0101_0101_0101;
        let is_negative = word as u8 == b'-' && length > 1;
        let (word, length) =
            (word >> (8 * usize::from(is_negative)), length - usize::from(is_negative));
        // Now each byte is a digit's value, with the last digit on top and zeros before the first.
        let mut lanes = (word ^ (EACH * 0x30)) << (64 - 8 * length);
        let others = (lanes.wrapping_add(EACH * 0x76) | lanes) & (EACH * 0x80);
        let (mut whole_digits, mut scale) = (length, 0);
        if others != 0 {
            let shift = others.trailing_zeros() - 7;
            scale = 7 - shift as usize / 8;
            whole_digits = length - scale - 1;
            let is_lone_mark = others.is_power_of_two() && (lanes >> shift) as u8 == mark ^ 0x30;
            if !is_lone_mark || scale == 0 || whole_digits == 0 {
                return None;
            }
            lanes = (lanes & ((1 << shift) - 1)) << 8 | lanes & u64::MAX << (shift + 8);
        }
        lanes = (lanes.wrapping_mul(10) + (lanes >> 8)) & 0x00ff_00ff_00ff_00ff;
        lanes = (lanes.wrapping_mul(100) + (lanes >> 16)) & 0x0000_ffff_0000_ffff;
        let digits = (lanes.wrapping_mul(10_000) + (lanes >> 32)) & 0xffff_ffff;
        Some(Self { is_negative, digits, whole_digits, scale })
    }

    fn from_bytes(text: &[u8], mark: u8) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let (mut digits, mut whole_digits) = (0_u64, unsigned.len());
        for (at, byte) in unsigned.iter().enumerate() {
            match byte.wrapping_sub(b'0') {
                digit @ 0..=9 => digits = digits.wrapping_mul(10).wrapping_add(digit.into()),
                _ if *byte == mark && at < whole_digits && at + 1 < unsigned.len() => {
                    whole_digits = at
                }
                _ => return None,
            }
        }
        let scale = unsigned.len().saturating_sub(whole_digits + 1);
        let number = Self { is_negative: unsigned.len() < text.len(), digits, whole_digits, scale };
        (whole_digits > 0 && whole_digits + scale <= 18).then_some(number)
    }

    #[inline(always)]
    pub fn has_leading_zero(self) -> bool {
        self.whole_digits > 1 && self.digits < POWERS_OF_TEN[self.whole_digits + self.scale - 1]
    }

    /// The number times ten to the `scale`, if no division is needed.
    #[inline(always)]
    pub fn unscaled(self, scale: usize) -> Option<i128> {
        let factor = *POWERS_OF_TEN.get(scale.checked_sub(self.scale)?)?;
        let magnitude = i128::from(self.digits) * i128::from(factor);
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    /// The nearest double, if one division of exact operands gives it.
    #[inline(always)]
    pub fn to_f64(self) -> Option<f64> {
        let magnitude = self.digits as i64 as f64 / POWERS_OF_TEN[self.scale] as i64 as f64;
        (self.digits <= 1 << 53).then_some(if self.is_negative { -magnitude } else { magnitude })
    }

    /// The nearest float, likewise.
    #[inline(always)]
    pub fn to_f32(self) -> Option<f32> {
        let magnitude = self.digits as i64 as f32 / POWERS_OF_TEN[self.scale] as i64 as f32;
        let is_exact = self.digits <= 1 << 24 && self.scale <= 10;
        is_exact.then_some(if self.is_negative { -magnitude } else { magnitude })
    }
}

/// `text` with a decimal point and no grouping. `None` if its marks are misplaced.
pub(super) fn respell(text: &[u8], marks: Marks) -> Option<Cow<'_, str>> {
    let text = str::from_utf8(text).ok()?.trim();
    let is_plain = |byte: u8| byte.is_ascii() && byte != b',' && byte != b'\'';
    if marks != Marks::Comma && text.bytes().all(is_plain) {
        return Some(text.into());
    }
    let unsigned = text.trim_start_matches(['-', '\u{2212}']);
    let sign = "-".repeat(text[..text.len() - unsigned.len()].chars().count());
    let (whole, fraction) = match unsigned.split_once(char::from(marks.decimal_mark())) {
        Some((whole, fraction)) => (whole, format!(".{fraction}")),
        None => (unsigned, String::new()),
    };
    let groups: Vec<&str> = whole.split(|c| marks.groups_with(c)).collect();
    let is_group = |group: &&str| group.len() == 3 && group.bytes().all(|b| b.is_ascii_digit());
    let starts_well = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
    let is_well_grouped = groups.len() == 1 || starts_well && groups[1..].iter().all(is_group);
    is_well_grouped.then(|| format!("{sign}{}{fraction}", groups.concat()).into())
}

/// The float nearest to a respelled number. One too large for the type is not taken for infinity.
pub(super) fn float<F: FromStr + Into<f64> + Copy>(text: &str) -> Option<F> {
    let number: F = text.parse().ok()?;
    let overflows = number.into().is_infinite() && text.bytes().any(|byte| byte.is_ascii_digit());
    (!overflows).then_some(number)
}

/// The parts of a respelled number that is written in digits.
pub(super) struct Parts<'a> {
    pub is_negative: bool,
    pub whole: &'a str,
    pub fraction: &'a str,
    pub exponent: Option<i32>,
}

impl<'a> Parts<'a> {
    pub fn of(text: &'a str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, Some(exponent.parse().ok()?)),
            None => (unsigned, None),
        };
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let parts = Self { is_negative: text.starts_with('-'), whole, fraction, exponent };
        let has_digits = whole.len() + fraction.len() > 0;
        (has_digits && parts.digits().all(|byte| byte.is_ascii_digit())).then_some(parts)
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.bytes().chain(self.fraction.bytes())
    }

    /// The number times ten to the `scale`, if that is whole and fits.
    pub fn unscaled(&self, scale: usize) -> Option<i128> {
        let kept = self.whole.len() as i64 + scale as i64 + i64::from(self.exponent.unwrap_or(0));
        let (mut magnitude, mut count) = (0_i128, 0);
        for digit in self.digits().map(|byte| i128::from(byte - b'0')) {
            if count < kept {
                magnitude = magnitude.checked_mul(10)?.checked_add(digit)?;
            } else if digit != 0 {
                return None;
            }
            count += 1;
        }
        if magnitude != 0 && kept > count {
            magnitude =
                magnitude.checked_mul(10_i128.checked_pow((kept - count).try_into().ok()?)?)?;
        }
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    /// Whether a program could have printed these digits from a double: as few as tell it from
    /// others, or a fixed 16 or 17.
    pub fn survives_double(&self, text: &str) -> bool {
        let significant = |digits: String| digits.trim_matches('0').to_owned();
        let own = significant(self.digits().map(char::from).collect());
        let is_own = |printed: String| {
            significant(printed[..printed.find('e').unwrap_or(0)].replace('.', "")) == own
        };
        let is_printed = |number: f64| {
            is_own(format!("{number:e}")) || is_own(format!("{number:.*e}", own.len() - 1))
        };
        own.len() <= 15 || own.len() <= 17 && float(text).map(f64::abs).is_some_and(is_printed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::tests::seeded;

    #[test]
    fn grouping_must_be_in_threes() {
        let read =
            |text: &str, marks| respell(text.as_bytes(), marks).and_then(|t| float::<f64>(&t));
        assert_eq!(read("-1,234,567.5", Marks::Point), Some(-1234567.5));
        assert_eq!(read("\u{2212}1\u{a0}234,5", Marks::Comma), Some(-1234.5));
        assert_eq!(read("1.234", Marks::Comma), Some(1234.0));
        for (text, marks) in [
            ("1,234", Marks::Plain),
            ("12,5", Marks::Point),
            ("0,125", Marks::Point),
            ("1.5", Marks::Comma),
            ("1,2,3", Marks::Comma),
            ("1e999", Marks::Plain),
        ] {
            assert_eq!(read(text, marks), None, "{text}");
        }
    }

    #[test]
    fn no_digit_is_dropped() {
        let unscaled = |text, scale| Parts::of(text)?.unscaled(scale);
        assert_eq!(unscaled("12.0", 0), Some(12));
        assert_eq!(unscaled("-1.25E3", 1), Some(-12500));
        assert_eq!(unscaled("+.5", 2), Some(50));
        assert_eq!(unscaled("0e2000000000", 0), Some(0));
        for text in ["12.9", "1e-1", "1e39", "", ".", "1e", "--1"] {
            assert_eq!(unscaled(text, 0), None, "{text}");
        }
        let survives = |text| Parts::of(text).unwrap().survives_double(text);
        assert!(survives("0.30000000000000004") && survives("0.10000000000000001"));
        assert!(!survives("9007199254740993") && !survives("12345678901234.567"));
    }

    proptest! {
        #![proptest_config(seeded(4096))]

        #[test]
        fn the_fast_paths_agree_with_the_plain_ones(
            text in "-?[0-9]{0,9}\\.?[0-9]{0,9}|[-.0-9/:é]{1,8}",
            after in "[0-9.,é]{8}",
        ) {
            let bytes = format!("{text}{after}");
            let simple = Simple::read(bytes.as_bytes(), Cell::new(0, text.len()), b'.');
            prop_assert_eq!(simple, Simple::from_bytes(text.as_bytes(), b'.'));
            if let Some(simple) = simple {
                prop_assert_eq!(simple.unscaled(18), Parts::of(&text).unwrap().unscaled(18));
                prop_assert!(simple.to_f64().is_none_or(|number| Some(number) == float(&text)));
                prop_assert!(simple.to_f32().is_none_or(|number| Some(number) == float(&text)));
            }
        }
    }
}

//! What the cells of a column show of its type. Evidence from chunks merges in their order.

use skep_types::{Precision, Type};

use super::CsvOptions;
use crate::text::column::{NullMarkers, boolean, is_missing_word};
use crate::text::format::show_cell;
use crate::text::moment::{DateOrder, Moment};
use crate::text::number::{Marks, Parts, Simple, float, respell};
use crate::text::tokenizer::Cell;

/// A chunk's column is text after this many words, and is looked at no further.
const ENOUGH_WORDS: u64 = 32;

/// What a cell is, at a glance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Empty,
    /// A boolean, a number or a date.
    Typed,
    Word,
}

pub(super) fn kind_of(text: &[u8], options: &CsvOptions) -> Kind {
    let mut evidence = Evidence::default();
    if !options.nulls.iter().any(|null| null.as_bytes() == text) {
        evidence.add(text, (0, 0), options);
    }
    match (evidence.words, evidence.typed() + evidence.codes) {
        (0, 0) => Kind::Empty,
        (0, _) if text.iter().any(u8::is_ascii_digit) || evidence.booleans > 0 => Kind::Typed,
        _ => Kind::Word,
    }
}

fn is_amount(text: &[u8]) -> bool {
    const SIGNS: [char; 9] = ['$', '€', '£', '¥', '%', '(', ')', '-', ' '];
    let Ok(text) = str::from_utf8(text) else { return false };
    let is_unit = |unit: &str| unit.len() <= 4 && unit.chars().all(char::is_alphabetic);
    let number =
        text.rsplit_once(' ').filter(|(_, unit)| is_unit(unit)).map_or(text, |(number, _)| number);
    let number = number.trim_matches(SIGNS).as_bytes();
    number.first().is_some_and(u8::is_ascii_digit)
        && [Marks::Point, Marks::Comma]
            .into_iter()
            .any(|marks| Numbers::of(number, marks).is_some())
}

/// The number of a file, and an offset in it.
pub(super) type Place = (usize, u64);

/// A cell for a message to quote.
#[derive(Clone, Debug)]
pub(in crate::text) struct Example {
    pub place: Place,
    pub shown: String,
}

fn keep_first(slot: &mut Option<Example>, text: &[u8], place: Place) {
    slot.get_or_insert_with(|| Example { place, shown: show_cell(text) });
}

/// The numbers of a column, as one choice of marks reads them.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::text) struct Numbers {
    /// Whether some number cannot be read so.
    pub is_refuted: bool,
    pub whole_digits: usize,
    scale: usize,
    exceeds_bigint: bool,
    /// Whether some number has an exponent or is not finite.
    needs_double: bool,
    /// Whether a double would lose digits of some number.
    needs_decimal: bool,
}

impl Numbers {
    fn of(text: &[u8], marks: Marks) -> Option<Self> {
        let text = respell(text, marks)?;
        let Some(parts) = Parts::of(&text) else {
            return float::<f64>(&text).map(|_| Self { needs_double: true, ..Self::default() });
        };
        let is_integer = parts.exponent.is_none() && !text.contains('.');
        // 12E45 is as likely a code, but a program's 1e5 or 1.2E+45 is a number.
        let is_code =
            parts.exponent.is_some() && parts.whole.len() > 1 && !text.contains(['.', '-', '+']);
        float::<f64>(&text).filter(|_| !is_code)?;
        Some(Self {
            is_refuted: false,
            whole_digits: parts.whole.len(),
            scale: parts.fraction.len(),
            exceeds_bigint: is_integer && text.parse::<i64>().is_err(),
            needs_double: parts.exponent.is_some(),
            needs_decimal: match is_integer {
                true => parts.unscaled(0).is_none_or(|number| number.unsigned_abs() > 1 << 53),
                false => parts.exponent.is_none() && !parts.survives_double(&text),
            },
        })
    }

    fn merge(&mut self, other: Self) {
        self.is_refuted |= other.is_refuted;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.exceeds_bigint |= other.exceeds_bigint;
        self.needs_double |= other.needs_double;
        self.needs_decimal |= other.needs_decimal;
    }

    /// The type that loses no digit. Text, if no other will do.
    pub fn data_type(&self) -> Type {
        let is_whole = self.scale == 0 && !self.needs_double;
        if is_whole && !self.exceeds_bigint {
            Type::BigInt
        } else if !is_whole && (!self.needs_decimal || self.needs_double && self.scale > 0) {
            Type::Double
        } else if self.whole_digits + self.scale <= 38 && !self.needs_double {
            Type::Decimal(38, self.scale as u8)
        } else {
            Type::String
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::text) struct Evidence {
    pub booleans: u64,
    pub numbers: u64,
    pub moments: u64,
    /// Digits that a number would change, such as `007` and `+4420`.
    pub codes: u64,
    pub words: u64,
    /// The words that are numbers with a sign or a unit, such as `$5` and `12 kg`.
    pub amounts: u64,
    /// The length of the longest cell like `000`.
    padded_zero_length: usize,
    pub with_point: Numbers,
    pub with_comma: Numbers,
    pub refutes_day_first: bool,
    pub refutes_month_first: bool,
    pub has_null_marker: bool,
    has_clock: bool,
    has_nanos: bool,
    has_offset: bool,
    lacks_offset: bool,
    pub first_word: Option<Example>,
    pub first_missing_word: Option<Example>,
    /// The first number with a comma, and the first with a point that may group thousands.
    pub first_comma: Option<Example>,
    pub first_doubtful_point: Option<Example>,
    /// The first date that is another if its day and month swap.
    pub first_doubtful_date: Option<Example>,
}

impl Evidence {
    pub fn typed(&self) -> u64 {
        self.booleans + self.numbers + self.moments
    }

    /// `000` is a code among codes of its length, but only a zero among longer numbers.
    pub fn is_all_numbers(&self) -> bool {
        self.is_all(self.numbers) && self.padded_zero_length < self.with_point.whole_digits.max(1)
    }

    /// Whether `count` cells are all that have a value.
    pub fn is_all(&self, count: u64) -> bool {
        count > 0 && count == self.typed() + self.words + self.codes
    }

    pub fn is_empty(&self) -> bool {
        self.typed() + self.codes + self.words == 0 && self.first_missing_word.is_none()
    }

    /// Looks at the `cells` of `bytes`, which start at `place`.
    pub fn add_all(
        &mut self,
        bytes: &[u8],
        cells: &[Cell],
        place: Place,
        nulls: NullMarkers,
        options: &CsvOptions,
    ) {
        let takes_shortcuts = options.date_patterns.is_empty();
        let (mut count, mut whole_digits, mut scale, mut greatest) = (0, 0, 0, 0);
        for &cell in cells {
            if nulls.matches(bytes, cell) {
                self.has_null_marker |= cell.len() > 0;
                continue;
            }
            if takes_shortcuts && self.moments > 0 && self.add_iso_day(cell.text(bytes)) {
                continue;
            }
            // A short number that can mean only one thing, or whose other meaning is ruled out.
            if let Some(number) = Simple::read(bytes, cell, b'.').filter(|_| takes_shortcuts)
                && !number.has_leading_zero()
                && (number.scale == 0 || self.with_comma.is_refuted && cell.len() <= 16)
            {
                whole_digits = whole_digits.max(number.whole_digits);
                (count, scale, greatest) =
                    (count + 1, scale.max(number.scale), greatest.max(number.digits));
            } else if self.words + self.codes < ENOUGH_WORDS {
                self.add(cell.text(bytes), (place.0, place.1 + cell.start() as u64), options);
            } else {
                break;
            }
        }
        let numbers = Numbers {
            whole_digits,
            scale,
            needs_decimal: greatest > 1 << 53,
            ..Numbers::default()
        };
        self.numbers += count;
        self.with_point.merge(numbers);
        self.with_comma.merge(numbers);
    }

    #[inline(always)]
    fn add_iso_day(&mut self, text: &[u8]) -> bool {
        let is_day = text.len() == 10 && Moment::read(text, None, &[]).is_some();
        self.moments += u64::from(is_day);
        is_day
    }

    pub fn add(&mut self, text: &[u8], place: Place, options: &CsvOptions) {
        let text = text.trim_ascii();
        if text.is_empty() || self.add_moment(text, place, options) {
            return;
        }
        if options.nulls.is_empty() && is_missing_word(text) {
            keep_first(&mut self.first_missing_word, text, place);
        } else if boolean(text).is_some() {
            self.booleans += 1;
        } else if !self.add_number(text, place) {
            self.words += 1;
            self.amounts += u64::from(is_amount(text));
            keep_first(&mut self.first_word, text, place);
        }
    }

    fn add_number(&mut self, text: &[u8], place: Place) -> bool {
        let with_point = Numbers::of(text, Marks::Point);
        let skips_comma = with_point.is_some() && self.with_comma.is_refuted;
        let with_comma = if skips_comma { None } else { Numbers::of(text, Marks::Comma) };
        if with_point.is_none() && with_comma.is_none() {
            return false;
        }
        let is_digits = |text: &[u8]| text.iter().all(u8::is_ascii_digit);
        let has_leading_zero =
            matches!(text.strip_prefix(b"-").unwrap_or(text), [b'0', b'0'..=b'9', ..]);
        let is_phone_number = text.len() > 7 && text.strip_prefix(b"+").is_some_and(is_digits);
        if has_leading_zero && text.iter().all(|byte| *byte == b'0') {
            self.padded_zero_length = self.padded_zero_length.max(text.len());
        } else if has_leading_zero || is_phone_number {
            self.codes += 1;
            return true;
        }
        let refuted = Numbers { is_refuted: true, ..Numbers::default() };
        self.with_point.merge(with_point.unwrap_or(refuted));
        self.with_comma.merge(with_comma.unwrap_or(refuted));
        self.numbers += 1;
        if text.contains(&b',') {
            keep_first(&mut self.first_comma, text, place);
        } else if text.contains(&b'.') && with_comma.is_some() {
            keep_first(&mut self.first_doubtful_point, text, place);
        }
        true
    }

    fn add_moment(&mut self, text: &[u8], place: Place, options: &CsvOptions) -> bool {
        let read = |order| Moment::read(text, order, &options.date_patterns);
        let Some(moment) = read(None).or_else(|| {
            let (day_first, month_first) =
                (read(Some(DateOrder::DayFirst)), read(Some(DateOrder::MonthFirst)));
            let moment = day_first.or(month_first)?;
            self.refutes_day_first |= day_first.is_none();
            self.refutes_month_first |= month_first.is_none();
            if day_first != month_first {
                keep_first(&mut self.first_doubtful_date, text, place);
            }
            Some(moment)
        }) else {
            return false;
        };
        self.moments += 1;
        if let Some(nanos) = moment.nanos_of_day {
            self.has_clock = true;
            self.has_nanos |= nanos % 1000 != 0;
            self.has_offset |= moment.offset_seconds.is_some();
            self.lacks_offset |= moment.offset_seconds.is_none();
        }
        true
    }

    /// The type of a column of only dates and times.
    pub fn moment_type(&self) -> Type {
        let precision = if self.has_nanos { Precision::Nanos } else { Precision::Micros };
        match (self.has_clock, self.has_offset, self.lacks_offset) {
            (false, ..) => Type::Date,
            (_, false, _) => Type::Timestamp(precision),
            (_, true, false) => Type::TimestampTz(precision, "UTC".into()),
            (_, true, true) => Type::String,
        }
    }

    /// Adds what a `later` part of the column showed.
    pub fn merge(&mut self, later: Self) {
        self.booleans += later.booleans;
        self.numbers += later.numbers;
        self.moments += later.moments;
        self.codes += later.codes;
        self.words += later.words;
        self.amounts += later.amounts;
        self.padded_zero_length = self.padded_zero_length.max(later.padded_zero_length);
        self.with_point.merge(later.with_point);
        self.with_comma.merge(later.with_comma);
        self.refutes_day_first |= later.refutes_day_first;
        self.refutes_month_first |= later.refutes_month_first;
        self.has_null_marker |= later.has_null_marker;
        self.has_clock |= later.has_clock;
        self.has_nanos |= later.has_nanos;
        self.has_offset |= later.has_offset;
        self.lacks_offset |= later.lacks_offset;
        for (own, later) in [
            (&mut self.first_word, later.first_word),
            (&mut self.first_missing_word, later.first_missing_word),
            (&mut self.first_comma, later.first_comma),
            (&mut self.first_doubtful_point, later.first_doubtful_point),
            (&mut self.first_doubtful_date, later.first_doubtful_date),
        ] {
            *own = own.take().or(later);
        }
    }
}

//! A user's spelling of dates and times, for files and for SQL's functions.

use std::fmt::Write;
use std::str::FromStr;

use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{DateTime, Datelike, Days, FixedOffset, NaiveDate, NaiveDateTime, Timelike};
use skep_types::{Error, Result};

use super::moment::{Moment, NANOS_PER_SECOND};

/// `dd/MM/yyyy` as in Java or, from [`FromStr`], also `%d/%m/%Y` as in `strftime`.
#[derive(Clone, Debug)]
pub struct DatePattern(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Items(Vec<Item<'static>>),
    /// This many digits of a second.
    Fraction(usize),
    /// A zone, and how it spells UTC.
    Zone(&'static str),
    /// A number of at least this width that is written, but never read.
    Derived(fn(NaiveDateTime) -> i64, usize),
}

impl Piece {
    fn strftime(pattern: &str) -> Option<Self> {
        StrftimeItems::new(pattern).parse_to_owned().ok().map(Self::Items)
    }

    /// `others` are all the letters of the pattern.
    fn java(letter: char, count: usize, others: &str) -> Option<Self> {
        let derived = |number| Some(Self::Derived(number, count));
        let padded = |short, long| if count == 1 { short } else { long };
        Self::strftime(match (letter, count) {
            // Without a week, `YYYY` is a slip for `yyyy`, and so is `DD` beside a month for `dd`.
            ('Y', 4) if others.contains('w') => return derived(|at| week_end(at).year().into()),
            ('D', 2) if others.contains('M') => "%d",
            ('y' | 'Y' | 'u', 2) => "%y",
            ('y' | 'Y', _) | ('u', 3..) => "%Y",
            ('u', _) => "%u",
            ('Q', 1) => "%q",
            ('M' | 'L', 1 | 2) => padded("%-m", "%m"),
            ('M' | 'L', 3) => "%b",
            ('M' | 'L', _) => "%B",
            ('w', _) => return derived(|at| (week_end(at).ordinal0() / 7 + 1).into()),
            ('d', _) => padded("%-d", "%d"),
            ('D', _) => padded("%-j", "%j"),
            ('E', ..=3) => "%a",
            ('E', _) => "%A",
            ('a', _) => "%p",
            ('H', _) => padded("%-H", "%H"),
            ('h', _) => padded("%-I", "%I"),
            ('k', _) => return derived(|at| ((at.hour() + 23) % 24 + 1).into()),
            ('K', _) => return derived(|at| (at.hour() % 12).into()),
            ('m', _) => padded("%-M", "%M"),
            ('s', _) => padded("%-S", "%S"),
            ('S', ..=9) => return Some(Self::Fraction(count)),
            ('X', _) => return Some(Self::Zone("Z")),
            ('z', _) => return Some(Self::Zone("UTC")),
            ('x', 3) => return Some(Self::Zone("+00:00")),
            ('Z' | 'x', _) => return Some(Self::Zone("+0000")),
            _ => return None,
        })
    }

    /// Gives the rest of `text`.
    fn read<'a>(&self, text: &'a str, parsed: &mut Parsed) -> Option<&'a str> {
        match self {
            Self::Items(items) => {
                // A month or a weekday may be in full, whatever the pattern says.
                use chrono::format::Fixed::*;
                let lenient = items.iter().map(|item| match item {
                    Item::Fixed(ShortMonthName) => &Item::Fixed(LongMonthName),
                    Item::Fixed(ShortWeekdayName) => &Item::Fixed(LongWeekdayName),
                    other => other,
                });
                parse_and_remainder(parsed, text, lenient).ok()
            }
            Self::Fraction(_) => {
                let length = text.bytes().take(9).take_while(u8::is_ascii_digit).count();
                let nanos = text[..length].parse::<i64>().ok()? * 10_i64.pow(9 - length as u32);
                parsed.set_nanosecond(nanos).ok().map(|()| &text[length..])
            }
            Self::Zone(_) => {
                let offset = text.strip_prefix("UTC").or(text.strip_prefix("GMT"));
                match offset.filter(|rest| !rest.starts_with(['+', '-'])) {
                    Some(rest) => parsed.set_offset(0).ok().map(|()| rest),
                    None => {
                        let items = StrftimeItems::new("%#z");
                        parse_and_remainder(parsed, offset.unwrap_or(text), items).ok()
                    }
                }
            }
            Self::Derived(..) => None,
        }
    }
}

/// Java's weeks run from Sunday to Saturday, and belong to the year in which they end.
fn week_end(at: NaiveDateTime) -> NaiveDate {
    let days = Days::new((6 - at.weekday().num_days_from_sunday()).into());
    at.date().checked_add_days(days).unwrap_or(at.date())
}

impl DatePattern {
    /// Reads a pattern of Java's, in which `%` is a character like any other.
    pub fn java(pattern: &str) -> Result<Self> {
        let letters: String = pattern.split('\'').step_by(2).collect();
        let (mut characters, mut pieces) = (pattern.chars().peekable(), Vec::new());
        let (mut plain, mut is_quoted) = (String::new(), false);
        let mut push = |plain: &mut String, next: Option<Piece>| {
            let text = std::mem::take(plain).replace('%', "%%");
            pieces.extend(Piece::strftime(&text).into_iter().chain(next));
        };
        while let Some(letter) = characters.next() {
            if letter == '\'' && characters.next_if_eq(&'\'').is_none() {
                is_quoted = !is_quoted;
            } else if is_quoted || !letter.is_ascii_alphabetic() {
                plain.push(letter);
            } else {
                let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count();
                let piece = Piece::java(letter, count, &letters).ok_or_else(|| {
                    Error::invalid(format!(
                        "`{}` in the pattern '{pattern}' is not supported; \
                         write it like 'yyyy-MM-dd HH:mm:ss.SSS'",
                        letter.to_string().repeat(count)
                    ))
                })?;
                push(&mut plain, Some(piece));
            }
        }
        push(&mut plain, None);
        Ok(Self(pieces))
    }

    /// The time in UTC that all of `text` spells. What the pattern leaves out is the earliest.
    pub fn parse(&self, text: &str) -> Option<NaiveDateTime> {
        let (moment, "") = self.read_start(text.trim())? else { return None };
        let (nanos, second) = (moment.nanos(), i128::from(NANOS_PER_SECOND));
        let (seconds, nanos) = (nanos.div_euclid(second) as i64, nanos.rem_euclid(second) as u32);
        DateTime::from_timestamp(seconds, nanos).map(|at| at.naive_utc())
    }

    /// Spells a time as the clocks of its zone show it.
    pub fn spell(&self, at: DateTime<FixedOffset>) -> String {
        let mut text = String::new();
        for piece in &self.0 {
            // Only an item that cannot be written fails, and it is left out.
            let _ = match piece {
                Piece::Items(items) => at.format_with_items(items.iter()).write_to(&mut text),
                Piece::Fraction(width) => {
                    write!(text, "{:0width$}", at.nanosecond() / 10_u32.pow(9 - *width as u32))
                }
                Piece::Zone(utc) if at.offset().local_minus_utc() == 0 => text.write_str(utc),
                Piece::Zone("+0000") => at.format("%z").write_to(&mut text),
                Piece::Zone(_) => at.format("%:z").write_to(&mut text),
                Piece::Derived(number, width) => {
                    write!(text, "{:0width$}", number(at.naive_local()))
                }
            };
        }
        text
    }

    /// Reads a cell. A pattern that has no time may still be followed by one.
    pub(super) fn read(&self, text: &[u8]) -> Option<Moment> {
        match self.read_start(str::from_utf8(text).ok()?)? {
            (Moment { days, nanos_of_day: None, .. }, rest) => Moment::on(days, rest.as_bytes()),
            (moment, rest) => rest.is_empty().then_some(moment),
        }
    }

    fn read_start<'a>(&self, text: &'a str) -> Option<(Moment, &'a str)> {
        let mut parsed = Parsed::new();
        let rest = self.0.iter().try_fold(text, |rest, piece| piece.read(rest, &mut parsed))?;
        // `%Y` also takes the 24 of 31/01/24, which is never meant as that year.
        let is_cut_short = |year| year < 100 && !text.contains(&format!("{year:04}"));
        if parsed.year().is_some_and(|year| !(1..=9999).contains(&year) || is_cut_short(year)) {
            return None;
        }
        let has_clock = parsed.hour_mod_12().is_some() || parsed.timestamp().is_some();
        if parsed.timestamp().is_none() {
            // Each of these is refused if the text gave a value, which then stays.
            if parsed.to_naive_date().is_err() {
                let _ = parsed.year_mod_100().map_or_else(|| parsed.set_year(1970), |_| Ok(()));
                let _ = (parsed.set_month(1), parsed.set_day(1));
            }
            let _ = parsed.set_minute(0);
        }
        let offset_seconds = parsed.offset();
        let (date, nanos_of_day) = if has_clock {
            let at = parsed.to_naive_datetime_with_offset(offset_seconds.unwrap_or(0)).ok()?;
            let seconds = i64::from(at.num_seconds_from_midnight());
            (at.date(), Some(seconds * NANOS_PER_SECOND + i64::from(at.nanosecond())))
        } else {
            (parsed.to_naive_date().ok()?, None)
        };
        Some((Moment { days: date.to_epoch_days(), nanos_of_day, offset_seconds }, rest))
    }
}

impl FromStr for DatePattern {
    type Err = Error;

    fn from_str(pattern: &str) -> Result<Self> {
        if !pattern.contains('%') {
            return Self::java(pattern);
        }
        Piece::strftime(pattern).map(|piece| Self(vec![piece])).ok_or_else(|| {
            Error::invalid(format!(
                "'{pattern}' is not a date pattern; write it like '%d/%m/%Y' or 'dd/MM/yyyy HH:mm'"
            ))
        })
    }
}

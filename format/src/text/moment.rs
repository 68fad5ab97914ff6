//! Reads dates and times. A spelling that has two meanings is read only when told which.

use chrono::Month;

use super::pattern::DatePattern;

pub(super) const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Which comes first in `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A day, and what else its text gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Moment {
    /// Since 1970.
    pub days: i32,
    pub nanos_of_day: Option<i64>,
    pub offset_seconds: Option<i32>,
}

impl Moment {
    /// Reads `2024-01-31`, `2024/1/31`, `31 Jan 2024`, `Jan 31, 2024`, a date in `order` or one
    /// of `patterns`, and then any time and offset.
    #[inline(always)]
    pub fn read(text: &[u8], order: Option<DateOrder>, patterns: &[DatePattern]) -> Option<Self> {
        match iso_date(text) {
            Some(days) if patterns.is_empty() => Self::on(days, &text[10..]),
            _ => Self::read_other(text.trim_ascii(), order, patterns),
        }
    }

    fn read_other(text: &[u8], order: Option<DateOrder>, patterns: &[DatePattern]) -> Option<Self> {
        patterns.iter().find_map(|pattern| pattern.read(text)).or_else(|| {
            let mut rest = Scanner(text);
            Self::on(rest.date(order)?, rest.0)
        })
    }

    #[inline(always)]
    pub fn on(days: i32, rest: &[u8]) -> Option<Self> {
        let mut moment = Self { days, nanos_of_day: None, offset_seconds: None };
        if !rest.is_empty() && !rest.trim_ascii().is_empty() {
            let mut rest = Scanner(rest.trim_ascii_end());
            rest.any_of(b"Tt ,")?;
            moment.nanos_of_day = Some(rest.clock()?);
            if !rest.0.is_empty() {
                moment.offset_seconds = Some(rest.offset().filter(|_| rest.0.is_empty())?);
            }
        }
        Some(moment)
    }

    /// Nanoseconds since 1970: of UTC if there is an offset, and else of the wall clock.
    pub fn nanos(&self) -> i128 {
        let seconds = i64::from(self.days) * 86_400 - i64::from(self.offset_seconds.unwrap_or(0));
        i128::from(seconds) * i128::from(NANOS_PER_SECOND)
            + i128::from(self.nanos_of_day.unwrap_or(0))
    }
}

/// The nanoseconds since midnight of a time alone.
pub(super) fn time_of_day(text: &[u8]) -> Option<i64> {
    let mut rest = Scanner(text.trim_ascii());
    rest.clock().filter(|_| rest.0.is_empty())
}

#[inline(always)]
fn iso_date(text: &[u8]) -> Option<i32> {
    let &[y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = text.first_chunk()? else { return None };
    let digits = [y1, y2, y3, y4, m1, m2, d1, d2].map(|byte| u32::from(byte.wrapping_sub(b'0')));
    if digits.iter().fold(false, |any, digit| any | (*digit > 9)) {
        return None;
    }
    let pair = |at: usize| digits[at] * 10 + digits[at + 1];
    date(pair(0) * 100 + pair(2), pair(4), pair(6))
}

/// The days since 1970 of a date in the years 1 to 9999, if there is such a date.
#[inline(always)]
fn date(year: u32, month: u32, day: u32) -> Option<i32> {
    const MONTH_STARTS: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    const DAYS_BEFORE_1970: i32 = 719_162;
    let &[start, end] = MONTH_STARTS.get(month.checked_sub(1)? as usize..)?.first_chunk()?;
    let (past, leap_days) = (year.checked_sub(1)?, |years| years / 4 - years / 100 + years / 400);
    let is_leap = leap_days(year) > leap_days(past);
    let days = 365 * past + leap_days(past) + start + u32::from(is_leap & (month > 2)) + day;
    let exists = day.wrapping_sub(1) < end - start + u32::from(is_leap & (month == 2));
    (exists && year <= 9999).then_some(days as i32 - 1 - DAYS_BEFORE_1970)
}

/// The text not yet read.
struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        self.0 = rest;
        taken
    }

    fn any_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    fn spaces(&mut self) {
        self.take_while(|byte| *byte == b' ');
    }

    fn number(&mut self, least_digits: usize, most_digits: usize) -> Option<u32> {
        let digits = self.take_while(u8::is_ascii_digit);
        (least_digits..=most_digits).contains(&digits.len()).then(|| value_of(digits))
    }

    fn month_name(&mut self) -> Option<u32> {
        let name = str::from_utf8(self.take_while(u8::is_ascii_alphabetic)).ok()?;
        Some(name.parse::<Month>().ok()?.number_from_month())
    }

    fn date(&mut self, order: Option<DateOrder>) -> Option<i32> {
        if self.0.first()?.is_ascii_alphabetic() {
            let month = self.month_name()?;
            self.any_of(b" -")?;
            let day = self.number(1, 2)?;
            self.any_of(b",");
            self.any_of(b" -")?;
            return date(self.number(4, 4)?, month, day);
        }
        let first = self.take_while(u8::is_ascii_digit);
        let mark = self.any_of(b"-/. ")?;
        let has_month_name = self.0.first()?.is_ascii_alphabetic();
        // 2024.1.5 is more often a version than a date.
        let least_digits = if mark == b'.' && first.len() == 4 { 2 } else { 1 };
        let second =
            if has_month_name { self.month_name()? } else { self.number(least_digits, 2)? };
        self.any_of(&[mark]).filter(|mark| has_month_name || *mark != b' ')?;
        if first.len() == 4 {
            return date(value_of(first), second, self.number(least_digits, 2)?);
        }
        let (first, year) = (Scanner(first).number(1, 2)?, self.number(4, 4)?);
        // Those who write dots put the day first.
        match if has_month_name || mark == b'.' { DateOrder::DayFirst } else { order? } {
            DateOrder::DayFirst => date(year, second, first),
            DateOrder::MonthFirst => date(year, first, second),
        }
    }

    fn clock(&mut self) -> Option<i64> {
        self.spaces();
        let mut hour = self.number(1, 2)?;
        self.any_of(b":")?;
        let minute = self.number(2, 2)?;
        let second = if self.any_of(b":").is_some() { self.number(2, 2)? } else { 0 };
        let mut nanos = 0;
        if self.any_of(b".,").is_some() {
            let digits = self.take_while(u8::is_ascii_digit);
            let (kept, finer) = digits.split_at(digits.len().min(9));
            if kept.is_empty() || finer.iter().any(|digit| *digit != b'0') {
                return None;
            }
            nanos = value_of(kept) * 10_u32.pow(9 - kept.len() as u32);
        }
        self.spaces();
        if let Some(half) = self.any_of(b"AaPp") {
            self.any_of(b"Mm").filter(|_| (1..=12).contains(&hour))?;
            hour = hour % 12 + if half.eq_ignore_ascii_case(&b'p') { 12 } else { 0 };
            self.spaces();
        }
        let seconds = i64::from(hour * 3600 + minute * 60 + second);
        (hour < 24 && minute < 60 && second < 60)
            .then(|| seconds * NANOS_PER_SECOND + i64::from(nanos))
    }

    fn offset(&mut self) -> Option<i32> {
        let Some(sign) = self.any_of(b"+-") else {
            let name = self.take_while(u8::is_ascii_alphabetic);
            return matches!(name, b"Z" | b"z" | b"UTC" | b"GMT").then_some(0);
        };
        let (hours, minutes) = match self.take_while(u8::is_ascii_digit) {
            digits @ [_, _, _, _] => (value_of(&digits[..2]), value_of(&digits[2..])),
            hours @ [_, _] if self.any_of(b":").is_some() => (value_of(hours), self.number(2, 2)?),
            hours @ [_, _] => (value_of(hours), 0),
            _ => return None,
        };
        let seconds = (hours * 3600 + minutes * 60) as i32;
        (hours < 24 && minutes < 60).then_some(if sign == b'-' { -seconds } else { seconds })
    }
}

/// At most nine digits.
fn value_of(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, order: Option<DateOrder>, pattern: Option<&str>) -> Option<String> {
        let patterns: Vec<_> = pattern.iter().map(|pattern| pattern.parse().unwrap()).collect();
        let nanos = Moment::read(text.as_bytes(), order, &patterns)?.nanos();
        Some(chrono::DateTime::from_timestamp_nanos(nanos as i64).naive_utc().to_string())
    }

    #[test]
    fn spellings_with_one_meaning_need_no_help() {
        let days = ["2024-01-05", " 2024/1/5 ", "5.1.2024", "05-JAN-2024", "January 5, 2024"];
        for text in days {
            assert_eq!(read(text, None, None).unwrap(), "2024-01-05 00:00:00", "{text}");
        }
        for text in ["2024-01-05T15:04:00Z", "2024-01-05 3:04 PM", "2024-01-05 20:34:00.0+05:30"] {
            assert_eq!(read(text, None, None).unwrap(), "2024-01-05 15:04:00", "{text}");
        }
        for text in ["01/02/2024", "2023-02-29", "2024-01-05x", "2024-01-05 24:00", "1.2.24", ""] {
            assert_eq!(read(text, None, None), None, "{text}");
        }
    }

    #[test]
    fn days_are_counted_as_the_calendar_has_them() {
        for year in (0..=10_000).step_by(25).chain([1, 1970, 2024, 9999]) {
            for (month, day) in (0..14).flat_map(|month| (0..33).map(move |day| (month, day))) {
                let known = chrono::NaiveDate::from_ymd_opt(year as i32, month, day);
                let expected = known.filter(|_| (1..=9999).contains(&year));
                assert_eq!(date(year, month, day), expected.map(|date| date.to_epoch_days()));
            }
        }
    }

    #[test]
    fn an_order_or_a_pattern_settles_the_rest() {
        let expected = Some("2024-02-01 10:30:00".to_owned());
        assert_eq!(read("01/02/2024 10:30", Some(DateOrder::DayFirst), None), expected);
        assert_eq!(read("2/1/2024 10:30", Some(DateOrder::MonthFirst), None), expected);
        assert_eq!(read("01/02/24 10:30", None, Some("%d/%m/%y")), expected);
        assert_eq!(read("20240201T103000.000", None, Some("yyyyMMdd'T'HHmmss.SSS")), expected);
        assert_eq!(read("01/02/24", None, Some("%d/%m/%Y")), None);
        assert!("yyyy-QQ".parse::<DatePattern>().is_err());
    }
}

//! Turns the cells of one column into an Arrow array.

mod nested;

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::*;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, Offset, TimeZone};
use skep_types::{Precision, Result, Type};

use super::format::{Spelling, TextFormat};
use super::moment::{Moment, time_of_day};
use super::number::{Parts, Simple, float, respell};
use super::tokenizer::Cell;

/// The first and the last microsecond of the years 1 to 9999.
const MICROS: std::ops::RangeInclusive<i128> = -62_135_596_800_000_000..=253_402_300_799_999_999;

/// What R, SQL tools and people put where a number or a date is unknown.
pub(super) fn is_missing_word(text: &[u8]) -> bool {
    let words = ["NA", "N/A", "#N/A", "NULL", "None", r"\N"];
    words.iter().any(|word| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

pub(super) fn boolean(text: &[u8]) -> Option<bool> {
    let is = |word: &[u8]| text.trim_ascii().eq_ignore_ascii_case(word);
    is(b"true").then_some(true).or_else(|| is(b"false").then_some(false))
}

/// Tells the cells that mean NULL. Most are ruled out by their length alone.
#[derive(Clone, Copy)]
pub(super) struct NullMarkers<'a> {
    markers: &'a [String],
    lengths: u64,
}

impl<'a> NullMarkers<'a> {
    pub fn of(format: &'a TextFormat) -> Self {
        let lengths = format.nulls.iter().fold(0, |bits, marker| bits | 1 << (marker.len() % 64));
        Self { markers: &format.nulls, lengths }
    }

    #[inline(always)]
    pub fn matches(self, bytes: &[u8], cell: Cell) -> bool {
        self.lengths >> (cell.len() % 64) & 1 != 0
            && self.markers.iter().any(|marker| marker.as_bytes() == cell.text(bytes))
    }
}

/// Parses columns of one chunk. A cell that its type cannot hold becomes NULL, and is listed.
pub(super) struct ColumnParser<'a> {
    bytes: &'a [u8],
    format: &'a TextFormat,
    spelling: &'a Spelling,
    nulls: NullMarkers<'a>,
    /// The cells that were refused, each with the type that refused it.
    pub refused: Vec<(Cell, &'a Type)>,
}

impl<'a> ColumnParser<'a> {
    pub fn new(bytes: &'a [u8], format: &'a TextFormat, spelling: &'a Spelling) -> Self {
        Self { bytes, format, spelling, nulls: NullMarkers::of(format), refused: Vec::new() }
    }

    /// `level` counts the separators that enclosing values have used.
    pub fn parse(&mut self, cells: &[Cell], to: &'a Type, level: usize) -> Result<ArrayRef> {
        let (bytes, marks) = (self.bytes, self.spelling.marks);
        let simple = |cell| Simple::read(bytes, cell, marks.decimal_mark());
        let Spelling { order, patterns, .. } = self.spelling;
        let moment = |text: &[u8]| Moment::read(text, *order, patterns);
        let day = |text: &[u8]| {
            let moment = moment(text).filter(|moment| moment.nanos_of_day.unwrap_or(0) == 0)?;
            Some(moment.days)
        };
        let steps = |nanos: i128, precision: Precision| match precision {
            Precision::Nanos => i64::try_from(nanos).ok(),
            Precision::Micros => Some(nanos / 1000)
                .filter(|micros| micros * 1000 == nanos && MICROS.contains(micros))
                .map(|micros| micros as i64),
        };
        Ok(match to {
            Type::Boolean => {
                let (values, nulls) = self.each(cells, to, |_| None, boolean);
                Arc::new(BooleanArray::new(values.into(), nulls))
            }
            Type::TinyInt => self.exact::<Int8Type>(cells, to, 0),
            Type::SmallInt => self.exact::<Int16Type>(cells, to, 0),
            Type::Int => self.exact::<Int32Type>(cells, to, 0),
            Type::BigInt => self.exact::<Int64Type>(cells, to, 0),
            Type::UTinyInt => self.exact::<UInt8Type>(cells, to, 0),
            Type::USmallInt => self.exact::<UInt16Type>(cells, to, 0),
            Type::UInt => self.exact::<UInt32Type>(cells, to, 0),
            Type::UBigInt => self.exact::<UInt64Type>(cells, to, 0),
            Type::Decimal(_, scale) => self.exact::<Decimal128Type>(cells, to, (*scale).into()),
            Type::Duration(Precision::Micros) => {
                self.exact::<DurationMicrosecondType>(cells, to, 6)
            }
            Type::Duration(Precision::Nanos) => self.exact::<DurationNanosecondType>(cells, to, 9),
            Type::Float => self.primitive::<Float32Type>(
                cells,
                to,
                |cell| simple(cell)?.to_f32(),
                |text| float(&respell(text, marks)?),
            ),
            Type::Double => self.primitive::<Float64Type>(
                cells,
                to,
                |cell| simple(cell)?.to_f64(),
                |text| float(&respell(text, marks)?),
            ),
            Type::Date => {
                self.primitive::<Date32Type>(cells, to, |cell| day(cell.text(bytes)), day)
            }
            Type::Time(precision) => {
                self.steps(cells, to, |text| steps(time_of_day(text)?.into(), *precision))?
            }
            Type::Timestamp(precision) => {
                self.steps(cells, to, |text| steps(moment(text)?.nanos(), *precision))?
            }
            Type::TimestampTz(precision, zone) => {
                let zone: Tz = zone.parse()?;
                self.steps(cells, to, |text| steps(in_zone(moment(text)?, zone)?, *precision))?
            }
            Type::String | Type::Varchar(_) | Type::Char(_) => self.strings(cells, to)?,
            Type::Binary | Type::FixedBinary(_) => self.binaries(cells, to)?,
            Type::Array(item) | Type::FixedArray(item, _) => self.lists(cells, to, item, level)?,
            Type::Map(key, value) => self.maps(cells, to, (key, value), level)?,
            Type::Struct(_) => self.structs(cells, to, level)?,
            Type::Union(variants) => self.unions(cells, to, variants, level)?,
        })
    }

    /// Tries `fast` on each cell as it stands, and then `slow` on its unescaped text.
    #[inline(always)]
    fn each<V: Default>(
        &mut self,
        cells: &[Cell],
        to: &'a Type,
        fast: impl Fn(Cell) -> Option<V>,
        slow: impl Fn(&[u8]) -> Option<V>,
    ) -> (Vec<V>, Option<NullBuffer>) {
        let (bytes, markers, mut absent) = (self.bytes, self.nulls, Vec::new());
        let values = cells.iter().enumerate().map(|(row, &cell)| {
            let value = match markers.matches(bytes, cell) {
                true => None,
                false => fast(cell).or_else(|| self.slowly(cell, to, &slow)),
            };
            value.unwrap_or_else(|| {
                absent.push(row);
                V::default()
            })
        });
        (values.collect(), nulls_at(&absent, cells.len()))
    }

    #[inline(never)]
    fn slowly<V>(
        &mut self,
        cell: Cell,
        to: &'a Type,
        parse: impl Fn(&[u8]) -> Option<V>,
    ) -> Option<V> {
        let text = self.unescaped(cell);
        let value = parse(&text);
        let is_unknown = || self.spelling.has_missing_words && is_missing_word(&text);
        if value.is_none() && !text.trim_ascii().is_empty() && !is_unknown() {
            self.refused.push((cell, to));
        }
        value
    }

    #[inline(always)]
    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        cells: &[Cell],
        to: &'a Type,
        fast: impl Fn(Cell) -> Option<T::Native>,
        slow: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> ArrayRef {
        let (values, nulls) = self.each(cells, to, fast, slow);
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(to.to_arrow()))
    }

    /// Numbers that are stored times ten to the `scale`. A duration is spelled in seconds.
    fn exact<T>(&mut self, cells: &[Cell], to: &'a Type, scale: usize) -> ArrayRef
    where
        T: ArrowPrimitiveType<Native: TryFrom<i128>>,
    {
        let (bytes, marks) = (self.bytes, self.spelling.marks);
        let limit = 10_u128.pow(if let Type::Decimal(precision, _) = to {
            (*precision).into()
        } else {
            38
        });
        let fit = |number: i128| number.try_into().ok().filter(|_| number.unsigned_abs() < limit);
        let fast = |cell| fit(Simple::read(bytes, cell, marks.decimal_mark())?.unscaled(scale)?);
        let slow = |text: &[u8]| fit(Parts::of(&respell(text, marks)?)?.unscaled(scale)?);
        self.primitive::<T>(cells, to, fast, slow)
    }

    fn steps(
        &mut self,
        cells: &[Cell],
        to: &'a Type,
        parse: impl Fn(&[u8]) -> Option<i64>,
    ) -> Result<ArrayRef> {
        let bytes = self.bytes;
        let (values, nulls) = self.each(cells, to, |cell| parse(cell.text(bytes)), &parse);
        Ok(cast(&Int64Array::new(values.into(), nulls), &to.to_arrow())?)
    }

    /// Quotes make text of what would be NULL.
    #[inline(always)]
    fn is_null(&self, cell: Cell) -> bool {
        cell.is_missing() || self.nulls.matches(self.bytes, cell) && !cell.is_quoted()
    }

    fn unescaped(&self, cell: Cell) -> Cow<'a, [u8]> {
        let (text, syntax) = (cell.text(self.bytes), &self.format.syntax);
        if syntax.escape.is_none_or(|escape| !text.contains(&escape)) {
            return text.into();
        }
        let (mut plain, mut at) = (Vec::with_capacity(text.len()), 0);
        while at < text.len() {
            let is_escaped = syntax.escapes_next(text, at);
            at += usize::from(is_escaped);
            plain.push(match text[at] {
                b'n' if is_escaped && self.format.escapes_line_ends => b'\n',
                b'r' if is_escaped && self.format.escapes_line_ends => b'\r',
                byte => byte,
            });
            at += 1;
        }
        plain.into()
    }

    fn strings(&mut self, cells: &[Cell], to: &'a Type) -> Result<ArrayRef> {
        if to == &Type::String
            && self.format.syntax.escape.is_none()
            && let Some(strings) = self.verbatim_strings(cells)
        {
            return Ok(Arc::new(strings));
        }
        let mut strings = StringBuilder::with_capacity(cells.len(), 0);
        for &cell in cells {
            let bytes = self.unescaped(cell);
            let text = str::from_utf8(&bytes).ok().and_then(|text| {
                let (text, most_chars) = match to {
                    Type::Char(length) => (text.trim_end_matches(' '), *length as usize),
                    Type::Varchar(length) => (text, *length as usize),
                    _ => (text, usize::MAX),
                };
                (text.len() <= most_chars || text.chars().count() <= most_chars).then_some(text)
            });
            strings.append_option(self.checked(cell, to, text));
        }
        Ok(Arc::new(strings.finish()))
    }

    /// `None` if some cell is not UTF-8.
    fn verbatim_strings(&self, cells: &[Cell]) -> Option<StringArray> {
        const STEP: usize = 16;
        let mut text = vec![0; cells.iter().map(|cell| cell.len()).sum::<usize>() + STEP];
        let (mut offsets, mut absent, mut end) = (vec![0; cells.len() + 1], Vec::new(), 0);
        for (row, (&cell, offset)) in cells.iter().zip(&mut offsets[1..]).enumerate() {
            if self.is_null(cell) {
                absent.push(row);
            } else {
                // A copy of fixed size is one instruction; the next cell overwrites the excess.
                match self.bytes[cell.start()..].first_chunk::<STEP>() {
                    Some(step) if cell.len() <= STEP => text[end..end + STEP].copy_from_slice(step),
                    _ => text[end..end + cell.len()].copy_from_slice(cell.text(self.bytes)),
                }
                end += cell.len();
            }
            *offset = end as i32;
        }
        text.truncate(end);
        let (offsets, nulls) = (OffsetBuffer::new(offsets.into()), nulls_at(&absent, cells.len()));
        StringArray::try_new(offsets, text.into(), nulls).ok()
    }

    /// `value`, unless the cell is NULL. Refuses the cell if it has none.
    fn checked<V>(&mut self, cell: Cell, to: &'a Type, value: Option<V>) -> Option<V> {
        if self.is_null(cell) {
            return None;
        }
        if value.is_none() {
            self.refused.push((cell, to));
        }
        value
    }

    /// As in Hive, a cell is Base64 if it can be, and else its own bytes.
    fn binaries(&mut self, cells: &[Cell], to: &'a Type) -> Result<ArrayRef> {
        let decode = |&cell: &Cell| {
            let text = self.unescaped(cell);
            let bytes = BASE64.decode(&text).unwrap_or_else(|_| text.into_owned());
            let fits = !matches!(to, Type::FixedBinary(length) if *length as usize != bytes.len());
            self.checked(cell, to, fits.then_some(bytes))
        };
        Ok(cast(&cells.iter().map(decode).collect::<BinaryArray>(), &to.to_arrow())?)
    }
}

pub(super) fn nulls_at(rows: &[usize], row_count: usize) -> Option<NullBuffer> {
    rows.first()?;
    let mut valid = BooleanBufferBuilder::new(row_count);
    valid.append_n(row_count, true);
    rows.iter().for_each(|row| valid.set_bit(*row, false));
    Some(valid.finish().into())
}

/// Nanoseconds of UTC. A wall clock that the zone skips or repeats names no instant.
fn in_zone(mut moment: Moment, zone: Tz) -> Option<i128> {
    if moment.offset_seconds.is_none() {
        let seconds = moment.nanos().div_euclid(1_000_000_000) as i64;
        let wall_clock = DateTime::from_timestamp(seconds, 0)?.naive_utc();
        let offset = zone.offset_from_local_datetime(&wall_clock).single()?;
        moment.offset_seconds = Some(offset.fix().local_minus_utc());
    }
    Some(moment.nanos())
}

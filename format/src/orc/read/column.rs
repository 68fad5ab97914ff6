//! Opens a column's streams, and makes Arrow arrays of the rows that spans keep.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanArray, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowNativeType, DataType};
use bytemuck::Pod;
use skep_types::{Error, Precision, Result, Type};

use super::bytes::{BitRuns, ByteRuns, Fixed};
use super::calendar::proleptic_day;
use super::decimal::Decimals;
use super::input::{Input, Positions};
use super::integers::{Format, Integers};
use super::nested::Nested;
use super::span::{Budget, Source, Span, kept};
use super::strings::{Strings, Test};
use super::stripe::{Stripe, StripeFooter};
use super::timestamp::Timestamps;
use crate::orc::Codec;
use crate::orc::bits::Bits;
use crate::orc::kernels::{Lane, map, spread};
use crate::orc::proto::{self, encoding, stream};
use crate::orc::schema::{Column, kind};

/// Opens streams, one column after another, and each column's in the order of its row index.
pub struct Opener<'a> {
    pub stripe: &'a Arc<Stripe>,
    pub footer: Arc<StripeFooter>,
    /// The column being opened.
    pub id: u32,
    /// Whether every stream so far has its place in a row index.
    pub can_seek: bool,
    /// No row group from this one on will be read.
    end_group: usize,
    encoding: u32,
    index: Option<Arc<proto::RowIndex>>,
    positions_used: usize,
}

impl<'a> Opener<'a> {
    /// An opener for reading from the start of the stripe only.
    pub fn sequential(stripe: &'a Arc<Stripe>) -> Result<Self> {
        Ok(Self { can_seek: false, ..Self::new(stripe, usize::MAX)? })
    }

    pub fn new(stripe: &'a Arc<Stripe>, end_group: usize) -> Result<Self> {
        let (footer, can_seek) = (stripe.footer()?, stripe.group_count() > 1);
        Ok(Self {
            stripe,
            footer,
            id: 0,
            can_seek,
            end_group,
            encoding: 0,
            index: None,
            positions_used: 0,
        })
    }

    /// Moves on to a column, and opens its `PRESENT` stream if it has one.
    pub fn enter(&mut self, id: u32) -> Result<Option<BitRuns>> {
        self.leave();
        (self.id, self.encoding) = (id, self.footer.encoding(id)?.kind());
        if self.encoding > encoding::DICTIONARY_V2 {
            return Err(Error::unsupported(format!("encoding {} is unknown", self.encoding)));
        }
        let has_present = self.footer.stream(id, stream::PRESENT).is_some_and(|s| s.length > 0);
        let is_struct = self.stripe.container.footer.types[id as usize].kind() == kind::STRUCT;
        if self.can_seek && (has_present || !is_struct) {
            self.index = self.stripe.row_index(id)?;
            self.can_seek = self.index.is_some();
        }
        Ok(has_present.then(|| BitRuns::new(self.input(stream::PRESENT, 2))))
    }

    /// An index whose entries do not have just the numbers that the streams need is not used.
    pub fn leave(&mut self) {
        let used = std::mem::take(&mut self.positions_used);
        if let Some(index) = self.index.take() {
            self.can_seek &= index.entries.iter().all(|entry| entry.positions.len() == used);
        }
    }

    /// A stream whose position has `skips` more numbers after the place of its bytes.
    pub fn input(&mut self, kind: u32, skips: usize) -> Input {
        let extent = self.footer.stream(self.id, kind).cloned().unwrap_or_default();
        let positions =
            self.index.clone().map(|index| Positions { index, first: self.positions_used });
        self.positions_used +=
            skips + if self.stripe.container.codec == Codec::None { 1 } else { 2 };
        Input::new(self.stripe.clone(), extent, positions, self.end_group)
    }

    /// A stream that has no position.
    pub fn whole(&self, kind: u32) -> Input {
        Input::whole(
            self.stripe.clone(),
            self.footer.stream(self.id, kind).cloned().unwrap_or_default(),
        )
    }

    pub fn format(&self, is_signed: bool) -> Format {
        Format { is_version_2: self.encoding >= encoding::DIRECT_V2, is_signed }
    }

    pub fn integers<T: Lane>(&mut self, kind: u32, is_signed: bool) -> Integers<T> {
        Integers::new(self.input(kind, 1), self.format(is_signed))
    }

    pub fn dictionary_size(&self) -> Option<u32> {
        self.footer.dictionary_size(self.id)
    }
}

/// Which values of a column to read, and where they go in the array.
#[derive(Clone)]
pub struct Selection<'a> {
    pub spans: Cow<'a, [Span]>,
    /// A bit for each slot of the array, set where a kept value goes. `None` if all are.
    pub valid: Option<Cow<'a, Bits>>,
}

impl<'a> Selection<'a> {
    pub fn new(spans: &'a [Span]) -> Self {
        Self { spans: spans.into(), valid: None }
    }

    /// The length of the array.
    pub fn slot_count(&self) -> usize {
        self.valid.as_deref().map_or_else(|| kept(&self.spans), Bits::len)
    }

    pub fn borrowed(&self) -> Selection<'_> {
        Selection {
            spans: Cow::Borrowed(&self.spans),
            valid: self.valid.as_deref().map(Cow::Borrowed),
        }
    }

    /// Narrows the selection to the values that `present` says are not NULL.
    pub fn narrow(&mut self, present: &mut BitRuns) -> Result<()> {
        let (kept, spans) = present.gather(&self.spans)?;
        self.spans = spans.into();
        if kept.count_ones() < kept.len() {
            let valid = self.valid.as_ref().map(|slots| kept.deposit(slots));
            self.valid = Some(Cow::Owned(valid.unwrap_or(kept)));
        }
        Ok(())
    }

    pub fn into_nulls(self) -> Option<NullBuffer> {
        self.valid.map(|valid| valid.into_owned().into())
    }
}

pub struct Decoder {
    present: Option<BitRuns>,
    values: Values,
    data_type: DataType,
}

enum Values {
    Booleans(BitRuns),
    Bytes(ByteRuns),
    Ints(Integers<i32>),
    HybridDays(Integers<i32>),
    Longs(Integers<i64>),
    Floats(Fixed<i32>),
    Doubles(Fixed<i64>),
    Decimals(Decimals),
    Timestamps(Timestamps, Precision),
    Strings(Strings),
    Nested(Nested),
}

impl Decoder {
    pub fn open(opener: &mut Opener, column: Column, data_type: &DataType) -> Result<Box<Self>> {
        if column.data_type.is_nested() {
            Nested::open(opener, column, data_type)
        } else {
            Self::open_leaf(opener, column, data_type)
        }
    }

    pub fn nested(present: Option<BitRuns>, nested: Nested, data_type: &DataType) -> Box<Self> {
        Box::new(Self { present, values: Values::Nested(nested), data_type: data_type.clone() })
    }

    fn open_leaf(opener: &mut Opener, column: Column, data_type: &DataType) -> Result<Box<Self>> {
        let present = opener.enter(column.id)?;
        let values = match column.data_type {
            Type::Boolean => Values::Booleans(BitRuns::new(opener.input(stream::DATA, 2))),
            Type::TinyInt => Values::Bytes(ByteRuns::new(opener.input(stream::DATA, 1))),
            Type::Date if opener.stripe.container.is_hybrid() => {
                Values::HybridDays(opener.integers(stream::DATA, true))
            }
            Type::SmallInt | Type::Int | Type::UTinyInt | Type::USmallInt | Type::Date => {
                Values::Ints(opener.integers(stream::DATA, true))
            }
            Type::BigInt | Type::UInt | Type::Time(_) | Type::Duration(_) => {
                Values::Longs(opener.integers(stream::DATA, true))
            }
            Type::Float => Values::Floats(Fixed::new(opener.input(stream::DATA, 0))),
            Type::Double => Values::Doubles(Fixed::new(opener.input(stream::DATA, 0))),
            Type::Decimal(precision, scale) => {
                Values::Decimals(Decimals::open(opener, *precision, *scale))
            }
            Type::UBigInt => Values::Decimals(Decimals::open(opener, 20, 0)),
            Type::Timestamp(precision) | Type::TimestampTz(precision, _) => {
                Values::Timestamps(Timestamps::open(opener)?, *precision)
            }
            other => Values::Strings(Strings::open(opener, other.is_text())?),
        };
        Ok(Box::new(Self { present, values, data_type: data_type.clone() }))
    }

    pub fn read(&mut self, mut selection: Selection, budget: &Budget) -> Result<ArrayRef> {
        // What has no fixed width takes an offset, and the length that it is made from.
        budget.spend(selection.slot_count(), self.data_type.primitive_width().unwrap_or(8))?;
        if let Some(present) = &mut self.present {
            selection.narrow(present)?;
        }
        match &mut self.values {
            Values::Nested(nested) => nested.read(selection, budget),
            _ => self.read_leaf(selection, budget),
        }
    }

    /// As [`Strings::test`], for a column that has a dictionary.
    pub fn test(&mut self, mut selection: Selection, test: Test) -> Result<Bits> {
        if let Some(present) = &mut self.present {
            selection.narrow(present)?;
        }
        let Values::Strings(strings) = &mut self.values else {
            unreachable!("only text is tested so")
        };
        strings.test(&selection.spans, selection.valid.as_deref(), test)
    }

    fn read_leaf(&mut self, selection: Selection, budget: &Budget) -> Result<ArrayRef> {
        let (spans, valid, data_type) =
            (&*selection.spans, selection.valid.as_deref(), &self.data_type);
        let array = match &mut self.values {
            Values::Booleans(bits) => {
                let bits = bits.gather(spans)?.0;
                let bits = valid.map(|valid| bits.deposit(valid)).unwrap_or(bits);
                Arc::new(BooleanArray::new(bits.into(), selection.into_nulls()))
            }
            Values::Bytes(bytes) => primitive(bytes.gather(spans)?, selection, data_type)?,
            Values::Ints(ints) => primitive(ints.gather(spans)?, selection, data_type)?,
            Values::HybridDays(days) => {
                let days = map(&days.gather(spans)?, |day| proleptic_day(day.into()) as i32);
                primitive(days, selection, data_type)?
            }
            Values::Longs(longs) => primitive(longs.gather(spans)?, selection, data_type)?,
            Values::Floats(bits) => primitive(bits.gather(spans)?, selection, data_type)?,
            Values::Doubles(bits) => primitive(bits.gather(spans)?, selection, data_type)?,
            Values::Decimals(decimals) => primitive(decimals.gather(spans)?, selection, data_type)?,
            Values::Timestamps(timestamps, precision) => {
                primitive(timestamps.gather(spans, *precision)?, selection, data_type)?
            }
            Values::Strings(strings) => {
                let entries = strings.gather(spans, valid, budget)?;
                if let (DataType::FixedSizeBinary(width), Some(valid)) = (data_type, valid) {
                    budget.spend(*width as usize * (valid.len() - valid.count_ones()), 1)?;
                }
                entries.into_array(selection.into_nulls())
            }
            Values::Nested(_) => unreachable!("a nested column is not a leaf"),
        };
        if array.data_type() == data_type {
            return Ok(array);
        }
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        cast_with_options(&array, data_type, &strict).map_err(malformed)
    }
}

/// An array of `data_type` or, if that is narrower than `T`, of the type that stores it.
fn primitive<T: Pod + ArrowNativeType>(
    mut values: Vec<T>,
    selection: Selection,
    data_type: &DataType,
) -> Result<ArrayRef> {
    if let Some(valid) = &selection.valid {
        values = spread(&values, valid.words(), valid.len(), T::zeroed());
    }
    let stored = match size_of::<T>() {
        width if data_type.primitive_width() == Some(width) => data_type.clone(),
        4 => DataType::Int32,
        8 => DataType::Int64,
        _ => DataType::Decimal128(20, 0),
    };
    let builder = ArrayData::builder(stored).len(values.len()).nulls(selection.into_nulls());
    Ok(make_array(builder.add_buffer(Buffer::from_vec(values)).build().map_err(malformed)?))
}

/// Arrow refused what the streams held.
pub fn malformed(error: arrow::error::ArrowError) -> Error {
    Error::corrupt(format!("its values do not fit their type: {error}"))
}

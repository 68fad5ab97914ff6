//! Functions that are written for one row, and are NULL where an argument is.

use std::sync::Arc;

use chrono::{DateTime, FixedOffset, NaiveDateTime};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array, Int64Array, StringArray,
    TimestampMicrosecondArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    DataType, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::Expr;

use super::kernel::{TIMESTAMP, kernel};

/// The arguments at one row. Each must have been cast to the type that is asked of it.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    arguments: &'a [ArrayRef],
    row: usize,
}

impl<'a> Row<'a> {
    pub(super) fn text(self, at: usize) -> &'a str {
        self.arguments[at].as_string::<i32>().value(self.row)
    }

    pub(super) fn bytes(self, at: usize) -> &'a [u8] {
        self.arguments[at].as_binary::<i32>().value(self.row)
    }

    pub(super) fn integer(self, at: usize) -> i64 {
        self.arguments[at].as_primitive::<Int64Type>().value(self.row)
    }

    pub(super) fn double(self, at: usize) -> f64 {
        self.arguments[at].as_primitive::<Float64Type>().value(self.row)
    }

    /// A timestamp in its own zone, or else in UTC.
    pub(super) fn zoned(self, at: usize) -> Result<DateTime<FixedOffset>> {
        let moment = self.moment(at)?.and_utc();
        Ok(match self.arguments[at].data_type() {
            DataType::Timestamp(_, Some(zone)) => {
                moment.with_timezone(&zone.parse::<Tz>()?).fixed_offset()
            }
            _ => moment.fixed_offset(),
        })
    }

    /// A timestamp of micro- or nanoseconds.
    fn moment(self, at: usize) -> Result<NaiveDateTime> {
        let (array, row) = (&self.arguments[at], self.row);
        let moment = match array.data_type() {
            DataType::Timestamp(TimeUnit::Nanosecond, _) => {
                array.as_primitive::<TimestampNanosecondType>().value_as_datetime(row)
            }
            _ => array.as_primitive::<TimestampMicrosecondType>().value_as_datetime(row),
        };
        moment.ok_or_else(|| exec_datafusion_err!("a date is outside the years 1 to 9999"))
    }
}

/// What such a function can give.
pub(super) trait Outcome: Sized {
    const TYPE: DataType;
    fn array(values: Vec<Option<Self>>) -> ArrayRef;
}

macro_rules! outcomes {
    ($($value:ty, $data_type:expr, $array:ty, $stored:expr;)*) => {$(
        impl Outcome for $value {
            const TYPE: DataType = $data_type;

            fn array(values: Vec<Option<Self>>) -> ArrayRef {
                Arc::new(values.into_iter().map(|value| value.map($stored)).collect::<$array>())
            }
        }
    )*};
}

outcomes! {
    String, DataType::Utf8, StringArray, std::convert::identity;
    Vec<u8>, DataType::Binary, BinaryArray, std::convert::identity;
    bool, DataType::Boolean, BooleanArray, std::convert::identity;
    i64, DataType::Int64, Int64Array, std::convert::identity;
    f64, DataType::Float64, Float64Array, std::convert::identity;
    NaiveDateTime, TIMESTAMP, TimestampMicrosecondArray, |at| at.and_utc().timestamp_micros();
}

/// Each row, or nothing for one that has a NULL.
pub(super) fn rows(arguments: &[ArrayRef]) -> impl Iterator<Item = Option<Row<'_>>> {
    let either = |nulls: Option<NullBuffer>, next: &ArrayRef| {
        NullBuffer::union(nulls.as_ref(), next.logical_nulls().as_ref())
    };
    let nulls = arguments.iter().fold(None, either);
    (0..arguments[0].len()).map(move |row| {
        nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(Row { arguments, row })
    })
}

pub(super) fn by_row<V: Outcome>(
    name: impl Into<String>,
    arguments: impl IntoIterator<Item = Expr>,
    run: impl Fn(Row) -> Result<Option<V>> + Send + Sync + 'static,
) -> Expr {
    with_pattern(name, arguments, move |row, _: &mut Compiled<()>| run(row))
}

/// For a function that compiles one of its arguments.
pub(super) fn with_pattern<P, V: Outcome>(
    name: impl Into<String>,
    arguments: impl IntoIterator<Item = Expr>,
    run: impl Fn(Row, &mut Compiled<P>) -> Result<Option<V>> + Send + Sync + 'static,
) -> Expr {
    kernel(name, V::TYPE, arguments, move |arguments| {
        let mut compiled = Compiled::default();
        let values = rows(arguments).map(|row| row.map_or(Ok(None), |row| run(row, &mut compiled)));
        Ok(V::array(values.collect::<Result<_>>()?))
    })
}

/// The pattern of the row before, which is nearly always that of the next.
pub(super) struct Compiled<P>(Option<(String, P)>);

impl<P> Default for Compiled<P> {
    fn default() -> Self {
        Self(None)
    }
}

impl<P> Compiled<P> {
    pub(super) fn get(&mut self, text: &str, compile: fn(&str) -> Result<P>) -> Result<&P> {
        self.0.take_if(|(last, _)| last != text);
        Ok(match &mut self.0 {
            Some((_, pattern)) => pattern,
            empty => &empty.insert((text.into(), compile(text)?)).1,
        })
    }
}

//! What statistics and bloom filters may be trusted to say.
//!
//! Invariant: doubt reads the rows. Whatever a writer is known to have got wrong counts as unknown.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use skep_types::{Bounds, Result, Type, Value};

use super::calendar::{FIRST_GREGORIAN_DAY, SECONDS_PER_DAY};
use super::container::Container;
use super::decimal::rescale;
use super::stripe::Stripe;
use crate::orc::bloom;
use crate::orc::proto::{self, stream, writer};
use crate::orc::schema::Column;

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = SECONDS_PER_DAY as i128 * NANOS_PER_SECOND;

/// The Java writer's versions, each named for the fault that it fixed.
mod fixed {
    pub const MAXIMA_AND_STRINGS: u32 = 1;
    pub const BLOOM_CHARSET: u32 = 3;
    pub const DECIMAL_NULLS: u32 = 4;
    pub const TIMESTAMP_ZONES: u32 = 6;
    pub const SHORT_DECIMALS: u32 = 7;
}

/// Which rows statistics are about.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// A stripe, or all of them.
    Stripes,
    Group {
        is_utc: bool,
    },
}

fn has_fix(container: &Container, version: u32) -> bool {
    !container.is_by_java() || container.writer_version >= version
}

/// What `statistics` say of `row_count` rows of a column that is not inside a list, map or union.
pub fn bounds(
    container: &Container,
    column: Column,
    statistics: &Bytes,
    row_count: u64,
    scope: Scope,
) -> Bounds {
    let statistics = proto::ColumnStatistics::decode(statistics.clone()).unwrap_or_default();
    let has_null = statistics.has_null.unwrap_or(true);
    // A union's NULLs hide in its variants. Old writers without an index counted nothing.
    let is_counted =
        |count: &u64| *count > 0 || statistics.has_null == Some(true) || container.is_own();
    let count = statistics.number_of_values.filter(is_counted);
    let Some(count) = count.filter(|_| !matches!(column.data_type, Type::Union(_))) else {
        return Bounds::UNKNOWN;
    };
    let is_merged_wrongly =
        scope == Scope::Stripes && !has_fix(container, fixed::MAXIMA_AND_STRINGS);
    let range = (count > 0 && !is_merged_wrongly)
        .then(|| range(container, column, statistics, count, scope));
    let (min, max) = range.flatten().unwrap_or_default();
    Bounds { min, max, may_have_null: has_null || count != row_count, may_have_value: count > 0 }
}

type Range = (Option<Value>, Option<Value>);

fn range(
    container: &Container,
    column: Column,
    statistics: proto::ColumnStatistics,
    count: u64,
    scope: Scope,
) -> Option<Range> {
    let integers = |make: &dyn Fn(i64) -> Value| {
        statistics.integer.as_ref().map(|range| (range.minimum.map(make), range.maximum.map(make)))
    };
    let decimals = |scale, make: &dyn Fn(i128) -> Value| {
        let bound = |text: &Option<String>| parse_decimal(text.as_ref()?, scale).map(make);
        statistics.decimal.as_ref().map(|range| (bound(&range.minimum), bound(&range.maximum)))
    };
    match column.data_type {
        Type::Boolean => {
            let trues = *statistics.bucket?.count.first()?;
            // Other readers never prune on this count, so other writers are not held to it.
            container.is_own().then(|| (Some((trues == count).into()), Some((trues > 0).into())))
        }
        Type::UBigInt => decimals(0, &Value::Int),
        data_type if data_type.integer_range().is_some() => integers(&Value::from),
        Type::Time(precision) => {
            integers(&|n| Value::Time(n.saturating_mul(precision.nanos_per_step())))
        }
        Type::Duration(precision) => {
            integers(&|n| Value::Duration(i128::from(n) * i128::from(precision.nanos_per_step())))
        }
        Type::Float | Type::Double => {
            // Only the sum shows a NaN, which is above every number.
            let range = statistics.double?;
            let is_number = |value: &f64| !value.is_nan();
            let min = range.minimum.filter(|_| range.sum.is_none_or(|sum| is_number(&sum)));
            let max = range.maximum.filter(|_| range.sum.as_ref().is_some_and(is_number));
            Some((min.filter(is_number).map(Value::Float), max.filter(is_number).map(Value::Float)))
        }
        Type::Decimal(precision, scale) => {
            let is_short_and_wrong = *precision <= 18
                && container.writer_version == fixed::TIMESTAMP_ZONES
                && !has_fix(container, fixed::SHORT_DECIMALS);
            (has_fix(container, fixed::DECIMAL_NULLS) && !is_short_and_wrong).then_some(())?;
            decimals(*scale, &|unscaled| Value::Decimal(unscaled, *scale))
        }
        // `CHAR` is left out: its extremes are padded, and padding changes the order.
        Type::String | Type::Varchar(_) if has_fix(container, fixed::MAXIMA_AND_STRINGS) => {
            let text = |bytes: Option<Vec<u8>>| String::from_utf8(bytes?).ok().map(Value::String);
            let range = statistics.string?;
            Some((
                text(range.minimum.or(range.lower_bound)),
                text(range.maximum.or(range.upper_bound)),
            ))
        }
        Type::Date => {
            let range = statistics.date?;
            let (min, max) = (range.minimum?.into(), range.maximum?.into());
            let (min, max) = in_calendar(container, min, max, FIRST_GREGORIAN_DAY.into());
            let day = |day: i128| day.try_into().ok().map(Value::Date);
            Some((min.and_then(day), day(max)))
        }
        Type::Timestamp(_) | Type::TimestampTz(..)
            if has_fix(container, fixed::TIMESTAMP_ZONES) =>
        {
            timestamps(container, &statistics.timestamp?, scope)
        }
        _ => None,
    }
}

/// Other writers round milliseconds either way, and converted zones by rules of their own.
fn timestamps(
    container: &Container,
    range: &proto::TimestampStatistics,
    scope: Scope,
) -> Option<Range> {
    let margin = match scope {
        _ if container.is_own() => 0,
        Scope::Group { is_utc: true } => 2 * NANOS_PER_SECOND,
        _ => 2 * NANOS_PER_DAY,
    };
    let nanos = |millis: i64, rest: i32| i128::from(millis) * 1_000_000 + i128::from(rest) - 1;
    let min = nanos(range.minimum_utc?, range.minimum_nanos.unwrap_or(1)) - margin;
    let max = nanos(range.maximum_utc?, range.maximum_nanos.unwrap_or(1_000_000)) + margin;
    let (min, max) =
        in_calendar(container, min, max, i128::from(FIRST_GREGORIAN_DAY) * NANOS_PER_DAY);
    Some((min.map(Value::Timestamp), Some(Value::Timestamp(max))))
}

/// Values of the hybrid calendar that lie before its change stay before it, but move.
fn in_calendar(container: &Container, min: i128, max: i128, change: i128) -> (Option<i128>, i128) {
    match container.is_hybrid() {
        true => ((min >= change).then_some(min), max.max(change)),
        false => (Some(min), max),
    }
}

/// Plain decimal text, at a column's scale.
fn parse_decimal(text: &str, scale: u8) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    rescale([whole, fraction].concat().parse().ok()?, i64::from(scale) - fraction.len() as i64)
}

/// A column's bloom filters in one stripe.
pub struct BloomFilters {
    filters: Arc<Vec<proto::BloomFilter>>,
    is_hybrid: bool,
}

impl BloomFilters {
    /// `None` if the column has none that can be trusted.
    pub fn open(stripe: &Arc<Stripe>, column: Column) -> Result<Option<Self>> {
        let (container, footer) = (&stripe.container, stripe.footer()?);
        let kinds = [stream::BLOOM_FILTER_UTF8, stream::BLOOM_FILTER];
        let Some(kind) = kinds.into_iter().find(|kind| footer.stream(column.id, *kind).is_some())
        else {
            return Ok(None);
        };
        let is_utf8 = kind == stream::BLOOM_FILTER_UTF8;
        let is_cpps = container.footer.writer() == writer::CPP;
        let version = container.footer.software_version();
        let is_bad_release = version.is_empty()
            || version.split('-').next() == Some("1.7.0")
            || version
                .strip_prefix("1.6.")
                .is_some_and(|patch| !patch.parse().is_ok_and(|patch: u32| patch > 11));
        let suits_type = match column.data_type {
            // The first filters had another layout, and hashed text in the writer's charset.
            _ if !is_utf8 && !has_fix(container, fixed::BLOOM_CHARSET) => false,
            Type::Decimal(..) | Type::UBigInt => {
                is_utf8 && (container.is_own() || container.is_by_java())
            }
            // These depend on how a writer rounds, widens and converts zones.
            Type::Timestamp(_) | Type::TimestampTz(..) => container.is_own(),
            Type::TinyInt | Type::Float => container.is_own() || container.is_by_java(),
            Type::Boolean | Type::Char(_) => false,
            other => !other.is_nested(),
        };
        if !suits_type
            || is_cpps && is_bad_release
            || footer.encoding(column.id)?.bloom_encoding() > 1
        {
            return Ok(None);
        }
        Ok(Some(Self {
            filters: stripe.bloom_filters(column.id, kind)?,
            is_hybrid: container.is_hybrid(),
        }))
    }

    /// False only if no row of the group equals `value`.
    pub fn may_contain(&self, group: usize, data_type: &Type, value: &Value) -> bool {
        let has =
            |hash| self.filters.get(group).is_none_or(|filter| bloom::may_contain(filter, hash));
        match (value, data_type) {
            (Value::Int(n), Type::UBigInt) => has(bloom::hash_decimal(*n, 0)),
            (Value::Int(n), _) => has(bloom::hash_integer(*n as i64)),
            (Value::Float(0.0), _) => has(bloom::hash_float(0.0)) || has(bloom::hash_float(-0.0)),
            (Value::Float(float), _) => float.is_nan() || has(bloom::hash_float(*float)),
            (Value::Decimal(unscaled, scale), _) => has(bloom::hash_decimal(*unscaled, *scale)),
            (Value::String(text), _) => has(bloom::hash_bytes(text.as_bytes())),
            (Value::Binary(bytes), _) => has(bloom::hash_bytes(bytes)),
            (Value::Date(day), _) if !self.is_hybrid || i64::from(*day) >= FIRST_GREGORIAN_DAY => {
                has(bloom::hash_integer((*day).into()))
            }
            (Value::Time(nanos), Type::Time(precision)) => {
                has(bloom::hash_integer(nanos / precision.nanos_per_step()))
            }
            (Value::Duration(nanos), Type::Duration(precision)) => {
                has(bloom::hash_integer((nanos / i128::from(precision.nanos_per_step())) as i64))
            }
            (Value::Timestamp(nanos), _) => has(bloom::hash_timestamp(*nanos)),
            _ => true,
        }
    }
}

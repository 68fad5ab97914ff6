//! Arrow arrays as plain Python values, with no library needed. A value is exact or refused.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDate, PyDict, PyList};
use skep::arrow::array::{Array, ArrayRef, AsArray};
use skep::arrow::compute::cast;
use skep::arrow::datatypes::*;
use skep::{Type, conform};

use crate::error::Fallible;

/// What Python's `toordinal` gives for 1970-01-01.
pub const EPOCH_ORDINAL: i64 = 719_163;

type Values<'py> = Vec<Bound<'py, PyAny>>;

pub fn python_values<'py>(py: Python<'py>, array: &ArrayRef) -> Fallible<Values<'py>> {
    fn all<'py>(
        py: Python<'py>,
        values: impl IntoIterator<Item = impl IntoPyObject<'py>>,
    ) -> Fallible<Values<'py>> {
        Ok(values.into_iter().map(|value| value.into_bound_py_any(py)).collect::<PyResult<_>>()?)
    }
    let maker = |name: &str| py.import("skep._values")?.getattr(name);
    let each = |make: &dyn Fn(usize) -> Fallible<Bound<'py, PyAny>>| {
        let value = |row| if array.is_null(row) { Ok(py.None().into_bound(py)) } else { make(row) };
        (0..array.len()).map(value).collect::<Fallible<Values<'py>>>()
    };
    let nanos = |unit: &TimeUnit| -> Fallible<_> {
        let steps = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
        let nanos_per_step = match unit {
            TimeUnit::Second => 1_000_000_000,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1000,
            TimeUnit::Nanosecond => 1,
        };
        Ok(move |row| i128::from(steps.value(row)) * nanos_per_step)
    };
    match array.data_type() {
        DataType::Null => Ok(vec![py.None().into_bound(py); array.len()]),
        DataType::Boolean => all(py, array.as_boolean()),
        DataType::Int8 => all(py, array.as_primitive::<Int8Type>()),
        DataType::Int16 => all(py, array.as_primitive::<Int16Type>()),
        DataType::Int32 => all(py, array.as_primitive::<Int32Type>()),
        DataType::Int64 => all(py, array.as_primitive::<Int64Type>()),
        DataType::UInt8 => all(py, array.as_primitive::<UInt8Type>()),
        DataType::UInt16 => all(py, array.as_primitive::<UInt16Type>()),
        DataType::UInt32 => all(py, array.as_primitive::<UInt32Type>()),
        DataType::UInt64 => all(py, array.as_primitive::<UInt64Type>()),
        DataType::Float32 => all(py, array.as_primitive::<Float32Type>()),
        DataType::Float64 => all(py, array.as_primitive::<Float64Type>()),
        DataType::Utf8 => all(py, array.as_string::<i32>()),
        DataType::Binary => all(py, array.as_binary::<i32>()),
        DataType::FixedSizeBinary(_) => all(py, array.as_fixed_size_binary()),
        DataType::Decimal128(..) | DataType::Decimal256(..) => {
            let decimal = py.import("decimal")?.getattr("Decimal")?;
            let text = |row| match array.as_primitive_opt::<Decimal128Type>() {
                Some(narrow) => narrow.value_as_string(row),
                None => array.as_primitive::<Decimal256Type>().value_as_string(row),
            };
            each(&|row| Ok(decimal.call1((text(row),))?))
        }
        DataType::Date32 => {
            let date = py.get_type::<PyDate>().getattr("fromordinal")?;
            let days = array.as_primitive::<Date32Type>();
            each(&|row| Ok(date.call1((i64::from(days.value(row)) + EPOCH_ORDINAL,))?))
        }
        DataType::Time64(unit) => {
            let (time, nanos) = (maker("time_from_nanos")?, nanos(unit)?);
            each(&|row| Ok(time.call1((nanos(row),))?))
        }
        DataType::Duration(unit) => {
            let (duration, nanos) = (maker("duration_from_nanos")?, nanos(unit)?);
            each(&|row| Ok(duration.call1((nanos(row),))?))
        }
        DataType::Timestamp(TimeUnit::Microsecond, None) => {
            let (epoch, step) = (maker("EPOCH")?, maker("MICROSECOND")?);
            let micros = array.as_primitive::<TimestampMicrosecondType>();
            each(&|row| Ok(epoch.add(step.mul(micros.value(row))?)?))
        }
        DataType::Timestamp(unit, zone) => {
            let (timestamp, nanos) = (maker("timestamp_from_nanos")?, nanos(unit)?);
            each(&|row| Ok(timestamp.call1((nanos(row), zone.as_deref()))?))
        }
        DataType::Interval(_) => {
            let spans = cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            let (interval, spans) =
                (maker("interval")?, spans.as_primitive::<IntervalMonthDayNanoType>());
            each(&|row| {
                let IntervalMonthDayNano { months, days, nanoseconds } = spans.value(row);
                Ok(interval.call1((months, days, nanoseconds))?)
            })
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let items = Items::of(py, lists.values(), lists.value_offsets())?;
            each(&|row| Ok(items.list(row).into_any()))
        }
        DataType::FixedSizeList(..) => each(&|row| {
            let items = array.as_fixed_size_list().value(row);
            Ok(PyList::new(py, python_values(py, &items)?)?.into_any())
        }),
        DataType::Map(..) => {
            let (mapping, maps) = (maker("mapping")?, array.as_map());
            let keys = Items::of(py, maps.keys(), maps.value_offsets())?;
            let values = Items::of(py, maps.values(), maps.value_offsets())?;
            each(&|row| Ok(mapping.call1((keys.list(row), values.list(row)))?))
        }
        DataType::Struct(fields) => {
            let children = array.as_struct().columns().iter().map(|child| python_values(py, child));
            let children = children.collect::<Fallible<Vec<_>>>()?;
            each(&|row| {
                let record = PyDict::new(py);
                for (field, values) in fields.iter().zip(&children) {
                    record.set_item(field.name(), &values[row])?;
                }
                Ok(record.into_any())
            })
        }
        DataType::Union(..) => {
            each(&|row| Ok(python_values(py, &array.as_union().value(row))?.remove(0)))
        }
        other => python_values(py, &conform(array, &Type::from_arrow(other)?)?),
    }
}

/// The items of all the lists of an array, converted together.
struct Items<'a, 'py> {
    all: Bound<'py, PyList>,
    offsets: &'a [i32],
}

impl<'a, 'py> Items<'a, 'py> {
    fn of(py: Python<'py>, items: &ArrayRef, offsets: &'a [i32]) -> Fallible<Self> {
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        Ok(Self {
            all: PyList::new(py, python_values(py, &items.slice(start, end - start))?)?,
            offsets,
        })
    }

    fn list(&self, row: usize) -> Bound<'py, PyList> {
        let place = |row: usize| (self.offsets[row] - self.offsets[0]) as usize;
        self.all.get_slice(place(row), place(row + 1))
    }
}

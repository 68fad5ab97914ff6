//! Arrow arrays as plain Python values, with no library needed. A value is exact or refused.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use skep::arrow::array::{Array, ArrayRef, AsArray};
use skep::arrow::datatypes::*;
use skep::{Type, Value, conform};

use crate::error::Fallible;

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
    let nanos = |row| -> Fallible<i128> {
        Ok(match Value::from_array(array, row)? {
            Value::Time(nanos) => nanos.into(),
            Value::Duration(nanos) | Value::Timestamp(nanos) => nanos,
            other => unreachable!("{other} came from a column of times"),
        })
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
            let (date, days) = (maker("date_from_days")?, array.as_primitive::<Date32Type>());
            each(&|row| Ok(date.call1((days.value(row),))?))
        }
        DataType::Time64(_) => {
            let time = maker("time_from_nanos")?;
            each(&|row| Ok(time.call1((nanos(row)?,))?))
        }
        DataType::Duration(_) => {
            let duration = maker("duration_from_nanos")?;
            each(&|row| Ok(duration.call1((nanos(row)?,))?))
        }
        DataType::Timestamp(_, zone) => {
            let timestamp = maker("timestamp_from_nanos")?;
            each(&|row| Ok(timestamp.call1((nanos(row)?, zone.as_deref()))?))
        }
        DataType::Interval(_) => {
            let spans =
                skep::arrow::compute::cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            let (interval, spans) =
                (maker("interval")?, spans.as_primitive::<IntervalMonthDayNanoType>());
            each(&|row| {
                let IntervalMonthDayNano { months, days, nanoseconds } = spans.value(row);
                Ok(interval.call1((months, days, nanoseconds))?)
            })
        }
        DataType::List(_) | DataType::FixedSizeList(..) => each(&|row| {
            let items = match array.as_list_opt::<i32>() {
                Some(lists) => lists.value(row),
                None => array.as_fixed_size_list().value(row),
            };
            Ok(PyList::new(py, python_values(py, &items)?)?.into_any())
        }),
        DataType::Map(..) => {
            let mapping = maker("mapping")?;
            each(&|row| {
                let pairs = array.as_map().value(row);
                let (keys, values) = (pairs.column(0), pairs.column(1));
                Ok(mapping.call1((python_values(py, keys)?, python_values(py, values)?))?)
            })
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

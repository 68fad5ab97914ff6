//! Recipes for conditions, numbers, collections and the session.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, Int64Array, ListArray};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Case, Expr, Operator, cast, lit};
use skep::{BucketHash, Type, bucket_numbers, same_name, suggestion};

use super::kernel::kernel;
use super::{Call, Recipe, Typed, arithmetic, convert, library};
use crate::error::carried;
use crate::plan::{aligned, settle, type_name};
use crate::syntax::parse_type;

/// Names that start with `#` stand for syntax, and cannot be typed as a plain word.
pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("#cast", |call| explicit_cast(call, false)),
    ("#try_cast", |call| explicit_cast(call, true)),
    ("#parameter", |call| {
        call.takes(1..=1).and_then(|_| call.binder.parameter(call.constant_text(0)?))
    }),
    ("#typed", |call| call.takes(1..=1).and_then(|_| settle(call.raw(0), call.input))),
    ("array", |call| Ok(library("make_array", aligned(call.arguments.clone())))),
    ("ceil", |call| whole_number(call, "ceil")),
    ("coalesce", one_type),
    ("current_database", |call| call.takes(0..=0).map(|_| lit(call.binder.database()))),
    ("e", |call| call.takes(0..=0).map(|_| lit(std::f64::consts::E))),
    ("floor", |call| whole_number(call, "floor")),
    ("greatest", one_type),
    ("if", |call| call.takes(3..=3).and_then(|_| choose(call, call.raw(0)))),
    ("isnotnull", |call| call.takes(1..=1).map(|_| call.raw(0).is_not_null())),
    ("isnull", |call| call.takes(1..=1).map(|_| call.raw(0).is_null())),
    ("least", one_type),
    ("log", logarithm),
    ("mod", remainder),
    ("negative", |call| call.takes(1..=1).map(|_| -call.raw(0))),
    ("nullif", one_type),
    ("nvl", |call| call.takes(2..=2).map(|_| library("coalesce", aligned(call.arguments.clone())))),
    ("nvl2", |call| call.takes(3..=3).and_then(|_| choose(call, call.raw(0).is_not_null()))),
    ("positive", |call| call.takes(1..=1).map(|_| call.raw(0))),
    ("pow", power),
    ("power", power),
    ("round", round),
    ("sort_array", |call| call.takes(1..=1).map(|_| library("array_sort", [call.raw(0)]))),
    ("struct", anonymous_struct),
    ("typeof", |call| call.takes(1..=1).map(|_| lit(type_name(call.type_of(0))))),
    ("version", |call| call.takes(0..=0).map(|_| lit(concat!("Skep ", env!("CARGO_PKG_VERSION"))))),
];

fn explicit_cast(call: &Call, lenient: bool) -> Result<Expr> {
    call.takes(2..=2)?;
    convert(call.arguments[0].clone(), &parse_type(call.constant_text(1)?)?, lenient)
}

fn one_type(call: &Call) -> Result<Expr> {
    call.takes(1..=usize::MAX)?;
    Ok(library(call.name, aligned(call.arguments.clone())))
}

fn choose(call: &Call, condition: Expr) -> Result<Expr> {
    let branches = vec![(Box::new(condition), Box::new(call.raw(1)))];
    settle(Expr::Case(Case::new(None, branches, Some(Box::new(call.raw(2))))), call.input)
}

fn whole_number(call: &Call, direction: &str) -> Result<Expr> {
    call.takes(1..=1)?;
    Ok(match call.type_of(0) {
        integer if integer.is_integer() => call.raw(0),
        DataType::Decimal128(precision, scale) => {
            let digits = precision.saturating_sub(scale.unsigned_abs()) + u8::from(*scale > 0);
            cast(library(direction, [call.raw(0)]), DataType::Decimal128(digits, 0))
        }
        _ => cast(library(direction, [call.cast(0, DataType::Float64)]), DataType::Int64),
    })
}

/// A decimal comes out with only the digits that were kept.
fn round(call: &Call) -> Result<Expr> {
    let places = match call.takes(1..=2)? {
        1 => Some(0),
        _ => call.raw(1).as_literal().and_then(|places| i64::try_from(places.clone()).ok()),
    };
    Ok(match (call.type_of(0), places) {
        (DataType::Decimal128(precision, scale), Some(places)) if places < i64::from(*scale) => {
            let kept = places.max(0) as i8;
            let to = DataType::Decimal128(precision - scale.abs_diff(kept) + 1, kept);
            let wide = DataType::Decimal128((precision + 1).min(38), *scale);
            let rounded = library("round", [call.cast(0, wide), lit(places)]);
            cast(rounded, if *scale == 0 { call.type_of(0).clone() } else { to })
        }
        _ => library("round", call.all_raw()),
    })
}

/// With one argument, Hive's `log` is the natural logarithm.
fn logarithm(call: &Call) -> Result<Expr> {
    let count = call.takes(1..=2)?;
    Ok(library(
        if count == 1 { "ln" } else { "log" },
        (0..count).map(|at| call.cast(at, DataType::Float64)),
    ))
}

fn power(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    Ok(library("power", [0, 1].map(|at| call.cast(at, DataType::Float64))))
}

fn remainder(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    arithmetic(call.arguments[0].clone(), Operator::Modulo, call.arguments[1].clone())
}

fn anonymous_struct(call: &Call) -> Result<Expr> {
    let fields =
        (1..).zip(call.all_raw()).flat_map(|(number, value)| [lit(format!("col{number}")), value]);
    Ok(library("named_struct", fields))
}

/// The list 0, 1, 2… for each list, for `posexplode`.
pub(crate) fn positions(list: Expr) -> Expr {
    let item = Arc::new(Field::new_list_field(DataType::Int64, true));
    kernel("positions", DataType::List(item.clone()), [list], move |arguments| {
        let lists = arguments[0].as_list::<i32>();
        let numbers =
            Int64Array::from_iter_values(lists.offsets().lengths().flat_map(|n| 0..n as i64));
        let offsets =
            datafusion::arrow::buffer::OffsetBuffer::from_lengths(lists.offsets().lengths());
        Ok(Arc::new(ListArray::try_new(
            item.clone(),
            offsets,
            Arc::new(numbers),
            lists.nulls().cloned(),
        )?))
    })
}

/// `owner.name`, for a struct in any letter case, or `owner['name']` for a map.
pub(crate) fn field(owner: Typed, name: &str) -> Result<Typed> {
    let (name, data_type) = match &owner.data_type {
        DataType::Struct(fields) => match fields.iter().find(|field| same_name(field.name(), name))
        {
            Some(field) => (field.name().as_str(), field.data_type().clone()),
            None => {
                let hint = suggestion(name, fields.iter().map(|field| field.name().as_str()));
                return plan_err!("{} has no field `{name}`{hint}", type_name(&owner.data_type));
            }
        },
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let key = Typed { expr: lit(name), data_type: DataType::Utf8 };
            return Ok(Typed {
                data_type: pair[1].data_type().clone(),
                expr: element(owner.clone(), key)?,
            });
        }
        other => return plan_err!("a {} has no fields, so no `{name}`", type_name(other)),
    };
    Ok(Typed { expr: library("get_field", [owner.expr.clone(), lit(name)]), data_type })
}

/// `owner[key]`. Arrays count from 0, and what is not there is NULL.
pub(crate) fn element(owner: Typed, key: Typed) -> Result<Expr> {
    match &owner.data_type {
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let found = library("map_extract", [owner.expr.clone(), key.cast(pair[0].data_type())]);
            Ok(library("array_element", [found, lit(1_i64)]))
        }
        list if list.is_list() && (key.data_type.is_integer() || key.data_type.is_null()) => {
            let from_one =
                kernel("from_one", DataType::Int64, [key.cast(&DataType::Int64)], |keys| {
                    let shift = |index: i64| index.checked_add(1).filter(|index| *index > 0);
                    Ok(Arc::new(
                        keys[0].as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(shift),
                    ))
                });
            Ok(library("array_element", [owner.expr, from_one]))
        }
        other => {
            plan_err!("a {} cannot be indexed by a {}", type_name(other), type_name(&key.data_type))
        }
    }
}

/// The bucket, of `count`, that Hive's hash gives to these values.
pub(crate) fn bucket_of(values: Vec<(Expr, Type)>, count: u16) -> Expr {
    let (values, types): (Vec<_>, Vec<_>) = values.into_iter().unzip();
    kernel(format!("bucket_of_{count}"), DataType::Int64, values, move |arguments| {
        let conformed = arguments
            .iter()
            .zip(&types)
            .map(|(array, to)| Ok((skep::conform(array, to)?, to.clone())));
        let columns = conformed.collect::<skep::Result<Vec<_>>>().map_err(carried)?;
        let buckets = bucket_numbers(&columns, count, BucketHash::V2).map_err(carried)?;
        Ok(Arc::new(Int64Array::from_iter_values(buckets.into_iter().map(i64::from))))
    })
}

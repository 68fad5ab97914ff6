//! Recipes for casts, conditions, hashes and the session.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int32Array, Int64Array, NullArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{Case, Expr, lit, when};
use skep::{BucketHash, Type, bucket_numbers, row_hashes};

use super::kernel::kernel;
use super::{Call, Recipe, convert, library};
use crate::error::carried;
use crate::plan::{alike, comparable, settle, type_name};
use crate::syntax::parse_type;

/// Names that start with `#` stand for syntax, and cannot be typed as a plain word.
pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("#cast", |call| explicit_cast(call, false)),
    ("#try_cast", |call| explicit_cast(call, true)),
    ("#parameter", |call| {
        call.takes(1..=1).and_then(|_| call.binder.parameter(call.constant_text(0)?))
    }),
    ("#typed", |call| call.takes(1..=1).and_then(|_| settle(call.raw(0), call.input))),
    ("assert_true", assert_true),
    ("bigint", cast_to_name),
    ("binary", cast_to_name),
    ("boolean", cast_to_name),
    ("coalesce", |call| call.takes(1..=usize::MAX).map(|_| first_present(call))),
    ("current_database", |call| call.takes(0..=0).map(|_| lit(call.binder.database()))),
    ("double", cast_to_name),
    ("float", cast_to_name),
    ("greatest", extreme),
    ("hash", |call| hash(call, BucketHash::V1)),
    ("if", |call| call.takes(3..=3).and_then(|_| choose(call, call.raw(0)))),
    ("int", cast_to_name),
    ("isnotnull", |call| call.takes(1..=1).map(|_| call.raw(0).is_not_null())),
    ("isnull", |call| call.takes(1..=1).map(|_| call.raw(0).is_null())),
    ("least", extreme),
    ("murmur_hash", |call| hash(call, BucketHash::V2)),
    ("nullif", null_if),
    ("nvl", |call| call.takes(2..=2).map(|_| first_present(call))),
    ("nvl2", |call| call.takes(3..=3).and_then(|_| choose(call, call.raw(0).is_not_null()))),
    ("smallint", cast_to_name),
    ("string", cast_to_name),
    ("timestamp", cast_to_name),
    ("tinyint", cast_to_name),
    ("typeof", |call| call.takes(1..=1).map(|_| lit(type_name(call.type_of(0))))),
    ("version", |call| call.takes(0..=0).map(|_| lit(concat!("Skep ", env!("CARGO_PKG_VERSION"))))),
];

fn explicit_cast(call: &Call, lenient: bool) -> Result<Expr> {
    call.takes(2..=2)?;
    convert(call.arguments[0].clone(), &parse_type(call.constant_text(1)?)?, lenient)
}

fn cast_to_name(call: &Call) -> Result<Expr> {
    call.takes(1..=1)?;
    convert(call.arguments[0].clone(), &parse_type(call.name)?, false)
}

fn first_present(call: &Call) -> Expr {
    library("coalesce", alike(call.arguments.clone()))
}

fn null_if(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    if call.type_of(0).is_string() != call.type_of(1).is_string() {
        return when(call.raw(0).eq(call.raw(1)).is_not_true(), call.raw(0)).end();
    }
    Ok(library("nullif", comparable(call.arguments.clone())?))
}

/// NULL if any argument is, where DataFusion's would pass over it.
fn extreme(call: &Call) -> Result<Expr> {
    call.takes(1..=usize::MAX)?;
    let has_text = call.arguments.iter().any(|argument| argument.data_type.is_string());
    let values = match has_text && call.arguments.iter().any(|a| a.data_type.is_numeric()) {
        true => (0..call.arguments.len()).map(|at| call.double(at)).collect::<Result<_>>()?,
        false => comparable(call.arguments.clone())?,
    };
    let present = call.all_raw().into_iter().map(Expr::is_not_null).reduce(Expr::and);
    when(present.unwrap_or(lit(true)), library(call.name, values)).end()
}

fn choose(call: &Call, condition: Expr) -> Result<Expr> {
    let branches = vec![(Box::new(condition), Box::new(call.raw(1)))];
    settle(Expr::Case(Case::new(None, branches, Some(Box::new(call.raw(2))))), call.input)
}

fn assert_true(call: &Call) -> Result<Expr> {
    call.takes(1..=1)?;
    Ok(kernel("assert_true", DataType::Null, [call.cast(0, DataType::Boolean)], |arguments| {
        match arguments[0].as_boolean().true_count() == arguments[0].len() {
            true => Ok(Arc::new(NullArray::new(arguments[0].len()))),
            false => exec_err!("the condition of assert_true does not hold"),
        }
    }))
}

fn hash(call: &Call, version: BucketHash) -> Result<Expr> {
    call.takes(1..=usize::MAX)?;
    let values = call.arguments.iter().map(|argument| match argument.expr.as_literal() {
        // In Hive such a literal is an INT, which hashes otherwise.
        Some(ScalarValue::Int64(Some(small))) if i32::try_from(*small).is_ok() => {
            lit(*small as i32)
        }
        _ if argument.data_type.is_null() => lit(ScalarValue::Int32(None)),
        _ => argument.expr.clone(),
    });
    Ok(kernel(call.name, DataType::Int32, values, move |arguments| {
        let columns = arguments.iter().map(|array| {
            let own = Type::from_arrow(array.data_type())?;
            Ok((skep::conform(array, &own)?, own))
        });
        let columns = columns.collect::<skep::Result<Vec<_>>>().map_err(carried)?;
        Ok(Arc::new(Int32Array::from(row_hashes(&columns, version).map_err(carried)?)))
    }))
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

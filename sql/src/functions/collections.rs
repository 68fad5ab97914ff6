//! Recipes for arrays, maps and structs.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListArray, MapArray, StructArray, UInt32Array,
    make_comparator,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, is_null, nullif, take};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Int64Type};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{Expr, cast, lit, when};
use skep::{same_name, suggestion};

use super::kernel::kernel;
use super::{Call, Recipe, Typed, library};
use crate::plan::{alike, type_name, typed};

pub(super) const RECIPES: &[(&str, Recipe)] = &[
    ("#map", map),
    ("array", |call| Ok(library("make_array", alike(call.arguments.clone())))),
    ("array_contains", |call| or_else(call, "array_contains", lit(false))),
    ("array_position", array_position),
    ("array_remove", |call| call.takes(2..=2).map(|_| library("array_remove_all", call.all_raw()))),
    ("array_slice", array_slice),
    ("element_at", element_at),
    ("sort_array", sort_array),
    ("sort_array_by", sort_array_by),
    ("struct", anonymous_struct),
];

fn or_else(call: &Call, name: &str, default: Expr) -> Result<Expr> {
    call.takes(2..=3)?;
    Ok(library("coalesce", [library(name, call.all_raw()), default]))
}

fn array_position(call: &Call) -> Result<Expr> {
    let position = cast(or_else(call, "array_position", lit(0_u64))?, DataType::Int32);
    when(call.raw(0).is_not_null(), position).end()
}

/// The start counts from 0, and a length follows it.
fn array_slice(call: &Call) -> Result<Expr> {
    call.takes(3..=3)?;
    let (start, length) = (call.integer(1)?, call.integer(2)?);
    Ok(library("array_slice", [call.raw(0), start.clone() + lit(1_i64), start + length]))
}

/// Here an array counts from 1, or from -1 at its end.
fn element_at(call: &Call) -> Result<Expr> {
    call.takes(2..=2)?;
    match call.type_of(0).is_list() {
        true => Ok(library("array_element", [call.raw(0), call.integer(1)?])),
        false => element(call.arguments[0].clone(), call.arguments[1].clone()),
    }
}

fn sort_array(call: &Call) -> Result<Expr> {
    call.takes(1..=2)?;
    let mut arguments = vec![call.raw(0)];
    if let Some(ascends) = call.arguments.get(1) {
        let pick = |up, down| when(ascends.expr.clone(), lit(up)).otherwise(lit(down));
        arguments.extend([pick("ASC", "DESC")?, pick("NULLS FIRST", "NULLS LAST")?]);
    }
    Ok(library("array_sort", arguments))
}

/// `sort_array_by(structs, 'field', …[, 'DESC'])`
fn sort_array_by(call: &Call) -> Result<Expr> {
    let names = (1..call.takes(2..=usize::MAX)?).map(|at| call.constant_text(at));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    let name = format!("sort_array_by_{names:?}");
    let is_order = |last: &mut &str| same_name(last, "asc") || same_name(last, "desc");
    let descending = names.pop_if(is_order).is_some_and(|order| same_name(order, "desc"));
    let Some((_, fields)) = struct_items(call.type_of(0)) else {
        return plan_err!("sort_array_by takes an array of structs");
    };
    let keys = names.iter().map(|name| position(fields, name)).collect::<Result<Vec<_>>>()?;
    Ok(kernel(name, call.type_of(0).clone(), [call.raw(0)], move |arguments| {
        let (item, offsets, values, nulls) = arguments[0].as_list::<i32>().clone().into_parts();
        let options = SortOptions { descending, nulls_first: !descending };
        let columns = keys.iter().map(|key| values.as_struct().column(*key));
        let comparators = columns.map(|column| make_comparator(column, column, options));
        let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
        let mut order = Vec::from_iter(0..values.len() as u32);
        for bounds in offsets.windows(2) {
            order[bounds[0] as usize..bounds[1] as usize].sort_by(|a, b| {
                let mut orders =
                    comparators.iter().map(|compare| compare(*a as usize, *b as usize));
                orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
            });
        }
        let sorted = take(&values, &UInt32Array::from(order), None)?;
        Ok(Arc::new(ListArray::try_new(item, offsets, sorted, nulls)?))
    }))
}

/// Keys and values in turn, or an array of each. The last value of a key wins.
fn map(call: &Call) -> Result<Expr> {
    let list = |first: usize| {
        let items = alike(call.arguments.iter().skip(first).step_by(2).cloned().collect());
        let list = typed(library("make_array", items), call.input)?;
        let item = match &list.data_type {
            DataType::List(item) if !item.data_type().is_null() => item.data_type().clone(),
            _ => DataType::Utf8,
        };
        Result::<_>::Ok((list.cast(&DataType::new_list(item.clone(), true)), item))
    };
    match &call.arguments[..] {
        [keys, values] if keys.data_type.is_list() && values.data_type.is_list() => {
            return Ok(library("map", call.all_raw()));
        }
        all if all.len() % 2 == 1 => return plan_err!("map takes keys and values in turn"),
        _ => {}
    }
    let ((keys, key), (values, value)) = (list(0)?, list(1)?);
    let pair = Fields::from(vec![Field::new("key", key, false), Field::new("value", value, true)]);
    let entries = Arc::new(Field::new_struct("entries", pair.clone(), false));
    Ok(kernel("map", DataType::Map(entries.clone(), false), [keys, values], move |arguments| {
        let [keys, values] = [0, 1].map(|at| arguments[at].as_list::<i32>());
        let compare = make_comparator(keys.values(), keys.values(), SortOptions::default())?;
        let (mut kept, mut lengths) = ([Vec::new(), Vec::new()], Vec::new());
        for (bounds, first_value) in keys.offsets().windows(2).zip(values.offsets().iter()) {
            let (start, end, before) = (bounds[0] as usize, bounds[1] as usize, kept[0].len());
            for at in (start..end).filter(|at| (at + 1..end).all(|to| compare(*at, to).is_ne())) {
                kept[0].push(at as u32);
                kept[1].push((*first_value as usize + at - start) as u32);
            }
            lengths.push(kept[0].len() - before);
        }
        let [key_rows, value_rows] = kept.map(UInt32Array::from);
        let columns =
            vec![take(keys.values(), &key_rows, None)?, take(values.values(), &value_rows, None)?];
        if columns[0].null_count() > 0 {
            return exec_err!("the key of a map cannot be NULL; give it a value with nvl");
        }
        let pairs = StructArray::try_new(pair.clone(), columns, None)?;
        let offsets = OffsetBuffer::from_lengths(lengths);
        Ok(Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, None, false)?))
    }))
}

fn struct_items(data_type: &DataType) -> Option<(&FieldRef, &Fields)> {
    let DataType::List(item) = data_type else { return None };
    let DataType::Struct(fields) = item.data_type() else { return None };
    Some((item, fields))
}

fn position(fields: &Fields, name: &str) -> Result<usize> {
    if let Some(at) = fields.iter().position(|field| same_name(field.name(), name)) {
        return Ok(at);
    }
    let hint = suggestion(name, fields.iter().map(|field| field.name().as_str()));
    plan_err!("{} has no field `{name}`{hint}", type_name(&DataType::Struct(fields.clone())))
}

/// `owner.name`: a struct's field in any letter case, that of each struct in an array, or a map's value.
pub(crate) fn field(owner: Typed, name: &str) -> Result<Typed> {
    Ok(match &owner.data_type {
        DataType::Struct(fields) => {
            let field = &fields[position(fields, name)?];
            let expr = library("get_field", [owner.expr.clone(), lit(field.name())]);
            Typed { expr, data_type: field.data_type().clone() }
        }
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            let key = Typed { expr: lit(name), data_type: DataType::Utf8 };
            Typed { data_type: pair[1].data_type().clone(), expr: element(owner.clone(), key)? }
        }
        list if let Some((_, fields)) = struct_items(list) => {
            let at = position(fields, name)?;
            let item = Arc::new(Field::new_list_field(fields[at].data_type().clone(), true));
            let (name, data_type) = (format!("field_{at}"), DataType::List(item.clone()));
            let expr = kernel(name, data_type.clone(), [owner.expr.clone()], move |arguments| {
                let (_, offsets, structs, nulls) = arguments[0].as_list().clone().into_parts();
                let values = nullif(structs.as_struct().column(at), &is_null(&structs)?)?;
                Ok(Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls)?))
            });
            Typed { expr, data_type }
        }
        other => return plan_err!("a {} has no fields, so no `{name}`", type_name(other)),
    })
}

/// The one element of each list that `array_agg` made of a subquery's rows.
pub(crate) fn only_row(rows: Expr, data_type: DataType) -> Expr {
    kernel("only_row", data_type, [rows], |arguments: &[ArrayRef]| {
        let lists = arguments[0].as_list::<i32>();
        let firsts = lists.offsets().windows(2).enumerate().map(|(row, bounds)| {
            match bounds[1] - bounds[0] {
                2.. if lists.is_valid(row) => {
                    exec_err!("a subquery that stands for one value gave several rows")
                }
                length => Ok((length == 1 && lists.is_valid(row)).then_some(bounds[0] as u32)),
            }
        });
        Ok(take(lists.values(), &firsts.collect::<Result<UInt32Array>>()?, None)?)
    })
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
        let offsets = OffsetBuffer::from_lengths(lists.offsets().lengths());
        Ok(Arc::new(ListArray::try_new(
            item.clone(),
            offsets,
            Arc::new(numbers),
            lists.nulls().cloned(),
        )?))
    })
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

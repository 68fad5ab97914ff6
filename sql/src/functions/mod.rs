//! The functions and operators of HiveQL.
//!
//! A name resolves to a recipe of ours, else to Spark's function where Hive agrees with Spark, else
//! to DataFusion's. A recipe sees its arguments' types, and gives an expression that is typed already.

mod aggregates;
mod arithmetic;
mod cast;
mod collections;
mod dates;
mod general;
mod intervals;
mod json;
mod kernel;
mod numbers;
mod patterns;
mod rows;
mod signatures;
mod small_decimals;
mod sum;
mod text;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::SessionStateDefaults;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF, WindowUDF};

pub(crate) use aggregates::{ADAPTED, adapt};
pub(crate) use arithmetic::{CANONICAL_FLOAT, arithmetic, canonical_float, negative};
pub(crate) use cast::{Failure, convert, parse, text, to_text};
pub(crate) use collections::{element, field, only_row, positions};
pub(crate) use general::bucket_of;
pub(crate) use kernel::{Call, Typed};
pub(crate) use signatures::left_out;

type Recipe = fn(&Call) -> Result<Expr>;

/// The functions that both libraries have, and for which Hive's meaning is Spark's.
const FROM_SPARK: [&str; 8] =
    ["array_contains", "ascii", "concat", "concat_ws", "length", "round", "substring", "trunc"];
const NOT_FUNCTIONS: [&str; 5] = ["stack", "like", "ilike", "input_file_name", "file_row_index"];

/// Hive's names for functions that the libraries have under another.
const SYNONYMS: [(&str, &str); 19] = [
    ("ceiling", "ceil"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("current_schema", "current_database"),
    ("dayofmonth", "day"),
    ("dateadd", "date_add"),
    ("ifnull", "nvl"),
    ("lcase", "lower"),
    ("now", "current_timestamp"),
    ("pow", "power"),
    ("substr_index", "substring_index"),
    ("trim", "btrim"),
    ("regexp", "rlike"),
    ("sha", "sha1"),
    ("sign", "signum"),
    ("substr", "substring"),
    ("to_unix_timestamp", "unix_timestamp"),
    ("today", "current_date"),
    ("ucase", "upper"),
];

/// In Hive, the plain names mean the population's spread, not the sample's.
const AGGREGATE_SYNONYMS: [(&str, &str); 5] = [
    ("percentile", "percentile_cont"),
    ("percentile_approx", "approx_percentile_cont"),
    ("std", "stddev_pop"),
    ("stddev", "stddev_pop"),
    ("variance", "var_pop"),
];

static RECIPES: LazyLock<HashMap<&str, Recipe>> = LazyLock::new(|| {
    let own = [
        collections::RECIPES,
        dates::RECIPES,
        general::RECIPES,
        intervals::RECIPES,
        json::RECIPES,
        numbers::RECIPES,
        patterns::RECIPES,
        text::RECIPES,
    ];
    let converted = signatures::SIGNATURES.iter().flat_map(|(names, _)| names.split(' '));
    converted.map(|name| (name, signatures::converted as Recipe)).chain(own.concat()).collect()
});

static LIBRARY: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let mut library =
        by_name(SessionStateDefaults::default_scalar_functions(), |f| (f.name(), f.aliases()));
    for (name, function) in
        by_name(datafusion_spark::all_default_scalar_functions(), |f| (f.name(), f.aliases()))
    {
        if FROM_SPARK.contains(&name.as_str()) || !library.contains_key(&name) {
            library.insert(name, function);
        }
    }
    library.retain(|name, _| !NOT_FUNCTIONS.contains(&name.as_str()));
    library
});

static AGGREGATES: LazyLock<HashMap<String, Arc<AggregateUDF>>> = LazyLock::new(|| {
    let mut functions = datafusion_spark::all_default_aggregate_functions();
    functions.extend(SessionStateDefaults::default_aggregate_functions());
    functions.push(Arc::new(AggregateUDF::new_from_impl(sum::CheckedSum::default())));
    let mut aggregates = by_name(functions, |f| (f.name(), f.aliases()));
    for (synonym, name) in AGGREGATE_SYNONYMS {
        aggregates.extend(aggregates.get(name).cloned().map(|function| (synonym.into(), function)));
    }
    aggregates
});

static WINDOWS: LazyLock<HashMap<String, Arc<WindowUDF>>> = LazyLock::new(|| {
    by_name(SessionStateDefaults::default_window_functions(), |f| (f.name(), f.aliases()))
});

fn by_name<F>(
    functions: Vec<Arc<F>>,
    names: fn(&F) -> (&str, &[String]),
) -> HashMap<String, Arc<F>> {
    let entries = functions.iter().flat_map(|function| {
        let (name, aliases) = names(function);
        aliases.iter().cloned().chain([name.to_owned()]).map(|name| (name, function.clone()))
    });
    entries.collect()
}

/// The function called `name`. For a recipe it is a stand-in, which [`expand`] replaces.
pub(crate) fn scalar(name: &str) -> Option<Arc<ScalarUDF>> {
    let name = SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name, |(_, name)| name);
    if RECIPES.contains_key(name) || name == ADAPTED {
        return Some(kernel::function(name.into(), DataType::Null, |_| {
            unreachable!("it was expanded")
        }));
    }
    LIBRARY.get(name).cloned()
}

pub(crate) fn has_recipe(name: &str) -> bool {
    RECIPES.contains_key(name)
}

/// What a call of a function that [has a recipe](has_recipe) stands for.
pub(crate) fn expand(call: &Call) -> Result<Expr> {
    RECIPES[call.name](call)
}

/// Calls a function of the libraries, whatever recipe has its name.
pub(crate) fn library(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    LIBRARY[name].call(arguments.into_iter().collect())
}

pub(crate) fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    AGGREGATES.get(name).cloned()
}

pub(crate) fn window(name: &str) -> Option<Arc<WindowUDF>> {
    WINDOWS.get(name).cloned()
}

pub(crate) fn used_by_optimizer() -> Vec<Arc<AggregateUDF>> {
    vec![first_value_udaf()]
}

/// Every name that a user can call, in order.
pub(crate) fn names() -> Vec<String> {
    let libraries =
        LIBRARY.keys().chain(AGGREGATES.keys()).chain(WINDOWS.keys()).map(String::as_str);
    let own = RECIPES.keys().copied().chain(SYNONYMS.map(|(synonym, _)| synonym));
    let all = libraries.chain(own).chain(crate::plan::TABLE_FUNCTIONS);
    let mut names: Vec<_> = all.filter(|name| !name.starts_with('#')).map(String::from).collect();
    names.sort();
    names.dedup();
    names
}

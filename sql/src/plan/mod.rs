//! From syntax to DataFusion's logical plans.
//!
//! Within a plan every name is in lower case, which is how names match in any case. Their spellings
//! are kept aside, and put back on the result's columns.

mod binder;
mod calls;
mod chars;
mod coercion;
mod context;
mod generators;
mod meeting;
mod names;
mod operators;
mod prepare;
mod relations;
mod set_operations;
mod size;
mod table_functions;
mod using;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use skep::Type;

pub(crate) use binder::{Binder, Snapshots};
pub(crate) use coercion::{analyzer_rules, settle};
pub(crate) use context::Context;
pub(crate) use meeting::{alike, comparable};
pub(crate) use operators::typed;
pub(crate) use relations::POSITIONAL_VIEW;
pub(crate) use table_functions::TABLE_FUNCTIONS;

pub(crate) fn options() -> &'static Arc<ConfigOptions> {
    static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
        let mut options = ConfigOptions::new();
        options.catalog.create_default_catalog_and_schema = false;
        options.sql_parser.parse_float_as_decimal = true;
        options.sql_parser.enable_ident_normalization = false;
        options.sql_parser.map_string_types_to_utf8view = false;
        options.sql_parser.collect_spans = true;
        options.sql_parser.enable_subquery_sort_elimination = false;
        // Spark's functions then fail on overflow, as ours do.
        options.execution.enable_ansi_mode = true;
        // Our joins hand their keys to scans by themselves, and statistics know the extremes.
        options.optimizer.enable_join_dynamic_filter_pushdown = false;
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
        Arc::new(options)
    });
    &OPTIONS
}

/// Runs `work` on a stack that is deep enough to parse and plan this much SQL, within the limits on
/// nesting. A short statement usually stays on the caller's stack.
pub(crate) fn with_stack_for<T>(text_bytes: usize, work: impl FnOnce() -> T) -> T {
    const MOST_BYTES: usize = 256 << 20;
    let needed = text_bytes.saturating_mul(8 << 10).clamp(2 << 20, MOST_BYTES / 2);
    stacker::maybe_grow(needed, MOST_BYTES, work)
}

/// An expression of an optimized plan, ready to run.
pub(crate) fn compile(expr: &Expr, input: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    let mut properties = ExecutionProps::new();
    properties.mark_start_execution(options().clone());
    create_physical_expr(expr, input, &properties, &PhysicalPlanningContext::default())
}

/// An expression that is part of no plan, ready to run.
pub(crate) fn compile_alone(expr: Expr, input: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    let context = SimplifyContext::builder()
        .with_schema(Arc::new(input.clone()))
        .with_config_options(options().clone());
    let typed = coercion::coerce(expr, input)?;
    compile(&ExprSimplifier::new(context.build()).simplify(typed)?, input)
}

/// The value of an expression that reads no column and no table.
pub(crate) fn evaluate(expr: Expr) -> Result<ScalarValue> {
    if let Expr::Literal(value, _) = expr {
        return Ok(value);
    }
    let value = compile_alone(expr, &DFSchema::empty())?.evaluate(&one_row())?;
    ScalarValue::try_from_array(&value.into_array(1)?, 0)
}

/// What a query with no FROM selects from.
pub(crate) fn one_row() -> RecordBatch {
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)
        .expect("a batch needs no column if it has a row count")
}

/// A type as SQL spells it.
pub(crate) fn type_name(data_type: &DataType) -> String {
    match Type::from_arrow(data_type) {
        _ if data_type.is_null() => "void".into(),
        _ if matches!(data_type, DataType::Interval(_)) => "interval".into(),
        Ok(own) => own.to_string(),
        Err(_) => data_type.to_string().to_lowercase(),
    }
}

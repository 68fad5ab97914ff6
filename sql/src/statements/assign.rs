//! Puts values into columns.
//!
//! The engine stores a value exactly or refuses it. SQL adds two conversions: any simple value goes
//! into a text column as its text, and the result of a computation is rounded to a DECIMAL's scale.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use skep::{Column, ColumnDefault, Error, Result, Type, conform};

use crate::error::{SqlResult, cause};
use crate::functions::to_text;
use crate::plan::Binder;
use crate::syntax::ast;

/// A column that is being given values.
#[derive(Clone)]
pub(super) struct Destination {
    pub name: String,
    data_type: Type,
    is_computed: bool,
}

impl Destination {
    pub(super) fn new(column: &Column, is_computed: bool) -> Self {
        Self { name: column.name.clone(), data_type: column.data_type.clone(), is_computed }
    }

    /// The values, converted as far as the engine would not.
    pub(super) fn convert(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let from = values.data_type();
        Ok(match self.data_type {
            _ if self.data_type.is_text()
                && (from.is_primitive() || *from == DataType::Boolean) =>
            {
                to_text(values)?
            }
            Type::Decimal(_, scale)
                if self.is_computed && from.is_numeric() && *from != self.data_type.to_arrow() =>
            {
                let rounded = cast(values, &DataType::Decimal128(38, scale as i8))?;
                // What cannot be rounded goes on as it is, and the engine names it in its refusal.
                if rounded.null_count() == values.null_count() { rounded } else { values.clone() }
            }
            _ => values.clone(),
        })
    }

    /// The values in the column's own type.
    pub(super) fn fit(&self, values: &ArrayRef) -> Result<ArrayRef> {
        conform(&self.convert(values)?, &self.data_type)
            .map_err(|error| error.at(format_args!("column `{}`", self.name)))
    }

    pub(super) fn fit_scalar(&self, value: &ScalarValue) -> Result<ArrayRef> {
        self.fit(&value.to_array().map_err(cause)?)
    }
}

pub(super) fn batch(
    names: impl IntoIterator<Item = impl AsRef<str>>,
    columns: Vec<ArrayRef>,
    row_count: usize,
) -> Result<RecordBatch> {
    let fields = names
        .into_iter()
        .zip(&columns)
        .map(|(name, values)| Field::new(name.as_ref(), values.data_type().clone(), true));
    let (schema, options) = (
        Schema::new(fields.collect::<Vec<_>>()),
        RecordBatchOptions::new().with_row_count(Some(row_count)),
    );
    Ok(RecordBatch::try_new_with_options(Arc::new(schema), columns, &options)?)
}

/// Whether an expression does more than pass on a value that was given to it.
pub(super) fn is_computed(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(alias) => is_computed(&alias.expr),
        Expr::Column(_) | Expr::Literal(..) => false,
        _ => true,
    }
}

/// The same for a column of a query.
pub(super) fn is_computed_column(plan: &LogicalPlan, at: usize) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => {
            let expr = projection.expr[at].clone().unalias();
            let passed_on = expr
                .try_as_col()
                .and_then(|column| projection.input.schema().maybe_index_of_column(column));
            passed_on
                .map_or_else(|| is_computed(&expr), |at| is_computed_column(&projection.input, at))
        }
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.get(at).is_none_or(is_computed),
        LogicalPlan::Window(window) if at >= window.input.schema().fields().len() => true,
        LogicalPlan::Join(join) => match at.checked_sub(join.left.schema().fields().len()) {
            Some(at) => is_computed_column(&join.right, at),
            None => is_computed_column(&join.left, at),
        },
        _ => plan
            .inputs()
            .iter()
            .any(|input| at < input.schema().fields().len() && is_computed_column(input, at)),
    }
}

/// Plans the value for a column, which may be the word DEFAULT.
pub(super) fn value_for(
    binder: &Binder,
    column: &Column,
    value: &ast::Expr,
    input: &DFSchema,
) -> SqlResult<Expr> {
    match value {
        ast::Expr::Identifier(word)
            if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT") =>
        {
            default_of(binder, column)
        }
        _ => binder.expression(value.clone(), input),
    }
}

fn default_of(binder: &Binder, column: &Column) -> SqlResult<Expr> {
    const MICROS_PER_DAY: i64 = 86_400_000_000;
    Ok(lit(match &column.default {
        None => ScalarValue::Null,
        Some(ColumnDefault::Value(value)) => {
            ScalarValue::try_from_array(&value.to_array(&column.data_type, 1)?, 0)?
        }
        Some(ColumnDefault::CurrentDate) => {
            ScalarValue::Date32(Some(binder.now_micros().div_euclid(MICROS_PER_DAY) as i32))
        }
        Some(ColumnDefault::CurrentTimestamp) => {
            ScalarValue::TimestampMicrosecond(Some(binder.now_micros()), None)
        }
    }))
}

/// What `DEFAULT expr` in a definition means.
pub(super) fn declared_default(
    binder: &Binder,
    column: &Column,
    expr: &ast::Expr,
) -> SqlResult<Option<ColumnDefault>> {
    match expr.to_string().to_lowercase().trim_matches(['(', ')']) {
        "null" => return Ok(None),
        "current_date" | "today" => return Ok(Some(ColumnDefault::CurrentDate)),
        "current_timestamp" | "now" => return Ok(Some(ColumnDefault::CurrentTimestamp)),
        _ => {}
    }
    let own = binder.for_view(binder.database())?.with_own_dependencies();
    let planned = own.expression(expr.clone(), &DFSchema::empty())?;
    if planned.is_volatile() || !own.depends_on_nothing() {
        let name = &column.name;
        return Err(Error::unsupported(format!(
            "the default of `{name}` must be a constant, CURRENT_DATE or CURRENT_TIMESTAMP"
        ))
        .into());
    }
    let value =
        Destination::new(column, is_computed(&planned)).fit_scalar(&own.scalar(planned)?)?;
    Ok(Some(ColumnDefault::Value(skep::Value::from_array(&value, 0)?)))
}

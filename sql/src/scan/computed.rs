//! DataFusion's expressions as custom tests, which a scan applies before it decodes other columns.
//!
//! Invariant: a test never fails, for it also sees deleted rows and rows that other filters reject.
//! A query's own filter is taken only if no value can make it fail. A dynamic filter only saves work,
//! so where it fails, it passes the rows.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, prep_null_mask_filter};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result as PlanResult, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr,
    Literal,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::prelude::ident;
use parking_lot::Mutex;
use skep::{Bounds, Custom, CustomTest, Field, Predicate, Result, Type};

use super::{Origin, Relation, to_predicate};
use crate::error::cause;
use crate::functions::CANONICAL_FLOAT;
use crate::plan::compile;

/// Functions with a result for every value of their first argument, if the others are constants
/// that work for one value.
const TOTAL_FUNCTIONS: [&str; 14] = [
    CANONICAL_FLOAT,
    "btrim",
    "contains",
    "ends_with",
    "get_field",
    "length",
    "lower",
    "ltrim",
    "regexp_like",
    "remainder",
    "rtrim",
    "starts_with",
    "substring",
    "upper",
];

/// `expr`, reading the column `place(index)` of `schema` wherever it read the column `index`.
pub(crate) fn with_columns(
    expr: &Arc<dyn PhysicalExpr>,
    schema: &Schema,
    place: impl Fn(usize) -> usize,
) -> PlanResult<Arc<dyn PhysicalExpr>> {
    let moved = expr.clone().transform_up(|expr| {
        Ok(match expr.downcast_ref::<Column>().map(|column| place(column.index())) {
            Some(at) => Transformed::yes(Arc::new(Column::new(schema.field(at).name(), at)) as _),
            None => Transformed::no(expr),
        })
    });
    Ok(moved?.data)
}

/// A typed filter as an exact test, if it can never fail.
pub(super) fn static_test(filter: &Expr, relation: &Relation) -> Option<Predicate> {
    let filter = unnormalize_col(filter.clone());
    let places = filter.column_refs().into_iter().map(|column| relation.position(&column.name));
    let mut places = places.collect::<Option<Vec<_>>>()?;
    places.sort_unstable();
    let (fields, schema) = relation.filterable(&places)?;
    let input = DFSchema::try_from(schema.clone()).ok()?;
    // A bad constant, such as a pattern, fails for any row. The query's own operator reports it.
    let some_value = |field: &Arc<datafusion::arrow::datatypes::Field>| {
        ScalarValue::new_default(field.data_type()).and_then(|value| value.to_array()).ok()
    };
    let trial = match filter.exists(|expr| Ok(!is_total(expr, &input))).ok()? {
        false => schema.fields().iter().map(some_value).collect::<Option<Vec<_>>>()?,
        true if filter.is_volatile() => return None,
        true => partition_values(relation, &fields)?,
    };
    let label = format!("({})", filter.human_display());
    let test = StaticTest { test: compile(&filter, &input).ok()?, schema, label };
    test.evaluate(&trial).ok()?;
    Some(Predicate::Custom(Custom::new(fields, Arc::new(test))))
}

/// Every combination that `fields` can have, if they are all partition columns.
fn partition_values(relation: &Relation, fields: &[Field]) -> Option<Vec<ArrayRef>> {
    let Origin::Table { table, .. } = &relation.origin else { return None };
    let keys = table.definition().partition_columns();
    let places = fields.iter().map(|field| keys.iter().position(|key| key.name == field.name));
    let places = places.collect::<Option<Vec<_>>>().filter(|places| !places.is_empty())?;
    let partitions = table.partitions().ok()?;
    let column = |(at, field): (usize, &Field)| {
        let cells = partitions.iter().map(|own| own.values[at].to_array(&field.data_type, 1));
        let cells = cells.collect::<Result<Vec<_>>>().ok()?;
        concat(&cells.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()
    };
    places.into_iter().zip(fields).map(column).collect()
}

/// Whether an expression has a result whenever its arguments have.
fn is_total(expr: &Expr, input: &DFSchema) -> bool {
    use Operator::*;
    let is_constant = |expr: &Expr| expr.as_literal().is_some();
    match expr {
        Expr::Column(_) | Expr::Literal(..) | Expr::Not(_) | Expr::Between(_) | Expr::InList(_) => {
            true
        }
        Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        Expr::Like(like) => is_constant(&like.pattern),
        Expr::BinaryExpr(binary) => match binary.op {
            And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom => {
                true
            }
            RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch => is_constant(&binary.right),
            _ => false,
        },
        Expr::ScalarFunction(call) => {
            // The remainder of decimals scales them first.
            let may_overflow = call.name() == "remainder"
                && !expr.get_type(input).is_ok_and(|result| result.is_integer());
            TOTAL_FUNCTIONS.contains(&call.name())
                && !may_overflow
                && call.args.iter().skip(1).all(is_constant)
        }
        Expr::Cast(cast) => {
            let own = |data_type: &DataType| {
                Type::from_arrow(data_type).ok().filter(|own| own.to_arrow() == *data_type)
            };
            let from = cast.expr.get_type(input).ok().and_then(|from| own(&from));
            from.zip(own(cast.field.data_type())).is_some_and(|(from, to)| from.widens_to(&to))
        }
        _ => false,
    }
}

fn passing(
    test: &dyn PhysicalExpr,
    schema: &SchemaRef,
    columns: &[ArrayRef],
) -> PlanResult<BooleanBuffer> {
    let batch = RecordBatch::try_new(schema.clone(), columns.into())?;
    let passed = test.evaluate(&batch)?.into_array(batch.num_rows())?;
    Ok(match passed.as_boolean_opt() {
        Some(passed) if passed.nulls().is_some() => prep_null_mask_filter(passed).into_parts().0,
        Some(passed) => passed.values().clone(),
        None => BooleanBuffer::new_unset(batch.num_rows()),
    })
}

struct StaticTest {
    test: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    label: String,
}

impl CustomTest for StaticTest {
    fn evaluate(&self, columns: &[ArrayRef]) -> Result<BooleanBuffer> {
        passing(&*self.test, &self.schema, columns).map_err(cause)
    }
}

impl fmt::Display for StaticTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}

/// A filter that an operator above the scan tightens as it runs, such as the worst of a top-k.
/// It reads the scan's output, which is these `columns` of `relation`.
pub(super) fn dynamic_test(
    filter: &Arc<dyn PhysicalExpr>,
    relation: &Relation,
    columns: &[usize],
) -> Option<Predicate> {
    filter.downcast_ref::<DynamicFilterPhysicalExpr>()?;
    let mut read: Vec<_> = collect_columns(filter).iter().map(Column::index).collect();
    read.sort_unstable();
    read.dedup();
    let places = read.iter().map(|at| columns.get(*at).copied()).collect::<Option<Vec<_>>>()?;
    let (fields, schema) = relation.filterable(&places)?;
    let test =
        with_columns(filter, &schema, |at| read.partition_point(|other| *other < at)).ok()?;
    let test = DynamicTest { test, schema, fields: fields.clone(), pruner: Mutex::default() };
    Some(Predicate::Custom(Custom::new(fields, Arc::new(test))))
}

struct DynamicTest {
    test: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    fields: Vec<Field>,
    /// What a generation of the filter implies in terms that statistics can judge.
    pruner: Mutex<Option<(u64, Predicate)>>,
}

impl DynamicTest {
    /// A predicate that selects at least the rows that `test` does.
    fn implied(&self, test: &dyn PhysicalExpr) -> Predicate {
        let implied = |test: &Arc<dyn PhysicalExpr>| self.implied(&**test);
        if let Some(case) = test.downcast_ref::<CaseExpr>() {
            let results = case.when_then_expr().iter().map(|(_, result)| result);
            return Predicate::any(results.chain(case.else_expr()).map(implied));
        }
        match test.downcast_ref::<BinaryExpr>() {
            Some(both) if *both.op() == Operator::And => {
                implied(both.left()).and(implied(both.right()))
            }
            Some(either) if *either.op() == Operator::Or => {
                implied(either.left()).or(implied(either.right()))
            }
            _ => {
                let field = |name: &str| self.fields.get(self.schema.index_of(name).ok()?);
                let exact = || to_predicate(&logical(test)?, &field)?.bind(&self.fields).ok();
                exact().unwrap_or(Predicate::TRUE)
            }
        }
    }
}

/// The comparisons that dynamic filters are made of, as logical expressions.
fn logical(expr: &dyn PhysicalExpr) -> Option<Expr> {
    Some(if let Some(column) = expr.downcast_ref::<Column>() {
        ident(column.name())
    } else if let Some(literal) = expr.downcast_ref::<Literal>() {
        // DataFusion tells NaNs and zeros apart by their bits, and statistics do not.
        let is_plain = |float: f64| !float.is_nan() && float != 0.0;
        match literal.value() {
            ScalarValue::Float32(Some(float)) if !is_plain((*float).into()) => return None,
            ScalarValue::Float64(Some(float)) if !is_plain(*float) => return None,
            value => lit(value.clone()),
        }
    } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        let is_bare_float = binary.left().is::<Column>()
            && binary.right().downcast_ref::<Literal>()?.value().data_type().is_floating();
        let (left, right) = (logical(&**binary.left())?, logical(&**binary.right())?);
        (!is_bare_float).then(|| binary_expr(left, *binary.op(), right))?
    } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
        logical(&**test.arg())?.is_null()
    } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
        logical(&**test.arg())?.is_not_null()
    } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
        let items = list.list().iter().map(|item| logical(&**item)).collect::<Option<_>>()?;
        logical(&**list.expr())?.in_list(items, list.negated())
    } else {
        let call = expr.downcast_ref::<ScalarFunctionExpr>();
        logical(&*call.filter(|call| call.name() == CANONICAL_FLOAT)?.args()[0])?
    })
}

impl CustomTest for DynamicTest {
    fn evaluate(&self, columns: &[ArrayRef]) -> Result<BooleanBuffer> {
        let passed = passing(&*self.test, &self.schema, columns);
        Ok(passed.unwrap_or_else(|_| BooleanBuffer::new_set(columns[0].len())))
    }

    fn may_match(&self, bounds: &[Bounds]) -> bool {
        let (mut pruner, generation) = (self.pruner.lock(), self.test.snapshot_generation());
        pruner.take_if(|(known, _)| *known != generation);
        let (_, predicate) = pruner.get_or_insert_with(|| {
            let current = self.test.snapshot().ok().flatten();
            (generation, current.map_or(Predicate::TRUE, |current| self.implied(&*current)))
        });
        predicate.may_match(&|name| {
            let place = self.fields.iter().position(|field| field.name == name);
            place.map_or(Bounds::UNKNOWN, |place| bounds[place].clone())
        })
    }

    fn tightens(&self) -> bool {
        true
    }
}

impl fmt::Display for DynamicTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.test.fmt(f)
    }
}

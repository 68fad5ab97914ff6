//! Plans operators, calls and field access by HiveQL's rules.
//!
//! Those rules depend on types, so every expression must have its final type when it is planned.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, TableReference, field_not_found};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, RawScalarExpr,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, binary_expr};

use super::Binder;
use crate::error::{carried, too_deep};
use crate::functions::{self, Call, Typed, arithmetic, element, field, text};
use crate::syntax::ast::BinaryOperator;

/// Wraps CASE and subqueries, whose types DataFusion would settle only after planning.
pub(super) const TYPED: &str = "#typed";

const MAX_GROWTH: usize = 10_000;

fn node_count(expr: &Expr) -> usize {
    let mut nodes = 0;
    let _ = expr.apply(|_| {
        nodes += 1;
        Ok(TreeNodeRecursion::Continue)
    });
    nodes
}

/// A recipe may use an argument several times, and nested calls of it then multiply.
fn limited<T>(expanded: Expr, given_nodes: usize) -> Result<PlannerResult<T>> {
    match node_count(&expanded) > given_nodes + MAX_GROWTH {
        true => Err(carried(too_deep())),
        false => Ok(PlannerResult::Planned(expanded)),
    }
}

/// Finds an expression's type.
pub(crate) fn typed(expr: Expr, schema: &DFSchema) -> Result<Typed> {
    Ok(Typed { data_type: type_of(&expr, schema)?, expr })
}

pub(super) fn type_of(expr: &Expr, schema: &DFSchema) -> Result<DataType> {
    expr.get_type(schema).or_else(|_| resolved(expr, schema)?.get_type(schema))
}

/// A column of a USING join is in both tables until the planner has seen the whole expression.
fn resolved(expr: &Expr, schema: &DFSchema) -> Result<Expr> {
    let first_match = |expr| match expr {
        Expr::Column(column) if !schema.has_column(&column) || column.relation.is_none() => {
            let matches = schema.columns_with_unqualified_name(&column.name);
            match matches.into_iter().next().filter(|_| column.relation.is_none()) {
                Some(first) => Ok(Transformed::yes(Expr::Column(first))),
                None => {
                    let span = column.spans.first();
                    let error = field_not_found(column.relation, &column.name, schema);
                    Err(error.with_diagnostic(datafusion::common::Diagnostic::new_error("", span)))
                }
            }
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(expr.clone().transform_up(first_match)?.data)
}

impl ExprPlanner for Binder {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let op = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::MyIntegerDivide => Operator::IntegerDivide,
            BinaryOperator::StringConcat => Operator::StringConcat,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let (left, right) = (typed(raw.left, schema)?, typed(raw.right, schema)?);
        if op != Operator::StringConcat {
            return arithmetic(left, op, right).map(PlannerResult::Planned);
        }
        if [&left, &right]
            .iter()
            .any(|side| side.data_type.is_nested() || side.data_type.is_binary())
        {
            return Ok(PlannerResult::Original(RawBinaryExpr {
                op: raw.op,
                left: left.expr,
                right: right.expr,
            }));
        }
        Ok(PlannerResult::Planned(binary_expr(text(left), op, text(right))))
    }

    fn plan_scalar(
        &self,
        raw: RawScalarExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawScalarExpr>> {
        let name = raw.func.name();
        if let (functions::ADAPTED, [call]) = (name, &raw.args[..]) {
            return limited(functions::adapt(call.clone(), schema)?, node_count(call));
        }
        if !functions::has_recipe(name) {
            return Ok(PlannerResult::Original(raw));
        }
        let arguments = raw.args.into_iter().map(|argument| typed(argument, schema));
        let call = Call {
            name,
            arguments: arguments.collect::<Result<_>>()?,
            input: schema,
            binder: self,
        };
        let given = call.arguments.iter().map(|argument| node_count(&argument.expr)).sum();
        limited(functions::expand(&call)?, given)
    }

    fn plan_field_access(
        &self,
        raw: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        let owner = typed(raw.expr, schema)?;
        Ok(PlannerResult::Planned(match raw.field_access {
            GetFieldAccess::NamedStructField { name } => field(owner, &name.to_string())?.expr,
            GetFieldAccess::ListIndex { key } => element(owner, typed(*key, schema)?)?,
            GetFieldAccess::ListRange { .. } => {
                return datafusion::common::not_impl_err!(
                    "a range in [ ]; use slice(array, start, length)"
                );
            }
        }))
    }

    fn plan_compound_identifier(
        &self,
        column: &Field,
        qualifier: Option<&TableReference>,
        path: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let expr = Expr::Column(Column::from((qualifier, column)));
        let root = Typed { expr, data_type: column.data_type().clone() };
        Ok(PlannerResult::Planned(
            path.iter().try_fold(root, |owner, name| field(owner, name))?.expr,
        ))
    }
}

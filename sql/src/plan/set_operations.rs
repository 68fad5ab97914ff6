//! EXCEPT ALL and INTERSECT ALL.
//!
//! DataFusion plans them as plain anti and semi joins, where one row cancels or keeps every copy of
//! itself. Numbering the copies on both sides pairs them off one by one.

use std::sync::Arc;

use datafusion::common::{Column, JoinType, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder};

const COPY_NUMBERS: [&str; 2] = ["#left_copy", "#right_copy"];

/// Before the optimizer runs, only set operations join NULL to NULL.
pub(super) fn ignores_copies(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftAnti | JoinType::LeftSemi)
        && join.null_equality == NullEquality::NullEqualsNull
        && !matches!(*join.left, LogicalPlan::Distinct(_))
        && !join.schema.has_column_with_unqualified_name(COPY_NUMBERS[0])
}

pub(super) fn counting_copies(join: &Join) -> Result<LogicalPlan> {
    let columns = |plan: &LogicalPlan| {
        plan.schema().columns().into_iter().map(Expr::Column).collect::<Vec<_>>()
    };
    let numbered = |plan: &LogicalPlan, name: &str| {
        let number = row_number().partition_by(columns(plan)).build()?.alias(name);
        LogicalPlanBuilder::from(plan.clone()).window([number])?.build().map(Arc::new)
    };
    let [left, right] = COPY_NUMBERS.map(|name| Expr::Column(Column::new_unqualified(name)));
    let paired = Join::try_new(
        numbered(&join.left, COPY_NUMBERS[0])?,
        numbered(&join.right, COPY_NUMBERS[1])?,
        join.on.iter().cloned().chain([(left, right)]).collect(),
        None,
        join.join_type,
        join.join_constraint,
        join.null_equality,
        false,
    )?;
    LogicalPlanBuilder::from(LogicalPlan::Join(paired)).project(columns(&join.left))?.build()
}

//! A CHAR is stored without its trailing spaces, so a literal that it is compared with loses its own.
//!
//! Arrow has one type for all text, so such a column is known by following it back to its table.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan};
use skep::Type;

use super::coercion::compared;
use crate::scan::{Origin, Relation};

/// `expr` reads the columns of `inputs`.
pub(super) fn trim_literals(expr: Expr, inputs: &[LogicalPlan]) -> Result<Expr> {
    let is_padded = |place: &&mut Expr| {
        place.as_literal().and_then(|own| own.try_as_str()?).is_some_and(|text| text.ends_with(' '))
    };
    let reads_char = |place: &&mut Expr| {
        place.try_as_col().is_some_and(|column| inputs.iter().any(|input| is_char(input, column)))
    };
    let trimmed = expr.transform_up(|mut expr| {
        let places = match &mut expr {
            Expr::Case(case) if case.expr.is_some() => {
                let tests = case.when_then_expr.iter_mut().map(|(test, _)| &mut **test);
                tests.chain(case.expr.as_deref_mut()).collect()
            }
            other => compared(other),
        };
        if places.iter().any(is_padded) && places.iter().any(reads_char) {
            for place in places {
                if let Expr::Literal(ScalarValue::Utf8(Some(text)), _) = place {
                    text.truncate(text.trim_end_matches(' ').len());
                }
            }
        }
        Ok(Transformed::yes(expr))
    });
    Ok(trimmed?.data)
}

fn is_char(plan: &LogicalPlan, column: &Column) -> bool {
    let Some(at) = plan.schema().maybe_index_of_column(column) else { return false };
    match plan {
        LogicalPlan::TableScan(scan) => Relation::of(scan).is_some_and(|relation| {
            let Origin::Table { table, .. } = &relation.origin else { return false };
            let own = table.definition().column(&column.name);
            own.is_ok_and(|own| matches!(own.data_type, Type::Char(_)))
        }),
        LogicalPlan::Projection(projection) => {
            let passed_on = projection.expr[at].clone().unalias();
            passed_on.try_as_col().is_some_and(|column| is_char(&projection.input, column))
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            plan.inputs().iter().all(|input| is_char(input, &input.schema().columns()[at]))
        }
        _ => plan.inputs().iter().any(|input| is_char(input, column)),
    }
}

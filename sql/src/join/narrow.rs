//! Hands the keys of a join to the scans below its probe side.
//!
//! Invariant: a row that a scan leaves out changes only such rows of the probe side as have its value
//! for their key, and so match nothing.

use std::sync::Arc;

use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;

use super::Plan;
use super::exec::JoinExec;
use crate::scan::{KeyFilter, ScanExec, is_integer_key};

/// The column of `input` that has the same values as `expr`.
pub(super) fn column_of(expr: &Arc<dyn PhysicalExpr>, input: &Plan) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else {
        return expr.downcast_ref::<Column>().map(Column::index);
    };
    let from = cast.expr().data_type(&input.schema()).ok()?;
    let keeps_values =
        [&from, cast.cast_type()].iter().all(|t| t.is_integer() && is_integer_key(t));
    column_of(cast.expr(), input).filter(|_| keeps_values)
}

/// The inputs, and their columns, whose rows with some value affect only the rows of `plan` that have
/// that value in `column`.
pub(super) fn sources(plan: &Plan, column: usize) -> Vec<(usize, usize)> {
    let only = |source: Option<usize>| Vec::from_iter(source.map(|source| (0, source)));
    if plan.fetch().is_some() {
        Vec::new()
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        only(column_of(&projection.expr()[column].expr, projection.input()))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        only(Some(filter.projection().as_ref().map_or(column, |picked| picked[column])))
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let groups = aggregate.group_expr();
        let is_plain = !groups.has_grouping_set() && aggregate.limit_options().is_none();
        let key = groups.expr().get(column).filter(|_| is_plain);
        only(key.and_then(|(key, _)| column_of(key, aggregate.input())))
    } else if let Some(join) = plan.downcast_ref::<JoinExec>() {
        sources_in_join(&join.join, column)
    } else if plan.is::<UnionExec>() || plan.is::<SortExec>() {
        (0..plan.children().len()).map(|child| (child, column)).collect()
    } else {
        Vec::new()
    }
}

fn sources_in_join(join: &HashJoinExec, column: usize) -> Vec<(usize, usize)> {
    let (_, columns) =
        build_join_schema(&join.left().schema(), &join.right().schema(), join.join_type());
    let source = &columns[join.projection.as_ref().map_or(column, |picked| picked[column])];
    match (source.side, join.join_type()) {
        (JoinSide::None, _)
        | (_, JoinType::Full)
        | (JoinSide::Left, JoinType::Right)
        | (JoinSide::Right, JoinType::Left) => Vec::new(),
        // This join's own keys carry the filter on to its probe side.
        (JoinSide::Left, _) => vec![(0, source.index)],
        (JoinSide::Right, _) => {
            let equal = join.on().iter().filter_map(|(left, right)| {
                let is_key =
                    column_of(right, join.right()) == Some(source.index) && !join.null_aware;
                Some((0, column_of(left, join.left()).filter(|_| is_key)?))
            });
            [(1, source.index)].into_iter().chain(equal).collect()
        }
    }
}

/// `plan`, with scans that leave out rows whose `column` is none of `keys`, if any scan can.
pub(super) fn narrowed(plan: &Plan, column: usize, keys: &Arc<KeyFilter>) -> Result<Option<Plan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(scan.narrowed(column, keys));
    }
    let (mut children, mut is_changed): (Vec<_>, _) =
        (plan.children().into_iter().cloned().collect(), false);
    for (child, source) in sources(plan, column) {
        if let Some(narrowed) = narrowed(&children[child], source, keys)? {
            (children[child], is_changed) = (narrowed, true);
        }
    }
    is_changed.then(|| replace_children_if_necessary(plan.clone(), children)).transpose()
}

//! How many rows a plan gives, as far as samples and the independence of filters can tell.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::union::UnionExec;

use super::Plan;
use super::exec::JoinExec;
use super::narrow::sources;
use crate::scan::{Domain, ScanExec, UNKNOWN_ROWS};

/// The share of rows that pass a condition which no scan can sample.
pub(super) const CONDITION_SHARE: f64 = 0.25;

pub(super) fn rows(plan: &Plan) -> f64 {
    let all = if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        scan.estimated_rows()
    } else if let Some(join) = plan.downcast_ref::<JoinExec>() {
        join.estimated_rows
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        rows(filter.input()) * CONDITION_SHARE
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>()
        && aggregate.mode().input_mode() == AggregateInputMode::Raw
    {
        let (input, keys) = (aggregate.input(), aggregate.group_expr().expr());
        let distinct = |(key, _): &(_, _)| domain(input, key).map_or(f64::MAX, |key| key.distinct);
        rows(input).min(keys.iter().map(distinct).product())
    } else if plan.is::<UnionExec>() || plan.children().len() == 1 {
        plan.children().into_iter().map(rows).sum()
    } else {
        let known = StatisticsContext::new().compute_arc(plan, &StatisticsArgs::new()).ok();
        let known = known.and_then(|known| known.num_rows.get_value().copied());
        known.map_or(UNKNOWN_ROWS, |rows| rows as f64)
    };
    all.min(plan.fetch().map_or(f64::MAX, |fetch| fetch as f64)).max(1.0)
}

/// The domain of the one column that `key` is computed from, where that comes from a scan.
pub(super) fn domain(plan: &Plan, key: &Arc<dyn PhysicalExpr>) -> Option<Domain> {
    let columns = Vec::from_iter(collect_columns(key));
    let [column] = &columns[..] else { return None };
    let (mut plan, mut column) = (plan, column.index());
    loop {
        if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            return scan.domain(column);
        }
        let (child, source) = *sources(plan, column).first()?;
        (plan, column) = (plan.children()[child], source);
    }
}

/// One side of a join.
pub(super) struct Side {
    pub rows: f64,
    /// Of each key.
    pub domains: Vec<Option<Domain>>,
}

/// How many values the keys of a join range over, together.
fn key_values(left: &Side, right: &Side) -> f64 {
    let table_rows = |side: &Side| {
        side.domains
            .iter()
            .flatten()
            .map(|domain| domain.rows)
            .reduce(f64::max)
            .unwrap_or(side.rows)
    };
    // Several columns, or ones that nothing is known of, most likely are the key of the smaller table.
    let smaller_table = table_rows(left).min(table_rows(right));
    let of_each_key = left.domains.iter().zip(&right.domains).map(|pair| match pair {
        (Some(left), Some(right)) => left.distinct.max(right.distinct),
        (Some(known), None) | (None, Some(known)) => known.distinct.max(smaller_table),
        (None, None) => smaller_table,
    });
    let (greatest, product) = of_each_key.fold((1.0_f64, 1.0), |(greatest, product), values| {
        (greatest.max(values), product * values)
    });
    smaller_table.min(product).max(greatest)
}

/// The pairs of rows that have equal keys.
pub(super) fn matches(left: &Side, right: &Side) -> f64 {
    left.rows * right.rows / key_values(left, right)
}

pub(super) fn rows_of_join(join: &HashJoinExec) -> f64 {
    let (left_keys, right_keys) = join.on().iter().map(|(left, right)| (left, right)).unzip();
    let side = |plan, keys: Vec<_>| Side {
        rows: rows(plan),
        domains: keys.into_iter().map(|key| domain(plan, key)).collect(),
    };
    let (left, right) = (side(join.left(), left_keys), side(join.right(), right_keys));
    let pairs = matches(&left, &right) * join.filter().map_or(1.0, |_| CONDITION_SHARE);
    let unmatched = |side: &Side| (side.rows - pairs).max(side.rows * CONDITION_SHARE);
    match join.join_type() {
        JoinType::Inner => pairs,
        JoinType::Left => pairs.max(left.rows),
        JoinType::Right => pairs.max(right.rows),
        JoinType::Full => pairs.max(left.rows).max(right.rows),
        JoinType::LeftSemi => pairs.min(left.rows),
        JoinType::RightSemi => pairs.min(right.rows),
        JoinType::LeftAnti => unmatched(&left),
        JoinType::RightAnti => unmatched(&right),
        JoinType::LeftMark => left.rows,
        JoinType::RightMark => right.rows,
    }
}

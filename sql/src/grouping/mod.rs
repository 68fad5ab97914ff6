//! The first stage of GROUP BY, in which each thread reduces its own rows.
//!
//! That stage may give a group any number of times, since the next one merges them. So it is free to
//! find the groups of each batch in whichever way suits the keys that it sees. The accumulators, and
//! the stage that spills, are DataFusion's.

mod exec;
mod keys;
mod reducer;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::order::GroupClusteringMode;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};

#[derive(Debug)]
pub(crate) struct PlanGrouping;

impl PhysicalOptimizerRule for PlanGrouping {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let replaced = plan.transform_up(|plan| {
            Ok(match plan.downcast_ref::<AggregateExec>().filter(|stage| is_plain(stage)) {
                Some(stage) => {
                    Transformed::yes(Arc::new(exec::GroupingExec::new(stage.clone())) as _)
                }
                None => Transformed::no(plan),
            })
        });
        Ok(replaced?.data)
    }

    fn name(&self) -> &str {
        "plan_grouping"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Whether it is a first stage with one list of keys that can be packed, and no order, filter or limit.
fn is_plain(stage: &AggregateExec) -> bool {
    let (groups, schema) = (stage.group_expr(), stage.schema());
    *stage.mode() == AggregateMode::Partial
        && !groups.has_grouping_set()
        && keys::Layout::of(
            schema.fields().iter().take(groups.expr().len()).map(|key| key.data_type()),
        )
        .is_some()
        && *stage.group_clustering_mode() == GroupClusteringMode::None
        && stage.limit_options().is_none()
        && stage.filter_expr().iter().all(Option::is_none)
        && stage
            .aggr_expr()
            .iter()
            .all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty())
}

//! Equality joins: their order, the filters that they hand to scans, and spilling.
//!
//! DataFusion joins tables in the order of the FROM clause, with a hash join that must fit in memory.
//! [`PlanJoins`] puts a [`JoinExec`](exec::JoinExec) in the place of each. That operator decides how
//! to join once it has seen its build side, and leaves the matching itself to DataFusion's.

mod estimate;
mod exec;
mod hash;
mod narrow;
mod order;
mod spill;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct PlanJoins;

impl PhysicalOptimizerRule for PlanJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan_joins(plan)
    }

    fn name(&self) -> &str {
        "plan_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn plan_joins(plan: Plan) -> Result<Plan> {
    if let Some(ordered) = order::reordered(&plan)? {
        return Ok(ordered);
    }
    let plan = plan.map_children(|child| plan_joins(child).map(Transformed::yes))?.data;
    match plan.downcast_ref::<HashJoinExec>() {
        Some(join) => exec::JoinExec::plan(join, estimate::rows_of_join(join)),
        None => Ok(plan),
    }
}

//! Looks names up at one snapshot, and plans queries and expressions there.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result as PlanResult, ScalarValue, TableReference, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::expr_rewriter::normalize_col_with_schemas_and_ambiguity_check;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource,
    WindowUDF, lit,
};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use parking_lot::Mutex;
use skep::{Error, Snapshot, Table, TableId, TableName, Type, Value, Version};

use super::names::Spellings;
use super::{Context, evaluate, prepare, type_name, typed};
use crate::error::{SqlResult, carried};
use crate::run::{CacheKey, Pipeline, Work};
use crate::scan::single_value;
use crate::syntax::ast::ValueWithSpan;
use crate::syntax::{TableRef, ast, select_all};
use crate::{Rows, SqlError, functions};

#[derive(Clone)]
pub(crate) struct Snapshots {
    pub main: Snapshot,
    /// Of the session's temporary tables, which hide others of the same name.
    pub temporary: Option<Snapshot>,
}

impl Snapshots {
    pub(crate) fn temporary_table(&self, name: &TableName) -> Option<Table> {
        self.temporary.as_ref()?.table(name).ok()
    }

    pub(crate) fn tables(&self, database: &str) -> skep::Result<Vec<Table>> {
        let mut tables = self.main.tables(database)?;
        tables.retain(|table| self.temporary_table(table.name()).is_none());
        tables.extend(
            self.temporary.iter().filter_map(|temporary| temporary.tables(database).ok()).flatten(),
        );
        Ok(tables)
    }

    pub(crate) fn table(&self, name: &TableName) -> skep::Result<Table> {
        self.temporary_table(name).map_or_else(|| self.main.table(name), Ok)
    }
}

/// What a query's result depends on, or `None` if that is more than the commits to its tables.
pub(super) type Dependencies = Option<Vec<(TableId, Version)>>;

#[derive(Clone)]
pub(crate) struct Binder {
    pub context: Arc<Context>,
    pub snapshots: Snapshots,
    /// Inside a view: its database, and the number of views around this query.
    pub(super) view: Option<(Arc<str>, usize)>,
    /// Whether `snapshots` is the version of an `AS OF`.
    pub(super) is_past: bool,
    pub(super) spellings: Arc<Mutex<Spellings>>,
    pub(super) dependencies: Arc<Mutex<Dependencies>>,
}

impl Binder {
    pub(crate) fn new(context: Arc<Context>, snapshots: Snapshots) -> Self {
        let dependencies = Arc::new(Mutex::new(Some(Vec::new())));
        Self {
            context,
            snapshots,
            view: None,
            is_past: false,
            spellings: Arc::default(),
            dependencies,
        }
    }

    /// The database that a bare name means.
    pub(crate) fn database(&self) -> &str {
        self.view.as_ref().map_or(&self.context.database, |(database, _)| database)
    }

    pub(crate) fn name(&self, table: &TableRef) -> TableName {
        table.in_database(self.database())
    }

    pub(crate) fn table(&self, table: &TableRef) -> SqlResult<Table> {
        let found = self.snapshots.table(&self.name(table));
        found.map_err(|error| SqlError { error, position: table.position })
    }

    pub(crate) fn parameter(&self, mark: &str) -> PlanResult<Expr> {
        if self.view.is_some() {
            return plan_err!(
                "a view or a default cannot have a parameter, because it outlives the statement"
            );
        }
        self.forbid_caching();
        self.context.parameter(mark).map(lit).map_err(carried)
    }

    pub(crate) fn now_micros(&self) -> i64 {
        self.forbid_caching();
        self.context.now.timestamp_micros()
    }

    pub(super) fn forbid_caching(&self) {
        *self.dependencies.lock() = None;
    }

    /// A binder that tracks by itself what its plans depend on.
    pub(crate) fn with_own_dependencies(self) -> Self {
        Self { dependencies: Arc::new(Mutex::new(Some(Vec::new()))), ..self }
    }

    /// Whether nothing that was planned reads a table, a parameter or the clock.
    pub(crate) fn depends_on_nothing(&self) -> bool {
        self.dependencies.lock().as_ref().is_some_and(Vec::is_empty)
    }

    pub(crate) fn query(&self, mut query: Box<ast::Query>) -> SqlResult<LogicalPlan> {
        prepare::query(&mut query, &mut self.spellings.lock())?;
        Ok(SqlToRel::new(&self.provider()).sql_statement_to_plan(ast::Statement::Query(query))?)
    }

    /// An entry of a FROM clause, whose columns keep their qualifier.
    pub(crate) fn relation(&self, relation: ast::TableFactor) -> SqlResult<LogicalPlan> {
        Ok(match self.query(select_all(relation))? {
            LogicalPlan::Projection(all) => Arc::unwrap_or_clone(all.input),
            other => other,
        })
    }

    pub(crate) fn expression(&self, mut expr: ast::Expr, input: &DFSchema) -> SqlResult<Expr> {
        // INSERT … VALUES is mostly these.
        match expr {
            ast::Expr::Value(ValueWithSpan {
                value: ast::Value::SingleQuotedString(text), ..
            }) => return Ok(lit(text)),
            ast::Expr::Value(ValueWithSpan {
                value: ast::Value::Number(ref digits, _), ..
            }) if let Ok(number) = digits.parse::<i64>() => return Ok(lit(number)),
            _ => {}
        }
        prepare::expression(&mut expr, &mut self.spellings.lock())?;
        let planned =
            SqlToRel::new(&self.provider()).sql_to_expr(expr, input, &mut PlannerContext::new())?;
        if planned
            .exists(|e| Ok(matches!(e, Expr::AggregateFunction(_) | Expr::WindowFunction(_))))?
        {
            return Err(
                Error::invalid("an aggregate or window function needs a subquery here").into()
            );
        }
        Ok(planned)
    }

    pub(crate) fn condition(&self, expr: ast::Expr, input: &DFSchema) -> SqlResult<Expr> {
        let test = typed(self.expression(expr, input)?, input)?;
        if !matches!(test.data_type, DataType::Boolean | DataType::Null) {
            let given = type_name(&test.data_type);
            return Err(Error::invalid(format!(
                "a condition is true or false, not a {given}; compare it with something"
            ))
            .into());
        }
        // A bare name that both sides of a MERGE have is refused here.
        let test = test.cast(&DataType::Boolean);
        Ok(normalize_col_with_schemas_and_ambiguity_check(test, &[&[input]], &[])?)
    }

    /// The value of a planned expression that reads no column. It may have subqueries.
    pub(crate) fn scalar(&self, expr: Expr) -> SqlResult<ScalarValue> {
        if !expr.exists(|e| {
            Ok(matches!(e, Expr::ScalarSubquery(_) | Expr::Exists(_) | Expr::InSubquery(_)))
        })? {
            return Ok(evaluate(expr)?);
        }
        let plan = LogicalPlanBuilder::empty(true).project([expr])?.build()?;
        match self.unnamed_rows(plan)?.collect()?.first() {
            Some(batch) => Ok(ScalarValue::try_from_array(batch.column(0), 0)?),
            None => Ok(ScalarValue::Null),
        }
    }

    pub(crate) fn constant(&self, expr: &ast::Expr) -> SqlResult<ScalarValue> {
        self.scalar(self.expression(expr.clone(), &DFSchema::empty())?)
    }

    /// A constant that is not nested.
    pub(crate) fn value(&self, expr: &ast::Expr) -> SqlResult<Value> {
        let refusal =
            || Error::invalid(format!("`{expr}` is not a single number, string, date or time"));
        Ok(single_value(&self.constant(expr)?).ok_or_else(refusal)?)
    }

    /// The names of the columns of the query that was planned last.
    pub(crate) fn column_names(&self, plan: &LogicalPlan, titles: bool) -> Vec<String> {
        self.spellings.lock().of(plan.schema(), titles)
    }

    pub(crate) fn optimize(&self, plan: &LogicalPlan) -> SqlResult<LogicalPlan> {
        Ok(self.context.shared.executor()?.state().optimize(plan)?)
    }

    pub(crate) fn rows(&self, plan: LogicalPlan, names: Vec<String>) -> SqlResult<Rows> {
        if let Some(lookup) = Pipeline::of_lookup(&plan) {
            return Ok(Rows::new(
                &self.context,
                result_schema(plan.schema(), names),
                Work::Pipeline(lookup.into()),
            ));
        }
        let plan = self.optimize(&plan)?;
        let schema = result_schema(plan.schema(), names);
        Ok(match Pipeline::of(&plan) {
            Some(pipeline) => Rows::new(&self.context, schema, Work::Pipeline(pipeline.into())),
            None => Rows::new(&self.context, schema, Work::Plan(plan.into())),
        })
    }

    /// Rows whose columns keep the plan's own names.
    pub(crate) fn unnamed_rows(&self, plan: LogicalPlan) -> SqlResult<Rows> {
        let names = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        self.rows(plan, names)
    }

    /// The key of the query `text` in the results cache, if its result may be kept.
    pub(crate) fn cache_key(&self, text: &str, plan: &LogicalPlan) -> Option<CacheKey> {
        let mut is_volatile = false;
        let walked = plan.apply_with_subqueries(|node| {
            is_volatile |= node.expressions().iter().any(Expr::is_volatile);
            Ok(TreeNodeRecursion::Continue)
        });
        let is_settled = walked.is_ok() && !is_volatile && self.context.settings.nulls_last();
        let tables = self.dependencies.lock().clone().filter(|_| is_settled)?;
        Some(CacheKey { query: text.into(), database: self.database().into(), tables })
    }

    fn provider(&self) -> Provider {
        let own = Arc::new(self.clone());
        let mut expression_planners: Vec<Arc<dyn ExprPlanner>> = vec![own.clone()];
        expression_planners.extend(SessionStateDefaults::default_expr_planners());
        let mut options = super::options().clone();
        if !self.context.settings.nulls_last() {
            Arc::make_mut(&mut options).sql_parser.default_null_ordering = "nulls_min".into();
        }
        Provider { options, expression_planners, relation_planners: [own] }
    }
}

impl fmt::Debug for Binder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Binder").field("database", &self.database()).finish_non_exhaustive()
    }
}

/// Results have the same few Arrow types as tables, whatever a function chose to return.
fn result_schema(planned: &DFSchema, names: Vec<String>) -> SchemaRef {
    let fields = planned.fields().iter().zip(names).map(|(field, name)| {
        let data_type = match field.data_type() {
            DataType::Null => DataType::Null,
            given => Type::from_arrow(given).map_or_else(|_| given.clone(), |own| own.to_arrow()),
        };
        Field::new(name, data_type, true)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

struct Provider {
    options: Arc<ConfigOptions>,
    expression_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: [Arc<dyn RelationPlanner>; 1],
}

impl ContextProvider for Provider {
    fn get_table_source(&self, name: TableReference) -> PlanResult<Arc<dyn TableSource>> {
        plan_err!("there is no table `{name}`")
    }

    fn create_cte_work_table(
        &self,
        name: &str,
        schema: SchemaRef,
    ) -> PlanResult<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expression_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::scalar(name)
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        functions::aggregate(name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        functions::window(name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.options
    }

    fn udf_names(&self) -> Vec<String> {
        functions::names()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        functions::names()
    }

    fn udwf_names(&self) -> Vec<String> {
        Vec::new()
    }
}

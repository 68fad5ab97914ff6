//! Plans the entries of FROM: tables at any version, views, samples and lateral views.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::DateTime;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result as PlanResult, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource, cast, lit};
use skep::{
    Error, Precision, ReadClaim, Table, TableKind, TableName, Type, Value, Version, fold_name,
    same_name,
};

use super::coercion::settle_plan;
use super::generators::{Generator, is_generator};
use super::prepare::wants_row_ids;
use super::{Binder, Snapshots, typed, with_stack_for};
use crate::error::SqlResult;
use crate::functions::{bucket_of, library};
use crate::inspect::system_table;
use crate::scan::{Origin, Relation};
use crate::syntax::ast::{
    self, FunctionArg, FunctionArgExpr, JoinOperator, TableFactor, TableSample, TableSampleKind,
    TableSampleUnit, TableVersion,
};
use crate::syntax::{self, AsOf, Position, TableRef, parse_query};

/// Marks a view that named its own columns, which therefore match its query's by position.
pub(crate) const POSITIONAL_VIEW: &str = "skep.view.positional";
const MAX_VIEW_DEPTH: usize = 32;

type Planner<'a> = &'a mut dyn RelationPlannerContext;

impl RelationPlanner for Binder {
    fn plan_relation(
        &self,
        relation: TableFactor,
        planner: &mut dyn RelationPlannerContext,
    ) -> PlanResult<RelationPlanning> {
        let planned = |plan, alias| {
            Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
        };
        match relation {
            TableFactor::Table { name, alias, args: Some(arguments), .. }
                if is_generator(&name.to_string()) =>
            {
                let input = LogicalPlanBuilder::empty(true).build()?;
                planned(
                    self.generate(input, &name.to_string(), arguments.args, alias, false, planner)?,
                    None,
                )
            }
            TableFactor::Table { name, alias, args, with_hints, version, sample, .. } => {
                let table = table_ref(&name)?;
                // Under its full name alone, a table would not answer to `t.*`.
                let alias =
                    alias.unwrap_or_else(|| syntax::alias(table.table.as_str().into(), Vec::new()));
                let owner = &alias.name.value;
                let plan = match (args, planner.get_cte(&TableReference::bare(name.to_string()))) {
                    (Some(arguments), _) => {
                        self.table_function(&table.table, arguments.args, owner)
                    }
                    (None, Some(common)) if version.is_none() => Ok(settle_plan(common.clone())?),
                    _ => self.named(&table, owner, version, wants_row_ids(&with_hints)),
                };
                let plan = plan.and_then(|plan| self.sampled(plan, sample, Some(&table), planner));
                planned(plan.map_err(|error| error.or_at(table.position))?, Some(alias))
            }
            // Without its alias it comes back here once, and goes to DataFusion.
            TableFactor::Derived { lateral, subquery, alias, sample }
                if alias.is_some() || sample.is_some() =>
            {
                let plan = planner.plan(TableFactor::Derived {
                    lateral,
                    subquery,
                    alias: None,
                    sample: None,
                })?;
                planned(self.sampled(settle_plan(plan)?, sample, None, planner)?, alias)
            }
            TableFactor::NestedJoin { mut table_with_joins, alias } => {
                let is_view = |join: &mut ast::Join| {
                    matches!(
                        join.join_operator,
                        JoinOperator::CrossApply | JoinOperator::OuterApply
                    ) && matches!(join.relation, TableFactor::Table { args: Some(_), .. })
                };
                let view = table_with_joins
                    .joins
                    .pop_if(is_view)
                    .map(|join| (join.relation, join.join_operator));
                let Some((
                    TableFactor::Table { name, alias: names, args: Some(arguments), .. },
                    operator,
                )) = view
                else {
                    return Ok(RelationPlanning::Original(Box::new(TableFactor::NestedJoin {
                        table_with_joins,
                        alias,
                    })));
                };
                let input =
                    planner.plan(TableFactor::NestedJoin { table_with_joins, alias: None })?;
                let outer = operator == JoinOperator::OuterApply;
                planned(
                    self.generate(input, &name.to_string(), arguments.args, names, outer, planner)?,
                    alias,
                )
            }
            other => Ok(RelationPlanning::Original(Box::new(other))),
        }
    }
}

fn table_ref(name: &ast::ObjectName) -> SqlResult<TableRef> {
    let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
    let (database, table) = match parts[..] {
        [table] => (None, table),
        [database, table] => (Some(database.value.clone()), table),
        _ => {
            return Err(Error::invalid(format!(
                "`{name}` has too many parts; write database.table"
            ))
            .into());
        }
    };
    Ok(TableRef {
        database,
        table: table.value.clone(),
        position: Position::of(parts[0].span.start),
    })
}

/// A scan that equals no other. DataFusion compares scans by name alone, and would answer a
/// subquery over one version or file with the rows of another.
pub(super) fn distinct_scan(
    name: TableReference,
    source: Arc<dyn TableSource>,
) -> SqlResult<LogicalPlan> {
    static SCANS: AtomicU64 = AtomicU64::new(0);
    let unique = TableReference::bare(format!("{name}#{}", SCANS.fetch_add(1, Ordering::Relaxed)));
    Ok(LogicalPlanBuilder::scan(unique, source, None)?.alias(name)?.build()?)
}

impl Binder {
    fn named(
        &self,
        table: &TableRef,
        owner: &str,
        version: Option<TableVersion>,
        row_ids: bool,
    ) -> SqlResult<LogicalPlan> {
        let name = self.name(table);
        if let Some(version) = version {
            let point = match version {
                TableVersion::VersionAsOf(version) => AsOf::Version(version),
                TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time) => {
                    AsOf::Timestamp(time)
                }
                other => {
                    return Err(Error::unsupported(format!(
                        "`{other}` is not supported; use VERSION AS OF"
                    ))
                    .into());
                }
            };
            self.forbid_caching();
            let version = self.version_of(&point)?;
            if self.snapshots.temporary_table(&name).is_some() {
                return Err(Error::unsupported(format!(
                    "`{name}` is temporary, so it has no history"
                ))
                .into());
            }
            let main = self.context.shared.warehouse.snapshot_at(version)?;
            let snapshots = Snapshots { main, temporary: None };
            let past = Self { snapshots, is_past: true, ..self.clone() };
            // The table that has the name now, through any renames, or else the one that had it then.
            let current = self.snapshots.main.table(&name).and_then(|table| table.at(version));
            let found = current.or_else(|_| past.snapshots.main.table(&name))?;
            if matches!(found.definition().kind, TableKind::Plain(_) | TableKind::External(_)) {
                return Err(Error::unsupported(format!(
                    "`{name}` is not transactional, so it has no history"
                ))
                .into());
            }
            return past.stored(found, owner, row_ids);
        }
        let own = self
            .context
            .table(&table.table)
            .filter(|_| table.database.is_none() && self.view.is_none());
        let origin = match own {
            Some(origin) => origin.clone(),
            None => match system_table(self, &name)? {
                Some(batch) => Origin::Memory(batch.schema(), [batch].into()),
                None => return self.stored(self.snapshots.table(&name)?, owner, row_ids),
            },
        };
        self.forbid_caching();
        self.scan(TableReference::bare(table.table.as_str()), owner, origin, None)
    }

    /// The version that `AS OF` means.
    pub(crate) fn version_of(&self, point: &AsOf) -> SqlResult<Version> {
        match point {
            AsOf::Version(version) => self.version(&self.value(version)?),
            AsOf::Timestamp(time) => {
                self.version(&self.value(time)?.cast(&Type::Timestamp(Precision::Nanos))?)
            }
        }
    }

    pub(super) fn version(&self, point: &Value) -> SqlResult<Version> {
        match point {
            Value::Int(number) if let Ok(number) = u64::try_from(*number) => Ok(Version(number)),
            Value::Timestamp(nanos) if let Ok(nanos) = i64::try_from(*nanos) => Ok(self
                .context
                .shared
                .warehouse
                .version_at(DateTime::from_timestamp_nanos(nanos))?),
            other => Err(Error::invalid(format!(
                "{other} is not a version; DESCRIBE HISTORY lists them"
            ))
            .into()),
        }
    }

    /// A table or view of the catalog. `owner` is its alias in the query.
    pub(crate) fn stored(
        &self,
        table: Table,
        owner: &str,
        row_ids: bool,
    ) -> SqlResult<LogicalPlan> {
        let definition = table.definition();
        let is_versioned = !matches!(definition.kind, TableKind::Plain(_) | TableKind::External(_));
        match &mut *self.dependencies.lock() {
            Some(tables)
                if is_versioned && self.snapshots.temporary_table(table.name()).is_none() =>
            {
                tables.push((table.id(), table.last_changed()));
            }
            dependencies => *dependencies = None,
        }
        if let TableKind::View { query, database: home } = &definition.kind {
            let plan = with_stack_for(query.len(), || self.view(&table, query, home, owner));
            let place = format!("the view `{}`", table.name());
            let plan = plan.map_err(|failure| match failure.error {
                Error::NotFound(message) => Error::NotFound(format!("{place}: {message}")),
                other => other.at(place),
            })?;
            return Ok(plan);
        }
        let TableName { database, table: name } = table.name().folded();
        let origin = Origin::Table { row_ids: row_ids && definition.is_transactional(), table };
        self.scan(TableReference::partial(database, name), owner, origin, None)
    }

    pub(crate) fn scan(
        &self,
        name: TableReference,
        owner: &str,
        origin: Origin,
        restriction: Option<ReadClaim>,
    ) -> SqlResult<LogicalPlan> {
        let name_fixes_rows =
            matches!(origin, Origin::Table { .. }) && !self.is_past && self.view.is_none();
        let mut spellings = self.spellings.lock();
        let relation = Relation::new(
            name.to_string(),
            origin,
            self.context.scan.clone(),
            spellings.columns_of(owner),
        )?;
        let source = provider_as_source(Arc::new(relation.restricted_to(restriction)));
        if !name_fixes_rows {
            return distinct_scan(name, source);
        }
        Ok(LogicalPlanBuilder::scan(name, source, None)?.build()?)
    }

    /// A binder for the query of a view, which sees nothing that is only this session's.
    pub(crate) fn for_view(&self, database: &str) -> SqlResult<Self> {
        let depth = self.view.as_ref().map_or(0, |(_, depth)| depth + 1);
        if depth > MAX_VIEW_DEPTH {
            return Err(Error::invalid(format!(
                "views are nested over {MAX_VIEW_DEPTH} deep, or one reads itself"
            ))
            .into());
        }
        let snapshots = Snapshots { main: self.snapshots.main.clone(), temporary: None };
        Ok(Self {
            snapshots,
            view: Some((database.into(), depth)),
            spellings: Arc::default(),
            ..self.clone()
        })
    }

    /// A view keeps the columns that it was made with, whatever `*` has come to mean since.
    fn view(
        &self,
        view: &Table,
        query: &str,
        database: &str,
        owner: &str,
    ) -> SqlResult<LogicalPlan> {
        let inner = self.for_view(database)?;
        let plan = settle_plan(inner.query(parse_query(query)?)?)?;
        let (names, given) = (inner.column_names(&plan, false), plan.schema().columns());
        let definition = view.definition();
        let is_positional = definition.property(POSITIONAL_VIEW).is_some();
        let mut spellings = self.spellings.lock();
        let mut rename = spellings.columns_of(owner);
        let columns = definition.columns().enumerate().map(|(at, column)| {
            let found = match is_positional {
                true => Some(at).filter(|_| names.len() == definition.columns().count()),
                false => names.iter().position(|name| same_name(name, &column.name)),
            };
            let lost = || {
                Error::invalid(format!(
                    "its query no longer gives the column `{}`; create it anew",
                    column.name
                ))
            };
            Ok(Expr::Column(given[found.ok_or_else(lost)?].clone()).alias(rename(&column.name)))
        });
        let columns = columns.collect::<SqlResult<Vec<_>>>()?;
        Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
    }

    fn generate(
        &self,
        input: LogicalPlan,
        name: &str,
        arguments: Vec<FunctionArg>,
        alias: Option<ast::TableAlias>,
        outer: bool,
        planner: Planner,
    ) -> PlanResult<LogicalPlan> {
        let arguments = arguments.into_iter().map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => {
                typed(planner.sql_to_expr(expr, input.schema())?, input.schema())
            }
            other => datafusion::common::plan_err!("`{other}` cannot be an argument of {name}"),
        });
        Generator { name, arguments: arguments.collect::<PlanResult<_>>()?, alias, outer }
            .apply(self, input)
    }

    fn sampled(
        &self,
        plan: LogicalPlan,
        sample: Option<TableSampleKind>,
        table: Option<&TableRef>,
        planner: Planner,
    ) -> SqlResult<LogicalPlan> {
        let Some(
            TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample),
        ) = sample
        else {
            return Ok(plan);
        };
        let (schema, builder) = (plan.schema().clone(), LogicalPlanBuilder::from(plan));
        let random = || library("random", []);
        let sampled = match *sample {
            TableSample {
                bucket: Some(ast::TableSampleBucket { bucket, total, on }),
                seed: None,
                offset: None,
                ..
            } => {
                let numbers = bucket
                    .to_string()
                    .parse::<u16>()
                    .ok()
                    .zip(total.to_string().parse::<u16>().ok());
                let (bucket, total) = numbers
                    .filter(|(bucket, total)| (1..=*total).contains(bucket))
                    .ok_or_else(|| {
                        Error::invalid(
                            "in BUCKET x OUT OF y, x must be 1 to y, and y at most 65535",
                        )
                    })?;
                let definition = table
                    .and_then(|table| self.table(table).ok())
                    .map(|table| table.definition().clone())
                    .unwrap_or_default();
                let keys = match (on, &definition.bucketing) {
                    (Some(ast::Expr::Tuple(keys)), _) => keys,
                    (Some(key), _) => vec![key],
                    (None, Some(bucketing)) => {
                        let columns = definition.columns_by_id(&bucketing.columns);
                        columns
                            .iter()
                            .map(|column| {
                                ast::Expr::Identifier(fold_name(&column.name).as_str().into())
                            })
                            .collect()
                    }
                    (None, None) => {
                        return Err(Error::invalid(
                            "the table has no buckets; add ON and a column, or ON rand()",
                        )
                        .into());
                    }
                };
                let keys = keys.into_iter().map(|key| {
                    let key = typed(planner.sql_to_expr(key, &schema)?, &schema)?;
                    let declared = key
                        .expr
                        .try_as_col()
                        .and_then(|column| definition.column(&column.name).ok());
                    let data_type = declared.map_or_else(
                        || Type::from_arrow(&key.data_type),
                        |column| Ok(column.data_type.clone()),
                    )?;
                    Ok((key.expr, data_type))
                });
                builder.filter(
                    bucket_of(keys.collect::<SqlResult<_>>()?, total)
                        .eq(lit(i64::from(bucket) - 1)),
                )?
            }
            TableSample {
                quantity: Some(ast::TableSampleQuantity { value, unit: Some(unit), .. }),
                seed: None,
                offset: None,
                ..
            } => {
                let amount = planner.sql_to_expr(value, &schema)?;
                match unit {
                    TableSampleUnit::Rows => builder.limit_by_expr(None, Some(amount))?,
                    TableSampleUnit::Percent => builder
                        .filter((random() * lit(100.0)).lt(cast(amount, DataType::Float64)))?,
                }
            }
            _ => {
                return Err(Error::unsupported(
                    "TABLESAMPLE takes only BUCKET x OUT OF y, n PERCENT or n ROWS",
                )
                .into());
            }
        };
        Ok(sampled.build()?)
    }
}

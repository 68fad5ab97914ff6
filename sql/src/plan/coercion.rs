//! Applies the conversions of `meeting` to plans, and makes floats canonical before they are
//! compared, sorted or grouped.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, Result, plan_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::expr_fn::array_agg;
use datafusion::logical_expr::binary::type_union_coercion;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Projection, Subquery,
    Union, cast,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::optimizer::{Analyzer, AnalyzerRule};

use super::meeting::{alike, comparable, compared_as, comparison_type, meeting_type};
use super::type_name;
use crate::functions::{CANONICAL_FLOAT, Typed, canonical_float, negative, only_row};

type TypeOf<'a> = &'a dyn Fn(&Expr) -> Result<DataType>;

#[derive(Debug)]
struct HiveCoercion;

impl AnalyzerRule for HiveCoercion {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        coerce_plan(plan)
    }

    fn name(&self) -> &str {
        "hive_coercion"
    }
}

pub(crate) fn analyzer_rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    let mut rules = Analyzer::new().rules;
    rules.insert(rules.len() - 1, Arc::new(HiveCoercion));
    rules
}

/// Replaces the values at `places` with what `align` makes of them.
fn align_in_place(
    mut places: Vec<&mut Expr>,
    type_of: TypeOf,
    align: fn(Vec<Typed>) -> Result<Vec<Expr>>,
) -> Result<()> {
    let types = places.iter().map(|place| type_of(place)).collect::<Result<Vec<_>>>()?;
    if types.windows(2).all(|pair| pair[0] == pair[1]) {
        return Ok(());
    }
    let values = places
        .iter_mut()
        .zip(types)
        .map(|(place, data_type)| Typed { expr: std::mem::take(*place), data_type });
    for (value, place) in align(values.collect())?.into_iter().zip(places) {
        *place = value;
    }
    Ok(())
}

/// DataFusion undoes a correlation only in a subquery that it can see gives one row. So any other
/// is made to give an array of its rows.
fn one_row(mut subquery: Subquery) -> Result<Expr> {
    let plan = settle_plan(Arc::unwrap_or_clone(subquery.subquery))?;
    let below = std::iter::successors(Some(&plan), |node| match node {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => node.inputs().pop(),
        _ => None,
    });
    let is_aggregated = matches!(below.last(), Some(LogicalPlan::Aggregate(_)));
    let is_plain = !is_aggregated && plan.max_rows().is_none_or(|rows| rows > 1);
    let columns = plan.schema().columns();
    let ([column], true) = (&columns[..], is_plain && !subquery.outer_ref_columns.is_empty())
    else {
        subquery.subquery = Arc::new(plan);
        return Ok(Expr::ScalarSubquery(subquery));
    };
    let (data_type, rows) =
        (plan.schema().field(0).data_type().clone(), array_agg(column.clone().into()));
    let gathered = LogicalPlanBuilder::from(plan).aggregate(Vec::<Expr>::new(), [rows])?;
    subquery.subquery = Arc::new(gathered.build()?);
    Ok(only_row(Expr::ScalarSubquery(subquery), data_type))
}

/// Gives a CASE or a subquery its final type.
pub(crate) fn settle(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let type_of = &|expr: &Expr| super::operators::type_of(expr, schema);
    match &mut expr {
        Expr::ScalarSubquery(inner) => return one_row(inner.clone()),
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(a, b)| (&mut **a, &mut **b)).unzip();
            if let Some(subject) = case.expr.as_deref_mut() {
                align_in_place(tests.into_iter().chain([subject]).collect(), type_of, comparable)?;
            }
            let mut results: Vec<_> =
                results.into_iter().chain(case.else_expr.as_deref_mut()).collect();
            let places = results.iter_mut().map(|result| &mut **result).collect();
            align_in_place(places, type_of, |values| Ok(alike(values)))?;
            let types = results.iter().map(|result| type_of(result)).collect::<Result<Vec<_>>>()?;
            let common = types.iter().try_fold(DataType::Null, |common, next| {
                type_union_coercion(&common, next).ok_or_else(|| {
                    plan_datafusion_err!(
                        "one result cannot be both a {} and a {}; cast one",
                        type_name(&common),
                        type_name(next)
                    )
                })
            })?;
            for (result, data_type) in results.into_iter().zip(types) {
                *result = Typed { expr: std::mem::take(result), data_type }.cast(&common);
            }
        }
        _ => {}
    }
    Ok(expr)
}

/// Gives a subquery's columns their final types, which only unions and VALUES leave open.
pub(super) fn settle_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    match plan.exists(|node| Ok(matches!(node, LogicalPlan::Union(_) | LogicalPlan::Values(_))))? {
        true => coerce_plan(plan),
        false => Ok(plan),
    }
}

pub(super) fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut standard = TypeCoercionRewriter::new(schema);
    let coerced = expr.transform_up(|mut expr| {
        if let Expr::InSubquery(test) = &mut expr {
            let listed = test.subquery.subquery.clone();
            let types = [test.expr.get_type(schema)?, listed.schema().field(0).data_type().clone()];
            if let Some(meeting) =
                comparison_type(types.iter())?.filter(|_| listed.schema().fields().len() == 1)
            {
                let value =
                    Typed { expr: std::mem::take(&mut test.expr), data_type: types[0].clone() };
                *test.expr = compared_as(value, &meeting);
                test.subquery.subquery = Arc::new(with_types(listed, &[Some(meeting)])?);
            }
        }

        align_in_place(compared(&mut expr), &|expr| expr.get_type(schema), comparable)?;
        let mut expr = standard.f_up(expr)?.data;
        // The optimizer can undo a correlation only if it compares plain columns.
        if !compared(&mut expr).is_empty() && !expr.contains_outer() {
            compared(&mut expr).into_iter().try_for_each(|place| make_canonical(place, schema))?;
        }
        ordered(&mut expr).into_iter().try_for_each(|place| make_canonical(place, schema))?;
        Ok(Transformed::yes(match expr {
            Expr::Negative(inner) if inner.get_type(schema)?.is_integer() => {
                negative(Typed { data_type: inner.get_type(schema)?, expr: *inner })
            }
            other => other,
        }))
    });
    Ok(coerced?.data)
}

pub(super) fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(binary)
            if matches!(
                binary.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ) =>
        {
            vec![&mut binary.left, &mut binary.right]
        }
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => list.list.iter_mut().chain([&mut *list.expr]).collect(),
        _ => Vec::new(),
    }
}

/// The values that a function sorts or tells apart.
fn ordered(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::AggregateFunction(call)
            if call.params.distinct || matches!(call.func.name(), "min" | "max") =>
        {
            call.params.args.iter_mut().collect()
        }
        Expr::ScalarFunction(call) if matches!(call.func.name(), "greatest" | "least") => {
            call.args.iter_mut().collect()
        }
        Expr::WindowFunction(window) => {
            let keys = window.params.order_by.iter_mut().map(|sort| &mut sort.expr);
            keys.chain(&mut window.params.partition_by).collect()
        }
        _ => Vec::new(),
    }
}

fn make_canonical(place: &mut Expr, schema: &DFSchema) -> Result<()> {
    match place {
        Expr::Alias(alias) => return make_canonical(&mut alias.expr, schema),
        Expr::ScalarFunction(call) if call.name() == CANONICAL_FLOAT => return Ok(()),
        Expr::GroupingSet(_) => return Ok(()),
        _ => {}
    }
    let data_type = place.get_type(schema)?;
    if matches!(data_type, DataType::Float32 | DataType::Float64) {
        *place = canonical_float(Typed { expr: std::mem::take(place), data_type });
    }
    Ok(())
}

/// The same rows, with each column that has a type here cast to it.
fn with_types(plan: Arc<LogicalPlan>, types: &[Option<DataType>]) -> Result<LogicalPlan> {
    mapped_columns(plan, |at, column| {
        Ok(match &types[at] {
            Some(data_type) => cast(column, data_type.clone()),
            None => column,
        })
    })
}

fn mapped_columns(
    plan: Arc<LogicalPlan>,
    map: impl Fn(usize, Expr) -> Result<Expr>,
) -> Result<LogicalPlan> {
    let columns = plan.schema().columns().into_iter().enumerate().map(|(at, column)| {
        let plain = Expr::Column(column.clone());
        let mapped = map(at, plain.clone())?;
        Ok(if mapped == plain {
            plain
        } else {
            mapped.alias_qualified(column.relation, column.name)
        })
    });
    Projection::try_new(columns.collect::<Result<_>>()?, plan).map(LogicalPlan::Projection)
}

fn coerce_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let coerced = plan.transform_up_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        let names = NamePreserver::new(&node);
        let inputs: Vec<_> = node.inputs().into_iter().cloned().collect();
        let coerce_named = |expr: Expr| {
            let name = names.save(&expr);
            let expr = super::chars::trim_literals(expr, &inputs)?;
            Ok(Transformed::yes(name.restore(coerce(expr, &schema)?)))
        };
        let node = coerce_node(node, &schema)?.map_expressions(|expr| match expr {
            Expr::GroupingSet(_) => expr.map_children(coerce_named),
            _ => coerce_named(expr),
        })?;
        let node = TypeCoercionRewriter::new(&schema).coerce_plan(node.data)?;
        node.recompute_schema().map(Transformed::yes)
    });
    Ok(coerced?.data)
}

/// The comparisons and conversions that are not expressions of their own.
fn coerce_node(mut node: LogicalPlan, schema: &DFSchema) -> Result<LogicalPlan> {
    let has_floats = |plan: &LogicalPlan| {
        plan.schema().fields().iter().any(|field| field.data_type().is_floating())
    };
    match &mut node {
        LogicalPlan::Sort(sort) => {
            sort.expr.iter_mut().try_for_each(|key| make_canonical(&mut key.expr, schema))?;
        }
        LogicalPlan::Aggregate(aggregate) => {
            for key in
                aggregate.group_expr.iter_mut().filter(|key| !matches!(key, Expr::GroupingSet(_)))
            {
                let name = NamePreserver::new_for_projection().save(key);
                make_canonical(key, schema)?;
                *key = name.restore(std::mem::take(key));
            }
        }
        LogicalPlan::Distinct(Distinct::All(input)) if has_floats(input) => {
            let canonical =
                |_, mut column| make_canonical(&mut column, input.schema()).map(|()| column);
            *input = Arc::new(mapped_columns(input.clone(), canonical)?);
        }
        LogicalPlan::Join(join) if super::set_operations::ignores_copies(join) => {
            return coerce_plan(super::set_operations::counting_copies(join)?);
        }
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                let types =
                    [left.get_type(join.left.schema())?, right.get_type(join.right.schema())?];
                if let Some(meeting) = comparison_type(types.iter())? {
                    *left = cast(std::mem::take(left), meeting.clone());
                    *right = cast(std::mem::take(right), meeting);
                }
            }
        }
        LogicalPlan::Union(union) => {
            let column = |at| {
                meeting_type(
                    union.inputs.iter().map(move |input| input.schema().field(at).data_type()),
                )
            };
            let types: Vec<_> = (0..union.schema.fields().len()).map(column).collect();
            if types.iter().any(Option::is_some) {
                let inputs = union
                    .inputs
                    .iter()
                    .map(|input| with_types(input.clone(), &types).map(Arc::new));
                *union = Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)?;
            }
        }
        LogicalPlan::Values(values) => {
            // The planner has cast each value to its column's type, from which it must be freed.
            let is_demoted = |value: &Expr| {
                let Expr::Cast(cast) = value else { return false };
                cast.field.data_type().is_decimal()
                    && cast.expr.get_type(schema).is_ok_and(|from| from.is_floating())
            };
            let floats: Vec<_> = (0..values.schema.fields().len())
                .filter(|at| values.values.iter().any(|row| is_demoted(&row[*at])))
                .collect();
            if !floats.is_empty() {
                for row in &mut values.values {
                    for at in &floats {
                        row[*at] = match std::mem::take(&mut row[*at]) {
                            Expr::Cast(demoted) => cast(*demoted.expr, DataType::Float64),
                            other => cast(other, DataType::Float64),
                        };
                    }
                }
                return LogicalPlanBuilder::values(std::mem::take(&mut values.values))?.build();
            }
        }
        _ => {}
    }
    Ok(node)
}

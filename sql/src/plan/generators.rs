//! LATERAL VIEW, and the functions that make several rows or columns out of one row.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{
    Column, DFSchema, NullHandling, Result, ScalarValue, TableReference, UnnestOptions, plan_err,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, lit};

use super::{Binder, alike, type_name};
use crate::error::counted;
use crate::functions::{self, Call, Typed, field, library, positions, text};
use crate::syntax::ast::{
    self, Ident, Join, JoinOperator, LateralView, TableAlias, TableFactor, TableWithJoins,
};
use crate::syntax::{alias, relation};

const GENERATORS: [&str; 9] = [
    "explode",
    "explode_outer",
    "inline",
    "json_tuple",
    "parse_url_tuple",
    "posexplode",
    "posexplode_outer",
    "stack",
    "unnest",
];

pub(super) fn is_generator(name: &str) -> bool {
    GENERATORS.contains(&name)
}

/// Attaches a lateral view to the last entry of FROM, as an APPLY that the planner hands back to us.
pub(super) fn lateral_join(from: &mut Vec<TableWithJoins>, view: LateralView) {
    let (name, arguments) = match view.lateral_view {
        ast::Expr::Function(ast::Function {
            name,
            args: ast::FunctionArguments::List(list),
            ..
        }) => (name.to_string(), list.args),
        other => (other.to_string(), Vec::new()),
    };
    let owner = Ident::new(
        view.lateral_view_name
            .0
            .last()
            .and_then(|part| part.as_ident())
            .map_or("", |name| &name.value),
    );
    let generator = relation(&name, Some(arguments), alias(owner, view.lateral_col_alias));
    let relation = match from.pop() {
        None => generator,
        Some(mut input) => {
            let join_operator =
                if view.outer { JoinOperator::OuterApply } else { JoinOperator::CrossApply };
            input.joins.push(Join { relation: generator, global: false, join_operator });
            TableFactor::NestedJoin { table_with_joins: Box::new(input), alias: None }
        }
    };
    from.push(TableWithJoins { relation, joins: Vec::new() });
}

/// Nests the joins up to each lateral view that more joins follow.
pub(super) fn nest_views(from: &mut TableWithJoins) {
    let is_view = |join: &Join| {
        matches!(join.join_operator, JoinOperator::CrossApply | JoinOperator::OuterApply)
    };
    while let Some(at) = from.joins.iter().position(is_view) {
        let later = from.joins.split_off(at + 1);
        let relation =
            TableFactor::NestedJoin { table_with_joins: Box::new(from.clone()), alias: None };
        *from = TableWithJoins { relation, joins: later };
    }
}

/// A generator applied to the rows of a plan.
pub(super) struct Generator<'a> {
    pub name: &'a str,
    pub arguments: Vec<Typed>,
    pub alias: Option<TableAlias>,
    /// Keeps a row that generates nothing, with NULLs.
    pub outer: bool,
}

impl Generator<'_> {
    pub(super) fn apply(self, binder: &Binder, input: LogicalPlan) -> Result<LogicalPlan> {
        let kept = || input.schema().columns().into_iter().map(Expr::Column);
        let slot = |at: usize| Column::new_unqualified(format!("#list{at}"));
        let (lists, mut columns) =
            self.parts(binder, input.schema(), &|at| Expr::Column(slot(at)))?;
        let (owner, names) = match self.alias {
            Some(alias) => (alias.name.value, alias.columns),
            None => (self.name.into(), Vec::new()),
        };
        if !names.is_empty() && names.len() != columns.len() {
            return plan_err!(
                "{} gives {} here, but has {}",
                self.name,
                counted(columns.len(), "column"),
                counted(names.len(), "name")
            );
        }
        columns.iter_mut().zip(names).for_each(|(column, name)| column.0 = name.name.value);

        let mut builder = LogicalPlanBuilder::from(input.clone());
        if !lists.is_empty() {
            let slots: Vec<_> = (0..lists.len()).map(slot).collect();
            let lists = lists.into_iter().zip(&slots).map(|(list, slot)| list.alias(&slot.name));
            let outer = self.outer || self.name.ends_with("_outer");
            let nulls =
                if outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
            builder = builder.project(kept().chain(lists).collect::<Vec<_>>())?;
            builder = builder.unnest_columns_with_options(
                slots,
                UnnestOptions::new().with_null_handling(nulls),
            )?;
        }
        let owner = TableReference::bare(owner);
        let generated = columns
            .into_iter()
            .map(|(name, value)| value.alias_qualified(Some(owner.clone()), name));
        builder.project(kept().chain(generated).collect::<Vec<_>>())?.build()
    }

    /// The lists to walk side by side, and the columns to make from the `element` of each.
    #[expect(clippy::type_complexity)]
    fn parts(
        &self,
        binder: &Binder,
        input: &DFSchema,
        element: &dyn Fn(usize) -> Expr,
    ) -> Result<(Vec<Expr>, Vec<(String, Expr)>)> {
        let named = |names: &[&str]| {
            names.iter().enumerate().map(|(at, name)| (name.to_string(), element(at))).collect()
        };
        let Some((first, rest)) = self.arguments.split_first() else {
            return plan_err!("{} needs an argument", self.name);
        };
        let list = match &first.data_type {
            DataType::FixedSizeList(item, _) => first.clone().cast(&DataType::List(item.clone())),
            _ => first.expr.clone(),
        };
        let is_list = rest.is_empty() && first.data_type.is_list();
        Ok(match (self.name.trim_end_matches("_outer"), &first.data_type) {
            ("explode" | "unnest", _) if is_list => (vec![list], named(&["col"])),
            ("explode", DataType::Map(..)) if rest.is_empty() => (
                vec![library("map_keys", [list.clone()]), library("map_values", [list])],
                named(&["key", "value"]),
            ),
            ("posexplode", _) if is_list => {
                (vec![positions(list.clone()), list], named(&["pos", "val"]))
            }
            ("inline", DataType::List(item))
                if is_list && let DataType::Struct(fields) = item.data_type() =>
            {
                let row = Typed { expr: element(0), data_type: item.data_type().clone() };
                let columns = fields
                    .iter()
                    .map(|f| Ok((skep::fold_name(f.name()), field(row.clone(), f.name())?.expr)));
                (vec![list], columns.collect::<Result<_>>()?)
            }
            ("json_tuple", _) => {
                let columns = rest.iter().enumerate().map(|(at, key)| {
                    let concat = |a, b| binary_expr(a, Operator::StringConcat, b);
                    let path = concat(concat(lit("$['"), text(key.clone())), lit("']"));
                    let arguments =
                        vec![first.clone(), Typed { expr: path, data_type: DataType::Utf8 }];
                    Ok((
                        format!("c{at}"),
                        functions::expand(&Call {
                            name: "get_json_object",
                            arguments,
                            input,
                            binder,
                        })?,
                    ))
                });
                (Vec::new(), columns.collect::<Result<_>>()?)
            }
            ("parse_url_tuple", _) => {
                let columns = rest.iter().enumerate().map(|(at, part)| {
                    let Some(part) = part.expr.as_literal().and_then(|own| own.try_as_str()?)
                    else {
                        return plan_err!(
                            "parse_url_tuple takes parts like 'HOST' and 'QUERY:key'"
                        );
                    };
                    let arguments =
                        [text(first.clone())].into_iter().chain(part.splitn(2, ':').map(lit));
                    Ok((format!("c{at}"), library("try_parse_url", arguments)))
                });
                (Vec::new(), columns.collect::<Result<_>>()?)
            }
            ("stack", _) => {
                let rows = match first.expr.as_literal() {
                    Some(ScalarValue::Int64(Some(rows)))
                        if (1..=rest.len() as i64).contains(rows) =>
                    {
                        *rows as usize
                    }
                    _ => {
                        return plan_err!(
                            "stack takes a number of rows, and then at least that many values"
                        );
                    }
                };
                let width = rest.len().div_ceil(rows);
                let list = |at| {
                    library(
                        "make_array",
                        alike(rest.iter().skip(at).step_by(width).cloned().collect()),
                    )
                };
                (
                    (0..width).map(list).collect(),
                    (0..width).map(|at| (format!("col{at}"), element(at))).collect(),
                )
            }
            (name, _) if !is_generator(name) => {
                return plan_err!(
                    "`{name}` makes no rows; LATERAL VIEW takes {}",
                    GENERATORS.join(", ")
                );
            }
            (name, other) => {
                return plan_err!("{name} cannot make rows out of a {}", type_name(other));
            }
        })
    }
}

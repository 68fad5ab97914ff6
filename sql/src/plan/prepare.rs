//! Puts a HiveQL syntax tree into the forms that DataFusion's planner knows.
//!
//! That planner skips some clauses without a word. Each of them is translated or refused here.

use std::collections::HashSet;
use std::ops::ControlFlow;

use skep::{Error, fold_name};

use super::calls::{to_call, wrap};
use super::generators::{is_generator, lateral_join, nest_views};
use super::names::{DUPLICATE, Spellings};
use super::size;
use super::using::shared_columns;
use crate::SqlError;
use crate::error::{SqlResult, too_deep};
use crate::scan::{ROW_ID, ROW_PARTITION};
use crate::syntax::ast::*;
use crate::syntax::{call, string};

/// The deepest that expressions may be, counting through subqueries.
const MAX_DEPTH: usize = 256;
const MAX_TITLE_LENGTH: usize = 80;

pub(super) fn query(query: &mut Query, spellings: &mut Spellings) -> SqlResult<()> {
    size::check(query)?;
    let mut preparer = Preparer::new(spellings);
    preparer.is_outermost = true;
    query.visit(&mut preparer).break_value().map_or(Ok(()), |error| Err(*error))
}

pub(super) fn expression(expr: &mut Expr, spellings: &mut Spellings) -> SqlResult<()> {
    size::check(expr)?;
    VisitMut::visit(expr, &mut Preparer::new(spellings))
        .break_value()
        .map_or(Ok(()), |error| Err(*error))
}

/// Whether the planner should add the row id columns to this table.
pub(super) fn wants_row_ids(hints: &[Expr]) -> bool {
    !hints.is_empty()
}

struct Preparer<'a> {
    spellings: &'a mut Spellings,
    /// Until the first query is entered.
    is_outermost: bool,
    depth: usize,
    /// For each query that is being visited, whether it mentions a row id.
    mentions_row_id: Vec<bool>,
    common_tables: HashSet<String>,
    /// For each query and select that is being visited, the bare names to qualify in it.
    shared_columns: Vec<Vec<[Ident; 2]>>,
}

type Flow = ControlFlow<Box<SqlError>>;

fn flow(result: SqlResult<()>) -> Flow {
    result.map_or_else(|error| ControlFlow::Break(Box::new(error)), ControlFlow::Continue)
}

pub(super) fn refuse(what: &str, remedy: &str) -> SqlResult<()> {
    Err(Error::unsupported(format!("{what} is not supported; {remedy}")).into())
}

impl<'a> Preparer<'a> {
    fn new(spellings: &'a mut Spellings) -> Self {
        let (mentions_row_id, common_tables, shared_columns) = Default::default();
        Self {
            spellings,
            is_outermost: false,
            depth: 0,
            mentions_row_id,
            common_tables,
            shared_columns,
        }
    }

    fn enter_query(&mut self, query: &mut Query) -> SqlResult<()> {
        if !query.locks.is_empty() || query.for_clause.is_some() {
            refuse(
                "FOR after a query",
                "instead of locks, use BEGIN ISOLATION LEVEL SERIALIZABLE",
            )?;
        }
        match query.fetch.take() {
            Some(Fetch { with_ties: false, percent: false, quantity }) => {
                let offset = match query.limit_clause.take() {
                    Some(LimitClause::LimitOffset { offset, .. }) => offset,
                    _ => None,
                };
                let limit = quantity.or_else(|| Some(number(1)));
                query.limit_clause =
                    Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
            }
            Some(_) => refuse("FETCH with TIES or PERCENT", "use rank() in a subquery")?,
            None => {}
        }
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            self.common_tables.insert(fold_name(&table.alias.name.value));
            table.alias.columns.iter().for_each(|column| self.spellings.alias(&column.name.value));
        }
        if let SetExpr::Select(select) = &mut *query.body
            && query.order_by.is_none()
        {
            query.order_by = local_order(select);
        }
        let is_parenthesized = matches!(*query.body, SetExpr::Query(_));
        for select in selects(&mut query.body)? {
            let is_outermost = std::mem::take(&mut self.is_outermost);
            self.enter_select(select, is_outermost)?;
        }
        self.is_outermost &= is_parenthesized && query.with.is_none();
        self.mentions_row_id.push(false);
        Ok(())
    }

    fn enter_select(&mut self, select: &mut Select, is_outermost: bool) -> SqlResult<()> {
        if select.into.is_some() {
            refuse("SELECT … INTO", "use CREATE TABLE … AS SELECT")?;
        }
        // Within a union, the order of one part's rows means nothing.
        local_order(select);
        if select.projection.is_empty() {
            select.projection.push(SelectItem::Wildcard(WildcardAdditionalOptions::default()));
        }
        select.from.iter_mut().for_each(respell_joins);
        generators_to_lateral_views(select);
        for view in std::mem::take(&mut select.lateral_views) {
            lateral_join(&mut select.from, view);
        }
        self.name_columns(&mut select.projection, is_outermost);
        spell_out_grouping_id(select);
        spell_out_grouping(&mut select.group_by)
    }

    /// Gives every column a name that no other has.
    fn name_columns(&mut self, items: &mut [SelectItem], is_outermost: bool) {
        let has_wildcard = items.iter().any(|item| {
            matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))
        });
        let aliases = items.iter().filter_map(|item| match item {
            SelectItem::ExprWithAlias { alias, .. } => Some(fold_name(&alias.value)),
            _ => None,
        });
        let aliases: HashSet<_> = aliases.collect();
        let mut taken = HashSet::new();
        for (at, item) in items.iter_mut().enumerate() {
            let (expr, spelling, is_alias, is_column) = match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    (expr, alias.value.clone(), true, false)
                }
                SelectItem::UnnamedExpr(expr) => match last_name(expr) {
                    Some(name) => (expr, name, false, true),
                    None => (expr, format!("_c{at}"), false, false),
                },
                _ => continue,
            };
            let mut name = fold_name(&spelling);
            let is_row_id = name == ROW_ID || name == ROW_PARTITION;
            let may_clash = !is_alias
                && !is_row_id
                && (has_wildcard && (is_outermost || !is_column) || aliases.contains(&name));
            if may_clash || !taken.insert(name.clone()) {
                name = format!("{name}{DUPLICATE}{at}");
            } else if is_column && matches!(expr, Expr::Identifier(_)) {
                continue;
            }
            if is_alias {
                self.spellings.alias(&spelling);
            }
            if is_outermost && is_alias {
                self.spellings.outermost.insert(name.clone(), spelling);
            } else if is_outermost && !is_column {
                let title = Some(expr.to_string()).filter(|title| title.len() <= MAX_TITLE_LENGTH);
                self.spellings.titles.extend(title.map(|title| (name.clone(), title)));
            }
            *item = SelectItem::ExprWithAlias { expr: take(expr), alias: Ident::new(name) };
        }
    }

    fn leave_query(&mut self, query: &mut Query) -> SqlResult<()> {
        let mentions_row_id = self.mentions_row_id.pop().unwrap_or_default();
        if let (
            SetExpr::Select(select),
            Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }),
        ) = (&*query.body, &mut query.order_by)
        {
            let computed = keys.iter_mut().filter(|key| !matches!(key.expr, Expr::Identifier(_)));
            computed.for_each(|key| to_position(&mut key.expr, &select.projection));
        }
        for select in selects(&mut query.body)? {
            if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
                keys.iter_mut().for_each(|key| to_position(key, &select.projection));
            }
            if mentions_row_id {
                self.expose_row_ids(select);
            }
        }
        Ok(())
    }

    /// Adds the row id columns to the select's tables, and keeps them out of its `*`.
    fn expose_row_ids(&self, select: &mut Select) {
        let mut exposed = Vec::new();
        let relations = select.from.iter_mut().flat_map(|from| {
            std::iter::once(&mut from.relation)
                .chain(from.joins.iter_mut().map(|join| &mut join.relation))
        });
        for relation in relations {
            if let TableFactor::Table { name, alias, args: None, with_hints, .. } = relation
                && !self.common_tables.contains(&name.to_string())
            {
                with_hints.push(string(ROW_ID));
                let table = name.0.last().and_then(ObjectNamePart::as_ident);
                exposed.extend(alias.as_ref().map(|alias| &alias.name).or(table).cloned());
            }
        }
        for item in &mut select.projection {
            let (options, owners) = match item {
                SelectItem::Wildcard(options) => (options, exposed.clone()),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(owner),
                    options,
                ) => {
                    let owner = owner.0.last().and_then(ObjectNamePart::as_ident);
                    (
                        options,
                        exposed.iter().filter(|table| Some(*table) == owner).cloned().collect(),
                    )
                }
                _ => continue,
            };
            if !owners.is_empty() && options.opt_exclude.is_none() {
                let hidden = [ROW_ID, ROW_PARTITION].map(|name| ObjectName::from(Ident::new(name)));
                options.opt_exclude = Some(ExcludeSelectItem::Multiple(hidden.into()));
            }
        }
    }
}

impl VisitorMut for Preparer<'_> {
    type Break = Box<SqlError>;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        self.shared_columns.push(Vec::new());
        flow(self.enter_query(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        self.shared_columns.pop();
        flow(self.leave_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        self.shared_columns.push(shared_columns(select));
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Flow {
        self.shared_columns.pop();
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> Flow {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } = relation
        {
            alias.columns.iter().for_each(|column| self.spellings.alias(&column.name.value));
        }
        flow(match relation {
            TableFactor::Table { with_hints, .. } if !with_hints.is_empty() => {
                refuse("WITH after a table", "leave it out")
            }
            TableFactor::Table { with_ordinality: true, .. } => {
                refuse("WITH ORDINALITY", "use posexplode")
            }
            TableFactor::Table { .. }
            | TableFactor::Derived { .. }
            | TableFactor::NestedJoin { .. } => Ok(()),
            TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
                refuse("PIVOT or UNPIVOT", "use CASE or stack")
            }
            other => refuse(&format!("`{other}` in FROM"), "use LATERAL VIEW"),
        })
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.depth += 1;
        flow(if self.depth > MAX_DEPTH { Err(too_deep().into()) } else { to_call(expr) })
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        self.depth -= 1;
        if let (Expr::Identifier(name), Some(shared)) = (&*expr, self.shared_columns.last())
            && let Some(qualified) = shared.iter().find(|[_, column]| column.value == name.value)
        {
            *expr = Expr::CompoundIdentifier(qualified.to_vec());
        }
        wrap(expr);
        ControlFlow::Continue(())
    }

    fn pre_visit_ident(&mut self, name: &mut Ident) -> Flow {
        name.value = fold_name(&name.value);
        name.quote_style = None;
        if let Some(mentions) = self.mentions_row_id.last_mut() {
            *mentions |= name.value == ROW_ID || name.value == ROW_PARTITION;
        }
        ControlFlow::Continue(())
    }
}

pub(super) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::value(Value::Null))
}

pub(super) fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

fn last_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(names) => names.last().map(|name| name.value.clone()),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(field) => last_name(field),
            AccessExpr::Subscript(_) => None,
        },
        _ => None,
    }
}

/// The selects that make up a query's body, from left to right, without those in parentheses.
fn selects(body: &mut SetExpr) -> SqlResult<Vec<&mut Select>> {
    let (mut pending, mut found) = (vec![body], Vec::new());
    while let Some(part) = pending.pop() {
        match part {
            SetExpr::Select(select) => found.push(&mut **select),
            SetExpr::SetOperation { left, right, op, .. } => {
                if *op == SetOperator::Minus {
                    *op = SetOperator::Except;
                }
                pending.extend([&mut **right, &mut **left])
            }
            SetExpr::Query(_) | SetExpr::Values(_) => {}
            _ => refuse("a write or TABLE inside a query", "make it a statement of its own")?,
        }
    }
    Ok(found)
}

/// Takes out CLUSTER, DISTRIBUTE and SORT BY. One order of all the rows satisfies each of them.
fn local_order(select: &mut Select) -> Option<OrderBy> {
    let keys = select.cluster_by.drain(..).chain(select.distribute_by.drain(..));
    let keys =
        keys.map(|expr| OrderByExpr { expr, options: OrderByOptions::default(), with_fill: None });
    let order: Vec<_> = keys.chain(select.sort_by.drain(..)).collect();
    (!order.is_empty())
        .then_some(OrderBy { kind: OrderByKind::Expressions(order), interpolate: None })
}

fn respell_joins(from: &mut TableWithJoins) {
    for Join { join_operator, .. } in &mut from.joins {
        match join_operator {
            JoinOperator::Semi(on) => *join_operator = JoinOperator::LeftSemi(on.clone()),
            JoinOperator::Anti(on) => *join_operator = JoinOperator::LeftAnti(on.clone()),
            _ => {}
        }
    }
    nest_views(from);
}

/// `GROUPING__ID` is `grouping` of all the keys.
fn spell_out_grouping_id(select: &mut Select) {
    let GroupByExpr::Expressions(listed, _) = &select.group_by else { return };
    let mut keys = Vec::new();
    for item in listed {
        let own = match item {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => sets.concat(),
            key => vec![key.clone()],
        };
        for key in own {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
    }
    let is_it = |name: &Ident| name.value.eq_ignore_ascii_case("grouping__id");
    for item in select.projection.iter_mut().filter(|_| !keys.is_empty()) {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
            && is_it(name)
        {
            let (expr, alias) = (Expr::Identifier(name.clone()), name.clone());
            *item = SelectItem::ExprWithAlias { expr, alias };
        }
    }
    let mut replace = |expr: &mut Expr| {
        if !keys.is_empty() && matches!(expr, Expr::Identifier(name) if is_it(name)) {
            *expr = call("grouping", keys.clone());
        }
        ControlFlow::<()>::Continue(())
    };
    let _ = visit_expressions_mut(&mut select.projection, &mut replace);
    let _ = visit_expressions_mut(&mut select.having, &mut replace);
}

/// `GROUP BY a, b WITH ROLLUP` is `GROUP BY ROLLUP (a, b)`.
fn spell_out_grouping(group_by: &mut GroupByExpr) -> SqlResult<()> {
    let (keys, modifiers) = match group_by {
        GroupByExpr::Expressions(keys, modifiers) => (keys, modifiers),
        GroupByExpr::All(modifiers) if modifiers.is_empty() => return Ok(()),
        GroupByExpr::All(_) => return refuse("WITH after GROUP BY ALL", "list the columns"),
    };
    let singly = || keys.iter().map(|key| vec![key.clone()]).collect();
    *keys = vec![match &std::mem::take(modifiers)[..] {
        [] => return Ok(()),
        [GroupByWithModifier::Rollup] => Expr::Rollup(singly()),
        [GroupByWithModifier::Cube] => Expr::Cube(singly()),
        [GroupByWithModifier::GroupingSets(sets)] => sets.clone(),
        _ => {
            return refuse("this WITH after GROUP BY", "use one of ROLLUP, CUBE and GROUPING SETS");
        }
    }];
    Ok(())
}

/// Refers to a selected expression by its position. In `SELECT x / 2 AS x … GROUP BY x / 2`, the
/// planner would otherwise take the last `x` for the alias.
fn to_position(key: &mut Expr, selected: &[SelectItem]) {
    let mut leading = selected.iter().map_while(|item| match item {
        SelectItem::ExprWithAlias { expr, .. } | SelectItem::UnnamedExpr(expr) => Some(expr),
        _ => None,
    });
    if !matches!(key, Expr::Value(_))
        && let Some(at) = leading.position(|selected| selected == key)
    {
        *key = number(at + 1);
    }
}

/// `SELECT explode(a) AS x` is `SELECT v.* … LATERAL VIEW explode(a) v AS x`.
fn generators_to_lateral_views(select: &mut Select) {
    for (at, item) in select.projection.iter_mut().enumerate() {
        let (expr, names) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, Vec::new()),
            SelectItem::ExprWithAlias { expr, alias } => (expr, vec![alias.clone()]),
            SelectItem::ExprWithAliases { expr, aliases } => (expr, aliases.clone()),
            _ => continue,
        };
        if matches!(expr, Expr::Function(function) if is_generator(&fold_name(&function.name.to_string())))
        {
            let view = ObjectName::from(Ident::new(format!("#generated{at}")));
            select.lateral_views.push(LateralView {
                lateral_view: take(expr),
                lateral_view_name: view.clone(),
                lateral_col_alias: names,
                outer: false,
            });
            let all = SelectItemQualifiedWildcardKind::ObjectName(view);
            *item = SelectItem::QualifiedWildcard(all, WildcardAdditionalOptions::default());
        }
    }
}

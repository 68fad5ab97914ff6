//! Orders a tree of inner joins: of all pairs that share a key, the one with the fewest rows goes first.
//!
//! Here a column is known by its place among the columns of all the tree's inputs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::{JoinSide, JoinType, NullEquality, Result};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;

use super::estimate::{CONDITION_SHARE, Side, domain, matches, rows};
use super::exec::JoinExec;
use super::{Plan, plan_joins};
use crate::scan::{Domain, with_columns};

type Expr = Arc<dyn PhysicalExpr>;

/// `plan` with its joins ordered, if it is a tree of inner joins whose keys each read one input.
pub(super) fn reordered(plan: &Plan) -> Result<Option<Plan>> {
    if movable(plan).is_none() {
        return Ok(None);
    }
    let mut tree = Tree::default();
    let output = tree.add(plan)?;
    if tree.inputs.len() < 3
        || tree.classes.iter().flatten().any(|key| tree.input_of(key).is_none())
    {
        return Ok(None);
    }
    let mut groups =
        (0..tree.inputs.len()).map(|input| tree.group(input)).collect::<Result<Vec<_>>>()?;
    loop {
        let pairs =
            (0..groups.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let sized = pairs.filter_map(|(a, b)| Some((groups[a].matches(&groups[b])?, a, b)));
        let Some((rows, first, second)) = sized.min_by(|a, b| a.0.total_cmp(&b.0)) else { break };
        let (second, first) = (groups.remove(second), groups.remove(first));
        let joined = tree.join([first, second], rows, &groups, &output)?;
        groups.push(joined);
    }
    let [all] = &groups[..] else { return Ok(None) };
    let (schema, names) = (all.plan.schema(), plan.schema());
    let columns = output.iter().zip(names.fields()).map(|(column, field)| {
        let at = place(&all.columns, *column);
        (Arc::new(Column::new(schema.field(at).name(), at)) as Expr, field.name().clone())
    });
    Ok(Some(Arc::new(ProjectionExec::try_new(columns, all.plan.clone())?)))
}

fn movable(plan: &Plan) -> Option<&HashJoinExec> {
    plan.downcast_ref::<HashJoinExec>().filter(|join| {
        let keys = join.on().iter().flat_map(|(left, right)| [left, right]);
        *join.join_type() == JoinType::Inner
            && join.null_equality() == NullEquality::NullEqualsNothing
            && !keys.chain(join.filter().map(JoinFilter::expression)).any(is_volatile)
    })
}

/// The input of a projection that only picks columns, and which ones.
fn picks(plan: &Plan) -> Option<(&Plan, Vec<usize>)> {
    let projection = plan.downcast_ref::<ProjectionExec>()?;
    let picked =
        projection.expr().iter().map(|item| item.expr.downcast_ref::<Column>().map(Column::index));
    Some((projection.input(), picked.collect::<Option<_>>()?))
}

fn columns_of(expr: &Expr) -> impl Iterator<Item = usize> + use<> {
    collect_columns(expr).into_iter().map(|column| column.index())
}

fn place(columns: &[usize], column: usize) -> usize {
    columns.iter().take_while(|other| **other != column).count()
}

#[derive(Default)]
struct Tree {
    /// Each with the place of its first column.
    inputs: Vec<(Plan, usize)>,
    fields: Vec<FieldRef>,
    /// Sets of keys that must all be equal.
    classes: Vec<Vec<Expr>>,
    /// The other conditions that no join has applied yet.
    conditions: Vec<Expr>,
}

/// Some inputs, joined.
struct Group {
    plan: Plan,
    columns: Vec<usize>,
    rows: f64,
    /// By class: its keys here that are not yet known to be equal, and their domain.
    keys: BTreeMap<usize, (Vec<Expr>, Option<Domain>)>,
}

impl Group {
    fn matches(&self, other: &Self) -> Option<f64> {
        let shared =
            self.keys.iter().filter_map(|(class, own)| Some((own.1, other.keys.get(class)?.1)));
        let (own, others): (Vec<_>, Vec<_>) = shared.unzip();
        let (left, right) =
            (Side { rows: self.rows, domains: own }, Side { rows: other.rows, domains: others });
        (!left.domains.is_empty()).then(|| matches(&left, &right))
    }

    fn localized(&self, expr: &Expr) -> Result<Expr> {
        with_columns(expr, &self.plan.schema(), |column| place(&self.columns, column))
    }
}

impl Tree {
    /// Takes `plan` apart, and gives the columns of its output.
    fn add(&mut self, plan: &Plan) -> Result<Vec<usize>> {
        if let Some((input, picked)) = picks(plan) {
            let columns = self.add(input)?;
            return Ok(picked.into_iter().map(|at| columns[at]).collect());
        }
        let Some(join) = movable(plan) else {
            let first = self.fields.len();
            self.fields.extend(plan.schema().fields().iter().cloned());
            self.inputs.push((plan.clone(), first));
            return Ok((first..self.fields.len()).collect());
        };
        let (left, right) = (self.add(join.left())?, self.add(join.right())?);
        let schema = Schema::new(self.fields.clone());
        for (left_key, right_key) in join.on() {
            let pair = [
                with_columns(left_key, &schema, |at| left[at])?,
                with_columns(right_key, &schema, |at| right[at])?,
            ];
            let joined =
                self.classes.extract_if(.., |class| pair.iter().any(|key| class.contains(key)));
            let mut class: Vec<_> = joined.flatten().collect();
            class.retain(|key| !pair.contains(key));
            self.classes.push(class.into_iter().chain(pair).collect());
        }
        if let Some(filter) = join.filter() {
            let condition = with_columns(filter.expression(), &schema, |at| {
                let ColumnIndex { index, side } = filter.column_indices()[at];
                if side == JoinSide::Left { left[index] } else { right[index] }
            })?;
            self.conditions.extend(split_conjunction(&condition).into_iter().cloned());
        }
        let all = [left, right].concat();
        Ok(join
            .projection
            .as_ref()
            .map_or_else(|| all.clone(), |picked| picked.iter().map(|at| all[*at]).collect()))
    }

    /// The one input that a key reads.
    fn input_of(&self, key: &Expr) -> Option<usize> {
        let input = |column| self.inputs.partition_point(|(_, first)| *first <= column) - 1;
        let inputs: BTreeSet<_> = columns_of(key).map(input).collect();
        inputs.first().copied().filter(|_| inputs.len() == 1)
    }

    fn group(&self, input: usize) -> Result<Group> {
        let (plan, first) = self.inputs[input].clone();
        let (columns, plan) =
            ((first..first + plan.schema().fields().len()).collect(), plan_joins(plan)?);
        let mut group = Group { rows: rows(&plan), plan, columns, keys: BTreeMap::new() };
        for (class, keys) in self.classes.iter().enumerate() {
            let own: Vec<_> =
                keys.iter().filter(|key| self.input_of(key) == Some(input)).cloned().collect();
            if let Some(key) = own.first() {
                let domain = domain(&group.plan, &group.localized(key)?);
                group.keys.insert(class, (own, domain));
            }
        }
        Ok(group)
    }

    /// Joins two groups, and keeps the columns that the `others` and the tree's `output` still need.
    fn join(
        &mut self,
        pair: [Group; 2],
        rows: f64,
        others: &[Group],
        output: &[usize],
    ) -> Result<Group> {
        let ([left, right], mut on) = (pair, Vec::new());
        let mut keys = left.keys.clone();
        for (class, (right_keys, right_domain)) in &right.keys {
            let Some((left_keys, left_domain)) = left.keys.get(class) else {
                keys.insert(*class, (right_keys.clone(), *right_domain));
                continue;
            };
            let with_first_right = left_keys.iter().map(|key| (key, &right_keys[0]));
            for (a, b) in
                with_first_right.chain(right_keys[1..].iter().map(|key| (&left_keys[0], key)))
            {
                on.push((left.localized(a)?, right.localized(b)?));
            }
            // They are all equal from here on. The best to keep is one that is kept anyway.
            let all = left_keys.iter().chain(right_keys);
            let kept = all.max_by_key(|key| columns_of(key).all(|column| output.contains(&column)));
            let domains = left_domain.iter().chain(right_domain).copied();
            let domain = domains.reduce(|a, b| Domain {
                distinct: a.distinct.min(b.distinct),
                rows: a.rows.max(b.rows),
            });
            keys.insert(*class, (Vec::from_iter(kept.cloned()), domain));
        }
        keys.retain(|class, _| others.iter().any(|other| other.keys.contains_key(class)));

        let both = [&left.columns[..], &right.columns].concat();
        let ready = self
            .conditions
            .extract_if(.., |test| columns_of(test).all(|column| both.contains(&column)));
        let filter = conjunction_opt(ready.collect::<Vec<_>>());
        let filter = filter.map(|test| self.join_filter(&test, &left, &right)).transpose()?;
        let rows = (rows * filter.as_ref().map_or(1.0, |_| CONDITION_SHARE)).max(1.0);

        let pending = keys.values().flat_map(|(keys, _)| keys).chain(&self.conditions);
        let needed: BTreeSet<_> =
            pending.flat_map(columns_of).chain(output.iter().copied()).collect();
        let picked: Vec<_> = (0..both.len()).filter(|at| needed.contains(&both[*at])).collect();
        let columns = picked.iter().map(|at| both[*at]).collect();
        let join = HashJoinExecBuilder::new(left.plan, right.plan, on, JoinType::Inner);
        let join = join.with_filter(filter).with_projection(Some(picked)).build()?;
        Ok(Group { plan: JoinExec::plan(&join, rows)?, columns, rows, keys })
    }

    fn join_filter(&self, test: &Expr, left: &Group, right: &Group) -> Result<JoinFilter> {
        let read: BTreeSet<_> = columns_of(test).collect();
        let sides = [(JoinSide::Left, left), (JoinSide::Right, right)].into_iter();
        let all = sides.flat_map(|(side, group)| {
            group
                .columns
                .iter()
                .enumerate()
                .map(move |(index, column)| (*column, ColumnIndex { index, side }))
        });
        let (columns, sources): (Vec<_>, Vec<_>) =
            all.filter(|(column, _)| read.contains(column)).unzip();
        let schema =
            Schema::new(columns.iter().map(|at| self.fields[*at].clone()).collect::<Vec<_>>());
        let test = with_columns(test, &schema, |column| place(&columns, column))?;
        Ok(JoinFilter::new(test, sources, Arc::new(schema)))
    }
}

//! UPDATE and DELETE, and what MERGE shares with them.
//!
//! Each is one query that gives the ids of the rows to change, and their new values. Its batches
//! become the engine's [`Change`]s.

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{FilterBuilder, FilterPredicate};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{Column as ColumnRef, DFSchema, TableReference};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use skep::{
    Change, Column, Error, ReadClaim, Result, RowIds, Table, Transaction, WriteCounts, fold_name,
};

use super::assign::{Destination, batch, is_computed, value_for};
use crate::error::SqlResult;
use crate::plan::Binder;
use crate::scan::{Origin, ROW_ID, ROW_PARTITION};
use crate::syntax::{Assignment, TableRef, Target};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Insert,
    Update,
    Delete,
}

/// One thing that can happen to a row.
pub(super) struct Effect<V> {
    pub kind: Kind,
    pub values: Vec<(Destination, V)>,
}

/// The table that is changed, under the name that expressions use for it.
pub(super) struct Subject {
    pub table: Table,
    name: TableReference,
}

impl Subject {
    pub(super) fn new(binder: &Binder, table: &TableRef, alias: Option<&str>) -> SqlResult<Self> {
        let table = binder.table(table)?;
        if !table.definition().is_transactional() {
            // The engine words the refusal, which says how to convert the table.
            table.scan().with_row_ids().splits()?;
        }
        let own = table.name().folded();
        let name = alias.map_or_else(
            || TableReference::partial(own.database, own.table),
            |alias| TableReference::bare(fold_name(alias)),
        );
        Ok(Self { table, name })
    }

    pub(super) fn scan(
        &self,
        binder: &Binder,
        restriction: Option<ReadClaim>,
    ) -> SqlResult<LogicalPlan> {
        let origin = Origin::Table { table: self.table.clone(), row_ids: true };
        binder.scan(self.name.clone(), self.name.table(), origin, restriction)
    }

    pub(super) fn column(&self, name: &str) -> Expr {
        Expr::Column(ColumnRef::new(Some(self.name.clone()), fold_name(name)))
    }

    pub(super) fn planned(
        &self,
        binder: &Binder,
        set: &[Assignment],
        input: &DFSchema,
    ) -> SqlResult<Vec<(&Column, Expr)>> {
        let definition = self.table.definition();
        let columns =
            definition.columns_by_id(&definition.column_ids(set.iter().map(|(name, _)| name))?);
        columns
            .into_iter()
            .zip(set)
            .map(|(column, (_, value))| Ok((column, value_for(binder, column, value, input)?)))
            .collect()
    }

    /// An update gives every column a value: its old one, if no other.
    pub(super) fn effect(&self, kind: Kind, mut set: Vec<(&Column, Expr)>) -> Effect<Expr> {
        let values = self.table.definition().columns().filter_map(|column| {
            let given = set
                .iter()
                .position(|(other, _)| other.id == column.id)
                .map(|at| set.swap_remove(at).1);
            let value =
                given.or_else(|| (kind == Kind::Update).then(|| self.column(&column.name)))?;
            Some((Destination::new(column, is_computed(&value)), value))
        });
        Effect { kind, values: values.collect() }
    }
}

pub(super) struct Rewrite {
    table: Table,
    operation: &'static str,
    /// Gives the two row id columns, then the number of the effect if there is a choice, then values.
    pub plan: LogicalPlan,
    has_choice: bool,
    effects: Vec<Effect<usize>>,
    pub claim: Option<ReadClaim>,
}

impl Rewrite {
    pub(super) fn new(
        subject: &Subject,
        operation: &'static str,
        input: LogicalPlanBuilder,
        choice: Option<Expr>,
        effects: Vec<Effect<Expr>>,
    ) -> SqlResult<Self> {
        let has_choice = choice.is_some();
        let mut outputs: Vec<_> = [ROW_ID, ROW_PARTITION]
            .map(|name| subject.column(name))
            .into_iter()
            .chain(choice)
            .collect();
        let mut slot = |value: Expr| {
            let shared =
                outputs.iter().position(|other| *other == value).filter(|_| !value.is_volatile());
            shared.unwrap_or_else(|| {
                outputs.push(value);
                outputs.len() - 1
            })
        };
        let effects = effects.into_iter().map(|Effect { kind, values }| Effect {
            kind,
            values: values.into_iter().map(|(to, value)| (to, slot(value))).collect(),
        });
        let effects = effects.collect();
        let plan = input
            .project(
                outputs.into_iter().enumerate().map(|(at, value)| value.alias(format!("#{at}"))),
            )?
            .build()?;
        Ok(Self { table: subject.table.clone(), operation, plan, has_choice, effects, claim: None })
    }

    pub(super) fn run(mut self, binder: &Binder, txn: &mut Transaction) -> SqlResult<WriteCounts> {
        let mut writer = txn.table(self.table.name())?;
        if let Some(claim) = self.claim.take() {
            writer.watch(claim)?;
        }
        let changes = binder.unnamed_rows(self.plan.clone())?.read()?.flat_map(|rows| match rows {
            Ok(rows) => {
                binder.context.scan.progress.wrote(rows.num_rows());
                (0..self.effects.len())
                    .filter_map(|number| self.change(&rows, number).transpose())
                    .collect()
            }
            Err(error) => vec![Err(error)],
        });
        Ok(writer.apply_as(self.operation, changes)?)
    }

    /// What one effect does to its rows of a batch, if it has any.
    fn change(&self, rows: &RecordBatch, number: usize) -> Result<Option<Change>> {
        let chosen = self.has_choice.then(|| {
            let choices = rows.column(2).as_primitive::<Int64Type>();
            FilterBuilder::new(&BooleanArray::from_unary(choices, |choice| choice == number as i64))
                .optimize()
                .build()
        });
        let row_count = chosen.as_ref().map_or(rows.num_rows(), FilterPredicate::count);
        if row_count == 0 {
            return Ok(None);
        }
        let column = |at: usize| {
            chosen
                .as_ref()
                .map_or(Ok(rows.column(at).clone()), |chosen| chosen.filter(rows.column(at)))
        };
        let ids = || {
            RowIds::from_batch(&batch(
                [skep::ROW_ID, skep::ROW_PARTITION],
                vec![column(0)?, column(1)?],
                row_count,
            )?)
        };
        let Effect { kind, values } = &self.effects[number];
        let new_rows = || {
            let columns =
                values.iter().map(|(to, at)| to.convert(&column(*at)?)).collect::<Result<_>>()?;
            batch(values.iter().map(|(to, _)| &to.name), columns, row_count)
        };
        Ok(Some(match kind {
            Kind::Insert => Change::Insert(new_rows()?),
            Kind::Update => Change::Update(ids()?, new_rows()?),
            Kind::Delete => Change::Delete(ids()?),
        }))
    }
}

fn chosen_rows(binder: &Binder, target: &Target) -> SqlResult<(Subject, LogicalPlanBuilder)> {
    let subject = Subject::new(binder, &target.table, target.alias.as_deref())?;
    let rows = LogicalPlanBuilder::from(subject.scan(binder, None)?);
    let Some(condition) = &target.condition else { return Ok((subject, rows)) };
    let condition = binder.condition(condition.clone(), rows.schema())?;
    Ok((subject, rows.filter(condition)?))
}

pub(super) fn update(binder: &Binder, target: &Target, set: &[Assignment]) -> SqlResult<Rewrite> {
    if set.is_empty() {
        return Err(Error::invalid("an update needs at least one column to set").into());
    }
    let (subject, rows) = chosen_rows(binder, target)?;
    let effect = subject.effect(Kind::Update, subject.planned(binder, set, rows.schema())?);
    Rewrite::new(&subject, "UPDATE", rows, None, vec![effect])
}

pub(super) fn delete(binder: &Binder, target: &Target) -> SqlResult<Rewrite> {
    let (subject, rows) = chosen_rows(binder, target)?;
    Rewrite::new(&subject, "DELETE", rows, None, vec![subject.effect(Kind::Delete, Vec::new())])
}

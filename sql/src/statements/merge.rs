//! MERGE, as a join of the source and the target.
//!
//! A source that fits in memory is read first. Its keys then narrow the scan of the target, and they
//! are all that the commit has to check against concurrent writes.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{concat, filter_record_batch};
use datafusion::common::{Column as ColumnRef, DFSchema, JoinType, TableReference};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, lit, when,
};
use datafusion::prelude::ident;
use skep::{Column, Error, Predicate, ReadClaim, Value, batch_bytes, conform, fold_name};

use super::assign::{batch, is_computed, value_for};
use super::insert::check_width;
use super::rewrite::{Effect, Kind, Rewrite, Subject};
use crate::MergeWhen::{self, Matched, NotMatched, NotMatchedBySource};
use crate::error::SqlResult;
use crate::plan::{Binder, compile_alone};
use crate::scan::{Origin, ROW_ID, Relation};
use crate::syntax::{Action, Clause, Merge};

/// True on the source's side of the join, and so NULL where a target row has no match.
const HAS_SOURCE: &str = "#has_source";
const CHOICE: &str = "#choice";
/// With more keys than one for this many target rows, a scan costs less than looking them up.
const MIN_ROWS_PER_KEY: u64 = 8;
const ALWAYS_LISTED_KEYS: u64 = 1024;

pub(super) fn merge(binder: &Binder, merge: &Merge) -> SqlResult<Rewrite> {
    check_clauses(&merge.clauses)?;
    let subject = Subject::new(binder, &merge.table, merge.alias.as_deref())?;
    let (mut source, mut target) =
        (binder.relation(merge.source.clone())?, subject.scan(binder, None)?);
    let both = source.schema().join(target.schema())?;
    let on = binder.condition(merge.on.clone(), &both)?;
    let has = |kind| merge.clauses.iter().any(|clause| clause.when == kind);

    let mut claim = ReadClaim::Rows(Predicate::TRUE);
    if !has(NotMatchedBySource) {
        claim = ReadClaim::Rows(target_filter(&on, &target));
        let pairs = key_pairs(&on, &subject, source.schema(), target.schema())?;
        if !pairs.is_empty()
            && let Some((held, rows)) = hold(binder, &source)?
        {
            source = held;
            if let Some(keys) = keys_of(&pairs, &rows, source.schema())? {
                target = subject.scan(binder, restriction(&subject, &keys)?)?;
                claim = ReadClaim::Keys(keys);
            }
        }
    }

    let has_target = subject.column(ROW_ID).is_not_null();
    let (mut choices, mut effects) = (Vec::new(), Vec::new());
    for (number, clause) in (0_i64..).zip(&merge.clauses) {
        let (applies, visible) = match clause.when {
            Matched => (has_target.clone().and(ident(HAS_SOURCE).is_not_null()), &both),
            NotMatched => (!has_target.clone(), source.schema().as_ref()),
            NotMatchedBySource => (ident(HAS_SOURCE).is_null(), target.schema().as_ref()),
        };
        let test = match &clause.condition {
            // As a CASE, the condition is never evaluated for another kind of row.
            Some(condition) => {
                when(applies, binder.condition(condition.clone(), visible)?).end()?
            }
            None => applies,
        };
        choices.push((Box::new(test), Box::new(lit(number))));
        let mut effect = effect(binder, &subject, &clause.action, visible, source.schema())?;
        for (_, value) in effect.values.iter_mut().filter(|(_, value)| is_computed(value)) {
            *value = when(ident(CHOICE).eq(lit(number)), value.clone()).end()?;
        }
        effects.push(effect);
    }

    let join_type = match (has(NotMatched), has(NotMatchedBySource)) {
        (true, true) => JoinType::Full,
        (true, false) => JoinType::Left,
        (false, true) => JoinType::Right,
        (false, false) => JoinType::Inner,
    };
    let joined = with_column(source.into(), lit(true).alias(HAS_SOURCE))?.join_on(
        target,
        join_type,
        [on],
    )?;
    let chosen = with_column(joined, Expr::Case(Case::new(None, choices, None)).alias(CHOICE))?;
    let rows = chosen.filter(ident(CHOICE).is_not_null())?;
    let mut rewrite = Rewrite::new(&subject, "MERGE", rows, Some(ident(CHOICE)), effects)?;
    rewrite.claim = Some(claim);
    Ok(rewrite)
}

fn with_column(plan: LogicalPlanBuilder, added: Expr) -> SqlResult<LogicalPlanBuilder> {
    let columns: Vec<_> =
        plan.schema().columns().into_iter().map(Expr::Column).chain([added]).collect();
    Ok(plan.project(columns)?)
}

fn check_clauses(clauses: &[Clause]) -> SqlResult<()> {
    let mut exhausted: Vec<MergeWhen> = Vec::new();
    for Clause { when, condition, action } in clauses {
        let is_allowed = match action {
            Action::InsertAll | Action::Insert(..) => *when == NotMatched,
            Action::UpdateAll => *when == Matched,
            Action::Update(_) | Action::Delete => *when != NotMatched,
        };
        if !is_allowed {
            let rule = "WHEN NOT MATCHED inserts, the other clauses update or delete, \
                        and only WHEN MATCHED can UPDATE SET *";
            return Err(Error::invalid(rule).into());
        }
        if exhausted.contains(when) {
            let rule = "a WHEN clause can never apply: one of its kind before it has no condition";
            return Err(Error::invalid(rule).into());
        }
        exhausted.extend(condition.is_none().then_some(*when));
    }
    if clauses.is_empty() {
        return Err(Error::invalid("a merge needs at least one WHEN clause").into());
    }
    Ok(())
}

fn effect(
    binder: &Binder,
    subject: &Subject,
    action: &Action,
    visible: &DFSchema,
    source: &DFSchema,
) -> SqlResult<Effect<Expr>> {
    let definition = subject.table.definition();
    // `*` means the columns that both sides have.
    let same_named = || {
        let pairs = definition.columns().filter_map(|column| {
            let found =
                source.qualified_field_with_unqualified_name(&fold_name(&column.name)).ok()?;
            Some((column, Expr::Column(found.into())))
        });
        let pairs: Vec<_> = pairs.collect();
        let unused = source
            .fields()
            .iter()
            .map(|field| field.name())
            .find(|name| definition.column(name).is_err());
        let missing = definition
            .columns()
            .find(|column| !pairs.iter().any(|(given, _)| given.id == column.id));
        match missing.zip(unused) {
            // A column on each side with no partner is most likely one column under two names.
            Some((Column { name, .. }, unused)) => Err(Error::invalid(format!(
                "`*` finds no `{name}` in the source, whose `{unused}` is not in the table; \
                 rename it, or list the columns"
            ))),
            None => Ok(pairs),
        }
    };
    Ok(match action {
        Action::Delete => subject.effect(Kind::Delete, Vec::new()),
        Action::UpdateAll => subject.effect(Kind::Update, same_named()?),
        Action::InsertAll => subject.effect(Kind::Insert, same_named()?),
        Action::Update(set) => subject.effect(Kind::Update, subject.planned(binder, set, visible)?),
        Action::Insert(names, values) => {
            let columns = match names {
                Some(names) => definition.columns_by_id(&definition.column_ids(names)?),
                None => definition.columns().collect(),
            };
            check_width(&subject.table, &columns, values.len())?;
            let set = columns
                .into_iter()
                .zip(values)
                .map(|(column, value)| Ok((column, value_for(binder, column, value, visible)?)));
            subject.effect(Kind::Insert, set.collect::<SqlResult<_>>()?)
        }
    })
}

fn reads_only(expr: &Expr, side: &DFSchema) -> bool {
    expr.column_refs().iter().all(|column| side.has_column(column))
}

/// What ON asks of target rows alone, as far as a [`Predicate`] can say it.
fn target_filter(on: &Expr, target: &LogicalPlan) -> Predicate {
    let LogicalPlan::TableScan(scan) = target else { return Predicate::TRUE };
    let own = split_conjunction(on).into_iter().filter(|term| reads_only(term, target.schema()));
    Predicate::all(own.filter_map(|term| Relation::of(scan)?.predicate(term)))
}

/// The target's columns that ON equates with something of the source, where equal means the same
/// in the column's type as in SQL.
fn key_pairs<'s>(
    on: &Expr,
    subject: &'s Subject,
    source: &DFSchema,
    target: &DFSchema,
) -> SqlResult<Vec<(&'s Column, Expr)>> {
    let mut pairs: Vec<(&Column, Expr)> = Vec::new();
    for term in split_conjunction(on) {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = term else { continue };
        for (key, value) in [(left, right), (right, left)] {
            let key = key.try_as_col().filter(|key| target.has_column(key));
            let Some(column) =
                key.and_then(|key| subject.table.definition().column(&key.name).ok())
            else {
                continue;
            };
            if !reads_only(value, source)
                || value.is_volatile()
                || pairs.iter().any(|(other, _)| other.id == column.id)
            {
                continue;
            }
            let (own, given) = (column.data_type.to_arrow(), value.get_type(source)?);
            let are_exact_numbers = [&own, &given].iter().all(|t| t.is_integer() || t.is_decimal());
            if !own.is_nested()
                && (own == given
                    || are_exact_numbers
                    || given.is_string() && (own.is_string() || own.is_temporal()))
            {
                pairs.push((column, (**value).clone()));
            }
        }
    }
    Ok(pairs)
}

/// Reads the source, unless it is too large to keep. Gives a plan over the rows, and the rows.
fn hold(
    binder: &Binder,
    source: &LogicalPlan,
) -> SqlResult<Option<(LogicalPlan, Vec<RecordBatch>)>> {
    let mut room = binder.context.shared.executor()?.budget_bytes() / 4;
    let columns = source.schema().columns();
    let numbered = columns
        .iter()
        .enumerate()
        .map(|(at, column)| Expr::Column(column.clone()).alias(format!("#{at}")));
    let rows = binder
        .unnamed_rows(LogicalPlanBuilder::from(source.clone()).project(numbered)?.build()?)?;
    let mut held = Vec::new();
    for batch in rows.read()? {
        let batch = batch?;
        let Some(left) = room.checked_sub(batch_bytes(&batch)) else { return Ok(None) };
        room = left;
        held.push(batch);
    }
    let scan = binder.scan(
        TableReference::bare("source"),
        "",
        Origin::Memory(rows.schema(), held.clone().into()),
        None,
    )?;
    let renamed = scan.schema().columns().into_iter().zip(columns);
    let renamed = renamed.map(|(read, ColumnRef { relation, name, .. })| {
        Expr::Column(read).alias_qualified(relation, name)
    });
    Ok(Some((LogicalPlanBuilder::from(scan).project(renamed.collect::<Vec<_>>())?.build()?, held)))
}

/// The source's keys that have no NULL, as columns of the target. A key that cannot be computed
/// here, or does not fit its column, is left out, which only makes the match wider.
fn keys_of(
    pairs: &[(&Column, Expr)],
    rows: &[RecordBatch],
    source: &DFSchema,
) -> SqlResult<Option<RecordBatch>> {
    let compute = |(column, value): &(&Column, Expr)| {
        let value = compile_alone(value.clone(), source).ok()?;
        let parts = rows.iter().map(|batch| {
            conform(
                &value.evaluate(batch).ok()?.into_array(batch.num_rows()).ok()?,
                &column.data_type,
            )
            .ok()
        });
        let parts = parts
            .chain([Some(new_empty_array(&column.data_type.to_arrow()))])
            .collect::<Option<Vec<_>>>()?;
        Some((
            column.name.clone(),
            concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()?,
        ))
    };
    let (names, columns): (Vec<_>, Vec<ArrayRef>) = pairs.iter().filter_map(compute).unzip();
    let Some(row_count) = columns.first().map(|column| column.len()) else { return Ok(None) };
    let complete = columns
        .iter()
        .fold(None, |valid, column| NullBuffer::union(valid.as_ref(), column.nulls()));
    let keys = batch(names, columns, row_count)?;
    Ok(Some(match complete {
        Some(valid) => filter_record_batch(&keys, &BooleanArray::from(valid.into_inner()))?,
        None => keys,
    }))
}

/// A scan that finds at least the target rows with these keys, if it beats the one that the join
/// narrows by itself. A serializable transaction has no row count, and always gets one, since the scan
/// is what it has read.
fn restriction(subject: &Subject, keys: &RecordBatch) -> SqlResult<Option<ReadClaim>> {
    let (definition, schema, key_count) =
        (subject.table.definition(), keys.schema(), keys.num_rows() as u64);
    let primary_places = definition.primary_key().and_then(|primary| {
        let columns = definition.columns_by_id(&primary.columns).into_iter();
        columns.map(|column| schema.index_of(&column.name).ok()).collect::<Option<Vec<_>>>()
    });
    let is_too_many = |rows: u64| primary_places.is_none() || key_count > rows / MIN_ROWS_PER_KEY;
    if key_count > ALWAYS_LISTED_KEYS
        && subject.table.statistics()?.row_count.is_some_and(is_too_many)
    {
        return Ok(None);
    }
    if let Some(places) = primary_places {
        return Ok(Some(ReadClaim::Keys(keys.project(&places)?)));
    }
    let lists = schema.fields().iter().zip(keys.columns()).map(|(field, values)| {
        let values = (0..values.len())
            .map(|row| Value::from_array(values, row))
            .collect::<skep::Result<Arc<[_]>>>()?;
        Ok(Predicate::In(field.name().clone(), values))
    });
    Ok(Some(ReadClaim::Rows(Predicate::all(lists.collect::<SqlResult<Vec<_>>>()?))))
}

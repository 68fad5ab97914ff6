//! Statements that a program puts together. Names are data here, and only expressions are SQL.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::physical_expr::PhysicalExpr;
use parking_lot::Mutex;
use skep::{Error, RowTest, Table, TableName, fold_name};

use super::{Output, Session, guarded};
use crate::error::{SqlResult, cause};
use crate::plan::compile_alone;
use crate::syntax::ast::{self, BinaryOperator, Ident};
use crate::syntax::{
    self, Action, Assignment, Change, Clause, KEYWORDS, Reader, Target, alias, relation,
};
use crate::{Inputs, Rows, Source, SqlError, functions};

/// A MERGE, apart from its two tables.
#[derive(Clone, Debug)]
pub struct Merge {
    /// Which rows match.
    pub on: MergeOn,
    /// What happens to each row. The first clause that applies wins.
    pub clauses: Vec<MergeClause>,
    /// The name of the table within expressions.
    pub target_alias: String,
    /// The name of the new rows within expressions.
    pub source_alias: String,
}

impl Merge {
    /// A merge with no clauses yet, whose tables are called `target` and `source`.
    pub fn new(on: MergeOn) -> Self {
        Self {
            on,
            clauses: Vec::new(),
            target_alias: "target".into(),
            source_alias: "source".into(),
        }
    }
}

/// When a source row and a target row match.
#[derive(Clone, Debug)]
pub enum MergeOn {
    /// They are equal in these columns.
    Columns(Vec<String>),
    /// This SQL condition holds.
    Condition(String),
}

/// `WHEN … [AND condition] THEN action`
#[derive(Clone, Debug)]
pub struct MergeClause {
    /// The kind of row that it applies to.
    pub when: MergeWhen,
    /// A SQL condition that must hold too.
    pub condition: Option<String>,
    /// What it does.
    pub action: MergeAction,
}

/// The kinds of row that a MERGE meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeWhen {
    /// A target row with its source row.
    Matched,
    /// A source row with no target row.
    NotMatched,
    /// A target row with no source row.
    NotMatchedBySource,
}

/// What a MERGE does to a row. A pair is a column's name and a SQL expression.
#[derive(Clone, Debug)]
pub enum MergeAction {
    /// `UPDATE SET *`
    UpdateAll,
    /// `UPDATE SET column = expression, …`
    Update(Vec<(String, String)>),
    /// `INSERT *`
    InsertAll,
    /// `INSERT (column, …) VALUES (expression, …)`
    Insert(Vec<(String, String)>),
    /// `DELETE`
    Delete,
}

/// What an editor can offer. Each list is sorted.
#[derive(Clone, Debug, Default)]
pub struct Completions {
    /// SQL's own words.
    pub keywords: Vec<String>,
    /// The names of functions.
    pub functions: Vec<String>,
    /// The names of databases.
    pub databases: Vec<String>,
    /// The tables and views of the current database.
    pub tables: Vec<String>,
    /// Their columns.
    pub columns: Vec<String>,
}

fn assignments(reader: &mut Reader, pairs: &[(String, String)]) -> SqlResult<Vec<Assignment>> {
    pairs.iter().map(|(column, value)| Ok((column.clone(), reader.expression(value)?))).collect()
}

fn optional(reader: &mut Reader, expression: Option<&str>) -> SqlResult<Option<ast::Expr>> {
    expression.map(|text| reader.expression(text)).transpose()
}

impl Session {
    /// The rows of `table` for which a SQL condition holds, in these columns or all.
    pub fn scan(
        &mut self,
        table: &Table,
        columns: Option<&[String]>,
        condition: Option<&str>,
        inputs: Inputs,
    ) -> Result<Rows, SqlError> {
        let context = self.context(inputs);
        guarded(condition.map_or(0, str::len), || {
            let mut reader = Reader::default();
            let condition = optional(&mut reader, condition)?;
            context.check_positional(reader.positional_count)?;
            let (binder, definition) = (self.binder(&context)?, table.definition());
            let names: Vec<_> = match columns {
                Some(names) => names
                    .iter()
                    .map(|name| Ok(definition.column(name)?.name.clone()))
                    .collect::<SqlResult<_>>()?,
                None => definition.columns().map(|column| column.name.clone()).collect(),
            };
            let mut plan = LogicalPlanBuilder::from(binder.stored(table.clone(), "", false)?);
            if let Some(condition) = condition {
                let condition = binder.condition(condition, plan.schema())?;
                plan = plan.filter(condition)?;
            }
            let picks = names.iter().enumerate().map(|(at, name)| {
                datafusion::prelude::ident(fold_name(name)).alias(format!("#{at}"))
            });
            binder.rows(plan.project(picks.collect::<Vec<Expr>>())?.build()?, names)
        })
    }

    /// `UPDATE table SET column = expression, … WHERE condition`
    pub fn update(
        &mut self,
        table: &TableName,
        set: &[(String, String)],
        condition: Option<&str>,
        inputs: Inputs,
    ) -> Result<Output, SqlError> {
        self.built_change(inputs, |reader| {
            let set = assignments(reader, set)?;
            Ok(Change::Update(
                Target {
                    table: table.into(),
                    alias: None,
                    condition: optional(reader, condition)?,
                },
                set,
            ))
        })
    }

    /// `DELETE FROM table WHERE condition`
    pub fn delete(
        &mut self,
        table: &TableName,
        condition: Option<&str>,
        inputs: Inputs,
    ) -> Result<Output, SqlError> {
        self.built_change(inputs, |reader| {
            Ok(Change::Delete(Target {
                table: table.into(),
                alias: None,
                condition: optional(reader, condition)?,
            }))
        })
    }

    /// `MERGE INTO table USING source …`
    pub fn merge(
        &mut self,
        table: &TableName,
        source: Source,
        merge: Merge,
        mut inputs: Inputs,
    ) -> Result<Output, SqlError> {
        const SOURCE: &str = "#source";
        inputs.tables.push((SOURCE.into(), source));
        let Merge { on, clauses, target_alias, source_alias } = merge;
        self.built_change(inputs, |reader| {
            let join = |left, op, right| ast::Expr::BinaryOp {
                left: Box::new(left),
                op,
                right: Box::new(right),
            };
            let on = match on {
                MergeOn::Condition(condition) => reader.expression(&condition)?,
                MergeOn::Columns(columns) => {
                    let of = |owner: &str, column: &str| {
                        ast::Expr::CompoundIdentifier(vec![Ident::new(owner), Ident::new(column)])
                    };
                    let pairs = columns.iter().map(|name| {
                        join(of(&target_alias, name), BinaryOperator::Eq, of(&source_alias, name))
                    });
                    let all = pairs.reduce(|left, right| join(left, BinaryOperator::And, right));
                    all.ok_or_else(|| {
                        Error::invalid("a merge needs at least one column to match on")
                    })?
                }
            };
            let clauses = clauses.into_iter().map(|MergeClause { when, condition, action }| {
                let condition = optional(reader, condition.as_deref())?;
                let action = match action {
                    MergeAction::UpdateAll => Action::UpdateAll,
                    MergeAction::Update(set) => Action::Update(assignments(reader, &set)?),
                    MergeAction::InsertAll => Action::InsertAll,
                    MergeAction::Insert(set) => {
                        let (columns, values) = assignments(reader, &set)?.into_iter().unzip();
                        Action::Insert(Some(columns), values)
                    }
                    MergeAction::Delete => Action::Delete,
                };
                Ok(Clause { when, condition, action })
            });
            let clauses = clauses.collect::<SqlResult<_>>()?;
            let source = relation(SOURCE, None, alias(Ident::new(source_alias), Vec::new()));
            Ok(Change::Merge(Box::new(syntax::Merge {
                table: table.into(),
                alias: Some(target_alias),
                source,
                on,
                clauses,
            })))
        })
    }

    fn built_change(
        &mut self,
        inputs: Inputs,
        build: impl FnOnce(&mut Reader) -> SqlResult<Change>,
    ) -> SqlResult<Output> {
        self.with_inputs(usize::MAX, inputs, |session, context| {
            let mut reader = Reader::default();
            let change = build(&mut reader)?;
            context.check_positional(reader.positional_count)?;
            session.change(&change, context)
        })
    }

    /// A SQL condition as a test of batches, for an upsert's `delete_when`. NULL counts as false.
    pub fn batch_predicate(&self, condition: &str) -> Result<RowTest, SqlError> {
        let text_bytes = condition.len();
        let condition = guarded(text_bytes, || Reader::default().expression(condition))?;
        let binder = self.binder(&self.context(Inputs::default()))?;
        let compile = move |schema: &Schema| {
            let fields = schema
                .fields()
                .iter()
                .map(|field| field.as_ref().clone().with_name(fold_name(field.name())));
            let input = DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?;
            Ok(compile_alone(binder.condition(condition.clone(), &input)?, &input)?)
        };
        let compiled: Mutex<Option<(SchemaRef, Arc<dyn PhysicalExpr>)>> = Mutex::default();
        Ok(Arc::new(move |batch: &RecordBatch| {
            let mut compiled = compiled.lock();
            let test = match compiled.take().filter(|(schema, _)| schema == batch.schema_ref()) {
                Some((_, test)) => test,
                None => guarded(text_bytes, || compile(batch.schema_ref()))
                    .map_err(|error| error.error)?,
            };
            *compiled = Some((batch.schema(), test.clone()));
            let passed = test
                .evaluate(batch)
                .and_then(|value| value.into_array(batch.num_rows()))
                .map_err(cause)?;
            Ok(if passed.null_count() == 0 {
                passed.as_boolean().clone()
            } else {
                prep_null_mask_filter(passed.as_boolean())
            })
        }))
    }

    /// The names that the next statement could use. What cannot be read now is left out.
    pub fn completions(&self) -> Completions {
        fn sorted<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
            names.collect::<std::collections::BTreeSet<_>>().into_iter().map(String::from).collect()
        }
        let snapshots = self.snapshots().ok();
        let databases = snapshots
            .as_ref()
            .and_then(|snapshots| snapshots.main.databases().ok())
            .unwrap_or_default();
        let tables = snapshots
            .and_then(|snapshots| snapshots.tables(&self.database).ok())
            .unwrap_or_default();
        Completions {
            keywords: sorted(KEYWORDS.iter().flat_map(|words| words.split(' '))),
            functions: functions::names(),
            databases: sorted(databases.iter().map(|database| database.name.as_str())),
            tables: sorted(tables.iter().map(|table| table.name().table.as_str())),
            columns: sorted(
                tables.iter().flat_map(|table| {
                    table.definition().columns().map(|column| column.name.as_str())
                }),
            ),
        }
    }
}

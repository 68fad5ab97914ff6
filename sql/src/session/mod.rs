//! A connection's state, and the running of its statements.

mod calls;
mod shared;
mod transaction;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use skep::{
    DEFAULT_DATABASE, Error, Isolation, TableName, Transaction, TransactionOptions, Version,
    Warehouse, WriteCounts,
};

pub use calls::{Completions, Merge, MergeAction, MergeClause, MergeOn, MergeWhen};
pub(crate) use shared::Shared;

use crate::error::{SqlResult, without_panic};
use crate::plan::{Binder, Context, with_stack_for};
use crate::run::Work;
use crate::settings::Settings;
use crate::syntax::{Command, Reader, ast};
use crate::{Inputs, Rows, SqlError, Statement, inspect, split, statements};

/// A current database, settings, temporary tables and at most one open transaction.
///
/// Every call blocks, and may be made from inside an async runtime. Dropping the session rolls its
/// transaction back.
pub struct Session {
    transaction: Option<Transaction>,
    /// The same transaction's part in the temporary tables.
    temporary_transaction: Option<Transaction>,
    database: String,
    settings: Settings,
    shared: Arc<Shared>,
}

/// What a statement did.
#[derive(Debug, Default)]
pub struct Output {
    /// The result of a query, or of SHOW, DESCRIBE or EXPLAIN.
    pub rows: Option<Rows>,
    /// The rows that a write changed. COPY counts its rows as inserted.
    pub counts: Option<WriteCounts>,
    /// The version that the statement committed. Inside a transaction, only COMMIT has one.
    pub version: Option<Version>,
    /// Whether nothing was done, because the application's version was already stored.
    pub skipped: bool,
    /// What the user should know, such as what was assumed about a file.
    pub notes: Vec<String>,
}

impl From<Rows> for Output {
    fn from(rows: Rows) -> Self {
        Self { rows: Some(rows), ..Self::default() }
    }
}

impl Session {
    /// A session in the default database. It starts no thread until a query needs one.
    pub fn new(warehouse: Warehouse) -> Self {
        Self::over(Arc::new(Shared::new(warehouse)), DEFAULT_DATABASE.into(), Settings::default())
    }

    fn over(shared: Arc<Shared>, database: String, settings: Settings) -> Self {
        Self { transaction: None, temporary_transaction: None, database, settings, shared }
    }

    /// Another session, with a copy of the database and settings, and no transaction. The two share
    /// their temporary tables, results cache and threads.
    #[must_use]
    pub fn fork(&self) -> Self {
        Self::over(self.shared.clone(), self.database.clone(), self.settings.clone())
    }

    /// Takes over the database and settings of a [fork](Self::fork).
    pub fn adopt(&mut self, fork: &Self) {
        self.database.clone_from(&fork.database);
        self.settings = fork.settings.clone();
    }

    /// The warehouse that the session works on.
    pub fn warehouse(&self) -> &Warehouse {
        &self.shared.warehouse
    }

    /// The database that a bare table name means.
    pub fn database(&self) -> &str {
        &self.database
    }

    /// The table of the current database that has exactly this name, dots and all.
    pub fn table_name(&self, name: &str) -> TableName {
        TableName::new(&self.database, name)
    }

    /// The value of a setting, or of a variable such as `hivevar:day`.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings.get(key)
    }

    /// Does what `SET key=value` does.
    pub fn set(&mut self, key: &str, value: &str) -> skep::Result<()> {
        self.settings.set(key, value).map(drop)
    }

    /// Runs one statement.
    pub fn execute<'a>(&mut self, sql: impl Into<Statement<'a>>) -> Result<Output, SqlError> {
        self.execute_with(sql, Inputs::default())
    }

    /// Runs one statement, with its parameters and other inputs.
    pub fn execute_with<'a>(
        &mut self,
        sql: impl Into<Statement<'a>>,
        inputs: Inputs,
    ) -> Result<Output, SqlError> {
        let given = sql.into();
        let mut statements = split(given.text)
            .map(|found| Statement { start: found.start.counted_from(given.start), ..found });
        let Some(Statement { text, start }) = statements.next() else {
            return Ok(Output::default());
        };
        if let Some(second) = statements.next() {
            let error =
                Error::invalid("there is more than one statement here; run them one at a time");
            return Err(SqlError { error, position: Some(second.start) });
        }
        let output = self.with_inputs(text.len(), inputs, |session, context| {
            let mut reader = Reader::default();
            let command = reader.command(text)?;
            context.check_positional(reader.positional_count)?;
            session.run(command, text, context)
        });
        output.map_err(|error| SqlError {
            position: error.position.map(|at| at.counted_from(start)),
            ..error
        })
    }

    /// Runs statements until one fails, and gives the output of the last, with the notes of all.
    pub fn execute_script(&mut self, script: &str) -> Result<Output, SqlError> {
        let (mut last, mut last_start) = (Output::default(), None);
        for statement in split(script) {
            if let Some(rows) = last.rows.take() {
                let read = rows
                    .read()
                    .and_then(|mut batches| batches.try_for_each(|batch| batch.map(drop)));
                read.map_err(|error| SqlError { error, position: last_start })?;
            }
            last_start = Some(statement.start);
            let output = self.execute(statement).map_err(|error| error.or_at(last_start))?;
            last = Output { notes: [last.notes, output.notes].concat(), ..output };
        }
        Ok(last)
    }

    /// Runs one statement, and gives all of its rows.
    pub fn query<'a>(
        &mut self,
        sql: impl Into<Statement<'a>>,
    ) -> Result<Vec<RecordBatch>, SqlError> {
        Ok(self.execute(sql)?.rows.map_or(Ok(Vec::new()), |rows| rows.collect())?)
    }

    fn context(&self, inputs: Inputs) -> Arc<Context> {
        Arc::new(Context::new(
            self.shared.clone(),
            self.database.clone(),
            self.settings.clone(),
            inputs,
        ))
    }

    fn with_inputs(
        &mut self,
        text_bytes: usize,
        inputs: Inputs,
        work: impl FnOnce(&mut Self, &Arc<Context>) -> SqlResult<Output>,
    ) -> SqlResult<Output> {
        let context = self.context(inputs);
        context.cancel.check()?;
        let output = guarded(text_bytes, || work(self, &context))?;
        Ok(Output { notes: context.take_notes(), ..output })
    }

    fn binder(&self, context: &Arc<Context>) -> SqlResult<Binder> {
        Ok(Binder::new(context.clone(), self.snapshots()?))
    }

    fn run(&mut self, command: Command, text: &str, context: &Arc<Context>) -> SqlResult<Output> {
        let ready = |batch| Output::from(Rows::ready(context, batch));
        match command {
            Command::Query(query) => return Ok(self.select(query, text, context)?.into()),
            Command::Change(change) => return self.change(&change, context),
            Command::Show(show) => {
                let binder = self.binder(context)?;
                return Ok(ready(inspect::show(&binder, show)?));
            }
            Command::Explain { analyze, command } => {
                let binder = self.binder(context)?;
                return Ok(ready(statements::explain(&binder, *command, analyze)?));
            }
            Command::Copy(copy) => {
                let counts = statements::copy(&self.binder(context)?, copy)?;
                return Ok(Output { counts: Some(counts), ..Output::default() });
            }
            Command::Maintain(table, maintenance) => {
                let binder = self.binder(context)?;
                let is_temporary = binder.snapshots.temporary_table(&binder.name(&table)).is_some();
                let warehouse =
                    self.shared.temporary().filter(|_| is_temporary).unwrap_or(self.warehouse());
                return statements::maintain(
                    binder,
                    warehouse,
                    &table,
                    maintenance,
                    self.in_transaction(),
                );
            }
            Command::Commit => {
                let committed = self.commit_and_report()?;
                return Ok(Output {
                    version: Some(committed.version),
                    skipped: committed.skipped,
                    ..Output::default()
                });
            }
            Command::Begin { serializable } => {
                let isolation =
                    if serializable { Isolation::Serializable } else { Isolation::Snapshot };
                self.begin(TransactionOptions {
                    isolation,
                    app: context.app.clone(),
                    ..Default::default()
                })?;
            }
            Command::Rollback => self.rollback()?,
            Command::AbortTransactions(ids) => self.warehouse().abort_transactions(&ids)?,
            Command::Use(database) => self.database = self.snapshot()?.database(&database)?.name,
            Command::Set { key, value } => {
                self.settings.set(&key, &value)?.into_iter().for_each(|note| context.note(note))
            }
            Command::Reset(key) => self.settings.reset(key.as_deref()),
        }
        Ok(Output::default())
    }

    fn select(
        &self,
        query: Box<ast::Query>,
        text: &str,
        context: &Arc<Context>,
    ) -> SqlResult<Rows> {
        let binder = self.binder(context)?;
        let plan = binder.query(query)?;
        let may_cache = self.settings.caches_results() && !self.in_transaction();
        let cache_key = may_cache.then(|| binder.cache_key(text, &plan)).flatten();
        let names = binder.column_names(&plan, true);
        let rows = binder.rows(plan, names)?;
        Ok(match cache_key.as_ref().and_then(|key| self.shared.cache.get(key)) {
            Some(batches) => {
                context.note("the result comes from the results cache");
                Rows { work: Work::Done(batches), ..rows }
            }
            None => Rows { cache_key, ..rows },
        })
    }
}

/// Runs `work` on this much SQL, and turns a panic in a library into an error.
fn guarded<T>(text_bytes: usize, work: impl FnOnce() -> SqlResult<T>) -> SqlResult<T> {
    without_panic(|| with_stack_for(text_bytes, work))?
}

//! What stays the same through all the attempts of one statement.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::ScalarValue;
use parking_lot::Mutex;
use skep::{CancelToken, Error, Result, Spool, same_name};

use crate::error::counted;
use crate::scan::{Origin, ScanOptions};
use crate::session::Shared;
use crate::settings::Settings;
use crate::{Inputs, Parameter, Source};

pub(crate) struct Context {
    pub shared: Arc<Shared>,
    pub database: String,
    pub settings: Settings,
    pub scan: ScanOptions,
    pub cancel: CancelToken,
    pub app: Option<(String, i64)>,
    pub now: DateTime<Utc>,
    positional: Vec<Parameter>,
    named: Vec<(String, Parameter)>,
    tables: Vec<(String, Origin)>,
    notes: Mutex<Vec<String>>,
}

impl Context {
    pub(crate) fn new(
        shared: Arc<Shared>,
        database: String,
        settings: Settings,
        inputs: Inputs,
    ) -> Self {
        let Inputs { positional, named, tables, app, cancel, progress } = inputs;
        let origin = |source| match source {
            Source::Batches(schema, batches) => Origin::Memory(schema, batches.into()),
            Source::Stream(batches) => {
                let (schema, spool) = (batches.schema(), Spool::new(&shared.warehouse, batches));
                Origin::Stream(schema, Arc::new(move || Ok(spool.replay())))
            }
        };
        Self {
            tables: tables.into_iter().map(|(name, source)| (name, origin(source))).collect(),
            scan: ScanOptions {
                pushdown: settings.pushdown(),
                pruning: settings.pruning(),
                progress,
            },
            now: shared.warehouse.now(),
            notes: Mutex::default(),
            shared,
            database,
            settings,
            cancel,
            app,
            positional,
            named,
        }
    }

    /// The value of `$1`, `$name` or `:name`.
    pub(super) fn parameter(&self, mark: &str) -> Result<ScalarValue> {
        let name = mark.get(1..).unwrap_or_default();
        let found = match name.parse::<usize>() {
            Ok(number) => number.checked_sub(1).and_then(|at| self.positional.get(at)),
            Err(_) => {
                self.named.iter().find(|(given, _)| same_name(given, name)).map(|(_, value)| value)
            }
        };
        let missing = || Error::invalid(format!("no value was given for the parameter {mark}"));
        found
            .ok_or_else(missing)?
            .to_scalar()
            .map_err(|error| error.at(format_args!("parameter {mark}")))
    }

    pub(crate) fn check_positional(&self, used: usize) -> Result<()> {
        match self.positional.len() {
            given if given == used => Ok(()),
            given => Err(Error::invalid(format!(
                "the statement has {}, but got {}",
                counted(used, "positional parameter"),
                counted(given, "value")
            ))),
        }
    }

    /// One of the caller's own tables.
    pub(super) fn table(&self, name: &str) -> Option<&Origin> {
        self.tables.iter().find(|(given, _)| same_name(given, name)).map(|(_, origin)| origin)
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        let (mut notes, note) = (self.notes.lock(), note.into());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub(crate) fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock())
    }
}

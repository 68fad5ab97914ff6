//! Statements, and what their errors mean.

use std::io;
use std::sync::Arc;

use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, Params, Row};
use skep_types::{Error, Result};

use crate::schema::damaged;

/// An open transaction, or a connection on which each statement is one.
#[derive(Clone, Copy)]
pub(crate) struct Sql<'a>(pub(super) &'a Connection);

impl Sql<'_> {
    /// Gives the number of rows changed.
    pub fn run(self, statement: &str, params: impl Params) -> Result<usize> {
        self.0
            .prepare_cached(statement)
            .and_then(|mut prepared| prepared.execute(params))
            .map_err(explain)
    }

    pub fn script(self, statements: &str) -> Result<()> {
        self.0.execute_batch(statements).map_err(explain)
    }

    pub fn rows<T>(
        self,
        query: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut prepared = self.0.prepare_cached(query).map_err(explain)?;
        prepared.query_map(params, read).and_then(Iterator::collect).map_err(explain)
    }

    /// The first column of each row.
    pub fn values<T: FromSql>(self, query: &str, params: impl Params) -> Result<Vec<T>> {
        self.rows(query, params, |row| row.get(0))
    }

    /// The result of a query that always has one.
    pub fn value<T: FromSql>(self, query: &str, params: impl Params) -> Result<T> {
        self.values(query, params)?.pop().ok_or_else(|| damaged("a row is missing"))
    }

    pub fn any(self, query: &str, params: impl Params) -> Result<bool> {
        self.0
            .prepare_cached(query)
            .and_then(|mut prepared| prepared.exists(params))
            .map_err(explain)
    }
}

pub(super) fn explain(error: rusqlite::Error) -> Error {
    let io = |kind| Error::Io {
        action: "use the catalog".into(),
        source: Arc::new(io::Error::new(kind, error.to_string())),
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Error::Busy(
            "another process has held the catalog for a minute; resume or end it, then try again"
                .into(),
        ),
        Some(ErrorCode::FileLockingProtocolFailed) => Error::Busy(
            "another process has held the catalog's log for ten seconds; resume or end it, then try again".into(),
        ),
        Some(ErrorCode::DiskFull) => io(io::ErrorKind::StorageFull),
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            io(io::ErrorKind::PermissionDenied)
        }
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => damaged(error),
        Some(_) => io(io::ErrorKind::Other),
    }
}

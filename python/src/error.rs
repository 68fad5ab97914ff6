//! Errors between Skep and Python. An exception in the caller's own code comes back as itself.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyType;
use skep::Error;
use skep::arrow::error::ArrowError;
use skep_sql::SqlError;

/// Skep's error on its way to being an exception.
pub struct Failure(pub Error);

pub type Fallible<T> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<SqlError> for Failure {
    fn from(error: SqlError) -> Self {
        Self(error.into())
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self(error.into())
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(Error::External(Arc::new(error)))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self(Error::invalid(message))
    }

    pub fn in_column(self, name: &str) -> Self {
        Self(self.0.at(format_args!("column `{name}`")))
    }
}

impl From<Failure> for PyErr {
    fn from(Failure(error): Failure) -> Self {
        Python::attach(|py| exception(py, &error).unwrap_or_else(|other| other))
    }
}

fn exception(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let class = match error {
        Error::Conflict { .. } => "ConflictError",
        Error::Constraint(_) => "ConstraintError",
        Error::NotFound(_) => "NotFoundError",
        Error::AlreadyExists(_) => "AlreadyExistsError",
        Error::InvalidInput(_) => "InvalidInputError",
        Error::Unsupported(_) => "UnsupportedError",
        Error::HistoryExpired(_) => "HistoryExpiredError",
        Error::Corruption(_) => "CorruptionError",
        Error::OutcomeUnknown(_) => "OutcomeUnknownError",
        Error::Aborted(_) | Error::Cancelled => "AbortedError",
        Error::Busy(_) => "BusyError",
        Error::Io { .. } => "StorageError",
        Error::External(cause) => match cause.downcast_ref::<PyErr>() {
            Some(raised) => return Ok(raised.clone_ref(py)),
            None => "InvalidInputError",
        },
        _ => "Error",
    };
    let class = py.import("skep._errors")?.getattr(class)?.cast_into::<PyType>()?;
    Ok(PyErr::from_type(class, error.to_string()))
}

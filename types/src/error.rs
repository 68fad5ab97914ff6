//! The one error type. Its variants are sorted by what the caller does next.

use std::fmt::Display;
use std::io;
use std::path::Path;
use std::sync::Arc;

use arrow::error::ArrowError;

use crate::Version;

/// The result of any Skep call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Each message gives the cause and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Another commit got there first. Nothing was saved, so the work can be run again.
    #[error(
        "conflict on `{table}`: the commit of version {version} {reason}; \
         nothing was saved, so run it again"
    )]
    Conflict {
        /// The table, or the database, that both touched.
        table: String,
        /// The commit that won.
        version: Version,
        /// What that commit did.
        reason: String,
    },
    /// A write would break a primary key or `NOT NULL`.
    #[error("{0}")]
    Constraint(String),
    /// A database, table, column or file does not exist.
    #[error("{0}")]
    NotFound(String),
    /// A name is taken.
    #[error("{0}")]
    AlreadyExists(String),
    /// A statement, value or option is wrong, or past a limit.
    #[error("{0}")]
    InvalidInput(String),
    /// The request is well formed, but Skep does not do it.
    #[error("{0}")]
    Unsupported(String),
    /// The version asked for is no longer kept.
    #[error("{0}")]
    HistoryExpired(String),
    /// Stored bytes are damaged.
    #[error("{0}")]
    Corruption(String),
    /// A commit may or may not be saved. Reopen the warehouse and look before running it again.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// The transaction was aborted from outside. Nothing was saved.
    #[error("{0}")]
    Aborted(String),
    /// Another process held something for too long. Nothing was saved.
    #[error("{0}")]
    Busy(String),
    /// The caller's [`CancelToken`](crate::CancelToken) was set.
    #[error("cancelled")]
    Cancelled,
    /// The operating system refused an operation.
    #[error("cannot {action}: {source}")]
    Io {
        /// What was tried, with its path.
        action: String,
        /// The system's answer.
        source: Arc<io::Error>,
    },
    /// The caller's own input stream failed.
    #[error(transparent)]
    External(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// An [`Error::InvalidInput`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::InvalidInput(message.into())
    }

    /// An [`Error::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::Unsupported(message.into())
    }

    /// An [`Error::Corruption`].
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::Corruption(message.into())
    }

    /// Puts `place` in front of a message about bad input or bad bytes, keeping its kind.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        match self {
            Self::InvalidInput(message) => Self::InvalidInput(format!("{place}: {message}")),
            Self::Unsupported(message) => Self::Unsupported(format!("{place}: {message}")),
            Self::Corruption(message) => Self::Corruption(format!("{place}: {message}")),
            Self::Constraint(message) => Self::Constraint(format!("{place}: {message}")),
            other => other,
        }
    }

    /// The system's kind of failure, if this is an [`Error::Io`].
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            _ => None,
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::ExternalError(inner) => match inner.downcast::<Self>() {
                Ok(own) => *own,
                Err(other) => Self::External(other.into()),
            },
            ArrowError::IoError(_, source) => {
                Self::Io { action: "move Arrow data".into(), source: Arc::new(source) }
            }
            other => Self::InvalidInput(other.to_string()),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

/// Names the operation and the path of a failed system call.
pub trait IoContext<T> {
    /// `verb` completes "cannot …", as in `read`.
    fn while_trying(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn while_trying(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io {
            action: format!("{verb} `{}`", path.display()),
            source: Arc::new(source),
        })
    }
}

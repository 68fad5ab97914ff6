//! Errors with a place, and the translation of the parser's and DataFusion's into Skep's.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::common::{Column, DataFusionError, SchemaError};
use datafusion::sql::sqlparser::parser::ParserError;
use skep::{Error, suggestion};

use crate::Position;
use crate::wording::{in_sql_terms, reworded};

pub(crate) type SqlResult<T> = Result<T, SqlError>;

/// Why a statement failed, and where.
#[derive(Clone, Debug)]
pub struct SqlError {
    /// The cause. Match on it to decide what to do next.
    pub error: Error,
    /// The token at fault, if one is.
    pub position: Option<Position>,
}

impl SqlError {
    /// Gives the error a place, unless it has one.
    pub(crate) fn or_at(self, position: Option<Position>) -> Self {
        Self { position: self.position.or(position), ..self }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for SqlError {}

impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        Self { error, position: None }
    }
}

impl From<SqlError> for Error {
    fn from(SqlError { error, position }: SqlError) -> Self {
        match position {
            Some(Position { line, column }) => {
                error.at(format_args!("line {line}, column {column}"))
            }
            None => error,
        }
    }
}

impl From<SqlError> for DataFusionError {
    fn from(error: SqlError) -> Self {
        Self::External(Box::new(error))
    }
}

/// Carries one of our errors through DataFusion.
pub(crate) fn carried(error: Error) -> DataFusionError {
    SqlError::from(error).into()
}

/// The cause of a failure at run time, which no token is at fault for.
pub(crate) fn cause(error: DataFusionError) -> Error {
    SqlError::from(error).error
}

impl From<ArrowError> for SqlError {
    fn from(error: ArrowError) -> Self {
        from_arrow(&error)
    }
}

impl From<ParserError> for SqlError {
    fn from(error: ParserError) -> Self {
        let (ParserError::TokenizerError(text) | ParserError::ParserError(text)) = error else {
            return too_deep().into();
        };
        // `sqlparser` gives the place only as the end of its message.
        let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Position { line: line.parse().ok()?, column: column.parse().ok()? }))
        });
        let message = located.map_or(text.as_str(), |(message, _)| message);
        let parts =
            message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found: "));
        let message = match parts {
            Some((wanted, "EOF")) => format!("expected {wanted}, but the statement ends"),
            Some((wanted, found)) => format!("expected {wanted}, found `{found}`"),
            None => message.into(),
        };
        let error = Error::invalid(format!("syntax error: {message}"));
        Self { error, position: located.map(|(_, position)| position) }
    }
}

/// Turns a panic in a library into an error.
pub(crate) fn without_panic<T>(work: impl FnOnce() -> T) -> Result<T, Error> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Error::unsupported(format!("the statement hit a bug: {message}"))
    })
}

/// `1 column`, or `2 columns`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn too_deep() -> Error {
    Error::invalid("the statement is nested too deeply; break it up with WITH or temporary tables")
}

impl From<DataFusionError> for SqlError {
    fn from(error: DataFusionError) -> Self {
        from_datafusion(&error)
    }
}

fn from_datafusion(error: &DataFusionError) -> SqlError {
    use DataFusionError as Cause;
    match error {
        Cause::Context(_, inner) => from_datafusion(inner),
        Cause::Shared(inner) => from_datafusion(inner),
        Cause::Collection(errors) if !errors.is_empty() => from_datafusion(&errors[0]),
        Cause::Diagnostic(diagnostic, inner) => {
            from_datafusion(inner).or_at(diagnostic.span.and_then(position_of))
        }
        Cause::External(inner) => from_foreign(inner.as_ref()),
        Cause::ArrowError(inner, _) => from_arrow(inner),
        Cause::SQL(inner, _) => inner.as_ref().clone().into(),
        Cause::SchemaError(inner, _) => from_schema(inner),
        Cause::NotImplemented(message)
            if message.contains("Subquery") || message.contains("Exists(") =>
        {
            Error::unsupported(
                "this subquery is not supported; match its outer columns with `=` in WHERE and \
                 leave out LIMIT, or write it as a join",
            )
            .into()
        }
        Cause::NotImplemented(message) => {
            // What follows a brace is the dump of a syntax tree.
            let what =
                first_line(message).split_once(" {").map_or(first_line(message), |(start, _)| {
                    start.rsplit_once([' ', '(']).map_or(start, |(start, _)| start)
                });
            Error::unsupported(format!("this is not supported: {}", in_sql_terms(what))).into()
        }
        Cause::ResourcesExhausted(message) => Error::invalid(format!(
            "the statement needs more memory than the limit allows; raise the memory limit ({})",
            first_line(message)
        ))
        .into(),
        Cause::IoError(source) => {
            let source = Arc::new(std::io::Error::new(source.kind(), source.to_string()));
            Error::Io { action: "spill to disk".into(), source }.into()
        }
        Cause::Plan(message) => reworded(message).into(),
        Cause::Execution(message) => reworded(message).into(),
        Cause::Internal(message) => reworded(first_line(message)).into(),
        other => Error::invalid(other.to_string()).into(),
    }
}

fn first_line(message: &str) -> &str {
    message.lines().next().unwrap_or_default()
}

fn position_of(span: datafusion::common::Span) -> Option<Position> {
    Some(Position { line: span.start.line as usize, column: span.start.column as usize })
}

fn from_foreign(error: &(dyn std::error::Error + 'static)) -> SqlError {
    if let Some(own) = error.downcast_ref::<SqlError>() {
        own.clone()
    } else if let Some(own) = error.downcast_ref::<Error>() {
        own.clone().into()
    } else if let Some(inner) = error.downcast_ref::<DataFusionError>() {
        from_datafusion(inner)
    } else {
        Error::invalid(error.to_string()).into()
    }
}

fn from_arrow(error: &ArrowError) -> SqlError {
    let message = match error {
        ArrowError::ExternalError(inner) => return from_foreign(inner.as_ref()),
        ArrowError::CastError(message) | ArrowError::ParseError(message) => {
            format!("{message}; correct the value, or use TRY_CAST to get NULL instead")
        }
        ArrowError::InvalidArgumentError(message) if message.contains("to store in a Decimal") => {
            format!("{message}; use a wider type, or TRY_CAST to get NULL instead")
        }
        ArrowError::ArithmeticOverflow(message) => {
            let message = message.trim_start_matches("Overflow happened on: ");
            format!("arithmetic overflow ({message}); cast to a wider type, such as DECIMAL(38,0)")
        }
        ArrowError::DivideByZero => {
            "division by zero; divide by nullif(divisor, 0) to get NULL instead".into()
        }
        ArrowError::ComputeError(message) | ArrowError::InvalidArgumentError(message) => {
            message.clone()
        }
        other => other.to_string(),
    };
    Error::invalid(in_sql_terms(&message)).into()
}

fn from_schema(error: &SchemaError) -> SqlError {
    let at = |column: &Column, error| SqlError {
        error,
        position: column.spans.first().and_then(position_of),
    };
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            let name = field.flat_name();
            let known: Vec<_> = match field.relation {
                Some(_) => valid_fields.iter().map(Column::flat_name).collect(),
                None => valid_fields.iter().map(|column| column.name.clone()).collect(),
            };
            let hint = suggestion(&name, known.iter().map(String::as_str));
            at(field, Error::NotFound(format!("there is no column `{name}`{hint}")))
        }
        SchemaError::AmbiguousReference { field } => {
            let name = field.flat_name();
            at(
                field,
                Error::invalid(format!("the column `{name}` is ambiguous; qualify or rename it")),
            )
        }
        SchemaError::DuplicateQualifiedField { name, .. }
        | SchemaError::DuplicateUnqualifiedField { name } => Error::invalid(format!(
            "two columns are called `{name}`; give one of them, or its table, an alias"
        ))
        .into(),
    }
}

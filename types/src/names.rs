//! Names keep their case and match in any case.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The database that always exists, and that a bare table name means.
pub const DEFAULT_DATABASE: &str = "default";

/// The form under which a name is compared.
pub fn fold_name(name: &str) -> String {
    name.to_lowercase()
}

/// Whether two names mean the same thing.
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    fold_name(a) == fold_name(b)
}

/// The end of a "not found" message: "; did you mean `x`?" if a candidate is near, else nothing.
pub fn suggestion<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let wanted = fold_name(wanted);
    let tolerance = (wanted.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .map(|name| (strsim::osa_distance(&wanted, &fold_name(name)), name))
        .filter(|(distance, _)| *distance <= tolerance)
        .min()
        .map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}

/// A table's database and name.
///
/// A plain string is one name in the default database, dots and all. A pair is `(database, table)`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The database.
    pub database: String,
    /// The table within it.
    pub table: String,
}

impl TableName {
    /// The table `table` of `database`.
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }

    /// The form under which this name is compared.
    #[must_use]
    pub fn folded(&self) -> Self {
        Self::new(fold_name(&self.database), fold_name(&self.table))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !same_name(&self.database, DEFAULT_DATABASE) {
            write!(f, "{}.", self.database)?;
        }
        f.write_str(&self.table)
    }
}

impl From<&str> for TableName {
    fn from(table: &str) -> Self {
        Self::new(DEFAULT_DATABASE, table)
    }
}

impl From<(&str, &str)> for TableName {
    fn from((database, table): (&str, &str)) -> Self {
        Self::new(database, table)
    }
}

impl From<&TableName> for TableName {
    fn from(name: &TableName) -> Self {
        name.clone()
    }
}

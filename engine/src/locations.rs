//! Where a table's files go.
//!
//! Invariant: a name becomes exactly one visible directory, whatever its characters.

use std::fmt::Write;
use std::path::{Component, Path, PathBuf};

use skep_types::{DEFAULT_DATABASE, Error, IoContext, Result, TableName, fold_name, same_name};

use crate::Warehouse;

/// Holds the catalog, and all else that belongs to no table.
pub(crate) const OWN_DIRECTORY: &str = "_skep";

/// A directory name is cut here. If that makes two alike, the second gets a suffix.
const MAX_NAME_BYTES: usize = 200;

fn directory_name(name: &str) -> String {
    let mut escaped = String::new();
    for (position, character) in fold_name(name).char_indices() {
        if escaped.len() >= MAX_NAME_BYTES {
            break;
        }
        // A leading underscore would hide the directory.
        if character.is_alphanumeric() || character == '-' || character == '_' && position > 0 {
            escaped.push(character);
        } else {
            character
                .encode_utf8(&mut [0; 4])
                .bytes()
                .for_each(|byte| _ = write!(escaped, "%{byte:02X}"));
        }
    }
    escaped
}

/// The directory of a database's tables, from the warehouse's.
pub(crate) fn database_directory(database: &str) -> PathBuf {
    if same_name(database, DEFAULT_DATABASE) {
        PathBuf::new()
    } else {
        format!("{}.db", directory_name(database)).into()
    }
}

/// The directories that a table may take, from the warehouse's: Hive's, and then that with a suffix.
pub(crate) fn candidate_directories(name: &TableName) -> impl Iterator<Item = PathBuf> + use<> {
    let (parent, name) = (database_directory(&name.database), directory_name(&name.table));
    (1..).map(move |number| {
        parent.join(if number == 1 { name.clone() } else { format!("{name}.{number}") })
    })
}

/// A `LOCATION` as the catalog keeps it: free of links and dots, and relative if it is within the
/// warehouse, so that the warehouse can be moved. A relative one starts at the working directory.
pub(crate) fn resolve_location(warehouse: &Warehouse, location: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(location).while_trying("resolve", location)?.components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            other => resolved.push(other),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    let root = warehouse.path();
    if root.starts_with(&resolved) || resolved.starts_with(root.join(OWN_DIRECTORY)) {
        return Err(refusal(location, "the warehouse's own files are there"));
    }
    let overlaps = |other: &String| {
        let other = root.join(other);
        other.starts_with(&resolved) || resolved.starts_with(other)
    };
    if warehouse.store().catalog.directories()?.iter().any(overlaps) {
        return Err(refusal(location, "a transactional table's files are there"));
    }
    Ok(resolved.strip_prefix(root).unwrap_or(&resolved).into())
}

pub(crate) fn refusal(location: &Path, reason: &str) -> Error {
    Error::invalid(format!(
        "`{}` cannot be the table's location, because {reason}; choose another directory",
        location.display()
    ))
}

//! Where a table's files go.
//!
//! Invariant: a name becomes exactly one visible directory, whatever its characters.

use std::fmt::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use skep_format::hive::{partition_name, partition_path};
use skep_storage::{Host, Storage};
use skep_types::{
    DEFAULT_DATABASE, Error, Result, TableId, TableKind, TableName, Value, fold_name, same_name,
};

use crate::{Snapshot, Table, Warehouse};

/// Holds the catalog, and all else that belongs to no table.
pub(crate) const OWN_DIRECTORY: &str = "_skep";

/// Stands for the directory of a warehouse that has none.
pub(crate) const IN_MEMORY_ROOT: &str = "/:memory:";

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

impl Warehouse {
    /// The directory that holds a database's tables, unless they have a location of their own.
    pub fn database_location(&self, database: &str) -> PathBuf {
        self.path().join(database_directory(database))
    }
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

/// The path that a `file:` URI names, as Hive prints it. Any other path is left as it is.
pub(crate) fn without_scheme(path: &Path) -> &Path {
    let rest = path.to_str().and_then(|text| text.strip_prefix("file:"));
    let rest = rest.map(|rest| rest.strip_prefix("//").unwrap_or(rest));
    rest.filter(|rest| rest.starts_with('/')).map_or(path, Path::new)
}

/// `path` free of links and dots, as far as it exists. A relative one starts at the working directory.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    if let Ok(resolved) = path.canonicalize() {
        return resolved;
    }
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            other => resolved.push(other),
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    resolved
}

/// Whether a resolved path is, holds or lies in the catalog's directory, of this warehouse or another.
pub(crate) fn holds_own_files(warehouse: &Warehouse, path: &Path) -> bool {
    let below_warehouse = path.strip_prefix(warehouse.path()).unwrap_or(path);
    warehouse.path().starts_with(path)
        || below_warehouse.iter().any(|part| part.eq_ignore_ascii_case(OWN_DIRECTORY))
        || path.join(OWN_DIRECTORY).exists()
}

/// Whether a resolved path lies in a warehouse whose tables are unknown to this one. No file there
/// may be removed.
pub(crate) fn is_in_other_warehouse(warehouse: &Warehouse, path: &Path) -> bool {
    let is_known = |root: &Path| {
        root == warehouse.path() || warehouse.lasting().get().is_some_and(|own| root == own.path())
    };
    let is_root = |directory: &&Path| is_known(directory) || directory.join(OWN_DIRECTORY).is_dir();
    path.ancestors().find(is_root).is_some_and(|root| !is_known(root))
}

/// Refuses a file that would be read by way of a link into the catalog's directory. Closing such a
/// file would drop this process's locks on it.
pub(crate) fn refuse_own_file(warehouse: &Warehouse, path: &Path) -> Result<()> {
    let root = warehouse.lasting().get().unwrap_or(warehouse).path();
    let resolved = resolve(path);
    let is_temporary_table = root != warehouse.path()
        && resolved.strip_prefix(warehouse.path()).is_ok_and(|own| !own.starts_with(OWN_DIRECTORY));
    if resolved.starts_with(root.join(OWN_DIRECTORY)) && !is_temporary_table {
        return Err(Error::invalid(format!("`{}` is the warehouse's own file", path.display())));
    }
    Ok(())
}

/// A `LOCATION` as the catalog keeps it: resolved, and relative if it is within the warehouse, so that
/// the warehouse can be moved. Plain and external tables may share one, and external ones may nest.
pub(crate) fn resolve_location(
    snapshot: &Snapshot,
    location: &Path,
    kind: &TableKind,
) -> Result<PathBuf> {
    let location = without_scheme(location);
    let (warehouse, resolved) = (&snapshot.warehouse, resolve(location));
    if location.as_os_str().is_empty() || location.to_string_lossy().contains("://") {
        return Err(refusal(location, "it is not a local path"));
    }
    if holds_own_files(warehouse, &resolved) {
        return Err(refusal(location, "a warehouse's own files are there"));
    }
    if is_in_other_warehouse(warehouse, &resolved) && !matches!(kind, TableKind::External(_)) {
        return Err(refusal(
            location,
            "it is in another warehouse, which only an external table may read",
        ));
    }
    let root = warehouse.lasting().get().unwrap_or(warehouse).path();
    if resolved.parent() == Some(root) && resolved.extension() == Some("db".as_ref()) {
        return Err(refusal(location, "a database's tables go there"));
    }
    if warehouse.storage_for(&resolved).stat(&resolved)?.is_some_and(|entry| !entry.is_dir) {
        return Err(refusal(location, "it is a file"));
    }
    let may_overlap = |place: &Place| match kind {
        TableKind::External(_) if !place.is_managed => true,
        TableKind::External(_) | TableKind::Plain(_) => {
            place.table.is_some() && place.directory == resolved
        }
        TableKind::Transactional | TableKind::View { .. } => false,
    };
    if let Some(place) =
        Places::of(snapshot)?.iter().find(|place| place.overlaps(&resolved) && !may_overlap(place))
    {
        return Err(refusal(
            location,
            &format!("{place} has its files in `{}`", place.directory.display()),
        ));
    }
    Ok(resolved.strip_prefix(warehouse.path()).unwrap_or(&resolved).into())
}

/// The directory of one table.
pub(crate) struct Place {
    pub directory: PathBuf,
    /// `None` for a transactional table, which keeps its directory from before its creation commits
    /// until its last file is cleaned.
    pub table: Option<(TableId, TableName)>,
    pub is_managed: bool,
}

impl Place {
    pub fn overlaps(&self, path: &Path) -> bool {
        self.directory.starts_with(path) || path.starts_with(&self.directory)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.table {
            Some((_, name)) => write!(f, "the table `{name}`"),
            None => f.write_str("a transactional table"),
        }
    }
}

/// Where every table has its files.
pub(crate) struct Places(Vec<Place>);

impl Places {
    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let (root, catalog) = (snapshot.warehouse.path(), &snapshot.warehouse.store().catalog);
        let transactional =
            |directory| Place { directory: root.join(directory), table: None, is_managed: true };
        let mut places: Vec<Place> =
            catalog.directories()?.into_iter().map(transactional).collect();
        for database in snapshot.databases()? {
            for entry in snapshot.entries(&database.name)? {
                if let Some(location) =
                    entry.definition.location.as_ref().filter(|_| entry.directory.is_none())
                {
                    let is_managed = !matches!(entry.definition.kind, TableKind::External(_));
                    places.push(Place {
                        directory: root.join(location),
                        table: Some((entry.id, entry.name)),
                        is_managed,
                    });
                }
            }
        }
        if let Some(lasting) = snapshot.warehouse.lasting().get() {
            // Its ids are another catalog's, and must equal none of this one's.
            places.extend(Self::of(&lasting.snapshot()?)?.0.into_iter().map(|place| Place {
                table: place.table.map(|(_, name)| (TableId(u64::MAX), name)),
                ..place
            }));
        }
        Ok(Self(places))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Place> {
        self.0.iter()
    }

    /// Another table that has files in or around the location of the plain or external `table`.
    pub fn sharing(&self, table: &Table) -> Option<&Place> {
        let location = table.location();
        self.iter().find(|place| {
            place.overlaps(&location) && place.table.as_ref().map(|(id, _)| *id) != Some(table.id())
        })
    }
}

impl Warehouse {
    /// Whether its catalog is in a directory, and not in memory.
    pub(crate) fn is_on_disk(&self) -> bool {
        self.path() != Path::new(IN_MEMORY_ROOT)
    }

    /// The machine that this process runs on.
    pub(crate) fn host(&self) -> Arc<dyn Host> {
        self.store().storage.host()
    }

    pub(crate) fn storage_for(&self, path: &Path) -> Arc<dyn Storage> {
        self.store().storage_for(path)
    }
}

pub(crate) fn refusal(location: &Path, reason: &str) -> Error {
    Error::invalid(format!(
        "`{}` cannot be the table's location, because {reason}; choose another directory",
        location.display()
    ))
}

impl Table {
    /// The directory of the partition that has these values.
    pub fn partition_location(&self, values: &[Value]) -> Result<PathBuf> {
        let name = partition_name(&self.view.partition_fields(), values)?;
        Ok(self.location().join(partition_path(&name)))
    }

    /// Fails unless `location` is that directory, since a partition can have no other.
    pub fn check_partition_location(&self, values: &[Value], location: &Path) -> Result<()> {
        let own = self.partition_location(values)?;
        if resolve(&own) == resolve(without_scheme(location)) {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "a partition's LOCATION can only be `{}`; move its files there, or make that a link to them",
            own.display()
        )))
    }
}

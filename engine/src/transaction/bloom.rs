//! Keeps `orc.bloom.filter.columns` true. If it named no column, small commits could never be flushed.

use skep_format::Pool;
use skep_format::orc::{OrcWriter, WriteOptions};
use skep_storage::MemoryFile;
use skep_types::{Result, TableDefinition, same_name};

const PROPERTY: &str = "orc.bloom.filter.columns";

/// Refuses ORC options with which no file of the table could be written.
pub(super) fn check_orc_options(definition: &TableDefinition) -> Result<()> {
    let options = WriteOptions::from_properties(&definition.properties, Pool::new(1))?;
    if !options.bloom_filter_columns.is_empty() {
        let stored = definition.file_columns().filter(|column| !column.dropped);
        let fields: Vec<_> = stored.map(|column| column.field()).collect();
        OrcWriter::new(Box::new(MemoryFile::default()), &fields, options)?;
    }
    Ok(())
}

/// Makes the property follow the columns that `new` has renamed or dropped since `old`.
pub(crate) fn follow_columns(old: &TableDefinition, new: &mut TableDefinition) {
    let Some(listed) = new.property(PROPERTY) else { return };
    let follow = |path: &str| {
        let ends = path.match_indices('.').map(|(end, _)| end).chain([path.len()]);
        let named = ends
            .map(|end| path.split_at(end))
            .find_map(|(name, fields)| Some((old.column(name).ok()?.id, fields)));
        match named {
            Some((id, fields)) => new
                .columns()
                .find(|column| column.id == id)
                .map(|column| column.name.clone() + fields),
            None => Some(path.into()),
        }
    };
    let followed =
        listed.split(',').map(str::trim).filter_map(follow).collect::<Vec<_>>().join(",");
    for (_, value) in new.properties.iter_mut().filter(|(key, _)| same_name(key, PROPERTY)) {
        value.clone_from(&followed);
    }
}

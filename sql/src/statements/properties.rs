//! Tells the user of a table property that looks like a setting, but is only stored.

use skep::{Properties, same_name, suggestion};

use crate::plan::Binder;

const EFFECTIVE: [&str; 19] = [
    "external.table.purge",
    "no_auto_compaction",
    "orc.bloom.filter.columns",
    "orc.bloom.filter.fpp",
    "orc.compress",
    "orc.row.index.stride",
    "orc.stripe.size",
    "parquet.compression",
    "serialization.encoding",
    "serialization.escape.crlf",
    "serialization.format",
    "serialization.last.column.takes.rest",
    "serialization.null.format",
    "skep.history.retention",
    "skep.text.decimal",
    "skep.text.on_error",
    "skep.text.quoting",
    "skip.footer.line.count",
    "skip.header.line.count",
];

/// How the names of settings start. Any other property is the user's own label.
const FAMILIES: [&str; 8] = [
    "external.",
    "immutable",
    "orc.",
    "parquet.",
    "serialization.",
    "skep.history",
    "skep.text",
    "skip.",
];

pub(super) fn note_ineffective(binder: &Binder, properties: &Properties) {
    for key in properties.keys() {
        let is_setting = FAMILIES.iter().any(|family| key.to_lowercase().starts_with(family));
        if is_setting && !EFFECTIVE.iter().any(|known| same_name(known, key)) {
            let hint = suggestion(key, EFFECTIVE);
            binder.context.note(format!("the property '{key}' has no effect in Skep{hint}"));
        }
    }
}

//! What SET changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use skep::{Error, FileFormat, Result, suggestion};

const MANAGED_FORMAT: &str = "hive.default.fileformat.managed";
const EXTERNAL_FORMAT: &str = "hive.default.fileformat";
const DYNAMIC_PARTITIONS: &str = "hive.exec.dynamic.partition";
const NULLS_LAST: &str = "hive.default.nulls.last";
const PARTITION_MODE: &str = "hive.exec.dynamic.partition.mode";
const PRUNING: &str = "hive.optimize.index.filter";
const PUSHDOWN: &str = "hive.optimize.ppd";
const RESULTS_CACHE: &str = "hive.query.results.cache.enabled";

/// The settings that have an effect, and their values. The first is the default.
const KNOWN: [(&str, &[&str]); 8] = [
    (MANAGED_FORMAT, &["ORC", "TextFile", "Parquet", "none"]),
    (EXTERNAL_FORMAT, &["TextFile", "ORC", "Parquet"]),
    (DYNAMIC_PARTITIONS, &["true", "false"]),
    (NULLS_LAST, &["true", "false"]),
    (PARTITION_MODE, &["nonstrict", "strict"]),
    (PRUNING, &["true", "false"]),
    (PUSHDOWN, &["true", "false"]),
    (RESULTS_CACHE, &["false", "true"]),
];

#[derive(Clone, Default)]
pub(crate) struct Settings(Arc<BTreeMap<String, String>>);

/// Only Hive's own keys match in any case.
fn canonical(key: &str) -> &str {
    let key = key.strip_prefix("hiveconf:").unwrap_or(key);
    KNOWN
        .iter()
        .map(|(known, _)| *known)
        .find(|known| known.eq_ignore_ascii_case(key))
        .unwrap_or(key)
}

impl Settings {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        let key = canonical(key);
        let default = || KNOWN.iter().find(|(known, _)| *known == key).map(|(_, values)| values[0]);
        self.0.get(key).map(String::as_str).or_else(default)
    }

    /// Gives a note if the key looks like one of Hive's but changes nothing here.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<Option<String>> {
        let (key, mut value, mut note) = (canonical(key), value, None);
        if let Some((_, allowed)) = KNOWN.iter().find(|(known, _)| *known == key) {
            let given = value.trim_matches(['\'', '"']);
            let refusal =
                || Error::invalid(format!("{key} is one of {}, not `{given}`", allowed.join(", ")));
            value = allowed
                .iter()
                .find(|choice| choice.eq_ignore_ascii_case(given))
                .ok_or_else(refusal)?;
        } else if key.is_empty() || key.contains(char::is_whitespace) || key.starts_with("skep.") {
            return Err(Error::unsupported(format!(
                "`{key}` is not a setting; SET lists them, and a table's are in its TBLPROPERTIES"
            )));
        } else if key.contains('.') && !key.starts_with("hivevar:") {
            note = Some(format!(
                "{key} has no effect in Skep{}",
                suggestion(key, KNOWN.map(|(known, _)| known))
            ));
        }
        Arc::make_mut(&mut self.0).insert(key.into(), value.into());
        Ok(note)
    }

    pub(crate) fn reset(&mut self, key: Option<&str>) {
        let is_reset =
            |other: &str| key.map_or(!other.starts_with("hivevar:"), |key| canonical(key) == other);
        Arc::make_mut(&mut self.0).retain(|other, _| !is_reset(other));
    }

    pub(crate) fn all(&self) -> BTreeMap<&str, &str> {
        let set = self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        KNOWN.iter().map(|(key, values)| (*key, values[0])).chain(set).collect()
    }

    pub(crate) fn default_format(&self, external: bool) -> FileFormat {
        match self.get(if external { EXTERNAL_FORMAT } else { MANAGED_FORMAT }) {
            Some("TextFile") => FileFormat::Text,
            Some("Parquet") => FileFormat::Parquet,
            Some("none") => self.default_format(true),
            _ => FileFormat::Orc,
        }
    }

    pub(crate) fn allows_dynamic_partitions(&self) -> bool {
        self.get(DYNAMIC_PARTITIONS) == Some("true")
    }

    /// Whether NULL sorts as the greatest value, as since Hive 4, or as the least.
    pub(crate) fn nulls_last(&self) -> bool {
        self.get(NULLS_LAST) == Some("true")
    }

    pub(crate) fn needs_static_partition(&self) -> bool {
        self.get(PARTITION_MODE) == Some("strict")
    }

    pub(crate) fn pruning(&self) -> bool {
        self.get(PRUNING) == Some("true")
    }

    pub(crate) fn pushdown(&self) -> bool {
        self.get(PUSHDOWN) == Some("true")
    }

    pub(crate) fn caches_results(&self) -> bool {
        self.get(RESULTS_CACHE) == Some("true")
    }
}

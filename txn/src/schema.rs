//! The catalog's tables, its format version, and how values are kept in it.

use serde::Serialize;
use serde::de::DeserializeOwned;
use skep_types::{Error, Result, checksum};

use crate::connections::Sql;

/// Covers the catalog and everything that it names. A newer one is refused.
const FORMAT_VERSION: i64 = 1;
/// "Skep", in SQLite's header.
const APPLICATION_ID: i64 = 0x536b_6570;

/// The `removed` of a live row.
pub(crate) const LIVE: i64 = i64::MAX;

/// Whether the catalog has its tables. Fails if it is not one that this release can use.
pub(crate) fn exists(sql: Sql<'_>) -> Result<bool> {
    // One statement, so that it sees all or none of another process's `create`.
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let found = sql.rows(query, (), |row| <(i64, i64, i64)>::try_from(row))?;
    match found[..] {
        [(APPLICATION_ID, FORMAT_VERSION, _)] => Ok(true),
        [(APPLICATION_ID, format, _)] => Err(Error::unsupported(format!(
            "the warehouse has format {format}, and this Skep reads up to {FORMAT_VERSION}; upgrade Skep"
        ))),
        [(0, 0, 0)] => Ok(false),
        _ => {
            Err(Error::corrupt("`_skep/catalog.db` is not a Skep catalog; restore it from a copy"))
        }
    }
}

pub(crate) fn create(sql: Sql<'_>) -> Result<()> {
    if exists(sql)? {
        return Ok(());
    }
    sql.script(include_str!("schema.sql"))?;
    crate::tombstones::create(sql)?;
    sql.script(&format!(
        "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"
    ))
}

pub(crate) fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|error| Error::invalid(format!("cannot be stored: {error}")))
}

pub(crate) fn from_json<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(damaged)
}

/// A compact encoding, followed by its CRC32.
pub(crate) fn to_blob(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut blob = postcard::to_extend(value, Vec::new()).map_err(damaged)?;
    checksum::seal(&mut blob, 0);
    Ok(blob)
}

pub(crate) fn from_blob<T: DeserializeOwned>(blob: &[u8]) -> Result<T> {
    let body = checksum::unseal(blob).ok_or_else(|| damaged("a checksum does not match"))?;
    postcard::from_bytes(body).map_err(damaged)
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::corrupt(format!("the catalog is damaged ({cause}); restore the warehouse from a copy"))
}

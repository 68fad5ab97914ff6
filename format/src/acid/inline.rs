//! The bytes of a small commit's events for one partition, as the catalog holds them.
//!
//! They are a header in `postcard`, then the rows as an Arrow IPC stream, then the hashes of the commit's
//! keys if it lists them here, then a CRC32 of all that. A stream ends in four zero bytes, and a list
//! of hashes in its length, which tells the two apart.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use skep_types::{BucketField, ColumnId, Error, Result, RowKey, RowSet, WriteId, checksum};

use super::KeyMap;
use crate::ipc;

/// One write's events for one partition. The write id is not part of it, since the commit gives that.
#[derive(Clone, Debug, Default)]
pub struct InlinePayload {
    /// The new rows, ordered by bucket, with the table's file columns.
    pub rows: Option<RecordBatch>,
    /// Each bucket and its number of rows, whose row ids count from 0.
    pub buckets: Vec<(u16, u64)>,
    /// The rows that the write deletes.
    pub deleted: RowSet,
}

/// The hashes of all the primary keys that a commit adds, in any partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyHashes {
    /// The columns of the key.
    pub columns: Vec<ColumnId>,
    /// A [hash](crate::index::hash_key) of each key, and maybe of others.
    pub hashes: Vec<u64>,
}

/// The stored form of a payload, checked and taken apart.
struct Parts<'a> {
    buckets: Vec<(u16, u64)>,
    deleted: RowSet,
    stream: &'a [u8],
    keys: &'a [u8],
}

impl<'a> Parts<'a> {
    fn of(bytes: &'a [u8]) -> Result<Self> {
        let body = checksum::unseal(bytes).ok_or_else(|| damaged("its checksum does not match"))?;
        let ((buckets, deleted), rest) = postcard::take_from_bytes(body).map_err(damaged)?;
        let (stream, keys) = match rest.split_last_chunk() {
            None | Some((_, [0, 0, 0, 0])) => (rest, &[][..]),
            Some((both, length)) => {
                let start = both.len().checked_sub(u32::from_le_bytes(*length) as usize);
                both.split_at(start.ok_or_else(|| damaged("its keys do not fit it"))?)
            }
        };
        Ok(Self { buckets, deleted, stream, keys })
    }
}

impl InlinePayload {
    /// The keys of the rows, once they have this write id.
    pub fn keys(&self, write_id: WriteId) -> Result<KeyMap> {
        let mut keys = KeyMap::default();
        for (bucket, count) in &self.buckets {
            keys.push(
                RowKey { write_id, bucket: BucketField::new(*bucket, 0), row_id: 0 },
                *count,
            )?;
        }
        Ok(keys)
    }

    /// The stored form. `keys` are kept only if there are rows.
    pub fn encode(&self, keys: Option<&KeyHashes>) -> Result<Vec<u8>> {
        let mut bytes =
            postcard::to_extend(&(&self.buckets, &self.deleted), Vec::new()).map_err(damaged)?;
        if let Some(rows) = &self.rows {
            ipc::encode(rows, &mut bytes)?;
            if let Some(keys) = keys {
                let start = bytes.len();
                bytes = postcard::to_extend(keys, bytes).map_err(damaged)?;
                bytes.extend(((bytes.len() - start) as u32).to_le_bytes());
            }
        }
        checksum::seal(&mut bytes, 0);
        Ok(bytes)
    }

    /// The deletes and the key hashes of what [`encode`](Self::encode) made. No row is decoded.
    pub fn outline(bytes: &[u8]) -> Result<(RowSet, Option<KeyHashes>)> {
        let Parts { deleted, keys, .. } = Parts::of(bytes)?;
        let keys = (!keys.is_empty()).then(|| postcard::from_bytes(keys));
        Ok((deleted, keys.transpose().map_err(damaged)?))
    }

    /// Reads what [`encode`](Self::encode) made.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let Parts { buckets, deleted, stream, .. } = Parts::of(bytes)?;
        let rows =
            (!stream.is_empty()).then(|| ipc::decode(stream)).transpose().map_err(damaged)?;
        let row_count = rows.as_ref().map_or(0, RecordBatch::num_rows);
        let listed: u128 = buckets.iter().map(|(_, count)| u128::from(*count)).sum();
        if listed != row_count as u128
            || buckets.iter().any(|(bucket, _)| *bucket >= BucketField::LIMIT)
        {
            return Err(damaged("its buckets do not fit its rows"));
        }
        Ok(Self { rows, buckets, deleted })
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::corrupt(format!(
        "a commit in the catalog is damaged ({cause}); restore the warehouse from a copy"
    ))
}

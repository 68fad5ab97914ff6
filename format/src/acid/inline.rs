//! The bytes of a small commit's events for one partition, as the catalog holds them.
//!
//! They are a header in `postcard`, then the rows as an Arrow IPC stream, then a CRC32 of both.

use arrow::array::RecordBatch;
use skep_types::{BucketField, Error, Result, RowKey, RowSet, WriteId, checksum};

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

    /// The stored form.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes =
            postcard::to_extend(&(&self.buckets, &self.deleted), Vec::new()).map_err(damaged)?;
        if let Some(rows) = &self.rows {
            ipc::encode(rows, &mut bytes)?;
        }
        checksum::seal(&mut bytes, 0);
        Ok(bytes)
    }

    /// Reads what [`encode`](Self::encode) made.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let body = checksum::unseal(bytes).ok_or_else(|| damaged("its checksum does not match"))?;
        let ((buckets, deleted), stream): ((Vec<(u16, u64)>, _), _) =
            postcard::take_from_bytes(body).map_err(damaged)?;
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

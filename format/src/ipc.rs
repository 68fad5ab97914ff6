//! One batch as an Arrow IPC stream, for inline commits and temporary files.

use arrow::array::RecordBatch;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use skep_storage::{ReadFile, ScratchFile};
use skep_types::{Error, Result};

pub(crate) fn encode(batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(out, batch.schema_ref(), options)?;
    writer.write(batch)?;
    Ok(writer.finish()?)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    // Arrow's reader panics at some streams whose parts do not fit each other.
    let first = std::panic::catch_unwind(|| StreamReader::try_new(bytes, None)?.next().transpose());
    let first = first.map_err(|_| Error::corrupt("its rows are malformed"))?;
    first?.ok_or_else(|| Error::corrupt("it has no rows"))
}

/// A batch that was moved out of memory.
#[derive(Clone, Debug)]
pub struct SpilledBatch {
    file: ScratchFile,
    offset: u64,
    length: usize,
}

impl SpilledBatch {
    /// Appends `batch` to `file`.
    pub fn write(file: &ScratchFile, batch: &RecordBatch) -> Result<Self> {
        let mut bytes = Vec::with_capacity(crate::batch_bytes(batch) + 4096);
        encode(batch, &mut bytes)?;
        Ok(Self { file: file.clone(), offset: file.append(&bytes)?, length: bytes.len() })
    }

    /// Reads it back.
    pub fn read(&self) -> Result<RecordBatch> {
        let mut bytes = vec![0; self.length];
        self.file.read_at(self.offset, &mut bytes)?;
        decode(&bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, UnionArray};
    use skep_types::Type;

    use super::*;

    #[test]
    fn no_changed_byte_is_a_panic() {
        let arrow::datatypes::DataType::Union(fields, _) =
            Type::Union(vec![Type::BigInt]).to_arrow()
        else {
            unreachable!()
        };
        let values: ArrayRef = Arc::new(Int64Array::from(vec![7]));
        let union = UnionArray::try_new(fields, vec![0].into(), Some(vec![0].into()), vec![values]);
        let batch = RecordBatch::try_from_iter([("u", Arc::new(union.unwrap()) as ArrayRef)]);
        let mut bytes = Vec::new();
        encode(&batch.unwrap(), &mut bytes).unwrap();
        let is_refused = |at: &usize| {
            let mut changed = bytes.clone();
            changed[*at] ^= 1;
            decode(&changed).is_err()
        };
        assert!((0..bytes.len()).filter(is_refused).count() > 50);
    }
}

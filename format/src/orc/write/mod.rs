//! Writes ORC files.
//!
//! The writer only slices its input into row groups and stripes. A full stripe is encoded in the
//! pool, its columns and sections in parallel, while the next one fills. The bytes of a file do not
//! depend on the number of threads.

mod column;
mod dictionary;
mod numbers;
mod options;
mod runs;
mod sink;
mod size;
mod statistics;
mod stream;
mod strings;
mod stripe;

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::SchemaRef;
use prost::Message;
use skep_storage::WriteFile;
use skep_types::{Error, Field, Result, Type, arrow_schema};

pub use options::WriteOptions;
#[cfg(test)]
pub(super) use runs::{Packing, write_integers};

use self::statistics::Statistics;
use self::stream::{BLOCK_BYTES, StreamWriter};
use self::stripe::{EncodedStripe, Group, Layout};
use super::{Codec, proto};
use crate::Task;

/// Stripes being encoded while the next one fills. Each is parallel inside.
const STRIPES_IN_FLIGHT: usize = 2;

/// Keeps every stream below 2 GB, and every index small, as other readers require.
const MAX_STRIPE_BYTES: usize = 1 << 30;
const MAX_STRIPE_ROWS: usize = 1 << 30;
const MAX_STRIPE_GROUPS: usize = 1 << 16;

/// Smaller pieces are gathered into one write.
const WRITE_BYTES: usize = 64 << 10;

/// What the caller keeps of a finished file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WrittenFile {
    /// Its length.
    pub size_bytes: u64,
    /// Its rows.
    pub row_count: u64,
    /// The checksum that all others hang from, for [`OpenOptions`](super::OpenOptions).
    pub tail_crc: u32,
}

/// Writes Arrow batches to one ORC file. After an error, drop it and remove the file.
pub struct OrcWriter {
    layout: Arc<Layout>,
    schema: SchemaRef,
    output: Output,
    filling: Filling,
    encoding: VecDeque<Task<Result<EncodedStripe>>>,
    stripes: Vec<proto::StripeInformation>,
    stripe_statistics: proto::List,
    statistics: Vec<Statistics>,
}

/// The rows of the next stripe.
#[derive(Default)]
struct Filling {
    groups: Vec<Group>,
    row_count: usize,
    size_bytes: usize,
}

impl OrcWriter {
    /// Starts a file whose rows have these fields.
    pub fn new(file: Box<dyn WriteFile>, fields: &[Field], options: WriteOptions) -> Result<Self> {
        let layout = Layout::new(Type::Struct(fields.to_vec()), options)?;
        Ok(Self {
            schema: arrow_schema(fields),
            output: Output { file, pending: proto::MAGIC.into(), written: 0 },
            filling: Filling::default(),
            encoding: VecDeque::new(),
            stripes: Vec::new(),
            stripe_statistics: proto::List::default(),
            statistics: vec![Statistics::default(); layout.types.len()],
            layout: Arc::new(layout),
        })
    }

    /// Adds rows, whose columns have exactly the Arrow types of the fields. It returns as soon as
    /// the memory bound allows.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let expected = self.schema.fields().iter().map(|field| field.data_type());
        if !expected.eq(batch.columns().iter().map(|column| column.data_type())) {
            let (given, wanted) = (batch.schema(), &self.schema);
            return Err(Error::invalid(format!(
                "a batch of {given} cannot go in a file of {wanted}"
            )));
        }
        let options = &self.layout.options;
        let stride = options.row_group_rows;
        let held_stripes = STRIPES_IN_FLIGHT + 2;
        let max_bytes = options.stripe_bytes.min(options.memory_bytes / held_stripes);
        let max_bytes = max_bytes.min(MAX_STRIPE_BYTES);
        let max_rows = MAX_STRIPE_ROWS.min(stride.saturating_mul(MAX_STRIPE_GROUPS));

        let rows = StructArray::from(batch.clone());
        let mut start = 0;
        while start < rows.len() {
            let mut length = (stride - self.filling.row_count % stride).min(rows.len() - start);
            let (piece, size_bytes) = loop {
                let piece = rows.slice(start, length);
                let size_bytes = size::held_bytes(&piece, &self.layout.root);
                if size_bytes <= max_bytes || length == 1 {
                    break (piece, size_bytes);
                }
                length /= 2;
            };
            let Filling { row_count, size_bytes: filled_bytes, .. } = self.filling;
            if row_count > 0 && (filled_bytes + size_bytes > max_bytes || row_count >= max_rows) {
                self.start_stripe(false)?;
                continue;
            }
            self.filling.push(Arc::new(piece), size_bytes, stride);
            start += length;
        }
        while let Some(task) = self.encoding.pop_front_if(|task| task.is_done()) {
            self.write_stripe(task.wait()?)?;
        }
        Ok(())
    }

    fn start_stripe(&mut self, is_last: bool) -> Result<()> {
        let (layout, filled) = (self.layout.clone(), take(&mut self.filling));
        let encode = move || layout.encode(filled.groups, filled.size_bytes);
        let pool = self.layout.options.pool.clone();
        if self.encoding.is_empty() && (is_last || pool.threads() == 1) {
            return self.write_stripe(encode()?);
        }
        // Queued before the wait, so that the thread that ends the wait has its next stripe at once.
        self.encoding.push_back(pool.spawn(encode));
        let is_full = self.encoding.len() > STRIPES_IN_FLIGHT;
        let oldest = self.encoding.pop_front_if(|_| is_full).map(Task::wait).transpose()?;
        oldest.map_or(Ok(()), |stripe| self.write_stripe(stripe))
    }

    fn write_stripe(&mut self, stripe: EncodedStripe) -> Result<()> {
        let offset = Some(self.output.position());
        self.stripes.push(proto::StripeInformation { offset, ..stripe.information });
        self.stripe_statistics
            .items
            .push(self.layout.encode_statistics(&stripe.statistics).encode_to_vec().into());
        self.statistics.iter_mut().zip(&stripe.statistics).for_each(|(all, one)| all.add(one));
        stripe.pieces.iter().try_for_each(|piece| self.output.write(piece))
    }

    /// Writes the rest and syncs the file. `metadata` is given the rows of each stripe, and gives
    /// the user metadata.
    pub fn finish(
        mut self,
        metadata: impl FnOnce(&[u64]) -> Vec<(String, Vec<u8>)>,
    ) -> Result<WrittenFile> {
        if self.filling.row_count > 0 {
            self.start_stripe(true)?;
        }
        while let Some(task) = self.encoding.pop_front() {
            self.write_stripe(task.wait()?)?;
        }

        let row_counts: Vec<u64> = self.stripes.iter().map(|s| s.number_of_rows()).collect();
        let row_count = row_counts.iter().sum();
        let unique: BTreeMap<String, Vec<u8>> = metadata(&row_counts).into_iter().collect();
        let pairs = unique.into_iter().map(|(key, value)| proto::Pair { key: key.into(), value });
        let codec = self.layout.options.codec;
        let stripe_statistics = StreamWriter::message(codec, &self.stripe_statistics).into_bytes();
        let footer = proto::Footer {
            header_length: Some(proto::MAGIC.len() as u64),
            content_length: Some(self.output.position()),
            stripes: self.stripes,
            types: self.layout.types.clone(),
            metadata: pairs.collect(),
            number_of_rows: Some(row_count),
            statistics: self.layout.encode_statistics(&self.statistics).items,
            row_index_stride: Some(self.layout.options.row_group_rows as u32),
            writer: Some(proto::writer::SKEP),
            encryption: None,
            calendar: Some(proto::calendar::PROLEPTIC),
            software_version: Some(concat!("Skep ", env!("CARGO_PKG_VERSION")).into()),
            metadata_crc: Some(crc32fast::hash(&stripe_statistics)),
        };
        let footer = StreamWriter::readable_message(codec, &footer)?;
        let mut postscript = proto::PostScript {
            footer_length: Some(footer.len() as u64),
            compression: Some(codec.number()),
            compression_block_size: (codec != Codec::None).then_some(BLOCK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: Some(stripe_statistics.len() as u64),
            writer_version: Some(6),
            tail_crc: None,
            magic: Some(proto::MAGIC.into()),
        };
        let tail_crc = postscript.checksum(&footer);
        postscript.tail_crc = Some(tail_crc);
        let postscript = postscript.encode_to_vec();
        for piece in [&stripe_statistics, &footer, &postscript, &[postscript.len() as u8][..]] {
            self.output.write(piece)?;
        }
        self.output.flush()?;
        self.output.file.finish()?;
        Ok(WrittenFile { size_bytes: self.output.written, row_count, tail_crc })
    }
}

impl Filling {
    /// `piece` does not cross the end of a row group.
    fn push(&mut self, piece: ArrayRef, size_bytes: usize, stride: usize) {
        let starts_group = self.row_count.is_multiple_of(stride);
        self.row_count += piece.len();
        self.size_bytes += size_bytes;
        match self.groups.last_mut().filter(|_| !starts_group) {
            Some(group) => group.push(piece),
            None => self.groups.push(vec![piece]),
        }
    }
}

struct Output {
    file: Box<dyn WriteFile>,
    pending: Vec<u8>,
    written: u64,
}

impl Output {
    fn position(&self) -> u64 {
        self.written + self.pending.len() as u64
    }

    fn write(&mut self, piece: &[u8]) -> Result<()> {
        if piece.len() >= WRITE_BYTES || self.pending.len() >= WRITE_BYTES {
            self.flush()?;
        }
        if piece.len() < WRITE_BYTES {
            self.pending.extend_from_slice(piece);
            return Ok(());
        }
        self.written += piece.len() as u64;
        self.file.write(piece)
    }

    fn flush(&mut self) -> Result<()> {
        if !self.pending.is_empty() {
            self.file.write(&self.pending)?;
            self.written += self.pending.len() as u64;
            self.pending.clear();
        }
        Ok(())
    }
}

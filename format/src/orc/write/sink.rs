//! Takes the row groups of one section of a column.

use super::runs::{Packing, write_integers};
use super::stream::StreamWriter;
use crate::orc::Codec;
use crate::orc::kernels::Lane;

/// Values whose tight runs still compress are unevenly spread, and may do better in aligned runs.
/// The next row group tries that, and the rest of the section follows the winner.
#[derive(Clone, Copy)]
enum Choice {
    Open,
    TryingAligned { tight_bytes_per_value: f64 },
    Made(Packing),
}

pub struct Sink<const STREAMS: usize> {
    pub writers: [StreamWriter; STREAMS],
    choices: [Choice; STREAMS],
    scratch: Vec<u8>,
}

impl<const STREAMS: usize> Sink<STREAMS> {
    pub fn new(codec: Codec) -> Self {
        let writers = std::array::from_fn(|_| StreamWriter::new(codec));
        Self { writers, choices: [Choice::Open; STREAMS], scratch: Vec::new() }
    }

    /// Gives the stream at `index` the bytes that `encode` appends.
    pub fn push(&mut self, index: usize, encode: impl FnOnce(&mut Vec<u8>)) {
        self.scratch.clear();
        encode(&mut self.scratch);
        self.writers[index].push_group(&self.scratch);
    }

    pub fn push_integers<T: Lane>(&mut self, index: usize, values: &[T], is_signed: bool) {
        let packing = match self.choices[index] {
            Choice::Open => Packing::Tight,
            Choice::TryingAligned { .. } => Packing::Aligned,
            Choice::Made(packing) => packing,
        };
        let start = self.writers[index].len();
        self.push(index, |out| write_integers(values, is_signed, packing, out));
        let stored_bytes = (self.writers[index].len() - start) as usize;
        let bytes_per_value = stored_bytes as f64 / values.len() as f64;
        self.choices[index] = match self.choices[index] {
            Choice::Open if stored_bytes < self.scratch.len() => {
                Choice::TryingAligned { tight_bytes_per_value: bytes_per_value }
            }
            Choice::TryingAligned { tight_bytes_per_value } => {
                let pays = bytes_per_value < 0.95 * tight_bytes_per_value;
                Choice::Made(if pays { Packing::Aligned } else { Packing::Tight })
            }
            unchanged => unchanged,
        };
    }
}

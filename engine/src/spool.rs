//! Lets a retry read one-shot input again.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use parking_lot::Mutex;
use skep_format::{Batches, SpilledBatch, batch_bytes};
use skep_storage::ScratchFile;
use skep_types::Result;

use crate::Warehouse;

/// A stream that remembers what was read from it: in memory at first, and then in a temporary file.
#[derive(Clone)]
pub struct Spool {
    schema: SchemaRef,
    state: Arc<Mutex<State>>,
}

struct State {
    rest: Batches,
    /// An error is kept too, so that a replay cannot take a stream that broke for a whole one.
    seen: Vec<Result<Kept>>,
    free_bytes: usize,
    directory: PathBuf,
    file: Option<ScratchFile>,
}

enum Kept {
    Memory(RecordBatch),
    Spilled(SpilledBatch),
}

impl Spool {
    /// A spool of `batches`, of which none is read yet.
    pub fn new(warehouse: &Warehouse, batches: Batches) -> Self {
        let (free_bytes, directory) =
            (warehouse.store().write_budget() / 4, warehouse.spill_directory().into());
        Self {
            schema: batches.schema(),
            state: Arc::new(Mutex::new(State {
                rest: batches,
                seen: Vec::new(),
                free_bytes,
                directory,
                file: None,
            })),
        }
    }

    /// The whole stream, from its start.
    pub fn replay(&self) -> Batches {
        let state = self.state.clone();
        Batches::new(self.schema.clone(), (0..).map_while(move |number| state.lock().batch(number)))
    }
}

impl State {
    fn batch(&mut self, number: usize) -> Option<Result<RecordBatch>> {
        Some(match self.seen.get(number) {
            Some(Ok(Kept::Memory(batch))) => Ok(batch.clone()),
            Some(Ok(Kept::Spilled(spilled))) => spilled.read(),
            Some(Err(error)) => Err(error.clone()),
            None => {
                let batch = self.rest.next()?;
                let kept = batch.clone().and_then(|batch| self.keep(batch));
                let failure = kept.as_ref().err().cloned();
                self.seen.push(kept);
                failure.map_or(batch, Err)
            }
        })
    }

    fn keep(&mut self, batch: RecordBatch) -> Result<Kept> {
        if let Some(left) = self.free_bytes.checked_sub(batch_bytes(&batch)) {
            self.free_bytes = left;
            return Ok(Kept::Memory(batch));
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(ScratchFile::new(&self.directory)?),
        };
        SpilledBatch::write(file, &batch).map(Kept::Spilled)
    }
}

//! DataFusion's spill files, as the engine's scratch files. Those have no name, so not even a killed
//! process leaves rows behind in them.

use std::io::{self, Write};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;
use skep::storage::{ReadFile, ScratchFile};

use crate::error::carried;

const READ_BYTES: u64 = 128 << 10;

pub(super) struct SpillDirectory(pub PathBuf);

impl TempFileFactory for SpillDirectory {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(Spill(ScratchFile::new(&self.0).map_err(carried)?)))
    }
}

struct Spill(ScratchFile);

impl SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.0.size_bytes())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let (file, mut offset) = (self.0.clone(), 0);
        let chunks = std::iter::from_fn(move || {
            let mut chunk = vec![0; READ_BYTES.min(file.size_bytes() - offset) as usize];
            let read = (!chunk.is_empty()).then(|| file.read_at(offset, &mut chunk))?;
            offset += chunk.len() as u64;
            Some(read.map(|()| chunk.into()).map_err(carried))
        });
        Ok(Box::pin(futures::stream::iter(chunks)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Self(self.0.clone())))
    }
}

impl Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map(|_| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Spill {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

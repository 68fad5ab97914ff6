//! Converts between ORC and Arrow IPC streams.
//!
//! ```text
//! orc_convert to-arrow IN.orc OUT.arrows
//! orc_convert to-orc IN.arrows OUT.orc [orc.compress=ZLIB …]
//! ```

use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::process::ExitCode;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use skep_format::Pool;
use skep_format::orc::{OpenOptions, OrcFile, OrcWriter, Read, Split, WriteOptions};
use skep_storage::{LocalStorage, Storage};
use skep_types::{Properties, arrow_schema, conform, fields_from_arrow};

type Outcome = Result<(), Box<dyn Error>>;

fn to_arrow(from: &Path, to: &Path) -> Outcome {
    let file = OrcFile::open(LocalStorage.open(from)?, OpenOptions::default())?;
    let mut writer =
        StreamWriter::try_new_buffered(File::create(to)?, &arrow_schema(file.fields()))?;
    for batch in file.plan(Read::default())?.into_iter().flat_map(Split::read) {
        writer.write(&batch?)?;
    }
    Ok(writer.finish()?)
}

fn to_orc(from: &Path, to: &Path, settings: &[String]) -> Outcome {
    let pairs = settings.iter().filter_map(|setting| setting.split_once('='));
    let properties: Properties = pairs.map(|(key, value)| (key.into(), value.into())).collect();
    let options = WriteOptions::from_properties(&properties, Pool::default())?;
    let reader = StreamReader::try_new_buffered(File::open(from)?, None)?;
    let fields = fields_from_arrow(&reader.schema())?;
    let mut writer = OrcWriter::new(LocalStorage.create(to)?, &fields, options)?;
    for batch in reader {
        let batch = batch?;
        let columns = batch.columns().iter().zip(&fields);
        let columns = columns.map(|(column, field)| conform(column, &field.data_type));
        writer.write(&RecordBatch::try_new(
            arrow_schema(&fields),
            columns.collect::<Result<_, _>>()?,
        )?)?;
    }
    writer.finish(|_| Vec::new())?;
    Ok(())
}

fn main() -> ExitCode {
    let outcome = match &std::env::args().collect::<Vec<_>>()[..] {
        [_, mode, from, to] if mode == "to-arrow" => to_arrow(from.as_ref(), to.as_ref()),
        [_, mode, from, to, settings @ ..] if mode == "to-orc" => {
            to_orc(from.as_ref(), to.as_ref(), settings)
        }
        _ => Err("usage: orc_convert to-arrow|to-orc FROM TO [PROPERTY=VALUE…]".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

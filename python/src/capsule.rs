//! Arrow's PyCapsule interface, in and out. No buffer is copied.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use skep::arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use skep::arrow::datatypes::{Schema, SchemaRef};
use skep::arrow::error::ArrowError;
use skep::arrow::ffi::FFI_ArrowSchema;
use skep::arrow::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use skep::arrow::ipc::root_as_footer;
use skep::{Batches, Error, MAX_TYPE_DEPTH, Result, batch_bytes};

use crate::error::{Failure, Fallible};
use crate::process::ProcessLocal;

const STREAM: &CStr = c"arrow_array_stream";
const SCHEMA: &CStr = c"arrow_schema";

/// Starts reading an object that has `__arrow_c_stream__`.
pub fn import_stream(exporter: &Bound<'_, PyAny>) -> Fallible<Batches> {
    let py = exporter.py();
    let capsule = exporter.call_method0(intern!(py, "__arrow_c_stream__"))?;
    let pointer =
        capsule.cast::<PyCapsule>().map_err(PyErr::from)?.pointer_checked(Some(STREAM))?;
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`, which its consumer moves out.
    let mut stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr().cast()) };
    let stream = py.detach(move || {
        let mut schema = FFI_ArrowSchema::empty();
        // SAFETY: the callback is this stream's own, and may be called any number of times.
        let status = stream.get_schema().map(|get| unsafe { get(&mut stream, &mut schema) });
        (status == Some(0)).then(|| check_depth(&schema)).transpose().map(|_| stream)
    })?;
    let reader = py.detach(|| RecordBatchStreamReader::try_new(stream)).map_err(|error| {
        Failure::invalid(format!("the data is not a table of named columns: {error}"))
    })?;
    let schema = reader.schema();
    let batches = reader.flat_map(|batch| match batch {
        Ok(batch) => pieces(&batch).map(Ok).collect(),
        Err(error) => vec![Err(error.into())],
    });
    Ok(Batches::new(schema, batches))
}

/// A data frame is often one huge batch. In slices, it is converted in bounded memory, and Ctrl-C
/// is heeded between them.
fn pieces(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    const PIECE_BYTES: usize = 32 << 20;
    let rows = batch.num_rows();
    let step = rows.div_ceil(batch_bytes(batch) / PIECE_BYTES + 1).max(1);
    (0..rows).step_by(step).map(move |start| match step >= rows {
        true => batch.clone(),
        false => batch.slice(start, step.min(rows - start)),
    })
}

/// The schema of an object that has `__arrow_c_schema__`.
pub fn import_schema(exporter: &Bound<'_, PyAny>) -> Fallible<Schema> {
    let capsule = exporter.call_method0("__arrow_c_schema__")?;
    let pointer =
        capsule.cast::<PyCapsule>().map_err(PyErr::from)?.pointer_checked(Some(SCHEMA))?;
    // SAFETY: a capsule of this name holds an `ArrowSchema`, and it outlives this borrow.
    let schema = unsafe { pointer.cast::<FFI_ArrowSchema>().as_ref() };
    check_depth(schema)?;
    Ok(Schema::try_from(schema)?)
}

/// Arrow imports a schema by recursion, however deep it is.
fn check_depth(schema: &FFI_ArrowSchema) -> Result<()> {
    let mut pending = vec![(schema, 0)];
    while let Some((node, depth)) = pending.pop() {
        // A map takes two levels here.
        if depth > 2 * MAX_TYPE_DEPTH + 1 {
            return Err(Error::invalid(format!(
                "the schema is nested more than {MAX_TYPE_DEPTH} levels deep; flatten it"
            )));
        }
        pending.extend(node.children().chain(node.dictionary()).map(|child| (child, depth + 1)));
    }
    Ok(())
}

pub fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> Fallible<Bound<'py, PyCapsule>> {
    Ok(PyCapsule::new_with_value(py, FFI_ArrowSchema::try_from(schema)?, SCHEMA)?)
}

pub fn export_stream<'py>(
    py: Python<'py>,
    schema: SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
) -> Fallible<Bound<'py, PyCapsule>> {
    // The consumer calls from C: a panic, or a NUL in a message, would end the process.
    let mut batches = ProcessLocal::new(batches);
    let next = move || {
        let next = catch_unwind(AssertUnwindSafe(|| batches.get_mut()?.next().transpose()));
        next.unwrap_or_else(|_| Err(Error::invalid("Skep met a bug of its own; please report it")))
            .map_err(|error| {
                ArrowError::ExternalError(error.to_string().replace('\0', "\\0").into())
            })
            .transpose()
    };
    let reader = RecordBatchIterator::new(std::iter::from_fn(next), schema);
    Ok(PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), STREAM)?)
}

/// The schema metadata of an Arrow IPC file, in order and with repeated keys. That is where
/// pyarrow writes a serialized expression, and its own reader gives only a dict.
#[pyfunction]
pub fn ipc_schema_metadata(file: &[u8]) -> Option<Vec<(String, String)>> {
    let (body, length) = file.strip_suffix(b"ARROW1")?.split_last_chunk()?;
    let footer = &body[body.len().checked_sub(u32::from_le_bytes(*length) as usize)?..];
    let pairs = root_as_footer(footer).ok()?.schema()?.custom_metadata()?;
    pairs.iter().map(|pair| Some((pair.key()?.into(), pair.value()?.into()))).collect()
}
